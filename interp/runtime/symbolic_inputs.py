"""Symbolic sizes taken from the files and literals that `run --input` is given."""

import os
import re
from collections.abc import Sequence
from typing import Any

from hlotool.interp.base import array_files
from hlotool.interp.base.arguments import parameter_name
from hlotool.interp.runtime.inputs import supplied_arrays
from hlotool.interp.runtime.symbolic import refined_for, sized
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import Shape, is_unbounded, tuple_shape

_INNERMOST_PAIR = re.compile(r"\([^()]*\)")


def refined_for_inputs(module: Module, given: Sequence[str]) -> Module:
    """Refine for the files and literals that `make_arguments` takes as inputs."""
    parameters = [each for each in module.entry.parameters if any(leaf.is_array for leaf in each.shape.leaves())]
    typed = [_with_shape(text, each.shape) for text, each in zip(given, parameters, strict=False)]
    supplied = supplied_arrays(module, [*typed, *given[len(typed) :]])
    signature = []
    for parameter in module.entry.parameters:
        if is_unbounded(parameter.shape) and parameter not in supplied:
            message = f"{parameter_name(parameter)} is {parameter.shape}, and only an input can give it its sizes"
            raise UnsupportedError(message, parameter.span, "unsupported-shape", remedies=(("input", "FILE"),))
        signature.append(_sized_by_leaves(parameter, parameter.shape, iter(supplied.get(parameter, ()))))
    return refined_for(module, tuple(signature))


def _with_shape(text: str, shape: Shape) -> str:
    """A literal such as `{{1, 2}}` may leave out its shape, which its braces then tell."""
    if not (shape.is_array and is_unbounded(shape) and text.lstrip().startswith("{")) or os.path.exists(text):
        return text
    commas, depth = [0] * shape.rank, 0
    opened = [0] * shape.rank
    for character in _INNERMOST_PAIR.sub("0", text):
        depth += (character == "{") - (character == "}")
        if 1 <= depth <= shape.rank:
            opened[depth - 1] += character == "{"
            commas[depth - 1] += character == "," and opened[depth - 1] == 1
    sizes = [count + 1 for count in commas]
    if re.search(r"\{\s*\}", text):
        sizes[-1] = 0
    return f"{Shape(shape.element_type, tuple(sizes))} {text}"


def _sized_by_leaves(parameter: Inst, shape: Shape, arrays: Any) -> Shape:
    if shape.is_tuple:
        return tuple_shape(_sized_by_leaves(parameter, each, arrays) for each in shape.elements)
    array = next(arrays, None) if shape.is_array else None
    if array is None or not is_unbounded(shape):
        return shape
    dims = array_files.typed(array, shape.element_type).shape
    has_device_axis = len(dims) == shape.rank + 1
    return sized(parameter, shape, Shape(shape.element_type, dims[1:] if has_device_axis else dims))
