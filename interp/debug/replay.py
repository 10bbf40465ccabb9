"""Finding a wrong instruction by running it a second way, on the operands that it really had."""

from collections.abc import Sequence

from hlotool.interp.base.engine import Device, result_of
from hlotool.interp.base.host import Host
from hlotool.interp.base.values import flatten
from hlotool.interp.debug.divergence import Distance, Divergence
from hlotool.interp.debug.shortcuts import Pace, Unbounded
from hlotool.interp.debug.tiles import Pair
from hlotool.interp.debug.watch import PLUMBING, Event, Stop, name_of, watch
from hlotool.interp.reference.evaluator import Evaluator
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.common import Common, Header
from hlotool.ir.effects import Transitive
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import DEVICE_IDS
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import compatible
from hlotool.passes.diff.partners import Change
from hlotool.passes.placing.placement import place
from hlotool.passes.spmd.transfers import TRANSFERS
from hlotool.passes.transform.extract import cut_out


def between_backends(job: Job, backend: str, distance: Distance) -> Divergence | None:
    """The first instruction that a backend gets wrong when it runs that one alone, on the reference's operands."""
    programs: dict[Inst, tuple[Program, list[int]]] = {}
    found: list[Divergence] = []

    def replay(event: Event) -> None:
        inst = event.inst
        # Later visits are thinned out to the powers of two, so that a long loop costs few replays.
        if event.visit & (event.visit - 1) or not _runs_alone(inst):
            return
        if inst not in programs:
            programs[inst] = _alone(job.placement.module, inst, backend)
        program, order = programs[inst]
        (result,) = program.run([[event.operands[at] for at in order]], [Host()])
        for got, expected in zip(flatten(result), flatten(event.value), strict=True):
            if got is not None and distance(got, expected) is not None:
                found.append(Divergence(event._replace(value=result), inst, expected, got, had_same_operands=True))
                raise Stop

    watch(job, replay, pace=Pace())
    return found[0] if found else None


def among_changes(job: Job, changes: Sequence[Change], distance: Distance) -> Divergence | None:
    """The first of the changed instructions of a job that gives another value than the one that it replaces would.

    Up to there both modules have the same values, so rounding cannot mislead. If there is one change alone, it is the
    answer however small its difference.
    """
    changed, evaluator = {name_of(each.after): each for each in changes}, Evaluator()
    found: dict[bool, Divergence] = {}  # by whether it is beyond the tolerance

    def replay(event: Event) -> None:
        if not (change := changed.get(name_of(event.inst))):
            return
        operands, device = (
            [event.operands[at] for at in change.operands],
            Device(event.replica, event.partition, Host()),
        )
        wanted = result_of(evaluator.evaluate_instruction(change.before, operands, device))
        for got, expected in zip(flatten(event.value), flatten(wanted), strict=True):
            if got is not None and Pair(got, expected).largest_error:
                is_large = distance(got, expected) is not None
                found.setdefault(is_large, Divergence(event, change.before, expected, got, had_same_operands=True))
                if is_large:
                    raise Stop

    pace = _Around([each.after for each in changes])
    watch(job, replay, pace=pace)
    if True not in found and pace.has_skipped_suspects:
        watch(job, replay, pace=_Around([each.after for each in changes], sees_all=True))
    return found.get(True) or (found.get(False) if len(changes) == 1 else None)


def can_replay(change: Change) -> bool:
    before, after = change.before, change.after
    is_alike = compatible(before.shape, after.shape) and before.opcode != "fusion"
    return is_alike and all(_runs_alone(each) or each.opcode == "custom-call" for each in (before, after))


class _Around(Pace):
    """Loops that hold none of the suspects go unseen. The others are thinned out, unless it `sees_all` of them."""

    def __init__(self, suspects: Sequence[Inst], sees_all: bool = False) -> None:
        names = set(map(name_of, suspects))
        self._holds_suspect, self._sees_all = Transitive(lambda inst: name_of(inst) in names), sees_all
        self.has_skipped_suspects = False

    def most(self, loop: Inst, iteration: int) -> int:
        if not self._holds_suspect(loop):
            return Unbounded().most(loop, iteration)
        self.has_skipped_suspects = True
        return 0 if self._sees_all else super().most(loop, iteration)


def _alone(module: Module, inst: Inst, backend: str) -> tuple[Program, list[int]]:
    """A program for one device, and which of the instruction's operands it takes."""
    part, inputs = cut_out(module, inst, 0)
    part.header = Header()
    edit = Rewriter(part, in_place=True)
    for each in edit.instructions():
        edit.change(each, common=Common(backend_config=each.common.backend_config))
    return Program(place(edit.finish(), 1, 1), backend), [inst.operands.index(each) for each in inputs]


def _runs_alone(inst: Inst) -> bool:
    if inst.opcode == "fusion":
        return all(
            each.opcode in ("parameter", "constant", "tuple") or _runs_alone(each)
            for each in inst.attrs.calls.instructions
        )
    needs_others = inst.op.traits & (Trait.COLLECTIVE | Trait.SIDE_EFFECT | Trait.ASYNC) or inst.opcode in TRANSFERS
    is_special = inst.opcode in ("constant", "custom-call", *DEVICE_IDS) or not inst.shape.is_static
    return not (needs_others or is_special or inst.opcode in PLUMBING)
