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
# Magnitudes fall into bands where so many powers of two in a row are missing, and so large a share lies below.
_GAP_BINADES, _LEAST_SHARE_BELOW = 6, 0.01
_LEAST_EXPONENT = -1074

Sides = tuple[str, str]  # who gave the value that is judged, and who gave the one that it is held against


class Difference(NamedTuple):
    excess: float  # of the worst element, over what is allowed
    description: str  # the rest of a sentence about the array


class Bands(NamedTuple):
    """The elements of an array by size, so that a mask's -1e9 says nothing about the scores beside it."""

    edges: Array  # the magnitudes that lie between two bands
    sizes: Array  # the median magnitude in each

    @classmethod
    def of(cls, magnitudes: Array) -> "Bands":
        """Zeros belong to the lowest band."""
        found = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        if not found.size:
            return cls(np.zeros(0), np.zeros(1))
        counts = np.bincount(np.frexp(found)[1] - _LEAST_EXPONENT)
        taken = np.flatnonzero(counts)
        is_edge = (np.diff(taken) > _GAP_BINADES) & (np.cumsum(counts[taken])[:-1] >= _LEAST_SHARE_BELOW * found.size)
        edges = np.ldexp(1.0, (taken[:-1] + taken[1:])[is_edge] // 2 + _LEAST_EXPONENT)
        band = np.searchsorted(edges, found)
        sizes = [np.quantile(found[band == each], 0.5, method="higher") for each in range(len(edges) + 1)]
        if (magnitudes == 0).any() and np.ptp(found[band == 0]) == 0 and sizes[0] > 1:  # a mask, and zeros
            return cls(np.r_[1.0, edges], np.r_[1.0, sizes])
        return cls(edges, np.array(sizes))

    def numbers(self, magnitudes: Array) -> Array:
        return np.asarray(np.searchsorted(self.edges, magnitudes))


def magnitudes_of(array: Array) -> Array:
    """Flat, and in f64."""
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(widened(array).astype(np.result_type(widened(array), float)))).reshape(-1)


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


def difference(
    got: Array, wanted: Array, rtol: float | None = None, atol: float | None = None, sides: Sides | None = None
) -> Difference | None:
    """None if |got - wanted| <= atol + rtol |wanted|, where NaN matches NaN.

    If one tolerance is given the other is 0. With neither, rtol goes by the element type, and atol is that share of
    the median magnitude in the element's band, since a sum that cancels is only as exact as its terms.
    """
    if got.shape != wanted.shape:
        return Difference(np.inf, f"is {_contrast(shape_text(got), shape_text(wanted), sides)}")
    if rtol is None and atol is None:
        return difference_by_share(got, wanted, default_tolerance(element_type_of(got.dtype)), sides)
    return _difference(got, wanted, rtol or 0.0, atol or 0.0, sides)


def difference_by_share(got: Array, wanted: Array, share: float, sides: Sides | None = None) -> Difference | None:
    """As `difference` does by default, but with this rtol."""
    if not (found := _difference(got, wanted, share, 0.0, sides)) or not share:
        return found
    magnitudes = magnitudes_of(wanted)
    bands = Bands.of(magnitudes)
    return _difference(got, wanted, share, share * bands.sizes[bands.numbers(magnitudes)], sides)


def _difference(got: Array, wanted: Array, rtol: float, atol: float | Array, sides: Sides | None) -> Difference | None:
    got, wanted, dims = got.reshape(-1), wanted.reshape(-1), got.shape
    if got.dtype == wanted.dtype and got.tobytes() == wanted.tobytes():
        return None
    with np.errstate(all="ignore"):
        magnitudes = magnitudes_of(wanted)
        error, allowed = absolute_errors(got, wanted), atol + rtol * magnitudes
        wrong = (error > 0) & ~(np.isfinite(magnitudes) & (error <= allowed))
        if not wrong.any():
            return None
        excess = np.where(wrong, np.nan_to_num(error - allowed, nan=np.inf, posinf=np.inf), -1.0)
    worst = int(np.argmax(excess))
    place = f" at {[int(each) for each in np.unravel_index(worst, dims)]}" if dims else ""
    values = _contrast(number_text(got[worst]), number_text(wanted[worst]), sides)
    return Difference(
        float(excess[worst]),
        f"differs in {int(wrong.sum()):,} of {counted(wrong.size, 'element')}; the worst{place} is {values} "
        f"(rtol {rtol:g}, atol {np.broadcast_to(atol, wrong.shape)[worst]:.3g})",
    )


def _contrast(got: str, wanted: str, sides: Sides | None) -> str:
    return f"{got} from {sides[0]}, but {wanted} from {sides[1]}" if sides else f"{got}, but {wanted} is expected"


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
