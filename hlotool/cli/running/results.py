"""Showing the results of a run."""

import json
import math
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np

from hlotool.cli.output import write_result
from hlotool.cli.tables import table
from hlotool.interp.base.arguments import widened
from hlotool.interp.base.results import Outcome, number_text, shape_text
from hlotool.interp.base.values import Array
from hlotool.ir.wording import counted
from hlotool.passes.analysis.names import output_names
from hlotool.passes.placing.placement import Placement

SUMMARY_TITLES = ("shape", ">min", ">max", ">mean", ">non-finite", "values")

_FIRST_VALUES = 6
_WHOLE_UP_TO = 8
_LISTED_DEVICES = 16
_BLOCK = 1 << 20  # elements; statistics must not need another copy of a large result


def print_json(report: dict[str, Any]) -> None:
    """On one line, since it may hold millions of numbers."""
    write_result(json.dumps(report) + "\n")


def print_summary(placement: Placement, outcomes: Sequence[Outcome]) -> None:
    """One table for each set of devices with the same results."""
    alike = list(_alike(outcomes))
    names, parts = output_names(placement.module), []
    for devices in alike[:_LISTED_DEVICES]:
        outcome = outcomes[devices[0]]
        rows = [[str(index), *summary_cells(leaf)] for index, leaf in enumerate(outcome.outputs)]
        rows += [
            [f"outfeed {index}", *summary_cells(leaf)] for index, leaf in enumerate(outcome.outfed[:_LISTED_DEVICES])
        ]
        titles = ["output", *SUMMARY_TITLES]
        if any(names):
            titles.insert(1, "name")
            rows = [[row[0], name, *row[1:]] for row, name in zip_longest(rows, names, fillvalue="")]
        text = table(titles, rows)
        if len(outcome.outfed) > _LISTED_DEVICES:
            text += f"... and {counted(len(outcome.outfed) - _LISTED_DEVICES, 'more outfeed')}; --outfeed saves all\n"
        title = f"{placement.grid.names(devices)}:\n" if len(outcomes) > 1 else ""
        parts.append(title + (text if rows else "the result is an empty tuple\n"))
    if rest := sum(map(len, alike[_LISTED_DEVICES:])):
        parts.append(f"... and {counted(rest, 'more device')}; --output and --format json give all\n")
    write_result("\n".join(parts))


def _alike(outcomes: Sequence[Outcome]) -> Iterator[list[int]]:
    from hashlib import blake2b

    digests: dict[int, bytes] = {}  # by identity, as the members of a group often share one array
    found: dict[tuple[object, ...], list[int]] = {}
    for device, outcome in enumerate(outcomes):
        leaves = [leaf for leaf in outcome.outputs + outcome.outfed if leaf is not None] if len(outcomes) > 1 else []
        for leaf in leaves:
            if id(leaf) not in digests:
                digests[id(leaf)] = blake2b(np.ascontiguousarray(leaf).reshape(-1).view(np.uint8).data).digest()
        found.setdefault(tuple((leaf.dtype, leaf.shape, digests[id(leaf)]) for leaf in leaves), []).append(device)
    return iter(found.values())


def summary_cells(array: Array | None) -> list[str]:
    if array is None or not array.size:
        return [shape_text(array), *[""] * 5]
    flat = array.reshape(-1)
    shown = list(map(number_text, flat[: _WHOLE_UP_TO if flat.size <= _WHOLE_UP_TO else _FIRST_VALUES]))
    return [shape_text(array), *_statistics(flat), ", ".join(shown + ["..."] * (len(shown) < flat.size))]


def _statistics(flat: Array) -> list[str]:
    """The least, the greatest and the mean of the finite values (if complex, of their magnitudes), and the others."""
    lows, highs, means, counts = [], [], [], []
    with np.errstate(all="ignore"):
        for start in range(0, flat.size, _BLOCK):
            block = widened(flat[start : start + _BLOCK])
            block = block[np.isfinite(block)]
            if block.size:
                block = np.abs(block) if block.dtype.kind == "c" else block
                lows.append(block.min().item())
                highs.append(block.max().item())
                means.append(float((block.astype(float) / block.size).sum()))
                counts.append(block.size)
    finite = sum(counts)
    if not finite:
        return ["", "", "", f"{flat.size:,}"]
    mean = sum(each * (count / finite) for each, count in zip(means, counts, strict=True))
    texts = [str(each) if isinstance(each, int) else f"{each:.6g}" for each in (min(lows), max(highs), mean)]
    return [*texts, f"{flat.size - finite:,}"]


def in_seconds(seconds: float) -> str:
    power = min(max(-math.floor(math.log10(seconds or 1e-9) / 3), 0), 2)
    return f"{seconds * 1000**power:.{1 if power else 2}f} {('s', 'ms', 'us')[power]}"


def timing(seconds: Sequence[float]) -> str:
    figures = {"median": float(np.median(seconds)), "fastest": min(seconds), "first": seconds[0]}
    return f"{len(seconds):,} runs: " + ", ".join(f"{name} {in_seconds(value)}" for name, value in figures.items())
