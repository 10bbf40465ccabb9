"""The first instruction at which a backend parts ways with the reference engine."""

from hlotool.interp.base.host import Host
from hlotool.interp.base.values import flatten
from hlotool.interp.debug.divergence import Distance, Divergence
from hlotool.interp.debug.watch import PLUMBING, Event, Stop, watch
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.common import Common, Header
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import DEVICE_IDS
from hlotool.ir.rewriter import Rewriter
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

    watch(job, replay)
    return found[0] if found else None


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
