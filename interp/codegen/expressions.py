"""What one element is, as an expression over loop variables. Addresses stay affine wherever they can."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hlotool.ir.types import ElementType

_SERIALS = itertools.count()
_BOOKKEEPING = frozenset(["variable", "constant", "argument", "index", "copy", "clamped", "confined", "within"])


class Expr:
    """One of: variable (data: extent), index (an `Affine`), load (a node and an `Affine`), constant (bytes),
    argument (a number), quotient and modulo (a divisor), clamped, confined and within (a limit), piece, or an
    elementwise op.

    A piece is a select between the parts of a pad or a concatenation. A confined index is a clamped one into such
    a part: where it has to be clamped, what is read there is never selected.
    Where an expression is a term of an `Affine`, it lies between 0 and `high`.
    """

    __slots__ = ("data", "high", "op", "operands", "serial", "type", "variables")

    def __init__(self, op: str, type: ElementType, operands: tuple["Expr", ...], data: Any, high: int = 0) -> None:
        self.op = op
        self.type = type
        self.operands = operands
        self.data = data
        self.high = high
        self.serial = next(_SERIALS)
        self.variables: frozenset[Expr] = frozenset([self] if op == "variable" else ())
        self.variables = self.variables.union(*(each.variables for each in self.children))

    @property
    def affine(self) -> "Affine | None":
        return self.data if self.op == "index" else self.data[1] if self.op == "load" else None

    @property
    def is_bookkeeping(self) -> bool:
        """Whether it neither loads nor computes an element."""
        return self.op in _BOOKKEEPING

    @property
    def is_arithmetic(self) -> bool:
        return self.op != "load" and not self.is_bookkeeping

    @property
    def children(self) -> tuple["Expr", ...]:
        affine = self.affine
        return tuple(term for term, _ in affine.terms) if affine else self.operands


def variable(extent: int) -> Expr:
    return Expr("variable", ElementType.S64, (), extent, extent - 1)


class Affine(NamedTuple):
    constant: int = 0
    terms: tuple[tuple[Expr, int], ...] = ()

    @staticmethod
    def of(term: Expr) -> "Affine":
        return Affine(0, ((term, 1),) if term.high else ())

    @staticmethod
    def total(parts: Iterable[tuple["Affine", int]], constant: int = 0) -> "Affine":
        """The sum of each part times its factor."""
        factors: dict[Expr, int] = {}
        for part, scale in parts:
            constant += part.constant * scale
            for term, factor in part.terms:
                factors[term] = factors.get(term, 0) + factor * scale
        return Affine(
            constant, tuple(sorted((pair for pair in factors.items() if pair[1]), key=lambda pair: pair[0].serial))
        )

    def shifted(self, amount: int) -> "Affine":
        return Affine(self.constant + amount, self.terms)

    def factor(self, term: Expr) -> int:
        return next((factor for each, factor in self.terms if each is term), 0)

    def stride(self, along: Expr) -> int | None:
        """How far one step of a variable moves this; None if that is not always the same."""
        if any(term is not along and along in term.variables for term, _ in self.terms):
            return None
        return self.factor(along)

    @property
    def bounds(self) -> tuple[int, int]:
        spans = [term.high * factor for term, factor in self.terms]
        return self.constant + sum(min(span, 0) for span in spans), self.constant + sum(max(span, 0) for span in spans)


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    seen, pending = set(), list(roots)
    while pending:
        if (expr := pending.pop()) not in seen:
            seen.add(expr)
            pending += expr.children
            yield expr
