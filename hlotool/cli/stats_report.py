"""The report of `stats` as text and as JSON."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from hlotool.cli.measured_report import measured_sections
from hlotool.cli.output import printable
from hlotool.cli.summary import TITLES, summary_cells
from hlotool.cli.tables import table
from hlotool.ir.wording import in_thousands, in_units
from hlotool.passes.analysis.origin import short_line
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.stats import Stats, sentences
from hlotool.passes.stats.breakdown import By
from hlotool.passes.stats.roofline import in_time

Json = dict[str, Any]

_CELL_WIDTH = 56
_DESCRIPTION_WIDTH = 96
_NOWHERE = {"line": "(no line)", "scope": "(outside the layers)", "phase": "(neither pass)", "axis": "-"}


def as_json(report: Stats, by: By | None) -> str:
    """The memory of every step takes one line: nobody reads it, and indenting it would take longer than finding it."""
    figures = report.to_json(by=by)
    memory = json.dumps(figures.pop("memory"))
    return json.dumps(figures, indent=2).removesuffix("\n}") + f',\n  "memory": {memory}\n}}\n'


def sections(report: Stats, top: int, by: By | None, with_time: bool) -> Iterator[str]:
    """With `by`, that table stands in place of the others."""
    is_layered = any(
        kernel.inst.common.metadata and kernel.inst.common.metadata.op_name.count("/") > 1 for kernel in report.kernels
    )
    figures = report.to_json(schedule=False, by=by or ("scope" if is_layered else "line"))
    yield table(["module", *TITLES], [[report.module.name, *summary_cells(report.summary)]])
    if report.measured and report.measured.steps:  # it stands in place of the model's tables
        yield from [_lines(*sentences.of_work(figures), *sentences.of_memory(figures))] if figures["totals"] else []
        yield from measured_sections(report.measured, top, by)
        return
    if not figures["totals"]:
        yield from _unmeasured(figures, top)
        return
    yield _lines(*sentences.of_work(figures), *sentences.of_memory(figures))
    if not by:
        yield from _live(figures["peak"], top)
    if figures["collective_traffic"] and by in (None, "axis"):
        yield _collectives(figures["collective_traffic"], top)
    if figures["pallas_kernels"] and not by:
        yield _pallas(figures["pallas_kernels"], top)
    if by or any(row["name"] for row in figures["groups"]):
        yield _groups(figures, top)
    if with_time:
        yield from _roofline(figures)


def _unmeasured(figures: Json, top: int) -> Iterator[str]:
    """What can be said from the text alone."""
    yield _first_rows(["opcode", ">count"], [[name, f"{count:,}"] for name, count in figures["opcodes"].items()], top)
    if buffers := figures["largest_buffers"]:
        rows = [_row(each, _short(each["shape"]), in_units(each["bytes"])) for each in buffers]
        yield table(["largest buffers", "opcode", "shape", ">size", "from"], rows)


def _live(peak: Json, top: int) -> Iterator[str]:
    rows = []
    for each in peak["by_owner"]:
        owner = _joined(each["user_line"], _short(each["name"], _CELL_WIDTH - 16)) or "-"
        largest = _short(each["largest"].removeprefix(f"{each['name']}, "), _DESCRIPTION_WIDTH)
        rows.append([owner, each["kind"], in_units(each["bytes"]), f"{each['buffers']:,}", largest])
    if rows:
        yield _first_rows(["live at the peak", "kind", ">size", ">buffers", "the largest"], rows, top)


def _collectives(traffic: list[Json], top: int) -> str:
    """One row for all arrays that differ only in the number of their layer, or in the pass."""
    groups: dict[tuple[str, ...], list[tuple[Json, Json]]] = {}
    for each in traffic:
        for array in each["arrays"]:
            name = array["argument"] or "/".join(array["scope"])
            what = each["kind"], each["over"], array["reason"], array["global_shape"] or array["shape"], array["change"]
            groups.setdefault((*what, array["user_line"], numberless(name)), []).append((each, array))
    rows = []
    for (kind, over, reason, shape, change, line, pattern), members in groups.items():
        sizes = [each["runs"] * array["bytes"] for each, array in members]
        hidden = sum(
            size / (sum(sizes) or 1) * (each["hidden"] or 0) for size, (each, _) in zip(sizes, members, strict=True)
        )
        names = {array["argument"] or "/".join(array["scope"]) for _, array in members}
        place = _joined(line, _short(names.pop() if len(names) == 1 else pattern, _CELL_WIDTH - 16))
        shown = "?" if members[0][0]["hidden"] is None else f"{hidden:.0%}" if hidden >= 0.005 else "no"
        runs = f"{sum(each['runs'] for each, _ in members):,}"
        cells = [kind, over, reason, _short(f"{shape} {change}"), runs, in_units(sum(sizes)), shown]
        rows.append((sum(sizes), [*cells, place or f"%{members[0][0]['instruction']}"]))
    rows.sort(key=lambda row: -row[0])
    titles = ["collectives", "over", "why", "array and sharding", ">runs", ">bytes", ">hidden", "from"]
    return _first_rows(titles, [cells for _, cells in rows], top)


def _pallas(kernels: list[Json], top: int) -> str:
    runs: Counter[tuple[Any, ...]] = Counter()
    for each in kernels:
        runs[each["name"], each["flops"], each["bytes"], each["user_line"]] += each["runs"]
    rows = []
    for (name, flops, moved, line), count in sorted(runs.items(), key=lambda row: -(row[0][1] or 0) * row[1]):
        cost = ["none", "none"] if flops is None else [in_thousands(flops), in_units(moved)]
        rows.append([_short(name), f"{count:,}", *cost, _joined(line)])
    return _first_rows(["Pallas kernels", ">runs", ">declared flops", ">declared bytes", "from"], rows, top)


def _groups(figures: Json, top: int) -> str:
    by, total = figures["by"], figures["roofline"]["seconds"] or 1
    rows = []
    for each in figures["groups"]:
        name = _joined(each["name"]) if by == "line" else _short(each["name"] or "")
        cells = [(name or _NOWHERE[by]) + (f" x{each['count']:,}" if each["count"] > 1 else "")]
        cells += [f"{each['seconds'] / total:.0%}", in_units(each["collective_bytes"])]
        rows.append([*cells, in_thousands(each["flops"]), in_units(each["bytes"]), in_units(each["peak_bytes"])])
    titles = [f"by {by}", ">modelled time", ">collectives", ">flops", ">moved", ">at the peak"]
    columns = 3 if by == "axis" else len(titles)
    return _first_rows(titles[:columns], [row[:columns] for row in rows], top)


def _roofline(figures: Json) -> Iterator[str]:
    model = figures["roofline"]
    yield _lines(*sentences.of_time(figures))
    costliest = sorted(model["kernels"] + model["collectives"], key=lambda each: -each["seconds"])
    costliest = costliest[: max(len(model["kernels"]), len(model["collectives"]))]
    if rows := [_row(each, f"{each['runs']:,}", in_time(each["seconds"]), each["bound"]) for each in costliest]:
        yield table(["costliest kernels", "opcode", ">runs", ">time", "bound by", "from"], rows)


def _joined(line: str | None, *names: str | None) -> str:
    return ", ".join(filter(None, (line and short_line(line), *names)))


def _place(entry: Json) -> str:
    return _joined(entry["user_line"], _short("/".join(entry["scope"])), entry["phase"])


def _row(entry: Json, *cells: str) -> list[str]:
    return [f"%{entry['instruction']}", entry["opcode"], *cells, _place(entry)]


def _first_rows(titles: list[str], rows: list[list[str]], top: int) -> str:
    return table(titles, rows[:top]) + (f"and {len(rows) - top:,} more\n" if len(rows) > top else "")


def _short(text: str, width: int = _CELL_WIDTH) -> str:
    """Paths differ most at their ends, so the middle goes."""
    head = width // 5
    return text if len(text) <= width else f"{text[:head]}...{text[head + 3 - width :]}"


def _lines(*lines: str) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)
