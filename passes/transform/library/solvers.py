"""jaxlib's calls of cuSOLVER, hipSOLVER and oneMKL, as its calls of LAPACK, which every engine knows."""

from collections.abc import Callable, Sequence

from hlotool.ir import attrs as a
from hlotool.ir.shape import Shape, one_or_tuple
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.tensor import Tensor

_PREFIXES = {ElementType.F32: "s", ElementType.F64: "d", ElementType.C64: "c", ElementType.C128: "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "sytrd": "hetrd"}

Options = dict[str, str | bool]  # a string is one of LAPACK's letters


def _lapack(call: Call, routine: str, results: Sequence[Shape], options: Options) -> list[Tensor]:
    """Call a routine on the operands of the call."""
    call.require(call.operands and call.operands[0].type in _PREFIXES, "f32, f64, c64 or c128")
    element_type = call.operands[0].type
    name = _COMPLEX_NAMES.get(routine, routine) if element_type.is_complex else routine
    attrs = a.CustomCall(
        custom_call_target=f"lapack_{_PREFIXES[element_type]}{name}_ffi", api_version="API_VERSION_TYPED_FFI"
    )
    result = call.op("custom-call", *call.operands, attrs=attrs, shape=one_or_tuple(results))
    entries = [
        f"{key} = {ord(value)} : ui8" if isinstance(value, str) else f"{key} = {str(value).lower()}"
        for key, value in options.items()
    ]
    result.inst.common = result.inst.common.replace(backend_config="{" + ", ".join(entries) + "}")
    return call.parts(result.inst) if len(results) > 1 else [result]


def _same_as(routine: str, options: Callable[[Call], Options] = lambda call: {}) -> Expansion:
    def expansion(call: Call) -> list[Tensor]:
        return _lapack(call, routine, call.results, options(call))

    expansion.__doc__ = f"As LAPACK's `{routine}`."
    return expansion


def _triangle(call: Call) -> Options:
    return {"uplo": "L" if call.config.flag("lower") else "U"}


def _sides(call: Call) -> Options:
    return {f"compute_{side}": "V" if call.config.flag(side) else "N" for side in ("left", "right")}


def _matrix(call: Call) -> Tensor:
    (x,) = call.arrays(1)
    call.require(x.rank >= 2, "a matrix")
    return x


def _adjoint(x: Tensor) -> Tensor:
    x = x.transpose(*range(x.rank - 2), x.rank - 1, x.rank - 2)
    return x.apply("real").apply("complex", x.apply("imag").apply("negate")) if x.type.is_complex else x


def _svd(call: Call) -> list[Tensor]:
    """SVD.

    Gives the spent operand, the values, two factors and a status. Jacobi and polar give V, not its adjoint.
    """
    x, config = _matrix(call), call.config
    *batch, rows, columns = x.dims
    is_full = config.flag("full_matrices")
    inner = (rows, columns) if is_full else (min(rows, columns),) * 2
    factors = [Shape(x.type, (*batch, rows, inner[0])), Shape(x.type, (*batch, inner[1], columns))]
    mode = "N" if not config.flag("compute_uv") else "A" if is_full else "S"
    shapes = [call.result(0), call.result(1), *factors, call.result(4)]
    spent, values, left, right, status = _lapack(call, "gesdd", shapes, {"mode": mode})
    if mode == "N":
        left, right = call.zeros(call.result(2)), call.zeros(call.result(3))
    elif call.target.endswith(("gesvdj_ffi", "gesvdp_ffi")):
        right = _adjoint(right)
    elif config.flag("transposed"):  # the library saw the transpose, by the layout, and so its factors change places
        left, right = right, left
    return [spent, values, left, right, status]


def _geev(call: Call) -> list[Tensor]:
    """As LAPACK's `geev`.

    A real matrix gets real vectors: those of a conjugate pair are the first's real part and its imaginary part.
    """
    x, values_shape = _matrix(call), call.result(1)
    parts = [values_shape] if x.type.is_complex else [values_shape.with_type(x.type)] * 2
    vectors = Shape(values_shape.element_type, x.dims)
    *values, left, right, status = _lapack(call, "geev", [*parts, vectors, vectors, call.result(4)], _sides(call))
    if x.type.is_complex:
        return [x, values[0], left, right, status]
    is_first = values[1].compare("GE", 0).reshape(*x.dims[:-2], 1, x.dims[-1])
    left, right = (each.apply("real").where(is_first, each.apply("imag").apply("negate")) for each in (left, right))
    return [x, values[0].apply("complex", values[1]), left, right, status]


def _xla_cholesky(call: Call) -> list[Tensor]:
    """As LAPACK's `potrf`.

    XLA's own call, from before jaxlib made one, has its workspace between the factor and the status.
    """
    factor, status = _lapack(call, "potrf", [call.result(0), call.result(2)], _triangle(call))
    return [factor, call.zeros(call.result(1)), status]


def _gtsv(call: Call) -> list[Tensor]:
    """As LAPACK's `gtsv`."""
    shapes = [each.inst.shape for each in call.arrays(4)]
    return [_lapack(call, "gtsv", [*shapes, Shape(ElementType.S32, shapes[3].dims[:-2])], {})[3]]


def _syrk(call: Call) -> list[Tensor]:
    """A symmetric product.

    `alpha * x . x' + beta * c` in the lower triangle; the upper one keeps c. With a beta of 0, c is not read.
    """
    x, c, alpha, beta = call.arrays(4)
    call.require(x.rank >= 2, "a matrix")
    batch, inner = tuple(range(x.rank - 2)), (x.rank - 2 if call.config.flag("transpose") else x.rank - 1,)
    attrs = a.Dot(lhs_batch_dims=batch, lhs_contracting_dims=inner, rhs_batch_dims=batch, rhs_contracting_dims=inner)
    updated = x.dot(x, attrs) * alpha + (c * beta).where(beta.compare("NE", 0), 0)
    square = updated.dims[-2:]
    return [updated.where(call.iota(square, 0).compare("GE", call.iota(square, 1)), c)]


_AFTER_PREFIX: dict[str, Expansion] = {
    "hybrid_eig_comp": _same_as("geev", _sides),
    "hybrid_eig_real": _same_as("geev", _sides),
    "hybrid_geqp3": _same_as("geqp3"),
    "solver_geev_ffi": _geev,
    "solver_geqrf_ffi": _same_as("geqrf"),
    "solver_gesdd_ffi": _svd,
    "solver_gesvd_ffi": _svd,
    "solver_gesvdj_ffi": _svd,
    "solver_gesvdp_ffi": _svd,
    "solver_getrf_ffi": _same_as("getrf"),
    "solver_orgqr_ffi": _same_as("orgqr"),
    "solver_ormqr_ffi": _same_as("ormqr", lambda call: {key: call.config.flag(key) for key in ("left", "transpose")}),
    "solver_potrf_ffi": _same_as("potrf", _triangle),
    "solver_syevd_ffi": _same_as("syevd", lambda call: {"mode": "V", **_triangle(call)}),
    "solver_syrk_ffi": _syrk,
    "solver_sytrd_ffi": _same_as("sytrd", _triangle),
    "sparse_gtsv2_ffi": _gtsv,
}
_PLATFORMS = ("cu", "hip", "oneapi")
EXPANSIONS = {prefix + name: expansion for prefix in _PLATFORMS for name, expansion in _AFTER_PREFIX.items()}
EXPANSIONS["__cusolver$cholesky"] = _xla_cholesky
