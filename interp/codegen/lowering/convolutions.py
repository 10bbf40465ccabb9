"""Convolutions, as the product of a view of all patches with the weights."""

import itertools
import math
from collections.abc import Sequence

from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.context import Context, NotCompiled, Rule
from hlotool.interp.codegen.lowering.folds import reduce_plainly
from hlotool.interp.codegen.lowering.products import before_widening, contract, contract_words, summing_type
from hlotool.interp.codegen.lowering.words import packed, words_for
from hlotool.interp.codegen.nodes import Axis, Dims, Node, Update, along
from hlotool.ir import attrs as a
from hlotool.ir.graph import Instruction
from hlotool.ir.types import ElementType
from hlotool.ir.values import ConvDims, PadDim, WindowDim

_MOST_PHASES = 16
_PRODUCTS_WORTH_PHASES = 1 << 20


def _convolve(
    b: LoweringBuilder, attrs: a.Convolution, x: Node, kernel: Node, window: Sequence[WindowDim], dims: Dims
) -> Node:
    labels, rank, groups = attrs.dim_labels, len(window), attrs.feature_group_count * attrs.batch_group_count
    batch, features_in = dims[labels.output_batch], kernel.dims[labels.kernel_input_feature]
    features_out = dims[labels.output_feature] // groups
    positions, sizes = [dims[at] for at in labels.output_spatial], [dim.size for dim in window]
    narrow_x, narrow_kernel = before_widening(b, x), before_widening(b, kernel)
    matrices = batch * math.prod(positions), features_in * math.prod(sizes), features_out
    words = words_for(b, narrow_x.type, narrow_kernel.type, x.type, matrices)
    # A word must not reach from one group of features into the next.
    if words and features_in > 1 and (attrs.feature_group_count == 1 or features_in % words.product.per_word == 0):
        x, kernel = packed(b, narrow_x, labels.input_feature, words.left, words.is_biased), narrow_kernel
        zero, depth_in = words.left_zero(b), math.ceil(features_in / words.product.per_word)
    else:
        words, zero, depth_in = None, b.number(0, x.type), features_in
    edges = [PadDim(0, 0)] * (rank + 2)
    for at, dim in zip(labels.input_spatial, window, strict=True):
        edges[at] = PadDim(dim.pad_low, dim.pad_high, dim.base_dilation - 1)
    x = b.pad(x, zero, edges)

    # The patches are [group, batch, positions..., taps..., feature].
    last = 2 + 2 * rank
    of_x = {
        labels.input_batch: Axis(0, ((0, batch * (attrs.batch_group_count > 1)), (1, 1))),
        labels.input_feature: Axis(0, ((0, depth_in * (attrs.feature_group_count > 1)), (last, 1))),
    }
    # The weights are [group, taps..., feature in, feature out].
    of_kernel = {
        labels.kernel_input_feature: along(rank + 1),
        labels.kernel_output_feature: Axis(0, ((0, features_out), (rank + 2, 1))),
    }
    for at, dim in enumerate(window):
        of_x[labels.input_spatial[at]] = Axis(0, ((2 + at, dim.stride), (2 + rank + at, dim.window_dilation)))
        of_kernel[labels.kernel_spatial[at]] = along(1 + at)
    patches = b.view(x, (groups, batch, *positions, *sizes, depth_in), (of_x[at] for at in range(rank + 2)))
    weights = b.view(kernel, (groups, *sizes, features_in, features_out), (of_kernel[at] for at in range(rank + 2)))
    before = labels.output_feature
    order = {labels.output_batch: 1} | {at: 2 + index for index, at in enumerate(labels.output_spatial)}
    axes = [*(order[at] for at in range(before)), 0, rank + 2, *(order[at] for at in range(before + 1, rank + 2))]
    if words:
        return b.reshape(b.transpose(contract_words(b, words, patches, weights, 1, rank + 1, narrow_x), axes), dims)
    return b.reshape(contract(b, patches, weights, 1, rank + 1, axes, may_copy_left=False), dims)


