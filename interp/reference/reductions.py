"""Reduce and map."""

import math
from collections.abc import Sequence

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.kernels import Kernel, current_device
from hlotool.interp.reference.movement import stretch
from hlotool.interp.reference.reducers import Accumulation, accumulations
from hlotool.interp.reference.scalar import ScalarFunction
from hlotool.ir import attrs as a
from hlotool.ir.graph import Computation, Instruction
from hlotool.passes.analysis.reducers import ArgExtremum, Monoid, classify

_LONGEST_NEEDLESS_FOLD = 16  # past this, an associative reducer is applied to neighbours first


def _rows(x: Array, axes: Sequence[int]) -> Array:
    """A row for each result, of the elements to reduce in row-major order."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    dims = [math.prod(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)]
    return x.transpose([*kept, *sorted(axes)]).reshape(dims)


def _reduce_plainly(accumulation: Accumulation, axes: tuple[int, ...]) -> Array:
    x = accumulation.values
    if accumulation.opcode == "add" and x.dtype in (np.float64, np.complex128):
        # There is no wider type to sum in, and NumPy sums pairwise only along a contiguous last dimension.
        x, axes = np.ascontiguousarray(_rows(x, axes)), (-1,)
    return accumulation.finish(accumulation.reduce(x, axes))


def _halved(reducer: ScalarFunction, rows: Sequence[Array]) -> list[Array]:
    """Combine neighbours, which keeps the order of the elements."""
    even = rows[0].shape[-1] // 2 * 2
    pairs = reducer(*(row[..., 0:even:2] for row in rows), *(row[..., 1:even:2] for row in rows))
    if even == rows[0].shape[-1]:
        return pairs
    return [np.concatenate([x, row[..., even:].astype(x.dtype)], -1) for x, row in zip(pairs, rows, strict=True)]


def _is_associative(computation: Computation, inputs: Sequence[Array]) -> bool:
    kind = classify(computation)
    if isinstance(kind, ArgExtremum):
        return not (kind.unless_nan and np.isnan(inputs[kind.key]).any())
    return isinstance(kind, Monoid)


def reduce(inst: Instruction[a.Reduce], *operands: Array) -> list[Array]:
    computation, axes, count = inst.attrs.to_apply, inst.attrs.dimensions, len(operands) // 2
    inputs, inits = operands[:count], operands[count:]
    dims = [size for axis, size in enumerate(inputs[0].shape) if axis not in axes]
    if plain := accumulations(computation, inputs, inits):
        return [_reduce_plainly(accumulation, axes).reshape(dims) for accumulation in plain]
    reducer, rows = ScalarFunction(computation), [_rows(x, axes) for x in inputs]
    if rows[0].shape[-1] > _LONGEST_NEEDLESS_FOLD and _is_associative(computation, inputs):
        while rows[0].shape[-1] > 1:
            rows = _halved(reducer, rows)
    accumulators = [stretch(init, rows[0].shape[:-1]) for init in inits]
    device = current_device.get(None)
    for at in range(rows[0].shape[-1]):
        if device:
            device.host.check_deadline(inst)
        accumulators = reducer(*accumulators, *(row[..., at] for row in rows))
    return [each.reshape(dims) for each in accumulators]


KERNELS: dict[str, Kernel] = {
    "map": lambda inst, *operands: ScalarFunction(inst.attrs.to_apply)(*operands),
    "reduce": reduce,
}
