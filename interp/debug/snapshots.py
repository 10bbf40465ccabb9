"""The executions that a dump folder records, and the first of them that goes wrong with a NaN."""

from collections.abc import Callable
from typing import Any

from hlotool.formats.dump import Dump, Stage
from hlotool.formats.stages import dump_name
from hlotool.interp.base.values import Value
from hlotool.interp.debug.findings import Finding
from hlotool.interp.debug.nans import holds
from hlotool.interp.runtime.snapshots import recorded_arguments, recorded_result
from hlotool.ir.errors import HloError, InputError, Note, UnsupportedError
from hlotool.ir.graph import Module

# From a module, its arguments and what to look for.
Search = Callable[[Module, list[Value], str], Finding | None]


def first_bad_step(
    folder: str, what: str, search: Search, choice: str | None, tell: Callable[[str], Any]
) -> Finding | None:
    """The first execution with a NaN in its results. Failing that, unless `what` is "result", the first with any."""
    paths = [each for each in Dump(folder).snapshots if choice in (None, *dump_name(each).spellings)]
    if not paths:
        where = f"{folder} holds no snapshots" + (f" of {choice}" if choice else "")
        raise InputError(f"{where}; XLA writes them under XLA_FLAGS=--xla_dump_hlo_snapshots")
    harmless, has_run = None, False
    for step, path in enumerate(paths):
        try:
            found = _search_snapshot(path, what, search, needs_any=what != "result" and not harmless)
        except HloError as error:
            tell(f"passing over {path}: {error.diagnostics[0].message}")
            continue
        has_run = True
        if found and found.facts["reaches_result"]:
            return _in_step(found, step, paths)
        harmless = harmless or (found and _in_step(found, step, paths))
    if not has_run:
        raise UnsupportedError(f"none of the snapshots in {folder} can be run")
    return harmless


def _search_snapshot(path: str, what: str, search: Search, needs_any: bool) -> Finding | None:
    module, snapshot, _ = Stage.of_file(path).contents()
    if snapshot is None:
        raise InputError("it is no snapshot")
    recorded, arguments = recorded_result(snapshot), recorded_arguments(snapshot, module)
    if what == "inf":
        return search(module, arguments, what)
    may_be_bad = recorded is None or holds(tuple(recorded.values()), "nan")
    found = search(module, arguments, "result") if may_be_bad else None
    if recorded and may_be_bad and not found:
        raise HloError("XLA recorded a NaN in its result, but the reference engine makes none that reaches a result")
    return found or (search(module, arguments, what) if needs_any else None)


def _in_step(found: Finding, step: int, paths: list[str]) -> Finding:
    name = dump_name(paths[step]).module
    run = sum(dump_name(each).module == name for each in paths[:step])
    note = Note(f"this is execution {run:,} of {name} (from 0): {paths[step]}")
    diagnostic = found.diagnostic.replace(notes=(note, *found.diagnostic.notes))
    return Finding(diagnostic, found.facts | {"snapshot": paths[step], "step": run})
