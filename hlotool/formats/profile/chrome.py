"""The events of a Chrome trace, which is the JSON that Perfetto opens. It has no modules."""

import json
import re
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from hlotool.formats.profile.events import (
    ABSENT,
    END_MARK,
    Column,
    Events,
    Memo,
    Recorder,
    Track,
    label_of,
    track_of,
    whole_number,
)

_LIST_START = re.compile(r'"traceEvents"\s*+:\s*+\[|^\s*+\[')
_BETWEEN = re.compile(r"[\s,]*+")
_PICOSECONDS_IN_UNIT = 10**6
_FARTHEST_UNITS = 2.0**61 / _PICOSECONDS_IN_UNIT
_MOST_EXPORTED = 1_000_000  # events that JAX's profiler keeps in this format
_EVENTS_PER_ADVANCE = 1 << 14
_TIMES = ("starts", "durations")
_LABEL_ARGUMENTS = ("hlo_op", "hlo_module", "program_id")


class _Thread:
    """Its name may come after its events, so they are kept by what they say and labelled later."""

    def __init__(self) -> None:
        self.kinds, self.devices, self.runs = array("q"), array("q"), array("q")
        self.starts, self.durations = array("d"), array("d")


def read_events(data: bytes, path: str, recorder: Recorder, advance: Callable[[int], None]) -> list[str]:
    """Returns what is wrong with the file."""
    damage: list[str] = []
    names: dict[tuple[str, ...], str] = {}  # of processes, and of their threads
    threads: dict[tuple[str, str], _Thread] = {}
    kinds: dict[tuple[str, ...], int] = {}
    numbers = Memo(_number)
    odd = 0
    for event in _objects(data.decode(errors="replace"), path, damage, advance):
        try:
            phase, arguments = event.get("ph"), event.get("args") or {}
            place = str(event.get("pid")), str(event.get("tid"))
            if phase == "X":
                start, duration = float(event["ts"]), float(event.get("dur", 0))
                kind = str(event["name"]), *[str(arguments.get(each, "")) for each in _LABEL_ARGUMENTS]
                thread = threads.get(place) or threads.setdefault(place, _Thread())
                thread.kinds.append(kinds.setdefault(kind, len(kinds)))
                thread.devices.append(numbers[str(arguments.get("device_ordinal"))])
                thread.runs.append(numbers[str(arguments.get("run_id"))])
                thread.starts.append(start)
                thread.durations.append(duration)
            elif phase == "M" and event["name"] in ("process_name", "thread_name"):
                names[place if event["name"] == "thread_name" else place[:1]] = str(arguments["name"])
        except (AttributeError, KeyError, TypeError, ValueError, OverflowError):
            odd += 1
    if odd:
        damage.append(f"{path} has {odd:,} malformed events, which are left out")
    if sum(len(each.kinds) for each in threads.values()) == _MOST_EXPORTED:
        damage.append(f"{path} ends at the profiler's {_MOST_EXPORTED:,} events; the .xplane.pb beside it has all")
    origin = min((each.starts[0] for each in threads.values()), default=0.0)
    known = list(kinds)
    for (place, thread), links in zip(threads.items(), _links(list(threads.values()), known), strict=True):
        if track := track_of(names.get(place[:1], ""), names.get(place, "")):
            _record(thread, links, track, known, origin, recorder)
    return damage


def _number(text: str) -> int:
    number = whole_number(text)
    return ABSENT if number is None else number % 2**63


def _links(threads: list[_Thread], kinds: list[tuple[str, ...]]) -> list[Column]:
    """This format drops the ids that tie an op to its end mark, so the n-th op of a name to end gets the n-th mark."""
    marked = {kind[0].removeprefix(END_MARK) for kind in kinds if kind[0].startswith(END_MARK)}
    if not marked:
        return [np.full(len(each.kinds), ABSENT) for each in threads]
    numbers = {name: number for number, name in enumerate(marked)}
    kind = np.concatenate([np.array(each.kinds) for each in threads])
    name = np.array([numbers.get(each[0].removeprefix(END_MARK), -1) for each in kinds])[kind]
    is_mark = np.array([each[0].startswith(END_MARK) for each in kinds])[kind]
    start, duration = (np.concatenate([np.array(getattr(each, key)) for each in threads]) for key in _TIMES)
    with np.errstate(all="ignore"):
        moment, first = np.where(is_mark, start, start + duration), np.full(len(marked) + 1, np.inf)
        np.fmin.at(first, name[~is_mark], start[~is_mark])
    links = np.full(len(kind), ABSENT)
    for side in (~is_mark, is_mark & (start >= first[name])):  # an earlier mark is of an op before the trace began
        order = np.flatnonzero(side & (name >= 0))
        order = order[np.lexsort((moment[order], name[order]))]
        links[order] = name[order] * len(kind) + np.arange(len(order)) - np.searchsorted(name[order], name[order])
    return np.split(links, np.cumsum([len(each.kinds) for each in threads])[:-1])


def _record(
    thread: _Thread, links: Column, track: Track, kinds: list[tuple[str, ...]], origin: float, recorder: Recorder
) -> None:
    def label_number(kind: int) -> int:
        name, *values = kinds[kind]
        return recorder.label_number(label_of(track, name, dict(zip(_LABEL_ARGUMENTS, values, strict=True))))

    count = len(thread.kinds)
    label = np.fromiter(map(Memo(label_number).__getitem__, thread.kinds), np.int64, count)
    with np.errstate(all="ignore"):
        starts, durations = np.array(thread.starts) - origin, np.array(thread.durations)
        is_sound = (np.abs(starts) < _FARTHEST_UNITS) & (np.abs(durations) < _FARTHEST_UNITS)
        start, duration = (np.rint(each * _PICOSECONDS_IN_UNIT).astype(np.int64) for each in (starts, durations))
    start = np.where(is_sound, start, ABSENT)
    end, tracks = start + duration, np.full(count, recorder.track_number(track))
    events = Events(label, np.array(thread.devices), tracks, start, end, end, np.array(thread.runs))
    recorder.add(track, events, links)


def _objects(text: str, path: str, damage: list[str], advance: Callable[[int], None]) -> Iterator[Any]:
    """One at a time, which takes little memory, and keeps those before a cut."""
    found = _LIST_START.search(text)
    position, reported, count = found.end() if found else len(text), 0, 0
    decode = json.JSONDecoder().raw_decode
    while True:
        gap = _BETWEEN.match(text, position)
        position = gap.end() if gap else position
        if text.startswith("]", position):
            return
        try:
            event, position = decode(text, position)
        except (ValueError, RecursionError):
            damage.append(f"{path} is cut off or damaged after {count:,} events; the rest is left out")
            return
        yield event
        count += 1
        if not count % _EVENTS_PER_ADVANCE:
            advance(position - reported)
            reported = position
