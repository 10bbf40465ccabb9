"""Ops that move elements without changing them. Nearly all become a view or an update."""

from collections.abc import Sequence

from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.context import Context, NotCompiled, Rule
from hlotool.interp.codegen.nodes import Axis, Dims, Node, Update, along
from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.types import ElementType


def reinterpret(b: LoweringBuilder, x: Node, type: ElementType, dims: Dims) -> Node:
    """The same bits as another type."""
    if x.type is type:
        return b.reshape(x, dims)
    if x.type.is_pred or type.is_pred or (x.type.bits != type.bits and min(x.type.bits, type.bits) < 8):
        raise NotCompiled
    # A register holds the value of a narrow float and not the payload of its NaN, so those go through memory.
    lossless = all(
        each.is_integer or each in (ElementType.BF16, ElementType.F32, ElementType.F64) for each in (x.type, type)
    )
    if lossless and x.type.bits == type.bits:
        return b.reshape(b.elementwise("bitcast-convert", x, type=type), dims)
    return b.node("reinterpret", type, dims, [x])


def _bitcast(low: Context, inst: Inst, x: Node) -> Node:
    old, new = inst.operands[0].shape, inst.shape
    is_tiled = any(each.layout and each.layout.tiles for each in (old, new))
    if not new.is_array or old.byte_size != new.byte_size or is_tiled:
        raise NotCompiled
    order = new.minor_to_major[::-1]
    in_memory = low.b.transpose(x, old.minor_to_major[::-1])
    recut = reinterpret(low.b, in_memory, new.element_type, tuple(new.dims[axis] for axis in order))
    return low.b.broadcast(recut, new.dims, order)


def _iota(low: Context, inst: Instruction[a.Iota]) -> Node:
    return low.b.iota(inst.shape.element_type, inst.shape.dims, inst.attrs.iota_dimension)


def _device_number(low: Context, inst: Inst) -> Node:
    return low.b.node(inst.opcode, ElementType.U32, ())


def _reverse(low: Context, inst: Instruction[a.Dimensions], x: Node) -> Node:
    flipped = inst.attrs.dimensions
    return low.b.view(
        x, x.dims, (along(at, size - 1, -1) if at in flipped else along(at) for at, size in enumerate(x.dims))
    )


def _slice(low: Context, inst: Instruction[a.Slice], x: Node) -> Node:
    return low.b.view(x, inst.shape.dims, (along(at, cut.start, cut.stride) for at, cut in enumerate(inst.attrs.slice)))


def _shuffle(low: Context, inst: Instruction[a.Shuffle], x: Node) -> Node:
    def part(axis: int, start: int, size: int) -> Node:
        dims = (*x.dims[:axis], size, *x.dims[axis + 1 :])
        return low.b.view(x, dims, (along(at, start if at == axis else 0) for at in range(len(dims))))

    for axis, shift in zip(inst.attrs.dimensions, inst.attrs.shifts, strict=True):
        if cut := shift % x.dims[axis]:
            x = low.b.concatenate([part(axis, cut, x.dims[axis] - cut), part(axis, 0, cut)], axis)
    return x


def _pad(low: Context, inst: Instruction[a.Pad], *operands: Node) -> Node:
    x, value = (low.b.convert(each, inst.shape.element_type) for each in operands)
    return low.b.pad(x, value, inst.attrs.padding)


def _concatenate(low: Context, inst: Instruction[a.Dimensions], *parts: Node) -> Node:
    return low.b.concatenate([low.b.convert(part, inst.shape.element_type) for part in parts], inst.attrs.dimensions[0])


def _window_at(
    b: LoweringBuilder, whole: Dims, window: Dims, starts: Sequence[Node]
) -> tuple[tuple[Axis, ...], list[Node]]:
    """The axes and run-time indices of a dynamic slice or update."""
    if len(starts) == 1 and starts[0].dims:
        starts = [b.view(starts[0], (), [Axis(at)]) for at in range(len(whole))]
    axes, indices = list[Axis](), list[Node]()
    for at, (size, extent, start) in enumerate(zip(whole, window, starts, strict=True)):
        axes.append(along(at) if size == extent else Axis(0, ((at, 1),), len(indices), size - extent))
        indices += [b.splat(start, window)] * (size != extent)
    return tuple(axes), indices


def _dynamic_slice(low: Context, inst: Inst, x: Node, *starts: Node) -> Node:
    return low.b.view(x, inst.shape.dims, *_window_at(low.b, x.dims, inst.shape.dims, starts))


