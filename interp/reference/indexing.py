"""Gather and scatter."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hlotool.interp.base.values import Array, zeros
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.movement import along
from hlotool.interp.reference.numbers import as_indices, convert, unsigned_bits
from hlotool.interp.reference.reducers import UFUNCS
from hlotool.interp.reference.scalar import ScalarFunction
from hlotool.ir import attrs as a
from hlotool.ir.graph import Computation, Instruction
from hlotool.passes.analysis.reducers import Monoid, classify


def _starts(
    indices: Array, vector_dim: int, index_map: Sequence[int], batching: Sequence[tuple[int, int]], rank: int
) -> list[Array]:
    """For each dimension of the operand, where each window starts. The arrays have the shape of the batch."""
    vectors = as_indices(indices)
    columns = [vectors] if vector_dim == indices.ndim else list(np.moveaxis(vectors, vector_dim, 0))
    batch = indices.shape[:vector_dim] + indices.shape[vector_dim + 1 :]
    starts = [np.zeros((), np.int64)] * rank
    for axis, column in zip(index_map, columns, strict=True):
        starts[axis] = column
    for axis, index_axis in batching:
        position = index_axis - (index_axis > vector_dim)
        starts[axis] = along(np.arange(batch[position]), [position], len(batch))
    return [np.broadcast_to(start, batch) for start in starts]


def gather(inst: Instruction[a.Gather], x: Array, indices: Array) -> Any:
    attrs, dims = inst.attrs, inst.shape.dims
    if not inst.shape.size or not x.size:
        return zeros(inst.shape)
    if not x.ndim:
        return np.broadcast_to(x, dims)
    batching = list(zip(attrs.operand_batching_dims, attrs.start_indices_batching_dims, strict=True))
    starts = _starts(indices, attrs.index_vector_dim, attrs.start_index_map, batching, x.ndim)
    sizes = [max(size, 1) for size in attrs.slice_sizes]
    # A view of all windows. It has only the dimensions that matter, since twice the rank may be past NumPy's limit.
    moving = [axis for axis in (*attrs.start_index_map, *attrs.operand_batching_dims) if sizes[axis] < x.shape[axis]]
    wide = [axis for axis, size in enumerate(sizes) if size > 1]
    windows = as_strided(
        unsigned_bits(x) if x.itemsize < 4 else x,  # NumPy cannot make strided views of every ml_dtypes type
        [*(x.shape[axis] - sizes[axis] + 1 for axis in moving), *(sizes[axis] for axis in wide)],
        [x.strides[axis] for axis in (*moving, *wide)],
        writeable=False,
    )
    corners = tuple(np.clip(starts[axis].reshape(-1), 0, x.shape[axis] - sizes[axis]) for axis in moving)
    taken = windows[corners] if moving else np.broadcast_to(windows, (starts[0].size, *windows.shape))
    order = [*(axis for axis in range(len(dims)) if axis not in attrs.offset_dims), *attrs.offset_dims]
    return taken.view(x.dtype).reshape([dims[axis] for axis in order]).transpose(np.argsort(order))


def scatter(inst: Instruction[a.Scatter], *operands: Array) -> list[Array]:
    attrs, count = inst.attrs, len(operands) // 2
    targets, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    dims, update_dims = targets[0].shape, updates[0].shape
    if not updates[0].size:
        return list(targets)
    batching = list(zip(attrs.input_batching_dims, attrs.scatter_indices_batching_dims, strict=True))
    starts = _starts(indices, attrs.index_vector_dim, attrs.scatter_dims_to_operand_dims, batching, len(dims))
    scattered = [axis for axis in range(len(update_dims)) if axis not in attrs.update_window_dims]
    window_sizes = iter(update_dims[axis] for axis in attrs.update_window_dims)
    dropped = attrs.inserted_window_dims + attrs.input_batching_dims

    # An element's flat position is that of its window's corner plus its own within the window.
    batch = [update_dims[axis] for axis in scattered]
    corners, within, fits = np.zeros(batch, np.int64), np.zeros(1, np.int64), np.ones(batch, bool)
    for axis, (bound, start) in enumerate(zip(dims, starts, strict=True)):
        size = 1 if axis in dropped else next(window_sizes)
        fits &= (start >= 0) & (start + size <= bound)
        corners = corners * bound + start
        within = np.add.outer(within * bound, np.arange(size)).reshape(-1)
    positions = np.add.outer(np.ravel(corners)[fits.reshape(-1)], within).reshape(-1)
    windows = (update.transpose([*scattered, *attrs.update_window_dims]).reshape(fits.size, -1) for update in updates)
    values = [each[fits.reshape(-1)].reshape(-1) for each in windows]
    return combine_at(attrs.to_apply, targets, positions, values)


def combine_at(combiner: Computation, targets: Sequence[Array], positions: Array, values: list[Array]) -> list[Array]:
    """Combine each value into its flat position in copies of the targets, one after the other."""
    types = [parameter.shape.element_type for parameter in combiner.parameters]
    results = [np.array(convert(target, each), order="C") for target, each in zip(targets, types, strict=False)]
    flat = [result.reshape(-1) for result in results]
    values = list(map(convert, values, types[len(targets) :]))
    kind = classify(combiner)
    opcodes = kind.opcodes if isinstance(kind, Monoid) and not any(kind.roundings) else ()
    if combiner.root is combiner.parameters[-1]:
        flat[0][positions] = convert(values[0], types[0])  # where a position repeats, the last value stays
    elif opcodes and all(map(_numpy_agrees, opcodes, flat, values)):
        for opcode, target, value in zip(opcodes, flat, values, strict=True):
            UFUNCS[opcode].at(target, positions, value)
    else:
        combine = ScalarFunction(combiner)
        for chosen in _rounds(positions):
            at = positions[chosen]
            combined = combine(*(target[at] for target in flat), *(value[chosen] for value in values))
            for target, part in zip(flat, combined, strict=True):
                target[at] = part
    return results


def _numpy_agrees(opcode: str, target: Array, values: Array) -> bool:
    if target.dtype != values.dtype or (target.dtype.kind == "V" and opcode not in ("add", "multiply")):
        return False
    if opcode in ("maximum", "minimum") and target.dtype.kind == "f":
        return not any((np.signbit(x) & (x == 0)).any() for x in (target, values))
    return True


def _rounds(positions: Array) -> list[Array]:
    """The updates that are first at their position, then those that are second, and so on."""
    order = np.argsort(positions, kind="stable")
    ordered = positions[order]
    turn = np.arange(len(ordered)) - np.searchsorted(ordered, ordered)
    return np.split(order[np.argsort(turn, kind="stable")], np.cumsum(np.bincount(turn))[:-1])


KERNELS: dict[str, Kernel] = {"gather": gather, "scatter": scatter}