def _every_nth(dims: Dims, axes: Sequence[int], starts: Sequence[int], steps: Sequence[int]) -> tuple[Dims, list[Axis]]:
    sizes, places = list(dims), [along(at) for at in range(len(dims))]
    for at, start, step in zip(axes, starts, steps, strict=True):
        sizes[at], places[at] = len(range(start, dims[at], step)), along(at, start, step)
    return tuple(sizes), places


def _in_phases(b: LoweringBuilder, attrs: a.Convolution, x: Node, kernel: Node, dims: Dims) -> Node:
    """With holes in the input, every nth output uses the same few taps, and so is a plain, smaller convolution."""
    labels, steps = attrs.dim_labels, [dim.base_dilation for dim in attrs.window]
    result = b.node("empty", x.type, dims)
    for phase in itertools.product(*map(range, steps)):
        firsts = [(dim.pad_low - at) % dim.base_dilation for dim, at in zip(attrs.window, phase, strict=True)]
        taps = b.view(kernel, *_every_nth(kernel.dims, labels.kernel_spatial, firsts, steps))
        sizes, places = _every_nth(dims, labels.output_spatial, phase, steps)
        window = []
        for at, dim in enumerate(attrs.window):
            size, low = taps.dims[labels.kernel_spatial[at]], (dim.pad_low - phase[at] - firsts[at]) // steps[at]
            high = sizes[labels.output_spatial[at]] + size - 1 - x.dims[labels.input_spatial[at]] - low
            window.append(WindowDim(size, pad_low=low, pad_high=high))
        part = _convolve(b, attrs, x, taps, window, sizes) if taps.size and all(sizes) else b.number(0, x.type, sizes)
        if x.type.is_float:
            holes = _sum_over_holes(b, labels, kernel, firsts, steps)
            part = b.elementwise("add", part, b.broadcast(holes, sizes, [labels.output_feature]))
        (result,) = b.update([result], [part], (), Update(tuple(places)))
    return result


def _sum_over_holes(
    b: LoweringBuilder, labels: ConvDims, kernel: Node, firsts: Sequence[int], steps: Sequence[int]
) -> Node:
    """What the other taps add to each feature: zero, unless a weight is not finite."""
    s32, zero = ElementType.S32, b.number(0, kernel.type)
    summed = [labels.kernel_input_feature]
    terms = reduce_plainly(b, "add", b.elementwise("multiply", kernel, zero), summed)
    axes, is_used = [at - (at > summed[0]) for at in labels.kernel_spatial], b.number(1, ElementType.PRED)
    for at, first, step in zip(axes, firsts, steps, strict=True):
        phase = b.elementwise("remainder", b.iota(s32, terms.dims, at), b.number(step, s32))
        is_used = b.elementwise("and", is_used, b.compare(phase, "EQ", b.number(first, s32)))
    return reduce_plainly(b, "add", b.elementwise("select", is_used, zero, terms), axes)


def _convolution(low: Context, inst: Instruction[a.Convolution], *operands: Node) -> Node:
    b, attrs, dims = low.b, inst.attrs, inst.shape.dims
    if attrs.sparsity_config or len(operands) != 2:
        raise NotCompiled
    x, kernel = (b.convert(each, summing_type(inst)) for each in operands)
    axes = [along(at) for at in range(len(dims))]
    for at, dim in zip(attrs.dim_labels.kernel_spatial, attrs.window, strict=True):
        axes[at] = along(at, dim.size - 1, -1) if dim.reversed else along(at)
    kernel = b.view(kernel, kernel.dims, axes)
    products = inst.shape.size * kernel.size // dims[attrs.dim_labels.output_feature]
    has_phases = 1 < math.prod(dim.base_dilation for dim in attrs.window) <= _MOST_PHASES and x.size
    is_plain = all(dim.stride == dim.window_dilation == 1 for dim in attrs.window) and not x.type.is_complex
    if has_phases and is_plain and products >= _PRODUCTS_WORTH_PHASES:
        return _in_phases(b, attrs, x, kernel, dims)
    return _convolve(b, attrs, x, kernel, attrs.window, dims)


RULES: dict[str, Rule] = {"convolution": _convolution}
