"""The memory of one run: what each buffer holds when, and the totals over the schedule by kind, scope and line."""

import math
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import NamedTuple

from hlotool.ir.wording import in_units
from hlotool.passes.analysis.lifetimes import Lifetime
from hlotool.passes.analysis.memory import Buffer, MemoryPlan
from hlotool.passes.analysis.origin import short_line
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.view.sentences import memory_blocks, unmeasured
from hlotool.passes.view.subject import Subject
from hlotool.passes.view.words import Json, Words, shape_text, styled

_MOST_COLUMNS = 600  # about one for each pixel of the chart
_MOST_AREAS = 8  # the colours of page.css
_TICKS = 4


class Holding(NamedTuple):
    """The value that a buffer holds, or is kept for, from one step to another."""

    first: int
    last: int
    buffer: Buffer
    value: Lifetime

    @property
    def adds(self) -> int:
        return 0 if self.buffer.host else self.buffer.bytes


def holdings(plan: MemoryPlan) -> Iterator[Holding]:
    """Those of the device's own memory. At each step they add up to `plan.held()`."""
    last_step = len(plan.steps) - 1
    for buffer in plan.buffers:
        if buffer.space:
            continue
        spans = buffer.spans if buffer.kind == "temporary" else [(0, last_step)]
        starts = [0, *(value.start for value in buffer.values[1:]), last_step + 1]
        at = 0
        for first, last in spans:
            while first <= min(last, last_step):
                while starts[at + 1] <= first:
                    at += 1
                end = min(last, starts[at + 1] - 1)
                yield Holding(first, end, buffer, buffer.values[at])
                first = end + 1


def memory(subject: Subject) -> Json:
    plan = subject.report.plan
    if not plan:
        return {"blocks": unmeasured(subject), "chart": None}
    held, found = plan.held(), sorted(holdings(plan), key=lambda each: -each.buffer.bytes)
    stride = -(-len(held) // _MOST_COLUMNS)
    stretches = [range(start, min(start + stride, len(held))) for start in range(0, len(held), stride)]
    fullest = [max(stretch, key=held.__getitem__) for stretch in stretches]
    stacks = {name: list(map(group_of, found)) for name, group_of in _groupings(subject).items()}
    groups = {name: {group: n for n, group in enumerate(dict.fromkeys(each))} for name, each in stacks.items()}
    members = [[groups[name][group] for group in each] for name, each in stacks.items()]
    chart = {
        "steps": [subject.link(inst) for inst in plan.steps],
        "held": held,
        "peak": subject.report.peak.step if subject.report.peak else 0,
        "ticks": _ticks(max(held)),
        "drawn": [stretch.start for stretch in stretches],
        "stacks": [
            {"name": name, "groups": list(groups[name]), "areas": _areas(found, numbers, fullest, stride)}
            for name, numbers in zip(stacks, members, strict=True)
        ],
        "holdings": [
            (each.first, each.last, each.adds, numbers, _cells(subject, each))
            for each, *numbers in zip(found, *members, strict=True)
        ],
    }
    return {"blocks": memory_blocks(subject), "chart": chart}


def _groupings(subject: Subject) -> dict[str, Callable[[Holding], str]]:
    arguments = subject.report.program.arguments if subject.report.program else {}

    def scope(holding: Holding) -> str:
        origin = subject.origin(holding.value.inst)
        argument = arguments.get((holding.value.inst, holding.value.path))
        return numberless(argument.family if argument and origin.argument else "/".join(origin.scope)) or "(no scope)"

    def line(holding: Holding) -> str:
        origin = subject.origin(holding.value.inst)
        return "(arguments)" if origin.argument else short_line(origin.user_line or "(no line)")

    def opcode(holding: Holding) -> str:
        return holding.value.inst.opcode

    return {"kind": lambda holding: holding.buffer.kind, "scope": scope, "line": line, "opcode": opcode}


def _areas(found: list[Holding], groups: list[int], steps: list[int], stride: int) -> list[Json]:
    """The bytes of the largest groups at `steps`, of which there is one in each `stride`; then of all others."""
    largest: dict[int, float] = {}
    for each, group in zip(found, groups, strict=True):
        largest[group] = largest.get(group, 0) + each.adds * (each.last - each.first + 1)
    named = sorted((group for group in largest if largest[group]), key=lambda group: -largest[group])[:_MOST_AREAS]
    changes: dict[int | None, list[int]] = {group: [0] * (len(steps) + 1) for group in (*named, None)}
    for each, group in zip(found, groups, strict=True):
        first, last = each.first // stride, each.last // stride
        row = changes.get(group, changes[None])
        row[first + (steps[first] < each.first)] += each.adds
        row[last + (steps[last] <= each.last)] -= each.adds
    return [{"group": group, "bytes": list(accumulate(row[:-1]))} for group, row in changes.items() if any(row)]


def _ticks(most: int) -> list[tuple[int, str]]:
    step = 1 << max(math.ceil(math.log2(max(most, 1) / _TICKS)), 0)
    return [(at, in_units(at).replace(".0 ", " ")) for at in range(0, max(most, 1) + step, step)]


def _cells(subject: Subject, holding: Holding) -> list[Words]:
    buffer, value = holding.buffer, holding.value
    index = "{" + ",".join(map(str, value.path)) + "}" if value.path else ""
    source = str(subject.origin(value.inst))
    name: Words = (
        [subject.link(value.inst), index, styled(source, "faint below")]
        if index or source
        else subject.link(value.inst)
    )
    kind: Words = ["inside ", subject.link(buffer.host.inst), ", adding nothing"] if buffer.host else buffer.kind
    return [name, styled(shape_text(value.shape), "shape unbroken"), kind, in_units(buffer.bytes)]
