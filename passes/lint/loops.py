"""Rules about work that a loop repeats without need."""

from collections.abc import Iterator

from hlotool.ir.graph import Computation, Inst
from hlotool.ir.op import Trait
from hlotool.ir.ops import has_own_side_effect
from hlotool.ir.tree import PASSING_ON, Tree, leaves, nested, passed_on
from hlotool.ir.wording import in_units
from hlotool.passes.analysis.dataflow import Part
from hlotool.passes.lint.finding import Waste, place_of
from hlotool.passes.lint.subject import Subject
from hlotool.passes.stats.collectives import Collective, Moved, Reason
from hlotool.passes.stats.flow import KEEPS_ELEMENTS, result_for

_LEAST_COPIED_BYTES = 1 << 18  # below this a copy takes less time than its launch
_BRANCH_ADVICE = "A `cond` cannot update an array in place: choose the update with `where`, and always write it."
_CARRY_ADVICE = (
    "Its old value is still needed while the new one is written: pass `unroll=2`, so that two buffers take turns, or "
    "read from it only after the update."
)
_ONLY_COPIES = frozenset(("parameter", "copy", "bitcast", "tuple"))


def collective_in_loop(subject: Subject) -> Iterator[Waste]:
    invariants: dict[Inst, dict[Inst, Tree[bool]]] = {}
    for collective in subject.stats.collectives:
        inst = collective.inst
        if not (loop := subject.loop_around.get(inst.parent)):
            continue
        if loop not in invariants:
            invariants[loop] = _invariants(subject, loop)
        for array in collective.arrays:
            name = array.argument.name if array.argument else str(array.sharded.whole or array.shape)
            event = f"{place_of(array.origin, collective.site)}: the {inst.op.plain} of {name} over {collective.over}"
            runs = f"{event} moves {in_units(array.bytes)} on {subject.trips_of(loop)}"
            operands = inst.operands if len(collective.arrays) == 1 else [inst.operands[array.operand]]
            if all(all(leaves(invariants[loop].get(each, False))) for each in operands):
                problem = f"{runs}, although the array never changes"
                advice = "If it fits in memory, reshard it once before the loop, with `with_sharding_constraint`."
            elif array.reason is Reason.SUMS and _is_only_accumulated(subject, collective, array, loop):
                problem = f"{runs}, although the results are only added up"
                advice = "Add up each device's part in the loop and reduce once after it, as `shard_map` allows."
            elif _is_only_indexed(subject, collective, array):
                problem = f"{runs}, although only a slice of it is read or written"
                advice = "Shard it along a dimension that the loop does not index."
            else:
                continue
            trips = subject.stats.loops.get(loop)
            seconds = subject.seconds(inst) * collective.share_of(array) * (1 - 1 / trips if trips else 1)
            size, argument = array.bytes * collective.runs, name if array.argument else None
            yield Waste(collective.site, array.origin, problem, advice, size, seconds, argument, group=(loop, advice))


def _invariants(subject: Subject, loop: Inst) -> dict[Inst, Tree[bool]]:
    """Which arrays are the same on each trip: of a loop's body, and of the computations that only it calls."""
    body, dataflow = loop.attrs.body, subject.flow.dataflow
    (state,) = body.parameters

    def is_kept(path: tuple[int, ...]) -> bool:
        found = dataflow.definitions(Part(body.root, path, (loop,)), lambda part: part.inst is state) or []
        return [(each.inst, each.path) for each in found] == [(state, path)]

    values: dict[Inst, Tree[bool]] = {}
    values[state] = nested(state.shape, (is_kept(path) for path, _ in state.shape.indexed_leaves()))
    pending: list[Computation] = [body]
    while pending:
        for inst in pending.pop().instructions:
            operands = [values[each] for each in inst.operands]
            if inst.opcode in PASSING_ON:
                values[inst] = passed_on(inst, operands)
            elif inst not in values:
                is_pure = Trait.COLLECTIVE in inst.op.traits or not has_own_side_effect(inst)
                is_pure = is_pure and inst.opcode != "parameter"
                values[inst] = is_pure and all(all(leaves(each)) for each in operands)
            for at, callee in enumerate(inst.called if inst.opcode in ("call", "async-start", "conditional") else ()):
                if len(subject.flow.callers[callee]) == 1 and inst.called.count(callee) == 1:
                    given = operands[at + 1 :] if inst.opcode == "conditional" else operands
                    values.update(zip(callee.parameters, given, strict=False))
                    pending.append(callee)
    return values


