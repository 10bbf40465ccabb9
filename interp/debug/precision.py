"""Where a module loses precision: each of its values, held against that of its shadow in f64."""

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.difference import absolute_errors
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, Value, flatten
from hlotool.interp.debug.outputs import magnitudes
from hlotool.interp.debug.shadow import is_inexact, shadow_of, with_time_limit
from hlotool.interp.debug.sources import source_facts
from hlotool.interp.debug.watch import PLUMBING, Event, Name, Room, name_of, watch
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with

_RANKED = 10
_SUMS = ("add", "subtract", "reduce", "dot")
_NOISE_OF_F64 = 1e-14
_EXACT = PLUMBING | opcodes_with(Trait.REARRANGES) | {"constant", "broadcast"}


class Loss(NamedTuple):
    """Errors are relative, in the root mean square, and at most 1. The last two are those of its worst visit."""

    source: dict[str, Any]  # the instruction, and where it comes from
    added_error: float  # over that of its operands, in all its visits
    error: float
    operand_error: float

    @property
    def instruction(self) -> str:
        return str(self.source["instruction"])

    def to_json(self) -> dict[str, Any]:
        errors = {"added_error": self.added_error, "error": self.error, "operand_error": self.operand_error}
        return self.source | errors


class Precision(NamedTuple):
    exact: list[Outcome]
    rounded: list[Outcome]
    losses: list[Loss]  # the largest first
    is_complete: bool


class _Tally:
    """One instruction on one device."""

    def __init__(self, event: Event) -> None:
        self.event = event._replace(operands=(), value=None)
        self.growth = self.error = self.operand_error = 0.0

    def add(self, error: float, operand_error: float) -> None:
        self.growth += error - operand_error
        if error > self.error:
            self.error, self.operand_error = error, operand_error

    @property
    def added_error(self) -> float:
        """Errors add up over visits only where one visit's result feeds the next, and then its own error shows that."""
        return min(self.growth, self.error)


def measure_precision(job: Job) -> Precision:
    exact_values: dict[tuple[Name, int, int, int], tuple[Value, Sequence[Value]]] = {}
    tallies: dict[tuple[Name, int, int], _Tally] = {}
    room = Room()

    def record(event: Event) -> None:
        if event.inst.opcode not in _EXACT and room.take(event.value):
            exact_values[name_of(event.inst), event.replica, event.partition, event.visit] = event.value, event.operands

    def compare(event: Event) -> None:
        key = name_of(event.inst), event.replica, event.partition
        known = exact_values.pop((*key, event.visit), None)
        if known and not (event.inst.opcode in _SUMS and _is_zero_in_truth(*known)):
            if key not in tallies:
                tallies[key] = _Tally(event)
            tallies[key].add(_error(event.value, known[0]), _error(tuple(event.operands), tuple(known[1])))

    start, rounded = time.monotonic(), job.run(Program(job.placement, "numpy"))
    limited = with_time_limit(job, time.monotonic() - start)
    exact = watch(shadow_of(limited), record)
    watch(limited, compare)
    worst: dict[Name, _Tally] = {}
    for (name, _, _), tally in sorted(tallies.items(), key=lambda item: -item[1].added_error):
        if tally.added_error > 0:
            worst.setdefault(name, tally)
    losses = [_loss(job, tally) for tally in list(worst.values())[:_RANKED]]
    return Precision(exact, rounded, losses, room.is_left)


def _loss(job: Job, tally: _Tally) -> Loss:
    inst = tally.event.inst
    source = {
        "instruction": inst.name,
        "opcode": inst.opcode,
        "computation": inst.parent.name,
        "shape": str(inst.shape),
    }
    source |= source_facts(job.placement.source, tally.event)
    return Loss(source, tally.added_error, tally.error, tally.operand_error)


def _is_zero_in_truth(result: Value, operands: Sequence[Value]) -> bool:
    """Such as the sum of centred values. Any rounding is a huge share of that, but says nothing about the program."""
    largest = [
        max((magnitudes(leaf).max(initial=0.0) for leaf in flatten(each)), default=0.0) for each in (result, *operands)
    ]
    return bool(largest[0] < _NOISE_OF_F64 * min(each or np.inf for each in largest[1:]) < np.inf)


def _error(rounded: Value, exact: Value) -> float:
    pairs = zip(flatten(rounded), flatten(exact), strict=True)
    return max((_array_error(*pair) for pair in pairs if pair[0] is not None and pair[0].size), default=0.0)


def _array_error(rounded: Array, exact: Array) -> float:
    if rounded.shape != exact.shape:
        return 1.0
    errors = absolute_errors(rounded, exact)
    if not is_inexact(rounded):  # such as a comparison that falls the other way
        return float(np.mean(errors > 0))
    largest = float(errors.max())
    if largest in (0, np.inf):
        return min(largest, 1.0)
    with np.errstate(all="ignore"):  # scaled, so that the squares stay in range
        ratio = np.linalg.norm(errors.reshape(-1) / largest) / np.linalg.norm(magnitudes(exact) / largest)
    return min(float(ratio), 1.0)
