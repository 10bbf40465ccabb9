"""`hlotool.dry_run`."""

import numpy as np

from hlotool.interp.base.engine import Trace
from hlotool.interp.devices.dry.findings import Findings
from hlotool.interp.devices.dry.flow import Flow
from hlotool.interp.devices.dry.plans import Plans
from hlotool.interp.devices.dry.report import DryRun
from hlotool.interp.devices.dry.walk import Walk
from hlotool.ir.errors import Diagnostic, HloError, Note
from hlotool.ir.graph import Module
from hlotool.ir.ops import is_stop
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.placing.lineup import Lineup, Programs, line_up
from hlotool.passes.placing.placement import Placement, device_instructions

_FAULTS_OF_MEETINGS = ("deadlock", "collective-mismatch", "send-recv")


def dry_run(
    module_or_modules: Module | Programs | Lineup,
    replicas: int | None = None,
    partitions: int | None = None,
    *,
    timeout: float | None = None,
    trace: Trace | None = None,
) -> DryRun:
    """Make every meeting of a run, without its data, and report the traffic.

    A list has an entry for each device: a module, or a list of the graphs that it runs in order. Raises HloError as a
    run would, if the fault does not depend on data. One that does is among the report's warnings.
    """
    lineup, findings = line_up(module_or_modules, replicas, partitions), Findings(timeout, trace)
    placements = {each.module: each for program in lineup.programs for each in program}
    plans = {module: Plans(placement) for module, placement in placements.items()}
    walk, possible = Walk(lineup, Flow(findings)), []
    try:
        with np.errstate(all="ignore"):
            walk.to_end([[plans[each.module] for each in program] for program in lineup.programs])
    except HloError as error:
        if error.status != HloError.status:
            raise
        if error.diagnostics[0].rule in _FAULTS_OF_MEETINGS:
            error = walk.account.explained(error)
        if not findings.is_in_doubt:
            raise error from None
        first = error.diagnostics[0]
        message = f"on one of the paths that data may take: {first.message}"
        possible.append(first.replace(message=message, severity="warning"))
    decisions = list(findings.decisions.values())
    doubts = [
        Diagnostic(each.sentence, each.inst.span, "data-decides", "warning", (each.collective,))
        for each in decisions
        if not each.agrees
    ]
    warnings = [*walk.account.warnings, *doubts, *possible]
    if (parting := lineup.parting) and parting.in_sequence:
        notes: tuple[Note, ...] = tuple(parting.notes)
        warnings.append(Diagnostic(parting.headline, parting.factions[-1].span, "ranks-part", "warning", notes))
    grids = [lineup.grid, *(region.placement.grid for each in placements.values() for region in each.regions)]
    grid = max(grids, key=lambda each: each.size)
    is_open = any(each.inst.opcode == "while" for each in decisions)
    loops_end = not is_open and not any(each.has_unseen_loops for each in plans.values())
    unseen = None if findings.is_in_doubt else next(filter(None, map(_unseen_in, placements.values())), None)
    is_proved = not findings.is_in_doubt and not unseen
    return DryRun(grid, is_proved, loops_end, findings.traffic(), decisions, warnings, parting, unseen)


def _unseen_in(placement: Placement) -> str | None:
    """Why a module's collectives cannot all be checked."""
    source = placement.source
    if _awaits_partitioning(source):
        return f"{source.name} is not partitioned yet, so XLA will add collectives; give its stage after optimisation"
    # What follows a dynamic shape is dynamic too, whatever its own shape says.
    is_dynamic, dataflow = any(inst.is_dynamic for inst in source.instructions()), Dataflow(callers_of(source))
    for inst in filter(is_stop, source.instructions()):
        if is_dynamic and any(part.inst.is_dynamic for part, _ in dataflow.upstream(map(Part, inst.operands))):
            return f"the sizes at %{inst.name} may be dynamic, so the devices may differ in them"
    return None


def _awaits_partitioning(module: Module) -> bool:
    if module.header.is_scheduled:
        return False
    special = device_instructions(module)
    if any(map(is_marker, special)):
        return True
    is_sharded = any(inst.common.sharding and inst.common.sharding.kind == "tiled" for inst in module.instructions())
    has_channels = any(
        inst.opcode == "partition-id" or getattr(inst.attrs, "channel_id", None) is not None for inst in special
    )
    return (module.header.num_partitions > 1 or is_sharded) and not has_channels
