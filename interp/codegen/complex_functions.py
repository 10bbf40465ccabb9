"""Functions of complex numbers as vector code. All but `exponential` compute in f64, whatever the type.

Each formula covers the ordinary arguments. A lane with an infinite, huge or tiny part goes to the C library, which is
also where the reference engine's value comes from.
"""

import math
from collections.abc import Callable

from hlotool.interp.codegen.functions import apply
from hlotool.interp.codegen.llvm import Val, Variable, aligned
from hlotool.interp.codegen.numbers import Number, each

Function = Callable[..., Number]

_MOST_FACTORS = 100  # a whole power below this is a product, and so is exact where it can be


def _select(condition: Val, on_true: Number, on_false: Number) -> Number:
    return each(condition.select, on_true, on_false)


def _where_needed(condition: Val, rare: Callable[[], Number], usual: Number) -> Number:
    """Like `_select`, but the rare value is computed only if some lane takes it."""
    parts = [Variable(part) for part in aligned(condition, *usual)[1:]]
    with condition.function.when(condition.any()):
        for part, value in zip(parts, _select(condition, rare(), usual), strict=True):
            part.set(value)
    return tuple(part.get() for part in parts)


def _from_c_library(name: str, z: Number) -> Number:
    """On x86-64 and AArch64 a `double complex` is passed as two doubles, and returned as a pair of them."""
    function, parts = z[0].function, [Variable(part) for part in z]
    with function.loop(0, z[0].lanes) as lane:
        pair = function.call(name, "{double, double}", [part.lane(lane).resize("double") for part in z])
        for index, part in enumerate(parts):
            value = function.emit("double", 1, f"extractvalue {pair}, {index}")
            part.set(part.get().with_lane(lane, value.resize(z[0].scalar)))
    return tuple(part.get() for part in parts)


def _guarded(c_name: str, formula: Function, is_ordinary: Callable[[Number], Val]) -> Function:
    return lambda z: _where_needed(~is_ordinary(z), lambda: _from_c_library(c_name, z), formula(z))


def _is_finite(z: Number) -> Val:
    return (abs(z[0]) < math.inf) & (abs(z[1]) < math.inf)


def _is_infinite(z: Number) -> Val:
    return abs(z[0]).equals(math.inf) | abs(z[1]).equals(math.inf)


def _is_zero(z: Number) -> Val:
    return z[0].equals(0.0) & z[1].equals(0.0)


def _is_moderate(z: Number) -> Val:
    """Whether products of a few parts can neither overflow nor underflow. Every finite c64 is so."""
    real, imag = (((abs(part) > 2.0**-200) | part.equals(0.0)) & (abs(part) < 2.0**200) for part in z)
    return real & imag


def _grows_moderately(z: Number) -> Val:
    """Whether the square of the exponential is within range."""
    return (abs(z[0]) < 300.0) & (abs(z[1]) < math.inf)


def _larger_part(z: Number) -> Val:
    return abs(z[0]).intrinsic("maximum", abs(z[1]))


def _scaled(z: Number, factor: Val | float) -> Number:
    return z[0] * factor, z[1] * factor


def _safe_scale(z: Number) -> Val:
    """A power of two that takes a number away from the ends of the range."""
    size = _larger_part(z)
    return (size > 2.0**1000).select(0.25, (size < 2.0**-500).select(2.0**500, size.like(1.0)))


def _conjugate(z: Number) -> Number:
    return z[0], -z[1]


def multiply(z: Number, w: Number) -> Number:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def magnitude(z: Number) -> Number:
    x, y = (abs(part).resize("double") for part in z)
    scale = x.like(1.0)
    if z[0].scalar == "double":
        larger = x.greatest(y)
        scale = (larger > 2.0**500).select(2.0**-600, (larger < 2.0**-500).select(2.0**600, scale))
    size = ((x * scale) * (x * scale) + (y * scale) * (y * scale)).intrinsic("sqrt") / scale
    return ((x.equals(math.inf) | y.equals(math.inf)).select(math.inf, size).resize(z[0].scalar),)


