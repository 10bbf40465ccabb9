"""Unions of stretches of time."""

import numpy as np

from hlotool.formats.profile.events import Column


class Cover:
    """The moments at which any of some intervals lasts. Their `starts` must be in order."""

    def __init__(self, starts: Column, ends: Column) -> None:
        reach = np.maximum.accumulate(ends)
        is_first = np.ones(len(starts), bool)
        is_first[1:] = starts[1:] > reach[:-1]
        self.starts, self.ends = starts[is_first], reach[np.roll(is_first, -1)]
        self._before = np.concatenate([[0], np.cumsum(self.ends - self.starts)])

    @property
    def length(self) -> int:
        return int(self._before[-1])

    def within(self, starts: Column, ends: Column) -> Column:
        """How much of each of these intervals it covers."""
        covered: Column = self._until(ends) - self._until(starts)
        return covered

    def shared_with(self, other: "Cover") -> int:
        return int(self.within(other.starts, other.ends).sum())

    def _until(self, moments: Column) -> Column:
        if not len(self.starts):
            return np.zeros(len(moments), np.int64)
        last = (np.searchsorted(self.starts, moments, "right") - 1).clip(min=0)
        covered: Column = self._before[last] + moments.clip(self.starts[last], self.ends[last]) - self.starts[last]
        return covered
