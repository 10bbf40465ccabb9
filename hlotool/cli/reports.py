"""The findings of `verify` and `lint` in the forms that programs read."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from hlotool.cli.output import printable
from hlotool.cli.remedies import remedy_notes
from hlotool.ir.errors import Diagnostic, Span
from hlotool.version import VERSION

# With its file, since a diagnostic about a proto or about a file as a whole has no span to name it.
Finding = tuple[str, Diagnostic]


def as_json(findings: Iterable[Finding], with_costs: bool = False) -> dict[str, Any]:
    return {
        "diagnostics": [
            {
                "file": file,
                "line": found.span and found.span.line,
                "column": found.span and found.span.column,
                "severity": found.severity,
                "rule": found.rule,
                "message": found.message,
                **(_costs(found) if with_costs else {}),
            }
            for file, found in findings
        ]
    }


def _costs(found: Diagnostic) -> dict[str, Any]:
    """Only the findings of `lint` have them, and not an error in reading a file."""
    figures = {key: getattr(found, key, None) for key in ("user_line", "bytes", "seconds")}
    return figures | {"scope": list(getattr(found, "scope", ()))}


def _python_place(found: Diagnostic) -> tuple[str, int] | None:
    """The user's file and line. CI services know a file by its path from the checkout, which is the current folder."""
    file, _, line = (getattr(found, "user_line", None) or "").rpartition(":")
    if not file or not line.isdecimal() or int(line) < 1:
        return None
    is_inside = os.path.isabs(file) and Path(file).is_relative_to(Path.cwd())
    return Path(file).relative_to(Path.cwd()).as_posix() if is_inside else file, int(line)


def as_github(findings: Iterable[Finding]) -> str:
    """Workflow commands, which GitHub Actions shows beside the lines of a pull request."""

    def escaped(text: str, also: str = "") -> str:
        return text.translate({ord(each): f"%{ord(each):02X}" for each in "%\r\n" + also})

    lines = []
    for file, found in findings:
        place = f",line={found.span.line},col={found.span.column}" if found.span else ""
        if python := _python_place(found):
            file, place = python[0], f",line={python[1]}"
        message = escaped("\n".join(map(printable, _with_notes(found))))
        lines.append(f"::{found.severity} file={escaped(printable(file), ':,')}{place},title={found.rule}::{message}\n")
    return "".join(lines)


def as_sarif(findings: Sequence[Finding]) -> dict[str, Any]:
    from hlotool.passes.verify.catalog import catalog

    used = {found.rule for _, found in findings}
    rules = [
        {
            "id": name,
            "shortDescription": {"text": _sarif_text(entry.description)},
            "defaultConfiguration": {"level": entry.severity},
        }
        for name, entry in catalog().items()
        if name in used
    ]
    results = [
        {
            "ruleId": found.rule,
            "level": found.severity,
            "message": {"text": _sarif_text("\n".join(_with_notes(found)))},
            "locations": [_sarif_location(*(_python_place(found) or (file, found.span)))],
        }
        for file, found in findings
    ]
    driver = {"name": "hlotool", "version": VERSION, "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "columnKind": "unicodeCodePoints", "results": results}],
    }


def _with_notes(found: Diagnostic) -> list[str]:
    notes = (
        note.message + (f" (line {note.span.line})" if note.span else "")
        for note in (*found.notes, *remedy_notes(found))
    )
    return [found.message, *notes]


def _sarif_text(text: str) -> str:
    """In SARIF, `{0}` is a placeholder and `[text](target)` a link, so the same characters in HLO need escapes."""
    plain = text.replace("{", "{{").replace("}", "}}")
    return re.sub(r"\[([^\[\]]*)\](?=\()", r"\\[\1\\]", plain)


def _sarif_location(file: str, span: Span | int | None) -> dict[str, Any]:
    from urllib.parse import quote

    uri = Path(file).as_uri() if os.path.isabs(file) else quote(os.fsencode(Path(file).as_posix()))
    location: dict[str, Any] = {"artifactLocation": {"uri": uri}}
    if isinstance(span, int):
        location["region"] = {"startLine": span}
    elif span:
        line, column = span.source.position(span.end)
        location["region"] = {"startLine": span.line, "startColumn": span.column, "endLine": line, "endColumn": column}
    return {"physicalLocation": location}
