"""A computation as a diff sees it: without names or order, and with its fusions opened."""

from collections.abc import Iterable

from hlotool.ir.equality import without_unused_elements
from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.ops import DONES, opcodes_with
from hlotool.passes.diff.properties import Properties

_MEETING = opcodes_with(Trait.COLLECTIVE | Trait.TRANSFER) - DONES
_BITS = 32  # two numbers in one sort and hash far more quickly than a pair


class Node:
    """An instruction. Equal numbers mean equal things, in both modules.

    `label` stands for the instruction alone, `callees` for what it calls, `below` for it with all that it is computed
    from, and `above` for it with all that is computed from it.
    """

    __slots__ = ("above", "after", "below", "callees", "fusion", "inst", "label", "operands", "uses")

    def __init__(self, inst: Inst, fusion: Inst | None, operands: list["Node"], label: int, callees: int) -> None:
        self.inst, self.fusion, self.operands, self.label, self.callees = inst, fusion, operands, label, callees
        self.after: list[Node] = []  # control predecessors
        self.uses: list[tuple[Node, int]] = []  # each user, and which of its operands this is
        self.below = self.above = 0

    @property
    def kernel(self) -> Inst:
        """The fusion that holds it, or else the instruction itself."""
        return self.fusion or self.inst


class Graph:
    """`nodes` has operands first. Computations with the same `fingerprint` have no difference."""

    def __init__(self, computation: Computation, properties: Properties, known: dict[Computation, "Graph"]) -> None:
        self.computation = computation
        self.nodes: list[Node] = []
        self.members: dict[Inst, list[Node]] = {}  # of each opened fusion
        self.inputs: dict[Inst, list[tuple[Inst, Node]]] = {}  # its parameters, and what it passes for them
        self._properties, self._known = properties, known
        self.root = self._add_all()
        # Where a schedule meets other devices, in its order; calls that do so are among them.
        self.meetings = list(filter(self._meets, self.nodes)) if properties.counts_order else []
        self.fingerprint = self._number_nodes()

    def _add_all(self) -> Node:
        nodes: dict[Inst, Node] = {}
        for inst in without_unused_elements(self.computation):
            if inst in nodes:  # an output of a fusion
                continue
            operands = [nodes[each] for each in inst.operands]
            if inst.op.name == "fusion" and _can_open(inst):
                self._add_fusion(inst, operands, nodes)
            else:
                nodes[inst] = self._add(inst, None, operands)
            if inst.control_predecessors:
                nodes[inst].after += [nodes[each] for each in inst.control_predecessors]
        return nodes[self.computation.root]

    def _add_fusion(self, fusion: Inst, operands: list[Node], nodes: dict[Inst, Node]) -> None:
        body, start = fusion.attrs.calls, len(self.nodes)
        self.inputs[fusion] = list(zip(body.parameters, operands, strict=True))
        inner: dict[Inst, Node] = dict(self.inputs[fusion])
        is_taken_apart = _is_only_taken_apart(fusion)
        for inst in body.instructions:
            if inst not in inner and not (is_taken_apart and inst is body.root):
                inner[inst] = self._add(inst, fusion, [inner[each] for each in inst.operands])
        self.members[fusion] = self.nodes[start:]
        if is_taken_apart:
            nodes.update((user, inner[body.root.operands[user.attrs.index]]) for user in fusion.users)
        else:
            nodes[fusion] = inner[body.root]

    def _add(self, inst: Inst, fusion: Inst | None, operands: list[Node]) -> Node:
        callees = -1
        if inst.op.call_fields:
            callees = self._properties.number(tuple([self._graph(each).fingerprint for each in inst.called]))
        node = Node(inst, fusion, operands, self._properties.label(inst), callees)
        for position, operand in enumerate(operands):
            operand.uses.append((node, position))
        self.nodes.append(node)
        return node

    def _graph(self, callee: Computation) -> "Graph":
        if callee not in self._known:  # that of a fusion which stays closed
            self._known[callee] = Graph(callee, self._properties, self._known)
        return self._known[callee]

    def _meets(self, node: Node) -> bool:
        inst = node.inst
        return inst.op.name in _MEETING or (
            node.callees >= 0 and any(self._known[each].meetings for each in inst.called)
        )

    def _number_nodes(self) -> int:
        properties, number = self._properties, self._properties.number
        for node in self.nodes:
            node.below = number((node.label, node.callees, *[each.below for each in node.operands]))
        for node in reversed(self.nodes):
            uses = [user.above << _BITS | position for user, position in node.uses]
            uses.sort()
            node.above = number((node.label, node.callees, node is self.root, *uses))
        fusions = [
            (properties.label(fusion), _places(members), sorted(self._input_labels(fusion)))
            for fusion, members in self.members.items()
        ]
        orderings = [(_places([node]), _places(node.after)) for node in self.nodes if node.after]
        frozen = tuple((label, places, tuple(inputs)) for label, places, inputs in sorted(fusions))
        whole = _places(self.nodes), frozen, tuple(sorted(orderings)), tuple(each.below for each in self.meetings)
        return number((self.root.below, self.computation.thread, whole))

    def _input_labels(self, fusion: Inst) -> list[tuple[int, int]]:
        return [(node.below, self._properties.label(parameter)) for parameter, node in self.inputs[fusion]]


def graphs_of(module: Module, properties: Properties) -> dict[Computation, Graph]:
    """For all that the entry reaches, but for the insides of opened fusions."""
    computations = callees_first([module.entry])
    needed, graphs = {module.entry}, dict[Computation, Graph]()
    for computation in computations:
        for inst in computation.instructions:
            if inst.op.call_fields and inst.op.name != "fusion":
                needed.update(inst.called)
    for computation in computations:
        if computation in needed:
            graphs[computation] = Graph(computation, properties, graphs)
    return graphs


def _places(nodes: Iterable[Node]) -> tuple[int, ...]:
    return tuple(sorted([node.below << _BITS | node.above for node in nodes]))


def _can_open(fusion: Inst) -> bool:
    body = fusion.attrs.calls
    return len(body.parameters) == len(fusion.operands) and body.root.opcode != "parameter"


def _is_only_taken_apart(fusion: Inst) -> bool:
    """Whether the tuple of a fusion's outputs, and the picking from it, say nothing of their own."""
    root = fusion.attrs.calls.root
    if root.opcode != "tuple" or root.users or not fusion.users or fusion is fusion.parent.root:
        return False
    if any(each.control_predecessors or each.control_successors for each in (fusion, *fusion.users)):
        return False
    return all(
        user.opcode == "get-tuple-element" and 0 <= user.attrs.index < len(root.operands) and not user.common.sharding
        for user in fusion.users
    )
