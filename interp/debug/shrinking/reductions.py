"""Ways to make a case smaller. Each takes a case and some of its parts, and returns a candidate."""

from collections.abc import Callable, Sequence

from hlotool.interp.base.values import one_array, parts_of
from hlotool.interp.debug.shrinking.case import Case, Column, Draft
from hlotool.interp.debug.shrinking.values import Values
from hlotool.ir.common import NO_COMMON, Common
from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.shape import compatible
from hlotool.passes.analysis.calls import callers_of, walk_inlined
from hlotool.passes.analysis.dataflow import Dataflow, Part

LARGEST_CONSTANT = 4096  # in elements. A larger value becomes a broadcast of its first element.
OPENABLE = ("call", "fusion", "while", "conditional")


def is_plain_array(inst: Inst) -> bool:
    return inst.shape.is_array and inst.shape.is_static


def with_results(case: Case, results: Sequence[Inst]) -> Case:
    """With these instructions of the entry for its results."""
    draft = Draft(case)
    own = [draft.copies[each] for each in results]
    draft.edit.set_root(own[0] if len(own) == 1 else draft.edit.emit("tuple", *own, name="results"))
    return draft.finish()


def results_of_prefix(case: Case, count: int) -> list[Inst]:
    """The values that the first instructions of the entry compute for the later ones."""
    prefix = dict.fromkeys(case.module.entry.instructions[:count])
    return [
        inst for inst in prefix if inst.operands and is_plain_array(inst) and not prefix.keys() >= inst.users.keys()
    ]


def loop_control(module: Module) -> set[Inst]:
    """The instructions inside loops on which their ends depend. To cut one would mostly make a loop endless."""
    dataflow, loops = Dataflow(callers_of(module)), [each for each in module.instructions() if each.opcode == "while"]
    inside = set(callees_first(callee for loop in loops for callee in loop.called))
    tests = [Part(loop.attrs.condition.root) for loop in loops]
    upstream = dataflow.upstream(tests, lambda inst: inst.parent in inside)
    return {part.inst for part, _ in upstream if part.inst.parent in inside}


def with_values_given(case: Case, chosen: Sequence[Inst], values: Values, as_parameters: bool) -> Case:
    """With the values of instructions, operands first, as constants or, in the entry, as parameters."""
    draft, gone = Draft(case), set[Inst]()
    for inst in reversed(chosen):
        copy = draft.copies[inst]
        if inst is not inst.parent.root and inst.users and gone.issuperset(inst.users):
            gone.add(inst)
        elif not inst.users and inst is not inst.parent.root:
            draft.edit.erase(copy)
            gone.add(inst)
        elif is_plain_array(inst) and inst is not case.module.entry.root:
            if as_parameters and inst.parent is case.module.entry:
                draft.as_parameter(copy, values.of(inst))
            else:
                _as_constant(draft, copy, values.of(inst))
            gone.add(inst)
    return draft.finish()


def with_arguments_as_constants(case: Case, parameters: Sequence[Inst]) -> Case:
    draft = Draft(case)
    own = [draft.copies[each] for each in parameters]
    for parameter in own:
        _as_constant(draft, parameter, draft.columns[parameter])
    draft.edit.remove_parameters(own)
    return draft.finish()


def _as_constant(draft: Draft, inst: Inst, column: Column) -> None:
    value = one_array(column[0])
    draft.as_constant(inst, value if value.size <= LARGEST_CONSTANT else value.reshape(-1)[:1])


def without_parameters(case: Case, unused: Sequence[Inst]) -> Case:
    draft = Draft(case)
    draft.edit.remove_parameters([draft.copies[each] for each in unused])
    return draft.finish()


def stand_ins(inst: Inst) -> list[Inst]:
    """The values of the same shape from which an instruction is computed, by at most two steps."""
    if inst.opcode == "get-tuple-element" and inst.operands[0].opcode == "tuple":
        return [inst.operands[0].operands[inst.attrs.index]]
    near = [*inst.operands, *(each for operand in inst.operands for each in operand.operands)]
    return [each for each in dict.fromkeys(near) if compatible(each.shape, inst.shape)][:3]


def bypassed(case: Case, pairs: Sequence[tuple[Inst, Inst]]) -> Case:
    """With the second of each pair in place of the first."""
    draft = Draft(case)
    for old, new in pairs:
        draft.edit.replace(old, new)
    return draft.finish()


def opened(case: Case, callers: Sequence[Inst], branch: int = 0) -> Case:
    """With calls and fusions inlined, one pass through its body for a loop, and one branch for a conditional."""
    draft = Draft(case)
    # Callers go before those in their callees, as an edited computation is out of order until the edit is finished.
    for caller in (draft.copies[each] for each in reversed(callers)):
        if caller.opcode == "conditional":
            index = min(branch, len(caller.attrs.branches) - 1)
            callee, operands = caller.attrs.branches[index], [caller.operands[index + 1]]
        else:
            callee, operands = (
                caller.attrs.body if caller.opcode == "while" else caller.called[0],
                list(caller.operands),
            )
        draft.edit.replace(caller, walk_inlined(callee, operands, _copier(draft, caller), lambda inst: None))
    return draft.finish()


def _copier(draft: Draft, caller: Inst) -> Callable[[Inst, list[Inst]], Inst]:
    def copy(inst: Inst, operands: list[Inst]) -> Inst:
        if inst.opcode == "get-tuple-element" and operands[0].opcode == "tuple":
            element: Inst = operands[0].operands[inst.attrs.index]
            return element
        return draft.edit.copy(inst, *operands, origin=caller)

    return copy


def inner_computations(module: Module) -> list[Computation]:
    """Those that work on whole arrays, and so could be a module's entry."""
    callers = (inst for inst in module.instructions() if Trait.RUNS_CALLEE in inst.op.traits)
    return list(dict.fromkeys(callee for inst in callers for callee in inst.called))


def as_entry(case: Case, computation: Computation, columns: Sequence[Column]) -> Case:
    """One computation alone. A tuple parameter gives way to a parameter for each of its arrays that is read."""
    whole = case.module
    module = Module(whole.name, callees_first([computation]), computation, whole.header, whole.stack_frames)
    draft = Draft(Case(module, columns))
    entry = draft.module.entry
    for inst in entry.instructions:
        source = inst.operands[0] if inst.opcode == "get-tuple-element" else None
        if source in draft.columns and source:
            draft.as_parameter(inst, [parts_of(value)[inst.attrs.index] for value in draft.columns[source]])
    draft.edit.remove_parameters([each for each in entry.parameters if not each.users and each is not entry.root])
    return draft.finish()


def without_annotations(case: Case, kinds: Sequence[str]) -> Case:
    """`kinds` are fields that any instruction may have, "control" for control edges, and "devices" for their counts."""
    draft = Draft(case)
    module, fields = draft.module, set(kinds)
    for inst in module.instructions():
        kept = {name: getattr(inst.common, name) for name in inst.common.field_names if name not in fields}
        common = Common(**{name: each for name, each in kept.items() if each != getattr(NO_COMMON, name)})
        draft.edit.change(inst, common=common, after=() if "control" in fields else None)
    if "metadata" in fields:
        module.stack_frames = None
    if "devices" in fields:
        module.header = module.header.replace(replica_count=1, num_partitions=1)
    return draft.finish()
