"""The custom-calls for matrix factorisations: XLA's own, and jaxlib's for LAPACK."""

from functools import partial
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, zeros
from hlotool.interp.reference.custom_calls import condensed
from hlotool.interp.reference.custom_calls import factorisations as f
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.linalg import adjoint, lower_cholesky, solve_triangular
from hlotool.interp.reference.numbers import doubles, widen
from hlotool.ir.graph import Inst
from hlotool.passes.transform.library.config import config_entries

_TRANSPOSES = {"N": "NO_TRANSPOSE", "T": "TRANSPOSE", "C": "ADJOINT"}


def _option(inst: Inst, name: str) -> str:
    """LAPACK's options are letters, which the configuration holds as their codes."""
    return chr(config_entries(inst.common.backend_config)[name])


def potrf(inst: Inst, a: Array) -> Any:
    """The Cholesky factor."""
    lower = _option(inst, "uplo") == "L"
    x = doubles(a if lower else a.mT)
    factors, failures = lower_cholesky(x)
    x = np.where(np.tri(x.shape[-1], dtype=bool), factors, x)
    return x if lower else x.mT, failures


def trsm(inst: Inst, a: Array, b: Array, alpha: Array | None = None) -> Any:
    """A triangular solve."""
    left, lower, unit = _option(inst, "side") == "L", _option(inst, "uplo") == "L", _option(inst, "diag") == "U"
    b = b if alpha is None else doubles(b) * doubles(alpha)
    return [solve_triangular(a, b, left, lower, unit, _TRANSPOSES[_option(inst, "trans_x")])]


def getrf(inst: Inst, a: Array) -> Any:
    """LU with partial pivoting."""
    factors, pivots = f.lu(doubles(a))
    singular = np.diagonal(factors, axis1=-2, axis2=-1) == 0
    return factors, pivots + 1, np.where(singular.any(-1), (np.cumsum(singular, -1) == 0).sum(-1) + 1, 0)


def lu_decomposition(inst: Inst, a: Array) -> Any:
    """LU with partial pivoting, and the permutation."""
    factors, pivots = f.lu(doubles(a))
    return factors, pivots, f.permutation(pivots, a.shape[-2])


def geqrf(inst: Inst, a: Array) -> Any:
    """QR, as Householder reflectors."""
    return f.qr(doubles(a))


def geqp3(inst: Inst, a: Array, fixed: Array) -> Any:
    """QR with column pivoting."""
    a, order = doubles(a), np.zeros(fixed.shape, np.int64)
    for at in np.ndindex(a.shape[:-2]):
        order[at] = f.column_pivots(a[at], fixed[at] != 0)
    reflectors, factors = f.qr(np.take_along_axis(a, order[..., np.newaxis, :], -1))
    return reflectors, order + 1, factors


def orgqr(inst: Inst, reflectors: Array, factors: Array) -> Any:
    """Q from its reflectors."""
    return [f.householder_product(doubles(reflectors), doubles(factors))]


def ormqr(inst: Inst, reflectors: Array, factors: Array, x: Array) -> Any:
    """A product with Q, from its reflectors."""
    options = config_entries(inst.common.backend_config)
    left, transpose, x = options["left"], options["transpose"], doubles(x)
    result = f.apply_reflectors(doubles(reflectors), doubles(factors), x if left else adjoint(x), transpose == left)
    return [result if left else adjoint(result)]


def syevd(inst: Inst, a: Array) -> Any:
    """Eigenvalues and eigenvectors of a symmetric or Hermitian matrix."""
    return f.eigh(widen(a), _option(inst, "uplo") == "L")


def xla_eigh(inst: Inst, a: Array) -> Any:
    """Eigenvectors, and eigenvalues in ascending order."""
    # The configuration is "lower,sort,iterations,tolerance".
    return f.eigh(widen(a), inst.common.backend_config.split(",")[0].strip() != "0")[:2]


def geev(inst: Inst, a: Array) -> Any:
    """Eigenvalues and eigenvectors of any square matrix."""
    (values, right), failed = f.where_finite(np.linalg.eig, doubles(a))
    left = np.zeros_like(right)
    if _option(inst, "compute_left") == "V":
        (left,), _ = f.where_finite(lambda x: [f.left_eigenvectors(x)], right)
    parts = [values] if a.dtype.kind == "c" else [values.real, values.imag]
    return *parts, left, right, failed


