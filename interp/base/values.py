"""Between the IR's types and literals and NumPy's arrays."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any, TypeAlias, cast

import numpy as np

from hlotool.formats.packing import array_of
from hlotool.formats.packing import dtype_of as dtype_of
from hlotool.formats.packing import round_doubles as round_doubles
from hlotool.ir import limits
from hlotool.ir.errors import LimitError, UnsupportedError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.literal import Literal
from hlotool.ir.shape import Shape
from hlotool.ir.tree import Tree, nested
from hlotool.ir.types import ElementType

Array = np.ndarray[Any, np.dtype[Any]]
# An array in logical order (a scalar is a 0-d array), a tuple of values, or None for a token.
# A value is never written to once it has been handed over, so it may be shared freely.
Value: TypeAlias = Tree[Array | None]

_TYPES_BY_NUMPY_NAME = {each.numpy_name: each for each in ElementType if each.is_array}


@cache
def element_type_of(dtype: np.dtype[Any]) -> ElementType:
    """The inverse of `dtype_of`. Raises KeyError for a type that HLO lacks."""
    return _TYPES_BY_NUMPY_NAME[dtype.name]


def literal_value(literal: Literal) -> Value:
    """A literal's arrays, which are read-only."""
    shape = literal.shape
    if shape.is_tuple:
        return tuple(map(literal_value, literal.elements))
    if not shape.is_array:
        return None
    if literal.values is None:
        raise UnsupportedError(f"the values of a {shape} constant were left out of the dump", rule="elided-constant")
    array = array_of(literal.values, shape.element_type).reshape(shape.dims)
    array.flags.writeable = False
    return array


def zeros(shape: Shape) -> Value:
    """A value of any shape with all bits zero."""
    if shape.is_tuple:
        return tuple(map(zeros, shape.elements))
    if shape.is_buffer:
        return zeros(shape.elements[0])
    return np.zeros(shape.dims, dtype_of(shape.element_type)) if shape.is_array else None


def check_extents(module: Module) -> None:
    """Raise LimitError for an array that takes no memory, but is so large that NumPy cannot describe it."""

    def check(dims: Iterable[int], inst: Inst, what: str) -> None:
        if math.prod(filter(None, dims)) > limits.EXTENT:
            raise LimitError(f"{what} past the limit of {limits.EXTENT:,} elements", inst.span)

    for inst in module.instructions():
        for leaf in inst.shape.leaves() if inst.shape.is_tuple else (inst.shape,):
            if 0 in leaf.dims:
                check(leaf.dims, inst, f"{leaf} is empty, but its other dimensions are")
        if inst.opcode in ("reduce-window", "select-and-scatter", "convolution"):
            dims = inst.operands[0].shape.dims
            axes = inst.attrs.dim_labels.input_spatial if inst.opcode == "convolution" else range(len(dims))
            spread = list(dims)
            for axis, dim in zip(axes, inst.attrs.window, strict=True):
                spread[axis] = dims[axis] * dim.base_dilation + abs(dim.pad_low) + abs(dim.pad_high)
            check(spread, inst, f"with its padding and dilation, the operand of %{inst.name} is")


def stack_devices(name: str, arrays: Sequence[Array]) -> Array:
    """One array from each device as one, with a leading axis for the devices if there are several."""
    if len(arrays) > 1 and arrays[0].ndim == limits.RANK:
        raise LimitError(f"with an axis for the devices, {name} would be past the limit of {limits.RANK} on the rank")
    return np.stack(arrays) if len(arrays) > 1 else arrays[0]


def flatten(value: Value) -> list[Any]:
    """The leaves of nested tuples in order, as `Shape.leaves` has them: a token is there, as None."""
    if isinstance(value, tuple):
        return [leaf for element in value for leaf in flatten(element)]
    return [value]


def unflatten(shape: Shape, leaves: Iterable[Any]) -> Value:
    """The inverse of `flatten`. Of an iterator, it takes only as many leaves as the shape has."""
    value: Value = nested(shape, iter(leaves))
    return value


def one_array(value: Value) -> Array:
    """For the type checker: a value whose verified shape is an array's."""
    return cast("Array", value)


def parts_of(value: Value) -> tuple[Value, ...]:
    """For the type checker: a value whose verified shape is a tuple's."""
    return cast("tuple[Value, ...]", value)


def misfit(value: Value, shape: Shape) -> str | None:
    """What a value from outside is, if it is not of the shape. A dynamic dimension may be short of its bound."""
    if shape.is_buffer:
        shape = shape.elements[0]
    if shape.is_tuple:
        fits = isinstance(value, tuple) and len(value) == len(shape.elements)
        fits = fits and not any(map(misfit, parts_of(value), shape.elements))
    elif shape.is_array and isinstance(value, np.ndarray):
        fits = (value.dtype, value.ndim) == (dtype_of(shape.element_type), shape.rank) and all(
            size == bound or (axis in shape.dynamic and size < bound)
            for axis, (size, bound) in enumerate(zip(value.shape, shape.dims, strict=True))
        )
    else:
        fits = value is None and not shape.is_array
    return None if fits else _describe(value)


def _describe(value: Value) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    if isinstance(value, np.ndarray):
        return f"{_TYPES_BY_NUMPY_NAME.get(value.dtype.name, value.dtype)}[{','.join(map(str, value.shape))}]"
    return "None" if value is None else f"a {type(value).__name__}"
