"""How a matrix product is cut into units and blocks."""

import math

from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.llvm import Function, Val, Variable, offset_in
from hlotool.interp.codegen.nodes import Extents, Node, storage_of
from hlotool.interp.codegen.processor import WordProduct
from hlotool.interp.cpu.kernels.products import (
    MOST_DEPTH,
    MOST_NARROW_DEPTH,
    PACKED_BYTES,
    Blocking,
    extents_table,
    product_routine,
    strip_functions,
)
from hlotool.interp.cpu.kernels.strips import Form, Strips
from hlotool.interp.cpu.kernels.work import Pointers, Share, Work
from hlotool.interp.cpu.target import Target

_FIRST_LEVEL_BYTES = 24 << 10
_BLOCKS_PER_CORE = 4
_LEAST_PANELS = 4
_MANY_STRIPS = 16
_LEAST_PAIRS_OF_BANDS = 4  # the fewer the bands, the more of the other triangle they hold
_MOST_PANELS_IN_A_BAND = 8
_LONG_ROW_BYTES = 8 << 10  # of which many would not fit a tile
_SHALLOW_DEPTH = 64  # which leaves room to pack long runs of each row
_STREAMED_DEPTH = 16  # rows of the right operand that the processor can prefetch side by side


def _count(extents: Extents) -> int:
    return math.prod(size for size, _ in extents)


def _evenly(total: int, parts: int, multiple: int = 1) -> int:
    return math.ceil(total / parts / multiple) * multiple


