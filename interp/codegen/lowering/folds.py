"""Reduce, reduce-window and select-and-scatter."""

import math
from collections.abc import Iterator, Sequence
from functools import partial, reduce

from hlotool.interp.codegen import arithmetic
from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.context import Context, NotCompiled, Rule
from hlotool.interp.codegen.nodes import Axis, Dims, Fold, FoldOrder, Node, ScalarFunction, Update, along, row_order_of
from hlotool.ir import attrs as a
from hlotool.ir.graph import Computation, Inst, Instruction
from hlotool.ir.types import ElementType
from hlotool.ir.values import PadDim, WindowDim
from hlotool.passes.analysis.reducers import ArgExtremum, Monoid, classify

# A longer reduction is done in pieces, for accuracy and so that threads can share it. Along the last
# dimension many lanes already share the elements.
_ROW_PIECE = 16384
_COLUMN_PIECE = 1024
_MOST_OVERLAP = 25  # windows that an element may lie in, before they share their work
_PASS_COST = 6  # of writing and reading an array, in reads of it
_WORTH_LANES = 64  # elements of an arg-extremum


def _identity(b: LoweringBuilder, opcode: str, type: ElementType) -> Node:
    if opcode in ("maximum", "minimum") and type.is_complex:
        end = math.inf if opcode == "minimum" else -math.inf
        return b.number(complex(end, end), type)
    if opcode in ("maximum", "minimum"):
        top = (math.inf if type.format.has_infinity else type.format.largest) if type.is_float else 0
        least, greatest = (-top, top) if type.is_float else type.limits
        return b.number(greatest if opcode == "minimum" else least, type)
    if opcode == "and":
        return b.number(-1 if type.is_signed else type.limits[1], type)
    return b.number(1 if opcode == "multiply" else -0.0 if type.is_float else 0, type)


def _accumulator(opcode: str, type: ElementType) -> ElementType:
    is_narrow = type.is_float and type.bits < 32
    return ElementType.F32 if is_narrow and (opcode in ("add", "multiply") or type.bits < 16) else type


def _plain_fold(b: LoweringBuilder, opcode: str, type: ElementType, axes: Sequence[int]) -> Fold:
    function = b.elementwise(opcode, b.argument(0, type), b.argument(1, type))
    return Fold(tuple(sorted(axes)), (function,), _identity(b, opcode, type), FoldOrder.ANY)


def _kept(dims: Dims, axes: Sequence[int]) -> Dims:
    return tuple(size for at, size in enumerate(dims) if at not in axes)


def _fold(b: LoweringBuilder, inputs: Sequence[Node], inits: Sequence[Node], fold: Fold) -> list[Node]:
    dims = _kept(inputs[0].dims, fold.axes)
    if not inputs[0].size:
        return [b.splat(init, dims) for init in inits]
    if inputs[0].size == math.prod(dims):
        return b.apply(fold.function, [*(b.splat(init, dims) for init in inits), *(b.reshape(x, dims) for x in inputs)])
    return b.whole("reduce", [*inputs, *inits], fold, ((each.type, dims) for each in fold.function))


