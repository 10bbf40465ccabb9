"""What XLA:GPU's cost analysis knows of a kernel, kept up to date in time that does not depend on the kernel's size.

An op that is not elementwise starts a new index space for its operand. Everything in one index space is computed once
for each index, however many users it has, and anything in two index spaces is computed in both.
"""

from itertools import count
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.passes.analysis.cost import read_ratio, update_bytes, updated_in_place
from hlotool.passes.fusion.cycles import cycles
from hlotool.passes.fusion.emitters import Emitter, Heroes, Reach, heroes_of, loop_over, reach_through, transposition
from hlotool.passes.fusion.reasons import SIGNIFICANT_REDUCE
from hlotool.passes.fusion.tiling import can_be_tiled, is_tiled_fusion

_SAME_SPACE = opcodes_with(Trait.ELEMENTWISE | Trait.TUPLING)
_SAME_ORDER = opcodes_with(Trait.ELEMENTWISE) | {"bitcast", "constant", "parameter"}
_ROOT_SPACE, _OWN_SPACE = 0, 1  # that of the kernel's result, and the one that starts at the operand itself
_MOST_SPACES = 16  # past this they are only summed
_HUGE = 1e60
_fresh_space = count(2).__next__


class Usage(NamedTuple):
    """How a kernel uses an operand. Each index space has its reads of an element, and the copies of its code."""

    spaces: dict[int, tuple[float, float]]
    reads: float
    copies: float
    reach: Reach


def _usage(spaces: dict[int, tuple[float, float]], reach: Reach) -> Usage:
    reads = copies = 0.0
    for more_reads, more_copies in spaces.values():
        reads += more_reads
        copies += more_copies
    reads, copies = min(reads, _HUGE), min(copies, _HUGE)
    return Usage(spaces if len(spaces) <= _MOST_SPACES else {_OWN_SPACE: (reads, copies)}, reads, copies, reach)


_ELEMENTWISE_USAGE = {reach: _usage({_ROOT_SPACE: (1.0, 1.0)}, reach) for reach in Reach}


def _both(first: Usage | None, second: Usage) -> Usage:
    if first is None:
        return second
    spaces = first.spaces | second.spaces
    if _OWN_SPACE in first.spaces and _OWN_SPACE in second.spaces:
        (reads, copies), (more_reads, more_copies) = first.spaces[_OWN_SPACE], second.spaces[_OWN_SPACE]
        spaces[_OWN_SPACE] = (reads + more_reads, copies + more_copies)
    return _usage(spaces, max(first.reach, second.reach))


