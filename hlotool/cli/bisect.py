"""`hlotool bisect`."""

from typing import Any

import click

from hlotool.cli.options import PATH, format_option
from hlotool.cli.output import printable, say, write_json, write_result
from hlotool.cli.running.options import Options, amount_option, choice_option, input_options
from hlotool.cli.running.watch import progress
from hlotool.ir.errors import HloError, UnsupportedError
from hlotool.ir.wording import counted


@click.command("bisect")
@click.argument("file", metavar="DIR", type=PATH)
@input_options
@choice_option("--backend", "auto numpy numba", "The engine that runs the stages.")
@amount_option("--rtol", "R", "The relative tolerance.  [default: what rounding explains]")
@amount_option("--atol", "A", "The absolute tolerance.  [default: what rounding explains]")
@format_option
@click.pass_context
def command(context: click.Context, /, **given: Any) -> None:
    """Name the first pass of a dump that changes the result.

    The stages run on a snapshot's arguments if there is one, and no other inputs are given.

    \b
    export XLA_FLAGS="--xla_dump_to=dump --xla_dump_hlo_as_text --xla_dump_hlo_pass_re=.* --xla_dump_hlo_snapshots"
    python train.py
    hlotool bisect dump
    hlotool bisect dump --module jit_step --input inputs.npz
    """
    from hlotool.formats.plugins import load_plugin
    from hlotool.interp.debug.bisection import bisect

    options = Options(**given)
    if options.stub_unknown:
        raise click.UsageError(
            "made-up results would differ between stages, so bisect needs --plugin for unknown calls"
        )
    for path in options.plugins:
        load_plugin(path)
    is_filled = context.get_parameter_source("fill") is not click.core.ParameterSource.DEFAULT
    with progress("running the stages"):
        report = bisect(
            options.file,
            module=options.choice,
            inputs=options.inputs,
            fill=options.fill if is_filled else None,
            cast=options.cast,
            infeed=options.infeeds,
            fill_elided=options.fill_elided,
            replicas=options.replicas,
            partitions=options.partitions,
            backend=options.backend,
            rtol=options.rtol,
            atol=options.atol,
            seed=options.seed,
            timeout=options.timeout,
            tell=say,
        )
    if options.form == "json":
        write_json(report.to_json())
    elif culprit := report.culprit:
        shown, total = culprit.edits, len(culprit.diff.findings)
        lines = [f"{culprit.name} makes {counted(total, 'change')}" + (", the nearest first:" if shown else "")]
        lines += [line for edit in shown for line in culprit.diff.lines(edit)]
        if total > len(shown):
            lines.append(f"all of them: hlotool diff {culprit.last_good.path} {culprit.stage.path}")
        write_result("".join(f"{printable(line)}\n" for line in lines))
    if not report.agrees:
        raise HloError(report.diagnostics)
    if report.unchecked:
        raise UnsupportedError(str(report))
    say(str(report))
