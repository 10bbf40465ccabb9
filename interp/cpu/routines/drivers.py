"""One call of LAPACK for a matrix, and the checks that make its answers those of the reference engine.

Each driver takes LAPACK's letters, the operands that it only reads, the results, and the workspace. Matrices lie
column by column.
"""

import numpy as np

from hlotool.interp.cpu.routines.primitives import Letter, Matrix, Vector, lapack, njit

_LOWER, _UPPER, _WHOLE, _TRANSPOSED, _AS_IT_IS = (np.uint8(ord(letter)) for letter in "LUATN")


@njit
def fail_at_first_nan(factor: Matrix, failure: Vector) -> None:
    """OpenBLAS lets a NaN pass for a positive pivot."""
    for step in range(failure[0] or len(factor)):
        if factor[step, step] != factor[step, step]:
            failure[0] = step + 1
            break


@njit
def potrf(a: Matrix, failure: Vector) -> None:
    failure[0] = lapack("potrf", "L", len(a), a)
    fail_at_first_nan(a, failure)


@njit
def getrf(a: Matrix, pivots: Vector, failure: Vector) -> None:
    rows, columns = a.shape
    failure[0] = lapack("getrf", rows, columns, a, pivots)


@njit
def trsm(triangle: Letter, diagonal: Letter, a: Matrix, x: Matrix) -> None:
    """Either matrix may lie row by row, which BLAS takes for its transpose."""
    rows, columns = x.shape
    is_transposed = a.strides[0] != a.itemsize
    stored = (_UPPER if triangle == _LOWER else _LOWER) if is_transposed else np.uint8(triangle)
    op, opposite = (_TRANSPOSED, _AS_IT_IS) if is_transposed else (_AS_IT_IS, _TRANSPOSED)
    if x.strides[0] != x.itemsize:
        lapack("trsm", "R", stored, opposite, diagonal, columns, rows, 1.0, a, x)
    elif columns == 1:
        lapack("trsv", stored, op, diagonal, rows, a, x[:, 0], 1)
    else:
        lapack("trsm", "L", stored, op, diagonal, rows, columns, 1.0, a, x)


@njit
def geqrf(a: Matrix, scales: Vector, work: Vector) -> None:
    rows, columns = a.shape
    lapack("geqrf", rows, columns, a, scales, work, len(work))


@njit
def geqp3(order: Vector, a: Matrix, scales: Vector, work: Vector, norms: Vector) -> None:
    rows, columns = a.shape
    if np.iscomplexobj(a):
        lapack("geqp3", rows, columns, a, order, scales, work, len(work), norms)
    else:
        lapack("geqp3", rows, columns, a, order, scales, work, len(work))


@njit
def orgqr(scales: Vector, a: Matrix, work: Vector) -> None:
    rows, columns = a.shape
    lapack("orgqr", rows, columns, len(scales), a, scales, work, len(work))


@njit
def ormqr(side: Letter, op: Letter, scales: Vector, a: Matrix, x: Matrix, work: Vector) -> None:
    rows, columns = x.shape
    lapack("ormqr", side, op, rows, columns, len(scales), a, scales, x, work, len(work))


@njit
def _is_finite(a: Matrix, triangle: Letter | np.uint8) -> bool:
    """On other input the iterations might never end. The results are then NaN."""
    rows, columns = a.shape
    for column in range(columns):
        for row in range(column if triangle == _LOWER else 0, column + 1 if triangle == _UPPER else rows):
            if not np.isfinite(a[row, column]):
                return False
    return True


@njit
def _fill_with_nan(result: Matrix | Vector) -> None:
    for at in range(result.size):
        result.flat[at] = result.dtype.type(1) * np.nan  # in both parts of a complex number


@njit
def syevd(
    job: Letter,
    triangle: Letter,
    a: Matrix,
    values: Vector,
    failure: Vector,
    work: Vector,
    reals: Vector,
    integers: Vector,
) -> None:
    if not _is_finite(a, triangle):
        failure[0] = 1
        _fill_with_nan(a)
        _fill_with_nan(values)
    elif np.iscomplexobj(a):
        failure[0] = lapack(
            "syevd", job, triangle, len(a), a, values, work, len(work), reals, len(reals), integers, len(integers)
        )
    else:
        failure[0] = lapack("syevd", job, triangle, len(a), a, values, work, len(work), integers, len(integers))


@njit
def gesdd(
    job: Letter,
    a: Matrix,
    values: Vector,
    left: Matrix,
    right: Matrix,
    failure: Vector,
    work: Vector,
    reals: Vector,
    integers: Vector,
) -> None:
    rows, columns = a.shape
    if not _is_finite(a, _WHOLE):
        failure[0] = 1
        _fill_with_nan(values)
        _fill_with_nan(left)
        _fill_with_nan(right)
    elif np.iscomplexobj(a):
        failure[0] = lapack("gesdd", job, rows, columns, a, values, left, right, work, len(work), reals, integers)
    else:
        failure[0] = lapack("gesdd", job, rows, columns, a, values, left, right, work, len(work), integers)


@njit
def gees(
    job: Letter, sort: Letter, a: Matrix, vectors: Matrix, values: Vector, parts: Vector, failure: Vector, work: Vector
) -> None:
    """`parts` takes the imaginary parts of a real matrix's eigenvalues. For a complex one it is workspace."""
    unused = 0  # for all that has to do with sorting
    if not _is_finite(a, _WHOLE):
        failure[0] = 1
        _fill_with_nan(a)
        _fill_with_nan(vectors)
        _fill_with_nan(values)
        _fill_with_nan(parts)
    elif np.iscomplexobj(a):
        failure[0] = lapack(
            "gees", job, sort, unused, len(a), a, unused, values, vectors, work, len(work), parts, unused
        )
    else:
        failure[0] = lapack(
            "gees", job, sort, unused, len(a), a, unused, values, parts, vectors, work, len(work), unused
        )


@njit
def geev(
    left_job: Letter,
    job: Letter,
    a: Matrix,
    right: Matrix,
    values: Vector,
    parts: Vector,
    failure: Vector,
    work: Vector,
    reals: Vector,
) -> None:
    """There are no left vectors, so the workspace stands in for them."""
    if not _is_finite(a, _WHOLE):
        failure[0] = 1
        _fill_with_nan(right)
        _fill_with_nan(values)
        _fill_with_nan(parts)
    elif np.iscomplexobj(a):
        failure[0] = lapack("geev", left_job, job, len(a), a, values, work, 1, right, work, len(work), reals)
    else:
        failure[0] = lapack("geev", left_job, job, len(a), a, values, parts, work, 1, right, work, len(work))


@njit
def gehrd(a: Matrix, scales: Vector, work: Vector) -> None:
    lapack("gehrd", len(a), 1, len(a), a, scales, work, len(work))


@njit
def sytrd(triangle: Letter, a: Matrix, diagonal: Vector, beside: Vector, scales: Vector, work: Vector) -> None:
    lapack("sytrd", triangle, len(a), a, diagonal, beside, scales, work, len(work))


@njit
def gtsv(below: Vector, diagonal: Vector, above: Vector, x: Matrix, failure: Vector) -> None:
    rows, columns = x.shape
    failure[0] = lapack("gtsv", rows, columns, below[1:], diagonal, above, x)
