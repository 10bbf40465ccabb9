"""Which instruction of one stage is which of the next, and what the pass between them did to it.

XLA's passes mostly keep a name. Where one does not, the structural match of `diff` decides, and an instruction
that `diff` finds replaced is followed into what replaced it.
"""

from collections.abc import Iterator

from hlotool.ir.graph import Inst
from hlotool.passes.diff.edits import Edit, Regrouping
from hlotool.passes.diff.graphs import graphs_of
from hlotool.passes.diff.matching import match
from hlotool.passes.diff.properties import Properties
from hlotool.passes.diff.report import Diff
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Json, shortened

_CHANGES_NAMED = 3
_LONGEST_VALUE = 60


def transition(earlier: Subject, later: Subject, report: Diff) -> Json:
    """static/types.d.ts describes the result."""
    forward = [-1] * len(earlier.instructions)
    backward = [-1] * len(later.instructions)
    events: dict[int, list[str]] = {}

    def pair(old: int | None, new: int | None) -> None:
        if old is not None and new is not None:
            forward[old] = new if forward[old] < 0 else forward[old]
            backward[new] = old if backward[new] < 0 else backward[new]

    for old, inst in enumerate(earlier.instructions):
        new = later.named(inst.parent.name, inst.name)
        if new is not None and _is_namesake(earlier, inst, later, later.instructions[new]):
            pair(old, new)
    if -1 in forward and -1 in backward:
        for before, after in _matched(earlier, later):
            pair(earlier.numbers[before], later.numbers[after])
    edits: list[Edit | Regrouping] = [*report.findings, *(each for cause in report.findings for each in cause.follows)]
    for edit in (each for each in edits if isinstance(each, Edit)):
        if edit.kind == "replaced":
            for inst in edit.before:
                pair(earlier.number_of(inst), later.number_of(edit.after[-1]))
        elif edit.kind == "changed" and edit.after and (new := later.number_of(edit.after[0])) is not None:
            events.setdefault(new, []).extend(
                f"{each.what} {shortened(each.before, _LONGEST_VALUE)} → {shortened(each.after, _LONGEST_VALUE)}"
                for each in edit.changes
            )
    for regrouping in (*report.fusions, *(each for each in edits if isinstance(each, Regrouping))):
        for inst in regrouping.before:
            pair(earlier.number_of(inst), later.number_of(regrouping.after[-1]))
        for inst in regrouping.after:
            pair(earlier.number_of(regrouping.before[-1]), later.number_of(inst))
    fusions = {inst.attrs.calls: inst for inst in later.instructions if inst.opcode == "fusion"}

    def fate(before: Inst, after: Inst) -> list[str]:
        words = [f"%{before.name} became %{after.name}"] if before.name != after.name else []
        if before.opcode != after.opcode and words:
            words[0] += f" ({after.opcode})"
        is_renamed = forward[earlier.numbers[before.parent.root]] == later.numbers[after.parent.root]
        if before.parent.name != after.parent.name and not is_renamed:
            fusion = fusions.get(after.parent)
            words.append(f"fused into %{fusion.name}" if fusion else f"moved into %{after.parent.name}")
        return words

    told = {
        new: [*fate(earlier.instructions[old], later.instructions[new]), *events.get(new, ())]
        if old >= 0
        else ["added"]
        for new, old in enumerate(backward)
    }
    # What was merged into an instruction that has a past of its own, or is gone, has its own last words.
    endings = {
        old: fate(earlier.instructions[old], later.instructions[new]) if new >= 0 else ["removed"]
        for old, new in enumerate(forward)
        if new < 0 or backward[new] != old
    }
    return {"forward": forward, "backward": backward, "events": _worded(told), "endings": _worded(endings)}


def _is_namesake(earlier: Subject, before: Inst, later: Subject, after: Inst) -> bool:
    """Names are given out anew when a module is converted or partitioned, so a name alone is not enough."""
    lines = {earlier.origin(before).user_line, later.origin(after).user_line} - {None}
    is_mutual = earlier.named(after.parent.name, after.name) == earlier.numbers[before]
    return is_mutual and before.opcode == after.opcode and len(lines) <= 1


def _worded(events: dict[int, list[str]]) -> dict[int, str]:
    def sentence(parts: list[str]) -> str:
        rest = len(parts) - _CHANGES_NAMED
        return "; ".join(parts[:_CHANGES_NAMED]) + (f"; and {rest:,} more changes" if rest > 0 else "")

    return {number: sentence(parts) for number, parts in events.items() if parts}


def _matched(earlier: Subject, later: Subject) -> Iterator[tuple[Inst, Inst]]:
    """Unlike a diff, this looks into computations that are the same, whose instructions may have other names."""
    properties = Properties(earlier.module, later.module)
    ours, theirs = graphs_of(earlier.module, properties), graphs_of(later.module, properties)
    pending = [(earlier.module.entry, later.module.entry)]
    seen = set(pending)
    for first, second in pending:
        partners = match(ours[first], theirs[second])
        for node in reversed(ours[first].nodes):  # so that a fusion goes where its root does
            if partner := partners.get(node):
                yield node.inst, partner.inst
                if node.fusion and partner.fusion:
                    yield node.fusion, partner.fusion
                callees = zip(node.inst.called, partner.inst.called, strict=False)
                new = [pair for pair in callees if pair not in seen and pair[0] in ours and pair[1] in theirs]
                seen.update(new)
                pending += new
        for fusion, inputs in ours[first].inputs.items():
            members = ours[first].members[fusion]
            twin = partners.get(members[-1]) if members else None
            taken = {node: each for each, node in theirs[second].inputs[twin.fusion]} if twin and twin.fusion else {}
            yield from ((each, taken[partners[node]]) for each, node in inputs if partners.get(node) in taken)
