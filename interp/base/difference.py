"""Whether two arrays agree, and by how much they do not. Every comparison of results comes here."""

from typing import NamedTuple

import numpy as np

from hlotool.interp.base.arguments import widened
from hlotool.interp.base.results import number_text, shape_text
from hlotool.interp.base.values import Array, element_type_of
from hlotool.ir.types import ElementType
from hlotool.ir.wording import counted

# Room for sums in another order. Any other type must match exactly.
_TOLERANCES = {ElementType.F64: 1e-10, ElementType.F32: 1e-4, ElementType.F16: 2e-3, ElementType.BF16: 2e-2}
# An outlier is so many times larger than all of the smallest tenth. Normal values span about 30 from there.
_SMALL_SHARE, _OUTLIER_FACTOR = 0.1, 1e4


class Difference(NamedTuple):
    excess: float  # of the worst element, over what is allowed
    description: str  # the rest of a sentence about the array


def default_tolerance(element_type: ElementType) -> float:
    return _TOLERANCES.get(element_type.component, 0.0)


def typical_magnitude(*arrays: Array) -> float:
    """The mean magnitude of the finite elements that are not zero, without outliers such as a mask's -1e9."""
    magnitudes = np.concatenate([np.abs(widened(each).astype(complex)).reshape(-1) for each in arrays])
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if not magnitudes.size:
        return 0.0
    with np.errstate(all="ignore"):
        usual = magnitudes[magnitudes <= np.quantile(magnitudes, _SMALL_SHARE, method="lower") * _OUTLIER_FACTOR]
    return float((usual / usual.size).sum())


def difference(got: Array, wanted: Array, rtol: float | None = None, atol: float | None = None) -> Difference | None:
    """None if |got - wanted| <= atol + rtol |wanted|, where NaN matches NaN.
    If one tolerance is given the other is 0. With neither, rtol goes by the element type,
    and atol is that share of the mean finite magnitude, since a sum that cancels is only as exact as its terms.
    """
    if got.shape != wanted.shape:
        return Difference(np.inf, f"is {shape_text(got)}, but {shape_text(wanted)} is expected")
    got, wanted, dims = got.reshape(-1), wanted.reshape(-1), got.shape
    with np.errstate(all="ignore"):
        theirs = widened(wanted)
        finite = np.isfinite(theirs)
        magnitudes = np.abs(theirs.astype(np.result_type(theirs, float)))
        if rtol is None and atol is None:
            rtol = default_tolerance(element_type_of(got.dtype))
            atol = rtol * float((magnitudes[finite] / finite.sum()).sum())
        rtol, atol = rtol or 0.0, atol or 0.0
        error, allowed = absolute_errors(got, wanted), atol + rtol * magnitudes
        wrong = (error > 0) & ~(finite & (error <= allowed))
        if not wrong.any():
            return None
        excess = np.where(wrong, np.nan_to_num(error - allowed, nan=np.inf, posinf=np.inf), -1.0)
    worst = int(np.argmax(excess))
    place = f" at {[int(each) for each in np.unravel_index(worst, dims)]}" if dims else ""
    return Difference(
        float(excess[worst]),
        f"differs in {int(wrong.sum()):,} of {counted(wrong.size, 'element')}; the worst{place} is "
        f"{number_text(got[worst])}, but {number_text(wanted[worst])} is expected (rtol {rtol:g}, atol {atol:.3g})",
    )


def absolute_errors(got: Array, wanted: Array) -> Array:
    """0 where both are the same NaN or infinity, and infinite where only one is."""
    with np.errstate(all="ignore"):
        ours, theirs = widened(got), widened(wanted)
        distance = np.abs(ours.astype(np.result_type(ours, theirs, float)) - theirs)
        if ours.dtype.kind in "iu" and theirs.dtype.kind in "iu":
            # Doubles cannot tell large integers apart, but unequal integers are at least 1 apart.
            distance = np.maximum(distance, ours != theirs)
        same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
        return np.where(same, 0.0, np.where(np.isnan(distance), np.inf, distance))
