"""`hlotool.find_nan` and `hlotool.inspect_run`: one run of the reference engine, with every value in view."""

import os
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from hlotool.interp.base.engine import Trace
from hlotool.interp.base.results import Outcome, as_json, devices_as_json
from hlotool.interp.base.values import Array, flatten
from hlotool.interp.debug.capture import Recorder, grid_of
from hlotool.interp.debug.explanation import explain
from hlotool.interp.debug.findings import NOUNS, Finding, nan_finding, with_infinity
from hlotool.interp.debug.nan_log import Log
from hlotool.interp.debug.nan_trace import Lead, Tracer, infinity_behind
from hlotool.interp.debug.nans import Finder, Origin, holds
from hlotool.interp.debug.shortcuts import Pace, Unbounded
from hlotool.interp.debug.snapshots import first_bad_step
from hlotool.interp.debug.watch import Event, name_of, watch
from hlotool.interp.runtime.job import Job, make_job
from hlotool.ir.errors import Diagnostic, HloError, InputError, Note
from hlotool.ir.graph import Inst, Module
from hlotool.passes.placing.placement import Placement
from hlotool.passes.transform.extract import find_instruction

SEARCHES = ("nan", "inf", "result")

_GUESSED = ", unless a later trip of its loop put another in its place"
_MOST_LEADS = 8  # of the results' NaNs that are traced, to see whether a find is behind one
_LEAST_SECONDS, _SLOWDOWN = 5, 20


class Inspection(NamedTuple):
    """What a watched run showed. There are no `outcomes` if the search stopped it."""

    placement: Placement
    outcomes: list[Outcome]
    shown: dict[Inst, list[list[Event]]]  # for each instruction, its visits on each device that ran it
    searched: bool
    finding: Finding | None

    def values(self, name: str) -> list[Any]:
        """The values that a shown instruction had, device by device and visit by visit."""
        inst = find_instruction(self.placement.source, name)
        if inst not in self.shown:
            raise InputError(f"%{inst.name} was not among the instructions to show")
        return [event.value for visits in self.shown[inst] for event in visits]

    def to_json(self) -> dict[str, Any]:
        """The results of the `devices`, and what was watched.

        - `found`: `null`, or a finding with `leaf`, `count`, `made`, `infinity` (a finding or `null`) and
          `reaches_result`, which is `null` if that is not known. `devices` is empty if the run stopped. For a folder it
          also has `snapshot`, and as `step` the number of that execution of its module.
        - `printed`: For each execution: `instruction`, `replica`, `partition`, `iterations`, `visit`, `outputs`.
        """
        report: dict[str, Any] = {"devices": devices_as_json(self.placement.grid, self.outcomes)}
        if self.shown:
            report["printed"] = [_event_as_json(event) for each in self.shown.values() for own in each for event in own]
        if self.searched:
            report["found"] = self.finding.to_json() if self.finding else None
        return report


def inspect_run(
    module: Module | Placement,
    arguments: Sequence[Any] | None = None,
    show: Iterable[str] = (),
    *,
    find: str | None = None,
    skip: Iterable[str] = (),
    ends: int | None = None,
    trace: Trace | None = None,
    recorded: Sequence[Array] = (),
    **run: Any,
) -> Inspection:
    """Run a module on the reference engine, and keep the values of the instructions named in `show`.

    With `ends`, only so many of the first and of the last visits are kept. `find` and `skip` are `find_nan`'s `what`
    and `skip`. `arguments`, `replicas`, `partitions`, `seed`, `timeout` and `infeed` are as for `compare`.
    If the `recorded` results of a device hold a NaN that the reference does not make, its arithmetic is tried.
    """
    if find is not None and find not in SEARCHES:
        raise InputError(f"cannot look for {find!r}; the choices are {', '.join(SEARCHES)}")
    job = make_job(module, arguments, **run)
    source = job.placement.source
    shown, skipped = (list(dict.fromkeys(find_instruction(source, name) for name in each)) for each in (show, skip))
    recorder, finding = Recorder(shown, ends), None
    if find == "result":
        if skipped:
            raise InputError("a NaN that reaches a result is traced to its origin, so no instruction can be skipped")
        outcomes, tracer, lead = _first_lead(job, recorder, trace, sees_all=bool(shown))
        if lead:
            finding = _described(job, tracer.origin(job, lead.spot, lead.was_made), "nan", is_traced=True)
            finding = _with_reach(finding, True, f"it reaches {_place(lead)}{_GUESSED * tracer.has_guessed}")
    elif find:
        finder, start = Finder(find, source.entry.name, skipped), time.monotonic()
        outcomes = watch(job, recorder, finder, trace=trace, pace=None if shown else _alarmed_by(find))
        finding = _first_finding(job, finder, outcomes, time.monotonic() - start)
    else:
        outcomes = watch(job, recorder, trace=trace)
    if find in ("nan", "result") and recorded and not (finding and finding.facts["reaches_result"] is not False):
        finding = _on_a_device(job, recorded) or finding
    return Inspection(job.placement, outcomes, {inst: recorder.events(inst) for inst in shown}, bool(find), finding)


