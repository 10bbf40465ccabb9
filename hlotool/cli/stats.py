"""`hlotool stats`."""

from typing import TYPE_CHECKING

import click

from hlotool.cli.options import PATH, format_option, module_option
from hlotool.cli.output import say, write_result
from hlotool.passes.analysis.gpus import GPUS

if TYPE_CHECKING:
    from hlotool.passes.stats.breakdown import By

_ROWS_OF_A_SCREEN = 6  # in each of three tables
_EXAMPLES = """\b
Examples:
  hlotool stats dump
  hlotool stats dump --module jit_step --by scope --top 30
  hlotool stats step.hlo --gpu h100
"""


@click.command("stats", epilog=_EXAMPLES)
@click.argument("file", type=PATH, metavar="FILE|DIR|PROFILE")
@module_option
@click.option(
    "--by",
    type=click.Choice(["line", "scope", "phase", "axis"]),
    help="Sum time, work, memory and traffic by Python line, layer, forward or backward pass, or mesh axis.",
)
@click.option(
    "--top",
    type=click.IntRange(min=0),
    default=10,
    metavar="N",
    help=f"Rows of a ranking.  [default: 10, and {_ROWS_OF_A_SCREEN} in the overview]",
)
@click.option("--gpu", type=click.Choice(list(GPUS)), help="Also show a model of the time of one run on this GPU.")
@format_option
def command(file: str, choice: str | None, by: "By | None", top: int, gpu: str | None, form: str) -> None:
    """Show a module's work, its peak of memory, and why each collective is there.

    Of a dump folder it takes the final stage of the main module. Of a profile it shows the measured time.
    """
    from hlotool.cli import measured
    from hlotool.cli.stats_report import as_json, sections
    from hlotool.formats.dump import Dump
    from hlotool.passes.measure import measure_without_module
    from hlotool.passes.stats import stats

    is_default = click.get_current_context().get_parameter_source("top") is click.core.ParameterSource.DEFAULT
    if is_default and form == "text" and not by:
        top = _ROWS_OF_A_SCREEN
    if alone := measure_without_module(dump := Dump(file), choice):
        measured.show_alone(alone, top, by, form)
        return
    report = stats(dump, pick=choice, top=top, gpu=gpu or "h100")
    report.measured = report.measure(gpu)
    if form == "json":
        write_result(as_json(report, by))
    else:
        write_result("\n".join(sections(report, top, by, with_time=gpu is not None)))
    if report.why_unmeasured:
        say(f"{report.why_unmeasured}, so the module's flops and memory are left out")
    elif report.summary.flops is None:
        say(f"the module has errors, so its flops and memory are left out; `hlotool verify {file}` shows them")
    if report.measured:
        measured.finish(report.measured)
