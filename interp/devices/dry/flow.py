"""Takes a cohort through calls, branches and loops, up to its next collective."""

from collections.abc import Sequence
from enum import Enum, auto

from hlotool.interp.devices.dry.cohorts import Activation, Cohort, Role
from hlotool.interp.devices.dry.deduction import Deducer
from hlotool.interp.devices.dry.facts import Devices, Each, Fact, Same
from hlotool.interp.devices.dry.findings import Findings
from hlotool.interp.devices.dry.plans import Plans
from hlotool.interp.devices.dry.report import Decision
from hlotool.ir.errors import Note, UnsupportedError
from hlotool.ir.graph import Inst
from hlotool.ir.ops import is_stop
from hlotool.passes.analysis.calls import plain_callee
from hlotool.passes.placing.rendezvous import Rendezvous
from hlotool.passes.spmd.agreement import disagreeing_pair
from hlotool.passes.spmd.regions import SHARD_MAP
from hlotool.passes.spmd.transfers import TRANSFERS

# A loop is followed trip by trip until it, or the whole run, is past these. The rest is treated as if data decided it.
MOST_TRIPS = 50_000
_MOST_WORK = 2_000_000


class Halt(Enum):
    MEETING = auto()  # the cohort's step is a collective or a transfer
    PAUSE = auto()  # it would do better together with the devices that are behind it
    END = auto()  # of its graph


class Flow:
    def __init__(self, findings: Findings) -> None:
        self.findings = findings
        self._deducers: dict[Plans, Deducer] = {}

    def deducer(self, cohort: Cohort) -> Deducer:
        if cohort.plans not in self._deducers:
            self._deducers[cohort.plans] = Deducer(cohort.plans)
        return self._deducers[cohort.plans]

    def begin(self, cohort: Cohort, arguments: Sequence[Fact]) -> None:
        """Start a graph. Without arguments, each device may have any."""
        cohort.enter(cohort.plans.module.entry, arguments, Role.ENTRY)

    def run(self, cohort: Cohort, parted: list[Cohort], account: Rendezvous) -> Halt:
        """Devices that take another way than the cohort's are appended to `parted`."""
        stepper = _Stepper(cohort, parted, account, self.deducer(cohort), self.findings)
        before = stepper.deducer.work
        try:
            return stepper.run()
        finally:
            self.findings.work += stepper.deducer.work - before