def _is_only_indexed(subject: Subject, collective: Collective, array: Moved) -> bool:
    """Whether all of a cache or a stack is moved for one of its rows. A cut by device is another rule's."""
    flow = subject.flow

    def takes_a_row(user: Inst | None, operand: int) -> bool:
        if not user or operand or user.opcode not in ("dynamic-slice", "dynamic-update-slice"):
            return False
        row = user if user.opcode == "dynamic-slice" else user.operands[1]
        offsets = (each for each in user.operands[1:] if each is not row)
        return row.shape.size * collective.members <= array.shape.size and not any(map(flow.differs_by_device, offsets))

    is_moved_whole = collective.inst.op.plain in ("all-gather", "all-to-all")
    result = result_for(collective.inst, array.operand)
    uses = flow.uses(result, KEEPS_ELEMENTS | {"concatenate"}) if is_moved_whole else None
    return bool(uses) and all(takes_a_row(each.user, each.operand) for each in uses or ())


def _is_only_accumulated(subject: Subject, collective: Collective, array: Moved, loop: Inst) -> bool:
    """Whether the sum is added to a part of the loop's state that nothing else in the loop reads."""
    flow, (state,) = subject.flow, loop.attrs.body.parameters
    uses = flow.uses(result_for(collective.inst, array.operand)) or []
    if collective.inst.op.plain != "all-reduce" or len(uses) != 1 or not uses[0].user or uses[0].user.opcode != "add":
        return False
    total = uses[0].user
    onward = flow.uses(Part(total)) or []
    if len(onward) != 1 or onward[0].user or flow.site(collective.inst).parent is not loop.attrs.body:
        return False
    readers = flow.uses(Part(state, onward[0].path), KEEPS_ELEMENTS) or []
    return [each.user for each in readers] == [total]


def copy_in_loop(subject: Subject) -> Iterator[Waste]:
    """Only XLA's own copies count, which it adds with the schedule, where a buffer cannot be updated in place."""
    for kernel in subject.stats.kernels if subject.module.header.is_scheduled else ():
        inst, loop = kernel.inst, subject.loop_around.get(kernel.inst.parent)
        copied = _copied(inst) if loop else []
        size = sum(each.shape.byte_size for each in copied)
        if not loop or size < _LEAST_COPIED_BYTES:
            continue
        largest = max(copied, key=lambda each: each.shape.byte_size)
        makers = subject.flow.dataflow.definitions(Part(largest)) or []
        names = [found.name for found in map(subject.program.argument_at, makers) if found]
        writers = [each.inst for each in makers if each.inst.operands and each.inst.parent in subject.loop_around]
        place = subject.origin(writers[0] if writers else inst)
        what = f"{largest.shape}, which starts as {names[0]}," if names else str(largest.shape)
        problem = f"{place_of(place, inst)}: {what} is copied on {subject.trips_of(loop)}"
        callers = (caller for each in (inst, *writers) for caller in subject.flow.callers[each.parent])
        advice = _BRANCH_ADVICE if any(each.opcode == "conditional" for each in callers) else _CARRY_ADVICE
        yield Waste(inst, place, problem, advice, size * kernel.runs, subject.seconds(inst), group=loop)


def _copied(kernel: Inst) -> list[Inst]:
    """The arrays that a kernel only duplicates. A copy into another layout is a transpose."""
    body = kernel.attrs.calls.instructions if kernel.opcode == "fusion" else [kernel]
    if kernel.opcode == "fusion" and not _ONLY_COPIES.issuperset(each.opcode for each in body):
        return []
    copies = [
        (each.operands[0], next(each.shape.leaves(), each.shape))
        for each in body
        if each.op.plain == "copy" and Trait.DONE not in each.op.traits
    ]
    return [old for old, new in copies if old.shape.with_default_layout() == new.with_default_layout()]
