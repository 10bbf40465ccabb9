"""Products of narrow numbers, as products of the 32-bit words that hold two or four of them.

Neighbours along the depth are packed into a word on both sides. The matrix kernel then runs as for 32-bit numbers,
with the processor's `WordProduct` in place of a multiply and an add.
"""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.folds import reduce_plainly
from hlotool.interp.codegen.nodes import Node, along, permutation_of
from hlotool.interp.codegen.processor import WordProduct
from hlotool.ir.types import ElementType
from hlotool.ir.values import PadDim

S8, U8, S16, U16, S32, BF16 = (ElementType[name] for name in ("S8", "U8", "S16", "U16", "S32", "BF16"))

# Rows and columns, from which a product repays the passes that pack its operands.
_LEAST_SIDE = {WordProduct.BFLOATS: 48}
_USUAL_LEAST_SIDE = 16
_LEAST_BFLOAT_PRODUCTS = 1 << 23  # they take two routines, and so twice as long to compile
_BYTE_BIAS = 128
# Two bf16 whose exponent fields add up to this have a product whose last place is that of a normal f32.
_LEAST_EXPONENT_SUM = 2 * (127 + 7) - 126


class Words(NamedTuple):
    """How a product is packed. With `is_biased`, 128 is added to each s8 on the left, which makes it a u8."""

    product: WordProduct
    left: ElementType
    right: ElementType
    is_biased: bool = False

    def left_zero(self, b: LoweringBuilder) -> Node:
        """The word that stands for zeros on the left."""
        return b.number(int.from_bytes([_BYTE_BIAS * self.is_biased] * 4, signed=True), S32)


def _holds(wide: ElementType, narrow: ElementType) -> bool:
    if not (wide.is_integer and narrow.is_integer):
        return wide is narrow
    return wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


_PACKINGS = (
    Words(WordProduct.SIGNED_BYTES, S8, S8),
    Words(WordProduct.MIXED_BYTES, U8, S8),
    Words(WordProduct.MIXED_BYTES, S8, S8, is_biased=True),
    Words(WordProduct.SHORTS, S16, S16),
    Words(WordProduct.BFLOATS, BF16, BF16),
)


def words_for(
    b: LoweringBuilder, left: ElementType, right: ElementType, total: ElementType, sizes: tuple[int, int, int]
) -> Words | None:
    """The quickest packing for a product of these types, if any pays. `sizes` are its rows, depth and columns."""
    rows, _, columns = sizes
    for words in _PACKINGS:
        is_float = words.product is WordProduct.BFLOATS
        fits = (
            _holds(words.left, left) and _holds(words.right, right) and total is (ElementType.F32 if is_float else S32)
        )
        if fits and words.product in b.processor.word_products:
            is_large = min(rows, columns) >= _LEAST_SIDE.get(words.product, _USUAL_LEAST_SIDE)
            return words if is_large and math.prod(sizes) >= _LEAST_BFLOAT_PRODUCTS * is_float else None
    return None


def packed(b: LoweringBuilder, x: Node, axis: int, type: ElementType, is_biased: bool = False) -> Node:
    """The words that neighbours along an axis make once they have this type. The last word is filled up."""
    if order := permutation_of(x):
        return b.transpose(packed(b, x.operands[0], order[axis], type, is_biased), order)
    unsigned, per_word, size = U8 if type.bytes == 1 else U16, 4 // type.bytes, x.dims[axis]
    x = b.convert(x, type)
    if is_biased:
        x = b.elementwise("xor", x, b.number(-_BYTE_BIAS, type))
    if size > per_word and size % per_word:
        x = b.pad(x, b.number(0, type), [PadDim(0, -size % per_word * (at == axis)) for at in range(len(x.dims))])
    dims = (*x.dims[:axis], -(-size // per_word), *x.dims[axis + 1 :])
    if math.prod(x.dims[axis + 1 :]) == 1 and size >= per_word:
        return b.node("reinterpret", S32, dims, [x])
    parts = []
    for part in range(min(per_word, size)):
        axes = (along(at, part, per_word) if at == axis else along(at) for at in range(len(dims)))
        bits = b.elementwise("bitcast-convert", b.view(x, dims, axes), type=unsigned)
        parts.append(b.elementwise("shift-left", b.convert(bits, S32), b.number(part * type.bits, S32)))
    return reduce(lambda word, part: b.elementwise("or", word, part), parts)


def without_bias(b: LoweringBuilder, sums: Node, right: Node, batch: int, depth: int) -> Node:
    """Take from [batch, rows, columns] what the bias added. `right` is [batch, depth, columns], unpacked."""
    totals = reduce_plainly(b, "add", b.convert(right, S32), range(batch, batch + depth))
    rank, columns = len(sums.dims), len(totals.dims) - batch
    excess = b.elementwise("multiply", totals, b.number(_BYTE_BIAS, S32))
    return b.elementwise(
        "subtract", sums, b.broadcast(excess, sums.dims, [*range(batch), *range(rank - columns, rank)])
    )


def avoids_denormals(b: LoweringBuilder, operands: Sequence[Node]) -> Node:
    """Whether no factor, product or sum of two bf16 arrays is denormal, which the processor would take for zero."""
    exponents = []
    for x in operands:
        x = x.operands[0] if permutation_of(x) else x
        size = b.elementwise("and", b.elementwise("bitcast-convert", x, type=U16), b.number(0x7FFF, U16))
        below = b.elementwise("subtract", size, b.number(1, U16))  # a zero wraps round, and so does not count
        least = b.convert(reduce_plainly(b, "minimum", below, range(len(x.dims))), S32)
        exponents.append(b.elementwise("shift-right-logical", least, b.number(BF16.format.mantissa_bits, S32)))
    are_normal = b.compare(b.elementwise("minimum", *exponents), "GT", b.number(0, S32))
    have_normal_products = b.compare(b.elementwise("add", *exponents), "GE", b.number(_LEAST_EXPONENT_SUM, S32))
    return b.elementwise("and", are_normal, have_normal_products)
