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
from hlotool.passes.placing.lineup import Lineup, Programs, line_up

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
    return DryRun(grid, not findings.is_in_doubt, loops_end, findings.traffic(), decisions, warnings, parting)
