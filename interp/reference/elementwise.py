"""Elementwise ops. Their operands may be any arrays that broadcast, and the caller rounds the result."""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, dtype_of
from hlotool.interp.reference import complex_functions, integers
from hlotool.interp.reference.fused import fused_multiply_add
from hlotool.interp.reference.numbers import doubles, signed_bits, total_order_key, working_type
from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.types import wider

Function = Callable[..., Any]


def maximum(x: Array, y: Array) -> Any:
    # NumPy propagates NaN, but may give either zero. The greater is negative only if both are.
    return np.copysign(np.maximum(x, y), (signed_bits(x) & signed_bits(y)).view(x.dtype))


def minimum(x: Array, y: Array) -> Any:
    return np.copysign(np.minimum(x, y), (signed_bits(x) | signed_bits(y)).view(x.dtype))


def round_half_away(x: Array) -> Any:
    # Adding a half first would carry 0.49999997 up to 1.
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def logistic(x: Array) -> Any:
    # Mirrored, so that the exponential never overflows.
    negative = x < 0
    small = np.exp(np.where(negative, x, -x))
    return np.where(negative, small, 1) / (1 + small)


def erf(x: Array) -> Any:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def in_doubles(function: Function) -> Function:
    """Computing in f64 makes an f32 result correctly rounded, bar one case in millions."""
    return lambda *operands: function(*map(doubles, operands)).astype(operands[0].dtype, copy=False)


def complex_divide(z: Array, w: Array) -> Any:
    if z.dtype == np.complex64:
        # NumPy's own is many times quicker, and no finite c64 is at the edge of c128.
        quotient = doubles(z) / doubles(w)
        if np.isfinite(quotient).all():
            return quotient
    return complex_functions.divide(doubles(z), doubles(w))


_NUMBER: dict[str, Function] = {
    "abs": np.abs,
    "add": np.add,
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "maximum": np.maximum,
    "minimum": np.minimum,
    "multiply": np.multiply,
    "negate": np.negative,
    "subtract": np.subtract,
}

_INTEGER: dict[str, Function] = _NUMBER | {
    "and": np.bitwise_and,
    "divide": integers.divide,
    "not": np.invert,
    "or": np.bitwise_or,
    "power": integers.power,
    "remainder": integers.remainder,
    "sign": np.sign,
    "xor": np.bitwise_xor,
}

_TRANSCENDENTAL: dict[str, Function] = {
    "acos": np.arccos,
    "acosh": np.arccosh,
    "asin": np.arcsin,
    "asinh": np.arcsinh,
    "atan": np.arctan,
    "atanh": np.arctanh,
    "cosh": np.cosh,
    "cosine": np.cos,
    "exponential": np.exp,
    "log": np.log,
    "sine": np.sin,
    "sinh": np.sinh,
    "tan": np.tan,
    "tanh": np.tanh,
}


def _real_power(x: Array, y: Array) -> Any:
    # NumPy takes the square root for a lone exponent of 0.5, which is wrong at -0 and -inf.
    return np.where(y == 0.5, np.where(np.isinf(x), np.inf, np.sqrt(x + 0.0)), np.power(x, y))


_FLOAT: dict[str, Function] = {
    **_NUMBER,
    **{name: in_doubles(function) for name, function in _TRANSCENDENTAL.items()},
    "atan2": in_doubles(np.arctan2),
    "cbrt": in_doubles(np.cbrt),
    "ceil": np.ceil,
    "clamp": lambda low, x, high: minimum(np.asarray(maximum(x, low)), high),
    "complex": complex_functions.make_complex,
    "divide": np.divide,
    "erf": in_doubles(erf),
    "exp2": in_doubles(np.exp2),
    "exponential-minus-one": in_doubles(np.expm1),
    "floor": np.floor,
    "fma": fused_multiply_add,
    "imag": np.zeros_like,
    "is-finite": np.isfinite,
    "log-plus-one": in_doubles(np.log1p),
    "log2": in_doubles(np.log2),
    "logistic": in_doubles(logistic),
    "maximum": maximum,
    "minimum": minimum,
    "power": in_doubles(_real_power),
    "real": np.real,
    "remainder": np.fmod,
    "round-nearest-afz": round_half_away,
    "round-nearest-even": np.rint,
    "rsqrt": in_doubles(lambda x: 1 / np.sqrt(x)),
    "sign": lambda x: np.copysign(np.sign(x), x),
    "sqrt": np.sqrt,
}

_COMPLEX: dict[str, Function] = {
    **_NUMBER,
    **{name: in_doubles(function) for name, function in _TRANSCENDENTAL.items()},
    "abs": lambda z: np.hypot(doubles(z.real), doubles(z.imag)),
    "atan2": in_doubles(complex_functions.atan2),
    "divide": complex_divide,
    "exp2": in_doubles(complex_functions.exp2),
    "exponential-minus-one": in_doubles(complex_functions.expm1),
    "imag": np.imag,
    "log-plus-one": in_doubles(complex_functions.log1p),
    "log2": in_doubles(complex_functions.log2),
    "logistic": in_doubles(complex_functions.logistic),
    "multiply": complex_functions.multiply,
    "power": in_doubles(complex_functions.power),
    "real": np.real,
    "rsqrt": in_doubles(complex_functions.rsqrt),
    "sign": in_doubles(complex_functions.sign),
    "sqrt": in_doubles(np.sqrt),
}

_BY_KIND = {"pred": _INTEGER, "signed": _INTEGER, "unsigned": _INTEGER, "float": _FLOAT, "complex": _COMPLEX}

_DIRECTIONS: dict[str, Function] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "GE": np.greater_equal,
    "GT": np.greater,
    "LE": np.less_equal,
    "LT": np.less,
}

OPCODES = frozenset({*_INTEGER, *_FLOAT, *_COMPLEX, *integers.WIDTH_DEPENDENT, "compare"})


def _comparison(inst: Instruction[a.Compare]) -> Function:
    direction = inst.attrs.direction

    def compare(x: Array, y: Array) -> Any:
        if inst.attrs.type == "TOTALORDER":
            x, y = total_order_key(x), total_order_key(y)
        return _DIRECTIONS[direction](x, y)

    if inst.operands[0].shape.element_type.is_complex:
        return lambda z, w: np.where(z.real == w.real, compare(z.imag, w.imag), compare(z.real, w.real))
    return compare if inst.attrs.type == "TOTALORDER" else _DIRECTIONS[direction]


def function_for(inst: Inst) -> Function | None:
    """The op as a function of its operands, or None if it has no meaning for their type."""
    types = [operand.shape.element_type for operand in inst.operands]
    element_type, opcode = types[0], inst.opcode
    if opcode == "compare":
        function: Function | None = _comparison(inst)
    elif element_type.is_integer and opcode in integers.WIDTH_DEPENDENT:
        function = partial(integers.WIDTH_DEPENDENT[opcode], element_type.bits)
    else:
        function = _BY_KIND[element_type.kind].get(opcode)
    if element_type.is_float and inst.shape.element_type.is_float:
        types.append(inst.shape.element_type)  # mixed precision: the widest type of all is the one to compute in
    working = working_type(reduce(wider, types))
    if function is None or types.count(working) == len(types):
        return function
    dtype = dtype_of(working)
    return lambda *operands: function(*[operand.astype(dtype, copy=False) for operand in operands])
