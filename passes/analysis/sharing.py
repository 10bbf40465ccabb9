"""How many bytes an array takes on a device, and when a result takes over the memory of an operand, as in XLA."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import COMBINED, Shape

Path = tuple[int, ...]

_ELEMENTWISE = opcodes_with(Trait.ELEMENTWISE) - {"copy"}
_SAME_ORDER = _ELEMENTWISE | {"bitcast"}
_RESULT_FOR_EACH_OPERAND = frozenset(("sort", "all-reduce", "all-reduce-start", "collective-broadcast"))


class Overwrite(NamedTuple):
    """The part of a result at `path` may lie where the part of an operand at `operand_path` did."""

    path: Path
    operand: int
    operand_path: Path = ()
    is_update: bool = False  # the op changes the array in place, so XLA copies it first if it is still needed


def device_bytes(array: Shape) -> int:
    """The bytes of an array or a tuple, with the padding of its layout's tiles and the packing of its elements."""
    if array.elements:
        return sum(map(device_bytes, array.elements))
    layout = array.layout
    if layout is None or not (layout.tiles or layout.element_bits or layout.tail_padding > 1):
        return array.byte_size
    dims = [abs(array.dims[axis]) for axis in reversed(layout.minor_to_major)]
    for tile in layout.tiles:
        dims = _tiled(dims, tile)
    elements = _round_up(math.prod(dims), max(layout.tail_padding, 1))
    bits = layout.element_bits or 8 * array.element_type.bytes
    return _round_up(elements * bits, 8) // 8


def _tiled(dims: list[int], tile: tuple[int, ...]) -> list[int]:
    """The dimensions, major first, once the minor ones are cut into tiles: the counts of tiles, and then one tile."""
    dims = [1] * (len(tile) - len(dims)) + dims
    untouched = len(dims) - len(tile)
    counts, sizes, combined = [], [], 1
    for size, step in zip(dims[untouched:], tile, strict=True):
        combined *= size
        if step != COMBINED and step > 0:
            counts.append(_round_up(combined, step) // step)
            sizes.append(step)
            combined = 1
    return [combined, *dims[:untouched], *counts, *sizes]


def _round_up(number: int, step: int) -> int:
    return -(-number // step) * step


def overwrites(inst: Inst) -> list[Overwrite]:
    """The ways in which a kernel can write a result over an operand of the same size that nothing needs afterwards."""
    opcode = inst.op.name
    if opcode in _ELEMENTWISE:
        return [Overwrite((), number) for number in range(len(inst.operands))]
    declared = [
        Overwrite(tuple(each.output_index), each.operand, tuple(each.operand_index), is_update=True)
        for each in getattr(inst.attrs, "output_to_operand_aliasing", ())
    ]
    if opcode == "fusion":
        return declared + list(_fused_overwrites(inst))
    if opcode in ("dynamic-update-slice", "scatter") or opcode in _RESULT_FOR_EACH_OPERAND:
        is_update = opcode not in _RESULT_FOR_EACH_OPERAND
        paths = [path for path, _ in inst.shape.indexed_leaves()][: len(inst.operands)]
        return [Overwrite(path, number, (), is_update) for number, path in enumerate(paths)]
    if opcode == "triangular-solve":
        return [Overwrite((), 1)]
    return declared


def behind_bitcasts(inst: Inst) -> Inst:
    while inst.op.name == "bitcast":
        inst = inst.operands[0]
    return inst


def _fused_overwrites(fusion: Inst) -> Iterator[Overwrite]:
    """An output can replace an operand if each element of that is read only by the thread that writes its place."""
    body = fusion.attrs.calls
    root = body.root
    outputs = {(at,): each for at, each in enumerate(root.operands)} if root.op.name == "tuple" else {(): root}
    # The bits stand for parameters: those that reach an instruction element for element, and those read otherwise.
    reaching: dict[Inst, int] = {}
    reordered = 0
    # A reduction kernel has read a row before it writes any other output.
    reductions = {behind_bitcasts(each) for each in outputs.values()} if fusion.attrs.kind == "kInput" else set()
    for inst in body.instructions:
        if inst.op.name == "parameter":
            reaching[inst] = 1 << inst.attrs.number
            continue
        sources = 0
        for operand in inst.operands:
            sources |= reaching.get(operand, 0)
        if inst.op.name in _SAME_ORDER:
            reaching[inst] = sources
        elif not (inst.op.name == "tuple" and inst is root) and not (inst.op.name == "reduce" and inst in reductions):
            reordered |= sources
    for path, output in outputs.items():
        yield from _fused_updates(behind_bitcasts(output), path)
        candidates = reaching.get(output, 0) & ~reordered
        while candidates:
            lowest = candidates & -candidates
            yield Overwrite(path, lowest.bit_length() - 1)
            candidates ^= lowest


def _fused_updates(writer: Inst, path: Path) -> Iterator[Overwrite]:
    if writer.op.name not in ("dynamic-update-slice", "scatter", "sort"):
        return
    for each in overwrites(writer):
        target = behind_bitcasts(writer.operands[each.operand])
        while target.op.name == "dynamic-update-slice":
            target = behind_bitcasts(target.operands[0])
        operand_path: Path = ()
        while target.op.name == "get-tuple-element":
            operand_path, target = (target.attrs.index, *operand_path), target.operands[0]
        if target.op.name == "parameter":
            yield Overwrite(path + each.path, target.attrs.number, operand_path, each.is_update)
