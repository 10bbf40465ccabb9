"""What `verify` and `lint` say of a module, each finding with all of its notes and a link to its line."""

from collections.abc import Sequence

from hlotool.ir.errors import Diagnostic, Note, Span
from hlotool.passes.lint import wastes_in
from hlotool.passes.verify import verify
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Json, Words, cards, caveat, heading, paragraph, styled

_ON_THE_OVERVIEW = 3


def findings(subject: Subject, of_the_dump: Sequence[Diagnostic]) -> Json:
    """Errors first, then what `lint` finds, the costliest first. `of_the_dump` are about several modules at once."""
    checked = verify(subject.module)
    if subject.given is not subject.module:  # StableHLO has rules of its own, whose places are not in the text shown
        rules = {each.rule for each in checked}
        checked += [_elsewhere(each) for each in verify(subject.given) if each.rule not in rules]
    # Before the last stage, later passes may yet remove a waste.
    wastes = wastes_in(subject.report) if subject.is_final else []
    found: list[Diagnostic] = [
        *(each for each in checked if each.severity == "error"),
        *map(_elsewhere, of_the_dump),
        *wastes,
        *(each for each in checked if each.severity != "error"),
    ]
    on_line: dict[int, list[Words]] = {}
    for each in found:
        if each.span:
            on_line.setdefault(each.span.line - 1, []).append([_message(each), *_notes(each)])
    is_linted = subject.is_final and subject.report.rough_peak is not None
    reason = (
        "lint needs a module that can be measured." if subject.is_final else "Only a module's last stage is linted."
    )
    unlinted = [] if is_linted else [caveat(reason)]
    if not found:
        nothing = paragraph("None, by verify and lint." if is_linted else "None, by verify.")
        blocks = [heading("Findings"), nothing, *unlinted]
        return {"count": 0, "blocks": blocks, "top": blocks, "on_line": on_line}
    entries = [([_message(each), " ", _place(each.span), *_notes(each)], ()) for each in found]
    top = [([_message(each), " ", _place(each.span)], ()) for each in found[:_ON_THE_OVERVIEW]]
    everything = {"text": f"All {len(found):,} findings", "place": {"tab": "Findings"}}
    more = [paragraph(everything)] if len(found) > len(top) else []
    return {
        "count": len(found),
        "blocks": [cards(entries), *unlinted],
        "top": [heading("Findings"), cards(top), *more, *unlinted],
        "on_line": on_line,
    }


def _elsewhere(found: Diagnostic) -> Diagnostic:
    """With its place in words, since that is in another text."""
    notes = [note.replace(span=None) for note in found.notes] + ([Note(f"at {found.span}")] if found.span else [])
    return found.replace(span=None, notes=tuple(notes))


def _message(found: Diagnostic) -> Words:
    return [styled(f"{found.severity} [{found.rule}]", found.severity), f" {found.message}"]


def _notes(found: Diagnostic) -> list[Words]:
    return [[styled("", "below"), styled(f"{note.message} ", "faint"), _place(note.span)] for note in found.notes]


def _place(span: Span | None) -> Words:
    if not span:
        return ""
    return styled(f"HLO line {span.line:,}", "unbroken", place={"at": "", "of": "", "via": "", "line": str(span.line)})
