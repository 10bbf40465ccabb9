"""`hlotool.shrink`: cutting a module down for as long as a fault still shows."""

import hashlib
import time
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from hlotool.interp.base.arguments import ArgumentChecker
from hlotool.interp.base.system import check_memory
from hlotool.interp.base.values import Value, flatten
from hlotool.interp.debug.shrinking.case import Case, Draft
from hlotool.interp.debug.shrinking.faults import symptom_for
from hlotool.interp.debug.shrinking.search import Search
from hlotool.interp.debug.shrinking.values import Values
from hlotool.interp.runtime.inputs import device_arguments
from hlotool.interp.runtime.job import Job, make_job
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.graph import Module
from hlotool.passes.placing.placement import place
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.verify import UNKNOWN_RULES, verified

# A cut can make a loop endless, so a candidate's runs get only so much longer than the first test took.
_LEAST_SECONDS, _SLOWDOWN = 2, 10


def shrink(
    module: Module,
    still_fails: Callable[..., Any] | str,
    arguments: Sequence[Any] | None = None,
    *,
    on_smaller: Callable[[Module, list[list[Value]]], Any] | None = None,
    fill: str = "random",
    replicas: int | None = None,
    partitions: int | None = None,
    backend: str = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    timeout: float | None = None,
    infeed: Sequence[Iterable[Any]] | None = None,
) -> Module:
    """The smallest module found for which `still_fails(module)` is true. Every module that it is asked about verifies.

    In place of a function, a `what` of `find_nan`, a backend's name or "f64" stands for that search or comparison.
    A candidate then runs on the arguments that `make_arguments` gives it with `fill` and `seed`.

    If `arguments` are given, as for `compare`, they are cut down along with the module, and a function is called as
    `still_fails(module, arguments)`, with a list for each device. `on_smaller` gets those two for the first module
    and for each improvement. Raises InputError if the fault does not show to begin with.
    """
    if not isinstance(module, Module):
        raise TypeError(f"expected a Module, as parse and load give, not {type(module).__name__}")
    module = verified(module, replicas, partitions, ignore=UNKNOWN_RULES)
    runs = _Runs(fill, replicas, partitions, seed, timeout, [list(each) for each in infeed or ()])
    symptom = symptom_for(still_fails, backend, rtol, atol) if isinstance(still_fails, str) else None
    verdicts: dict[bytes, bool] = {}

    def test(case: Case) -> Hashable | None:
        if symptom:
            return symptom(runs.job(case))
        assert callable(still_fails)
        given = () if arguments is None else (runs.arguments(case),)
        return True if still_fails(case.module, *given) else None

    def judge(candidate: Case) -> Case | None:
        try:
            verified(candidate.module, replicas, partitions, ignore=UNKNOWN_RULES)
        except HloError:
            return None
        case = runs.with_filled_arguments(candidate.module) if arguments is None else candidate
        key = _digest(case, with_arguments=arguments is not None)
        if key not in verdicts:
            verdicts[key] = False
            with suppress(*[HloError] if symptom else []):  # a candidate that cannot run does not show the fault
                verdicts[key] = test(case) == expected
        return case if verdicts[key] else None

    def report(case: Case) -> None:
        if on_smaller:
            on_smaller(case.module, runs.arguments(case))

    first = runs.with_filled_arguments(module) if arguments is None else runs.with_arguments(module, arguments)
    start, expected = time.monotonic(), test(first)
    if expected is None:
        raise InputError("the fault does not show in the module as it is, so there is nothing to shrink")
    runs.timeout = timeout or _LEAST_SECONDS + _SLOWDOWN * (time.monotonic() - start)
    first = judge(Draft(first).finish()) or first
    report(first)
    return Search(first, judge, runs.values, report, has_own_arguments=arguments is not None).run().module


class _Runs:
    """How candidates are run. One that hlotool cannot run can still be shrunk by a test of the user's."""

    def __init__(
        self,
        fill: str,
        replicas: int | None,
        partitions: int | None,
        seed: int,
        timeout: float | None,
        infeeds: list[list[Value]],
    ) -> None:
        self._fill, self._counts, self._seed, self._infeeds = fill, (replicas, partitions), seed, infeeds
        self.timeout = timeout

    def _grid(self, module: Module) -> Grid:
        try:
            return place(module, *self._counts).grid
        except HloError:
            return Grid(1, 1)

    def with_filled_arguments(self, module: Module) -> Case:
        grid = self._grid(module)
        try:
            check_memory(module, grid.size, "numpy", arguments=True)
        except HloError:  # too large to run, which `job` says
            return Case(module, [[None]] * len(module.entry.parameters))
        by_device = device_arguments(module, grid, range(grid.size), (), self._fill, self._seed)
        return Case(module, list(zip(*by_device, strict=True)))

    def with_arguments(self, module: Module, arguments: Sequence[Any]) -> Case:
        is_by_device = self._grid(module).size > 1 and arguments and all(isinstance(each, list) for each in arguments)
        by_device = map(ArgumentChecker(module), arguments if is_by_device else [arguments])
        return Case(module, list(zip(*by_device, strict=True)))

    def arguments(self, case: Case) -> list[list[Value]]:
        return case.arguments(self._grid(case.module).size)

    def job(self, case: Case) -> Job:
        placement = place(case.module, *self._counts)
        count = placement.grid.size
        check_memory(case.module, count, "numpy", arguments=True)
        arguments, infeed = case.arguments(count), (self._infeeds * count)[:count] or None
        return make_job(
            placement, arguments if count > 1 else arguments[0], seed=self._seed, timeout=self.timeout, infeed=infeed
        )

    def values(self, case: Case) -> Values:
        try:
            return Values(self.job(case))
        except HloError:
            return Values(None)


def _digest(case: Case, with_arguments: bool) -> bytes:
    digest = hashlib.blake2b(case.module.to_text("long").encode(errors="surrogateescape"))
    for column in case.columns if with_arguments else ():
        for leaf in flatten(tuple(column)):
            digest.update(b"" if leaf is None else leaf.tobytes())
    return digest.digest()
