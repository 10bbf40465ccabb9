"""The outline of an XSpace: its planes, and the modules that it holds.

Only the outer two levels are stepped through here. That leaves the events unread until they are wanted, and keeps all
that lies before the place where a file is cut off.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from hlotool.formats.profile.schema import message_class

_PLANE, _ERROR, _WARNING = 1, 2, 3  # fields of an XSpace
_NAME, _LINE, _EVENT_METADATA, _STAT_METADATA, _STAT = 2, 3, 4, 5, 6  # of an XPlane
_VARINT_WIRE, _DELIMITED_WIRE = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}  # by wire type
_MODULES_PLANE = "/host:metadata"
_NAME_AND_ID = re.compile(r"(.*)\((-?\d{1,20})\)", re.DOTALL)


class Program(NamedTuple):
    """A compiled module, as a profile names it."""

    name: str
    id: int | None

    @classmethod
    def named(cls, text: str) -> "Program":
        """From such as `jit_step(7)`."""
        found = _NAME_AND_ID.fullmatch(text)
        return cls(found[1], int(found[2]) % 2**64) if found else cls(text, None)


class Plane:
    """The parts of one plane, still encoded."""

    def __init__(self, data: memoryview, is_whole: bool) -> None:
        self.parts: dict[int, list[memoryview]] = {}
        self.is_whole = is_whole
        try:
            for number, part, is_part_whole in _fields(data):
                if is_part_whole:
                    self.parts.setdefault(number, []).append(part)
                else:
                    self.is_whole = False
        except DecodeError:
            self.is_whole = False
        self.name = text(b"".join(self.parts.get(_NAME, ())))

    @property
    def lines(self) -> list[memoryview]:
        return self.parts.get(_LINE, [])

    def event_metadata(self) -> dict[int, Any]:
        return {entry.key: entry.value for entry in self._decoded(_EVENT_METADATA, "EventEntry")}

    def stat_names(self) -> dict[int, str]:
        return {entry.key: text(entry.value.name) for entry in self._decoded(_STAT_METADATA, "StatEntry")}

    def stats(self) -> list[Any]:
        return list(self._decoded(_STAT, "XStat"))

    def _decoded(self, number: int, message: str) -> Iterator[Any]:
        return map(message_class(message).FromString, self.parts.get(number, ()))


class XSpace:
    """`damage` says what is wrong with the file, and `warnings` are the profiler's own."""

    def __init__(self, data: bytes, path: str) -> None:
        self.path, self.size = path, len(data)
        self.planes: list[Plane] = []
        self.warnings: list[str] = []
        self.damage: list[str] = []
        try:
            for number, part, is_whole in _fields(memoryview(data)):
                if number == _PLANE:
                    self._add_plane(Plane(part, is_whole), is_cut=not is_whole)
                elif not is_whole:
                    self.damage.append(f"{path} is cut off after {self.size:,} bytes")
                elif number in (_ERROR, _WARNING):
                    self.warnings.append(f"the profiler says: {text(bytes(part))}")
        except DecodeError:
            self.damage.append(f"{path} is damaged after its first {len(self.planes)} planes; the rest is left out")

    def _add_plane(self, plane: Plane, is_cut: bool) -> None:
        self.planes.append(plane)
        if plane.is_whole:
            return
        # The names of a plane's events come after the events.
        lost = "some modules" if plane.name == _MODULES_PLANE else f"the events of {plane.name or 'a plane'}"
        if is_cut:
            self.damage.append(
                f"{self.path} is cut off after {self.size:,} bytes: {lost} and all that follows are lost"
            )
        else:
            self.damage.append(f"{self.path} is damaged: {lost} are lost")

    def modules(self) -> Iterator[tuple[Program, bytes]]:
        """Each HloProto, in the order of compilation."""
        found = []
        for plane in self.planes:
            for part in plane.parts.get(_EVENT_METADATA, ()) if plane.name == _MODULES_PLANE else ():
                try:
                    metadata = message_class("EventEntry").FromString(part).value
                except DecodeError:
                    self.damage.append(f"{self.path} is damaged: a module is lost")
                    continue
                program = Program.named(text(metadata.name))
                if program.id is None:
                    program = Program(program.name, metadata.id % 2**64)
                found += [(program, stat.bytes_value) for stat in metadata.stats if stat.bytes_value][:1]
        return iter(sorted(found, key=lambda each: each[0].id or 0))


def text(data: bytes) -> str:
    return data.decode(errors="replace")


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview, bool]]:
    """The number and content of each delimited field, and whether all of it is there."""
    position = 0
    while position < len(data):
        tag = 0
        try:
            tag, position = _varint(data, position)
            if tag & 7 in _FIXED_BYTES:
                position += _FIXED_BYTES[tag & 7]
                continue
            if tag < 8 or tag & 7 not in (_VARINT_WIRE, _DELIMITED_WIRE):
                raise DecodeError("not a field")
            size, position = _varint(data, position)
        except IndexError:
            yield tag >> 3, data[:0], False
            return
        if tag & 7 == _DELIMITED_WIRE:
            yield tag >> 3, data[position : position + size], position + size <= len(data)
            position += size


def _varint(data: memoryview, position: int) -> tuple[int, int]:
    """The number, and the position after it."""
    value = 0
    for count in range(10):
        byte = data[position + count]
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, position + count + 1
    raise DecodeError("a number does not end")
