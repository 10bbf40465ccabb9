"""Shardy's meshes and shardings: their syntax, and the HLO shardings that they stand for."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from hlotool.formats.mlir.tokens import Tokens, write_name, write_string
from hlotool.ir import limits
from hlotool.ir.groups import IotaList, Mesh, MeshAxis
from hlotool.ir.values import Sharding

T = TypeVar("T")

_LONG_FORM = re.compile(r"#[\w$.]++")
_PRIORITY = re.compile(r"p[0-9]+")
_MANUAL_AXES = re.compile(r"<\s*manual_axes")


class TensorSharding(NamedTuple):
    """`mesh` is a symbol's name unless it was written in place. `text` runs from `<` to `>`."""

    mesh: str | Mesh
    dims: tuple[tuple[MeshAxis, ...], ...]
    unreduced: tuple[MeshAxis, ...]
    reduction: str  # of those axes; empty for a sum
    text: str
    open_dims: tuple[int, ...] = ()  # those that propagation may cut further


def read_attribute(tokens: Tokens, mnemonic: str) -> Any:
    """What follows `#sdy.mnemonic`, or None for one that HLO does not need."""
    if mnemonic == "mesh":
        return read_mesh(tokens)
    if mnemonic == "sharding":
        return read_sharding(tokens)
    if mnemonic == "sharding_per_value":
        return read_shardings(tokens)
    if mnemonic == "manual_axes" or (not mnemonic and tokens.peek(_MANUAL_AXES)):
        return read_manual_axes(tokens)
    return None


def _in_any_form(tokens: Tokens, read: Callable[[], T], wrapped: bool = False) -> T:
    """Where its kind is clear, an attribute may stand bare, after its full name, or as an alias.

    With `wrapped`, the long form puts angle brackets around the bare one.
    """
    name = tokens.match(_LONG_FORM)
    if name and not tokens.at("<"):
        return tokens.through_alias(name[0], lambda: _in_any_form(tokens, read, wrapped))
    if not (wrapped and tokens.accept("<")):
        return read()
    tokens.accept("manual_axes")
    value = read()
    tokens.expect(">")
    return value


def read_manual_axes(tokens: Tokens) -> list[str]:
    return _in_any_form(tokens, lambda: list(tokens.items(tokens.string)), wrapped=True)


def read_mesh(tokens: Tokens) -> Mesh:
    return _in_any_form(tokens, lambda: _read_bare_mesh(tokens))


def _read_bare_mesh(tokens: Tokens) -> Mesh:
    def read_axis() -> tuple[str, int]:
        name = tokens.string()
        tokens.expect("=")
        return name, tokens.integer()

    start = tokens.skip()
    tokens.expect("<")
    axes, ids = tokens.items(lambda: _in_any_form(tokens, read_axis, wrapped=True), "[]"), None
    if tokens.accept(","):
        tokens.expect("device_ids")
        tokens.expect("=")
        ids = tokens.integers("[]")
    tokens.expect(">")
    if problem := mesh_problem(axes, ids):
        tokens.fail(problem, start)
    return mesh_of(axes, ids)


def mesh_problem(axes: Sequence[tuple[str, int]], ids: Sequence[int] | None) -> str | None:
    if len(axes) > limits.RANK or len(dict(axes)) < len(axes) or any(size < 1 for _, size in axes):
        return f"a mesh has up to {limits.RANK} axes, with distinct names and positive sizes"
    count = math.prod(size for _, size in axes)
    return f"this mesh needs {count} device ids" if ids is not None and len(ids) != count else None


def mesh_of(axes: tuple[tuple[str, int], ...], ids: tuple[int, ...] | None) -> Mesh:
    return Mesh(maximal_device=ids[0]) if ids and not axes else Mesh(axes, ids)


def read_shardings(tokens: Tokens) -> list[TensorSharding]:
    return _in_any_form(tokens, lambda: list(tokens.items(lambda: read_sharding(tokens), "[]")), wrapped=True)


def read_sharding(tokens: Tokens) -> TensorSharding:
    return _in_any_form(tokens, lambda: _read_bare_sharding(tokens))


