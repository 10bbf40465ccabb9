"""Where the time of a run went."""

from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple, Protocol, runtime_checkable

from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.shape import joined
from hlotool.passes.analysis.origin import source_line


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


class Profile(NamedTuple):
    """The seconds of each `compile` phase, and the `kernels` of a mean run over all devices, the slowest first."""

    compile: dict[str, float]
    kernels: list[dict[str, Any]]

    def to_json(self) -> dict[str, Any]:
        return self._asdict()


def profile_of(engines: Iterable[tuple[object, Module]], runs: int) -> Profile:
    """Sum up what the engines of a program, each with its module, have recorded over so many runs."""
    phases: Counter[str] = Counter()
    kernels = []
    for engine, module in engines:
        if isinstance(engine, Profiled):
            phases.update(engine.phases)
            kernels += [_kernel(row, module, runs) for row in engine.profile_rows() if row.calls]
    return Profile(dict(phases), sorted(kernels, key=lambda kernel: -kernel["seconds"]))


def _kernel(row: ProfileRow, module: Module, runs: int) -> dict[str, Any]:
    inst, source = row.inst, source_line(module, row.inst) if row.inst else None
    return {
        "place": row.place,
        "kind": row.kind,
        "instruction": inst.name if inst else None,
        "shape": row.shape,
        "line": inst.span.line if inst and inst.span else None,
        "source": f"{source[0]}:{source[1]}" if source else None,
        "calls": row.calls // runs,
        "seconds": row.seconds / runs,
        "bytes": row.bytes * row.calls // runs,
        "flops": row.flops * row.calls // runs,
    }


def handover_row(inst: Inst, calls: int, seconds: float) -> ProfileRow:
    """The row of an instruction that an engine left to NumPy or to the scheduler, whose wait is part of its time."""
    place = "devices" if Trait.COLLECTIVE in inst.op.traits else "numpy"
    shape = ", ".join(f"{leaf.element_type}[{joined(leaf.dims)}]" for leaf in inst.shape.leaves())
    moved = sum(each.shape.byte_size for each in (inst, *inst.operands))
    return ProfileRow(place, inst.opcode, inst, shape, calls, seconds, moved, 0)
