"""Deciding what runs on the GPU and what on the CPU, so that few values cross, and cutting the graph accordingly.

The same module always gives the same pieces in the same order: the kernel cache knows a CPU piece by its number.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum

from hlotool.interp.base.engine import needs_the_reference
from hlotool.interp.codegen.lowering import elementwise, movement
from hlotool.interp.codegen.lowering.module import ARRAY_RULES, lower
from hlotool.interp.codegen.nodes import Graph, Node, Region, maker_of, values_made_by
from hlotool.interp.codegen.ordering import regions_of, schedule
from hlotool.interp.codegen.processor import Processor
from hlotool.interp.cpu.target import host_target
from hlotool.interp.cuda.abilities import has_kernel
from hlotool.interp.cuda.allreduce import folds_on_gpu
from hlotool.interp.cuda.pieces import cut, inputs_of, is_repeated
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.liveness import last_uses

KNOWN_OPS = ("constant", "empty")  # no step makes them; they are there whenever they are wanted

_NEED_NO_STEP = (*KNOWN_OPS, "parameter", "state", "result")
_GPU_OPCODES = frozenset([*elementwise.RULES, *movement.RULES, "reduce"]) - {"scatter"}
_CPU_OPCODES = ARRAY_RULES.keys() - _GPU_OPCODES  # their nodes are arranged for the CPU's kernels


class Place(Enum):
    GPU = "in kernels, fused with its neighbours"
    CPU = "on the compiled CPU engine, fused with its neighbours"
    CONTROL = "a loop or conditional that the host steps through, since the GPU has work in it"
    ALL_REDUCE = "a meeting to which the operands come on the GPU"
    REFERENCE = "alone, on the reference engine"


_FUSED = (Place.GPU, Place.CPU)


@dataclass(eq=False)
class PlacedStep:
    """Nodes that run together have a `piece`, and `node` is their last. A control step has its `blocks`."""

    place: Place
    node: Node
    inputs: list[Node]
    outputs: list[Node]
    piece: Graph | None = None
    blocks: list["PlacedBlock"] = field(default_factory=list)
    freed: list[Node] = field(default_factory=list)

    @property
    def inst(self) -> Inst:
        assert self.node.inst
        return self.node.inst


@dataclass(eq=False)
class PlacedBlock:
    """The entry, a branch, or a loop's test or body. `needs` are the values that it does not make itself."""

    steps: list[PlacedStep]
    results: list[Node]
    needs: set[Node]

    def every_step(self) -> Iterator[PlacedStep]:
        for step in self.steps:
            yield step
            for block in step.blocks:
                yield from block.every_step()


def partition(module: Module) -> tuple[list[Node], PlacedBlock]:
    """Lower a module, and return the arrays among its parameters and the steps of its entry."""
    if needs_the_reference(module):
        raise UnsupportedError("the cuda backend needs static shapes and no buffer types", rule="cuda")
    # Matrix products stay on the host, and pads may go to the GPU, which has no masked loads.
    parameters, entry = lower(module, Processor(host_target().panel_bytes), uncut=_GPU_OPCODES)
    return parameters, _Partitioner(entry).whole(entry)


