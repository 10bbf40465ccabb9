"""From the name of a routine to LLVM IR, through Numba."""

from typing import Any, get_type_hints

import llvmlite.binding as llvm
import numba
from numba import types

from hlotool.interp.codegen import lapack_library
from hlotool.interp.cpu.routines import drivers, panels, sparse
from hlotool.interp.cpu.routines.calling import ROUTINE
from hlotool.interp.cpu.routines.entries import SIGNATURE, unpacker
from hlotool.interp.cpu.routines.primitives import OPTIONS

_MODULES = {"drivers": drivers, "panels": panels, "sparse": sparse}


def _entry_for(name: str) -> Any:
    module, function, *elements = name.removeprefix(ROUTINE).split(".")
    routine = getattr(_MODULES[module], function)
    *hints, _ = get_type_hints(routine.py_func, include_extras=True).values()
    wanted = [
        getattr(types, element) if hint is int else types.Array(getattr(types, element), *hint.__metadata__)
        for element, hint in zip(elements, hints, strict=True)
    ]
    unpack = unpacker(wanted, [0 if hint is int else 2 for hint in hints])

    def entry(words: Any) -> bool:
        try:
            routine(*unpack(words))
        except:  # noqa: E722  # Nothing is raised. Without this, Numba would add code that reports to Python.
            return False
        return True

    return numba.cfunc(SIGNATURE, **OPTIONS)(entry)


def routine_ir(name: str) -> tuple[str, list[str]]:
    """A module that exports this name alone, and the names that it needs from LAPACK."""
    entry = _entry_for(name)
    with llvm.create_context() as context, llvm.parse_assembly(entry.inspect_llvm(), context) as module:
        for value in (*module.functions, *module.global_variables):
            if value.name == entry.native_name:
                value.name = name
            elif not value.is_declaration and not value.name.startswith("llvm."):
                value.linkage = "internal"
        return str(module), [each.name for each in module.functions if each.name.startswith(lapack_library.PREFIX)]
