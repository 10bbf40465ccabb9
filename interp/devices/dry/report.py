"""What a dry run found."""

from collections import Counter
from typing import Any, NamedTuple

from hlotool.ir.errors import Diagnostic, Note, Span
from hlotool.ir.graph import Inst
from hlotool.ir.groups import Groups
from hlotool.passes.placing.lineup import Parting
from hlotool.passes.spmd.grid import Grid


class Traffic(NamedTuple):
    """Each of `groups` meets so often at one instruction. For a send, a group is a source and its target."""

    inst: Inst
    python_line: tuple[str, int] | None
    grid: Grid
    groups: Groups
    meetings: int
    bytes_each: int  # the operands of one member at one meeting
    data_decides: bool  # each branch and loop that data decides is then counted once

    @property
    def opcode(self) -> str:
        return self.inst.op.plain

    @property
    def total_bytes(self) -> int:
        """What all members put in, at all meetings."""
        givers = len(self.groups) if self.opcode == "send" else sum(map(len, self.groups))
        return givers * self.meetings * self.bytes_each

    def to_json(self) -> dict[str, Any]:
        return {
            "instruction": self.inst.name,
            "opcode": self.opcode,
            **_place(self.inst.span),
            "python_line": "{}:{}".format(*self.python_line) if self.python_line else None,
            "groups": self.groups,
            "meetings": self.meetings,
            "bytes_each": self.bytes_each,
            "total_bytes": self.total_bytes,
            "data_decides": self.data_decides,
        }


class Decision(NamedTuple):
    """A branch or a loop around a collective that the dry run could not follow."""

    inst: Inst
    question: str  # such as "data decides how often while %loop (line 9) runs"
    collective: Note  # the first one inside
    doubt: str | None  # why the devices that meet inside may disagree; None if they are sure to agree

    @property
    def agrees(self) -> bool:
        return self.doubt is None

    @property
    def sentence(self) -> str:
        return f"{self.question}; {self.doubt or 'the devices that meet in it are sure to agree'}"

    def to_json(self) -> dict[str, Any]:
        return {"instruction": self.inst.name, **_place(self.inst.span), "agree": self.agrees, "message": self.sentence}


class DryRun(NamedTuple):
    """The report of a dry run that found no certain error.

    With `is_proved`, no data can make the devices deadlock or mismatch, provided that every loop ends. Otherwise
    `decisions` and `warnings` say what is left open. If a path that data may take fails, `traffic` ends there.
    """

    grid: Grid
    is_proved: bool
    loops_end: bool  # whether that was shown too
    traffic: list[Traffic]
    decisions: list[Decision]
    warnings: list[Diagnostic]
    parting: Parting | None
    unseen: str | None = None  # why the collectives that will really run are not all known; nothing is proved then

    @property
    def verdict(self) -> str:
        return "no deadlock" if self.is_proved else "not proved" if self.unseen else "data decides"

    @property
    def meetings(self) -> int:
        return sum(row.meetings * len(row.groups) for row in self.traffic)

    def to_json(self) -> dict[str, Any]:
        """The `verdict`, and the traffic.

        There are also `loops_end`, `replicas`, `partitions`, the count of `meetings`, `total_bytes` by opcode, every
        row of `traffic` with its `groups`, `decisions`, `parting` and `warnings`.
        """
        by_opcode: Counter[str] = Counter()
        for row in self.traffic:
            by_opcode[row.opcode] += row.total_bytes
        warnings = [
            {"rule": each.rule, "message": each.message, **_place(each.span), "notes": [n.message for n in each.notes]}
            for each in self.warnings
        ]
        return {
            "verdict": self.verdict,
            "loops_end": self.loops_end,
            "replicas": self.grid.replicas,
            "partitions": self.grid.partitions,
            "meetings": self.meetings,
            "total_bytes": dict(by_opcode),
            "traffic": [row.to_json() for row in self.traffic],
            "decisions": [each.to_json() for each in self.decisions],
            "parting": self.parting.to_json() if self.parting else None,
            "warnings": warnings,
        }


def _place(span: Span | None) -> dict[str, Any]:
    return {"file": span.file if span else None, "line": span.line if span else None}
