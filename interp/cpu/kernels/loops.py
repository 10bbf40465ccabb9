"""A nest as vector loops: elementwise kernels and updates, and the frame around reductions."""

import math
from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from functools import cached_property

from hlotool.interp.codegen.emitter import Emitter
from hlotool.interp.codegen.expressions import Affine, Expr, walk
from hlotool.interp.codegen.lanes import Lanes
from hlotool.interp.codegen.llvm import Function, Val
from hlotool.interp.codegen.nests import Nest, Store
from hlotool.interp.codegen.nodes import Node
from hlotool.interp.codegen.weights import LARGE_BYTES
from hlotool.interp.cpu.kernels.vectors import TINY, choose_vectors
from hlotool.interp.cpu.kernels.work import Pointers, Share, Work
from hlotool.interp.cpu.target import Target

Variables = dict[Expr, Val]
Body = Callable[[Variables, int], None]  # emits one step, for a number of lanes

_BLOCK = 2048  # the most steps of a vector loop in one unit, where units have to cut it
_UNROLLED_STEPS = 27
_RUNS_AHEAD = 6
_FEW_PIECES = 4


def _take_pieces_in_turn(nest: Nest) -> None:
    """The pieces of a stack, such as a field's components, mostly read the same places. A thread does part of each."""
    if len(nest.outer) > 2 and nest.extents[first := nest.outer[0]] <= _FEW_PIECES:
        tests = (expr.operands[0] for expr in nest.expressions if expr.op == "piece")
        if any(first in test.variables for test in tests):
            nest.outer[:2] = nest.outer[1], first


