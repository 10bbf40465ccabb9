"""What XLA:GPU does to one device's program before it fuses, as far as that decides which arrays are stored."""

import math
from functools import lru_cache

from hlotool.ir import attrs as a
from hlotool.ir.common import NO_COMMON
from hlotool.ir.effects import Effects
from hlotool.ir.graph import Computation, Inst, Instruction
from hlotool.ir.op import Trait
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.analysis.manual import is_marker, is_region_body
from hlotool.passes.analysis.sharing import behind_bitcasts
from hlotool.passes.estimate.propagation import is_annotation
from hlotool.passes.estimate.sketch import Sketch
from hlotool.passes.fusion.emitters import transposition
from hlotool.passes.simplify import rules
from hlotool.passes.simplify.sweep import sweep

# These follow the splits of about 100 products that XLA compiled for an H100.
_SPLIT_ELEMENTS, _LEAST_SPLIT_LENGTH = 1 << 20, 128
_LEAST_PIECES, _MOST_PIECES = 4, 16
_SHORT_ROW = 4
_LONGEST_ROW, _TALLEST_COLUMN = 16384, 4096  # that XLA reduces in one kernel


def lower(sketch: Sketch) -> None:
    effects, has_calls = Effects(), False
    for computation in kernel_computations(sketch.module):
        for inst in computation.instructions:
            _strip(sketch, inst)
            has_calls |= inst.op.name == "call"
        if is_region_body(computation):
            computation.name = "region"  # and so an ordinary callee
    if has_calls:
        sketch.inline()
    module, computations = sketch.module, kernel_computations(sketch.module)
    edit = Rewriter(module, checked=False, in_place=True)
    chosen = [rules.tuples(edit), rules.common_subexpressions(edit)]
    if not any(inst.is_dynamic for inst in module.instructions()):
        chosen[1:1] = [rules.identities(edit), rules.views(edit)]
    sweep(edit, computations, chosen)
    for computation in computations:
        _tidy(computation, effects)
        for inst in computation.instructions:
            _lower(sketch, inst)
        for inst in computation.instructions:
            if inst.op.name == "reduce" and inst.shape.is_array:
                _lay_out_reduction(sketch, inst)
        _tidy(computation, effects)


def _lower(sketch: Sketch, inst: Inst) -> None:
    name = inst.op.name
    if name == "reshape" or (name == "transpose" and _is_only_a_layout(inst)):
        sketch.turn_into(inst, "bitcast", inst.operands)
    elif name == "dot" and not _multiply_and_sum(sketch, inst):
        length = math.prod(inst.operands[0].shape.dims[axis] for axis in inst.attrs.lhs_contracting_dims)
        inst.parent.set_operands(inst, map(_read_by_product, inst.operands))
        _split_sum(sketch, inst, length)
    elif Trait.ELEMENTWISE in inst.op.traits and [each.op.name for each in inst.operands] == ["broadcast"]:
        (spread,) = inst.operands
        small = sketch.twin(inst, spread.operands, spread.operands[0].shape.with_type(inst.shape.element_type))
        sketch.turn_into(inst, "broadcast", [small], spread.attrs)
    elif name == "select-and-scatter":  # each window's choice is found first, as an index for each dimension
        source = inst.operands[1].shape
        places = sketch.opaque(inst, inst.operands[:1], Shape(ElementType.S32, (source.rank + 1, *source.dims)))
        inst.parent.set_operands(inst, [places, *inst.operands[1:]])


