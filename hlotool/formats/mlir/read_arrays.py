"""Rules for the ops on arrays that are not simply one instruction of the table."""

import re
from collections.abc import Sequence

from hlotool.formats.comparisons import implied_comparison_type
from hlotool.formats.mlir.dense import Dense, decode_hex
from hlotool.formats.mlir.scope import Rule, Scope, arrays, regions, result
from hlotool.formats.mlir.table import words
from hlotool.formats.mlir.view import View
from hlotool.ir.graph import Inst
from hlotool.ir.literal import Literal
from hlotool.ir.ops import OPS
from hlotool.ir.shape import UNBOUNDED, Shape
from hlotool.ir.types import ElementType
from hlotool.ir.values import PadDim, SliceDim

_EINSUM = re.compile(r"([a-zA-Z]*),([a-zA-Z]*)->([a-zA-Z]*)")
_REFINE = "HLO needs this at compile time"


def _constant(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """A splat becomes a broadcast scalar, so that its size costs nothing."""
    if view.operation.dialect == "arith" and not isinstance(view.raw("value"), Dense):
        view.refuse("only a constant tensor can be read")
    dense = view.get("value", Dense)
    values = dense.values
    if dense.resource in scope.context.parser.resources:
        values = decode_hex(scope.context.parser.resources[dense.resource], dense.shape)
        if values is None:
            view.fail(f"the resource {dense.resource} has the wrong size", "value")
    is_splat = values is not None and len(values) != dense.shape.size and dense.shape.size
    kept = None if values is None else tuple(values[: dense.shape.size])
    literal = Literal(Shape(dense.shape.element_type) if is_splat else dense.shape, kept)
    return scope.broadcast(scope.add("constant", *operands, literal=literal), dense.shape)


def _convert(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    (operand,) = arrays(view, operands, 1)
    if operand.shape.element_type.is_complex and not result(view).element_type.is_complex:
        return scope.convert(scope.add("real", operand), result(view).element_type)
    return scope.by_table(view, operands)


def _with_scalars(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """XLA's backends expect the scalars that select and clamp allow to be broadcast."""
    shape = result(view)
    return scope.by_table(view, [scope.broadcast(each, shape) for each in operands] if shape.is_static else operands)


def _compare(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    inst = scope.by_table(view, operands)
    if inst.attrs.type == implied_comparison_type(operands[0].shape.element_type):
        inst.attrs = inst.attrs.replace(type=None)
    return inst


def _promoted(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """A reducer may work on a wider type than its inputs have, which HLO spells as converts."""
    name = view.operation.name
    arguments = regions(view, 2 if name == "select_and_scatter" else 1)[-1].arguments
    types: Sequence[ElementType | None] = [each.shape.element_type for each in arguments[: len(arguments) // 2]]
    if name == "select_and_scatter":
        types = [None, *types, *types]
    elif name in ("all_reduce", "reduce_scatter"):
        types = [each.element_type for each in view.operation.result_shapes]
    else:
        types = [*types, *[None] * (name == "scatter"), *types]
    if len(types) == len(operands):
        typed = zip(operands, types, strict=True)
        operands = [scope.convert(each, wanted) if wanted and wanted.is_array else each for each, wanted in typed]
    if name == "select_and_scatter" and operands and operands[0].shape.element_type is not result(view).element_type:
        view.refuse("HLO cannot select in one element type and scatter in another")
    return scope.by_table(view, operands)


def _sort(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    axis = view.integer("dimension", -1)
    return scope.by_table(
        view, operands, dimensions=(axis + operands[0].shape.rank if operands and axis < 0 else axis,)
    )


def _broadcast(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    added = len(view.integers("broadcast_sizes"))
    return scope.add("broadcast", *operands, shape=result(view), dimensions=tuple(range(added, result(view).rank)))


def broadcast_in_dim(scope: Scope, operand: Inst, shape: Shape, dimensions: Sequence[int]) -> Inst:
    """HLO's broadcast stretches no dimension of size 1, and today's backends want its dimensions in order."""
    sizes = operand.shape.dims
    if len(dimensions) == len(sizes) and all(0 <= each < shape.rank for each in dimensions):
        kept = [at for at, size in enumerate(sizes) if size != 1 or shape.dims[dimensions[at]] == 1]
        if len(kept) < len(sizes):
            operand, dimensions = scope.reshape(operand, [sizes[at] for at in kept]), [dimensions[at] for at in kept]
        if list(dimensions) != sorted(dimensions):
            order = tuple(sorted(range(len(dimensions)), key=dimensions.__getitem__))
            operand, dimensions = scope.add("transpose", operand, dimensions=order), sorted(dimensions)
    return scope.add("broadcast", operand, shape=shape, dimensions=tuple(dimensions))


def _broadcast_in_dim(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    (operand,) = arrays(view, operands, 1)
    return broadcast_in_dim(scope, operand, result(view), view.integers("broadcast_dimensions"))


def _dot(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    lhs, _ = arrays(view, operands, 2)
    return scope.by_table(
        view, operands, OPS["dot"], lhs_contracting_dims=(lhs.shape.rank - 1,), rhs_contracting_dims=(0,)
    )


def _einsum(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    config = view.get("einsum_config", str).replace(" ", "")
    if view.operation.name == "unary_einsum":
        one = scope.constant(1, Shape(arrays(view, operands, 1)[0].shape.element_type))
        operands, config = [one, *operands], "," + config
    if not (found := _EINSUM.fullmatch(config)) or any(len(set(each)) < len(each) for each in found.groups()):
        view.refuse("only an einsum without `...` and without repeated labels can be read", "einsum_config")
    sides, (*labels, wanted) = list(arrays(view, operands, 2)), found.groups()
    if [side.shape.rank for side in sides] != list(map(len, labels)) or not set(wanted) <= set("".join(labels)):
        view.fail("the labels do not fit the operands", "einsum_config")
    for at, side in enumerate(sides):
        if summed := [label for label in labels[at] if label not in wanted + labels[1 - at]]:
            axes, zero = tuple(map(labels[at].index, summed)), scope.constant(0, Shape(side.shape.element_type))
            sides[at] = scope.add("reduce", side, zero, dimensions=axes, to_apply=scope.adder(zero.shape))
            labels[at] = "".join(label for label in labels[at] if label not in summed)
    lhs, rhs = labels
    batch, contracted = ([each for each in lhs if each in rhs and (each in wanted) == kept] for kept in (True, False))
    product = scope.add(
        "dot", *sides,
        lhs_batch_dims=tuple(map(lhs.index, batch)), lhs_contracting_dims=tuple(map(lhs.index, contracted)),
        rhs_batch_dims=tuple(map(rhs.index, batch)), rhs_contracting_dims=tuple(map(rhs.index, contracted)),
    )  # fmt: skip
    order = batch + [label for label in lhs + rhs if label not in batch + contracted]
    return scope.add("transpose", product, dimensions=tuple(map(order.index, wanted)))


def _torch_index_select(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    operand, indices = arrays(view, operands, 2)
    axis, batch, rank = view.integer("dim"), view.integer("batch_dims"), operand.shape.rank
    axis, batch = axis + rank * (axis < 0), batch + indices.shape.rank * (batch < 0)
    if not 0 <= batch <= min(axis, indices.shape.rank) or axis >= rank:
        view.fail("dim and batch_dims do not fit the operands", "dim")
    after = axis + indices.shape.rank - batch
    return scope.add(
        "gather", operand, indices,
        offset_dims=(*range(batch, axis), *range(after, after + rank - axis - 1)),
        collapsed_slice_dims=(axis,), start_index_map=(axis,), index_vector_dim=indices.shape.rank,
        operand_batching_dims=tuple(range(batch)), start_indices_batching_dims=tuple(range(batch)),
        slice_sizes=tuple(1 if at < batch or at == axis else size for at, size in enumerate(operand.shape.dims)),
    )  # fmt: skip


def _bitcast(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """The reader keeps no layouts, so those that a bitcast names become transposes around it."""
    (operand,), shape = arrays(view, operands, 1), result(view)
    source, target = (
        view.integers(key, each.minor_to_major)[::-1]
        for key, each in (("source_layout", operand.shape), ("result_layout", shape))
    )
    if sorted(target) != list(range(shape.rank)):
        view.fail("a layout lists every dimension once", "result_layout")
    stored = Shape(shape.element_type, tuple(shape.dims[axis] for axis in target))
    flat = scope.add("bitcast", scope.add("transpose", operand, dimensions=source), shape=stored)
    return scope.add("transpose", flat, dimensions=tuple(map(target.index, range(shape.rank))))


def _static_result(view: View) -> Shape:
    return view.refuse(f"its size is not known: {_REFINE}") if UNBOUNDED in result(view).dims else result(view)


def known_integers(scope: Scope, view: View, operands: Sequence[Inst], position: int) -> tuple[int, ...] | None:
    """The integers of an operand, if it is a constant or, while refining, follows from constants and sizes."""
    if not 0 <= position < len(operands):
        view.fail(f"this op cannot take {len(operands)} operands")
    if scope.context.known:
        return scope.context.known.integers(operands[position])
    value = view.operation.operands[position]
    while (producer := value.producer) and producer.name in ("optimization_barrier", "reshape", "cast"):
        if value.index >= len(producer.operands):
            return None
        value = producer.operands[value.index]
    if producer and producer.name == "constant":
        return view.flatten(producer.attributes.get("value"), f"operand {position}")
    return None


def required_integers(scope: Scope, view: View, operands: Sequence[Inst], position: int) -> tuple[int, ...]:
    known = known_integers(scope, view, operands, position)
    return view.refuse(f"operand {position} is no constant: {_REFINE}") if known is None else known


def _scalars(scope: Scope, view: View, vector: Inst, count: int) -> list[Inst]:
    if vector.shape.dims != (count,):
        view.fail(f"expected a list of {count} integers, not {vector.shape}")
    return [scope.reshape(scope.add("slice", vector, slice=(SliceDim(at, at + 1),)), ()) for at in range(count)]


def _dynamic_iota(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    return scope.by_table(view, [], OPS["iota"], _static_result(view))


def _dynamic_broadcast(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    operand, _ = arrays(view, operands, 2)
    return broadcast_in_dim(scope, operand, _static_result(view), view.integers("broadcast_dimensions"))


def _dynamic_reshape(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    (operand, sizes), shape = arrays(view, operands, 2), _static_result(view)
    if shape.is_static:
        return scope.add("reshape", operand, shape=shape)
    sizes = scope.convert(sizes, ElementType.S32)
    return scope.add("dynamic-reshape", operand, *_scalars(scope, view, sizes, shape.rank), shape=shape)


def _dynamic_pad(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    operand, filler, *_ = arrays(view, operands, 5)
    padding = tuple(map(PadDim, *(required_integers(scope, view, operands, position) for position in (2, 3, 4))))
    return scope.add("pad", operand, filler, padding=padding)


def _real_dynamic_slice(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    operand, starts, limits, _ = arrays(view, operands, 4)
    are_known = all(known_integers(scope, view, operands, at) is not None for at in (1, 2))
    if set(required_integers(scope, view, operands, 3)) - {1} or are_known:
        columns = (required_integers(scope, view, operands, at) for at in (1, 2, 3))
        return scope.add("slice", operand, slice=tuple(map(SliceDim, *columns)))
    sizes = None
    if scope.context.known and limits.opcode == "add" and starts in limits.operands:
        lhs, rhs = limits.operands
        sizes = scope.context.known.integers(rhs if lhs is starts else lhs)
    indices = _scalars(scope, view, starts, operand.shape.rank)
    return scope.add("dynamic-slice", operand, *indices, dynamic_slice_sizes=sizes or _static_result(view).dims)


def _dynamic_gather(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    sizes = required_integers(scope, view, arrays(view, operands, 3), 2)
    return scope.by_table(view, operands[:2], OPS["gather"], slice_sizes=sizes)


def _dynamic_conv(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    padding = required_integers(scope, view, arrays(view, operands, 3), 2)
    view.override("padding", [list(padding[at : at + 2]) for at in range(0, len(padding), 2)])
    return scope.by_table(view, operands[:2], OPS["convolution"])


def _rng(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """The third operand only repeats the result's size. Until 2022 each distribution had an op of its own."""
    named = {} if view.operation.name == "rng" else {"distribution": view.operation.name}
    return scope.by_table(view, arrays(view, operands, 3)[:2], OPS["rng"], _static_result(view), **named)


def _unchanged(scope: Scope, view: View, operands: list[Inst]) -> list[Inst]:
    return operands


def _atan(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """An atan2, because released versions of XLA cannot read the atan opcode."""
    (operand,) = arrays(view, operands, 1)
    return scope.add("atan2", operand, scope.constant(1, operand.shape))


RULES: dict[str, Rule] = {
    "constant": _constant,
    "convert": _convert,
    "select": _with_scalars,
    "clamp": _with_scalars,
    "compare": _compare,
    **dict.fromkeys(words("reduce reduce_window scatter select_and_scatter all_reduce reduce_scatter"), _promoted),
    "sort": _sort,
    "broadcast": _broadcast,
    "broadcast_in_dim": _broadcast_in_dim,
    "dot": _dot,
    "einsum": _einsum,
    "unary_einsum": _einsum,
    "torch_index_select": _torch_index_select,
    "bitcast": _bitcast,
    "dynamic_iota": _dynamic_iota,
    "dynamic_broadcast_in_dim": _dynamic_broadcast,
    "dynamic_reshape": _dynamic_reshape,
    "dynamic_pad": _dynamic_pad,
    "real_dynamic_slice": _real_dynamic_slice,
    "dynamic_gather": _dynamic_gather,
    "dynamic_conv": _dynamic_conv,
    **dict.fromkeys(("rng", "rng_uniform", "rng_normal"), _rng),
    **dict.fromkeys(("cast", "domain", "propagation_barrier", "data_flow_edge", "func_data_flow_edge"), _unchanged),
    "atan": _atan,
}
