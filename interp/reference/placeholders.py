"""Random values in place of those that a dump does not hold."""

import numpy as np

from hlotool.formats.elided import with_made_up_values
from hlotool.interp.base.values import Array
from hlotool.interp.reference.numbers import convert, widen
from hlotool.ir.graph import Module
from hlotool.ir.types import ElementType


def placeholder_values(random: "np.random.Generator", dims: tuple[int, ...], element_type: ElementType) -> Array:
    """Floats in [-1, 1), and integers 0 or 1, which suit an index."""
    values: Array
    if element_type.is_float or element_type.is_complex:
        values = random.uniform(0 if element_type.is_unsigned_float else -1, 1, dims)
        values = values + 1j * random.uniform(-1, 1, dims) if element_type.is_complex else values
    else:
        values = random.integers(0, 2, dims)
    return convert(np.asarray(values), element_type)


def fill_elided(module: Module, seed: int = 0) -> Module:
    """The module with seeded values for each `{...}`: floats in [-1, 1), and integers 0 or 1, which suit an index."""
    random = np.random.default_rng(seed)
    return with_made_up_values(
        module, lambda shape: widen(placeholder_values(random, (shape.size,), shape.element_type)).tolist()
    )
