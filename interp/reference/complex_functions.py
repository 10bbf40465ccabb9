"""The complex functions that NumPy lacks, or gets wrong at their edges. They take and give c128 unless they say so.

Infinities and branch cuts follow Annex G of the C standard, as NumPy's own functions do.
"""

import math
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.fused import exact_product, exact_sum

_MOST_FACTORS = 100  # a whole power below this is a product, and so is exact where it can be


def make_complex(real: Array, imag: Array) -> Array:
    """Join the parts, of either precision. `real + 1j * imag` would turn an infinite part into NaN."""
    real, imag = np.asarray(real), np.asarray(imag)
    result = np.empty_like(real if real.shape == imag.shape else real + imag, np.result_type(real, np.complex64))
    result.real, result.imag = real, imag
    return result


def multiply(z: Array, w: Array) -> Array:
    """In either precision. NumPy's own fuses a product into the sum on some processors."""
    return make_complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)


def _larger_part(z: Array) -> Any:
    return np.maximum(np.abs(z.real), np.abs(z.imag))


def _safe_scale(z: Array) -> Array:
    """A power of two that takes a number away from the ends of the range."""
    size = _larger_part(z)
    return np.where(size > 2.0**1000, 0.25, np.where(size < 2.0**-500, 2.0**500, 1.0))


def _scaled(z: Array, factor: Any) -> Array:
    return make_complex(z.real * factor, z.imag * factor)


def _smith_quotient(z: Array, w: Array) -> Array:
    """Divide through by the divisor's larger part, so that nothing is squared."""
    is_flat = np.abs(w.real) >= np.abs(w.imag)
    larger, smaller = np.where(is_flat, w.real, w.imag), np.where(is_flat, w.imag, w.real)
    ratio = smaller / larger
    underflows = (np.abs(ratio) < 2.0**-1022) & (smaller != 0)
    a, b = z.real, z.imag
    small_a, small_b = (np.where(underflows, part / larger * smaller, part * ratio) for part in (a, b))
    divisor = larger + smaller * ratio
    real, imag = np.where(is_flat, a + small_b, small_a + b), np.where(is_flat, b - small_a, small_b - a)
    return make_complex(real / divisor, imag / divisor)


def _direction(z: Array) -> Array:
    """1 for each infinite part and 0 for any other, with its sign."""
    return make_complex(np.copysign(np.isinf(z.real), z.real), np.copysign(np.isinf(z.imag), z.imag))


def divide(z: Array, w: Array) -> Array:
    above, below = _safe_scale(z), _safe_scale(w)
    quotient = _scaled(_smith_quotient(_scaled(z, above), _scaled(w, below)), below / above)
    is_lost = np.isnan(quotient.real) & np.isnan(quotient.imag)
    if not is_lost.any():
        return quotient
    cases = [w == 0, np.isinf(z) & np.isfinite(w), np.isfinite(z) & np.isinf(w)]
    limits = [
        _scaled(z, np.copysign(np.inf, w.real)),
        _scaled(multiply(_direction(z), np.conj(w)), np.inf),
        _scaled(multiply(_scaled(z, above), np.conj(_direction(w))), 0.0),
    ]
    for case, limit in zip(cases, limits, strict=True):
        quotient = np.where(is_lost & case, limit, quotient)
    return quotient


def _reciprocal(z: Array) -> Array:
    return divide(np.ones((), np.complex128), z)


def rsqrt(z: Array) -> Array:
    return _reciprocal(np.sqrt(z))


def sign(z: Array) -> Array:
    scaled = _scaled(z, _safe_scale(z))
    size = np.hypot(scaled.real, scaled.imag)
    return np.where(size == 0, z, make_complex(scaled.real / size, scaled.imag / size))


def _compensated_sum(total: Array, *terms: Array) -> Array:
    """As accurate as a sum in twice the precision."""
    errors = np.zeros_like(total)
    for term in terms:
        total, error = exact_sum(total, term)
        errors = errors + error
    return np.asarray(total + errors)


