"""What fails a build: a peak or a traffic past its budget, and collectives that a baseline does not have."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from hlotool.ir.graph import Inst
from hlotool.ir.wording import counted, in_units
from hlotool.passes.analysis.origin import Origin, short_line
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.lint.finding import Finding, place_of
from hlotool.passes.lint.subject import Subject
from hlotool.passes.stats.collectives import Collective, Moved, Reason
from hlotool.passes.stats.mesh import spec_text
from hlotool.passes.stats.program import Constraint

_NOISE = 1.02  # XLA's versions pad and combine collectives a little differently
_LEAST_NEW_SUM_BYTES = 1 << 10  # a new metric adds the sum of a few scalars


class _Run(NamedTuple):
    """All runs of a collective, for one of its arrays."""

    collective: Collective
    array: Moved

    @property
    def bytes(self) -> int:
        return self.array.bytes * self.collective.runs

    def __str__(self) -> str:
        collective, array = self
        what = " ".join(
            filter(
                None, (array.argument.name if array.argument else str(array.sharded.whole or array.shape), array.change)
            )
        )
        return (
            f"the {collective.inst.op.plain} over {collective.over} of {what} "
            f"({array.reason.value} at {place_of(array.origin, collective.site)})"
        )


def _error(rule: str, message: str, inst: Inst, place: Origin, size: int) -> Finding:
    return Finding(
        message, inst.span, rule, "error", user_line=place.user_line, scope=place.scope, bytes=size, share=1.0
    )


def _runs(subject: Subject) -> list[_Run]:
    return [_Run(each, array) for each in subject.stats.collectives for array in each.arrays]


def over_memory(subject: Subject, budget: int) -> Iterator[Finding]:
    peak = subject.peak
    if peak.bytes <= budget:
        return
    held = peak.live[0]
    argument, place = subject.program.arguments.get((held.inst, held.values[0].path)), subject.origin(held.inst)
    place = place if place.user_line else subject.origin(peak.instruction)
    largest = (
        f"{argument.name}, {argument.layout}"
        if argument
        else f"{held.values[0].shape} from {place_of(place, held.inst)}"
    )
    message = (
        f"{subject.module.name} {'needs' if subject.module.header.is_scheduled else 'is estimated to need'} "
        f"{in_units(peak.bytes)} on a device, past the budget of {in_units(budget)}. "
        f"The largest array at the peak is {largest}, with {in_units(held.bytes)}."
    )
    yield _error("max-memory", message, peak.instruction, place, peak.bytes)


def over_traffic(subject: Subject, budget: int) -> Iterator[Finding]:
    runs = _runs(subject)
    if (total := sum(each.bytes for each in runs)) > budget:
        largest = max(runs, key=lambda each: each.bytes)
        message = (
            f"the collectives of {subject.module.name} move {in_units(total)} in a run, past "
            f"the budget of {in_units(budget)}. The largest, with {in_units(largest.bytes)}, is {largest}."
        )
        yield _error("max-collective-bytes", message, largest.collective.site, largest.array.origin, total)


def new_collectives(subject: Subject, baseline: Subject | None) -> Iterator[Finding]:
    """One finding for each kind of collective and each set of axes that moves more than it did.

    Names and lines change with any edit, so they only pick the collective to cite.
    """
    ours, theirs = _by_kind(subject), _by_kind(baseline) if baseline else {}
    constraints = _new_constraints(subject, baseline) if baseline else []
    for kind, runs in ours.items():
        known = theirs.get(kind, [])
        now, before = (sum(each.bytes for each in side) for side in (runs, known))
        grown = _grown(runs, known)
        added = now - before
        is_more_often = sum(each.collective.runs for each in runs) > sum(each.collective.runs for each in known)
        if added <= 0 or not grown or not (is_more_often or now > _NOISE * before):
            continue
        first = grown[0]
        if first.array.reason in (Reason.SUMS, Reason.REDUCTION) and added < _LEAST_NEW_SUM_BYTES and theirs:
            continue
        place = first.array.origin
        more = f" and {counted(len(grown) - 1, 'other')}" if len(grown) > 1 else ""
        message = (
            f"{first}{more} {'are' if more else 'is'} new or larger: this kind now moves "
            f"{in_units(now)} in a run, and {in_units(before)} in the baseline."
        )
        if constraints:
            cause, old = max(constraints, key=lambda pair: _nearness(pair[0], first.array))
            was = f"in the baseline it is {spec_text(old.spec)}" if old else "the baseline has none there"
            place = cause.origin
            stated = f"at {short_line(place.user_line)} " if place.user_line else ""
            message += f" The constraint {stated}makes {cause.shape} {spec_text(cause.spec)}; {was}."
        share = added / sum(each.bytes for side in ours.values() for each in side)
        yield _error("new-collective", message, first.collective.site, place, added).replace(share=share)


def _by_kind(subject: Subject) -> dict[Hashable, list[_Run]]:
    found: defaultdict[Hashable, list[_Run]] = defaultdict(list)
    for each in _runs(subject):
        found[each.collective.inst.op.plain, each.collective.over].append(each)
    return dict(found)


def _grown(runs: list[_Run], known: list[_Run]) -> list[_Run]:
    """One for each layer or argument whose arrays move more than they did, by how much."""

    def key(run: _Run) -> Hashable:
        array = run.array
        return numberless(array.argument.name if array.argument else "/".join(array.origin.scope)), array.shape.size

    growth: defaultdict[Hashable, int] = defaultdict(int)
    for sign, side in ((1, runs), (-1, known)):
        for each in side:
            growth[key(each)] += sign * each.bytes
    examples = {key(each): each for each in reversed(runs)}
    return [examples[each] for each in sorted(examples, key=lambda each: -growth[each]) if growth[each] > 0]


def _new_constraints(subject: Subject, baseline: Subject) -> list[tuple[Constraint, Constraint | None]]:
    """Each that the baseline lacks, with the one that stood in its place."""

    def place(constraint: Constraint) -> Hashable:
        return constraint.origin.scope, constraint.origin.phase, constraint.shape.dims

    left: defaultdict[Hashable, list[Constraint]] = defaultdict(list)
    for each in baseline.program.constraints:
        left[place(each)].append(each)
    new = []
    for each in subject.program.constraints:
        twin = next((old for old in left[place(each)] if old.spec == each.spec), None)
        if twin:
            left[place(each)].remove(twin)
        else:
            new.append(each)
    # Where all shapes have changed, every constraint looks new.
    kept = {(each.origin.scope, each.origin.phase, each.spec) for side in left.values() for each in side}
    new = [each for each in new if (each.origin.scope, each.origin.phase, each.spec) not in kept]
    return [(each, next(iter(left[place(each)]), None)) for each in new] if baseline.program.global_module else []


def _nearness(constraint: Constraint, array: Moved) -> tuple[bool, bool]:
    scope = constraint.origin.scope
    return constraint.shape.size == (array.sharded.whole or array.shape).size, array.origin.scope[: len(scope)] == scope
