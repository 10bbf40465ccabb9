"""A module with its arguments, and a draft of a smaller one."""

from collections.abc import Sequence
from typing import NamedTuple

from hlotool.interp.base.values import Array, Value
from hlotool.interp.reference.numbers import widen
from hlotool.ir.common import NO_COMMON, Common
from hlotool.ir.effects import Effects
from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait
from hlotool.ir.rewriter import Rewriter

Column = Sequence[Value]  # one value on each device


class Size(NamedTuple):
    """Smaller in this order is better. Every step makes it smaller, so the search ends."""

    work: int  # instructions but parameters and constants, with a callee's counted for each of its callers
    instructions: int
    parameters: int
    elements: int
    annotations: int


class Case(NamedTuple):
    module: Module
    columns: Sequence[Column]  # for each parameter

    def arguments(self, devices: int) -> list[list[Value]]:
        """A list for each device. A module whose collectives are gone may run on fewer than it did."""
        return [[column[device % len(column)] for column in self.columns] for device in range(devices)]

    def size(self) -> Size:
        counts: dict[Computation, tuple[int, int]] = {}
        for computation in self.module.computations:
            instructions = computation.instructions
            below = [counts[callee] for inst in instructions for callee in inst.called]
            work = sum(inst.opcode not in ("parameter", "constant") for inst in instructions)
            counts[computation] = (
                work + sum(each[0] for each in below),
                len(instructions) + sum(each[1] for each in below),
            )
        instructions, header = list(self.module.instructions()), self.module.header
        elements = sum(leaf.size + leaf.rank for inst in instructions for leaf in inst.shape.leaves())
        annotations = sum(
            len(vars(inst.common)) - list(vars(inst.common).values()).count(None) for inst in instructions
        )
        annotations += sum(len(inst.control_predecessors) for inst in instructions)
        annotations += header.replica_count + header.num_partitions + bool(self.module.stack_frames)
        return Size(*counts[self.module.entry], len(self.columns), elements, annotations)


class Draft:
    """Edits a copy of a case. Methods take instructions of the copy."""

    def __init__(self, case: Case) -> None:
        self.edit = Rewriter(case.module, checked=False)
        self.module = self.edit.module
        self.copies = dict(zip(case.module.instructions(), self.module.instructions(), strict=True))
        self.columns = dict(zip(self.module.entry.parameters, case.columns, strict=True))

    def as_parameter(self, inst: Inst, column: Column) -> None:
        """For an instruction of the entry."""
        parameter = self.edit.at(inst).parameter(len(inst.parent.parameters), inst.shape)
        self.edit.replace(inst, parameter)
        self.edit.change(parameter, common=Common(sharding=inst.common.sharding) if inst.common.sharding else NO_COMMON)
        self.columns[parameter] = column

    def as_constant(self, inst: Inst, value: Array) -> None:
        """A single number fills the whole shape."""
        shape = inst.shape if value.size == inst.shape.size else inst.shape.replace(dims=(), layout=None)
        new = self.edit.constant(Literal(shape, widen(value).reshape(-1).tolist()), shape, origin=inst)
        if shape is not inst.shape:
            new = self.edit.emit("broadcast", new, shape=inst.shape, origin=inst)
        self.edit.replace(inst, new)

    def finish(self) -> Case:
        """Without what nothing needs, and without what the header says of the old signature."""
        module, effects = self.edit.finish(), Effects()
        for computation in module.computations:
            computation.restore_order()
            computation.remove_dead(
                lambda inst: Trait.COLLECTIVE not in inst.op.traits and effects.has_side_effect(inst)
            )
        module.computations, module.spelling = callees_first([module.entry]), None
        module.header = module.header.replace(
            entry_computation_layout=None,
            input_output_alias=(),
            buffer_donor=(),
            allow_spmd_sharding_propagation_to_parameters=(),
            allow_spmd_sharding_propagation_to_output=(),
        )
        return Case(module, [self.columns[each] for each in module.entry.parameters])
