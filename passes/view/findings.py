"""What `verify` and `lint` say of a module, each finding with all of its notes and a link to its line."""

from hlotool.ir.errors import Diagnostic, Span
from hlotool.passes.verify import verify
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Json, Words, cards, heading, paragraph, styled

_ON_THE_OVERVIEW = 3


def findings(subject: Subject) -> Json:
    found = sorted(verify(subject.module), key=lambda each: each.severity != "error")
    on_line: dict[int, list[Words]] = {}
    for each in found:
        if each.span:
            on_line.setdefault(each.span.line - 1, []).append([_message(each), *_notes(each)])
    if not found:
        nothing = [heading("Findings"), paragraph("`verify` finds nothing wrong.")]
        return {"count": 0, "blocks": nothing, "top": nothing, "on_line": on_line}
    entries = [([_message(each), " ", _place(each.span), *_notes(each)], ()) for each in found]
    top = [([_message(each), " ", _place(each.span)], ()) for each in found[:_ON_THE_OVERVIEW]]
    everything = {"text": f"All {len(found):,}, with their notes", "place": {"tab": "Findings"}}
    return {
        "count": len(found),
        "blocks": [cards(entries)],
        "top": [heading("Findings"), cards(top), paragraph(everything)],
        "on_line": on_line,
    }


def _message(found: Diagnostic) -> Words:
    return [styled(f"{found.severity} [{found.rule}]", found.severity), f" {found.message}"]


def _notes(found: Diagnostic) -> list[Words]:
    return [[styled("", "below"), styled(f"{note.message} ", "faint"), _place(note.span)] for note in found.notes]


def _place(span: Span | None) -> Words:
    place = {"at": "", "of": "", "via": "", "line": str(span.line)} if span else None
    return {"text": f"line {span.line:,}", "place": place} if span else ""
