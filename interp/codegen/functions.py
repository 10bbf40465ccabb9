"""Transcendental functions as vector code. LLVM would call the C library once for each lane.

Polynomials have their lowest power first. Those of f32 that are written out are minimax fits; the computed ones are
Taylor series.
"""

import math
from collections.abc import Callable, Sequence

from hlotool.interp.codegen.llvm import BITS, Function, Val, Variable, aligned

_EXPM1 = {
    "float": (0.5, 0.16666542, 0.0416662805, 0.00836663134, 0.00139465276),
    "double": tuple(1 / math.factorial(power) for power in range(2, 14)),
}
_LOG = (0.333333164, -0.250008106, 0.200022802, -0.166245207, 0.141813099, -0.131292373, 0.128809616, -0.0785731077)
_SINE = {
    "float": (-0.166666552, 0.008332178, -0.000195172193),
    "double": tuple((-1) ** n / math.factorial(2 * n + 1) for n in range(1, 9)),
}
_COSINE = {
    "float": (1.0, -0.5, 0.0416666456, -0.00138873665, 2.44383627e-05),
    "double": tuple((-1) ** n / math.factorial(2 * n) for n in range(9)),
}
_ARCTANGENT = tuple((-1) ** n / (2 * n + 1) for n in range(1, 20))
_ERF_NEAR = (0.128379151, -0.376125067, 0.112819262, -0.0267701875, 0.00499793282, -0.000601303647)
_ERF_FAR = (-0.12865217, -0.635135889, -0.106263161, 0.0237853602, -0.00365377055, 0.000325654371, -1.15224639e-05)
_DOUBLE_ERF_NEAR = tuple(2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(1, 18))
# Interpolates exp(x²) erfc(x) for 1 <= x <= 6, in (x - 2) / (x + 2), at Chebyshev points.
_DOUBLE_ERF_FAR = (
    0.25539567631050575, -0.4271858474139579, 0.24165819424246987, -0.07897858101585253,
    0.00373289240349224, 0.006997461747753573, -0.0008471431980760424, -0.0009819773208131022,
    4.3554202452705896e-05, 0.00017436697232946864, 2.754312818566672e-05, -2.7647305443610053e-05,
    -1.4067532694582058e-05, 1.820143195975009e-06, 3.917059299925389e-06,
)  # fmt: skip
# The products of all but the last part with a number of quarter turns below 2^20 are exact.
_HALF_PI = {
    "float": (1686629713 / 2**30, 6.077100506506192e-11),
    "double": (1.5707963267341256, 6.07710049817245e-11, 8.333742914725868e-20, 3.7950107727212256e-29),
}
_QUARTER_PI = {
    "float": (13176795 / 2**24, math.pi / 4 - 13176795 / 2**24),
    "double": (math.pi / 4, 3.061616997868383e-17),
}
# The first part has so few bits that its product with any exponent is exact.
_LN2 = {"float": (355 / 512, math.log(2) - 355 / 512), "double": (2977044471 / 2**32, 1.9082149292705877e-10)}
_LOG2_OF_E_LESS_1_5 = -0.05730495911103659
_MANTISSA_AND_BIAS = {"float": (23, 127), "double": (52, 1023)}

# Their names in the C library, which computes in f64 what has no vector form, the sines of huge angles,
# and the remainders of huge quotients.
C_NAMES = {
    "acos": "acos", "acosh": "acosh", "asin": "asin", "asinh": "asinh", "atan": "atan", "atan2": "atan2",
    "atanh": "atanh", "cbrt": "cbrt", "cosh": "cosh", "cosine": "cos", "erf": "erf", "power": "pow",
    "remainder": "fmod", "sine": "sin", "sinh": "sinh", "tan": "tan",
}  # fmt: skip


def _polynomial(x: Val, coefficients: Sequence[float]) -> Val:
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def _power_of_two(exponent: Val) -> Val:
    mantissa, bias = _MANTISSA_AND_BIAS["float" if exponent.scalar == "i32" else "double"]
    return (exponent + bias << mantissa).as_float()


def _split_exponential(x: Val) -> tuple[Val, Val]:
    """The integer n and the small p for which exp(x) = 2^n (1 + p)."""
    shifter = x.like(1.5 * 2 ** _MANTISSA_AND_BIAS[x.scalar][0])
    shifted = x.fma(1 / math.log(2), shifter)
    whole, (high, low) = shifted - shifter, _LN2[x.scalar]
    rest = whole.fma(-low, whole.fma(-high, x))
    return shifted.bits() - shifter.bits(), (rest * rest).fma(_polynomial(rest, _EXPM1[x.scalar]), rest)


