"""A factorisation as a kernel: how its batch is shared out, and how each matrix gets to its routine."""

import math
from collections.abc import Sequence
from contextlib import nullcontext

from hlotool.interp.codegen.llvm import Function, Val, copy_bytes, offset_in
from hlotool.interp.codegen.nodes import Node, storage_of
from hlotool.interp.codegen.routines import BLOCK_SIZE, Factorisation, MatrixLayout, Method
from hlotool.interp.cpu.kernels.linalg import loops
from hlotool.interp.cpu.kernels.linalg.matrices import Matrix
from hlotool.interp.cpu.kernels.linalg.threads import without_its_threads
from hlotool.interp.cpu.kernels.work import Pointers, Share, Work
from hlotool.interp.cpu.routines.calling import Strided, call_routine
from hlotool.interp.cpu.target import Target

# In units of rows * columns * the length of the diagonal.
_FLOPS = {"potrf": 1 / 3, "getrf": 2 / 3, "trsm": 1, "syevd": 9, "gesdd": 20, "gees": 25, "geev": 25}
_USUAL_FLOPS = 4 / 3
_CALL_CYCLES = 400
_SOLVED_AT_ONCE = 128  # columns
# Wide panels make efficient products, and narrow ones keep more threads busy. From these many columns, they double.
_WIDER_PANELS_FROM = (768, 3072)


class _FactorisationWork(Work):
    def __init__(self, node: Node, how: Factorisation) -> None:
        super().__init__(how.name, node, node.operands, node.results)
        self.how = how
        self.first_overwritten = len(how.operands) - how.overwritten
        self.main = node.operands[len(how.operands) - 1].type
        rows, columns = how.operands[-1][:2]
        diagonal = 1 if how.name == "gtsv" else rows if how.name == "trsm" else min(rows, columns)
        self.flops = int(how.batch * rows * columns * diagonal * _FLOPS.get(how.name, _USUAL_FLOPS))
        self.cycles = how.batch * (_CALL_CYCLES + 8 * rows * columns) + self.flops / 16

    def operands(self, pointer_to: Pointers, number: Val) -> list[Matrix]:
        """Of one matrix of the batch."""
        pairs = zip(self.node.operands, self.how.operands, strict=False)
        return [_located(pointer_to, node, layout, number) for node, layout in pairs]

    def results(self, pointer_to: Pointers, number: Val) -> list[Matrix]:
        pairs = zip(self.node.results, self.how.results, strict=True)
        return [_located(pointer_to, node, layout, number) for node, layout in pairs]

    def call_driver(self, function: Function, matrices: Sequence[Matrix]) -> None:
        call_routine(function, f"drivers.{self.how.name}", self.how.options, *(each.strided for each in matrices))


def _located(pointer_to: Pointers, node: Node, layout: MatrixLayout, number: Val) -> Matrix:
    start = pointer_to(storage_of(node)).at("i8", (offset_in(layout.batch, number) + layout.offset) * node.type.bytes)
    return Matrix(start, node.type, layout.rows, layout.columns, layout.row_stride, layout.column_stride)


def _copy(source: Matrix, target: Matrix) -> None:
    f, unroll = source.function, source.rows * source.columns <= loops.MOST_UNROLLED
    with f.loop(0, source.rows, unroll=unroll) as row, f.loop(0, source.columns, unroll=unroll) as column:
        target.set(row, column, source.get(row, column))


