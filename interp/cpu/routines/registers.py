"""Sums that stay in vector registers from one trip of a loop to the next, which Numba's own arrays cannot do."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from hlotool.interp.cpu.routines.primitives import primitive

LANES = 16

_INT = ir.IntType(32)


def _vector_of(element: Any) -> ir.VectorType:
    return ir.VectorType(ir.FloatType() if element.bitwidth == 32 else ir.DoubleType(), LANES)


class _Sums(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any) -> None:
        super().__init__(f"sums of {element}")
        self.element = element


register_model(_Sums)(lambda manager, sums: models.PrimitiveModel(manager, sums, _vector_of(sums.element)))


def _repeated(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, LANES)(None), value, _INT(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, LANES)(None))


def _address_and_mask(context: Any, builder: Any, type: Any, value: Any) -> tuple[Any, Any]:
    """Where a vector starts, and which lanes lie inside it."""
    array, lanes = context.make_array(type)(context, builder, value), ir.VectorType(_INT, LANES)(list(range(LANES)))
    length = _repeated(builder, builder.trunc(builder.extract_value(array.shape, 0), _INT))
    return builder.bitcast(array.data, _vector_of(type.dtype).as_pointer()), builder.icmp_signed("<", lanes, length)


def _masked(builder: Any, name: str, element: Any, result: ir.Type, arguments: list[Any]) -> Any:
    type = ir.FunctionType(result, [each.type for each in arguments])
    name = f"llvm.masked.{name}.v{LANES}f{element.bitwidth}.p0"
    return builder.call(cgutils.get_or_insert_function(builder.module, type, name), arguments)


@primitive
def zero_sums(typing: Any, like: Any) -> Any:
    """`LANES` zeros of the type of an array of real floats."""
    return _Sums(like.dtype)(like), lambda context, builder, signature, values: _vector_of(like.dtype)(None)


@primitive
def plus_multiple(typing: Any, sums: Any, factor: Any, x: Any) -> Any:
    """`sums + factor * x[:LANES]`. Nothing is read past the end of `x`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (address, mask), vector = _address_and_mask(context, builder, x, values[2]), _vector_of(x.dtype)
        loaded = _masked(builder, "load", x.dtype, vector, [address, _INT(1), mask, vector(None)])
        product = builder.fmul(_repeated(builder, values[1]), loaded, flags=["contract"])
        return builder.fadd(values[0], product, flags=["contract"])

    return sums(sums, factor, x), generate


@primitive
def store_sums(typing: Any, y: Any, sums: Any) -> Any:
    """`y[:LANES] = sums`. Nothing is written past the end of `y`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, mask = _address_and_mask(context, builder, y, values[0])
        _masked(builder, "store", y.dtype, ir.VoidType(), [values[1], address, _INT(1), mask])
        return context.get_dummy_value()

    return types.none(y, sums), generate
