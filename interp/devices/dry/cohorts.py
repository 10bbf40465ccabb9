"""Devices that behave alike, stepped as one. A cohort splits where their paths part, and joins others that catch up."""

from collections.abc import Hashable, Iterable
from enum import Enum, auto

import numpy as np

from hlotool.interp.devices.dry.facts import Devices, Fact, Facts
from hlotool.interp.devices.dry.plans import PlannedInstruction, Plans
from hlotool.ir.graph import Computation, Inst


class Role(Enum):
    """Why a computation is being run, which decides what follows it."""

    ENTRY = auto()
    CALL = auto()  # also a branch that is known to be taken
    TEST = auto()  # of a loop; `carried` is its state, and `count` its trips so far
    BODY = auto()
    REPEAT = auto()  # a body that has `count` more trips to make, whatever it computes
    # Where data decides, each way is tried once. `carried` is the result, as far as it is known.
    TRIED_BRANCH = auto()  # `count` is its index
    TRIED_BODY = auto()
    TRIED_TEST = auto()


_TRIALS = (Role.TRIED_BRANCH, Role.TRIED_BODY, Role.TRIED_TEST)


class Activation:
    """One computation under way."""

    __slots__ = ("carried", "computation", "count", "position", "role", "steps", "times", "values")

    def __init__(
        self,
        computation: Computation,
        steps: list[PlannedInstruction],
        values: dict[Inst, Fact],
        role: Role,
        times: int,
    ) -> None:
        self.computation, self.steps, self.values, self.role = computation, steps, values, role
        self.times = times  # for how many real visits this one stands
        self.position = self.count = 0
        self.carried: Fact = ()

    def copy(self) -> "Activation":
        twin = Activation(self.computation, self.steps, dict(self.values), self.role, self.times)
        twin.position, twin.count, twin.carried = self.position, self.count, self.carried
        return twin

    @property
    def place(self) -> Hashable:
        count = 0 if self.role in (Role.TEST, Role.BODY) else self.count
        return self.computation, self.position, self.role, self.times, count


class Cohort:
    """Devices at one place of one program. With no frames, they are about to begin a graph."""

    def __init__(self, devices: Devices, program: int, graph: int, plans: Plans, frames: list[Activation]) -> None:
        self.devices, self.program, self.graph, self.plans, self.frames = devices, program, graph, plans, frames
        self.has_paused = False  # it has let the others catch up, and must now go on

    @property
    def is_everyone(self) -> bool:
        return len(self.devices) == self.plans.grid.size

    @property
    def step(self) -> PlannedInstruction:
        frame = self.frames[-1]
        return frame.steps[frame.position]

    @property
    def trials(self) -> tuple[Hashable, ...]:
        """The ways that it is trying out, each where data decides."""
        return tuple((frame.computation, frame.count) for frame in self.frames if frame.role in _TRIALS)

    def operands(self) -> list[Fact]:
        values, anything = self.frames[-1].values, self.plans.facts.anything
        return [values.get(operand, anything) for operand in self.step.inst.operands]

    def enter(
        self, callee: Computation, arguments: Iterable[Fact], role: Role, count: int = 0, carried: Fact = ()
    ) -> Activation:
        values = dict(zip(callee.parameters, arguments, strict=False))
        frame = Activation(callee, self.plans.steps(callee), values, role, self.frames[-1].times if self.frames else 1)
        frame.count, frame.carried = count, carried
        self.frames.append(frame)
        return frame

    def give(self, result: Fact) -> None:
        """End the current step."""
        frame = self.frames[-1]
        frame.values[frame.steps[frame.position].inst] = result
        frame.position += 1

    def part(self, devices: Devices) -> "Cohort":
        """Some of the devices as a cohort of their own, which this one then lacks. All of them are this one."""
        if len(devices) == len(self.devices):
            return self
        self.devices = np.setdiff1d(self.devices, devices, assume_unique=True)
        return Cohort(devices, self.program, self.graph, self.plans, [frame.copy() for frame in self.frames])

    def absorb(self, other: "Cohort", facts: Facts) -> None:
        """Take in a cohort that stands at the same place."""
        for mine, theirs in zip(self.frames, other.frames, strict=True):
            for inst, fact in mine.values.items():
                mine.values[inst] = facts.merged(fact, theirs.values.get(inst, facts.anything), other.devices)
            mine.carried = facts.merged(mine.carried, theirs.carried, other.devices)
            mine.count = max(mine.count, theirs.count)
        self.devices = np.union1d(self.devices, other.devices)


def joined(cohorts: list[Cohort]) -> list[Cohort]:
    """One cohort for all those that stand at one place."""
    if len(cohorts) < 2:
        return cohorts
    places: dict[Hashable, Cohort] = {}
    for cohort in cohorts:
        first = places.setdefault((cohort.program, cohort.graph, *(each.place for each in cohort.frames)), cohort)
        if first is not cohort:
            first.absorb(cohort, cohort.plans.facts)
    return list(places.values())
