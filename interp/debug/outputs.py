"""The results of two runs, output by output."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.array_files import typed
from hlotool.interp.base.difference import Sides, difference, magnitudes_of
from hlotool.interp.base.results import Outcome, shape_text
from hlotool.interp.base.values import Array, element_type_of
from hlotool.interp.debug.tiles import Holdings, Pair
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.wording import counted
from hlotool.passes.spmd.grid import Grid

Paired = dict[str, list[Pair]]  # for each output, a pair for each device


class OutputComparison(NamedTuple):
    """One output, over all devices. The relative error is that of the largest finite magnitude."""

    output: str
    shape: str
    absolute_error: float
    relative_error: float
    mismatch: str | None  # on the worst device
    rounding: str | None = None  # if it is outside the tolerance by rounding alone: how that is known
    unproved: str | None = None  # why its agreeing does not show that it is right
    devices: str | None = None  # on which it differs, if on several

    @property
    def verdict(self) -> str:
        return (
            "differs" if self.mismatch else "unproved" if self.unproved else "rounding" if self.rounding else "agrees"
        )

    def to_json(self) -> dict[str, Any]:
        errors = {"absolute_error": self.absolute_error, "relative_error": self.relative_error}
        finite = {key: value if value < np.inf else "inf" for key, value in errors.items()}
        verdict = {"agrees": not self.mismatch, "rounding": bool(self.rounding), "unproved": self.unproved}
        return {"output": self.output, "shape": self.shape, **finite, **verdict}


def paired(expected: Sequence[Outcome], got: Sequence[Outcome], holdings: Holdings | None = None) -> Paired:
    """With `holdings`, each partition is held against its part of an array that is expected of them all."""
    ours, theirs = list(map(_arrays, got)), list(map(_arrays, expected)) * (len(got) // len(expected))
    for own, other in zip(ours, theirs, strict=True):
        if own.keys() != other.keys():
            message = f"the results cannot be compared: one has {counted(len(other), 'array')}, the other {len(own)}"
            raise HloError(message, rule="mismatch")
    by_output: Paired = {}
    for name in dict.fromkeys(name for own in ours for name in own):
        pairs = [Pair(own[name], other[name]) for own, other in zip(ours, theirs, strict=True) if name in own]
        if holdings and len(pairs) > 1 and all(pair.wanted is pairs[0].wanted for pair in pairs):
            pairs = holdings.pairs(name, [pair.got for pair in pairs], pairs[0].wanted)
        by_output[name] = pairs
    return by_output


def expected_outcomes(outcomes: Sequence[Outcome], expected: Iterable[Array]) -> list[Outcome]:
    """Saved arrays as what each device should have given. One with an extra leading axis has one for each device."""
    arrays, outputs = list(expected), outcomes[0].outputs
    if (count := sum(each is not None for each in outputs)) != len(arrays):
        raise HloError(f"the result has {counted(count, 'array')}, but {len(arrays)} are expected", rule="mismatch")
    remaining, devices = iter(arrays), len(outcomes)
    columns = [[None] * devices if got is None else _for_each(next(remaining), got, devices) for got in outputs]
    return [Outcome(tuple(column[at] for column in columns), each.outfeed) for at, each in enumerate(outcomes)]


def _for_each(wanted: Array, got: Array, devices: int) -> Sequence[Array | None]:
    wanted = typed(wanted, element_type_of(got.dtype))
    try:
        element_type_of(wanted.dtype)
    except KeyError:
        raise InputError(f"an array of {wanted.dtype} is expected where the result has {shape_text(got)}") from None
    is_stacked = wanted.ndim == got.ndim + 1 and len(wanted) == devices
    return [wanted[device, ...] if is_stacked else wanted for device in range(devices)]


def compare_outputs(
    grid: Grid, pairs: Paired, rtol: float | None, atol: float | None, sides: Sides | None
) -> list[OutputComparison]:
    return [_output(name, devices, grid, rtol, atol, sides) for name, devices in pairs.items()]


def magnitudes(array: Array) -> Array:
    """The finite ones, flat."""
    found = magnitudes_of(array)
    finite: Array = found[np.isfinite(found)]
    return finite


def _output(
    name: str, devices: list[Pair], grid: Grid, rtol: float | None, atol: float | None, sides: Sides | None
) -> OutputComparison:
    absolute = max(pair.largest_error for pair in devices)
    scale = max(float(magnitudes(pair.wanted).max(initial=0.0)) for pair in devices)
    relative = absolute / scale if scale else absolute and np.inf
    output = OutputComparison(name, shape_text(devices[0].got), absolute, relative, None)
    misses = {device: found for device, pair in enumerate(devices) if (found := difference(*pair, rtol, atol, sides))}
    if absolute < np.inf and (nans := sum(int(np.isnan(magnitudes_of(pair.got)).sum()) for pair in devices)):
        size = sum(pair.got.size for pair in devices)
        output = output._replace(unproved=f"is NaN on both sides in {nans:,} of {counted(size, 'element')}")
    if not misses:
        return output
    worst = max(misses, key=lambda device: misses[device].excess)
    mismatch = (f"on {grid.names([worst])} " if grid.size > 1 else "") + misses[worst].description
    return output._replace(mismatch=mismatch, devices=grid.names(misses) if len(misses) > 1 else None)


def _arrays(outcome: Outcome) -> dict[str, Array]:
    outputs = {str(index): leaf for index, leaf in enumerate(outcome.outputs) if leaf is not None}
    return outputs | {f"outfeed {index}": leaf for index, leaf in enumerate(outcome.outfed)}
