"""All the data of a page: the parts of each module, and what happened between its stages."""

from collections.abc import Sequence
from itertools import combinations, groupby, pairwise

from hlotool.ir.background import in_background
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted
from hlotool.passes.diff import Diff, diff
from hlotool.passes.diff.report import costs_in
from hlotool.passes.view.changes import changes
from hlotool.passes.view.costs import costs
from hlotool.passes.view.findings import findings
from hlotool.passes.view.listing import listing
from hlotool.passes.view.memory import memory
from hlotool.passes.view.overview import overview
from hlotool.passes.view.packing import Packed, packed
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.tabs import Tab
from hlotool.passes.view.transitions import transition
from hlotool.passes.view.words import Json, paragraph, styled

_ALL_PAIRS_UP_TO = 5  # stages of a module; of more, each is compared with the one before it and with the first
_WORTH_A_PROCESS = 2000  # instructions


class Content:
    """static/types.d.ts describes `data`. Most stages of a dump of every pass repeat a text, and share its parts."""

    def __init__(self, title: str, tabs: Sequence[Tab]) -> None:
        self._stages = [_stage(tab) for tab in tabs]
        self._modules: list[Json] = []
        self._diffs: list[Json] = []
        self._reports: list[Packed] = []
        for _, members in groupby(enumerate(tabs), key=lambda numbered: numbered[1].group):
            subjects = self._add_modules(dict(members))
            self._add_diffs(subjects)
        readable = [number for number, tab in enumerate(tabs) if isinstance(tab.module, Module)] or [0]
        mains = {tab.group for tab in tabs if tab.is_main}
        first = max(readable, key=lambda number: (tabs[number].is_main, tabs[number].group in mains, number))
        lists = {"stages": self._stages, "modules": self._modules, "diffs": self._diffs, "reports": self._reports}
        self.data: Json = {"title": title, "first": first, **lists}

    def _add_modules(self, tabs: dict[int, Tab]) -> dict[int, Subject]:
        modules = {number: tab.module for number, tab in tabs.items() if isinstance(tab.module, Module)}
        texts = {number: module.to_text() for number, module in modules.items()}
        landmarks = {text for number, text in texts.items() if not tabs[number].pipeline}
        known: dict[str, tuple[Subject, int]] = {}
        for number, text in reversed(texts.items()):
            if text not in known:
                subject = Subject(modules[number], text, tabs[number].source, is_final=not known)
                known[text] = subject, len(self._modules)
                self._modules.append(_parts(subject, is_between_passes=text not in landmarks))
            self._stages[number]["module"] = known[text][1]
        return {number: known[text][0] for number, text in texts.items()}

    def _add_diffs(self, subjects: dict[int, Subject]) -> None:
        numbers = list(subjects)
        neighbours = list(pairwise(numbers))
        few = len(numbers) <= _ALL_PAIRS_UP_TO
        pairs = list(combinations(numbers, 2)) if few else [*neighbours, *((numbers[0], n) for n in numbers[2:])]
        measured = {each: costs_in(each.report) for each in set(subjects.values())} if pairs else {}
        known: dict[tuple[Subject, Subject], int] = {}
        for first, second in sorted(pairs, key=lambda pair: pair not in neighbours):
            both = earlier, later = subjects[first], subjects[second]
            is_next = (first, second) in neighbours
            if is_next:
                self._stages[second] |= {"previous": first, "change": "changed nothing"}
            if both not in known or (is_next and earlier is not later):
                try:
                    report = (
                        Diff(earlier.module, later.module, [], [])
                        if earlier is later
                        else diff(earlier.module, later.module)
                    )
                except HloError as error:
                    blocks = [paragraph(styled(str(error), "error"))]
                    if is_next:
                        self._stages[second] |= {"previous": None, "change": "cannot be compared", "changed": 1}
                else:
                    blocks = changes(report, (measured[earlier], measured[later]))
                    if is_next and earlier is not later:
                        self._stages[second] |= _step(earlier, later, report)
                known[both] = len(self._reports)
                self._reports.append(packed(blocks))
            self._diffs.append({"from": first, "to": second, "report": known[both]})


def _stage(tab: Tab) -> Json:
    error = str(tab.module) if isinstance(tab.module, HloError) else None
    named = {
        "group": tab.group,
        "name": tab.name,
        "label": tab.label or tab.name or tab.group,
        "pipeline": tab.pipeline,
    }
    change = {"change": "cannot be read" if error else "the first stage", "changed": 0}
    return named | change | {"module": None, "error": error, "previous": None, "transition": None}


def _step(earlier: Subject, later: Subject, report: Diff) -> Json:
    """What the strip says of a pass."""
    way = transition(earlier, later, report)
    before, after = len(earlier.instructions), len(later.instructions)
    touched = max(len(way["events"]) + len(way["endings"]), 1)
    change = counted(len(report.findings) + len(report.fusions), "change")
    if report.same:
        change = "changed only names, order or metadata"
    elif before != after:
        change += f", from {before:,} to {counted(after, 'instruction')}"
    return {"transition": packed(way), "change": change, "changed": min(touched / max(before, after), 1)}


def _parts(subject: Subject, is_between_passes: bool) -> Json:
    def of_text() -> Json:
        return {"listing": packed(listing(subject, is_between_passes)), "findings": packed(findings(subject))}

    with in_background(of_text, len(subject.instructions) >= _WORTH_A_PROCESS) as text_parts:
        measured = {
            "overview": packed(overview(subject)),
            "memory": packed(memory(subject)),
            "costs": packed(costs(subject)),
        }
        return text_parts() | measured
