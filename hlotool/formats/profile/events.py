"""What ran on the devices, as columns, and which of a profile's events tell of that.

| Platform | Events that count                   | Their instruction          | Their run                  |
| CPU      | the host's, if named for their op   | the stat `hlo_op`          | the stat `run_id`          |
| GPU      | those of each `Stream`              | the stat `hlo_op`, if any  | is not recorded            |
| TPU      | `XLA Ops` and `Async XLA Ops`       | the event's name           | an event of `XLA Modules`  |
"""

import re
from collections.abc import Callable, Hashable, Mapping
from enum import Enum
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from hlotool.formats.profile.xspace import Program

K = TypeVar("K", bound=Hashable)
Column = np.ndarray[Any, np.dtype[Any]]
Value = str | int | float

PICOSECONDS = 10**12  # in a second
ABSENT = -(2**63)  # in a column of numbers
IGNORED = -1  # in place of a label's number
END_MARK = "end: "  # XLA:CPU's name for the moment when an op that went to the thread pool is done
_MARK_PICOSECONDS = 20 * 10**6  # the mark of an op that is done at once comes within some microseconds
_RESUMPTION = "ThunkExecutor::Execute"
_ACCELERATOR = re.compile(r"/device:(GPU|TPU):(\d{1,9})(?: \(.*)?$")
_HOST = "/host:CPU"
_INSTRUCTION_TEXT = re.compile(r"%?([\w.\-]+) = ")


class Memo(dict[K, int], Generic[K]):
    """Calls a function once for each key. Looking up a known key runs no Python."""

    def __init__(self, function: Callable[[K], int]) -> None:
        self._function = function

    def __missing__(self, key: K) -> int:
        value = self[key] = self._function(key)
        return value


class Role(Enum):
    KERNEL = "a GPU's kernel or copy, which wraps no other event"
    OP = "an instruction on a CPU or a TPU; that of a loop wraps those of its body"
    IN_FLIGHT = "an asynchronous op on a TPU, from its start to its done"
    RUN = "one run of a module"
    END = "the end of an op on a CPU"
    RESUMPTION = "a CPU's thread goes through the ops that are ready"


class Label(NamedTuple):
    """What many events have in common."""

    role: Role
    name: str
    op: str  # the instruction, or "" if the event tells of none
    program: Program


class Device(NamedTuple):
    platform: str  # "CPU", "GPU" or "TPU"
    ordinal: int
    host: str  # the file that it is in, without its suffixes

    def __str__(self) -> str:
        return f"{self.platform}:{self.ordinal}"


class Track(NamedTuple):
    """A line of a profile whose events count."""

    platform: str
    ordinal: int | None  # a CPU's is in each event
    role: Role
    name: str


def track_of(plane: str, line: str) -> Track | None:
    """XProf derives more lines from a GPU's streams, which would count their time again."""
    found = _ACCELERATOR.search(plane)
    if not found:
        return Track("CPU", None, Role.OP, line) if _HOST in plane else None
    if found[1] == "GPU":
        role = Role.KERNEL if line.startswith("Stream") else None
    else:
        role = {"XLA Ops": Role.OP, "Async XLA Ops": Role.IN_FLIGHT, "XLA Modules": Role.RUN}.get(line)
    return Track(found[1], int(found[2]), role, line) if role else None


def whole_number(value: object) -> int | None:
    """A Chrome trace has numbers as strings."""
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,20}", value):
        return int(value)
    return value if isinstance(value, int) else None


def label_of(track: Track, name: str, stats: Mapping[str, Value]) -> Label | None:
    if track.role is Role.RUN:
        return Label(Role.RUN, name, "", Program.named(name))
    program, op = Program.named(str(stats.get("hlo_module", ""))), str(stats.get("hlo_op", ""))
    if (number := whole_number(stats.get("program_id"))) is not None:
        program = Program(program.name, number % 2**64)
    if track.platform == "TPU":
        found = _INSTRUCTION_TEXT.match(name)
        name = op = op or (found[1] if found else name.lstrip("%"))
    elif track.platform == "CPU" and name.startswith(END_MARK):
        return Label(Role.END, "", "", Program("", None))
    elif track.platform == "CPU" and name == _RESUMPTION:
        return Label(Role.RESUMPTION, "", "", Program("", None))
    elif track.platform == "CPU" and (not op or name != op):  # such as the launch of a GPU's kernel
        return None
    return Label(track.role, name, op, program)


class Events(NamedTuple):
    """Columns of equal length. Times are picoseconds from a moment of the host's own."""

    label: Column
    device: Column
    track: Column
    start: Column
    end: Column
    finish: Column  # later than `end`, if the op went on in the thread pool
    run: Column  # ABSENT where the profile does not tell

    def taken(self, which: Column) -> "Events":
        return Events(*(column[which] for column in self))


class Trace(NamedTuple):
    """The columns `label`, `device` and `track` index these lists."""

    events: Events
    labels: list[Label]
    devices: list[Device]
    tracks: list[str]
    properties: dict[Device, dict[str, Value]]  # what the profiler says of each accelerator

    def seconds_by_program(self) -> dict[Program, float]:
        """The time of each module's ops, loops included."""
        totals = np.bincount(self.events.label, self.events.finish - self.events.start, len(self.labels))
        found: dict[Program, float] = {}
        for label, total in zip(self.labels, totals.tolist(), strict=True):
            if label.op and label.role in (Role.KERNEL, Role.OP) and total:
                found[label.program] = found.get(label.program, 0.0) + total / PICOSECONDS
        return found


