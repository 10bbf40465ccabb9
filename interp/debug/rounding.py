"""Telling rounding from a fault.

A module's shadow in f64 stands for the exact result. How far the module itself is from that is its *noise*, and another
result that is not much farther is as right as the module's own. How far the exact result moves when the inputs move
in their last place is its *sensitivity*: no way to round the computation can be held to do better than that.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from hlotool.interp.base.difference import Bands, absolute_errors, default_tolerance, magnitudes_of
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, Value, element_type_of
from hlotool.interp.debug.outputs import OutputComparison, Paired, paired
from hlotool.interp.debug.shadow import coarsest_float, is_inexact, shadow_of, with_time_limit
from hlotool.interp.debug.tiles import Pair
from hlotool.interp.reference.numbers import convert, doubles
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.types import ElementType

# Two ways to round one computation do not make errors of quite the same size.
_SLACK = 3
# Errors are compared at each of these, so that one ill-conditioned element cannot excuse a fault in the others.
_QUANTILES = (0.5, 0.9, 0.99, 1.0)
# An output with fewer elements may be near the exact one by luck, so its noise is also sampled on nearby inputs.
_FEW_ELEMENTS, _EXTRA_SAMPLES = 64, 4
# A rewrite may round more often than the module did, and then be off by so many times its sensitivity.
_MORE_ROUNDINGS = 5
# Where noise may reach this share of the values, any result would pass for rounding.
_DROWNING = 0.5

# Pairs the results under test, as `got`, with some that are laid out as the baseline's. A second module's may be given.
Pairing = Callable[[Sequence[Outcome], Sequence[Outcome] | None], Paired]


def run_shadow(job: Job, seconds_taken: float) -> list[Outcome]:
    shadow = shadow_of(with_time_limit(job, seconds_taken))
    return shadow.run(Program(shadow.placement, "numpy"))


class _Ruler:
    """Measures errors in one output. A spread has a row for each band of its exact values, with their quantiles."""

    def __init__(self, own: list[Pair]) -> None:
        self._bands = Bands.of(np.concatenate([magnitudes_of(pair.wanted) for pair in own]))
        self._room = default_tolerance(element_type_of(own[0].got.dtype)) * self._bands.sizes[:, None]

    def spread(self, pairs: list[Pair]) -> Array:
        """Without the elements that overflow, which both sides are known to have in common."""
        count = len(self._bands.sizes)
        if any(pair.got.shape != pair.wanted.shape for pair in pairs):
            return np.full((count, len(_QUANTILES)), np.inf)
        errors = np.concatenate([absolute_errors(*pair).reshape(-1) for pair in pairs])
        bands = np.concatenate([self._bands.numbers(magnitudes_of(pair.wanted)) for pair in pairs])
        rows = (errors[(bands == band) & np.isfinite(errors)] for band in range(count))
        return np.array([np.quantile(row if row.size else [0.0], _QUANTILES, method="higher") for row in rows])

    def is_within(self, pairs: list[Pair], noise: Array | float) -> bool:
        """Whether errors are no larger than the noise, with the room that their type has in any comparison."""
        return bool((self.spread(pairs) <= _SLACK * noise + self._room).all())

    def is_drowned(self, noise: Array) -> bool:
        """Whether the noise is as large as the values, in every band."""
        return bool((_SLACK * noise[:, 0] > _DROWNING * self._bands.sizes).all())

    def is_gross(self, pairs: list[Pair]) -> bool:
        """Whether an error is as large as the largest values, which no guess at the noise may excuse."""
        return bool(self.spread(pairs).max() > _DROWNING * self._bands.sizes[-1])


class Noise:
    """How far rounding takes the `outcomes` of a job from the exact results. Nothing runs until that is asked."""

    def __init__(self, job: Job, outcomes: Sequence[Outcome], seconds_taken: float) -> None:
        self._job, self._outcomes, self._seconds = job, outcomes, seconds_taken
        self._nearby: dict[ElementType | None, list[tuple[Job, list[Outcome]]]] = {}

    @cached_property
    def exact(self) -> list[Outcome]:
        return run_shadow(self._job, self._seconds)

    @cached_property
    def _own(self) -> Paired:
        return paired(self.exact, self._outcomes)

    def _neighbours(self, coarsest: ElementType | None) -> list[tuple[Job, list[Outcome]]]:
        """Jobs on nearby inputs, with their exact results. Inputs of a narrower type than `coarsest` stay."""
        if coarsest not in self._nearby:
            random, job = np.random.default_rng(self._job.seed), self._job
            jobs = [
                job._replace(arguments=[[_nudged(each, coarsest, random) for each in own] for own in job.arguments])
                for _ in range(_EXTRA_SAMPLES)
            ]
            self._nearby[coarsest] = [(each, run_shadow(each, self._seconds)) for each in jobs]
        return self._nearby[coarsest]

    @cached_property
    def _sampled_noise(self) -> list[Paired]:
        limited = [(with_time_limit(job, self._seconds), exact) for job, exact in self._neighbours(None)]
        return [paired(exact, job.run(Program(job.placement, "numpy"))) for job, exact in limited]

    def _sensitivity(self, name: str, ruler: _Ruler, coarsest: ElementType | None) -> Array:
        """The median over the samples, as one of them may have crossed a jump."""
        samples = (paired(self.exact, exact) for _, exact in self._neighbours(coarsest))
        return np.asarray(np.median([ruler.spread(sample[name]) for sample in samples], axis=0))

    @property
    def is_known(self) -> bool:
        """Whether the shadow has run."""
        return "exact" in vars(self)

    def exceeds_tolerance(self) -> bool:
        """Whether the job would fail a comparison with its own exact results."""
        return any(not _Ruler(pairs).is_within(pairs, 0.0) for pairs in self._own.values())

    def excuse(
        self, outputs: Sequence[OutputComparison], pairing: Pairing, other: Job | None = None
    ) -> list[OutputComparison]:
        """The outputs, with those that differ only by rounding marked so. `other` is the second module's job."""
        doubtful = [each.output for each in outputs if each.mismatch and each.absolute_error < np.inf]
        if not doubtful:
            return list(outputs)
        pairs = pairing(self.exact, None)
        doubtful = [name for name in doubtful if not any(map(_lacks_exact_value, self._own[name]))]
        excused = {name for name in doubtful if self._is_noise(name, pairs[name])}
        rest = [name for name in doubtful if name not in excused and is_inexact(pairs[name][0].got)]
        if rest and other is None:
            # An engine may sum in another order, but has no reason to round inputs that are narrow already.
            excused.update(name for name in rest if self._is_modest(name, pairs[name], ElementType.F32, 1))
        elif other and self._is_no_coarser(other):
            # The other module may round more often. Then it is right if its own shadow is.
            modest = [name for name in rest if self._is_modest(name, pairs[name], None, _MORE_ROUNDINGS)]
            shadows = pairing(self.exact, run_shadow(other, self._seconds)) if modest else {}
            excused.update(name for name in modest if self._shadows_agree(name, shadows[name]))
        return [self._excused(each, pairs[each.output]) if each.output in excused else each for each in outputs]

    def _is_noise(self, name: str, pairs: list[Pair]) -> bool:
        own = self._own[name]
        if not is_inexact(pairs[0].got):
            return 0 < _share_wrong(pairs) <= min(_SLACK * _share_wrong(own), _DROWNING)
        ruler = _Ruler(own)
        noise = ruler.spread(own)
        if ruler.is_within(pairs, noise):
            return True
        if own[0].got.size >= _FEW_ELEMENTS or ruler.is_gross(pairs):
            return False
        samples = [ruler.spread(sample[name]) for sample in self._sampled_noise if name in sample]
        return ruler.is_within(pairs, np.max([noise, *samples], axis=0))

    def _is_modest(self, name: str, pairs: list[Pair], coarsest: ElementType | None, times: int) -> bool:
        ruler = _Ruler(self._own[name])
        if ruler.is_gross(pairs):
            return False
        allowed = np.maximum(ruler.spread(self._own[name]), self._sensitivity(name, ruler, coarsest))
        return ruler.is_within(pairs, times * allowed)

    def _shadows_agree(self, name: str, shadows: list[Pair]) -> bool:
        ruler = _Ruler(self._own[name])
        is_own_shadow = coarsest_float(self._job.placement) is ElementType.F64
        return ruler.is_within(
            shadows, self._sensitivity(name, ruler, None) if is_own_shadow else ruler.spread(self._own[name])
        )

    def _is_no_coarser(self, other: Job) -> bool:
        ours, theirs = (coarsest_float(each.placement).format.mantissa_bits for each in (self._job, other))
        return theirs >= ours

    def _excused(self, output: OutputComparison, pairs: list[Pair]) -> OutputComparison:
        own = self._own[output.output]
        ruler = _Ruler(own)
        noise, other = ruler.spread(own), ruler.spread(pairs).max()
        distances = f"{noise.max():.3g} and {other:.3g} from f64's result"
        output = output._replace(
            mismatch=None, rounding=f"differs by {output.absolute_error:.3g}, and the two are {distances}"
        )
        is_drowned = is_inexact(own[0].got) and ruler.is_drowned(noise)
        return output._replace(unproved="has noise from rounding as large as its values") if is_drowned else output


def _share_wrong(pairs: list[Pair]) -> float:
    errors = np.concatenate([absolute_errors(*pair).reshape(-1) for pair in pairs])
    return float(np.mean(errors > 0))


def _lacks_exact_value(pair: Pair) -> bool:
    """Whether the shadow has another size, or a NaN or an infinity where the module has a number."""
    if pair.got.shape != pair.wanted.shape:
        return True
    return bool((np.isfinite(doubles(pair.got)) & ~np.isfinite(doubles(pair.wanted))).any())


def _nudged(value: Value, coarsest: ElementType | None, random: "np.random.Generator") -> Value:
    """Floats moved by a few units in their last place, which makes every later rounding fall otherwise."""
    if isinstance(value, tuple):
        return tuple(_nudged(each, coarsest, random) for each in value)
    if value is None or not is_inexact(value):
        return value
    element_type = element_type_of(value.dtype)
    bits = element_type.format.mantissa_bits
    if coarsest and bits < coarsest.format.mantissa_bits:
        return value
    with np.errstate(all="ignore"):
        return convert(doubles(value) * (1 + random.integers(-2, 3, value.shape) * 2.0**-bits), element_type)
