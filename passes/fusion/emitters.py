"""The kinds of GPU kernel that XLA emits, the instruction that decides the kind, and the size of the launch."""

import math
from collections.abc import Iterable
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import Shape

WARP = 32
_BLOCK = 128  # threads, in a loop kernel
_LEAST_TILED_SIDE = 16  # or half as much, with this area:
_LEAST_TILED_AREA = 8192
_WORD_BYTES = 4
_MOST_CONCATENATED = 4
_ELEMENTWISE = opcodes_with(Trait.ELEMENTWISE)


class Emitter(IntEnum):
    LOOP = 0
    CONCATENATE = 1
    TRANSPOSE = 2
    REDUCTION = 3
    SCATTER = 4


class Reach(IntEnum):
    """The worst that lies between a kernel's root and a value. It decides whether that value can be the hero."""

    UNARY = 0  # elementwise ops of one operand, and bitcasts
    ELEMENTWISE = 1
    OTHER = 2


class Reduction(NamedTuple):
    """A row reduction keeps the middle of three dimensions, and a column reduction reduces it."""

    is_row: bool
    dims: tuple[int, int, int]


class Transposition(NamedTuple):
    """The operand's dimensions, major first, without those of size 1 and with those that stay adjacent merged."""

    dims: tuple[int, ...]
    permutation: tuple[int, ...]


class Hero(NamedTuple):
    """The instruction around which a kernel is built. Kernels can share a launch only if their `form` is equal."""

    emitter: Emitter
    extent: int  # the elements that the kernel runs over
    blocks: int
    threads: int  # of a block
    form: Reduction | Transposition | None = None
    shared_bytes: int = 0


class Heroes(NamedTuple):
    """The candidates that a kernel's root reaches. A transpose or a concatenate is the hero only if it is alone."""

    plain: Hero  # if there is no other
    reduction: Hero | None = None
    transposes: tuple[Hero, ...] = ()
    concatenates: tuple[Hero, ...] = ()

    @property
    def chosen(self) -> Hero:
        if not (self.transposes or self.concatenates) or self.reduction or self.plain.emitter is Emitter.SCATTER:
            return self.reduction or self.plain
        if len(self.transposes) == 1:
            return self.transposes[0]
        return self.concatenates[0] if len(self.concatenates) == 1 else self.plain

    def with_producer(self, inner: "Heroes", reach: Reach) -> "Heroes":
        if reach is Reach.OTHER or not (inner.reduction or inner.transposes or inner.concatenates):
            return self
        reduction = self.reduction or (inner.reduction if reach is Reach.UNARY else None)
        transposes, concatenates = self.transposes + inner.transposes, self.concatenates + inner.concatenates
        return Heroes(self.plain, reduction, transposes[:2], concatenates[:2])


def heroes_of(inst: Inst) -> Heroes:
    """Of a kernel that holds only this instruction, which is no fusion."""
    opcode, plain = inst.op.name, _loop(Emitter.LOOP, next(inst.shape.leaves(), inst.shape).size)
    if opcode == "reduce" and (reduction := _reduction_hero(inst)):
        return Heroes(plain, reduction=reduction)
    if opcode in ("transpose", "copy") and (transpose := _transpose_hero(inst)):
        return Heroes(plain, transposes=(transpose,))
    if opcode == "concatenate":
        largest = _loop(Emitter.CONCATENATE, max(operand.shape.size for operand in inst.operands))
        is_few = len(inst.operands) <= _MOST_CONCATENATED
        return Heroes(plain, concatenates=(largest._replace(extent=plain.extent) if is_few else plain,))
    if opcode == "scatter":
        return Heroes(_loop(Emitter.SCATTER, inst.operands[-1].shape.size))
    if opcode == "dynamic-update-slice":
        return Heroes(_loop(Emitter.LOOP, inst.operands[1].shape.size)._replace(extent=plain.extent))
    return Heroes(plain)


def reach_through(inst: Inst) -> Reach:
    if inst.op.name in ("transpose", "copy"):
        return Reach.UNARY if len(transposition(inst).dims) < 2 else Reach.OTHER
    if inst.op.name in _ELEMENTWISE or inst.op.name in ("bitcast", "reshape"):
        return Reach.UNARY if len(inst.operands) == 1 else Reach.ELEMENTWISE
    return Reach.UNARY if inst.op.name in ("tuple", "get-tuple-element") else Reach.OTHER


def transposition(inst: Inst) -> Transposition:
    """What a transpose or a copy does to the elements in memory."""
    operand = inst.operands[0].shape
    if not operand.is_array:
        return Transposition((), ())
    sources = inst.attrs.dimensions if inst.op.name == "transpose" else range(operand.rank)
    before = _major_first(operand)
    runs: list[list[int]] = []
    for axis in _major_first(inst.shape):
        place = before.index(sources[axis])
        if runs and runs[-1][-1] + 1 == place:
            runs[-1].append(place)
        else:
            runs.append([place])
    ordered = sorted(runs)
    dims = tuple(math.prod(operand.dims[before[place]] for place in run) for run in ordered)
    return Transposition(dims, tuple(map(ordered.index, runs)))


