"""NumPy, until a loop, one instruction or the whole call has taken about as long as compiling it would.

A loop moves up between two trips, and goes on from the state that it has reached, so nothing runs twice. An instruction
that applies a scalar computation step by step has no effects, and starts again. If the time goes into large arrays, a
module without effects is compiled beside its run, and whichever ends first gives the result.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from hlotool.interp.base.engine import Device, Engine, Steps
from hlotool.interp.base.host import OutOfPatience
from hlotool.interp.base.values import Value, dtype_of, flatten, unflatten
from hlotool.interp.cpu.progress import Progress
from hlotool.interp.reference.evaluator import Evaluator, Iterations, Plan, PlannedCall, ReferenceEngine, flow_for
from hlotool.interp.runtime.guess import Guess
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.shape import Shape

if TYPE_CHECKING:
    from concurrent.futures import Future

# Gives the compiled engine of an instruction or of the module, or None. With no `Progress` it only looks in the cache.
Compiler = Callable[[Inst | None, Progress | None], Engine | None]

_STEP_BY_STEP = frozenset(["map", "reduce", "reduce-window", "scatter", "select-and-scatter", "sort"])
_BEFORE_THE_CACHE = 0.02  # seconds in a loop, after which earlier compiles are looked for


class _Overtaken(Exception):
    """The compile has ended before the run on NumPy."""


class _Race:
    """The compile of a whole module, which starts in a thread once a call's large instructions have taken long."""

    def __init__(self, compiler: Compiler, patience: float, deadline: float | None) -> None:
        self._compiler, self._patience, self._progress = compiler, patience, Progress(deadline)
        self._compile: Future[Engine | None] | None = None

    def spend(self, seconds: float) -> None:
        self._patience -= seconds
        if self._patience < 0 and not self._compile:
            from concurrent.futures import ThreadPoolExecutor

            thread = ThreadPoolExecutor(1, "hlotool-compiler")
            self._compile = thread.submit(self._compiler, None, self._progress)
            self._compile.add_done_callback(lambda _: self._progress.has_left_python.set())
            thread.shutdown(wait=False)
            # Two threads that both run Python take longer than one after the other.
            self._progress.has_left_python.wait()

    @property
    def winner(self) -> Engine | None:
        """The compiled engine, if it is ready. A compile that fails leaves the call to NumPy."""
        is_ready = self._compile and self._compile.done() and not self._compile.exception()
        return self._compile.result() if self._compile and is_ready else None

    def call_off(self) -> None:
        self._progress.call_off()


class ClimbingEngine(ReferenceEngine):
    def __init__(self, module: Module, guess: Guess, compiler: Compiler) -> None:
        super().__init__(module)
        self._guess, self._compiler = guess, compiler
        self._compiled: dict[Inst, Engine | None] = {}  # None where it was tried in vain
        self._searched: set[Inst] = set()
        self._races: dict[Device, _Race] = {}  # of the calls in progress

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        if not self._guess.may_start_again:
            return (yield from super().run(arguments, device))
        race = self._races[device] = _Race(self._compiler, self._guess.patience, device.host.deadline)
        try:
            return (yield from super().run(arguments, device))
        except _Overtaken:
            pass
        finally:
            self._races.pop(device).call_off()
        assert race.winner
        return (yield from race.winner.run(arguments, device))

    def _plan(self, computation: Computation, observed: bool) -> Plan:
        plan = super()._plan(computation, observed)
        if not observed:
            plan.steps[:] = map(self._watched, plan.steps)
        return plan

    def _watched(self, step: PlannedCall) -> PlannedCall:
        inst = step.inst
        if step.function is flow_for(inst) and inst.opcode == "while":
            return step._replace(function=self._loop)
        if not step.is_flow and inst.opcode in _STEP_BY_STEP and not self._effects.is_observable(inst):
            return step._replace(function=partial(self._restartable, step.function), is_flow=True)
        if not step.is_flow and self._guess.may_start_again and self._guess.is_large(inst):
            return step._replace(function=partial(self._raced, step.function), is_flow=True)
        return step

    def _raced(
        self,
        function: Callable[..., Value],
        _: Evaluator,
        inst: Inst,
        operands: Sequence[Value],
        device: Device,
        loops: Iterations,
    ) -> Steps:
        yield from ()
        race, start = self._races[device], time.monotonic()
        if race.winner:
            raise _Overtaken
        result = function(*operands)
        race.spend(0 if loops else time.monotonic() - start)  # a loop moves up by itself
        return result

    def _move_up(self, inst: Inst, device: Device) -> None:
        self._compiled[inst] = self._compiler(inst, Progress(device.host.deadline))

    def _consider(self, loop: Inst, trips: int, seconds: float, device: Device) -> None:
        # The first trip says little, as it also makes the plans and the imports.
        if trips > 1 and self._guess.has_outlasted(loop, trips, seconds):
            self._move_up(loop, device)
        elif loop not in self._searched:
            self._searched.add(loop)
            if found := self._compiler(loop, None):
                self._compiled[loop] = found

    def _loop(self, _: Evaluator, inst: Inst, operands: Sequence[Value], device: Device, loops: Iterations) -> Steps:
        (state,), trips, start = operands, 0, time.monotonic()
        while not (engine := self._compiled.get(inst)):
            if not (yield from self.call(inst.attrs.condition, [state], device, (*loops, trips))):
                return state
            device.host.check_deadline(inst)
            state = yield from self.call(inst.attrs.body, [state], device, (*loops, trips))
            trips, seconds = trips + 1, time.monotonic() - start
            if seconds > _BEFORE_THE_CACHE and inst not in self._compiled:
                self._consider(inst, trips, seconds, device)
        return (yield from engine.run(_as_arguments(inst, [state]), device))

    def _restartable(
        self,
        function: Callable[..., Value],
        _: Evaluator,
        inst: Inst,
        operands: Sequence[Value],
        device: Device,
        loops: Iterations,
    ) -> Steps:
        if inst not in self._compiled:
            device.host.patient_until = time.monotonic() + self._guess.compile_seconds
            try:
                return function(*operands)
            except OutOfPatience:
                pass
            finally:
                device.host.patient_until = None
            self._move_up(inst, device)
        if engine := self._compiled[inst]:
            return (yield from engine.run(_as_arguments(inst, operands), device))
        return function(*operands)


def _as_arguments(inst: Inst, operands: Sequence[Value]) -> list[Value]:
    """The reference engine's arrays may be strided, which compiled code cannot read."""

    def dense(array: Value, shape: Shape) -> Value:
        return np.require(array, dtype_of(shape.element_type), ("C", "A", "E")) if shape.is_array else None

    return [
        unflatten(operand.shape, map(dense, flatten(value), operand.shape.leaves()))
        for operand, value in zip(inst.operands, operands, strict=True)
    ]
