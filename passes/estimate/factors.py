"""Which dimensions of an op's operands and results run together, so that cutting one of them cuts the others.

As in Shardy, each dimension is a product of factors. A matrix product is `[i, k], [k, j] -> [i, j]`, and a reshape
that merges two dimensions `[i, j] -> [ij]`. A dimension without factors is needed whole.
"""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.op import Trait
from hlotool.ir.shape import Shape
from hlotool.passes.analysis.manual import is_marker

Factor = Hashable
Dims = tuple[tuple[Factor, ...], ...]  # of one array; the major factor of a dimension comes first


class Rule(NamedTuple):
    """`sizes` has those of the factors that share a dimension with another, which may be cut only evenly."""

    operands: tuple[Dims, ...]
    results: tuple[Dims, ...]
    sizes: dict[Factor, int]


def rule_of(inst: Inst) -> Rule | None:
    """None for an op that every device computes whole, as XLA has it do with a custom-call that it does not know."""
    if any(not operand.shape.is_array for operand in inst.operands):
        return None
    if Trait.ELEMENTWISE in inst.op.traits and inst.op.name not in _RULES:
        return _along_equal_sizes(inst)
    if is_marker(inst):
        return _border(inst)
    make = _RULES.get(inst.op.name)
    return make(inst) if make else None


@lru_cache
def same_dims(rank: int) -> Rule:
    """For two arrays that are cut alike."""
    dims = _dims(range(rank))
    return Rule((dims,), (dims,), {})


def _dims(factors: Iterable[Factor | None]) -> Dims:
    return tuple([() if each is None else (each,) for each in factors])


def _rule(operands: Iterable[Iterable[Factor | None]], results: Iterable[Iterable[Factor | None]]) -> Rule:
    return Rule(tuple(map(_dims, operands)), tuple(map(_dims, results)), {})


def _by_position(inst: Inst, is_shared: Callable[[int], bool]) -> Rule:
    def factors(array: Shape) -> list[int | None]:
        return [axis if is_shared(axis) else None for axis in range(array.rank)]

    return _rule((factors(each.shape) for each in inst.operands), map(factors, inst.shape.leaves()))


def _along_all(inst: Inst) -> Rule:
    return _by_position(inst, lambda axis: True)


def _along_equal_sizes(inst: Inst) -> Rule:
    """The dimensions in which all arrays but scalars agree."""
    shapes = [each.dims for each in (*(operand.shape for operand in inst.operands), *inst.shape.leaves()) if each.dims]
    return _by_position(inst, lambda axis: all(dims[axis : axis + 1] == shapes[0][axis : axis + 1] for dims in shapes))


def _along_all_but_last(count: Callable[[Inst], int]) -> Callable[[Inst], Rule]:
    return lambda inst: _by_position(inst, lambda axis: axis < inst.operands[0].shape.rank - count(inst))


def _sort(inst: Instruction[a.Sort]) -> Rule:
    return _by_position(inst, lambda axis: axis not in inst.attrs.dimensions)


def _update_slice(inst: Inst) -> Rule:
    """Each device updates its own part of the target, so that stays cut in every dimension."""
    whole, update = (each.shape.dims for each in inst.operands[:2])
    shared = [axis if size == whole[axis] else None for axis, size in enumerate(update)]
    indices = ([None] * each.shape.rank for each in inst.operands[2:])
    return _rule([range(len(whole)), shared, *indices], [range(len(whole))])


def _broadcast(inst: Instruction[a.Broadcast]) -> Rule:
    pairs = zip(inst.attrs.dimensions, inst.operands[0].shape.dims, strict=True)
    return _rule([[axis if size == inst.shape.dims[axis] else None for axis, size in pairs]], [range(inst.shape.rank)])


def _transpose(inst: Instruction[a.Dimensions]) -> Rule:
    return _rule([range(inst.shape.rank)], [inst.attrs.dimensions])


