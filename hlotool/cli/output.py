"""What all subcommands write: messages, diagnostics, results and output files.

Results go to standard output, and all else to standard error. Text from a module must go
through `printable` before it reaches a terminal; `say` and `show_diagnostics` see to that.
"""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TextIO

from hlotool.cli.remedies import remedy_notes
from hlotool.formats.decoding import packed_for
from hlotool.formats.writing import output_file
from hlotool.ir.errors import Diagnostic, InputError, Span
from hlotool.text.patterns import pattern

if TYPE_CHECKING:
    from rich.console import Console

# Control codes, invisible and direction-changing characters, and bytes that were not UTF-8.
_UNPRINTABLE = pattern("[\x00-\x08\x0a-\x1f\x7f-\x9f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff\ud800-\udfff]")
_EXCERPT_WIDTH = 160
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "cyan"}

Piece = tuple[str, str]  # text, and its rich style


def printable(text: str) -> str:
    """One line in which nothing can move a terminal's cursor or hide text."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def has_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def console(stderr: bool = False) -> "Console":
    """A rich console that takes no text for markup, and that neither colours nor wraps in a pipe."""
    from rich.console import Console

    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=None if is_terminal else 1 << 16)


def say(message: str) -> None:
    """One line on standard error."""
    print(printable(message), file=sys.stderr)


def show_diagnostics(diagnostics: Iterable[Diagnostic], stream: TextIO | None = None) -> None:
    """Draw each with its place, rule and source line, by default on standard error."""
    stream = stream or sys.stderr
    pieces = [piece for each in diagnostics for piece in _draw(each)]
    if pieces and has_colour(stream):
        from rich.text import Text

        console(stderr=stream is sys.stderr).print(Text.assemble(*pieces), end="", soft_wrap=True)
    else:
        encoding = stream.encoding or "utf-8"
        stream.write("".join(text for text, _ in pieces).encode(encoding, "backslashreplace").decode(encoding))


def _draw(diagnostic: Diagnostic) -> Iterator[Piece]:
    yield from _headline(diagnostic.span, diagnostic.severity, diagnostic.message)
    yield f" [{diagnostic.rule}]\n", "dim"
    if diagnostic.span:
        yield from _excerpt(diagnostic.span, _SEVERITY_STYLES[diagnostic.severity])
    for note in (*diagnostic.notes, *remedy_notes(diagnostic)):
        yield "  ", ""
        yield from _headline(note.span, "note", note.message)
        yield "\n", ""


def _headline(span: Span | None, severity: str, message: str) -> Iterator[Piece]:
    if span:
        yield f"{printable(str(span))}: ", "" if severity == "note" else "bold"
    yield f"{severity}: ", _SEVERITY_STYLES[severity]
    yield printable(message), ""


def _excerpt(span: Span, style: str) -> Iterator[Piece]:
    """The source line, cut down to the part around the span if it is long, and carets under the span."""
    line, start = span.source.line_text(span.line), span.column - 1
    if not line.strip():
        return
    first = max(0, start - _EXCERPT_WIDTH // 3) if len(line) > _EXCERPT_WIDTH else 0
    last = first + _EXCERPT_WIDTH
    end = min(start + span.end - span.start, last)
    before, marked, after = (
        printable(part.replace("\t", " ")) for part in (line[first:start], line[start:end], line[end:last])
    )
    before, after = "..." * (first > 0) + before, after + "..." * (last < len(line))
    yield f"{span.line:>5} | ", "dim"
    yield f"{before}{marked}{after}\n", ""
    yield f"{' ' * len(f'{span.line:>5}')} | ", "dim"
    yield f"{' ' * len(before)}{'^' * max(len(marked), 1)}\n", style


def write_json(value: Any) -> None:
    """A result as JSON, in ASCII so that it is safe in any terminal and encoding."""
    import json

    write_result(json.dumps(value, indent=2) + "\n")


def write_result(result: str | bytes, path: str | None = None) -> None:
    """Write to a file, or without one (or for "-") to standard output. Text is UTF-8 with its line ends untouched."""
    to_stdout = path is None or path == "-"
    if to_stdout and sys.stdout.isatty():
        if isinstance(result, bytes):
            raise InputError("the result is binary; give -o FILE, or redirect standard output")
        result = "\n".join(map(printable, result.replace("\r\n", "\n").split("\n")))
    data = result.encode(errors="surrogateescape") if isinstance(result, str) else result
    with output_file(path or "-") as file:
        file.write(packed_for(path or "-", data))
