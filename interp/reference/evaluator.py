"""Runs computations an instruction at a time: calls, control flow, and the stops at collectives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from hlotool.interp.base.engine import Device, Meeting, Steps
from hlotool.interp.base.values import Array, Value, dtype_of, one_array, parts_of, zeros
from hlotool.interp.reference.kernels import bind, current_device
from hlotool.interp.reference.numbers import conform
from hlotool.ir import attrs as a
from hlotool.ir.effects import Effects
from hlotool.ir.errors import HloError, LimitError
from hlotool.ir.graph import Computation, Inst, Instruction, Module
from hlotool.ir.ops import is_stop
from hlotool.ir.shape import Shape
from hlotool.ir.tree import start_state
from hlotool.passes.analysis.liveness import is_idle_loop, last_uses, live_instructions

Iterations = tuple[int, ...]  # of the loops around an instruction, outermost first
Flow = Callable[["Evaluator", Inst, Sequence[Value], Device, Iterations], Steps]


class PlannedCall(NamedTuple):
    inst: Inst
    slot: int
    sources: list[int]
    function: Callable[..., Any]
    is_flow: bool  # the function is a `Flow`; otherwise it takes the operands and gives the result
    freed: list[int]


class Plan(NamedTuple):
    """A computation with a numbered slot for each value."""

    slots: list[Value]  # holds the constants
    parameters: list[int]
    given: list[tuple[Inst, int]]  # parameters and constants
    steps: list[PlannedCall]
    root: int


class Evaluator:
    """Keeps the plan of each computation that it has run, so the computations must not change afterwards."""

    def __init__(self) -> None:
        self._plans: dict[tuple[Computation, bool], Plan] = {}
        self._effects = Effects()
        self._dynamic = False

    def evaluate_instruction(self, inst: Inst, operands: Sequence[Value], device: Device) -> Steps:
        """Evaluate any one instruction but a parameter."""
        return _on_device(self._instruction(inst, operands, device), device)

    def evaluate_computation(self, computation: Computation, arguments: Sequence[Value], device: Device) -> Steps:
        return _on_device(self.call(computation, arguments, device, ()), device)

    def _instruction(self, inst: Inst, operands: Sequence[Value], device: Device) -> Steps:
        self._dynamic = self._dynamic or any(each.is_dynamic for each in (inst, *inst.operands))
        if flow := flow_for(inst):
            return (yield from flow(self, inst, operands, device, ()))
        try:
            return self._bind(inst)(*operands)
        except MemoryError:
            raise _out_of_memory(inst) from None

    def _bind(self, inst: Inst) -> Callable[..., Value]:
        if not self._dynamic:
            return bind(inst)
        from hlotool.interp.reference.dynamic import bind_dynamic

        return bind_dynamic(inst)

    def _plan(self, computation: Computation, observed: bool) -> Plan:
        instructions = computation.instructions if observed else live_instructions(computation, self._effects)
        # What follows a dynamic shape is dynamic, whether or not its shape says so.
        self._dynamic = self._dynamic or any(inst.is_dynamic for inst in instructions)
        slot_of = {inst: slot for slot, inst in enumerate(instructions)}
        parameters = [slot_of[parameter] for parameter in computation.parameters]
        plan = Plan([None] * len(instructions), parameters, [], [], slot_of[computation.root])
        for inst, slot in slot_of.items():
            if inst.opcode in ("parameter", "constant"):
                plan.given.append((inst, slot))
                plan.slots[slot] = bind(inst)() if inst.opcode == "constant" else None
                continue
            flow, sources = flow_for(inst), [slot_of[operand] for operand in inst.operands]
            if inst.opcode == "while" and not observed and is_idle_loop(inst, slot_of, self._effects):
                flow = _skip
            plan.steps.append(PlannedCall(inst, slot, sources, flow or self._bind(inst), flow is not None, []))
        touched = [(step.slot, *step.sources) for step in plan.steps]
        for step, freed in zip(plan.steps, last_uses(touched, {plan.root}), strict=True):
            step.freed.extend(freed)
        self._plans[computation, observed] = plan
        return plan

    def call(self, computation: Computation, arguments: Sequence[Value], device: Device, loops: Iterations) -> Steps:
        host = device.host
        observer, timed = host.observer, host.deadline is not None
        plan = self._plans.get((computation, bool(observer))) or self._plan(computation, bool(observer))
        values = plan.slots.copy()
        for slot, argument in zip(plan.parameters, arguments, strict=True):
            values[slot] = argument
        if observer:
            for inst, slot in plan.given:
                observer(inst, (), values[slot], loops)
        for inst, slot, sources, function, is_flow, freed in plan.steps:
            operands = [values[source] for source in sources]
            if timed:
                host.check_deadline(inst)
            try:
                if is_flow:
                    values[slot] = yield from function(self, inst, operands, device, loops)
                else:
                    values[slot] = function(*operands)
            except MemoryError:
                raise _out_of_memory(inst) from None
            if observer:
                observer(inst, operands, values[slot], loops)
            for source in freed:
                values[source] = None
        return values[plan.root]


def _out_of_memory(inst: Inst) -> LimitError:
    return LimitError(f"there is not enough memory to compute %{inst.name}, {inst.shape}", inst.span, "memory")


def _on_device(steps: Steps, device: Device) -> Steps:
    """Make the device current and silence NumPy, but only while running: other devices run between the stops."""
    answer = None
    while True:
        previous = current_device.set(device)
        try:
            with np.errstate(all="ignore"):
                meeting = steps.send(answer)
        except StopIteration as finished:
            return cast("Value", finished.value)
        finally:
            current_device.reset(previous)
        answer = yield meeting


def _call(evaluator: Evaluator, inst: Inst, operands: Sequence[Value], device: Device, loops: Iterations) -> Steps:
    callee = inst.attrs.to_apply if inst.opcode == "call" else inst.attrs.calls
    return evaluator.call(callee, operands, device, loops)


def _async_start(
    evaluator: Evaluator, inst: Instruction[a.AsyncStart], operands: Sequence[Value], device: Device, loops: Iterations
) -> Steps:
    result = yield from evaluator.call(inst.attrs.calls, operands, device, loops)
    return start_state(inst, operands, result, zeros)


def _conditional(
    evaluator: Evaluator, inst: Instruction[a.Conditional], operands: Sequence[Value], device: Device, loops: Iterations
) -> Steps:
    branches = inst.attrs.branches
    index = int(branch_index(operands[0], len(branches)))
    return evaluator.call(branches[index], [operands[index + 1]], device, loops)


def branch_index(selector: Any, count: int) -> Any:
    """True picks the first branch. An index that is out of range picks the last."""
    return ~selector if selector.dtype == bool else np.where((selector >= 0) & (selector < count), selector, count - 1)


def _while(
    evaluator: Evaluator, inst: Instruction[a.While], operands: Sequence[Value], device: Device, loops: Iterations
) -> Steps:
    (state,), iteration = operands, 0
    while (yield from evaluator.call(inst.attrs.condition, [state], device, (*loops, iteration))):
        device.host.check_deadline(inst)
        state = yield from evaluator.call(inst.attrs.body, [state], device, (*loops, iteration))
        iteration += 1
        if shortcut := device.host.shortcut:
            state, iteration = shortcut(inst, state, iteration, device)
    return state


def _skip(evaluator: Evaluator, inst: Inst, operands: Sequence[Value], device: Device, loops: Iterations) -> Steps:
    yield from ()
    return operands[0]


def _stack_for(shape: Shape, row: tuple[int, ...], axis: int, length: int) -> Array:
    return np.zeros((*row[:axis], length, *row[axis:]), dtype_of(shape.element_type))


def _scan(
    evaluator: Evaluator, inst: Instruction[a.Scan], operands: Sequence[Value], device: Device, loops: Iterations
) -> Steps:
    body, (axis,), carried = inst.attrs.to_apply, inst.attrs.dimensions, inst.attrs.num_carries
    inputs = [np.moveaxis(one_array(x), axis, 0) for x in operands[: len(operands) - carried]]
    carries = list(operands[len(inputs) :])
    results = inst.shape.elements if inst.shape.is_tuple else (inst.shape,)
    stacked = results[: len(results) - carried]
    length = min(map(len, inputs)) if inputs else stacked[0].dims[axis]
    outputs = [_stack_for(shape, shape.dims[:axis] + shape.dims[axis + 1 :], axis, length) for shape in stacked]
    positions, taken = range(length), body.signature.parameters
    for iteration, at in enumerate(reversed(positions) if inst.attrs.is_reverse else positions):
        device.host.check_deadline(inst)
        arguments = list(map(conform, [*(x[at, ...] for x in inputs), *carries], taken))
        result = yield from evaluator.call(body, arguments, device, (*loops, iteration))
        returned = parts_of(result) if body.root.shape.is_tuple else (result,)
        rows = list(map(one_array, returned[: len(stacked)]))
        if iteration == 0:  # only now are dynamic sizes known
            outputs = [_stack_for(shape, row.shape, axis, length) for shape, row in zip(stacked, rows, strict=True)]
        for output, row in zip(outputs, rows, strict=True):
            if row.shape != output.shape[:axis] + output.shape[axis + 1 :]:
                raise HloError(f"the steps of %{inst.name} give arrays of different sizes", inst.span, "dynamic-size")
            output[(slice(None),) * axis + (at,)] = row
        carries = list(returned[len(outputs) :])
    return conform([*outputs, *carries], inst.shape) if inst.shape.is_tuple else (*outputs, *carries)[0]


def _meet(evaluator: Evaluator, inst: Inst, operands: Sequence[Value], device: Device, loops: Iterations) -> Steps:
    return (yield Meeting(inst, operands))


_FLOWS: dict[str, Flow] = {
    "async-start": _async_start,
    "call": _call,
    "conditional": _conditional,
    "fusion": _call,
    "scan": _scan,
    "while": _while,
}


def flow_for(inst: Inst) -> Flow | None:
    """How to run an instruction that may have to wait for other devices; None for one that a kernel computes."""
    return _meet if is_stop(inst) else _FLOWS.get(inst.opcode)


class ReferenceEngine(Evaluator):
    """Runs a verified module. Results may share memory with the arguments and constants, and may be strided."""

    backend = "numpy"

    def __init__(self, module: Module) -> None:
        super().__init__()
        self.module = module

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        return self.evaluate_computation(self.module.entry, arguments, device)


def evaluate_instruction(inst: Inst, operands: Sequence[Value], device: Device) -> Steps:
    """Evaluate any one instruction but a parameter. An `Evaluator` that is kept does so without planning again."""
    return Evaluator().evaluate_instruction(inst, operands, device)
