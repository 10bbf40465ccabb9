"""The one report of measured time, for XLA's profiles and for hlotool's own engines.

Its seconds are summed over all whole runs and all devices, but for those of `Step`. `per_step` converts them.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeVar

from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.origin import Origin
from hlotool.passes.profile.peaks import Peaks

K = TypeVar("K", bound=Hashable)
Axes = tuple[str, ...] | None  # of the mesh; None if they are not known
SliceKind = Literal["compute", "collective", "background", "control", "unattributed"]

NO_ORIGIN = Origin(None, (), None, ())


class Figures(NamedTuple):
    """What the module says of one run of an instruction."""

    flops: int = 0
    matrix_flops: int = 0
    element_bytes: int = 0  # of the operands of its matrix products
    passes: int = 1  # that the matrix units make for each product, at the precision that it asks for
    bytes: int = 0
    axes: Axes = None
    members: int | None = None  # of a collective's group
    shares: tuple[tuple[Origin, float], ...] = ()  # of a collective's bytes, by where its arrays come from


class KernelTime(NamedTuple):
    """An instruction that wraps no others. It has no `inst` if the module is missing, or lacks it."""

    instruction: str
    inst: Inst | None
    origin: Origin
    seconds: float
    runs: int
    figures: Figures = Figures()
    is_collective: bool = False
    background_seconds: float = 0.0  # more, for which it went on in XLA:CPU's thread pool after its event
    roofline_seconds: float | None = None  # the least that the device allows for all its runs
    samples: tuple[float, ...] = ()  # its seconds in a step, background included, over equal parts of the trace

    @property
    def whole_seconds(self) -> float:
        return self.seconds + self.background_seconds

    @property
    def parts(self) -> tuple[tuple[Origin, float], ...]:
        """Whom its time counts for, and with what share. Only a combined collective has several."""
        return self.figures.shares or ((self.origin, 1.0),)

    @property
    def flops_per_second(self) -> float | None:
        return self._rate(self.figures.flops)

    @property
    def bytes_per_second(self) -> float | None:
        return self._rate(self.figures.bytes)

    @property
    def roofline_fraction(self) -> float | None:
        """1 is as fast as the device allows. More means that the data was in a cache."""
        return self.roofline_seconds / self.whole_seconds if self.roofline_seconds and self.seconds else None

    def _rate(self, amount: int) -> float | None:
        return amount * self.runs / self.whole_seconds if amount and self.whole_seconds else None

    def to_json(self) -> dict[str, Any]:
        return {
            "instruction": self.instruction,
            "opcode": self.inst.opcode if self.inst else None,
            "seconds": self.seconds,
            "runs": self.runs,
            **self.origin.to_json(),
            "background_seconds": self.background_seconds,
            "flops_per_second": self.flops_per_second,
            "bytes_per_second": self.bytes_per_second,
            "roofline_fraction": self.roofline_fraction,
        }


class CollectiveTime(NamedTuple):
    """From its start to its done, waiting for other devices included."""

    instruction: str
    opcode: str | None
    origin: Origin
    axes: Axes
    members: int | None
    seconds: float
    exposed_seconds: float  # in which the device computed nothing
    runs: int

    def to_json(self) -> dict[str, Any]:
        own = {name: value for name, value in self._asdict().items() if name != "origin"}
        return own | {"axes": _listed(self.axes)} | self.origin.to_json()


class AxisTime(NamedTuple):
    """The time in which any collective over these axes ran. Where they are not known, the size of a group tells."""

    axes: Axes
    members: int | None
    seconds: float
    exposed_seconds: float


def axis_key(axes: Axes, members: int | None) -> tuple[Axes, int | None]:
    """The start of the `AxisTime` that a collective counts for."""
    return axes, None if axes else members


class DeviceWaits(NamedTuple):
    """The member of a collective that spends the least time in it came last, and the others waited for it."""

    device: str
    waited_seconds: float
    caused_seconds: float


class Step(NamedTuple):
    """A mean run on one device. Each moment counts for the first part that was at work, so they add up to it."""

    compute: float = 0.0
    background: float = 0.0  # in XLA:CPU's thread pool
    collectives: float = 0.0
    unattributed: float = 0.0  # copies and kernels that name no instruction of the module
    control: float = 0.0  # inside a loop, a branch or a call, but in none of its instructions
    idle: float = 0.0

    @property
    def seconds(self) -> float:
        return sum(self)


class Share(NamedTuple):
    seconds: float
    background_seconds: float


class Slice(NamedTuple):
    """One event of a step. `start` is in seconds from the step's."""

    device: str
    track: str
    name: str  # the instruction's, or else the kernel's
    kind: SliceKind
    start: float
    seconds: float


