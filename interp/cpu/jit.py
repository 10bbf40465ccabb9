"""Compiling kernels with llvmlite, which is Numba's code generator, on all cores.

Kernels arrive as LLVM IR, so Numba's front end has nothing to do. Importing it would take longer than most compiles.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from ctypes import string_at
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from hlotool.interp.cpu.availability import relying_on
from hlotool.interp.cpu.target import host_target

_MOST_OPTIMISATION = 2  # of the IR: kernels are vectorised and unrolled already, which leaves nothing for level 3
_IDLE: list["_Codegen"] = []


class _Codegen:
    """Serves one thread at a time. It compiles for the processor that the kernels were planned for."""

    def __init__(self) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        target, wanted = host_target(), os.environ.get("NUMBA_OPT", "")
        self._level = int(wanted) if wanted in ("0", "1", "2") else 3
        relocation = "static" if target.is_x86 else "pic" if target.triple.startswith("p") else "default"
        self._machine = llvm.Target.from_triple(target.triple).create_target_machine(
            cpu=target.cpu, features=target.features, opt=self._level, reloc=relocation, jit=True
        )

    def object_code(self, text: str) -> bytes:
        # LLVM may run in several threads at once, as long as they share neither a context nor a target machine.
        with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
            module.triple, module.data_layout = host_target().triple, str(self._machine.target_data)
            if _is_set("NUMBA_DUMP_LLVM"):
                print(module)
            tuning = llvm.create_pipeline_tuning_options(speed_level=min(self._level, _MOST_OPTIMISATION))
            tuning.loop_vectorization = tuning.slp_vectorization = False
            with llvm.create_pass_builder(self._machine, tuning) as builder, builder.getModulePassManager() as passes:
                _unlocked("LLVMPY_RunNewModulePassManager")(passes, module, builder)
            if _is_set("NUMBA_DUMP_OPTIMIZED"):
                print(module)
            if _is_set("NUMBA_DUMP_ASSEMBLY"):
                print(self._machine.emit_assembly(module.clone()))
            return self._emit(module)

    def _emit(self, module: Any) -> bytes:
        with ffi.OutputString() as error:
            buffer = _unlocked("LLVMPY_TargetMachineEmitToMemory")(self._machine, module, 1, error)
            if not buffer:
                raise RuntimeError(str(error))
        try:
            return string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)


def _is_set(variable: str) -> bool:
    return os.environ.get(variable, "0").strip() not in ("", "0")


def _unlocked(name: str) -> Any:
    """One of llvmlite's C functions, without the lock that it holds around every call."""
    return getattr(ffi.lib, name)._cfn


def _compile_part(text: str) -> bytes:
    with relying_on("llvmlite"):
        try:
            generator = _IDLE.pop()
        except IndexError:
            generator = _Codegen()
        try:
            return generator.object_code(text)
        finally:
            _IDLE.append(generator)


def compile_parts(parts: Iterable[str], threads: int, check_time: Callable[[], None]) -> list[bytes]:
    """Return the object code of each LLVM module. `check_time` is called before each, and may raise to end it all."""

    def compile_in_time(text: str) -> bytes:
        check_time()
        return _compile_part(text)

    # The caller only waits, so that it sees Ctrl-C at once.
    pool = ThreadPoolExecutor(threads, "hlotool-compiler")
    try:
        return list(pool.map(compile_in_time, parts))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
