"""The modules that a profile's events are of: its own, or else those that XLA dumped near it."""

import os
from collections.abc import Iterable
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from hlotool.formats import profile, stages
from hlotool.formats.files import holds_module, read_bytes
from hlotool.formats.profile.recording import Recording
from hlotool.formats.profile.xspace import Program
from hlotool.formats.stage import Contents, Stage
from hlotool.formats.stages import DumpName
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Module

if TYPE_CHECKING:
    from hlotool.formats.profile.pairing import Pairing


class ProfileStage(Stage):
    """A compiled module that a profile holds. It is decoded when it is first read."""

    def __init__(self, recording: Recording, program: Program) -> None:
        proto, path = recording.modules[program]
        super().__init__(DumpName(program.name, ""), [path])
        self.own_name, self.program, self.size, self._recording = program.name, program, len(proto), recording

    def read(self) -> Module | HloError:
        self._outcome = self._outcome or self._recording.module(self.program)
        return self._outcome

    def contents(self) -> Contents:
        return Contents(self.module(), None, None)

    def device_ids(self) -> list[int]:
        """The id of the device that each of the module's own devices is, where it tells."""
        return self._recording.device_ids(self.program)


class Timed(NamedTuple):
    """A module of a profile. It has no `stage` if only its events are there, and no `programs` if it did not run."""

    name: str
    stage: Stage | None
    programs: list[Program]  # what its events call it


class ProfileModules:
    """`dumped` are the stages of the folder that the profile was found in; a file that is given alone has None."""

    def __init__(self, recording: Recording, dumped: list[Stage] | None) -> None:
        self.recording = recording
        self.own = _stages_of(recording)
        if dumped is None:
            dumped = [] if self.own else _stages_near(recording.paths[0])
        self._outside = _by_program(dumped)

    @property
    def outside(self) -> list[Stage]:
        """The compiled modules that are not in the profile's own file."""
        return list(self._outside)

    @cached_property
    def _pairing(self) -> "Pairing":
        from hlotool.formats.profile.pairing import Pairing

        return Pairing(self.recording.trace())

    def busiest(self, name: str | None = None) -> Timed | None:
        """The one that took the most time, of all or of those with this name. None if no such one ran."""
        if not (program := self._pairing.busiest(name)):
            return None
        # The profile's own modules come first, since they are sure to fit.
        candidates, own = _by_program(self.own), {each.own_name for each in self.own}
        candidates |= {stage: known for stage, known in self._outside.items() if known[0] not in own}
        if stage := self._pairing.holder(program, candidates):
            return Timed(candidates[stage][0], stage, self._pairing.programs_of(stage, candidates))
        return Timed(program.name, None, [program])

    def main(self) -> Timed:
        """The busiest or, if none is known to have run, the largest."""
        largest = max(self.own, key=lambda each: each.size, default=None)
        return self.busiest() or Timed(largest.own_name if largest else "", largest, [])

    def timed(self, stage: Stage) -> Timed | None:
        """None for a stage from before the end of compilation."""
        candidates = _by_program(self.own) if stage in self.own else self._outside
        same = stage if stage in candidates else next((each for each in candidates if each.path == stage.path), None)
        return Timed(candidates[same][0], stage, self._pairing.programs_of(same, candidates)) if same else None

    def dumped_twin(self, stage: Stage) -> Stage | None:
        """The file that XLA dumped one of the profile's own modules to, beside which its earlier stages lie."""
        program = stage.program if isinstance(stage, ProfileStage) else None
        return next((each for each, known in self._outside.items() if known == program and each.name.stage), None)


def _stages_of(recording: Recording) -> list[ProfileStage]:
    return [ProfileStage(recording, each) for each in recording.modules]


def _stages_near(path: str) -> list[Stage]:
    """Those of the XSpace that a Chrome trace is an excerpt of, or else of a dump around the file."""
    if twin := profile.xspace_beside(path):
        return [*_stages_of(Recording([twin], read_bytes))]
    for folder in profile.folders_around(path) if os.path.isfile(path) else ():
        paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)))
        if found := [each for each in paths if stages.dump_name(each).is_compiled and holds_module(each)]:
            return [Stage(name, files) for name, files in stages.by_stage(found)]
    return []


def _by_program(found: Iterable[Stage]) -> dict[Stage, tuple[str, int | None]]:
    """The compiled ones, each with the name and the id that a profile would give it."""
    return {
        each: each.program if isinstance(each, ProfileStage) else each.name.name_and_id
        for each in found
        if isinstance(each, ProfileStage) or each.name.is_compiled
    }
