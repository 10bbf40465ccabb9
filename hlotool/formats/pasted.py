"""Finding the modules in text as people have it: pasted, logged, fenced, or several to a file."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hlotool.formats.mlir import detect
from hlotool.formats.prefixes import without_prefixes
from hlotool.ir.errors import Source
from hlotool.ir.values import PythonFrame
from hlotool.text.scanner import BLANK, NAME, STRING

Range = tuple[int, int]
# These are compiled when they are needed, which for a clean file is never.
_STRING_OR_ODD_SPACE = STRING + r"|//[^\n]*+|[\u00a0\u2000-\u200b\u202f\u3000\ufeff]"
_FENCED = r"(?ms)^[ \t]*+(```++|~~~++)[^\n`]*+\n(.*?)(?:^[ \t]*+\1|\Z)"
_SEPARATOR = r"(?m)^[ \t]*+// -----[ \t\r]*+$"
_PASS_HEADER = r"(?m)^[ \t]*+// (?:-----//|\*\*\*) IR Dump [^\n]*+"
_BETWEEN_MODULES = r"(?m)^[ \t]*+// (?:-----|\*\*\* IR Dump )"
_INSTRUCTION = rf"(?m)^[ \t]*+(?:ROOT\s++)?%?{NAME} ++= [^\n=]*?\w\("
_HEADER = r"(?<![\w/])HloModule[ \t]++[^\s,]"
_LAST_BRACE = r"(?s).*\n[ \t]*+\}(?:, *+(?:\w*thread\w*|backend_config)=[^\n]*+)?[ \t\r]*+(?=\n|\Z)"
_OTHER_FILES = {
    r"BufferAssignment:|allocation \d+: |Total bytes used: |Memory usage report": "a buffer-assignment report",
    r"; ModuleID|source_filename = ": "LLVM IR",
    r"(?:strict )?digraph\b": "a Graphviz drawing",
    r"(?i:<!doctype|<html|<svg|<\?xml)": "an HTML or XML page",
    r'[{\[]\s*+["{]': "JSON",
    r"version https://git-lfs": "a Git LFS pointer, whose file has not been fetched",
}


class Part(NamedTuple):
    """A stretch of a text that holds one MLIR module, or else HLO."""

    start: int
    end: int
    is_mlir: bool = False


def find_modules(pasted: str, split: bool) -> tuple[str, list[Part]]:
    """Undo what pasting and logging do, and say where the modules are: in Markdown fences, amid a log, or everywhere.

    Exotic spaces between tokens and a prefix on each line are removed, but lines stay in place. With `split`,
    `// -----` divides HLO, as it always does MLIR.
    """
    if not pasted.isascii():
        pasted = pasted.removeprefix("\ufeff")
        pasted = re.sub(_STRING_OR_ODD_SPACE, lambda found: found[0] if len(found[0]) > 1 else " ", pasted)
    text = pasted if starts_as_hlo(pasted) or detect.is_mlir(pasted) else without_prefixes(pasted)
    if starts_as_hlo(pasted):
        parts = []
    elif len(text) < len(pasted):  # it is a log, even if it begins with a module
        parts = _fenced(text) or _in_log(text)
    else:
        parts = _fenced(text) or _mlir_file(text, 0, len(text)) or _in_log(text)
    parts = parts or [Part(0, len(text))]
    if split and "// -----" in text:
        parts = [Part(*piece, whole.is_mlir) for whole in parts for piece in separated(text, whole.start, whole.end)]
    return text, parts


def starts_as_hlo(text: str) -> bool:
    return text.startswith(("HloModule", "ENTRY"), _first_token(text, 0))


def _first_token(text: str, start: int, end: int | None = None) -> int:
    blank = BLANK.match(text, start, len(text) if end is None else end)
    return blank.end() if blank else start


def _fenced(text: str) -> list[Part]:
    if detect.is_mlir(text) or ("```" not in text and "~~~" not in text):
        return []
    parts = []
    for block in re.finditer(_FENCED, text):
        start, end = block.span(2)
        found = _mlir_file(text, start, end)
        if not found and not starts_as_hlo(block[2]):
            found = [Part(*each, is_mlir=True) for each in detect.amid_log(text, start, end)]
        if not found and re.search(rf"{_INSTRUCTION}|(?:^|\n)\s*+HloModule", block[2]):
            found = [Part(start, end)]
        parts += found
    return parts


def _mlir_file(text: str, start: int, end: int) -> list[Part]:
    """The modules of a text that begins as MLIR. Only between the dumps of passes may it hold anything else."""
    if not detect.is_mlir(text, start, end):
        return []
    if "IR Dump" in text and re.compile(_PASS_HEADER).search(text, start, end):
        ranges = list(_mlir_in_log(text, start, end))
    else:
        ranges = [each for part in separated(text, start, end) for each in detect.side_by_side(text, *part)]
    return [Part(*each, is_mlir=True) for each in ranges or [(start, end)]]


def _mlir_in_log(text: str, start: int, end: int) -> Iterator[Range]:
    headers = [found.start() for found in re.compile(_BETWEEN_MODULES).finditer(text, start, end)]
    for first, last in zip([start, *headers], [*headers, end], strict=True):
        yield from detect.amid_log(text, first, last)


def _in_log(text: str) -> list[Part]:
    parts: list[Part] = []
    position = 0
    for start, end in _mlir_in_log(text, 0, len(text)):
        parts += [*_hlo_in_log(text, position, start), Part(start, end, is_mlir=True)]
        position = end
    return [*parts, *_hlo_in_log(text, position, len(text))]


def _hlo_in_log(text: str, first: int, last: int) -> list[Part]:
    """Each module from its header to its last brace, provided that no instruction would be passed over."""
    instructions = re.compile(_INSTRUCTION)
    starts = [found.start() for found in re.compile(_HEADER).finditer(text, first, last)]
    if not starts or instructions.search(text, first, starts[0]):
        return []
    parts = []
    for start, end in zip(starts, [*starts[1:], last], strict=True):
        if not re.search(_INSTRUCTION, text[start:end]):  # a log line that only mentions a module
            continue
        closed = re.compile(_LAST_BRACE).match(text, start, end)
        is_whole = closed and not re.search(_INSTRUCTION, text[closed.end() : end])
        parts.append(Part(start, min(closed.end() + 1, end) if closed and is_whole else end))
    return parts


def separated(text: str, start: int, end: int) -> Iterator[Range]:
    """A part that holds only comments joins its neighbour, so that nothing is lost."""
    cuts = [found.start() for found in re.compile(_SEPARATOR).finditer(text, start, end)]
    for cut in cuts:
        if _first_token(text, start, cut) < cut and _first_token(text, cut, end) < end:
            yield start, cut
            start = cut
    yield start, end


def what_else(source: Source) -> str | None:
    """What a text is that could not be read, if it is plainly not HLO."""
    text = source.text
    start = _first_token(text, 0)
    if start == len(text):
        return "empty, but for comments" if text.strip() else "empty"
    if (
        text[start] < " "
        or "\0" in text[:4096]
        or len(re.findall("[\x00-\x08\x0e-\x1a\udc80-\udcff]", text[:256])) > 16
    ):
        return "binary data, and no HLO proto"
    return next(
        (f"{what}, not HLO" for mark, what in _OTHER_FILES.items() if re.compile(mark).match(text, start)), None
    )


def lazy_tensor_graph(text: str, parts: list[Part]) -> Range | None:
    """Where the first graph starts, in a log of PyTorch-XLA's that has only its own IR, as text or as a drawing."""
    if parts != [Part(0, len(text))] or starts_as_hlo(text):
        return None
    found = re.search(r"(?m)^(?:## BEGIN_GRAPH\s++(?=digraph G \{)|(?=IR \{$))([^\n]*+)", text)
    return found.span(1) if found else None


def logged_calls(text: str, start: int, end: int) -> tuple[PythonFrame, ...]:
    """The Python calls, innermost first, that PyTorch-XLA logs above a graph."""
    heading = text.rfind("TensorsGraphInfo:", start, end)
    frames = re.compile(r"(?m)^ +(\S+) \((.+):(\d{1,9})\)$").findall(text, heading, end) if heading >= 0 else ()
    return tuple(PythonFrame(file, int(line), function) for function, file, line in frames)
