"""What an engine records of the time of its runs."""

from typing import NamedTuple, Protocol, runtime_checkable

from hlotool.interp.base.stopwatch import Stopwatch
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.shape import joined


class ProfileRow(NamedTuple):
    """One kernel, summed over all runs and devices. `bytes` and `flops` are those of one call."""

    place: str  # "cpu", "numpy", "devices" or "gpu"
    kind: str
    inst: Inst | None  # the one that most of its work comes from
    shape: str
    calls: int
    seconds: float
    bytes: int
    flops: int


@runtime_checkable
class Profiled(Protocol):
    """An engine that was made with `profile=True`. `phases` holds the seconds of each step of making it ready."""

    phases: dict[str, float]

    def profile_rows(self) -> list[ProfileRow]: ...


@runtime_checkable
class Watched(Protocol):
    """One that also records when each kernel ran."""

    stopwatch: Stopwatch | None


class Timers(NamedTuple):
    """What one engine has recorded. It has no `stopwatch` if it keeps only sums."""

    module: Module
    rows: list[ProfileRow]
    stopwatch: Stopwatch | None
    devices: int


def handover_row(inst: Inst, calls: int, seconds: float) -> ProfileRow:
    """The row of an instruction that an engine left to NumPy or to the scheduler, whose wait is part of its time."""
    place = "devices" if Trait.COLLECTIVE in inst.op.traits else "numpy"
    shape = ", ".join(f"{leaf.element_type}[{joined(leaf.dims)}]" for leaf in inst.shape.leaves())
    moved = sum(each.shape.byte_size for each in (inst, *inst.operands))
    return ProfileRow(place, inst.opcode, inst, shape, calls, seconds, moved, 0)