def _reduce(inst: Instruction[a.Reduce]) -> Rule:
    kept = [axis for axis in range(inst.operands[0].shape.rank) if axis not in inst.attrs.dimensions]
    return _rule((range(each.shape.rank) for each in inst.operands), [kept] * (len(inst.operands) // 2))


def _dot(inst: Instruction[a.Dot]) -> Rule:
    attrs = inst.attrs

    def side(name: str, array: Shape, batch: Sequence[int], contracted: Sequence[int]) -> list[tuple[str, int]]:
        shared = {axis: ("batch", at) for at, axis in enumerate(batch)}
        shared |= {axis: ("sum", at) for at, axis in enumerate(contracted)}
        return [shared.get(axis, (name, axis)) for axis in range(array.rank)]

    lhs = side("lhs", inst.operands[0].shape, attrs.lhs_batch_dims, attrs.lhs_contracting_dims)
    rhs = side("rhs", inst.operands[1].shape, attrs.rhs_batch_dims, attrs.rhs_contracting_dims)
    result = [("batch", at) for at in range(len(attrs.lhs_batch_dims))]
    result += [each for each in lhs + rhs if each[0] in ("lhs", "rhs")]
    if isinstance(attrs, a.RaggedDot):  # its groups are a further dimension of one operand, or of the result
        groups = [("rhs", axis) for axis in attrs.rhs_group_dims]
        result = [each for each in result if each not in groups]
        result = [("group", 0)] * (inst.shape.rank - len(result)) + result
    return _rule([lhs, rhs, *([None] * each.shape.rank for each in inst.operands[2:])], [result])


def _convolution(inst: Instruction[a.Convolution]) -> Rule:
    """Neighbouring devices exchange halos, so spatial dimensions stay cut. A kernel's gradient sums over its batch."""
    labels, rank = inst.attrs.dim_labels, inst.shape.rank
    batch = "batch" if inst.attrs.batch_group_count == 1 else None
    feature = "sum" if inst.attrs.feature_group_count == 1 else "out"
    image: dict[int, Factor | None] = {labels.input_batch: batch, labels.input_feature: feature}
    kernel = {labels.kernel_input_feature: "sum" if feature == "sum" else None, labels.kernel_output_feature: "out"}
    result: dict[int, Factor | None] = {labels.output_batch: batch, labels.output_feature: "out"}
    image |= {axis: at for at, axis in enumerate(labels.input_spatial)}
    result |= {axis: at for at, axis in enumerate(labels.output_spatial)}
    others = ([None] * each.shape.rank for each in inst.operands[2:])
    return _rule([map(image.get, range(rank)), map(kernel.get, range(rank)), *others], [map(result.get, range(rank))])


def _indexed(
    table: Shape,
    indices: Shape,
    windows: Shape,
    window_dims: Sequence[int],
    dropped: Sequence[int],
    batching: Iterable[tuple[int, int]],
    vector_dim: int,
) -> tuple[list[Factor | None], list[Factor | None], list[Factor | None]]:
    """The factors of a gather's or a scatter's three arrays. `batching` pairs dimensions of the first two."""
    paired = dict(batching)
    of_indices: list[Factor | None] = [None if axis == vector_dim else ("index", axis) for axis in range(indices.rank)]
    of_table: list[Factor | None] = [("index", paired[axis]) if axis in paired else axis for axis in range(table.rank)]
    sliced = (axis for axis in range(table.rank) if axis not in dropped and axis not in paired)
    positions = filter(None, of_indices)
    of_windows: list[Factor | None] = []
    for axis, size in enumerate(windows.dims):
        if axis not in window_dims:
            of_windows.append(next(positions))
        else:
            source = next(sliced)
            of_windows.append(source if table.dims[source] == size else None)
    return of_table, of_indices, of_windows


def _gather(inst: Instruction[a.Gather]) -> Rule:
    attrs, (table, indices) = inst.attrs, (each.shape for each in inst.operands)
    batching = zip(attrs.operand_batching_dims, attrs.start_indices_batching_dims, strict=True)
    *operands, result = _indexed(
        table, indices, inst.shape, attrs.offset_dims, attrs.collapsed_slice_dims, batching, attrs.index_vector_dim
    )
    return _rule(operands, [result])


def _scatter(inst: Instruction[a.Scatter]) -> Rule:
    attrs, count = inst.attrs, len(inst.operands) // 2
    table, indices, updates = (inst.operands[at].shape for at in (0, count, -1))
    batching = zip(attrs.input_batching_dims, attrs.scatter_indices_batching_dims, strict=True)
    of_table, of_indices, of_updates = _indexed(
        table, indices, updates, attrs.update_window_dims, attrs.inserted_window_dims, batching, attrs.index_vector_dim
    )
    return _rule([*[of_table] * count, of_indices, *[of_updates] * count], [of_table] * count)


def _reshape(inst: Inst) -> Rule | None:
    return _reshape_between(inst.operands[0].shape.dims, inst.shape.dims) if inst.shape.size else None


@lru_cache(maxsize=1 << 10)
def _reshape_between(source: tuple[int, ...], target: tuple[int, ...]) -> Rule:
    """Where neither of two sizes divides the other, each side has factors of its own until they meet again."""
    sides = source, target
    found: tuple[list[list[Factor]], ...] = tuple([[] for _ in side] for side in sides)
    left = [[[axis, size] for axis, size in enumerate(side) if size > 1][::-1] for side in sides]
    sizes: dict[Factor, int] = {}
    covered = [1, 1]

    def take(size: int, *takers: int) -> None:
        sizes[len(sizes)] = size
        for side in takers:
            found[side][left[side][-1][0]].append(len(sizes) - 1)
            covered[side] *= size
            left[side][-1][1] //= size
            if left[side][-1][1] == 1:
                left[side].pop()

    while left[0] and left[1]:
        common = math.gcd(left[0][-1][1], left[1][-1][1])
        if covered[0] == covered[1] and common > 1:
            take(common, 0, 1)
        else:
            behind = int(covered[1] < covered[0])
            take(left[behind][-1][1], behind)
    operand, result = (tuple(map(tuple, side)) for side in found)
    return Rule((operand,), (result,), sizes)


def _border(inst: Inst) -> Rule | None:
    """Outside a manual region, a dimension is the devices' count times the dimension inside."""
    results = list(inst.shape.leaves())
    if [each.shape.rank for each in inst.operands] != [each.rank for each in results]:
        return None
    sizes: dict[Factor, int] = {}

    def factors(number: int, own: Shape, other: Shape) -> Dims:
        dims: list[tuple[Factor, ...]] = []
        for axis, (size, beyond) in enumerate(zip(own.dims, other.dims, strict=True)):
            if size > beyond > 0:
                sizes["manual", number, axis], sizes[number, axis] = -(-size // beyond), beyond
            dims.append((("manual", number, axis), (number, axis)) if size > beyond > 0 else ((number, axis),))
        return tuple(dims)

    pairs = list(enumerate(zip((each.shape for each in inst.operands), results, strict=True)))
    operands = tuple(factors(number, operand, result) for number, (operand, result) in pairs)
    return Rule(operands, tuple(factors(number, result, operand) for number, (operand, result) in pairs), sizes)


_RULES: dict[str, Callable[[Inst], Rule | None]] = {
    **dict.fromkeys(("concatenate", "pad", "slice", "reverse", "reduce-window", "select-and-scatter"), _along_all),
    **dict.fromkeys(("dynamic-slice", "bitcast-convert", "map"), _along_equal_sizes),
    **dict.fromkeys(("all-reduce", "all-gather", "reduce-scatter", "all-to-all"), _along_equal_sizes),
    **dict.fromkeys(("collective-permute", "collective-broadcast"), _along_equal_sizes),
    **dict.fromkeys(("cholesky", "triangular-solve"), _along_all_but_last(lambda inst: 2)),
    **dict.fromkeys(("dot", "ragged-dot"), _dot),
    "topk": _along_all_but_last(lambda inst: 1),
    "fft": _along_all_but_last(lambda inst: len(inst.attrs.fft_length)),
    "sort": _sort,
    "dynamic-update-slice": _update_slice,
    "broadcast": _broadcast,
    "transpose": _transpose,
    "reduce": _reduce,
    "convolution": _convolution,
    "gather": _gather,
    "scatter": _scatter,
    "reshape": _reshape,
}
