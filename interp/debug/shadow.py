"""The shadow of a run: the same module on the same inputs, with every float widened to f64."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, Value, element_type_of, literal_value, one_array
from hlotool.interp.reference.numbers import doubles
from hlotool.interp.runtime.job import Job
from hlotool.ir.cursor import Cursor
from hlotool.ir.graph import Inst, Module
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.passes.placing.placement import Placement
from hlotool.passes.transform.library.own import own_function

_LEAST_SECONDS, _SLOWDOWN = 60, 200
_ON_ENCODINGS = ("bitcast-convert", "rng-bit-generator", "stochastic-convert")


def shadow_of(job: Job) -> Job:
    """The job in f64, for the reference engine. Instructions keep their names, and constants their rounded values."""
    return job._replace(
        placement=_wide_placement(job.placement),
        arguments=[[wide_value(each) for each in own] for own in job.arguments],
        infeeds=[[wide_value(np.asarray(each) if np.isscalar(each) else each) for each in own] for own in job.infeeds],
    )


def with_time_limit(job: Job, seconds_taken: float) -> Job:
    """For a job that took so long by itself. A loop that ends when a sum stops growing may never end in f64."""
    return job._replace(timeout=job.timeout or _LEAST_SECONDS + _SLOWDOWN * seconds_taken)


def is_inexact(array: Array) -> bool:
    return element_type_of(array.dtype).kind in ("float", "complex")


def coarsest_float(placement: Placement) -> ElementType:
    """The float type with the fewest digits that the module computes in. Without any, f64."""
    types = {leaf.element_type.component for shape in set(_shapes(placement)) for leaf in shape.leaves()}
    floats = [each for each in types if each.is_float]
    return min(floats, key=lambda each: (each.format.mantissa_bits, each.text), default=ElementType.F64)


def _shapes(placement: Placement) -> Iterator[Shape]:
    for each in (placement, *(region.placement for region in placement.regions)):
        yield from (inst.shape for inst in each.module.instructions())


def _wide_placement(placement: Placement) -> Placement:
    regions = [each._replace(placement=_wide_placement(each.placement)) for each in placement.regions]
    return placement._replace(module=_wide_module(placement.module), regions=regions)


def _wide_module(module: Module) -> Module:
    edit = Rewriter(module, checked=False)
    pinned = {inst: [each.shape for each in inst.operands] for inst in edit.instructions() if _needs_its_types(inst)}
    for inst in edit.instructions():
        if inst not in pinned:
            edit.change(inst, shape=_wide_shape(inst.shape), **_wide_attributes(inst))
    for inst, shapes in pinned.items():
        cursor = edit.at(inst)
        edit.change(inst, operands=[_converted(cursor, *pair) for pair in zip(inst.operands, shapes, strict=True)])
        edit.redirect(inst, _converted(cursor, inst, _wide_shape(inst.shape)))
    return edit.finish(prune=False)


def _needs_its_types(inst: Inst) -> bool:
    """Whether it means something else in another type. It stays as it is, between conversions."""
    if inst.opcode == "bitcast":
        return inst.shape.element_type is not inst.operands[0].shape.element_type
    return inst.opcode in _ON_ENCODINGS or (inst.opcode == "custom-call" and bool(own_function(inst)))


def _wide_attributes(inst: Inst) -> dict[str, Any]:
    if inst.opcode == "constant":
        return {"literal": _wide_literal(inst.attrs.literal)}
    if inst.opcode == "reduce-precision":
        return {"opcode": "copy"}
    return {"algorithm": None} if Trait.PRODUCT in inst.op.traits else {}


def _converted(cursor: Cursor, value: Inst, shape: Shape) -> Inst:
    if value.shape == shape:
        return value
    leaves = (
        leaf if leaf.shape == wanted else cursor.add("convert", [leaf], shape=wanted)
        for leaf, wanted in zip(cursor.leaves(value), shape.leaves(), strict=True)
    )
    return cursor.nest(shape, leaves)


def _wide_shape(shape: Shape) -> Shape:
    if shape.elements:
        return shape.replace(elements=tuple(map(_wide_shape, shape.elements)))
    if shape.element_type.is_float:
        return shape.with_type(ElementType.F64)
    return shape.with_type(ElementType.C128) if shape.element_type.is_complex else shape


def _wide_literal(literal: Literal) -> Literal:
    shape = _wide_shape(literal.shape)
    if literal.shape.is_tuple:
        return Literal(shape, (), tuple(map(_wide_literal, literal.elements)))
    if shape == literal.shape or literal.is_elided:
        return literal
    return Literal(shape, doubles(one_array(literal_value(literal))).reshape(-1).tolist())


def wide_value(value: Any) -> Value:
    if isinstance(value, tuple):
        return tuple(map(wide_value, value))
    return doubles(value) if isinstance(value, np.ndarray) and is_inexact(value) else value
