"""Loading object code into the process, with llvmlite alone."""

import ctypes
import itertools
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from hlotool.interp.cpu.artifact import ENTRY, Artifact
from hlotool.interp.cpu.availability import Unavailable, relying_on

Entry = Callable[[int], None]  # takes the address of the list of slots

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_LOADED: dict[tuple[str, tuple[int, ...]], Entry] = {}
_ATTEMPTS = itertools.count()  # the linker keeps the name of a library that failed
_LOCK = threading.Lock()
os.register_at_fork(before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release)


def _keep_for_ever(value: Any) -> Any:
    """Worker threads run the code of whichever module started them until the process ends, so none is unloaded."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
    return value


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The older linker maps each section by itself. On ARM they may then lie further apart than the code can reach.
    return _keep_for_ever(llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True))


def _link(artifact: Artifact, addresses: tuple[int, ...]) -> int:
    library = llvm.JITLibraryBuilder().add_current_process().export_symbol(ENTRY)
    for code in artifact.objects:
        library.add_object_img(code)
    for name, address in zip(artifact.imports, addresses, strict=True):
        library.import_symbol(name, address)
    try:
        return int(_keep_for_ever(library.link(_linker(), f"{artifact.name}.{next(_ATTEMPTS)}"))[ENTRY])
    except RuntimeError as error:
        raise Unavailable(f"its code cannot be linked ({error})") from None


def load(artifact: Artifact, addresses: tuple[int, ...]) -> Entry:
    """Link the code with an address for each of its imports. Calling the entry releases the interpreter's lock.

    Raises Unavailable if the C library lacks a function.
    """
    with _LOCK, relying_on("llvmlite"):
        if (artifact.name, addresses) not in _LOADED:
            _LOADED[artifact.name, addresses] = _SIGNATURE(_link(artifact, addresses))
        return _LOADED[artifact.name, addresses]
