"""`hlotool stats`."""

import click

from hlotool.cli.options import file_argument, format_option, module_option
from hlotool.cli.output import say, write_result
from hlotool.formats.dump import load
from hlotool.passes.analysis.gpus import GPUS

_EXAMPLES = """\b
Examples:
  hlotool stats dump/module_0000.jit_step.cpu_after_optimizations.txt
  hlotool stats step.hlo --gpu h100 --top 5
"""


@click.command("stats", epilog=_EXAMPLES)
@file_argument
@module_option
@click.option(
    "--top", type=click.IntRange(min=0), default=10, show_default=True, metavar="N", help="Rows of a ranking."
)
@click.option("--gpu", type=click.Choice(list(GPUS)), help="Also model the time of one run on this GPU.")
@format_option
def command(file: str, choice: str | None, top: int, gpu: str | None, form: str) -> None:
    """Show a module's work, its peak of memory and its collective traffic."""
    from hlotool.cli.stats_report import as_json, sections
    from hlotool.passes.stats import stats

    report = stats(load(file, choice), top=top, gpu=gpu or "h100")
    if form == "json":
        write_result(as_json(report))
    else:
        write_result("\n".join(sections(report, top, with_time=gpu is not None)))
    if report.why_unmeasured:
        say(f"{report.why_unmeasured}, so the module's flops and memory are left out")
    elif report.summary.flops is None:
        say(f"the module has errors, so its flops and memory are left out; `hlotool verify {file}` shows them")
