"""The executions that a dump folder records, and the first of them that goes wrong with a NaN."""

from collections.abc import Callable
from typing import Any

from hlotool.formats.dump import Dump, Stage
from hlotool.formats.stages import dump_name
from hlotool.interp.debug.findings import Finding
from hlotool.interp.debug.nans import holds
from hlotool.interp.runtime.snapshots import recorded_arguments, recorded_result
from hlotool.ir.errors import Diagnostic, HloError, InputError, Note, UnsupportedError

# From a module, its arguments, what to look for, and perhaps the results that were `recorded`.
Search = Callable[..., Finding | None]
_HOW_TO_RECORD = (
    "JAX and TensorFlow: XLA_FLAGS='--xla_dump_to=DIR --xla_dump_hlo_snapshots', or hlotool.jax.save(DIR, f, *args)",
    "PyTorch-XLA writes none: call hlotool.torch.save(DIR, tensors) before the step's sync, and run DIR's files",
)


def first_bad_step(
    folder: str, what: str, search: Search, choice: str | None, tell: Callable[[str], Any]
) -> Finding | None:
    """The first execution with a NaN in its results. Failing that, unless `what` is "result", the first with any."""
    paths = [each for each in Dump(folder).snapshots if choice in (None, *dump_name(each).spellings)]
    if not paths:
        where = f"{folder} holds no snapshots" + (f" of {choice}" if choice else "")
        raise InputError([Diagnostic(where, None, "input", notes=tuple(map(Note, _HOW_TO_RECORD)))])
    harmless, has_run = None, False
    for step, path in enumerate(paths):
        try:
            found = _search_snapshot(path, what, search, needs_any=what != "result" and not harmless)
        except HloError as error:
            if error.diagnostics[0].rule == "found-nan":
                raise HloError(
                    [each.replace(notes=(_step_note(step, paths), *each.notes)) for each in error.diagnostics]
                ) from None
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
    found = search(module, arguments, "result", recorded=list((recorded or {}).values())) if may_be_bad else None
    return found or (search(module, arguments, what) if needs_any else None)


def _execution(step: int, paths: list[str]) -> int:
    return sum(dump_name(each).module == dump_name(paths[step]).module for each in paths[:step])


def _step_note(step: int, paths: list[str]) -> Note:
    return Note(
        f"this is execution {_execution(step, paths):,} of {dump_name(paths[step]).module} (from 0): {paths[step]}"
    )


def _in_step(found: Finding, step: int, paths: list[str]) -> Finding:
    diagnostic = found.diagnostic.replace(notes=(_step_note(step, paths), *found.diagnostic.notes))
    return Finding(diagnostic, found.facts | {"snapshot": paths[step], "step": _execution(step, paths)})