def _scaled_up(exponent: Val, small: Val) -> Val:
    """2^exponent (1 + small), in two steps, so that it may be denormal or infinite."""
    half = exponent.binary("ashr", 1)
    scale = _power_of_two(half)
    return small.fma(scale, scale) * _power_of_two(exponent - half)


def _exponential(x: Val) -> Val:
    low, high = (-104.0, 89.0) if x.scalar == "float" else (-746.0, 710.0)
    # A result that underflows takes a slow path in the processor, and masked softmax inputs all do.
    vanishes = x < low
    exponent, small = _split_exponential(vanishes.select(0.0, x.least(high)))
    return vanishes.select(0.0, _scaled_up(exponent, small))


def _exp2(x: Val) -> Val:
    low, high = (-151.0, 129.0) if x.scalar == "float" else (-1076.0, 1025.0)
    vanishes, shifter = x < low, x.like(1.5 * 2 ** _MANTISSA_AND_BIAS[x.scalar][0])
    x = vanishes.select(0.0, x.least(high))
    shifted = x + shifter
    fraction, (ln2_high, ln2_low) = x - (shifted - shifter), _LN2[x.scalar]
    rest = fraction.fma(ln2_high, fraction * ln2_low)
    small = (rest * rest).fma(_polynomial(rest, _EXPM1[x.scalar]), rest)
    return vanishes.select(0.0, _scaled_up(shifted.bits() - shifter.bits(), small))


def _moderate_expm1(x: Val) -> Val:
    exponent, small = _split_exponential(x)
    scale = _power_of_two(exponent)
    return small.fma(scale, scale - 1.0)


def _expm1(x: Val) -> Val:
    moderate = _moderate_expm1(x.greatest(-50.0).least(50.0))
    return x.equals(0.0).select(x, (x > 50.0).select(_exponential(x), moderate))


def _tanh(x: Val) -> Val:
    grown = _moderate_expm1(abs(x).least(20.0) * 2.0)
    return (grown / (grown + 2.0)).intrinsic("copysign", x)


def _logistic(x: Val) -> Val:
    small = _exponential(-abs(x))
    return (x < 0.0).select(small, 1.0) / (small + 1.0)


def _split_logarithm(x: Val) -> tuple[Val, Val, Val]:
    """For a positive x: the whole n and the small f for which x = 2^n (1 + f), and log(1 + f) - f."""
    mantissa, bias = _MANTISSA_AND_BIAS[x.scalar]
    denormal = x < 2.0 ** (1 - bias)
    root_half = x.like(math.sqrt(0.5)).bits()
    offset = denormal.select(x * 2.0**mantissa, x).bits() - root_half
    exponent = offset.binary("ashr", mantissa).resize("i32").cast("sitofp", x.scalar)
    exponent = exponent - denormal.select(x.like(mantissa), 0.0)
    f = ((offset & (1 << mantissa) - 1) + root_half).as_float() - 1.0
    if x.scalar == "float":
        beyond_f = f * f * _polynomial(f, (-0.5, *_LOG))
    else:
        s, half_square = f / (f + 2.0), f * f * 0.5
        series = _polynomial(s * s, [2 / power for power in range(3, 23, 2)])
        beyond_f = s.fma((s * s).fma(series, half_square), -half_square)
    return exponent, f, beyond_f


def _within_domain(x: Val, logarithm: Val) -> Val:
    special = x.equals(0.0).select(-math.inf, (x < 0.0).select(math.nan, x))
    return ((x > 0.0) & (x < math.inf)).select(logarithm, special)


def _log(x: Val, correction: Val | None = None) -> Val:
    (exponent, f, beyond_f), (high, low) = _split_logarithm(x), _LN2[x.scalar]
    return _within_domain(
        x, exponent.fma(high, exponent.fma(low, beyond_f + correction if correction else beyond_f) + f)
    )


def _log2(x: Val) -> Val:
    exponent, f, beyond_f = _split_logarithm(x)
    # 1 / log(2) is taken as 1.5 and a rest, whose own rounding is then too small to show.
    return _within_domain(x, f.fma(1.5, f.fma(_LOG2_OF_E_LESS_1_5, beyond_f * (1 / math.log(2)))) + exponent)


def _log1p(x: Val) -> Val:
    rounded = x + 1.0
    return x.equals(0.0).select(x, _log(rounded, (x - (rounded - 1.0)) / rounded))