class _Stepper:
    def __init__(
        self, cohort: Cohort, parted: list[Cohort], account: Rendezvous, deducer: Deducer, findings: Findings
    ) -> None:
        self.cohort, self.parted, self.account, self.deducer, self.findings = cohort, parted, account, deducer, findings
        self.plans, self.facts = cohort.plans, cohort.plans.facts

    def run(self) -> Halt:
        cohort = self.cohort
        while cohort.frames:
            frame = cohort.frames[-1]
            if frame.position == len(frame.steps):
                halt = self._leave(frame)
            else:
                inst, meets, _ = frame.steps[frame.position]
                if not meets:
                    cohort.give(self.deducer.result(inst, cohort.operands(), cohort.devices))
                    continue
                halt = Halt.MEETING if is_stop(inst) else self._enter(inst, cohort.operands())
            if halt:
                return halt
        return Halt.END

    def _pauses(self) -> bool:
        """Whether to wait first for the other devices: only those that are stepped together can be seen to agree."""
        has_paused, self.cohort.has_paused = self.cohort.has_paused, False
        return not has_paused and not self.cohort.is_everyone

    def _enter(self, inst: Inst, operands: list[Fact]) -> Halt | None:
        self.findings.check_limits(inst)
        if inst.opcode == "conditional":
            return self._branch(inst, operands)
        if inst.opcode in ("while", "scan"):
            return self._loop(inst, operands)
        callee = inst.attrs.calls if inst.opcode == "async-start" else plain_callee(inst)
        if callee is None:
            raise UnsupportedError(f"cannot follow the collectives inside {inst.opcode} %{inst.name}", inst.span)
        self.cohort.enter(callee, operands, Role.CALL)
        return None

    def _branch(self, inst: Inst, operands: list[Fact]) -> Halt | None:
        cohort, branches, (selector, *arguments) = self.cohort, inst.attrs.branches, operands
        if isinstance(selector, Same | Each):
            for index, devices in list(self.deducer.branches(selector, len(branches), cohort.devices)):
                self._part(devices).enter(branches[index], [arguments[index]], Role.CALL)
        elif self._pauses():
            return Halt.PAUSE
        else:
            self._decide(inst, "data decides which branch {} takes", selector)
            cohort.enter(branches[0], arguments[:1], Role.TRIED_BRANCH)
        return None

    def _part(self, devices: Devices) -> Cohort:
        part = self.cohort.part(devices)
        if part is not self.cohort:
            self.parted.append(part)
        return part

    def _loop(self, inst: Inst, operands: list[Fact]) -> Halt | None:
        cohort, repeats = self.cohort, self.plans.repeats(inst)
        body = inst.attrs.body if inst.opcode == "while" else inst.attrs.to_apply
        if repeats is not None and self._pauses():
            return Halt.PAUSE
        if repeats and cohort.is_everyone:
            cohort.enter(body, (), Role.REPEAT).times *= repeats
        elif inst.opcode == "while" and repeats != 0:
            cohort.enter(inst.attrs.condition, operands, Role.TEST, carried=operands[0])
        elif trips := self.plans.trips(inst):
            cohort.enter(body, (), Role.REPEAT, trips - 1)
        else:
            cohort.give(self.facts.anything)
        return None

    def _leave(self, frame: Activation) -> Halt | None:
        """Go on after the innermost computation has ended."""
        cohort, result = self.cohort, frame.values.get(frame.computation.root, self.facts.anything)
        if frame.role is Role.TEST:
            return self._after_test(frame, result)
        cohort.frames.pop()
        if frame.role is Role.ENTRY:
            return None
        inst = cohort.step.inst
        match frame.role:
            case Role.CALL if inst.opcode == "async-start":
                cohort.give(self.deducer.started(inst, cohort.operands(), result))
            case Role.CALL:
                cohort.give(result)
            case Role.BODY:
                self.findings.check_limits(inst)
                cohort.enter(inst.attrs.condition, [result], Role.TEST, frame.count + 1, result)
            case Role.REPEAT if frame.count:
                cohort.enter(frame.computation, (), Role.REPEAT, frame.count - 1)
            case Role.REPEAT:
                cohort.give(self.facts.anything)
            case Role.TRIED_BRANCH:
                self._after_tried_branch(inst, frame, result)
            case Role.TRIED_BODY:
                cohort.enter(inst.attrs.condition, [result], Role.TRIED_TEST, carried=frame.carried)
            case Role.TRIED_TEST:
                cohort.give(frame.carried)
        return None

    def _after_tried_branch(self, inst: Inst, frame: Activation, result: Fact) -> None:
        (selector, *arguments), index = self.cohort.operands(), frame.count + 1
        if frame.count:
            result = self.facts.either(frame.carried, result, selector)
        if index < len(arguments):
            self.cohort.enter(inst.attrs.branches[index], [arguments[index]], Role.TRIED_BRANCH, index, result)
        else:
            self.cohort.give(result)

    def _after_test(self, frame: Activation, test: Fact) -> Halt | None:
        cohort, state = self.cohort, frame.carried
        going_on, leaving = (
            self.deducer.split_by(test, cohort.devices) if isinstance(test, Same | Each) else (None, None)
        )
        is_known = going_on is not None or leaving is not None
        is_too_long = going_on is not None and (frame.count >= MOST_TRIPS or self.findings.work > _MOST_WORK)
        if (not is_known or is_too_long) and self._pauses():
            return Halt.PAUSE
        cohort.frames.pop()
        loop = cohort.step.inst
        if not is_known or is_too_long:
            always, test = self.deducer.whole_loop(loop, state, cohort.devices)
            question = "data decides how often {} runs"
            if is_too_long:
                question = (
                    f"{{}} was followed for {frame.count:,} trips, and is from there on treated as if data decided it"
                )
            self._decide(loop, question, test)
            cohort.enter(loop.attrs.body, [always], Role.TRIED_BODY, carried=self.facts.either(state, always, test))
            return None
        if leaving is not None:
            self._part(leaving).give(state)
        if going_on is not None:
            cohort.enter(loop.attrs.body, [state], Role.BODY, frame.count)
        return None

    def _decide(self, inst: Inst, question: str, decider: Fact) -> None:
        device, stops = int(self.cohort.devices[0]), self.plans.stops_in(inst)
        first = stops[0] if stops else inst  # it may hold only the done of a start outside
        inside = "a manual region" if first.op is SHARD_MAP else self.account.label(first, device)
        question = question.replace("{}", self.account.label(inst, device), 1)
        self.findings.decide(
            Decision(inst, question, Note(f"it holds {inside}", first.span), self._doubt(stops, decider))
        )
        # A send in one trip may be for a recv in any other, so one trip shows nothing of the rest.
        self.findings.is_in_doubt |= any(_is_between_devices(stop) for stop in stops)

    def _doubt(self, stops: list[Inst], decider: Fact) -> str | None:
        """Why the devices that meet at some of the stops may not decide alike, if they may not."""
        grid, classes = self.plans.grid, self.facts.classes_on([decider], self.cohort.devices)
        if min(classes) == max(classes):
            return None
        collectives = [stop for stop in stops if stop.opcode not in TRANSFERS]
        groups = [
            group
            for seating in dict.fromkeys(self.plans.site(each).seating for each in collectives)
            for group in seating.groups
        ]
        if any(map(_is_between_devices, stops)):
            groups.append(tuple(range(grid.size)))
        if pair := disagreeing_pair(groups, classes):
            return f"{grid.names(pair[:1])} and {grid.names(pair[1:])} are not sure to agree, and may then hang"
        return None


def _is_between_devices(inst: Inst) -> bool:
    return inst.opcode in TRANSFERS and not inst.attrs.is_host_transfer
