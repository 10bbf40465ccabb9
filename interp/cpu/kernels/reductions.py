"""Reductions and cumulative ops: along rows, down a few columns in registers, or down many through a buffer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.emitter import Emitter
from hlotool.interp.codegen.expressions import Expr
from hlotool.interp.codegen.lanes import Lanes
from hlotool.interp.codegen.llvm import Function, Val, Variable
from hlotool.interp.codegen.nests import Nest
from hlotool.interp.codegen.nodes import Node
from hlotool.interp.codegen.numbers import Number
from hlotool.interp.cpu.kernels.loops import NestWork, Sweep, Variables
from hlotool.interp.cpu.kernels.vectors import folds_in_halves
from hlotool.interp.cpu.kernels.work import Pointers, Share
from hlotool.interp.cpu.target import Target

_MOST_COLUMNS = 4096  # whose accumulators stay in the first-level cache
# A light reduction reads this many rows side by side: one alone gets little more than half of what memory can deliver.
_STREAMS = 8
_SCALAR_STREAMS = 4  # which hide the latency of a fold that takes its elements one by one
_SUBTOTAL_STEPS = 64  # a lane that adds up many more floats by itself loses digits
_LIGHT_FLOPS = 6
_READ_AHEAD_BYTES = 1 << 19
_PAGE_BYTES = 4096


class ReductionWork(NestWork):
    def __init__(self, node: Node, nest: Nest, target: Target, is_read_once: Callable[[Node], bool]) -> None:
        super().__init__(node.op, node, nest, target)
        along = self.along
        # Walking down a narrow strip of a large array wastes most of what the prefetcher brings.
        self.is_buffered = bool(
            along
            and not self.across
            and nest.outer[-1:] == [along]
            and nest.extents[along] >= 4 * self.lanes
            and nest.count(nest.serial) >= 32
            and any(node.bytes >= 1 << 18 for node in self.reads)
        )
        self.streams = self._streams(is_read_once)
        if self.streams > 1 and not self.is_buffered:
            self.lanes = min(self.lanes, target.vector_bytes // nest.function[0].type.bytes)  # a register for each row
            self.grain = self.streams if self.leading == nest.outer else 1
        if along and self.is_buffered:
            self.leading, self.grain = nest.outer[:-1], 1
            wanted = max(target.cores // nest.count(self.leading), 1)
            self.cut_into_blocks(min(max(nest.extents[along] // wanted, 256), _MOST_COLUMNS))
            self.extent = nest.count(self.leading) * self.blocks

    def _streams(self, is_read_once: Callable[[Node], bool]) -> int:
        """How many rows are read side by side."""
        nest = self.nest
        if len(nest.inits) > 1 or self.across or self.flops > _LIGHT_FLOPS * self.steps:
            return 1
        if self.is_buffered:
            return 1 if nest.is_running else _STREAMS
        large = [node for node in self.reads if self.bytes_of(node) >= _READ_AHEAD_BYTES]
        if nest.count(nest.outer) < _STREAMS or not large:
            return 1
        if not self.along:
            return _SCALAR_STREAMS
        # Kernels that share an array run tile by tile, and find it in the cache.
        return _STREAMS if self.along in nest.serial and nest.identity and any(map(is_read_once, large)) else 1

    def _read_ahead(self) -> Iterator[tuple[Node, int]]:
        """Large arrays, and how far ahead to ask for them. With one stream, the processor stalls at each new page."""
        along, innermost = self.along, self.nest.serial[-1:]
        if not along or not (self.is_buffered or innermost == [along]):
            return
        for node in self.reads:
            (offset, size), *others = self._accesses[node]
            if not others and self.bytes_of(node) >= _READ_AHEAD_BYTES:
                yield node, max(offset.factor(innermost[0]) * size, _PAGE_BYTES) if self.is_buffered else _PAGE_BYTES

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        kind = _Buffered if self.is_buffered else _Rows if self.along in self.nest.serial else _Columns
        kind = _ShortRows if self.across in self.nest.serial else kind
        is_fed = self.streams == _STREAMS  # the processor's own prefetching keeps up
        share = share._replace(prefetched=() if is_fed else share.prefetched or list(self._read_ahead()))
        kind(self, function, pointer_to).emit(share)


class _Accumulators:
    def __init__(self, initial: Sequence[Number], lanes: int) -> None:
        self._parts = [[Variable(part.splat(lanes)) for part in number] for number in initial]

    def get(self) -> list[Number]:
        return [tuple(part.get() for part in number) for number in self._parts]

    def set(self, values: Sequence[Number]) -> None:
        for variables, number in zip(self._parts, values, strict=True):
            for variable, part in zip(variables, number, strict=True):
                variable.set(part)


class _Columns(Sweep):
    """Each lane is an output of its own, and takes its elements in order."""

    work: ReductionWork

    def unit(self, outer: Sequence[Expr], variables: Variables) -> None:
        if self.work.streams == 1 or not outer:
            self.loops(outer, variables, 1, lambda place, lanes: self.outputs([place], lanes))
            return
        *others, rows = outer
        share, streams = self.shares.get(rows, Share(0, self.nest.extents[rows], 1)), self.work.streams

        def in_streams(variables: Variables, _: int) -> None:
            begin = self.function.index(share.begin)
            length = (self.function.index(share.end) - begin) // streams
            with self.function.loop(begin, begin + length) as first:
                self.outputs([variables | {rows: first + length * stream} for stream in range(streams)], 1)
            with self.function.loop(begin + length * streams, share.end) as row:
                self.outputs([variables | {rows: row}], 1)

        self.loops(others, variables, 1, in_streams)

    def inits(self) -> list[Number]:
        return list(map(self.emitter({}, 1).value, self.nest.inits))

    def combined(self, emitter: Emitter, held: list[Number]) -> list[Number]:
        held = emitter.apply(self.nest.function, held + [emitter.value(store.value) for store in self.nest.stores])
        if self.nest.is_running:
            self.store(emitter, held)
        return held

    def store(self, emitter: Emitter, held: Sequence[Number]) -> None:
        for store, number, result in zip(self.nest.stores, held, self.nest.function, strict=True):
            type = store.target.type
            converted = number if result.type is type else numbers.convert(number, result.type, type)
            emitter.store(store.target, store.offset, converted)

    def outputs(self, places: Sequence[Variables], lanes: int) -> None:
        """Reduce at these places side by side."""
        held = [_Accumulators(self.inits(), lanes * self.work.width) for _ in places]

        def step(within: Variables, lanes: int) -> None:
            for place, own in zip(places, held, strict=True):
                own.set(self.combined(self.reading(place | within, lanes), own.get()))

        self.loops(self.nest.serial, {}, lanes, step)
        for place, own in zip(places, held, strict=True) if not self.nest.is_running else ():
            self.store(self.emitter(place, lanes), own.get())


class _Buffered(_Columns):
    """As columns, but a block of them advances together, with its accumulators on the stack."""

    def _in_groups(self, loop: Expr) -> Iterator[list[Val]]:
        """Emits the caller's loop body for whole groups of steps, and again for the steps that are left."""
        extent = self.nest.extents[loop]
        whole = extent - extent % self.work.streams
        for start, stop, count in ((0, whole, self.work.streams), (whole, extent, 1)):
            if start < stop:
                with self.function.loop(start, stop, count) as first:
                    yield [first + step for step in range(count)]

    def unit(self, outer: Sequence[Expr], variables: Variables) -> None:
        inits, (along,) = self.inits(), outer
        begin = self.function.index(self.shares[along].begin)
        buffers = [[self.function.allocate(f"[{self.work.block} x i64]", 64) for _ in number] for number in inits]

        def places(variables: Variables) -> list[list[tuple[Val, str]]]:
            at = variables[along] - begin
            return [
                [(buffer.at(part.scalar, at), part.scalar) for buffer, part in zip(own, number, strict=True)]
                for own, number in zip(buffers, inits, strict=True)
            ]

        def load(variables: Variables, lanes: int) -> list[Number]:
            return [tuple(place.load(scalar, lanes) for place, scalar in own) for own in places(variables)]

        def save(variables: Variables, lanes: int, held: Sequence[Number]) -> None:
            for own, number in zip(places(variables), held, strict=True):
                for (place, _), part in zip(own, number, strict=True):
                    place.store(part.splat(lanes))

        *others, rows = self.nest.serial

        def step(group: Sequence[Val], variables: Variables, lanes: int) -> None:
            held = load(variables, lanes)
            for row in group:
                held = self.combined(self.reading(variables | {rows: row}, lanes), held)
            save(variables, lanes, held)

        self.loops(outer, variables, 1, lambda variables, lanes: save(variables, lanes, inits))

        def sweep_rows(variables: Variables, _: int) -> None:
            for group in self._in_groups(rows):
                self.loops(outer, variables, 1, partial(step, group))

        self.loops(others, variables, 1, sweep_rows)
        if not self.nest.is_running:
            self.loops(outer, variables, 1, lambda at, lanes: self.store(self.emitter(at, lanes), load(at, lanes)))