def _smith_quotient(z: Number, w: Number, may_underflow: bool) -> Number:
    """Divide through by the divisor's larger part, so that nothing is squared."""
    is_flat = abs(w[0]) >= abs(w[1])
    larger, smaller = _select(is_flat, w, w[::-1])
    ratio = smaller / larger
    small = _scaled(z, ratio)
    if may_underflow:
        underflows = (abs(ratio) < 2.0**-1022) & smaller.differs(0.0)
        small = _select(underflows, (z[0] / larger * smaller, z[1] / larger * smaller), small)
    divisor = larger + smaller * ratio
    real, imag = _select(is_flat, (z[0] + small[1], z[1] - small[0]), (small[0] + z[1], small[1] - z[0]))
    return real / divisor, imag / divisor


def _direction(z: Number) -> Number:
    """1 for each infinite part and 0 for any other, with its sign."""
    return tuple(abs(part).equals(math.inf).select(part.like(1.0), 0.0).intrinsic("copysign", part) for part in z)


def _extreme_quotient(z: Number, w: Number) -> Number:
    above, below = _safe_scale(z), _safe_scale(w)
    quotient = _scaled(_smith_quotient(_scaled(z, above), _scaled(w, below), may_underflow=True), below / above)
    is_lost = quotient[0].is_nan() & quotient[1].is_nan()
    limits = [
        (_is_zero(w), _scaled(z, w[0].like(math.inf).intrinsic("copysign", w[0]))),
        (_is_infinite(z) & _is_finite(w), _scaled(multiply(_direction(z), _conjugate(w)), math.inf)),
        (_is_finite(z) & _is_infinite(w), _scaled(multiply(_scaled(z, above), _conjugate(_direction(w))), 0.0)),
    ]
    for case, limit in limits:
        quotient = _select(is_lost & case, limit, quotient)
    return quotient


def _divide(z: Number, w: Number) -> Number:
    is_ordinary = _is_moderate(z) & _is_moderate(w) & ~_is_zero(w)
    return _where_needed(~is_ordinary, lambda: _extreme_quotient(z, w), _smith_quotient(z, w, may_underflow=False))


def _one(like: Number) -> Number:
    return like[0].like(1.0), like[0].like(0.0)


def _sign(z: Number) -> Number:
    scaled = _scaled(z, _safe_scale(z))
    (size,) = magnitude(scaled)
    return _select(size.equals(0.0), z, (scaled[0] / size, scaled[1] / size))


def _moderate_sqrt(z: Number) -> Number:
    x, y = z
    larger = (((x * x + y * y).intrinsic("sqrt") + abs(x)) * 0.5).intrinsic("sqrt")
    smaller = larger.equals(0.0).select(0.0, abs(y) / (larger * 2.0))
    real, imag = _select(x < 0.0, (smaller, larger), (larger, smaller))
    return real, imag.intrinsic("copysign", y)


_sqrt = _guarded("csqrt", _moderate_sqrt, _is_moderate)


def _exact_square(x: Val) -> tuple[Val, Val]:
    """The rounded square and its error, by Dekker's split into halves whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    low, square = x - high, x * x
    return square, high * high - square + high * low * 2.0 + low * low


def _plus_squares(total: Val, z: Number) -> Val:
    """total + x² + y², as accurate as in twice the precision."""
    (x_square, x_error), (y_square, y_error) = map(_exact_square, z)
    errors = total.like(0.0)
    for term in (y_square, x_square, y_error, x_error):
        before, total = total, total + term
        taken = total - before
        errors = errors + ((before - (total - taken)) + (term - taken))
    return total + errors


def _moderate_log(z: Number) -> Number:
    x, y = z
    square = x * x + y * y
    # The logarithm of the rounded square, corrected by what the rounding lost: on the unit circle, that is everything.
    correction = square.equals(0.0).select(0.0, _plus_squares(-square, z) / square)
    return (apply("log", square) + correction) * 0.5, apply("atan2", y, x)


_log = _guarded("clog", _moderate_log, _is_moderate)


def _log1p(z: Number) -> Number:
    # |1 + z|² - 1 is 2x + x² + y², which cancels all along a circle through 0. Left of -1/2, 1 + x is exact.
    x, y = z
    real, imag = _log((x + 1.0, y))
    near = apply("log-plus-one", _plus_squares(x * 2.0, z)) * 0.5
    return ((x > -0.5) & (_larger_part(z) < 2.0)).select(near, real), imag


def _moderate_exponential(z: Number) -> Number:
    return _scaled((apply("cosine", z[1]), apply("sine", z[1])), apply("exponential", z[0]))


def _exponential_fits(z: Number) -> Val:
    return (z[0] < (88.0 if z[0].scalar == "float" else 709.0)) & (abs(z[1]) < math.inf)


exponential = _guarded("cexp", _moderate_exponential, _exponential_fits)


def _exp2(z: Number) -> Number:
    """A real argument keeps the real function's exact powers of two."""
    return _select(z[1].equals(0.0), (apply("exp2", z[0]), z[1]), exponential(_scaled(z, math.log(2))))


