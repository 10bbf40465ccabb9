"""`hlotool.compare`: a module against another, a backend or known results, on the same inputs."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from hlotool.interp.base.difference import default_tolerance, difference, difference_by_share
from hlotool.interp.base.engine import Trace
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, flatten
from hlotool.interp.debug.capture import grid_of
from hlotool.interp.debug.divergence import Distance, Divergence, between_modules, roots_of
from hlotool.interp.debug.explanation import explain
from hlotool.interp.debug.findings import Finding, divergence_finding
from hlotool.interp.debug.outputs import Paired, compare_outputs, expected_outcomes, paired
from hlotool.interp.debug.precision import measure_precision
from hlotool.interp.debug.replay import among_changes, between_backends, can_replay
from hlotool.interp.debug.report import Comparison
from hlotool.interp.debug.rounding import Noise, Pairing
from hlotool.interp.debug.shadow import coarsest_float, is_inexact, shadow_of, with_time_limit
from hlotool.interp.debug.tiles import Holdings, Pair, is_partitioned_from, tiled_arguments
from hlotool.interp.debug.watch import RECORDED_BYTES, name_of
from hlotool.interp.runtime.job import Job, make_job
from hlotool.interp.runtime.program import BACKENDS, Program, check_supported
from hlotool.ir.errors import HloError, InputError, UnsupportedError
from hlotool.ir.graph import Module
from hlotool.ir.shape import compatible
from hlotool.ir.types import ElementType
from hlotool.ir.wording import counted, in_units
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part
from hlotool.passes.diff.partners import Partners, partners
from hlotool.passes.placing.placement import Placement, place

SHADOW = "f64"

_SEARCHED_IN_F64 = "rounding alone changes these results, so the instruction was sought with both modules in f64"
_NO_SINGLE_CULPRIT = (
    "each instruction agrees when it runs alone, so the difference builds up, or comes from fusing them"
)
_NO_MATCHED_CULPRIT = "no instruction is to blame among those that match by name, or by op_name and Python line"
_MODULE_NAMES = "the first module", "the second module"
_OPTIMISED = "XLA's optimised module"
# With so large a share of its instructions unchanged, a module is matched by its graph and not by its metadata.
_LEAST_SHARE_ALIKE = 0.8
# A device's arithmetic explains a difference if it leaves at most this share of it.
_UNEXPLAINED_SHARE = 0.2


def compare(
    module: Module | Placement,
    other: Any,
    arguments: Sequence[Any] | None = None,
    *,
    replicas: int | None = None,
    partitions: int | None = None,
    backend: str = "auto",
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    timeout: float | None = None,
    infeed: Sequence[Iterable[Any]] | None = None,
    threads: int | None = None,
    trace: Trace | None = None,
    names: tuple[str, str] = _MODULE_NAMES,
) -> Comparison:
    """Run a module, hold its results against those of `other`, and look for the first instruction that diverges.

    `other` is a second module, a backend's name, "f64" or the expected arrays. `arguments` is one list for all devices
    or, with several, a list of one list for each; None gives random ones. `names` is what messages call the two.
    Unless a tolerance is given, outputs that differ only by rounding agree, and the report has `warnings` for them.
    """
    job = make_job(
        module, arguments, replicas=replicas, partitions=partitions, seed=seed, timeout=timeout, infeed=infeed
    )

    if isinstance(other, str) and other == SHADOW:
        return _against_shadow(job, names[0], rtol, atol)
    if isinstance(other, Module | Placement):
        second = same_inputs(job, place(other, replicas, partitions), names)
        return Baseline(job, names[0], backend, rtol, atol, threads, trace).compare(second, names[1])
    if not isinstance(other, str):
        ours, theirs = ("the module", "the expected results") if names == _MODULE_NAMES else names
        return Baseline(job, ours, backend, rtol, atol, threads, trace).compare_results(_given_arrays(other), theirs)
    reference, tested = two_backends(backend, other)
    return Baseline(job, reference, reference, rtol, atol, threads, trace).compare_backend(tested)


class Baseline:
    """A job that has run, and against which others are held. Without a tolerance, rounding is told from a fault."""

    def __init__(
        self,
        job: Job,
        name: str,
        backend: str,
        rtol: float | None = None,
        atol: float | None = None,
        threads: int | None = None,
        trace: Trace | None = None,
        ran: tuple[Sequence[Outcome], float] | None = None,
    ) -> None:
        """`ran` has the job's outcomes and the seconds that they took, if it need not be run."""
        self.job, self._name, self._backend, self._threads, self._trace = job, name, backend, threads, trace
        self._tolerances = rtol, atol
        start = time.monotonic()
        self.outcomes = ran[0] if ran else self._run(job, backend)
        self._seconds = ran[1] if ran else time.monotonic() - start

    @cached_property
    def _noise(self) -> Noise:
        """XLA may be wrong, and its fault must not pass for noise."""
        outcomes = self.job.run(Program(self.job.placement, "numpy")) if self._backend == "xla" else self.outcomes
        return Noise(self.job, outcomes, self._seconds)

    def compare(self, other: Job, name: str, search: bool = True) -> Comparison:
        """Run `other`, and compare its outputs with the baseline's. If they differ, `search` finds the cause."""
        got, holdings = self._run(other, self._backend), Holdings(other.placement, self.job.placement)
        is_cut = len(got) > len(self.outcomes)

        def pairing(own: Sequence[Outcome], tested: Sequence[Outcome] | None) -> Paired:
            return paired(own, tested or got, holdings if is_cut else None)

        outputs = compare_outputs(
            other.placement.grid, pairing(self.outcomes, None), *self._tolerances, (name, self._name)
        )
        report = self._excused(Comparison(self._name, name, outputs, unplaced=sorted(holdings.guessed)), pairing, other)
        if search and report.agrees and self._tolerances == (None, None) and self._backend != "xla":
            with suppress(HloError):  # it agrees, whether or not it can be run in f64
                report = report._replace(outputs=self._noise.question(report.outputs, pairing, other))
        return self.search(report, other) if search and not report.agrees else report

    def compare_results(self, expected: Sequence[Array], name: str | None = None, can_run: bool = True) -> Comparison:
        """Hold the baseline against recorded results. If they differ and it `can_run` again, find out why."""
        wanted, holdings = expected_outcomes(self.outcomes, expected), Holdings(self.job.placement)

        def pairing(own: Sequence[Outcome], _: Sequence[Outcome] | None = None) -> Paired:
            return _swapped(paired(wanted, own, holdings))

        pairs, sides = paired(wanted, self.outcomes, holdings), (self._name, name) if name else None
        outputs = compare_outputs(self.job.placement.grid, pairs, *self._tolerances, sides)
        report = Comparison(name or "the expected results", self._name, outputs, unplaced=sorted(holdings.guessed))
        if not can_run:
            return report
        report = self._excused(report, pairing)
        return report if report.agrees else self._explained(report, pairing)

    def compare_backend(self, backend: str, search: bool = True) -> Comparison:
        """In the search, each side that is not NumPy is replayed against it."""
        if backend == "xla" and (
            draw := next((i for i in self.job.placement.module.instructions() if i.opcode == "rng"), None)
        ):
            raise UnsupportedError(
                f"XLA draws other numbers at %{draw.name}, so the results cannot be compared", draw.span
            )
        program = Program(self.job.placement, backend, self._threads)
        got = self.job.run(program, trace=self._trace)

        def pairing(own: Sequence[Outcome], _: Sequence[Outcome] | None = None) -> Paired:
            return paired(own, got)

        outputs = compare_outputs(
            self.job.placement.grid, pairing(self.outcomes), *self._tolerances, (backend, self._name)
        )
        report = self._excused(Comparison(self._name, backend, outputs), pairing)
        if report.agrees or not search:
            return report
        if optimised := getattr(program.engine, "optimised", None):
            report = self.with_cause_in(optimised, self._explained(report, pairing))
            if report.divergence or report.arithmetic:
                return report
        for each in (backend, self._backend):
            if each != "numpy" and (found := between_backends(self.job, each, _distance_by(*self._tolerances))):
                return report._replace(divergence=_finding(found, self.job, "numpy"))
        return report._replace(notes=[*report.notes, _NO_SINGLE_CULPRIT])

    def with_cause_in(self, optimised: Module, report: Comparison) -> Comparison:
        """A report on XLA's results, with whether its passes are at fault, and then at which instruction."""
        if report.arithmetic:
            return report
        try:
            original = Baseline(self.job, "the module", "numpy", *self._tolerances)
            rewritten = original.compare(
                same_inputs(self.job, place(optimised), ("the module", _OPTIMISED)), _OPTIMISED
            )
        except HloError as error:
            note = f"{_OPTIMISED} cannot be searched: {error.diagnostics[0].message}"
            return report._replace(notes=[*report.notes, note])
        if rewritten.agrees:
            note = f"{_OPTIMISED} agrees with the reference engine, so the difference is in the code made from it"
        else:
            note = f"{_OPTIMISED} differs on the reference engine too, so one of XLA's passes changed the result"
        return report._replace(divergence=rewritten.divergence, notes=[*report.notes, note])

    def search(self, report: Comparison, other: Job) -> Comparison:
        """The report of `compare`, with the first instruction that diverges."""
        wrong = [int(each.output) for each in report.outputs if each.mismatch and each.output.isdigit()]
        notes, is_complete, distance = list(report.notes), True, _distance_by(*self._tolerances)
        matched = partners(self.job.placement.module, other.placement.module) if self._is_laid_out_as(other) else None
        found = _among_changes(other, matched, wrong, distance) if matched else None
        names = None
        if matched and matched.share_alike >= _LEAST_SHARE_ALIKE:
            names = {name_of(ours): name_of(theirs) for ours, theirs in matched.of_second.items()}
        if not found and self._is_noisy():
            # Rounding alone would make many values differ, so the shadows are searched.
            tolerance = default_tolerance(coarsest_float(self.job.placement)) or default_tolerance(ElementType.BF16)
            scaled = partial(_scaled_distance, tolerance=tolerance)
            found, is_complete = between_modules(shadow_of(self.job), shadow_of(other), wrong, scaled, names)
            notes += [_SEARCHED_IN_F64] if found else []
        if not found:
            found, is_complete = between_modules(self.job, other, wrong, distance, names)
        if not found:
            notes.append(_NO_MATCHED_CULPRIT)
        if not is_complete:
            notes.append(_incomplete())
        return report._replace(divergence=_finding(found, other, self._name) if found else None, notes=notes)

    def _is_laid_out_as(self, other: Job) -> bool:
        ours, theirs = self.job.placement, other.placement
        return ours.grid == theirs.grid and not ours.regions and not theirs.regions

    def _run(self, job: Job, backend: str) -> list[Outcome]:
        return job.run(Program(job.placement, backend, self._threads), trace=self._trace)

    def _excused(self, report: Comparison, pairing: Pairing, other: Job | None = None) -> Comparison:
        if self._tolerances != (None, None) or report.agrees:
            return report
        try:
            outputs = self._noise.excuse(report.outputs, pairing, other)
            if self._backend == "xla":  # whose own results must be as near to the exact ones
                own = self._noise.excuse(report.outputs, lambda exact, _: paired(exact, self.outcomes))
                outputs = [ours if ours.mismatch else theirs for ours, theirs in zip(own, outputs, strict=True)]
            return report._replace(outputs=outputs)
        except HloError as error:
            problem = error.diagnostics[0].message
            return report._replace(notes=[f"this may be rounding, but the run in f64 to tell that failed: {problem}"])

    def _explained(self, report: Comparison, pairing: Pairing) -> Comparison:
        wrong = [each.output for each in report.outputs if each.mismatch]
        before = pairing(self.outcomes, None)

        def reproduces(outcomes: list[Outcome]) -> bool:
            after = pairing(outcomes, None)
            return all(_is_explained(*pair) for name in wrong for pair in zip(before[name], after[name], strict=True))

        def has_moved(outcomes: list[Outcome]) -> bool:
            moved = paired(self.outcomes, outcomes)
            return any(difference(*pair, *self._tolerances) for name in wrong for pair in moved[name])

        return report._replace(arithmetic=explain(with_time_limit(self.job, self._seconds), reproduces, has_moved))

    def _is_noisy(self) -> bool:
        return self._tolerances == (None, None) and "_noise" in vars(self) and self._noise.is_large


