"""Holding a partitioned module against the global one that it came from."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

import numpy as np

from hlotool.interp.base.difference import absolute_errors
from hlotool.interp.base.values import Array, Value, flatten, unflatten
from hlotool.interp.devices.regions import join, split
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import Shape
from hlotool.ir.values import Sharding
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part
from hlotool.passes.analysis.manual import JOINS, is_marker
from hlotool.passes.placing.placement import Placement
from hlotool.passes.spmd.tilings import Tiling, leaf_shardings, parameter_tiling, tilings


class Pair(NamedTuple):
    got: Array
    wanted: Array

    @property
    def largest_error(self) -> float:
        return float(absolute_errors(*self).max(initial=0.0)) if self.got.shape == self.wanted.shape else np.inf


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
    """The parts with these dimensions that an array divides into evenly, if there are at most so many."""
    if whole.shape == dims:
        yield whole
    elif (corners := _corners(whole.shape, dims, most)) and whole.size == len(corners) * math.prod(dims):
        yield from (_overlap(np.broadcast_to(0, dims), whole, corner).wanted for corner in corners)


class Holdings:
    """Which part of each output a partition holds, as far as its module, or the global one, says."""

    def __init__(self, local: Placement, whole: Placement | None = None) -> None:
        module, self._partitions = local.source, local.grid.partitions
        self._root, self._tiles = module.entry.root, list(module.entry.root.shape.leaves())
        stated, count = module.header.output_sharding, len(self._tiles)
        in_header = stated.elements if stated and len(stated.elements) == count else [stated] * count
        sources = [in_header, _result_shardings(self._root)]
        if whole and is_partitioned_from(local, whole):
            sources.append(_result_shardings(whole.source.entry.root))
        self._shardings = [[each for each in column if each] for column in zip(*sources, strict=False)]
        self._exits = _region_tilings(whole.source) if whole and is_partitioned_from(local, whole) else []
        self.guessed: set[str] = set()  # the outputs for which nothing says, among those that were paired

    def pairs(self, output: str, tiles: Sequence[Array], whole: Array) -> list[Pair]:
        """For each device, its result and the part of the whole that this should be. Padding is left out."""
        if tiling := self._tiling(output, whole):
            return self._as_stated(tiles, whole, tiling)
        corners = _corners(whole.shape, tiles[0].shape, len(tiles))
        if len(corners) < 2:
            return [Pair(tile, whole) for tile in tiles]
        self.guessed.add(output)
        return _as_fits_best(tiles, whole, corners)

    def _tiling(self, output: str, whole: Array) -> Tiling | None:
        if self._partitions == 1 or not output.isdigit() or int(output) >= len(self._shardings):
            return None
        tile = self._tiles[int(output)]
        holder = self._root.derive(self._root.name, self._root.op, tile, (), self._root.attrs)
        for sharding in self._shardings[int(output)]:
            with suppress(HloError):  # propagation may overrule the global module, which the tile's size then shows
                return parameter_tiling(holder, sharding, 0, Shape(tile.element_type, whole.shape), self._partitions)
        stated = self._exits[int(output)] if int(output) < len(self._exits) else None
        return stated if stated and stated.groups and stated.tile.dims == tile.dims else None

    def _as_stated(self, tiles: Sequence[Array], whole: Array, tiling: Tiling) -> list[Pair]:
        if tiling.parts > 1:  # unreduced: only their total means anything
            return [Pair(join(tiles[: self._partitions], tiling), whole)] * len(tiles)
        corner_of = tiling.corners_by_device()
        start = (0,) * whole.ndim
        return [_overlap(tile, whole, corner_of.get(at % self._partitions, start)) for at, tile in enumerate(tiles)]


def _result_shardings(root: Inst) -> list[Sharding | None]:
    """One for each leaf. JAX states them on the root, or on the instructions that its tuple gathers."""
    own = leaf_shardings(root)
    if any(own) or root.opcode not in ("tuple", "reshape"):
        return own
    inner = [each for operand in root.operands for each in _result_shardings(operand)]
    return inner if root.opcode == "tuple" or root.shape.dims == root.operands[0].shape.dims else own


def _region_tilings(module: Module) -> list[Tiling | None]:
    """For each leaf of the result that comes straight out of a manual region, how that is cut."""
    dataflow, root = Dataflow(callers_of(module)), module.entry.root
    found: list[Tiling | None] = []
    for path, _ in root.shape.indexed_leaves():
        sources = dataflow.definitions(Part(root, path)) or []
        is_exit = len(sources) == 1 and is_marker(sources[0].inst, JOINS)
        places = [each for each, _ in sources[0].inst.shape.indexed_leaves()] if is_exit else []
        found.append(tilings(sources[0].inst, module)[places.index(sources[0].path)] if is_exit else None)
    return found


def _corners(whole: tuple[int, ...], tile: tuple[int, ...], most: int) -> list[tuple[int, ...]]:
    """Where the tiles start that cover an array, if at most so many do."""
    if len(whole) != len(tile) or not all(0 < size <= total for size, total in zip(tile, whole, strict=True)):
        return []
    starts = [range(0, total, size) for total, size in zip(whole, tile, strict=True)]
    return list(product(*starts)) if math.prod(map(len, starts)) <= most else []


def _overlap(tile: Array, whole: Array, corner: Sequence[int]) -> Pair:
    if tile.ndim != whole.ndim or not whole.ndim:
        return Pair(tile, whole)
    part = whole[tuple(slice(start, start + size) for start, size in zip(corner, tile.shape, strict=True))]
    return Pair(tile[tuple(map(slice, part.shape))], part)


def _as_fits_best(tiles: Sequence[Array], whole: Array, corners: list[tuple[int, ...]]) -> list[Pair]:
    """Each part goes to a device of its own. The other devices hold copies or, of an uneven cut, perhaps padding."""
    options = {
        (device, part): _overlap(tile, whole, at)
        for device, tile in enumerate(tiles)
        for part, at in enumerate(corners)
    }
    ranked = sorted(options, key=lambda key: (options[key].largest_error, abs(key[0] - key[1])))
    chosen: dict[int, Pair] = {}
    missing = set(range(len(corners)))
    for device, part in ranked:
        if device not in chosen and part in missing:
            chosen[device] = options[device, part]
            missing.remove(part)
    are_copies = len(tiles) % len(corners) == 0
    for device, part in ranked:
        chosen.setdefault(device, options[device, part] if are_copies else _overlap(tiles[device], whole, whole.shape))
    return [chosen[device] for device in range(len(tiles))]
