"""How much of each asynchronous collective a schedule hides behind other kernels.

Each computation is played once on two clocks: one for the kernels, and one for the links, which serve one collective
at a time.
"""

import re
from collections.abc import Mapping, Set

from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.op import Trait
from hlotool.passes.analysis.calls import RUNS_KERNELS, kernel_computations
from hlotool.passes.analysis.trips import TripCounts

_MADE_SYNCHRONOUS = re.compile(r'"is_sync":\s*true')
_MOST_TRIPS = 10**9  # keeps the clocks of nested loops finite for as long as they mean anything


def hidden_shares(module: Module, seconds: Mapping[Inst, float], collectives: Set[Inst]) -> dict[Inst, float]:
    """From 0 to 1, given the seconds of one run of each kernel. One whose done is in another computation has none."""
    shares: dict[Inst, float] = {}
    lengths: dict[Computation, float] = {}
    trips = TripCounts(module)
    for computation in kernel_computations(module):
        now = links_free = 0.0
        running: dict[Inst, tuple[list[Inst], float, float]] = {}  # by start: its collectives, their length and end
        for inst in computation.instructions:
            length, inside = seconds.get(inst, 0.0), [inst]
            if inst.opcode in RUNS_KERNELS:
                count = trips.expected(inst) if inst.opcode == "while" else None
                length = sum(lengths[each] for each in inst.called) * (1 if count is None else min(count, _MOST_TRIPS))
                inside = inst.called[0].instructions if inst.opcode == "async-start" else []
            started = [each for each in inside if each in collectives]
            if started and Trait.START in inst.op.traits and not _MADE_SYNCHRONOUS.search(inst.common.backend_config):
                links_free = max(links_free, now) + length
                running[inst] = started, length, links_free
            elif Trait.DONE in inst.op.traits and inst.operands[0] in running:
                started, length, end = running.pop(inst.operands[0])
                waited = max(end - now, 0.0)
                shares.update(dict.fromkeys(started, 1 - waited / length if waited < length * (1 - 1e-9) else 0.0))
                now += waited
            else:
                now += length
        lengths[computation] = max(now, links_free)
    return shares