def find_nan(
    module: Module | Placement | str | os.PathLike[str],
    arguments: Sequence[Any] | None = None,
    what: str = "nan",
    *,
    skip: Iterable[str] = (),
    only: str | None = None,
    tell: Callable[[str], Any] = warnings.warn,
    **run: Any,
) -> Finding | None:
    """The first instruction that makes a NaN or, with `what="inf"`, an infinity; or else where one came in.

    With `what="result"`, it is the one that made a NaN which reaches a result. `skip` names instructions to pass over.
    `arguments`, `replicas`, `partitions`, `seed`, `timeout` and `infeed` are as for `compare`.

    Given the path of a dump folder, it goes through the snapshots, or `only` those of one module, in the order of
    execution. `tell` gets a line for each that it passes over.
    """
    if not isinstance(module, str | os.PathLike):
        return inspect_run(module, arguments, find=what, skip=skip, **run).finding
    if arguments is not None or skip:
        raise InputError("a dump's snapshots bring their own modules and arguments, so none can be given or skipped")
    if what not in SEARCHES:
        raise InputError(f"cannot look for {what!r}; the choices are {', '.join(SEARCHES)}")
    return first_bad_step(os.fspath(module), what, partial(find_nan, **run), only, tell)


def first_origin(job: Job, what: str) -> Origin | None:
    """Where the fault of `find_nan` lies, without the work of describing it."""
    if what == "result":
        _, tracer, lead = _first_lead(job)
        return tracer.origin(job, lead.spot, lead.was_made) if lead else None
    finder = Finder(what, job.placement.source.entry.name)
    outcomes = watch(job, finder, pace=_alarmed_by(what))
    return finder.origin if not outcomes or _any_holds(outcomes, what) else None


def _on_a_device(job: Job, recorded: Sequence[Array]) -> Finding | None:
    """Raises HloError if the recorded results hold a NaN that no arithmetic explains."""
    if not holds(tuple(recorded), "nan"):
        return None
    has_nan = partial(_any_holds, kind="nan")
    if not (explanation := explain(job, has_nan, has_nan)):
        note = Note("the fault may be in one of XLA's passes or in its code; `hlotool bisect` tells which")
        message = "XLA recorded a NaN in its result, but the reference engine makes none, with any device's arithmetic"
        raise HloError([Diagnostic(message, None, "found-nan", notes=(note,))])
    _, tracer, lead = _first_lead(explanation.job)
    assert lead
    finding = _described(explanation.job, tracer.origin(explanation.job, lead.spot, lead.was_made), "nan", True)
    cause = explanation.diagnostic
    notes = Note(f"only the device makes it: {cause.message}", cause.span), *cause.notes[-1:]
    finding = Finding(
        finding.diagnostic.replace(notes=(*finding.diagnostic.notes, *notes)),
        finding.facts | {"arithmetic": explanation.to_json()},
    )
    return _with_reach(finding, True, f"it reaches {_place(lead)}")


