"""Dots and convolution."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.complex_functions import make_complex
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.movement import along, padded
from hlotool.interp.reference.numbers import as_indices, widen
from hlotool.interp.reference.taps import taps, window_padding
from hlotool.ir import attrs as a
from hlotool.ir.attrs import Dot
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.infer.linalg import free_dims
from hlotool.ir.types import ElementType
from hlotool.ir.values import PadDim, WindowDim

# An f32 sum of more terms than this is done in f64.
_LONGEST_SINGLE_SUM = 1 << 14


def _factors(lhs: Array, rhs: Array, result: ElementType, terms: int) -> tuple[Array, Array]:
    """The operands in the type that their products are summed in."""
    lhs, rhs = widen(lhs), widen(rhs)
    kinds = {lhs.dtype.kind, rhs.dtype.kind}
    if kinds == {"b"} and result.is_pred:
        dtype: Any = np.float32  # a count of the true products is not zero if there are any
    elif kinds <= set("biu") and not (result.is_float or result.is_complex):
        dtype = np.int64  # wraps, and so agrees with every narrower type
    else:
        is_double = result.component is ElementType.F64 or terms > _LONGEST_SINGLE_SUM
        floats = [x.dtype for x in (lhs, rhs) if x.dtype.kind in "fc"]
        dtype = np.result_type(np.float64 if is_double else np.float32, *floats)
    return lhs.astype(dtype, copy=False), rhs.astype(dtype, copy=False)


def _matmul(lhs: Array, rhs: Array) -> Any:
    if lhs.dtype.kind == "c":
        return _complex_matmul(lhs, rhs)
    if lhs.shape[-1] == 1:
        return lhs * rhs + lhs.dtype.type(0)  # a sum starts from +0
    if lhs.dtype.kind == "i" and min(lhs.size, rhs.size) > 256:
        # BLAS is many times quicker than NumPy's integer loop, and exact while every sum fits into a double.
        left, right = lhs.astype(np.float64), rhs.astype(np.float64)
        if np.abs(left).max() * np.abs(right).max() * lhs.shape[-1] < 2.0**53:
            return (left @ right).astype(np.int64)
    return _for_blas(lhs) @ _for_blas(rhs)


def _complex_matmul(lhs: Array, rhs: Array) -> Any:
    # Some processors' complex BLAS kernels round only one of two products that should cancel, which leaves an
    # imaginary part in z times its conjugate. Real products round both alike.
    left_real, left_imag, right_real, right_imag = map(_for_blas, (lhs.real, lhs.imag, rhs.real, rhs.imag))
    real = _matmul(left_real, right_real) - _matmul(left_imag, right_imag)
    imag = _matmul(left_real, right_imag) + _matmul(left_imag, right_real)
    return make_complex(real, imag)


def _for_blas(x: Array) -> Array:
    return x if x.flags.c_contiguous or x.mT.flags.c_contiguous else np.ascontiguousarray(x)


def _merged(x: Array, *groups: Sequence[int]) -> Array:
    """One dimension for each group of dimensions."""
    sizes = [math.prod([x.shape[axis] for axis in group]) for group in groups]
    return x.transpose([axis for group in groups for axis in group]).reshape(sizes)


def _contract(attrs: Dot, lhs: Array, rhs: Array, result: ElementType) -> Any:
    lhs_free = free_dims(lhs.ndim, attrs.lhs_batch_dims, attrs.lhs_contracting_dims)
    rhs_free = free_dims(rhs.ndim, attrs.rhs_batch_dims, attrs.rhs_contracting_dims)
    left = _merged(lhs, attrs.lhs_batch_dims, lhs_free, attrs.lhs_contracting_dims)
    right = _merged(rhs, attrs.rhs_batch_dims, attrs.rhs_contracting_dims, rhs_free)
    dims = [*(lhs.shape[axis] for axis in (*attrs.lhs_batch_dims, *lhs_free)), *(rhs.shape[axis] for axis in rhs_free)]
    return _matmul(*_factors(left, right, result, left.shape[-1])).reshape(dims)


def dot(inst: Inst, lhs: Array, rhs: Array) -> Any:
    return _contract(inst.attrs, lhs, rhs, inst.shape.element_type)


def scaled_dot(inst: Inst, lhs: Array, rhs: Array, lhs_scale: Array, rhs_scale: Array) -> Any:
    def scaled(x: Array, scale: Array) -> Any:
        """Each scale covers a block of the operand. A scalar one only marks a side that has no scales."""
        if not scale.ndim:
            return x
        for axis, (size, blocks) in enumerate(zip(x.shape, scale.shape, strict=True)):
            scale = np.repeat(scale, size // blocks, axis)
        return widen(x) * widen(scale)

    return dot(inst, scaled(lhs, lhs_scale), scaled(rhs, rhs_scale))


def ragged_dot(inst: Instruction[a.RaggedDot], lhs: Array, rhs: Array, group_sizes: Array) -> Any:
    """A dot for each group, of the rows (or contracted positions) that belong to it."""
    attrs, result_type = inst.attrs, inst.shape.element_type
    (ragged,), batch, contracting = attrs.lhs_ragged_dims, attrs.lhs_batch_dims, attrs.lhs_contracting_dims
    if ragged in batch:
        return dot(inst, lhs, rhs)
    order = [*batch, *(contracting if ragged in contracting else free_dims(lhs.ndim, batch, contracting))]
    axes = [*order[: group_sizes.ndim - 1], ragged]
    sizes = np.clip(as_indices(group_sizes), 0, lhs.shape[ragged])[..., np.newaxis]
    ends, positions = np.cumsum(sizes, -2), np.arange(lhs.shape[ragged])
    groups = np.moveaxis((positions >= ends - sizes) & (positions < ends), -2, 0)
    lhs, rhs = _factors(lhs, rhs, result_type, math.prod(lhs.shape[axis] for axis in contracting))
    result = np.zeros(inst.shape.dims, lhs.dtype)
    for number, members in enumerate(groups):
        # Masking both sides, and not multiplying by the mask, keeps one group's NaN out of the others.
        if ragged in contracting:
            partner = dict(zip(batch + contracting, attrs.rhs_batch_dims + attrs.rhs_contracting_dims, strict=True))
            left = np.where(along(members, axes, lhs.ndim), lhs, 0)
            right = np.where(along(members, [partner[axis] for axis in axes], rhs.ndim), rhs, 0)
            result[number] = _contract(attrs, left, right, result_type)
        elif len(rows := np.flatnonzero(members.reshape(-1, len(positions) or 1).any(0))):
            span, place = slice(rows[0], rows[-1] + 1), order.index(ragged)
            left, right = lhs[(slice(None),) * ragged + (span,)], rhs.take([number], attrs.rhs_group_dims[0])
            part = result[(slice(None),) * place + (span,)]
            mask = along(members[..., span], [order.index(axis) for axis in axes], result.ndim)
            np.copyto(part, _contract(attrs, left, right, result_type).reshape(part.shape), where=mask)
    return result


def convolution(inst: Instruction[a.Convolution], lhs: Array, rhs: Array) -> Any:
    """The sum, over the positions in the kernel, of a matrix product with the input elements under that position."""
    attrs, labels, window = inst.attrs, inst.attrs.dim_labels, inst.attrs.window
    x = lhs.transpose(labels.input_batch, *labels.input_spatial, labels.input_feature)
    kernel = rhs.transpose(*labels.kernel_spatial, labels.kernel_input_feature, labels.kernel_output_feature)
    kernel = np.flip(kernel, tuple(axis for axis, dim in enumerate(window) if dim.reversed))
    x, kernel = _factors(x, kernel, inst.shape.element_type, math.prod(kernel.shape[:-1]))
    if not np.isfinite(kernel).all():
        # Only then does it show that padding is zeros, and not just absent.
        x = padded(x, 0, [PadDim(0, 0), *map(window_padding, window), PadDim(0, 0)])
        window = tuple(WindowDim(dim.size, dim.stride, window_dilation=dim.window_dilation) for dim in window)

    # The groups go first: x is [group, batch, spatial..., feature], the kernel [spatial..., group, in, out].
    groups, (*_, inputs, outputs) = attrs.feature_group_count * attrs.batch_group_count, kernel.shape
    if attrs.batch_group_count > 1:
        x = x.reshape(groups, len(x) // groups, *x.shape[1:])
    else:
        x = np.moveaxis(x.reshape(*x.shape[:-1], groups, inputs), -2, 0)
    kernel = kernel.reshape(*kernel.shape[:-1], groups, outputs // groups).swapaxes(-2, -3)
    spatial = [inst.shape.dims[axis] for axis in labels.output_spatial]
    result = np.zeros((*x.shape[:2], *spatial, outputs // groups), x.dtype)
    for tap in taps(window, x.shape[2:-1], spatial):
        part, seen = result[:, :, *tap.outputs], x[:, :, *tap.inputs]
        rows = seen.reshape(groups, math.prod(seen.shape[1:-1]), inputs)
        part += _matmul(rows, kernel[tap.offset]).reshape(part.shape)
    result = np.moveaxis(result, 0, -2).reshape(x.shape[1], *spatial, outputs)
    return result.transpose(np.argsort([labels.output_batch, *labels.output_spatial, labels.output_feature]))


KERNELS: dict[str, Kernel] = {
    "convolution": convolution,
    "dot": dot,
    "ragged-dot": ragged_dot,
    "scaled-dot": scaled_dot,
}
