"""`hlotool fuse`."""

import click

from hlotool.cli.destinations import check_destination
from hlotool.cli.options import PATH, file_argument, module_option, output_option
from hlotool.cli.output import printable, say, show_diagnostics, write_json, write_result
from hlotool.formats.dump import load
from hlotool.passes.analysis.gpus import GPUS

_EXAMPLES = """\b
Examples:
  hlotool fuse model.hlo -o fused.hlo
  hlotool fuse model.hlo --policy priority --explain --top 10
  hlotool fuse model.hlo --policy priority --passes simplify,diamonds
  hlotool fuse model.hlo --why exponential.3 reduce.7
  hlotool fuse model.hlo -o fused.hlo --graph near.svg --around reduce.7
"""


@click.command("fuse", epilog=_EXAMPLES)
@file_argument
@module_option
@output_option
@click.option(
    "--policy",
    type=click.Choice(["classic", "priority"]),
    default="classic",
    show_default=True,
    help="XLA's GPU heuristic of 2018, or today's cost-driven fusion.",
)
@click.option("--gpu", type=click.Choice(list(GPUS)), help="What the priority policy models.  [default: h100]")
@click.option(
    "--passes",
    metavar="A,B",
    help="Only these steps of the priority policy: inline, simplify, diamonds, priority, multi-output.",
)
@click.option("--explain", is_flag=True, help="List each unfused edge with its reason, the costliest first.")
@click.option(
    "--top", type=click.IntRange(min=0), metavar="N", help="With --explain, only the N costliest kinds of edge."
)
@click.option("--why", nargs=2, metavar="A B", help="Say whether two instructions were fused, and if not, why.")
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True, help="Of the report."
)
@click.option("--graph", type=PATH, metavar="OUT.svg|.dot", help="Draw the result. SVG needs Graphviz.")
@click.option("--around", metavar="NAME", help="Draw only the neighbourhood of this instruction.")
@click.option("--radius", type=click.IntRange(min=0), metavar="N", help="Edges to follow from there.  [default: 2]")
def command(
    file: str,
    choice: str | None,
    output: str | None,
    policy: str,
    gpu: str | None,
    passes: str | None,
    explain: bool,
    top: int | None,
    why: tuple[str, str] | None,
    form: str,
    graph: str | None,
    around: str | None,
    radius: int | None,
) -> None:
    """Fuse instructions into kernels, and explain what was left apart.

    The fused module goes to standard output, and a summary to standard error. With --explain, --why or
    --format json, standard output has the report instead, and the module is written only if -o is given.
    """
    from hlotool.cli.fusion_report import as_text, explanation, summary
    from hlotool.passes.fusion import explain_fusion
    from hlotool.passes.verify import unknown_warnings

    has_report = bool(explain or why or form == "json")
    if explain and why:
        raise click.UsageError("give --explain or --why, not both")
    if gpu and policy != "priority":
        raise click.UsageError("--gpu needs --policy priority: the classic policy has no time model")
    if passes is not None and policy != "priority":
        raise click.UsageError("--passes needs --policy priority")
    if top is not None and not explain:
        raise click.UsageError("--top needs --explain")
    _check_drawing(graph, around, radius)
    if has_report and output == "-":
        raise click.UsageError("the report takes standard output, so -o must name a file")
    check_destination(output, [file] if choice is not None else [])  # the other modules would be lost
    module = load(file, choice)
    show_diagnostics(unknown_warnings(module))
    report = explain_fusion(module, policy, gpu=gpu or "h100", passes=None if passes is None else passes.split(","))
    decisions = report.why(*why) if why else None
    if graph:
        draw = report.to_svg if graph.lower().endswith(".svg") else report.to_dot
        write_result(draw(around, 2 if radius is None else radius), graph)
    if output or not has_report:
        write_result(report.module.to_text(), output)
    if form == "json":
        if top is not None:
            decisions = [each for group in report.grouped()[:top] for each in group]
        write_json(report.to_json(decisions))
    elif has_report:
        lines = [line for each in decisions for line in as_text(each)] if decisions else explanation(report, top)
        write_result("".join(f"{printable(line)}\n" for line in lines))
    for line in summary(report):
        say(line)


def _check_drawing(graph: str | None, around: str | None, radius: int | None) -> None:
    if graph is not None and not graph.lower().endswith((".svg", ".dot")):
        raise click.UsageError("the name after --graph must end in .svg or .dot")
    if around == "":
        raise click.UsageError("--around needs a name, but got an empty one")
    if around and not graph:
        raise click.UsageError("--around needs --graph")
    if radius is not None and not around:
        raise click.UsageError("--radius needs --around")
