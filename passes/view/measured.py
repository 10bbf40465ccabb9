"""What a profile adds to a page: the step's time, each kernel's, and a timeline."""

import math
from bisect import bisect_right

from hlotool.ir.wording import counted, in_thousands
from hlotool.passes.profile.report import KernelTime, Measured, Slice
from hlotool.passes.stats.roofline import in_time
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Fact, Json, Words, caveat, paragraph, styled, table

HEAT_LEGEND = [
    ("heat0", "measured: under 1%"),
    ("heat1", "1 to 3%"),
    ("heat2", "3 to 10%"),
    ("heat3", "over 10%"),
]
TIMELINE_LEGEND = [("compute", "compute"), ("collectives", "collectives"), ("others", "no instruction")]

_HEAT_SHARES = (0.01, 0.03, 0.1)
_PARTS = {
    "background": "thread pool",
    "collectives": "unhidden collectives",
    "unattributed": "no instruction",
    "control": "loops and calls",
}
_STYLES = {"compute": "compute", "background": "compute", "collective": "collectives", "unattributed": "others"}
_MOST_LANES = 16
_COLUMNS = 1000  # of the timeline; events that begin and end within one are drawn as the longest of them
_MOST_TICKS = 8


def heat(share: float) -> str:
    return f"heat{bisect_right(_HEAT_SHARES, share)}"


def measured_blocks(measured: Measured | None) -> list[Json]:
    if not measured:
        return []
    doubts = [caveat(f"{note[:1].upper()}{note[1:]}.") for note in measured.notes]
    if not measured.steps:
        return doubts
    step = measured.step
    parts = ", ".join(f"{_PARTS.get(name, name)} {in_time(time)}" for name, time in step._asdict().items() if time)
    runs = f"the mean of {counted(measured.runs, 'run')} on {counted(len(measured.devices), 'device')}"
    late = f" The others wait for {measured.straggler}." if measured.straggler else ""
    return [
        paragraph([styled(f"A step takes {in_time(step.seconds)}", "strong"), f", {runs}: {parts}.{late}"]),
        *doubts,
    ]


def measured_kernels(subject: Subject) -> dict[int, KernelTime]:
    """By the instruction's number, the costliest first."""
    kernels = sorted(subject.measured.kernels, key=lambda each: -each.whole_seconds) if subject.measured else []
    numbered = ((subject.named(each.inst.parent.name, each.inst.name), each) for each in kernels if each.inst)
    return {number: each for number, each in numbered if number is not None}


def measured_fact(measured: Measured, kernel: KernelTime) -> Fact:
    rates = [(kernel.flops_per_second, "flop/s"), (kernel.bytes_per_second, "B/s")]
    parts = [f"{in_time(measured.per_step(kernel.whole_seconds))} in a step"]
    parts += [in_thousands(round(rate), unit) for rate, unit in rates if rate]
    if kernel.roofline_fraction and measured.peaks:
        parts.append(f"{kernel.roofline_fraction:.0%} of the {measured.peaks.device} roofline")
    return "Measured", (", ".join(parts),)


def measured_ranking(subject: Subject) -> list[Json]:
    if not (measured := subject.measured):
        return []
    rows: list[list[Words]] = [
        [
            [number, styled(str(each.origin), "faint below")],
            f"{measured.per_step(each.runs):,.1f}".removesuffix(".0"),
            in_time(measured.per_step(each.whole_seconds)),
        ]
        for number, each in measured_kernels(subject).items()
    ]
    return table("Kernels, as measured in a step", ["kernel", ">calls", ">time"], rows)


def timeline(subject: Subject) -> Json | None:
    measured = subject.measured
    slices = [each for each in measured.timeline() if each.kind in _STYLES] if measured else []
    length = max((each.start + each.seconds for each in slices), default=0.0)
    if not measured or length <= 0:
        return None
    devices = sorted(measured.devices, key=lambda each: each != measured.straggler)[:_MOST_LANES]
    lanes: dict[str, dict[object, Slice]] = {device: {} for device in measured.devices if device in devices}
    for each in sorted(slices, key=lambda each: -each.seconds):
        columns = [int(moment / length * _COLUMNS) for moment in (each.start, each.start + each.seconds)]
        if each.device in lanes:
            lanes[each.device].setdefault((*columns, _STYLES[each.kind]), each)
    numbers = {each.instruction: number for number, each in measured_kernels(subject).items()}

    def span(found: Slice) -> tuple[float, float, int | None, str, str]:
        start = max(found.start, 0.0)
        place = round(start / length, 5), round((found.start + found.seconds - start) / length, 5)
        number = numbers.get(found.name, subject.named("", found.name))
        return *place, number, _STYLES[found.kind], f"{found.name}: {in_time(found.seconds)}"

    some = f", on {len(lanes)} of {len(measured.devices):,} devices" if len(lanes) < len(measured.devices) else ""
    return {
        "title": f"The step of median length{some}",
        "legend": TIMELINE_LEGEND,
        "ticks": _ticks(length),
        "lanes": [{"name": name, "spans": list(map(span, found.values()))} for name, found in lanes.items()],
    }


def _ticks(length: float) -> list[tuple[float, str]]:
    unit = 10.0 ** math.floor(math.log10(length / _MOST_TICKS))
    step = next(unit * factor for factor in (1, 2, 5, 10) if length / (unit * factor) <= _MOST_TICKS)
    return [(tick * step / length, in_time(tick * step)) for tick in range(max(round(length / step), 1))]
