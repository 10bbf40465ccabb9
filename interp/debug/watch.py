"""Running a module on the reference engine while a watcher sees every value."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hlotool.interp.base.engine import Trace
from hlotool.interp.base.host import Observer
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Value, flatten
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
    visit: int  # how often it has run on this device before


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


def observer(placement: Placement, *watchers: Watcher) -> Observer:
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
        event = Event(inst, operands, value, device.replica, device.partition, iterations, callers, visits[key])
        visits[key] += 1
        for watcher in watchers:
            watcher(event)

    return observe


def watch(job: Job, *watchers: Watcher, trace: Trace | None = None) -> list[Outcome]:
    """Run to the end and return what each device gave; or, if a watcher raises Stop, return nothing."""
    try:
        return job.run(Program(job.placement, "numpy", threads=1), observer(job.placement, *watchers), trace)
    except Stop:
        return []


def name_of(inst: Inst) -> Name:
    """Tells an instruction from all others, also in the copy of its module that an engine may run."""
    return inst.parent.name, inst.name


def python_line(module: Module, event: Event) -> tuple[str, int] | None:
    """The instruction's own, or else that of a call around it: JAX gives none to the inside of its own functions."""
    return next(filter(None, map(module.python_line, (event.inst, *event.callers))), None)
