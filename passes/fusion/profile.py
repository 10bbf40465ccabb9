"""What the policies need to know about one instruction, or one fusion that the module already has."""

from hlotool.ir import attrs as a
from hlotool.ir.effects import Effects
from hlotool.ir.graph import Computation, Inst, Instruction, Module
from hlotool.ir.op import Trait
from hlotool.ir.shape import Shape, same_layouts
from hlotool.passes.analysis.cost import CostModel
from hlotool.passes.fusion.access import (
    SAME,
    Access,
    access_of,
    compose,
    depends_on_indices,
    meet,
)
from hlotool.passes.fusion.reasons import Reason

_EXPENSIVE_IF_COMPLEX = frozenset(("abs", "sign", "sine", "cosine", "tan", "sinh"))
_CLASSIC = frozenset(
    ("bitcast", "broadcast", "concatenate", "dynamic-slice", "dynamic-update-slice", "fusion", "get-tuple-element",
     "iota", "pad", "reduce", "reduce-window", "reshape", "slice", "transpose")
)  # fmt: skip
_PRIORITY = (_CLASSIC - {"get-tuple-element"}) | {"gather", "reverse", "scatter"}


class Profile:
    """Shared between instructions with equal opcodes, attributes and shapes, and never changed once made."""

    accesses: list[Access]
    kind = ""  # of a fusion
    size = 1  # instructions
    written_flops = 0  # of each instruction once
    expensive = False
    reduces_to_vector = False
    in_classic = False
    in_priority = False
    has_side_effect = False
    pin: Reason | None = None  # why it may be neither producer nor consumer


class Profiler:
    def __init__(self, module: Module) -> None:
        self._known: dict[tuple[object, ...], Profile] = {}
        self._costs = CostModel()
        self.effects = Effects()
        for computation in module.computations:
            # Callees come first, so a nested fusion is profiled before the one that holds it.
            for inst in computation.instructions if computation is not module.entry else ():
                if inst.op.name == "fusion":
                    self.of(inst)

    def of(self, inst: Inst) -> Profile:
        # The parser shares equal shapes and attributes, and the module keeps them alive.
        key = (inst.op, id(inst.attrs), id(inst.shape), *[id(operand.shape) for operand in inst.operands])
        profile = self._known.get(key)
        if profile is None:
            profile = self._make(inst)
            if not depends_on_indices(inst):
                self._known[key] = profile
        return profile

    def _make(self, inst: Inst) -> Profile:
        opcode, traits, profile = inst.op.name, inst.op.traits, Profile()
        elementwise = Trait.ELEMENTWISE in traits
        profile.in_classic = elementwise or opcode in _CLASSIC
        profile.in_priority = (elementwise or opcode in _PRIORITY) and not _changes_width(inst)
        profile.has_side_effect = self.effects.has_side_effect(inst)
        profile.accesses = [SAME] * len(inst.operands)
        profile.expensive = Trait.COSTLY in traits or (
            opcode in _EXPENSIVE_IF_COMPLEX and inst.shape.element_type.is_complex
        )
        if not (profile.in_classic or profile.in_priority):
            return profile
        if not (_is_plain(inst.shape) and all(_is_plain(operand.shape) for operand in inst.operands)):
            profile.pin = Reason.SPECIAL_SHAPE
        profile.written_flops = self._costs.flops(inst)
        if opcode == "fusion":
            self._summarise_fusion(inst, profile)
            return profile
        profile.accesses = [access_of(inst, index) for index in range(len(inst.operands))]
        profile.reduces_to_vector = opcode == "reduce" and is_reduction_to_vector(inst)
        return profile

    def _summarise_fusion(self, fusion: Instruction[a.Fusion], profile: Profile) -> None:
        """Arrive at what fusing the body, from its root upwards, would have given."""
        body: Computation = fusion.attrs.calls
        profile.kind, profile.size, profile.expensive = fusion.attrs.kind, 0, False
        sealed = bool(fusion.attrs.output_to_operand_aliasing)
        reached = {body.root: SAME}
        for inst in reversed(body.instructions):
            outer = reached.get(inst)
            if outer is None or inst.control_predecessors:
                sealed = True
            if outer is None or inst.op.name == "parameter":
                continue
            part = self.of(inst)
            profile.size += 1
            profile.expensive |= part.expensive
            profile.in_priority &= part.in_priority or inst.op.name in ("constant", "tuple", "get-tuple-element")
            for operand, inner in zip(inst.operands, part.accesses, strict=True):
                access = compose(outer, inner)
                reached[operand] = meet(reached[operand], access) if operand in reached else access
        parameters = body.parameters
        outside = [fusion.shape, *(operand.shape for operand in fusion.operands)]
        if sealed or not profile.size or not same_layouts([body.root.shape, *(p.shape for p in parameters)], outside):
            profile.pin = Reason.SEALED_FUSION
        else:
            profile.accesses = [reached[parameter] for parameter in parameters]


def _changes_width(inst: Inst) -> bool:
    return inst.op.name == "bitcast" and inst.shape.element_type.bits != inst.operands[0].shape.element_type.bits


def _is_plain(shape: Shape) -> bool:
    return shape.is_static and (shape.is_array or all(leaf.is_array for leaf in shape.leaves()))


def is_reduction_to_vector(reduce: Instruction[a.Reduce]) -> bool:
    """The test of 2018: the kept dimensions are adjacent in the operand's layout, and keep their order."""
    order = reduce.operands[0].shape.minor_to_major
    kept = [axis for axis in order if axis not in reduce.attrs.dimensions]
    if kept and order.index(kept[-1]) - order.index(kept[0]) != len(kept) - 1:
        return False
    renumbered = tuple(sorted(kept).index(axis) for axis in kept)
    return all(result.minor_to_major == renumbered for result in reduce.shape.leaves())
