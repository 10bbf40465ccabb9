"""Running a global program, and each of its manual regions on that region's devices."""

import math
from collections.abc import Sequence
from functools import reduce
from statistics import median_low
from types import EllipsisType

import numpy as np

from hlotool.interp.base.arguments import widened
from hlotool.interp.base.difference import absolute_errors, default_tolerance, typical_magnitude
from hlotool.interp.base.engine import Device, Engine, Runner, Trace
from hlotool.interp.base.host import Host
from hlotool.interp.base.results import number_text
from hlotool.interp.base.values import Array, Value, element_type_of, flatten, parts_of, unflatten
from hlotool.interp.devices.transport import IN_PROCESS, Transport
from hlotool.ir.errors import Diagnostic, HloError, Note, UnsupportedError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import tuple_shape
from hlotool.passes.analysis.origin import source_line
from hlotool.passes.placing.placement import Region
from hlotool.passes.spmd.regions import SHARD_MAP
from hlotool.passes.spmd.tilings import Tiling

# The tolerances leave room for hundreds of roundings, which inputs that may have no part in a result should not get.
_CANCELLING_SHARE = 0.1


class GlobalProgram:
    """Runs the global program once, and each region that it comes to on that region's devices."""

    def __init__(
        self, engine: Engine, regions: Sequence[Region], runners: Sequence[Runner], transport: Transport | None
    ) -> None:
        self._engine, self._regions, self._runners = engine, regions, runners
        self._transport = transport or IN_PROCESS

    def run(self, arguments: Sequence[Sequence[Value]], hosts: Sequence[Host], trace: Trace | None) -> list[Value]:
        steps, answer, visit = self._engine.run(arguments[0], Device(0, 0, hosts[0])), None, 0
        while True:
            try:
                inst, operands = steps.send(answer)
            except StopIteration as end:
                return [end.value]
            visit += 1
            if inst.op is not SHARD_MAP:
                raise UnsupportedError(f"{inst.opcode} cannot run outside the manual regions of a module", inst.span)
            answer = self._run_region(inst.attrs.region, operands, hosts[0], visit, trace)

    def _run_region(self, index: int, operands: Sequence[Value], host: Host, visit: int, trace: Trace | None) -> Value:
        placement, inputs, outputs, exits = self._regions[index]
        count, shape = placement.grid.size, tuple_shape(placement.module.entry.signature.parameters)
        tiles = [split(leaf, tiling, count) for leaf, tiling in zip(flatten(tuple(operands)), inputs, strict=True)]
        devices = self._transport.devices(count)
        arguments = [parts_of(unflatten(shape, [each[device] for each in tiles])) for device in devices]
        seed = [host.seed] if isinstance(host.seed, int) else host.seed
        hosts = [Host((*seed, visit, device), (), None, host.deadline, host.observer) for device in devices]
        results = self._runners[index](arguments, hosts, trace)
        own = [(flatten(result), each.outfeed) for result, each in zip(results, hosts, strict=True)]
        everyone = [each for part in self._transport.gather(own) for each in part]
        host.outfeed.extend(value for _, outfeed in everyone for value in outfeed)
        columns = [[leaves[at] for leaves, _ in everyone] for at in range(len(outputs))]
        for column, tiling, way_out in zip(columns, outputs, exits, strict=True):
            _check_copies(column, tiling, way_out, placement.source, flatten(tuple(operands)))
        return tuple(map(join, columns, outputs))


def _windows(tiling: Tiling) -> list[tuple[slice, ...]]:
    sizes = tiling.tile.dims
    return [tuple(slice(at, at + size) for at, size in zip(each, sizes, strict=True)) for each in tiling.corners()]


def _padded_dims(tiling: Tiling) -> tuple[int, ...]:
    """GSPMD pads a dimension that its tiles do not divide."""
    return tuple(size * count for size, count in zip(tiling.tile.dims, tiling.counts, strict=True))


def split(whole: Array | None, tiling: Tiling, count: int) -> Sequence[Array | None]:
    """The tile of each device. Each is contiguous, as compiled code needs, also where NumPy made the whole a view."""
    if whole is None or math.prod(tiling.counts) * tiling.parts == 1:
        return [None if whole is None else np.require(whole, requirements=("C", "A"))] * count
    if whole.shape != _padded_dims(tiling):
        padded = np.zeros(_padded_dims(tiling), whole.dtype)
        padded[tuple(map(slice, whole.shape))] = whole
        whole = padded
    result = [whole] * count
    for devices, window in zip(zip(*tiling.groups, strict=True), _windows(tiling), strict=True):
        tile = np.require(whole[window or ...], requirements=("C", "A"))
        # Of an unreduced sum, the first of the devices that share it takes all, and the others zeros.
        other_part = np.zeros_like(tile) if tiling.parts > 1 and tiling.reduction == "sum" else tile
        for at, device in enumerate(devices):
            result[device] = other_part if at % tiling.parts else tile
    return result


