"""The result of `hlotool.bisect`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hlotool.formats.dump import Stage
from hlotool.formats.stages import PIPELINE_START
from hlotool.interp.debug.findings import Finding
from hlotool.interp.debug.report import Comparison
from hlotool.ir.errors import Diagnostic, Note
from hlotool.ir.graph import Inst, Module
from hlotool.ir.wording import counted
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part
from hlotool.passes.diff.edits import Edit
from hlotool.passes.diff.report import Diff

_NEAREST_EDITS = 3


class Skipped(NamedTuple):
    file: str
    reason: str


class Culprit(NamedTuple):
    """The first stage that gives another result. If it has no `comparison`, its run ended in the `failure`."""

    name: str  # of the pass
    stage: Stage
    last_good: Stage
    unseen: list[Stage]  # those in between, which could not be run
    comparison: Comparison | None
    failure: Sequence[Diagnostic]
    diff: Diff

    @property
    def edits(self) -> list[Edit]:
        """Those of the pass that lie nearest before the first wrong instruction."""
        divergence = self.comparison.divergence if self.comparison else None
        distances = _distances(self.diff.second, divergence) if divergence else {}

        def distance(edit: Edit) -> float:
            return min((distances.get(inst, float("inf")) for inst in edit.after), default=float("inf"))

        return sorted(self.diff.findings, key=distance)[:_NEAREST_EDITS]


class Bisection(NamedTuple):
    """`recorded` is the comparison with a snapshot, if no pass is at fault and yet XLA's own result is wrong."""

    modules: list[str]  # those that were run. If anything is wrong, it is in the last.
    stages: int
    skipped: list[Skipped]
    snapshot: str | None = None  # that gave the last module's inputs
    culprit: Culprit | None = None
    recorded: Comparison | None = None
    unchecked: Sequence[str] = ()  # the last stage of each module, if it could not be run
    is_placed: bool = True  # False if no file says which partition holds which part of an output

    @property
    def agrees(self) -> bool:
        return not (self.culprit or self.recorded)

    @property
    def pass_name(self) -> str | None:
        return self.culprit.name if self.culprit else None

    @property
    def divergence(self) -> Finding | None:
        return self.culprit.comparison.divergence if self.culprit and self.culprit.comparison else None

    @property
    def diagnostics(self) -> list[Diagnostic]:
        if self.recorded:
            message = f"no pass changes the result of {self.modules[-1]}, but the snapshot's is wrong"
            note = Note("so the fault is in the code that XLA made from the last stage, or in its runtime")
            return [Diagnostic(message, None, "mismatch", notes=(note,)), *self.recorded.diagnostics]
        if not (culprit := self.culprit):
            return []
        notes = [f"the last good stage is {culprit.last_good.path}", f"the first bad stage is {culprit.stage.path}"]
        if culprit.unseen:
            passes = ", ".join(dict.fromkeys(each.name.passes.after or each.name.stage for each in culprit.unseen))
            notes.append(f"it may also be one of the passes before it whose stages cannot be run: {passes}")
        if not self.is_placed:
            notes.append("placement was not checked, so a pass that only moves parts may be mending the partitioner's")
        who = f"the pass {culprit.name}"
        if culprit.name == PIPELINE_START or not culprit.stage.name.passes.pipeline:
            who = f"a pass that was not dumped, before {culprit.stage.name.stage},"
        is_invalid = bool(culprit.failure) and culprit.failure[0].rule != "deadlock"
        does = "makes" if is_invalid else "changes the result of"
        summary = Diagnostic(f"{who} {does} {self.modules[-1]}{' invalid' * is_invalid}", None, "bad-pass")
        details = culprit.comparison.diagnostics if culprit.comparison else culprit.failure
        return [summary.replace(notes=tuple(map(Note, notes))), *details]

    def to_json(self) -> dict[str, Any]:
        """The pass at fault, and what was run.

        - `pass`, `module`, `stage`, `file`, `last_good`: `null` if no pass is at fault. `agrees` is true if nothing is.
        - `outputs`, `divergence`, `diff`: As for `--against`, and the nearest findings as for `diff`.
        - `modules`, `stages`, `skipped`, `snapshot`: What was run, how many stages agreed, and the `file` and `reason`
          of each that was passed over. `unchecked` lists the last stages among them.
        """
        culprit = self.culprit
        comparison = culprit.comparison if culprit else self.recorded
        return {
            "agrees": self.agrees,
            "pass": self.pass_name,
            "module": None if self.agrees else self.modules[-1],
            "stage": culprit.stage.name.stage if culprit else None,
            "file": culprit.stage.path if culprit else None,
            "last_good": culprit.last_good.path if culprit else None,
            **(comparison.to_json() if comparison else {"outputs": [], "divergence": None}),
            "diff": list(map(culprit.diff.edit_to_json, culprit.edits)) if culprit else [],
            "snapshot": self.snapshot,
            "modules": self.modules,
            "stages": self.stages,
            "unchecked": list(self.unchecked),
            "placement_checked": self.is_placed,
            "skipped": [each._asdict() for each in self.skipped],
        }

    def __str__(self) -> str:
        ran = f"{counted(self.stages, 'stage')} of {counted(len(self.modules), 'module')} agree"
        unseen = f", and {len(self.skipped):,} could not be run" if self.skipped else ""
        verdict = f"no pass changes the result: {ran}{unseen}"
        if self.unchecked:
            verdict = f"the last passes were not checked, since {self.unchecked[0]} cannot be run: {ran}{unseen}"
        placement = "" if self.is_placed else "; placement was not checked, as no file says which partition holds what"
        return "\n".join(map(str, self.diagnostics)) or verdict + placement


def _distances(module: Module, finding: Finding) -> dict[Inst, int]:
    """For each instruction from which the finding's is computed, the number of steps between them."""
    named = [inst for inst in module.instructions() if inst.name == finding.instruction]
    # A manual region runs as a computation with a name of its own.
    starts = list(map(Part, [inst for inst in named if inst.parent.name == finding.facts["computation"]] or named))
    nearest_first = list(Dataflow(callers_of(module)).upstream(starts))
    return {part.inst: count for part, count in reversed(nearest_first)}
