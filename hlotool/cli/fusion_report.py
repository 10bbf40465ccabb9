"""What `hlotool fuse` says: costs and decisions, as text and as JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

from hlotool.ir.wording import counted, in_thousands
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.fusion.decision import FusionDecision
from hlotool.passes.fusion.report import FusionReport

_NAMED_REPEATS = 3


def summary(report: FusionReport) -> Iterator[str]:
    before, after = report.before, report.after
    yield f"kernels      {before.kernels:,} -> {after.kernels:,}"
    yield f"bytes moved  {in_thousands(before.bytes, 'B')} -> {in_thousands(after.bytes, 'B')}"
    yield f"flops        {in_thousands(before.flops)} -> {in_thousands(after.flops)}"


def as_text(decision: FusionDecision, repeats: Sequence[FusionDecision] = ()) -> Iterator[str]:
    place = f"{decision.span}: " if decision.span else f"in %{decision.computation}: "
    verdict = "fused" if decision.fused else f"not fused [{', '.join([decision.reason or '', *decision.causes])}]"
    yield f"{place}%{decision.producer} -> %{decision.consumer}: {verdict}"
    yield f"    {decision.message}"
    figures = decision.figures
    if "users" in figures:
        facts = [f"{in_thousands(decision.bytes, 'B')} moved"] if decision.bytes else []
        facts += f"value of {in_thousands(int(figures['value_bytes']), 'B')}", counted(int(figures["users"]), "user")
        if (reads := figures.get("reads_per_element", 1)) != 1:
            facts.append(f"{reads:,.0f} reads per element" if reads >= 100 else f"{reads:.3g} reads per element")
        if (decision.producer_kernel, decision.consumer_kernel) != (decision.producer, decision.consumer):
            facts.append(f"now %{decision.producer_kernel} -> %{decision.consumer_kernel}")
        yield f"    {', '.join(facts)}"
    if decision.source:
        yield f"    %{decision.producer} comes from {decision.source[0]}:{decision.source[1]}"
    if repeats:
        names = ", ".join(f"%{each.producer}" for each in repeats[:_NAMED_REPEATS])
        names += ", ..." if len(repeats) > _NAMED_REPEATS else ""
        total = f", {in_thousands(decision.bytes * (1 + len(repeats)), 'B')} moved in all" if decision.bytes else ""
        yield f"    and {len(repeats):,} more like it{total}: from {names}"
    yield ""


def explanation(report: FusionReport, top: int | None) -> Iterator[str]:
    """Edges that add no kernel would drown the others, so they are only counted."""
    kernels = {each.name for each in kernel_computations(report.module)}
    parameters = {(inst.parent.name, inst.name) for inst in report.module.instructions() if inst.opcode == "parameter"}
    inside = [each for each in report.unfused if each.computation not in kernels]
    outside = [each for each in report.unfused if each.computation in kernels]
    listed = [each for each in outside if (each.computation, each.producer_kernel) not in parameters]
    groups = report.grouped(listed)
    for first, *repeats in groups[:top]:
        yield from as_text(first, repeats)
    if top is not None and len(groups) > top:
        yield f"and {counted(len(groups) - top, 'cheaper kind')} of edge"
    yield _tally(listed)
    counts = (len(outside) - len(listed), "from parameters"), (len(inside), "inside reducers and comparators")
    if others := " and ".join(f"{count:,} {where}" for count, where in counts if count):
        yield f"not shown: {others}; --format json lists them"


def _tally(decisions: list[FusionDecision]) -> str:
    reasons = Counter(each.reason for each in decisions).most_common()
    listed = ", ".join(f"{count:,} {reason}" for reason, count in reasons)
    return f"{counted(len(decisions), 'edge')} left unfused{': ' if listed else ''}{listed}"