class _Partitioner:
    def __init__(self, entry: Region) -> None:
        self._members: dict[Region, list[Node]] = defaultdict(list)
        self._fixed: dict[Node, Place | None] = {}
        self._reducing: set[Node] = set()  # reductions and all-reduces for the GPU, and the control flow around them
        for node in schedule(entry)[0]:
            self._members[node.region].append(node)
            if any(not self._reducing.isdisjoint(self._members[region]) for region in regions_of(node)):
                self._reducing.add(node)
            self._fixed[node] = self._fixed_place(node)
            if self._fixed[node] in (Place.GPU, Place.ALL_REDUCE):
                self._reducing.add(node)

    def _fixed_place(self, node: Node) -> Place | None:
        """None for a node that can run on either side."""
        if node in self._reducing or any(each.effects or each.condition_effects for each in regions_of(node)):
            return Place.CONTROL
        if node.op in ("host", "own-call"):
            return Place.ALL_REDUCE if node.inst and folds_on_gpu(node.inst) else Place.REFERENCE
        if not has_kernel(node) or (node.inst and node.inst.opcode in _CPU_OPCODES):
            return Place.CPU
        return Place.GPU if node.op == "reduce" else None

    def whole(self, region: Region) -> PlacedBlock:
        return self._block(region, self._members[region], region.effects, region.results)

    def _loop(self, loop: Region) -> list[PlacedBlock]:
        nodes, tested = self._members[loop], {*loop.condition_effects, loop.test}
        middle = max((at + 1 for at, node in enumerate(nodes) if node in tested), default=0)
        body = self._block(loop, nodes[middle:], loop.effects, loop.results)
        return [self._block(loop, nodes[:middle], loop.condition_effects, [loop.test], body.needs), body]

    def _block(
        self, region: Region, nodes: list[Node], effects: list[Node], results: list[Node], kept: Collection[Node] = ()
    ) -> PlacedBlock:
        """`kept` are values that a later block takes from this one."""
        lasting, observable = {*results, *kept}, set(effects)
        singles = self._live_steps(nodes, observable, lasting)
        users: dict[Node, list[Node]] = defaultdict(list)
        for node, single in singles.items():
            for value in single.inputs:
                users[maker_of(value)].append(node)
        places = self._places(singles, users, is_entry=region.parent is None)
        steps, needed = [], set(lasting)
        for group in reversed(_groups(list(singles), users, places, observable)):
            step = singles[group[-1]]
            if (place := places[step.node]) in _FUSED:
                outputs = [value for node in group for value in values_made_by(node) if value in needed]
                piece, inputs = cut(group, outputs, self._members)
                step = PlacedStep(place, step.node, inputs, outputs, piece)
            needed.update(step.inputs)
            steps.append(step)
        steps.reverse()
        for step, freed in zip(steps, last_uses([step.inputs + step.outputs for step in steps], lasting), strict=True):
            step.freed = freed
        is_outside = (value for value in needed if maker_of(value) not in singles and value.op not in KNOWN_OPS)
        return PlacedBlock(steps, results, set(is_outside))

    def _live_steps(self, nodes: list[Node], observable: set[Node], lasting: set[Node]) -> dict[Node, PlacedStep]:
        """A step for each node that must run, in order. A broadcast is left out if only pieces use it."""
        steps, needed = {}, set(lasting)
        for node in reversed(nodes):
            if node.op not in _NEED_NO_STEP and (node in observable or not needed.isdisjoint(values_made_by(node))):
                steps[node] = self._step_alone(node)
                needed.update(steps[node].inputs)
        return dict(reversed(steps.items()))

    def _step_alone(self, node: Node) -> PlacedStep:
        step = PlacedStep(self._fixed[node] or Place.GPU, node, list(node.operands), values_made_by(node))
        if step.place in _FUSED:
            step.inputs = inputs_of(node, self._members)
        elif step.place is Place.CONTROL:
            step.blocks = self._loop(node.loop) if node.op == "while" else list(map(self.whole, node.branches))
            needs = (value for block in step.blocks for value in block.needs)
            step.inputs += (value for value in needs if value.region.depth <= node.region.depth)
        return step

    def _places(
        self, singles: dict[Node, PlacedStep], users: Mapping[Node, list[Node]], is_entry: bool
    ) -> dict[Node, Place]:
        """What follows from the GPU's values stays there. Anything else runs where it is needed."""
        places: dict[Node, Place] = {}
        from_gpu: set[Node] = set()
        from_cpu: set[Node] = set()
        for node, single in singles.items():
            makers = list(map(maker_of, single.inputs))
            if place := self._fixed[node]:
                places[node] = place
                (from_gpu if node in self._reducing else from_cpu).add(node)
            elif not from_gpu.isdisjoint(makers):
                from_gpu.add(node)
            elif not from_cpu.isdisjoint(makers):
                from_cpu.add(node)
        for node, single in reversed(singles.items()):
            if node in places:
                continue
            wanted = {places[user] for user in users[node]} - {Place.CONTROL}
            if node in from_gpu and not is_repeated(node):
                stays = False
            elif wanted:
                stays = not wanted <= {Place.GPU, Place.ALL_REDUCE}
            else:
                # The host tests counters and selectors, and would have to wait for the GPU each time.
                may_steer = single.outputs[0].size == 1 and (bool(users[node]) or not is_entry)
                stays = node in from_cpu or (may_steer and node not in from_gpu)
            places[node] = Place.CPU if stays else Place.GPU
        return places


def _groups(
    nodes: Sequence[Node], users: Mapping[Node, list[Node]], places: Mapping[Node, Place], observable: set[Node]
) -> list[list[Node]]:
    """In the order in which they run. Each node runs as late as it can, which puts producers with their users."""
    stages: dict[Node, int] = {}  # counted from the end
    next_observable = 0
    for node in reversed(nodes):
        joins = places[node] if places[node] in _FUSED else None
        stages[node] = max((stages[user] + (places[user] is not joins) for user in users[node]), default=0)
        if node in observable:
            next_observable = stages[node] = max(stages[node], next_observable)
    groups: dict[tuple[int, object], list[Node]] = defaultdict(list)
    for node in nodes:
        groups[stages[node], places[node] if places[node] in _FUSED else node].append(node)
    return [groups[key] for key in sorted(groups, key=lambda key: -key[0])]
