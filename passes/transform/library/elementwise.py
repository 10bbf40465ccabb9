"""Calls that stand for an elementwise op of CHLO or StableHLO. The MLIR reader has their formulas."""

from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

from hlotool.formats.mlir import special
from hlotool.formats.mlir.formula import Term
from hlotool.formats.mlir.quantization import Quantization, dequantized, quantized
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Inst
from hlotool.ir.literal import Literal, Scalar
from hlotool.ir.ops import OPS
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.tensor import Tensor


class _InCall:
    """Lets a formula emit into a call's expansion."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def add(self, opcode: str, *operands: Inst, shape: Shape | None = None, **attributes: Any) -> Inst:
        return self._call.add(opcode, operands, OPS[opcode].attrs(**attributes), shape)

    def constant(self, value: Scalar, shape: Shape) -> Inst:
        scalar = Shape(shape.element_type)
        number = self.add("constant", shape=scalar, literal=Literal(scalar, (value,)))
        return Tensor(self._call, number).stretch(shape.dims).inst

    def convert(self, operand: Inst, element_type: ElementType) -> Inst:
        return Tensor(self._call, operand).to(element_type).inst

    def refuse(self, message: str) -> NoReturn:
        raise UnsupportedError(message)


def _gamma_function(call: Call, formula: Callable[[Term], Term]) -> list[Tensor]:
    """As CHLO's special function of that name."""
    (x,) = call.arrays(1)
    call.require(x.type.is_float, "real floats")
    return [Tensor(call, formula(Term(_InCall(call), x.to(ElementType.F64).inst)).inst)]


def _quantization(call: Call, stored: Shape, real: Shape) -> Quantization:
    """PyTorch-XLA spells the quantised type out in the configuration."""
    call.require(stored.element_type.is_integer and real.element_type.is_float, "floats and their stored integers")
    call.require(stored.element_type.bits <= 32, "integers of up to 32 bits")
    scales, zero_points = call.config.numbers("scale"), call.config.integers("zero_point")
    least, greatest = stored.element_type.limits
    limits = call.config.integer("storage_min", least), call.config.integer("storage_max", greatest)
    axis = call.config.integer("quantization_dimension", -1)
    count = stored.dims[axis] if 0 <= axis < stored.rank else 1
    call.require(len(scales) == len(zero_points) == count and axis < stored.rank, f"{count} scales and zero points")
    call.require(all(least <= each <= greatest for each in (*limits, *zero_points)), "limits that its integers hold")
    along = axis if axis >= 0 else None
    return Quantization(stored.element_type, limits, real.element_type, along, scales, zero_points)


def _quantize(call: Call) -> list[Tensor]:
    """As StableHLO's `uniform_quantize`, with one scale or one for each index of a dimension."""
    (x,) = call.arrays(1)
    return [Tensor(call, quantized(_InCall(call), x.inst, _quantization(call, call.result(), x.inst.shape)))]


def _dequantize(call: Call) -> list[Tensor]:
    """As StableHLO's `uniform_dequantize`, with one scale or one for each index of a dimension."""
    (x,) = call.arrays(1)
    return [Tensor(call, dequantized(_InCall(call), x.inst, _quantization(call, x.inst.shape, call.result())))]


_PLATFORMS = ("cpu", "cu", "hip")
EXPANSIONS: dict[str, Expansion] = {
    **{f"{platform}_lgamma_ffi": partial(_gamma_function, formula=special.lgamma) for platform in _PLATFORMS},
    **{f"{platform}_digamma_ffi": partial(_gamma_function, formula=special.digamma) for platform in _PLATFORMS},
    "mhlo.uniform_quantize": _quantize,
    "mhlo.uniform_dequantize": _dequantize,
}
