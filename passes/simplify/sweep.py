"""Applying local rules to every instruction that they may safely touch, operands first."""

from collections.abc import Iterable, Sequence

from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import same_layouts
from hlotool.passes.analysis.calls import is_async_wrapper
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.simplify.rules import Rule, is_plain
from hlotool.passes.transform.inline import borders_manual_region


def open_computations(module: Module) -> list[Computation]:
    """Those on whole arrays, callees first.

    The form of a reducer or a comparator decides how an engine may regroup its work, so these stay as they are.
    So does the wrapper of an async op, which must hold just that op.
    """
    closed: list[Computation] = []
    for inst in module.instructions():
        if inst.op.call_fields and (Trait.RUNS_CALLEE not in inst.op.traits or is_async_wrapper(inst)):
            closed += inst.called
    behind = set(callees_first(closed))
    return [each for each in module.computations if each not in behind]


def sweep(edit: Rewriter, computations: Iterable[Computation], rules: Sequence[Rule]) -> None:
    """What the rules leave unused is removed when the edit is finished."""
    for computation in computations:
        instructions = computation.instructions
        markers = [inst for inst in instructions if is_marker(inst)]
        # GSPMD's regions lie amid the global program, and must not come to share an instruction with it.
        if any(inst.attrs.custom_call_target.startswith("SPMD") for inst in markers):
            continue
        stand_ins: dict[Inst, Inst] = {}  # each user changes once, however many of its operands do
        for inst in instructions:
            if not stand_ins.keys().isdisjoint(inst.operands):
                edit.change(inst, operands=[stand_ins.get(each, each) for each in inst.operands])
            if inst.op.name == "parameter" or not is_plain(inst) or (markers and _is_at_a_border(inst)):
                continue
            if stand_in := _stand_in(inst, rules):
                stand_ins[inst] = stand_in
        if computation.root in stand_ins:
            edit.set_root(stand_ins[computation.root])


def _is_at_a_border(inst: Inst) -> bool:
    return any(map(borders_manual_region, (inst, *inst.operands, *inst.users)))


def _stand_in(inst: Inst, rules: Sequence[Rule]) -> Inst | None:
    for rule in rules:
        found = rule(inst)
        if found is not None and found is not inst and same_layouts([found.shape], [inst.shape]):
            return found
    return None
