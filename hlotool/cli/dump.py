"""`hlotool dump`."""

import click

from hlotool.cli.options import file_argument, module_option
from hlotool.cli.output import say, show_diagnostics, write_result
from hlotool.ir.wording import counted, in_units
from hlotool.passes.dumping import dump
from hlotool.passes.stats.compilation import compilation_at

_EXAMPLES = """\b
Examples:
  hlotool dump step.mlir --target h100 -o h100
  hlotool dump cpu_dump --module jit_step --target a100 -o a100
  hlotool dump step.hlo --target old/module_0007.jit_step.gpu_target_config.pbtxt -o new
"""


@click.command("dump", epilog=_EXAMPLES)
@file_argument
@module_option
@click.option(
    "--target",
    "--gpu",
    default="h100",
    show_default=True,
    metavar="cpu|h100|a100|SPEC.txtpb",
    help="The device to compile for. A dump's gpu_target_config serves as a SPEC.",
)
@click.option("-o", "--output", required=True, type=click.Path(), metavar="DIR", help="The folder for the dump.")
@click.option("--every-pass", is_flag=True, help="Also write the module after each of XLA's passes.")
def command(file: str, choice: str | None, target: str, output: str, every_pass: bool) -> None:
    """Have the real XLA compile a module, with no GPU, and write its dump.

    Give it the module from before optimisation, or a dump folder for its main module. It needs hlotool's extra `dump`.
    """
    done = dump(compilation_at(file, choice).complete_source(), output, target=target, every_pass=every_pass)
    show_diagnostics(done.warnings)
    where = "" if done.devices == 1 else f" on each of {counted(done.devices, 'device')}"
    say(f"XLA's peak is {in_units(done.peak_bytes)}{where}; `hlotool stats` of this file shows what is held there")
    write_result(f"{done.optimized}\n")
