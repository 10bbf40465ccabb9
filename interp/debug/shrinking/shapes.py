"""Making every dimension of one size smaller, throughout a case."""

import math
from contextlib import suppress
from typing import Any

from hlotool.interp.base.values import Value, literal_value, one_array
from hlotool.interp.debug.shrinking.case import Case, Draft
from hlotool.interp.reference.numbers import widen
from hlotool.ir.cursor import result_shape
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.literal import Literal
from hlotool.ir.shape import Shape
from hlotool.ir.values import SliceDim


def dimension_sizes(module: Module) -> list[int]:
    """Those above 1, the largest first."""
    sizes = {size for inst in module.instructions() for leaf in inst.shape.leaves() for size in leaf.dims}
    return sorted((size for size in sizes if size > 1), reverse=True)


def resized(case: Case, old: int, new: int, from_end: bool = False) -> Case:
    """Arguments and constants keep their first elements, or their last. The result may be invalid."""
    draft = Draft(case)

    def cropped(value: Value) -> Value:
        if isinstance(value, tuple):
            return tuple(map(cropped, value))
        if value is None or old not in value.shape:
            return value
        kept = slice(old - new, None) if from_end else slice(new)
        return value[tuple(kept if size == old else slice(None) for size in value.shape)].copy()

    for inst in draft.module.instructions():
        draft.edit.change(inst, shape=_resized_shape(inst.shape, old, new))
        if inst.opcode == "constant" and inst.shape.is_array and old in inst.attrs.literal.shape.dims:
            literal = inst.attrs.literal
            values = (
                None if literal.is_elided else widen(one_array(cropped(literal_value(literal)))).reshape(-1).tolist()
            )
            draft.edit.change(inst, literal=Literal(inst.shape, values))
        draft.edit.change(inst, attrs=_resized_attrs(inst, old, new))
        draft.edit.change(inst, shape=_fitted_shape(inst))
    draft.columns = {parameter: list(map(cropped, column)) for parameter, column in draft.columns.items()}
    return draft.finish()


def _resized_shape(shape: Shape, old: int, new: int) -> Shape:
    if shape.elements:
        return shape.replace(elements=tuple(_resized_shape(each, old, new) for each in shape.elements))
    return shape.replace(dims=_resized_sizes(shape.dims, old, new))


def _resized_sizes(sizes: tuple[int, ...], old: int, new: int) -> tuple[int, ...]:
    return tuple(new if size == old else size for size in sizes)


def _resized_attrs(inst: Inst, old: int, new: int) -> Any:
    attrs = inst.attrs
    if inst.opcode == "slice":
        return attrs.replace(slice=tuple(map(_slice_within, attrs.slice, inst.operands[0].shape.dims, inst.shape.dims)))
    for name in ("dynamic_slice_sizes", "slice_sizes", "fft_length"):
        if inst.opcode in ("dynamic-slice", "gather", "fft") and hasattr(attrs, name):
            return attrs.replace(**{name: _resized_sizes(getattr(attrs, name), old, new)})
    return attrs


def _slice_within(dim: SliceDim, available: int, wanted: int) -> SliceDim:
    length = min((wanted - 1) * dim.stride + 1, dim.limit - dim.start, available) if wanted else 0
    start = min(dim.start, available - length)
    return SliceDim(start, start + length, dim.stride)


def _fitted_shape(inst: Inst) -> Shape:
    """The resized shape if it suits the operands, and otherwise the one that they give."""
    shape = inst.shape
    if inst.opcode in ("reshape", "bitcast") and shape.is_array and shape.size and shape.dims:
        wanted, largest = inst.operands[0].shape.size, shape.dims.index(max(shape.dims))
        others = math.prod(shape.dims) // shape.dims[largest]
        if wanted != shape.size and not wanted % others:
            return shape.replace(dims=(*shape.dims[:largest], wanted // others, *shape.dims[largest + 1 :]))
    with suppress(HloError):
        return result_shape(inst.op, inst.operands, inst.attrs, shape)
    with suppress(HloError):
        inferred = result_shape(inst.op, inst.operands, inst.attrs)
        return shape.replace(dims=inferred.dims) if shape.is_array and shape.rank == inferred.rank else inferred
    return shape
