"""Dots, as a sum of products over two views."""

import math
from collections.abc import Sequence
from functools import reduce

from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.context import Context, NotCompiled, Rule
from hlotool.interp.codegen.lowering.folds import reduce_plainly
from hlotool.interp.codegen.lowering.words import Words, avoids_denormals, packed, without_bias, words_for
from hlotool.interp.codegen.nodes import (
    Extents,
    Matmul,
    Node,
    along,
    merged_extents,
    row_order_of,
    strides_of,
    view_strides,
)
from hlotool.interp.codegen.processor import WordProduct
from hlotool.interp.codegen.weights import LARGE_BYTES, MOST_REREADS, is_unpacked, is_widening
from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.infer.linalg import free_dims
from hlotool.ir.types import ElementType, wider

_FAR_BYTES = 1024
_FEW_COLUMNS = 64
_MOST_SUMMED_TERMS = 512  # up to here, packing panels costs more than the product
_LEAST_COLUMNS = 4
_LEAST_MIRRORED = 160  # rows and depth, from which half the arithmetic saves more than a transposition takes
_SHORT = 7  # up to here, a vector holds several rows of the result, where the matrix kernel would waste most lanes
_UNPACKED_ROWS = 8  # up to here, the matrix kernel may read a large right operand where it lies
_FEW_ROWS = 16  # up to here, reading the right operand takes longer than the arithmetic


def summing_type(inst: Inst) -> ElementType:
    types = [inst.shape.element_type, *(operand.shape.element_type for operand in inst.operands)]
    if any(each.is_float or each.is_complex for each in types):
        type = reduce(wider, [ElementType.F32, *types])
        return ElementType.C128 if type.is_complex and ElementType.F64 in types else type
    if all(each.is_pred for each in types):
        return ElementType.PRED
    return ElementType.S64 if any(each.bits == 64 for each in types) else ElementType.S32


def _laid_out(x: Node, cuts: tuple[int, int], copied: bool = False) -> tuple[Node, int, list[Extents]]:
    """The array in memory behind an operand, the offset there, and the extents of three runs of dimensions."""
    offset, strides, source = 0, strides_of(x.dims), x
    if x.op == "view" and len(x.operands) == 1 and not copied:
        (offset, strides), source = view_strides(x), x.operands[0]
    runs = (slice(cuts[0]), slice(*cuts), slice(cuts[1], None))
    return source, offset, [merged_extents(x.dims[run], strides[run]) for run in runs]


def _has_far_steps(left: Node, batch: int, depth: int) -> bool:
    """Whether neighbours along the depth lie far apart in memory."""
    *_, (_, _, left_depth) = _laid_out(left, (batch, len(left.dims) - depth))
    return abs(left_depth[-1][1]) * left.type.bytes >= _FAR_BYTES


def _needs_copy(left: Node, right: Node, batch: int, depth: int) -> tuple[bool, bool]:
    """Whether each operand must first be laid out afresh for the matrix kernel to read it well."""
    *_, (_, _, columns) = _laid_out(right, (batch, batch + depth))
    # Far-apart steps land in few cache sets, which only matters if each is read for many columns.
    scattered = _has_far_steps(left, batch, depth) and math.prod(right.dims[batch + depth :]) > _FEW_COLUMNS
    return scattered, len(columns) > 1 or columns[0][1] != 1


def _is_matrix_product(left: Node, right: Node, batch: int, depth: int) -> bool:
    """Otherwise a reduction does it better."""
    split = len(left.dims) - depth
    rows, length, columns = map(math.prod, (left.dims[batch:split], left.dims[split:], right.dims[batch + depth :]))
    is_real = left.type.kind not in ("complex", "pred")
    is_small_map = columns <= _SHORT and length <= _SHORT and rows >= 32 * _SHORT  # as of many points
    is_thick = rows >= 2 and columns >= _LEAST_COLUMNS and length >= 2 and not is_small_map
    return is_real and is_thick and rows * columns * length > _MOST_SUMMED_TERMS and left.size > 0


