"""From a profile's events to the report of one module."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hlotool.formats.profile.events import PICOSECONDS, Column, Device, Trace
from hlotool.formats.profile.modules import ProfileStage, Timed
from hlotool.formats.profile.recording import Recording
from hlotool.ir.graph import Computation, Module
from hlotool.ir.wording import counted
from hlotool.passes.analysis.origin import origin
from hlotool.passes.profile.attribution import Attribution, Kind
from hlotool.passes.profile.collectives import Collectives, straggler_among
from hlotool.passes.profile.device import DeviceRuns, whole_runs
from hlotool.passes.profile.peaks import Peaks, peaks_of_gpu, peaks_of_plane
from hlotool.passes.profile.report import NO_ORIGIN, DeviceWaits, Figures, KernelTime, Measured, Slice, Step
from hlotool.passes.profile.runs import Plan, plan_of
from hlotool.passes.spmd.grid import Grid

_MOST_SAMPLES = 32  # parts of a trace whose spread tells its noise
_NAMES_SHOWN = 3


def measured_time(
    recording: Recording, timed: Timed, figures: Mapping[str, Figures], grid: Grid | None, gpu: str | None = None
) -> Measured:
    """`figures` are by instruction, and `grid` is the module's; a module with errors has neither.

    `gpu` names the device for the roofline, in place of what the profile says of it.
    """
    module = timed.stage.module() if timed.stage else None
    attribution = Attribution(recording.trace(), timed.programs, module)
    used = _used_devices(recording.trace(), attribution)
    devices = list(_device_runs(recording.trace(), used, attribution, plan_of(module, attribution, grid is None)))

    def report_of(runs: list[DeviceRuns]) -> Measured:
        return _Measuring(recording, timed, module, attribution, figures, grid, list(used.values()), runs).report(gpu)

    whole = whole_runs(devices, [each.host for each in used.values()])
    report = report_of(whole or devices)
    if whole:
        report.with_cut_runs = lambda: report_of(devices)
        report.notes.append("the profile starts or ends within a run, which is left out of the mean step")
    return report


def _used_devices(trace: Trace, attribution: Attribution) -> dict[int, Device]:
    """By their number in the trace. A module that ran on an accelerator only launches its work from the host."""
    is_own = (attribution.is_own & (attribution.kind != Kind.IGNORED))[trace.events.label]
    used = {number: trace.devices[number] for number in np.unique(trace.events.device[is_own]).tolist()}
    used = {number: each for number, each in used.items() if each.platform != "CPU"} or used
    return dict(sorted(used.items(), key=lambda pair: (_in_natural_order(pair[1].host), pair[1].ordinal)))


def _device_runs(trace: Trace, used: dict[int, Device], attribution: Attribution, plan: Plan) -> Iterator[DeviceRuns]:
    events, has_hosts = trace.events, len({each.host for each in used.values()}) > 1
    order = np.lexsort((events.start, events.device))
    bounds = np.searchsorted(events.device[order], np.arange(len(trace.devices) + 1))
    for number, device in used.items():
        name = f"{device.host} {device}" if has_hosts else str(device)
        yield DeviceRuns(name, events.taken(order[bounds[number] : bounds[number + 1]]), attribution, plan)


@dataclass
class _Measuring:
    """`_devices` has the runs of each of the `_used`."""

    _recording: Recording
    _timed: Timed
    _module: Module | None
    _attribution: Attribution
    _figures: Mapping[str, Figures]
    _grid: Grid | None
    _used: list[Device]
    _devices: list[DeviceRuns]

    def __post_init__(self) -> None:
        self._trace, self._notes = self._recording.trace(), list[str]()
        self._steps = sum(each.count for each in self._devices)

    def report(self, gpu: str | None) -> Measured:
        devices, recording = self._devices, self._recording
        report = Measured(self._timed.name, 0, [each.name for each in devices], self._steps, Step(), [])
        report.other_modules, report.is_damaged = self._other_modules(), bool(recording.damage)
        report.program = self._module
        if devices:
            self._fill(report, peaks_of_gpu(gpu) if gpu else self._peaks())
        elif report.other_modules:
            self._notes.append(
                f"{self._timed.name} did not run in this profile; {next(iter(report.other_modules))} did"
            )
        elif not recording.damage:
            self._notes.append(
                "no event of the profile names an instruction: no compiled function ran to its end while it was "
                "taken, or the profiler could not trace the device"
            )
        report.notes = [*recording.notes, *self._notes]
        return report

    def _fill(self, report: Measured, peaks: Peaks | None) -> None:
        devices = self._devices
        report.runs, report.peaks = max(each.count for each in devices), peaks
        report.step = Step(*(np.sum([each.parts() for each in devices], axis=0) / PICOSECONDS / self._steps).tolist())
        report.kernels = sorted(self._kernels(peaks), key=lambda each: -each.seconds)
        collectives = Collectives(devices, self._attribution, self._figures)
        report.collectives, report.axes = collectives.times(self._module), collectives.by_axes()
        report.waits = self._waits(collectives) if report.collectives and len(devices) > 1 else []
        report.straggler = straggler_among(report.waits, report.step.seconds * self._steps)
        report.unattributed = self._unattributed()
        pauses = np.concatenate([each.starts[1:] - each.ends[:-1] for each in devices]).clip(min=0)
        report.between_runs = float(pauses.mean()) / PICOSECONDS if len(pauses) else None
        lengths = [np.bincount(self._parts_of(each), each.ends - each.starts, self._part_count) for each in devices]
        report.step_samples = tuple((np.sum(lengths, axis=0) / self._steps_by_part / PICOSECONDS).tolist())
        report.slices = self._typical_step
        self._note_doubts(report)

    @cached_property
    def _part_count(self) -> int:
        return min(_MOST_SAMPLES, *(each.count for each in self._devices))

    def _parts_of(self, device: DeviceRuns) -> Column:
        """For each run, the part of the trace that it is in."""
        return np.arange(device.count) * self._part_count // device.count

    @cached_property
    def _steps_by_part(self) -> Column:
        counts: Column = np.sum([np.bincount(self._parts_of(each)) for each in self._devices], axis=0)
        return counts

    def _kernels(self, peaks: Peaks | None) -> Iterator[KernelTime]:
        attribution, parts, count = self._attribution, self._part_count, len(self._attribution.names)
        own, whole = np.zeros(count), np.zeros(count * parts)
        for device in self._devices:
            events, owners = device.events, device.owner[device.is_leaf]
            starts, cells = events.start[device.is_leaf], self._parts_of(device)[device.run[device.is_leaf]]
            own += np.bincount(owners, events.end[device.is_leaf] - starts, count)
            whole += np.bincount(owners * np.int64(parts) + cells, events.finish[device.is_leaf] - starts, len(whole))
        own, whole = own / PICOSECONDS, whole.reshape(count, parts) / PICOSECONDS
        background, samples = (whole.sum(axis=1) - own).round(12).clip(min=0), whole / self._steps_by_part
        collectives = set(attribution.owner[attribution.kind == Kind.COLLECTIVE].tolist())
        for owner, runs in self._executions().items():
            name, inst = attribution.names[owner], attribution.instructions[owner]
            figures, least = self._figures.get(name, Figures()), None
            if peaks and owner not in collectives:
                least = runs * peaks.least_seconds(
                    figures.flops, figures.matrix_flops, figures.element_bytes, figures.passes, figures.bytes
                )
            yield KernelTime(
                name,
                inst,
                origin(self._module, inst) if self._module and inst else NO_ORIGIN,
                float(own[owner]),
                runs,
                figures,
                owner in collectives,
                float(background[owner]),
                least,
                tuple(samples[owner].tolist()),
            )

    def _executions(self) -> Counter[int]:
        """How often each instruction ran. It may have several events each time, but not so most of its neighbours."""
        attribution, total = self._attribution, Counter[int]()
        for device in self._devices:
            fewest: dict[int, int] = {}
            labels, counts = np.unique(device.events.label[device.is_leaf], return_counts=True)
            for owner, count in zip(attribution.owner[labels].tolist(), counts.tolist(), strict=True):
                fewest[owner] = min(count, fewest.get(owner, count))
            neighbours: dict[Computation | None, list[int]] = defaultdict(list)
            for owner in fewest:
                inst = attribution.instructions[owner]
                neighbours[inst.parent if inst else None].append(owner)
            for computation, owners in neighbours.items():
                usual = sorted(fewest[each] for each in owners)[(len(owners) - 1) // 2]
                usual = device.count if self._module and computation is self._module.entry else usual
                for owner in owners:
                    total[owner] += usual if computation and fewest[owner] >= 2 * usual else fewest[owner]
        return total

    def _waits(self, collectives: Collectives) -> list[DeviceWaits]:
        grid, stage = self._grid, self._timed.stage
        if not grid:
            return []
        if grid.size != len(self._devices):
            self._notes.append(
                f"the profile has {len(self._devices)} of the module's {grid.size} devices, so it cannot tell which "
                "one the others wait for; give a folder with every host's file"
            )
            return []
        ids = stage.device_ids() if isinstance(stage, ProfileStage) else []
        places = np.argsort(np.argsort(ids)).tolist() if len(ids) == grid.size else range(grid.size)
        return collectives.waits(grid, places)

    def _peaks(self) -> Peaks | None:
        return peaks_of_plane(self._trace.properties.get(self._used[0], {}))

    def _unattributed(self) -> dict[str, float]:
        totals = np.sum([each.unattributed(len(self._trace.labels)) for each in self._devices], axis=0)
        found: dict[str, float] = defaultdict(float)
        for label in np.flatnonzero(totals).tolist():
            _, name, _, program = self._trace.labels[label]
            is_of_other = program.name and not self._attribution.is_own[label]
            found[program.name if is_of_other else name] += float(totals[label]) / PICOSECONDS
        return _costliest_first(found)

    def _other_modules(self) -> dict[str, float]:
        found: dict[str, float] = defaultdict(float)
        for program, seconds in self._trace.seconds_by_program().items():
            if program not in self._timed.programs:
                found[program.name or f"program {program.id}"] += seconds
        return _costliest_first(found)

    def _typical_step(self) -> Iterator[Slice]:
        """The run of median length. The clock of each host starts with its first event of that run."""
        common = min(each.count for each in self._devices)
        lengths = np.sum([(each.ends - each.starts)[:common] for each in self._devices], axis=0)
        run = int(np.argsort(lengths)[(common - 1) // 2])
        hosts, origins = [each.host for each in self._used], dict[str, int]()
        for host, device in zip(hosts, self._devices, strict=True):
            origins[host] = min(int(device.starts[run]), origins.get(host, int(device.starts[run])))
        for host, device in zip(hosts, self._devices, strict=True):
            yield from device.slices(run, origins[host], self._trace)

    def _note_doubts(self, report: Measured) -> None:
        attribution, stage = self._attribution, self._timed.stage
        strangers = {attribution.names[each] for each in attribution.strangers}
        if not stage:
            missing = f"the profile lacks the module {self._timed.name}"
            cause = missing if self._recording.modules else self._recording.why_no_modules
            self._notes.append(f"{cause}. Without it there are no lines, scopes or rates")
        elif lost := [each for each in report.kernels if each.instruction in strangers]:
            share = sum(each.seconds for each in lost) / (sum(each.seconds for each in report.kernels) or 1)
            names = ", ".join(f"%{each.instruction}" for each in lost[:_NAMES_SHOWN])
            self._notes.append(
                f"the module in {stage.path} does not fit the events: it lacks {counted(len(lost), 'instruction')} "
                f"with {share:.0%} of the time, such as {names}. If it is of another compilation, the lines of the "
                "rest may be wrong too"
            )
        if attribution.has_graphs:
            self._notes.append(
                "kernels ran in command buffers, where equal fusions share a name and library calls have none; "
                "record with XLA_FLAGS=--xla_gpu_enable_command_buffer= to tell them apart"
            )
        if any(np.ptp(each.sure_events) for each in self._devices):
            self._notes.append("some runs lack events that others have, so the mean step is only approximate")


def _costliest_first(seconds: dict[str, float]) -> dict[str, float]:
    return dict(sorted(seconds.items(), key=lambda pair: -pair[1]))


def _in_natural_order(name: str) -> list[tuple[int, str]]:
    """So that host-10 comes after host-9."""
    return [(len(part), part) if part.isdigit() else (0, part) for part in re.split(r"(\d+)", name)]
