"""Which lines and layers got slower between two profiles.

An edit moves lines and renames instructions, so neither can be compared by name. The graphs are matched instead, and
each line and scope of the first is taken to be the one that most of its instructions have in the second.
"""

import math
import statistics
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, Generic, Literal, NamedTuple, TypeVar

from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.calls import RUNS_KERNELS, check_call_depth
from hlotool.passes.analysis.origin import Origin, origin
from hlotool.passes.diff.graphs import graphs_of
from hlotool.passes.diff.matching import match
from hlotool.passes.diff.properties import IGNORABLE, Properties
from hlotool.passes.profile.report import Measured

K = TypeVar("K", bound=Hashable)
Verdict = Literal["slower", "faster", "within noise", "untested"]

_STANDARD_ERRORS = 4  # many lines are tested at once, and on few runs
_LEAST_CHANGE = 0.05  # of its own time; two processes differ by more than the runs of one
_LEAST_SHARE = 0.005  # of the step


class Change(NamedTuple, Generic[K]):
    """Seconds in one step. A name is None on the side that lacks it. One run cannot be told from noise: "untested"."""

    name_before: K | None
    name_after: K | None
    before: float
    after: float
    verdict: Verdict

    @property
    def seconds(self) -> float:
        return self.after - self.before

    def to_json(self, key: str) -> dict[str, Any]:
        was, now = (list(each) if isinstance(each, tuple) else each for each in self[:2])
        times = {"before_seconds": self.before, "after_seconds": self.after, "change_seconds": self.seconds}
        return {key: was if now is None else now, "was": was, "is_gone": now is None, **times, "verdict": self.verdict}


class Slowdown(NamedTuple):
    """Each list has what lost the most time first."""

    before: Measured
    after: Measured
    step: Change[str]
    lines: list[Change[str]]
    scopes: list[Change[tuple[str, ...]]]
    phases: list[Change[str]]

    def to_json(self) -> dict[str, Any]:
        parts = zip(self.before.step._fields, self.before.step, self.after.step, strict=True)
        return {
            "runs": [self.before.runs, self.after.runs],
            "step": self.step.to_json("module"),
            "parts": [{"part": name, "before_seconds": old, "after_seconds": new} for name, old, new in parts],
            "lines": [each.to_json("user_line") for each in self.lines],
            "scopes": [each.to_json("scope") for each in self.scopes],
            "phases": [each.to_json("phase") for each in self.phases],
            "notes": list(dict.fromkeys([*self.before.notes, *self.after.notes])),
        }


def slowdown(before: Measured, after: Measured) -> Slowdown:
    """Compare the mean steps of two profiles. Kernels count with their time in the background."""
    pairs = []
    if (first := before.program) and (second := after.program):
        pairs = [(origin(first, old), origin(second, new)) for old, new in _partners(first, second)]
    least = _LEAST_SHARE * max(before.step.seconds, after.step.seconds)

    def changes(key: Callable[[Origin], K | None], matched: Sequence[tuple[Origin, Origin]]) -> list[Change[K]]:
        renamed = _renaming([(key(old), key(new)) for old, new in matched])
        found = _changes(_samples_by(before, key), _samples_by(after, key), renamed, least)
        return sorted(found, key=lambda each: -each.seconds)

    old, new = _Time(before.step.seconds, before.step_samples), _Time(after.step.seconds, after.step_samples)
    return Slowdown(
        before,
        after,
        Change(before.module, after.module, old.seconds, new.seconds, _verdict(old, new, least)),
        changes(lambda each: each.user_line, pairs),
        changes(lambda each: each.scope or None, pairs),
        changes(lambda each: each.phase and str(each.phase), []),
    )


class _Time(NamedTuple):
    seconds: float = 0.0
    samples: Sequence[float] = ()

    def plus(self, other: "_Time") -> "_Time":
        if not self.samples:
            return _Time(self.seconds + other.seconds, other.samples)
        return _Time(self.seconds + other.seconds, [a + b for a, b in zip(self.samples, other.samples, strict=True)])


def _partners(first: Module, second: Module) -> Iterator[tuple[Inst, Inst]]:
    """The instructions that do the same work, inside fusions and loops too."""
    check_call_depth(first)
    check_call_depth(second)
    properties = Properties(first, second, IGNORABLE)
    ours, theirs = graphs_of(first, properties), graphs_of(second, properties)
    pending, seen = deque([(first.entry, second.entry)]), set()
    while pending:
        before, after = pair = pending.popleft()
        if pair in seen:
            continue
        seen.add(pair)
        partners = match(ours[before], theirs[after])
        for node in ours[before].nodes:
            if node.operands and node in partners and node.inst.opcode == partners[node].inst.opcode:
                yield node.inst, partners[node].inst
                if node.inst.op.name in RUNS_KERNELS:
                    pending += zip(node.inst.called, partners[node].inst.called, strict=False)


def _renaming(pairs: Sequence[tuple[K | None, K | None]]) -> dict[K, K]:
    """By majority. In a tie, a name stays."""
    votes: dict[K, Counter[K]] = defaultdict(Counter)
    for old, new in pairs:
        if old is not None and new is not None:
            votes[old][new] += 1
    return {old: max(found, key=lambda new: (found[new], new == old)) for old, found in votes.items()}


def _samples_by(measured: Measured, key: Callable[[Origin], K | None]) -> dict[K, _Time]:
    found: dict[K, _Time] = {}
    for kernel in measured.kernels:
        for place, share in kernel.parts:
            if (name := key(place)) is not None:
                time = _Time(share * measured.per_step(kernel.whole_seconds), [share * each for each in kernel.samples])
                found[name] = found.get(name, _Time()).plus(time)
    return found


def _changes(before: dict[K, _Time], after: dict[K, _Time], renamed: dict[K, K], least: float) -> Iterator[Change[K]]:
    taken = {new for old, new in renamed.items() if old != new}
    earlier: dict[K, tuple[K, _Time]] = {}
    nothing_before, nothing_after = (
        _Time(0.0, [0.0] * len(next(iter(each.values()), _Time()).samples)) for each in (before, after)
    )
    for old, time in sorted(before.items(), key=lambda pair: -pair[1].seconds):
        # Work that was replaced has no partner. It keeps its name, unless other work has moved there.
        new = renamed.get(old, None if old in taken else old)
        if new is None or new not in after:
            yield Change(old, None, time.seconds, 0.0, _verdict(time, nothing_after, least))
        else:
            name, total = earlier.get(new, (old, _Time()))
            earlier[new] = name, total.plus(time)
    for new, time in after.items():
        was, total = earlier.get(new, (None, nothing_before))
        yield Change(was, new, total.seconds, time.seconds, _verdict(total, time, least))


def _verdict(before: _Time, after: _Time, least: float) -> Verdict:
    if min(len(before.samples), len(after.samples)) < 2:
        return "untested"
    error = math.sqrt(sum(statistics.variance(each.samples) / len(each.samples) for each in (before, after)))
    change = after.seconds - before.seconds
    if abs(change) <= max(_STANDARD_ERRORS * error, _LEAST_CHANGE * before.seconds, least):
        return "within noise"
    return "slower" if change > 0 else "faster"
