"""From groups to a new module with fusion instructions."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from hlotool.ir.attrs import Fusion, GetTupleElement
from hlotool.ir.common import NO_COMMON, Common
from hlotool.ir.cursor import Cursor
from hlotool.ir.graph import Computation, Inst, Instruction, Module, Names, callees_first, with_callees
from hlotool.ir.ops import OPS
from hlotool.ir.shape import tuple_shape
from hlotool.ir.spelling import Form
from hlotool.ir.threads import stamp_thread
from hlotool.passes.analysis.calls import walk_inlined
from hlotool.passes.fusion.groups import Graph, Group

_LEAD = "\n  "


class FusedKernel(NamedTuple):
    """What became of a group: its instruction in the new module, and the old ones that it holds and reads."""

    inst: Inst
    members: Sequence[Inst]
    operands: Sequence[Inst]


class FusedModuleBuilder:
    """Takes the old module's computations in their order, callees first. It never changes them.

    With `merges`, equal instructions that meet in a fusion are built once, as XLA:GPU has it today.
    """

    def __init__(self, module: Module, names: Names, merges: bool) -> None:
        self._merges = merges
        self._module = module
        self._names = names
        self._built: dict[Computation, Computation] = {}
        self._listed: list[Computation] = []
        self._placed: set[Inst] = set()
        self._claimed: set[Computation] = set()
        self._on_thread: dict[tuple[Computation, str], Computation] = {}

    def keep(self, computation: Computation) -> None:
        self._built[computation] = computation.clone(self._built)
        self._listed.append(self._built[computation])

    def rebuild(self, computation: Computation, graph: Graph) -> dict[Group, FusedKernel]:
        new = self._built[computation] = computation.emptied()
        values: dict[Inst, Inst] = {}
        kernels: dict[Group, FusedKernel] = {}
        plan = _plan(graph)
        self._placed.update(group.root for group, _, _ in plan if not group.is_new)
        for group, members, operands in plan:
            root = group.root
            if not group.is_new:
                inst = values[root] = new.add(self._copy(root, [values[each] for each in root.operands]))
                if root.control_predecessors:
                    new.set_control_predecessors(inst, [values[each] for each in root.control_predecessors])
            else:
                body = self._body(group, members, operands, new.thread)
                inst = values[root] = new.add(self._fusion(group, body, [values[each] for each in operands]))
                if len(group.outputs) > 1:
                    for index, value in enumerate(group.outputs):
                        cursor, attrs = Cursor(new, self._names.fresh, value), GetTupleElement(index=index)
                        values[value] = cursor.add("get-tuple-element", [inst], attrs, value.shape, "get-tuple-element")
            kernels[group] = FusedKernel(inst, members, operands)
        new.root = values[graph.root]
        self._listed.append(new)
        return kernels

    def finish(self) -> Module:
        """Computations that fusing or inlining left without a caller are dropped; those that never had one stay."""
        old = self._module
        called = {callee for inst in old.instructions() if inst.op.call_fields for callee in inst.called}
        starts = [self._built[each] for each in old.computations if each is old.entry or each not in called]
        reached = set(callees_first(starts))
        computations = [each for each in self._listed if each in reached]
        module = Module(old.name, computations, self._built[old.entry], old.header, old.stack_frames)
        module.spelling, module.span = old.spelling, old.span
        module.bindings, module.cut_at = old.bindings, old.cut_at
        return module

    def _fusion(self, group: Group, body: Computation, operands: list[Inst]) -> Inst:
        root = group.root
        is_single = len(group.outputs) == 1
        if root.op.name == "fusion" and is_single and root not in self._placed:
            self._placed.add(root)
            name, common = root.name, root.common
        else:
            name, common = self._names.fresh("fusion"), _inherited(root.common, is_single)
        if common.metadata and common.metadata.scheduling_name:
            common = common.replace(metadata=common.metadata.replace(scheduling_name=name))
        if group.backend_config:
            common = common.replace(backend_config=group.backend_config)
        attrs = Fusion(kind=group.kind, calls=body)
        return Instruction(
            name, OPS["fusion"], body.root.shape, operands, attrs, common, None, root.source, root.start, root.end
        )

    def _body(self, group: Group, members: Sequence[Inst], operands: Sequence[Inst], thread: str) -> Computation:
        names = self._names
        body = Computation(names.fresh("fused_computation"), thread)
        cursor, taken = Cursor(body, names.fresh), set[str]()
        values = {each: cursor.parameter(at, each.shape, f"param_{at}") for at, each in enumerate(operands)}
        made: dict[Hashable, Inst] = {}

        def move(inst: Inst, arguments: list[Inst]) -> Inst:
            if (
                not self._merges
                or inst.common.sharding
                or (inst.op.name == "constant" and inst.attrs.literal.is_elided)
            ):
                return self._move(inst, arguments, body, taken)
            key = inst.op, inst.shape, inst.attrs, *arguments
            if key not in made:
                made[key] = self._move(inst, arguments, body, taken)
            return made[key]

        # Fusions with several results, whose elements become results of the new one.
        fusions = members if len(group.outputs) > 1 else ()
        unpacked = {each for each in fusions if each.op.name == "fusion" and each.attrs.calls.root.op.name == "tuple"}
        for member in members:
            arguments = [values[operand] for operand in member.operands]
            if member.op.name == "fusion":
                values[member] = walk_inlined(member.attrs.calls, arguments, move, callee_of=lambda inst: None)
            elif member.op.name == "get-tuple-element" and member.operands[0] in unpacked:
                values[member] = arguments[0].operands[member.attrs.index]
            else:
                values[member] = move(member, arguments)
        results = [values[value] for value in group.outputs]
        body.root = results[0]
        if len(results) > 1:
            body.root = cursor.add("tuple", results, shape=tuple_shape(result.shape for result in results))
        elif body.root.spelling:
            body.root.spelling = body.root.spelling._replace(root="ROOT ")
        if unpacked:
            body.remove_dead(lambda inst: False)
        self._listed.append(body)
        return body

    def _move(self, inst: Inst, operands: list[Inst], body: Computation, taken: set[str]) -> Inst:
        """Put a copy into a fused computation. The first copy of an instruction keeps its name."""
        copy = body.add(self._copy(inst, operands))
        if inst in self._placed or inst.name in taken:
            copy.name = self._names.fresh(inst.name)
        self._placed.add(inst)
        taken.add(copy.name)
        if spelling := copy.spelling:
            if spelling.form is not Form.NAMED:
                copy.spelling = None
            elif spelling.lead != _LEAD and spelling.lead.strip() == "":
                copy.spelling = spelling._replace(lead=_LEAD)
        if inst.op.call_fields:
            copy.attrs = with_callees(copy, {each: self._for_thread(each, body.thread) for each in copy.called})
        return copy

    def _copy(self, inst: Inst, operands: list[Inst]) -> Inst:
        copy = inst.copy(operands)
        if inst.op.call_fields:
            copy.attrs = with_callees(inst, self._built)
            if inst.op.name == "fusion":
                # A fused computation belongs to one instruction, and inlining may have made two.
                if copy.attrs.calls in self._claimed:
                    copy.attrs = copy.attrs.replace(calls=self._clone(copy.attrs.calls, with_reducers=False))
                self._claimed.add(copy.attrs.calls)
        return copy

    def _for_thread(self, callee: Computation, thread: str) -> Computation:
        """All below a fusion has its thread. Others may call the same reducer, so it is copied, not relabelled."""
        if (callee, thread) not in self._on_thread:
            found = callee
            if any(each.thread != thread for each in callees_first([callee])):
                found = self._clone(callee, with_reducers=True)
                stamp_thread(found, thread)
            self._on_thread[callee, thread] = found
        return self._on_thread[callee, thread]

    def _clone(self, computation: Computation, with_reducers: bool) -> Computation:
        below = callees_first([computation])
        fused = {inst.attrs.calls for each in below for inst in each.instructions if inst.op.name == "fusion"}
        clones: dict[Computation, Computation] = {}
        for each in below:
            if with_reducers or each in fused or each is computation:
                clone = clones[each] = each.clone(clones)
                clone.name = self._names.fresh(each.name)
                for inst in clone.instructions:
                    inst.name = self._names.fresh(inst.name)
                self._listed.append(clone)
        return clones[computation]


def _plan(graph: Graph) -> list[tuple[Group, Sequence[Inst], Sequence[Inst]]]:
    """Each group with its instructions and operands, in the order in which they are built."""
    order = graph.post_order(sorted(graph.groups(), key=lambda group: group.position))
    plan: list[tuple[Group, Sequence[Inst], Sequence[Inst]]] = []
    read = {graph.root}
    for group in reversed(order):
        # A value that a group both reads and holds a copy of is read; the copy's operands may then be unused.
        is_unused = read.isdisjoint(group.outputs) and all(graph.users[value] for value in group.outputs)
        if is_unused and group.profile.in_classic and not (group.pin or group.profile.has_side_effect):
            continue
        members, operands = _contents(group) if group.is_new else (group.outputs, list(group.operands))
        read.update(operands)
        plan.append((group, members, operands))
    return plan[::-1]


def _contents(group: Group) -> tuple[list[Inst], list[Inst]]:
    """The instructions from the outputs up to the operands, in post order, and the operands that they reach."""
    members: list[Inst] = []
    seen: set[Inst] = set()
    outside = group.operands
    stack = [(group.root, iter(group.outputs))]
    while stack:
        for inst in stack[-1][1]:
            if inst not in seen:
                seen.add(inst)
                if inst not in outside:
                    stack.append((inst, iter(inst.operands)))
                    break
        else:
            members.append(stack.pop()[0])
    return members[:-1], [operand for operand in outside if operand in seen]


def _inherited(common: Common, is_single: bool) -> Common:
    """What a new fusion takes over from its root."""
    if not (common.metadata or common.sharding or common.frontend_attributes or common.origin):
        return NO_COMMON
    return Common(
        metadata=common.metadata,
        frontend_attributes=common.frontend_attributes,
        sharding=common.sharding if is_single else None,
        origin=common.origin if is_single else None,
    )
