"""Annotations, top-k, and the other custom-calls that are no matrix factorisations."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, Value, zeros
from hlotool.interp.reference.elementwise import erf
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.numbers import doubles
from hlotool.interp.reference.sorting import sorted_along, top_k
from hlotool.interp.reference.state import checked_size, resized
from hlotool.ir.graph import Inst
from hlotool.passes.transform.library.config import config_entries
from hlotool.passes.transform.library.markers import ANNOTATIONS, WITHOUT_VALUE


def annotation(inst: Inst, *operands: Value) -> Value:
    """For dynamic shapes and buffers. Other annotations are copies by the time that an engine sees them."""
    return operands[0] if len(operands) == 1 and inst.operands[0].shape.is_tuple == inst.shape.is_tuple else operands


def nothing(inst: Inst, *operands: Value) -> Value:
    return zeros(inst.shape)


def exact_top_k(inst: Inst, x: Array) -> Any:
    """As the op `topk`."""
    return top_k(x, inst.shape.elements[0].dims[-1])


def approx_top_k(inst: Inst, *operands: Array) -> list[Array]:
    """The largest or least elements, exactly.

    The exact answer meets any recall target. The operands are the arrays and then their initial values.
    """
    arrays, dims = operands[: len(operands) // 2], next(inst.shape.leaves()).dims
    shrunk = [axis for axis, size in enumerate(dims) if size != arrays[0].shape[axis]]
    axis = shrunk[0] if shrunk else config_entries(inst.common.backend_config).get("reduction_dim", -1)
    return [resized(x, dims) for x in sorted_along(inst.called[0], arrays, axis)]


def pad_to_static(inst: Inst, x: Array) -> Any:
    """A dynamic array padded with zeros to its bounds, and its sizes."""
    return resized(x, inst.shape.elements[0].dims), *map(np.int32, x.shape)


def slice_to_dynamic(inst: Inst, x: Array, *sizes: Array) -> Array:
    """A dynamic array, from a padded one and its sizes."""
    return resized(x, [checked_size(inst, size, bound) for size, bound in zip(sizes, inst.shape.dims, strict=True)])


def threefry(inst: Inst, first_key: Array, second_key: Array, x: Array, y: Array) -> Any:
    """JAX's ThreeFry block function."""
    from hlotool.interp.reference.random import threefry2x32

    return threefry2x32((first_key, second_key), x, y)


def function_of_doubles(function: Callable[[Array], Any], inst: Inst, x: Array) -> Any:
    """As the op of that name."""
    return function(doubles(x))


def _named(targets: Iterable[str], kernel: Kernel) -> dict[str, Kernel]:
    return dict.fromkeys(targets, kernel)


TARGETS: dict[str, Kernel] = {
    **_named(ANNOTATIONS, annotation),
    **_named(WITHOUT_VALUE, nothing),
    **_named(("ApproxTopK", "PartialReduce"), approx_top_k),
    **_named(("TopK", "mhlo.topk"), exact_top_k),
    **_named(("cu_threefry2x32", "cu_threefry2x32_ffi", "hip_threefry2x32", "hip_threefry2x32_ffi"), threefry),
    "oneapi_threefry2x32_ffi": threefry,
    "PadToStatic": pad_to_static,
    "SliceToDynamic": slice_to_dynamic,
    "mhlo.erf": partial(function_of_doubles, erf),
    "mhlo.tan": partial(function_of_doubles, np.tan),
}
