"""The result of `hlotool.diff`."""

from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple

from hlotool.formats.elided import elided_constants
from hlotool.ir.graph import Inst, Module
from hlotool.ir.wording import counted
from hlotool.passes.analysis.names import argument_name
from hlotool.passes.analysis.origin import Origin, origin
from hlotool.passes.diff.edits import Edit, Regrouping
from hlotool.passes.stats import Stats, describe, stats
from hlotool.text.styles import Printer

_SHOWN_OF_EACH = 12
_LINE_WIDTH = 200


class Costs(NamedTuple):
    """Of one device. Kernels and collectives are counted as written; the rest has loops multiplied out."""

    kernels: int
    flops: int
    bytes: int
    collectives: int
    collective_bytes: int
    peak_bytes: int


class Diff:
    """The `findings` between two modules, and the `fusions` that hold the same work in other kernels."""

    def __init__(self, first: Module, second: Module, findings: list[Edit], fusions: list[Regrouping]) -> None:
        self.first, self.second, self.findings, self.fusions = first, second, findings, fusions

    @property
    def same(self) -> bool:
        """Whether no difference was found. `uncompared` may hide one."""
        return not self.findings and not self.fusions

    @cached_property
    def uncompared(self) -> list[Inst]:
        """The constants whose values the text leaves out: of the side that lacks more."""
        ours, theirs = elided_constants(self.first), elided_constants(self.second)
        return [*(ours if len(ours) > len(theirs) else theirs)]

    @property
    def caveat(self) -> str | None:
        if not self.uncompared:
            return None
        return (
            f"could not compare {counted(len(self.uncompared), 'constant')} ({_listed(self.uncompared)}): "
            "the text leaves the values out, and a proto has them"
        )

    @cached_property
    def costs(self) -> tuple[Costs, Costs] | None:
        """Before and after. None if a module has errors."""
        before, after = costs_of(self.first), costs_of(self.second)
        return (before, after) if before and after else None

    def python_line(self, edit: Edit | Regrouping) -> str | None:
        """That of the last instruction that has one, which is the nearest to the result."""
        for module, instructions in ((self.second, edit.after), (self.first, edit.before)):
            for inst in reversed(instructions):
                if place := describe.python_line(module, inst):
                    return place
        return None

    def _origin(self, edit: Edit | Regrouping) -> Origin:
        sides = ((self.second, edit.after), (self.first, edit.before))
        places = (origin(module, inst) for module, instructions in sides for inst in reversed(instructions))
        return next((each._replace(argument=None) for each in places if each.user_line), Origin(None, (), None, ()))

    def edit_to_json(self, edit: Edit | Regrouping) -> dict[str, Any]:
        report: dict[str, Any] = {
            "kind": edit.kind,
            "before": [_describe(self.first, inst) for inst in edit.before],
            "after": [_describe(self.second, inst) for inst in edit.after],
            "python_line": self.python_line(edit),
        }
        report |= self._origin(edit).to_json()
        if isinstance(edit, Edit):
            report["argument"] = self._argument(edit)
            report["follow"] = len(edit.follows)
            report["consequences"] = list(map(self.edit_to_json, edit.follows))
            report["changes"] = [change._asdict() for change in edit.changes]
        return report

    def to_json(self) -> dict[str, Any]:
        """What differs, by cause.

        - `same`, `costs`: `costs` has `before` and `after`, or is `null` if a module has errors.
        - `findings`, `fusions`: For each: `kind`, `python_line`, and the instructions `before` and `after`. A finding
          has `changes`, each with `what`, `before` and `after`.
        - `uncompared_constants`: Those that the text leaves out.
        """
        costs = self.costs
        return {
            "same": self.same,
            "uncompared_constants": [inst.name for inst in self.uncompared],
            "findings": list(map(self.edit_to_json, self.findings)),
            "fusions": list(map(self.edit_to_json, self.fusions)),
            "costs": {"before": costs[0]._asdict(), "after": costs[1]._asdict()} if costs else None,
        }

    def lines(self, edit: Edit | Regrouping) -> list[str]:
        """A finding as people read it: a headline, and indented details."""
        found = self._origin(edit)
        source = f"  ({place})" if (place := str(found) if found.user_line else self.python_line(edit)) else ""
        if isinstance(edit, Regrouping):
            return [f"{edit.kind} {_listed(edit.before)} -> {_listed(edit.after)}{source}"]
        follow = (
            f"; {counted(len(edit.follows), 'change')} follow{'s' * (len(edit.follows) == 1)} from it"
            if edit.follows
            else ""
        )
        if (name := self._argument(edit)) and [each.what for each in edit.changes] == ["shape"]:
            alike = list(filter(None, map(self._argument, edit.follows)))
            others = [f"  so did {', '.join(_first_few(alike, len(alike)))}"] if alike else []
            return [f"{name} went from {edit.changes[0].before} to {edit.changes[0].after}{follow}", *others]
        lines = [(f"changed the argument {name}" if name else _headline(edit) + source) + follow]
        if edit.kind not in ("changed", "reordered"):
            lines += _quoted("-", self._printers[0], edit.before) + _quoted("+", self._printers[1], edit.after)
        changes = [
            f"  {each.what}: {' -> '.join(_where_they_differ(each.before, each.after))}" for each in edit.changes
        ]
        return lines + _first_few(changes, len(changes), "  ")

    def _argument(self, edit: Edit | Regrouping) -> str | None:
        """The name of the program's argument that an edit changes, if it does."""
        inst = edit.after[0] if edit.kind == "changed" and edit.after else None
        if not inst or inst.opcode != "parameter" or inst.parent is not self.second.entry:
            return None
        return argument_name(inst) or f"%{inst.name}"

    @cached_property
    def _printers(self) -> tuple[Printer, Printer]:
        return Printer(self.first, short=True), Printer(self.second, short=True)

    def __str__(self) -> str:
        edits: list[Edit | Regrouping] = [*self.findings, *self.fusions]
        lines = [line for each in edits for line in self.lines(each)]
        if self.caveat:
            return "\n".join([*lines, self.caveat]) if lines else f"no difference was found, but hlotool {self.caveat}"
        return "\n".join(lines) or "the graphs are the same"


