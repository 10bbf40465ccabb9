"""The author's mesh: which of its axes a group of devices spans, and over which a sharding cuts each dimension."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations, islice, product

from hlotool.ir import limits
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.groups import IotaList, Mesh, MeshGroups
from hlotool.ir.values import Sharding

Axes = tuple[str, ...]
Spec = tuple[Axes | None, ...]  # for each dimension, as a PartitionSpec; None where it is not known

_MADE_UP_AXIS = re.compile(r"axis_\d+|_axis_\d+|\d+")  # XLA's names for the parts of a list of devices
_MESH_IN_NAME = re.compile(r"Mesh\(((?:'\w+': \d{1,9}(?:, )?)+)")  # JAX wrote this into `op_name` until 2024
_AXIS_IN_NAME = re.compile(r"'(\w+)': (\d+)")
_MOST_GUESSES = 64


class DeviceMesh:
    """Axes of size 1 cut nothing, and are left out."""

    def __init__(self, mesh: Mesh) -> None:
        self.sizes = {name: size for name, size in mesh.axes if size > 1}
        self.places = dict(zip(mesh.ids_with_last(()), product(*map(range, self.sizes.values())), strict=True))

    def __str__(self) -> str:
        return ", ".join(f"{name}={size}" for name, size in self.sizes.items())

    def size_of(self, axes: Iterable[str]) -> int:
        return math.prod(self.sizes[axis] for axis in axes)

    def axes_of(self, groups: Iterable[Sequence[int]]) -> Axes:
        """The axes along which the members of any group differ. Devices of later replicas count as the first's."""
        differing: set[int] = set()
        for group in groups:
            places = [self.places[device % len(self.places)] for device in group]
            differing.update(at for at, indices in enumerate(zip(*places, strict=True)) if len(set(indices)) > 1)
        return tuple(name for at, name in enumerate(self.sizes) if at in differing)

    def spec_of(self, sharding: Sharding | None, rank: int) -> Spec | None:
        if sharding is None or sharding.miscount():
            return None
        if sharding.kind == "replicated" or (sharding.mesh and not sharding.dim_axes):
            return ((),) * rank
        if sharding.dim_axes:
            return self._named([[axis.name for axis in dim.axes] for dim in sharding.dim_axes], rank)
        tiles = sharding.tile_dims
        if sharding.kind != "tiled" or len(tiles) < rank or math.prod(tiles) != len(self.places):
            return None
        devices = sharding.devices.expand() if isinstance(sharding.devices, IotaList) else sharding.devices
        strides = [math.prod(tiles[dim + 1 :]) for dim in range(rank)]
        return tuple(self.axes_of([devices[::stride][:count]]) for count, stride in zip(tiles, strides, strict=False))

    def stated_spec(self, inst: Inst) -> Spec | None:
        """The sharding that an array's instruction carries, in Shardy's attribute or in XLA's."""
        text = dict(inst.common.frontend_attributes).get("xla.sdy.sharding")
        stated = _shardy_value(text) if text else None
        stated = stated[0] if isinstance(stated, list) and stated else stated
        if (dims := getattr(stated, "dims", None)) is not None:
            return self._named([[axis.name for axis in dim] for dim in dims], inst.shape.rank)
        return self.spec_of(inst.common.sharding, inst.shape.rank)

    def _named(self, dims: list[list[str]], rank: int) -> Spec | None:
        return tuple(tuple(name for name in dim if name in self.sizes) for dim in dims) if len(dims) == rank else None

    def specs_between(self, whole: Sequence[int], part: Sequence[int], without: Axes = ()) -> list[Spec]:
        """The ways to cut global dimensions into a device's, by the axes that are left."""
        free = [axis for axis in self.sizes if axis not in without]
        choices = []
        for size, local in zip(whole, part, strict=True):
            if local <= 0 or size % local:
                return []
            choices.append(list(self._with_size(free, size // local)))
        specs = islice(product(*choices), _MOST_GUESSES)
        return [spec for spec in specs if len({axis for dim in spec for axis in dim}) == sum(map(len, spec))]

    def _with_size(self, free: list[str], size: int) -> Iterator[Axes]:
        counts = range(min(len(free), size.bit_length() - 1) + 1)
        subsets = islice((axes for count in counts for axes in combinations(free, count)), _MOST_GUESSES)
        return (axes for axes in subsets if self.size_of(axes) == size)


def spec_text(spec: Spec) -> str:
    """Such as `[fsdp,-,tp]`."""
    return "[" + ",".join("?" if dim is None else "+".join(dim) or "-" for dim in spec) + "]"


def axes_in(spec: Spec) -> Axes:
    return tuple(axis for dim in spec for axis in dim or ())


def mesh_in(module: Module, devices: int) -> DeviceMesh | None:
    """Of the meshes of that many devices to which the author gave names, the one that the module mentions most."""
    if not 1 < devices <= limits.DEVICES:
        return None
    for mesh, _ in Counter(_meshes(module)).most_common():
        names = [name for name, _ in mesh.axes]
        is_named = len(set(names)) == len(names) and not all(map(_MADE_UP_AXIS.fullmatch, names))
        if is_named and mesh.count == devices and _names_each_device(mesh):
            return DeviceMesh(mesh)
    return None


def _names_each_device(mesh: Mesh) -> bool:
    ids = mesh.device_ids.expand() if isinstance(mesh.device_ids, IotaList) else mesh.device_ids
    return all(size > 0 for _, size in mesh.axes) and (ids is None or sorted(ids) == list(range(mesh.count)))


def _meshes(module: Module) -> Iterator[Mesh]:
    listed = dict(module.header.frontend_attributes).get("xla.sdy.meshes")
    if listed and isinstance(meshes := _shardy_value(listed), dict):
        yield from (each for each in meshes.values() if isinstance(each, Mesh))
    yield from (each.mesh for each in module.header.parameter_shardings if each.mesh)
    for inst in module.instructions():
        sharding, metadata = inst.common.sharding, inst.common.metadata
        if sharding:
            yield from (each.mesh for each in (sharding, *sharding.elements) if each.mesh)
            if metadata and (found := _MESH_IN_NAME.search(metadata.op_name)):
                yield Mesh(tuple((name, int(size)) for name, size in _AXIS_IN_NAME.findall(found[1])))
        if isinstance(groups := getattr(inst.attrs, "replica_groups", None), MeshGroups):
            yield groups.mesh


def _shardy_value(text: str) -> object:
    """None if it cannot be read: names are a help, and no figure rests on them."""
    from hlotool.formats.mlir.attributes import parse_frontend_attribute

    try:
        return parse_frontend_attribute(text)
    except HloError:
        return None
