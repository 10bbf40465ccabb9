"""One model for whatever holds modules: a file, a log, a folder that XLA dumped, a profile, or an export.

A `Dump` is a list of `Stage`s, each one module at one point of its compilation. XLA's own files are told apart by
their names, and read only when they are asked for, since a dump of every pass has thousands.
"""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from hlotool.formats import profile, stages
from hlotool.formats.decoding import PACKING_SUFFIXES, unpacked_start
from hlotool.formats.files import (
    Path,
    all_read,
    display_name,
    files_below,
    holds_module,
    how_to_pick,
    load_each,
    module_files,
    read_bytes,
)
from hlotool.formats.stages import PIPELINE_START, SNAPSHOT, SOURCE, DumpName
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.graph import Module
from hlotool.ir.shape import compatible, tuple_shape
from hlotool.ir.wording import counted, suggestion
from hlotool.text.parser import SyntaxErrors

if TYPE_CHECKING:
    from hlotool.formats.profile.pairing import Pairing
    from hlotool.formats.profile.recording import Recording
    from hlotool.formats.profile.xspace import Program
    from hlotool.formats.proto.files import Snapshot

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


class Contents(NamedTuple):
    """A module with all that its dump holds for running it."""

    module: Module
    snapshot: "Snapshot | None"
    constants_from: str | None  # the file that had the constants which this one left out


class Stage:
    """One module at one point of its compilation."""

    def __init__(self, name: DumpName, files: list[str]) -> None:
        self.name = name
        self.files = files  # the same stage in several formats, or all snapshots; the first one is read
        self.number = 0  # its place in the dump, by which `load` picks it
        self.number_in_file = 0
        self.own_name = ""  # the name in the module's header, if its file had to be read to find it
        self._outcome: Module | HloError | None = None
        self._content: bytes | None = None  # of a proto that was read already, as standard input can be only once

    @classmethod
    def of_file(cls, path: str) -> "Stage":
        """For a file of XLA's own, which holds one module."""
        return cls(stages.dump_name(path), [path])

    @classmethod
    def each_in(cls, name: DumpName, files: list[str], content: bytes | None = None) -> Iterator["Stage"]:
        """One for each module of any file, which is read as far as these are taken."""
        try:
            content = read_bytes(files[0]) if content is None else content
        except HloError as error:
            yield cls(name, files)._holding(error, None)
            return
        for number, outcome in enumerate(load_each(files[0], content)):
            stage = cls(name, files)._holding(outcome, content)
            stage.number_in_file = number
            yield stage

    def _holding(self, outcome: Module | HloError, content: bytes | None) -> "Stage":
        module = outcome.remains if isinstance(outcome, SyntaxErrors) else outcome
        self._outcome, self.own_name = outcome, module.name if isinstance(module, Module) else ""
        self._content = content if isinstance(outcome, Module) and outcome.spelling is None else None
        return self

    @property
    def path(self) -> str:
        return self.files[0]

    @property
    def host(self) -> str:
        """The folder that it was dumped to. Each process of a job needs its own."""
        folder = os.path.dirname(self.path)
        is_nested = self.name.stage == SOURCE and os.path.basename(folder) == self.name.module
        return os.path.dirname(folder) if is_nested else folder

    @property
    def is_snapshot(self) -> bool:
        return SNAPSHOT in self.name.stage

    def read(self) -> Module | HloError:
        """The module as its file has it or, in its place, the reason why it cannot be read."""
        return self._outcome or next(load_each(self.path))

    def module(self) -> Module:
        """The same, but the reason is raised."""
        return all_read([self.read()])[0]

    def contents(self) -> Contents:
        """The module with what text leaves to the proto beside it: large constants, and the entry's shardings."""
        source = self if self._outcome else next(Stage.each_in(self.name, self.files))
        module = source.module()
        if source._content is None:
            return _completed(module, self.path)
        from hlotool.formats.proto.files import read_snapshot

        return _completed(module, self.path)._replace(snapshot=read_snapshot(source._content, display_name(self.path)))

    def __repr__(self) -> str:
        return f"Stage({self.name.module!r}, {self.name.stage!r})"


