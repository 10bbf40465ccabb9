"""Rules for writing the opcodes that work on arrays."""

from collections.abc import Sequence
from functools import reduce

from hlotool.formats.mlir.block import Block, Node, Rule
from hlotool.formats.mlir.codecs import Written
from hlotool.formats.mlir.spelling import Ssa
from hlotool.formats.mlir.table import op_name, words
from hlotool.ir import attrs as a
from hlotool.ir.graph import Computation, Inst, Instruction
from hlotool.ir.literal import Literal
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType, wider
from hlotool.ir.values import SliceDim

# Their result's type is free. In any other op, floats of several types meet in the widest.
_CONVERTING = frozenset(words("convert bitcast-convert stochastic-convert dot ragged-dot convolution iota"))
_PRED = Shape(ElementType.PRED)


def main_op(
    block: Block,
    inst: Inst,
    operands: Sequence[Ssa],
    shapes: Sequence[Shape] | None = None,
    regions: Sequence[str] = (),
    **more: Written,
) -> list[Ssa]:
    """The op that the table names for an instruction, with a result for each element of a tuple."""
    name = op_name(inst.op, block.dialect)
    if name is None:
        block.refuse(f"{block.dialect} has no op like {inst.opcode}", "opcode")
    attributes = block.attributes(inst.opcode, inst.attrs) | more
    return block.emit(name, operands, elements(inst.shape) if shapes is None else shapes, attributes, regions, True)


def elements(shape: Shape) -> Sequence[Shape]:
    return shape.elements if shape.is_tuple else (shape,)


def as_node(results: Sequence[Ssa], shape: Shape) -> Node:
    return list(results) if shape.is_tuple else results[0]


def by_table(block: Block, inst: Inst, nodes: Sequence[Node]) -> Node:
    operands, shapes = list(map(block.whole, nodes)), elements(inst.shape)
    floats = [each.element_type for each in (*(o.shape for o in operands), *shapes) if each.element_type.is_float]
    if len(set(floats)) > 1 and inst.opcode not in _CONVERTING:
        widest = reduce(wider, floats)
        operands = [block.convert(each, widest) if each.shape.element_type.is_float else each for each in operands]
        shapes = [shape.with_type(widest) if shape.element_type.is_float else shape for shape in shapes]
    return as_node(main_op(block, inst, operands, shapes), inst.shape)


def _constant(block: Block, inst: Instruction[a.Constant], nodes: list[Node]) -> Node:
    def write(literal: Literal, shape: Shape) -> Node:
        if not shape.is_tuple:
            return block.constant(literal, is_main=shape is inst.shape)
        parts = literal.elements or [Literal(element, None) for element in shape.elements]
        return [write(*pair) for pair in zip(parts, shape.elements, strict=True)]

    if inst.attrs.literal.is_elided:
        block.lose("the values of constants that were printed as {...}; they stay elided")
    return write(inst.attrs.literal, inst.shape)


def _tuple_element(block: Block, inst: Instruction[a.GetTupleElement], nodes: list[Node]) -> Node:
    return block.part(nodes[0], inst.attrs.index)


