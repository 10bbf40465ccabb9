"""Ops that rearrange data by a fixed pattern, and tuples."""

from functools import reduce

from hlotool.ir import attrs as a
from hlotool.ir.infer.base import (
    ShapeError,
    Shapes,
    declared_array,
    expect_arrays,
    expect_axes,
    one_axis,
    picked,
    resized,
    shape_rule,
)
from hlotool.ir.shape import UNBOUNDED, Layout, Shape, array_shape, braced, same_size, same_type, tuple_shape
from hlotool.ir.types import ElementType, wider

S32_SCALAR = Shape(ElementType.S32)


def _declared_like(operand: Shape, declared: Shape | None) -> Shape:
    expect_arrays([operand])
    result = declared_array(declared)
    if not same_type(operand.element_type, result.element_type, mixed=True):
        raise ShapeError(f"the result {result} must have the element type of the operand {operand}", "shape")
    return result


@shape_rule("iota-dimension")
def iota(operands: Shapes, attrs: a.Iota, declared: Shape | None) -> Shape:
    """Iota gives an array of numbers, and counts along one of its dimensions."""
    result = declared_array(declared)
    expect_axes([attrs.iota_dimension], result.rank, "iota_dimension", str(result))
    if result.element_type.is_pred:
        raise ShapeError("iota cannot count in pred", "shape")
    return result


@shape_rule("broadcast-dimensions")
def broadcast(operands: Shapes, attrs: a.Broadcast, declared: Shape | None) -> Shape:
    """`dimensions` gives, for each dimension of the operand, a dimension of the result that has the same size."""
    (operand,) = operands
    if declared is None:  # XLA then reads `dimensions` as the sizes to put in front
        return array_shape(operand.element_type, (*attrs.dimensions, *operand.dims))
    result = _declared_like(operand, declared)
    if len(attrs.dimensions) != operand.rank:
        raise ShapeError(
            f"dimensions={braced(attrs.dimensions)} must have one entry for each dimension of {operand}", "dimensions"
        )
    expect_axes(attrs.dimensions, result.rank, "dimensions", f"the result {result}")
    for axis, target in enumerate(attrs.dimensions):
        if operand.dims[axis] != result.dims[target]:
            raise ShapeError(
                f"dimension {axis} of {operand} becomes dimension {target} of {result}, but their sizes differ",
                "dimensions",
            )
    return result


