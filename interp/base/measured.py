"""Where the time of a run went, from the timers of its engines."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from hlotool.interp.base.profile import Profiled, ProfileRow, Timers, Watched
from hlotool.interp.base.stopwatch import MOST_ENTRIES
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.passes.analysis.origin import origin, source_line
from hlotool.passes.profile.report import (
    Axes,
    AxisTime,
    CollectiveTime,
    Figures,
    KernelTime,
    Measured,
    Slice,
    SliceKind,
    Step,
    axis_key,
)
from hlotool.passes.spmd.regions import SHARD_MAP
from hlotool.passes.stats import stats
from hlotool.passes.stats.measured import figures_of

_NAMELESS = "(copy)"  # a kernel that the engine added


class _Kernels(NamedTuple):
    compile: dict[str, float]
    kernels: list[dict[str, Any]]


class Profile(_Kernels):
    """The seconds of each `compile` phase, and the `kernels` of a mean run over all devices, the slowest first.

    `measured` is the report that `stats` gives for a profile of XLA's.
    """

    measured: Measured

    def to_json(self) -> dict[str, Any]:
        return self._asdict() | {"measured": self.measured.to_json()}


def profile_of(engines: Iterable[tuple[object, Module, int]], runs: int) -> Profile:
    """Sum up what a program's engines, each with its module and count of devices, recorded over so many runs."""
    phases: Counter[str] = Counter()
    timers = []
    for engine, module, devices in engines:
        if isinstance(engine, Profiled):
            phases.update(engine.phases)
        rows = [row for row in engine.profile_rows() if row.calls] if isinstance(engine, Profiled) else []
        timers.append(Timers(module, rows, engine.stopwatch if isinstance(engine, Watched) else None, devices))
    kernels = [_kernel(row, each.module, runs) for each in timers for row in each.rows]
    profile = Profile(dict(phases), sorted(kernels, key=lambda kernel: -kernel["seconds"]))
    profile.measured = _measured(timers, runs)
    return profile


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


def _measured(timers: Sequence[Timers], runs: int) -> Measured:
    """The first engine runs the module, and the others its manual regions."""
    main, steps = timers[0], runs * timers[0].devices
    timers = [main, *map(_of_one_device, timers[1:])]
    kernels = sorted((kernel for each in timers for kernel in _instruction_times(each)), key=lambda each: -each.seconds)
    collectives = [
        CollectiveTime(name, inst.op.plain, place, figures.axes, figures.members, seconds, seconds, calls)
        for name, inst, place, seconds, calls, figures, is_collective, *_ in kernels
        if inst and is_collective
    ]
    by_axes: dict[tuple[Axes, int | None], float] = {}
    for each in collectives:
        over = axis_key(each.axes, each.members)
        by_axes[over] = by_axes.get(over, 0.0) + each.seconds
    meeting, nameless = sum(by_axes.values()), sum(row.seconds for each in timers for row in each.rows if not row.inst)
    computing = sum(each.seconds for each in kernels) - meeting
    whole = main.stopwatch.seconds if main.stopwatch else computing + meeting + nameless
    # The timers of kernels and of whole runs are read apart, so the first may come out a little longer.
    computing = min(computing, whole)
    meeting = min(meeting, whole - computing)
    rest = (whole - computing - meeting) / steps
    step = Step(compute=computing / steps, collectives=meeting / steps, unattributed=rest)
    report = Measured(main.module.name, runs, [], steps, step, kernels, collectives, program=main.module)
    report.axes = sorted(
        (AxisTime(*over, time, time) for over, time in by_axes.items()), key=lambda each: -each.seconds
    )
    if main.stopwatch:
        report.devices = [_device_name(each) for each in sorted(main.stopwatch.last)]
        report.slices = partial(_last_run, list(timers))
    else:
        report.devices, report.slices = [f"device {each}" for each in range(main.devices)], partial(_mean_run, report)
        report.notes.append("this engine keeps only sums, so the step and its timeline are its kernels end to end")
    if len(timers) > 1:
        report.notes.append("the kernels of a manual region are a mean over its devices")
    if any(lap.is_cut for each in timers if each.stopwatch for lap in each.stopwatch.last.values()):
        report.notes.append(
            f"the timeline has only the first {MOST_ENTRIES:,} kernels of each device; the sums have all"
        )
    return report


def _of_one_device(region: Timers) -> Timers:
    count = max(region.devices, 1)
    rows = [row._replace(calls=math.ceil(row.calls / count), seconds=row.seconds / count) for row in region.rows]
    return region._replace(rows=rows)


def _instruction_times(timers: Timers) -> Iterator[KernelTime]:
    """An instruction may be several kernels. The call of a region is none, as it wraps those of another engine."""
    by_inst: dict[Inst, list[ProfileRow]] = {}
    for row in timers.rows:
        if row.inst and row.inst.op is not SHARD_MAP:
            by_inst.setdefault(row.inst, []).append(row)
    known = figures_of((), stats(timers.module).collectives) if any(map(_is_collective, by_inst)) else {}
    for inst, rows in by_inst.items():
        calls = max(row.calls for row in rows)
        flops, moved = (sum(getattr(row, key) * row.calls for row in rows) // calls for key in ("flops", "bytes"))
        figures = known.get(inst.name, Figures())._replace(flops=flops, bytes=moved)
        place = origin(timers.module, inst)
        yield KernelTime(inst.name, inst, place, sum(row.seconds for row in rows), calls, figures, _is_collective(inst))


def _is_collective(inst: Inst) -> bool:
    return Trait.COLLECTIVE in inst.op.traits


def _kind_of(inst: Inst | None) -> SliceKind:
    if inst is None:
        return "unattributed"
    return "control" if inst.op is SHARD_MAP else "collective" if _is_collective(inst) else "compute"


def _device_name(device: tuple[int, int]) -> str:
    return "replica {} partition {}".format(*device)


def _last_run(timers: Sequence[Timers]) -> Iterator[Slice]:
    watches = [each.stopwatch for each in timers if each.stopwatch]
    zero = min((lap.start for lap in watches[0].last.values()), default=0)
    for number, watch in enumerate(watches):
        for device, lap in watch.last.items():
            track = f"region {number}" if number else "kernels"
            for inst, start, end in lap.events(watch.kernels) if lap.start >= zero else ():
                name, times = inst.name if inst else _NAMELESS, ((start - zero) / 1e9, (end - start) / 1e9)
                yield Slice(_device_name(device), track, name, _kind_of(inst), *times)


def _mean_run(report: Measured) -> Iterator[Slice]:
    start = 0.0
    for each in report.kernels:
        seconds = report.per_step(each.seconds)
        yield Slice(report.devices[0], "mean run", each.instruction, _kind_of(each.inst), start, seconds)
        start += seconds
