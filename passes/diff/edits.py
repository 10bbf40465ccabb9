"""From the match of two computations to what was added, removed, changed and fused otherwise."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

from hlotool.ir.graph import Computation, Inst
from hlotool.passes.diff.graphs import Graph, Node
from hlotool.passes.diff.matching import match
from hlotool.passes.diff.properties import Change, Properties


class Edit(NamedTuple):
    """One finding. Its `kind` is "changed", for one instruction on each side or for none if the header changed.

    Or it is "added", "removed" or "replaced", for instructions that hang together; `changes` then says who uses them.
    Or it is "reordered", for two collectives that a schedule runs the other way round.
    """

    kind: str
    before: list[Inst]
    after: list[Inst]
    changes: list[Change]
    follows: "tuple[Edit | Regrouping, ...]" = ()  # the edits that this one causes


class Regrouping(NamedTuple):
    """The same work in other kernels, each a fusion or a lone instruction: "merged", "split", "fused" or "unfused"."""

    kind: str
    before: list[Inst]
    after: list[Inst]


class PairDiff:
    """The differences of two computations. Those of what they call are left to `callee_pairs`."""

    def __init__(self, first: Graph, second: Graph, properties: Properties) -> None:
        self._first, self._second, self._properties = first, second, properties
        self._partners = match(first, second)
        self._originals: dict[Node, Node] = {}
        self._find_copies(first)
        self._find_copies(second)
        self._pairs = [(self._partners[node], node) for node in second.nodes if node in self._partners]
        self._ours = set(first.nodes)
        self._leaders: dict[Node, Node] = {}  # a forest that joins lone nodes into edits
        self._rewirings: list[tuple[Node, Change]] = []

    def _find_copies(self, graph: Graph) -> None:
        """Fusion repeats a cheap instruction for each kernel that reads it. Such a copy is no new instruction."""
        if not graph.members:
            return
        matched = {node.below: node for node in graph.nodes if node in self._partners}
        for node in graph.nodes:
            twin = None if node in self._partners or not node.uses else matched.get(node.below)
            if twin and twin.fusion is not node.fusion:
                self._originals[node] = twin

    def _counterpart(self, node: Node) -> Node | None:
        return self._partners.get(self._originals.get(node, node))

    def _is_same_value(self, before: Node, after: Node) -> bool:
        counterpart = self._counterpart(before)
        if counterpart is None or self._counterpart(after) is None:
            return False
        is_copy = counterpart.below == after.below and counterpart.fusion is not after.fusion
        return counterpart is after or is_copy or self._counterpart(after) is before

    def callee_pairs(self) -> Iterator[tuple[Computation, Computation]]:
        for before, after in self._pairs:
            if before.callees != after.callees and before.inst.opcode == after.inst.opcode:
                yield from zip(before.inst.called, after.inst.called, strict=False)

    def edits(self) -> list[Edit]:
        first, second = self._first.computation, self._second.computation
        edits = [
            Edit("changed", [before.inst], [after.inst], changes)
            for before, after in self._pairs
            if (changes := [*self._own_changes(before, after), *self._edge_changes(before, after)])
        ]
        whole = list(self._rewired(f"root of %{second.name}", self._first.root, self._second.root))
        if first.thread != second.thread:
            whole.append(Change(f"execution_thread of %{second.name}", first.thread, second.thread))
        if whole:
            edits.append(Edit("changed", [first.root], [second.root], whole))
        return [*edits, *self._fusion_edits(), *self._lone_edits(), *self._reorderings()]

    def _reorderings(self) -> Iterator[Edit]:
        """Devices whose schedules start collectives in different orders may wait for each other for ever."""
        ours, theirs = self._first.meetings, self._second.meetings
        if [each.below for each in ours] == [each.below for each in theirs]:
            return
        places = {self._partners.get(node): at for at, node in enumerate(ours)}
        swaps = [
            pair for pair in pairwise(node for node in theirs if node in places) if places[pair[0]] > places[pair[1]]
        ]
        if swaps:
            after = swaps[0]
            before = [self._partners[each] for each in reversed(after)]
            change = Change("order", _names(before), _names(list(after)))
            more = [Change("further places where the order differs", "0", str(len(swaps) - 1))] * (len(swaps) > 1)
            yield Edit("reordered", [each.inst for each in before], [each.inst for each in after], [change, *more])

    def _own_changes(self, before: Node, after: Node) -> Iterator[Change]:
        if before.label != after.label:
            yield from self._instruction_changes(before.inst, after.inst)
        counts = [len(each.inst.called) for each in (before, after)] if before.callees != after.callees else [0, 0]
        if counts[0] != counts[1] and before.inst.opcode == after.inst.opcode:
            yield Change("number of computations", *map(str, counts))

    def _instruction_changes(self, before: Inst, after: Inst) -> Iterator[Change]:
        yield from self._properties.changes(before, after)
        if not (self._inherits_shape(before) and self._inherits_shape(after)):
            yield from self._properties.shape_changes(before.shape, after.shape)

    def _inherits_shape(self, inst: Inst) -> bool:
        """Whether it only repeats the shapes of other instructions, where a change is reported."""
        number = self._properties.shape
        if inst.opcode == "tuple":
            return list(map(number, inst.shape.elements)) == [number(each.shape) for each in inst.operands]
        if inst.opcode == "get-tuple-element" and inst.operands:
            source = inst.operands[0].shape.at([inst.attrs.index])
        else:
            passes_root = inst.opcode in ("call", "fusion", "while", "conditional") and inst.called
            source = inst.called[-1].root.shape if passes_root else None
        return source is not None and number(source) == number(inst.shape)

    def _edge_changes(self, before: Node, after: Node) -> Iterator[Change]:
        if len(before.operands) == len(after.operands):
            for position, (old, new) in enumerate(zip(before.operands, after.operands, strict=True)):
                if self._partners.get(old) is not new:
                    yield from self._rewired(f"operand {position}", old, new, after)
        else:
            yield from self._list_change("operands", before.operands, after.operands, after)
        if before.after or after.after:
            kept = {self._counterpart(each) for each in before.after} - {None}
            if kept != {each for each in after.after if self._counterpart(each)}:
                yield Change("control-predecessors", _names(before.after), _names(after.after))

    def _rewired(self, what: str, old: Node, new: Node, user: Node | None = None) -> Iterator[Change]:
        """The change, unless it belongs to the edit that added or removed one of the two."""
        if self._is_same_value(old, new):
            return
        lone = [each for each in (old, new) if not self._counterpart(each)]
        if not lone:
            yield Change(what, _names([old]), _names([new]))
            return
        self._unite(lone[0], lone[-1])
        place = f"{what} of %{user.inst.name}" if user else what
        self._rewirings.append((lone[0], Change(place, _names([old]), _names([new]))))

    def _list_change(self, what: str, old: list[Node], new: list[Node], user: Node) -> Iterator[Change]:
        kept_old, kept_new = ([each for each in side if self._counterpart(each)] for side in (old, new))
        if len(kept_old) != len(kept_new) or not all(map(self._is_same_value, kept_old, kept_new)):
            yield Change(what, _names(old), _names(new))
        else:
            lone = next(each for each in (*old, *new) if not self._counterpart(each))
            self._rewirings.append((lone, Change(f"{what} of %{user.inst.name}", _names(old), _names(new))))

    def _leader(self, node: Node) -> Node:
        while (parent := self._leaders.get(node, node)) is not node:
            self._leaders[node] = self._leaders.get(parent, parent)
            node = parent
        return node

    def _unite(self, first: Node, second: Node) -> None:
        self._leaders[self._leader(first)] = self._leader(second)

    def _lone_edits(self) -> list[Edit]:
        lone = [node for node in (*self._first.nodes, *self._second.nodes) if not self._counterpart(node)]
        for node in lone:
            for operand in node.operands:
                if not self._counterpart(operand):
                    self._unite(operand, node)
        edits: dict[Node, Edit] = {}
        for node in lone:
            edit = edits.setdefault(self._leader(node), Edit("replaced", [], [], []))
            (edit.before if node in self._ours else edit.after).append(node.inst)
        for node, change in self._rewirings:
            edits[self._leader(node)].changes.append(change)
        return [
            edit if edit.before and edit.after else edit._replace(kind="added" if edit.after else "removed")
            for edit in edits.values()
        ]

    def _kernels_of(self, members: list[Node]) -> list[Inst]:
        """Where the other side does the work of a fusion. Constants are no work."""
        found: dict[Inst, None] = {}
        for node in members:
            if node.inst.opcode != "constant" and (counterpart := self._counterpart(node)):
                is_copy_among_fusions = node in self._originals and counterpart.fusion
                if not is_copy_among_fusions:
                    found[counterpart.kernel] = None
        return list(found)

    def regroupings(self) -> Iterator[Regrouping]:
        for fusion, members in self._second.members.items():
            sources = self._kernels_of(members)
            if len(sources) > 1:
                yield Regrouping("merged", sources, [fusion])
            elif sources and sources[0] not in self._first.members:
                yield Regrouping("fused", sources, [fusion])
        for fusion, members in self._first.members.items():
            targets = self._kernels_of(members)
            if len(targets) > 1:
                yield Regrouping("split", [fusion], targets)
            elif targets and targets[0] not in self._second.members:
                yield Regrouping("unfused", [fusion], targets)

    def _fusion_edits(self) -> Iterator[Edit]:
        """What changed in the fusion instructions themselves, of those that hold the same work on both sides."""
        targets = {fusion: self._kernels_of(members) for fusion, members in self._first.members.items()}
        for after, members in self._second.members.items():
            sources = self._kernels_of(members)
            if len(sources) == 1 and targets.get(before := sources[0]) == [after]:
                is_alike = self._properties.label(before) == self._properties.label(after)
                if not is_alike and (changes := list(self._instruction_changes(before, after))):
                    yield Edit("changed", [before], [after], changes)
                yield from self._parameter_edits(before, after)

    def _parameter_edits(self, before: Inst, after: Inst) -> Iterator[Edit]:
        properties = self._properties
        old: dict[Hashable, tuple[Inst, Node]] = {
            self._counterpart(node): (parameter, node) for parameter, node in self._first.inputs[before]
        }
        for parameter, node in self._second.inputs[after]:
            if node not in old or properties.label(old[node][0]) == properties.label(parameter):
                continue
            earlier, source = old[node]
            changes = list(properties.common_changes(earlier, parameter))
            if properties.shape(source.inst.shape) == properties.shape(node.inst.shape):
                changes += properties.shape_changes(earlier.shape, parameter.shape)
            if changes:
                yield Edit("changed", [earlier], [parameter], changes)


def _names(nodes: list[Node]) -> str:
    return ", ".join(f"%{node.inst.name}" for node in nodes) or "none"
