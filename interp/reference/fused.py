"""The fused multiply-add, which NumPy lacks.

A sum that is rounded to odd keeps in its last bit that it was inexact, so that a second rounding, to fewer bits, gives
what one rounding of the exact sum would (Boldo and Melquiond, 2008).
"""

import math
from fractions import Fraction

import numpy as np

from hlotool.interp.base.values import Array

# Between these sizes, neither a product nor its rounding error leaves the normal range of f64.
_LEAST_FACTOR, _GREATEST_FACTOR, _GREATEST_ADDEND = 2.0**-480, 2.0**480, 2.0**1000


def fused_multiply_add(x: Array, y: Array, z: Array) -> Array:
    """x * y + z of f32 or f64 arrays, as an f64 array that rounds rightly to their type or any narrower one."""
    is_double = x.dtype == np.float64
    x, y, z = np.broadcast_arrays(*(each.astype(np.float64, copy=False) for each in (x, y, z)))
    return _of_doubles(x, y, z) if is_double else _sum_to_odd(x * y, z)  # the product of two f32 is exact in f64


def exact_sum(x: Array, y: Array) -> tuple[Array, Array]:
    """The rounded sum and its error."""
    total = x + y
    taken = total - x
    return total, (x - (total - taken)) + (y - taken)


def exact_product(x: Array, y: Array) -> tuple[Array, Array]:
    """The rounded product of f64 arrays and its error, by Dekker's split into halves whose products are exact."""

    def halves(whole: Array) -> tuple[Array, Array]:
        spread = whole * (2.0**27 + 1)
        high = spread - (spread - whole)
        return high, whole - high

    (x_high, x_low), (y_high, y_low), product = halves(x), halves(y), x * y
    return product, x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low


def _sum_to_odd(x: Array, y: Array) -> Array:
    total, error = map(np.asarray, exact_sum(x, y))
    must_step = (np.abs(error) > 0) & (total.view(np.int64) & 1 == 0)
    return np.where(must_step, np.nextafter(total, np.copysign(np.inf, error)), total)


def _of_doubles(x: Array, y: Array, z: Array) -> Array:
    product, product_error = exact_product(x, y)
    total, sum_error = exact_sum(z, product)
    has_rounded_product = np.isfinite(x) & np.isfinite(y) & (x != 0) & (y != 0)
    result = np.where(has_rounded_product, total + _sum_to_odd(sum_error, product_error), product + z)
    result = np.where(has_rounded_product & ~np.isfinite(z), z, result)
    least, greatest = np.minimum(np.abs(x), np.abs(y)), np.maximum(np.abs(x), np.abs(y))
    is_extreme = (least < _LEAST_FACTOR) | (greatest > _GREATEST_FACTOR) | (np.abs(z) > _GREATEST_ADDEND)
    chosen = is_extreme & has_rounded_product & np.isfinite(z)
    result[chosen] = list(map(_in_fractions, x[chosen].tolist(), y[chosen].tolist(), z[chosen].tolist()))
    return result


def _in_fractions(x: float, y: float, z: float) -> float:
    exact = Fraction(x) * Fraction(y) + Fraction(z)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
