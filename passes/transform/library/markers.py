"""A compiler's own marks: where a value lives, how it is split or stored, and what may be assumed of it."""

from functools import partial
from itertools import takewhile

from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.tensor import Tensor

# The result is the operand, or the tuple of several.
ANNOTATIONS = (
    "AssumeGatherIndicesInBound",
    "AwsNeuronLNCShardingConstraint",
    "AwsNeuronModuleMarkerEnd-Backward",
    "AwsNeuronModuleMarkerEnd-Forward",
    "AwsNeuronModuleMarkerStart-Backward",
    "AwsNeuronModuleMarkerStart-Forward",
    "AwsNeuronTransferWithStaticRing",
    "GatherScatterIndicesBitpacked",
    "LayoutConstraint",
    "MoveToDevice",
    "MoveToHost",
    "NeuronBoundaryMarker-End",
    "NeuronBoundaryMarker-Start",
    "Pin",
    "PinToDevice",
    "PinToDeviceSram",
    "SetBound",
    "ShardBarrierFrom",
    "ShardBarrierTo",
    "Sharding",
    "Unpin",
    "__xla_internal_call_marker_after",
    "__xla_internal_call_marker_before",
    "annotate_device_placement",
    "xla.sdy.FuncResultSharding",
    "xla.sdy.PropagationBarrier",
    "xla_mark_tensor",
)
# The result is zeros, or there is none.
WITHOUT_VALUE = ("AllocateBuffer", "CreateBuffer", "NopReturnToken", "control_dep", "dce_sink", "xla.sdy.ShardingGroup")


def _leaves(call: Call, value: Tensor) -> list[Tensor]:
    if not value.inst.shape.is_tuple:
        return [value]
    return [leaf for part in call.parts(value.inst) for leaf in _leaves(call, part)]


def _annotation(call: Call) -> list[Tensor]:
    """The operands, unchanged."""
    leaves = [leaf for operand in call.operands for leaf in _leaves(call, operand)]
    call.require(len(leaves) == len(call.results), "a result for each operand")
    return leaves


def _no_value(call: Call) -> list[Tensor]:
    """Zeros, or nothing."""
    return [call.zeros(shape) for shape in takewhile(lambda shape: shape.is_array, call.results)]


def _concat_bitcast(call: Call) -> list[Tensor]:
    """A TPU prefetches an array in slices, which lie side by side in memory, and then takes them as one."""
    result, parts = call.result(), call.operands
    call.require(parts and all(part.rank == result.rank for part in parts), "slices of its result")
    cut = [axis for axis, size in enumerate(result.dims) if any(part.dims[axis] != size for part in parts)]
    call.require(len(cut) <= 1, "slices along one dimension")
    return [call.concatenate(parts, cut[0])] if cut else _annotation(call)


def _half(call: Call, is_high: bool) -> list[Tensor]:
    """A TPU keeps a 64-bit integer as its two words, and an f64 as the nearest f32 and the rest."""
    (x,), half = call.arrays(1), call.result().element_type
    call.require((x.type.bits, half.bits) == (64, 32) and not x.type.is_complex, "64 bits to split in two")
    if x.type.is_integer:
        return [(x.apply("shift-right-logical", 32) if is_high else x).to(half)]
    high = x.to(half)
    return [high if is_high else (x - high.to(x.type)).where(high.apply("is-finite"), 0)]


def _combine(call: Call) -> list[Tensor]:
    """A 64-bit number from the two halves that a TPU keeps of it."""
    (low, high), whole = call.arrays(2), call.result().element_type
    call.require((low.type.bits, high.type.bits, whole.bits) == (32, 32, 64) and not whole.is_complex, "two halves")
    if whole.is_float:
        return [high.to(whole) + low.to(whole)]
    return [high.to(whole).apply("shift-left", 32).apply("or", low.to(ElementType.U32).to(whole))]


EXPANSIONS: dict[str, Expansion] = {
    **dict.fromkeys(ANNOTATIONS, _annotation),
    **dict.fromkeys(WITHOUT_VALUE, _no_value),
    "ConcatBitcast": _concat_bitcast,
    "X64Combine": _combine,
    "X64SplitHigh": partial(_half, is_high=True),
    "X64SplitLow": partial(_half, is_high=False),
}
