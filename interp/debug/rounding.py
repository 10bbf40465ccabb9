"""Telling rounding from a fault.

A module's shadow in f64 stands for the exact result. How far the module itself is from that is its *noise*, and another
result that is not much farther is as right as the module's own. The module may be nearer by luck, or by summing with
more care than others need to. So the noise is also sampled, with `jitter`, before anything is called a fault.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from hlotool.interp.base.difference import Bands, absolute_errors, default_tolerance, magnitudes_of
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, element_type_of
from hlotool.interp.debug.jitter import jittered, with_moved_inputs
from hlotool.interp.debug.outputs import OutputComparison, Paired
from hlotool.interp.debug.shadow import coarsest_float, is_inexact, shadow_of, with_time_limit
from hlotool.interp.debug.tiles import Pair
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.types import ElementType

# Two ways to round one computation do not make errors of quite the same size.
_SLACK = 3
# Errors are compared at each of these, so that one ill-conditioned element cannot excuse a fault in the others.
_QUANTILES = (0.5, 0.9, 0.99, 1.0)
# An error is not rounding if it is so many times the noise of its own element, however noisy the others are.
_FAR_BEYOND = 1000
# The second count is for an element that a few samples leave still: it may lie on a step that they all fell short of.
_SAMPLES, _MORE_SAMPLES = 4, 24
_MOVABLE_SHARE = 0.9  # of the integers that differ; a few of very many are missed by every sample
# Where noise may reach this share of the values, any result would pass for rounding.
_DROWNING = 0.5
# A difference within the tolerance is looked into if half the elements are off by so many units in the last place.
_TELLING_ULPS = 16

# Pairs the results under test, as `got`, with some that are laid out as the baseline's. A second module's may be given.
Pairing = Callable[[Sequence[Outcome], Sequence[Outcome] | None], Paired]


def run_shadow(job: Job, seconds_taken: float) -> list[Outcome]:
    shadow = shadow_of(with_time_limit(job, seconds_taken))
    return shadow.run(Program(shadow.placement, "numpy"))


class _Output:
    """One output's exact values on all devices, flat, and how far from them the results under test are."""

    def __init__(self, pairs: list[Pair], tolerance: float | None = None) -> None:
        self.is_inexact = is_inexact(pairs[0].got)
        self._exact = [pair.wanted for pair in pairs]
        self.errors = self.errors_of([pair.got for pair in pairs])
        magnitudes = np.concatenate(list(map(magnitudes_of, self._exact)))
        self._bands = Bands.of(magnitudes)
        self._band = self._bands.numbers(magnitudes)
        share = default_tolerance(element_type_of(pairs[0].got.dtype)) if tolerance is None else tolerance
        self._room = share * self._bands.sizes
        self._own_room = share * np.nan_to_num(magnitudes, posinf=0.0) + self._room[self._band]

    def errors_of(self, arrays: Sequence[Array]) -> Array:
        """Infinite where sizes differ."""
        pairs = zip(arrays, self._exact, strict=True)
        errors = [
            absolute_errors(*pair) if pair[0].shape == pair[1].shape else np.full(pair[1].shape, np.inf)
            for pair in pairs
        ]
        return np.concatenate([each.reshape(-1) for each in errors])

    def spread(self, errors: Array) -> Array:
        """For each band of the values, the quantiles. Elements that overflow are known to do so on both sides."""
        rows = (errors[(self._band == band) & np.isfinite(errors)] for band in range(len(self._room)))
        return np.array([np.quantile(row if row.size else [0.0], _QUANTILES, method="higher") for row in rows])

    def is_within(self, errors: Array, noise: Array | float) -> bool:
        """Whether errors are no larger than a spread of noise, with the room that their type has in any comparison."""
        return bool((self.spread(errors) <= _SLACK * noise + self._room[:, None]).all())

    def is_far_beyond(self, noises: Sequence[Array]) -> bool:
        """Whether any one element is."""
        with np.errstate(all="ignore"):
            return bool((self.errors > _FAR_BEYOND * np.max(noises, axis=0) + self._own_room).any())

    def is_drowned(self, noise: Array) -> bool:
        """Whether a spread of noise is as large as the values, in every band."""
        return bool((_SLACK * noise[:, 0] > _DROWNING * self._bands.sizes).all())


