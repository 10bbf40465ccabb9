"""Whether a module is one global program or runs per device, and on how many devices."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hlotool.ir import limits
from hlotool.ir.common import Header
from hlotool.ir.errors import InputError, LimitError, UnsupportedError
from hlotool.ir.graph import Inst, Module, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.ops import DEVICE_IDS
from hlotool.ir.wording import counted
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.spmd.async_calls import with_real_collectives
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.transfers import TRANSFERS, with_early_starts
from hlotool.passes.verify import verified

if TYPE_CHECKING:  # most modules have no regions, and start sooner without these
    from hlotool.passes.spmd.regions import Outlined
    from hlotool.passes.spmd.tilings import Tiling


class Placement(NamedTuple):
    """A module with the devices that it runs on."""

    source: Module  # as it was given
    module: Module  # verified, and ready for an engine
    grid: Grid
    reason: str  # what was chosen and why, as a sentence for the user; empty where there was no choice
    meets: bool = False  # whether any instruction needs the scheduler
    regions: Sequence["Region"] = ()
    bundles: Mapping[str, Sequence[Inst]] | None = None  # by name, the all-reduces that each new one stands for


class Region(NamedTuple):
    """A manual region of a global program, with one tiling for each leaf of its operands and of its results."""

    placement: Placement
    inputs: Sequence["Tiling"]
    outputs: Sequence["Tiling"]
    exits: Sequence[Inst]  # for each of the outputs, the instruction at which it leaves


def place(module: Module | Placement, replicas: int | None = None, partitions: int | None = None) -> Placement:
    """Verify a module and decide how it runs. A count that is None comes from the header, or else from the groups.

    A module that is placed already stays as it is, so that a caller who needs the grid early verifies only once.
    """
    if isinstance(module, Placement):
        return module
    if not isinstance(module, Module):
        raise TypeError(f"expected a Module, as parse and load give, not {type(module).__name__}")
    for name, count in (("replicas", replicas), ("partitions", partitions)):
        if count is not None and (not isinstance(count, int) or count < 1):
            raise InputError(f"{name} must be a whole number from 1, not {count!r}")
    plain = with_real_collectives(module)
    special = device_instructions(plain)
    if any(map(is_marker, special)):
        return _place_regions(plain, replicas, partitions)._replace(source=module)
    return _place(plain, special, replicas, partitions)._replace(source=module)


def with_fewer_meetings(placement: Placement) -> Placement:
    """The same program with independent all-reduces bundled, which only its speed shows."""
    if placement.grid.size == 1 or sum(inst.opcode == "all-reduce" for inst in placement.module.instructions()) < 2:
        return placement
    from hlotool.passes.spmd.bundles import bundled

    module, parts = bundled(placement.module)
    return placement._replace(module=module, bundles=parts)


def device_instructions(module: Module) -> list[Inst]:
    """Those that can run, and that know of devices."""
    ops = {inst.op for inst in module.instructions()}
    names = TRANSFERS | DEVICE_IDS | {"custom-call"}
    wanted = {op for op in ops if op.name in names or Trait.COLLECTIVE in op.traits}
    if not wanted:
        return []
    found = (inst for each in callees_first([module.entry]) for inst in each.instructions if inst.op in wanted)
    return [inst for inst in found if inst.opcode != "custom-call" or is_marker(inst)]


def _why_per_device(module: Module, special: list[Inst], partitions: int | None) -> str | None:
    if partitions is not None:
        return "the partition count was given"
    if module.header.is_scheduled:
        return "the module is scheduled"
    for inst in special:
        if inst.opcode == "partition-id":
            return f"%{inst.name} is a partition-id"
        if getattr(inst.attrs, "channel_id", None) is not None and not getattr(inst.attrs, "is_host_transfer", False):
            return f"%{inst.name} has a channel"
    return None


def device_grid(module: Module) -> tuple[Grid, bool]:
    """The devices that a module is meant for, and whether it is the program of one of them. It is not verified."""
    special = device_instructions(module)
    stated = Grid(max(module.header.replica_count, 1), max(module.header.num_partitions, 1))
    if any(map(is_marker, special)):
        regions = _place_regions(module, None, None).regions
        return max([stated, *(each.placement.grid for each in regions)], key=lambda each: each.size), False
    why = _why_per_device(module, special, None)
    _, grid, _ = _grids(module, special, None, None, bool(why))
    return (grid, True) if why else (Grid(grid.replicas, stated.partitions), stated.partitions == 1)


def _grids(
    module: Module, special: list[Inst], replicas: int | None, partitions: int | None, is_per_device: bool
) -> tuple[Grid, Grid, list[Inst]]:
    """The grid that the caller and the header state, the one that fits the collectives, and those."""
    header = module.header
    replicas = replicas or _known(header.replica_count)
    partitions = (partitions or _known(header.num_partitions)) if is_per_device else 1
    meetings = [inst for inst in special if inst.opcode in TRANSFERS or Trait.COLLECTIVE in inst.op.traits]
    grid = stated = Grid(replicas or 1, partitions or 1)
    if meetings:
        from hlotool.passes.spmd.counts import fitting_grid

        grid = fitting_grid(meetings, replicas, partitions, {inst.opcode for inst in special})
    return stated, grid, meetings


def _place(module: Module, special: list[Inst], replicas: int | None, partitions: int | None) -> Placement:
    header, why = module.header, _why_per_device(module, special, partitions)
    given = Grid(replicas or 1, partitions or 1)
    stated, grid, meetings = _grids(module, special, replicas, partitions, bool(why))
    if grid.size > limits.DEVICES:
        raise LimitError(f"{grid.size:,} devices are past the limit of {limits.DEVICES:,}")
    ready = verified(module, grid.replicas, grid.partitions if why else None)
    if not header.is_scheduled and any(inst.opcode in TRANSFERS for inst in meetings):
        ready = with_early_starts(ready)
    ready = _without_library_calls(ready)
    origin = ", as the groups imply" if grid != stated else ", as the header says" if grid != given else ""
    return Placement(module, ready, grid, _reason(header, grid, origin, why), bool(meetings))


def _without_library_calls(module: Module) -> Module:
    kinds = (inst.attrs.convolution_kind for inst in module.instructions() if inst.opcode == "convolution")
    if not any(inst.opcode == "custom-call" for inst in module.instructions()) and not any(kinds):
        return module
    from hlotool.passes.transform.library import expand_library_calls

    return expand_library_calls(module)


def _known(count: int) -> int | None:
    """A header's 1 is also what a module says that does not know."""
    return count if count > 1 else None


