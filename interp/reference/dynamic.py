"""Bounded dynamic shapes. An array has its run-time size, and each op runs as if that had been declared."""

import math
from collections.abc import Callable, Sequence

from hlotool.interp.base.values import Array, Value
from hlotool.interp.reference.kernels import bind
from hlotool.interp.reference.numbers import conform
from hlotool.interp.reference.state import resized
from hlotool.ir import attrs as a
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.infer.base import ShapeError
from hlotool.ir.infer.reductions import window_dims
from hlotool.ir.op import Trait
from hlotool.ir.shape import Shape
from hlotool.ir.values import PadDim
from hlotool.passes.transform.bounds.reshapes import runs_of

# These take arrays of any size as they are.
_INDIFFERENT = {
    "add-dependency", "after-all", "async-done", "async-update", "copy", "copy-done", "copy-start", "custom-call",
    "domain", "dynamic-reshape", "get-dimension-size", "get-tuple-element", "opt-barrier", "outfeed",
    "set-dimension-size", "tuple",
}  # fmt: skip

Axis = tuple[int, int]  # an operand's number, and one of its dimensions


def bind_dynamic(inst: Inst) -> Callable[..., Value]:
    """Like `bind`, for operands that may be smaller than their bounds."""
    at_bounds = bind(inst)
    if inst.opcode in _INDIFFERENT or not all(operand.shape.is_array for operand in inst.operands):
        return at_bounds

    def run(*operands: Array) -> Value:
        if all(x.shape == operand.shape.dims for x, operand in zip(operands, inst.operands, strict=True)):
            return at_bounds(*operands)
        arrays = _agreeing(inst, operands)
        if inst.opcode == "scatter" and not _windows_fit(inst, arrays):
            return conform(arrays[: len(arrays) // 2], inst.shape)
        return bind(_at_sizes(inst, arrays))(*arrays)

    return run


def _window_axes(inst: Instruction[a.Scatter]) -> list[tuple[int, int]]:
    """Each dimension of the targets that the windows lie along, with that of the updates."""
    dropped = inst.attrs.inserted_window_dims + inst.attrs.input_batching_dims
    kept = [axis for axis in range(inst.operands[0].shape.rank) if axis not in dropped]
    return list(zip(kept, inst.attrs.update_window_dims, strict=True))


def _windows_fit(inst: Instruction[a.Scatter], arrays: Sequence[Array]) -> bool:
    """A window that is partly out of bounds is dropped whole, and so all are if the targets have become smaller."""
    target, update = arrays[0], arrays[-1]
    return target.size > 0 and all(update.shape[y] <= target.shape[x] for x, y in _window_axes(inst))


def _scatter_ties(inst: Instruction[a.Scatter]) -> list[list[Axis]]:
    attrs, shapes = inst.attrs, [operand.shape for operand in inst.operands]
    indices = len(shapes) // 2
    targets, updates = range(indices), range(indices + 1, len(shapes))
    batch = [axis for axis in range(shapes[indices].rank) if axis != attrs.index_vector_dim]
    scattered = [axis for axis in range(shapes[-1].rank) if axis not in attrs.update_window_dims]
    batching = dict(zip(attrs.scatter_indices_batching_dims, attrs.input_batching_dims, strict=True))
    ties = [[(number, axis) for number in targets] for axis in range(shapes[0].rank)]
    ties += [[(number, axis) for number in updates] for axis in range(shapes[-1].rank)]
    for x, y in zip(batch, scattered, strict=True):
        in_targets = [(number, batching[x]) for number in targets] if x in batching else []
        ties.append([(indices, x), *((number, y) for number in updates), *in_targets])
    return ties


def _tied_axes(inst: Inst) -> list[list[Axis]]:
    """The groups of dimensions that must have one size."""
    opcode, attrs, ranks = inst.opcode, inst.attrs, [operand.shape.rank for operand in inst.operands]
    if Trait.ELEMENTWISE in inst.op.traits or opcode in ("map", "sort", "reduce", "reduce-window", "concatenate"):
        joined = attrs.dimensions if opcode == "concatenate" else ()
        arrays = [number for number, rank in enumerate(ranks) if rank]
        return [[(number, axis) for number in arrays] for axis in range(max(ranks)) if axis not in joined]
    if opcode in ("dot", "ragged-dot"):
        left, right = (
            attrs.lhs_batch_dims + attrs.lhs_contracting_dims,
            attrs.rhs_batch_dims + attrs.rhs_contracting_dims,
        )
        return [[(0, x), (1, y)] for x, y in zip(left, right, strict=True)]
    if opcode == "convolution" and attrs.feature_group_count == 1:
        return [[(0, attrs.dim_labels.input_feature), (1, attrs.dim_labels.kernel_input_feature)]]
    if opcode == "gather":
        batching = zip(attrs.operand_batching_dims, attrs.start_indices_batching_dims, strict=True)
        return [[(0, x), (1, y)] for x, y in batching]
    if opcode == "scatter":
        return _scatter_ties(inst)
    if opcode == "cholesky":
        return [[(0, -2), (0, -1)]]
    if opcode == "triangular-solve":
        batch = [[(0, axis), (1, axis)] for axis in range(ranks[0] - 2)]
        return [*batch, [(0, -2), (0, -1), (1, -2 if attrs.left_side else -1)]]
    if isinstance(attrs, a.BatchNorm):
        whole = [0, 4] if opcode == "batch-norm-grad" else [0]
        features = [(number, attrs.feature_index if number in whole else 0) for number in range(len(ranks))]
        return [features, *([(number, axis) for number in whole] for axis in range(ranks[0]))]
    return []


def _agreeing(inst: Inst, operands: Sequence[Array]) -> list[Array]:
    """A static operand beside a dynamic one, such as a broadcast constant, is cut down to its size."""
    dims, bounds = [list(x.shape) for x in operands], inst.operands[0].shape.dims
    for group in _tied_axes(inst):
        size = min(dims[number][axis] for number, axis in group)
        for number, axis in group:
            dims[number][axis] = size
    if inst.opcode == "dynamic-update-slice":
        dims[1] = list(map(min, dims[0], dims[1]))
    elif inst.opcode in ("dynamic-slice", "gather"):
        # A slice of a fixed size keeps it, and finds zeros beyond the end.
        wanted = inst.attrs.slice_sizes if inst.opcode == "gather" else inst.attrs.dynamic_slice_sizes
        sizes = _taken(wanted, bounds, dims[0])
        batching = getattr(inst.attrs, "operand_batching_dims", ())
        dims[0] = [now if axis in batching else max(now, sizes[axis]) for axis, now in enumerate(dims[0])]
    elif inst.opcode == "slice":
        # One element of a dynamic dimension is static, and beyond the end it is zero.
        ends = zip(dims[0], inst.attrs.slice, inst.shape.dims, strict=True)
        dims[0] = [max(now, cut.start + 1) if size == 1 else now for now, cut, size in ends]
    elif inst.opcode == "scatter":
        for x, y in _window_axes(inst):
            if inst.operands[-1].shape.dims[y] == bounds[x]:  # a window of a whole dimension follows its size
                for update in dims[len(dims) // 2 + 1 :]:
                    update[y] = min(update[y], dims[0][x])
    elif inst.opcode == "select-and-scatter":
        dims[1] = window_dims(dims[0], inst.attrs.window)
    return [resized(x, sizes) for x, sizes in zip(operands, dims, strict=True)]


def _cropped_at_most(edge: PadDim, size: int) -> PadDim:
    """Negative padding cannot take away more than there is."""
    spread = size + max(size - 1, 0) * edge.interior
    return edge.replace(high=max(edge.high, -spread - edge.low))


def _fft_length(inst: Instruction[a.Fft], actual: tuple[int, ...]) -> tuple[int, ...]:
    declared = inst.attrs.fft_length
    *outer, last = actual[-len(declared) :]
    if inst.attrs.fft_type == "IRFFT":  # the operand holds half of a spectrum, whose length stays odd or even
        last = max(2 * (last - 1) + declared[-1] % 2, 0)
    return (*outer, last)


def _taken(wanted: Sequence[int], declared: Sequence[int], actual: Sequence[int]) -> tuple[int, ...]:
    """A slice of a whole dimension follows its size at run time, unless it is of one element."""
    return tuple(now if size == bound != 1 else size for size, bound, now in zip(wanted, declared, actual, strict=True))


def _at_sizes(inst: Inst, arrays: Sequence[Array]) -> Inst:
    attrs, declared, bounds, actual = inst.attrs, inst.shape, inst.operands[0].shape.dims, arrays[0].shape
    if inst.opcode == "broadcast":
        sizes = dict(zip(attrs.dimensions, actual, strict=True))
        declared = Shape(declared.element_type, tuple(sizes.get(axis, size) for axis, size in enumerate(declared.dims)))
    elif inst.opcode in ("reshape", "bitcast"):
        declared = declared.replace(dims=_reshaped(inst, actual), dynamic=frozenset())
    elif inst.opcode == "slice":
        cuts = zip(attrs.slice, actual, strict=True)
        attrs = attrs.replace(slice=tuple(c.replace(start=min(c.start, n), limit=min(c.limit, n)) for c, n in cuts))
    elif inst.opcode == "dynamic-slice":
        attrs = attrs.replace(dynamic_slice_sizes=_taken(attrs.dynamic_slice_sizes, bounds, actual))
    elif inst.opcode == "gather":
        attrs = attrs.replace(slice_sizes=tuple(map(min, _taken(attrs.slice_sizes, bounds, actual), actual)))
    elif inst.opcode == "topk":
        attrs = attrs.replace(k=min(attrs.k, actual[-1]))
    elif inst.opcode == "fft":
        attrs = attrs.replace(fft_length=_fft_length(inst, actual))
    elif inst.opcode == "pad":
        attrs = attrs.replace(padding=tuple(map(_cropped_at_most, attrs.padding, actual)))
    operands = [
        operand.derive(operand.name, operand.op, operand.shape.replace(dims=x.shape, dynamic=frozenset()), (), None)
        for operand, x in zip(inst.operands, arrays, strict=True)
    ]
    try:
        inferred = inst.op.infer([operand.shape for operand in operands], attrs, declared)
    except ShapeError as error:
        raise HloError(f"at the sizes that %{inst.name} has at run time, {error}", inst.span, "dynamic-size") from None
    shape = declared.replace(dims=inferred.dims, dynamic=frozenset()) if declared.is_array else inferred
    return inst.derive(inst.name, inst.op, shape, operands, attrs)


def _reshaped(inst: Inst, actual: tuple[int, ...]) -> tuple[int, ...]:
    """Within each run of dimensions that the reshape splits or merges, one result dimension takes up the slack."""
    bounds, dims = inst.operands[0].shape.dims, list(inst.shape.dims)
    for run in runs_of(inst):
        if any(actual[axis] != bounds[axis] for axis in run.old):
            others = math.prod(dims[axis] for axis in run.new if axis != run.slack)
            dims[run.slack] = math.prod(actual[axis] for axis in run.old) // max(others, 1)
    return tuple(dims)