def _swapped(pairs: Paired) -> Paired:
    return {name: [Pair(pair.wanted, pair.got) for pair in devices] for name, devices in pairs.items()}


def _is_explained(before: Pair, after: Pair) -> bool:
    if not difference(*after):
        return True
    return after.largest_error < np.inf and after.largest_error <= _UNEXPLAINED_SHARE * before.largest_error < np.inf


def _among_changes(job: Job, matched: Partners, outputs: Sequence[int], distance: Distance) -> Divergence | None:
    """Where two modules differ only in single instructions, the fault is one of those that feed a wrong output."""
    if not matched.changes:
        return None
    dataflow = Dataflow(callers_of(job.placement.module))
    feeding = {part.inst for part, _ in dataflow.upstream(map(Part, roots_of(job, outputs)))}
    suspects = [each for each in matched.changes if each.after in feeding]
    return among_changes(job, suspects, distance) if suspects and all(map(can_replay, suspects)) else None


def _against_shadow(job: Job, name: str, rtol: float | None, atol: float | None) -> Comparison:
    """Any finite difference from the shadow is rounding, and so is a fault only by a tolerance that the user gave."""
    exact, rounded, losses, is_complete = measure_precision(job)
    outputs = compare_outputs(job.placement.grid, paired(exact, rounded), rtol, atol, (name, SHADOW))
    if (rtol, atol) == (None, None):
        outputs = [
            each._replace(mismatch=None, rounding=each.mismatch) if each.absolute_error < np.inf else each
            for each in outputs
        ]
    return Comparison(SHADOW, name, outputs, notes=[] if is_complete else [_incomplete()], losses=losses)


