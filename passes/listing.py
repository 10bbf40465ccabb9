"""`hlotool.list_dump`: the modules of a dump folder, by stage, or those of a file."""

import os
from typing import Any, NamedTuple

from hlotool.formats.dump import Dump, Stage
from hlotool.formats.stages import DumpName
from hlotool.ir.errors import HloError, InputError
from hlotool.passes.stats import Summary, stats


class Row(NamedTuple):
    """A stage with its headline figures. It has none if its file cannot be read."""

    name: DumpName
    files: list[str]  # the same stage in several formats, or all snapshots; the first one is read
    number: int  # by which `load` picks it
    summary: Summary | None
    error: str | None = None  # why the figures, or some of them, are missing, unless `verify` shows it

    def to_json(self) -> dict[str, Any]:
        figures = self.summary._asdict() if self.summary else dict.fromkeys(Summary._fields)
        figures["devices"] = self.summary.devices if self.summary else None
        return {"number": self.number, **self.name._asdict(), "files": self.files, **figures, "error": self.error}


class Listing(NamedTuple):
    stages: list[Row]

    def to_json(self) -> dict[str, Any]:
        return {"modules": [stage.to_json() for stage in self.stages]}


def list_dump(folder: str | os.PathLike[str]) -> Listing:
    """The modules below a folder, the largest first, each with its stages in the order of compilation.

    Of a file, such as a log, the modules in their order.
    """
    dump = Dump(folder)
    if dump.path != "-" and not os.path.exists(dump.path):
        raise InputError(f"there is no folder {dump.path}; XLA writes them under XLA_FLAGS=--xla_dump_to=DIR")
    if not dump.is_folder and len(dump.stages) == 1:
        dump.stages[0].module()  # a file with nothing to list is an error
    rows = list(map(_row, dump.stages))
    return Listing(_largest_first(rows) if dump.is_folder else rows)


def _row(stage: Stage) -> Row:
    try:
        report = stats(stage.module(), quick=True)
        problem = report.why_unmeasured and f"cannot measure {stage.path}: {report.why_unmeasured}"
        return Row(stage.name, stage.files, stage.number, report.summary, problem)
    except HloError as error:  # one damaged module must not hide the others
        problem = error.diagnostics[0].message.removeprefix(f"{stage.path}: ")
        return Row(stage.name, stage.files, stage.number, None, f"cannot list {stage.path}: {problem}")


def _largest_first(rows: list[Row]) -> list[Row]:
    """A module's stages stay together."""
    sizes: dict[str, int] = {}
    for row in rows:
        sizes[row.name.module] = max(sizes.get(row.name.module, 0), row.summary.instructions if row.summary else 0)
    return sorted(rows, key=lambda row: (-sizes[row.name.module], row.number))
