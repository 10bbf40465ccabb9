"""Telling rounding from a fault.

A module's shadow in f64 stands for the exact result. How far the module itself is from that is its noise, and another
result that is not much farther is as right as the module's own.
"""

import time
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hlotool.interp.base.difference import absolute_errors, default_tolerance
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, Value, element_type_of
from hlotool.interp.debug.outputs import OutputComparison, Pair, magnitudes, paired
from hlotool.interp.debug.shadow import coarsest_float, is_inexact, shadow_of, with_time_limit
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
_MODEST_ULPS = 16


def run_shadow(job: Job, seconds_taken: float) -> list[Outcome]:
    shadow = shadow_of(with_time_limit(job, seconds_taken))
    return shadow.run(Program(shadow.placement, "numpy"))


class Noise:
    """How far rounding takes the `outcomes` of a job from the exact results. Nothing runs until that is asked."""

    def __init__(self, job: Job, outcomes: Sequence[Outcome], seconds_taken: float) -> None:
        self._job, self._outcomes, self._seconds = job, outcomes, seconds_taken

    @cached_property
    def exact(self) -> list[Outcome]:
        return run_shadow(self._job, self._seconds)

    @cached_property
    def _own(self) -> dict[str, list[Pair]]:
        return paired(self.exact, self._outcomes)

    @cached_property
    def _nearby(self) -> list[dict[str, list[Pair]]]:
        random, samples = np.random.default_rng(self._job.seed), []
        for _ in range(_EXTRA_SAMPLES):
            job = self._job._replace(arguments=[[_nudged(each, random) for each in own] for own in self._job.arguments])
            start, rounded = time.monotonic(), job.run(Program(job.placement, "numpy"))
            samples.append(paired(run_shadow(job, time.monotonic() - start), rounded))
        return samples

    @property
    def is_known(self) -> bool:
        """Whether the shadow has run."""
        return "exact" in vars(self)

    def exceeds_tolerance(self) -> bool:
        """Whether the job would fail a comparison with its own exact results."""
        return any(not _is_within(pairs, np.zeros(len(_QUANTILES))) for pairs in self._own.values())

    def excuse(
        self, outputs: Sequence[OutputComparison], got: Sequence[Outcome], other: Job | None = None
    ) -> list[OutputComparison]:
        """The outputs, with those that differ only by rounding marked so. `other` is the job that gave `got`."""
        doubtful = [each.output for each in outputs if each.mismatch and each.absolute_error < np.inf]
        if not doubtful or coarsest_float(self._job.placement) is ElementType.F64:
            return list(outputs)
        pairs = paired(self.exact, got)
        excused = {name for name in doubtful if self._is_noise(name, pairs[name])}
        modest = [name for name in doubtful if name not in excused and self._is_modest(pairs[name])]
        if modest and other and self._is_no_coarser(other):
            # The other module may round more often. Then it is right if its own shadow is.
            shadows = paired(self.exact, run_shadow(other, self._seconds))
            excused.update(name for name in modest if _is_within(shadows[name], _spread(self._own[name]), pairs[name]))
        return [self._excused(each, pairs[each.output]) if each.output in excused else each for each in outputs]

    def _is_noise(self, name: str, pairs: list[Pair]) -> bool:
        own = self._own[name]
        if any(map(_lacks_exact_value, own)):
            return False
        if not is_inexact(pairs[0].got):
            return 0 < _share_wrong(pairs) <= min(_SLACK * _share_wrong(own), 0.5)
        noise = _spread(own)
        if _is_within(pairs, noise):
            return True
        if own[0].got.size >= _FEW_ELEMENTS or _spread(pairs)[-1] > _scale(pairs) / 2:
            return False
        samples = [_spread(sample[name]) for sample in self._nearby if name in sample]
        return _is_within(pairs, np.max([noise, *samples], axis=0))

    def _is_modest(self, pairs: list[Pair]) -> bool:
        unit = 2.0 ** -coarsest_float(self._job.placement).format.mantissa_bits
        return is_inexact(pairs[0].got) and bool(_spread(pairs)[-1] <= _MODEST_ULPS * unit * _scale(pairs))

    def _is_no_coarser(self, other: Job) -> bool:
        ours, theirs = (coarsest_float(each.placement).format.mantissa_bits for each in (self._job, other))
        return theirs >= ours

    def _excused(self, output: OutputComparison, pairs: list[Pair]) -> OutputComparison:
        own, other = _spread(self._own[output.output])[-1], _spread(pairs)[-1]
        reason = f"differs by {output.absolute_error:.3g}, and the two are {own:.3g} and {other:.3g} from f64's result"
        return output._replace(mismatch=None, rounding=reason)


def _errors(pairs: list[Pair]) -> Array:
    """Without the elements that overflow, which both sides are known to have in common."""
    if any(pair.got.shape != pair.wanted.shape for pair in pairs):
        return np.full(1, np.inf)
    errors = np.concatenate([absolute_errors(*pair).reshape(-1) for pair in pairs])
    finite: Array = errors[np.isfinite(errors)]
    return finite if finite.size else np.zeros(1)


def _spread(pairs: list[Pair]) -> Array:
    return np.asarray(np.quantile(_errors(pairs), _QUANTILES, method="higher"))


def _scale(pairs: list[Pair]) -> float:
    return max(float(magnitudes(pair.wanted).max(initial=0.0)) for pair in pairs)


def _share_wrong(pairs: list[Pair]) -> float:
    return float(np.mean(_errors(pairs) > 0))


def _lacks_exact_value(pair: Pair) -> bool:
    """Whether the shadow has another size, or a NaN or an infinity where the module has a number."""
    if pair.got.shape != pair.wanted.shape:
        return True
    return bool((np.isfinite(doubles(pair.got)) & ~np.isfinite(doubles(pair.wanted))).any())


def _is_within(pairs: list[Pair], noise: Array, typed_like: list[Pair] | None = None) -> bool:
    """Whether errors are no larger than the noise, with the room that their type has in any comparison."""
    tolerance = default_tolerance(element_type_of((typed_like or pairs)[0].got.dtype))
    sizes = np.concatenate([magnitudes(pair.wanted) for pair in pairs])
    room = tolerance * float((sizes / max(sizes.size, 1)).sum())
    return bool((_spread(pairs) <= _SLACK * noise + room).all())


def _nudged(value: Value, random: "np.random.Generator") -> Value:
    """Floats moved by a few units in their last place, which makes every later rounding fall otherwise."""
    if isinstance(value, tuple):
        return tuple(_nudged(each, random) for each in value)
    if value is None or not is_inexact(value):
        return value
    element_type = element_type_of(value.dtype)
    steps = random.integers(-2, 3, value.shape) * 2.0**-element_type.format.mantissa_bits
    with np.errstate(all="ignore"):
        return convert(doubles(value) * (1 + steps), element_type)
