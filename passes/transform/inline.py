"""Inlining the calls that XLA would, so that a pass sees across them."""

from collections import Counter
from collections.abc import Container, Sequence

from hlotool.ir.effects import Effects
from hlotool.ir.graph import Computation, Inst, Module, Names
from hlotool.ir.op import Trait
from hlotool.ir.shape import same_layouts
from hlotool.passes.analysis.calls import callers_of, walk_inlined
from hlotool.passes.analysis.manual import is_marker, is_region_body

# A call graph that doubles at each level would never finish; past this, calls stay calls.
_GROWTH = 16
_ALWAYS_AFFORDABLE = 100_000

_BRANCHING = ("while", "conditional")


class Inliner:
    """Makes flat copies of computations. Their instructions still call the module's own computations.

    `opcodes` says whether calls are opened, fusions, or both.
    """

    def __init__(self, module: Module, effects: Effects, names: Names, opcodes: Container[str] = ("call",)) -> None:
        self._effects = effects
        self._names = names
        self.written_names: dict[Inst, str] = {}  # of the copies that had to be renamed
        self._placed: set[Inst] = set()
        self._sizes: dict[Computation, int] = {}  # once flat
        self._inlinable: set[Inst] = set()
        self._budget = max(_ALWAYS_AFFORDABLE, _GROWTH * sum(len(each.instructions) for each in module.computations))
        self._is_portable: dict[Computation, bool] = {}
        self._callers = callers_of(module)
        self._has_control_flow: set[Computation] = set()  # once flat
        for computation in module.computations:
            instructions = computation.instructions
            calls = [inst for inst in instructions if inst.op.name in opcodes and self._may_inline(inst)]
            self._inlinable.update(calls)
            callees = Counter(call.called[0] for call in calls)
            if any(inst.op.name in _BRANCHING for inst in instructions) or callees.keys() & self._has_control_flow:
                self._has_control_flow.add(computation)
            self._sizes[computation] = len(instructions) + sum(self._sizes[each] * n for each, n in callees.items())

    def flatten(self, computation: Computation) -> Computation:
        """Without calls, elements taken from tuples just made, and what is then unused. May return its argument."""
        if not any(inst in self._inlinable or forwarded(inst, inst.operands) for inst in computation.instructions):
            return computation
        flat = computation.emptied()
        own_names = {inst.name for inst in computation.instructions}
        copies: dict[Inst, Inst] = {}  # the latest of each, which is that of the call being inlined

        def callee_of(inst: Inst) -> Computation | None:
            is_inlined = inst in self._inlinable and (inst.parent is not computation or self._afford(inst))
            return inst.called[0] if is_inlined else None

        def copy(inst: Inst, operands: list[Inst]) -> Inst:
            if element := forwarded(inst, operands):
                return element
            new = copies[inst] = flat.add(inst.copy(operands))
            if inst.control_predecessors:
                flat.set_control_predecessors(new, [copies[each] for each in inst.control_predecessors])
            if inst.parent is not computation:
                if inst in self._placed or inst.name in own_names:
                    new.name, self.written_names[new] = self._names.fresh(inst.name), inst.name
                self._placed.add(inst)
                own_names.add(new.name)
            return new

        flat.root = walk_inlined(computation, None, copy, callee_of)
        flat.remove_dead(self._effects.must_stay)
        return flat

    def _afford(self, call: Inst) -> bool:
        size = self._sizes[call.called[0]]
        if size > self._budget:
            return False
        self._budget -= size
        return True

    def _may_inline(self, call: Inst) -> bool:
        (callee,), common = call.called, call.common
        if callee not in self._is_portable:
            # A second copy of a send or an async op would share its channel or its computation.
            self._is_portable[callee] = not is_region_body(callee) and not any(
                Trait.ASYNC in inst.op.traits or (inst.op.name == "parameter" and _is_annotated(inst))
                for inst in callee.instructions
            )
        # Two copies of a loop would share its body, and XLA's alias analysis aborts on that.
        shares_control_flow = callee in self._has_control_flow and len(self._callers[callee]) > 1
        attributes = [key for key, _ in common.frontend_attributes if not key.startswith("composite.")]
        has_hints = attributes or common.backend_config or call.attrs.output_to_operand_aliasing
        return (
            self._is_portable[callee]
            and not shares_control_flow
            and callee.thread == call.parent.thread
            and not _is_annotated(call)
            and (call.opcode == "fusion" or not has_hints)  # those of a fusion are only about its kernel
            and not any(map(borders_manual_region, (*call.operands, *call.users)))
            and same_layouts(
                [callee.root.shape, *(each.shape for each in callee.parameters)],
                [call.shape, *(each.shape for each in call.operands)],
            )
        )


def _is_annotated(inst: Inst) -> bool:
    return bool(inst.common.sharding or inst.control_predecessors or inst.control_successors)


def borders_manual_region(inst: Inst) -> bool:
    if inst.op.name == "get-tuple-element":
        inst = inst.operands[0]
    return is_marker(inst)


def forwarded(inst: Inst, operands: Sequence[Inst]) -> Inst | None:
    """The element itself, for a get-tuple-element of a tuple instruction."""
    if inst.op.name != "get-tuple-element" or operands[0].op.name != "tuple":
        return None
    element: Inst = operands[0].operands[inst.attrs.index]
    is_plain = not (_is_annotated(inst) or _is_annotated(operands[0]) or inst.common.frontend_attributes)
    return element if is_plain and same_layouts([element.shape], [inst.shape]) else None
