"""A matrix in the memory of compiled code."""

from typing import NamedTuple

from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.llvm import Function, Val
from hlotool.interp.cpu.routines.calling import Strided
from hlotool.ir.types import ElementType

Index = Val | int


class Matrix(NamedTuple):
    """With several `lanes`, each element is a vector with one lane for each of as many matrices.

    A complex element, which has one lane, is a vector of its two parts.
    """

    start: Val
    type: ElementType
    rows: int
    columns: int
    row_stride: int
    column_stride: int
    lanes: int = 1

    @property
    def function(self) -> Function:
        return self.start.function

    @property
    def scalar(self) -> str:
        return numbers.memory_type(self.type)

    @property
    def parts(self) -> int:
        """The scalars in an element."""
        return self.lanes * (2 if self.type.is_complex else 1)

    def address(self, row: Index, column: Index = 0) -> Val:
        index = self.function.index
        offset = index(row) * (self.row_stride * self.parts) + index(column) * (self.column_stride * self.parts)
        return self.start.at(self.scalar, offset)

    def get(self, row: Index, column: Index = 0) -> Val:
        return self.address(row, column).load(self.scalar, self.parts)

    def set(self, row: Index, column: Index, value: Val | float) -> None:
        if not isinstance(value, Val):
            value = self.function.const(self.scalar, value)
        self.address(row, column).store(value.splat(self.parts))

    def lane(self, lane: Val) -> "Matrix":
        """One of the matrices."""
        return self._replace(
            start=self.start.at(self.scalar, lane),
            row_stride=self.row_stride * self.lanes,
            column_stride=self.column_stride * self.lanes,
            lanes=1,
        )

    @property
    def strided(self) -> Strided:
        """As a routine takes it."""
        return Strided(self.start, self.type, (self.rows, self.columns), (self.row_stride, self.column_stride))
