"""Works out facts from facts, for a set of devices that run the same instructions. It meets nobody."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from hlotool.interp.base.values import Array, Value, one_array
from hlotool.interp.devices.dry.facts import (
    Devices,
    Each,
    Fact,
    Same,
    Unknown,
    element,
    is_known,
    leaves,
    part_of,
    same,
    value_on,
)
from hlotool.interp.devices.dry.plans import Plans
from hlotool.interp.reference.evaluator import branch_index
from hlotool.interp.reference.kernels import bind
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.op import Trait
from hlotool.ir.ops import is_stop
from hlotool.ir.tree import PASSING_ON, passed_on, start_state
from hlotool.passes.analysis.calls import plain_callee
from hlotool.passes.spmd.agreement import after_collective
from hlotool.passes.spmd.regions import SHARD_MAP

_MOST_TRIPS = 10_000  # of a loop that meets nobody, before its state is taken for unknown
# Nested calls and loops multiply the work. Past this many instructions for one question, the answer is "anything".
_MOST_WORK = 500_000


class Deducer:
    """For one module. All that it says is true of any run; where it cannot tell, it says less."""

    def __init__(self, plans: Plans) -> None:
        self.plans, self.facts = plans, plans.facts
        self._kernels: dict[Inst, Callable[..., Value] | None] = {}
        self._constants: dict[Inst, Fact] = {}
        self.work = 0  # instructions so far
        self._work_limit = 0

    def result(self, inst: Inst, operands: Sequence[Fact], devices: Devices) -> Fact:
        self._work_limit = self.work + _MOST_WORK
        return self._result(inst, operands, devices)

    def whole_loop(self, loop: Inst, state: Fact, devices: Devices) -> tuple[Fact, Fact]:
        """Facts of the state and of the test that hold before every trip, from this one on."""
        self._work_limit = self.work + _MOST_WORK
        return self._whole_loop(loop, state, devices)

    def branches(self, selector: Same | Each, count: int, devices: Devices) -> Iterator[tuple[int, Devices]]:
        """Each branch that a known selector picks, with its devices. True picks the first."""
        if isinstance(selector, Same):
            yield int(branch_index(selector.array, count)), devices
            return
        picks = branch_index(selector.arrays[devices], count)
        for index in np.unique(picks):
            yield int(index), devices[picks == index]

    def split_by(self, test: Same | Each, devices: Devices) -> tuple[Devices | None, Devices | None]:
        """The devices on which a known test holds, and those on which it does not. None where there are none."""
        takers = dict(self.branches(test, 2, devices))
        return takers.get(0), takers.get(1)

    def _call(self, computation: Computation, arguments: Sequence[Fact], devices: Devices) -> Fact:
        anything = self.facts.anything
        if self.work > self._work_limit:
            return anything
        values = dict(zip(computation.parameters, arguments, strict=True))
        for inst, _, is_needed in self.plans.steps(computation):
            if is_needed:
                values[inst] = self._result(inst, [values.get(each, anything) for each in inst.operands], devices)
        return values.get(computation.root, anything)

    def _result(self, inst: Inst, operands: Sequence[Fact], devices: Devices) -> Fact:
        self.work += 1
        if inst.opcode in PASSING_ON:
            return passed_on(inst, operands, part_of)
        match inst.opcode:
            case "constant":
                return self._constant(inst)
            case "replica-id" | "partition-id":
                replicas, partitions = divmod(self.facts.everyone, self.plans.grid.partitions)
                ids = replicas if inst.opcode == "replica-id" else partitions
                return self.facts.each(ids.astype(np.uint32), devices)
            case "conditional":
                return self._conditional(inst, operands, devices)
            case "while":
                return self._while(inst, operands[0], devices)
            case "async-start":
                return self.started(inst, operands, self._call(inst.attrs.calls, operands, devices))
            case "copy-start":
                return self.started(inst, operands, operands[0])
        if callee := plain_callee(inst):
            return self._call(callee, operands, devices)
        if inst.opcode == "copy" and inst.shape.is_tuple:
            return operands[0]
        if is_stop(inst):
            return self.after_meeting(inst, operands, devices)
        return self.facts.anything if self.plans.is_impure(inst) else self._computed(inst, operands, devices)

    def started(self, inst: Inst, operands: Sequence[Fact], result: Fact) -> Fact:
        return start_state(inst, operands, result, lambda context: Unknown(None))

    def after_meeting(self, inst: Inst, operands: Sequence[Fact], devices: Devices) -> Fact:
        """Who is sure to get the same from a collective."""
        if inst.op is SHARD_MAP:
            return Unknown(None)
        if Trait.SAME_IN_GROUP not in inst.op.traits:
            return self.facts.anything
        given = self.facts.classes_on(operands, devices)
        result = Unknown(np.array(after_collective(self.plans.site(inst).groups, given)))
        return self.started(inst, [self.facts.anything] * len(operands), result)

    def _constant(self, inst: Inst) -> Fact:
        if inst not in self._constants:
            is_usable = not inst.attrs.literal.is_elided and self.plans.is_small(inst, differs=False)
            self._constants[inst] = same(bind(inst)()) if is_usable else Unknown(None)
        return self._constants[inst]

    def _kernel(self, inst: Inst) -> Callable[..., Value] | None:
        if inst not in self._kernels:
            is_plain = self.plans.is_small(inst, False) and not inst.is_dynamic
            try:
                self._kernels[inst] = bind(inst) if is_plain else None
            except UnsupportedError:
                self._kernels[inst] = None
        return self._kernels[inst]

    def _computed(self, inst: Inst, operands: Sequence[Fact], devices: Devices) -> Fact:
        kernel = self._kernel(inst)
        if kernel is None or not is_known(operands):
            return self.facts.unknown(*operands)
        if not any(isinstance(leaf, Each) for leaf in leaves(operands)):
            return same(kernel(*(value_on(each, 0) for each in operands)))
        if not self.plans.is_small(inst, differs=True):
            return self.facts.unknown(*operands)
        if Trait.ELEMENTWISE in inst.op.traits and all(each.shape.dims == inst.shape.dims for each in inst.operands):
            return self.facts.each(one_array(kernel(*map(self.facts.rows, operands))), devices)
        classes = self.facts.classes(operands)
        assert classes is not None
        _, firsts, choices = np.unique(classes[devices], return_index=True, return_inverse=True)
        self.work += len(firsts)
        values = [kernel(*(value_on(each, device) for each in operands)) for device in devices[firsts]]
        return self.facts.collected(values, choices, devices)

    def _conditional(self, inst: Inst, operands: Sequence[Fact], devices: Devices) -> Fact:
        (selector, *arguments), branches = operands, inst.attrs.branches
        if not isinstance(selector, Same | Each):
            results = [self._call(branch, [each], devices) for branch, each in zip(branches, arguments, strict=True)]
            return reduce(lambda first, second: self.facts.either(first, second, selector), results)
        result = None
        for index, takers in self.branches(selector, len(branches), devices):
            result = self._merged(result, self._call(branches[index], [arguments[index]], takers), takers)
        return self.facts.anything if result is None else result

    def _merged(self, result: Fact | None, own: Fact, devices: Devices) -> Fact:
        return own if result is None else self.facts.merged(result, own, devices)

    def _while(self, loop: Inst, state: Fact, devices: Devices) -> Fact:
        result = None
        # A loop with meetings comes here only to be summed up, and its trips are no help with that.
        for _ in range(0 if self.plans.meets(loop) else _MOST_TRIPS):
            test = self._call(loop.attrs.condition, [state], devices)
            if not isinstance(test, Same | Each):
                break
            going_on, leaving = self.split_by(test, devices)
            if going_on is None:
                return self._merged(result, state, devices)
            if leaving is not None:
                result = self._merged(result, state, leaving)
            state, devices = self._call(loop.attrs.body, [state], going_on), going_on
        return self._merged(result, self.facts.either(state, *self._whole_loop(loop, state, devices)), devices)

    def _whole_loop(self, loop: Inst, state: Fact, devices: Devices) -> tuple[Fact, Fact]:
        """Each round knows no more than the one before, so this ends."""
        before = None
        while (precision := self._precision(state, devices)) != before:
            before = precision
            state = self.facts.either(state, self._call(loop.attrs.body, [state], devices))
        return state, self._call(loop.attrs.condition, [state], devices)

    def _precision(self, state: Fact, devices: Devices) -> list[tuple[Fact | None, int]]:
        """What must stop changing: which leaves are known, and into how many classes the others part the devices."""
        return [
            (None, self.facts.class_count(leaf, devices)) if isinstance(leaf, Unknown) else (leaf, 0)
            for leaf in leaves([state])
        ]


def tickets_of(context: Fact, devices: Devices) -> Array | None:
    """Each device's ticket in the state of a send or a recv, if that is known."""
    ticket = element(context, 1)
    if not isinstance(ticket, Same | Each):
        return None
    return ticket.arrays[devices] if isinstance(ticket, Each) else np.full(len(devices), ticket.array)
