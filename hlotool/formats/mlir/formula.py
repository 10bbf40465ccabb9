"""Elementwise formulas, written with Python's operators and emitted as instructions."""

from collections.abc import Sequence
from typing import Any, NoReturn, Protocol

from hlotool.ir.graph import Inst
from hlotool.ir.literal import Scalar
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType


class Emits(Protocol):
    """Where a formula's instructions go: a region that is being read, or a library call that is being expanded."""

    def add(self, opcode: str, *operands: Inst, shape: Shape | None = None, **attributes: Any) -> Inst: ...

    def constant(self, value: Scalar, shape: Shape) -> Inst: ...

    def convert(self, operand: Inst, element_type: ElementType) -> Inst: ...

    def refuse(self, message: str, /) -> NoReturn: ...


class Term:
    """An array. A Python number beside it becomes a constant of the same shape and type."""

    def __init__(self, scope: Emits, inst: Inst) -> None:
        self.scope = scope
        self.inst = inst

    @property
    def type(self) -> ElementType:
        return self.inst.shape.element_type

    def like(self, value: "Term | float") -> "Term":
        return value if isinstance(value, Term) else Term(self.scope, self.scope.constant(value, self.inst.shape))

    def apply(self, opcode: str, *others: "Term | float", **attributes: Any) -> "Term":
        return Term(
            self.scope, self.scope.add(opcode, self.inst, *(self.like(each).inst for each in others), **attributes)
        )

    def to(self, element_type: ElementType, opcode: str = "convert") -> "Term":
        if element_type is self.type:
            return self
        return Term(self.scope, self.scope.add(opcode, self.inst, shape=self.inst.shape.with_type(element_type)))

    def where(self, condition: "Term", value: "Term | float") -> "Term":
        """This, but `value` where the condition holds."""
        return condition.apply("select", self.like(value), self)

    def polynomial(self, coefficients: Sequence[float]) -> "Term":
        """With the highest power first."""
        total = self.like(coefficients[0])
        for coefficient in coefficients[1:]:
            total = total * self + coefficient
        return total

    def equals(self, other: "Term | float") -> "Term":
        return self.apply("compare", other, direction="EQ")

    def differs(self, other: "Term | float") -> "Term":
        return self.apply("compare", other, direction="NE")

    def __lt__(self, other: "Term | float") -> "Term":
        return self.apply("compare", other, direction="LT")

    def __le__(self, other: "Term | float") -> "Term":
        return self.apply("compare", other, direction="LE")

    def __gt__(self, other: "Term | float") -> "Term":
        return self.apply("compare", other, direction="GT")

    def __add__(self, other: "Term | float") -> "Term":
        return self.apply("add", other)

    def __sub__(self, other: "Term | float") -> "Term":
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> "Term":
        return self.like(other) - self

    def __mul__(self, other: "Term | float") -> "Term":
        return self.apply("multiply", other)

    def __truediv__(self, other: "Term | float") -> "Term":
        return self.apply("divide", other)

    def __rtruediv__(self, other: float) -> "Term":
        return self.like(other) / self

    def __pow__(self, other: "Term | float") -> "Term":
        return self.apply("power", other)

    def __and__(self, other: "Term | float") -> "Term":
        return self.apply("and", other)

    def __or__(self, other: "Term | float") -> "Term":
        return self.apply("or", other)

    def __neg__(self) -> "Term":
        return self.apply("negate")

    def __abs__(self) -> "Term":
        return self.apply("abs")