def _dynamic_update_slice(low: Context, inst: Inst, x: Node, update: Node, *starts: Node) -> list[Node]:
    update = low.b.convert(update, x.type)
    axes, indices = _window_at(low.b, x.dims, update.dims, starts)
    return low.b.update([x], [update], indices, Update(axes)) if indices else [update]


def _indexed_axes(
    b: LoweringBuilder,
    array: Dims,
    indices: Node,
    vector_axis: int,
    windows: Dims,
    window_dims: Sequence[int],
    collapsed: Sequence[int],
    index_map: Sequence[int],
    batching: dict[int, int],
) -> tuple[tuple[Axis, ...], list[Node]]:
    """Where in `array` each element of gather's result, or of scatter's updates, lies. Their size is `windows`."""
    batch_dims = iter(at for at in range(len(windows)) if at not in window_dims)
    place = {at: next(batch_dims) for at in range(len(indices.dims)) if at != vector_axis}
    starts = [
        b.view(indices, windows, (along(place[at]) if at in place else Axis(part) for at in range(len(indices.dims))))
        for part in range(len(index_map))
    ]
    axes, remaining = [], iter(window_dims)
    for at, size in enumerate(array):
        if at in batching:
            axes.append(along(place[batching[at]]))
            continue
        axis = Axis() if at in collapsed else along(next(remaining))
        extent = windows[axis.steps[0][0]] if axis.steps else 1
        axes.append(axis._replace(dynamic=index_map.index(at), limit=size - extent) if at in index_map else axis)
    return tuple(axes), starts


def _gather(low: Context, inst: Instruction[a.Gather], x: Node, indices: Node) -> Node:
    attrs, dims = inst.attrs, inst.shape.dims
    batching = dict(zip(attrs.operand_batching_dims, attrs.start_indices_batching_dims, strict=True))
    mismatched = any(x.dims[at] != indices.dims[of] for at, of in batching.items())
    if mismatched or batching.keys() & set(attrs.start_index_map) or 0 in attrs.slice_sizes:
        raise NotCompiled
    axes, starts = _indexed_axes(
        low.b, x.dims, indices, attrs.index_vector_dim, dims,
        attrs.offset_dims, attrs.collapsed_slice_dims, attrs.start_index_map, batching,
    )  # fmt: skip
    return low.b.view(x, dims, axes, starts)


def _scatter(low: Context, inst: Instruction[a.Scatter], *operands: Node) -> list[Node]:
    b, attrs, count = low.b, inst.attrs, len(operands) // 2
    indices, dims = operands[count], operands[-1].dims
    batching = dict(zip(attrs.input_batching_dims, attrs.scatter_indices_batching_dims, strict=True))
    mismatched = any(operands[0].dims[at] != indices.dims[of] for at, of in batching.items())
    if mismatched or batching.keys() & set(attrs.scatter_dims_to_operand_dims):
        raise NotCompiled
    function, types = low.scalar_function(attrs.to_apply), attrs.to_apply.signature.parameters
    typed = [
        b.convert(each, shape.element_type)
        for each, shape in zip(operands[:count] + operands[count + 1 :], types, strict=True)
    ]
    axes, starts = _indexed_axes(
        b, operands[0].dims, indices, attrs.index_vector_dim, dims,
        attrs.update_window_dims, attrs.inserted_window_dims, attrs.scatter_dims_to_operand_dims, batching,
    )  # fmt: skip
    apart = {at for axis in axes for at, _ in axis.steps}
    ordered = tuple(at for at, size in enumerate(dims) if at not in apart and size > 1)
    function = tuple(b.convert(result, base.type) for result, base in zip(function, typed, strict=False))
    replaces = function == tuple(b.argument(count + at, base.type) for at, base in enumerate(typed[:count]))
    return b.update(typed[:count], typed[count:], starts, Update(axes, None if replaces else function, True, ordered))


RULES: dict[str, Rule] = {
    "bitcast": _bitcast,
    "broadcast": lambda low, inst, x: low.b.broadcast(x, inst.shape.dims, inst.attrs.dimensions),
    "concatenate": _concatenate,
    "dynamic-slice": _dynamic_slice,
    "dynamic-update-slice": _dynamic_update_slice,
    "gather": _gather,
    "get-dimension-size": lambda low, inst, x: low.b.number(x.dims[inst.attrs.dimensions[0]], ElementType.S32),
    "iota": _iota,
    "pad": _pad,
    "partition-id": _device_number,
    "replica-id": _device_number,
    "reshape": lambda low, inst, x: low.b.reshape(x, inst.shape.dims),
    "reverse": _reverse,
    "scatter": _scatter,
    "shuffle": _shuffle,
    "slice": _slice,
    "transpose": lambda low, inst, x: low.b.transpose(x, inst.attrs.dimensions),
}
