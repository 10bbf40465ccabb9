"""How a sharding cuts an array, in one form for named meshes and for GSPMD's lists of devices."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlotool.formats.mlir.shardy import TensorSharding, axes_problem
from hlotool.formats.mlir.stated import StatedShardings
from hlotool.ir import limits
from hlotool.ir.graph import Inst, Module
from hlotool.ir.groups import IotaList
from hlotool.ir.shape import Shape
from hlotool.ir.values import Sharding
from hlotool.passes.spmd.tilings import leaf_shardings


class Axis(NamedTuple):
    """A prime part of a mesh axis: `size` devices, whose places in the mesh are `stride` apart."""

    stride: int
    size: int


Axes = tuple[Axis, ...]  # the major one first
Cut = tuple[Axes, ...]  # for each dimension


class Stated(NamedTuple):
    cut: Cut
    open_dims: tuple[int, ...] = ()  # propagation may add axes to these


def parts(axes: Axes) -> int:
    return math.prod([axis.size for axis in axes])


def on_one_device(array: Shape, cut: Cut) -> Shape:
    """A dimension that does not divide evenly is padded."""
    if not any(cut):
        return array
    sizes = (-(-abs(size) // parts(axes)) for size, axes in zip(array.dims, cut, strict=True))
    return array.replace(dims=tuple(sizes))


class Annotations:
    """What a module says of how its arrays are cut. A list has an entry for each leaf, or None for it."""

    def __init__(self, module: Module) -> None:
        self._module, self.shardy = module, StatedShardings(module)
        self._tiled: dict[Sharding, Cut] = {}

    def of(self, inst: Inst) -> list[Stated | None]:
        found = self._merged(inst, self.shardy.of(inst))
        if inst.op.name == "parameter" and inst.parent is self._module.entry:
            free = self._module.header.allow_spmd_sharding_propagation_to_parameters
            is_free = free[inst.attrs.number if len(free) > 1 else 0 :][:1] != (False,)
            whole = (Stated(((),) * leaf.rank) for leaf in inst.shape.leaves())
            return [own or (None if is_free else other) for own, other in zip(found, whole, strict=True)]
        return found

    def of_results(self) -> list[Stated | None]:
        """JAX writes `replicated` for a result whose sharding it leaves to XLA."""
        root, free = self._module.entry.root, self._module.header.allow_spmd_sharding_propagation_to_output
        named = self.shardy.of_results()
        found = self._merged(root, named)
        if len(free) != len(found):
            free = (free[0] if free else bool(self.shardy.meshes),) * len(found)
        rows = zip(found, named, free, strict=True)
        return [None if own and is_free and not name and not any(own.cut) else own for own, name, is_free in rows]

    def named(self, sharding: TensorSharding, array: Shape) -> Stated | None:
        mesh = self.shardy.mesh(sharding)
        if len(sharding.dims) != array.rank or axes_problem(mesh, [axis for dim in sharding.dims for axis in dim]):
            return None
        cut = []
        for dim in sharding.dims:
            axes: list[Axis] = []
            for index, before, size in map(mesh.extent, dim):
                stride = math.prod(length for _, length in mesh.axes[index:]) // (before * size)
                axes += _prime_parts(stride, size)
            cut.append(tuple(axes))
        return Stated(tuple(cut), sharding.open_dims)

    def _merged(self, inst: Inst, named: Sequence[TensorSharding | None]) -> list[Stated | None]:
        plain = leaf_shardings(inst) if inst.common.sharding else [None] * len(named)
        # GSPMD's way to say that some dimensions of a constraint are open.
        _, _, listed = inst.common.backend_config.partition("unspecified_dims=[")
        open_dims = tuple(int(each) for each in listed.partition("]")[0].split(",") if each.strip().isdecimal())
        return [
            self.named(name, leaf) if name else self._plain(sharding, leaf, open_dims)
            for name, sharding, leaf in zip(named, plain, inst.shape.leaves(), strict=True)
        ]

    def _plain(self, sharding: Sharding | None, array: Shape, open_dims: tuple[int, ...]) -> Stated | None:
        if sharding is None or sharding.kind not in ("tiled", "replicated", "manual"):
            return None
        if sharding.kind != "tiled":
            return Stated(((),) * array.rank, open_dims)
        if (
            len(sharding.tile_dims) < array.rank
            or sharding.miscount()
            or math.prod(sharding.tile_dims) > limits.DEVICES
        ):
            return None
        if sharding not in self._tiled:
            self._tiled[sharding] = _by_devices(sharding)
        return Stated(self._tiled[sharding][: array.rank], open_dims)


def _by_devices(sharding: Sharding) -> Cut:
    """An axis is known by how far apart the numbers of neighbouring tiles' devices are."""
    devices = sharding.devices.expand() if isinstance(sharding.devices, IotaList) else sharding.devices
    cut = []
    for axis, count in enumerate(sharding.tile_dims):
        steps = _prime_parts(math.prod(sharding.tile_dims[axis + 1 :]), count)
        cut.append(tuple(Axis(devices[step.stride] - devices[0], step.size) for step in steps))
    return tuple(cut)


def _prime_parts(stride: int, size: int) -> Iterator[Axis]:
    prime = 2
    while size > 1:
        while size % prime:
            prime = prime + 1 if prime * prime < size and prime < limits.DEVICES else size
        size //= prime
        yield Axis(stride * size, prime)
