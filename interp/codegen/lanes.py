"""Where in an array the lanes of a vector lie, and in which runs they are read and written.

A vector holds some steps of one loop. Where a last dimension is short, as with points or colours, it also holds all
steps of that short loop for each of them, so that its lanes are still neighbours in memory.
"""

from collections.abc import Container
from functools import cache
from typing import NamedTuple

from hlotool.interp.codegen.expressions import Affine, Expr

_MOST_SKIPPED = 7  # elements between two lanes, up to which loading them too beats a gather
_LEAST_LANES_PER_RUN = 3  # below, a gather is as quick as loading runs one by one


class Lanes(NamedTuple):
    """`steps` consecutive steps of the loop `along`, and within each, the `width` steps of the loop `across`."""

    along: Expr | None = None
    steps: int = 1
    across: Expr | None = None
    width: int = 1

    @property
    def total(self) -> int:
        return self.steps * self.width

    @property
    def loops(self) -> frozenset[Expr]:
        """Those whose variables differ between the lanes."""
        pairs = (self.along, self.steps), (self.across, self.width)
        return frozenset(loop for loop, count in pairs if loop and count > 1)

    def linear_part(self, affine: Affine) -> tuple[int, ...]:
        """What the loop variables themselves add to a sum in each lane."""
        factors = (affine.factor(loop) if loop else 0 for loop in (self.along, self.across))
        return _grid(self.steps, self.width, *factors)

    def offsets(self, affine: Affine) -> tuple[int, ...] | None:
        """How far each lane lies from the first; None if that is not always the same."""
        loops = self.loops
        if any(term.op != "variable" and not loops.isdisjoint(term.variables) for term, _ in affine.terms):
            return None
        return self.linear_part(affine)

    def masked(self, affine: Affine) -> tuple[Affine, list[Expr]] | None:
        """For neighbours of which some may lie beyond an edge: where they start, and the terms that confine them."""
        free, confining = _unconfined(affine, self.loops)
        offsets = self.offsets(free)
        return (free, confining) if offsets and are_neighbours(offsets) else None


@cache
def _grid(steps: int, width: int, step_factor: int, width_factor: int) -> tuple[int, ...]:
    return tuple(step * step_factor + at * width_factor for step in range(steps) for at in range(width))


def _unconfined(affine: Affine, loops: Container[Expr]) -> tuple[Affine, list[Expr]]:
    parts, confining = [], []
    for term, factor in affine.terms:
        part = Affine.of(term)
        if term.op == "confined" and any(each in loops for each in term.variables):
            part, inner = _unconfined(term.operands[0].data, loops)
            confining += [term, *inner]
        parts.append((part, factor))
    return Affine.total(parts, affine.constant), confining


def are_neighbours(offsets: tuple[int, ...]) -> bool:
    return offsets == _grid(len(offsets), 1, 1, 0)


def _runs(offsets: tuple[int, ...], most_skipped: int) -> list[range]:
    runs: list[range] = []
    for offset in sorted(set(offsets)):
        start = runs.pop().start if runs and offset - runs[-1].stop <= most_skipped else offset
        runs.append(range(start, offset + 1))
    return runs


@cache
def runs_to_load(offsets: tuple[int, ...]) -> list[range] | None:
    """Runs of elements that hold all the lanes, or None where a gather is better."""
    runs = _runs(offsets, _MOST_SKIPPED)
    return runs if len(runs) == 1 or len(runs) * _LEAST_LANES_PER_RUN <= len(offsets) else None


@cache
def runs_to_store(offsets: tuple[int, ...]) -> list[range]:
    """Runs of elements that hold all the lanes, and nothing else."""
    return _runs(offsets, 0)