@dataclass
class Measured:
    """The measured time of one module. All lists have the costliest first."""

    module: str
    runs: int  # of the module
    devices: list[str]
    steps: int  # the runs of all devices, added up
    step: Step
    kernels: list[KernelTime]
    collectives: list[CollectiveTime] = field(default_factory=list)
    axes: list[AxisTime] = field(default_factory=list)
    unattributed: dict[str, float] = field(default_factory=dict)  # during its runs, by the kernel's name
    waits: list[DeviceWaits] = field(default_factory=list)
    straggler: str | None = None  # the device that the others wait for, if one stands out
    between_runs: float | None = None  # mean seconds from the end of one run to the start of the next
    step_samples: tuple[float, ...] = ()  # the step's seconds, over equal parts of the trace
    peaks: Peaks | None = None
    other_modules: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_damaged: bool = False
    program: Module | None = field(default=None, repr=False)  # which has the instructions
    slices: Callable[[], Iterator[Slice]] = field(default=lambda: iter(()), repr=False, compare=False)
    # If the trace starts or ends within a run, this gives the report in which those count too.
    with_cut_runs: "Callable[[], Measured] | None" = field(default=None, repr=False, compare=False)

    def per_step(self, seconds: float) -> float:
        """From a sum over the trace to the mean for one run on one device."""
        return seconds / max(self.steps, 1)

    def timeline(self) -> list[Slice]:
        """The events of a typical step on every device, by their start."""
        return sorted(self.slices(), key=lambda each: (each.start, -each.seconds))

    @cached_property
    def seconds_by_instruction(self) -> dict[str, float]:
        """By name, with the time in the background. A collective's start has the time up to its done."""
        found = {each.instruction: each.whole_seconds for each in self.kernels}
        return found | {each.instruction: each.seconds for each in self.collectives}

    @cached_property
    def lines(self) -> dict[str | None, Share]:
        return self._grouped(lambda origin: origin.user_line)

    @cached_property
    def scopes(self) -> dict[tuple[str, ...], Share]:
        return self._grouped(lambda origin: origin.scope)

    @cached_property
    def phases(self) -> dict[str | None, Share]:
        return self._grouped(lambda origin: origin.phase)

    def _grouped(self, key: Callable[[Origin], K]) -> dict[K, Share]:
        totals: dict[K, Share] = {}
        for kernel in self.kernels:
            for origin, part in kernel.parts:
                seconds, background = totals.get(key(origin), (0.0, 0.0))
                totals[key(origin)] = Share(
                    seconds + part * kernel.seconds, background + part * kernel.background_seconds
                )
        return dict(sorted(totals.items(), key=lambda pair: -pair[1].seconds))

    @cached_property
    def overlap(self) -> float:
        """By how much the kernels of a step take longer in all than the step spends in them, as they run at once."""
        total = self.per_step(sum(each.whole_seconds for each in self.kernels))
        return total - self.step.compute - self.step.background - self.step.collectives

    def to_json(self) -> dict[str, Any]:
        """Lists have the costliest first.

        Seconds are summed over the trace and all devices; divide by `steps` for one step on one device.

        - `runs`, `devices`, `steps`: How often the module ran, where, and the runs of all devices added up.
        - `step`, `between_runs_seconds`: The `seconds`, `parts` and `overlap` of a mean step, and the pause after it.
        - `kernels`: `instruction`, `seconds`, `runs`, `user_line`, `scope`, `phase`, `background_seconds`,
          `flops_per_second`, `bytes_per_second`, `roofline_fraction`.
        - `lines`, `scopes`, `phases`: `user_line`, `scope` or `phase`, and `seconds`. Kernels with no line are in
          `seconds_without_line`.
        - `collectives`, `axes`: `axes`, `members`, `seconds`, `exposed_seconds`.
        - `waits`, `straggler`: Each device's `waited_seconds` and `caused_seconds`, and the late one or null.
        - `unattributed`, `other_modules`, `peaks`, `notes`, `is_damaged`: What else ran, the roofline's figures, and
          what to doubt.
        - `whole_runs`: Only if the trace starts or ends within a run: the same keys without such runs. `step` and
          `straggler` never count them.
        """
        own = self._to_json()
        if not self.with_cut_runs:
            return own
        judged = {key: own[key] for key in ("step", "between_runs_seconds", "straggler", "notes")}
        return self.with_cut_runs()._to_json() | judged | {"whole_runs": own}

    def _to_json(self) -> dict[str, Any]:
        return {
            "module": self.module,
            "runs": self.runs,
            "devices": self.devices,
            "steps": self.steps,
            "step": {"seconds": self.step.seconds, "parts": self.step._asdict(), "overlap": self.overlap},
            "between_runs_seconds": self.between_runs,
            "kernels": [each.to_json() for each in self.kernels],
            "lines": [{"user_line": line, **share._asdict()} for line, share in self.lines.items() if line],
            "seconds_without_line": self.lines.get(None, Share(0.0, 0.0)).seconds,
            "scopes": [{"scope": list(scope), **share._asdict()} for scope, share in self.scopes.items()],
            "phases": [{"phase": phase, **share._asdict()} for phase, share in self.phases.items()],
            "collectives": [each.to_json() for each in self.collectives],
            "axes": [each._asdict() | {"axes": _listed(each.axes)} for each in self.axes],
            "waits": [each._asdict() for each in self.waits],
            "straggler": self.straggler,
            "unattributed": [{"name": name, "seconds": seconds} for name, seconds in self.unattributed.items()],
            "peaks": self.peaks.to_json() if self.peaks else None,
            "other_modules": [{"module": name, "seconds": seconds} for name, seconds in self.other_modules.items()],
            "notes": self.notes,
            "is_damaged": self.is_damaged,
        }


def _listed(axes: Sequence[str] | None) -> list[str] | None:
    return None if axes is None else list(axes)
