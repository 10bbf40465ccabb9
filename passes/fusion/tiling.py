"""Tiled kernels, which XLA emits through Triton: each block holds a tile of every value, with whole reduced rows."""

import json
import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import Shape
from hlotool.passes.fusion.access import minor_axis
from hlotool.passes.fusion.cycles import cycles

MOST_TILE_ELEMENTS = 16384  # the largest power of two that fits the registers which XLA grants a block
_USUAL_ELEMENTS = 2048  # of the tiles that XLA picks for rows that are shorter
_MOST_STEPS = 512  # pairs of an instruction and a tile, so that growing a kernel is not quadratic
_KIND = "__triton"

_NOT_IN_TRITON = {
    "bitcast-convert", "complex", "count-leading-zeros", "imag", "is-finite", "mulhi", "popcnt", "real",
    "round-nearest-afz", "sign", "stochastic-convert",
}  # fmt: skip
_ELEMENTWISE = opcodes_with(Trait.ELEMENTWISE) - _NOT_IN_TRITON
_OTHERS = frozenset(("bitcast", "broadcast", "constant", "iota", "reduce", "reshape", "slice", "transpose"))

# Along each dimension: the tile's length, and a label for where it starts. Equal tiles of a value are computed once.
Tile = tuple[tuple[int, object], ...]


class Tiling(NamedTuple):
    """The work of all blocks. `read_bytes` has the bytes that they load from each operand, and the length of a run."""

    sizes: tuple[int, ...]  # of the result's tile
    blocks: int
    largest: int  # the elements of the largest tile
    cycles: float
    read_bytes: list[tuple[Inst, int, int]]
    written_run: int  # the bytes of the result's tile that lie side by side
    across: frozenset[int]  # the result's dimensions along which some operand's rows run

    @property
    def warps(self) -> int:
        return 1 if self.largest <= 256 else 2 if self.largest <= 1024 else 4 if self.largest <= 4096 else 8

    def backend_config(self) -> str:
        blocks = {"num_warps": str(self.warps), "output_tiles": [{"sizes": [str(size) for size in self.sizes]}]}
        config = {"kind": _KIND, "block_level_fusion_config": blocks | {"num_ctas": 1, "num_stages": 1}}
        return json.dumps({"fusion_backend_config": config}, separators=(",", ":"))


def is_tiled_fusion(fusion: Instruction[a.Fusion]) -> bool:
    if fusion.attrs.kind != "kCustom" or f'"{_KIND}"' not in fusion.common.backend_config:
        return False
    return not fusion.shape.is_tuple and all(
        inst.op.name == "parameter" or _has_tile_rule(inst) for inst in fusion.attrs.calls.instructions
    )


def can_be_tiled(inst: Inst) -> bool:
    """Whether Triton can emit an instruction that is no fusion."""
    if not _has_tile_rule(inst) or inst.op.name in _NOT_IN_TRITON:
        return False
    if inst.op.name == "reduce" and len(inst.attrs.dimensions) != 1:
        return False
    return not any(each.shape.element_type.is_complex for each in (inst, *inst.operands))


def _has_tile_rule(inst: Inst) -> bool:
    return inst.shape.is_array and (inst.op.name in _OTHERS or Trait.ELEMENTWISE in inst.op.traits)


def tilings(root: Inst, operands: Container[Inst]) -> Iterator[Tiling]:
    """A few ways to tile the kernel between a root and its operands, of those that fit the registers."""
    shape = root.shape
    minor = minor_axis(shape)
    row = 1 if minor is None else _padded(shape.dims[minor])
    across: set[int] = set()
    for elements in dict.fromkeys((min(max(row, _USUAL_ELEMENTS), MOST_TILE_ELEMENTS), MOST_TILE_ELEMENTS, row, 32, 1)):
        if found := _tiling(root, operands, _filled(shape, elements, {})):
            yield found
            across |= found.across - {minor}
            has_rows = minor is not None and found.sizes[minor] == row
            if found.blocks >= 256 and found.largest >= _USUAL_ELEMENTS and has_rows:
                break  # whole rows, and enough blocks for every core
    # Behind a transpose, rows are read and reduced along another dimension than they are written.
    for axis in sorted(across):
        whole = _padded(shape.dims[axis])
        for length in dict.fromkeys((whole, min(whole, 32))):
            for elements in dict.fromkeys(min(length * width, MOST_TILE_ELEMENTS) for width in (1, 8, 16, 32, 64)):
                if found := _tiling(root, operands, _filled(shape, elements, {axis: length})):
                    yield found


