"""Running a module on the reference engine while a watcher sees every value."""

import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from hlotool.interp.base.engine import Trace
from hlotool.interp.base.host import Observer
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, Value, flatten
from hlotool.interp.debug.shortcuts import Pace, Shortcuts
from hlotool.interp.debug.stack import Callers, CallStacks
from hlotool.interp.reference.kernels import current_device
from hlotool.interp.runtime.job import Job
from hlotool.interp.runtime.program import Program
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.passes.placing.placement import Placement
from hlotool.passes.spmd.regions import SHARD_MAP

# They only hand on, or run, what other instructions compute.
PLUMBING = {"parameter", SHARD_MAP.name} | opcodes_with(
    Trait.TUPLING | Trait.IDENTITY | Trait.RELAY | Trait.RUNS_CALLEE
)

RECORDED_BYTES = 1 << 30
_BYTES_PER_RECORD = 400

T = TypeVar("T")
Name = tuple[str, str]  # of the computation and the instruction


class Event(NamedTuple):
    """One execution of one instruction."""

    inst: Inst
    operands: Sequence[Value]
    value: Value
    replica: int
    partition: int
    iterations: tuple[int, ...]  # of the loops around it, outermost first
    callers: Callers
    visit: int  # how often it was seen to run on this device before
    is_counted: bool = True  # whether that is also how often it ran


Watcher = Callable[[Event], None]


class Stop(Exception):
    """A watcher ends the run with this, at the event that it was looking for."""


class Room:
    """Counts the bytes of the values that a watcher keeps, up to `RECORDED_BYTES`."""

    def __init__(self) -> None:
        self._bytes = RECORDED_BYTES

    @property
    def is_left(self) -> bool:
        return self._bytes >= 0

    def take(self, value: Value) -> bool:
        """False once a value has not fitted."""
        self._bytes -= _BYTES_PER_RECORD + sum(leaf.nbytes for leaf in flatten(value) if leaf is not None)
        return self.is_left


class ByArray(Generic[T]):
    """Something for each array that is alive. The engine hands them on through tuples and calls as they are."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[object, T]] = {}

    def get(self, array: object) -> T | None:
        entry = self._entries.get(id(array))
        return entry[1] if entry else None

    def put(self, array: Array, value: T) -> None:
        key, entries = id(array), self._entries
        is_array = isinstance(array, np.ndarray)  # NumPy's scalars take no weak reference
        entries[key] = weakref.ref(array, lambda _: entries.pop(key, None)) if is_array else array, value


def _observer(placement: Placement, watchers: Sequence[Watcher], shortcuts: Shortcuts | None) -> Observer:
    """For all hosts of one run. The run must have one thread, so that events come in the same order every time."""
    visits: Counter[tuple[Inst, int, int]] = Counter()
    stacks, outer = CallStacks(), set(placement.module.computations)
    around: tuple[tuple[int, ...], Callers] = (), ()

    def observe(inst: Inst, operands: Sequence[Value], value: Value, iterations: tuple[int, ...]) -> None:
        nonlocal around
        device, is_outer = current_device.get(), inst.parent in outer
        callers = stacks.callers((device.replica, device.partition, is_outer), inst)
        if is_outer:
            around = iterations, callers
        elif placement.regions:  # a manual region runs as a module of its own, unaware of the loops around it
            iterations, callers = around[0] + iterations, callers + around[1]
        key = inst, device.replica, device.partition
        is_counted = not shortcuts or inst.parent not in shortcuts.unseen
        event = Event(
            inst, operands, value, device.replica, device.partition, iterations, callers, visits[key], is_counted
        )
        if shortcuts:
            shortcuts.count(value)
        visits[key] += 1
        for watcher in watchers:
            watcher(event)

    return observe


def watch(job: Job, *watchers: Watcher, trace: Trace | None = None, pace: Pace | None = None) -> list[Outcome]:
    """Run to the end and return what each device gave; or, if a watcher raises Stop, return nothing.

    With a `pace`, long loops make the trips that it allows on the compiled engine, where no watcher sees them.
    """
    shortcuts = Shortcuts(job.placement.module, pace) if pace else None
    observer = _observer(job.placement, watchers, shortcuts)
    try:
        return job.run(Program(job.placement, "numpy", threads=1), observer, trace, shortcuts)
    except Stop:
        return []


def name_of(inst: Inst) -> Name:
    """Tells an instruction from all others, also in the copy of its module that an engine may run."""
    return inst.parent.name, inst.name


def python_line(module: Module, event: Event) -> tuple[str, int] | None:
    """The instruction's own, or else that of a call around it: JAX gives none to the inside of its own functions."""
    return next(filter(None, map(module.python_line, (event.inst, *event.callers))), None)
