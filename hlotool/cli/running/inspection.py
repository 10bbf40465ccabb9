"""`--find-nan` and `--print`."""

from collections.abc import Iterator, Sequence

import click

from hlotool.cli.output import say, show_diagnostics, write_result
from hlotool.cli.running import results
from hlotool.cli.running.options import Options
from hlotool.cli.running.session import Session
from hlotool.cli.running.watch import progress
from hlotool.cli.tables import table
from hlotool.formats.dump import Dump
from hlotool.formats.plugins import load_plugin
from hlotool.interp.base.values import flatten
from hlotool.interp.debug.capture import grid_of, never_ran
from hlotool.interp.debug.inspection import Inspection, find_nan, inspect_run
from hlotool.interp.debug.watch import Event
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst
from hlotool.ir.wording import counted
from hlotool.passes.placing.placement import Placement

_VISITS_AT_EACH_END = 4
_LISTED_DEVICES = 16
_NOTHING_FOUND = {
    "nan": "no instruction makes a NaN",
    "inf": "no instruction makes an infinity",
    "result": "no NaN reaches a result",
}


def run_inspected(session: Session) -> None:
    options = session.options
    if (
        options.find_nan
        and (dump := Dump(options.file)).is_folder
        and not dump.is_export
        and not _names_one_stage(options.choice)
    ):
        return _search_folder(options, options.find_nan)
    prepared = session.prepare()
    if options.backend not in ("auto", "numpy"):
        say(f"only the reference engine shows every value, so this run uses numpy in place of {options.backend}")
    with session.watched("running"):
        report = inspect_run(
            prepared.placement,
            prepared.given_arguments,
            options.prints,
            find=options.find_nan,
            skip=options.skips,
            ends=None if options.form == "json" else _VISITS_AT_EACH_END,
            trace=session.trace,
            recorded=list((prepared.expected or {}).values()),
            seed=options.seed,
            timeout=options.timeout,
            infeed=prepared.infeeds,
        )
    _show_values(report, options.form)
    finding = report.finding
    is_fault = finding is not None and finding.diagnostic.severity == "error"
    if options.find_nan and not finding:
        say(_NOTHING_FOUND[options.find_nan])
    elif finding and not is_fault:
        show_diagnostics([finding.diagnostic])
    if report.outcomes:
        session.save(report.outcomes)
    if options.form == "json":
        results.print_json(report.to_json())
    elif report.outcomes:
        results.print_summary(prepared.placement, report.outcomes)
    if finding and is_fault:
        raise HloError([finding.diagnostic])
    session.check(prepared, report.outcomes)


def _names_one_stage(choice: str | None) -> bool:
    """A module's name alone stands for all its executions."""
    return choice is not None and (
        choice.isdigit() or "optimizations" in choice or "snapshot" in choice or ".after_" in choice
    )


def _search_folder(options: Options, what: str) -> None:
    if options.inputs or options.prints or options.expect or options.output or options.outfeed or options.infeeds:
        raise click.UsageError("for a folder, --find-nan runs each snapshot as it is; name a file to do more")
    for path in options.plugins:
        load_plugin(path)
    with progress("running the snapshots"):
        finding = find_nan(
            options.file,
            what=what,
            skip=options.skips,
            only=options.choice,
            tell=say,
            replicas=options.replicas,
            partitions=options.partitions,
            seed=options.seed,
            timeout=options.timeout,
        )
    if options.form == "json":
        results.print_json({"found": finding.to_json() if finding else None})
    if not finding:
        say(f"{_NOTHING_FOUND[what]} in any snapshot")
    elif finding.diagnostic.severity == "error":
        raise HloError([finding.diagnostic])
    else:
        show_diagnostics([finding.diagnostic])


def _show_values(report: Inspection, form: str) -> None:
    rows = [row for inst, visits in report.shown.items() for row in _rows(report.placement, inst, visits)]
    if rows and form == "text":
        write_result(_table(rows) + "\n" * bool(report.outcomes))
    for inst, visits in report.shown.items():
        if not visits:
            say(never_ran(inst) if report.outcomes else f"the run stopped before %{inst.name}")


def _rows(placement: Placement, inst: Inst, devices: Sequence[Sequence[Event]]) -> Iterator[list[str]]:
    grid, blank = grid_of(placement, inst), [""] * len(results.SUMMARY_TITLES)
    for events in devices[:_LISTED_DEVICES]:
        device = grid.names([events[0].replica * grid.partitions + events[0].partition]) if grid.size > 1 else ""
        for earlier, event in zip([None, *events], events, strict=False):
            if earlier and (gap := event.visit - earlier.visit - 1):
                yield [f"... {counted(gap, 'more visit')}", "", "", *blank]
            for leaf, array in enumerate(flatten(event.value)):
                name = f"%{inst.name}" + (f" leaf {leaf}" if inst.shape.is_tuple else "")
                yield [name, device, ", ".join(map(str, event.iterations)), *results.summary_cells(array)]
    if len(devices) > _LISTED_DEVICES:
        yield [f"... {counted(len(devices) - _LISTED_DEVICES, 'more device')}", "", "", *blank]


def _table(rows: list[list[str]]) -> str:
    """Without the columns for devices and iterations where there are none."""
    titles = ["instruction", "device", "iteration", *results.SUMMARY_TITLES]
    shown = [at for at in range(len(titles)) if at not in (1, 2) or any(row[at] for row in rows)]
    return table([titles[at] for at in shown], [[row[at] for at in shown] for row in rows])
