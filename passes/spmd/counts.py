"""What collectives say about the number of devices.

This runs before the verifier, which needs the counts, so it passes over whatever is malformed.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from hlotool.ir.errors import Diagnostic, HloError, Note, Remedies
from hlotool.ir.graph import Inst
from hlotool.ir.groups import GroupMode, Groups, ListGroups
from hlotool.ir.wording import counted
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.transfers import transfer_mode, transfer_pairs

_NOUNS = {GroupMode.CROSS_PARTITION: "partition", GroupMode.FLATTENED_ID: "device"}


class Demand(NamedTuple):
    """An instruction needs exactly, or at least, so many `ids` of a mode."""

    inst: Inst
    mode: GroupMode
    ids: int
    exact: bool
    attribute: str

    def is_met(self, grid: Grid) -> bool:
        have = self.mode.id_count(*grid)
        if self.mode is GroupMode.CROSS_PARTITION and self.inst.opcode in ("send", "recv"):
            have = transfer_mode(self.inst, grid).id_count(*grid)
        return have == self.ids if self.exact else have >= self.ids


def fitting_grid(
    meetings: Sequence[Inst], replicas: int | None, partitions: int | None, opcodes: Collection[str]
) -> Grid:
    """Fill in the counts that are None. Raises HloError if the instructions do not fit the result."""
    demands = [demand for inst in meetings for demand in _demands(inst)]
    by_replica = "replica-id" in opcodes and "partition-id" not in opcodes
    grid = _implied(demands, replicas, partitions, by_replica)
    unmet = [demand for demand in demands if not demand.is_met(grid)]
    if not unmet:
        return grid
    # Suggest changing one count before both, and first the one that is in use.
    changes: list[tuple[int | None, int | None]] = [(None, grid.partitions), (grid.replicas, None)]
    if grid.replicas == 1 and not by_replica:
        changes.reverse()
    fits = (_implied(demands, *change, by_replica) for change in (*changes, (None, None)))
    fit = next((each for each in fits if all(demand.is_met(each) for demand in demands)), None)
    raise HloError([_complaint(unmet[0], grid, fit, demands)])


def shard_count(inst: Inst) -> int | None:
    """The size of group that the shapes call for, if they tell."""
    if not inst.operands:
        return None
    opcode = inst.op.plain
    dimensions: Sequence[int] = getattr(inst.attrs, "dimensions", ())
    if opcode == "all-to-all" and not dimensions:
        return len(inst.operands)
    if opcode not in ("all-gather", "reduce-scatter", "all-reduce-scatter") or len(dimensions) != 1:
        return None
    operand = inst.operands[-1].shape
    result = [operand, *inst.shape.leaves()][-1]
    (axis,) = dimensions
    if not 0 <= axis < min(operand.rank, result.rank):
        return None
    small, large = operand.dims[axis], result.dims[axis]
    if opcode != "all-gather":
        small, large = large, small
    return large // small if 0 < small <= large and large % small == 0 else None


def _demands(inst: Inst) -> Iterator[Demand]:
    attrs, mode = inst.attrs, GroupMode.of(inst.attrs)
    if inst.opcode in ("send", "recv"):
        mode = GroupMode.CROSS_PARTITION if attrs.channel_id else GroupMode.CROSS_REPLICA
        yield from _at_least(inst, mode, transfer_pairs(inst) or (), "frontend_attributes")
    elif hasattr(attrs, "source_target_pairs"):
        yield from _at_least(inst, mode, attrs.source_target_pairs, "source_target_pairs")
    elif labels := getattr(attrs, "replica_group_ids", None):
        yield Demand(inst, mode, len(labels), True, "replica_group_ids")
    elif hasattr(attrs, "replica_groups"):
        yield from _group_demands(inst, mode)


def _group_demands(inst: Inst, mode: GroupMode) -> Iterator[Demand]:
    groups, shards = inst.attrs.replica_groups, shard_count(inst)
    spans_partitions = mode is GroupMode.CROSS_REPLICA_AND_PARTITION
    if isinstance(groups, ListGroups):
        if not groups.groups:
            if shards and mode is not GroupMode.FLATTENED_ID:
                yield Demand(inst, GroupMode.FLATTENED_ID if spans_partitions else mode, shards, True, "shape")
            return
        if inst.opcode == "collective-broadcast":  # the one op that may leave devices out
            yield from _at_least(inst, mode, groups.groups, "replica_groups")
            return
        if sorted(each for group in groups.groups for each in group) != list(range(groups.id_count)):
            return
    yield Demand(inst, mode, groups.id_count, inst.opcode != "collective-broadcast", "replica_groups")
    if spans_partitions and shards:
        try:
            size = groups.group_size
        except KeyError:
            return
        if size > 0 and shards % size == 0:
            yield Demand(inst, GroupMode.CROSS_PARTITION, shards // size, True, "shape")


def _at_least(inst: Inst, mode: GroupMode, lists: Groups, attribute: str) -> Iterator[Demand]:
    if ids := [each for entry in lists for each in entry]:
        yield Demand(inst, mode, max(ids) + 1, False, attribute)


def _implied(demands: list[Demand], replicas: int | None, partitions: int | None, by_replica: bool) -> Grid:
    """The smallest grid that the demands call for, keeping the counts that are given."""

    def most(noun: str, exact: bool) -> int | None:
        counts = (each.ids for each in demands if _noun(each.mode) == noun and each.exact == exact)
        return max(counts, default=0) or None

    replicas = replicas or most("replica", exact=True)
    partitions = partitions or most("partition", exact=True)
    least_replicas, least_partitions = most("replica", exact=False), most("partition", exact=False)
    if devices := most("device", exact=True):
        # Global ids fix only the product of the two counts.
        only_replicas_matter = (by_replica or least_replicas) and not least_partitions
        if partitions or (not replicas and only_replicas_matter):
            replicas = replicas or _quotient(devices, partitions)
        else:
            partitions = _quotient(devices, replicas or least_replicas)
    elif replicas and not partitions and _transfers_fit_replicas(demands, replicas, least_partitions):
        least_partitions = None
    return Grid(_first_known(replicas, least_replicas), _first_known(partitions, least_partitions))


def _quotient(devices: int, other_count: int | None) -> int:
    return max(devices // (other_count or 1), 1)


def _first_known(count: int | None, least: int | None) -> int:
    return max(count or least or 1, 1)


def _transfers_fit_replicas(demands: list[Demand], replicas: int, ids: int | None) -> bool:
    """With one partition, the pairs of sends and recvs may mean replicas."""
    return replicas >= (ids or 1) and all(each.inst.opcode in ("send", "recv") for each in demands)


def _noun(mode: GroupMode) -> str:
    return _NOUNS.get(mode, "replica")


def _needs(demand: Demand) -> str:
    subject = "shape" if demand.attribute == "shape" else "groups" if "group" in demand.attribute else "pairs"
    amount = f"{'' if demand.exact else 'at least '}{demand.ids:,} {_noun(demand.mode)}{'s' * (demand.ids != 1)}"
    return f"the {subject} of %{demand.inst.name} {'is' if subject == 'shape' else 'are'} for {amount}"


def _complaint(demand: Demand, grid: Grid, fit: Grid | None, demands: list[Demand]) -> Diagnostic:
    message = f"{_needs(demand)}, but the run has {demand.mode.id_count(*grid):,}"
    notes = []
    remedies: Remedies = ()
    if fit:
        changes = {name: new for name, new, old in zip(Grid._fields, fit, grid, strict=True) if new != old}
        message += f"; {' and '.join(counted(count, name[:-1]) for name, count in changes.items())} would fit"
        remedies = tuple(changes.items())
    elif other := next((each for each in demands if each.ids != demand.ids and each.is_met(grid)), None):
        notes.append(Note(f"no count fits both: {_needs(other)}", other.inst.span_of(other.attribute)))
    return Diagnostic(
        message, demand.inst.span_of(demand.attribute), "device-count", notes=tuple(notes), remedies=remedies
    )