def reduce_plainly(b: LoweringBuilder, opcode: str, x: Node, axes: Sequence[int], init: Node | None = None) -> Node:
    """Reduce with one associative, commutative op. The result has the accumulator's type."""
    if order := row_order_of(x):
        kept = [behind for at, behind in enumerate(order) if at not in axes]
        totals = reduce_plainly(b, opcode, x.operands[0], [order[at] for at in axes], init)
        return b.transpose(totals, [sorted(kept).index(each) for each in kept])
    type = _accumulator(opcode, x.type)
    x, fold = b.convert(x, type), _plain_fold(b, opcode, type, axes)
    assert fold.identity
    init = b.convert(init, type) if init else fold.identity
    long = [at for at in fold.axes if x.dims[at] > 1]
    length, outputs = math.prod(x.dims[at] for at in long), math.prod(_kept(x.dims, axes))
    is_for_gpu = b.inst is not None and b.inst.opcode in b.uncut and not type.is_complex
    if not long or not x.size or is_for_gpu:
        return _fold(b, [x], [init], fold)[0]
    for at in long:
        if layers := b.layers(x, at):
            # A stack of neighbours that is only summed need never be written.
            return reduce_plainly(b, opcode, reduce(partial(b.elementwise, opcode), layers), axes, init)
    piece = _ROW_PIECE if math.prod(x.dims[long[-1] + 1 :]) == 1 and x.dims[long[-1]] >= 32 else _COLUMN_PIECE
    if piece == _COLUMN_PIECE and outputs < 1 << 14 and x.size >= 1 << 17:
        # Threads that each take whole rows read memory faster than threads that share every row.
        piece = min(max(64 if outputs < 1024 else 128, (1 << 14) // outputs), piece)
    if length < 4 * piece:
        return _fold(b, [x], [init], fold)[0]
    # Keep the first reduced dimension, or a coarser count of it, and reduce over that afterwards.
    first, others = long[0], [at for at in fold.axes if at != long[0]]
    step = max(piece * x.dims[first] // length, 1)
    count, rest = divmod(x.dims[first], step)
    dims = (*x.dims[:first], count, step, *x.dims[first + 1 :])
    pieces = b.reshape(b.slice(x, first, 0, count * step), dims)
    subtotals = reduce_plainly(b, opcode, pieces, [first + 1, *(at + (at > first) for at in others)])
    total = reduce_plainly(b, opcode, subtotals, [first - sum(at < first for at in others)], init)
    if not rest:
        return total
    return b.elementwise(opcode, total, reduce_plainly(b, opcode, b.slice(x, first, count * step, x.dims[first]), axes))


def _prepared(low: Context, inst: Inst, operands: Sequence[Node]) -> tuple[list[Node], list[Node], ScalarFunction]:
    """Inputs, initial values and the reducer, with the types that the reducer takes."""
    count, shapes = len(operands) // 2, inst.attrs.to_apply.signature.parameters
    typed = [
        low.b.convert(x, shape.element_type)
        for x, shape in zip([*operands[count:], *operands[:count]], shapes, strict=True)
    ]
    function = low.scalar_function(inst.attrs.to_apply)
    return (
        typed[count:],
        typed[:count],
        tuple(low.b.convert(x, init.type) for x, init in zip(function, typed, strict=False)),
    )


def _monoid_parts(
    b: LoweringBuilder, reducer: Computation, monoid: Monoid, operands: Sequence[Node]
) -> Iterator[tuple[str, Node, Node, ElementType | None]]:
    """For each array its opcode, its input and initial value in the reducer's type, and its rounding."""
    count = len(operands) // 2
    for at, shape in enumerate(reducer.signature.parameters[:count]):
        if not arithmetic.supports(monoid.opcodes[at], shape.element_type):
            raise NotCompiled
        x, init = (b.convert(each, shape.element_type) for each in (operands[at], operands[count + at]))
        yield monoid.opcodes[at], x, init, monoid.roundings[at]


def _reduce(low: Context, inst: Instruction[a.Reduce], *operands: Node) -> list[Node]:
    b, axes, kind = low.b, inst.attrs.dimensions, classify(inst.attrs.to_apply)
    if isinstance(kind, Monoid):
        results = []
        for opcode, x, init, rounding in _monoid_parts(b, inst.attrs.to_apply, kind, operands):
            total = reduce_plainly(b, opcode, x, axes, init)
            results.append(b.convert(total, rounding or total.type))
        return results
    inputs, inits, function = _prepared(low, inst, operands)
    order = FoldOrder.LEFT
    if isinstance(kind, ArgExtremum) and not kind.unless_nan:
        is_long = math.prod(inputs[0].dims[at] for at in axes) >= _WORTH_LANES
        order = FoldOrder.ANY if kind.commutes and is_long else FoldOrder.KEPT
    return _fold(b, inputs, inits, Fold(tuple(sorted(axes)), function, None, order))


def _padded(b: LoweringBuilder, x: Node, filler: Node, window: Sequence[WindowDim]) -> Node:
    return b.pad(x, filler, [PadDim(dim.pad_low, dim.pad_high, dim.base_dilation - 1) for dim in window])


def windows(b: LoweringBuilder, x: Node, filler: Node, window: Sequence[WindowDim], counts: Dims) -> Node:
    """A view whose first dimensions number the windows, and whose last ones run through a window."""
    padded = _padded(b, x, filler, window) if all(counts) else x
    axes = (Axis(0, ((at, dim.stride), (len(window) + at, dim.window_dilation))) for at, dim in enumerate(window))
    return b.view(padded, (*counts, *(dim.size for dim in window)), axes)


def _running_axis(dims: Dims, window: Sequence[WindowDim]) -> int | None:
    """The axis of a cumulative op, which JAX writes as a window as long as its dimension."""
    moving = [at for at, dim in enumerate(window) if dim != WindowDim(1)]
    if len(moving) != 1 or 0 in dims:
        return None
    (axis,), size = moving, dims[moving[0]]
    return axis if window[axis] in (WindowDim(size, pad_low=size - 1), WindowDim(size, pad_high=size - 1)) else None


def _running(b: LoweringBuilder, opcode: str, x: Node, init: Node, axis: int, backwards: bool) -> Node:
    size = x.dims[axis]
    flip = [along(at, size - 1, -1) if at == axis and backwards else along(at) for at in range(len(x.dims))]
    # One accumulator takes every element, so a long sum needs more digits than its result.
    type = ElementType.F64 if x.type.is_float and opcode == "add" and size > 64 else _accumulator(opcode, x.type)
    operands = [b.convert(b.view(x, x.dims, flip), type), b.convert(init, type)]
    (result,) = b.whole("cumulative", operands, _plain_fold(b, opcode, type, [axis]), [(x.type, x.dims)])
    return b.view(result, x.dims, flip)


def _is_wide(dim: WindowDim) -> bool:
    """Whether windows overlap so much that doubling, a pass for each binary digit of their size, takes less."""
    return dim.size >= _PASS_COST * dim.stride * dim.size.bit_length()


def _by_doubling(b: LoweringBuilder, opcode: str, x: Node, axis: int, dim: WindowDim, count: int) -> Node:
    """Reduce `count` windows along one axis of a padded array, from the totals of spans of 1, 2, 4... elements."""

    def taken(spans: Node, start: int, step: int, size: int) -> Node:
        axes = (along(at, start, step) if at == axis else along(at) for at in range(len(x.dims)))
        return b.view(spans, (*x.dims[:axis], size, *x.dims[axis + 1 :]), axes)

    spans, start, parts = x, 0, []
    for digit in range(dim.size.bit_length()):
        reach = dim.window_dilation << digit
        if dim.size >> digit & 1:
            parts.append(taken(spans, start, dim.stride, count))
            start += reach
        if dim.size >> digit > 1:
            left = spans.dims[axis] - reach
            spans = b.elementwise(opcode, taken(spans, 0, 1, left), taken(spans, reach, 1, left))
    return reduce(lambda total, part: b.elementwise(opcode, total, part), parts)


def _window_totals(
    b: LoweringBuilder, opcode: str, x: Node, init: Node, window: Sequence[WindowDim], counts: Dims
) -> Node:
    """Reduce each window with one associative, commutative op. Where they overlap much, go axis by axis."""
    if (axis := _running_axis(x.dims, window)) is not None:
        return _running(b, opcode, x, init, axis, backwards=window[axis].pad_high > 0)
    type, rank = _accumulator(opcode, x.type), len(window)
    x, filler, inside = b.convert(x, type), _identity(b, opcode, type), range(rank, 2 * rank)
    if not x.size or math.prod(dim.size / dim.stride for dim in window) <= _MOST_OVERLAP:
        return reduce_plainly(b, opcode, windows(b, x, filler, window, counts), inside, init)
    for axis, dim in enumerate(window):
        alone = [dim if at == axis else WindowDim(1) for at in range(rank)]
        if _is_wide(dim):
            x = _by_doubling(b, opcode, _padded(b, x, filler, alone), axis, dim, counts[axis])
        elif dim != WindowDim(1):
            dims = (*x.dims[:axis], counts[axis], *x.dims[axis + 1 :])
            x = reduce_plainly(b, opcode, windows(b, x, filler, alone, dims), inside)
    return b.elementwise(opcode, b.convert(init, type), x)


def _reduce_window(low: Context, inst: Instruction[a.ReduceWindow], *operands: Node) -> list[Node]:
    b, window, counts = low.b, inst.attrs.window, next(inst.shape.leaves()).dims
    axes, kind = tuple(range(len(window), 2 * len(window))), classify(inst.attrs.to_apply)
    if isinstance(kind, Monoid):
        results = []
        for opcode, x, init, rounding in _monoid_parts(b, inst.attrs.to_apply, kind, operands):
            total = _window_totals(b, opcode, x, init, window, counts)
            results.append(b.convert(total, rounding or total.type))
        return results
    inputs, inits, function = _prepared(low, inst, operands)
    axis = _running_axis(inputs[0].dims, window)
    if axis is not None and window[axis].pad_low:
        # Folded from the left, each window is the one before it with one more element, whatever the reducer.
        fold = Fold((axis,), function, None, FoldOrder.LEFT)
        return b.whole("cumulative", [*inputs, *inits], fold, ((each.type, counts) for each in function))
    # Padding takes no part. A last input says which elements are real, and the reducer skips the others.
    count, pred = len(inputs), ElementType.PRED
    real = windows(b, b.number(1, pred, inputs[0].dims), b.number(0, pred), window, counts)
    held = [b.argument(at, init.type) for at, init in enumerate(inits)]
    combined = b.apply(function, [*held, *(b.argument(count + 1 + at, x.type) for at, x in enumerate(inputs))])
    is_real = b.argument(2 * count + 1, pred)
    skipping = (*(b.elementwise("select", is_real, new, old) for new, old in zip(combined, held, strict=True)), is_real)
    views = [windows(b, x, b.number(0, x.type), window, counts) for x in inputs]
    return _fold(b, [*views, real], [*inits, b.number(0, pred)], Fold(axes, skipping, None, FoldOrder.LEFT))[:count]


def _select_and_scatter(low: Context, inst: Instruction[a.SelectAndScatter], x: Node, source: Node, init: Node) -> Node:
    b, attrs, op = low.b, inst.attrs, low.b.elementwise
    keeps_first, combine = low.scalar_function(attrs.select), low.scalar_function(attrs.scatter)
    x = b.convert(x, attrs.select.signature.parameters[0].element_type)
    init, source = (
        b.convert(each, shape.element_type)
        for each, shape in zip((init, source), attrs.scatter.signature.parameters, strict=True)
    )
    # Find the position that each window selects, where padding has the position -1.
    index = ElementType.S32 if x.size < 1 << 31 else ElementType.S64
    zero, nowhere, filler = b.number(0, index), b.number(-1, index), b.number(0, x.type)
    best, best_at, other, other_at = (b.argument(at, type) for at, type in enumerate((x.type, index) * 2))
    stays = op(
        "or",
        b.compare(other_at, "LT", zero),
        op("and", b.compare(best_at, "GE", zero), *b.apply(keeps_first, [best, other])),
    )
    choose = (op("select", stays, best, other), op("select", stays, best_at, other_at))
    positions = b.reshape(b.iota(index, (x.size,), 0), x.dims)
    views = [windows(b, each, fill, attrs.window, source.dims) for each, fill in ((x, filler), (positions, nowhere))]
    axes = tuple(range(len(x.dims), 2 * len(x.dims)))
    _, selected = _fold(b, views, [filler, nowhere], Fold(axes, choose, None, FoldOrder.LEFT))
    how = Update((Axis(dynamic=0, limit=x.size - 1),), (b.convert(combine[0], init.type),), True, (0,))
    flat_source, flat_selected = (b.reshape(each, (source.size,)) for each in (source, selected))
    return b.reshape(b.update([b.splat(init, (x.size,))], [flat_source], [flat_selected], how)[0], x.dims)


RULES: dict[str, Rule] = {"reduce": _reduce, "reduce-window": _reduce_window, "select-and-scatter": _select_and_scatter}
