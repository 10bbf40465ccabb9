"""The ways in which the overview sorts instructions into a tree: by scope, line, phase and loop."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from hlotool.ir.graph import Computation, Inst
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.analysis.origin import Origin, short_line
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.stats import Stats
from hlotool.passes.view.boxes import Name

Path = tuple[Name, ...]
Names = tuple[str, ...]

_SERIAL_NUMBERS = re.compile(r"(?:\.\d+|\.clone|\.remat\d*)+$")
_ARGUMENT_PART = re.compile(r"[^\[\]'\".\\]+")
_ARGUMENTS = "(arguments)"


def groupings(report: Stats, items: list[Inst], origins: list[Origin]) -> Iterator[tuple[str, list[Path]]]:
    """A path for each item in each grouping that the dump tells anything of, the most telling grouping first."""
    products = {each.inst: each.arithmetic.matrix_flops * each.runs for each in report.kernels}
    weights = [products.get(inst, 0) for inst in items]
    kinds = list(map(_kind, items))

    def paths(folded: Sequence[Path]) -> list[Path]:
        """All end in the kind of work, so that no instruction lies beside a box."""
        return [(*path, Name(kind, kind)) for path, kind in zip(folded, kinds, strict=True)]

    if any(each.scope for each in origins):
        yield "scope", paths(_folded(list(map(_scope, origins)), weights))
    if any(each.user_line for each in origins):
        lines = (_ARGUMENTS if each.argument else short_line(each.user_line or "(no line)") for each in origins)
        yield "line", paths([(Name(line, line),) for line in lines])
    if any(each.phase for each in origins):
        phased = [(each.phase or "(neither pass)", *_scope(each)) for each in origins]
        yield "phase", paths(_folded(phased, weights))
    around = _loops_around(report)
    yield "loop", paths([around.get(inst.parent, ()) for inst in items])


def _scope(origin: Origin) -> Names:
    if origin.argument:
        return _ARGUMENTS, *_ARGUMENT_PART.findall(origin.argument)
    return origin.scope or ("(outside the layers)", *([short_line(origin.user_line)] if origin.user_line else []))


def _kind(inst: Inst) -> str:
    """XLA names a fusion after what is in it."""
    if inst.opcode == "custom-call":
        return str(inst.attrs.custom_call_target)
    if inst.opcode == "fusion":
        return _SERIAL_NUMBERS.sub("", inst.name)
    return inst.op.plain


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
            is_line = scope[depth - 1] == "(outside the layers)"
            key = tuple(each.first for each in path), name if is_line else numberless(name), totals[scope[: depth + 1]]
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
                around.setdefault(callee, (*outer, Name(name, name)) if name else outer)
    return around


def trips_text(trips: int | None) -> str:
    return "trips unknown" if trips is None else f"{trips:,} trip{'s' * (trips != 1)}"
