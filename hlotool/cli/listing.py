"""`hlotool list`."""

import click

from hlotool.cli.options import PATH, format_option
from hlotool.cli.output import say, write_json, write_result
from hlotool.cli.summary import TITLES, summary_cells
from hlotool.cli.tables import table
from hlotool.ir.wording import counted
from hlotool.passes.listing import Row, list_dump


@click.command("list", epilog="\b\nExample:\n  XLA_FLAGS=--xla_dump_to=dump python train.py\n  hlotool list dump")
@click.argument("folder", type=PATH, metavar="DIR|FILE")
@format_option
def command(folder: str, form: str) -> None:
    """Show a dump folder's modules by stage, the largest first, or the modules of a file."""
    listing = list_dump(folder)
    rows = listing.stages
    if form == "json":
        write_json(listing.to_json())
    else:
        write_result(table(["module", "stage", *TITLES, ">N", "file"], [_cells(row) for row in rows]))
    for row in rows:
        if row.error:
            say(row.error)
    if invalid := sum(bool(row.summary and row.summary.flops is None and not row.error) for row in rows):
        say(f"{counted(invalid, 'module')} with errors, marked with -; `hlotool verify {folder}` shows them")


def _cells(row: Row) -> list[str]:
    figures = summary_cells(row.summary) if row.summary else ["-"] * len(TITLES)
    return [*row.name, *figures, str(row.number), row.files[0]]
