"""What `stats` and `diff` do with a profile."""

import click

from hlotool.cli.measured_report import measured_sections
from hlotool.cli.output import say, write_json, write_result
from hlotool.ir.errors import HloError
from hlotool.passes.profile.report import Measured


def show_alone(measured: Measured, top: int, by: str | None, form: str) -> None:
    """For a profile that lacks the module."""
    if form == "json":
        write_json({"module": measured.module, "measured": measured.to_json()})
    else:
        write_result("\n".join(measured_sections(measured, top, by)))
    finish(measured)


def finish(measured: Measured) -> None:
    """Say what to doubt. A damaged profile fails, after all that could be said of it."""
    for note in measured.notes:
        say(note)
    if measured.is_damaged:
        click.get_current_context().exit(HloError.status)
