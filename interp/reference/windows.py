"""Reduce-window and select-and-scatter. Padding and the holes of a dilation take no part in either."""

import math

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.indexing import combine_at
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.movement import padded
from hlotool.interp.reference.numbers import conform
from hlotool.interp.reference.reducers import Accumulation, accumulations
from hlotool.interp.reference.scalar import ScalarFunction
from hlotool.interp.reference.taps import taps, window_padding
from hlotool.ir import attrs as a
from hlotool.ir.graph import Instruction
from hlotool.ir.values import PadDim, WindowDim


def _view(x: Array, slices: tuple[slice, ...]) -> Array:
    """Indexing a scalar with no slices would give a copy."""
    return x[slices] if slices else x


def _slide(accumulation: Accumulation, x: Array, dim: WindowDim, count: int) -> Array:
    """Reduce windows along the first dimension, in as many steps as the window's size has bits."""
    if dim.pad_low or dim.pad_high or dim.base_dilation > 1:
        x = padded(x, accumulation.identity, [window_padding(dim), *[PadDim(0, 0)] * (x.ndim - 1)])
    if dim.size == dim.stride > 8 and dim.window_dilation == 1:
        blocks = x[: count * dim.size].reshape(count, dim.size, math.prod(x.shape[1:]))
        return accumulation.reduce(blocks, (1,)).reshape(count, *x.shape[1:])
    # x[i] holds the reduction of the `run` elements from i on. A window is put together from runs of 1, 2, 4...
    result, covered, run = None, 0, 1
    while covered < dim.size:
        if (dim.size - covered) & run or dim.size <= 4:
            part = x[covered * dim.window_dilation :: dim.stride][:count]
            result, covered = part if result is None else accumulation.combine(result, part), covered + run
        if covered < dim.size > 4:
            x, run = accumulation.combine(x[: -run * dim.window_dilation], x[run * dim.window_dilation :]), run * 2
    assert result is not None
    return result


def _reduce_window_plainly(accumulation: Accumulation, window: tuple[WindowDim, ...], dims: tuple[int, ...]) -> Array:
    x = accumulation.values
    for axis, dim in enumerate(window):
        x = _slide(accumulation, x.swapaxes(0, axis), dim, dims[axis]).swapaxes(0, axis)
    return accumulation.finish(x)


def reduce_window(inst: Instruction[a.ReduceWindow], *operands: Array) -> list[Array]:
    window, count = inst.attrs.window, len(operands) // 2
    inputs, inits, shapes = operands[:count], operands[count:], list(inst.shape.leaves())
    dims = shapes[0].dims
    if shapes[0].size and (plain := accumulations(inst.attrs.to_apply, inputs, inits)):
        return [_reduce_window_plainly(accumulation, window, dims) for accumulation in plain]
    reducer, accumulators = ScalarFunction(inst.attrs.to_apply), inst.attrs.to_apply.root.shape.leaves()
    results = [np.full(dims, conform(init, shape)) for init, shape in zip(inits, accumulators, strict=True)]
    for tap in taps(window, inputs[0].shape, dims):
        combined = reducer(*(_view(x, tap.outputs) for x in results), *(_view(x, tap.inputs) for x in inputs))
        # A reducer may hand back its arguments, which are views of the results.
        for result, part in zip(results, [each.copy() for each in combined], strict=True):
            result[tap.outputs] = part
    return results


def select_and_scatter(inst: Instruction[a.SelectAndScatter], x: Array, source: Array, init: Array) -> list[Array]:
    keeps_first = ScalarFunction(inst.attrs.select)
    positions = np.arange(x.size).reshape(x.shape)
    selected, selected_at = np.zeros(source.shape, x.dtype), np.full(source.shape, -1)
    for tap in taps(inst.attrs.window, x.shape, source.shape):
        best, best_at, seen = _view(selected, tap.outputs), _view(selected_at, tap.outputs), _view(x, tap.inputs)
        replaced = (best_at < 0) | ~keeps_first(best, seen)[0]
        np.copyto(best, seen, where=replaced)
        np.copyto(best_at, _view(positions, tap.inputs), where=replaced)
    found = selected_at >= 0
    return combine_at(inst.attrs.scatter, [np.full(x.shape, init)], selected_at[found], [source[found]])


KERNELS: dict[str, Kernel] = {"reduce-window": reduce_window, "select-and-scatter": select_and_scatter}
