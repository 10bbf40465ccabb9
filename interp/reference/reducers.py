"""Monoid reducers as NumPy's own reductions, which are quicker and more accurate than applying them many times."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference import elementwise
from hlotool.interp.reference.numbers import convert, doubles, widen
from hlotool.ir.graph import Computation
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.reducers import Monoid, classify

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "and": np.bitwise_and,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


class Accumulation:
    """One associative op on one array, in the type that it accumulates in. Float sums accumulate in f64."""

    def __init__(
        self, opcode: str, x: Array, init: Array, element_type: ElementType, rounding: ElementType | None
    ) -> None:
        self._rounding = rounding
        self.opcode, self.is_float = opcode, element_type.is_float
        self.values, self.init = widen(convert(x, element_type)), widen(convert(init, element_type))
        if opcode == "add" and (self.is_float or element_type.is_complex):
            self.init = doubles(self.init)
        self.dtype = self.init.dtype

    def finish(self, total: Array) -> Array:
        """Combine a total with the initial value, and round it as the reducer would."""
        result = self.combine(self.init, total)
        return convert(result, self._rounding) if self._rounding else result

    def combine(self, x: Array, y: Array) -> Array:
        if self.is_float and self.opcode in ("maximum", "minimum"):
            return np.asarray(getattr(elementwise, self.opcode)(x, y))
        return np.asarray(UFUNCS[self.opcode](x, y, dtype=self.dtype))

    @property
    def identity(self) -> Array:
        value: Any
        if self.opcode in ("maximum", "minimum"):
            if self.dtype.kind in "iu":
                limits: tuple[Any, Any] = np.iinfo(self.dtype).min, np.iinfo(self.dtype).max
            elif self.dtype.kind == "c":
                limits = complex(-np.inf, -np.inf), complex(np.inf, np.inf)
            else:
                limits = (-np.inf, np.inf) if self.is_float else (False, True)
            value = limits[self.opcode == "minimum"]
        elif self.opcode == "and":
            value = ~self.dtype.type(0)
        else:
            # The zero that leaves the sign of every sum alone is the negative one.
            value = 1 if self.opcode == "multiply" else -self.dtype.type(0) if self.dtype.kind in "fc" else 0
        return np.asarray(value, self.dtype)

    def reduce(self, x: Array, axes: tuple[int, ...]) -> Array:
        result = np.asarray(UFUNCS[self.opcode].reduce(x, axes, self.dtype, initial=self.identity))
        if self.is_float and self.opcode in ("maximum", "minimum") and not result.all():
            negative = np.signbit(x).all(axes) if self.opcode == "maximum" else np.signbit(x).any(axes)
            result = np.where(result == 0, np.where(negative, -0.0, 0.0).astype(self.dtype), result)
        return result


def accumulations(reducer: Computation, inputs: Sequence[Array], inits: Sequence[Array]) -> list[Accumulation] | None:
    """One for each array, if the reducer is a monoid that NumPy can apply along whole axes."""
    kind, types = classify(reducer), [parameter.shape.element_type for parameter in reducer.parameters]
    if not isinstance(kind, Monoid):
        return None
    for opcode, element_type in zip(kind.opcodes, types, strict=False):
        rounds_each_step = opcode == "multiply" and element_type.is_float and element_type.bits < 32
        if rounds_each_step:
            return None
    return list(map(Accumulation, kind.opcodes, inputs, inits, types, kind.roundings))
