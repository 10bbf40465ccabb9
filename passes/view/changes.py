"""The report of `diff` between two stages, as cards whose links lead to either side."""

from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst
from hlotool.ir.wording import in_thousands, in_units
from hlotool.passes.diff.edits import Edit, Regrouping
from hlotool.passes.diff.report import Costs, Diff
from hlotool.passes.view.subject import path_of
from hlotool.passes.view.words import (
    Fact,
    Json,
    Words,
    cards,
    caveat,
    heading,
    paragraph,
    shortened,
    styled,
    table,
)

_LONGEST_HEADLINE = 200
_CONTEXT = 40  # characters that are kept around the part of two long values that differs


def changes(report: Diff | HloError, costs: tuple[Costs | None, Costs | None], partitions: bool) -> list[Json]:
    """`partitions` says that only one of the two stages is partitioned."""
    if isinstance(report, HloError):
        return [paragraph(styled(str(report), "error"))]
    blocks = [caveat(f"hlotool {report.caveat}.")] if report.caveat else []
    if report.same:
        return [paragraph("No difference was found." if blocks else "The graphs are the same."), *blocks]
    before, after = costs
    blocks += table("Costs", ["", ">before", ">after"], _cost_rows(before, after)) if before and after else []
    if before and after and partitions:
        blocks.append(caveat("Flops and bytes are the whole program's before partitioning, and one device's after it."))
    for title, edits in (("Changes", report.findings), ("Regrouped fusions", report.fusions)):
        if edits:
            blocks += [heading(f"{title} ({len(edits):,})"), cards(_card(report, edit) for edit in edits)]
    return blocks


def _cost_rows(before: Costs, after: Costs) -> list[list[str]]:
    def worded(name: str, value: int) -> str:
        return in_units(value) if "bytes" in name else in_thousands(value, "flop") if name == "flops" else f"{value:,}"

    rows = list(zip(Costs._fields, before, after, strict=True))
    rows = [row for row in rows if row[0] != "peak_bytes" or (before.peak_bytes and after.peak_bytes)]
    return [[name.replace("_", " "), worded(name, old), worded(name, new)] for name, old, new in rows if old or new]


def _card(report: Diff, edit: Edit | Regrouping) -> tuple[Words, list[Fact]]:
    facts: list[Fact] = [("before", _links("before", edit.before)), ("after", _links("after", edit.after))]
    if isinstance(edit, Edit):
        facts += [("what", _listed(edit)), ("follows", list(map(_consequence, edit.follows)))]
    return shortened(report.lines(edit)[0], _LONGEST_HEADLINE), facts


def _links(side: str, instructions: list[Inst]) -> list[Words]:
    """The page knows which stage is "before" and which "after"."""
    places = [({"stage": side, "at": path_of(inst)}, inst) for inst in instructions]
    return [[{"text": f"%{inst.name}", "place": place}, styled(f" {inst.opcode}", "faint")] for place, inst in places]


def _listed(edit: Edit) -> list[Words]:
    return [[styled(f"{each.what}: ", "faint"), _difference(each.before, each.after)] for each in edit.changes]


def _consequence(edit: Edit | Regrouping) -> Words:
    last = _links("after", edit.after[-1:]) or _links("before", edit.before[-1:])
    return [f"{edit.kind} ", last, [["; ", each] for each in _listed(edit)] if isinstance(edit, Edit) else ""]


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
