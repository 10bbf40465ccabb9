"""The elementwise ops, on values in registers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from hlotool.interp.codegen import complex_functions, functions, numbers
from hlotool.interp.codegen.llvm import BITS, Val, Variable, aligned
from hlotool.interp.codegen.numbers import Number, each
from hlotool.ir.types import ElementType

_ROUNDINGS = {"ceil": "ceil", "floor": "floor", "round-nearest-afz": "round", "round-nearest-even": "rint"}
_FLOAT_PREDICATES = {"EQ": "oeq", "NE": "une", "LT": "olt", "LE": "ole", "GT": "ogt", "GE": "oge"}


def total_order_key(value: Val) -> Val:
    """A signed integer that orders floats from -NaN to +NaN."""
    bits = value.bits()
    return bits ^ bits.binary("ashr", BITS[bits.scalar] - 1) >> 1


def _compare(x: Number, y: Number, type: ElementType, direction: str, total: bool) -> Val:
    if type.is_complex:
        first, second = (_compare((a,), (b,), type.component, direction, total) for a, b in zip(x, y, strict=True))
        if direction in ("EQ", "NE"):
            return first & second if direction == "EQ" else first | second
        return x[0].equals(y[0]).select(second, first)
    left, right = x[0], y[0]
    if type.is_float and not total:
        return left.compare(_FLOAT_PREDICATES[direction], right)
    if type.is_float:
        left, right = total_order_key(left), total_order_key(right)
    sign = "" if direction in ("EQ", "NE") else "s" if type.is_signed or type.is_float else "u"
    return left.compare(sign + direction.lower(), right)


def _divide(x: Val, y: Val, type: ElementType, remainder: bool) -> Val:
    by_zero = y.equals(0)
    unsafe = by_zero | (x.equals(type.limits[0]) & y.equals(-1)) if type.is_signed else by_zero
    sign, divisor = "s" if type.is_signed else "u", unsafe.select(1, y)
    if divisor.lanes == 1 or y.is_constant or type.bits > 32:
        return by_zero.select(x if remainder else -1, x.binary(sign + ("rem" if remainder else "div"), divisor))
    # Processors divide integers one at a time, and floats a vector at a time. These never round to a whole number.
    exact = "float" if type.bits <= 16 else "double"
    quotient = (x.cast(f"{sign}itofp", exact) / divisor.cast(f"{sign}itofp", exact)).cast(f"fpto{sign}i", x.scalar)
    return by_zero.select(x, x - quotient * divisor) if remainder else by_zero.select(-1, quotient)


def _integer_power(x: Val, y: Val, type: ElementType) -> Val:
    x, y = aligned(x, y)
    result, square, rest = Variable(x.like(1)), Variable(x), Variable(y)
    with x.function.forever() as done:
        x.function.jump_if(~rest.get().differs(0).any(), done)
        result.set((rest.get() & 1).equals(0).select(result.get(), result.get() * square.get()))
        square.set(square.get() * square.get())
        rest.set(rest.get() >> 1)
    if type.is_unsigned:
        return result.get()
    return ((y < 0) & x.differs(1) & x.differs(-1)).select(0, result.get())


def _unsigned(x: Val, type: ElementType) -> Val:
    return x & (1 << type.bits) - 1 if type.bits < 8 else x


def _shift(x: Val, y: Val, type: ElementType, opcode: str) -> Val:
    fits = _unsigned(y, type).compare("ult", type.bits)
    if opcode != "ashr":
        return fits.select(_unsigned(x, type).binary(opcode, y), 0)
    spare = BITS[x.scalar] - type.bits
    return (x << spare).binary("ashr", spare).binary("ashr", fits.select(y, type.bits - 1))


def _leading_zeros(x: Val, type: ElementType) -> Val:
    arguments = [_unsigned(x, type), x.function.const("i1", 0)]
    return x.function.call(f"llvm.ctlz.{x.suffix}", x.scalar, arguments, x.lanes) - (BITS[x.scalar] - type.bits)


def _high_product(x: Val, y: Val, type: ElementType) -> Val:
    wide = f"i{2 * BITS[x.scalar]}"
    return (x.resize(wide, type.is_signed) * y.resize(wide, type.is_signed) >> type.bits).resize(x.scalar)


_INTEGER: dict[str, Callable[..., Val]] = {
    "add": lambda x, y, type: x | y if type.is_pred else x + y,
    "subtract": lambda x, y, type: x - y,
    "multiply": lambda x, y, type: x * y,
    "divide": lambda x, y, type: _divide(x, y, type, remainder=False),
    "remainder": lambda x, y, type: _divide(x, y, type, remainder=True),
    "power": _integer_power,
    "maximum": lambda x, y, type: x.intrinsic("smax" if type.is_signed else "umax", y),
    "minimum": lambda x, y, type: x.intrinsic("smin" if type.is_signed else "umin", y),
    "and": lambda x, y, type: x & y,
    "or": lambda x, y, type: x | y,
    "xor": lambda x, y, type: x ^ y,
    "not": lambda x, type: ~x,
    "negate": lambda x, type: -x,
    "abs": lambda x, type: (x < 0).select(-x, x),
    "sign": lambda x, type: x.least(1).greatest(-1),
    "shift-left": lambda x, y, type: _shift(x, y, type, "shl"),
    "shift-right-logical": lambda x, y, type: _shift(x, y, type, "lshr"),
    "shift-right-arithmetic": lambda x, y, type: _shift(x, y, type, "ashr"),
    "popcnt": lambda x, type: _unsigned(x, type).intrinsic("ctpop"),
    "count-leading-zeros": _leading_zeros,
    "mulhi": _high_product,
}

# These give one of their operands or a value that every float type holds, and so need no rounding.
_EXACT_FLOAT: dict[str, Callable[..., Val]] = {
    "maximum": lambda x, y: x.intrinsic("maximum", y),
    "minimum": lambda x, y: x.intrinsic("minimum", y),
    "at-least": lambda x, bound: (x <= bound).select(bound, x),  # a maximum with a constant, never NaN or -0
    "negate": lambda x: -x,
    "abs": abs,
    "sign": lambda x: x.compare("one", 0.0).select(x.like(1.0).intrinsic("copysign", x), x),
}
_BASIC_FLOAT: dict[str, Callable[..., Val]] = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "divide": lambda x, y: x / y,
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: 1.0 / x.intrinsic("sqrt"),
}


def _complex_extremum(x: Number, y: Number, direction: str) -> Number:
    """By real part and then by imaginary part. A number with a NaN in it wins, the first before the second."""
    x_has_nan, y_has_nan = (z[0].compare("uno", z[1]) for z in (x, y))
    keeps_first = x_has_nan | (_compare(x, y, ElementType.C128, direction, total=False) & ~y_has_nan)
    return each(keeps_first.select, x, y)


_COMPLEX: dict[str, Callable[..., Number]] = {
    **complex_functions.FUNCTIONS,
    "maximum": lambda x, y: _complex_extremum(x, y, "GE"),
    "minimum": lambda x, y: _complex_extremum(x, y, "LE"),
    "add": lambda x, y: each(Val.__add__, x, y),
    "subtract": lambda x, y: each(Val.__sub__, x, y),
    "negate": lambda x: each(Val.__neg__, x),
    "real": lambda x: x[:1],
    "imag": lambda x: x[1:],
}
_ANY_TYPE = ("copy", "convert", "select", "compare")
_FLOAT_ONLY = ("complex", "fma", "is-finite", "reduce-precision", "total-order-key")


def supports(opcode: str, type: ElementType) -> bool:
    """Whether `compute` has an op, for operands of the type."""
    if opcode in _ANY_TYPE:
        return True
    if type.is_complex:
        return opcode in _COMPLEX
    if type.is_float:
        tables = (_EXACT_FLOAT, _BASIC_FLOAT, _ROUNDINGS, functions.OPCODES, _FLOAT_ONLY, ("bitcast-convert",))
        return any(opcode in table for table in tables)
    return opcode in _INTEGER or opcode == "bitcast-convert"


def _reduce_precision(x: Val, type: ElementType, exponent_bits: int, mantissa_bits: int) -> Val:
    held = (ElementType.F64 if x.scalar == "double" else ElementType.F32).format
    own, value = type.format if type.format.has_infinity else held, x
    if mantissa_bits < own.mantissa_bits:
        dropped = held.mantissa_bits - mantissa_bits
        bits = x.bits()
        value = ((bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) & -1 << dropped).as_float()
        if own.bias < held.bias:
            # The type's denormals are normal numbers in a register, and would keep too many bits.
            step = 2.0 ** (1 - own.bias - mantissa_bits)
            value = (abs(x) < 2.0 ** (1 - own.bias)).select((x / step).intrinsic("rint") * step, value)
    if exponent_bits < own.exponent_bits:
        bias = (1 << exponent_bits - 1) - 1
        size = (abs(value) < 2.0 ** (1 - bias)).select(0.0, abs(value))
        value = (size >= 2.0 ** (bias + 1)).select(math.inf, size).intrinsic("copysign", x)
    return x.is_nan().select(x, value)


def _float_op(opcode: str, values: Sequence[Val], type: ElementType, attr: Any) -> Val:
    x = values[0]
    if opcode == "is-finite":
        return abs(x) < math.inf
    if opcode == "total-order-key":
        return total_order_key(x)
    if opcode in _EXACT_FLOAT:
        exact = _EXACT_FLOAT[opcode](*values)
        return exact if type.format.has_negative_zero else numbers.narrow(exact, type)
    if opcode in _BASIC_FLOAT:
        return numbers.narrow(_BASIC_FLOAT[opcode](*values), type, nan_is_narrow=x.function.unit.keeps_nan_payloads)
    if opcode == "reduce-precision":
        return numbers.narrow(_reduce_precision(x, type, *attr), type)
    return numbers.narrow(
        x.intrinsic(_ROUNDINGS[opcode]) if opcode in _ROUNDINGS else functions.apply(opcode, *values), type
    )


def _fused_multiply_add(x: Val, y: Val, z: Val, type: ElementType, result: ElementType) -> Number:
    if type is ElementType.F64 or result is ElementType.F32:
        return numbers.convert((x.intrinsic("fma", y, z),), type, result)
    # A result narrower than its register would be rounded twice. The product of two f32 is exact in f64.
    x, y, z = (each.resize("double") for each in (x, y, z))
    return numbers.convert((numbers.sum_to_odd(x * y, z),), ElementType.F64, result)


def compute(opcode: str, operands: Sequence[Number], type: ElementType, result: ElementType, attr: Any) -> Number:
    """`type` is that of the last operand, which all share but select's first."""
    values = [operand[0] for operand in operands]
    match opcode:
        case "copy":
            return operands[0]
        case "convert":
            return numbers.convert(operands[0], type, result)
        case "bitcast-convert":
            raw = numbers.encode(values[0], type).cast("bitcast", numbers.memory_type(result))
            return (numbers.decode(raw, result),)
        case "select":
            return each(values[0].select, *operands[1:])
        case "compare":
            return (_compare(operands[0], operands[1], type, *attr),)
        case "fma":
            return _fused_multiply_add(values[0], values[1], values[2], type, result)
        case "complex":
            return tuple(values)
    if type.is_complex:
        return _COMPLEX[opcode](*operands)
    if type.is_float:
        return (_float_op(opcode, values, type, attr),)
    return (numbers.wrap(_INTEGER[opcode](*values, type), type),)