def gesdd(inst: Inst, a: Array) -> Any:
    """SVD."""
    mode = _option(inst, "mode")
    if mode == "N":
        (values,), failed = f.where_finite(lambda x: [np.linalg.svd(x, compute_uv=False)], doubles(a))
        left, right = map(zeros, inst.shape.elements[2:4])
    else:
        (left, values, right), failed = f.svd(widen(a), full=mode == "A")
    return a, values, left, right, failed


def gtsv(inst: Inst, below: Array, diagonal: Array, above: Array, b: Array) -> Any:
    """A tridiagonal solve."""
    solve = partial(condensed.solve_tridiagonal, perturbs=False)
    return below, diagonal, above, *condensed.for_each_matrix(solve, inst.shape.elements[3:], below, diagonal, above, b)


def perturbed_gtsv(inst: Inst, *operands: Array) -> Any:
    """A tridiagonal solve that perturbs a zero pivot."""
    return condensed.for_each_matrix(partial(condensed.solve_tridiagonal, perturbs=True), [inst.shape], *operands)[:1]


def gees(inst: Inst, a: Array) -> Any:
    """The Schur form."""
    if _option(inst, "sort") != "N":
        raise ValueError("eigenvalues cannot be sorted, as they cannot in jaxlib")
    schur = partial(condensed.schur, with_vectors=_option(inst, "mode") == "V")
    return condensed.for_each_matrix(schur, inst.shape.elements, a)


def gehrd(inst: Inst, a: Array) -> Any:
    """The Hessenberg form."""
    options = config_entries(inst.common.backend_config)
    hessenberg = partial(condensed.hessenberg, low=options["low"], high=options["high"])
    return condensed.for_each_matrix(hessenberg, inst.shape.elements, a)


def sytrd(inst: Inst, a: Array) -> Any:
    """The tridiagonal form."""
    tridiagonal = partial(condensed.tridiagonal, lower=_option(inst, "uplo") == "L")
    return condensed.for_each_matrix(tridiagonal, inst.shape.elements, a)


def cholesky_update(inst: Inst, upper: Array, vector: Array) -> Any:
    """The update of a Cholesky factor by a vector."""
    return f.cholesky_update(doubles(upper), doubles(vector))


def pivots_to_permutation(inst: Inst, pivots: Array) -> Array:
    """The row order of an LU. A pivot out of range is passed over."""
    return f.permutation(pivots, inst.shape.dims[-1])


def _family(real_name: str, complex_name: str, kernel: Kernel) -> dict[str, Kernel]:
    names = [*(prefix + real_name for prefix in "sd"), *(prefix + complex_name for prefix in "cz")]
    return {f"lapack_{name}_ffi": kernel for name in names}


TARGETS: dict[str, Kernel] = {
    **_family("gees", "gees", gees),
    **_family("gehrd", "gehrd", gehrd),
    **_family("geev", "geev", geev),
    **_family("geqp3", "geqp3", geqp3),
    **_family("geqrf", "geqrf", geqrf),
    **_family("gesdd", "gesdd", gesdd),
    **_family("gesvd", "gesvd", gesdd),
    **_family("getrf", "getrf", getrf),
    **_family("gtsv", "gtsv", gtsv),
    **_family("orgqr", "ungqr", orgqr),
    **_family("ormqr", "unmqr", ormqr),
    **_family("potrf", "potrf", potrf),
    **_family("syevd", "heevd", syevd),
    **_family("sytrd", "hetrd", sytrd),
    **_family("trsm", "trsm", trsm),
    "Eigh": xla_eigh,
    "LuDecomposition": lu_decomposition,
    "ProductOfElementaryHouseholderReflectors": orgqr,
    "Qr": geqrf,
    "cu_cholesky_update_ffi": cholesky_update,
    "cu_lu_pivots_to_permutation": pivots_to_permutation,
    "cu_tridiagonal_solve_perturbed": perturbed_gtsv,
    "hip_cholesky_update_ffi": cholesky_update,
    "hip_lu_pivots_to_permutation": pivots_to_permutation,
    "hip_tridiagonal_solve_perturbed": perturbed_gtsv,
    "oneapi_lu_pivots_to_permutation": pivots_to_permutation,
    "tridiagonal_solve_perturbed_ffi": perturbed_gtsv,
}
