"""How the borders of a manual region cut arrays into tiles, read from Shardy's and GSPMD's shardings."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, TypeVar

from hlotool.ir import attrs as a
from hlotool.ir import limits
from hlotool.ir.errors import HloError, InputError, LimitError, UnsupportedError
from hlotool.ir.graph import Inst, Instruction, Module
from hlotool.ir.groups import Groups, IotaList, Mesh, MeshAxis, transposed_ids
from hlotool.ir.shape import Shape
from hlotool.ir.values import Sharding
from hlotool.passes.analysis.manual import SPLITS, is_marker

T = TypeVar("T")

# How the parts of an unreduced value may combine.
REDUCTION_OPCODES = {"sum": "add", "max": "maximum", "min": "minimum"}


class Tiling(NamedTuple):
    """Each group holds one copy of the array, and lists the device of each tile, row-major.

    Without groups, every device holds the whole value. Of an unreduced value, each run of `parts` groups holds one
    copy between them: the value is the `reduction` of theirs.
    """

    whole: Shape
    tile: Shape
    counts: tuple[int, ...] = ()
    groups: Groups = ()
    parts: int = 1
    reduction: str = "sum"

    def corners(self) -> list[tuple[int, ...]]:
        """Where each tile starts."""
        return list(
            product(
                *([n * size for n in range(count)] for size, count in zip(self.tile.dims, self.counts, strict=True))
            )
        )

    def corners_by_device(self) -> dict[int, tuple[int, ...]]:
        """Where each device's tile starts. Empty if all hold the whole."""
        corners = self.corners() if self.groups else []
        return {device: corner for group in self.groups for device, corner in zip(group, corners, strict=True)}


def device_count(module: Module) -> int | None:
    """The number of devices that the regions are for, if their shardings tell."""
    count = None
    for inst in filter(is_marker, module.instructions()):
        for found in (sum(map(len, tiling.groups)) for tiling in tilings(inst, module) if tiling.groups):
            if count not in (None, found):
                raise _error(inst, f"its sharding is for {found} devices, but an earlier one is for {count}")
            count = found
    return count


