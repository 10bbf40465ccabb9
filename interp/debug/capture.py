"""Keeping the values of chosen instructions."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from hlotool.interp.base.values import Value
from hlotool.interp.debug.nans import holds
from hlotool.interp.debug.watch import Event, Name, Stop, name_of, watch
from hlotool.interp.runtime.job import Job
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Inst
from hlotool.passes.placing.placement import Placement
from hlotool.passes.spmd.grid import Grid

DeviceId = tuple[int, int]  # replica and partition


class Recorder:
    """A watcher that keeps, on each device, the first and the last `ends` visits of some instructions, or all."""

    def __init__(self, instructions: Sequence[Inst], ends: int | None) -> None:
        self._ends = ends
        self._kept: dict[Name, dict[DeviceId, tuple[list[Event], deque[Event]]]] = {
            name_of(inst): {} for inst in instructions
        }

    def __call__(self, event: Event) -> None:
        if (devices := self._kept.get(name_of(event.inst))) is not None:
            first, last = devices.setdefault((event.replica, event.partition), ([], deque(maxlen=self._ends)))
            (first if event.visit < (self._ends or 0) else last).append(event._replace(operands=()))

    def events(self, inst: Inst) -> list[list[Event]]:
        """For each device that ran it."""
        devices = self._kept[name_of(inst)]
        return [[*devices[each][0], *devices[each][1]] for each in sorted(devices)]


def never_ran(inst: Inst) -> str:
    places = "in a branch or loop that was not taken, in a reducer, or at the border of a manual region"
    return f"%{inst.name} never ran by itself: it is {places}"


def grid_of(placement: Placement, inst: Inst) -> Grid:
    """The devices that run an instruction. Those of a manual region are not those of the program around it."""
    for region in placement.regions:
        if name_of(inst) in map(name_of, region.placement.module.instructions()):
            return region.placement.grid
    return placement.grid


class Suspect(NamedTuple):
    visit: int
    kind: str | None  # "nan" or "inf", if the value held one


def suspect_visit(job: Job, target: Inst) -> Suspect:
    """The first visit at which an instruction gives a NaN; failing that an infinity; failing that its very first."""
    found = Suspect(0, None)

    def look(event: Event) -> None:
        nonlocal found
        if name_of(event.inst) == name_of(target):
            if holds(event.value, "nan"):
                found = Suspect(event.visit, "nan")
                raise Stop
            if not found.kind and holds(event.value, "inf"):
                found = Suspect(event.visit, "inf")

    watch(job, look)
    return found


def values_at(job: Job, target: Inst, wanted: Sequence[Inst], visit: int) -> dict[DeviceId, list[Value]]:
    """On each device that ran `target` that often, the values that instructions of its computation had then."""
    names, devices = {name_of(inst) for inst in (target, *wanted)}, grid_of(job.placement, target).size
    values: dict[DeviceId, dict[Name, Value]] = {}
    missing, most = len(names) * devices, 0

    def keep(event: Event) -> None:
        nonlocal missing, most
        if (name := name_of(event.inst)) in names:
            most = max(most, event.visit + 1)
            if event.visit == visit:
                values.setdefault((event.replica, event.partition), {})[name] = event.value
                missing -= 1
                if not missing:
                    raise Stop

    watch(job, keep)
    whole = {device: own for device, own in values.items() if len(own) == len(names)}
    if not whole:
        ran = f"%{target.name} has no visit {visit:,}: counted from 0, its last is {most - 1:,}"
        raise InputError(ran if most and not values else never_ran(target), target.span)
    return {device: [whole[device][name_of(inst)] for inst in wanted] for device in sorted(whole)}
