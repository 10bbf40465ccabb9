"""Holding a partitioned module against the global one that it came from."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

from hlotool.interp.base.values import Array, Value, flatten, unflatten
from hlotool.interp.devices.regions import split
from hlotool.ir.graph import Inst
from hlotool.passes.placing.placement import Placement
from hlotool.passes.spmd.tilings import parameter_tiling


def is_partitioned_from(local: Placement, whole: Placement) -> bool:
    return whole.grid.size == 1 and local.grid.replicas == 1 and local.grid.partitions > 1


def tiled_arguments(whole: Placement, arguments: Sequence[Value], local: Placement) -> list[list[Value]]:
    """Each partition's share of a global program's arguments, by the shardings of the partitioned parameters."""
    pairs = zip(whole.module.entry.parameters, local.module.entry.parameters, arguments, strict=True)
    columns = [_shares(*each, local) for each in pairs]
    return [[column[device] for column in columns] for device in range(local.grid.size)]


def _shares(whole: Inst, local: Inst, argument: Value, placement: Placement) -> list[Value]:
    sharding, count = placement.module.parameter_sharding(local) or whole.common.sharding, placement.grid.size
    leaves = [
        split(array, parameter_tiling(local, sharding, leaf, shape, count), count)
        for leaf, (array, shape) in enumerate(zip(flatten(argument), whole.shape.leaves(), strict=True))
    ]
    return [unflatten(local.shape, [leaf[device] for leaf in leaves]) for device in range(count)]


def tiles_of(whole: Array, dims: tuple[int, ...], most: int) -> Iterator[Array]:
    """The parts with these dimensions that an array divides into, if there are at most so many."""
    if whole.shape == dims:
        yield whole
    elif whole.ndim == len(dims) and all(dims) and whole.size:
        counts = [-(-total // size) for total, size in zip(whole.shape, dims, strict=True)]
        if math.prod(counts) <= most and whole.size == math.prod(counts) * math.prod(dims):
            for corner in product(*map(range, counts)):
                yield whole[tuple(slice(at * size, (at + 1) * size) for at, size in zip(corner, dims, strict=True))]
