"""The report of `diff` between two stages, as cards whose links lead to either side."""

from hlotool.ir.graph import Inst
from hlotool.ir.wording import in_thousands, in_units
from hlotool.passes.analysis.origin import short_line
from hlotool.passes.diff import Diff
from hlotool.passes.diff.edits import Edit, Regrouping
from hlotool.passes.diff.report import Costs
from hlotool.passes.view.subject import path_of
from hlotool.passes.view.words import (
    Fact,
    Json,
    Words,
    cards,
    heading,
    paragraph,
    styled,
    table,
)

_CONTEXT = 40  # characters that are kept around the part of two long values that differs


def changes(report: Diff, costs: tuple[Costs | None, Costs | None]) -> list[Json]:
    if report.same:
        return [paragraph("The graphs are the same.")]
    before, after = costs
    blocks = table("Costs", ["", ">before", ">after"], _cost_rows(before, after)) if before and after else []
    for title, edits in (("Changes", report.findings), ("Changes of fusion", report.fusions)):
        if edits:
            blocks += [heading(f"{title} ({len(edits):,})"), cards(_card(report, edit) for edit in edits)]
    return blocks


def _cost_rows(before: Costs, after: Costs) -> list[list[str]]:
    def worded(name: str, value: int) -> str:
        return in_units(value) if "bytes" in name else in_thousands(value, "flop") if name == "flops" else f"{value:,}"

    rows = zip(Costs._fields, before, after, strict=True)
    return [[name.replace("_", " "), worded(name, old), worded(name, new)] for name, old, new in rows if old or new]


def _card(report: Diff, edit: Edit | Regrouping) -> tuple[Words, list[Fact]]:
    def links(side: str, instructions: list[Inst]) -> Fact:
        places = [({"stage": side, "at": path_of(inst)}, inst) for inst in instructions]
        return side, [[{"text": f"%{i.name}", "place": place}, styled(f" {i.opcode}", "faint")] for place, i in places]

    facts = [links("before", edit.before), links("after", edit.after)]
    if isinstance(edit, Edit):
        facts.append(("what", [[styled(f"{c.what}: ", "faint"), _difference(c.before, c.after)] for c in edit.changes]))
    return [styled(edit.kind, "strong"), " ", short_line(report.python_line(edit) or "")], facts


def _difference(before: str, after: str) -> str:
    """Both values, less most of what they start and end with alike."""
    start = _alike(before, after)
    end = _alike(before[start:][::-1], after[start:][::-1])
    start, end = max(start - _CONTEXT, 0), max(end - _CONTEXT, 0)
    return " → ".join("…" * bool(start) + each[start : len(each) - end] + "…" * bool(end) for each in (before, after))


def _alike(first: str, second: str) -> int:
    """The length of the start that they share."""
    differing = (at for at, (ours, theirs) in enumerate(zip(first, second, strict=False)) if ours != theirs)
    return next(differing, min(len(first), len(second)))
