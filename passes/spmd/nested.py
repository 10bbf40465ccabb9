"""Manual regions inside a program that already runs per device, such as a shard_map within another.

There each device holds the whole of a value, so entering takes a slice and leaving is an all-gather.
"""

import math
from collections.abc import Mapping

from hlotool.ir import attrs as a
from hlotool.ir.cursor import Cursor, scalar_computation
from hlotool.ir.errors import HloError, UnsupportedError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.groups import ListGroups
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.manual import SPLITS, is_marker
from hlotool.passes.spmd.tilings import REDUCTION_OPCODES, Tiling, tilings


def localise(module: Module, partitions: int | None) -> Module:
    """Return the module with slices and all-gathers in place of the borders of manual regions."""
    edit = Rewriter(module)
    # Each is read before any is replaced, as a border may take its sharding from the one before.
    borders = {inst: tilings(inst, edit.module) for inst in edit.instructions() if is_marker(inst)}
    for inst, found in borders.items():
        cursor, cross = edit.at(inst), _take_tile if is_marker(inst, SPLITS) else _gather_tiles
        leaves = [leaf for operand in inst.operands for leaf in cursor.leaves(operand)]
        for index, tiling in enumerate(found):
            if math.prod(tiling.counts) * tiling.parts > 1:
                _check(inst, tiling, partitions)
            if math.prod(tiling.counts) > 1:
                leaves[index] = cross(cursor, leaves[index], tiling)
            if tiling.parts > 1:
                leaves[index] = (_take_part if is_marker(inst, SPLITS) else _combine_parts)(
                    cursor, leaves[index], tiling
                )
        edit.replace(inst, cursor.nest(inst.shape, iter(leaves)))
    return edit.finish()


def _check(inst: Inst, tiling: Tiling, partitions: int | None) -> None:
    if (count := sum(map(len, tiling.groups))) != partitions:
        message = f"the sharding of %{inst.name} is for {count} partitions, but the run has {partitions}"
        raise HloError(message, inst.span, "device-count", remedies=(("partitions", count),))
    if tiling.tile.size * math.prod(tiling.counts) != tiling.whole.size:
        raise UnsupportedError(f"%{inst.name} cuts {tiling.whole} unevenly within a per-device program", inst.span)


def _own_entry(cursor: Cursor, by_device: Mapping[int, int], element_type: ElementType) -> Inst:
    """The scalar that a table has for the partition that runs this."""
    shape, device = Shape(element_type, (len(by_device),)), cursor.add("partition-id", [], shape=Shape(ElementType.U32))
    table = cursor.constant([by_device[each] for each in sorted(by_device)], shape)
    entry = cursor.add("dynamic-slice", [table, device], a.DynamicSlice(dynamic_slice_sizes=(1,)))
    return cursor.add("reshape", [entry], a.Reshape(), Shape(element_type))


def _take_tile(cursor: Cursor, whole: Inst, tiling: Tiling) -> Inst:
    corners = {device: at for group in tiling.groups for device, at in zip(group, tiling.corners(), strict=True)}
    starts = [
        _own_entry(cursor, {device: corner[axis] for device, corner in corners.items()}, ElementType.S64)
        for axis in range(tiling.tile.rank)
    ]
    return cursor.add(
        "dynamic-slice", [whole, *starts], a.DynamicSlice(dynamic_slice_sizes=tiling.tile.dims), tiling.tile
    )


def _take_part(cursor: Cursor, value: Inst, tiling: Tiling) -> Inst:
    """The first of the devices that share an unreduced sum takes all of it, and the others zeros."""
    if tiling.reduction != "sum":
        return value
    takes = {device: at % tiling.parts == 0 for at, group in enumerate(tiling.groups) for device in group}
    return cursor.add("select", [_own_entry(cursor, takes, ElementType.PRED), value, cursor.constant(0, value.shape)])


def _combine_parts(cursor: Cursor, value: Inst, tiling: Tiling) -> Inst:
    copies = (tiling.groups[at : at + tiling.parts] for at in range(0, len(tiling.groups), tiling.parts))
    groups = tuple(devices for copy in copies for devices in zip(*copy, strict=True))
    opcode, scalar = REDUCTION_OPCODES[tiling.reduction], Shape(value.shape.element_type)
    reducer = scalar_computation(tiling.reduction, opcode, [scalar] * 2, fresh=cursor.fresh)
    attrs = a.AllReduce(channel_id=1, replica_groups=ListGroups(groups), use_global_device_ids=True, to_apply=reducer)
    return cursor.add("all-reduce", [value], attrs)


def _gather_tiles(cursor: Cursor, tile: Inst, tiling: Tiling) -> Inst:
    def shaped(*dims: int) -> Shape:
        return Shape(tiling.tile.element_type, dims)

    (first, *rest), rank = tiling.tile.dims, tiling.tile.rank
    gather = a.AllGather(
        channel_id=1, replica_groups=ListGroups(tiling.groups), dimensions=(0,), use_global_device_ids=True
    )
    tiles = cursor.add("all-gather", [tile], gather, shaped(first * math.prod(tiling.counts), *rest))
    grid = cursor.add("reshape", [tiles], a.Reshape(), shaped(*tiling.counts, *tiling.tile.dims))
    order = tuple(axis for dim in range(rank) for axis in (dim, rank + dim))
    woven = cursor.add(
        "transpose", [grid], a.Dimensions(dimensions=order), shaped(*(grid.shape.dims[at] for at in order))
    )
    return cursor.add("reshape", [woven], a.Reshape(), tiling.whole)
