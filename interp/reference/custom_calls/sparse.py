"""jaxlib's custom-calls for sparse matrices, on the CPU and in cuSPARSE, hipSPARSE and cuSOLVER."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.values import Array, zeros
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.numbers import as_indices, doubles
from hlotool.ir.graph import Inst
from hlotool.passes.transform.library.config import config_entries


class Entries(NamedTuple):
    """The stored entries of a matrix. Those in one place add up, and those outside the matrix are padding."""

    values: Array
    rows: Array
    columns: Array

    def inside(self, rows: int, columns: int) -> "Entries":
        kept = (self.rows >= 0) & (self.rows < rows) & (self.columns >= 0) & (self.columns < columns)
        return Entries(*(each[kept] for each in self))


Format = Callable[[Array, Array, Array], Entries]


def _coo(values: Array, rows: Array, columns: Array) -> Entries:
    return Entries(doubles(values), as_indices(rows), as_indices(columns))


def _csr(values: Array, columns: Array, row_starts: Array) -> Entries:
    return _coo(values, np.searchsorted(row_starts, np.arange(len(values)), "right") - 1, columns)


def _product(entries: Entries, x: Array, rows: int) -> Array:
    values, targets, sources = entries.inside(rows, len(x))
    result = np.zeros((rows, *x.shape[1:]), np.result_type(values, doubles(x)))
    np.add.at(result, targets, (values * doubles(x)[sources].T).T)
    return result


def _with_scratch(inst: Inst, *results: Array) -> list[Any]:
    """The calls of version 2 have no scratch space."""
    return [*results, *map(zeros, inst.shape.elements[len(results) :])]


def _first_dims(inst: Inst) -> tuple[int, ...]:
    return next(iter(inst.shape.leaves())).dims


def _cpu_product(inst: Inst, values: Array, row_starts: Array, columns: Array, x: Array) -> Array:
    """The product of a sparse matrix and a dense one."""
    return _product(_csr(values, columns, row_starts), x, inst.shape.dims[0])


def _gpu_product(read: Format, inst: Inst, values: Array, first: Array, second: Array, x: Array) -> list[Any]:
    """The product of a sparse matrix and a dense matrix or vector."""
    options, entries = config_entries(inst.common.backend_config), read(values, first, second)
    if "opaque" in options:  # the bytes of a C struct, whose last member says whether the matrix is transposed
        is_transposed = any(options["opaque"].encode(errors="surrogateescape")[-4:])
    else:
        is_transposed = options["transpose"]
    if is_transposed:
        entries = Entries(entries.values, entries.columns, entries.rows)
    return _with_scratch(inst, _product(entries, x, _first_dims(inst)[0]))


def _to_dense(read: Format, inst: Inst, *parts: Array) -> list[Any]:
    """A dense matrix from a sparse one."""
    dims = _first_dims(inst)
    values, rows, columns = read(*parts).inside(*dims)
    dense = np.zeros(dims, values.dtype)
    np.add.at(dense, (rows, columns), values)
    return _with_scratch(inst, dense)


def _from_dense(is_csr: bool, inst: Inst, dense: Array) -> list[Any]:
    """A sparse matrix from a dense one.

    The first entries that are not zero, row by row, padded with zeros to the declared number.
    """
    (count,) = _first_dims(inst)
    rows, columns = (each[:count] for each in np.nonzero(dense))
    padding = (0, count - len(rows))
    values, row_starts = np.pad(dense[rows, columns], padding), np.searchsorted(rows, np.arange(len(dense) + 1))
    rows, columns = np.pad(rows, padding), np.pad(columns, padding)
    return _with_scratch(inst, values, *((columns, row_starts) if is_csr else (rows, columns)))


def _solve(inst: Inst, values: Array, columns: Array, row_starts: Array, b: Array) -> Any:
    """A sparse solve."""
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import splu

    entries = _csr(values, columns, row_starts).inside(len(b), len(b))
    matrix = csc_array((entries.values, (entries.rows, entries.columns)), shape=(len(b), len(b)))
    try:
        return splu(matrix).solve(doubles(b))
    except RuntimeError:
        raise ValueError("the matrix is singular, on which cuSOLVER stops too") from None


def _gpu_targets(prefix: str, name: str, read: Format) -> dict[str, Kernel]:
    kernels: dict[str, Kernel] = {
        "matvec": partial(_gpu_product, read),
        "matmat": partial(_gpu_product, read),
        "todense": partial(_to_dense, read),
        "fromdense": partial(_from_dense, read is _csr),
    }
    versions = ("ffi", "ffi_v2")
    return {f"{prefix}sparse_{name}_{what}_{version}": each for what, each in kernels.items() for version in versions}


TARGETS: dict[str, Kernel] = {
    **_gpu_targets("cu", "coo", _coo),
    **_gpu_targets("cu", "csr", _csr),
    **_gpu_targets("hip", "coo", _coo),
    **_gpu_targets("hip", "csr", _csr),
    "cpu_csr_sparse_dense_ffi": _cpu_product,
    "cusolver_csrlsvqr_ffi": _solve,
}
