"""A copy that changes which dimension is contiguous, done in square tiles so that both sides use whole cache lines."""

import math

from hlotool.interp.codegen.llvm import Function, Val, Variable, offset_in, prefetch
from hlotool.interp.codegen.nodes import Node, merged_extents, storage_of, view_strides
from hlotool.interp.cpu.kernels.work import Pointers, Share, Work

_TILE = 8
_BAND = 64  # rows of the result that are written together
_BLOCK = 256  # columns
_AHEAD = 8  # the processor does not foresee reads that are each on another page


def has_whole_tiles(view: Node) -> bool:
    *others, (columns, _) = merged_extents(view.dims, view_strides(view)[1])
    return columns >= _TILE and any(stride == 1 and size >= _TILE for size, stride in others)


def _transposed(rows: list[Val]) -> list[Val]:
    """In the three rounds of shuffles that x86 and Arm each have instructions for."""
    for low, high, pairs in (
        ((0, 8, 1, 9, 4, 12, 5, 13), (2, 10, 3, 11, 6, 14, 7, 15), ((0, 1), (2, 3), (4, 5), (6, 7))),
        ((0, 1, 8, 9, 4, 5, 12, 13), (2, 3, 10, 11, 6, 7, 14, 15), ((0, 2), (1, 3), (4, 6), (5, 7))),
        ((0, 1, 2, 3, 8, 9, 10, 11), (4, 5, 6, 7, 12, 13, 14, 15), ((0, 4), (1, 5), (2, 6), (3, 7))),
    ):
        rows = [rows[first].shuffle(picks, rows[second]) for first, second in pairs for picks in (low, high)]
    return rows[::2] + rows[1::2]


class TransposeWork(Work):
    """The result is [before..., rows, between..., columns], with rows contiguous in the source.

    A unit is a row or, if there are too few of those to share, a block of columns.
    """

    grain = 2 * _TILE

    def __init__(self, view: Node) -> None:
        super().__init__("transpose", view, view.operands, [view])
        *others, self._columns = merged_extents(view.dims, view_strides(view)[1])
        at = next(at for at, (size, stride) in enumerate(others) if stride == 1 and size >= _TILE)
        self._before, self._rows, self._between = others[:at], others[at][0], others[at + 1 :]
        self.extent = self._all_rows = math.prod(size for size, _ in others[: at + 1])
        self.least_tile = _BAND // 2 if view.bytes >= 1 << 20 else self.grain
        self._is_cut_across = self.extent <= 2 * _BAND and self._columns[0] >= 4 * _BLOCK
        if self._is_cut_across:
            self.extent, self.least_tile, self.grain = self._columns[0] // _BLOCK, 1, 1
        self.cycles = view.size * 0.6

    def bytes_of(self, node: Node) -> int:
        return self.node.bytes

    def is_local(self, node: Node) -> bool:
        return node is self.node and not self._is_cut_across

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        view, (columns, column_stride) = self.node, self._columns
        scalar = {4: "float", 8: "double"}.get(view.type.bytes, f"i{view.type.bytes * 8}")
        source = pointer_to(storage_of(view.operands[0])).at(scalar, view_strides(view)[0])
        row_size, begin, end = view.size // self._all_rows, function.index(share.begin), function.index(share.end)
        left, right = function.index(0), function.index(columns)
        if self._is_cut_across:  # the last block takes what is left over
            left, right = begin * _BLOCK, end.equals(self.extent).select(right, end * _BLOCK)
            begin, end = function.index(0), function.index(self._all_rows)
        position = Variable(begin)
        with function.forever() as done:
            first = position.get()
            function.jump_if(first >= end, done)
            count = (self._rows - first % self._rows).least(end - first).least(_BAND)
            position.set(first + count)
            with function.loop(0, row_size // columns) as between:
                start = (
                    offset_in(self._before, first // self._rows)
                    + first % self._rows
                    + offset_in(self._between, between)
                )
                read = source.at(scalar, start)
                write = pointer_to(view).at(scalar, first * row_size + between * columns)
                with (
                    function.loop(left, right, _TILE) as unclamped,
                    function.loop(0, count - (_TILE - 1), _TILE) as row,
                ):
                    column = unclamped.least(columns - _TILE)  # the last tile overlaps the one before
                    corner = read.at(scalar, column * column_stride + row)
                    tile = [corner.at(scalar, at * column_stride).load(scalar, _TILE) for at in range(_TILE)]
                    for at in range(_TILE):
                        prefetch(corner.at(scalar, (at + _AHEAD) * column_stride))
                    corner = write.at(scalar, row * row_size + column)
                    for at, values in enumerate(_transposed(tile)):
                        corner.at(scalar, at * row_size).store(values)
                with function.loop(count & -_TILE, count) as row, function.loop(left, right) as column:
                    value = read.at(scalar, column * column_stride + row).load(scalar)
                    write.at(scalar, row * row_size + column).store(value)