def _summed(b: LoweringBuilder, left: Node, right: Node, batch: int, depth: int, order: Sequence[int]) -> Node:
    """The contraction as a reduction, with the result's dimensions in the given order."""
    split = len(left.dims) - depth
    unordered = left.dims[:split] + right.dims[batch + depth :]
    kept, folded = tuple(unordered[at] for at in order), left.dims[split:]
    # A long reduction is cut according to where its axes lie, so they lie as they do in a large right operand.
    has_columns = math.prod(right.dims[batch + depth :]) > 1
    is_down_columns = right.bytes >= LARGE_BYTES and has_columns and not _needs_copy(left, right, batch, depth)[1]
    dims = folded + kept if is_down_columns else kept + folded
    summed = range(depth) if is_down_columns else range(len(kept), len(dims))
    places = [order.index(at) + (depth if is_down_columns else 0) for at in range(len(order))]
    terms = b.elementwise(
        "multiply",
        b.broadcast(left, dims, [*places[:split], *summed]),
        b.broadcast(right, dims, [*places[:batch], *summed, *places[split:]]),
    )
    return reduce_plainly(b, "add", terms, summed, b.number(0, left.type))


def _in_panels(b: LoweringBuilder, right: Node, batch: int, depth: int, width: int) -> Node:
    leading = right.dims[: batch + depth]
    columns = right.size // math.prod(leading)
    flat, panels = b.reshape(right, (*leading, columns)), -(-columns // width)
    if columns % width:
        places = tuple(map(along, range(len(flat.dims))))
        flat = b.node("pad", flat.type, (*leading, panels * width), (flat, b.number(0, flat.type)), places)
    order = [*range(batch), batch + depth, *range(batch, batch + depth), batch + depth + 1]
    return b.transpose(b.reshape(flat, (*leading, panels, width)), order)


def before_widening(b: LoweringBuilder, x: Node) -> Node:
    """The same values in the type that they were widened from. The matrix kernel reads those and saves the memory."""
    if x.op == "view" and len(x.operands) == 1:
        return b.view(before_widening(b, x.operands[0]), x.dims, x.axes)
    if x.op == "reshape":
        return b.reshape(before_widening(b, x.operands[0]), x.dims)
    return before_widening(b, x.operands[0]) if is_widening(x) else x


def contract(
    b: LoweringBuilder,
    left: Node,
    right: Node,
    batch: int,
    depth: int,
    order: Sequence[int],
    may_copy_left: bool = True,
) -> Node:
    """[batch, rows, depth] times [batch, depth, columns], where each name stands for several dimensions.

    The result is [batch, rows, columns], transposed by `order`.
    """
    if not _is_matrix_product(left, right, batch, depth):
        return _summed(b, left, right, batch, depth, order)
    split, copy_right = len(left.dims) - depth, _needs_copy(left, right, batch, depth)[1]
    rows = math.prod(left.dims[batch:split])
    if rows <= MOST_REREADS and right.bytes >= LARGE_BYTES:
        # With so few rows, reading the weights again for each is quicker than laying them out afresh.
        if rows < _LEAST_COLUMNS and copy_right and _laid_out(right, (batch, batch + depth))[2][1][-1][1] == 1:
            rank = split + len(right.dims) - batch - depth
            columns_first = [*range(batch), *range(split, rank), *range(batch, split)]
            sums = _summed(b, left, right, batch, depth, columns_first)
            return b.transpose(sums, [columns_first.index(at) for at in order])
        if is_unpacked(before_widening(b, right)):
            return _summed(b, left, right, batch, depth, order)
    if behind := row_order_of(left):
        # In the order of its memory, the left operand can be taken tile by tile from the kernel that makes it.
        rows_first = [*range(batch), *sorted(range(batch, split), key=behind.__getitem__)]
        left = b.transpose(left, [*rows_first, *range(split, len(left.dims))])
        order = [rows_first.index(at) if at < split else at for at in order]
    return b.transpose(_by_matrix_kernel(b, left, right, batch, depth, may_copy_left), order)


def contract_words(
    b: LoweringBuilder, words: Words, left: Node, right: Node, batch: int, depth: int, unpacked_left: Node
) -> Node:
    """As `contract`, in the order [batch, rows, columns]. `left` is in words already, and `right` is not."""
    right_words = packed(b, right, batch + depth - 1, words.right)
    guards = [avoids_denormals(b, [unpacked_left, right])] if words.product is WordProduct.BFLOATS else []
    may_copy_left = left.size <= unpacked_left.size  # which the patches of a convolution are not
    sums = _by_matrix_kernel(b, left, right_words, batch, depth, may_copy_left, words.product, guards)
    return without_bias(b, sums, right, batch, depth) if words.is_biased else sums


def _by_matrix_kernel(
    b: LoweringBuilder,
    left: Node,
    right: Node,
    batch: int,
    depth: int,
    may_copy_left: bool,
    words: WordProduct | None = None,
    guards: Sequence[Node] = (),
) -> Node:
    split, columns = len(left.dims) - depth, math.prod(right.dims[batch + depth :])
    copy_left, copy_right = _needs_copy(left, right, batch, depth)
    rows = math.prod(left.dims[batch:split])
    a, a_offset, a_extents = _laid_out(before_widening(b, left), (batch, split), copy_left and may_copy_left)
    if a.type is not left.type and a_extents[2] != ((math.prod(left.dims[split:]), 1),):
        a, a_offset, a_extents = _laid_out(left, (batch, split), copy_left and may_copy_left)
    # Panels are made beforehand if that can be done once for a whole loop, or in a copy that is needed anyway.
    narrow, width = before_widening(b, right), b.processor.panel_bytes // left.type.bytes
    is_read_often = rows > _FEW_ROWS or right.bytes < LARGE_BYTES
    whole = right if is_read_often else narrow
    panels = _in_panels(b, whole, batch, depth, width) if width else None
    is_one_view = panels and panels.op == "view" and whole.op == "view" and panels.operands == whole.operands
    is_packed = copy_right or rows > _UNPACKED_ROWS
    is_hoisted = panels and panels.region.depth < left.region.depth and (is_read_often or is_packed)
    if panels and (is_hoisted or (copy_right and is_one_view)):
        other, b_offset, (b_batch, _, b_depth) = _laid_out(panels, (batch, batch + 1), copied=True)
    else:
        # A view may lie behind the widening, and so the narrow array has a layout of its own.
        panels, copy_narrow = None, _needs_copy(left, narrow, batch, depth)[1]
        other, b_offset, (b_batch, b_depth, _) = _laid_out(narrow, (batch, batch + depth), copy_narrow)
    a_batch, a_rows, a_depth = a_extents
    is_upper = _is_worth_mirroring(b, left, right, batch, depth)
    how = Matmul(a_offset, a_batch, a_rows, a_depth, b_offset, b_batch, b_depth, columns, bool(panels), words, is_upper)
    type = ElementType.F32 if words is WordProduct.BFLOATS else left.type
    (result,) = b.whole("matmul", [a, other, *guards], how, [(type, left.dims[:split] + right.dims[batch + depth :])])
    return _mirrored(b, result) if is_upper else result


def _is_worth_mirroring(b: LoweringBuilder, left: Node, right: Node, batch: int, depth: int) -> bool:
    """Whether a product is that of a large matrix with its own transpose, so that one triangle gives the other."""
    rank = len(left.dims)
    if rank != batch + 1 + depth or min(left.dims[batch], math.prod(left.dims[batch + 1 :])) < _LEAST_MIRRORED:
        return False
    return b.transpose(left, [*range(batch), *range(batch + 1, rank), batch]) is right


def _mirrored(b: LoweringBuilder, upper: Node) -> Node:
    *batch, rows, columns = range(len(upper.dims))
    row, column = (b.iota(ElementType.S32, upper.dims, axis) for axis in (rows, columns))
    return b.elementwise("select", b.compare(row, "LE", column), upper, b.transpose(upper, [*batch, columns, rows]))


def _converted(b: LoweringBuilder, x: Node, type: ElementType) -> Node:
    """Converting below a view leaves the view for the matrix kernel to read through."""
    if x.op == "view" and len(x.operands) == 1 and x.operands[0].size <= x.size:
        return b.view(b.convert(x.operands[0], type), x.dims, x.axes)
    return b.convert(x, type)


def _dot(low: Context, inst: Instruction[a.Dot], *operands: Node) -> Node:
    b, attrs, type = low.b, inst.attrs, summing_type(inst)
    if attrs.sparsity:
        raise NotCompiled
    lhs, rhs = (_converted(b, each, type) for each in operands)
    sides = [
        (lhs, attrs.lhs_batch_dims, attrs.lhs_contracting_dims),
        (rhs, attrs.rhs_batch_dims, attrs.rhs_contracting_dims),
    ]
    batch, depth = len(attrs.lhs_batch_dims), len(attrs.lhs_contracting_dims)
    as_rows = [
        b.transpose(x, [*shared, *free_dims(len(x.dims), shared, summed), *summed]) for x, shared, summed in sides
    ]
    as_columns = [
        b.transpose(x, [*shared, *summed, *free_dims(len(x.dims), shared, summed)]) for x, shared, summed in sides
    ]
    rank, rhs_free = inst.shape.rank, len(rhs.dims) - batch - depth
    back = [*range(batch), *range(batch + rhs_free, rank), *range(batch, batch + rhs_free)]
    transposed_anyway = bool(rank and inst.users) and all(
        user.opcode == "transpose" and user.attrs.dimensions[-1] == back[-1] != rank - 1 for user in inst.users
    )

    def cycles(swapped: bool) -> float:
        left, right = as_rows[swapped], as_columns[not swapped]
        copy_left, copy_right = _needs_copy(left, right, batch, depth)
        # What a loop does not change is copied and packed only once.
        left_moves, right_moves = (
            each.size * (each.region is b.region) if b.region.is_loop else each.size for each in (left, right)
        )
        copied = (
            copy_left * left_moves + (copy_right + 0.2) * right_moves + (swapped != transposed_anyway) * inst.shape.size
        )
        if left.bytes >= LARGE_BYTES and _has_far_steps(left, batch, depth):
            copied += 2 * left_moves * (not copy_left)  # each step then waits for memory
        return left.size * math.ceil(math.prod(right.dims[batch + depth :]) / 16) + copied

    either_way = all(_is_matrix_product(as_rows[side], as_columns[1 - side], batch, depth) for side in range(2))
    swapped = either_way and cycles(True) < cycles(False)
    left, right, order = as_rows[swapped], as_columns[not swapped], back if swapped else list(range(rank))
    if product := _dot_in_words(b, left, right, batch, depth):
        return b.transpose(product, order)
    return contract(b, left, right, batch, depth, order)


def _dot_in_words(b: LoweringBuilder, left: Node, right: Node, batch: int, depth: int) -> Node | None:
    split, type = len(left.dims) - depth, left.type
    rows, length, columns = map(math.prod, (left.dims[batch:split], left.dims[split:], right.dims[batch + depth :]))
    left, right = before_widening(b, left), before_widening(b, right)
    words = depth and left.dims[-1] > 1 and words_for(b, left.type, right.type, type, (rows, length, columns))
    if not words:
        return None
    left_words = packed(b, left, len(left.dims) - 1, words.left, words.is_biased)
    return contract_words(b, words, left_words, right, batch, depth, left)


RULES: dict[str, Rule] = {"dot": _dot}
