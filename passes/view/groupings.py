"""The ways in which the overview sorts instructions into a tree: by scope, line, phase and loop."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache

from hlotool.ir.graph import Computation, Inst
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.analysis.origin import Origin, short_line
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.stats import Stats
from hlotool.passes.view.boxes import Name
from hlotool.passes.view.words import shape_text, shortened

Path = tuple[Name, ...]
Names = tuple[str, ...]

_ARGUMENT_PART = re.compile(r"[^\[\]'\".\\]+")
_ARGUMENTS, _OUTSIDE = "(arguments)", "(outside the layers)"
_LONGEST_SHAPE = 60  # characters


def groupings(report: Stats, items: list[Inst], origins: list[Origin]) -> Iterator[tuple[str, list[Path]]]:
    """A path for each item, in each grouping that the dump tells anything of. No path is the start of another."""
    products = {each.inst: each.arithmetic.matrix_flops * each.runs for each in report.kernels}
    weights = [products.get(inst, 0) for inst in items]
    kinds = [_plain(_kind(inst, flops)) for inst, flops in zip(items, weights, strict=True)]
    lines = [_plain(_ARGUMENTS if each.argument else short_line(each.user_line or "(no line)")) for each in origins]
    has_lines = any(each.user_line for each in origins)

    def by_layer(scopes: list[Names]) -> list[Path]:
        """What a layer does itself, beside its inner layers, is told apart by line."""
        outer = {scope[:depth] for scope in set(scopes) for depth in range(len(scope))}
        is_told = (has_lines and (scope in outer or scope[-1] == _OUTSIDE) for scope in scopes)
        parts = zip(_folded(scopes, weights), lines, kinds, is_told, strict=True)
        return [(*path, line, kind) if by_line else (*path, kind) for path, line, kind, by_line in parts]

    if any(each.scope for each in origins):
        yield "scope", by_layer(list(map(_scope, origins)))
    if has_lines:
        yield "line", list(zip(lines, kinds, strict=True))
    if any(each.phase for each in origins):
        yield "phase", by_layer([(each.phase or "(neither pass)", *_scope(each)) for each in origins])
    # Without names, the shape is what tells the same step of each layer from the other steps.
    around = _loops_around(report)
    shapes = (_plain(shortened(shape_text(inst.shape), _LONGEST_SHAPE)) for inst in items)
    paths = [
        (*around.get(inst.parent, ()), kind, shape) for inst, kind, shape in zip(items, kinds, shapes, strict=True)
    ]
    yield "loop" if report.loops else "op", paths


def _plain(name: str) -> Name:
    return Name(name, name)


def _scope(origin: Origin) -> Names:
    return (_ARGUMENTS, *_ARGUMENT_PART.findall(origin.argument)) if origin.argument else origin.scope or (_OUTSIDE,)


def _kind(inst: Inst, matrix_flops: int) -> str:
    if inst.opcode == "custom-call":
        return str(inst.attrs.custom_call_target)
    return "product fusion" if inst.opcode == "fusion" and matrix_flops else inst.op.plain


def _folded(scopes: list[Names], products: list[int]) -> list[Path]:
    """As in `stats`, layers repeat if their names differ only in numbers, and their products are as large."""
    own = Counter[Names]()
    for scope, flops in zip(scopes, products, strict=True):
        own[scope] += flops
    totals = Counter[Names]()
    for scope, flops in own.items():
        for depth in range(len(scope)):
            totals[scope[: depth + 1]] += flops
    firsts: dict[tuple[Names, str, int], str] = {}

    @cache
    def fold(scope: Names) -> Path:
        path: list[Name] = []
        for depth, name in enumerate(scope):
            key = tuple(each.first for each in path), numberless(name), totals[scope[: depth + 1]]
            path.append(Name(firsts.setdefault(key, name), name))
        return tuple(path)

    return list(map(fold, scopes))


def _loops_around(report: Stats) -> dict[Computation, Path]:
    """For each computation of kernels, the loops around its first caller."""
    around: dict[Computation, Path] = {}
    for computation in reversed(kernel_computations(report.program.module)) if report.program else ():
        outer = around.setdefault(computation, ())
        for inst in computation.instructions:
            name = f"%{inst.name} ({trips_text(report.loops[inst])})" if inst in report.loops else None
            for callee in inst.called:
                around.setdefault(callee, (*outer, _plain(name)) if name else outer)
    return around


def trips_text(trips: int | None) -> str:
    return "trips unknown" if trips is None else f"{trips:,} trip{'s' * (trips != 1)}"
