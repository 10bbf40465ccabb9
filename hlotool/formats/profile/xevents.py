"""The events of an XSpace.

A Python object for each event and each of its stats would take minutes for a large profile. But protobuf reads
messages that are put end to end as one, appending to its repeated fields. So a batch of events, with a marker before
each, is decoded in one call, and comes out as columns.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from hlotool.formats.profile.events import (
    ABSENT,
    IGNORED,
    Column,
    Device,
    Events,
    Memo,
    Recorder,
    Role,
    Track,
    Value,
    label_of,
    track_of,
    whole_number,
)
from hlotool.formats.profile.schema import message_class
from hlotool.formats.profile.xspace import Plane, XSpace, text

_BATCH = 1 << 12  # events; their columns stay in the cache
_LABEL_STATS = ("hlo_op", "hlo_module", "program_id")
_LINK_STATS = ("_p", "_c")  # the producer and the consumer of one id
_FARTHEST_PICOSECONDS = 2**61  # 26 days; keeps sums of two times within 64 bits


def read_events(space: XSpace, recorder: Recorder, advance: Callable[[int], None]) -> None:
    """`advance` is told of each part of the file, in bytes, that is done. Adds to the space's `damage`."""
    clock = _Clock()
    for plane in space.planes:
        if plane.is_whole and any(track_of(plane.name, line) for line in ("Stream", "XLA Ops")):
            try:
                reader = _PlaneReader(plane, recorder, clock)
            except DecodeError:
                space.damage.append(f"{space.path} is damaged: the events of {plane.name} are lost")
                continue
            for line in plane.lines:
                try:
                    reader.read_line(line, advance)
                except DecodeError:
                    space.damage.append(f"{space.path} is damaged: some events of {plane.name} are lost")


class _Clock:
    """A line may count from 1970, which in picoseconds is past 64 bits."""

    def __init__(self) -> None:
        self._origin: int | None = None

    def picoseconds(self, nanoseconds: int) -> int:
        self._origin = nanoseconds if self._origin is None else self._origin
        since = (nanoseconds - self._origin) * 1000
        return since if abs(since) < _FARTHEST_PICOSECONDS else 0