class NestWork(Work):
    """A unit is one step of the `leading` loops, taken as one loop, and perhaps one `block` of the vector loop.

    A vector holds `lanes` steps of the loop `along`, and for each, the `width` steps of the loop `across`.
    """

    def __init__(self, kind: str, node: Node, nest: Nest, target: Target) -> None:
        super().__init__(kind, node, (load.data[0] for load in nest.loads), (store.target for store in nest.stores))
        self.nest, self.vector_bytes = nest, target.vector_bytes
        _take_pieces_in_turn(nest)
        (self.along, self.lanes, self.across, self.width), cost = choose_vectors(nest, target)
        self.steps = nest.count([*nest.outer, *nest.serial, *nest.inner])
        self.is_tiny = self.steps <= 16
        moved = sum(map(self.bytes_of, [*self.reads, *self.writes]))
        self.cycles = 5 + max(self.steps * cost / 2, moved / 16)
        computed = (expr for expr in nest.expressions if expr.variables or self.steps == 1)
        self.flops = self.steps * sum(expr.is_arithmetic for expr in (*computed, *walk(nest.function)))
        self.leading: list[Expr] = []
        self.block = 0
        self._choose_units(target)

    def written_out(self, loops: Sequence[Expr]) -> list[Expr]:
        """Those of the loops that are not wholly within the vectors."""
        return [loop for loop in loops if loop is not self.across]

    def _choose_units(self, target: Target) -> None:
        outer, enough = self.written_out(self.nest.outer), 1 if self.cycles < 10_000 else 32 * target.cores
        if outer and outer[0] is self.along:
            self.leading, self.grain = outer[:1], self.lanes
        for loop in outer if not self.leading else ():
            if self.leading and self.nest.count(self.leading) >= enough:
                break
            if loop is self.along:
                if self.nest.count(self.leading) < 4 * target.cores and self.nest.extents[loop] > _BLOCK:
                    self.cut_into_blocks()
                break
            self.leading.append(loop)
        self.extent = self.nest.count(self.leading) * self.blocks

    def cut_into_blocks(self, most: int = _BLOCK) -> None:
        assert self.along
        extent = self.nest.extents[self.along]
        self.block = math.ceil(extent / math.ceil(extent / most) / self.lanes) * self.lanes

    @property
    def blocks(self) -> int:
        return math.ceil(self.nest.extents[self.along] / self.block) if self.along and self.block else 1

    @cached_property
    def _accesses(self) -> dict[Node, list[tuple[Affine, int]]]:
        """Each offset at which each array is touched, with the size of an element there."""
        found = defaultdict(list)
        for load in self.nest.loads:
            found[load.data[0]].append((load.data[1], load.type.bytes))
        for store in self.nest.stores:
            found[store.target].append((store.offset, store.target.type.bytes))
        return found

    @cached_property
    def indexed_runs(self) -> list[tuple[Expr, Expr]]:
        """Loads of runs of a large array whose starts are data, as in a gather, each with the loop that picks the run.

        The processor cannot foresee those. A scatter's target counts as loaded.
        """
        nest, found = self.nest, []
        targets = (Expr("load", each.target.type, (), (each.target, each.offset)) for each in nest.stores)
        for access in (*nest.loads, *targets) if self.along and not self.across else ():
            array, offset = access.data
            indices = [term for term, _ in offset.terms if any(each.op == "load" for each in walk([term]))]
            loops = [
                loop
                for loop in (*nest.outer, *nest.serial, *nest.inner)
                if any(loop in each.variables for each in indices)
            ]
            if loops and self.along and array.bytes >= LARGE_BYTES and offset.stride(self.along) == 1:
                found.append((loops[-1], access))
        return found

    def bytes_of(self, node: Node) -> int:
        return min(node.bytes, self.steps * sum(size for _, size in self._accesses[node]))

    def is_local(self, node: Node) -> bool:
        if self.blocks > 1 or self.node.op == "update" or node.bytes % self.extent:
            return False
        for offset, size in self._accesses[node]:
            part, uneven = divmod(node.bytes // self.extent, size)
            wanted = {loop: part * self.nest.count(self.leading[at + 1 :]) for at, loop in enumerate(self.leading)}
            spans = [
                factor * (self.nest.extents.get(term, 1) - 1 if term.op == "variable" else term.high)
                for term, factor in offset.terms
                if term not in wanted
            ]
            low, high = (offset.constant + sum(pick(span, 0) for span in spans) for pick in (min, max))
            if uneven or low < 0 or high >= part or any(offset.factor(loop) != wanted[loop] for loop in wanted):
                return False
        return True

    def may_overwrite(self, source: Node, target: Node) -> bool:
        in_step = set(self._accesses[source]) == set(self._accesses[target])
        return in_step and source.bytes == target.bytes and not self.nest.serial and self.node.op != "update"

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        Sweep(self, function, pointer_to).emit(share)


class Sweep:
    """Emits the loops of one nest. Each innermost step stores its values."""

    def __init__(self, work: NestWork, function: Function, pointer_to: Pointers) -> None:
        self.work, self.nest, self.function, self.pointer_to = work, work.nest, function, pointer_to
        self._streamed: Container[Node] = ()
        self._prefetched: Sequence[tuple[Node, int]] = ()
        self.shares: dict[Expr, Share] = {}  # of the loops that do not run through all their steps

    def emit(self, share: Share) -> None:
        work, nest, self._streamed, self._prefetched = self.work, self.nest, share.streamed, share.prefetched
        if len(work.leading) <= 1 and not work.block:
            self.shares = dict.fromkeys(work.leading, share)
            self.unit(work.written_out(nest.outer), {})
            return
        with self.function.loop(share.begin, share.end) as rest:
            if work.along and work.block:
                begin, rest = rest % work.blocks * work.block, rest // work.blocks
                self.shares[work.along] = Share(begin, (begin + work.block).least(nest.extents[work.along]), work.block)
            variables = {}
            for loop in reversed(work.leading):
                variables[loop], rest = rest % nest.extents[loop], rest // nest.extents[loop]
            self.unit(work.written_out(nest.outer)[len(work.leading) :], variables)

    def unit(self, outer: Sequence[Expr], variables: Variables) -> None:
        self.loops([*outer, *self.nest.serial, *self.work.written_out(self.nest.inner)], variables, 1, self._store)

    def emitter(self, variables: Variables, lanes: int) -> Emitter:
        work = self.work
        return Emitter(self.function, self.pointer_to, variables, Lanes(work.along, lanes, work.across, work.width))

    def reading(self, variables: Variables, lanes: int) -> Emitter:
        """An emitter for one innermost step, which first asks for the same place in the next tile."""
        emitter = self.emitter(variables, lanes)
        for node, distance in self._prefetched if lanes > 1 and self.work.along else ():
            load = next(load for load in self.nest.loads if load.data[0] is node)
            if load.data[1].stride(self.work.along) == self.work.width:
                emitter.prefetch(load, distance)
        for loop, access in self.work.indexed_runs if lanes > 1 else ():
            later = (variables[loop] + _RUNS_AHEAD).least(self.nest.extents[loop] - 1)
            self.emitter(variables | {loop: later}, lanes).prefetch(access, 0)
        return emitter

    def _store(self, variables: Variables, lanes: int) -> None:
        nest, emitter, skip = self.nest, self.reading(variables, lanes), self.function.label()
        for guard in nest.guards:
            self.function.jump_if(~emitter.value(guard)[0], skip)
        values = [emitter.value(store.value) for store in nest.stores]
        if nest.function:
            held = [emitter.load(store.target, store.target.type, store.offset) for store in nest.stores]
            values = emitter.apply(nest.function, held + values)
        for store, value in zip(nest.stores, values, strict=True):
            if self._may_stream(store, lanes):
                emitter.stream(store.target, store.offset, value, self.work.vector_bytes)
            else:
                emitter.store(store.target, store.offset, value)
        if nest.guards:
            self.function.place(skip)

    def _may_stream(self, store: Store, lanes: int) -> bool:
        """A store that goes past the caches saves reading its line first, but must be aligned."""
        along, size, align = self.work.along, store.target.type.bytes, self.work.vector_bytes
        if store.target not in self._streamed or store.target.type.is_complex or along is not self.nest.outer[-1]:
            return False
        steps = [lanes, store.offset.constant, *(factor for term, factor in store.offset.terms if term is not along)]
        steps += [self.shares[along].step] if along in self.shares else []
        return not any(step * size % align for step in steps)

    def loops(self, loops: Sequence[Expr], variables: Variables, lanes: int, body: Body) -> None:
        if not loops:
            body(variables, lanes)
            return
        loop, extent = loops[0], self.nest.extents[loops[0]]
        share = self.shares.get(loop, Share(0, extent, extent))

        def step(at: Val, lanes: int) -> None:
            self.loops(loops[1:], variables | {loop: at}, lanes, body)

        if loop is self.work.along:
            self._vector_loop(share, extent, step)
        elif self.work.steps <= TINY and isinstance(share.begin, int):
            for position in range(extent):
                step(self.function.index(position), lanes)
        else:
            is_short = self.nest.count(loops) <= _UNROLLED_STEPS and self.work.steps >= 1 << 16
            with self.function.loop(share.begin, share.end, unroll=is_short) as at:
                step(at, lanes)

    def _vector_loop(self, share: Share, extent: int, step: Callable[[Val, int], None]) -> None:
        """Whole vectors, then one short one. No element is read or written twice, and none beyond the end."""
        function, lanes, (begin, end, *_) = self.function, self.work.lanes, share
        whole = extent - extent % lanes
        if isinstance(end, int):
            with function.loop(0, whole, lanes) as at:
                step(at, lanes)
            if whole < extent:
                step(function.index(whole), extent - whole)
            return
        with function.loop(begin, end - (lanes - 1), lanes) as at:
            step(at, lanes)
        if share.step % lanes:
            with function.loop(end - (end - function.index(begin)) % lanes, end) as at:
                step(at, 1)
        elif whole < extent:
            with function.when(end.equals(extent)):
                step(function.index(whole), extent - whole)
