"""The result of `hlotool.diff`."""

from functools import cached_property
from typing import Any, NamedTuple

from hlotool.ir.graph import Inst, Module
from hlotool.ir.wording import counted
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
        return not self.findings and not self.fusions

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

    def edit_to_json(self, edit: Edit | Regrouping) -> dict[str, Any]:
        report: dict[str, Any] = {
            "kind": edit.kind,
            "before": [_describe(self.first, inst) for inst in edit.before],
            "after": [_describe(self.second, inst) for inst in edit.after],
            "python_line": self.python_line(edit),
        }
        if isinstance(edit, Edit):
            report["changes"] = [change._asdict() for change in edit.changes]
        return report

    def to_json(self) -> dict[str, Any]:
        costs = self.costs
        return {
            "same": self.same,
            "findings": list(map(self.edit_to_json, self.findings)),
            "fusions": list(map(self.edit_to_json, self.fusions)),
            "costs": {"before": costs[0]._asdict(), "after": costs[1]._asdict()} if costs else None,
        }

    def lines(self, edit: Edit | Regrouping) -> list[str]:
        """A finding as people read it: a headline, and indented details."""
        source = f"  ({place})" if (place := self.python_line(edit)) else ""
        if isinstance(edit, Regrouping):
            return [f"{edit.kind} {_listed(edit.before)} -> {_listed(edit.after)}{source}"]
        lines = [_headline(edit) + source]
        if edit.kind != "changed":
            lines += _quoted("-", self._printers[0], edit.before) + _quoted("+", self._printers[1], edit.after)
        changes = [f"  {each.what}: {_cut(each.before)} -> {_cut(each.after)}" for each in edit.changes]
        return lines + _first_few(changes, len(changes), "  ")

    @cached_property
    def _printers(self) -> tuple[Printer, Printer]:
        return Printer(self.first, short=True), Printer(self.second, short=True)

    def __str__(self) -> str:
        edits: list[Edit | Regrouping] = [*self.findings, *self.fusions]
        lines = [line for each in edits for line in self.lines(each)]
        return "\n".join(lines) or "the graphs are the same"


def costs_of(module: Module) -> Costs | None:
    return costs_in(stats(module))


def costs_in(measured: Stats) -> Costs | None:
    totals, peak = measured.totals, measured.peak
    if not (totals and peak):
        return None
    collectives = sum(each.traffic is not None for each in measured.kernels)
    return Costs(len(measured.kernels), totals.flops, totals.bytes, collectives, totals.collective_bytes_in, peak.bytes)


def _describe(module: Module, inst: Inst) -> dict[str, Any]:
    return describe.instruction(module, inst) | {"line": inst.span.line if inst.span else None}


def _headline(edit: Edit) -> str:
    if not (edit.before or edit.after):
        return "changed the module's header"
    last = (edit.after or edit.before)[-1]
    if edit.kind == "changed":
        earlier = edit.before[0].name
        what = f"%{last.name} ({last.opcode}{'' if earlier == last.name else f', was %{earlier}'})"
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


def _cut(text: str) -> str:
    return text if len(text) <= _LINE_WIDTH else text[: _LINE_WIDTH - 3] + "..."
