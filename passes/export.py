"""Writing other formats, which know only today's spelling and so need `upgrade` first."""

from hlotool.formats.placeholder import require_body
from hlotool.ir.errors import Diagnostic
from hlotool.ir.graph import Module
from hlotool.passes.upgrade import upgrade_with_notes


def to_proto(module: Module, *, text: bool = False) -> bytes:
    """Serialize a module as an HloModuleProto; with `text`, in protobuf's text format."""
    from hlotool.formats.proto.files import write_proto

    require_body(module)
    return write_proto(upgrade_with_notes(module, keep_sparse=True)[0], text)


def to_mlir(module: Module, dialect: str = "stablehlo") -> str:
    """Write a module as "stablehlo" or "mhlo" text, without verifying it.

    Comments at the top say what was left out. Raises UnsupportedError where leaving out would change the meaning.
    """
    return to_mlir_with_notes(module, dialect)[0]


def to_mlir_with_notes(module: Module, dialect: str) -> tuple[str, list[Diagnostic]]:
    from hlotool.formats.mlir.writer import write_mlir

    require_body(module)
    return write_mlir(upgrade_with_notes(module, keep_sparse=True)[0], dialect)