def _incomplete() -> str:
    return f"only the first {in_units(RECORDED_BYTES)} of values were compared"


def _given_arrays(expected: Any) -> list[Array]:
    values = list(expected.values()) if isinstance(expected, Mapping) else expected
    leaves = flatten(tuple(values) if isinstance(values, list) else values)
    return [np.asarray(leaf) for leaf in leaves if leaf is not None]


def two_backends(own: str, other: str) -> tuple[str, str]:
    """NumPy is the reference wherever it takes part. `auto` may well be NumPy, so it does not stand for a side."""
    if other == "auto" or other not in BACKENDS:
        raise InputError(f"a comparison needs a definite backend: numpy, numba, cuda, xla or f64, not {other!r}")
    if own == "auto":
        own = "numba" if other == "numpy" else "numpy"
    if own == other:
        raise InputError(f"the two backends are both {own}, so there is nothing to compare")
    return (own, other) if own == "numpy" or other == "xla" else (other, own)


def same_inputs(job: Job, placement: Placement, names: tuple[str, str]) -> Job:
    """The job for a second module. If that is the first one partitioned, its inputs are cut by its shardings."""
    first = job.placement
    check_supported(placement)
    if is_partitioned_from(placement, first):
        _check_parameters(first.source, placement.source, names, by_tiles=True)
        arguments = tiled_arguments(first, job.arguments[0], placement)
        return job._replace(placement=placement, arguments=arguments, infeeds=[job.infeeds[0]] * len(arguments))
    if placement.grid == first.grid:
        _check_parameters(first.source, placement.source, names, by_tiles=False)
        return job._replace(placement=placement)
    message = f"{names[0]} runs on {first.grid}, but {names[1]} on {placement.grid}"
    if is_partitioned_from(first, placement):
        hint = "name the module that is not partitioned first, so that its inputs can be cut up for the other"
        raise InputError(f"{message}; {hint}")
    raise InputError(message, remedies=(("counts", True),))


