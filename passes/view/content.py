"""All the data of a page: the parts of each module, and what happened between its stages."""

import math
from collections.abc import Sequence
from itertools import groupby, pairwise

from hlotool.ir.background import in_background
from hlotool.ir.errors import Diagnostic, HloError
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted
from hlotool.passes.diff import diff
from hlotool.passes.diff.report import Diff, costs_in
from hlotool.passes.estimate import QUICK_INSTRUCTIONS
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
from hlotool.passes.view.words import Json

_ALL_PAIRS_UP_TO = 5  # stages of a module; of more, each is compared with the one before it and with the first
_ESTIMATED_BETWEEN_PASSES = 300  # instructions; there may be a hundred such stages
_WORTH_A_PROCESS = 2000  # instructions


class Content:
    """static/types.d.ts describes `data`. Most stages of a dump of every pass repeat a text, and share its parts."""

    def __init__(self, title: str, tabs: Sequence[Tab], of_the_dump: Sequence[Diagnostic], estimates_all: bool) -> None:
        readable = [number for number, tab in enumerate(tabs) if isinstance(tab.module, Module)] or [0]
        mains = {tab.group for tab in tabs if tab.is_main}
        self._first = max(readable, key=lambda number: (tabs[number].is_main, tabs[number].group in mains, number))
        self._of_the_dump, self._estimates_all = of_the_dump, estimates_all
        self._stages = [_stage(tab) for tab in tabs]
        self._modules: list[Json] = []
        self._diffs: list[Json] = []
        self._reports: list[Packed] = []
        for _, members in groupby(enumerate(tabs), key=lambda numbered: numbered[1].group):
            self._add_diffs(self._add_modules(dict(members)))
        lists = {"stages": self._stages, "modules": self._modules, "diffs": self._diffs, "reports": self._reports}
        self.data: Json = {"title": title, "first": self._first, **lists}

    def _add_modules(self, tabs: dict[int, Tab]) -> dict[int, Subject]:
        modules = {number: tab.module for number, tab in tabs.items() if isinstance(tab.module, Module)}
        texts = {number: module.to_text() for number, module in modules.items()}
        landmarks = {text for number, text in texts.items() if not tabs[number].pipeline}
        known: dict[str, tuple[Subject, int]] = {}
        for number, text in reversed(texts.items()):
            if text not in known:
                # The graphs of a log are no stages of each other, and have no label.
                is_final = not known or not tabs[number].label
                most = QUICK_INSTRUCTIONS if is_final or text in landmarks else _ESTIMATED_BETWEEN_PASSES
                subject = Subject(
                    modules[number], text, tabs[number], is_final, math.inf if self._estimates_all else most
                )
                known[text] = subject, len(self._modules)
                of_the_dump = self._of_the_dump if text == texts.get(self._first) else ()
                self._modules.append(_parts(subject, text not in landmarks, of_the_dump))
            self._stages[number]["module"] = known[text][1]
        return {number: known[text][0] for number, text in texts.items()}

    def _add_diffs(self, subjects: dict[int, Subject]) -> None:
        numbers = list(subjects)
        known: dict[tuple[Subject, Subject], int] = {}
        measured = {each: costs_in(each.report) for each in set(subjects.values())} if len(numbers) > 1 else {}

        def add(first: int, second: int, report: Diff | HloError) -> None:
            both = earlier, later = subjects[first], subjects[second]
            known[both] = len(self._reports)
            partitions = len({each.report.program.is_per_device for each in both if each.report.program}) > 1
            self._reports.append(packed(changes(report, (measured[earlier], measured[later]), partitions)))

        pairs = list(pairwise(numbers))
        for first, second in pairs:
            report = _compared(subjects[first], subjects[second])
            self._stages[second] |= {"previous": first} | _step(subjects[first], subjects[second], report)
            add(first, second, report)
        starts = numbers if len(numbers) <= _ALL_PAIRS_UP_TO else numbers[:1]
        pairs += [(first, second) for at, first in enumerate(starts) for second in numbers[at + 2 :]]
        for first, second in pairs:
            if (subjects[first], subjects[second]) not in known:
                add(first, second, _compared(subjects[first], subjects[second]))
            self._diffs.append({"from": first, "to": second, "report": known[subjects[first], subjects[second]]})


def _compared(earlier: Subject, later: Subject) -> Diff | HloError:
    try:
        return Diff(earlier.module, later.module, [], []) if earlier is later else diff(earlier.module, later.module)
    except HloError as error:
        return error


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


def _step(earlier: Subject, later: Subject, report: Diff | HloError) -> Json:
    """What the strip says of a pass."""
    if earlier is later:
        return {"change": "changed nothing"}
    if isinstance(report, HloError):
        return {"previous": None, "change": "cannot be compared", "changed": 1}
    way = transition(earlier, later, report)
    before, after = len(earlier.instructions), len(later.instructions)
    touched = max(len(way["events"]) + len(way["endings"]), 1)
    counts = (len(report.findings), "change"), (len(report.fusions), "regrouped fusion")
    change = " and ".join(counted(count, noun) for count, noun in counts if count)
    if not change:
        change = "changed only names, order or metadata" if before == after else "changed only unused instructions"
    if before != after:
        change += f", from {before:,} to {counted(after, 'instruction')}"
    return {"transition": packed(way), "change": change, "changed": min(touched / max(before, after), 1)}


def _parts(subject: Subject, is_between_passes: bool, of_the_dump: Sequence[Diagnostic]) -> Json:
    is_large = len(subject.instructions) >= _WORTH_A_PROCESS
    with in_background(lambda: packed(listing(subject, is_between_passes)), is_large) as packed_listing:
        parts = {"overview": overview(subject), "memory": memory(subject), "costs": costs(subject)}
        parts["findings"] = findings(subject, of_the_dump)
        return {name: packed(part) for name, part in parts.items()} | {"listing": packed_listing()}
