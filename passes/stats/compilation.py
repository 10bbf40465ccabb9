"""A module as XLA left it, together with the module that XLA was given.

The first says what a device does. Only the second has the mesh, the global shapes and the author's constraints.
"""

import glob
import os
import re
from functools import cached_property

from hlotool.formats import stages
from hlotool.formats.dump import Choice, Dump, Stage
from hlotool.formats.files import Path, display_name
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.graph import Module
from hlotool.passes.analysis.cost import module_cost
from hlotool.passes.stats.work import Work
from hlotool.passes.verify import verified_for_passes

_GIVEN = "before_optimizations"
_NUMBERED = re.compile(r"(?:.*\.)?module_(\d+)\.?(.*)")
# An initialiser's text may be longer than the step's, but not by more than this factor.
_RIVAL_FACTOR = 8
_MOST_RIVALS = 4


class Compilation:
    """Its stages are read when they are first asked for."""

    def __init__(self, final: Stage | Module, given: Stage | Module | None = None) -> None:
        self._final, self._given = final, given
        self.stage = final if isinstance(final, Stage) else None
        self.dump: Dump | None = None  # that it was found in, which may hold a profile

    @cached_property
    def module(self) -> Module:
        return self._final.module() if isinstance(self._final, Stage) else self._final

    @cached_property
    def source(self) -> Module | None:
        """The module before optimisation, if the dump has it beside a later stage. It is not verified."""
        read = self._given.read() if isinstance(self._given, Stage) else self._given
        return read if isinstance(read, Module) else None

    @property
    def earliest(self) -> Module:
        return self.source or self.module

    def complete_source(self) -> Module:
        """The earliest stage, with the constants that only the proto beside its text has."""
        earliest = self._given or self._final
        return earliest.contents().module if isinstance(earliest, Stage) else earliest

    @property
    def file(self) -> str:
        if self.stage:
            return display_name(self.stage.path)
        return self.module.span.file if self.module.span else self.module.name

    @property
    def is_compiled(self) -> bool:
        """Whether XLA dumped it, which it does once for each compilation. A log repeats a graph at each run."""
        return bool(self.stage and self.stage.name.stage)

    @property
    def is_of_torch(self) -> bool:
        return self.module.name.startswith(("IrToHlo", "SyncTensorsGraph"))

    @property
    def function(self) -> str:
        """The module's name without the numbers that change from one run to the next."""
        found = _NUMBERED.fullmatch(self.stage.name.module) if self.stage and self.is_compiled else None
        return re.sub(r"\.\d+$", "", found[2] if found and found[2] else self.module.name)


def compilations_in(dump: Dump) -> list[Compilation]:
    """Each module once, at its final stage, in the order in which they were compiled."""
    return [_found_in(dump, each) for each in _compilations_in(dump)]


def _found_in(dump: Dump, compilation: Compilation) -> Compilation:
    compilation.dump = dump if dump.recording else None
    return compilation


def _compilations_in(dump: Dump) -> list[Compilation]:
    if not dump.is_folder:
        return [_with_sibling(stage) for stage in dump.stages]
    loose = [Compilation(stage) for stage in dump.stages if not stage.name.stage]
    found = []
    for history in sorted(dump.histories, key=lambda each: (each.host, _number(each.module))):
        if known := history.stages or history.sources or [Stage.of_file(each) for each in history.snapshots[:1]]:
            given = known[0] if len(known) > 1 and _is_given(known[0]) else next(iter(history.sources), None)
            found.append(Compilation(known[-1], None if _is_given(known[-1]) else given))
    return found + loose


def compilation_at(path: Path | Dump, choice: Choice = None) -> Compilation:
    """The one that is picked, or else a folder's main module. A name without a stage means the final one.

    Of a profile, the main module is the one that took the most time.
    """
    dump = path if isinstance(path, Dump) else Dump(path)
    if dump.profiled and (timed := dump.timed(choice)) and (timed.stage or timed.programs):
        if not timed.stage:
            raise InputError(f"{dump.path} has the times of {timed.name}, but not the module")
        twin = dump.profiled.dumped_twin(timed.stage)
        return _found_in(dump, Compilation(timed.stage, _with_sibling(twin or timed.stage)._given))
    if choice is None and dump.is_folder and not dump.is_export:
        return _main(compilations_in(dump))
    stage = dump.stage(choice)
    if dump.is_folder and stage.name.stage and str(choice) in stage.name._replace(stage="").spellings:
        for each in compilations_in(dump):
            if each.stage and (each.stage.host, each.stage.name.module) == (stage.host, stage.name.module):
                return each
    return _found_in(dump, _with_sibling(stage))


def _number(module: str) -> int:
    found = _NUMBERED.fullmatch(module)
    return int(found[1]) if found else 0


def _is_given(stage: Stage) -> bool:
    return stage.name.stage in (_GIVEN, stages.SOURCE)


def _with_sibling(stage: Stage) -> Compilation:
    name = stages.dump_name(stage.path)
    if name.stage in ("", _GIVEN, stages.SOURCE):
        return Compilation(stage)
    stem = os.path.join(os.path.dirname(stage.path), f"{name.module}.{_GIVEN}")
    beside = stages.by_stage(glob.glob(f"{glob.escape(stem)}.*"))
    groups = [files for sibling, files in beside if sibling.stage == _GIVEN]
    return Compilation(stage, Stage.of_file(groups[0][0]) if groups else None)


def _main(found: list[Compilation]) -> Compilation:
    """Of the few with the longest files, the one that does most arithmetic. Of equals, the last that was compiled."""
    found = [each for each in found if each.is_compiled] or found  # not the files that Shardy writes beside them
    sizes = {each: os.path.getsize(each.stage.path) for each in reversed(found) if each.stage}
    longest = sorted(sizes, key=lambda each: -sizes[each])[:_MOST_RIVALS]
    rivals = [each for each in longest if sizes[each] * _RIVAL_FACTOR >= sizes[longest[0]]]
    return rivals[0] if len(rivals) == 1 else max(rivals, key=_weight)


def _weight(compilation: Compilation) -> tuple[int, int]:
    """Random numbers take an initialiser many flops, but none of them in products."""
    try:
        module = verified_for_passes(compilation.module)
    except HloError:
        return -1, -1
    return sum(each.arithmetic.matrix_flops * each.runs for each in Work(module).kernels), module_cost(module).flops
