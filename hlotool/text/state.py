"""What the readers of one module and of one computation share."""

from collections.abc import Iterable
from typing import Any

from hlotool.ir.errors import Diagnostic
from hlotool.ir.graph import Computation, Inst, Names
from hlotool.ir.op import Op
from hlotool.ir.spelling import AttrSpelling, TailSpelling
from hlotool.ir.wording import suggestion
from hlotool.text.attributes import AttributeReader, is_reusable
from hlotool.text.scanner import Scanner

_SUGGESTIONS = 50


class ModuleState:
    def __init__(self, scanner: Scanner) -> None:
        self.scanner = scanner
        self.diagnostics: list[Diagnostic] = []
        self.computations: list[Computation] = []
        self.by_name: dict[str, Computation] = {}
        self.made_up_names = Names()

    def undefined(self, what: str, name: str, known: Iterable[str]) -> str:
        """The message. Looking for a similar name is slow, and past the first errors nobody reads the result."""
        hint = suggestion(name, known) if len(self.diagnostics) < _SUGGESTIONS else ""
        return f"{what}%{name} is not defined above this point{hint}"


class Body:
    """A computation while its instructions are read."""

    __slots__ = ("by_name", "computation", "elements", "last", "root")

    def __init__(self, computation: Computation) -> None:
        self.computation = computation
        self.by_name: dict[str, Inst] = {}
        self.elements: dict[tuple[Inst, int], Inst] = {}  # what each `t#0` stands for
        self.root: Inst | None = None
        self.last: Inst | None = None


def make_tail(
    attributes: AttributeReader, op: Op, entries: list[AttrSpelling], start: int, **given: Any
) -> TailSpelling:
    """`given` holds the attributes that are not written as such: a number, a literal, an implied computation."""
    attrs, common = attributes.build_both(op.attrs, entries, start, given)
    text = None
    if "calls" not in given and all(map(is_reusable, entries)):
        text = "".join([entry.prefix + entry.text for entry in entries])
    return TailSpelling(tuple(entries), text, attrs, common, op.callee_names(attrs))
