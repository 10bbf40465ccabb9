"""One kernel for reductions of rows and what is computed around them, such as a softmax or a layer norm.

A row stays in the registers of the threads that share it, so it is read once. Every one of them learns each total.

A thread keeps at most 64 words, which allows rows of 16,384 f32, or half that where two values of each element are
kept. Longer rows, and rows that are not contiguous, take a kernel for each reduction.
"""

from collections.abc import Container, Sequence
from typing import NamedTuple

from hlotool.interp.codegen.elements import Elements
from hlotool.interp.codegen.emitter import Emitter
from hlotool.interp.codegen.expressions import Affine, Expr
from hlotool.interp.codegen.grouping import Kernel
from hlotool.interp.codegen.llvm import Val
from hlotool.interp.codegen.nests import Nest, Store, nest_over_rows
from hlotool.interp.codegen.nodes import Node
from hlotool.interp.cuda.schemes import FEW_THREADS, instructions_in, power_of_two_up_to
from hlotool.interp.cuda.threads import BLOCK, WARP, Launch, Loop, Thread, in_pairs, steps_of
from hlotool.interp.cuda.vectors import lanes_for

_MOST_WORDS = 64  # registers in which a thread keeps its part of a row
_USUAL_WORDS = 32
_MOST_INSTRUCTIONS = 4096  # for one thread, roughly
_FEWEST_MEMBERS = 8  # so that neighbouring threads use up whole sectors of memory


class Rows(NamedTuple):
    """`members` threads share a row, in vectors of `lanes` elements. `folds` has the reduction that makes a result."""

    nest: Nest
    folds: dict[Node, Node]
    kept: list[Loop]
    folded: list[Loop]
    lanes: int
    members: int


def rows_of(kernels: Sequence[Kernel], stored: Container[Node]) -> Rows | None:
    """How maps and monoid reductions run as one kernel, or None if they cannot or a row is too long for it."""
    folds = {kernel.roots[0].results[0]: kernel.roots[0] for kernel in kernels if not kernel.is_map}
    sizes = {(fold.operands[0].size, result.size) for result, fold in folds.items()}
    if len(sizes) != 1 or not all(map(_reduces_rows, folds.values())):
        return None
    if any(kernel.is_map and kernel.roots[0].size not in next(iter(sizes)) for kernel in kernels):
        return None
    nest = nest_over_rows(kernels, stored)
    kept, folded = ([Loop(each, nest.extents[each]) for each in loops] for loops in (nest.outer, nest.serial))
    along = folded[-1]
    strides = {load: load.data[1].stride(along.variable) for load in nest.loads}
    if not _stays_in_its_row(nest, folds) or any(abs(stride or 0) > 1 for stride in strides.values()):
        return None
    moving = [load for load, stride in strides.items() if stride != 0]
    size = max((each.type.bytes for each in [*moving, *(store.value for store in nest.stores[-1:])]), default=4)
    lanes = lanes_for(Affine.of(along.variable), size, along, kept + folded, may_leave_tail=False)
    members = _members_for(nest, folds, steps_of(kept), steps_of(folded), lanes)
    return Rows(nest, folds, kept, folded, lanes, members) if members else None


def _reduces_rows(node: Node) -> bool:
    """Whether the elements of each output lie side by side."""
    are_folded = [axis in node.fold.axes for axis, size in enumerate(node.operands[0].dims) if size > 1]
    return are_folded == sorted(are_folded)


def _stays_in_its_row(nest: Nest, folds: Container[Node]) -> bool:
    """Whether all that the nest would load of its own results are the totals of the row at hand."""
    offsets = {store.target: store.offset for store in nest.stores}
    return all(
        source in folds and offset == offsets[source] and load.type is source.type
        for load in nest.loads
        for source, offset in [load.data]
        if source in offsets
    )


