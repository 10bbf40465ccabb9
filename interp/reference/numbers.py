"""Conversions between element types, and views of their bits."""

from functools import cache
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, Value, dtype_of, element_type_of, round_doubles
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType


@cache
def working_type(element_type: ElementType) -> ElementType:
    """The type that arithmetic is done in: f32 for narrower floats, and a byte for narrower integers."""
    if element_type.is_float and element_type.bits < 32:
        return ElementType.F32
    if element_type.is_integer and element_type.bits < 8:
        return ElementType.S8 if element_type.is_signed else ElementType.U8
    return element_type


def widen(x: Array) -> Array:
    return x.astype(dtype_of(working_type(element_type_of(x.dtype))), copy=False)


def doubles(x: Array) -> Array:
    """Floats as f64, complex numbers as c128."""
    return widen(x).astype(np.complex128 if x.dtype.kind == "c" else np.float64, copy=False)


def unsigned_bits(x: Array) -> Array:
    return x.view(f"u{x.itemsize}")


def signed_bits(x: Array) -> Array:
    return x.view(f"i{x.itemsize}")


def convert(value: Any, target: ElementType) -> Array:
    """What the op `convert` does."""
    x = np.asarray(value)
    dtype = dtype_of(target)
    if x.dtype == dtype:
        return x
    x = widen(x)
    if x.dtype.kind == "c" and not target.is_complex:
        x = x.real
    if target.is_integer and x.dtype.kind == "f":
        x = _saturate(x, target)
    elif target.is_float and target.bits < 32 and x.dtype != np.float32:
        return round_doubles(_odd_doubles(x), target)
    return x.astype(dtype)


def _saturate(x: Array, target: ElementType) -> Array:
    least, greatest = target.limits
    dtype = dtype_of(working_type(target))
    # Powers of two are exact in every float type, which the greatest integer is not.
    inside = np.where((x > least) & (x < greatest + 1), x, 0).astype(dtype)
    return np.where(x <= least, dtype.type(least), np.where(x >= greatest + 1, dtype.type(greatest), inside))


def _odd_doubles(x: Array) -> Array:
    """Numbers as f64, such that one more rounding to a narrow float gives what rounding them directly would."""
    if x.dtype.kind in "iu" and x.itemsize == 8:
        sticky = np.where(x & 0x7FF, (x >> 11 | 1) << 11, x)
        x = np.where(np.abs(x.astype(np.float64)) >= 2.0**53, sticky, x)
    return x.astype(np.float64, copy=False)


def conform(value: Any, shape: Shape) -> Value:
    """Round a result to its declared types. A list of arrays is the result of a variadic op."""
    if isinstance(value, list) and not shape.is_tuple:
        (value,) = value
    if shape.is_tuple:
        return tuple([conform(each, element) for each, element in zip(value, shape.elements, strict=True)])
    return convert(value, shape.element_type) if shape.is_array else value


def total_order_key(x: Array) -> Array:
    """Integers that order floats as -NaN < -inf < -0 < +0 < inf < NaN. Other numbers are their own keys."""
    x = widen(x)
    if x.dtype.kind != "f":
        return x
    bits = signed_bits(x)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def as_indices(x: Array) -> Array:
    """Integers of any type as s64. Huge ones are cut down, so that they stay out of bounds and sums do not wrap."""
    x = widen(x)
    if x.itemsize == 8:
        x = np.asarray(np.clip(x, 0 if x.dtype.kind == "u" else -(1 << 62), 1 << 62))
    return x.astype(np.int64, copy=False)