def _finding(found: Divergence, job: Job, reference: str) -> Finding:
    placement = job.placement
    return divergence_finding(found, placement.source, grid_of(placement, found.event.inst), reference)


def _check_parameters(first: Module, second: Module, names: tuple[str, str], by_tiles: bool) -> None:
    counts = len(first.entry.parameters), len(second.entry.parameters)
    if counts[0] != counts[1]:
        raise InputError(f"{names[0]} takes {counted(counts[0], 'parameter')}, but {names[1]} takes {counts[1]}")
    for ours, theirs in zip(first.entry.parameters, second.entry.parameters, strict=True):
        kinds = [[(leaf.element_type, leaf.rank) for leaf in each.shape.leaves()] for each in (ours, theirs)]
        if not (kinds[0] == kinds[1] if by_tiles else compatible(ours.shape, theirs.shape)):
            message = f"parameter {ours.attrs.number} is {theirs.shape} here, but {ours.shape} in {names[0]}"
            raise InputError(message, theirs.span)


def _distance_by(rtol: float | None, atol: float | None) -> Distance:
    return partial(_distance, rtol=rtol, atol=atol)


def _distance(got: Array, wanted: Array, rtol: float | None, atol: float | None) -> float | None:
    found = difference(got, wanted, rtol, atol)
    return found.excess if found else None


def _scaled_distance(got: Array, wanted: Array, tolerance: float) -> float | None:
    """For a shadow, in which constants still differ by the rounding of the types that they were folded in."""
    if not is_inexact(wanted):
        return _distance(got, wanted, None, None)
    found = difference_by_share(got, wanted, tolerance)
    return found.excess if found else None
