"""From a module to an artifact, phase by phase."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hlotool.interp.codegen import lapack_library
from hlotool.interp.codegen.llvm import Unit
from hlotool.interp.codegen.lowering.module import lower
from hlotool.interp.codegen.processor import Processor
from hlotool.interp.cpu import cache
from hlotool.interp.cpu.artifact import ENTRY, Artifact, Place
from hlotool.interp.cpu.availability import relying_on
from hlotool.interp.cpu.buffers import Buffers
from hlotool.interp.cpu.driver import Driver
from hlotool.interp.cpu.kernels.word_products import word_products_of
from hlotool.interp.cpu.keys import Request, routine_key_of
from hlotool.interp.cpu.parts import split
from hlotool.interp.cpu.progress import Progress
from hlotool.interp.cpu.routines.calling import OWN_CALL, ROUTINE
from hlotool.interp.cpu.schedule import Schedule
from hlotool.interp.cpu.target import Target
from hlotool.ir.collector import collector_paused


def _compile(parts: list[str], names: list[str], threads: int, progress: Progress) -> tuple[list[bytes], list[str]]:
    """The object code of the parts and of the routines among the names that they use, and what all that imports."""
    with relying_on("llvmlite"):
        from hlotool.interp.cpu.jit import compile_parts
    cached = {name: cache.read(routine_key_of(name)) for name in names if name.startswith(ROUTINE)}
    missing = [name for name, data in cached.items() if data is None]
    needs: dict[str, list[str]] = {}

    def texts() -> Iterator[str]:
        """Numba works on the missing routines while other threads compile the parts."""
        yield from parts
        for name in missing:
            progress.check()
            with relying_on("numba"):
                from hlotool.interp.cpu.routines.compiling import routine_ir

                text, needs[name] = routine_ir(name)
            yield text
        progress.has_left_python.set()

    objects = compile_parts(texts(), threads, progress.check)
    for name, code in zip(missing, objects[len(parts) :], strict=True):
        cache.write(routine_key_of(name), " ".join(needs[name]).encode() + b"\n" + code)
    for name, data in cached.items():
        if data is not None:
            needed, _, code = data.partition(b"\n")
            needs[name] = needed.decode().split()
            objects.append(code)
    imports = [name for name in names if name.startswith((lapack_library.PREFIX, OWN_CALL))]
    return objects, list(dict.fromkeys(itertools.chain(imports, *needs.values())))


@collector_paused()
def build(
    request: Request, name: str, target: Target, threads: int, phases: dict[str, float], progress: Progress
) -> Artifact:
    """`name` must be the request's alone. The seconds of each phase are added to `phases`."""
    module, only, profile, part = request

    @contextmanager
    def phase(title: str) -> Iterator[None]:
        progress.check()
        start = time.perf_counter()
        yield
        phases[title] = time.perf_counter() - start

    with phase("lower"):
        processor = Processor(target.panel_bytes, word_products_of(target), target.masked_bytes)
        parameters, entry = part[1] if part else lower(module, processor, only)
    with phase("plan"):
        schedule = Schedule(entry, target)
        buffers = Buffers(schedule, parameters)
    with phase("emit"):
        unit = Unit(has_half=target.converts_half, keeps_nan_payloads=True, fences_doubles=target.is_x86)
        numbering = {inst: number for number, inst in enumerate(module.instructions())}
        driver = Driver(unit, ENTRY, schedule, buffers, target, numbering, profile)
        parts = split(unit, ENTRY, threads)
    with phase("compile"):
        objects, imports = _compile(parts, unit.external_names, threads, progress)
    allocated = [Place(slot, 0, node.type.text, list(node.dims)) for slot, node in buffers.allocated.items()]
    return Artifact(
        name,
        buffers.slot_count,
        buffers.arena_bytes,
        allocated,
        buffers.outputs,
        driver.handovers,
        driver.polls,
        driver.kernels,
        imports,
        objects,
        bytes(buffers.constants),
    )