@shape_rule("reshape-size")
def reshape(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """A reshape keeps the element type and the number of elements."""
    result, operand = _declared_like(operands[0], declared), operands[0]
    if result.size != operand.size and UNBOUNDED not in result.dims + operand.dims:
        raise ShapeError(f"{operand} has {operand.size} elements, but {result} has {result.size}", "shape")
    return result


@shape_rule("dynamic-reshape-sizes")
def dynamic_reshape(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """A dynamic-reshape keeps the bound on the number of elements, and takes an s32 size for each result dimension."""
    result = reshape(operands, attrs, declared)
    if len(operands) != result.rank + 1 or any(size.element_type is not ElementType.S32 for size in operands[1:]):
        raise ShapeError(f"the result {result} needs {result.rank} s32 sizes after the operand")
    return result


@shape_rule("transpose-permutation")
def transpose(operands: Shapes, attrs: a.Dimensions, declared: Shape | None) -> Shape:
    """A transpose lists every dimension of its operand exactly once."""
    expect_arrays(operands)
    (operand,), order = operands, attrs.dimensions
    if sorted(order) != list(range(operand.rank)):
        raise ShapeError(f"{braced(order)} is not a permutation of the dimensions of {operand}", "dimensions")
    result = picked(operand, ((operand, axis) for axis in order))
    if declared is None:  # XLA infers the layout that leaves the data where it is
        return result.replace(layout=Layout(tuple(order.index(axis) for axis in operand.minor_to_major)))
    return result


@shape_rule("reverse-dimensions")
def reverse(operands: Shapes, attrs: a.Dimensions, declared: Shape | None) -> Shape:
    """A reverse names dimensions of its operand, each at most once."""
    expect_arrays(operands)
    expect_axes(attrs.dimensions, operands[0].rank, "dimensions")
    return operands[0]


@shape_rule("shuffle-dimensions")
def shuffle(operands: Shapes, attrs: a.Shuffle, declared: Shape | None) -> Shape:
    """A shuffle names one or more dimensions of its operand, each at most once, and has a shift for each."""
    expect_arrays(operands)
    expect_axes(attrs.dimensions, operands[0].rank, "dimensions")
    if not attrs.dimensions:
        raise ShapeError("dimensions must name at least one dimension", "dimensions")
    if len(attrs.shifts) != len(attrs.dimensions):
        raise ShapeError(f"there are {len(attrs.shifts)} shifts for {len(attrs.dimensions)} dimensions", "shifts")
    return operands[0]


@shape_rule("concatenate-operands")
def concatenate(operands: Shapes, attrs: a.Dimensions, declared: Shape | None) -> Shape:
    """The operands of concatenate agree in type, and in every dimension but the joined one."""
    expect_arrays(operands)
    first = operands[0]
    axis = one_axis(attrs.dimensions, first)
    for other in operands[1:]:
        if not same_type(first.element_type, other.element_type, mixed=True):
            raise ShapeError(f"cannot join {first} and {other}: their element types differ")
        if other.rank != first.rank or not all(
            at == axis or same_size(first.dims[at], other.dims[at]) for at in range(first.rank)
        ):
            raise ShapeError(f"cannot join {first} and {other} along dimension {axis}: the other dimensions differ")
    sizes = [each.dims[axis] for each in operands]
    total = UNBOUNDED if UNBOUNDED in sizes else sum(sizes)
    return Shape(
        reduce(wider, (each.element_type for each in operands)),
        (*first.dims[:axis], total, *first.dims[axis + 1 :]),
        dynamic=frozenset().union(*(each.dynamic for each in operands)),
    )


@shape_rule("pad-config")
def pad(operands: Shapes, attrs: a.Pad, declared: Shape | None) -> Shape:
    """Pad takes a scalar of the operand's type and an entry for each dimension, and leaves no size negative."""
    expect_arrays(operands)
    operand, value = operands
    if value.dims or not same_type(operand.element_type, value.element_type, mixed=True):
        raise ShapeError(f"the padding value for {operand} must be {operand.element_type}[], not {value}")
    if len(attrs.padding) != operand.rank:
        raise ShapeError(f"padding has {len(attrs.padding)} entries, but {operand} has rank {operand.rank}", "padding")
    dims = []
    for axis, (size, edge) in enumerate(zip(operand.dims, attrs.padding, strict=True)):
        padded = size + edge.low + edge.high + max(size - 1, 0) * edge.interior
        if edge.interior < 0:
            raise ShapeError(f"interior padding must not be negative, but is {edge.interior}", "padding")
        if padded < 0 and size != UNBOUNDED:
            raise ShapeError(f"padding leaves dimension {axis} of {operand} with size {padded}", "padding")
        dims.append(UNBOUNDED if size == UNBOUNDED else padded)
    return resized(operand, dims).with_type(wider(operand.element_type, value.element_type))


@shape_rule("slice-bounds")
def static_slice(operands: Shapes, attrs: a.Slice, declared: Shape | None) -> Shape:
    """A slice has a range for each dimension, with 0 <= start <= limit <= size and a positive stride."""
    expect_arrays(operands)
    (operand,) = operands
    if len(attrs.slice) != operand.rank:
        raise ShapeError(f"slice has {len(attrs.slice)} ranges, but {operand} has rank {operand.rank}", "slice")
    for axis, (size, cut) in enumerate(zip(operand.dims, attrs.slice, strict=True)):
        if not 0 <= cut.start <= cut.limit or (size != UNBOUNDED and cut.limit > size):
            raise ShapeError(f"[{cut.start}:{cut.limit}] is not a range within dimension {axis} of {operand}", "slice")
        if cut.stride <= 0:
            raise ShapeError(f"the stride of dimension {axis} must be positive, not {cut.stride}", "slice")
    dims = tuple(-((cut.start - cut.limit) // cut.stride) for cut in attrs.slice)
    return Shape(operand.element_type, dims, dynamic=frozenset(axis for axis in operand.dynamic if dims[axis] != 1))


@shape_rule("get-dimension-size-operand")
def get_dimension_size(operands: Shapes, attrs: a.Dimensions, declared: Shape | None) -> Shape:
    """Get-dimension-size names one dimension of an array, and gives an s32."""
    expect_arrays(operands)
    one_axis(attrs.dimensions, operands[0])
    return S32_SCALAR


@shape_rule("set-dimension-size-operands")
def set_dimension_size(operands: Shapes, attrs: a.Dimensions, declared: Shape | None) -> Shape:
    """Set-dimension-size names one dimension of an array, and takes its size as an s32 scalar."""
    expect_arrays(operands)
    operand, size = operands
    axis = one_axis(attrs.dimensions, operand)
    if size.dims or size.element_type is not ElementType.S32:
        raise ShapeError(f"the size must be s32[], not {size}")
    return operand.replace(dynamic=operand.dynamic | {axis})


def make_tuple(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """A tuple's elements have the shapes of its operands."""
    return tuple_shape(operands)


@shape_rule("tuple-index")
def tuple_element(operands: Shapes, attrs: a.GetTupleElement, declared: Shape | None) -> Shape:
    """Get-tuple-element takes a tuple, and an index within it."""
    (operand,) = operands
    if not operand.is_tuple:
        raise ShapeError(f"the operand must be a tuple, not {operand}")
    if not 0 <= attrs.index < len(operand.elements):
        raise ShapeError(f"index {attrs.index} is outside a tuple of {len(operand.elements)} elements", "index")
    return operand.elements[attrs.index]