def _log2(z: Number) -> Number:
    real, imag = _log(z)
    return z[1].equals(0.0).select(apply("log2", abs(z[0])), real / math.log(2)), imag / math.log(2)


def _expm1(z: Number) -> Number:
    x, y = z
    real, imag = exponential(z)
    half_sine = apply("sine", y * 0.5)
    versine = half_sine * half_sine * 2.0  # 1 - cos y
    near = apply("exponential-minus-one", x) * (1.0 - versine) - versine
    return (abs(x) < 1.0).select(near, real - 1.0), imag


def _logistic(z: Number) -> Number:
    """1 / (1 + exp(-z)), in terms that neither overflow nor cancel at the poles."""
    x, y = z[0], (abs(z[0]).equals(math.inf) & ~(abs(z[1]) < math.inf)).select(0.0, z[1])
    decay, decay_less_one = apply("exponential", -abs(x)), apply("exponential-minus-one", -abs(x))
    half_cosine = apply("cosine", y * 0.5)
    cosine_plus_one = half_cosine * half_cosine * 2.0
    divisor = decay_less_one * decay_less_one + decay * cosine_plus_one * 2.0
    left = decay * (x > -1.0).select(cosine_plus_one + decay_less_one, apply("cosine", y) + decay)
    right = decay * cosine_plus_one - decay_less_one
    return (x < 0.0).select(left, right) / divisor, decay * apply("sine", y) / divisor


def _sinh(z: Number) -> Number:
    x, y = z
    return apply("sinh", x) * apply("cosine", y), apply("cosh", x) * apply("sine", y)


def _cosh(z: Number) -> Number:
    x, y = z
    return apply("cosh", x) * apply("cosine", y), apply("sinh", x) * apply("sine", y)


def _tanh(z: Number) -> Number:
    x, y = z
    sinh, cosine = apply("sinh", x), apply("cosine", y)
    divisor = sinh * sinh + cosine * cosine
    return sinh * apply("cosh", x) / divisor, apply("sine", y) * cosine / divisor


def _roots_at_branch_points(z: Number) -> tuple[Number, Number]:
    """sqrt(1 - z) and sqrt(1 + z), from which Kahan's formulas get the arcsine and arccosine without cancelling."""
    x, y = z
    return _moderate_sqrt((1.0 - x, -y)), _moderate_sqrt((x + 1.0, y))


def _asin(z: Number) -> Number:
    below, above = _roots_at_branch_points(z)
    return apply("atan2", z[0], multiply(below, above)[0]), apply("asinh", multiply(_conjugate(below), above)[1])


def _acos(z: Number) -> Number:
    below, above = _roots_at_branch_points(z)
    return apply("atan2", below[0], above[0]) * 2.0, apply("asinh", multiply(_conjugate(above), below)[1])


def _acosh(z: Number) -> Number:
    real, imag = _acos(z)
    return abs(imag), real.intrinsic("copysign", z[1])


def _atanh(z: Number) -> Number:
    size, y = abs(z[0]), z[1]
    gap = 1.0 - size
    real = apply("log-plus-one", size * 4.0 / (gap * gap + y * y)) * 0.25
    return real.intrinsic("copysign", z[0]), apply("atan2", y * 2.0, gap * (size + 1.0) - y * y) * 0.5


def _turned(function: Function) -> Function:
    """-i f(iz) of an odd function, such as sin from sinh: both the argument and the result swap their parts."""
    return lambda z: function(z[::-1])[::-1]


_atan = _guarded("catan", _turned(_atanh), _is_moderate)