def _alarmed_by(kind: str) -> Pace:
    pace = Unbounded()
    pace.alarm = kind
    return pace


def _first_lead(
    job: Job, recorder: Recorder | None = None, trace: Trace | None = None, sees_all: bool = False
) -> tuple[list[Outcome], Tracer, Lead | None]:
    """A guard that fires in an unseen trip makes its NaN look like a constant's, so then all trips are watched."""
    log = Log("nan", job.placement)
    outcomes = watch(job, *filter(None, [recorder]), log, trace=trace, pace=None if sees_all else log)
    tracer = Tracer(log)
    lead = next(tracer.leads(), None)
    if lead and not lead.was_made and log.has_skipped and tracer.instruction_at(lead.spot).opcode != "parameter":
        return _first_lead(job, sees_all=True)
    return outcomes, tracer, lead


def _first_finding(job: Job, finder: Finder, outcomes: list[Outcome], seconds_taken: float) -> Finding | None:
    """A value that only came in, such as the -inf of a mask, is a fault only if it also goes out."""
    if not (origin := finder.origin):
        return None
    finding = _described(job, origin, finder.kind)
    if outcomes and not _any_holds(outcomes, finder.kind):
        finding = finding.replace(diagnostic=finding.diagnostic.replace(severity="warning"))
        return _with_reach(finding, False, "it does not reach a result")
    return _with_reach(finding, *_reach(job, origin, finder.kind, seconds_taken))


def _reach(job: Job, origin: Origin, kind: str, seconds_taken: float) -> tuple[bool | None, str]:
    """Whether a find reaches a result, and that in words. It takes a second run, which a NaN may keep from ending."""
    log, noun = Log(kind, job.placement), NOUNS[kind]
    try:
        outcomes = watch(job._replace(timeout=job.timeout or _LEAST_SECONDS + _SLOWDOWN * seconds_taken), log, pace=log)
    except HloError as error:
        return None, f"whether it reaches a result is not known: {error.diagnostics[0].message}"
    if not _any_holds(outcomes, kind):
        if kind == "inf" and _any_holds(outcomes, "nan"):
            return None, "no result holds an infinity, but one holds a NaN"
        return False, "it does not reach a result, so it may be harmless"
    tracer, leads = Tracer(log), []
    for lead in islice(tracer.leads(_MOST_LEADS + 1), _MOST_LEADS + 1):
        if name_of(tracer.instruction_at(lead.spot)) == name_of(origin.event.inst):
            return True, f"it reaches {_place(lead)}"
        leads.append(lead)
    source = f"{_place(leads[0])} is {noun}, but that comes from %{tracer.instruction_at(leads[0].spot).name}"
    return (False, f"it does not reach a result: {source}") if len(leads) <= _MOST_LEADS else (None, source)


def _described(job: Job, origin: Origin, kind: str, is_traced: bool = False) -> Finding:
    def described(found: Origin, noun: str) -> Finding:
        return nan_finding(found, noun, job.placement.source, grid_of(job.placement, found.event.inst), is_traced)

    finding = described(origin, kind)
    infinity = infinity_behind(job, origin) if kind == "nan" else None
    return with_infinity(finding, described(infinity, "inf") if infinity else None)


def _with_reach(finding: Finding, reaches: bool | None, note: str) -> Finding:
    diagnostic = finding.diagnostic.replace(notes=(*finding.diagnostic.notes, Note(note)))
    return Finding(diagnostic, finding.facts | {"reaches_result": reaches})


def _place(lead: Lead) -> str:
    return lead.output + (f" at {list(lead.element)}" if lead.element else "")


def _any_holds(outcomes: list[Outcome], kind: str) -> bool:
    return any(holds((each.result, *each.outfeed), kind) for each in outcomes)


def _event_as_json(event: Event) -> dict[str, Any]:
    return {
        "instruction": event.inst.name,
        "replica": event.replica,
        "partition": event.partition,
        "iterations": list(event.iterations),
        "visit": event.visit,
        "outputs": list(map(as_json, flatten(event.value))),
    }