class Recorder:
    """Gathers the events of a job's files, host by host, and makes a `Trace` of them."""

    def __init__(self) -> None:
        self.host = ""
        self.properties: dict[Device, dict[str, Value]] = {}
        self._labels: dict[Label, int] = {}
        self._devices: dict[Device, int] = {}
        self._tracks: list[str] = []
        self._parts: list[Events] = []
        self._links: list[Column] = []  # of the last parts, which are this host's

    def begin_host(self, host: str) -> None:
        self._join_ends()
        self.host = host

    def label_number(self, label: Label | None) -> int:
        return IGNORED if label is None else self._labels.setdefault(label, len(self._labels))

    def track_number(self, track: Track) -> int:
        self._tracks.append(track.name)
        return len(self._tracks) - 1

    def add(self, track: Track, events: Events, links: Column) -> None:
        """Here `device` is each event's ordinal, or ABSENT. `links` tie an op to its end mark."""
        kept = (events.label != IGNORED) & (events.start != ABSENT) & (events.end >= events.start)
        events = events.taken(kept)
        stated = np.maximum(events.device, 0) if track.ordinal is None else np.full(len(events.label), track.ordinal)
        ordinals, places = np.unique(stated, return_inverse=True)
        devices = [Device(track.platform, each, self.host) for each in ordinals.tolist()]
        numbers = np.array([self._devices.setdefault(each, len(self._devices)) for each in devices], np.int32)
        small = {"label": events.label.astype(np.int32), "track": events.track.astype(np.int32)}
        self._parts.append(events._replace(device=numbers[places], **small))
        self._links.append(links[kept])

    def trace(self) -> Trace:
        self._join_ends()
        events = _joined(self._parts)
        self._parts = [events]
        _finish_with_runs(events)
        self._name_by_runs(events)
        return Trace(events, list(self._labels), list(self._devices), self._tracks, self.properties)

    def _has_role(self, role: Role) -> Column:
        return np.array([label.role is role for label in self._labels], bool)

    def _join_ends(self) -> None:
        """Let each of this host's ops finish at its end mark, and drop the marks."""
        first = len(self._parts) - len(self._links)
        parts, all_links, self._links = self._parts[first:], self._links, []
        is_end, is_resumption = self._has_role(Role.END), self._has_role(Role.RESUMPTION)
        if not (is_end | is_resumption).any() or not parts:
            return
        marks = _joined([part.taken(is_end[part.label]) for part in parts])
        times = _done_times(marks, _joined([part.taken(is_resumption[part.label]) for part in parts]))
        links = np.concatenate([each[is_end[part.label]] for each, part in zip(all_links, parts, strict=True)])
        order = np.argsort(links)
        links, times = links[order], times[order]
        for at, own in enumerate(all_links):
            is_op = ~(is_end | is_resumption)[parts[at].label]
            part, own = parts[at].taken(is_op), own[is_op]
            if len(links):
                places = np.searchsorted(links, own).clip(max=len(links) - 1)
                is_linked, is_found = own != ABSENT, links[places] == own
                is_later = is_linked & is_found & (times[places] - part.end > _MARK_PICOSECONDS)
                part = part._replace(finish=np.where(is_later, times[places], part.end))
                part.finish[is_linked & ~is_found & (part.run != ABSENT)] = ABSENT
            parts[at] = self._parts[first + at] = part

    def _name_by_runs(self, events: Events) -> None:
        """An op on a TPU belongs to the module in whose run it lies."""
        is_run = self._has_role(Role.RUN)[events.label]
        labels = list(self._labels)

        def named(pair: tuple[int, int]) -> int:
            op, run = labels[pair[0]], labels[pair[1]]
            is_other = None not in (op.program.id, run.program.id) and op.program.id != run.program.id
            return pair[0] if is_other else self.label_number(op._replace(program=run.program))

        numbers = Memo(named)
        for device in np.unique(events.device[is_run]).tolist():
            here = events.device == device
            runs, ops = np.flatnonzero(here & is_run), np.flatnonzero(here & ~is_run)
            runs = runs[np.argsort(events.start[runs])]
            events.run[runs] = np.arange(len(runs))
            places = np.searchsorted(events.start[runs], events.start[ops], "right") - 1
            inside = (places >= 0) & (events.start[ops] <= events.end[runs][places])
            ops, places = ops[inside], places[inside]
            events.run[ops] = places
            pairs = zip(events.label[ops].tolist(), events.label[runs][places].tolist(), strict=True)
            events.label[ops] = np.fromiter(map(numbers.__getitem__, pairs), np.int32, len(ops))


def _done_times(marks: Events, resumptions: Events) -> Column:
    """The thread that finishes an op first runs those that waited for it, and only then writes the mark."""
    times = marks.start.copy()
    for track in np.unique(resumptions.track).tolist():
        own, here = resumptions.taken(resumptions.track == track), np.flatnonzero(marks.track == track)
        own = own.taken(np.argsort(own.end))
        last = np.searchsorted(own.end, times[here], "right") - 1
        is_next = (last >= 0) & (times[here] - own.end[last] <= _MARK_PICOSECONDS)
        times[here[is_next]] = own.start[last[is_next]]
    return times


def _finish_with_runs(events: Events) -> None:
    """An op whose end mark came after the recording stopped was still at work when its run's last event ended."""
    is_open = events.finish == ABSENT
    for device in np.unique(events.device[is_open]).tolist():
        here = np.flatnonzero((events.device == device) & np.isin(events.run, events.run[is_open]))
        runs, places = np.unique(events.run[here], return_inverse=True)
        ends = np.full(len(runs), ABSENT)
        np.maximum.at(ends, places, events.end[here])
        events.finish[here] = np.where(is_open[here], ends[places], events.finish[here])


def _joined(parts: list[Events]) -> Events:
    if not parts:
        return Events(*(np.zeros(0, np.int64) for _ in Events._fields))
    return Events(*map(np.concatenate, zip(*parts, strict=True)))
