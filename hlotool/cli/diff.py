"""`hlotool diff`."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from typing import TYPE_CHECKING

import click

from hlotool.cli.measured_report import slowdown_sections
from hlotool.cli.options import PATH, format_option
from hlotool.cli.output import printable, say, write_json, write_result
from hlotool.cli.tables import table
from hlotool.formats.dump import Dump
from hlotool.ir.background import in_background
from hlotool.ir.collector import collector_paused
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted, in_thousands, in_units
from hlotool.passes.diff import diff
from hlotool.passes.diff.properties import IGNORABLE
from hlotool.passes.diff.report import Costs, Diff, costs_of
from hlotool.passes.stats.compilation import compilation_at

if TYPE_CHECKING:
    from hlotool.passes.slowdown import Slowdown

_LARGE_MODULE = 5000  # instructions
_CHANGES_SHOWN = 8
_COST_ROWS: tuple[tuple[str, Callable[[int], str]], ...] = (
    ("kernels", "{:,}".format),
    ("flops", in_thousands),
    ("bytes moved", in_units),
    ("collectives", "{:,}".format),
    ("bytes into collectives", in_units),
    ("peak memory", in_units),
)


@click.command("diff")
@click.argument("first", metavar="A", type=PATH)
@click.argument("second", metavar="B", type=PATH)
@click.option("--ignore", multiple=True, metavar="WHAT", help=f"Leave out any of: {', '.join(IGNORABLE)}.")
@click.option(
    "--module",
    "choices",
    multiple=True,
    metavar="NAME|N",
    help="One module of a file or folder that holds several. Given twice, the first is for A and the second for B.",
)
@format_option
@click.pass_context
@collector_paused()
def command(
    context: click.Context, first: str, second: str, ignore: tuple[str, ...], choices: tuple[str, ...], form: str
) -> None:
    """Show what differs between two graphs, by cause. Of a dump folder it takes the main module as XLA was given it.

    Names, order, format and metadata do not count. The status is 0 if the graphs are the same, and 1 if not.
    Of two profiles it also shows which lines and layers got slower.

    \b
    hlotool diff before.hlo after.hlo
    hlotool diff old/step.txt new/step.hlo.pb --ignore layouts,backend-configs
    """
    if first == second == "-":
        raise click.UsageError("only one of A and B can be standard input")
    if len(choices) > 2:
        raise click.UsageError("--module can be given once for both, or once for each of A and B")
    load = partial(_load, is_for_both=len(choices) == 1)
    first_choice, second_choice = (choices[0], choices[-1]) if choices else (None, None)
    # Measuring the two takes longer than matching them.
    dumps = Dump(first), Dump(second)
    before, final_before = load(dumps[0], first_choice)
    with _measuring(final_before) as costs_before:
        after, final_after = load(dumps[1], second_choice)
        if any(each.recording for each in dumps) and (before is final_before or after is final_after):
            before, after = final_before, final_after  # a profile has only the final stage
        with _measuring(final_after) as costs_after:
            report = diff(before, after, ignore=[word for each in ignore for word in each.split(",")])
            if form == "json" or not report.same:
                old, new = costs_before(), costs_after()
                report.costs = (old, new) if old and new else None
    slower = _slowdown(dumps, (first_choice, second_choice))
    if form == "json":
        write_json(report.to_json() | ({"measured": slower.to_json()} if slower else {}))
    elif report.same:
        say(str(report))
    else:
        write_result(_text(report))
        if report.caveat:
            say(report.caveat)
        if not report.costs:
            say("a module has errors, so the costs are left out; `hlotool verify` shows them")
    if slower and form != "json":
        write_result("\n" * (not report.same) + "\n".join(slowdown_sections(slower, _CHANGES_SHOWN)))
    context.exit(0 if report.same else 1)


def _slowdown(dumps: tuple[Dump, Dump], choices: tuple[str | None, str | None]) -> "Slowdown | None":
    """For two profiles in which the module ran."""
    if not all(dump.recording and dump.timed(choice) for dump, choice in zip(dumps, choices, strict=True)):
        return None
    from hlotool.passes.measure import measure
    from hlotool.passes.slowdown import slowdown

    before, after = map(measure, dumps, choices)
    for note in dict.fromkeys([*before.notes, *after.notes]):
        say(note)
    return slowdown(before, after) if before.steps and after.steps else None


def _measuring(module: Module) -> AbstractContextManager[Callable[[], Costs | None]]:
    size = sum(len(each.instructions) for each in module.computations)
    return in_background(partial(costs_of, module), is_worth_it=size >= _LARGE_MODULE)


def _load(dump: Dump, choice: str | None, is_for_both: bool) -> tuple[Module, Module]:
    """The module to compare and the one to measure, which of a folder are the first stage and the final one.

    A choice that is given once for both sides counts only where there is one to make.
    """
    try:
        has_choice = not is_for_both or dump.is_folder or len(dump.stages) > 1
        if choice is None and dump.is_folder and not dump.is_export:
            main = compilation_at(dump)
            return main.complete_source(), main.module
        module = dump.stage(choice if has_choice else None).contents().module
        return module, module
    except HloError as error:  # a file that cannot be read must not pass for one that differs, which has status 1
        raise InputError(error.diagnostics) if error.status == HloError.status else error from None


def _text(report: Diff) -> str:
    parts = [
        "".join(f"{printable(line)}\n" for each in group for line in report.lines(each))
        for group in (report.findings, report.fusions)
        if group
    ]
    if report.costs:
        parts.append(_cost_table(*report.costs))
    fusions = f", and {counted(len(report.fusions), 'change')} of fusion" if report.fusions else ""
    return "\n".join([*parts, f"{counted(len(report.findings), 'finding')}{fusions}\n"])


def _cost_table(before: Costs, after: Costs) -> str:
    rows = [
        [title, spell(old), spell(new), "" if old == new else ("-" if new < old else "+") + spell(abs(new - old))]
        for (title, spell), old, new in zip(_COST_ROWS, before, after, strict=True)
    ]
    return table(["cost", ">before", ">after", ">change"], rows)
