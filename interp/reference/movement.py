"""Ops that rearrange data by a fixed pattern, tuples and tokens."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, Value, literal_value, zeros
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.numbers import convert
from hlotool.ir import attrs as a
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.tree import PASSING_ON, passed_on, start_state
from hlotool.ir.values import PadDim

# Below this size, filling an array is quicker than making a view that repeats its elements.
_SMALL = 2048


def stretch(x: Array, dims: tuple[int, ...]) -> Array:
    if x.shape == dims:
        return x
    return np.broadcast_to(x, dims)


def along(x: Array, axes: Sequence[int], rank: int) -> Array:
    """Give the dimensions of `x` the places `axes` among `rank` dimensions; the others have size 1."""
    dims = [1] * rank
    for axis, size in zip(axes, x.shape, strict=True):
        dims[axis] = size
    return (x.transpose(sorted(range(x.ndim), key=axes.__getitem__)) if x.ndim > 1 else x).reshape(dims)


def broadcast(inst: Instruction[a.Broadcast], x: Array) -> Array:
    if x.ndim:
        x = along(x, inst.attrs.dimensions, inst.shape.rank)
    if inst.shape.size > _SMALL:
        return stretch(x, inst.shape.dims)
    result = np.empty(inst.shape.dims, x.dtype)
    result[...] = x
    return result


def constant(inst: Instruction[a.Constant]) -> Value:
    if inst.attrs.literal.is_elided:
        raise UnsupportedError(f"the dump leaves out the values of %{inst.name}", inst.span, "elided-constant")
    return literal_value(inst.attrs.literal)


def iota(inst: Instruction[a.Iota]) -> Array:
    shape, axis = inst.shape, inst.attrs.iota_dimension
    counts = convert(np.arange(shape.dims[axis] if shape.size else 0), shape.element_type)
    return stretch(along(counts, [axis], shape.rank), shape.dims) if shape.size else counts.reshape(shape.dims)


def _alike(inst: Inst, *arrays: Array) -> list[Array]:
    """Operands of mixed precision, in the type of the result."""
    return [convert(each, inst.shape.element_type) for each in arrays]


def padded(x: Array, fill: Any, padding: Sequence[PadDim]) -> Array:
    dims, kept, places = [], [], []
    for size, edge in zip(x.shape, padding, strict=True):
        step = edge.interior + 1
        dims.append(max(edge.low + size + max(size - 1, 0) * edge.interior + edge.high, 0))
        # Element i lands at low + i * step, unless negative padding cuts it off.
        first = max(0, -(edge.low // step))
        count = max(0, min(size, -((edge.low - dims[-1]) // step)) - first)
        kept.append(slice(first, first + count))
        places.append(slice(edge.low + first * step, edge.low + (first + count) * step, step))
    result = np.full(dims, fill, x.dtype)
    result[tuple(places)] = x[tuple(kept)]
    return result


def pad(inst: Instruction[a.Pad], x: Array, fill: Array) -> Array:
    x, fill = _alike(inst, x, fill)
    return padded(x, fill, inst.attrs.padding)


def static_slice(inst: Instruction[a.Slice], x: Array) -> Any:
    return x[tuple([slice(cut.start, cut.limit, cut.stride) for cut in inst.attrs.slice])]


def _box(x: Array, starts: Sequence[Array], sizes: Sequence[int]) -> tuple[slice, ...]:
    """The slices at some starts, moved as little as is needed to lie within the array."""
    wanted = starts[0] if len(starts) == 1 and starts[0].ndim else starts
    clamped = [max(min(int(start), bound - size), 0) for start, size, bound in zip(wanted, sizes, x.shape, strict=True)]
    return tuple([slice(start, start + size) for start, size in zip(clamped, sizes, strict=True)])


def dynamic_slice(inst: Instruction[a.DynamicSlice], x: Array, *starts: Array) -> Any:
    return x[_box(x, starts, inst.attrs.dynamic_slice_sizes)]


def dynamic_update_slice(inst: Inst, x: Array, update: Array, *starts: Array) -> Array:
    result = x.copy()
    result[_box(x, starts, update.shape)] = convert(update, inst.shape.element_type)
    return result


def first_operand(inst: Inst, x: Value, *others: Value) -> Value:
    return x


KERNELS: dict[str, Kernel] = {
    **dict.fromkeys(PASSING_ON, lambda inst, *operands: passed_on(inst, operands)),
    "after-all": lambda inst, *tokens: None,
    "broadcast": broadcast,
    "concatenate": lambda inst, *parts: np.concatenate(_alike(inst, *parts), inst.attrs.dimensions[0]),
    "constant": constant,
    "convert": first_operand,  # every result is converted to its declared type
    "copy": first_operand,
    "copy-start": lambda inst, x: start_state(inst, [x], x, zeros),
    "dynamic-slice": dynamic_slice,
    "dynamic-update-slice": dynamic_update_slice,
    "iota": iota,
    "pad": pad,
    "reshape": lambda inst, x: x.reshape(inst.shape.dims),
    "reverse": lambda inst, x: np.flip(x, inst.attrs.dimensions),
    "select": lambda inst, chosen, on_true, on_false: np.where(chosen, *_alike(inst, on_true, on_false)),
    "shuffle": lambda inst, x: np.roll(x, [-shift for shift in inst.attrs.shifts], inst.attrs.dimensions),
    "slice": static_slice,
    "transpose": lambda inst, x: x.transpose(inst.attrs.dimensions),
}