def _major_first(shape: Shape) -> list[int]:
    return [axis for axis in reversed(shape.minor_to_major) if shape.dims[axis] != 1]


def launched_with(hero: Hero, operands: Iterable[Inst]) -> Hero:
    """The launch of a kernel with these operands. Each thread of a column reduction takes more of narrow elements."""
    if not isinstance(hero.form, Reduction) or hero.form.is_row:
        return hero
    outer, _, inner = hero.form.dims
    is_narrow = any(0 < each.shape.element_type.bytes < _WORD_BYTES for each in operands)
    return (
        hero._replace(blocks=outer * _parts(inner, 4 * WARP))
        if is_narrow and inner % 4 == 0 and inner >= 4 * WARP
        else hero
    )


def loop_over(elements: int) -> Hero:
    return _loop(Emitter.LOOP, elements)


def _loop(emitter: Emitter, elements: int) -> Hero:
    return Hero(emitter, elements, _parts(elements, _BLOCK), min(max(elements, 1), _BLOCK))


def _parts(count: int, size: int) -> int:
    return max(-(-count // size), 1)


def _transpose_hero(inst: Inst) -> Hero | None:
    """A transpose goes through tiles in shared memory if both sides of a tile are long enough."""
    form = transposition(inst)
    if len(form.dims) < 2:
        return None
    dims, element = form.dims, inst.shape.element_type.bytes
    if form.permutation[-1] == len(dims) - 1:  # whole rows move, and they count as elements if they are short
        element *= dims[-1]
        sides = dims[-2], dims[form.permutation[-2]]
        is_tiled = element <= 8 and element * min(sides) >= _LEAST_TILED_SIDE
        others = math.prod(dims[:-1]) // max(math.prod(sides), 1)
    else:
        sides = dims[-1], dims[form.permutation[-1]]
        is_large = min(sides) >= _LEAST_TILED_SIDE // 2 and math.prod(sides) >= _LEAST_TILED_AREA
        is_tiled = min(sides) >= _LEAST_TILED_SIDE or is_large
        others = math.prod(dims) // max(math.prod(sides), 1)
    if not is_tiled:
        return None
    # Narrow elements are packed into words, so that a tile has more of them.
    packed = max(_WORD_BYTES // max(element, 1), 1)
    side = WARP * (packed if not any(each % packed for each in sides) else 1)
    blocks = max(others, 1) * _parts(sides[0], side) * _parts(sides[1], side)
    return Hero(Emitter.TRANSPOSE, inst.shape.size, blocks, _BLOCK, form, (WARP * WARP + WARP) * element)


def _reduction_hero(reduce: Instruction[a.Reduce]) -> Hero | None:
    form = _reduction_form(reduce)
    if form is None:
        return None
    inputs = reduce.operands[: len(reduce.operands) // 2]
    element, size = sum(each.shape.element_type.bytes for each in inputs), inputs[0].shape.size
    outer, middle, inner = form.dims
    if not form.is_row:
        width = WARP * (2 if inner >= 2 * WARP and inner % 2 == 0 else 1)
        return Hero(Emitter.REDUCTION, size, outer * _parts(inner, width), 1024, form, WARP * (4 * WARP + 1) * element)
    for_a_row = inner if inner < WARP else min(WARP * _parts(inner, 16 * WARP), 1024)
    rows = max(min(256 // for_a_row, middle), 1)
    return Hero(Emitter.REDUCTION, size, _parts(middle, rows), for_a_row * rows, form, WARP * element)


def _reduction_form(reduce: Instruction[a.Reduce]) -> Reduction | None:
    """None unless it is a row or a column reduction that is large enough for warps to pay."""
    operand = reduce.operands[0].shape
    runs = [
        (is_reduced, math.prod(operand.dims[axis] for axis in run))
        for is_reduced, run in groupby(_major_first(operand), key=lambda axis: axis in reduce.attrs.dimensions)
    ]
    if len(runs) > 3 or not operand.size or not any(is_reduced for is_reduced, _ in runs):
        return None
    outer, middle, inner = [1] * (3 - len(runs)) + [size for _, size in runs]
    if runs[-1][0]:
        return Reduction(True, (outer, middle, inner)) if inner >= WARP or WARP % inner == 0 else None
    least_height = 256 if inner < 3 else 128 if inner < 8 else 64 if inner < WARP else WARP
    return Reduction(False, (outer, middle, inner)) if middle >= least_height else None