class StackWork(_FactorisationWork):
    """Small matrices, copied to the stack and back. A unit is as many of them as share a vector."""

    def __init__(self, node: Node, how: Factorisation, target: Target) -> None:
        super().__init__(node, how)
        self._lanes = 1
        if how.method is Method.OWN:
            self._lanes = min(target.vector_bytes // self.main.bytes, 1 << (how.batch - 1).bit_length())
            sizes = [layout.rows * layout.columns for layout in (*how.operands, *how.results)]
            self.cycles = how.batch * sum(sizes) + self.flops / self._lanes
            self.is_tiny = how.batch == 1 and max(sizes) <= loops.MOST_UNROLLED
        self.extent = math.ceil(how.batch / self._lanes)

    def _on_stack(self, f: Function, node: Node, layout: MatrixLayout) -> Matrix:
        size = layout.rows * layout.columns * self._lanes * node.type.bytes
        start = f.allocate(f"[{size} x i8]", 64 if self._lanes > 1 else 16)
        return Matrix(start, node.type, layout.rows, layout.columns, 1, layout.rows, self._lanes)

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        f, how, kept = function, self.how, self.first_overwritten
        read = [self._on_stack(f, *pair) for pair in zip(self.node.operands[:kept], how.operands, strict=False)]
        written = [self._on_stack(f, *pair) for pair in zip(self.node.results, how.results, strict=True)]
        staged = [*read, *written]
        with nullcontext() if how.method is Method.OWN else without_its_threads(f), f.loop(*share[:2]) as unit:
            with f.loop(0, self._lanes) as lane:
                # Spare lanes repeat the last matrix.
                number = (unit * self._lanes + lane).least(how.batch - 1)
                for source, copy in zip(self.operands(pointer_to, number), staged, strict=False):
                    _copy(source, copy.lane(lane))
            if how.method is Method.OWN:
                loops.ROUTINES[how.name](how.options, *staged)
            else:
                self.call_driver(f, staged)
            with f.loop(0, self._lanes) as lane:
                number = (unit * self._lanes + lane).least(how.batch - 1)
                for copy, target in list(zip(written, self.results(pointer_to, number), strict=True))[: how.wanted]:
                    _copy(copy.lane(lane), target)


def _copy_whole(sources: Sequence[Matrix], targets: Sequence[Matrix]) -> None:
    for source, target in zip(sources, targets, strict=False):
        copy_bytes(target.start, source.start, source.rows * source.columns * source.type.bytes)


class DirectWork(_FactorisationWork):
    """A unit is a matrix, which is worked on where its result lies."""

    def __init__(self, node: Node, how: Factorisation) -> None:
        super().__init__(node, how)
        self.extent = how.batch

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        kept = self.first_overwritten
        with without_its_threads(function), function.loop(share.begin, share.end) as number:
            operands, results = self.operands(pointer_to, number), self.results(pointer_to, number)
            _copy_whole(operands[kept:], results)
            self.call_driver(function, [*operands[:kept], *results])


class SolveWork(_FactorisationWork):
    """A large triangular solve. A unit is some columns of one matrix's right-hand sides."""

    def __init__(self, node: Node, how: Factorisation) -> None:
        super().__init__(node, how)
        rows, columns = how.results[0][:2]
        self._parts = math.ceil(columns / max(_SOLVED_AT_ONCE, _SOLVED_AT_ONCE**2 // rows))
        self._width = math.ceil(columns / self._parts)
        self.extent = how.batch * self._parts

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        with without_its_threads(function), function.loop(share.begin, share.end) as unit:
            number, first = unit // self._parts, unit % self._parts * self._width
            (triangle, sides), (x,) = self.operands(pointer_to, number), self.results(pointer_to, number)
            columns = (x.columns - first).least(self._width).greatest(0)
            if self._parts == 1:
                _copy_whole([sides], [x])
            else:
                with function.loop(0, x.rows) as row:
                    copy_bytes(x.address(row, first), sides.address(row, first), columns * x.type.bytes)
            part = x.strided._replace(start=x.address(0, first), dims=(x.rows, columns))
            call_routine(function, "drivers.trsm", self.how.options, triangle.strided, part)


class PanelWork(_FactorisationWork):
    """A unit is one turn at drawing a panel of one matrix."""

    def __init__(self, node: Node, how: Factorisation) -> None:
        super().__init__(node, how)
        columns, rounds = how.results[0].columns, 2 if how.name in ("getrf", "orgqr") else 1
        self._width = BLOCK_SIZE << sum(columns >= least for least in _WIDER_PANELS_FROM)
        self._turns = math.ceil(columns / self._width) * rounds
        self.extent = how.batch * self._turns

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        with without_its_threads(function), function.loop(share.begin, share.end) as unit:
            number, both = unit // self._turns, self.node.operands[-1]
            counters = [
                Strided(pointer_to(both).at("i64", number * 2 + at), both.type, (1, 1), (1, 1)) for at in (0, 1)
            ]
            arrays = [each.strided for each in (*self.operands(pointer_to, number), *self.results(pointer_to, number))]
            if self.how.name in ("geqrf", "orgqr"):
                # The workspace becomes the reflectors' triangular factors, and each thread has its own on the stack.
                start, size = arrays.pop().start, BLOCK_SIZE * self._width
                arrays.append(Strided(start, self.main, (BLOCK_SIZE, self.how.results[0].columns), (1, BLOCK_SIZE)))
                work = function.allocate(f"[{size * self.main.bytes} x i8]", 64)
                arrays.append(Strided(work, self.main, (size, 1), (1, size)))
            call_routine(function, f"panels.{self.how.name}", self._width, *counters, *arrays)


class PermutationWork(_FactorisationWork):
    """A unit is the pivots of one matrix."""

    def __init__(self, node: Node, how: Factorisation) -> None:
        super().__init__(node, how)
        self.extent, self.flops, self.cycles = how.batch, 0, 4.0 * node.results[0].size

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        with function.loop(share.begin, share.end) as number:
            loops.permutation(*self.operands(pointer_to, number), *self.results(pointer_to, number))


class ClearWork(Work):
    def __init__(self, node: Node) -> None:
        super().__init__("clear", node, node.operands, node.results)

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        with function.loop(0, self.writes[0].size) as word:
            pointer_to(self.writes[0]).at("i64", word).store(function.index(0))


def factorisation_work(node: Node, how: Factorisation, target: Target) -> Work:
    if how.method.copies_to_stack:
        return StackWork(node, how, target)
    if how.method is Method.PANELS:
        return PanelWork(node, how)
    return {"trsm": SolveWork, "permutation": PermutationWork}.get(how.name, DirectWork)(node, how)
