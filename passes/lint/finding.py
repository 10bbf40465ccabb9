"""What a rule finds, and how like findings become one diagnostic."""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from hlotool.ir.errors import Diagnostic, Note
from hlotool.ir.graph import Inst
from hlotool.ir.wording import in_units
from hlotool.passes.analysis.origin import Origin, short_line
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.stats.roofline import in_time

_OTHERS_NAMED = 3


class Finding(Diagnostic):
    """A diagnostic of `lint`.

    `bytes` are those that are held or moved in vain, and `seconds` the time that is lost. `share` is the part
    of the peak or of the step that this makes, by which findings are ranked. `identity` stays the same when lines move.
    """

    file: str = ""
    function: str = ""
    user_line: str | None = None
    scope: tuple[str, ...] = ()
    bytes: int | None = None
    seconds: float | None = None
    share: float = 0.0
    identity: frozenset[str] = frozenset()


class Waste(NamedTuple):
    """One instance of a fault. Those with the same `group` are one finding, which tells of the costliest."""

    inst: Inst
    origin: Origin
    problem: str
    advice: str
    bytes: int
    seconds: float | None = None  # None for a waste of memory
    argument: str | None = None
    family: str = ""  # of instances that are so alike that naming one will do
    group: Hashable = None

    @property
    def place(self) -> str:
        return self.argument or place_of(self.origin, self.inst)

    @property
    def identity(self) -> str:
        line = short_line(self.origin.user_line or "").rpartition(":")[0]
        return numberless(self.argument or f"{line} {'/'.join(self.origin.scope)}")


class Threshold(NamedTuple):
    """A finding is left out unless it reaches both."""

    bytes: int
    share: float


class Whole(NamedTuple):
    """What the costs of findings are shares of."""

    bytes: int
    seconds: float
    basis: str = "modelled"  # or "measured"


def place_of(origin: Origin, inst: Inst) -> str:
    return str(origin._replace(argument=None)) or f"%{inst.name}"


def findings_of(rule: str, wastes: Iterable[Waste], least: Threshold, whole: Whole) -> Iterator[Finding]:
    """A fault that is spread over many lines may be too small at each, and is then one finding for all."""
    groups: dict[Hashable, list[Waste]] = {}
    for each in wastes:
        groups.setdefault(each.origin.user_line if each.group is None else each.group, []).append(each)
    spread: list[Waste] = []
    for group in groups.values():
        found = _finding(rule, group, whole)
        if (found.bytes or 0) >= least.bytes:
            if found.share >= least.share:
                yield found
            elif group[0].group is None:
                spread += group
    if spread and (found := _finding(rule, spread, whole)).share >= least.share:
        yield found


def _finding(rule: str, group: list[Waste], whole: Whole) -> Finding:
    group = sorted(group, key=lambda each: (-(each.seconds or 0), -each.bytes))
    first, size = group[0], sum(each.bytes for each in group)
    if first.seconds is None:
        seconds, share = None, min(size / (whole.bytes or 1), 1.0)
        cost = f" That costs {in_units(size)} on a device, {_percent(share)} of the peak." if size else ""
    else:
        seconds = sum(each.seconds or 0 for each in group)
        share = min(seconds / (whole.seconds or 1), 1.0)
        cost = f" That costs {in_time(seconds)}, {_percent(share)} of the {whole.basis} step."
    return Finding(
        f"{first.problem}{_others(group)}.{cost} {first.advice}",
        first.inst.span,
        rule,
        "warning",
        (Note(f"%{first.inst.name} in %{first.inst.parent.name}", first.inst.span),),
        user_line=first.origin.user_line,
        scope=first.origin.scope,
        bytes=size,
        seconds=seconds,
        share=share,
        identity=frozenset(each.identity for each in group),
    )


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.01 else f"{share:.1%}"


def _others(group: list[Waste]) -> str:
    if len(group) == 1:
        return ""
    places: dict[str, str] = {}
    for each in group:
        places.setdefault(each.family or numberless(each.place), each.place)
    named = list(places.values())[1 : 1 + _OTHERS_NAMED]
    return f"; the same goes for {len(group) - 1:,} more" + (f", such as {', '.join(named)}" if named else "")
