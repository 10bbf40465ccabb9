"""Telling the runs of a module apart, on one device.

Where a profile does not mark them, they are counted by the kernels that come a known number of times in each. Between
two runs' first such kernels lies one boundary: where the device goes back from the end of the schedule to its start.
"""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from hlotool.formats.profile.events import Column, Events
from hlotool.ir.graph import Computation, Module
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.analysis.trips import TripCounts
from hlotool.passes.profile.attribution import Attribution, Kind

_MOST_TIMES = 2**62


class Plan(NamedTuple):
    """What the module says of each label."""

    times: Column  # in one run; 0 in a branch, or in a loop whose count is not known
    place: Column  # in the entry's schedule, of it or of the loop or call around it; -1 if not known


def plan_of(module: Module | None, attribution: Attribution, has_errors: bool) -> Plan:
    times = _sure_counts(module, has_errors) if module else {}
    places = {inst: at for at, inst in enumerate(module.entry.instructions)} if module else {}
    around: dict[Computation, int] = {}
    for computation in reversed(kernel_computations(module)) if module else ():
        for inst in computation.instructions:
            place = places.get(inst, around.get(computation, -1))
            for callee in inst.called if inst.op.call_fields else ():
                around[callee] = place if around.get(callee, place) == place else -1
    rows = [
        (times.get(inst.parent, 0), places.get(inst, around.get(inst.parent, -1))) if inst else (0, -1)
        for inst in attribution.instructions
    ]
    by_label = np.array([*rows, (0, -1)], np.int64)[attribution.owner]
    by_label[attribution.kind > Kind.COLLECTIVE] = 0, -1
    return Plan(*by_label.T)


def _sure_counts(module: Module, has_errors: bool) -> dict[Computation, int]:
    """How often every run executes the entry, and the calls and counted loops that are reached from nothing else."""
    counts, unsure, trip_counts = Counter({module.entry: 1}), set[Computation](), TripCounts(module)
    for computation in () if has_errors else reversed(module.computations):
        for inst in computation.instructions:
            trips = trip_counts.expected(inst) if inst.opcode == "while" else 1 if inst.opcode == "call" else None
            if trips is not None and computation not in unsure:
                counts[inst.attrs.body if inst.opcode == "while" else inst.called[0]] += trips * counts[computation]
            elif inst.op.call_fields:
                unsure.update(inst.called)
    return {each: count for each, count in counts.items() if each not in unsure and count < _MOST_TIMES}


def number_runs(events: Events, plan: Plan) -> Column:
    """The run of each of a module's events, from 0. The events are in the order of their starts."""
    ids, firsts, places = np.unique(events.run, return_index=True, return_inverse=True)
    if len(ids) > 1:
        ranks: Column = np.argsort(np.argsort(firsts))
        return ranks[places]
    marks = _marks(events.label, plan.times)
    return np.searchsorted(_boundaries(events, marks, plan.place[events.label]), np.arange(len(places)), "right")


def _marks(labels: Column, times_in_run: Column) -> Column:
    """The same event of each run."""
    distinct, firsts, counts = np.unique(labels, return_index=True, return_counts=True)
    times = times_in_run[distinct]
    if not times.any():  # the rarest events are then taken to come once in a run
        times = (counts == counts.min()).astype(np.int64)
    # A library may launch one kernel twice for a call, and a trace may end within a run, so the labels vote.
    least = times[times > 0].min()
    is_voter = times == least
    votes = Counter((counts[is_voter] // least).tolist())
    runs = max(votes, key=lambda count: (votes[count], -count))
    anchor = firsts[is_voter & (counts // least == runs)].min()
    return np.flatnonzero(labels == labels[anchor])[: max(runs, 1) * least : least]


def _boundaries(events: Events, marks: Column, places: Column) -> list[int]:
    """The first event of each run but the first."""
    known = np.flatnonzero(places >= 0)
    drops = -np.diff(places[known], prepend=0)  # how far back the schedule goes at each known event
    if len(marks) < 2:
        return []
    if not (drops > 0).any():  # such as one loop: what comes before the first mark comes before each
        return [max(after - int(marks[0]), before + 1) for before, after in pairwise(marks.tolist())]
    pauses = np.diff(events.start, prepend=events.start[0])
    pauses[1:] -= (events.finish - events.start)[:-1]
    found: list[tuple[int, int]] = []
    edges = [0, *np.searchsorted(known, marks, "right").tolist(), len(known)]
    for first, end in pairwise(edges):
        at = first + int(np.argmax(drops[first:end])) if first < end else 0
        if drops[at] > 0:  # events of no known place may belong to either run, so the longest pause decides
            start = int(known[at - 1]) + 1
            found.append((int(drops[at]), start + int(np.argmax(pauses[start : known[at] + 1]))))
        else:
            found.append((0, 0))
    # Before the first mark and after the last may lie a part of a run, or only streams that overtake each other.
    least = min((drop for drop, _ in found[1:-1] if drop), default=1)
    inner = [start or int(mark) for (_, start), mark in zip(found[1:-1], marks[1:], strict=True)]
    return sorted({*inner, *(start for drop, start in (found[0], found[-1]) if drop >= least)})