class ProfileStage(Stage):
    """A compiled module that a profile holds. It is decoded when it is first read."""

    def __init__(self, recording: "Recording", program: "Program") -> None:
        super().__init__(DumpName(program.name, ""), [recording.modules[program][1]])
        self.own_name, self.program, self._recording = program.name, program, recording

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
    programs: list["Program"]  # what its events call it


def proto_beside(path: str) -> str | None:
    """The proto that XLA dumped together with a text, if it is there."""
    stem = stages.stem_of(path)
    candidates = (stem + kind + packing for kind in (".hlo.pb", ".hlo.pbtxt") for packing in ("", *PACKING_SUFFIXES))
    return next((each for each in candidates if each != path and os.path.isfile(each)), None)


def _completed(module: Module, path: str) -> Contents:
    from hlotool.formats.elided import KnownConstants, elided_constants, with_constants

    sibling, is_elided = proto_beside(path), bool(elided_constants(module))
    lacks_shardings = module.spelling is not None and module.header.num_partitions > 1
    if sibling is None or not (is_elided or lacks_shardings):
        return Contents(module, None, None)
    outcome, known = Stage.of_file(sibling).read(), KnownConstants()
    if isinstance(outcome, HloError) and not is_elided:  # the text alone can be run, and `verify` reports the proto
        return Contents(module, None, None)
    (twin,) = all_read([outcome])
    known.learn(twin)
    module = with_constants(module, known.by_name) if is_elided else module.clone()
    for inst in elided_constants(module):
        message = f"the values of %{inst.name} are left out, and {sibling} has no such {inst.shape} constant"
        raise InputError(message, inst.span, "elided-constant")
    ours, theirs = (tuple_shape([*each.entry.signature.parameters, each.entry.root.shape]) for each in (module, twin))
    if compatible(ours, theirs):  # the text may have been edited
        recorded = twin.header
        module.header = module.header.replace(
            parameter_shardings=recorded.parameter_shardings, output_sharding=recorded.output_sharding
        )
    return Contents(module, None, sibling if is_elided else None)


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
        if stage.after == PIPELINE_START and stage.pipeline != earlier.pipeline:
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

    def timed(self, choice: Choice = None) -> Timed | None:
        """The module of a profile with this number or name, or else that which took the most time.

        None if there is no profile, or the choice is a stage from before the end of compilation.
        """
        if not (pairing := self._pairing):
            return None
        # The profile's own modules come first, since they are sure to fit.
        candidates, own = _by_program(self._recorded), {each.own_name for each in self._recorded}
        candidates |= {stage: program for stage, program in self._compiled.items() if program[0] not in own}
        name = None if choice is None or _as_number(choice) is not None else str(choice).lstrip("@%")
        if program := pairing.busiest(name) if choice is None or name else None:
            stage = pairing.holder(program, candidates)
            programs = pairing.programs_of(stage, candidates) if stage else [program]
            return Timed(program.name or (stage.own_name if stage else ""), stage, programs)
        if choice is None:
            return Timed("", None, [])
        stage = self.stage(choice)
        if stage.name.stage and name in stage.name._replace(stage="").spellings:
            stage = next((each for each in self._compiled if each.name.module == stage.name.module), stage)
        return self.timed_stage(stage)

    def timed_stage(self, stage: Stage) -> Timed | None:
        """The same for one of `stages`."""
        if not (pairing := self._pairing):
            return None
        candidates = _by_program(self._recorded) if stage in self._recorded else self._compiled
        same = stage if stage in candidates else next((each for each in candidates if each.path == stage.path), None)
        return same and Timed(candidates[same][0], stage, pairing.programs_of(same, candidates))

    def dumped_twin(self, stage: Stage) -> Stage | None:
        """The file of a folder that XLA dumped a profile's module to, beside which its earlier stages lie."""
        program = stage.program if isinstance(stage, ProfileStage) else None
        return next((each for each, known in self._compiled.items() if known == program and each is not stage), None)

    @cached_property
    def _pairing(self) -> "Pairing | None":
        if not self.recording:
            return None
        from hlotool.formats.profile.pairing import Pairing

        return Pairing(self.recording.trace())

    @cached_property
    def _compiled(self) -> dict[Stage, tuple[str, int | None]]:
        """The modules outside the profile that its events may be of."""
        return _by_program(self._dumped if self.is_folder else self._beside)

    @cached_property
    def _recorded(self) -> list[ProfileStage]:
        return [ProfileStage(self.recording, each) for each in self.recording.modules] if self.recording else []

    @cached_property
    def _dumped(self) -> list[Stage]:
        """A folder's stages, but for those in profiles."""
        groups = stages.by_stage(each for each in self.files if not profile.is_named_xspace(each))
        return [Stage(name, files) for name, files in groups]

    @cached_property
    def _beside(self) -> list[Stage]:
        """For a profile without modules: those of the XSpace that it is an excerpt of, or else of a dump around it."""
        if self._recorded or not os.path.isfile(self.path):
            return []
        if twin := profile.xspace_beside(self.path):
            return list(Dump(twin)._recorded)
        for folder in profile.folders_around(self.path):
            paths = (os.path.join(folder, name) for name in sorted(os.listdir(folder)))
            if found := [each for each in paths if stages.dump_name(each).is_compiled and holds_module(each)]:
                return [Stage(name, files) for name, files in stages.by_stage(found)]
        return []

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
            yield from self._of_profile([each for each in self._recorded if each.own_name not in dumped], bool(dumped))
        elif self.recording:
            yield from self._of_profile([*self._recorded, *self._beside], False)
        elif self._error:
            yield Stage(DumpName("?", ""), self.files)._holding(self._error, None)
        else:
            for stage in Stage.each_in(DumpName("", ""), self.files, self._content):
                stage.name = DumpName(stage.own_name or "?", "")
                yield stage

    def _of_profile(self, found: list[Stage], has_others: bool) -> Iterator[Stage]:
        """These stages, and then one that stands for what is lost."""
        yield from found
        if self.recording:
            for error in self.recording.errors(has_modules=has_others or bool(found)):
                yield Stage(DumpName("?", ""), self.recording.paths)._holding(error, None)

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
        if len(matching) > 1 and all(isinstance(each, ProfileStage) for each in matching):
            timed = self.timed(matching[0].own_name) if self._has_run(matching[0].own_name) else None
            matching = [timed.stage] if timed and timed.stage else matching
        if len(matching) != 1:
            raise self._not_one(choice, matching, seen)
        return matching[0]

    def _has_run(self, name: str) -> bool:
        return bool(self._pairing and self._pairing.busiest(name))

    def _only_stage(self) -> Stage:
        if (timed := self.timed()) and timed.stage:
            return timed.stage
        if timed:  # no module is known to have run, so the reason is that of a damaged profile, if it is one
            all_read(each.read() for each in self.stages)
            if len(self.stages) == 1:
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
        if matching:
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


def _by_program(found: Iterable[Stage]) -> dict[Stage, tuple[str, int | None]]:
    """The compiled ones, each with the name and the id that a profile would give it."""
    return {
        each: each.program if isinstance(each, ProfileStage) else each.name.name_and_id
        for each in found
        if isinstance(each, ProfileStage) or each.name.is_compiled
    }


def _exported_stage(file: str) -> Stage:
    from hlotool.formats.torch_export import with_weights

    stage = Stage(DumpName(os.path.splitext(os.path.basename(file))[0], ""), [file])
    try:
        return stage._holding(with_weights(stage.module(), file), None)
    except HloError as error:
        return stage._holding(error, None)


def _as_number(choice: str | int) -> int | None:
    if isinstance(choice, str):
        return int(choice) if choice.isascii() and choice.isdigit() and len(choice) < 19 else None
    return choice
