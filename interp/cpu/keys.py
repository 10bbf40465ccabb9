"""The name of a module's compiled code: a digest of everything that the code depends on."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from typing import TYPE_CHECKING, NamedTuple

import llvmlite
import numpy as np

from hlotool import formats, interp, ir, passes, text
from hlotool.interp.base.values import literal_value, one_array
from hlotool.interp.cpu.cache import prefix_of
from hlotool.interp.cpu.target import host_target
from hlotool.ir.graph import Inst, Module
from hlotool.text.styles import Printer
from hlotool.version import VERSION

if TYPE_CHECKING:
    from hlotool.interp.codegen.nodes import Graph

_LONGEST_PRINTED = 256
# The files and folders that a compile imports, by package. Reading all of hlotool would slow a warm start by a tenth.
_GENERATORS = {
    ir: [""],
    text: [""],
    formats: ["mlir", "packing.py", "writing.py"],
    passes: ["analysis", "transform/library"],
    interp: ["codegen", "cpu", "base"],
}


class Request(NamedTuple):
    """What to compile: the module's entry or, with `only`, one instruction, whose operands are then the arguments.

    With a `part`, it is that part of the lowered module, under that key. It takes arrays and gives a tuple of them.
    """

    module: Module
    only: Inst | None = None
    profile: bool = False
    part: "tuple[str, Graph] | None" = None


def _sources(path: str) -> Iterator[str]:
    if path.endswith(".py"):
        yield path
    elif not path.endswith("__pycache__"):
        with suppress(OSError):  # a file of another kind, or an archive, for which the version has to do
            for name in sorted(os.listdir(path)):
                yield from _sources(os.path.join(path, name))


def _generator_files() -> list[str]:
    roots = (os.path.join(package.__path__[0], part) for package, parts in _GENERATORS.items() for part in parts)
    return [path for root in roots for path in _sources(root)]


def _numba_version_files() -> list[str]:
    """Asking Numba itself, or the metadata of packages, would take longer than all the rest of a warm start."""
    spec = PathFinder.find_spec("numba")
    return [os.path.join(folder, "_version.py") for folder in spec.submodule_search_locations or ()] if spec else []


@cache
def _toolchain() -> bytes:
    """The generator's own files count, as an installation from a repository changes without a new version."""
    versions = VERSION, llvmlite.__version__, np.__version__, sys.version
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return _digest(repr((versions, host_target(), settings)).encode(), [*_numba_version_files(), *_generator_files()])


@cache
def _cuda_toolchain() -> bytes:
    return _digest(_toolchain(), _sources(os.path.join(interp.__path__[0], "cuda")))


def _digest(start: bytes, paths: Iterable[str]) -> bytes:
    digest = hashlib.sha256(start)
    for path in paths:
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            digest.update(file.read())
    return digest.digest()


def _is_large_constant(inst: Inst) -> bool:
    return inst.opcode == "constant" and inst.shape.is_array and inst.shape.size > _LONGEST_PRINTED


class _Digesting(Printer):
    """Printing a model's weights as decimals would take longer than compiling it."""

    def _inside(self, inst: Inst) -> str:
        if not _is_large_constant(inst):
            return super()._inside(inst)
        return hashlib.sha256(one_array(literal_value(inst.attrs.literal)).tobytes()).hexdigest()


def _library_calls(module: Module) -> object:
    """Factorisations are compiled for the library at hand, unless a user gave their target a function."""
    calls = [inst for inst in module.instructions() if inst.opcode in ("custom-call", "cholesky", "triangular-solve")]
    if not calls:
        return None
    from hlotool.interp.codegen.lapack_library import spelling
    from hlotool.passes.transform.library.own import is_jitted, own_function

    functions = [own_function(inst) for inst in calls if inst.opcode == "custom-call"]
    return spelling(), [function and is_jitted(function) for function in functions]


def key_of(request: Request) -> str:
    module, only, profile, part = request
    if part:
        return part[0]
    position = list(module.instructions()).index(only) if only else None
    has_weights = any(map(_is_large_constant, module.instructions()))
    printed = (_Digesting(module).module() if has_weights else module.to_text()).encode(errors="surrogatepass")
    settings = repr((position, profile, _library_calls(module))).encode()
    return prefix_of(module) + hashlib.sha256(_toolchain() + settings + printed).hexdigest()[:32]


def routine_key_of(name: str) -> str:
    from hlotool.interp.codegen.lapack_library import spelling

    return "routine" + hashlib.sha256(_toolchain() + repr((name, spelling())).encode()).hexdigest()[:32]


def cuda_key_of(source: str) -> str:
    """The name of what the cuda backend makes of a text, such as a module of LLVM IR."""
    return "cuda" + hashlib.sha256(_cuda_toolchain() + source.encode()).hexdigest()[:32]