def _reason(header: Header, grid: Grid, origin: str, why_per_device: str | None) -> str:
    reason = f"running on {grid}{origin}" if grid.size > 1 else ""
    if why_per_device and grid.partitions > 1:
        return f"{reason}; it is a per-device program, because {why_per_device}"
    if not why_per_device and header.num_partitions > 1:
        return f"{reason or 'running'} as one global program, because the module is not partitioned yet"
    return reason


def _place_regions(module: Module, replicas: int | None, partitions: int | None) -> Placement:
    from hlotool.passes.spmd.nested import localise
    from hlotool.passes.spmd.regions import outline_regions
    from hlotool.passes.spmd.tilings import device_count

    module = verified(module, replicas, None)
    count = device_count(module)
    if partitions in (None, 1) and not module.header.is_scheduled:
        outer, found = outline_regions(module)
        if not _why_per_device(outer, device_instructions(outer), None):
            return _place_global(outer, found, replicas, count or _known(module.header.num_partitions))
    local = localise(module, partitions or count)
    return _place(local, device_instructions(local), replicas, partitions or count)


def _place_global(outer: Module, found: list["Outlined"], replicas: int | None, partitions: int | None) -> Placement:
    from hlotool.passes.spmd.nested import localise
    from hlotool.passes.spmd.regions import SHARD_MAP

    others = (inst for inst in outer.instructions() if Trait.COLLECTIVE in inst.op.traits and inst.op is not SHARD_MAP)
    if (other := next(others, None)) or (replicas or outer.header.replica_count) > 1:
        message = "a program with replicas or collectives outside its manual regions can only run per device"
        remedies = (("partitions", partitions or "M"),)
        raise UnsupportedError(f"{message}; give the partition count", other.span if other else None, remedies=remedies)
    regions = [Region(place(localise(each.module, partitions), 1, partitions), *each[1:]) for each in found]
    count = max((region.placement.grid.size for region in regions), default=1)
    reason = "running as one global program, because the module is not partitioned yet; "
    reason += f"its manual regions run on {Grid(1, count)}"
    if unjoined := [inst for region in regions for inst in region.exits if not is_marker(inst)]:
        reason += f"; {counted(len(set(unjoined)), 'result')} of a region, not joined, will be partition 0's"
    return Placement(outer, _without_library_calls(outer), Grid(1, 1), reason, regions=regions)
