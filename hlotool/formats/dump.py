"""One model for whatever holds modules: a file, a log, a folder that XLA dumped, a profile, or an export.

A `Dump` is a list of `Stage`s, each one module at one point of its compilation. XLA's own files are told apart by
their names, and read only when they are asked for, since a dump of every pass has thousands.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from hlotool.formats import profile, stages
from hlotool.formats.decoding import unpacked_start
from hlotool.formats.files import (
    Path,
    all_read,
    display_name,
    files_below,
    how_to_pick,
    module_files,
    read_bytes,
)
from hlotool.formats.stage import Contents, Stage, proto_beside
from hlotool.formats.stages import PIPELINE_START, SOURCE, DumpName
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted, suggestion

if TYPE_CHECKING:
    from hlotool.formats.profile.modules import ProfileModules, Timed
    from hlotool.formats.profile.recording import Recording

__all__ = ["Choice", "Contents", "Dump", "History", "Stage", "load", "load_all", "proto_beside"]

Choice = str | int | None  # a module's name, or its number from 0

_NAMES_SHOWN = 8
_SHORTEST_XSPACE = 32  # bytes by which its content tells what it is


def load(path: Path, module: Choice = None) -> Module:
    """Read the one module of a file, in any format; "-" is standard input.

    Of a file or a dump folder that holds several, `module` picks one by its name or by its number from 0.
    """
    return Dump(path).stage(module).module()


def load_all(path: Path, module: Choice = None) -> list[Module]:
    """Read every module of a file in order, such as the graphs of a PyTorch-XLA log; or only the one that is picked."""
    dump = Dump(path)
    if module is None and not dump.is_folder:
        return all_read(each.read() for each in dump.stages)
    return [dump.stage(module).module()]


class History(NamedTuple):
    """One module through its compilation, on one host."""

    module: str
    host: str
    stages: list[Stage]  # in HLO
    snapshots: list[str]  # in the order of their executions
    sources: list[Stage]  # the StableHLO that XLA was given

    def pass_of(self, index: int) -> str:
        """The pass that made a stage from the one before it."""
        stage, earlier = self.stages[index].name.passes, self.stages[index - 1].name.passes
        if not stage.before:
            return stage.pipeline or self.stages[index].name.stage
        if stage.after == PIPELINE_START and earlier.pipeline not in ("", stage.pipeline):
            # A pass may run a pipeline of its own on what it made, as the partitioner does, and is dumped only then.
            later = (each.name.passes for each in self.stages[index:])
            resumed = next((each for each in later if each.pipeline == earlier.pipeline), None)
            if resumed and resumed.after == earlier.before != stage.pipeline:
                return resumed.after
        return stage.after


class Dump:
    """The modules below a path. "-" is standard input. `content` is that of a file which was read already."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path, self._content = os.fspath(path), content
        self.is_folder = content is None and path != "-" and os.path.isdir(path)
        self._error: HloError | None = None  # why the file cannot be read; standard input can be tried only once
        self._seen: list[Stage] = []
        self._unseen = self._found()

    @cached_property
    def files(self) -> list[str]:
        """Those that hold modules. A stage may be in several, each in another format."""
        return self._exported or module_files(self.path) if self.is_folder else [self.path]

    @property
    def is_export(self) -> bool:
        return self.is_folder and bool(self._exported)

    @cached_property
    def recording(self) -> "Recording | None":
        """The profile that this is or holds, with each host's latest file."""
        if self.is_folder:
            found = profile.profiles_among(files_below(self.path))
        else:
            found = [display_name(self.path)] if self._is_profile() else []
        if not found:
            return None
        from hlotool.formats.profile.recording import Recording

        latest = profile.latest_of_each_host(found)
        recording = Recording(latest, read_bytes if self.is_folder else self._hand_over)
        if len(latest) < len(found):
            recording.remarks.append(f"{self.path} holds earlier profiles too; this is {latest[-1]}")
        return recording

    def _is_profile(self) -> bool:
        try:
            self._content = read_bytes(self.path) if self._content is None else self._content
        except HloError as error:
            self._error = error
            return os.path.isfile(self.path) and profile.is_profile(unpacked_start(self.path, profile.SNIFFED_BYTES))
        is_broken_xspace = profile.is_named_xspace(self.path) and len(self._content) < _SHORTEST_XSPACE
        return is_broken_xspace or profile.is_profile(self._content)

    def _hand_over(self, _: str) -> bytes:
        """A profile's content is too large to keep once it is decoded."""
        content, self._content = self._content, None
        if content is None:
            raise self._error or InputError(f"{self.path} was read already")
        return content

    @cached_property
    def profiled(self) -> "ProfileModules | None":
        """The modules that the profile's events may be of."""
        if not self.recording:
            return None
        from hlotool.formats.profile.modules import ProfileModules

        return ProfileModules(self.recording, self._dumped if self.is_folder else None)

    def timed(self, choice: Choice = None) -> "Timed | None":
        """The module of a profile with this number or name, or else that which took the most time.

        None if there is no profile, or the choice is a stage from before the end of compilation.
        """
        if not (profiled := self.profiled):
            return None
        if choice is None:
            return profiled.main()
        name = str(choice).lstrip("@%")
        if _as_number(choice) is None and (busiest := profiled.busiest(name)):
            return busiest
        stage = self.stage(choice)
        if stage.name.stage and name in stage.name._replace(stage="").spellings:
            stage = next((each for each in profiled.outside if each.name.module == stage.name.module), stage)
        return profiled.timed(stage)

    @cached_property
    def _dumped(self) -> list[Stage]:
        """A folder's stages, but for those in profiles."""
        groups = stages.by_stage(each for each in self.files if not profile.is_named_xspace(each))
        return [Stage(name, files) for name, files in groups]

    def all_files(self) -> list[str]:
        """All that a run may read: also the proto beside a text, and an export's weights."""
        if self.is_export:
            return [os.path.join(parent, name) for parent, _, names in os.walk(self.path) for name in names]
        if self.is_folder:
            return [*self.files, *profile.profiles_among(files_below(self.path))]
        return [self.path, *filter(None, [proto_beside(self.path)])]

    @cached_property
    def _exported(self) -> list[str]:
        from hlotool.formats.torch_export import exported_functions

        return exported_functions(self.path)

    @cached_property
    def stages(self) -> list[Stage]:
        """A folder's are in the order of compilation, and a file's as it has them. Raises InputError if none."""
        if not self.files and not self.recording:
            raise InputError(f"{self.path} holds no modules; XLA writes them under XLA_FLAGS=--xla_dump_to=DIR")
        return list(self._numbered())

    def _numbered(self) -> Iterator[Stage]:
        """Each file is read once, and a long log no further than its stages are taken."""
        yield from list(self._seen)
        for stage in self._unseen:
            stage.number = len(self._seen)
            self._seen.append(stage)
            yield stage

    def _found(self) -> Iterator[Stage]:
        if self.is_export:
            yield from map(_exported_stage, self._exported)
        elif self.is_folder:
            for stage in self._dumped:
                yield from [stage] if stage.name.stage else Stage.each_in(stage.name, stage.files)
            dumped = {stage.name.name_and_id[0] for stage in self._dumped if stage.name.stage}
            own = self.profiled.own if self.profiled else []
            yield from self._of_profile([each for each in own if each.own_name not in dumped], bool(self._dumped))
        elif self.profiled:
            yield from self._of_profile([*self.profiled.own, *self.profiled.outside], False)
        elif self._error:
            yield Stage(DumpName("?", ""), self.files).holding(self._error, None)
        else:
            for stage in Stage.each_in(DumpName("", ""), self.files, self._content):
                stage.name = DumpName(stage.own_name or "?", "")
                yield stage

    def _of_profile(self, found: list[Stage], has_others: bool) -> Iterator[Stage]:
        """These stages, and then one that stands for what is lost."""
        yield from found
        if self.recording:
            for error in self.recording.errors(has_modules=has_others or bool(found)):
                yield Stage(DumpName("?", ""), self.recording.paths).holding(error, None)

    @property
    def hosts(self) -> list[str]:
        """The folders that XLA dumped to: several, if those of a job's processes were gathered in one."""
        return list(dict.fromkeys(each.host for each in self.histories))

    @property
    def snapshots(self) -> list[str]:
        """The files of the recorded executions, in their order."""
        return stages.in_execution_order(self.files)

    @cached_property
    def histories(self) -> list[History]:
        """Of each module that XLA dumped, on each host."""
        found: dict[tuple[str, str], History] = {}
        for name, files in stages.by_stage(self.files):
            if not name.stage:
                continue
            stage = Stage(name, files)
            history = found.setdefault((stage.host, name.module), History(name.module, stage.host, [], [], []))
            if stage.is_snapshot:
                history.snapshots.extend(stages.in_execution_order(files))
            else:
                (history.sources if name.stage == SOURCE else history.stages).append(stage)
        return list(found.values())

    def stage(self, choice: Choice = None) -> Stage:
        """The one with this number or name, or with no choice the only one. Of a module's stages, the first in HLO.

        What is wrong with the others does not matter.
        """
        if choice is None:
            return self._only_stage()
        number, seen = _as_number(choice), list[Stage]()
        for stage in self._numbered():
            if stage.number == number:
                return stage
            seen.append(stage)
        if len(seen) == 1 and (self.recording or not self.is_folder) and isinstance(seen[0].read(), HloError):
            return seen[0]
        matching = [each for each in seen if number is None and str(choice).lstrip("@%") in self._spellings(each)]
        if len({each.name.module for each in matching}) == 1 and all(each.name.stage for each in matching):
            return min(matching, key=lambda each: each.name.stage == SOURCE)
        if len(matching) > 1 and self.profiled and (busiest := self.profiled.busiest(matching[0].own_name)):
            matching = [each for each in matching if each is busiest.stage] or matching
        if len(matching) != 1:
            raise self._not_one(choice, matching, seen)
        return matching[0]

    def _only_stage(self) -> Stage:
        if (timed := self.timed()) and timed.stage:
            return timed.stage
        if timed and len(self.stages) == 1:  # such as the reason why there is no module
            return self.stages[0]
        if self.is_folder and not self._exported:
            raise InputError(f"cannot read {self.path}: it is a folder", remedies=how_to_pick(self.path))
        if len(self.stages) > 1:
            modules = all_read(each.read() for each in self.stages)
            message = f"expected one module, but the {'folder' if self.is_folder else 'file'} holds {len(modules)}"
            raise InputError(message, modules[1].span, remedies=how_to_pick(self.path))
        return self.stages[0]

    def _spellings(self, stage: Stage) -> set[str]:
        if not self.is_folder and not stage.name.stage:
            return {stage.own_name} - {""}
        return {*stage.name.spellings, stage.own_name, *map(os.path.basename, stage.files)} - {""}

    def _not_one(self, choice: str | int, matching: list[Stage], seen: list[Stage]) -> InputError:
        place = display_name(self.path)
        compiled = list(dict.fromkeys(each.name.module for each in matching if each.name.stage))
        if len(compiled) > 1:
            shown = compiled[:_NAMES_SHOWN] + ["..."] * (len(compiled) > _NAMES_SHOWN)
            message = f"{place} holds {len(compiled)} modules named {choice}; pick one of {', '.join(shown)}"
        elif matching:
            shown = [str(each.number) for each in matching[:_NAMES_SHOWN]] + ["..."] * (len(matching) > _NAMES_SHOWN)
            message = (
                f"{place} holds {len(matching)} modules named {choice}; pick one by its number: {', '.join(shown)}"
            )
        elif _as_number(choice) is not None:
            message = f"there is no module {choice}: {place} holds {counted(len(seen), 'module')}, numbered from 0"
        else:
            names = [each.own_name or each.name.module for each in seen]
            message = f"{place} holds no module named {choice!r}{suggestion(str(choice), names)}"
            message = "; ".join([message, *dict.fromkeys(self.recording.damage if self.recording else ())])
        return InputError(message, remedies=how_to_pick(self.path)[:1] if self.path != "-" else ())


def _exported_stage(file: str) -> Stage:
    from hlotool.formats.torch_export import with_weights

    stage = Stage(DumpName(os.path.splitext(os.path.basename(file))[0], ""), [file])
    try:
        return stage.holding(with_weights(stage.module(), file), None)
    except HloError as error:
        return stage.holding(error, None)


def _as_number(choice: str | int) -> int | None:
    if isinstance(choice, str):
        return int(choice) if choice.isascii() and choice.isdigit() and len(choice) < 19 else None
    return choice
