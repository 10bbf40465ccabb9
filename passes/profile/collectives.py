"""The time of collectives: how much of it compute does not hide, and who waits for whom."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hlotool.formats.profile.events import PICOSECONDS, Column
from hlotool.ir import limits
from hlotool.ir.graph import Inst, Module
from hlotool.ir.groups import GroupMode
from hlotool.passes.analysis.origin import origin
from hlotool.passes.profile.attribution import Attribution, Kind, collective_in, started_by
from hlotool.passes.profile.device import DeviceRuns
from hlotool.passes.profile.report import NO_ORIGIN, Axes, AxisTime, CollectiveTime, DeviceWaits, Figures, axis_key
from hlotool.passes.spmd.grid import Grid

# With lateness that is only noise, a device waits about as long as it is waited for.
_LEAST_CAUSED_PER_WAITED = 4
_LEAST_SHARE_WAITED = 0.01  # of all devices' time


class _Collective(NamedTuple):
    """A start together with its done."""

    name: str
    inst: Inst | None
    over: tuple[Axes, int | None]  # and the size of a group


class Collectives:
    def __init__(self, devices: Sequence[DeviceRuns], attribution: Attribution, figures: Mapping[str, Figures]) -> None:
        self._devices = devices
        numbers: dict[_Collective, int] = {}
        self._number = np.full(len(attribution.kind), -1)  # by label
        for label in np.flatnonzero(np.isin(attribution.kind, (Kind.COLLECTIVE, Kind.IN_FLIGHT))).tolist():
            inst = attribution.instructions[attribution.owner[label]]
            inner = collective_in(inst) if inst else None
            name = started_by(inst).name if inst else attribution.names[attribution.owner[label]]
            known = figures.get(inner.name if inner else name, Figures())
            found = _Collective(name, inner, (known.axes, known.members))
            self._number[label] = numbers.setdefault(found, len(numbers))
        self._all = list(numbers)
        # Where a TPU tells the whole flight, the events of the start and the done are parts of it.
        is_flight = attribution.kind == Kind.IN_FLIGHT
        self._number[np.isin(self._number, self._number[is_flight]) & ~is_flight] = -1

    def times(self, module: Module | None) -> list[CollectiveTime]:
        seconds, hidden, runs = (np.zeros(len(self._all)) for _ in range(3))
        for device in self._devices:
            events = device.events.taken(self._number[device.events.label] >= 0)
            numbers = self._number[events.label]
            seconds += np.bincount(numbers, events.finish - events.start, len(self._all))
            hidden += np.bincount(numbers, device.computing.within(events.start, events.finish), len(self._all))
            labels, counts = np.unique(events.label, return_counts=True)
            most = np.zeros(len(self._all))
            np.maximum.at(most, self._number[labels], counts)
            runs += most
        found = [
            CollectiveTime(
                name,
                inst.op.plain if inst else None,
                origin(module, inst) if module and inst else NO_ORIGIN,
                *over,
                float(seconds[at]) / PICOSECONDS,
                float(seconds[at] - hidden[at]) / PICOSECONDS,
                int(runs[at]),
            )
            for at, (name, inst, over) in enumerate(self._all)
        ]
        return sorted(found, key=lambda each: -each.seconds)

    def by_axes(self) -> list[AxisTime]:
        found = []
        keys = [axis_key(*each.over) for each in self._all]
        for over in dict.fromkeys(keys):
            is_over = np.array([*(each == over for each in keys), False])[self._number]
            seconds = hidden = 0
            for device in self._devices:
                cover = device.cover(is_over[device.events.label])
                seconds, hidden = seconds + cover.length, hidden + device.computing.shared_with(cover)
            found.append(AxisTime(*over, seconds / PICOSECONDS, (seconds - hidden) / PICOSECONDS))
        return sorted(found, key=lambda each: -each.exposed_seconds)

    def waits(self, grid: Grid, places: Sequence[int]) -> list[DeviceWaits]:
        """`places` gives the index, among the profile's devices, of each device of the grid.

        Only durations are compared, so the hosts' clocks need not agree.
        """
        waited, caused = np.zeros(len(self._devices)), np.zeros(len(self._devices))
        durations = list(map(self._durations, self._devices))
        for label in np.flatnonzero(self._number >= 0).tolist():
            for group in _groups(self._all[self._number[label]].inst, grid):
                members = np.array([places[each] for each in group])
                rows = [durations[each].get(label, ()) for each in members]
                if len(set(map(len, rows))) == 1 and len(rows[0]):  # or else the n-th events are not of one meeting
                    table = np.array(rows)
                    excess = table - table.min(axis=0)
                    waited[members] += excess.sum(axis=1)
                    caused[members] += np.bincount(table.argmin(axis=0), excess.sum(axis=0), len(members))
        totals = zip(self._devices, (waited / PICOSECONDS).tolist(), (caused / PICOSECONDS).tolist(), strict=True)
        found = [DeviceWaits(device.name, *seconds) for device, *seconds in totals]
        return sorted(found, key=lambda each: each.waited_seconds - each.caused_seconds) if waited.any() else []

    def _durations(self, device: DeviceRuns) -> dict[int, Column]:
        events = device.events.taken(self._number[device.events.label] >= 0)
        order = np.argsort(events.label, kind="stable")
        labels, firsts = np.unique(events.label[order], return_index=True)
        return dict(zip(labels.tolist(), np.split((events.finish - events.start)[order], firsts[1:]), strict=False))


def straggler_among(waits: Sequence[DeviceWaits], all_seconds: float) -> str | None:
    """The device that keeps others waiting, and seldom waits itself. None if there is no such one, or several."""
    late = [
        each
        for each in waits
        if each.caused_seconds > max(_LEAST_CAUSED_PER_WAITED * each.waited_seconds, _LEAST_SHARE_WAITED * all_seconds)
    ]
    margins = [each.caused_seconds - each.waited_seconds for each in late]
    return late[0].device if late and all(2 * each <= margins[0] for each in margins[1:]) else None


def _groups(inst: Inst | None, grid: Grid) -> Iterator[Sequence[int]]:
    """Those that meet. All members of a permutation count as one group."""
    attrs = inst.attrs if inst else None
    if pairs := getattr(attrs, "source_target_pairs", None):
        listed: tuple[tuple[int, ...], ...] = (tuple(sorted({each for pair in pairs for each in pair})),)
    elif (groups := getattr(attrs, "replica_groups", None)) is not None and grid.size <= limits.EXPANDED_IDS:
        listed = groups.groups
    else:
        return
    for group in GroupMode.of(attrs).devices(listed, *grid):
        if len(group) > 1 and all(0 <= each < grid.size for each in group):
            yield group
