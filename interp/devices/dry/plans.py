"""The instructions that a dry run must look at: those that meet others, and those that decide whether they do."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from hlotool.interp.base.recycling import Recycler
from hlotool.interp.devices.collectives import Collective
from hlotool.interp.devices.dry.facts import Facts
from hlotool.ir.effects import Transitive
from hlotool.ir.graph import Computation, Inst, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.ops import DEVICE_IDS, has_own_side_effect, is_stop
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part
from hlotool.passes.analysis.trips import TripCounts
from hlotool.passes.placing.placement import Placement
from hlotool.passes.spmd.regions import SHARD_MAP
from hlotool.passes.spmd.transfers import TRANSFERS


class PlannedInstruction(NamedTuple):
    inst: Inst
    meets: bool  # it is a collective or a transfer, or calls one
    is_needed: bool  # control flow depends on its result


class Plans:
    """Caches which instructions of a placed module a dry run must step through."""

    def __init__(self, placement: Placement) -> None:
        self.placement, self.module, self.grid = placement, placement.module, placement.grid
        self.facts = Facts(self.grid.size)
        self.regions = [Plans(region.placement) for region in placement.regions]
        self.meets = Transitive(self._is_meeting)
        # An op that calls such an instruction, as a map may, is no function of its operands.
        self.is_impure = Transitive(lambda inst: is_opaque(inst) or is_stop(inst) or inst.opcode in DEVICE_IDS)
        self._is_irregular = Transitive(self._may_vary)
        self._trip_counts = TripCounts(self.module)
        self._steps: dict[Computation, list[PlannedInstruction]] = {}
        self._sites: dict[Inst, Collective] = {}
        self._stops: dict[Inst, list[Inst]] = {}
        self._recycler = Recycler()

    def steps(self, computation: Computation) -> list[PlannedInstruction]:
        if computation not in self._steps:
            # An async done may name its start's computation, but does not run it.
            steps = (
                PlannedInstruction(inst, self.meets(inst) and Trait.RELAY not in inst.op.traits, inst in self.needed)
                for inst in computation.instructions
            )
            self._steps[computation] = [
                step for step in steps if (step.meets or step.is_needed) and step.inst.opcode != "parameter"
            ]
        return self._steps[computation]

    def site(self, inst: Inst) -> Collective:
        if inst not in self._sites:
            self._sites[inst] = Collective(inst, self.module, self.grid, 1, self._recycler)
        return self._sites[inst]

    def stops_in(self, inst: Inst) -> list[Inst]:
        """The collectives and transfers that an instruction calls, without their dones."""
        if inst not in self._stops:
            inner = (each for computation in callees_first(inst.called) for each in computation.instructions)
            self._stops[inst] = [each for each in inner if self._is_meeting(each)]
        return self._stops[inst]

    def repeats(self, inst: Inst) -> int | None:
        """How often a loop runs, if each trip makes the same meetings and nothing later depends on its result."""
        return None if self._is_irregular(inst) else self.trips(inst)

    def trips(self, inst: Inst) -> int | None:
        if inst.opcode == "while":
            return self._trip_counts.proved(inst)
        (axis,), carried = inst.attrs.dimensions, inst.attrs.num_carries
        scanned = inst.operands[0].shape if len(inst.operands) > carried else next(iter(inst.shape.leaves()))
        return int(scanned.dims[axis])

    @property
    def has_unseen_loops(self) -> bool:
        """Whether a loop that meets nobody, and so is not stepped through, is not known to end."""
        loops = (inst for inst in self.module.instructions() if inst.opcode == "while" and not self.meets(inst))
        return any(self.trips(loop) is None for loop in loops) or any(each.has_unseen_loops for each in self.regions)

    def is_small(self, inst: Inst, differs: bool) -> bool:
        shapes = (leaf for leaf in inst.shape.leaves() if not leaf.is_token)
        return all(leaf.is_array and leaf.is_static and self.facts.fits(leaf.size, differs) for leaf in shapes)

    @cached_property
    def needed(self) -> set[Inst]:
        upstream = Dataflow(callers_of(self.module)).upstream(self._deciders(), self._depends_on_operands)
        return {part.inst for part, _ in upstream}

    def _deciders(self) -> Iterator[Part]:
        for inst in filter(self.meets, self.module.instructions()):
            if inst.opcode == "conditional":
                yield Part(inst.operands[0])
            elif inst.opcode == "while":
                yield Part(inst.attrs.condition.root)
            elif inst.opcode in ("send-done", "recv-done"):
                yield Part(inst.operands[0], (1,))  # the ticket
            elif inst.op is SHARD_MAP:
                region = self.regions[inst.attrs.region]
                # The two sides have the same arrays, though maybe in other tuples.
                pairs = zip(_by_leaf(inst.operands), _by_leaf(region.module.entry.parameters), strict=True)
                yield from (Part(operand) for operand, parameter in pairs if parameter in region.needed)

    def _depends_on_operands(self, inst: Inst) -> bool:
        """Whether knowing more of its operands could tell more of its result."""
        return not is_opaque(inst) and inst.opcode not in TRANSFERS and inst.op is not SHARD_MAP

    def _is_meeting(self, inst: Inst) -> bool:
        if inst.op is SHARD_MAP:
            region: int = inst.attrs.region
            return self.regions[region].placement.meets
        return is_stop(inst)

    def _may_vary(self, inst: Inst) -> bool:
        if inst.opcode in TRANSFERS:
            return True
        if inst.op is SHARD_MAP:
            return any(operand in self.needed for operand in inst.operands)
        if inst.opcode not in ("while", "conditional") or not self.meets(inst):
            return False
        if inst.opcode == "conditional" or inst in self.needed or self._trip_counts.proved(inst) is None:
            return True
        return any(map(self.meets, inst.attrs.condition.instructions))


def is_opaque(inst: Inst) -> bool:
    """Whether an instruction may give each device something else, whatever its operands are."""
    if is_stop(inst) or Trait.DONE in inst.op.traits:
        return False
    return inst.opcode == "custom-call" or Trait.UNKNOWN in inst.op.traits or has_own_side_effect(inst)


def _by_leaf(instructions: Sequence[Inst]) -> list[Inst]:
    return [inst for inst in instructions for _ in inst.shape.leaves()]
