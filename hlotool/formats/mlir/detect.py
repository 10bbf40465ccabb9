"""Telling MLIR from the other formats, and finding its modules in a text, without loading the reader."""

import re
from collections.abc import Iterator

from hlotool.text.scanner import STRING

Range = tuple[int, int]

# These are compiled when they are needed, which for HLO text is never.
_MODULE = (
    r"(?:(?:builtin\.)?module\s*+(?:@|attributes\b|\{(?!\s*+(?:ROOT\s++)?[%\w.\-]++\s*+=))"
    r'|"builtin\.module"\s*+\()'
)
_MEMBER = (
    r"(?:(?:func\.|builtin\.|vhlo\.)?func(?:_v1)?\s++(?:(?:public|private)\s++)?@"
    r'|"[a-z]\w*+\.[\w.]++"\s*+\(\)|[a-z]\w*+\.(?:mesh|func|module|global)\s++(?:\w++\s++){0,3}@)'
)
_ALIAS = r"(?:#loc\d*+ = |[#!][\w.$]++\s*+=\s*+(?:loc\(|affine_|dense|tensor<|tuple<|[#!]))"
_BLANK = r"(?:\s++|//[^\n]*+)*+"
_START = rf"{_BLANK}(?:{_MODULE}|{_MEMBER}|{_ALIAS})"
# In a log, a module may follow the logger's own words on its first line.
_START_IN_LOG = (
    rf"(?m)^[ \t]*+(?:{_MODULE}|{_MEMBER}|{_ALIAS})"
    rf"|(?<=[ :])(?:{_MODULE}(?=[^\n]*+(?<=\{{))|{_ALIAS})"
)
_NEXT_ITEM = rf"{_BLANK}(?:(?P<module>{_MODULE})|(?P<member>{_MEMBER})|(?=(?P<alias>[#!][\w.$]++)\s*+=)|(?=\{{-#))"
_BRACKET_OR_LINE_END = STRING + r"|//[^\n]*+|[{}()\n]"
_BRACE = STRING + r"|//[^\n]*+|[{}]"
_LOCATION_MARKS = ("loc(", "#loc", "[unknown]")
_OPERATION = r'(?m)^[ \t]*+%[\w.$\-:, %]++= "?\w++\.'


def is_mlir(text: str, start: int = 0, end: int | None = None) -> bool:
    """Whether the text, or a part of it, begins as MLIR does."""
    return re.compile(_START).match(text, start, len(text) if end is None else end) is not None


def has_pretty_locations(text: str, start: int, end: int) -> bool:
    """Whether the locations in a part of a text lack their `loc(`, as MLIR prints them for people only."""
    if text.find("[unknown]", start, end) >= 0 and re.compile(r"(?m)[>}] \[unknown\]").search(text, start, end):
        return True
    first_alias = text.find("#loc", start, end)
    return first_alias >= 0 and re.compile(r"#loc\d*+ = (?!\s*+loc\s*+\()").match(text, first_alias) is not None


def starts_hlo_dialect(head: str) -> bool:
    """Stricter than `is_mlir`, to tell a program from the kernels in other dialects that a dump folder holds."""
    return is_mlir(head) and re.search(r"[\s\"](?:stablehlo|mhlo)\.[a-z_]++[\s\"(](?!=)", head) is not None


def side_by_side(text: str, start: int, end: int) -> list[Range]:
    """Divide MLIR into the modules that follow each other in it. Nothing is left out."""
    if not re.compile(rf"\n{_MODULE}").search(text, start + 1, end):
        return [(start, end)]
    ranges: list[Range] = []
    while True:
        cut, has_body = _module_end(text, start, end)
        if not has_body or not is_mlir(text, cut, end):
            return [*ranges, (start, end)]
        ranges.append((start, cut))
        start = cut


def amid_log(text: str, start: int, end: int) -> Iterator[Range]:
    """Each module amid other text. One that is followed by stray ops takes them in, so that they are reported."""
    starts, operations = re.compile(_START_IN_LOG), re.compile(_OPERATION)
    found = starts.search(text, start, end)
    while found:
        first, (last, has_body) = found.start(), _module_end(text, found.start(), end)
        found = starts.search(text, max(last, found.end()), end)
        following = found.start() if found else end
        if has_body:
            yield first, following if operations.search(text, last, following) else last


def _module_end(text: str, start: int, end: int) -> tuple[int, bool]:
    """Where the module, or the run of functions, ends that begins at `start`, with its aliases and resources.

    The flag is false if there are only aliases.
    """
    position, body, has_locations = start, None, False
    aliases: set[str] = set()
    while item := re.compile(_NEXT_ITEM).match(text, position, end):
        kind, name = item.lastgroup, item["alias"]
        if name:
            # MLIR prints locations on both sides of a module, and counts them anew for the next.
            if body and (name in aliases or not has_locations):
                break
            aliases.add(name)
        elif kind:
            if body and "module" in (body, kind):
                break
            body = kind
        previous, position = position, _statement_end(text, item.start(kind) if kind else item.end(), end)
        has_locations = has_locations or any(text.find(mark, previous, position) >= 0 for mark in _LOCATION_MARKS)
    return position, body is not None


def _statement_end(text: str, position: int, end: int) -> int:
    """The end of the first line on which all brackets are closed again, unless the next one carries on."""
    open_parentheses = 0
    brackets, braces = re.compile(_BRACKET_OR_LINE_END), re.compile(_BRACE)
    carries_on = re.compile(r"\s*+(?:->|\{(?!-#)|attributes\b|at [#\"])")
    open_braces = 0
    while found := (braces if open_braces else brackets).search(text, position, end):
        position, token = found.end(), found[0]
        open_braces += (token == "{") - (token == "}")
        open_parentheses += (token == "(") - (token == ")")
        if token == "\n" and open_parentheses <= 0 and not carries_on.match(text, position, end):
            return position
    return end
