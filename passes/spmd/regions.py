"""The manual (shard_map) regions of a program that is not partitioned yet.

Each region becomes a module of its own, which runs per device. In the global program a `shard-map`
instruction takes its place. That is a collective, so any engine stops there and asks for the result.
"""

from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.common import Header, Int
from hlotool.ir.cursor import Cursor
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.infer.base import as_declared
from hlotool.ir.op import Op, Trait
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import tuple_shape
from hlotool.passes.analysis.calls import reached
from hlotool.passes.analysis.manual import JOINS, SPLITS, is_marker
from hlotool.passes.spmd.tilings import Tiling, tilings
from hlotool.passes.transform.outline import outline


class ShardMap(a.Channel):
    region: Int


SHARD_MAP = Op("shard-map", (0, None), as_declared, ShardMap, Trait.COLLECTIVE | Trait.SIDE_EFFECT | Trait.COSTLY)


class Outlined(NamedTuple):
    module: Module
    inputs: list[Tiling]  # one for each leaf of the operands
    outputs: list[Tiling]
    exits: list[Inst]  # for each of the outputs, the instruction at which it leaves


def outline_regions(module: Module) -> tuple[Module, list[Outlined]]:
    """Return the global program, and its outermost regions."""
    edit = Rewriter(module)
    found: list[Outlined] = []
    for computation in reached(edit.module):
        if any(map(is_marker, computation.instructions)):
            _Outliner(edit, computation).run(found)
    outer = edit.finish()
    outer.computations = callees_first([outer.entry])
    return outer, found


class _Outliner:
    """A region is whatever lies between splits and joins: a call as JAX writes it, or many instructions once inlined.

    The joins that have the same number of others before them form one region, which thus never feeds itself.
    """

    def __init__(self, edit: Rewriter, computation: Computation) -> None:
        self.edit, self.computation = edit, computation
        self.order = computation.instructions
        self.depth: dict[Inst, int] = {}  # how many regions a value lies in
        self.level: dict[Inst, int] = {}  # how many joins come before it
        self.entries: dict[Inst, list[Tiling]] = {}
        self.exits: dict[Inst, list[Tiling]] = {}
        self.inside: set[Inst] = set()  # what a region computes for itself if it needs it
        for inst in self.order:
            self._classify(inst)
        if self.depth[computation.root] and computation is edit.module.entry:
            self._show_first_device()

    def _show_first_device(self) -> None:
        """PyTorch-XLA returns every live tensor, also one inside a region. The result is then the first device's."""

        def leaving(value: Inst) -> Inst:
            if not self.depth[value]:
                return value
            way_out = self.edit.at(value).add("copy", [value], name=value.name)
            self.exits[way_out] = [Tiling(leaf, leaf, (1,) * leaf.rank, ((0,),)) for leaf in value.shape.leaves()]
            self.depth[way_out], self.level[way_out] = 0, self.level[value]
            return way_out

        root = self.computation.root
        if root.opcode == "tuple":
            self.computation.set_operands(root, list(map(leaving, root.operands)))
            self.depth[root] = 0
            self.inside.discard(root)
        else:
            self.computation.root = leaving(root)

    def _classify(self, inst: Inst) -> None:
        depth = max((self.depth[each] for each in inst.operands), default=0)
        self.level[inst] = max((self.level[each] + (each in self.exits) for each in inst.operands), default=0)
        self.depth[inst] = max(depth + is_marker(inst, SPLITS) - is_marker(inst, JOINS), 0)
        if is_marker(inst, SPLITS) and depth == 0:
            self.entries[inst] = tilings(inst, self.edit.module)
        elif is_marker(inst, JOINS) and depth <= 1:
            self.exits[inst] = tilings(inst, self.edit.module)
        elif depth or (inst.opcode != "parameter" and self.inside.issuperset(inst.operands)):
            self.inside.add(inst)

    def run(self, found: list[Outlined]) -> None:
        """Append the computation's regions, and put a `shard-map` in the place of each."""
        computation = self.computation
        if self.depth[computation.root]:
            message = f"%{computation.root.name} leaves a manual region without being joined"
            raise UnsupportedError(message, computation.root.span)
        # A region may be there only for its side effects.
        ends = [inst for inst in self.order if self.depth[inst] and not inst.users and inst in self.inside]
        moved = {*self.entries, *(inst for inst in self.order if self.depth[inst])}
        for level in sorted({self.level[inst] for inst in (*self.exits, *ends)}):
            exits, sinks = ([inst for inst in each if self.level[inst] == level] for each in (self.exits, ends))
            moved.update(self._outline(exits, sinks, found))
        computation.restore_order()
        computation.remove_dead(must_stay=lambda inst: inst not in moved)

    def _outline(self, exits: list[Inst], sinks: list[Inst], found: list[Outlined]) -> list[Inst]:
        """Return the instructions that were copied into the region."""
        results, first = [operand for inst in exits for operand in inst.operands], (exits or sinks)[0]
        given, members = self._cut(results + sinks)
        operands: list[Inst] = []
        inputs: list[Tiling] = []
        for inst in given:
            operands += inst.operands if inst in self.entries else [inst]
            inputs += self.entries.get(inst) or [Tiling(leaf, leaf) for leaf in inst.shape.leaves()]
        outputs = [tiling for inst in exits for tiling in self.exits[inst]]
        places = [inst for inst in exits for _ in self.exits[inst]]
        shape, attrs = tuple_shape(tiling.whole for tiling in outputs), ShardMap(region=len(found))
        found.append(Outlined(self._region(given, members, results, first), inputs, outputs, places))
        call = self.edit.at(first).add(SHARD_MAP, operands, attrs, shape, first.name)
        indices = iter(range(len(outputs)))
        for inst in exits:
            cursor = self.edit.at(inst)
            leaves = [cursor.element(call, next(indices)) for _ in self.exits[inst]]
            self.edit.replace(inst, cursor.nest(inst.shape, iter(leaves)))
        return members

    def _cut(self, ends: list[Inst]) -> tuple[list[Inst], list[Inst]]:
        """Return the values that come into the region behind `ends`, and its own instructions in their order."""
        pending, members = list(ends), set[Inst]()
        given: dict[Inst, None] = {}
        while pending:
            inst = pending.pop()
            if inst not in self.inside:
                given[inst] = None
            elif inst not in members:
                members.add(inst)
                pending += inst.operands
        return list(given), [inst for inst in self.order if inst in members]

    def _region(self, given: list[Inst], members: list[Inst], results: list[Inst], origin: Inst) -> Module:
        module, fresh = self.edit.module, self.edit.names.fresh
        body = Computation(fresh(f"{self.computation.name}.region"))
        copies = outline(body, given, members)
        body.root = Cursor(body, fresh, origin).add("tuple", [copies[each] for each in results], name=origin.name)
        header = Header(frontend_attributes=module.header.frontend_attributes)
        return Module(module.name, callees_first([body]), body, header, module.stack_frames).clone()