def _held_words(nest: Nest, folds: Container[Node]) -> int:
    """The most registers that one element takes while its thread waits for a total."""
    first: dict[Expr, int] = {}
    last: dict[Expr, int] = {}
    for stage, store in enumerate(nest.stores):
        pending = [store.value]
        while pending:
            last[expr := pending.pop()] = stage
            if expr not in first:
                first[expr] = stage
                pending += expr.children
    varying = [expr for expr in first if not expr.variables.isdisjoint(nest.serial)]
    return max(
        sum(max(expr.type.bytes // 4, 1) for expr in varying if first[expr] <= stage < last[expr]) or 1
        for stage, store in enumerate(nest.stores)
        if store.target in folds
    )


def _members_for(nest: Nest, folds: Container[Node], rows: int, length: int, lanes: int) -> int | None:
    words, instructions = _held_words(nest, folds), instructions_in([store.value for store in nest.stores])
    vectors = length // lanes
    most = min(power_of_two_up_to(vectors), BLOCK)

    def fits(members: int, registers: int) -> bool:
        elements = -(-vectors // members) * lanes
        return elements * words <= registers and elements * instructions <= _MOST_INSTRUCTIONS

    members = min(most, _FEWEST_MEMBERS)
    while members < most and (not fits(members, _USUAL_WORDS) or rows * members < FEW_THREADS // 4):
        members *= 2
    return members if fits(members, _MOST_WORDS) else None


def rows_launch(rows: Rows, wanted: Container[Node]) -> Launch:
    """Only the `wanted` results are written to memory."""
    return _Kernel(rows, wanted).emit()


class _Turn(NamedTuple):
    """One vector of a thread. Where it may lie past the row's end, `exists` tells, and the last is read instead."""

    emitter: Emitter
    exists: Val | None


class _Kernel:
    def __init__(self, rows: Rows, wanted: Container[Node]) -> None:
        self.rows, self.wanted, nest = rows, wanted, rows.nest
        writes = [store.target for store in nest.stores if store.target in wanted]
        self.thread = thread = Thread([*(store.value for store in nest.stores), *nest.inits], writes, held=rows.folds)
        count, vectors = steps_of(rows.kept), steps_of(rows.folded) // rows.lanes
        self.member = thread.index % rows.members
        row = thread.block * (BLOCK // rows.members) + thread.index // rows.members
        self.is_row = row < count  # a thread past the last row repeats it, to take part in shuffles and barriers
        variables = thread.counted(rows.kept, row.least(count - 1))
        self.whole = thread.emitter(variables)
        self.turns = []
        for first in range(0, vectors, rows.members):
            at, exists = self.member + first, None
            if first + rows.members > vectors:
                at, exists = at.least(vectors - 1), at < vectors
            place = variables | thread.counted(rows.folded, at * rows.lanes)
            self.turns.append(_Turn(thread.emitter(place, rows.folded[-1].variable, rows.lanes), exists))

    def emit(self) -> Launch:
        rows, inits = self.rows, iter(self.rows.nest.inits)
        for store in rows.nest.stores:
            if store.target in rows.folds:
                total = self._total(rows.folds[store.target], store.value, next(inits))
                self._announce(store.target, total)
                self._write(self.whole, store, total, self.member.equals(0))
            elif store.target.size == steps_of(rows.kept):
                self._write(self.whole, store, self.whole.value(store.value)[0], self.member.equals(0))
            else:
                for emitter, exists in self.turns:
                    self._write(emitter, store, emitter.value(store.value)[0], exists)
        blocks = -(-steps_of(rows.kept) * rows.members // BLOCK)
        return self.thread.finish("row_fusion", blocks, steps_of(rows.kept + rows.folded))

    def _write(self, emitter: Emitter, store: Store, value: Val, condition: Val | None) -> None:
        if store.target in self.wanted:
            with self.thread.function.when(self.is_row & condition if condition else self.is_row):
                emitter.store(store.target, store.offset, (value,))

    def _announce(self, result: Node, total: Val) -> None:
        for load in self.rows.nest.loads:
            if load.data[0] is result:
                for emitter in (self.whole, *(turn.emitter for turn in self.turns)):
                    emitter.assume(load, (total,))

    def _total(self, node: Node, element: Expr, init: Expr) -> Val:
        assert node.fold.identity
        *function, identity = Elements().function((*node.fold.function, node.fold.identity))

        def combined(left: Val, right: Val) -> Val:
            return self.whole.apply(function, [(left,), (right,)])[0][0]

        vectors = []
        for emitter, exists in self.turns:
            vector = emitter.value(element)[0].splat(self.rows.lanes)
            vectors.append(exists.select(vector, self.whole.value(identity)[0]) if exists else vector)
        vector = in_pairs(combined, vectors)
        total = in_pairs(combined, [vector.lane(lane) for lane in range(vector.lanes)])
        for digit in range(min(self.rows.members, WARP).bit_length() - 1):
            total = combined(total, self.thread.shuffled(total, "bfly", 1 << digit))
        if self.rows.members > WARP:
            total = in_pairs(combined, self._of_each_warp(total))
        return combined(self.whole.value(init)[0], total)

    def _of_each_warp(self, own: Val) -> list[Val]:
        """The values of the warps that share this thread's row."""
        thread, warps = self.thread, self.rows.members // WARP
        shared = thread.shared(own.scalar, BLOCK // WARP)
        with thread.function.when((thread.index % WARP).equals(0)):
            shared.at(own.scalar, thread.index // WARP).store(own)
        thread.barrier()
        first = thread.index // self.rows.members * warps
        return [shared.at(own.scalar, first + warp).load(own.scalar) for warp in range(warps)]
