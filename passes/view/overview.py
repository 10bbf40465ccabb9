"""The first screen: a step's figures, its work as a tree of boxes, its loops and its computations."""

import operator
from collections import Counter

from hlotool.ir.graph import Inst
from hlotool.ir.wording import in_thousands, in_units
from hlotool.passes.stats.roofline import BOUNDS, in_time
from hlotool.passes.view.boxes import Measure, boxes, dominant
from hlotool.passes.view.groupings import groupings
from hlotool.passes.view.measured import HEAT_LEGEND, heat, measured_blocks, measured_kernels, timeline
from hlotool.passes.view.memory import holdings
from hlotool.passes.view.sentences import headline_blocks, unmeasured
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Json, Words, column, styled, table

_LOOPS_AT_FIRST = 5
_LARGEST_FIGURE = 10**150  # nested loops can multiply counts past what a float holds


def overview(subject: Subject) -> Json:
    report, structure = subject.report, _structure(subject)
    if not report.roofline:
        empty: Json = {"measures": [], "groupings": [], "items": [], "runs": [], "legend": [], "timeline": None}
        headline = [*measured_blocks(report.measured), *unmeasured(subject)]
        return empty | {"wholes": 0, "parts": [], "headline": headline, **structure}
    live = Counter[Inst]()
    for each in holdings(report.plan) if report.plan else ():
        if report.peak and each.first <= report.peak.step <= each.last and each.adds:
            live[each.value.inst] += each.adds
    timed = {each.kernel.inst: each for each in report.roofline.kernels}
    measured, ran = subject.measured, measured_kernels(subject)
    items = list({**timed, **live})
    items += [subject.instructions[number] for number in sorted(ran.keys() - set(map(subject.number_of, items)))]
    origins, shares, wholes = list(map(subject.origin, items)), [1.0] * len(items), len(items)
    # A combined collective stands whole in the ranking, and in parts in the boxes, each where its arrays come from.
    split = {each.inst: each.shares for each in report.collectives if each.shares and each.inst in timed}
    for inst, parts in split.items():
        items += [inst] * len(parts)
        origins += [place for place, _ in parts]
        shares += [share for _, share in parts]
    launches = [timed[inst].kernel if inst in timed else None for inst in items]
    seconds = [timed[inst].seconds if inst in timed else 0.0 for inst in items]
    flops = [float(min(each.arithmetic.flops * each.runs, _LARGEST_FIGURE)) if each else 0.0 for each in launches]
    model = f"Estimated time, by a roofline model of an {report.roofline.gpu.upper()}."
    measures = [
        Measure("time", model, seconds, in_time),
        Measure("flops", "Flops, with loops multiplied out.", flops, lambda size: in_thousands(round(size), "flop")),
    ]
    if live:
        measures.append(Measure("memory", "What is live at the peak of memory.", [live[i] for i in items], in_units))
    bounds = [timed[inst].bound if inst in timed else "others" for inst in items]
    legend: list[tuple[str, str]] = [
        (bound, "collectives" if bound == "collectives" else f"bound by {bound}") for bound in BOUNDS
    ]

    if measured:
        found = [ran.get(number) if number is not None else None for number in map(subject.number_of, items)]
        times = [measured.per_step(each.whole_seconds) if each else 0.0 for each in found]
        measures.insert(0, Measure("measured", "The kernels' time in a step, on one device.", times, in_time))
        measures[1] = measures[1]._replace(name="modelled")
        legend = HEAT_LEGEND
    measures = [each._replace(values=list(map(operator.mul, each.values, shares))) for each in measures]
    seconds, all_time = list(map(operator.mul, seconds, shares)), sum(measures[0].values[:wholes]) or 1.0
    boxed = [item for item, inst in enumerate(items) if item >= wholes or inst not in split]

    def style_of(below: list[int]) -> str:
        if measured:
            return heat(sum(map(measures[0].values.__getitem__, below)) / all_time)
        return dominant(below, bounds, seconds)

    trees = groupings(report, [items[item] for item in boxed], [origins[item] for item in boxed])
    return {
        "headline": [*measured_blocks(report.measured), *headline_blocks(subject)],
        **structure,
        "measures": [
            {"name": each.name, "title": each.title, "values": each.values, "words": column(each.values, each.worded)}
            for each in measures
        ],
        "groupings": [
            {"name": name, "boxes": boxes(subject.module.name, zip(boxed, paths, strict=True), measures, style_of)}
            for name, paths in trees
        ],
        "items": list(map(subject.link, items)),
        "wholes": wholes,
        "parts": [f"its part for {place}" if str(place) else "a part of it" for place in origins[wholes:]],
        "runs": [f"{each.runs:,}" if each else "" for each in launches],
        "legend": legend,
        "timeline": timeline(subject),
    }


def _structure(subject: Subject) -> Json:
    loops: list[list[Words]] = [
        [
            [subject.link(loop), styled(str(subject.origin(loop)), "faint below")],
            "unknown" if trips is None else f"{trips:,}",
            f"{len(loop.attrs.body.instructions):,}",
        ]
        for loop, trips in subject.report.loops.items()
    ]
    module = subject.module
    largest = sorted(module.computations, key=lambda each: (each is not module.entry, -len(each.instructions)))
    computations: list[list[Words]] = [
        [{"text": f"%{each.name}", "at": subject.numbers[each.root]}, f"{len(each.instructions):,}"] for each in largest
    ]
    return {
        "loops": table("Loops", ["loop", ">trips", ">instructions"], loops, _LOOPS_AT_FIRST),
        "computations": table("Computations", ["computation", ">instructions"], computations, _LOOPS_AT_FIRST),
    }
