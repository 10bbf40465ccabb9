"""Parse, verify, fuse and run XLA's HLO.

The names in `__all__` are the whole public API. Each is imported on first use, so that a
script that only parses never pays for NumPy or Numba.
"""

from importlib import import_module  # noqa: TID251 - the imports for the type checker name every target
from typing import TYPE_CHECKING, Any

from hlotool.ir import notation
from hlotool.ir.collector import collector_paused
from hlotool.version import VERSION

__version__ = VERSION

if TYPE_CHECKING:
    from hlotool.formats.dump import Dump, load
    from hlotool.formats.files import parse
    from hlotool.formats.mlir.reader import from_mlir
    from hlotool.formats.proto.files import from_proto
    from hlotool.interp.base.custom_calls import register_custom_call
    from hlotool.interp.debug.bisection import bisect
    from hlotool.interp.debug.comparison import compare
    from hlotool.interp.debug.inspection import find_nan, inspect_run
    from hlotool.interp.debug.reproducer import reproduce
    from hlotool.interp.debug.shrinking import shrink
    from hlotool.interp.devices.dry.run import dry_run
    from hlotool.interp.devices.mpi import over_mpi
    from hlotool.interp.reference.custom_calls.stubs import stub_unknown
    from hlotool.interp.reference.placeholders import fill_elided
    from hlotool.interp.runtime.executable import Executable, compile
    from hlotool.interp.runtime.inputs import make_arguments
    from hlotool.interp.runtime.ptx import to_ptx
    from hlotool.interp.runtime.simplifying import simplify
    from hlotool.interp.runtime.symbolic import refine
    from hlotool.ir.builder import Builder
    from hlotool.ir.equality import structurally_equal
    from hlotool.ir.errors import Diagnostic, HloError, InputError, UnsupportedError
    from hlotool.ir.graph import Computation, Instruction, Module
    from hlotool.ir.rewriter import Rewriter
    from hlotool.ir.shape import Shape
    from hlotool.passes.analysis.origin import origin
    from hlotool.passes.diff import diff
    from hlotool.passes.export import to_mlir, to_proto
    from hlotool.passes.fusion import explain_fusion, fuse
    from hlotool.passes.lint import lint
    from hlotool.passes.listing import list_dump
    from hlotool.passes.measure import measure
    from hlotool.passes.metadata import strip_metadata
    from hlotool.passes.profile.perfetto import perfetto_trace
    from hlotool.passes.slowdown import slowdown
    from hlotool.passes.stats import stats
    from hlotool.passes.threads import set_thread
    from hlotool.passes.transform.extract import extract
    from hlotool.passes.upgrade import upgrade
    from hlotool.passes.verify import verify
    from hlotool.passes.view import view

_HOMES = {
    "Builder": "ir.builder",
    "Computation": "ir.graph",
    "Diagnostic": "ir.errors",
    "Executable": "interp.runtime.executable",
    "HloError": "ir.errors",
    "InputError": "ir.errors",
    "Instruction": "ir.graph",
    "Module": "ir.graph",
    "Rewriter": "ir.rewriter",
    "Shape": "ir.shape",
    "UnsupportedError": "ir.errors",
    "bisect": "interp.debug.bisection",
    "compare": "interp.debug.comparison",
    "compile": "interp.runtime.executable",
    "diff": "passes.diff",
    "dry_run": "interp.devices.dry.run",
    "explain_fusion": "passes.fusion",
    "extract": "passes.transform.extract",
    "stub_unknown": "interp.reference.custom_calls.stubs",
    "fill_elided": "interp.reference.placeholders",
    "find_nan": "interp.debug.inspection",
    "from_mlir": "formats.mlir.reader",
    "from_proto": "formats.proto.files",
    "fuse": "passes.fusion",
    "inspect_run": "interp.debug.inspection",
    "lint": "passes.lint",
    "list_dump": "passes.listing",
    "measure": "passes.measure",
    "perfetto_trace": "passes.profile.perfetto",
    "slowdown": "passes.slowdown",
    "Dump": "formats.dump",
    "origin": "passes.analysis.origin",
    "simplify": "interp.runtime.simplifying",
    "load": "formats.dump",
    "make_arguments": "interp.runtime.inputs",
    "over_mpi": "interp.devices.mpi",
    "parse": "formats.files",
    "refine": "interp.runtime.symbolic",
    "register_custom_call": "interp.base.custom_calls",
    "reproduce": "interp.debug.reproducer",
    "set_thread": "passes.threads",
    "shrink": "interp.debug.shrinking",
    "stats": "passes.stats",
    "strip_metadata": "passes.metadata",
    "structurally_equal": "ir.equality",
    "to_mlir": "passes.export",
    "to_proto": "passes.export",
    "to_ptx": "interp.runtime.ptx",
    "upgrade": "passes.upgrade",
    "verify": "passes.verify",
    "view": "passes.view",
}

__all__ = [
    "Builder",
    "Computation",
    "Diagnostic",
    "Dump",
    "Executable",
    "HloError",
    "InputError",
    "Instruction",
    "Module",
    "Rewriter",
    "Shape",
    "UnsupportedError",
    "bisect",
    "compare",
    "compile",
    "diff",
    "dry_run",
    "explain_fusion",
    "extract",
    "fill_elided",
    "find_nan",
    "from_mlir",
    "from_proto",
    "fuse",
    "inspect_run",
    "lint",
    "list_dump",
    "load",
    "make_arguments",
    "measure",
    "origin",
    "over_mpi",
    "parse",
    "perfetto_trace",
    "refine",
    "register_custom_call",
    "reproduce",
    "set_thread",
    "shrink",
    "simplify",
    "slowdown",
    "stats",
    "strip_metadata",
    "structurally_equal",
    "stub_unknown",
    "to_mlir",
    "to_proto",
    "to_ptx",
    "upgrade",
    "verify",
    "view",
]


def __getattr__(name: str) -> Any:
    if name == "jax":  # so that `import hlotool` is enough; it is left out of `__all__`, where it would hide JAX itself
        return import_module("hlotool.jax")
    if name not in _HOMES:
        raise AttributeError(f"module 'hlotool' has no attribute {name!r}")
    with collector_paused():
        value = globals()[name] = getattr(import_module(f"hlotool.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def _print_module(module: Any, style: str) -> str:
    from hlotool.text.printer import print_module

    return print_module(module, style)


def _parse_value(field: Any, text: str) -> Any:
    from hlotool.text.fragments import parse_value

    return parse_value(field, text)


def _print_bytecode(bytecode: bytes) -> str:
    from hlotool.jax.bytecode import print_bytecode

    return print_bytecode(bytecode)


notation.print_bytecode = _print_bytecode
notation.print_module = _print_module
notation.parse_value = _parse_value
