"""Factorisations of batches of matrices, in the forms that LAPACK gives them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.linalg import adjoint

# Columns that LU eliminates one by one before it updates the rest with a matrix product.
_PANEL = 32


def lu(a: Array) -> tuple[Array, Array]:
    """L below U in one matrix, and for each step the row, counted from 0, that was swapped in."""
    *batch, rows, columns = a.shape
    steps, count = min(rows, columns), int(np.prod(batch))
    x, pivots, each = a.reshape(count, rows, columns).copy(), np.zeros((count, steps), np.int32), np.arange(count)
    for start in range(0, steps, _PANEL):
        end = min(start + _PANEL, steps)
        for j in range(start, end):
            # LAPACK's measure of a complex pivot.
            pivots[:, j] = best = j + np.argmax(np.abs(x[:, j:, j].real) + np.abs(x[:, j:, j].imag), axis=1)
            x[each, j], x[each, best] = x[each, best], x[each, j]
            pivot = x[:, j, j, np.newaxis]
            x[:, j + 1 :, j] /= np.where(pivot == 0, 1, pivot)
            x[:, j + 1 :, j + 1 : end] -= x[:, j + 1 :, j : j + 1] * x[:, j : j + 1, j + 1 : end]
        for j in range(start, end):
            x[:, j + 1 : end, end:] -= x[:, j + 1 : end, j : j + 1] * x[:, j : j + 1, end:]
        x[:, end:, end:] -= x[:, end:, start:end] @ x[:, start:end, end:]
    return x.reshape(a.shape), pivots.reshape(*batch, steps)


def permutation(pivots: Array, rows: int) -> Array:
    """The order that the swaps leave the rows in. As on a GPU, a swap with a row that is not there does nothing."""
    order = np.broadcast_to(np.arange(rows, dtype=np.int32), (*pivots.shape[:-1], rows)).copy()
    for j in range(pivots.shape[-1]):
        other = pivots[..., j : j + 1]
        other = np.where((other >= 0) & (other < rows), other, j)
        swapped_in = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, order[..., j : j + 1].copy(), -1)
        order[..., j : j + 1] = swapped_in
    return order


def cholesky_update(upper: Array, vector: Array) -> tuple[Array, Array]:
    """The factor of `upper' upper + vector vector'`, by rotating the vector into each row, and what is left of it."""
    upper = upper.copy()
    for k in range(vector.shape[-1]):
        row, x, y = upper[..., k, :].copy(), upper[..., k, k : k + 1], vector[..., k : k + 1]
        cos, sin = np.where(y == 0, 1, x / np.hypot(x, y)), np.where(y == 0, 0, y / np.hypot(x, y))
        upper[..., k, :], vector = cos * row + sin * vector, cos * vector - sin * row
    return upper, vector


def qr(a: Array) -> tuple[Array, Array]:
    """R above the Householder vectors in one matrix, and their factors."""
    reflectors, factors = np.linalg.qr(a, "raw")
    return reflectors.mT, factors


def column_pivots(a: Array, fixed: Array) -> Array:
    """Of one matrix: the fixed columns, and then always the one that sticks out furthest from those before it."""
    order, rest = np.argsort(~fixed, kind="stable"), a
    for j in range(min(a.shape)):
        if j >= fixed.sum():
            best = j + int(np.argmax(np.linalg.norm(rest[:, order[j:]], axis=0)))
            order[[j, best]] = order[[best, j]]
        rest = apply_reflectors(*qr(rest[:, order[j : j + 1]]), rest, inverse=True)[1:]
    return order


def apply_reflectors(reflectors: Array, factors: Array, x: Array, inverse: bool = False) -> Array:
    """Q x, or Q* x, where Q is the product of the reflectors."""
    x, steps = x.astype(reflectors.dtype), range(factors.shape[-1])
    for j in steps if inverse else reversed(steps):
        vector, factor = reflectors[..., j:, j : j + 1].copy(), factors[..., j, np.newaxis, np.newaxis]
        vector[..., 0, :] = 1
        x[..., j:, :] -= (factor.conj() if inverse else factor) * vector * (adjoint(vector) @ x[..., j:, :])
    return x


def householder_product(reflectors: Array, factors: Array) -> Array:
    return apply_reflectors(reflectors, factors, np.broadcast_to(np.eye(*reflectors.shape[-2:]), reflectors.shape))


def where_finite(factorise: Any, a: Array) -> tuple[list[Array], Array]:
    """NumPy raises for a whole batch on one NaN. Give NaN for that matrix alone, and say which ones failed."""
    failed = np.asarray(~np.isfinite(a).all((-2, -1)))
    parts = factorise(np.where(failed[..., np.newaxis, np.newaxis], 0, a))
    masks = (failed.reshape(failed.shape + (1,) * (part.ndim - failed.ndim)) for part in parts)
    return [np.where(mask, np.nan, part) for mask, part in zip(masks, parts, strict=True)], failed


def _in_own_precision(routine: str, in_doubles: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """The sign of a vector depends on how often LAPACK iterates, and so on the precision.

    numpy.linalg computes in f64. The loops behind it do not, and so give the signs that jaxlib gives.
    """
    return getattr(getattr(np.linalg, "_umath_linalg", None), routine, in_doubles)


def svd(a: Array, full: bool) -> tuple[list[Array], Array]:
    return where_finite(_in_own_precision("svd_f" if full else "svd_s", lambda x: np.linalg.svd(x, full)), a)


def eigh(a: Array, lower: bool) -> tuple[Array, Array, Array]:
    """The eigenvectors, the eigenvalues in ascending order, and which matrices failed."""
    triangle = np.tril(a) if lower else np.triu(a)
    routine = _in_own_precision("eigh_lo" if lower else "eigh_up", lambda x: np.linalg.eigh(x, "L" if lower else "U"))
    (values, vectors), failed = where_finite(routine, triangle)
    return vectors, values, failed


def left_eigenvectors(right: Array) -> Array:
    """Scaled as LAPACK scales them: of length 1, and real where they are largest."""
    left = adjoint(np.linalg.pinv(right))
    largest = np.take_along_axis(left, np.abs(left).argmax(-2, keepdims=True), -2)
    scaled: Array = left * (np.abs(largest) / largest) / np.linalg.norm(left, axis=-2, keepdims=True)
    return scaled