def join(tiles: Sequence[Array], tiling: Tiling) -> Array:
    """The value that the first copy's devices hold."""
    if not tiling.groups or tiles[0] is None:
        return tiles[0]
    found = _tiles_of_copy(tiles, tiling, 0)
    if len(found) == 1:
        return found[0]
    whole = np.empty(_padded_dims(tiling), tiles[0].dtype)
    for tile, window in zip(found, _windows(tiling), strict=True):
        whole[window] = tile
    return np.ascontiguousarray(whole[tuple(map(slice, tiling.whole.dims))])


def _tiles_of_copy(tiles: Sequence[Array], tiling: Tiling, first: int) -> list[Array]:
    """The tiles that the groups from the `first` on hold between them."""
    combine = {"sum": np.add, "max": np.maximum, "min": np.minimum}[tiling.reduction]
    holders = zip(*tiling.groups[first : first + tiling.parts], strict=True)
    with np.errstate(all="ignore"):
        return [np.asarray(reduce(combine, [tiles[device] for device in devices])) for devices in holders]


def _check_copies(tiles: Sequence[Array], tiling: Tiling, way_out: Inst, module: Module, inputs: list[Value]) -> None:
    """Raise HloError if two devices that are said to hold the same tile differ by more than rounding."""
    if tiles[0] is None or not tiling.whole.size:
        return
    if not tiling.groups:
        tiling = tiling._replace(counts=(1,) * tiling.tile.rank, groups=tuple((each,) for each in range(len(tiles))))
    wanted, corners = _tiles_of_copy(tiles, tiling, 0), tiling.corners()
    for first in range(tiling.parts, len(tiling.groups), tiling.parts):
        for at, tile in enumerate(_tiles_of_copy(tiles, tiling, first)):
            if tile is wanted[at] or tile.tobytes() == wanted[at].tobytes():
                continue
            unpadded: tuple[slice | EllipsisType, ...] = (
                *(slice(max(size - start, 0)) for size, start in zip(tiling.whole.dims, corners[at], strict=True)),
                ...,
            )
            if element := _first_disagreement(wanted[at][unpadded], tile[unpadded], module, inputs):
                (index, ours, theirs), devices = element, (tiling.groups[0][at], tiling.groups[first][at])
                place = f" at {[start + step for start, step in zip(corners[at], index, strict=True)]}" if index else ""
                message = (
                    f"partitions {devices[0]} and {devices[1]} should hold the same part of %{way_out.name}, "
                    f"{tiling.whole}, but{place} one has {ours} and the other {theirs}"
                )
                notes = [
                    Note("the result varies along an axis that shard_map's out_specs, or pmap's out_axes, leave out")
                ]
                if line := source_line(module, way_out):
                    notes.append(Note(f"%{way_out.name} comes from {line[0]}:{line[1]}"))
                raise HloError([Diagnostic(message, way_out.span, "replicas-differ", notes=tuple(notes))])


def _first_disagreement(
    first: Array, second: Array, region: Module, inputs: list[Value]
) -> tuple[tuple[int, ...], str, str] | None:
    """Devices that sum in different orders, as around a ring, differ by a few roundings of the terms.

    Those are of the coarsest type that the region computes in. A sum may cancel, so the inputs tell their size too.
    """
    errors, allowed = absolute_errors(first, second), np.zeros(())
    if default_tolerance(element_type_of(first.dtype)):
        share = max(
            default_tolerance(leaf.element_type) for inst in region.instructions() for leaf in inst.shape.leaves()
        )
        floats = [
            each for each in inputs if isinstance(each, np.ndarray) and default_tolerance(element_type_of(each.dtype))
        ]
        terms = median_low([*filter(None, map(typical_magnitude, floats))] or [0.0])
        own = np.nan_to_num(np.abs(widened(first).astype(complex)), nan=0, posinf=0)
        allowed = share * (own + typical_magnitude(first, second) + terms * _CANCELLING_SHARE)
    is_wrong = errors > allowed
    if not is_wrong.any():
        return None
    index = tuple(map(int, np.unravel_index(np.argmax(is_wrong), first.shape)))
    return index, number_text(first[index]), number_text(second[index])
