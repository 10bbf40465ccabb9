"""`hlotool.compare`: a module against another, a backend or known results, on the same inputs."""

import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.difference import default_tolerance, difference
from hlotool.interp.base.engine import Trace
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, flatten
from hlotool.interp.debug.capture import grid_of
from hlotool.interp.debug.divergence import Distance, Divergence, between_modules
from hlotool.interp.debug.expectation import expected_outcomes
from hlotool.interp.debug.findings import Finding, divergence_finding
from hlotool.interp.debug.outputs import OutputComparison, compare_outputs, magnitudes
from hlotool.interp.debug.precision import Loss, measure_precision
from hlotool.interp.debug.replay import between_backends
from hlotool.interp.debug.rounding import Noise
from hlotool.interp.debug.shadow import coarsest_float, is_inexact, shadow_of
from hlotool.interp.debug.tiles import is_partitioned_from, tiled_arguments
from hlotool.interp.debug.watch import RECORDED_BYTES
from hlotool.interp.runtime.job import Job, make_job
from hlotool.interp.runtime.program import BACKENDS, Program, check_supported
from hlotool.ir.errors import Diagnostic, HloError, InputError, Note
from hlotool.ir.graph import Module
from hlotool.ir.shape import compatible
from hlotool.ir.types import ElementType
from hlotool.ir.wording import counted, in_units
from hlotool.passes.placing.placement import Placement, place

SHADOW = "f64"

_SEARCHED_IN_F64 = "rounding alone changes these results, so the instruction was sought with both modules in f64"
_NO_SINGLE_CULPRIT = (
    "each instruction agrees when it runs alone, so the difference builds up, or comes from fusing them"
)
_NO_MATCHED_CULPRIT = "no instruction is to blame among those that match by name, or by op_name and Python line"


