"""What one device did in the runs of one module."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from hlotool.formats.profile.events import PICOSECONDS, Column, Events, Trace
from hlotool.passes.profile.attribution import Attribution, Kind
from hlotool.passes.profile.intervals import Cover
from hlotool.passes.profile.report import Slice, SliceKind
from hlotool.passes.profile.runs import Plan, number_runs

_SLICE_KINDS: dict[int, SliceKind] = {
    Kind.COMPUTE: "compute",
    Kind.COLLECTIVE: "collective",
    Kind.IN_FLIGHT: "collective",
    Kind.CONTROL: "control",
    Kind.UNATTRIBUTED: "unattributed",
}


class DeviceRuns:
    """`events` are the device's, in the order of their starts. Times are in picoseconds.

    A run lasts from its first event to its last. `run` gives each event's, or -1 if it is not the module's.
    """

    def __init__(self, name: str, events: Events, attribution: Attribution, plan: Plan) -> None:
        self.name, self.events, self._attribution = name, events, attribution
        self.kind, self.owner = attribution.kind[events.label], attribution.owner[events.label]
        is_own = attribution.is_own[events.label] & (self.kind != Kind.IGNORED)
        own = events if is_own.all() else events.taken(is_own)
        numbers = number_runs(own, plan)
        self.count = int(numbers.max()) + 1
        self.run = np.full(len(is_own), -1, np.int32)
        self.run[is_own] = numbers
        self.starts, self.ends = np.full(self.count, own.start[-1]), np.full(self.count, own.start[0])
        np.minimum.at(self.starts, numbers, own.start)
        np.maximum.at(self.ends, numbers, own.finish)
        self.during = Cover(self.starts, self.ends)

    @cached_property
    def is_leaf(self) -> Column:
        return self._is_any(Kind.COMPUTE, Kind.COLLECTIVE)

    @cached_property
    def computing(self) -> Cover:
        return self.cover(self.kind == Kind.COMPUTE)

    def cover(self, which: Column) -> Cover:
        return Cover(self.events.start[which], self.events.finish[which])

    def _is_any(self, *kinds: Kind) -> Column:
        return np.isin(np.arange(len(Kind)), kinds)[self.kind]

    def parts(self) -> Column:
        """The fields of a `Step`, over all runs."""
        is_compute = self.kind == Kind.COMPUTE
        covers = [Cover(self.events.start[is_compute], self.events.end[is_compute]), self.computing]
        kinds = [Kind.COMPUTE]
        for more in ((Kind.COLLECTIVE, Kind.IN_FLIGHT), (Kind.UNATTRIBUTED,), (Kind.CONTROL,)):
            kinds += more
            covers.append(self.cover(self._is_any(*kinds)))
        return np.diff([0, *(each.shared_with(self.during) for each in covers), self.during.length])

    def unattributed(self, labels: int) -> Column:
        """By label, the time within runs."""
        events = self.events.taken(self.kind == Kind.UNATTRIBUTED)
        return np.bincount(events.label, self.during.within(events.start, events.finish), labels)

    def slices(self, run: int, origin: int, trace: Trace) -> Iterator[Slice]:
        events = self.events
        is_inside = (events.start < self.ends[run]) & (events.finish > self.starts[run])
        is_shown = ((self.run == run) | (is_inside & (self.run < 0))) & self._is_any(*map(Kind, _SLICE_KINDS))
        columns = (events.label, events.track, self.owner, self.kind, events.start, events.end, events.finish)
        for label, track, owner, kind, *moments in zip(*(each[is_shown].tolist() for each in columns), strict=True):
            name = self._attribution.names[owner] if owner >= 0 else trace.labels[label].name
            start, end, finish = ((each - origin) / PICOSECONDS for each in moments)
            yield Slice(self.name, trace.tracks[track], name, _SLICE_KINDS[kind], start, end - start)
            if finish > end and kind != Kind.CONTROL:
                rest: SliceKind = "background" if kind == Kind.COMPUTE else _SLICE_KINDS[kind]
                yield Slice(self.name, "thread pool", name, rest, end, finish - end)
