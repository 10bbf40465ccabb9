"""NumPy, until a loop or one instruction has taken about as long as compiling it would.

A loop moves up between two trips, and goes on from the state that it has reached, so nothing runs twice. An instruction
that applies a scalar computation step by step has no effects, and starts again.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from hlotool.interp.base.engine import Device, Engine, Steps
from hlotool.interp.base.host import OutOfPatience
from hlotool.interp.base.values import Value, dtype_of, flatten, unflatten
from hlotool.interp.reference.evaluator import Evaluator, Iterations, Plan, PlannedCall, ReferenceEngine, flow_for
from hlotool.interp.runtime.guess import Guess
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.shape import Shape

# Gives an instruction's compiled engine, or None. Its other arguments are whether it may compile, and a deadline.
Compiler = Callable[[Inst, bool, float | None], Engine | None]

_STEP_BY_STEP = frozenset(["map", "reduce", "reduce-window", "scatter", "select-and-scatter", "sort"])
_BEFORE_THE_CACHE = 0.02  # seconds in a loop, after which earlier compiles are looked for


class ClimbingEngine(ReferenceEngine):
    def __init__(self, module: Module, guess: Guess, compiler: Compiler) -> None:
        super().__init__(module)
        self._guess, self._compiler = guess, compiler
        self._compiled: dict[Inst, Engine | None] = {}  # None where it was tried in vain
        self._searched: set[Inst] = set()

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
        return step

    def _move_up(self, inst: Inst, device: Device) -> None:
        self._compiled[inst] = self._compiler(inst, True, device.host.deadline)

    def _consider(self, loop: Inst, trips: int, seconds: float, device: Device) -> None:
        # The first trip says little, as it also makes the plans and the imports.
        if trips > 1 and self._guess.has_outlasted(loop, trips, seconds):
            self._move_up(loop, device)
        elif loop not in self._searched:
            self._searched.add(loop)
            if found := self._compiler(loop, False, None):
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
