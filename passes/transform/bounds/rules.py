"""What each op becomes when an operand is shorter than its bounds. The reference engine defines what is right."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir.cursor import Cursor
from hlotool.ir.infer.linalg import free_dims
from hlotool.ir.shape import Shape, tuple_shape
from hlotool.ir.types import ElementType
from hlotool.ir.values import PadDim, SliceDim, WindowDim
from hlotool.passes.analysis.reducers import ArgExtremum, Monoid, classify
from hlotool.passes.transform.bounds.reshapes import runs_of
from hlotool.passes.transform.bounds.values import S32, Bounded, NotPadded, Padder, known, least
from hlotool.passes.transform.library.tensor import Tensor

S64, PRED = ElementType.S64, ElementType.PRED
_IDENTITIES = {"add": 0, "xor": 0, "multiply": 1}  # the other monoids may see their initial value again


def _require(condition: object) -> None:
    if not condition:
        raise NotPadded


def _shared_sizes(operands: Sequence[Bounded]) -> dict[int, Tensor]:
    return known(least(x.sizes.get(axis) for x in operands) for axis in range(max(x.array.rank for x in operands)))


def elementwise(step: Padder, *operands: Bounded) -> Any:
    _require(all(x.array.dims in ((), step.inst.shape.dims) for x in operands))
    return step.at_bounds((x.array for x in operands), _shared_sizes(operands))


def _broadcast(step: Padder, x: Bounded) -> Any:
    targets = step.inst.attrs.dimensions
    _require(all(step.inst.shape.dims[target] == size for target, size in zip(targets, x.array.dims, strict=True)))
    return step.at_bounds([x.array], {targets[axis]: size for axis, size in x.sizes.items()})


def _transpose(step: Padder, x: Bounded) -> Any:
    return step.at_bounds([x.array], known(map(x.sizes.get, step.inst.attrs.dimensions)))


def _reshape(step: Padder, x: Bounded) -> Any:
    old, new, sizes, stays_in_place = x.array.dims, step.inst.shape.dims, {}, True
    runs = [run for run in runs_of(step.inst) if x.sizes.keys() & set(run.old)]
    _require(math.prod(old) and x.sizes.keys() <= {axis for run in runs for axis in run.old})
    for run in runs:
        total = step.full(1, S32)
        for axis in run.old:
            total *= x.size(axis)
        others = math.prod(new[axis] for axis in run.new if axis != run.slack)
        sizes[run.slack] = total / others
        if others > 1:
            fits = total.apply("remainder", others).compare("EQ", 0)
            message = step.misfit(f"{{}} elements do not divide into parts of {others}")
            sizes[run.slack] = step.checked(total, fits, message) / others
        # If only a run's outermost dimension is short, all its padding is at the end.
        last_dynamic = max(x.sizes.keys() & set(run.old))
        stays_in_place &= math.prod(old[run.old.start : last_dynamic] + new[run.new.start : run.slack]) == 1
    return step.at_bounds([x.array], sizes) if stays_in_place else step.rearranged(x, new, sizes)


def _slice(step: Padder, x: Bounded) -> Any:
    sizes, dims = {}, step.inst.shape.dims
    single = [axis for axis in x.sizes if dims[axis] == 1]  # one element of a dynamic dimension is static
    for axis in x.sizes.keys() - single:
        cut, size = step.inst.attrs.slice[axis], x.sizes[axis]
        span = size.apply("minimum", cut.limit) - size.apply("minimum", cut.start)
        sizes[axis] = (span + (cut.stride - 1)) / cut.stride
    return step.at_bounds([x.filled(single, 0)], sizes)


def _signed(index: Tensor) -> Tensor:
    """An index in s64. One that is too large for that stays too large for any array."""
    return (index.apply("minimum", 1 << 62) if index.type is ElementType.U64 else index).to(S64)


def _last_start(size: Tensor, extent: int) -> Tensor:
    """A slice that is larger than its operand starts at 0, and finds zeros beyond the end."""
    return (size - extent).apply("maximum", 0).to(S64)


def _dynamic_slice(step: Padder, x: Bounded, *starts: Bounded) -> Any:
    _require(not any(start.array.rank for start in starts))
    extents, positions = step.inst.shape.dims, [_signed(start.array) for start in starts]
    whole = {axis: size for axis, size in x.sizes.items() if extents[axis] == x.array.dims[axis] != 1}
    for axis in x.sizes.keys() - whole.keys():
        positions[axis] = positions[axis].apply("minimum", _last_start(x.sizes[axis], extents[axis]))
    return step.at_bounds([x.filled(x.sizes.keys() - whole.keys(), 0), *positions], whole)


def _with_room(step: Padder, array: Tensor, room: Sequence[int]) -> Tensor:
    padding = tuple(PadDim(0, extra) for extra in room)
    return step.op("pad", array, step.full(0, array.type), attrs=a.Pad(padding=padding)) if any(room) else array


def _window(step: Padder, array: Tensor, starts: Sequence[Tensor], dims: tuple[int, ...]) -> Tensor:
    return step.op("dynamic-slice", array, *starts, attrs=a.DynamicSlice(dynamic_slice_sizes=dims))


def _dynamic_update_slice(step: Padder, x: Bounded, update: Bounded, *starts: Bounded) -> Bounded:
    _require(not any(start.array.rank for start in starts))
    dims, positions = update.array.dims, [_signed(start.array) for start in starts]
    for axis in x.sizes.keys() | update.sizes.keys():
        positions[axis] = positions[axis].apply("minimum", (x.size(axis) - update.size(axis)).to(S64))
    # A short update may start where one at its bounds could not.
    roomy = _with_room(step, x.array, [size * (axis in update.sizes) for axis, size in enumerate(dims)])
    values = update.filled(range(len(dims)), _window(step, roomy, positions, dims).to(update.array.type))
    updated = step.op("dynamic-update-slice", roomy, values, *positions)
    cuts = tuple(SliceDim(0, size) for size in x.array.dims)
    return Bounded(step.op("slice", updated, attrs=a.Slice(slice=cuts)), x.sizes)


def _concatenate(step: Padder, *parts: Bounded) -> Any:
    (axis,), shape, sizes = step.inst.attrs.dimensions, step.inst.shape, _shared_sizes(parts)
    if axis not in sizes:
        return step.at_bounds((x.array for x in parts), sizes)
    result, offset, zero = step.zeros(shape), step.full(0, S32), step.full(0, S32)
    for part in parts:  # each overwrites the padding of the one before
        starts = (offset if at == axis else zero for at in range(shape.rank))
        result = step.op("dynamic-update-slice", result, part.array.to(result.type), *starts)
        offset += part.size(axis)
    return Bounded(result, {**sizes, axis: offset})


def _pad(step: Padder, x: Bounded, value: Bounded) -> Any:
    sizes = {}
    for axis, size in x.sizes.items():
        edge = step.inst.attrs.padding[axis]
        total = size + (size - 1).apply("maximum", 0) * edge.interior + (edge.low + edge.high)
        sizes[axis] = total.apply("maximum", 0)
    return step.at_bounds([x.filled(x.sizes, value.array.to(x.array.type)), value.array], sizes)


def _reverse(step: Padder, x: Bounded) -> Bounded:
    dims, turned = x.array.dims, x.sizes.keys() & set(step.inst.attrs.dimensions)
    whole = step.at_bounds([x.array], {}).array
    roomy = _with_room(step, whole, [size * (axis in turned) for axis, size in enumerate(dims)])
    starts = [
        step.full(size, S32) - x.size(axis) if axis in turned else step.full(0, S32) for axis, size in enumerate(dims)
    ]
    return Bounded(_window(step, roomy, starts, dims), x.sizes)


def _reduce(step: Padder, *operands: Bounded) -> Any:
    count, axes = len(operands) // 2, step.inst.attrs.dimensions
    inputs, inits, sizes = operands[:count], [x.array for x in operands[count:]], _shared_sizes(operands)
    fillers: list[Tensor | float] = [init.to(x.array.type) for init, x in zip(inits, inputs, strict=True)]
    if sizes.keys() & set(axes):
        kind = classify(step.inst.attrs.to_apply)
        _require(isinstance(kind, Monoid) or (isinstance(kind, ArgExtremum) and kind.commutes))
        for at, opcode in enumerate(kind.opcodes if isinstance(kind, Monoid) else ()):
            is_float_sum = opcode == "add" and inputs[at].array.type.is_float
            fillers[at] = -0.0 if is_float_sum else _IDENTITIES.get(opcode, fillers[at])
    arrays = [Bounded(x.array, sizes).filled(axes, filler) for x, filler in zip(inputs, fillers, strict=True)]
    kept = (sizes.get(axis) for axis in range(arrays[0].rank) if axis not in axes)
    return step.at_bounds([*arrays, *inits], known(kept))


def _dot(step: Padder, lhs: Bounded, rhs: Bounded) -> Any:
    attrs = step.inst.attrs
    sides = (
        (lhs, attrs.lhs_batch_dims, attrs.lhs_contracting_dims),
        (rhs, attrs.rhs_batch_dims, attrs.rhs_contracting_dims),
    )

    def shared(left: Sequence[int], right: Sequence[int]) -> list[Tensor | None]:
        return [least([lhs.sizes.get(x), rhs.sizes.get(y)]) for x, y in zip(left, right, strict=True)]

    depths, sizes = shared(attrs.lhs_contracting_dims, attrs.rhs_contracting_dims), shared(sides[0][1], sides[1][1])
    factors = []
    for x, batch, summed in sides:
        # Both sides get zeros, since the padding of either may hold a NaN.
        factors.append(Bounded(x.array, {summed[at]: size for at, size in known(depths).items()}).filled(summed, 0))
        sizes += map(x.sizes.get, free_dims(x.array.rank, batch, summed))
    return step.at_bounds(factors, known(sizes))


def _sort(step: Padder, *operands: Bounded) -> Any:
    """Sorts at the bounds by the comparator alone, as for a static shape, and then moves the padding to the end."""
    attrs, sizes, arrays = step.inst.attrs, _shared_sizes(operands), [x.array for x in operands]
    (axis,) = attrs.dimensions
    if axis not in sizes or not arrays[0].dims[axis]:
        return step.at_bounds(arrays, sizes)
    # The padding repeats the first element, since a stray NaN in it would upset some comparators.
    arrays = [Bounded(x, sizes).filled([axis], x.slice(axis, 0, 1)) for x in arrays]
    arrays.append(step.iota(arrays[0].dims, axis).compare("GE", sizes[axis]))
    comparator = attrs.comparator.clone()
    comparator.name = step.fresh(comparator.name)
    for _ in range(2):
        Cursor(comparator, step.fresh).parameter(len(comparator.parameters), Shape(PRED))
    shape = tuple_shape(each.inst.shape for each in arrays)
    *values, is_padding = step.parts(step.copy([x.inst for x in arrays], attrs.replace(to_apply=comparator), shape))
    types = [x.type for x in (is_padding, *values) for _ in range(2)]
    padding_last = step.scalar_function("compare", types, a.Compare(direction="LT"))
    whole = step.op(
        "sort", is_padding, *values, attrs=a.Sort(dimensions=(axis,), is_stable=True, to_apply=padding_last)
    )
    results = tuple(Bounded(each, sizes) for each in step.parts(whole.inst)[1:])
    return results if step.inst.shape.is_tuple else results[0]


def _batch_sizes(indices: Bounded, vector_axis: int) -> list[Tensor | None]:
    _require(vector_axis not in indices.sizes)
    return [indices.sizes.get(axis) for axis in range(indices.array.rank) if axis != vector_axis]


def _gather(step: Padder, x: Bounded, indices: Bounded) -> Any:
    attrs, starts = step.inst.attrs, _signed(indices.array)
    _require(not attrs.operand_batching_dims)
    windowed = [axis for axis in range(x.array.rank) if axis not in attrs.collapsed_slice_dims]
    batch_axes = [axis for axis in range(step.inst.shape.rank) if axis not in attrs.offset_dims]
    sizes = {batch_axes[at]: size for at, size in known(_batch_sizes(indices, attrs.index_vector_dim)).items()}
    for axis, size in x.sizes.items():
        extent = attrs.slice_sizes[axis]
        if extent == x.array.dims[axis] != 1:
            sizes[attrs.offset_dims[windowed.index(axis)]] = size
            continue
        if axis not in attrs.start_index_map:
            continue
        clamped = starts.apply("minimum", _last_start(size, extent))
        if attrs.index_vector_dim < starts.rank:
            part = step.iota(starts.dims, attrs.index_vector_dim)
            clamped = clamped.where(part.compare("EQ", attrs.start_index_map.index(axis)), starts)
        starts = clamped
    return step.at_bounds([x.filled(x.sizes, 0), starts], sizes)


def _scatter(step: Padder, *operands: Bounded) -> Any:
    """Updates that are past their size get an index that is out of range. Those past the array's size do no harm."""
    attrs, count = step.inst.attrs, len(operands) // 2
    bases, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    sizes, update_sizes = _shared_sizes(bases), _shared_sizes(updates)
    _require(attrs.scatter_dims_to_operand_dims and not attrs.input_batching_dims)
    _require(
        sizes.keys() <= set(attrs.inserted_window_dims) and not update_sizes.keys() & set(attrs.update_window_dims)
    )
    scattered = [axis for axis in range(updates[0].array.rank) if axis not in attrs.update_window_dims]
    pairs = zip(_batch_sizes(indices, attrs.index_vector_dim), map(update_sizes.get, scattered), strict=True)
    batch = {at + (at >= attrs.index_vector_dim): size for at, size in known(map(least, pairs)).items()}
    starts = Bounded(_signed(indices.array), batch).filled(batch, -1)
    return step.at_bounds([*(x.array for x in bases), starts, *(x.array for x in updates)], sizes)