class Comparison(NamedTuple):
    """How `tested` fared against `reference`. `divergence` is the first instruction that differs, if any is."""

    reference: str
    tested: str
    outputs: list[OutputComparison]
    divergence: Finding | None = None
    notes: Sequence[str] = ()  # about the search for it
    losses: Sequence[Loss] | None = None  # against f64: the instructions that lose the most precision

    @property
    def agrees(self) -> bool:
        return not any(each.mismatch for each in self.outputs)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The errors that say what differs. There are none if the two agree."""
        wrong = sorted((each for each in self.outputs if each.mismatch), key=lambda each: -each.relative_error)
        if not wrong:
            return []
        share = f"{len(wrong):,} of {counted(len(self.outputs), 'output')}"
        notes = tuple(map(Note, [*(f"output {each.output} {each.mismatch}" for each in wrong[:3]), *self.notes]))
        summary = Diagnostic(f"{self.tested} disagrees with {self.reference} in {share}", None, "mismatch", notes=notes)
        return [summary, self.divergence.diagnostic] if self.divergence else [summary]

    @property
    def warnings(self) -> list[Diagnostic]:
        """One, if outputs are outside their tolerance by rounding alone."""
        rounded = sorted((each for each in self.outputs if each.rounding), key=lambda each: -each.relative_error)
        if not rounded:
            return []
        share = f"{len(rounded):,} of {counted(len(self.outputs), 'output')}"
        message = f"{self.tested} differs from {self.reference} by rounding in {share}"
        notes = [
            *(f"output {each.output} {each.rounding}" for each in rounded[:3]),
            *(self.notes if self.agrees else ()),
        ]
        return [Diagnostic(message, None, "rounding", "warning", tuple(map(Note, notes)))]

    def to_json(self) -> dict[str, Any]:
        divergence = self.divergence.to_json() if self.divergence else None
        losses = {} if self.losses is None else {"losses": [each.to_json() for each in self.losses]}
        return {"outputs": [each.to_json() for each in self.outputs], "divergence": divergence, **losses}

    def __str__(self) -> str:
        found = [*self.warnings, *self.diagnostics]
        lines = [line for each in found for line in (str(each), *(f"  {note.message}" for note in each.notes))]
        return "\n".join(lines) or f"{self.tested} agrees with {self.reference}"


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
    names: tuple[str, str] = ("the first module", "the second module"),
) -> Comparison:
    """Run a module, hold its results against those of `other`, and look for the first instruction that diverges.

    `other` is a second module, a backend's name, "f64" or the expected arrays. `arguments` is one list for all devices
    or, with several, a list of one list for each; None gives random ones. `names` is what messages call two modules.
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
        return Baseline(job, "the module", backend, rtol, atol, threads, trace).compare_results(_given_arrays(other))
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
    ) -> None:
        self.job, self._name, self._backend, self._threads, self._trace = job, name, backend, threads, trace
        self._tolerances = rtol, atol
        start = time.monotonic()
        self.outcomes = self._run(job, backend)
        self._noise = Noise(job, self.outcomes, time.monotonic() - start)

    def compare(self, other: Job, name: str, search: bool = True) -> Comparison:
        """Run `other`, and compare its outputs with the baseline's. If they differ, `search` finds the cause."""
        got = self._run(other, self._backend)
        outputs = compare_outputs(other.placement.grid, self.outcomes, got, *self._tolerances)
        report = self._excused(Comparison(self._name, name, outputs), got, other)
        return self.search(report, other) if search and not report.agrees else report

    def compare_results(self, expected: Sequence[Array]) -> Comparison:
        wanted = expected_outcomes(self.outcomes, expected)
        outputs = compare_outputs(self.job.placement.grid, wanted, self.outcomes, *self._tolerances)
        return self._excused(Comparison("the expected results", self._name, outputs), wanted)

    def compare_backend(self, backend: str, search: bool = True) -> Comparison:
        """In the search, each side that is not NumPy is replayed against it."""
        got = self._run(self.job, backend)
        outputs = compare_outputs(self.job.placement.grid, self.outcomes, got, *self._tolerances)
        report = self._excused(Comparison(self._name, backend, outputs), got)
        if report.agrees or not search:
            return report
        for each in (backend, self._backend):
            if each != "numpy" and (found := between_backends(self.job, each, _distance_by(*self._tolerances))):
                return report._replace(divergence=_finding(found, self.job, "numpy"))
        return report._replace(notes=[*report.notes, _NO_SINGLE_CULPRIT])

    def search(self, report: Comparison, other: Job) -> Comparison:
        """The report of `compare`, with the first instruction that diverges."""
        wrong = [int(each.output) for each in report.outputs if each.mismatch and each.output.isdigit()]
        found, notes = None, list(report.notes)
        if self._is_noisy():
            # Rounding alone would make many values differ, so the shadows are searched.
            tolerance = default_tolerance(coarsest_float(self.job.placement)) or default_tolerance(ElementType.BF16)
            distance = partial(_scaled_distance, tolerance=tolerance)
            found, is_complete = between_modules(shadow_of(self.job), shadow_of(other), wrong, distance)
            notes += [_SEARCHED_IN_F64] if found else []
        if not found:
            found, is_complete = between_modules(self.job, other, wrong, _distance_by(*self._tolerances))
        if not found:
            notes.append(_NO_MATCHED_CULPRIT)
        if not is_complete:
            notes.append(_incomplete())
        return report._replace(divergence=_finding(found, other, self._name) if found else None, notes=notes)

    def _run(self, job: Job, backend: str) -> list[Outcome]:
        return job.run(Program(job.placement, backend, self._threads), trace=self._trace)

    def _excused(self, report: Comparison, got: Sequence[Outcome], other: Job | None = None) -> Comparison:
        if self._tolerances != (None, None):
            return report
        try:
            return report._replace(outputs=self._noise.excuse(report.outputs, got, other))
        except HloError as error:
            problem = error.diagnostics[0].message
            return report._replace(notes=[f"this may be rounding, but the run in f64 to tell that failed: {problem}"])

    def _is_noisy(self) -> bool:
        return self._tolerances == (None, None) and self._noise.is_known and self._noise.exceeds_tolerance()


def _against_shadow(job: Job, name: str, rtol: float | None, atol: float | None) -> Comparison:
    """Any finite difference from the shadow is rounding, and so is a fault only by a tolerance that the user gave."""
    exact, rounded, losses, is_complete = measure_precision(job)
    outputs = compare_outputs(job.placement.grid, exact, rounded, rtol, atol)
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
        raise InputError(f"a comparison needs a definite backend: numpy, numba, cuda or f64, not {other!r}")
    if own == "auto":
        own = "numba" if other == "numpy" else "numpy"
    if own == other:
        raise InputError(f"the two backends are both {own}, so there is nothing to compare")
    return (own, other) if own == "numpy" else (other, own)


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
    sizes = magnitudes(wanted)
    return _distance(got, wanted, tolerance, tolerance * float((sizes / max(sizes.size, 1)).sum()))
