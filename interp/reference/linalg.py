"""Transforms, solvers and batch norms. All compute in double precision."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, zeros
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.movement import along
from hlotool.interp.reference.numbers import doubles
from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction

_TRANSFORMS: dict[str, Callable[..., Any]] = {
    "FFT": np.fft.fftn,
    "IFFT": np.fft.ifftn,
    "RFFT": np.fft.rfftn,
    "IRFFT": np.fft.irfftn,
}


def fft(inst: Instruction[a.Fft], x: Array) -> Any:
    if not x.size or not inst.shape.size:
        return zeros(inst.shape)
    kind, rank = inst.attrs.fft_type, len(inst.attrs.fft_length)
    lengths = inst.attrs.fft_length if kind == "IRFFT" else x.shape[-rank:]
    return _TRANSFORMS[kind](doubles(x), lengths, range(-rank, 0))


def adjoint(x: Array) -> Array:
    return x.mT.conj()


def lower_cholesky(a: Array) -> tuple[Array, Array]:
    """Factors of the lower triangles, and for each the order of its first minor that is not positive, or 0."""
    try:
        factors = np.linalg.cholesky(a)
        if not np.isnan(factors).any():
            return factors, np.zeros(a.shape[:-2], np.int32)
    except np.linalg.LinAlgError:
        pass  # NumPy does not say which matrix failed, nor where
    factors, failures = np.zeros_like(a), np.zeros(a.shape[:-2], np.int32)
    for j in range(a.shape[-1]):
        column = a[..., j:, j] - (factors[..., j:, :j] @ adjoint(factors[..., j : j + 1, :j]))[..., 0]
        pivot = column[..., :1].real
        failures = np.where((failures == 0) & ~(pivot[..., 0] > 0), j + 1, failures)
        factors[..., j:, j] = column / np.sqrt(pivot)
        factors[..., j, j] = np.sqrt(pivot[..., 0])
    return factors, failures


def cholesky(inst: Instruction[a.Cholesky], a: Array) -> Array:
    factors, failures = lower_cholesky(doubles(a if inst.attrs.lower else a.mT))
    factors = np.where(failures[..., np.newaxis, np.newaxis] > 0, np.nan, factors)
    return factors if inst.attrs.lower else factors.mT


def solve_triangular(a: Array, b: Array, left: bool, lower: bool, unit_diagonal: bool, transpose: str) -> Array:
    """Solve op(a) x = b, or from the right x op(a) = b, by substitution. The other triangle is never read."""
    a, b = doubles(a), doubles(b)
    if transpose != "NO_TRANSPOSE":
        a, lower = adjoint(a) if transpose == "ADJOINT" else a.mT, not lower
    if not left:
        a, b, lower = a.mT, b.mT, not lower
    x, order = np.array(b, order="C"), a.shape[-1]
    for i in range(order) if lower else reversed(range(order)):
        row, known = slice(i, i + 1), slice(0, i) if lower else slice(i + 1, order)
        x[..., row, :] -= np.ascontiguousarray(a[..., row, known]) @ x[..., known, :]
        if not unit_diagonal:
            x[..., row, :] /= a[..., row, row]
    return x if left else x.mT


def triangular_solve(inst: Instruction[a.TriangularSolve], a: Array, b: Array) -> Array:
    attrs = inst.attrs
    return solve_triangular(a, b, attrs.left_side, attrs.lower, attrs.unit_diagonal, attrs.transpose_a)


def _per_feature(inst: Instruction[a.BatchNorm], x: Array, *vectors: Array) -> list[Array]:
    return [along(doubles(vector), [inst.attrs.feature_index], x.ndim) for vector in vectors]


def _feature_sum(inst: Instruction[a.BatchNorm], x: Array) -> Any:
    return x.sum(tuple(axis for axis in range(x.ndim) if axis != inst.attrs.feature_index), keepdims=True)


def _feature_mean(inst: Instruction[a.BatchNorm], x: Array) -> Any:
    return _feature_sum(inst, x) / math.prod(n for axis, n in enumerate(x.shape) if axis != inst.attrs.feature_index)


def _epsilon(inst: Instruction[a.BatchNorm]) -> float:
    return float(np.float32(inst.attrs.epsilon))  # XLA keeps it as an f32


def batch_norm_inference(inst: Inst, x: Array, *vectors: Array) -> Any:
    scale, offset, mean, variance = _per_feature(inst, x, *vectors)
    return (doubles(x) - mean) / np.sqrt(variance + _epsilon(inst)) * scale + offset


def batch_norm_training(inst: Inst, x: Array, scale: Array, offset: Array) -> Any:
    x = doubles(x)
    mean = _feature_mean(inst, x)
    statistics = mean.reshape(-1), _feature_mean(inst, (x - mean) ** 2).reshape(-1)
    return batch_norm_inference(inst, x, scale, offset, *statistics), *statistics


def batch_norm_grad(inst: Inst, x: Array, scale: Array, mean: Array, variance: Array, gradient: Array) -> Any:
    scale, mean, variance = _per_feature(inst, x, scale, mean, variance)
    deviation, gradient = np.sqrt(variance + _epsilon(inst)), doubles(gradient)
    normalised = (doubles(x) - mean) / deviation
    centred = gradient - _feature_mean(inst, gradient) - normalised * _feature_mean(inst, gradient * normalised)
    sums = _feature_sum(inst, gradient * normalised), _feature_sum(inst, gradient)
    return scale / deviation * centred, *(each.reshape(-1) for each in sums)


KERNELS: dict[str, Kernel] = {
    "batch-norm-grad": batch_norm_grad,
    "batch-norm-inference": batch_norm_inference,
    "batch-norm-training": batch_norm_training,
    "cholesky": cholesky,
    "fft": fft,
    "triangular-solve": triangular_solve,
}
