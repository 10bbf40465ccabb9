"""A shadow in which every op is off by about as much as its own type may round it, at random.

A few runs of it show how far any legal way to round a module can take each element of its results.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, Value, dtype_of, element_type_of
from hlotool.interp.debug.shadow import is_inexact, shadow_of
from hlotool.interp.debug.watch import PLUMBING, name_of
from hlotool.interp.runtime.job import Job
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.types import ElementType
from hlotool.passes.placing.placement import Placement
from hlotool.passes.simplify.sweep import open_computations
from hlotool.passes.transform.library.own import Function, bind_calls, own_function

_NEVER_ROUNDED = PLUMBING | {"abs", "ceil", "clamp", "complex", "constant", "copy", "floor", "imag", "iota", "maximum"}
_NEVER_ROUNDED |= {"minimum", "negate", "real", "round-nearest-afz", "round-nearest-even", "select", "sign", "sort"}
_NEVER_ROUNDED |= {"bitcast-convert", "rng", "topk"}
_SOLVERS = ("cholesky", "custom-call", "fft", "triangular-solve")
_SHORT = ElementType.BF16  # what it holds, such as ones, masks and small counts, adds up without rounding


def jittered(job: Job, random: "np.random.Generator") -> Job:
    """The shadow of a job, to be run on one thread. Each run draws anew."""
    shadow = shadow_of(job)
    return shadow._replace(placement=_jittered_placement(job.placement, shadow.placement, random))


def with_moved_inputs(job: Job, shadow: Job, random: "np.random.Generator") -> Job:
    """A job's shadow, with the inputs in narrow floats off by a rounding. A rewrite may compute in their type."""
    pairs = zip(job.arguments, shadow.arguments, strict=True)
    return shadow._replace(
        arguments=[[_moved_input(random, *each) for each in zip(*pair, strict=True)] for pair in pairs]
    )


def _jittered_placement(narrow: Placement, wide: Placement, random: "np.random.Generator") -> Placement:
    regions = [
        theirs._replace(placement=_jittered_placement(ours.placement, theirs.placement, random))
        for ours, theirs in zip(narrow.regions, wide.regions, strict=True)
    ]
    return wide._replace(module=_jittered_module(narrow.module, wide.module, random), regions=regions)


def _jittered_module(narrow: Module, wide: Module, random: "np.random.Generator") -> Module:
    originals = {name_of(inst): inst for each in open_computations(narrow) for inst in each.instructions}
    edit, functions = Rewriter(wide, checked=False), dict[str, Function]()

    def moved(value: Inst, share: float, exact_in: ElementType) -> Inst:
        if not _is_float_array(value):
            return value
        call = edit.emit("custom-call", value, shape=value.shape, custom_call_target=f"jitter.{len(functions)}")
        functions[call.attrs.custom_call_target] = partial(_jitter, random, share, exact_in)
        return call

    for inst in edit.instructions():
        if not (original := originals.get(name_of(inst))) or not _may_round(original):
            continue
        own = max((leaf.element_type for leaf in original.shape.leaves() if leaf.is_array), key=_unit, default=None)
        if own is None or not _unit(own):
            continue
        share = _unit(own)
        if terms := _terms_summed(original):
            accumulated = min(share, _unit(ElementType.F32))
            edit.change(inst, operands=[moved(each, accumulated, _SHORT) for each in inst.operands])
            share += accumulated * math.sqrt(terms) / 2
        exact_in = ElementType.F32 if own.component is ElementType.F64 else own.component
        if _is_float_array(inst):
            edit.redirect(inst, moved(inst, share, _SHORT if terms else exact_in))
    return bind_calls(edit.finish(prune=False), lambda inst: functions.get(inst.attrs.custom_call_target))


def _may_round(inst: Inst) -> bool:
    if inst.opcode in _NEVER_ROUNDED or inst.op.traits & (Trait.MOVES | Trait.ASYNC) or inst.is_dynamic:
        return False
    if Trait.COLLECTIVE in inst.op.traits or inst.opcode in ("reduce", "reduce-window", "scatter"):
        return _terms_summed(inst) > 0
    return not (inst.opcode == "custom-call" and own_function(inst))


def _terms_summed(inst: Inst) -> int:
    """About how many go into one element of the result, for an op that may add them up in any order. Else 0."""
    size = max((leaf.size for leaf in inst.shape.leaves() if leaf.is_array), default=0) or 1
    shapes = [each.shape for each in inst.operands if each.shape.is_array]
    if Trait.PRODUCT in inst.op.traits:
        contracted = [shapes[0].dims[dim] for dim in getattr(inst.attrs, "lhs_contracting_dims", ())]
        return (
            math.prod(contracted) if inst.opcode != "convolution" else shapes[1].size // max(shapes[1].dims, default=1)
        )
    if inst.opcode in _SOLVERS:
        return max((max(each.dims[-2:], default=1) for each in shapes), default=0)
    adds = any(each.opcode in ("add", "multiply") for callee in inst.called for each in callee.instructions)
    if not adds or not shapes:
        return 0
    window = math.prod(each.size for each in getattr(inst.attrs, "window", ()))
    return max(window, max(each.size for each in shapes) // size, 2)


def _is_float_array(inst: Inst) -> bool:
    return inst.shape.is_array and inst.shape.is_static and _unit(inst.shape.element_type) > 0


def _unit(element_type: ElementType) -> float:
    """The step from 1 to the next float. Other types have none."""
    return 2.0**-element_type.format.mantissa_bits if element_type.kind in ("float", "complex") else 0.0


def _jitter(random: "np.random.Generator", share: float, exact_in: ElementType, _: Any, x: Array) -> Array:
    """What a type holds exactly is not rounded, so that counts and indices in floats stay whole."""
    with np.errstate(all="ignore"):
        is_exact = np.logical_and.reduce(
            [part.astype(dtype_of(exact_in)).astype(part.dtype) == part for part in (x.real, x.imag)]
        )
        return np.where(is_exact | ~np.isfinite(x), x, x * (1 + share * random.uniform(-1, 1, x.shape))).astype(x.dtype)


def _moved_input(random: "np.random.Generator", narrow: Value, wide: Value) -> Value:
    if isinstance(narrow, tuple) and isinstance(wide, tuple):
        return tuple(_moved_input(random, *pair) for pair in zip(narrow, wide, strict=True))
    if (
        not isinstance(narrow, np.ndarray)
        or not isinstance(wide, np.ndarray)
        or not is_inexact(narrow)
        or narrow.itemsize >= 4
    ):
        return wide
    moved = wide * (1 + _unit(element_type_of(narrow.dtype)) * random.uniform(-1, 1, wide.shape))
    return np.where(wide == np.round(wide), wide, moved)
