"""The rankings of `stats`, and for each instruction its cost and its devices."""

from hlotool.ir.graph import Inst
from hlotool.ir.wording import counted, in_thousands, in_units
from hlotool.passes.analysis.origin import short_line
from hlotool.passes.stats.breakdown import By
from hlotool.passes.stats.roofline import Timed, in_time
from hlotool.passes.view.devices import Devices
from hlotool.passes.view.groupings import trips_text
from hlotool.passes.view.measured import measured_blocks, measured_fact, measured_kernels, measured_ranking
from hlotool.passes.view.sentences import unmeasured, work_blocks
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Fact, Json, Words, column, shape_text, shortened, styled, table

_BREAKDOWNS: tuple[By, ...] = ("scope", "line", "phase", "axis")
_LONGEST_SHAPE = 40  # characters


def costs(subject: Subject) -> Json:
    report, devices = subject.report, Devices(subject)
    timed = report.roofline.kernels if report.roofline else []
    said: dict[int | None, tuple[Fact, ...]] = {subject.number_of(each.kernel.inst): _cost(each) for each in timed}
    for number, kernel in measured_kernels(subject).items():
        if subject.measured:
            said[number] = (measured_fact(subject.measured, kernel), *said.get(number, ()))
    for loop, trips in report.loops.items():
        said[subject.number_of(loop)] = (("Loop", (trips_text(trips),)),)
    facts = (said.get(number, ()) + devices.facts(inst) for inst, number in subject.numbers.items())
    modelled = [*work_blocks(subject), *_rankings(subject, timed)] if report.roofline else unmeasured(subject)
    return {
        "summary": _summary(subject),
        "blocks": [*measured_blocks(report.measured), *measured_ranking(subject), *modelled],
        "facts": column(facts),
        "pictures": column(map(devices.drawings, subject.instructions), lambda found: [x.to_json() for x in found]),
    }


def _summary(subject: Subject) -> str:
    summary = subject.report.summary
    parts = [counted(summary.instructions, "instruction")]
    parts += [counted(summary.devices, "device")] * (summary.devices > 1)
    parts += [counted(summary.collectives, "collective")] * (summary.collectives > 0)
    return " · ".join(parts)


def _cost(timed: Timed) -> tuple[Fact, ...]:
    kernel = timed.kernel
    work = f"{in_thousands(kernel.arithmetic.flops, 'flop')} and {in_units(kernel.bytes)} moved in one run"
    runs = f" for its {kernel.runs:,} runs" if kernel.runs != 1 else ""
    bound = "" if kernel.traffic else f", bound by {timed.bound}"
    hidden = f", and {in_time(timed.hidden_seconds)} more behind other kernels" if timed.hidden_seconds else ""
    return (("Cost", (work, f"{in_time(timed.seconds)} as modelled{runs}{bound}{hidden}")),)


def _named(subject: Subject, inst: Inst, source: str) -> Words:
    return [subject.link(inst), styled(source, "faint below")] if source else subject.link(inst)


def _short_shape(inst: Inst) -> str:
    return shortened(shape_text(inst.shape), _LONGEST_SHAPE)


def _rankings(subject: Subject, timed: list[Timed]) -> list[Json]:
    report = subject.report
    kernels: list[list[Words]] = [
        [
            _named(subject, each.kernel.inst, str(subject.origin(each.kernel.inst)) or _short_shape(each.kernel.inst)),
            f"{each.kernel.runs:,}",
            in_time(each.seconds),
            each.bound,
        ]
        for each in timed
    ]
    collectives: list[tuple[int, list[Words]]] = []
    for each in report.collectives:
        largest, size = max(each.arrays, key=lambda array: array.bytes), sum(a.bytes for a in each.arrays) * each.runs
        named = _named(subject, each.inst, largest.argument.name if largest.argument else str(largest.origin))
        why: Words = [largest.reason.value, styled(largest.change, "faint below")]
        collectives.append((size, [named, each.over, why, f"{each.runs:,}", in_units(size)]))
    heaviest = [row for _, row in sorted(collectives, key=lambda sized: -sized[0])]
    return [
        *table("Kernels", ["kernel", ">runs", ">modelled", ">bound by"], kernels),
        *table("Collectives", ["collective", "over", "why", ">runs", ">bytes"], heaviest),
        *(block for by in _BREAKDOWNS for block in _breakdown(subject, by)),
    ]


def _breakdown(subject: Subject, by: By) -> list[Json]:
    found = subject.report.by(by)
    rows = [
        [
            (short_line(row.name) if by == "line" and row.name else row.name or f"(no {by})")
            + (f" \N{MULTIPLICATION SIGN} {row.count:,}" if row.count > 1 else ""),
            in_time(row.seconds),
            in_units(row.collective_bytes),
            in_thousands(row.flops),
            in_units(row.bytes),
        ]
        for row in found
    ]
    titles = [by, ">modelled", ">collectives", ">flops", ">moved"][: 3 if by == "axis" else None]
    return table(f"By {by}", titles, [row[: len(titles)] for row in rows]) if any(row.name for row in found) else []
