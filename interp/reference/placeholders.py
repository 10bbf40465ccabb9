"""Random values in place of those that a dump does not hold."""

import numpy as np

from hlotool.formats.elided import with_constants
from hlotool.interp.base.values import Array
from hlotool.interp.reference.numbers import convert, widen
from hlotool.ir.graph import Module
from hlotool.ir.literal import Literal
from hlotool.ir.types import ElementType


def placeholder_values(random: "np.random.Generator", dims: tuple[int, ...], element_type: ElementType) -> Array:
    """Floats in [-1, 1), and integers 0 or 1, which suit an index."""
    values: Array
    if element_type.is_float or element_type.is_complex:
        values = random.uniform(0 if element_type is ElementType.F8E8M0FNU else -1, 1, dims)
        values = values + 1j * random.uniform(-1, 1, dims) if element_type.is_complex else values
    else:
        values = random.integers(0, 2, dims)
    return convert(np.asarray(values), element_type)


def fill_elided(module: Module, seed: int = 0) -> Module:
    """The module with seeded values for each `{...}`: floats in [-1, 1), and integers 0 or 1, which suit an index."""
    random = np.random.default_rng(seed)

    def fill(literal: Literal) -> Literal:
        shape, element_type = literal.shape, literal.shape.element_type
        if not literal.is_elided:
            return literal
        if shape.is_tuple:
            return Literal(shape, (), tuple(map(fill, literal.elements or [Literal(x, None) for x in shape.elements])))
        values = widen(placeholder_values(random, (shape.size,), element_type)).tolist() if shape.is_array else ()
        return Literal(shape, values)

    return with_constants(module, lambda inst: fill(inst.attrs.literal))
