"""What a dry run notes on its way, in the whole program and in its manual regions."""

import time
from collections import Counter
from collections.abc import Iterable

from hlotool.interp.base.engine import Trace
from hlotool.interp.base.host import out_of_time
from hlotool.interp.devices.dry.plans import Plans
from hlotool.interp.devices.dry.report import Decision, Traffic
from hlotool.ir.errors import LimitError
from hlotool.ir.graph import Inst
from hlotool.ir.groups import Groups
from hlotool.passes.analysis.origin import source_line

_MOST_WORK = 5_000_000  # loops are summed up long before, so only calls that multiply come to this


class _Tally:
    def __init__(self, plans: Plans) -> None:
        self.plans = plans
        self.of_all = 0  # the meetings that every group made
        self.of_some: Counter[tuple[int, ...]] = Counter()
        self.data_decides = False


class Findings:
    def __init__(self, timeout: float | None, trace: Trace | None) -> None:
        self.trace = trace
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._tallies: dict[Inst, _Tally] = {}
        self.decisions: dict[Inst, Decision] = {}
        # Whether the devices might be elsewhere now, had data decided otherwise. What follows is then only a guess.
        self.is_in_doubt = False
        self.work = 0

    def check_limits(self, inst: Inst) -> None:
        if self.work > _MOST_WORK:
            raise LimitError(f"the dry run is past the limit of {_MOST_WORK:,} steps at %{inst.name}", inst.span)
        if self._deadline is not None and time.monotonic() > self._deadline:
            raise out_of_time(inst)

    def decide(self, decision: Decision) -> None:
        """Of several visits to one instruction, the one with a doubt counts."""
        known = self.decisions.get(decision.inst)
        if known is None or known.agrees:
            self.decisions[decision.inst] = decision
        self.is_in_doubt |= not decision.agrees

    def count(
        self, inst: Inst, plans: Plans, groups: Iterable[tuple[int, ...]] | None, times: int, data_decides: bool
    ) -> None:
        """Note the meetings of some groups, or with None of all."""
        if inst not in self._tallies:
            self._tallies[inst] = _Tally(plans)
        tally = self._tallies[inst]
        tally.data_decides |= data_decides
        if groups is None:
            tally.of_all += times
        for group in groups or ():
            tally.of_some[group] += times

    def traffic(self) -> list[Traffic]:
        """In the order of the first meetings."""
        rows = []
        for inst, tally in self._tallies.items():
            plans, groups = tally.plans, tally.plans.site(inst).groups if tally.of_all else ()
            by_count: dict[int, Groups] = {tally.of_all: groups}
            if tally.of_some:
                lists: dict[int, list[tuple[int, ...]]] = {}
                for group in groups or sorted(tally.of_some):
                    lists.setdefault(tally.of_all + tally.of_some[group], []).append(group)
                by_count = {count: tuple(alike) for count, alike in lists.items()}
            origin, size = source_line(plans.module, inst), operand_bytes(inst)
            rows += [
                Traffic(inst, origin, plans.grid, alike, count, size, tally.data_decides)
                for count, alike in by_count.items()
                if alike
            ]
        return rows


def operand_bytes(inst: Inst) -> int:
    return sum(operand.shape.byte_size for operand in inst.operands)
