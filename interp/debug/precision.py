"""Where a module loses precision: each of its values, held against that of its shadow in f64."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.difference import absolute_errors
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, Value, flatten
from hlotool.interp.debug.nan_log import evaluate, meets_others
from hlotool.interp.debug.outputs import magnitudes
from hlotool.interp.debug.shadow import is_inexact, shadow_of, wide_value, with_time_limit
from hlotool.interp.debug.sources import source_facts
from hlotool.interp.debug.watch import PLUMBING, ByArray, Event, Name, Room, name_of, watch
from hlotool.interp.reference.evaluator import Evaluator
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with

_RANKED, _CAUSES_KEPT = 10, 8
_MAGNIFIED_SHARE = 0.8  # of the error that an instruction adds. With more from others, a wider type would not help
_SUMS = ("add", "subtract", "reduce", "dot")
_NOISE_OF_F64 = 1e-14
_EXACT = (
    PLUMBING
    | opcodes_with(Trait.REARRANGES)
    | {"constant", "broadcast", "all-gather", "all-to-all", "collective-permute"}
)


class Loss(NamedTuple):
    """Errors are relative, in the root mean square, and at most 1. The last two are those of its worst visit."""

    source: dict[str, Any]  # the instruction, and where it comes from
    added_error: float  # over that of its operands, in all its visits; and what others make of that
    error: float
    operand_error: float
    magnifies: str | None = None  # the instruction whose error it only makes larger

    @property
    def instruction(self) -> str:
        return str(self.source["instruction"])

    def to_json(self) -> dict[str, Any]:
        errors = {"added_error": self.added_error, "error": self.error, "operand_error": self.operand_error}
        return self.source | errors | {"magnifies": self.magnifies}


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
        self.magnified: defaultdict[_Tally, float] = defaultdict(float)  # its growth, by who caused it

    def add(self, error: float, operand_error: float) -> None:
        self.growth += error - operand_error
        if error > self.error:
            self.error, self.operand_error = error, operand_error

    @property
    def added_error(self) -> float:
        """Errors add up over visits only where one visit's result feeds the next, and then its own error shows that."""
        return min(self.growth, self.error)


Blame = dict[_Tally, float]  # the share that each instruction has in the error of an array


def measure_precision(job: Job) -> Precision:
    exact_events: dict[tuple[Name, int, int, int], Event] = {}
    tallies: dict[tuple[Name, int, int], _Tally] = {}
    blames: ByArray[Blame] = ByArray()
    room, evaluator = Room(), Evaluator()

    def record(event: Event) -> None:
        if event.inst.opcode not in _EXACT and room.take(event.value):
            exact_events[name_of(event.inst), event.replica, event.partition, event.visit] = event

    def compare(event: Event) -> None:
        key = name_of(event.inst), event.replica, event.partition
        known = exact_events.pop((*key, event.visit), None)
        inherited = [next(filter(None, map(blames.get, flatten(each))), {}) for each in event.operands]
        blame = next(filter(None, inherited), {})
        if known and not (event.inst.opcode in _SUMS and _is_zero_in_truth(known.value, known.operands)):
            tally = tallies.get(key) or tallies.setdefault(key, _Tally(event))
            error, before = _error(event.value, known.value), _error(tuple(event.operands), tuple(known.operands))
            tally.add(error, before)
            blame = _blame(tally, event, known, inherited, evaluator) if error else {}
            for cause, share in blame.items():
                tally.magnified[cause] += share * max(error - before, 0.0)
        for leaf in flatten(event.value) if blame and event.inst.opcode not in PLUMBING else ():
            if leaf is not None:
                blames.put(leaf, blame)

    start, rounded = time.monotonic(), job.run(Program(job.placement, "numpy"))
    limited = with_time_limit(job, time.monotonic() - start)
    exact = watch(shadow_of(limited), record)
    watch(limited, compare)
    return Precision(exact, rounded, _ranked(job, list(tallies.values())), room.is_left)


def _blame(tally: _Tally, event: Event, exact: Event, inherited: list[Blame], evaluator: Evaluator) -> Blame:
    """An operand answers for the error that the instruction would give in f64, if that one alone were rounded."""
    inst = event.inst
    if not any(inherited) or meets_others(inst) or Trait.SIDE_EFFECT in inst.op.traits or inst.opcode == "custom-call":
        return {tally: 1.0}
    pairs = zip(event.operands, exact.operands, strict=True)
    rounded = [wide_value(each) if _dtypes(each) != _dtypes(other) else each for each, other in pairs]
    errors: Blame = defaultdict(float, {tally: _error(event.value, evaluate(exact, rounded, evaluator))})
    for at, causes in enumerate(inherited):
        operands = [*exact.operands[:at], rounded[at], *exact.operands[at + 1 :]]
        error = _error(evaluate(exact, operands, evaluator), exact.value) if causes else 0.0
        for cause, share in causes.items():
            errors[cause] += share * error
    largest = sorted(errors.items(), key=lambda each: -each[1])[:_CAUSES_KEPT]
    total = sum(error for _, error in largest)
    return {cause: error / total for cause, error in largest if error}


def _dtypes(value: Value) -> list[object]:
    return [leaf.dtype for leaf in flatten(value) if leaf is not None]


def _ranked(job: Job, tallies: list[_Tally]) -> list[Loss]:
    """What an instruction only magnifies also counts for the one that caused it, which so comes first."""
    blame: dict[_Tally, float] = {each: max(each.added_error, 0.0) for each in tallies}
    magnifies: dict[_Tally, _Tally] = {}
    for tally in tallies:
        total = sum(tally.magnified.values())
        others = {cause: part for cause, part in tally.magnified.items() if cause is not tally}
        if not total or tally.added_error <= 0:
            continue
        for cause, part in others.items():
            blame[cause] += tally.added_error * part / total
        if sum(others.values()) > _MAGNIFIED_SHARE * total:
            magnifies[tally] = max(others, key=others.__getitem__)
    rank = {each: min(blame[each], blame[magnifies.get(each, each)]) for each in tallies}
    worst: dict[Name, _Tally] = {}
    for tally in sorted(tallies, key=lambda each: (-rank[each], each in magnifies)):
        if blame[tally] > 0:
            worst.setdefault(name_of(tally.event.inst), tally)
    return [_loss(job, each, min(blame[each], 1.0), magnifies.get(each)) for each in list(worst.values())[:_RANKED]]


def _loss(job: Job, tally: _Tally, added_error: float, cause: _Tally | None) -> Loss:
    inst = tally.event.inst
    source = {
        "instruction": inst.name,
        "opcode": inst.opcode,
        "computation": inst.parent.name,
        "shape": str(inst.shape),
    }
    source |= source_facts(job.placement.source, tally.event)
    return Loss(source, added_error, tally.error, tally.operand_error, cause.event.inst.name if cause else None)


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
