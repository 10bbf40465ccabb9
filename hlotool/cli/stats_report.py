"""The report of `stats` as text and as JSON."""

import json
from collections.abc import Iterator
from typing import Any

from hlotool.cli.output import printable
from hlotool.cli.summary import TITLES, summary_cells
from hlotool.cli.tables import in_thousands, table
from hlotool.ir.wording import counted, in_units
from hlotool.passes.stats import Stats

Json = dict[str, Any]

_CELL_WIDTH = 48
_HOST_SPACE = "5"


def as_json(report: Stats) -> str:
    """The memory of every step takes one line: nobody reads it, and indenting it would take longer than finding it."""
    figures = report.to_json()
    memory = json.dumps(figures.pop("memory"))
    return json.dumps(figures, indent=2).removesuffix("\n}") + f',\n  "memory": {memory}\n}}\n'


def sections(report: Stats, top: int, with_time: bool) -> Iterator[str]:
    figures = report.to_json(schedule=False)
    yield table(["module", *TITLES], [[report.module.name, *summary_cells(report.summary)]])
    if figures["totals"]:
        yield _lines(*_totals(figures))
    yield table(["opcode", ">count"], [[opcode, f"{count:,}"] for opcode, count in figures["opcodes"].items()])
    if buffers := figures["largest_buffers"]:
        rows = [_row(each, _short(each["shape"]), in_units(each["bytes"])) for each in buffers]
        yield table(["largest buffers", "opcode", "shape", ">size", "from"], rows)
    if figures["loops"]:
        yield _loops(figures["loops"], top)
    if figures["collective_traffic"]:
        yield _collectives(figures["collective_traffic"], top)
    if figures["peak"]:
        yield from _peak(figures["peak"], top)
    if with_time and figures["roofline"]:
        yield from _roofline(figures["roofline"])


def _totals(figures: Json) -> Iterator[str]:
    totals = figures["totals"]
    who = "One run on one device" if figures["is_per_device"] else "One run of the whole program, not yet partitioned,"
    yield f"{who} does {in_thousands(totals['flops'], 'flop')} and moves {in_units(totals['bytes'])}."
    if figures["collective_traffic"]:
        given, taken = in_units(totals["collective_bytes_in"]), in_units(totals["collective_bytes_out"])
        yield f"Its collectives take {given} and give {taken}."
    if unknown := sum(loop["trips"] is None for loop in figures["loops"]):
        yield f"Counted as one trip: {counted(unknown, 'loop')} whose count is unknown."
    if calls := figures["uncounted_calls"]:
        yield (
            "Counted without flops: " + ", ".join(f"{counted(n, 'call')} of {name}" for name, n in calls.items()) + "."
        )


def _loops(loops: list[Json], top: int) -> str:
    rows = [_row(each, "unknown" if each["trips"] is None else f"{each['trips']:,}") for each in loops]
    return _first_rows(["loops", "opcode", ">trips", "from"], rows, top)


def _collectives(traffic: list[Json], top: int) -> str:
    heaviest = sorted(traffic, key=lambda each: -each["runs"] * max(each["bytes_in"], each["bytes_out"]))
    rows = []
    for each in heaviest:
        sizes = in_units(each["bytes_in"]), in_units(each["bytes_out"])
        rows.append(_row(each, _short(each["shape"]), _short(each["groups"]), *sizes, f"{each['runs']:,}"))
    return _first_rows(["collectives", "opcode", "shape", "groups", ">in", ">out", ">runs", "from"], rows, top)


def _peak(peak: Json, top: int) -> Iterator[str]:
    source = f" ({peak['python_line']})" if peak["python_line"] else ""
    kinds = ", ".join(f"{kind} {in_units(size)}" for kind, size in peak["by_kind"].items())
    lines = [f"Memory peaks at {in_units(peak['bytes'])}, at %{peak['instruction']}{source}: {kinds or 'no arrays'}."]
    for space, size in peak["other_memory_spaces"].items():
        lines.append(f"Memory space {space}{' (the host)' if space == _HOST_SPACE else ''} peaks at {in_units(size)}.")
    if peak["is_estimate"]:
        low, high = (in_units(peak["bytes"] * factor) for factor in peak["measured_range"])
        lines.append(
            f"This is an estimate for one device. For nine in ten measured programs, XLA:GPU's own figure would be "
            f"{low} to {high}; `hlotool dump` gives it exactly."
        )
    yield _lines(*lines)
    rows = [
        [
            each["python_line"] or "-",
            each["kind"],
            in_units(each["bytes"]),
            f"{each['buffers']:,}",
            _short(each["largest"]),
        ]
        for each in peak["by_line"]
    ]
    if rows:
        yield _first_rows(["live at the peak", "kind", ">size", ">buffers", "the largest"], rows, top)


def _roofline(model: Json) -> Iterator[str]:
    inputs = model["inputs"]
    parts = ", ".join(f"{bound} {_time(model[f'{bound}_seconds'])}" for bound in ("compute", "memory", "collectives"))
    products = ", ".join(
        f"{in_thousands(rate, 'flop/s')} {name}" for name, rate in inputs["matrix_flops_per_second"].items()
    )
    yield _lines(
        f"A roofline model of one run on an {model['gpu'].upper()} gives {_time(model['seconds'])}: {parts}.",
        f"It is no measurement. Kernels run one by one, each after a launch of {_time(inputs['launch_seconds'])}, at:",
        f"  memory    {in_thousands(inputs['bytes_per_second'], 'B/s')}"
        + (", with fusion guessed" if inputs["assumes_fusion"] else ""),
        f"  products  {products}; other arithmetic {in_thousands(inputs['flops_per_second'], 'flop/s')}",
        f"  links     {in_thousands(inputs['link_bytes_per_second'], 'B/s')} among the {inputs['node_size']} GPUs of a "
        f"node, {in_thousands(inputs['network_bytes_per_second'], 'B/s')} for each GPU between nodes",
    )
    times = ("seconds", "compute_seconds", "memory_seconds", "collectives_seconds")
    if rows := [[each["python_line"] or "-", *(_time(each[key]) for key in times)] for each in model["lines"]]:
        yield table(["costliest lines", ">time", ">compute", ">memory", ">collectives"], rows)
    costliest = sorted(model["kernels"] + model["collectives"], key=lambda each: -each["seconds"])
    costliest = costliest[: max(len(model["kernels"]), len(model["collectives"]))]
    if rows := [_row(each, f"{each['runs']:,}", _time(each["seconds"]), each["bound"]) for each in costliest]:
        yield table(["costliest kernels", "opcode", ">runs", ">time", "bound by", "from"], rows)


def _time(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale * 0.9995:
            return f"{seconds / scale:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"
    return f"{seconds * 1e9:.3g} ns" if seconds else "0"


def _row(entry: Json, *cells: str) -> list[str]:
    return [f"%{entry['instruction']}", entry["opcode"], *cells, entry["python_line"] or ""]


def _first_rows(titles: list[str], rows: list[list[str]], top: int) -> str:
    return table(titles, rows[:top]) + (f"and {len(rows) - top:,} more\n" if len(rows) > top else "")


def _short(text: str) -> str:
    return text if len(text) <= _CELL_WIDTH else text[: _CELL_WIDTH - 3] + "..."


def _lines(*lines: str) -> str:
    return "".join(f"{printable(line)}\n" for line in lines)