def _atan2(y: Number, x: Number) -> Number:
    """-i log((x + iy) / sqrt(x² + y²)), as some quarter turns and the arctangent of the smaller over the larger."""
    is_steep = _larger_part(y) > _larger_part(x)
    larger = _select(is_steep, y, x)
    ratio = _divide(_select(is_steep, x, y), larger)
    real, imag = _atan(ratio)
    # This is one root of x² + y². If it is not the principal one, the angle is half a turn away.
    root = multiply(larger, _sqrt(each(Val.__add__, _one(x), multiply(ratio, ratio))))
    is_opposite = (root[0] < 0.0) | (root[0].equals(0.0) & (root[1] < 0.0))
    flat = is_opposite.select(real - real.like(math.pi).intrinsic("copysign", real), real)
    steep = is_opposite.select(real.like(-math.pi / 2), math.pi / 2) - real
    return _select(is_steep, (steep, -imag), (flat, imag))


def _whole_power(z: Number, exponent: Val) -> Number:
    count, result = abs(exponent).cast("fptosi", "i32"), _one(z)
    for bit in range(_MOST_FACTORS.bit_length()):
        result, z = _select((count & 1 << bit).differs(0), multiply(result, z), result), multiply(z, z)
    return _where_needed(exponent < 0.0, lambda: _divide(_one(z), result), result)


def _power(z: Number, w: Number) -> Number:
    def times(x: Val, y: Val) -> Val:
        """A factor of zero wins over infinity and NaN, which settles the powers of 0, 1 and infinity."""
        product = x * y
        return (product.is_nan() & (x.equals(0.0) | y.equals(0.0))).select(0.0, product)

    log = _log(z)
    real, imag = times(w[0], log[0]) - times(w[1], log[1]), times(w[0], log[1]) + times(w[1], log[0])
    # No partial product overflows where the result is this far from doing so.
    is_whole = w[1].equals(0.0) & w[0].equals(w[0].intrinsic("rint"))
    is_product = is_whole & (abs(w[0]) < _MOST_FACTORS) & (abs(real) < 700.0)
    return _where_needed(is_product, lambda: _whole_power(z, is_product.select(w[0], 0.0)), exponential((real, imag)))


def _in_doubles(function: Function) -> Function:
    def compute(*operands: Number) -> Number:
        parts = aligned(*(part.resize("double") for operand in operands for part in operand))
        results = function(*zip(parts[::2], parts[1::2], strict=True))
        return tuple(part.resize(operands[0][0].scalar) for part in results)

    return compute


_OF_DOUBLES: dict[str, Function] = {
    "acos": _guarded("cacos", _acos, _is_moderate),
    "acosh": _guarded("cacosh", _acosh, _is_moderate),
    "asin": _guarded("casin", _asin, _is_moderate),
    "asinh": _guarded("casinh", _turned(_asin), _is_moderate),
    "atan": _atan,
    "atan2": _atan2,
    "atanh": _guarded("catanh", _atanh, _is_moderate),
    "cosh": _guarded("ccosh", _cosh, _grows_moderately),
    "cosine": _guarded("ccos", lambda z: _cosh((-z[1], z[0])), lambda z: _grows_moderately(z[::-1])),
    "divide": _divide,
    "exp2": _exp2,
    "exponential-minus-one": _expm1,
    "log": _log,
    "log-plus-one": _log1p,
    "log2": _log2,
    "logistic": _logistic,
    "power": _power,
    "rsqrt": lambda z: _divide(_one(z), _sqrt(z)),
    "sign": _sign,
    "sine": _guarded("csin", _turned(_sinh), lambda z: _grows_moderately(z[::-1])),
    "sinh": _guarded("csinh", _sinh, _grows_moderately),
    "sqrt": _sqrt,
    "tan": _guarded("ctan", _turned(_tanh), lambda z: _grows_moderately(z[::-1])),
    "tanh": _guarded("ctanh", _tanh, _grows_moderately),
}
FUNCTIONS: dict[str, Function] = {
    **{opcode: _in_doubles(function) for opcode, function in _OF_DOUBLES.items()},
    "abs": magnitude,
    "exponential": lambda z: exponential(tuple(aligned(*z))),
    "multiply": multiply,
}