def tilings(inst: Instruction[a.CustomCall], module: Module) -> list[Tiling]:
    """One for each leaf of a border's result."""
    sides = [leaf for operand in inst.operands for leaf in operand.shape.leaves()], list(inst.shape.leaves())
    wholes, tiles = sides if is_marker(inst, SPLITS) else sides[::-1]
    if [(each.element_type, each.rank) for each in wholes] != [(each.element_type, each.rank) for each in tiles]:
        raise _error(inst, "its operands and its results differ in number, type or rank")
    cuts = (_by_shardings if is_cut_by_shardings(inst) else _by_attributes)(inst, module, wholes)
    found = [Tiling(whole, tile, *cut) for whole, tile, cut in zip(wholes, tiles, cuts, strict=True)]
    for whole, tile, counts, *_ in found:
        if tuple(-(-size // count) for size, count in zip(whole.dims, counts, strict=True)) != tile.dims:
            raise _error(inst, f"its sharding cuts {whole} into {list(counts)} tiles, which does not give {tile}")
    return found


def is_cut_by_shardings(inst: Instruction[a.CustomCall]) -> bool:
    """Whether the shardings on a border's two sides state its cut. Until JAX 0.11, Shardy's attributes did."""
    if inst.attrs.custom_call_target.startswith("SPMD"):
        return True
    return inst.common.sharding is not None and _shardy_attribute(inst, "manual_axes") is None


def parameter_tiling(parameter: Inst, sharding: Sharding | None, leaf: int, whole: Shape, partitions: int) -> Tiling:
    """How a sharding cuts a global array into one leaf of a partitioned module's parameter. Raises InputError."""
    tiles = list(parameter.shape.leaves())
    own = sharding.elements[leaf] if sharding and len(sharding.elements) == len(tiles) else sharding
    tiling = Tiling(whole, tiles[leaf], *_cut_between(parameter, own, None, whole.rank, partitions))
    dims = tuple(-(-size // parts) for size, parts in zip(whole.dims, tiling.counts, strict=True))
    if dims != tiling.tile.dims or sum(map(len, tiling.groups)) not in (0, partitions):
        problem = f"its sharding does not cut {whole} into that on {partitions} devices"
        raise InputError(f"%{parameter.name} is {tiling.tile}, but {problem}", parameter.span)
    return tiling


class _Cut(NamedTuple):
    """The fields of a `Tiling` that a sharding gives."""

    counts: tuple[int, ...]
    groups: Groups = ()
    parts: int = 1
    reduction: str = "sum"


def _error(inst: Inst, problem: str) -> HloError:
    return HloError(f"%{inst.name} borders a manual region, but {problem}", inst.span, "manual-region")


def _cut(inst: Inst, counts: Sequence[int], ids: Sequence[int], parts: int = 1, reduction: str = "") -> _Cut:
    """In `ids` the tiles change fastest, then the parts of an unreduced value, and the copies slowest."""
    if sorted(ids) != list(range(len(ids))):
        raise _error(inst, f"its sharding does not name each of {len(ids)} devices once")
    if reduction and reduction not in REDUCTION_OPCODES:
        raise UnsupportedError(f"%{inst.name} is unreduced by `{reduction}`, which is unknown", inst.span)
    size = math.prod(counts)
    groups = tuple(tuple(ids[start : start + size]) for start in range(0, len(ids), size))
    return _Cut(tuple(counts), groups, parts, reduction or "sum")


def _check_size(inst: Inst, count: int) -> None:
    if count > limits.DEVICES:
        raise LimitError(f"{count:,} devices are past the limit of {limits.DEVICES:,}", inst.span)


def _by_axes(
    inst: Inst, mesh: Mesh, dims: Sequence[Sequence[MeshAxis]], unreduced: Sequence[MeshAxis], reduction: str
) -> _Cut:
    _check_size(inst, mesh.count)
    if not mesh.axes:
        return _Cut((1,) * len(dims))
    axes = [*unreduced, *(axis for dim in dims for axis in dim)]
    try:
        parts, *counts = [math.prod(mesh.extent(axis)[2] for axis in dim) for dim in (unreduced, *dims)]
        ids = mesh.ids_with_last(axes)
    except (LookupError, ZeroDivisionError):
        parts, counts, ids = 1, [], []
    if not ids or len(ids) != mesh.count or not all([parts, *counts]) or len(ids) % (parts * math.prod(counts)):
        raise _error(inst, f"its axes {', '.join(map(str, axes))} do not fit {mesh}")
    return _cut(inst, counts, ids, parts, reduction)


def _by_shardings(inst: Inst, module: Module, wholes: list[Shape]) -> list[_Cut]:
    """Each side has the shardings of the instructions that give it. The tile's holds the axes that stay automatic."""
    if len(inst.operands) != 1 and inst.attrs.custom_call_target.startswith("SPMD"):
        raise _error(inst, "it must have one operand")
    sides = [each for operand in inst.operands for each in leaf_shardings(operand)], leaf_shardings(inst)
    outer, inner = sides if is_marker(inst, SPLITS) else sides[::-1]
    leaves = zip(outer, inner, wholes, strict=True)
    return [_cut_between(inst, out, within, whole.rank, module.header.num_partitions) for out, within, whole in leaves]


def leaf_shardings(inst: Inst) -> list[Sharding | None]:
    """One for each leaf of the result. An element of a tuple, which text may write as `t#0`, has the tuple's."""
    path: tuple[int, ...] = ()
    holder = inst
    while not holder.common.sharding and holder.opcode == "get-tuple-element":
        holder, path = holder.operands[0], (holder.attrs.index, *path)
    sharding, places = holder.common.sharding, [index for index, _ in holder.shape.indexed_leaves()]
    listed = sharding.elements if sharding and len(sharding.elements) == len(places) else [sharding] * len(places)
    return [each for each, index in zip(listed, places, strict=True) if index[: len(path)] == path]


def _axes_in_set(sharding: Sharding | None, word: str) -> tuple[MeshAxis, ...]:
    """The axes that a named sharding calls "manual" or "unreduced"."""
    if not sharding or not sharding.mesh:
        return ()
    axes = dict(sharding.axis_sets).get(word, ())
    return tuple(MeshAxis(name) for name, _ in sharding.mesh.axes) if axes is None else axes


def _cut_between(inst: Inst, outer: Sharding | None, inner: Sharding | None, rank: int, partitions: int) -> _Cut:
    """How a value with the sharding `outer` is cut, leaving out what `inner` says is still to be cut."""
    if outer and outer.mesh:
        dims = [dim.axes for dim in outer.dim_axes] if outer.dim_axes else [()] * rank
        if len(dims) != rank:
            raise _error(inst, f"its sharding is not for rank {rank}")
        manual = {axis.name for axis in _axes_in_set(inner, "manual")}
        stay = {axis for dim in (inner.dim_axes or () if inner else ()) for axis in dim.axes}
        stay.update(_axes_in_set(inner, "unreduced"))
        unreduced, *cut = (
            [axis for axis in axes if (axis.name in manual if manual else axis not in stay)]
            for axes in (_axes_in_set(outer, "unreduced"), *dims)
        )
        return _by_axes(inst, outer.mesh, cut, unreduced, outer.reduction)
    stays_unreduced = inner is not None and "unreduced" in (inner.kind, *inner.last_tile_dims)
    if outer and outer.kind == "unreduced" and not stays_unreduced:
        if partitions < 2:
            message = f"%{inst.name} is unreduced over all devices, but the header has no num_partitions"
            raise UnsupportedError(message, inst.span)
        _check_size(inst, partitions)
        return _cut(inst, (1,) * rank, range(partitions), partitions, outer.reduction)
    if not outer or outer.kind != "tiled":
        return _Cut((1,) * rank)
    _check_size(inst, math.prod(outer.tile_dims))
    automatic = inner.tile_dims[:rank] if inner and inner.kind == "tiled" else (1,) * rank
    if not len(outer.tile_dims) >= len(automatic) == rank or any(map(int.__mod__, outer.tile_dims, automatic)):
        raise _error(inst, "the shardings on its two sides do not fit each other")
    counts = [total // rest for total, rest in zip(outer.tile_dims, automatic, strict=False)]
    sizes = [size for pair in zip(counts, automatic, strict=True) for size in pair] + list(outer.tile_dims[rank:])
    subgroups = dict(zip(range(2 * rank, len(sizes)), outer.last_tile_dims, strict=False))
    partial = [at for at, kind in subgroups.items() if kind == "unreduced" and not stays_unreduced]
    copies = [*(at for at in range(2 * rank, len(sizes)) if at not in partial), *range(1, 2 * rank, 2)]
    devices = outer.devices.expand() if isinstance(outer.devices, IotaList) else outer.devices
    ids = [devices[place] for place in transposed_ids(sizes, [*copies, *partial, *range(0, 2 * rank, 2)])]
    return _cut(inst, counts, ids, math.prod(sizes[at] for at in partial), outer.reduction)


def _by_attributes(inst: Inst, module: Module, wholes: list[Shape]) -> list[_Cut]:
    from hlotool.formats.mlir.shardy import TensorSharding

    def listed(key: str) -> list[object]:
        if (text := _shardy_attribute(inst, key)) is None:
            raise _error(inst, f"it has no sharding, and no xla.sdy.{key}")
        return _parsed(inst, text, list)

    manual, key = listed("manual_axes"), "in_shardings" if is_marker(inst, SPLITS) else "out_shardings"
    shardings = [each for each in listed(key) if isinstance(each, TensorSharding)]
    meshes = _parsed(inst, dict(module.header.frontend_attributes).get("xla.sdy.meshes", "{}"), dict)
    if len(shardings) != len(wholes):
        raise _error(inst, f"it has {len(shardings)} shardings for {len(wholes)} values")
    cuts = []
    for sharding, whole in zip(shardings, wholes, strict=True):
        mesh = meshes.get(sharding.mesh) if isinstance(sharding.mesh, str) else sharding.mesh
        if not isinstance(mesh, Mesh):
            raise _error(inst, f"the header's xla.sdy.meshes lacks the mesh {sharding.mesh}")
        if len(sharding.dims) != whole.rank:
            raise _error(inst, f"a sharding of rank {len(sharding.dims)} stands for {whole}")
        unreduced, *dims = (
            [each for each in axes if each.name in manual] for axes in (sharding.unreduced, *sharding.dims)
        )
        cuts.append(_by_axes(inst, mesh, dims, unreduced, sharding.reduction))
    return cuts


def _parsed(inst: Inst, text: str, kind: type[T]) -> T:
    """One of Shardy's attributes, which HLO holds as MLIR text."""
    from hlotool.formats.mlir.attributes import parse_frontend_attribute

    try:
        value = parse_frontend_attribute(text)
    except LimitError:
        raise
    except HloError as error:
        raise _error(inst, f"{text[:80]} cannot be read: {error.diagnostics[0].message}") from None
    if not isinstance(value, kind):
        raise _error(inst, f"{text[:80]} is not the attribute that belongs there")
    return value


def _shardy_attribute(inst: Inst, key: str) -> str | None:
    """Older dumps have the attributes on the call of the region's body."""
    near = list(inst.users if is_marker(inst, SPLITS) else inst.operands)
    parts = [each for each in near if each.opcode == "get-tuple-element"]
    beyond = [other for part in parts for other in (part.users if is_marker(inst, SPLITS) else part.operands)]
    for holder in (inst, *(each for each in near + beyond if each.opcode == "call")):
        if (found := dict(holder.common.frontend_attributes).get(f"xla.sdy.{key}")) is not None:
            return found
    return None
