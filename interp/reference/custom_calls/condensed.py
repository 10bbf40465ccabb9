"""Schur, Hessenberg and tridiagonal forms, and tridiagonal solves, by SciPy's LAPACK, which is the one jaxlib calls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.numbers import doubles
from hlotool.ir.shape import Shape

_LEAST_ORDER = 3  # SciPy's wrappers of the tridiagonal routines take no smaller systems


def _routine(name: str, like: Array) -> Any:
    from scipy.linalg import get_lapack_funcs  # takes 0.4 s

    return get_lapack_funcs(name, (like,))


def _check_square(a: Array) -> None:
    if a.shape != (len(a), len(a)):
        raise ValueError("the matrices must be square")


def for_each_matrix(function: Callable[..., Sequence[Any]], results: Sequence[Shape], *batches: Array) -> list[Array]:
    """Apply a function of one matrix across a batch. The last operand has the matrices; empty ones give zeros."""
    batch = batches[-1].shape[:-2]
    found = [function(*(each[at] for each in batches)) for at in np.ndindex(batch)] if batches[-1].size else []
    if not found:
        return [np.zeros(shape.dims) for shape in results]
    return [np.reshape(parts, batch + np.shape(parts[0])) for parts in zip(*found, strict=True)]


def schur(a: Array, with_vectors: bool) -> list[Any]:
    """T, Z, the eigenvalues (of a real matrix, in two parts), 0 and a status.

    The order of the eigenvalues depends on the precision, so this keeps to the operand's.
    """
    _check_square(a)
    gees, is_finite = _routine("gees", a), np.isfinite(a).all()
    finite = a if is_finite else np.zeros_like(a)
    workspace = int(gees(lambda *value: 0, finite, lwork=-1)[-2][0].real)
    form, _, *values, vectors, _, status = gees(lambda *value: 0, finite, compute_v=with_vectors, lwork=workspace)
    parts = [form, vectors if with_vectors else np.zeros_like(a), *values]
    return [*parts, 0, status] if is_finite else [*(part + np.nan for part in parts), 0, 1]


def hessenberg(a: Array, low: int, high: int) -> Sequence[Any]:
    """H above the Householder vectors, their factors, and a status. `low` and `high` count from 1."""
    _check_square(a)
    if not 1 <= low <= high <= len(a):
        raise ValueError(f"rows {low} to {high} do not lie in a matrix of order {len(a)}")
    if len(a) == 1:
        return a, np.zeros(0), 0
    reduced: Sequence[Any] = _routine("gehrd", doubles(a))(doubles(a), low - 1, high - 1, lwork=64 * len(a))
    return reduced


def tridiagonal(a: Array, lower: bool) -> Sequence[Any]:
    """The Householder vectors in place, the diagonal, the off-diagonal, the vectors' factors, and a status."""
    _check_square(a)
    if len(a) == 1:
        return a.real, a.real[0], np.zeros(0), np.zeros(0), 0
    name = "hetrd" if a.dtype.kind == "c" else "sytrd"
    reduced: Sequence[Any] = _routine(name, doubles(a))(doubles(a), lower=lower, lwork=64 * len(a))
    return reduced


def solve_tridiagonal(below: Array, diagonal: Array, above: Array, b: Array, perturbs: bool) -> tuple[Array, int]:
    """The solution, and the first pivot that is zero, from 1. `below[0]` and `above[-1]` are not part of the matrix.

    With `perturbs`, such a pivot becomes the rounding error of the largest entry, as inverse iteration needs.
    """
    if not below.shape == diagonal.shape == above.shape == b.shape[:-1]:
        raise ValueError("each diagonal needs an entry for each row")
    order, limits = len(diagonal), np.finfo(b.dtype)
    padding = (0, max(_LEAST_ORDER - order, 0))
    below, above = np.pad(doubles(below[1:]), padding), np.pad(doubles(above[:-1]), padding)
    diagonal, b = np.pad(doubles(diagonal), padding, constant_values=1), np.pad(doubles(b), (padding, (0, 0)))
    factors, pivots, first, second, swaps, singular = _routine("gttrf", b)(below, diagonal, above)
    if perturbs:
        largest = max(np.abs(each).max(initial=0) for each in (pivots[:order], first, second))
        least = max(limits.eps * largest, limits.tiny)
        # In doubles, a pivot may also be so far below the operands' rounding that the solution would overflow.
        pivots = np.where(np.abs(pivots) <= least * limits.eps, least, pivots)
    solution, _ = _routine("gttrs", b)(factors, pivots, first, second, swaps, b)
    return solution[:order], singular
