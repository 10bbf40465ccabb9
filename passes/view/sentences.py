"""The sentences of `stats` as blocks of the page. Its caveats stand wherever its figures do."""

from collections.abc import Iterable

from hlotool.passes.stats import sentences
from hlotool.passes.stats.sentences import Caveat
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Json, caveat, paragraph


def unmeasured(subject: Subject) -> list[Json]:
    if obstacle := subject.report.why_unmeasured:
        return [paragraph(f"This module cannot be measured: {obstacle}")]
    if subject.report.totals:
        reason = "This stage has no schedule, so its memory must be estimated, which takes a while at its size."
        return [paragraph(f"{reason} Write the page with --estimate-memory, or use hlotool stats.")]
    findings = {"text": "see the findings", "place": {"tab": "Findings"}}
    return [paragraph(["Work and memory are measured only in a module without errors; ", findings, "."])]


def headline_blocks(subject: Subject) -> list[Json]:
    """All in one paragraph, and the caveats in another."""
    figures = subject.figures
    said = [*sentences.of_work(figures), *(sentences.of_memory(figures) if figures["peak"] else ())]
    doubts = " ".join(each for each in said if isinstance(each, Caveat))
    plain = " ".join(each for each in said if not isinstance(each, Caveat))
    return [paragraph(plain), *([caveat(doubts)] if doubts else [])]


def work_blocks(subject: Subject) -> list[Json]:
    model, *assumptions = sentences.of_time(subject.figures)
    rates = "; ".join(" ".join(each.split()) for each in assumptions[1:])
    return _blocks([*sentences.of_work(subject.figures), model, Caveat(f"{assumptions[0]} {rates}.")])


def memory_blocks(subject: Subject) -> list[Json]:
    return _blocks(sentences.of_memory(subject.figures))


def _blocks(said: Iterable[str]) -> list[Json]:
    return [caveat(each) if isinstance(each, Caveat) else paragraph(each) for each in said]