class Noise:
    """How far rounding takes the `outcomes` of a job from the exact results. Nothing runs until that is asked."""

    def __init__(self, job: Job, outcomes: Sequence[Outcome], seconds_taken: float) -> None:
        self.job, self.outcomes, self.seconds = job, outcomes, seconds_taken
        self._random = np.random.default_rng(job.seed)
        self._samples: dict[bool, list[list[Outcome]]] = {False: [], True: []}
        self.is_large = False  # whether it has proved larger than the tolerance

    @cached_property
    def exact(self) -> list[Outcome]:
        return run_shadow(self.job, self.seconds)

    def sampled(self, count: int, moves_inputs: bool) -> list[list[Outcome]]:
        samples = self._samples[moves_inputs]
        if len(samples) < count:
            shadow = jittered(with_time_limit(self.job, self.seconds), self._random)
            program = Program(shadow.placement, "numpy", threads=1)
            while len(samples) < count:
                job = with_moved_inputs(self.job, shadow, self._random) if moves_inputs else shadow
                samples.append(job.run(program))
        return samples[:count]

    def excuse(
        self, outputs: Sequence[OutputComparison], pairing: Pairing, other: Job | None = None
    ) -> list[OutputComparison]:
        """The outputs, with those that differ only by rounding marked so. `other` is the second module's job."""
        doubtful = [each for each in outputs if each.mismatch and each.absolute_error < np.inf]
        judge = _Judge(self, pairing, other)
        excused = {each.output: judge.excused(each) for each in doubtful}
        return [excused.get(each.output) or each for each in outputs]

    def question(self, outputs: Sequence[OutputComparison], pairing: Pairing, other: Job) -> list[OutputComparison]:
        """The outputs, with those marked that agree, but by a tolerance that hides more than rounding."""
        pairs, judge = pairing(self.outcomes, None), _Judge(self, pairing, other)
        reason = "is within the tolerance, but differs by more than rounding explains"

        def is_suspect(output: OutputComparison) -> bool:
            got = pairs[output.output][0].got
            if output.verdict != "agrees" or not output.absolute_error or not is_inexact(got):
                return False
            bound = _TELLING_ULPS * 2.0 ** -element_type_of(got.dtype).format.mantissa_bits
            shares = [
                np.mean(absolute_errors(*each).reshape(-1) > bound * magnitudes_of(each.wanted))
                for each in pairs[output.output]
                if each.got.size
            ]
            return bool(np.mean(shares) > 0.5) and not judge.excused(output, bound)

        return [each._replace(unproved=reason) if is_suspect(each) else each for each in outputs]


class _Judge:
    """Of the outputs of one comparison."""

    def __init__(self, noise: Noise, pairing: Pairing, other: Job | None) -> None:
        self._noise, self._pairing, self._other = noise, pairing, other
        self._paired: dict[int, Paired] = {}

    def _arrays(self, outcomes: Sequence[Outcome], name: str) -> list[Array]:
        """Cut as the results under test are."""
        if id(outcomes) not in self._paired:
            self._paired[id(outcomes)] = self._pairing(outcomes, None)
        return [pair.wanted for pair in self._paired[id(outcomes)][name]]

    @cached_property
    def _exact(self) -> Paired:
        return self._pairing(self._noise.exact, None)

    @cached_property
    def _shadows(self) -> Paired:
        assert self._other
        return self._pairing(self._noise.exact, run_shadow(self._other, self._noise.seconds))

    def excused(self, compared: OutputComparison, tolerance: float | None = None) -> OutputComparison | None:
        name, noise = compared.output, self._noise
        output = _Output(self._exact[name], tolerance)
        owns = self._arrays(noise.outcomes, name)
        own = output.errors_of(owns)
        if (np.isinf(own) & np.isfinite(np.concatenate(list(map(magnitudes_of, owns))))).any():
            return None  # the shadow has another size, or no number where the module has one

        def sampled(count: int) -> list[Array]:
            samples = noise.sampled(count, moves_inputs=self._other is not None)
            return [own, *(output.errors_of(self._arrays(each, name)) for each in samples)]

        spread = output.spread(own)
        noise.is_large |= not output.is_within(own, 0.0)
        if not output.is_inexact:
            # The elements that differ must be those that rounding can move.
            differs = (
                np.concatenate(
                    [
                        absolute_errors(pair.got, each).reshape(-1)
                        for pair, each in zip(self._exact[name], owns, strict=True)
                    ]
                )
                > 0
            )
            for count in (_SAMPLES, _MORE_SAMPLES):
                can_move = np.max(sampled(count), axis=0) > 0
                if not can_move.any():
                    break
                if np.mean(can_move[differs]) >= _MOVABLE_SHARE:
                    return self._marked(compared, output, own)
            return None
        if not output.is_within(output.errors, spread):
            if self._other and not self._may_only_round_more(name, output, spread):
                return None
            spread = np.max([output.spread(each) for each in sampled(_SAMPLES)], axis=0)
            if not output.is_within(output.errors, spread):
                return None
        if output.is_far_beyond([own]) and all(
            output.is_far_beyond(sampled(each)) for each in (_SAMPLES, _MORE_SAMPLES)
        ):
            return None
        marked = self._marked(compared, output, own)
        return (
            marked._replace(unproved="has noise from rounding as large as its values")
            if output.is_drowned(spread)
            else marked
        )

    def _may_only_round_more(self, name: str, output: _Output, spread: Array) -> bool:
        """The second module brings in no narrower type, and agrees in f64 but for its constants' rounding."""
        assert self._other
        ours, theirs = (coarsest_float(each.placement) for each in (self._noise.job, self._other))
        if theirs.format.mantissa_bits < ours.format.mantissa_bits:
            return False
        errors = output.errors_of([pair.got for pair in self._shadows[name]]) if ours is not ElementType.F64 else None
        return errors is None or output.is_within(errors, spread[:, -1:])

    def _marked(self, compared: OutputComparison, output: _Output, own: Array) -> OutputComparison:
        distances = f"{output.spread(own).max():.3g} and {output.spread(output.errors).max():.3g} from f64's result"
        return compared._replace(
            mismatch=None, rounding=f"differs by {compared.absolute_error:.3g}, and the two are {distances}"
        )