def _copy(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """StableHLO has no buffers to copy. A reshape that changes nothing keeps the place for the annotations."""
    value = block.fit(nodes[0], inst.shape)
    if inst.opcode == "copy" and block.dialect == "mhlo":
        return block.emit("copy", [block.whole(value)], [inst.shape], is_main=True)[0]
    if inst.opcode == "domain":
        block.lose("domains")
    if block.extras and inst.shape.is_array and inst.shape.is_static:
        return block.emit("reshape", [block.whole(value)], [inst.shape], is_main=True)[0]
    return value


def _bitcast(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """MLIR's tensors have no layouts, so the order in memory is spelled out with transposes."""
    source, target = inst.operands[0].shape, inst.shape
    if not (source.is_array and target.is_array and source.is_static) or source.byte_size != target.byte_size:
        block.refuse(f"{block.dialect} has no bitcast from {source} to {target}")
    for shape in (source, target):
        if sorted(shape.minor_to_major) != list(range(shape.rank)):
            block.refuse(f"{block.dialect} has no bitcast with the layout of {shape.to_text()}")
    value = block.transpose(block.whole(nodes[0]), source.minor_to_major[::-1])
    old, new = source.element_type, target.element_type
    if old is not new:
        if (
            old.is_complex
            or new.is_complex
            or old.is_pred
            or new.is_pred
            or (old.bits != new.bits and min(old.bits, new.bits) < 8)
        ):
            block.refuse(f"{block.dialect} has no bitcast from {old} to {new}")
        count = min(source.size, target.size)
        before, after = (
            (count, ratio) if ratio > 1 else (count,) for ratio in (new.bits // old.bits, old.bits // new.bits)
        )
        value = block.one("bitcast-convert", [block.reshape(value, before)], Shape(new, after))
    order = target.minor_to_major[::-1]
    value = block.reshape(value, [target.dims[axis] for axis in order])
    return block.transpose(value, [order.index(axis) for axis in range(target.rank)])


def _bitcast_convert(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    if inst.shape.element_type.is_pred != inst.operands[0].shape.element_type.is_pred:
        block.refuse(f"a pred has 8 bits in HLO, and 1 in {block.dialect}")
    return by_table(block, inst, nodes)


def sliced(block: Block, value: Ssa, axis: int, start: int, size: int) -> Ssa:
    dims = value.shape.dims
    ranges = tuple(SliceDim(start, start + size) if at == axis else SliceDim(0, whole) for at, whole in enumerate(dims))
    shape = Shape(value.shape.element_type, (*dims[:axis], size, *dims[axis + 1 :]))
    return block.one("slice", [value], shape, slice=ranges)


def _shuffle(block: Block, inst: Instruction[a.Shuffle], nodes: list[Node]) -> Node:
    """A rotation is two slices in the other order."""
    value = block.whole(nodes[0])
    for axis, shift in zip(inst.attrs.dimensions, inst.attrs.shifts, strict=True):
        size = value.shape.dims[axis]
        if cut := shift % max(size, 1):
            parts = [sliced(block, value, axis, cut, size - cut), sliced(block, value, axis, 0, cut)]
            value = block.one("concatenate", parts, value.shape, dimensions=(axis,))
    return value


def _with_indices(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """The start indices were once a vector, and may differ in type."""
    first = 1 if inst.opcode == "dynamic-slice" else 2
    indices = list(map(block.whole, nodes[first:]))
    if len(indices) == 1 and indices[0].shape.rank == 1:
        indices = [block.reshape(sliced(block, indices[0], 0, at, 1), ()) for at in range(indices[0].shape.size)]
    if len({each.shape.element_type for each in indices}) > 1:
        indices = [block.convert(each, ElementType.S64) for each in indices]
    return by_table(block, inst, [*nodes[:first], *indices])


def _dynamic_reshape(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    operand, *sizes = map(block.whole, nodes)
    pieces = [block.reshape(size, (1,)) for size in sizes]
    vector = Shape(ElementType.S32, (len(pieces),))
    joined = block.one("concatenate", pieces, vector, dimensions=(0,)) if pieces else block.constant(Literal(vector))
    return main_op(block, inst, [operand, joined])[0]


def _rng(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    size = block.constant(Literal(Shape(ElementType.S64, (inst.shape.rank,)), inst.shape.dims))
    return by_table(block, inst, [*nodes, size])


def _rng_bits(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    state = block.whole(nodes[0])
    results = main_op(block, inst, [state], [state.shape, elements(inst.shape)[-1]])
    return list(results) if inst.shape.is_tuple else results[1]


def _product(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """Only a dot_general may take operands of two element types."""
    if len(nodes) != 2:
        block.refuse(f"{block.dialect} has no sparse {inst.opcode}")
    operands = list(map(block.whole, nodes))
    if inst.opcode == "convolution":
        widest = wider(*(each.shape.element_type for each in operands))
        operands = [block.convert(each, widest) for each in operands]
    return main_op(block, inst, operands)[0]


def scalar_region(
    block: Block, computation: Computation, taken: Sequence[ElementType], given: Sequence[ElementType]
) -> str:
    def body(inner: Block, arguments: list[Ssa]) -> list[Ssa]:
        results = inner.leaves(inner.apply(computation, arguments))
        return [inner.convert(*pair) for pair in zip(results, given, strict=True)]

    return block.region([Shape(each) for each in taken], body)


def _folding(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """Reduce, reduce-window and scatter, where all that meets in the reducer must have one type."""
    operands, shapes = list(map(block.whole, nodes)), elements(inst.shape)
    accumulators = elements(inst.attrs.to_apply.root.shape)
    types = [wider(shape.element_type, each.element_type) for shape, each in zip(shapes, accumulators, strict=True)]
    wanted = [*types, *[operands[len(types)].shape.element_type] * (inst.opcode == "scatter"), *types]
    operands = [block.convert(*pair) for pair in zip(operands, wanted, strict=True)]
    region = scalar_region(block, inst.attrs.to_apply, types * 2, types)
    shapes = [shape.with_type(each) for shape, each in zip(shapes, types, strict=True)]
    return as_node(main_op(block, inst, operands, shapes, [region]), inst.shape)


def _indexing(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    attrs, is_gather = inst.attrs, inst.opcode == "gather"
    indexed = attrs.start_index_map if is_gather else attrs.scatter_dims_to_operand_dims
    if set(indexed) & set(attrs.operand_batching_dims if is_gather else attrs.input_batching_dims):
        block.refuse(f"{block.dialect} has no {inst.opcode} that indexes a batching dimension")
    return (by_table if is_gather else _folding)(block, inst, nodes)


def _select_and_scatter(block: Block, inst: Instruction[a.SelectAndScatter], nodes: list[Node]) -> Node:
    given = list(map(block.whole, nodes))
    widest = reduce(wider, (each.shape.element_type for each in given))
    select = scalar_region(block, inst.attrs.select, [widest] * 2, [ElementType.PRED])
    scatter = scalar_region(block, inst.attrs.scatter, [widest] * 2, [widest])
    operands = [block.convert(each, widest) for each in given]
    return main_op(block, inst, operands, [inst.shape.with_type(widest)], [select, scatter])[0]


def _map(block: Block, inst: Instruction[a.Map], nodes: list[Node]) -> Node:
    operands = list(map(block.whole, nodes))
    region = scalar_region(
        block, inst.attrs.to_apply, [each.shape.element_type for each in operands], [inst.shape.element_type]
    )
    return main_op(block, inst, operands, None, [region], dimensions=list(range(inst.shape.rank)))[0]


def _sort(block: Block, inst: Instruction[a.Sort], nodes: list[Node]) -> Node:
    operands = list(map(block.whole, nodes))
    pairs = [each.shape.element_type for each in operands for _ in range(2)]
    region = scalar_region(block, inst.attrs.comparator, pairs, [ElementType.PRED])
    return as_node(main_op(block, inst, operands, [each.shape for each in operands], [region]), inst.shape)


def _topk(block: Block, inst: Instruction[a.TopK], nodes: list[Node]) -> Node:
    """CHLO finds only the largest; the smallest take a sort."""
    if inst.attrs.largest or block.dialect == "mhlo":
        return by_table(block, inst, nodes)
    operand = block.whole(nodes[0])
    last, element_type = operand.shape.rank - 1, operand.shape.element_type
    places = block.one("iota", [], operand.shape.with_type(ElementType.S32), iota_dimension=last)
    order = "TOTALORDER" if element_type.is_float else None
    less = block.region(
        [Shape(element_type)] * 2 + [Shape(ElementType.S32)] * 2,
        lambda inner, pairs: [inner.one("compare", pairs[:2], _PRED, direction="LT", type=order)],
    )
    ordered = block.emit(
        "sort", [operand, places], [operand.shape, places.shape], {"dimension": last, "is_stable": True}, [less]
    )
    return [sliced(block, each, last, 0, inst.attrs.k) for each in ordered]


RULES: dict[str, Rule] = {
    "constant": _constant,
    "tuple": lambda block, inst, nodes: nodes,
    "get-tuple-element": _tuple_element,
    "copy": _copy,
    "domain": _copy,
    "bitcast": _bitcast,
    "bitcast-convert": _bitcast_convert,
    "shuffle": _shuffle,
    "dynamic-slice": _with_indices,
    "dynamic-update-slice": _with_indices,
    "dynamic-reshape": _dynamic_reshape,
    "rng": _rng,
    "rng-bit-generator": _rng_bits,
    "dot": _product,
    "convolution": _product,
    **dict.fromkeys(("reduce", "reduce-window"), _folding),
    **dict.fromkeys(("gather", "scatter"), _indexing),
    "select-and-scatter": _select_and_scatter,
    "map": _map,
    "sort": _sort,
    "topk": _topk,
}
