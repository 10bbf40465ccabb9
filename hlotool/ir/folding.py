"""Constant folding: the values of small instructions that follow from constants alone."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from hlotool.ir.graph import Inst
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.tree import PASSING_ON, Tree, passed_on

# Computes one instruction from its operands' values. Only an engine knows how, so the caller brings it.
Evaluate = Callable[[Inst, Sequence[Literal]], Literal]
Known = Tree[Literal | None]  # None for what is not known

LARGEST = 256  # elements; sizes come in lists as long as a rank, or in pairs of those
_COMPUTED = opcodes_with(Trait.ELEMENTWISE | Trait.MOVES) - {"map"} | {"iota"}


def is_exact(inst: Inst) -> bool:
    """Whether `Evaluate` takes an instruction, and every engine would give it the same bits."""
    types = [each.shape.element_type for each in (inst, *inst.operands)]
    is_approximate = Trait.APPROXIMATE in inst.op.traits and types[0].is_float
    is_defined = (
        inst.opcode in _COMPUTED and inst.opcode not in ("bitcast", "stochastic-convert") and inst.shape.is_array
    )
    return is_defined and not is_approximate and not any(each.is_complex for each in types)


class KnownValues:
    """Folds an instruction when its value is asked for, and no others."""

    def __init__(self, evaluate: Evaluate) -> None:
        self._evaluate = evaluate
        self._values: dict[Inst, Known] = {}

    def assume(self, inst: Inst, value: Known) -> None:
        self._values[inst] = value

    def of(self, wanted: Inst) -> Known:
        pending = [wanted]
        while pending:
            inst = pending[-1]
            if inst in self._values:
                pending.pop()
            elif missing := [each for each in self._inputs(inst) if each not in self._values]:
                pending += missing
            else:
                self._values[inst] = self._fold(inst)
        return self._values[wanted]

    def integers(self, inst: Inst) -> tuple[int, ...] | None:
        known = self.of(inst)
        if (
            not isinstance(known, Literal)
            or known.values is None
            or known.shape.element_type.kind in ("float", "complex")
        ):
            return None
        return tuple(int(each.real) for each in known.values)

    @staticmethod
    def _is_computed(inst: Inst) -> bool:
        return inst.opcode in _COMPUTED and inst.shape.is_array and inst.shape.size <= LARGEST

    def _inputs(self, inst: Inst) -> Sequence[Inst]:
        if inst.opcode == "call":
            return [inst.attrs.to_apply.root]
        is_followed = inst.opcode in PASSING_ON or inst.opcode == "copy" or self._is_computed(inst)
        return inst.operands if is_followed else ()

    def _fold(self, inst: Inst) -> Known:
        inputs = [self._values[each] for each in self._inputs(inst)]
        if inst.opcode == "constant":
            literal: Literal = inst.attrs.literal
            return literal if inst.shape.size <= LARGEST and not literal.is_elided else None
        if inst.opcode == "get-dimension-size":
            shape, (axis,) = inst.operands[0].shape, inst.attrs.dimensions
            is_fixed = 0 <= axis < shape.rank and axis not in shape.dynamic
            return Literal(inst.shape, (shape.dims[axis],)) if is_fixed else None
        if inst.opcode in PASSING_ON:
            with suppress(IndexError):  # the module may not be verified yet
                return passed_on(inst, inputs)
            return None
        if inst.opcode == "call" or (inst.opcode == "copy" and not self._is_computed(inst)):
            return inputs[0]
        literals = [each for each in inputs if isinstance(each, Literal)]
        return self._evaluate(inst, literals) if self._is_computed(inst) and len(literals) == len(inputs) else None
