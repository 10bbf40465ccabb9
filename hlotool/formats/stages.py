"""What the names of the files in a dump folder say: the module, the stage of its compilation, and the execution."""

import heapq
import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from hlotool.formats.decoding import without_packing_suffix

SNAPSHOT, SOURCE = "snapshot", "stablehlo"  # the stages that hold values, and what XLA was given
PIPELINE_START = "pipeline-start"  # in place of the pass that ran last

_SUFFIX = re.compile(r"(?:\.hlo)?\.(?:txt|pb|pbtxt|hlo|mlir|mlirbc)$")
# An optional time stamp or prefix, the module's number and name, and the stage.
_DUMP_NAME = re.compile(r"((?:.*\.)?module_\d+(?:\.[^.]+(?:\.\d{1,3}(?=\.))*)?)(?:\.(.+))?")
_NUMBER_AND_NAME = re.compile(r"(?:.*\.)?(module_\d+)\.?(.*)")
_BETWEEN_PASSES = re.compile(r"\d+\.(?P<pipeline>.+?)\.after_(?P<after>.+?)(?:\.before_(?P<before>.+))?")
_EXECUTION = re.compile(r"snapshot\.(?:.*[._])?(-?\d+)")


class Passes(NamedTuple):
    """Where a stage lies, in a dump of every pass."""

    pipeline: str = ""
    after: str = ""  # the pass that ran last
    before: str = ""  # the one that is next. A step inside a pass has none.


class DumpName(NamedTuple):
    """Such as `module_0007.jit_step` and `cpu_after_optimizations`. Other files have no stage."""

    module: str
    stage: str

    @property
    def passes(self) -> Passes:
        found = _BETWEEN_PASSES.fullmatch(self.stage)
        return Passes(**found.groupdict("")) if found else Passes()

    @property
    def is_compiled(self) -> bool:
        """Whether this is the stage that runs, of whose instructions a profile tells."""
        return self.stage.endswith("after_optimizations")

    @property
    def name_and_id(self) -> tuple[str, int | None]:
        """Such as `jit_step` and 7, by which a profile knows the module."""
        found = _NUMBER_AND_NAME.fullmatch(self.module)
        return (found[2], int(found[1].removeprefix("module_")[:19])) if found else (self.module, None)

    @property
    def spellings(self) -> set[str]:
        """What people call it: `module_0007.jit_step`, `module_0007` or `jit_step`, perhaps with its stage."""
        found = _NUMBER_AND_NAME.fullmatch(self.module)
        modules = {self.module, *(found.groups() if found else ())} - {""}
        return modules | {f"{module}.{self.stage}" for module in modules if self.stage}


def stem_of(path: str) -> str:
    """The path without the suffixes that tell its format."""
    return _SUFFIX.sub("", without_packing_suffix(path))


def dump_name(path: str) -> DumpName:
    parent, name = os.path.split(path)
    if name == "module.mlir" and _DUMP_NAME.fullmatch(os.path.basename(parent)):
        return DumpName(os.path.basename(parent), SOURCE)
    found = _DUMP_NAME.fullmatch(stem_of(name))
    return DumpName(found[1], found[2] or "") if found else DumpName(stem_of(name), "")


def _stage_order(stage: str) -> tuple[int, str]:
    """Sorts stages as XLA goes through them. Those between two passes start with their number."""
    landmarks = (SOURCE, "before_optimizations", None, "after_optimizations", SNAPSHOT)
    return next((at for at, word in enumerate(landmarks) if word and word in stage), landmarks.index(None)), stage


def by_stage(paths: Iterable[str]) -> list[tuple[DumpName, list[str]]]:
    """Group the files that hold one stage of one module, text first. The groups are in the order of compilation."""
    groups: dict[tuple[str, DumpName], list[str]] = {}
    for path in sorted(paths, key=lambda path: not without_packing_suffix(path).endswith(".txt")):
        name = dump_name(path)
        if name.stage.startswith(f"{SNAPSHOT}."):  # there is one for each execution
            name = name._replace(stage=SNAPSHOT)
        groups.setdefault((os.path.dirname(path), name), []).append(path)
    found = [(name, files) for (_, name), files in groups.items()]
    return sorted(found, key=lambda group: (group[0].module, _stage_order(group[0].stage), group[1][0]))


def in_execution_order(paths: Iterable[str]) -> list[str]:
    """The snapshots among some files.

    The executions of one module have consecutive numbers of 32 bits, from any start. Between modules, only the times
    of the files tell the order.
    """
    by_module: dict[str, list[tuple[int, str]]] = {}
    for path in sorted(paths):
        name = dump_name(path)
        if found := _EXECUTION.search(name.stage):
            by_module.setdefault(name.module, []).append((int(found[1]), path))
    runs = []
    for numbered in by_module.values():
        has_wrapped = max(numbered)[0] - min(numbered)[0] > 1 << 31
        numbered.sort(key=lambda each: (has_wrapped and each[0] < 0, each))
        runs.append([path for _, path in numbered])
    return list(heapq.merge(*runs, key=os.path.getmtime))
