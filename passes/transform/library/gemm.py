"""cuBLAS and cuBLASLt, whose names ROCm shares: `activation(alpha * dot(a, b) + beta * c + bias)`, and solves."""

import math
from collections.abc import Callable
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library import activations
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.config import Config
from hlotool.passes.transform.library.tensor import Tensor, accumulator_for

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "": lambda x: x,
    "DEFAULT": lambda x: x,
    "RELU": activations.relu,
    "GELU": activations.gelu,
    "SILU": activations.silu,
}


class _Epilogue(NamedTuple):
    has_bias: bool
    activation: Callable[[Tensor], Tensor]
    has_aux: bool  # the value before the activation is a second result


class _Operands(NamedTuple):
    lhs: Tensor
    rhs: Tensor
    matrix_bias: Tensor | None = None
    vector_bias: Tensor | None = None
    input_scales: tuple[Tensor, ...] = ()
    output_scale: Tensor | None = None


def _epilogue(call: Call, config: Config) -> _Epilogue:
    name = config.text("epilogue", "DEFAULT")
    activation = name.removeprefix("BIAS").removesuffix("_AUX").lstrip("_")
    if activation not in _ACTIVATIONS or name.endswith("RELU_AUX"):
        call.refuse(f"the epilogue {name}")
    return _Epilogue(name.startswith("BIAS"), _ACTIVATIONS[activation], name.endswith("_AUX"))


def _dot_dimensions(numbers: Config) -> a.Dot:
    return a.Dot(
        lhs_batch_dims=numbers.integers("lhs_batch_dimensions"),
        lhs_contracting_dims=numbers.integers("lhs_contracting_dimensions"),
        rhs_batch_dims=numbers.integers("rhs_batch_dimensions"),
        rhs_contracting_dims=numbers.integers("rhs_contracting_dimensions"),
    )


def _product(call: Call, lhs: Tensor, rhs: Tensor, attrs: a.Dot, result: ElementType) -> Tensor:
    """An operand without batch dimensions serves every batch of the other."""
    if lhs.type is not rhs.type or (lhs.type.is_float and lhs.type.bits <= 8):
        lhs, rhs = lhs.to(accumulator_for(result)), rhs.to(accumulator_for(result))
    count = max(len(attrs.lhs_batch_dims), len(attrs.rhs_batch_dims))
    batch, leading = call.result().dims[:count], tuple(range(count))
    if count and not attrs.lhs_batch_dims:
        contracting = tuple(axis + count for axis in attrs.lhs_contracting_dims)
        lhs = lhs.stretch(batch + lhs.dims)
        attrs = attrs.replace(lhs_batch_dims=leading, lhs_contracting_dims=contracting)
    elif count and not attrs.rhs_batch_dims:
        contracting = tuple(axis + count for axis in attrs.rhs_contracting_dims)
        rhs = rhs.stretch(batch + rhs.dims)
        attrs = attrs.replace(rhs_batch_dims=leading, rhs_contracting_dims=contracting)
    return lhs.dot(rhs, attrs, result)


def _spread_bias(call: Call, bias: Tensor, result: Shape) -> Tensor:
    """The bias runs along the dimensions that are most minor in the result's layout, which need not be the last."""
    minor = result.dims[result.minor_to_major[0]] if result.rank else 0
    if bias.rank == 1 and bias.dims[0] < minor:
        # XLA pads the matrices for tensor cores but not the bias, and slices off the results that read past its end.
        bias = call.concatenate([bias, call.full(0, bias.type, [minor - bias.dims[0]])], 0)
    axes: list[int] = []
    for axis in result.minor_to_major:
        if math.prod(result.dims[each] for each in axes) != bias.inst.shape.size:
            axes.insert(0, axis)
    sizes = [result.dims[axis] for axis in axes]
    call.require(math.prod(sizes) == bias.inst.shape.size, "a bias as long as the result's minor dimensions")
    return bias.in_memory_order().reshape(*sizes).spread(result.dims, axes)


