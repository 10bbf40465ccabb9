"""How often a loop runs."""

import json
import operator
from collections import Counter
from functools import cached_property
from typing import NamedTuple

from hlotool.ir.attrs import While
from hlotool.ir.graph import Computation, Instruction, Module
from hlotool.ir.python_values import python_value
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.calls import RUNS_KERNELS, callers_of, kernel_callees_of, reached
from hlotool.passes.analysis.dataflow import Dataflow, Part

_TESTS = {direction: getattr(operator, direction.lower()) for direction in ("LT", "LE", "GT", "GE", "EQ", "NE")}
_MIRRORED = {"LT": "GT", "LE": "GE", "GT": "LT", "GE": "LE", "EQ": "EQ", "NE": "NE"}

Loop = Instruction[While]


class Induction(NamedTuple):
    """A loop runs while `counter direction bound` holds. The counter lies at `path` in the loop's state."""

    path: tuple[int, ...]
    element_type: ElementType
    start: int | None  # if it is a constant
    step: int
    direction: str
    bound: int

    @property
    def trips(self) -> int | None:
        """None if the start is not known, or the loop never ends, or only after the counter has wrapped around."""
        if self.start is None:
            return None
        test = _TESTS[self.direction]
        if not test(self.start, self.bound):
            return 0
        if self.step == 0:
            return None
        # The test can first fail on reaching the bound, or on the step past it.
        reaching = max((self.bound - self.start) // self.step, 0)
        least, greatest = self.element_type.limits
        for count in (reaching, reaching + 1):
            last = self.start + count * self.step
            if not test(last, self.bound):
                return count if least <= last <= greatest else None
        return None


class TripCounts:
    """For the loops of a verified module."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._inductions: dict[Loop, Induction | None] = {}

    def proved(self, loop: Loop) -> int | None:
        """The count that follows from the instructions, on which a rewrite may rely."""
        induction = self.induction(loop)
        return induction.trips if induction else None

    def expected(self, loop: Loop) -> int | None:
        """The proved count or else XLA's `known_trip_count`, which an edit may have left stale. For estimates."""
        proved = self.proved(loop)
        return _annotated(loop) if proved is None else proved

    def induction(self, loop: Loop) -> Induction | None:
        """The loop's counter, if it goes by a constant step to a constant bound."""
        if loop not in self._inductions:
            self._inductions[loop] = self._find_induction(loop)
        return self._inductions[loop]

    @cached_property
    def _dataflow(self) -> Dataflow:
        return Dataflow(callers_of(self._module))

    def _find_induction(self, loop: Loop) -> Induction | None:
        condition = loop.attrs.condition
        test = self._within(condition, Part(condition.root, (), (loop,)))
        if test is None or test.inst.opcode != "compare":
            return None
        lhs, rhs = _operands(test)
        written = test.inst.attrs.direction
        for counter, limit, direction in ((lhs, rhs, written), (rhs, lhs, _MIRRORED[written])):
            path = self._place_in_state(condition, counter)
            if path is None or (step := self._step(loop, path)) is None:
                continue
            start, bound = self._constant(Part(loop.operands[0], path)), self._constant(limit)
            if bound is not None:
                return Induction(path, counter.inst.shape.element_type, start, step, direction, bound)
        return None

    def _step(self, loop: Loop, path: tuple[int, ...]) -> int | None:
        body = loop.attrs.body
        update = self._within(body, Part(body.root, path, (loop,)))
        if update is None or update.inst.opcode not in ("add", "subtract"):
            return None
        lhs, rhs = _operands(update)
        if self._place_in_state(body, lhs) == path:
            amount = self._constant(rhs)
            return -amount if amount and update.inst.opcode == "subtract" else amount
        if update.inst.opcode == "add" and self._place_in_state(body, rhs) == path:
            return self._constant(lhs)
        return None

    def _within(self, computation: Computation, part: Part) -> Part | None:
        """The one definition of a value, searching no further back than the computation's parameter."""
        found = self._dataflow.definitions(part, lambda each: _is_parameter_of(computation, each))
        return found[0] if found and len(found) == 1 else None

    def _place_in_state(self, computation: Computation, part: Part) -> tuple[int, ...] | None:
        found = self._within(computation, part)
        return found.path if found and _is_parameter_of(computation, found) else None

    def _constant(self, part: Part) -> int | None:
        values = set(map(_integer, self._dataflow.definitions(part) or ()))
        return values.pop() if len(values) == 1 else None


def _is_parameter_of(computation: Computation, part: Part) -> bool:
    return part.inst.opcode == "parameter" and part.inst.parent is computation


def _operands(part: Part) -> list[Part]:
    return [Part(operand, (), part.calls) for operand in part.inst.operands]


def _integer(part: Part) -> int | None:
    if part.inst.opcode != "constant" or part.inst.attrs.literal.is_elided:
        return None
    literal = part.inst.attrs.literal
    for index in part.path:
        literal = literal.elements[index]
    return int(python_value(literal)) if literal.shape.is_scalar and literal.shape.element_type.is_integer else None


def _annotated(loop: Loop) -> int | None:
    try:
        # A proto's JSON leaves out a count of 0.
        count = int(json.loads(loop.common.backend_config)["known_trip_count"].get("n", 0))
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError):
        return None
    return count if count >= 0 else None


def run_counts(module: Module) -> dict[Computation, int]:
    """How often one run executes each computation of kernels. Every branch counts, and an uncounted loop once."""
    trip_counts, counts = TripCounts(module), Counter({module.entry: 1})
    for computation in reached(module, kernel_callees_of):
        for inst in computation.instructions:
            if inst.opcode == "while" and (trips := trip_counts.expected(inst)) is not None:
                counts[inst.attrs.condition] += counts[computation] * (trips + 1)
                counts[inst.attrs.body] += counts[computation] * trips
            elif inst.opcode in RUNS_KERNELS:
                for callee in inst.called:
                    counts[callee] += counts[computation]
    return dict(counts)