def _convolution(step: Padder, lhs: Bounded, rhs: Bounded) -> Any:
    attrs = step.inst.attrs
    _require(lhs.sizes.keys() == {attrs.dim_labels.input_batch} and not rhs.sizes and attrs.batch_group_count == 1)
    return step.at_bounds(
        [lhs.array, rhs.array], {attrs.dim_labels.output_batch: lhs.size(attrs.dim_labels.input_batch)}
    )


def _reduce_window(step: Padder, *operands: Bounded) -> Any:
    sizes = _shared_sizes(operands)
    _require(all(step.inst.attrs.window[axis] == WindowDim(1) for axis in sizes))
    return step.at_bounds((x.array for x in operands), sizes)


def _topk(step: Padder, x: Bounded) -> Any:
    _require(x.array.rank - 1 not in x.sizes)
    return step.at_bounds([x.array], x.sizes)


def _set_dimension_size(step: Padder, x: Bounded, size: Bounded) -> Bounded:
    (axis,) = step.inst.attrs.dimensions
    return Bounded(x.filled([axis], 0), {**x.sizes, axis: step.within(size.array, x.array.dims[axis])})


def _given_sizes(step: Padder, sizes: Sequence[Bounded]) -> dict[int, Tensor]:
    _require([(x.array.type, x.array.rank) for x in sizes] == [(S32, 0)] * step.inst.shape.rank)
    return known(step.within(size.array, bound) for size, bound in zip(sizes, step.inst.shape.dims, strict=True))