def costs_of(module: Module) -> Costs | None:
    return costs_in(stats(module))


def costs_in(measured: Stats) -> Costs | None:
    """The peak is 0 if the report leaves it out."""
    totals, peak = measured.totals, measured.peak.bytes if measured.peak else 0
    if not totals:
        return None
    collectives = sum(each.traffic is not None for each in measured.kernels)
    return Costs(len(measured.kernels), totals.flops, totals.bytes, collectives, totals.collective_bytes_in, peak)


def _describe(module: Module, inst: Inst) -> dict[str, Any]:
    return describe.instruction(module, inst) | {"line": inst.span.line if inst.span else None}


def _headline(edit: Edit) -> str:
    if not (edit.before or edit.after):
        return "changed the module's header"
    last = (edit.after or edit.before)[-1]
    if edit.kind == "changed":
        earlier = edit.before[0].name
        what = f"%{last.name} ({last.opcode}{'' if earlier == last.name else f', was %{earlier}'})"
    elif edit.kind == "reordered":
        what = "the collectives of the schedule"
    elif edit.kind == "replaced":
        what = f"{counted(len(edit.before), 'instruction')} by {len(edit.after):,}"
    else:
        what = counted(len(edit.before) + len(edit.after), "instruction")
    return f"{edit.kind} {what} in %{last.parent.name}"


def _quoted(sign: str, printer: Printer, instructions: list[Inst]) -> list[str]:
    lines = [f"  {sign} {_cut(printer.instruction(inst))}" for inst in instructions[:_SHOWN_OF_EACH]]
    return _first_few(lines, len(instructions), f"  {sign} ")


def _listed(instructions: list[Inst]) -> str:
    return ", ".join(_first_few([f"%{inst.name}" for inst in instructions], len(instructions)))


def _first_few(items: list[str], total: int, indent: str = "") -> list[str]:
    more = [f"{indent}... {total - _SHOWN_OF_EACH:,} more"] if total > _SHOWN_OF_EACH else []
    return items[:_SHOWN_OF_EACH] + more


def _where_they_differ(before: str, after: str) -> tuple[str, str]:
    """Of two long texts, the stretch around their first difference."""
    common = sum(1 for _ in takewhile(bool, map(str.__eq__, before, after)))
    if max(len(before), len(after)) > _LINE_WIDTH and common > _LINE_WIDTH // 2:
        before, after = (f"...{each[common - _LINE_WIDTH // 4 :]}" for each in (before, after))
    return _cut(before), _cut(after)


def _cut(text: str) -> str:
    return text if len(text) <= _LINE_WIDTH else text[: _LINE_WIDTH - 3] + "..."