def log1p(z: Array) -> Array:
    # |1 + z|² - 1 is 2x + x² + y², which cancels all along a circle through 0. Left of -1/2, 1 + x is exact.
    x, y = z.real, z.imag
    (x_square, x_error), (y_square, y_error) = exact_product(x, x), exact_product(y, y)
    excess = _compensated_sum(2 * x, y_square, x_square, y_error, x_error)
    plain = np.log(make_complex(1 + x, y))
    return make_complex(np.where((x > -0.5) & (_larger_part(z) < 2), np.log1p(excess) / 2, plain.real), plain.imag)


def exp2(z: Array) -> Array:
    """A real argument keeps the real function's exact powers of two."""
    result: Array = np.exp(_scaled(z, math.log(2)))
    return np.where(z.imag == 0, make_complex(np.exp2(z.real), z.imag), result)


def log2(z: Array) -> Array:
    log = np.log(z)
    return make_complex(np.where(z.imag == 0, np.log2(np.abs(z.real)), log.real / math.log(2)), log.imag / math.log(2))


def expm1(z: Array) -> Array:
    # NumPy's is accurate at the roots, all on the imaginary axis, but only exp knows the huge and infinite cases.
    return np.where((np.abs(z.real) < 1) & np.isfinite(z.imag), np.expm1(z), np.exp(z) - 1)


def logistic(z: Array) -> Array:
    """1 / (1 + exp(-z)), in terms that neither overflow nor cancel at the poles."""
    x, y = z.real, np.where(np.isinf(z.real) & ~np.isfinite(z.imag), 0.0, z.imag)
    decay, decay_less_one = np.exp(-np.abs(x)), np.expm1(-np.abs(x))
    cosine_plus_one = 2 * np.cos(y / 2) ** 2
    divisor = decay_less_one**2 + 2 * decay * cosine_plus_one
    left = decay * np.where(x > -1, cosine_plus_one + decay_less_one, np.cos(y) + decay)
    right = decay * cosine_plus_one - decay_less_one
    return make_complex(np.where(x < 0, left, right) / divisor, decay * np.sin(y) / divisor)


def atan2(y: Array, x: Array) -> Array:
    """-i log((x + iy) / sqrt(x² + y²)), as some quarter turns and the arctangent of the smaller over the larger."""
    is_steep = _larger_part(y) > _larger_part(x)
    larger = np.where(is_steep, y, x)
    ratio = divide(np.where(is_steep, x, y), larger)
    angle = np.arctan(ratio)
    # This is one root of x² + y². If it is not the principal one, the angle is half a turn away.
    root = multiply(larger, np.sqrt(1 + multiply(ratio, ratio)))
    is_opposite = (root.real < 0) | ((root.real == 0) & (root.imag < 0))
    flat = np.where(is_opposite, angle.real + np.copysign(math.pi, -angle.real), angle.real)
    steep = np.where(is_opposite, -math.pi / 2, math.pi / 2) - angle.real
    return make_complex(np.where(is_steep, steep, flat), np.where(is_steep, -angle.imag, angle.imag))


def _whole_power(z: Array, exponent: Array) -> Array:
    count, result = np.abs(exponent).astype(np.int64), np.ones((), np.complex128)
    for bit in range(int(count.max()).bit_length()):
        result, z = np.where(count >> bit & 1, multiply(result, z), result), multiply(z, z)
    return np.where(exponent < 0, _reciprocal(result), result)


def power(z: Array, w: Array) -> Array:
    def times(x: Array, y: Array) -> Array:
        """A factor of zero wins over infinity and NaN, which settles the powers of 0, 1 and infinity."""
        product = x * y
        return np.where(np.isnan(product) & ((x == 0) | (y == 0)), 0.0, product)

    log = np.log(z)
    real = times(w.real, log.real) - times(w.imag, log.imag)
    imag = times(w.real, log.imag) + times(w.imag, log.real)
    result: Array = np.exp(make_complex(real, imag))
    # No partial product overflows where the result is this far from doing so.
    is_product = (w.imag == 0) & (w.real == np.rint(w.real)) & (np.abs(w.real) < _MOST_FACTORS) & (np.abs(real) < 700)
    if is_product.any():
        result = np.where(is_product, _whole_power(z, np.where(is_product, w.real, 0)), result)
    return result
