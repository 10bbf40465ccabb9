"""Ops on the encoding of numbers, and on their place in memory."""

import math
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, dtype_of, element_type_of
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.numbers import doubles, unsigned_bits, widen
from hlotool.ir import attrs as a
from hlotool.ir import limits
from hlotool.ir.errors import LimitError, UnsupportedError
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.shape import COMBINED, Shape
from hlotool.ir.types import ElementType


def reinterpret(x: Array, target: ElementType) -> Array:
    """The same stream of bits, little-endian, as a flat array of another type."""
    old, new = element_type_of(x.dtype).bits, target.bits
    data = np.ascontiguousarray(x).reshape(-1).view(np.uint8)
    if old % 8 or new % 8:
        stream = np.unpackbits(data.reshape(-1, x.itemsize), axis=1, count=old, bitorder="little")
        data = np.packbits(stream.reshape(-1, new), axis=1, bitorder="little").reshape(-1)
    return data != 0 if target.is_pred else data.view(dtype_of(target))


def bitcast_convert(inst: Inst, x: Array) -> Array:
    extra = inst.shape.rank - inst.operands[0].shape.rank
    dims = (*x.shape, inst.shape.dims[-1]) if extra > 0 else x.shape[: x.ndim + extra]
    return reinterpret(x, inst.shape.element_type).reshape(dims)


def _tiled(x: Array, tile: tuple[int, ...], fill: int) -> Array:
    """Split the last dimensions into tiles, padding them, and make the dimensions within a tile the last."""
    x = x.reshape((1,) * (len(tile) - x.ndim) + x.shape)
    outer, sizes, combined = x.shape[: x.ndim - len(tile)], [], 1
    for size, edge in zip(x.shape[len(outer) :], tile, strict=True):
        combined *= size
        if edge != COMBINED:
            sizes.append((combined, edge))
            combined = 1
    x = x.reshape((*outer, *(size for size, _ in sizes)))
    padded = np.full((*outer, *(size + -size % edge for size, edge in sizes)), fill, x.dtype)
    padded[tuple(map(slice, x.shape))] = x
    split = padded.reshape((*outer, *(part for size, edge in sizes for part in (-(-size // edge), edge))))
    first = len(outer)
    return split.transpose(*range(first), *range(first, split.ndim, 2), *range(first + 1, split.ndim, 2))


def _in_memory(x: Array, shape: Shape, fill: int = 0) -> Array:
    """The elements in the order of their addresses."""
    x = x.transpose(shape.minor_to_major[::-1])
    tiles = shape.layout.tiles if shape.layout else ()
    if tiles and (untouched := x.ndim - max(map(len, tiles))) > 1:  # merged, since each tile adds dimensions
        x = x.reshape(math.prod(x.shape[:untouched]), *x.shape[untouched:])
    if x.ndim + sum(map(len, tiles)) > limits.RANK:
        raise LimitError(f"with the dimensions of its tiles, {shape} is past the limit of {limits.RANK} on the rank")
    for tile in tiles:
        x = _tiled(x, tile, fill)
    return x


def _untiled(shape: Shape) -> Shape:
    return shape.replace(layout=shape.layout.replace(tiles=())) if shape.layout and shape.layout.tiles else shape


def bitcast(inst: Inst, x: Any) -> Any:
    source, target = inst.operands[0].shape, inst.shape
    if not target.is_array or not source.is_array:
        return x
    memory = _in_memory(x, source)
    if source.element_type is not target.element_type:
        memory = _retyped(inst, memory)
    if _untiled(target) is not target:
        homes = _in_memory(np.arange(target.size).reshape(target.dims), target, fill=-1).reshape(-1)
        if homes.size == memory.size:
            result = np.empty(target.size + 1, memory.dtype)  # the padding lands in the spare element
            result[homes] = memory.reshape(-1)
            return result[:-1].reshape(target.dims)
    if memory.size != target.size:
        # Tiles on one side only, as in a module whose layouts are half assigned, say nothing about the order.
        memory = _retyped(inst, _in_memory(x, _untiled(source)))
    if memory.size != target.size:
        raise UnsupportedError(f"cannot bitcast {source} to {target}, which has another size", inst.span)
    order = target.minor_to_major[::-1]
    physical = memory.reshape([target.dims[axis] for axis in order])
    return physical.transpose(sorted(range(target.rank), key=order.__getitem__))


def _retyped(inst: Inst, memory: Array) -> Array:
    source, target = inst.operands[0].shape, inst.shape
    if memory.size * source.element_type.bits % target.element_type.bits:
        raise UnsupportedError(f"cannot bitcast {source} to {target}, which has another size", inst.span)
    return reinterpret(memory, target.element_type)


def reduce_precision(inst: Instruction[a.ReducePrecision], x: Array) -> Any:
    if not element_type_of(x.dtype).format.has_infinity:
        x = widen(x)
    element_type = element_type_of(x.dtype)
    have, bits = element_type.format, unsigned_bits(x)
    if (dropped := have.mantissa_bits - inst.attrs.mantissa_bits) > 0:
        # Just under a half, plus the last bit that is kept, rounds ties to even.
        bits = (bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) >> dropped << dropped
    if inst.attrs.exponent_bits < have.exponent_bits:
        bias, exponent_mask = (1 << inst.attrs.exponent_bits - 1) - 1, (1 << have.exponent_bits) - 1
        exponent, zero = bits >> have.mantissa_bits & exponent_mask, bits & 1 << element_type.bits - 1
        bits = np.where(exponent > have.bias + bias, zero | exponent_mask << have.mantissa_bits, bits)
        bits = np.where(exponent <= have.bias - bias, zero, bits)
    return np.where(np.isnan(x), x, np.asarray(bits).view(x.dtype))


def stochastic_convert(inst: Inst, x: Array, random: Array) -> Any:
    """Round away from zero when the random number, as a fraction of its range, is below the part that is cut off."""
    target, value = inst.shape.element_type, doubles(x)
    step: Any = 1.0
    if target.is_float:
        exponent = np.maximum(np.frexp(value)[1] - 1, 1 - target.format.bias)
        step = np.ldexp(1.0, exponent - target.format.mantissa_bits)
    fraction, whole = np.modf(np.abs(value) / step)
    threshold = fraction * math.ldexp(1, element_type_of(random.dtype).bits)
    away = widen(random) < np.where(np.isnan(threshold), 0, threshold).astype(np.uint64)
    return np.copysign((whole + away) * step, value)


KERNELS: dict[str, Kernel] = {
    "bitcast": bitcast,
    "bitcast-convert": bitcast_convert,
    "reduce-precision": reduce_precision,
    "stochastic-convert": stochastic_convert,
}