class MatmulWork(Work):
    """A unit is a row of the result if there are plenty, and otherwise a block of rows and columns.

    Of a triangle, it is a short and a tall band of columns, which together take as long as any other such pair.
    """

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__("matmul", node, node.operands, node.results)
        how = node.matmul
        self._type, self._strips = node.results[0].type, Strips(node.results[0].type, target)
        self._batches, self._rows, self._depth = _count(how.a_batch), _count(how.a_rows), _count(how.a_depth)
        # The routine moves a word as it would a number of the result's type.
        self._stored_types = (self._type, self._type) if how.words else (node.operands[0].type, node.operands[1].type)
        self.flops = (
            2 * self._batches * self._rows * self._depth * how.columns * (how.words.per_word if how.words else 1)
        )
        panels, height = math.ceil(how.columns / self._strips.columns), self._strips.rows
        self.cycles = self._batches * (200 + (self._rows + 4) * (self._depth + 8) * panels)
        self._right_bytes = self._depth * how.columns * self._type.bytes
        # With few rows, the time goes into reading the right operand once, which is best done along its rows.
        is_large = self._right_bytes > PACKED_BYTES and panels > 1
        self._has_few_rows = self._rows <= 2 * height and is_large and not how.in_panels
        self._is_streamed = self._has_few_rows and self._rows <= height  # one strip, which needs no packed copy
        self._blocks: tuple[int, int] | None = None
        if how.is_upper:
            pairs = max(math.ceil(2 * target.cores / self._batches), _LEAST_PAIRS_OF_BANDS)
            self._blocks = self._rows, min(max(panels // (2 * pairs), 1), _MOST_PANELS_IN_A_BAND) * self._strips.columns
            self.extent = self._batches * math.ceil(how.columns / self._blocks[1] / 2)
            self.flops, self.cycles = self.flops // 2, self.cycles / 2
            return
        # Every share reads all of the right operand, which only many rows make up for, unless it stays in the cache.
        has_long_rows = (self._depth + how.columns) * self._type.bytes >= _LONG_ROW_BYTES
        strips = 4 if has_long_rows and self._right_bytes <= 2 * PACKED_BYTES else 16
        least, wanted = min(strips * height, self._rows), 2 * target.cores
        enough = least * wanted if self._right_bytes <= PACKED_BYTES else max(4 * least * wanted, 2 * how.columns)
        if self._batches * self._rows >= enough:
            self.extent, self.least_tile = self._batches * self._rows, least
            self.grain = self._rows if self._rows <= 64 * height and self._batches >= wanted else height
            return
        passes = math.ceil(how.columns / self._blocking(how.columns).columns)
        # More blocks than cores, where they stay wide enough, let a fast core take over from a slow one.
        if not self._has_few_rows:
            passes = max(passes, min(_BLOCKS_PER_CORE * target.cores, panels // _LEAST_PANELS))
        across = min(math.ceil(passes / target.cores) * target.cores, panels)
        width = _evenly(how.columns, across, self._strips.columns)
        across = math.ceil(how.columns / width)
        down = target.cores // math.gcd(target.cores, across * self._batches)
        self._blocks = _evenly(self._rows, down, height), width
        self.extent = self._batches * across * math.ceil(self._rows / self._blocks[0])

    def _blocking(self, width: int) -> Blocking:
        how, lanes = self.node.matmul, self._strips.columns
        is_streamed = self._is_streamed
        # Equal pieces, so that the last is not a sliver that costs as much overhead as the others.
        deepest = MOST_NARROW_DEPTH if how.columns <= lanes else _SHALLOW_DEPTH if self._has_few_rows else MOST_DEPTH
        depth = _STREAMED_DEPTH if is_streamed else _evenly(self._depth, math.ceil(self._depth / deepest))
        most = PACKED_BYTES // self._type.bytes // max(depth, 32) // lanes * lanes
        columns = _evenly(width, math.ceil(width / most), lanes)
        if how.in_panels:
            return Blocking(depth, columns, lanes, lanes * self._depth)
        (_, stride), *others = how.b_depth
        is_near = depth * stride * self._type.bytes <= _FIRST_LEVEL_BYTES and self._stored_types[1] is self._type
        if not others and stride > 0 and how.columns >= lanes and (is_streamed or is_near):
            return Blocking(depth, columns, stride, lanes)
        return Blocking(depth, columns)

    def is_local(self, node: Node) -> bool:
        how, (left, right, *_) = self.node.matmul, map(storage_of, self.node.operands)
        if self._blocks or node is right:
            return False
        if node is not left:
            return node in self.writes
        extents = [pair for pair in (*how.a_batch, *how.a_rows) if pair[0] > 1]
        is_dense = all(
            stride == self._depth * _count(tuple(extents[at + 1 :])) for at, (_, stride) in enumerate(extents)
        )
        whole = node.bytes == self.extent * self._depth * self.node.operands[0].type.bytes
        return is_dense and whole and how.a_depth == ((self._depth, 1),)

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        how, rows = self.node.matmul, self._rows
        if self._blocks and how.is_upper:
            width, pairs = self._blocks[1], self.extent // self._batches
            with function.loop(function.index(share.begin) * 2, function.index(share.end) * 2) as at:
                pair = at // 2 % pairs
                column = (at % 2).equals(0).select(2 * pairs - 1 - pair, pair) * width
                end = (column + width).least(how.columns)
                with function.when(column < end):
                    self._multiply(pointer_to, at // (2 * pairs), at.like(0), end, column, end - column)
            return
        if self._blocks:
            height, width = self._blocks
            across, down = math.ceil(how.columns / width), math.ceil(rows / height)
            with function.loop(share.begin, share.end) as at:
                row, column = at // across % down * height, at % across * width
                block = row, (rows - row).least(height), column, (how.columns - column).least(width)
                self._multiply(pointer_to, at // (across * down), *block)
            return
        position, end = Variable(function.index(share.begin)), function.index(share.end)
        with function.forever() as done:
            first = position.get()
            function.jump_if(first >= end, done)
            count = (rows - first % rows).least(end - first)
            self._multiply(pointer_to, first // rows, first % rows, count, first.like(0), first.like(how.columns))
            position.set(first + count)

    def _multiply(self, pointer_to: Pointers, batch: Val, row: Val, height: Val, column: Val, width: Val) -> None:
        f, how, scalar, (left, right, *_) = batch.function, self.node.matmul, self._strips.scalar, self.node.operands
        tables = [f.address_of(extents_table(f.unit, each)) for each in (how.a_rows, how.a_depth, how.b_depth)]
        a = pointer_to(storage_of(left)).at(
            numbers.memory_type(left.type), offset_in(how.a_batch, batch) + how.a_offset
        )
        blocking = self._blocking(self._blocks[1] if self._blocks else how.columns)
        parts = [(column, width, blocking)]
        if blocking.row_step and not how.in_panels and how.columns % self._strips.columns:
            # A last, narrow panel cannot be read in place: it would reach past the end of the array.
            whole = width & -self._strips.columns
            parts = [(column, whole, blocking), (column + whole, width - whole, Blocking(*blocking[:2]))]
        for start, count, blocks in parts:
            within = offset_in(how.b_batch, batch) + how.b_offset + start * (self._depth if how.in_panels else 1)
            b = pointer_to(storage_of(right)).at(numbers.memory_type(right.type), within)
            c = pointer_to(self.writes[0]).at(scalar, (batch * self._rows + row) * how.columns + start)
            sizes = [row, height, count, *map(f.index, (self._depth, how.columns, *blocks))]
            vectors, packs = 1 if 2 * how.columns <= self._strips.columns else 2, not blocks.row_step
            form = Form(*self._stored_types, packs, vectors, self._is_streamed and not packs, how.words)
            arguments = [*self._strip_functions(f, pointer_to, form), a, b, c, *tables, *sizes]
            f.call(product_routine(f.unit, self._strips, form), "void", arguments)

    def _strip_functions(self, f: Function, pointer_to: Pointers, form: Form) -> list[Val]:
        # Among many rows, a function for the last few would save less than it takes to compile.
        height = self._strips.rows
        has_short_strip = 0 < self._rows % height <= height // 2 and self._rows < _MANY_STRIPS * height

        def addresses(form: Form) -> list[Val]:
            return list(map(f.address_of, strip_functions(f.unit, self._strips, form, has_short_strip)))

        if form.words is not WordProduct.BFLOATS:
            return addresses(form)
        avoids_denormals = pointer_to(storage_of(self.node.operands[2])).load("i8").differs(0)
        return list(map(avoids_denormals.select, addresses(form._replace(keeps_denormals=False)), addresses(form)))
