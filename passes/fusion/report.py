"""Explanations: what fusing saved, and why each remaining edge was left."""

import re
from collections import deque
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from hlotool.ir.collector import collector_paused
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.wording import suggestion
from hlotool.passes.analysis.cost import Cost, is_kernel, module_cost
from hlotool.passes.analysis.origin import source_line
from hlotool.passes.fusion.decision import FusionDecision
from hlotool.passes.fusion.drawing import to_dot, to_svg
from hlotool.passes.fusion.driver import FusedComputation, Outcome
from hlotool.passes.fusion.groups import Group
from hlotool.passes.fusion.reasons import Reason, Refusal

_NUMBERS = re.compile(r"[._]?\d+")


class FusionReport:
    """The result of `explain_fusion`. Its parts are worked out when they are first asked for."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    @property
    def module(self) -> Module:
        """The fused module."""
        return self._outcome.after

    @cached_property
    def before(self) -> Cost:
        """The input's `kernels`, `bytes` and `flops`."""
        return module_cost(self._outcome.before)

    @cached_property
    def after(self) -> Cost:
        return module_cost(self._outcome.after)

    @cached_property
    def unfused(self) -> list[FusionDecision]:
        """Every edge that is left between two instructions outside fusions, the costliest first."""
        with collector_paused():
            found = [each for fused in self._outcome.computations for each in self._refusals(fused)]
        return sorted(found, key=lambda decision: (-decision.bytes, decision.reason == str(Reason.PRODUCER_UNFUSIBLE)))

    def grouped(self, edges: Sequence[FusionDecision] | None = None) -> list[list[FusionDecision]]:
        """The given edges, or else all that are unfused, with those of repeated layers together; the costliest first.

        Such edges have the same reasons, opcodes, shape and line, and names that differ only in numbers.
        """
        groups: dict[Hashable, list[FusionDecision]] = {}
        for each in self.unfused if edges is None else edges:
            stems = (_NUMBERS.sub("", each.producer), _NUMBERS.sub("", each.consumer))
            groups.setdefault((each.reason, each.causes, each.ends, each.source, each.bytes, stems), []).append(each)
        return sorted(groups.values(), key=lambda group: -group[0].bytes * len(group))

    def to_dot(self, around: str | None = None, radius: int = 2) -> str:
        """The fused module in Graphviz's language. With `around`, only what is within `radius` edges of that name."""
        return to_dot(self.module, self.unfused, around, radius)

    def to_svg(self, around: str | None = None, radius: int = 2) -> bytes:
        """The same as a picture. Raises UnsupportedError if Graphviz is not installed."""
        return to_svg(self.module, self.unfused, around, radius)

    def to_json(self, edges: Sequence[FusionDecision] | None = None) -> dict[str, Any]:
        """The costs, and the given edges or else all that are unfused.

        There is the `policy`, `before` and `after` (each with `kernels`, `bytes` and `flops`), and a list of `edges`:

        - `computation`, `producer`, `consumer`: Names in the input.
        - `producer_kernel`, `consumer_kernel`: The instructions that hold them in the output.
        - `fused`, `reason`, `causes`: `reason` is null if the two share a kernel. The names are stable.
        - `message`: The sentence. Its wording may change.
        - `bytes`: The producer's write plus the consumer's read, or 0 unless both are kernels. The list is sorted by
          it.
        - `figures`: `value_bytes`, `users`, `reads_per_element`, and each number in the sentence.
        - `file`, `line`, `column`: The producer's place in the HLO, or null.
        - `source_file`, `source_line`: Its place in the program, or null.
        """
        listed = [each.to_json() for each in (self.unfused if edges is None else edges)]
        return {
            "policy": self._outcome.policy,
            "before": self.before._asdict(),
            "after": self.after._asdict(),
            "edges": listed,
        }

    def why(self, first: str, second: str) -> list[FusionDecision]:
        """Whether two instructions share a kernel, and if not, the unfused edges on a shortest path between them.

        Names come from the input or the output, in either order. Raises InputError for an unknown one.
        """
        names = first.removeprefix("%"), second.removeprefix("%")
        decisions: list[FusionDecision] = []
        homes: dict[str, str] = {}
        for fused in self._outcome.computations:
            starts, ends = (self._named(fused, name) for name in names)
            for name, found in zip(names, (starts, ends), strict=True):
                if found:
                    homes[name] = fused.graph.computation.name
            if starts and ends:
                decisions += self._between(fused, starts, ends)
        if not decisions:
            raise InputError(self._why_no_answer(names, homes))
        return decisions

    def _why_no_answer(self, names: tuple[str, str], homes: dict[str, str]) -> str:
        written = {inst.name for module in (self._outcome.before, self.module) for inst in module.instructions()}
        for name in names:
            if name not in written:
                return f"there is no instruction %{name}{suggestion(name, sorted(written))}"
            if name not in homes:
                return (
                    f"%{name} took no part in fusion: it was inlined away or unused, or its computation is left alone"
                )
        first, second = names
        return f"%{first} is in %{homes[first]} and %{second} in %{homes[second]}; fusion stays within one computation"

    def _name(self, inst: Inst) -> str:
        return self._outcome.written_names.get(inst, inst.name)

    def _named(self, fused: FusedComputation, name: str) -> list[Inst]:
        """An instruction inside one of the input's fusions stands for that fusion, and a new fusion for its root."""
        instructions = fused.graph.computation.instructions
        return (
            [inst for inst in instructions if self._name(inst) == name]
            or [inst for inst in instructions if inst.name == name]
            or [group.root for group, kernel in fused.kernels.items() if kernel.inst.name == name]
            or [
                inst
                for inst in instructions
                if inst.op.name == "fusion" and any(inner.name == name for inner in inst.attrs.calls.instructions)
            ]
        )

    def _between(self, fused: FusedComputation, starts: list[Inst], ends: list[Inst]) -> list[FusionDecision]:
        homes: dict[Inst, list[Group]] = {}
        for group, kernel in fused.kernels.items():
            for member in kernel.members:
                homes.setdefault(member, []).append(group)
        path = _shortest_path(starts, ends) or _shortest_path(ends, starts)
        refused = [
            self._refusal(fused, value, reader, group)
            for value, reader in pairwise(path)
            for group in homes.get(reader, ())
            if value in group.operands
        ]
        first, last = (path[0], path[-1]) if path else (starts[0], ends[0])
        holding_first = set(homes[first])
        shared = [group for group in homes[last] if group in holding_first]
        together = [self._answer(fused, first, last, group, group) for group in shared]
        if refused or together:
            return [*together, *refused]
        source, sink = _closest(homes[first], homes[last])
        refusal = fused.policy.explain_siblings(source, sink)
        reasons, message, figures = self._worded(refusal, first, last, {})
        answer = self._answer(fused, first, last, source, sink)
        return [answer.replace(reason=reasons[0], causes=tuple(reasons[1:]), message=message, figures=figures)]

    def _answer(self, fused: FusedComputation, first: Inst, last: Inst, source: Group, sink: Group) -> FusionDecision:
        """As if the two share a kernel."""
        kernel = fused.kernels[sink].inst.name
        return FusionDecision(
            computation=fused.graph.computation.name,
            producer=self._name(first),
            consumer=self._name(last),
            producer_kernel=fused.kernels[source].inst.name,
            consumer_kernel=kernel,
            reason=None,
            message=f"%{self._name(first)} and %{self._name(last)} are in one kernel, %{kernel}",
            causes=(),
            bytes=0,
            figures={},
            span=first.span,
            source=source_line(self._outcome.before, first),
        )

    def _refusals(self, fused: FusedComputation) -> Iterator[FusionDecision]:
        for group, kernel in fused.kernels.items():
            readers = {operand: member for member in reversed(kernel.members) for operand in member.operands}
            for value in kernel.operands:
                yield self._refusal(fused, value, readers[value], group)

    def _refusal(self, fused: FusedComputation, value: Inst, reader: Inst, consumer: Group) -> FusionDecision:
        graph = fused.graph
        producer, access, size = graph.owner[value], consumer.operands[value], value.shape.byte_size
        figures: dict[str, float] = {"value_bytes": size, "users": graph.user_count(value)}
        if consumer.profile.in_classic or consumer.profile.in_priority:
            figures["reads_per_element"] = access.reads
        reasons, message, figures = self._worded(fused.policy.explain(value, consumer), value, reader, figures)
        is_traffic = all(group.kind or is_kernel(group.root) for group in (producer, consumer))
        return FusionDecision(
            computation=graph.computation.name,
            producer=self._name(value),
            consumer=self._name(reader),
            producer_kernel=fused.kernels[producer].inst.name,
            consumer_kernel=fused.kernels[consumer].inst.name,
            reason=reasons[0],
            message=message,
            causes=tuple(reasons[1:]),
            bytes=size + round(size * min(access.reads, 1)) if is_traffic else 0,
            figures=figures,
            span=value.span,
            source=source_line(self._outcome.before, value),
            ends=f"{value.op.name} {value.shape} -> {reader.op.name}",
        )

    def _worded(
        self, first: Refusal, value: Inst, reader: Inst, figures: dict[str, float]
    ) -> tuple[list[str], str, dict[str, float]]:
        """The names of a refusal and of those behind it, their sentences, and all their figures."""
        reasons, sentences = [], []
        refusal: Refusal | None = first
        subject = reader
        while refusal:
            figures.update(refusal.figures)
            words = {
                "p": f"%{self._name(value)}",
                "c": f"%{self._name(subject)}",
                "p_op": value.op.name,
                "p_trait": "is a parameter" if value.op.name == "parameter" else "has a side effect",
                "c_op": subject.op.name,
                "other": f"%{self._name(refusal.other)}" if refusal.other else "",
            }
            reasons.append(str(refusal.reason))
            sentences.append(
                "before it was a fusion, " * refusal.is_earlier + refusal.reason.value.format_map(words | figures)
            )
            subject = refusal.other if refusal.reason is Reason.OTHER_USER_REFUSES and refusal.other else reader
            refusal = refusal.cause
        return reasons, "; ".join(sentences), figures


def _closest(firsts: list[Group], seconds: list[Group]) -> tuple[Group, Group]:
    """Of the kernels that hold copies of two instructions, a pair that reads one array, if there is such a pair."""
    readers = {operand: group for group in firsts for operand in group.operands if operand.shape.size > 1}
    pairs = ((readers[operand], group) for group in seconds for operand in group.operands if operand in readers)
    return next(pairs, (firsts[0], seconds[0]))


def _shortest_path(starts: list[Inst], ends: list[Inst]) -> list[Inst]:
    """Along users; empty if there is none."""
    came_from: dict[Inst, Inst | None] = dict.fromkeys(starts)
    pending, goals = deque(starts), set(ends)
    while pending:
        inst: Inst | None = pending.popleft()
        if inst in goals:
            path = []
            while inst:
                path.append(inst)
                inst = came_from[inst]
            return path[::-1]
        assert inst
        for user in inst.users:
            if user not in came_from:
                came_from[user] = inst
                pending.append(user)
    return []
