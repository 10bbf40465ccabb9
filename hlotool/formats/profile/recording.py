"""One recording of a job: the profile of each of its hosts."""

import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

from hlotool.formats import decoding
from hlotool.formats.profile import PROGRESS, is_trace, is_xspace
from hlotool.formats.profile.xspace import Program, XSpace
from hlotool.formats.proto.files import read_proto
from hlotool.formats.proto.schema import message_class
from hlotool.ir.errors import HloError, InputError, LimitError
from hlotool.ir.graph import Module

if TYPE_CHECKING:
    from hlotool.formats.profile.events import Recorder, Trace

_SUFFIXES = re.compile(r"\.?(?:xplane\.pb|trace\.json)$")


class Recording:
    """`modules` has each module's HloProto and its file. `notes` say what is damaged, missing or left out.

    `read` gives a file's content. The events are decoded when they are first asked for.
    """

    def __init__(self, paths: list[str], read: Callable[[str], bytes]) -> None:
        self.paths, self._read = paths, read
        self.modules: dict[Program, tuple[bytes, str]] = {}
        self.damage: list[str] = []
        self.remarks: list[str] = []
        self._traces: set[str] = set()  # the files that are Chrome traces
        self._trace: Trace | None = None
        self._last: tuple[str, XSpace | bytes | None] | None = None  # of many hosts, only one's file is held at a time
        for path in reversed(paths):
            if isinstance(space := self._opened(path), XSpace):
                self.modules |= {program: (proto, path) for program, proto in space.modules()}
                self.damage += space.damage
                self.remarks += space.warnings

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys([*self.damage, *self.remarks]))

    def module(self, program: Program) -> Module | HloError:
        """One of `modules` or, in its place, the reason why it cannot be read."""
        proto, path = self.modules[program]
        try:
            return read_proto(proto, path)
        except HloError as error:
            return error

    def device_ids(self, program: Program) -> list[int]:
        """The id of the device that each of a module's own devices is, where the module tells."""
        assignment = message_class("HloProto").FromString(self.modules[program][0]).hlo_module.device_assignment
        by_partition = [each.replica_device_ids for each in assignment.computation_devices]
        return [each for replica in zip(*by_partition, strict=False) for each in replica]

    @property
    def why_no_modules(self) -> str:
        path = self.paths[0]
        cause = "a Chrome trace has only times" if path in self._traces else "the profiler recorded none"
        remedy = "put it into the folder that XLA wrote under XLA_FLAGS=--xla_dump_to=DIR"
        return f"{path} holds no modules" + ("" if self.damage else f": {cause}") + f"; {remedy}"

    def errors(self, has_modules: bool) -> list[HloError]:
        """Why modules are missing, or may be."""
        if self.damage:
            return [HloError("; ".join(dict.fromkeys(self.damage)), rule="syntax")]
        return [] if has_modules else [InputError(self.why_no_modules)]

    def trace(self) -> "Trace":
        if self._trace is None:
            from hlotool.formats.profile.events import Recorder

            recorder = Recorder()
            for done, path in enumerate(self.paths):
                recorder.begin_host(_SUFFIXES.sub("", decoding.without_packing_suffix(os.path.basename(path))))
                self._record(path, recorder, done)
                self._last = None
            self._trace = recorder.trace()
            if tell := PROGRESS.get():
                tell(1.0)
        return self._trace

    def _record(self, path: str, recorder: "Recorder", done: int) -> None:
        from hlotool.formats.profile import chrome, xevents

        content, position = self._opened(path), 0
        size = content.size if isinstance(content, XSpace) else len(content or b"")

        def advance(count: int) -> None:
            nonlocal position
            position += count
            if tell := PROGRESS.get():
                tell((done + position / size) / len(self.paths))

        if isinstance(content, XSpace):
            xevents.read_events(content, recorder, advance)
            self.damage += content.damage
        elif content:
            self.damage += chrome.read_events(content, path, recorder, advance)

    def _opened(self, path: str) -> XSpace | bytes | None:
        if not self._last or self._last[0] != path:
            self._last = None
            data = self._content(path)
            if is_xspace(data):
                self._last = path, XSpace(data, path)
            elif is_trace(data):
                self._last = path, data
                self._traces.add(path)
            else:
                self.damage.append(f"{path} is {'no profile, or cut off or damaged at its start' if data else 'empty'}")
                self._last = path, None
        return self._last[1]

    def _content(self, path: str) -> bytes:
        try:
            return self._read(path)
        except LimitError:
            raise
        except HloError as error:
            if not (start := decoding.unpacked_start(path)):
                raise InputError(error.diagnostics) from None
            self.damage.append(f"{path} is cut off or damaged, and only its first {len(start):,} bytes can be unpacked")
            return start
