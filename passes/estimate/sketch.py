"""The copy of a module that an estimate works on, and the way back to the user's instructions."""

from collections.abc import Sequence
from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir.common import NO_COMMON
from hlotool.ir.cursor import Cursor, scalar_computation
from hlotool.ir.effects import Effects
from hlotool.ir.graph import Computation, Inst, Module, Names
from hlotool.ir.literal import Literal
from hlotool.ir.ops import OPS
from hlotool.ir.shape import Shape
from hlotool.passes.analysis.calls import callees_of, kernel_computations, reached
from hlotool.passes.transform.inline import Inliner

_COLLECTIVE = a.CustomCall(custom_call_target="reshard")


class Sketch:
    """`module` starts with its calls inlined. `origins` has the user's instruction behind each of its own."""

    def __init__(self, original: Module) -> None:
        self._names = Names.of(original)
        inliner, runs_kernels = Inliner(original, Effects(), self._names), set(kernel_computations(original))
        bodies: dict[Computation, Computation] = {}
        for computation in reached(original, lambda each: callees_of(bodies[each])):
            bodies[computation] = inliner.flatten(computation) if computation in runs_kernels else computation
        self.module = original.clone(bodies)
        by_name = {inst.name: inst for inst in original.instructions()}
        self._adders: dict[Shape, Computation] = {}
        self.origins: dict[Inst, Inst] = {}
        flattened = (each for each in original.computations if each in bodies)
        for written, copy in zip(flattened, self.module.computations, strict=True):
            own = {inst.name: inst for inst in written.instructions}
            for flat, inst in zip(bodies[written].instructions, copy.instructions, strict=True):
                renamed = inliner.written_names.get(flat)
                self.origins[inst] = by_name[renamed] if renamed else own.get(flat.name) or by_name[flat.name]

    def add(self, origin: Inst, opcode: str, operands: Sequence[Inst], shape: Shape, attrs: Any = a.NO_ATTRS) -> Inst:
        """An instruction beside `origin`, whose memory is reported as that one's."""
        inst = Cursor(origin.parent, self._names.fresh, origin).add(opcode, operands, attrs, shape)
        self.origins[inst] = self.origins[origin]
        return inst

    def twin(self, inst: Inst, operands: Sequence[Inst], shape: Shape) -> Inst:
        return self.add(inst, inst.op.name, operands, shape, inst.attrs)

    def sum(self, origin: Inst, value: Inst, dimensions: tuple[int, ...], shape: Shape) -> Inst:
        scalar = Shape(shape.element_type)
        if scalar not in self._adders:
            self._adders[scalar] = scalar_computation("sum", "add", [scalar, scalar], fresh=self._names.fresh)
            self.module.computations.insert(0, self._adders[scalar])
        zero = self.add(origin, "constant", [], scalar, a.Constant(literal=Literal(scalar, (0,))))
        attrs = a.Reduce(dimensions=tuple(sorted(dimensions)), to_apply=self._adders[scalar])
        return self.add(origin, "reduce", [value, zero], shape, attrs)

    def collective(self, value: Inst, shape: Shape) -> Inst:
        """A stand-in for whatever moves a value between devices: it fuses with nothing, and makes a new array."""
        return self.add(value, "custom-call", [value], shape, _COLLECTIVE)

    def turn_into_collective(self, inst: Inst, operand: Inst, shape: Shape) -> None:
        self.turn_into(inst, "custom-call", [operand], _COLLECTIVE)
        inst.shape = shape

    def turn_into(self, inst: Inst, opcode: str, operands: Sequence[Inst], attrs: Any = a.NO_ATTRS) -> None:
        inst.parent.set_operands(inst, operands)
        inst.op, inst.attrs, inst.common = OPS[opcode], attrs, NO_COMMON