def _read_bare_sharding(tokens: Tokens) -> TensorSharding:
    def read_axis() -> MeshAxis | None:
        if tokens.accept("?"):
            return None
        name = tokens.string()
        if not tokens.accept(":"):
            return MeshAxis(name)
        tokens.expect("(")
        before = tokens.integer()
        tokens.expect(")")
        return MeshAxis(name, (before, tokens.integer()))

    def read_axes() -> tuple[MeshAxis | None, ...]:
        axes = tuple(tokens.items(lambda: _in_any_form(tokens, read_axis, wrapped=True)))
        tokens.match(_PRIORITY)
        return axes

    start = tokens.skip()
    tokens.expect("<")
    mesh = read_mesh(tokens) if tokens.accept_word("mesh") or tokens.at("#") else tokens.symbol()
    tokens.expect(",")
    dims = tokens.items(lambda: _in_any_form(tokens, read_axes, wrapped=True), "[]")
    unreduced: tuple[MeshAxis, ...] = ()
    reduction = ""
    while tokens.accept(","):
        is_unreduced = tokens.word("`replicated` or `unreduced`") == "unreduced"
        tokens.expect("=")
        word, axes = "" if tokens.at("{") else tokens.word(), read_axes()
        if is_unreduced:
            unreduced, reduction = tuple(filter(None, axes)), word
    tokens.expect(">")
    cut, open_dims = (tuple(filter(None, dim)) for dim in dims), (at for at, dim in enumerate(dims) if None in dim)
    return TensorSharding(mesh, tuple(cut), unreduced, reduction, tokens.text[start : tokens.pos], tuple(open_dims))


def write_axes(axes: Sequence[MeshAxis], is_open: bool = False) -> str:
    listed = [write_string(axis.name) + (f":({axis.part[0]}){axis.part[1]}" if axis.part else "") for axis in axes]
    return "{" + ", ".join([*listed, "?"] if is_open else listed) + "}"


def write_mesh(mesh: Mesh) -> str:
    axes = ", ".join(f"{write_string(name)}={size}" for name, size in mesh.axes)
    ids = mesh.device_ids if mesh.maximal_device is None else (mesh.maximal_device,)
    listed = list(ids.expand() if isinstance(ids, IotaList) else ids or ())
    is_default = mesh.maximal_device is None and listed == sorted(listed)  # which Shardy wants left out
    return f"<[{axes}]>" if is_default else f"<[{axes}], device_ids={listed}>"


def per_value(shardings: Sequence[TensorSharding]) -> str:
    return f"#sdy.sharding_per_value<[{', '.join(each.text for each in shardings)}]>"


def write_meshes(meshes: dict[str, Mesh]) -> str:
    """The value of the frontend attribute `xla.sdy.meshes`."""
    listed = (f"{write_name(name)} = #sdy.mesh{write_mesh(meshes[name])}" for name in sorted(meshes))
    return "{" + ", ".join(listed) + "}"


def axes_problem(mesh: Mesh, axes: Sequence[MeshAxis]) -> str | None:
    """Why the axes are not distinct parts of the mesh, if they are not."""
    sizes = dict(mesh.axes)
    if unknown := [axis.name for axis in axes if axis.name not in sizes]:
        return f'the mesh has no axis "{unknown[0]}"'
    reached = dict.fromkeys(sizes, 1)
    for index, before, size in sorted(map(mesh.extent, axes)):
        name = mesh.axes[index][0]
        if min(before, size) < 1 or sizes[name] % (before * size) or before % reached[name]:
            return f'the parts of axis "{name}" overlap, or do not divide its size {sizes[name]}'
        reached[name] = before * size
    return None


def hlo_sharding(mesh: Mesh, dims: Sequence[Sequence[MeshAxis]]) -> Sharding:
    if mesh.maximal_device is not None:
        return Sharding("maximal", device=mesh.maximal_device)
    used = [axis for dim in dims for axis in dim]
    tiles = [math.prod(mesh.extent(axis)[2] for axis in dim) for dim in dims]
    count = math.prod(tiles)
    if count == 1:
        return Sharding("replicated")
    copies = mesh.count // count
    devices: tuple[int, ...] | IotaList
    if mesh.device_ids is None and not any(axis.part for axis in used):
        first = [mesh.extent(axis)[0] for axis in used]
        devices = _iota(mesh, first + [index for index in range(len(mesh.axes)) if index not in first])
    else:
        ids = mesh.ids_with_last(used)
        devices = tuple(each for tile in range(count) for each in ids[tile::count])
    tile_dims = (*tiles, copies) if copies > 1 else tuple(tiles)
    return Sharding("tiled", tile_dims=tile_dims, devices=devices, last_tile_dim_replicate=copies > 1)


def _iota(mesh: Mesh, order: Sequence[int]) -> IotaList:
    """In XLA's canonical form: no axes of size 1, and neighbours that stay neighbours merged."""
    kept = [index for index, (_, size) in enumerate(mesh.axes) if size > 1]
    runs: list[list[int]] = []
    for place in (kept.index(index) for index in order if index in kept):
        if runs and runs[-1][-1] + 1 == place:
            runs[-1].append(place)
        else:
            runs.append([place])
    in_mesh = sorted(runs)
    dims = tuple(math.prod(mesh.axes[kept[place]][1] for place in run) for run in in_mesh)
    return IotaList(dims, tuple(map(in_mesh.index, runs)) if len(runs) > 1 else ())
