"""`hlotool view`."""

import os

import click

from hlotool.cli.destinations import check_destination
from hlotool.cli.options import PATH, module_option
from hlotool.cli.output import say, write_result
from hlotool.cli.running.watch import progress
from hlotool.ir.wording import counted


@click.command("view")
@click.argument("path", type=PATH, metavar="FILE|DIR|PROFILE")
@click.option("-o", "--output", type=PATH, metavar="OUT.html", required=True, help="Write the page here.")
@module_option
@click.option("--estimate-memory", is_flag=True, help="Also for large stages without a schedule. It takes longer.")
def command(path: str, output: str, choice: str | None, estimate_memory: bool) -> None:
    """Write a module, a dump folder or a profile as one HTML page.

    The page needs no network and no server. It holds the whole text of the modules.

    \b
    hlotool view step.hlo -o step.html
    hlotool view dump -o dump.html
    hlotool view dump --module jit_step -o step.html
    """
    from hlotool.passes.view import view

    if not output:
        raise click.UsageError("--output needs a file, but got an empty name")
    check_destination(output, [path])
    # The thread that shows progress would keep a large file from being measured in two processes.
    with progress("measuring", wanted=os.path.isdir(path)):
        page = view(path, choice, estimate_memory=estimate_memory)
    write_result(page.html, output)
    for stage in page.stages:
        if isinstance(stage.module, Exception):
            say(f"cannot show {stage.group} {stage.name}: {str(stage.module).splitlines()[0]}")
    if output != "-":
        modules = len({stage.group for stage in page.stages})
        stages = f" in {len(page.stages):,} stages" if len(page.stages) > modules else ""
        say(f"wrote {counted(modules, 'module')}{stages} to {output}")
