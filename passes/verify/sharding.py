"""How a sharding fits its instruction."""

import math
from collections.abc import Iterator

from hlotool.ir import attrs as a
from hlotool.ir import limits
from hlotool.ir.errors import Diagnostic, HloError, Note, UnsupportedError
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.groups import IotaList
from hlotool.ir.shape import Shape, compatible
from hlotool.ir.values import Sharding
from hlotool.passes.analysis.manual import SPLITS, is_marker
from hlotool.passes.verify.rules import Context, rule


@rule("sharding-shape")
def unfit_sharding(context: Context) -> Iterator[Diagnostic]:
    """A sharding has an entry for each array of a tuple, a tile count for each dimension, and no device twice."""
    passed = set()
    for inst in context.instructions:
        sharding = inst.common.sharding
        if sharding and (key := (id(sharding), id(inst.shape))) not in passed and inst not in context.faulty:
            if problem := next(_problems(sharding, inst.shape), None):
                yield Diagnostic(problem, inst.span_of("sharding"))
            else:
                passed.add(key)


@rule("manual-region", "custom-call")
def unfit_region_border(inst: Instruction[a.CustomCall], context: Context) -> Iterator[Diagnostic]:
    """At the border of a manual region, the shardings cut each global shape into the local one."""
    if is_marker(inst) and not _is_sketch(inst):
        yield from _border_problems(inst, context)


@rule("manual-region-sketch", "custom-call", severity="warning")
def sketched_region_border(inst: Instruction[a.CustomCall], context: Context) -> Iterator[Diagnostic]:
    """The same, for a border that states no cut or changes no shape. XLA's verifier accepts that; a run does not."""
    if is_marker(inst) and _is_sketch(inst):
        yield from _border_problems(inst, context)


def _is_sketch(inst: Instruction[a.CustomCall]) -> bool:
    if not inst.attrs.custom_call_target.startswith("SPMD"):
        shardings = (each.common.sharding for each in (inst, *inst.operands))
        return not inst.common.frontend_attributes and not any(map(_is_named, shardings))
    if len(inst.operands) != 1:
        return False
    sides = inst.operands[0].common.sharding, inst.common.sharding
    outer, inner = sides if is_marker(inst, SPLITS) else sides[::-1]
    is_cut = outer is not None and outer.kind in ("tiled", "named", "tuple", "unreduced")
    is_automatic = inner is not None and inner.kind == "tiled" and not inner.last_tile_dims
    return not is_cut or is_automatic or compatible(inst.operands[0].shape, inst.shape)


def _is_named(sharding: Sharding | None) -> bool:
    return sharding is not None and any(each.mesh for each in (sharding, *sharding.elements))


def _border_problems(inst: Instruction[a.CustomCall], context: Context) -> Iterator[Diagnostic]:
    from hlotool.passes.spmd.tilings import tilings

    try:
        tilings(inst, context.module)
    except UnsupportedError:
        return  # it cannot be simulated, which does not make it wrong
    except HloError as error:
        yield from error.diagnostics


def _problems(sharding: Sharding, shape: Shape) -> Iterator[str]:
    leaves = [*shape.leaves()]
    if sharding.kind != "tuple":
        for leaf in leaves:
            yield from _leaf_problems(sharding, leaf)
    elif shape.is_token:
        return
    elif not shape.is_tuple:
        yield f"a list of shardings is for a tuple, not for {shape}"
    elif len(sharding.elements) not in (len(leaves), _leaf_count(shape)):
        yield f"the tuple holds {len(leaves)} arrays, but there are {len(sharding.elements)} shardings"
    elif len(sharding.elements) == len(leaves):
        for element, leaf in zip(sharding.elements, leaves, strict=True):
            yield from _leaf_problems(element, leaf)


def _leaf_count(shape: Shape) -> int:
    """An empty tuple may have a sharding of its own."""
    return sum(map(_leaf_count, shape.elements)) or 1


def _leaf_problems(sharding: Sharding, shape: Shape) -> Iterator[str]:
    if problem := sharding.miscount():
        yield problem
    if not shape.is_array:
        return
    rank = len(sharding.dim_axes) if sharding.dim_axes else None
    if sharding.kind == "tiled":
        rank = len(sharding.tile_dims) - sharding.last_tile_dim_replicate - len(sharding.last_tile_dims)
    if rank is not None and rank != shape.rank:
        yield f"the sharding tiles {rank} dimensions, but {shape} has {shape.rank}"
    if isinstance(sharding.devices, tuple) and len(set(sharding.devices)) < len(sharding.devices):
        yield "the sharding names a device twice"
    if min((sharding.device, *(sharding.devices if isinstance(sharding.devices, tuple) else ()))) < 0:
        yield "the sharding names a negative device"


@rule("sharding-consistency", "while conditional")
def inconsistent_shardings(inst: Inst, context: Context) -> Iterator[Diagnostic]:
    """A while has one sharding with its body's root and both parameters, and a conditional with its branches' roots."""
    if inst.opcode == "while":
        related = [inst, inst.attrs.body.root, *inst.attrs.body.parameters, *inst.attrs.condition.parameters]
    else:
        related = [inst, *(branch.root for branch in inst.attrs.branches)]
    sharded = [(each, _meaning(each.common.sharding, each.shape)) for each in related if each.common.sharding]
    for other, meaning in sharded[1:]:
        if meaning != sharded[0][1]:
            first = sharded[0][0]
            yield Diagnostic(
                f"%{other.name} and %{first.name} hold the same value of {inst.opcode} %{inst.name}, "
                "but are sharded differently",
                other.span_of("sharding"),
                notes=(Note(f"%{first.name} is sharded here", first.span_of("sharding")),),
            )
            return


def _meaning(sharding: Sharding, shape: Shape) -> list[Sharding]:
    """One sharding for each array, such that different spellings of it are equal."""
    if sharding.kind == "tuple":
        return [*map(_normalized, sharding.elements)]
    return [_normalized(sharding)] * _leaf_count(shape)


def _normalized(sharding: Sharding) -> Sharding:
    if sharding.last_tile_dims == ("replicated",):
        sharding = sharding.replace(last_tile_dims=(), last_tile_dim_replicate=True)
    if sharding.last_tile_dim_replicate and math.prod(sharding.tile_dims[:-1]) == 1:
        return Sharding("replicated")
    if isinstance(sharding.devices, IotaList) and sharding.devices.count <= limits.EXPANDED_IDS:
        sharding = sharding.replace(devices=tuple(sharding.devices.expand()))
    if sharding.last_tile_dim_replicate and isinstance(sharding.devices, tuple):
        devices, copies = sharding.devices, sharding.tile_dims[-1]
        ordered = (each for at in range(0, len(devices), copies) for each in sorted(devices[at : at + copies]))
        sharding = sharding.replace(devices=tuple(ordered))
        if copies == 1:
            sharding = sharding.replace(tile_dims=sharding.tile_dims[:-1], last_tile_dim_replicate=False)
    return sharding.replace(metadata=())
