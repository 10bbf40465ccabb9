"""`hlotool run --dry`: the report of a run without data."""

from collections.abc import Sequence

from hlotool.cli.output import printable, say, show_diagnostics, write_result
from hlotool.cli.running.options import Options
from hlotool.cli.running.results import print_json
from hlotool.cli.running.watch import progress
from hlotool.cli.tables import table
from hlotool.interp.devices.dry.report import DryRun, Traffic
from hlotool.interp.devices.dry.run import dry_run
from hlotool.ir.wording import counted, in_units
from hlotool.passes.placing.lineup import Programs, line_up
from hlotool.passes.spmd.grid import id_ranges

_LISTED_ROWS = 20
_LISTED_IDS = 4
_TITLES = ("collective", "instruction", "groups", ">meetings", ">bytes each", ">in all", "where")


def run_dry(options: Options, programs: Programs) -> None:
    with progress("verifying"):
        lineup = line_up(programs, options.replicas, options.partitions)
    if lineup.reason:
        say(lineup.reason)
    if options.inputs or options.infeeds:
        say("a dry run takes every input for unknown, so those given are not read")
    with progress("running", not options.trace_collectives):
        report = dry_run(lineup, timeout=options.timeout, trace=say if options.trace_collectives else None)
    show_diagnostics(report.warnings)
    if options.form == "json":
        return print_json(report.to_json())
    lines = [each.sentence for each in report.decisions if each.agrees]
    if (parting := report.parting) and not parting.in_sequence:
        lines += [f"{parting.headline}:", *(f"  {note.span}: {note.message}" for note in parting.notes)]
    text = "".join(f"{printable(line)}\n" for line in (*lines, _verdict(report)))
    return write_result(_traffic(report.traffic) + text)


def _traffic(rows: Sequence[Traffic]) -> str:
    if not rows:
        return ""
    shown = set(sorted(range(len(rows)), key=lambda at: -rows[at].total_bytes)[:_LISTED_ROWS])
    text = table(_TITLES, [_cells(row) for at, row in enumerate(rows) if at in shown])
    if len(rows) > len(shown):
        text += f"... and {counted(len(rows) - len(shown), 'smaller one')}; --format json gives all\n\n{_totals(rows)}"
    if any(row.data_decides for row in rows):
        text += "? counts one trip of each loop, and one visit to each branch, that data decides\n"
    return text + "\n"


def _totals(rows: Sequence[Traffic]) -> str:
    alike: dict[tuple[str, str], list[Traffic]] = {}
    for row in rows:
        alike.setdefault((row.opcode, _groups(row)), []).append(row)
    cells = [
        [
            *key,
            f"{len(same):,}",
            f"{sum(row.meetings for row in same):,}",
            in_units(sum(row.total_bytes for row in same)),
        ]
        for key, same in alike.items()
    ]
    return table(("collective", "groups", ">instructions", ">meetings", ">in all"), cells)


def _cells(row: Traffic) -> list[str]:
    places = [f"{row.inst.span.file}:{row.inst.span.line}"] if row.inst.span else []
    places += ["from {}:{}".format(*row.python_line)] if row.python_line else []
    meetings = f"{row.meetings:,}{'?' * row.data_decides}"
    sizes = in_units(row.bytes_each), in_units(row.total_bytes)
    return [row.opcode, f"%{row.inst.name}", _groups(row), meetings, *sizes, ", ".join(places)]


def _groups(row: Traffic) -> str:
    """Such as "2 of 4: {0-3} ...", with device numbers."""
    first, more = row.groups[0], " ..." * (len(row.groups) > 1)
    if row.opcode == "send":
        return f"{counted(len(row.groups), 'pair')}: {first[0]} to {first[1]}{more}"
    ids, sizes = id_ranges(first), id_ranges(sorted(set(map(len, row.groups))))
    listed = ",".join([*ids[:_LISTED_IDS], *["..."] * (len(ids) > _LISTED_IDS)])
    return f"{len(row.groups):,} of {' or '.join(sizes)}: {{{listed}}}{more}"


def _verdict(report: DryRun) -> str:
    meetings = f"{counted(report.meetings, 'meeting')} on {report.grid}"
    if report.unseen:
        return f"not proved: {report.unseen}. No fault in {meetings}"
    if not report.is_proved:
        return f"data decides whether the devices hang: {meetings}, on one of the possible paths"
    ways = ", whichever way data decides" if report.decisions else ""
    return f"no deadlock{ways}{'' if report.loops_end else ', if the loops end'}: {meetings}"
