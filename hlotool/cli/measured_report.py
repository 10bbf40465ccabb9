"""Measured time as text: of a profile, of `run --profile`, and between two profiles."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from hlotool.cli.output import printable
from hlotool.cli.tables import table
from hlotool.ir.wording import counted, in_thousands
from hlotool.passes.analysis.origin import short_line
from hlotool.passes.profile.report import AxisTime, CollectiveTime, KernelTime, Measured, Share
from hlotool.passes.stats.roofline import in_time

if TYPE_CHECKING:
    from hlotool.passes.slowdown import Change, Slowdown

K = TypeVar("K")

_PARTS = {
    "compute": "compute",
    "background": "compute that went on in the thread pool",
    "collectives": "collectives that no compute hides",
    "unattributed": "no instruction",
    "control": "loops and calls themselves",
    "idle": "idle",
}
_NAME_WIDTH = 56
_OTHERS_SHOWN = 3
_LEAST_SHOWN = 1e-6  # of a step; less is a rounding error


def measured_sections(measured: Measured, top: int, by: str | None = None, with_kernels: bool = True) -> Iterator[str]:
    """With `by`, that table stands alone under the heading. All times are of one step on one device."""
    if not measured.steps:
        return
    yield _heading(measured)
    if not by:
        yield _parts(measured)
    if not by and with_kernels:
        yield _kernels(measured, top)
    groups: Sequence[tuple[str, Mapping[Any, Share], Callable[[Any], str]]] = (
        ("line", measured.lines, lambda line: short_line(line) if line else "(no line)"),
        ("scope", measured.scopes, lambda scope: "/".join(scope) or "(outside the layers)"),
        ("phase", measured.phases, lambda phase: phase or "(neither pass)"),
    )
    for title, shares, spell in groups:
        if by == title or (not by and any(shares)):
            yield _groups(measured, title, shares, spell, top, adds_up=bool(by))
    if by == "axis" or (not by and measured.collectives):
        yield from _collectives(measured, top, is_brief=not by)


def _heading(measured: Measured) -> str:
    runs = f"the mean of {counted(measured.runs, 'run')} on {counted(len(measured.devices), 'device')}"
    lines = [f"A step of {measured.module} takes {in_time(measured.step.seconds)}, {runs}."]
    if measured.between_runs:
        lines.append(f"The gap between two steps is {in_time(measured.between_runs)}.")
    if others := list(measured.other_modules)[:_OTHERS_SHOWN]:
        rest = ", ..." * (len(measured.other_modules) > len(others))
        lines.append(f"Also in the profile: {', '.join(others)}{rest}.")
    return "".join(f"{printable(line)}\n" for line in lines)


def _time_cells(measured: Measured, seconds: float) -> list[str]:
    """Of seconds in one step."""
    return [_signed(seconds).removeprefix("+"), f"{seconds / (measured.step.seconds or 1):.1%}"]


def _signed(seconds: float) -> str:
    return ("-" if seconds < 0 else "+" if seconds else "") + in_time(abs(seconds))


def _parts(measured: Measured) -> str:
    titles = dict(_PARTS)
    if measured.unattributed:
        titles["unattributed"] += f", mostly {_short(next(iter(measured.unattributed)))}"
    shown = [(name, seconds) for name, seconds in measured.step._asdict().items() if seconds or name == "idle"]
    return table(["step", ">time", ">share"], [[titles[name], *_time_cells(measured, time)] for name, time in shown])


def _kernels(measured: Measured, top: int) -> str:
    ranked = sorted(measured.kernels, key=lambda each: -each.whole_seconds)
    kernels = ranked[:top]
    columns: dict[str, Callable[[KernelTime], str]] = {
        ">in pool": lambda each: _if_any(measured.per_step(each.background_seconds), in_time),
        ">calls": lambda each: f"{measured.per_step(each.runs):,.1f}".removesuffix(".0"),
        ">flop/s": lambda each: _if_any(each.flops_per_second, lambda rate: in_thousands(round(rate))),
        ">B/s": lambda each: _if_any(each.bytes_per_second, lambda rate: in_thousands(round(rate))),
        f">of {measured.peaks and measured.peaks.device} roofline": lambda each: _if_any(
            each.roofline_fraction, "{:.0%}".format
        ),
        "from": lambda each: _short(str(each.origin)),
    }
    columns = {title: cell for title, cell in columns.items() if any(map(cell, kernels))}
    rows = [
        [_short(each.instruction), *_time_cells(measured, measured.per_step(each.whole_seconds))]
        + [cell(each) or "-" for cell in columns.values()]
        for each in kernels
    ]
    if rest := ranked[top:]:
        seconds = measured.per_step(sum(each.whole_seconds for each in rest))
        rows.append([f"({len(rest):,} more)", *_time_cells(measured, seconds), *[""] * len(columns)])
    return table(["kernel", ">time", ">share", *columns], rows)


def _if_any(value: float | None, spell: Callable[[float], str]) -> str:
    return spell(value) if value else ""


def _groups(
    measured: Measured, title: str, shares: Mapping[K, Share], spell: Callable[[K], str], top: int, adds_up: bool
) -> str:
    """With `adds_up`, the rest of the step follows."""
    named = [(_short(spell(name)), share) for name, share in sorted(shares.items(), key=lambda pair: -sum(pair[1]))]
    if rest := [share for _, share in named[top:]]:
        named[top:] = [(f"({len(rest):,} more)", Share(*map(sum, zip(*rest, strict=True))))]
    rows = [
        [
            name,
            *_time_cells(measured, measured.per_step(own + background)),
            _if_any(measured.per_step(background), in_time),
        ]
        for name, (own, background) in named
    ]
    if adds_up:
        step = measured.step
        others = {
            "(at the same time as others)": -measured.overlap,
            f"({_PARTS['unattributed']})": step.unattributed,
            f"({_PARTS['control']})": step.control,
            "(idle)": step.idle,
            "step": step.seconds,
        }
        least = _LEAST_SHOWN * step.seconds
        rows += [[name, *_time_cells(measured, time), ""] for name, time in others.items() if abs(time) > least]
    titles = [title, ">time", ">share", ">in pool"][: 4 if any(row[-1] for row in rows) else 3]
    return table(titles, [row[: len(titles)] for row in rows])


def _collectives(measured: Measured, top: int, is_brief: bool) -> Iterator[str]:
    def times(seconds: float, exposed: float) -> list[str]:
        return [in_time(measured.per_step(seconds)), *_time_cells(measured, measured.per_step(exposed))]

    titles = [">time", ">not hidden", ">share"]
    if not measured.collectives:
        yield "No collective ran.\n"
        return
    if not is_brief or len(measured.axes) > 1:
        yield table(["axis", *titles], [[_over(each), *times(*each[2:])] for each in measured.axes])
        if not any(each.axes for each in measured.axes):
            yield "The module names no mesh axes. A dump of the same run in the profile's folder may tell them.\n"
    worst = sorted(measured.collectives, key=lambda each: -each.exposed_seconds)[:top]
    rows = [
        [_short(each.instruction), _over(each), *times(each.seconds, each.exposed_seconds), str(each.origin)]
        for each in worst
    ]
    yield table(["collective", "over", *titles, "from"], rows)
    if measured.straggler:
        late = measured.waits[0]
        seconds = in_time(late.caused_seconds / (measured.steps - measured.runs))
        yield printable(f"The others wait for {late.device}: each for {seconds} of a step, on average.") + "\n"
    elif measured.waits:
        seconds = in_time(measured.per_step(sum(each.waited_seconds for each in measured.waits)))
        yield f"A device waits for others for {seconds} of a step, and no one device stands out as the late one.\n"


def _over(found: AxisTime | CollectiveTime) -> str:
    if found.axes:
        return "+".join(found.axes)
    return counted(found.members, "device") if found.members else "(not known)"


def _short(text: str) -> str:
    return text if len(text) <= _NAME_WIDTH else f"{text[: _NAME_WIDTH - 3]}..."


def slowdown_sections(report: "Slowdown", top: int) -> Iterator[str]:
    before, after, step = report.before, report.after, report.step
    verdict = "one run cannot tell that from noise" if step.verdict == "untested" else step.verdict
    runs = f"{before.runs:,} and {after.runs:,} runs"
    yield f"A step took {in_time(step.before)} and takes {in_time(step.after)}, over {runs}: {verdict}.\n"
    parts = zip(_PARTS.values(), before.step, after.step, strict=True)
    rows = [[name, in_time(old), in_time(new), _signed(new - old)] for name, old, new in parts if old or new]
    yield table(["step", ">before", ">after", ">change"], rows)
    yield from _changes("line", report.lines, short_line, top)
    yield from _changes("scope", report.scopes, "/".join, top)
    yield from _changes("phase", report.phases, str, top)


def _changes(title: str, changes: Sequence["Change[K]"], spell: Callable[[K], str], top: int) -> Iterator[str]:
    """Those that are beyond the noise are sure of a row."""

    def name(change: "Change[K]") -> str:
        was, now = (None if each is None else spell(each) for each in (change.name_before, change.name_after))
        return (
            f"{was} (gone)" if now is None else f"{now} (new)" if was is None else now + f" (was {was})" * (was != now)
        )

    largest = sorted(changes, key=lambda each: (each.verdict == "within noise", -abs(each.seconds)))[:top]
    rows = [
        [name(each), in_time(each.before), in_time(each.after), _signed(each.seconds), each.verdict]
        for each in sorted(largest, key=lambda each: -each.seconds)
    ]
    if rows:
        yield table([title, ">before", ">after", ">change", "verdict"], rows)
