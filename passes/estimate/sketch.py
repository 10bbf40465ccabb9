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

OPAQUE = a.CustomCall(custom_call_target="opaque")


class Sketch:
    """`module` starts with its calls inlined. `origins` has the user's instruction behind each of its own."""

    def __init__(self, original: Module) -> None:
        self.module, self._names = original, Names.of(original)
        self.origins = {inst: inst for inst in original.instructions()}
        self._adders: dict[Shape, Computation] = {}
        self.inline()

    def inline(self) -> None:
        """Go on with a copy in which the calls that carry no annotations are inlined."""
        old, runs_kernels = self.module, set(kernel_computations(self.module))
        inliner = Inliner(old, Effects(), self._names)
        bodies: dict[Computation, Computation] = {}
        for computation in reached(old, lambda each: callees_of(bodies[each])):
            bodies[computation] = inliner.flatten(computation) if computation in runs_kernels else computation
        self.module, self._adders = old.clone(bodies), {}
        by_name = {inst.name: origin for inst, origin in self.origins.items()}
        origins = {}
        for written, copy in zip(filter(bodies.__contains__, old.computations), self.module.computations, strict=True):
            own = {inst.name: self.origins[inst] for inst in written.instructions}
            for flat, inst in zip(bodies[written].instructions, copy.instructions, strict=True):
                renamed = inliner.written_names.get(flat)
                origins[inst] = by_name[renamed] if renamed else own.get(flat.name) or by_name[flat.name]
        self.origins = origins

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
            self.origins |= dict.fromkeys(self._adders[scalar].instructions, self.origins[origin])
            self.module.computations.insert(0, self._adders[scalar])
        zero = self.add(origin, "constant", [], scalar, a.Constant(literal=Literal(scalar, (0,))))
        attrs = a.Reduce(dimensions=tuple(sorted(dimensions)), to_apply=self._adders[scalar])
        return self.add(origin, "reduce", [value, zero], shape, attrs)

    def opaque(self, origin: Inst, operands: Sequence[Inst], shape: Shape) -> Inst:
        """A stand-in for a collective or a library's kernel: it fuses with nothing, and makes a new array."""
        return self.add(origin, "custom-call", operands, shape, OPAQUE)

    def turn_into(self, inst: Inst, opcode: str, operands: Sequence[Inst], attrs: Any = a.NO_ATTRS) -> None:
        inst.parent.set_operands(inst, operands)
        inst.op, inst.attrs, inst.common = OPS[opcode], attrs, NO_COMMON
