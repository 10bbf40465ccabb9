"""Holding results against saved ones."""

from collections.abc import Iterable, Sequence
from typing import Any

from hlotool.interp.base.array_files import typed
from hlotool.interp.base.difference import difference
from hlotool.interp.base.results import Outcome, shape_text
from hlotool.interp.base.values import Array, element_type_of
from hlotool.interp.debug.outputs import nearest_tile
from hlotool.ir.errors import Diagnostic, HloError, InputError, Note
from hlotool.ir.wording import counted
from hlotool.passes.spmd.grid import Grid


def expected_outcomes(outcomes: Sequence[Outcome], expected: Iterable[Array]) -> list[Outcome]:
    """What each device should have given.

    An expected array with an extra leading axis has one for each device. Of a global array, each has a part.
    """
    arrays, outputs = list(expected), outcomes[0].outputs
    if (count := sum(each is not None for each in outputs)) != len(arrays):
        raise HloError(f"the result has {counted(count, 'array')}, but {len(arrays)} are expected", rule="mismatch")
    remaining = iter(arrays)
    by_output = zip(*(each.outputs for each in outcomes), strict=True)
    columns = [results if results[0] is None else _spread(next(remaining), results) for results in by_output]
    return [Outcome(tuple(column[at] for column in columns), each.outfeed) for at, each in enumerate(outcomes)]


def _spread(wanted: Array, results: Sequence[Any]) -> Sequence[Array | None]:
    got, devices = results[0], len(results)
    wanted = typed(wanted, element_type_of(got.dtype))
    try:
        element_type_of(wanted.dtype)
    except KeyError:
        raise InputError(f"an array of {wanted.dtype} is expected where the result has {shape_text(got)}") from None
    is_stacked = wanted.ndim == got.ndim + 1 and len(wanted) == devices
    return [
        wanted[device, ...] if is_stacked else nearest_tile(wanted, own, devices) for device, own in enumerate(results)
    ]


def check_results(
    grid: Grid, outcomes: Sequence[Outcome], expected: Iterable[Array], rtol: float | None, atol: float | None
) -> None:
    """Raise HloError, with a diagnostic for each output that differs."""
    wanted = expected_outcomes(outcomes, expected)
    by_device = [
        list(zip(ours.outputs, theirs.outputs, strict=True)) for ours, theirs in zip(outcomes, wanted, strict=True)
    ]
    problems = []
    for index, column in enumerate(zip(*by_device, strict=True)):
        misses = {
            device: found
            for device, (ours, theirs) in enumerate(column)
            if ours is not None and (found := difference(ours, theirs, rtol, atol))
        }
        if misses:
            worst = max(misses, key=lambda device: misses[device].excess)
            where = f" on {grid.names([worst])}" if len(outcomes) > 1 else ""
            notes = (Note(f"it differs on {grid.names(misses)}"),) if len(misses) > 1 else ()
            message = f"output {index}{where} {misses[worst].description}"
            problems.append(Diagnostic(message, None, "mismatch", notes=notes))
    if problems:
        raise HloError(problems)