class Estimate:
    """`lone` is the instruction of a kernel that is no fusion, for which XLA counts bytes by rules of its own."""

    __slots__ = (
        "can_be_tiled", "code_size", "cycles", "heroes", "is_tiled", "lone", "moves_elements", "reduces_much",
        "reductions", "reindexings", "shared_bytes", "strides", "target", "usages", "version", "written_bytes",
    )  # fmt: skip

    def __init__(self, inst: Inst) -> None:
        """Of one instruction, without looking inside a fusion."""
        opcode = inst.op.name
        self.lone: Inst | None = inst
        self.version = 0
        self.cycles = float(cycles(inst))
        self.code_size = 1.0
        self.reindexings = int(opcode not in _SAME_ORDER)  # how many of its ops are not elementwise
        self.heroes: Heroes = heroes_of(inst)
        hero = self.heroes.chosen
        self.shared_bytes, self.reductions = hero.shared_bytes, int(hero.emitter is Emitter.REDUCTION)
        self.reduces_much = opcode == "reduce" and (
            inst.operands[0].shape.size >= SIGNIFICANT_REDUCE * max(self.heroes.plain.extent, 1)
        )
        permutation = transposition(inst).permutation if opcode in ("transpose", "copy") else ()
        self.moves_elements = opcode == "copy" or len(permutation) > 1
        # Neighbouring threads read far apart, unless a tiled transpose is the hero.
        self.strides = bool(permutation) and permutation[-1] != len(permutation) - 1 and not _is_made_up(inst)
        self.is_tiled, self.can_be_tiled = False, can_be_tiled(inst)
        self.written_bytes = _written_bytes(inst)
        self.target = inst.operands[0] if opcode == "dynamic-update-slice" else None
        self.usages: dict[Inst, Usage] = {}
        reach = reach_through(inst)
        for index, operand in enumerate(inst.operands):
            if opcode in _SAME_SPACE:
                self.usages[operand] = _ELEMENTWISE_USAGE[reach]
            else:
                usage = _usage({_OWN_SPACE: (_reads(inst, index), 1.0)}, reach)
                self.usages[operand] = _both(self.usages.get(operand), usage)

    def usages_with(self, value: Inst, producer: "Estimate") -> dict[Inst, Usage]:
        """How the producer's operands would be used, if the producer of `value` were copied into this kernel."""
        outer, usages = self.usages[value], self.usages
        if _OWN_SPACE in outer.spaces:
            spaces = dict(outer.spaces)
            spaces[_fresh_space()] = spaces.pop(_OWN_SPACE)
            outer = outer._replace(spaces=spaces)
        renamed = {_OWN_SPACE: _OWN_SPACE}
        found = {}
        for operand, inner in producer.usages.items():
            reach = max(outer.reach, inner.reach)
            if len(inner.spaces) == 1 and _ROOT_SPACE in inner.spaces:
                usage = outer if reach is outer.reach else outer._replace(reach=reach)
            else:
                spaces = dict(outer.spaces) if _ROOT_SPACE in inner.spaces else {}
                for space, (reads, copies) in inner.spaces.items():
                    if space != _ROOT_SPACE:
                        renamed[space] = renamed.get(space) or _fresh_space()
                        spaces[renamed[space]] = (reads * outer.reads, copies * outer.copies)
                usage = _usage(spaces, reach)
            found[operand] = _both(usages.get(operand), usage)
        return found

    def heroes_with(self, value: Inst, producer: "Estimate") -> Heroes:
        """An update runs over its own elements only while its target is in memory. Else it writes the whole result."""
        heroes = self.heroes
        if value is self.target and not _keeps_in_place(value, producer):
            heroes = heroes._replace(plain=loop_over(heroes.plain.extent))
        return heroes.with_producer(producer.heroes, self.usages[value].reach)

    def absorb(self, value: Inst, producer: "Estimate") -> None:
        """Copy the producer of an operand into this kernel."""
        changed, self.heroes = self.usages_with(value, producer), self.heroes_with(value, producer)
        if value is self.target:
            self.target = value.operands[0] if _keeps_in_place(value, producer) else None
        outer = self.usages.pop(value)
        self.usages.update(changed)
        self._add(producer, outer.reads, outer.copies)

    def join(self, other: "Estimate", values: list[Inst]) -> None:
        """Make this a kernel with the results of both. `values` are the other's results, which this one may read."""
        for value in values:
            if value in self.usages:
                self.absorb(value, other)
                break
        else:
            for operand, usage in other.usages.items():
                self.usages[operand] = _both(self.usages.get(operand), usage)
            self._add(other, 1.0, 1.0)
        self.written_bytes += other.written_bytes
        if other.heroes.chosen.emitter > self.heroes.chosen.emitter:
            self.heroes = other.heroes

    def _add(self, other: "Estimate", runs: float, copies: float) -> None:
        self.lone = None
        self.version += 1
        self.cycles = min(self.cycles + runs * other.cycles, _HUGE)
        self.code_size = min(self.code_size + copies * other.code_size, _HUGE)
        self.shared_bytes += other.shared_bytes
        self.reductions += other.reductions
        self.reindexings += other.reindexings
        self.reduces_much |= other.reduces_much
        self.moves_elements |= other.moves_elements
        self.strides |= other.strides
        self.is_tiled |= other.is_tiled
        self.can_be_tiled &= other.can_be_tiled


def _keeps_in_place(value: Inst, producer: Estimate) -> bool:
    return value.op.name == "bitcast" and producer.lone is value


def estimate_of(inst: Inst) -> Estimate:
    return _of_fusion(inst) if inst.op.name == "fusion" else Estimate(inst)


def _of_fusion(fusion: Instruction[a.Fusion]) -> Estimate:
    """Arrive at what fusing the body, from its root upwards, would have given."""
    body = fusion.attrs.calls
    estimate = Estimate(body.root)
    if body.root.op.name == "parameter":
        estimate.usages[body.root] = _ELEMENTWISE_USAGE[Reach.UNARY]
    for inst in reversed(body.instructions):
        if inst in estimate.usages and inst.op.name != "parameter":
            estimate.absorb(inst, Estimate(inst))
    inner, estimate.usages = estimate.usages, {}
    if estimate.target:
        estimate.target = dict(zip(body.parameters, fusion.operands, strict=False)).get(estimate.target)
    for parameter, operand in zip(body.parameters, fusion.operands, strict=False):
        usage = inner.get(parameter) or _usage({}, Reach.OTHER)
        estimate.usages[operand] = _both(estimate.usages.get(operand), usage)
    estimate.lone, estimate.written_bytes = None, _written_bytes(fusion)
    estimate.is_tiled = is_tiled_fusion(fusion)
    estimate.can_be_tiled |= estimate.is_tiled
    return estimate


def _reads(inst: Inst, index: int) -> float:
    opcode = inst.op.name
    if opcode == "dynamic-update-slice" and index == 0:
        return 1 - inst.operands[1].shape.size / max(inst.shape.size, 1)
    return 1.0 if opcode == "pad" or (opcode == "reduce-window" and index) else min(read_ratio(inst, index), _HUGE)


def _written_bytes(inst: Inst) -> int:
    in_place = updated_in_place(inst)
    return update_bytes(in_place[1]) if in_place else inst.shape.byte_size


def _is_made_up(transpose: Inst) -> bool:
    """Whether its operand is a broadcast or an iota, which can be read in any order."""
    source = transpose.operands[0]
    for _ in range(8):
        if len(source.operands) != 1 or reach_through(source) is not Reach.UNARY:
            break
        source = source.operands[0]
    return source.op.name in ("broadcast", "iota")