def _matmul(call: Call, config: Config, epilogue: _Epilogue, operands: _Operands) -> list[Tensor]:
    result = call.result()
    wide = accumulator_for(result.element_type)
    alpha = complex(config.number("alpha_real"), config.number("alpha_imag"))
    total = _product(call, operands.lhs, operands.rhs, _dot_dimensions(config.section("dot_dimension_numbers")), wide)
    call.require(total.dims == result.dims, f"a result of dimensions {list(total.dims)}")
    for scale in operands.input_scales:
        total = total * _scalar(call, scale, wide)
    total = total * (alpha if alpha.imag else alpha.real)
    if operands.matrix_bias:
        call.require(operands.matrix_bias.dims == result.dims, "a matrix to add that is like the result")
        total = total + operands.matrix_bias.to(wide) * config.number("beta")
    if operands.vector_bias:
        total = total + _spread_bias(call, operands.vector_bias, result).to(wide)
    activated = epilogue.activation(total)
    extras = [total] if epilogue.has_aux else []
    if config.flag("damax_output"):
        extras.append(activated.apply("abs").max(*range(result.rank)).reshape(*call.result(1 + len(extras)).dims))
    if operands.output_scale:
        activated = activated * _scalar(call, operands.output_scale, wide)
    return [activated.saturated(result.element_type), *extras]


def _scalar(call: Call, scale: Tensor, element_type: ElementType) -> Tensor:
    if scale.inst.shape.size != 1:
        call.refuse(f"a scale that is no scalar but {scale.inst.shape}")
    return scale.reshape().to(element_type)


def _gemm(call: Call) -> list[Tensor]:
    """A product with alpha, beta, and the epilogues with a bias, ReLU, GELU or SiLU, with their auxiliary results."""
    config = call.config.section_or_self("gemm_backend_config")
    epilogue, has_matrix_bias = _epilogue(call, config), config.number("beta") != 0
    count = 2 + has_matrix_bias + epilogue.has_bias
    # With a beta of 0, a matrix may still be passed, and is not read.
    lhs, rhs, *rest = call.arrays(count, count + (not has_matrix_bias))
    operands = _Operands(lhs, rhs, rest[0] if has_matrix_bias else None, rest[-1] if epilogue.has_bias else None)
    return _matmul(call, config, epilogue, operands)


def _f8_gemm(call: Call) -> list[Tensor]:
    """As `__cublas$lt$matmul`, with scales of the operands and the result, and the result's largest magnitude. Refused:
    scales that are no scalars.

    Takes a, b, [c], two scales, [bias] and [the result's scale]; until 2024, a, b, [c], four scales and [bias].
    """
    config = call.config.section_or_self("gemm_backend_config")
    epilogue, has_matrix_bias = _epilogue(call, config), config.number("beta") != 0
    lhs, rhs, *rest = call.arrays(4, 8)
    matrix = rest.pop(0) if has_matrix_bias or rest[0].rank >= 2 else None
    scale_count = len(rest) - epilogue.has_bias
    call.require(2 <= scale_count <= 4, "two to four scales")
    bias = rest.pop(-1 if scale_count == 4 else 2) if epilogue.has_bias else None
    output_scale = rest[-1] if scale_count > 2 and call.result().element_type.bits <= 8 else None
    operands = _Operands(lhs, rhs, matrix if has_matrix_bias else None, bias, tuple(rest[:2]), output_scale)
    return _matmul(call, config, epilogue, operands)


def _block_scaled_gemm(call: Call) -> list[Tensor]:
    """As the op `scaled-dot`. Refused: a bias or an epilogue.

    Takes a, b and their scales, each of which covers a block.
    """
    config = call.config.section_or_self("gemm_backend_config")
    if config.number("beta") or config.text("epilogue", "DEFAULT") != "DEFAULT":
        call.refuse("a bias or an epilogue with block scales")
    attrs, result = _dot_dimensions(config.section("dot_dimension_numbers")), call.result()
    wide = Shape(accumulator_for(result.element_type), result.dims)
    return [call.op("scaled-dot", *call.arrays(4), attrs=attrs, shape=wide) * config.number("alpha_real")]


def _triangular_solve(call: Call) -> list[Tensor]:
    """As the op `triangular-solve`."""
    config = call.config
    transpose = config.text("transpose_a")
    if transpose not in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"):
        call.refuse(f"transpose_a = {transpose}")
    flags = {name: config.flag(name) for name in ("left_side", "lower", "unit_diagonal")}
    return [call.op("triangular-solve", *call.arrays(2), attrs=a.TriangularSolve(transpose_a=transpose, **flags))]


EXPANSIONS: dict[str, Expansion] = {
    "__cublas$gemm": _gemm,
    "__cublas$lt$matmul": _gemm,
    "__cublas$lt$matmul$f8": _f8_gemm,
    "__cublas$lt$matmul$mx": _block_scaled_gemm,
    "__cublas$triangularSolve": _triangular_solve,
}
