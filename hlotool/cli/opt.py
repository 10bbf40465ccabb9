"""`hlotool opt`."""

import click

from hlotool.cli.destinations import check_destination
from hlotool.cli.options import PATH, module_option, output_option
from hlotool.cli.output import say, show_diagnostics, write_result
from hlotool.cli.tables import table
from hlotool.formats.dump import Dump
from hlotool.formats.files import all_read
from hlotool.interp.runtime.simplifying import simplify
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted
from hlotool.passes.simplify import PASSES
from hlotool.passes.unknown import unknown_warnings
from hlotool.text.printer import STYLES

_EXAMPLES = """\b
Examples:
  hlotool opt dump/module_0007.jit_step.cpu_after_optimizations.txt
  hlotool opt step.hlo --passes expand,inline,dce -o plain.hlo
  hlotool opt cases.hlo --passes my_pass.py,dce
"""


@click.command("opt", epilog=_EXAMPLES)
@click.argument("file", type=PATH, required=False)
@module_option
@output_option
@click.option("--passes", metavar="A,B,FILE.py", help="Run these, in this order. A file defines run(module).")
@click.option("--list-passes", is_flag=True, help="Show the passes, and stop.")
@click.option("--style", type=click.Choice(STYLES), help="As for parse.  [default: short; with --passes, keep]")
def command(
    file: str | None, choice: str | None, output: str | None, passes: str | None, list_passes: bool, style: str | None
) -> None:
    """Run passes on each module of a file.

    With no --passes, make it short and readable, and change no bit of a result.
    """
    if list_passes:
        rows = [[name, "yes" if each.is_default else "no", each.description] for name, each in PASSES.items()]
        return write_result(table(["pass", "default", "does"], rows))
    if file is None:
        raise click.UsageError("give a FILE, or --list-passes")
    check_destination(output, [file])
    dump = Dump(file)
    stages = dump.stages if choice is None and not dump.is_folder else [dump.stage(choice)]
    all_read(each.read() for each in stages)  # so that the errors of all are shown
    texts = []
    for stage in stages:
        module, _, constants_from = stage.contents()
        if constants_from:
            say(f"using the large constants in {constants_from}")
        show_diagnostics(unknown_warnings(module))
        simplified = simplify(module, passes)
        say(f"{module.name}: {counted(_count(module), 'instruction')} -> {_count(simplified):,}")
        texts.append(simplified.to_text(style or ("short" if passes is None else "keep")))
    return write_result(_joined(texts), output)


def _count(module: Module) -> int:
    return sum(len(each.instructions) for each in module.computations)


def _joined(texts: list[str]) -> str:
    """A module that is written as it was read has its separator already."""
    first, *others = texts
    return first + "".join(text if text.lstrip().startswith("// -----") else f"// -----\n\n{text}" for text in others)
