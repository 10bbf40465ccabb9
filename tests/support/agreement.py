"""How tests hold one array against another.

These are stricter than the product's comparison, since they tell the zeros apart, and they do not share its code,
which they also test.
"""

import numpy as np

from hlotool.interp.base.values import element_type_of, flatten
from hlotool.interp.reference.numbers import doubles, widen


def _is_inexact(array):
    type = element_type_of(array.dtype)
    return type.is_float or type.is_complex


def _parts(array):
    return np.stack([doubles(array).real, doubles(array).imag])


def _identical(x, y):
    return (np.isnan(x) & np.isnan(y)) | ((x == y) & (np.signbit(x) == np.signbit(y)))


def _last_place(y, kind):
    return np.maximum(np.abs(y), 2.0 ** (1 - kind.bias)) * 2.0**-kind.mantissa_bits


def agreeing_elements(got, wanted, ulps=0):
    """Where real and imaginary parts are each within `ulps`. Any NaN matches any other, and zeros keep their signs."""
    if not _is_inexact(got):
        return np.asarray(widen(got) == widen(wanted))
    with np.errstate(all="ignore"):
        x, y, kind = _parts(got), _parts(wanted), element_type_of(got.dtype).format
        good = _identical(x, y)
        if ulps:
            # Next to the largest number, a unit in the last place is the way to infinity.
            x, y = (np.clip(each, -kind.largest, kind.largest) for each in (x, y))
            good |= (np.abs(x - y) <= ulps * _last_place(y, kind)) & ((x != 0) | (y != 0))
        return good.all(0)


def has_stated_value(got, wanted, ulps):
    """Whether an array has a value worked out by other means. A stated zero or infinity must be met exactly."""
    if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
        return False
    good = agreeing_elements(got, wanted)
    if _is_inexact(got):
        with np.errstate(all="ignore"):
            x, y, kind = doubles(got), doubles(wanted), element_type_of(got.dtype).format
            good = good | (np.isfinite(y) & (y != 0) & (np.abs(x - y) < ulps * _last_place(y, kind)))
    return bool(good.all())


def assert_same(got, wanted, tolerance=0.0):
    """Two results have the same arrays. `tolerance` is for floats, and is both relative and absolute."""
    for ours, theirs in zip(flatten(got), flatten(wanted), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if tolerance and element_type_of(ours.dtype).is_float:
            np.testing.assert_allclose(doubles(ours), doubles(theirs), rtol=tolerance, atol=tolerance)
        else:
            assert agreeing_elements(ours, theirs).all(), f"{ours} is not {theirs}"