def _split_sum(sketch: Sketch, dot: Inst, length: int) -> None:
    """A product with too small a result to fill the GPU sums in several parts, each into an f32 array of its own."""
    pieces = min(_SPLIT_ELEMENTS // max(dot.shape.size, 1), length // _LEAST_SPLIT_LENGTH, _MOST_PIECES)
    pieces = 1 << max(pieces.bit_length() - 1, 0)
    if pieces >= _LEAST_PIECES and dot.shape.element_type.is_float and dot.shape.element_type.bytes <= 4:
        partial = sketch.opaque(dot, dot.operands, Shape(ElementType.F32, (pieces, *dot.shape.dims)))
        sketch.turn_into(dot, "convert", [sketch.sum(dot, partial, (0,), Shape(ElementType.F32, dot.shape.dims))])


def _tidy(computation: Computation, effects: Effects) -> None:
    computation.restore_order()
    computation.remove_dead(effects.must_stay)


@lru_cache(maxsize=1 << 12)
def _row_major(array: Shape) -> Shape:
    """Fusion knows equal instructions by the identity of their shapes."""
    return array.replace(layout=None)


def _strip(sketch: Sketch, inst: Inst) -> None:
    """Annotations take no memory, and layouts are not chosen yet."""
    inst.common = NO_COMMON
    if inst.shape.is_array and inst.shape.layout and not inst.shape.layout.memory_space:
        inst.shape = _row_major(inst.shape)
    if is_marker(inst) and inst.shape.is_tuple and len(inst.shape.elements) == len(inst.operands):
        sketch.turn_into(inst, "tuple", inst.operands)
    elif is_annotation(inst) or (is_marker(inst) and len(inst.operands) == 1):
        inst.parent.replace_uses(inst, inst.operands[0])
        inst.parent.remove(inst)


def _is_only_a_layout(transpose: Inst) -> bool:
    """Whether no element need move: XLA has an elementwise kernel write in the order in which its users read."""
    source = behind_bitcasts(transpose.operands[0])
    return len(transposition(transpose).dims) < 2 or Trait.ELEMENTWISE in source.op.traits


def _multiply_and_sum(sketch: Sketch, dot: Instruction[a.Dot]) -> bool:
    """A product with a vector, or one that sums over nothing, becomes ordinary ops, which fuse. Return whether so."""
    attrs, (lhs, rhs) = dot.attrs, dot.operands[:2]
    sides = [
        (lhs, attrs.lhs_batch_dims + attrs.lhs_contracting_dims),
        (rhs, attrs.rhs_batch_dims + attrs.rhs_contracting_dims),
    ]
    if math.prod(lhs.shape.dims[axis] for axis in attrs.lhs_contracting_dims) == 1:
        sketch.turn_into(dot, "multiply", [_spread(sketch, each, dot.shape) for each in (lhs, rhs)])
        return True
    for (vector, own), (matrix, shared) in (sides, sides[::-1]):
        if vector.shape.size == math.prod(vector.shape.dims[axis] for axis in own):
            product = sketch.add(dot, "multiply", [matrix, _spread(sketch, vector, matrix.shape)], matrix.shape)
            summed = shared[len(attrs.lhs_batch_dims) :]
            kept = tuple(size for axis, size in enumerate(matrix.shape.dims) if axis not in summed)
            total = sketch.sum(dot, product, summed, Shape(dot.shape.element_type, kept))
            sketch.turn_into(dot, "bitcast", [total])
            return True
    return False


def _lay_out_reduction(sketch: Sketch, reduce: Instruction[a.Reduce]) -> None:
    """XLA lays a short reduced dimension out major.

    A reduction that would leave most cores idle is done in two steps, and its operand is then worth fusing into it.
    """
    operand, initial = reduce.operands
    length = operand.shape.size // max(reduce.shape.size, 1)
    is_row = operand.shape.rank - 1 in reduce.attrs.dimensions
    if is_row and length <= _SHORT_ROW:
        columns = sketch.add(
            reduce, "bitcast", [operand], Shape(operand.shape.element_type, (length, *reduce.shape.dims))
        )
        sketch.turn_into(reduce, "reduce", [columns, initial], reduce.attrs.replace(dimensions=(0,)))
    if length <= (_LONGEST_ROW if is_row else _TALLEST_COLUMN):
        return
    first = next(size for size in range(min(math.isqrt(length), _TALLEST_COLUMN), 0, -1) if length % size == 0)
    element_type, attrs = operand.shape.element_type, reduce.attrs.replace(dimensions=(1,))
    partial = Shape(element_type, (reduce.shape.size, length // first))
    rows = sketch.add(reduce, "bitcast", [operand], Shape(element_type, (partial.size, first)))
    summed = sketch.add(reduce, "reduce", [rows, initial], Shape(element_type, (partial.size,)), attrs)
    regrouped = sketch.add(reduce, "bitcast", [summed], partial)
    total = sketch.add(reduce, "reduce", [regrouped, initial], Shape(element_type, (reduce.shape.size,)), attrs)
    sketch.turn_into(reduce, "bitcast", [total])


def _spread(sketch: Sketch, value: Inst, shape: Shape) -> Inst:
    """Which dimensions it is repeated along has no bearing on memory."""
    flat = sketch.add(value, "bitcast", [value], Shape(value.shape.element_type, (value.shape.size,)))
    rows = Shape(value.shape.element_type, (shape.size // max(value.shape.size, 1), value.shape.size))
    repeated = sketch.add(value, "broadcast", [flat], rows, a.Broadcast(dimensions=(1,)))
    return sketch.add(value, "bitcast", [repeated], Shape(value.shape.element_type, shape.dims))


def _read_by_product(operand: Inst) -> Inst:
    """The array in memory behind an operand. A matrix product transposes, widens and broadcasts as it reads."""
    source = operand
    while _is_done_while_reading(source):
        source = source.operands[0]
    return source


def _is_done_while_reading(inst: Inst) -> bool:
    if inst.op.name == "convert":
        return inst.operands[0].shape.byte_size <= inst.shape.byte_size
    return inst.op.name in ("transpose", "broadcast", "bitcast")
