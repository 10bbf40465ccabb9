"""The contract between the engines and the device scheduler."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, Protocol, TypeVar, cast, runtime_checkable

from hlotool.interp.base.host import Host
from hlotool.interp.base.values import Array, Value
from hlotool.ir.graph import Inst, Module


class Device:
    """One simulated device during one run."""

    __slots__ = ("host", "partition", "replica")

    def __init__(self, replica: int, partition: int, host: Host) -> None:
        self.replica, self.partition = replica, partition
        self.host = host  # its feeds, random state and deadline


class Meeting(NamedTuple):
    """A device stops at an instruction that needs other devices. The scheduler answers with its result."""

    inst: Inst
    operands: Sequence[Value]


T = TypeVar("T")
Steps = Generator[Meeting, Value, Value]
Trace = Callable[[str], None]  # gets one line for each meeting
# Runs the devices of this process: from the arguments and the host of each to the result of each.
Runner = Callable[[Sequence[Sequence[Value]], Sequence[Host], Trace | None], list[Value]]
Folder = Callable[[Sequence[Array]], Array]  # from one array of each member of a group to their total


def result_of(steps: Generator[Meeting, Value, T]) -> T:
    """Run to the end a device that meets no other."""
    try:
        meeting = next(steps)
    except StopIteration as end:
        return cast("T", end.value)
    raise AssertionError(f"{meeting.inst} was not known to need the scheduler")


class Engine(Protocol):
    """Runs a verified module's entry computation. One engine serves all devices, from any thread."""

    @property
    def backend(self) -> str:
        """The name of the engine that really runs."""

    def run(self, arguments: Sequence[Value], device: Device) -> Steps: ...


@runtime_checkable
class Folding(Protocol):
    """An engine that can combine the operands of an all-reduce where it keeps them."""

    def fold_for(self, inst: Inst) -> Folder | None: ...


def needs_the_reference(module: Module) -> bool:
    """Sizes that are known only at run time, or values of a buffer type, leave a whole module to NumPy."""
    return any(inst.is_dynamic or inst.shape.has_buffer for inst in module.instructions())
