"""A run's work, memory and collectives, summed by the author's lines, layers, phases or mesh axes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.memory import Peak
from hlotool.passes.analysis.origin import Origin, origin
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.stats.collectives import Collective
from hlotool.passes.stats.work import Launch

By = Literal["line", "scope", "phase", "axis"]

_NAMES: dict[str, Callable[[Origin], str | None]] = {
    "line": lambda place: place.user_line,
    "scope": lambda place: "/".join(place.scope) or None,
    "phase": lambda place: place.phase,
    "axis": lambda place: None,
}
BY = tuple(_NAMES)


@dataclass
class Row:
    """The figures are sums over its `count` repeated layers. Without a name, it has what the dump does not place."""

    name: str | None
    count: int = 1
    seconds: float = 0.0
    flops: int = 0
    matrix_flops: int = 0
    bytes: int = 0
    collective_bytes: int = 0
    peak_bytes: int = 0  # of the temporaries and results that are live at the peak

    def add(self, other: "Row") -> None:
        for figure in ("count", "seconds", "flops", "matrix_flops", "bytes", "collective_bytes", "peak_bytes"):
            setattr(self, figure, getattr(self, figure) + getattr(other, figure))


def breakdown(
    by: By,
    module: Module,
    kernels: list[Launch],
    collectives: list[Collective],
    peak: Peak | None,
    seconds: Mapping[Inst, float],
) -> list[Row]:
    """The costliest first. By axis there are only collectives."""
    rows: dict[str | None, Row] = {}

    def row(name: str | None) -> Row:
        return rows[name] if name in rows else rows.setdefault(name, Row(name))

    for collective in collectives:
        for array in collective.arrays:
            found = row(collective.over if by == "axis" else _NAMES[by](array.origin))
            found.collective_bytes += array.bytes * collective.runs
            found.seconds += seconds.get(collective.inst, 0.0) * collective.share_of(array)
    for kernel in kernels if by != "axis" else ():
        found = row(_NAMES[by](origin(module, kernel.inst)))
        found.flops += kernel.arithmetic.flops * kernel.runs
        found.matrix_flops += kernel.arithmetic.matrix_flops * kernel.runs
        found.bytes += kernel.bytes * kernel.runs
        found.seconds += 0.0 if kernel.traffic else seconds[kernel.inst]
    for buffer in peak.live if peak and by != "axis" else ():
        if buffer.kind in ("temporary", "result"):
            row(_NAMES[by](origin(module, buffer.inst))).peak_bytes += buffer.bytes
    listed = _folded(rows.values()) if by == "scope" else rows.values()
    return sorted(listed, key=lambda each: (-each.seconds, -each.collective_bytes))


def _folded(rows: Iterable[Row]) -> Iterable[Row]:
    """Layers repeat if their names differ only in numbers, and their products are as large."""
    folded: dict[Hashable, Row] = {}
    for row in rows:
        name = row.name and numberless(row.name)
        first = folded.setdefault((name, row.matrix_flops), row)
        if first is not row:
            first.name = name
            first.add(row)
    return folded.values()