def _picked(held: Sequence[Number], lanes: range) -> list[Number]:
    return [tuple(part.shuffle(lanes) for part in number) for number in held]


class _ShortRows(_Columns):
    """A vector holds several whole rows, which are picked apart only once their elements are computed."""

    def outputs(self, places: Sequence[Variables], lanes: int) -> None:
        nest, width, (place,) = self.nest, self.work.width, places
        emitter, count = self.reading(place, lanes), lanes * width
        values = [tuple(part.splat(count) for part in emitter.value(store.value)) for store in nest.stores]
        while width % 2 == 0 and folds_in_halves(nest):
            values = emitter.apply(
                nest.function, _picked(values, range(0, count, 2)) + _picked(values, range(1, count, 2))
            )
            width, count = width // 2, count // 2
        held = self.inits()
        for column in range(width):
            held = emitter.apply(nest.function, held + _picked(values, range(column, count, width)))
        self.store(Emitter(self.function, self.pointer_to, place, Lanes(self.work.along, lanes)), held)


class _Rows(_Columns):
    """The lanes share the elements of one output, or of a short run of outputs, and are folded at the end."""

    def outputs(self, places: Sequence[Variables], lanes: int) -> None:
        # A reducer with no known identity only picks among its arguments, so it may see the initial value often.
        start = [self.emitter({}, 1).value(self.nest.identity)] if self.nest.identity else self.inits()
        held = [_Accumulators(start, self.work.lanes * self.work.width) for _ in places]
        if self._needs_subtotals():
            *others, last = self.nest.serial
            self.loops(others, {}, 1, lambda within, _: self._add_subtotals(held, start, places, last, within))
        else:
            self._sweep(held, places, self.nest.serial, {})
        for place, accumulators in zip(places, held, strict=True):
            self._finish(accumulators.get(), place)

    @property
    def _is_sum(self) -> bool:
        return self.nest.identity is not None and self.nest.function[0].op == "add"

    def _needs_subtotals(self) -> bool:
        nest, work = self.nest, self.work
        return (
            self._is_sum
            and not nest.function[0].type.is_integer
            and work.along is nest.serial[-1]
            and nest.extents[nest.serial[-1]] > 2 * _SUBTOTAL_STEPS * work.lanes
        )

    def _add_subtotals(
        self, held: list[_Accumulators], start: list[Number], places: Sequence[Variables], loop: Expr, within: Variables
    ) -> None:
        extent, size = self.nest.extents[loop], _SUBTOTAL_STEPS * self.work.lanes
        with self.function.loop(0, extent, size) as first:
            subtotals = [_Accumulators(start, self.work.lanes * self.work.width) for _ in places]
            self.shares[loop] = Share(first, (first + size).least(extent), size)
            self._sweep(subtotals, places, [loop], within)
            for total, subtotal in zip(held, subtotals, strict=True):
                total.set(self.emitter({}, 1).apply(self.nest.function, total.get() + subtotal.get()))

    def _sweep(
        self, held: list[_Accumulators], places: Sequence[Variables], loops: Sequence[Expr], within: Variables
    ) -> None:
        def step(within: Variables, lanes: int) -> None:
            for place, accumulators in zip(places, held, strict=True):
                self._take(accumulators, place | within, lanes)

        self.loops(loops, within, 1, step)

    def _take(self, held: _Accumulators, variables: Variables, lanes: int) -> None:
        emitter, old = self.reading(variables, lanes), held.get()
        lanes, width = lanes * self.work.width, self.work.lanes * self.work.width
        if lanes == width:
            held.set(self.combined(emitter, old))
            return
        new = self.combined(emitter, _picked(old, range(lanes)))
        spread = [min(lane, lanes - 1) for lane in range(width)]
        blend = [lane if lane < lanes else width + lane for lane in range(width)]
        pairs = zip(new, old, strict=True)
        held.set([numbers.each(lambda a, b: a.splat(lanes).shuffle(spread).shuffle(blend, b), *pair) for pair in pairs])

    def _finish(self, total: list[Number], variables: Variables) -> None:
        nest, count, scalars = self.nest, self.work.lanes * self.work.width, self.emitter(variables, 1)
        if count > 1 and self._is_sum and (type := nest.function[0].type).is_integer:
            # LLVM 22 turns a sum of widened bytes into psadbw or vpdpbusd, and loses lanes if it is made by halving.
            total, count = [(numbers.wrap(total[0][0].total(), type),)], 1
        while count > self.work.width:
            count //= 2
            total = scalars.apply(nest.function, _picked(total, range(count)) + _picked(total, range(count, 2 * count)))
            total = [tuple(part.splat(count) for part in number) for number in total]
        self.store(scalars, scalars.apply(nest.function, self.inits() + total) if nest.identity else total)
        for number in total if not nest.identity else ():
            if number[0].is_float:
                # Which of several NaNs or zeros argmax picks depends on the order, so such a row is redone in order.
                with self.function.when(number[0].is_nan() | number[0].equals(0)):
                    self._in_order(variables)

    def _in_order(self, variables: Variables) -> None:
        along, self.work.along = self.work.along, None
        super().outputs([variables], 1)
        self.work.along = along