def _double_erf(x: Val) -> Val:
    size = abs(x).least(6.0)
    square = size * size
    near = size.fma(square.fma(_polynomial(square, _DOUBLE_ERF_NEAR), 0.1283791670955126), size)  # 2/sqrt(pi) - 1
    exponent, small = _split_exponential(-square)
    scale = _power_of_two(exponent)
    far = 1.0 - small.fma(scale, scale) * _polynomial((size - 2.0) / (size + 2.0), _DOUBLE_ERF_FAR)
    return (size < 1.0).select(near, far).intrinsic("copysign", x)


def _erf(x: Val) -> Val:
    if x.scalar == "double":
        return _double_erf(x)
    size = abs(x).least(4.0)
    near = size.fma(_polynomial(size * size, _ERF_NEAR), size)
    exponent, small = _split_exponential(size.fma(_polynomial(size, _ERF_FAR), -size))
    scale = _power_of_two(exponent)
    return (size < 0.92).select(near, 1.0 - small.fma(scale, scale)).intrinsic("copysign", x)


def _circular(name: str, x: Val) -> Val:
    """The C library's sin, cos or tan."""
    rest = x.resize("double")
    shifted = rest.fma(2 / math.pi, 1.5 * 2**52)
    turns = shifted - 1.5 * 2**52
    for part in _HALF_PI[x.scalar]:
        rest = turns.fma(-part, rest)
    rest, integer = rest.resize(x.scalar), f"i{BITS[x.scalar]}"
    quadrant, square = shifted.bits().resize(integer) + int(name == "cos"), rest * rest
    sine = (rest * square).fma(_polynomial(square, _SINE[x.scalar]), rest)
    cosine, even = _polynomial(square, _COSINE[x.scalar]), (quadrant & 1).equals(0)
    value = even.select(sine, cosine)
    if name == "tan":
        value = value / even.select(cosine, -sine)
    else:
        value = (value.bits() ^ (quadrant & 2) << BITS[x.scalar] - 2).as_float()
    result = Variable(value if name == "cos" else x.equals(0.0).select(x, value))
    huge = abs(x) > 2.0**20
    with x.function.when(huge.any()):
        result.set(huge.select(_from_c_library(name, x), result.get()))
    return result.get()


def _atan2(y: Val, x: Val) -> Val:
    """A number of eighths of a turn, and the arctangent of a ratio below tan(pi/8)."""
    steep = abs(y) > abs(x)
    low, high = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    is_level, is_near_diagonal = low.equals(high), low > high * math.tan(math.pi / 8)
    shrink = (high > 2.0**100).select(x.like(0.5), 1.0)  # so that the sum cannot overflow
    above = is_near_diagonal.select((low - high) * shrink, low)
    below = is_near_diagonal.select(low.fma(shrink, high * shrink), high)
    ratio = is_level.select(0.0, above / below)  # 0 / 0 and inf / inf
    eighths = (is_near_diagonal | (is_level & (high > 0.0))).select(x.like(1.0), 0.0)
    square = ratio * ratio
    angle = (ratio * square).fma(_polynomial(square, _ARCTANGENT[: 8 if x.scalar == "float" else None]), ratio)
    for mirrored, axis in ((steep, 2.0), (x.bits() < 0, 4.0)):
        eighths, angle = mirrored.select(axis - eighths, eighths), mirrored.select(-angle, angle)
    first, second = _QUARTER_PI[x.scalar]
    return eighths.fma(first, eighths.fma(second, angle)).intrinsic("copysign", y)


def _other_leg(x: Val) -> Val:
    return ((1.0 - x) * (x + 1.0)).intrinsic("sqrt")


def _hyperbolic(x: Val, is_sine: bool) -> Val:
    size = abs(x).least(90.0 if x.scalar == "float" else 711.0)
    exponent, small = _split_exponential(size)
    # Halved before it is complete, since exp overflows a little earlier than these do.
    part = exponent.binary("ashr", 1)
    scale = _power_of_two(part)
    half = small.fma(scale, scale) * _power_of_two(exponent - part - 1)
    if not is_sine:
        return half + 0.25 / half
    whole = _power_of_two(exponent)
    grown = small.fma(whole, whole - 1.0)
    return (size > 20.0).select(half, (grown + grown / (grown + 1.0)) * 0.5).intrinsic("copysign", x)


def _area(size: Val, excess: Val) -> Val:
    """log(1 + excess), which for a large size is log(2 size), where the excess would overflow."""
    rounded, is_large = excess + 1.0, size > 2.0**28
    return _log(is_large.select(size, rounded), is_large.select(math.log(2), (excess - (rounded - 1.0)) / rounded))


