"""The results of two runs, output by output."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.arguments import widened
from hlotool.interp.base.difference import absolute_errors, difference
from hlotool.interp.base.results import Outcome, shape_text
from hlotool.interp.base.values import Array
from hlotool.interp.debug.tiles import tiles_of
from hlotool.ir.errors import HloError
from hlotool.ir.wording import counted
from hlotool.passes.spmd.grid import Grid


class Pair(NamedTuple):
    got: Array
    wanted: Array


class OutputComparison(NamedTuple):
    """One output, over all devices. The relative error is that of the largest finite magnitude."""

    output: str
    shape: str
    absolute_error: float
    relative_error: float
    mismatch: str | None  # on the worst device
    rounding: str | None = None  # if it is outside the tolerance by rounding alone: how that is known

    def to_json(self) -> dict[str, Any]:
        errors = {"absolute_error": self.absolute_error, "relative_error": self.relative_error}
        finite = {key: value if value < np.inf else "inf" for key, value in errors.items()}
        verdict = {"agrees": not self.mismatch, "rounding": bool(self.rounding)}
        return {"output": self.output, "shape": self.shape, **finite, **verdict}


def paired(expected: Sequence[Outcome], got: Sequence[Outcome]) -> dict[str, list[Pair]]:
    """For each output, a pair for each device that `got` has. A partition is held against a part of a whole."""
    tiles = len(got) // len(expected)
    by_output: dict[str, list[Pair]] = {}
    for own, other in zip(got, list(expected) * tiles, strict=True):
        ours, theirs = _arrays(own), _arrays(other)
        if ours.keys() != theirs.keys():
            message = f"the results cannot be compared: one has {counted(len(theirs), 'array')}, the other {len(ours)}"
            raise HloError(message, rule="mismatch")
        for name, array in ours.items():
            by_output.setdefault(name, []).append(Pair(array, nearest_tile(theirs[name], array, tiles)))
    return by_output


def compare_outputs(
    grid: Grid, expected: Sequence[Outcome], got: Sequence[Outcome], rtol: float | None, atol: float | None
) -> list[OutputComparison]:
    return [_output(name, devices, grid, rtol, atol) for name, devices in paired(expected, got).items()]


def magnitudes(array: Array) -> Array:
    """The finite ones, flat."""
    found: Array = np.abs(widened(array).astype(np.result_type(widened(array), float))).reshape(-1)
    return found[np.isfinite(found)]


def nearest_tile(whole: Array, got: Array, tiles: int) -> Array:
    """A dump's text does not say which part of an output a partition holds, so the nearest part counts."""
    parts = list(tiles_of(whole, got.shape, tiles)) or [whole]
    return parts[0] if len(parts) == 1 else min(parts, key=lambda part: _largest_error(got, part))


def _output(name: str, devices: list[Pair], grid: Grid, rtol: float | None, atol: float | None) -> OutputComparison:
    absolute = max(_largest_error(*pair) for pair in devices)
    scale = max(float(magnitudes(pair.wanted).max(initial=0.0)) for pair in devices)
    misses = {device: found for device, pair in enumerate(devices) if (found := difference(*pair, rtol, atol))}
    mismatch = None
    if misses:
        worst = max(misses, key=lambda device: misses[device].excess)
        mismatch = (f"on {grid.names([worst])} " if grid.size > 1 else "") + misses[worst].description
    relative = absolute / scale if scale else absolute and np.inf
    return OutputComparison(name, shape_text(devices[-1].got), absolute, relative, mismatch)


def _arrays(outcome: Outcome) -> dict[str, Array]:
    outputs = {str(index): leaf for index, leaf in enumerate(outcome.outputs) if leaf is not None}
    return outputs | {f"outfeed {index}": leaf for index, leaf in enumerate(outcome.outfed)}


def _largest_error(got: Array, wanted: Array) -> float:
    return float(absolute_errors(got, wanted).max(initial=0.0)) if got.shape == wanted.shape else np.inf