class _PlaneReader:
    def __init__(self, plane: Plane, recorder: Recorder, clock: _Clock) -> None:
        self._plane, self._recorder, self._clock = plane, recorder, clock
        self._metadata, self._stat_names = plane.event_metadata(), plane.stat_names()
        self._stat_ids: dict[str, list[int]] = {}
        for number, name in self._stat_names.items():
            self._stat_ids.setdefault(name, []).append(number)
        self._values: list[Value] = []
        self._value_numbers = Memo(self._add_value)
        self._whole_numbers = Memo(self._whole_number)
        self._labels: dict[Track, Memo[tuple[int, ...]]] = {}
        self._properties = self._named_values(plane.stats())
        stat = message_class("XStat")(metadata_id=ABSENT)
        marker = message_class("XEvent")(metadata_id=ABSENT, offset_ps=ABSENT, duration_ps=ABSENT, stats=[stat])
        self._marker: bytes = marker.SerializeToString()

    def read_line(self, data: memoryview, advance: Callable[[int], None]) -> None:
        line = message_class("XLine").FromString(data)
        track = track_of(self._plane.name, text(line.name)) or track_of(self._plane.name, text(line.display_name))
        count = len(line.events)
        if not (track and count):
            advance(len(data))
            return
        if track.ordinal is not None:
            self._recorder.properties[Device(track.platform, track.ordinal, self._recorder.host)] = self._properties
        number, origin = self._recorder.track_number(track), self._clock.picoseconds(line.timestamp_ns)
        for first in range(0, count, _BATCH):
            batch = line.events[first : first + _BATCH]
            self._read_batch(batch, track, number, origin)
            advance(len(data) * len(batch) // count)

    def _read_batch(self, batch: list[bytes], track: Track, number: int, origin: int) -> None:
        count = len(batch)
        columns = message_class("EventColumns").FromString(self._marker.join([b"", *batch]))
        names, offsets, durations = (
            _by_event(each, count) for each in (columns.metadata_id, columns.offset_ps, columns.duration_ps)
        )
        stats = _Stats(columns.stats[:], count)

        def column(name: str, numbers: Memo[bytes]) -> Column:
            owners, found = stats.having(self._stat_ids.get(name, []))
            if found and found.count(found[0]) == len(found):  # comparing is quicker than hashing
                return _scattered(count, owners, np.array(numbers[found[0]]))
            return _scattered(count, owners, np.fromiter(map(numbers.__getitem__, found), np.int64, len(found)))

        kind = track._replace(name="")
        labels = self._labels.setdefault(kind, Memo(partial(self._label_number, kind)))
        keys = zip(names.tolist(), *(column(name, self._value_numbers).tolist() for name in _LABEL_STATS), strict=True)
        label = np.fromiter(map(labels.__getitem__, keys), np.int64, count)
        label[(np.abs(offsets) > _FARTHEST_PICOSECONDS) | (durations > _FARTHEST_PICOSECONDS)] = IGNORED
        if (label == IGNORED).all():
            return
        devices, runs = (column(name, self._whole_numbers) for name in ("device_ordinal", "run_id"))
        owners, found = stats.having([each for name in _LINK_STATS for each in self._stat_ids.get(name, [])])
        links = _scattered(count, owners, self._distinct_numbers(found))
        start = offsets + origin
        end = start + durations
        self._recorder.add(track, Events(label, devices, np.full(count, number), start, end, end, runs), links)

    def _distinct_numbers(self, stats: list[bytes]) -> Column:
        """For values that do not repeat, which a memo would only pile up."""
        columns = message_class("StatColumns").FromString(b"".join(stats))
        for numbers in (columns.unsigned, columns.signed):
            if len(numbers) == len(stats):
                return np.asarray(numbers, np.int64)
        return np.fromiter(map(self._whole_number, stats), np.int64, len(stats))

    def _label_number(self, track: Track, key: tuple[int, ...]) -> int:
        if key[0] not in self._metadata:
            return IGNORED
        metadata = self._metadata[key[0]]
        stats = self._named_values(metadata.stats)
        stats.update((name, self._values[at]) for name, at in zip(_LABEL_STATS, key[1:], strict=True) if at != ABSENT)
        is_tpu_op = track.platform == "TPU" and track.role is not Role.RUN  # whose name may be all its text
        name = metadata.display_name if is_tpu_op else b""
        return self._recorder.label_number(label_of(track, text(name or metadata.name), stats))

    def _named_values(self, stats: Iterable[Any]) -> dict[str, Value]:
        return {self._stat_names.get(stat.metadata_id, ""): self._value_of(stat) for stat in stats}

    def _value_of(self, stat: Any) -> Value:
        if stat.HasField("ref_value"):  # a string that many share is kept among the stats' names
            return self._stat_names.get(stat.ref_value, "")
        value: Value = text(stat.str_value)
        for field in ("int64_value", "uint64_value", "double_value"):
            value = getattr(stat, field) if stat.HasField(field) else value
        return value

    def _add_value(self, data: bytes) -> int:
        self._values.append(self._value_of(message_class("XStat").FromString(data)))
        return len(self._values) - 1

    def _whole_number(self, data: bytes) -> int:
        number = whole_number(self._value_of(message_class("XStat").FromString(data)))
        return ABSENT if number is None else (number + 2**63) % 2**64 - 2**63


class _Stats:
    """The stats of a batch, still encoded, with the event that each belongs to."""

    def __init__(self, encoded: list[bytes], count: int) -> None:
        ids = message_class("StatColumns").FromString(b"".join(encoded)).metadata_id
        if len(ids) != len(encoded):  # an id of 0 is left out
            ids = [message_class("XStat").FromString(each).metadata_id for each in encoded]
        self._encoded, self._ids = np.fromiter(encoded, object, len(encoded)), np.asarray(ids, np.int64)
        self._owners = _owners(self._ids == ABSENT, count)

    def having(self, ids: list[int]) -> tuple[Column, list[bytes]]:
        """The events that have one of these stats, and the stats."""
        places = np.flatnonzero(np.isin(self._ids, ids, kind="sort"))
        return self._owners[places], self._encoded[places].tolist()


def _owners(is_marker: Column, count: int) -> Column:
    owners: Column = np.cumsum(is_marker) - 1
    if not len(owners) or owners[-1] != count - 1:
        raise DecodeError("an event runs into the next")
    return owners


def _by_event(field: Any, count: int) -> Column:
    """One value for each event, from a column in which a value follows its event's marker, unless it is 0."""
    values = np.asarray(field, np.int64)
    is_marker = values == ABSENT
    result = np.zeros(count, np.int64)
    result[_owners(is_marker, count)[~is_marker]] = values[~is_marker]
    return result


def _scattered(count: int, owners: Column, values: Column) -> Column:
    result = np.full(count, ABSENT, np.int64)
    result[owners] = values
    return result
