"""`hlotool parse`."""

import click

from hlotool.cli.destinations import check_destination
from hlotool.cli.options import file_argument, module_option, output_option
from hlotool.cli.output import show_diagnostics, write_result
from hlotool.formats.dump import load_all, proto_beside
from hlotool.formats.elided import elided_constants
from hlotool.formats.placeholder import require_body
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Module
from hlotool.passes.unknown import unknown_warnings
from hlotool.text.printer import STYLES

TARGETS = ["text", "proto", "pbtxt", "stablehlo", "mhlo"]
_EXAMPLES = """\b
Examples:
  hlotool parse from_2018.hlo --upgrade -o today.hlo
  hlotool parse dump.txt --style short --strip-metadata
  hlotool parse model.hlo --to stablehlo
  hlotool parse module.hlo.pb
"""


@click.command("parse", epilog=_EXAMPLES)
@file_argument
@module_option
@output_option
@click.option("--to", "target", type=click.Choice(TARGETS), default="text", show_default=True, help="The format.")
@click.option("--upgrade", is_flag=True, help="Rewrite old forms as today's, and say what had to be dropped.")
@click.option(
    "--style",
    type=click.Choice(STYLES),
    default="keep",
    show_default=True,
    help="As written; XLA's default form; without % and signatures; or with callees inline and names made uniform.",
)
@click.option("--strip-metadata", is_flag=True, help="Leave out metadata and the stack-frame tables.")
def command(
    file: str, choice: str | None, output: str | None, target: str, upgrade: bool, style: str, strip_metadata: bool
) -> None:
    """Read modules and write them again, without loss."""
    if target != "text" and style != "keep":
        raise click.UsageError(f"--style is for HLO text, not for --to {target}")
    check_destination(output, [file] if choice is not None else [])  # the other modules would be lost
    modules = [_prepare(each, upgrade, target != "text", strip_metadata) for each in load_all(file, choice)]
    if output and any(map(elided_constants, modules)):  # the proto beside the text has the only copy of those
        check_destination(output, [], filter(None, [proto_beside(file)]))
    write_result(_convert(modules, target, style), output)


def _prepare(module: Module, upgrade: bool, is_export: bool, strip_metadata: bool) -> Module:
    require_body(module)
    show_diagnostics(unknown_warnings(module))
    if upgrade or is_export:
        from hlotool.passes.upgrade import upgrade_with_notes

        module, dropped = upgrade_with_notes(module, keep_sparse=not upgrade)
        show_diagnostics(dropped)
    if strip_metadata:
        from hlotool.passes import metadata

        module = metadata.strip_metadata(module)
    return module


def _convert(modules: list[Module], target: str, style: str) -> str | bytes:
    if target in ("proto", "pbtxt"):
        from hlotool.passes.export import to_proto

        if len(modules) > 1:
            raise InputError(f"a proto holds one module, but the file holds {len(modules)}", modules[1].span)
        data = to_proto(modules[0], text=target == "pbtxt")
        return data if target == "proto" else data.decode()
    if target in ("stablehlo", "mhlo"):
        from hlotool.passes.export import to_mlir_with_notes

        written = [to_mlir_with_notes(module, target) for module in modules]
        show_diagnostics(note for _, notes in written for note in notes)
        return "\n// -----\n\n".join(text for text, _ in written)
    return ("" if style == "keep" else "// -----\n\n").join(module.to_text(style) for module in modules)
