"""What one device did in the runs of one module."""

from collections import defaultdict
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
        self.name, self.events, self._attribution, self._plan = name, events, attribution, plan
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

    def whole_span(self) -> tuple[float, float]:
        """The middles of the first whole run and of the last; infinite on a side on which no run is cut.

        A run at an edge is cut if it has fewer of the events that every run has than any other.
        """
        counts, middles = self.sure_events, (self.starts + self.ends) / 2
        usual = counts[1:-1].min() if self.count > 2 else counts.max()
        return middles[1] if counts[0] < usual else -np.inf, middles[-2] if counts[-1] < usual else np.inf

    def only(self, is_kept: Column) -> "DeviceRuns":
        """With some of its runs."""
        kept = self.events.taken(np.append(is_kept, True)[self.run])
        return self if is_kept.all() else DeviceRuns(self.name, kept, self._attribution, self._plan)

    @cached_property
    def sure_events(self) -> Column:
        """For each run, how many events it has of the instructions that all runs execute equally often."""
        return np.bincount(self.run[self._plan.times[self.events.label] > 0], minlength=self.count)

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


def whole_runs(devices: list[DeviceRuns], hosts: list[str]) -> list[DeviceRuns] | None:
    """The devices without the runs in which the trace starts or ends. None if there are no such, or no others.

    A run that is cut on one device goes on all that share its host's clock, so that they stay in step.
    """
    spans: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for device, host in zip(devices, hosts, strict=True):
        spans[host].append(device.whole_span())
    kept = []
    for device, host in zip(devices, hosts, strict=True):
        firsts, lasts = zip(*spans[host], strict=True)
        kept.append((device.ends >= max(firsts)) & (device.starts <= min(lasts)))
    if all(each.all() for each in kept) or not all(each.any() for each in kept):
        return None
    return list(map(DeviceRuns.only, devices, kept))
