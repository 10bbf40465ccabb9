"""The `hlotool` command. Each subcommand is the `command` of one module here, imported when it is asked for."""

import atexit
import gc
import os
import sys
from importlib import import_module  # noqa: TID251 - no command imports this module
from typing import Any

import click

from hlotool.ir.errors import HloError
from hlotool.version import VERSION

# In the order of the help text.
COMMANDS = {
    "parse": "hlotool.cli.parse",
    "verify": "hlotool.cli.verify",
    "lint": "hlotool.cli.lint",
    "fuse": "hlotool.cli.fuse",
    "opt": "hlotool.cli.opt",
    "run": "hlotool.cli.run",
    "list": "hlotool.cli.listing",
    "stats": "hlotool.cli.stats",
    "view": "hlotool.cli.view",
    "diff": "hlotool.cli.diff",
    "bisect": "hlotool.cli.bisect",
    "shrink": "hlotool.cli.shrink",
    "extract": "hlotool.cli.extract",
    "cache": "hlotool.cli.cache",
}

LIMIT_STATUS = 3
BUG_STATUS = 70
INTERRUPT_STATUS = 130  # 128 + the signal's number, as a shell reports it
BROKEN_PIPE_STATUS = 141

_DEBUG = "hlotool.debug"
_EPILOG = """\b
Exit status:
  0   fine
  1   the module or its result is wrong
  2   wrong usage, or an unreadable file
  3   cannot be done here: an unsupported op, no GPU, a limit
  70  a bug in hlotool

For shell completion, add this to ~/.bashrc (or use zsh_source, fish_source):

\b
  eval "$(_HLOTOOL_COMPLETE=bash_source hlotool)"
"""


def _remember_debug(context: click.Context, option: click.Parameter, value: bool) -> None:
    context.meta[_DEBUG] = value or context.meta.get(_DEBUG, False)


_DEBUG_OPTION = click.Option(
    ["--debug"], is_flag=True, expose_value=False, callback=_remember_debug, help="Show the traceback of a bug."
)


class _Commands(click.Group):
    """Finds subcommands in `COMMANDS`, and turns whatever they raise into a message and an exit status."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [*COMMANDS]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(COMMANDS[cmd_name]).command
        if _DEBUG_OPTION not in command.params:
            command.params.append(_DEBUG_OPTION)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in COMMANDS and not args[0].startswith("-") and not ctx.resilient_parsing:
            from hlotool.ir.wording import suggestion

            hint = suggestion(args[0], COMMANDS) or f"; the commands are {', '.join(COMMANDS)}"
            ctx.fail(f"there is no command {args[0]!r}{hint}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        from hlotool.cli.output import say, show_diagnostics
        from hlotool.cli.profile_progress import profile_progress

        try:
            try:
                with profile_progress():
                    return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except (click.ClickException, click.exceptions.Exit):
            raise
        except HloError as error:
            show_diagnostics(error.diagnostics)
            ctx.exit(error.status)
        except BrokenPipeError:
            # Python flushes standard output once more on exit, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(BROKEN_PIPE_STATUS)
        except (KeyboardInterrupt, click.Abort):
            say("interrupted")
            ctx.exit(INTERRUPT_STATUS)
        except MemoryError:
            say("error: out of memory")
            ctx.exit(LIMIT_STATUS)
        except Exception as error:
            if ctx.meta.get(_DEBUG):
                import traceback

                traceback.print_exc()
            summary = " ".join(f"{type(error).__name__}: {error}".split())[:300]
            say(f"internal error: {summary}")
            say(f"This is a bug in hlotool {VERSION}. Please report it, with the traceback that --debug shows.")
            ctx.exit(BUG_STATUS)


@click.group(
    "hlotool",
    cls=_Commands,
    params=[_DEBUG_OPTION],
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION, message="hlotool %(version)s")
@click.pass_context
def main(context: click.Context) -> None:
    """Parse, verify, fuse and run XLA's HLO, without XLA. A FILE of - is standard input."""
    atexit.register(gc.freeze)  # else Python walks and frees a large module's graph, only to exit
    # A pass of the collector over a module's graph finds nothing, and these commands make little other garbage.
    if context.invoked_subcommand in ("parse", "verify", "lint", "stats", "fuse", "view") and gc.isenabled():
        gc.disable()
        context.call_on_close(gc.enable)
        context.call_on_close(gc.freeze)  # runs first