def _dynamic_reshape(step: Padder, x: Bounded, *sizes: Bounded) -> Bounded:
    return step.rearranged(x, step.inst.shape.dims, _given_sizes(step, sizes))


def _pad_to_static(step: Padder, *operands: Bounded) -> tuple[Bounded, ...]:
    _require(len(operands) == 1)
    (x,) = operands
    return tuple(Bounded(each, {}) for each in (x.filled(x.sizes, 0), *map(x.size, range(x.array.rank))))


def _slice_to_dynamic(step: Padder, *operands: Bounded) -> Bounded:
    _require(operands)
    return Bounded(operands[0].filled(operands[0].sizes, 0), _given_sizes(step, operands[1:]))


# For operands of which at least one is dynamic.
RULES: dict[str, Callable[..., Any]] = {
    "broadcast": _broadcast,
    "concatenate": _concatenate,
    "convolution": _convolution,
    "dot": _dot,
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _dynamic_update_slice,
    "gather": _gather,
    "get-dimension-size": lambda step, x: Bounded(x.size(step.inst.attrs.dimensions[0]), {}),
    "map": elementwise,
    "pad": _pad,
    "reduce": _reduce,
    "reduce-window": _reduce_window,
    "reshape": _reshape,
    "reverse": _reverse,
    "scatter": _scatter,
    "slice": _slice,
    "sort": _sort,
    "topk": _topk,
    "transpose": _transpose,
}
# The opcodes and custom-call targets that change sizes, whatever their operands.
RESIZING_RULES: dict[str, Callable[..., Any]] = {
    "dynamic-reshape": _dynamic_reshape,
    "set-dimension-size": _set_dimension_size,
    "PadToStatic": _pad_to_static,
    "SliceToDynamic": _slice_to_dynamic,
}