def _asinh(x: Val) -> Val:
    size, square = abs(x), x * x
    return _area(size, size + square / ((square + 1.0).intrinsic("sqrt") + 1.0)).intrinsic("copysign", x)


def _acosh(x: Val) -> Val:
    above = x - 1.0
    return (x < 1.0).select(math.nan, _area(x, above + (above * (x + 1.0)).intrinsic("sqrt")))


def _atanh(x: Val) -> Val:
    return (_log1p(abs(x) * 2.0 / (1.0 - abs(x))) * 0.5).intrinsic("copysign", x)


def _power(base: Val, exponent: Val) -> Val:
    """Of f32, worked out in f64 so that the logarithm's error does not show."""
    size = _exponential(_log(abs(base).resize("double")) * exponent.resize("double")).resize("float")
    size = abs(base).equals(1.0).select(exponent.is_nan().select(exponent, 1.0), size)
    whole = exponent.intrinsic("floor").equals(exponent)
    odd = whole & (exponent * 0.5).intrinsic("floor").differs(exponent * 0.5)
    signed = odd.select(size.intrinsic("copysign", base), size)
    result = ((base < 0.0) & (base > -math.inf) & ~whole).select(math.nan, signed)
    return (exponent.equals(0.0) | base.equals(1.0)).select(1.0, result)


def _remainder(x: Val, y: Val) -> Val:
    """Exact. A rounded quotient is at most one too large, and either way a fused multiply-add loses no bit."""
    size, step = abs(x), abs(y)
    times = (size / step).intrinsic("floor")
    rest = (-times).intrinsic("fma", step, size)
    result = Variable((rest < 0.0).select(rest + step, rest).intrinsic("copysign", x))
    is_unusual = ~((times < 2.0 ** _MANTISSA_AND_BIAS[x.scalar][0]) & (step < math.inf))
    with x.function.when(is_unusual.any()):
        result.set(is_unusual.select(_from_c_library("fmod", x, y), result.get()))
    return result.get()


def _from_c_library(name: str, *arguments: Val) -> Val:
    function, result = arguments[0].function, Variable(arguments[0])
    with function.loop(0, arguments[0].lanes) as lane:
        value = function.call(name, "double", [each.lane(lane).resize("double") for each in arguments])
        result.set(result.get().with_lane(lane, value.resize(arguments[0].scalar)))
    return result.get()


_ANY_WIDTH: dict[str, Callable[..., Val]] = {
    "acos": lambda x: _atan2(_other_leg(x), x),
    "acosh": _acosh,
    "asin": lambda x: _atan2(x, _other_leg(x)),
    "asinh": _asinh,
    "atan": lambda x: _atan2(x, x.like(1.0)),
    "atan2": _atan2,
    "atanh": _atanh,
    "cosh": lambda x: _hyperbolic(x, is_sine=False),
    "cosine": lambda x: _circular("cos", x),
    "erf": _erf,
    "exp2": _exp2,
    "exponential": _exponential,
    "exponential-minus-one": _expm1,
    "log": _log,
    "log-plus-one": _log1p,
    "log2": _log2,
    "logistic": _logistic,
    "remainder": _remainder,
    "sine": lambda x: _circular("sin", x),
    "sinh": lambda x: _hyperbolic(x, is_sine=True),
    "tan": lambda x: _circular("tan", x),
    "tanh": _tanh,
}
_SINGLE_ONLY: dict[str, Callable[..., Val]] = {"power": _power}
OPCODES = frozenset([*_ANY_WIDTH, *_SINGLE_ONLY, *C_NAMES])


def apply(opcode: str, *operands: Val) -> Val:
    """Every lane count runs the same steps, so a result never depends on where its element lies."""
    arguments = aligned(*operands)
    first, caller = arguments[0], operands[0].function
    name = f"{opcode.replace('-', '_')}.{first.suffix}"
    if name not in caller.unit:
        function = Function(caller.unit, [first.scalar] * len(arguments), first.scalar, first.lanes)
        own = _ANY_WIDTH.get(opcode) or (_SINGLE_ONLY.get(opcode) if first.scalar == "float" else None)
        function.leave(own(*function.parameters) if own else _from_c_library(C_NAMES[opcode], *function.parameters))
        function.finish(name, "alwaysinline" if own and first.lanes > 2 else "")
    return caller.call(name, first.scalar, arguments, first.lanes)
