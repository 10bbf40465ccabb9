"""Steps the cohorts of a grid through their programs, and answers their meetings through a `Rendezvous`."""

from collections.abc import Sequence

import numpy as np

from hlotool.interp.base.values import Value, parts_of
from hlotool.interp.devices.collectives import Contributions
from hlotool.interp.devices.dry.cohorts import Cohort, joined
from hlotool.interp.devices.dry.deduction import tickets_of
from hlotool.interp.devices.dry.facts import Fact, Facts, Same, Unknown, is_known, leaves, value_on
from hlotool.interp.devices.dry.findings import Findings, operand_bytes
from hlotool.interp.devices.dry.flow import Flow, Halt
from hlotool.interp.devices.dry.plans import Plans
from hlotool.interp.devices.dry.report import Decision
from hlotool.interp.devices.regions import split
from hlotool.ir.errors import HloError, Note
from hlotool.ir.tree import nested
from hlotool.passes.placing.lineup import Lineup
from hlotool.passes.placing.rendezvous import Rendezvous
from hlotool.passes.spmd.meetings import Stop
from hlotool.passes.spmd.regions import SHARD_MAP
from hlotool.passes.spmd.tilings import Tiling
from hlotool.passes.spmd.transfers import TRANSFERS


class Walk:
    """One dry run on one grid. A manual region's is part of another, and stands for `times` visits of that."""

    def __init__(self, lineup: Lineup, flow: Flow, times: int = 1, is_trial: bool = False) -> None:
        self.account = Rendezvous(lineup)
        self._lineup, self._flow, self._times, self._is_trial = lineup, flow, times, is_trial
        self._findings: Findings = flow.findings
        self._ready: list[Cohort] = []
        self._paused: list[Cohort] = []
        self._cohort_of: dict[int, Cohort] = {}  # of a device that waits, or of the first device of a stop
        self._served: dict[Cohort, list[int]] = {}  # the devices that may go on after this round
        self._results: dict[int, Value] = {}  # of those devices, where they are known and needed
        self._current: Cohort | None = None

    def to_end(self, programs: Sequence[Sequence[Plans]], arguments: Sequence[Fact] = ()) -> None:
        """Raises HloError as a run would. The findings then say whether that is certain."""
        for number, (graphs, devices) in enumerate(zip(programs, self._lineup.devices_of, strict=True)):
            if graphs:
                self._ready.append(Cohort(np.array(devices), number, 0, graphs[0], []))
                self._flow.begin(self._ready[-1], arguments)
        try:
            while self._ready or self._paused:
                if not self._ready:
                    self._ready, self._paused = joined(self._paused), []
                    for cohort in self._ready:
                        cohort.has_paused = True
                while self._ready:
                    self._advance(self._ready.pop(), programs)
                self._answer()
            self.account.check_end()
        except HloError:
            under_way = [*self._ready, *self._paused, *self._cohort_of.values(), *filter(None, [self._current])]
            self._findings.is_in_doubt |= any(cohort.trials for cohort in under_way)
            raise

    def _advance(self, cohort: Cohort, programs: Sequence[Sequence[Plans]]) -> None:
        """Step a cohort until it must wait for others."""
        self._current = cohort
        while True:
            halt = self._flow.run(cohort, self._ready, self.account)
            if halt is Halt.PAUSE:
                return self._paused.append(cohort)
            if halt is Halt.END:
                if cohort.graph + 1 == len(programs[cohort.program]):
                    return None
                cohort.graph += 1
                cohort.plans = programs[cohort.program][cohort.graph]
                self.account.graphs.update(dict.fromkeys(cohort.devices.tolist(), cohort.graph))
                self._flow.begin(cohort, ())
            elif not self._stop(cohort):
                return None

    def _stop(self, cohort: Cohort) -> bool:
        """Bring a cohort to its collective or transfer. Returns whether that is over already."""
        inst = cohort.step.inst
        self._findings.work += 1
        self._findings.check_limits(inst)
        if inst.op is SHARD_MAP:
            self._visit_region(cohort)
        elif inst.opcode in ("send", "recv"):
            self._start_transfer(cohort)
        elif inst.opcode in TRANSFERS:
            self._await_transfer(cohort)
            return False
        elif cohort.is_everyone:
            self._meet_everyone(cohort)
        else:
            self._arrive(cohort)
            return False
        return True

    def _count(self, cohort: Cohort, groups: Sequence[tuple[int, ...]] | None) -> None:
        inst, times = cohort.step.inst, self._times * cohort.frames[-1].times
        self._findings.count(inst, cohort.plans, groups, times, self._is_trial or bool(cohort.trials))
        if trace := self._findings.trace:
            grid, label = self._lineup.grid, self.account.label(inst, int(cohort.devices[0]))
            for group in cohort.plans.site(inst).groups if groups is None else groups:
                text = f"each from {grid.names(group, in_full=True)}"
                if inst.opcode == "send":
                    text = f"from {grid.names(group[:1])} to {grid.names(group[1:])}"
                trace(f"{label}: {operand_bytes(inst):,} bytes {text}" + (f", {times:,} times" if times > 1 else ""))

    def _meet_everyone(self, cohort: Cohort) -> None:
        site = cohort.plans.site(cohort.step.inst)
        self.account.arrive_together(site, cohort.frames[-1].times)
        self._count(cohort, None)
        if cohort.step.is_needed:
            for number, group in enumerate(site.groups):
                self._compute([Stop(site, number, group)], [cohort])
        self._give_result(cohort)

    def _arrive(self, cohort: Cohort) -> None:
        site = cohort.plans.site(cohort.step.inst)
        by_group: dict[int | None, list[int]] = {}
        for device in cohort.devices.tolist():
            seat = site.positions.get(device)
            by_group.setdefault(seat[0] if seat else None, []).append(device)
        self._findings.work += len(by_group) + len(cohort.devices) // 32
        for group, devices in by_group.items():
            if group is None:
                self._served.setdefault(cohort, []).extend(devices)
                continue
            self._cohort_of[devices[0]] = cohort
            if stops := self.account.arrive(Stop(site, group, tuple(devices))):
                self._meet(stops)

    def _meet(self, stops: list[Stop]) -> None:
        cohorts = [self._cohort_of.pop(stop.devices[0]) for stop in stops]
        for stop, cohort in zip(stops, cohorts, strict=True):
            self._served.setdefault(cohort, []).extend(stop.devices)
            if stop.members[0] in stop.devices:
                self._count(cohort, [stop.members])
        if len(cohorts) > 1 and len({cohort.trials for cohort in cohorts}) > 1:
            self._findings.is_in_doubt = True  # had one taken another way, the other would have met someone else
        if any(cohort.step.is_needed for cohort in cohorts):
            self._compute(stops, cohorts)

    def _compute(self, stops: list[Stop], cohorts: list[Cohort]) -> None:
        """Do a meeting for real, if it is small and all that goes into it is known."""
        inst, plans = cohorts[0].step.inst, cohorts[0].plans
        operands = [tuple(cohort.operands()) for cohort in cohorts]
        if self._findings.is_in_doubt or not is_known(operands) or not plans.is_small(inst, differs=True):
            return
        given: list[Contributions] = [
            {device: parts_of(value_on(facts, device)) for device in stop.devices}
            for stop, facts in zip(stops, operands, strict=True)
        ]
        everyone = {device: values for part in given for device, values in part.items()}
        self._findings.work += len(everyone)
        share = plans.site(inst).combine({device: everyone[device] for device in stops[0].members})
        for cohort, own in zip(cohorts, given, strict=True):
            self._results.update(cohort.plans.site(cohort.step.inst).results(share, own))

    def _give_result(self, cohort: Cohort) -> None:
        inst, _, is_needed = cohort.step
        facts, operands = cohort.plans.facts, cohort.operands() if is_needed else ()
        devices = cohort.devices.tolist() if is_needed or self._results else []
        values = [self._results.pop(device, None) for device in devices]
        if not is_needed or inst.opcode in TRANSFERS:
            return cohort.give(facts.anything)
        site = cohort.plans.site(inst)
        if is_known(operands) and cohort.plans.is_small(inst, differs=True):
            for at, device in enumerate(devices):
                if device not in site.positions:
                    values[at] = site.alone([value_on(each, device) for each in operands])
        if any(value is None for value in values):
            return cohort.give(self._flow.deducer(cohort).after_meeting(inst, operands, cohort.devices))
        return cohort.give(facts.collected(values, np.arange(len(values)), cohort.devices))

    def _answer(self) -> None:
        """End a round: the devices whose wait is over become ready, together where they stand together."""
        if self._cohort_of:
            for device, _ in self.account.mail.ended():
                self._served.setdefault(self._cohort_of.pop(device), []).append(device)
        served, self._served = self._served, {}
        self._ready = joined([cohort.part(np.array(sorted(devices))) for cohort, devices in served.items()])
        for cohort in self._ready:
            self._give_result(cohort)

    def _start_transfer(self, cohort: Cohort) -> None:
        inst, facts = cohort.step.inst, cohort.plans.facts
        started = [self.account.mail.start(inst, device) for device in cohort.devices.tolist()]
        self._findings.work += len(started)
        if inst.opcode == "send":
            self._count(cohort, [message[:2] for _, message in started if message])
        tickets = np.zeros(facts.count, np.uint32)
        tickets[cohort.devices] = [ticket for ticket, _ in started]
        cohort.give((facts.anything, facts.each(tickets, cohort.devices), Unknown(None)))

    def _await_transfer(self, cohort: Cohort) -> None:
        inst, devices = cohort.step.inst, cohort.devices.tolist()
        tickets = tickets_of(cohort.operands()[0], cohort.devices)
        if tickets is None and not inst.attrs.is_host_transfer:
            label = self.account.label(inst, devices[0])
            question = f"data decides which transfer {label} ends"
            self._findings.decide(Decision(inst, question, Note(label, inst.span), "it is taken to be over"))
        for at, device in enumerate(devices):
            self._cohort_of[device] = cohort
            self.account.mail.wait(inst, device, 0 if tickets is None else int(tickets[at]))

    def _visit_region(self, cohort: Cohort) -> None:
        inst, operands = cohort.step.inst, cohort.operands()
        region, plans = cohort.plans.placement.regions[inst.attrs.region], cohort.plans.regions[inst.attrs.region]
        wholes = [
            leaf
            for operand, fact in zip(inst.operands, operands, strict=True)
            for leaf in _spelled_out(fact, len(list(operand.shape.leaves())))
        ]
        tiles = [_tiles(whole, tiling, plans.facts) for whole, tiling in zip(wholes, region.inputs, strict=True)]
        remaining = iter(tiles)
        arguments: list[Fact] = [nested(shape, remaining) for shape in plans.module.entry.signature.parameters]
        times, is_trial = self._times * cohort.frames[-1].times, self._is_trial or bool(cohort.trials)
        Walk(Lineup.of(region.placement), self._flow, times, is_trial).to_end([[plans]], arguments)
        cohort.give(Unknown(None))


def _spelled_out(fact: Fact, count: int) -> list[Fact]:
    """A fact for each of a value's `count` leaves, in a global program."""
    found: list[Fact] = list(leaves([fact]))
    return found if len(found) == count else [Unknown(None) for _ in range(count)]


def _tiles(whole: Fact, tiling: Tiling, facts: Facts) -> Fact:
    """What the devices of a region have of one array of the global program."""
    if isinstance(whole, Same) and facts.fits(tiling.tile.size, differs=True):
        return facts.collected(split(whole.array, tiling, facts.count), facts.everyone, facts.everyone)
    classes = np.zeros(facts.count, np.intp)
    for number, group in enumerate(tiling.groups):
        classes[list(group)] = np.arange(len(group)) + number % tiling.parts * len(group)
    return Unknown(classes)