def _filled(shape: Shape, elements: int, given: dict[int, int]) -> tuple[int, ...]:
    """The sizes of a tile that has the given lengths, and the rest of its elements as far minor as they fit."""
    sizes = dict(given)
    elements = max(elements // math.prod(given.values()), 1)
    for axis in shape.minor_to_major:
        if axis not in sizes:
            sizes[axis] = min(_padded(shape.dims[axis]), elements)
            elements //= sizes[axis]
    return tuple(sizes[axis] for axis in range(shape.rank))


def _padded(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def _tiling(root: Inst, operands: Container[Inst], sizes: tuple[int, ...]) -> Tiling | None:
    blocks = math.prod(-(-length // size) for length, size in zip(root.shape.dims, sizes, strict=True))
    # The third of each is the fusion that the instruction is in, if the kernel holds one.
    pending: list[tuple[Inst, Tile, Inst | None]] = [(root, tuple((size, at) for at, size in enumerate(sizes)), None)]
    seen: set[tuple[Inst, Tile]] = set()
    largest, total, reads, across = 1, 0.0, [], set[int]()
    while pending:
        inst, tile, fusion = pending.pop()
        tile = tuple([(n, None) if part[0] >= n else part for part, n in zip(tile, inst.shape.dims, strict=True)])
        if fusion and inst.op.name == "parameter":
            inst, fusion = fusion.operands[inst.attrs.number], None
        if (inst, tile) in seen:
            continue
        seen.add((inst, tile))
        padded = math.prod([_padded(size) for size, _ in tile])
        largest = max(largest, padded)
        if largest > MOST_TILE_ELEMENTS or len(seen) > _MOST_STEPS:
            return None
        if inst in operands:
            element, minor = inst.shape.element_type.bytes, minor_axis(inst.shape)
            if minor is not None and inst.shape.size >= root.shape.size:
                across.update(_source_axis(tile[minor][1]))
            reads.append(
                (inst, blocks * math.prod([size for size, _ in tile]) * element, _run(inst.shape, tile) * element)
            )
        elif inst.op.name == "fusion":
            pending.append((inst.attrs.calls.root, tile, inst))
        else:
            total += padded * cycles(inst) / max(inst.shape.size, 1)
            pending += [(operand, _operand_tile(inst, tile, operand), fusion) for operand in inst.operands]
    clipped = tuple((min(size, length), None) for size, length in zip(sizes, root.shape.dims, strict=True))
    written_run = _run(root.shape, clipped) * root.shape.element_type.bytes
    return Tiling(sizes, max(blocks, 1), largest, total * blocks, reads, written_run, frozenset(across))


def _source_axis(label: object) -> list[int]:
    """The dimension of the kernel's result that a label began as, if any. Slices wrap it."""
    while isinstance(label, tuple):
        label = label[0]
    return [label] if isinstance(label, int) else []


def _run(shape: Shape, tile: Tile) -> int:
    """How many elements of a tile lie side by side in memory."""
    elements = 1
    for axis in shape.minor_to_major:
        elements *= tile[axis][0]
        if tile[axis][0] < shape.dims[axis]:
            break
    return elements


def _operand_tile(inst: Inst, tile: Tile, operand: Inst) -> Tile:
    dims = operand.shape.dims
    if not dims:
        return ()
    match inst.op.name:
        case "broadcast":
            return tuple([tile[axis] for axis in inst.attrs.dimensions])
        case "transpose":
            return tuple([tile[inst.attrs.dimensions.index(axis)] for axis in range(len(dims))])
        case "reduce":
            kept = iter(tile)
            return tuple([(n, None) if axis in inst.attrs.dimensions else next(kept) for axis, n in enumerate(dims)])
        case "slice":
            return tuple([(size, (label, cut)) for (size, label), cut in zip(tile, inst.attrs.slice, strict=True)])
        case "bitcast" | "reshape" | "bitcast-convert":
            return _reshaped(inst, tile, operand.shape)
    return tile


def _reshaped(inst: Inst, tile: Tile, operand: Shape) -> Tile:
    """Each run of dimensions that is split or merged keeps the number of its elements, as far minor as they fit."""

    def minor_first(shape: Shape) -> list[int]:
        order = shape.minor_to_major if inst.op.name == "bitcast" else reversed(range(shape.rank))
        return [axis for axis in order if shape.dims[axis] > 1]

    result, sources = iter(minor_first(inst.shape)), minor_first(operand)
    found: list[tuple[int, object]] = [(1, None)] * operand.rank
    have = need = elements = 1
    label: object = None
    for axis in sources:
        need *= operand.dims[axis]
        while have < need and (taken := next(result, None)) is not None:
            have *= inst.shape.dims[taken]
            elements *= tile[taken][0]
            label = tile[taken][1] if label is None else label
        found[axis] = (min(elements, operand.dims[axis]), label)
        elements = -(-elements // max(operand.dims[axis], 1))
        if have == need:
            elements, label = 1, None
    return tuple(found)
