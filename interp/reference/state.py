"""Ops that ask the device or its host, or the size of an array at run time."""

import math

import numpy as np

from hlotool.interp.base.values import Array, Value, element_type_of
from hlotool.interp.reference.kernels import Kernel, current_device
from hlotool.interp.reference.movement import padded
from hlotool.interp.reference.numbers import convert
from hlotool.ir import attrs as a
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.values import PadDim


def infeed(inst: Inst, token: None) -> Value:
    return current_device.get().host.read_infeed(inst, inst.shape.elements[0]), None


def outfeed(inst: Inst, value: Value, token: None) -> None:
    current_device.get().host.outfeed.append(value)


def resized(x: Array, dims: tuple[int, ...] | list[int]) -> Array:
    """Cut each dimension down to a size, or fill it up with zeros."""
    if x.shape == tuple(dims):
        return x
    zero = convert(0, element_type_of(x.dtype))  # not clear bits: f8e8m0fnu has no zero, and makes it a NaN
    return padded(x, zero, [PadDim(0, new - old) for old, new in zip(x.shape, dims, strict=True)])


def checked_size(inst: Inst, size: Array, bound: int) -> int:
    if not 0 <= int(size) <= bound:
        raise HloError(f"%{inst.name} sets a size of {size}, outside 0 to {bound}", inst.span, "dynamic-size")
    return int(size)


def set_dimension_size(inst: Instruction[a.Dimensions], x: Array, size: Array) -> Array:
    (axis,) = inst.attrs.dimensions
    return resized(x, (*x.shape[:axis], checked_size(inst, size, inst.shape.dims[axis]), *x.shape[axis + 1 :]))


def dynamic_reshape(inst: Inst, x: Array, *sizes: Array) -> Array:
    dims = [checked_size(inst, size, bound) for size, bound in zip(sizes, inst.shape.dims, strict=True)]
    return resized(x.reshape(-1), [math.prod(dims)]).reshape(dims)


KERNELS: dict[str, Kernel] = {
    "dynamic-reshape": dynamic_reshape,
    "get-dimension-size": lambda inst, x: np.int32(x.shape[inst.attrs.dimensions[0]]),
    "infeed": infeed,
    "outfeed": outfeed,
    "partition-id": lambda inst: np.uint32(current_device.get().partition),
    "replica-id": lambda inst: np.uint32(current_device.get().replica),
    "set-dimension-size": set_dimension_size,
}
