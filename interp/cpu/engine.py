"""Running compiled code, and stepping in for the instructions that it hands over."""

import time
from collections.abc import Generator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, cast

import numpy as np

from hlotool.interp.base.engine import Device, Meeting, Steps
from hlotool.interp.base.host import out_of_time
from hlotool.interp.base.profile import ProfileRow, handover_row
from hlotool.interp.base.stopwatch import Lap, Stopwatch, nanoseconds
from hlotool.interp.base.values import Array, Value
from hlotool.interp.cpu import artifact, cache
from hlotool.interp.cpu.artifact import Artifact
from hlotool.interp.cpu.frames import Frame, aligned_bytes
from hlotool.interp.cpu.handovers import Exchange, arrays_in, values_of
from hlotool.interp.cpu.keys import Request, key_of
from hlotool.interp.cpu.loader import load
from hlotool.interp.cpu.progress import Progress
from hlotool.interp.cpu.target import host_target
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst

if TYPE_CHECKING:
    from hlotool.interp.reference import Evaluator


class CpuEngine:
    """Runs a verified module of static shapes. `phases` holds the seconds that each step of making it ready took."""

    backend = "numba"

    def __init__(self, request: Request, compiled: Artifact, threads: int | None, phases: dict[str, float]) -> None:
        self.module, self.compiled, self.phases = request.module, compiled, phases
        start = time.perf_counter()
        self._entry = load(compiled, tuple(map(self._address_of, compiled.imports)))
        self.phases["load"] = time.perf_counter() - start
        self._threads = threads or host_target().cores
        self._constants = aligned_bytes(len(self.compiled.constants))
        self._constants[:] = np.frombuffer(self.compiled.constants, np.uint8)
        self._constants.flags.writeable = False
        self._idle_frames: list[Frame] = []
        self._handover_seconds: dict[Inst, list[float]] | None = {} if request.profile else None
        timed = [self.instructions[number] if number >= 0 else None for _, number, *_ in compiled.kernels]
        self.stopwatch = Stopwatch(timed) if request.profile else None
        self._exchanges = [Exchange(each, self.instructions[each.instruction]) for each in self.compiled.handovers]
        taken = request.only.operands if request.only else self.module.entry.parameters
        self._takes_arrays = bool(request.part) or all(inst.shape.is_array for inst in taken)
        self._result = (request.only or self.module.entry.root).shape
        is_flat_tuple = self._result.is_tuple and all(shape.is_array for shape in self._result.elements)
        self._gives_arrays = bool(request.part) or is_flat_tuple

    @cached_property
    def instructions(self) -> list[Inst]:
        return list(self.module.instructions())

    def _address_of(self, name: str) -> int:
        from hlotool.interp.codegen import lapack_library

        if name.startswith(lapack_library.PREFIX):
            return lapack_library.address_of(name)
        from hlotool.interp.cpu.routines import calling, own_calls

        return own_calls.address_for(self.instructions[int(name.removeprefix(calling.OWN_CALL))])

    @cached_property
    def _evaluator(self) -> "Evaluator":
        from hlotool.interp.reference import Evaluator

        return Evaluator()

    def profile_rows(self) -> list[ProfileRow]:
        """A collective's time includes the wait for the other devices."""
        rows = []
        for at, (kinds, number, shape, moved, flops) in enumerate(self.compiled.kernels):
            word, inst = artifact.FIRST_TIMER + 2 * at, self.instructions[number] if number >= 0 else None
            elapsed, calls = (sum(frame.control[each] for frame in self._idle_frames) for each in (word, word + 1))
            rows.append(ProfileRow("cpu", kinds, inst, shape, calls, elapsed / 1e9, moved, flops))
        for inst, seconds in (self._handover_seconds or {}).items():
            rows.append(handover_row(inst, len(seconds), sum(seconds)))
        return rows

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        try:
            frame = self._idle_frames.pop()
        except IndexError:
            frame = Frame(self.compiled, self._constants, self._threads)
        arrays = cast("Sequence[Array]", arguments) if self._takes_arrays else arrays_in(arguments)
        slots, control = frame.slots_for(arrays), frame.control
        frame.watch.host = device.host
        control[artifact.REPLICA], control[artifact.PARTITION] = device.replica, device.partition
        if lap := self.stopwatch and Lap():
            control[artifact.LAP], control[artifact.LAP_ENTRIES] = lap.address, 0
        # The code reads the status to know where to resume, and leaves its next one there.
        self._entry(id(slots))
        while status := control[artifact.STATUS]:
            if status < 0:
                raise frame.watch.interruption or out_of_time(self.instructions[self.compiled.polls[-status - 1]])
            exchange, start = self._exchanges[status - 1], nanoseconds() if lap else 0
            yield from self._step_in(exchange, slots, device)
            if lap:
                lap.add(exchange.inst, start)
            self._entry(id(slots))
        if lap and self.stopwatch:
            self.stopwatch.keep(lap, (device.replica, device.partition), control[artifact.LAP_ENTRIES])
        self._idle_frames.append(frame)
        results = [slots[slot] for slot in self.compiled.outputs]
        if self._gives_arrays:
            return tuple(results)
        return results[0] if self._result.is_array else values_of([self._result], results)[0]

    def _step_in(self, exchange: Exchange, slots: list[Array], device: Device) -> Generator[Meeting, Value, None]:
        inst, start, operands = exchange.inst, time.perf_counter(), exchange.operands(slots)
        device.host.check_deadline(inst)
        if exchange.is_collective:
            result = yield Meeting(inst, operands)
        else:
            result = yield from self._evaluator.evaluate_instruction(inst, operands, device)
        if exchange.has_failed:
            raise HloError(f"the function for %{inst.name} failed, but not when it ran again", inst.span, "custom-call")
        exchange.put(result, operands, slots)
        if self._handover_seconds is not None:
            self._handover_seconds.setdefault(inst, []).append(time.perf_counter() - start)


def from_cache(request: Request, threads: int | None) -> CpuEngine | None:
    """The engine, if it takes no compile."""
    data = cache.read(key_of(request))
    return None if data is None else CpuEngine(request, Artifact.from_bytes(data), threads, {})


def obtain(request: Request, threads: int | None, progress: Progress | None = None) -> CpuEngine:
    """The engine, from the cache or else by a compile."""
    start, key = time.perf_counter(), key_of(request)
    data = cache.read(key)
    phases = {"search the cache": time.perf_counter() - start}
    if data is not None:
        return CpuEngine(request, Artifact.from_bytes(data), threads, phases)
    from hlotool.interp.cpu.build import build

    target = host_target()
    compiled = build(request, key, target, min(threads or target.cores, target.cores), phases, progress or Progress())
    cache.write(key, compiled.to_bytes())
    return CpuEngine(request, compiled, threads, phases)
