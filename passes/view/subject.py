"""One module as the page shows it: its text, the numbers of its instructions, and the report of `stats` on it."""

from functools import cached_property

from hlotool.formats.files import parse
from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.origin import Origin, origins_of
from hlotool.passes.profile.report import Measured
from hlotool.passes.stats import Stats
from hlotool.passes.stats.compilation import Compilation
from hlotool.passes.view.tabs import Tab
from hlotool.passes.view.words import Json, Words


class Subject:
    """`module` is read from `text`, so that each instruction has its place there. They are numbered in its order.

    `is_final` says that no later stage of the module follows. `most_estimated` is that of `Stats`.
    """

    def __init__(self, given: Module, text: str, tab: Tab, is_final: bool, most_estimated: float) -> None:
        source = given.entry.root.source
        is_own = source is not None and source.text == text and all(i.source is source for i in given.instructions())
        self.text, self.module, self.is_final = text, given if is_own else parse(text), is_final
        self.given = given
        self.instructions = list(self.module.instructions())
        self.numbers = {inst: number for number, inst in enumerate(self.instructions)}
        compilation = Compilation(self.module, tab.source)
        compilation.dump, compilation.stage = tab.profiled or (None, None)
        self.report = Stats(compilation)
        self.report.most_estimated = most_estimated
        self._origins = origins_of(self.module)

    @property
    def measured(self) -> Measured | None:
        """If the module ran in a profile."""
        found = self.report.measured
        return found if found and found.steps else None

    @cached_property
    def figures(self) -> Json:
        return self.report.to_json(schedule=False) | {"stage": None}  # the page says that already

    def number_of(self, inst: Inst) -> int | None:
        """A report may speak of an upgraded copy of the module, whose instructions keep their names."""
        return self.numbers[inst] if inst in self.numbers else self.named(inst.parent.name, inst.name)

    def named(self, computation: str, name: str) -> int | None:
        """Outside its computation, as after inlining, a name counts only if nothing else has it."""
        namesakes = self._by_name.get(name, {})
        return namesakes.get(computation, next(iter(namesakes.values())) if len(namesakes) == 1 else None)

    @cached_property
    def _by_name(self) -> dict[str, dict[str, int]]:
        found: dict[str, dict[str, int]] = {}
        for inst, number in self.numbers.items():
            found.setdefault(inst.name, {})[inst.parent.name] = number
        return found

    def link(self, inst: Inst) -> Words:
        number = self.number_of(inst)
        return f"%{inst.name}" if number is None else number

    def origin(self, inst: Inst) -> Origin:
        number = self.number_of(inst)
        return Origin(None, (), None, ()) if number is None else self._origins.of(self.instructions[number])


def line_of(inst: Inst) -> int:
    """Counted from 0."""
    return inst.span.line - 1 if inst.span else 0


def path_of(inst: Inst) -> str:
    """What an instruction is called in the page's address."""
    return f"{inst.parent.name}/{inst.name}"
