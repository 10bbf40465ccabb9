"""Who meets whom at a collective."""

from functools import cached_property, lru_cache
from typing import NamedTuple

from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.groups import GroupMode, Groups, ReplicaGroups
from hlotool.passes.spmd.counts import shard_count
from hlotool.passes.spmd.grid import Grid


class GroupKey(NamedTuple):
    """Names one group of one collective. Devices that wait under equal keys meet each other."""

    collective: str
    group: int | frozenset[int]  # its number, or its members


class Seating:
    """The groups of devices. A large module has thousands of collectives, which share a few of these."""

    def __init__(self, groups: Groups) -> None:
        self.groups = groups
        self.digest = hash(groups)
        # For each device that takes part, the number of its group and its position there.
        self.positions = {
            device: (number, position) for number, group in enumerate(groups) for position, device in enumerate(group)
        }
        self.sources: dict[int, list[tuple[int, int]]] = {}  # of a permute's target: each source, and its turn

    @cached_property
    def members(self) -> list[frozenset[int]]:
        return list(map(frozenset, self.groups))


@lru_cache(maxsize=64)
def _seating_of_groups(mode: GroupMode, groups: ReplicaGroups, grid: Grid) -> Seating:
    return Seating(mode.devices(groups.groups, *grid))


@lru_cache(maxsize=64)
def _seating_of_pairs(mode: GroupMode, pairs: Groups, grid: Grid) -> Seating:
    """The devices that a permute's pairs chain together form a group."""
    chains: dict[int, list[int]] = {}
    sources: dict[int, list[tuple[int, int]]] = {}
    turns: dict[int, int] = {}
    for source, target in mode.devices(pairs, *grid) if pairs else ():
        turns[source] = turns.get(source, -1) + 1
        sources.setdefault(target, []).append((source, turns[source]))
        short, long = sorted((chains.setdefault(each, [each]) for each in (source, target)), key=len)
        if short is not long:
            long += short
            chains.update(dict.fromkeys(short, long))
    seating = Seating(tuple(tuple(sorted(chain)) for device, chain in sorted(chains.items()) if device == chain[0]))
    seating.sources, seating.digest = sources, hash((seating.groups, pairs))
    return seating


def seating_of(collective: Inst, grid: Grid) -> Seating:
    mode = GroupMode.of(collective.attrs)
    if collective.op.plain == "collective-permute":
        return _seating_of_pairs(mode, collective.attrs.source_target_pairs, grid)
    return _seating_of_groups(mode, collective.attrs.replica_groups, grid)


class Site:
    """One collective of a module on one grid: its groups of devices, and the keys under which they meet."""

    def __init__(self, inst: Inst, module: Module, grid: Grid) -> None:
        self.inst, self.module, self.grid = inst, module, grid
        self.opcode = inst.op.plain
        self.is_permute = self.opcode == "collective-permute"
        self.seating = seating_of(inst, grid)
        self.groups, self.positions, self.sources = self.seating.groups, self.seating.positions, self.seating.sources
        if not self.is_permute:
            self._check_group_size()

    def error(self, message: str, rule: str = "collective-operands") -> HloError:
        return HloError(f"%{self.inst.name}: {message}", self.inst.span, rule)

    def key(self, group: int, in_one_program: bool) -> GroupKey:
        """Where all devices run one program, they meet at one instruction, or at like ones with one channel.

        Where each has its own, nothing relates their instructions. As on real devices, whatever a member does next
        with the same group and channel is the partner.
        """
        if in_one_program:
            return GroupKey(self._identity, group)
        return GroupKey(self._channel, self.seating.members[group])

    @cached_property
    def _channel(self) -> str:
        return f"channel {self.inst.attrs.channel_id}"

    @cached_property
    def _identity(self) -> str:
        """Equal for instructions that meet each other, in any process and in any engine's copy of the module."""
        inst, attrs = self.inst, self.inst.attrs
        if attrs.channel_id is None:
            identity = f"at {inst.source.position(inst.start)}" if inst.source else inst.name
        else:
            reducer = attrs.to_apply.instructions if hasattr(attrs, "to_apply") else ()
            identity = f"{self._channel} {[each.opcode for each in reducer]}"
        shapes = ",".join(str(each.shape) for each in inst.operands)
        return f"{self.opcode} {identity} {shapes} {getattr(attrs, 'dimensions', ())} {self.seating.digest}"

    def _check_group_size(self) -> None:
        """The verifier cannot, where the size depends on the device count or is 1."""
        size, wanted = len(self.groups[0]), shard_count(self.inst)
        if wanted not in (None, size):
            raise self.error(f"the shapes are for groups of {wanted}, but these have {size}", "device-count")
        if self.opcode == "all-to-all" and self.inst.attrs.dimensions:
            length = self.inst.shape.dims[self.inst.attrs.dimensions[0]]
        else:
            length = self.inst.operands[2].shape.size if self.opcode == "ragged-all-to-all" else 0
        if length % size:
            raise self.error(f"a size of {length} does not divide among {size} devices", "device-count")


class Stop(NamedTuple):
    """Devices that stand at one site, in one of its groups."""

    site: Site
    group: int
    devices: tuple[int, ...]

    @property
    def members(self) -> tuple[int, ...]:
        return self.site.groups[self.group]
