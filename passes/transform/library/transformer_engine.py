"""Transformer Engine's fused attention. Its arrays are [batch..., positions, heads, features]."""

import math

from hlotool.passes.transform.library.attention import Attention, Mask, attend, attention_gradients
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.tensor import Tensor

# By NVTE_QKV_Layout: how many of q, k and v are stacked in each of the first three operands.
_STACKS = {5: (3, 0, 0), 7: (1, 2, 0), 9: (1, 1, 1)}
# NVTE_Mask_Type and NVTE_Bias_Type.
_NO_MASK, _PADDING, _CAUSAL, _PADDING_CAUSAL, _CAUSAL_AT_END, _PADDING_CAUSAL_AT_END = range(6)
_NO_BIAS, _BIAS_AFTER_SCALE = 0, 2


def _stacks(call: Call) -> tuple[int, ...]:
    layout = call.config.integer("qkv_layout")
    if layout not in _STACKS:
        call.refuse(f"qkv_layout = {layout}{', of packed sequences,' if 10 <= layout <= 14 else ''}")
    return _STACKS[layout]


def _operands(call: Call, least: int) -> list[Tensor]:
    """Without the softmax's offset, which the versions that have a `softmax_type` pass after the bias."""
    has_offset = "softmax_type" in call.config
    operands = call.arrays(least + has_offset, 32)
    return operands[:4] + operands[4 + has_offset :]


def _unstacked(call: Call, x: Tensor, count: int) -> list[Tensor]:
    """Each of the arrays in an operand, as [batch, heads, positions, features]."""
    own_rank = 3 if count == 1 else 4
    call.require(x.rank > own_rank, "a batch, positions, heads and features")
    batch, positions = math.prod(x.dims[:-own_rank]), x.dims[-own_rank]
    x = x.reshape(batch, positions, count, *x.dims[-2:])
    parts = [x.slice(2, at, at + 1) for at in range(count)] if count > 1 else [x]
    return [part.reshape(batch, positions, *x.dims[-2:]).transpose(0, 2, 1, 3) for part in parts]


def _stacked(call: Call, parts: list[Tensor], index: int) -> Tensor:
    """The inverse of `_unstacked`, for one of the call's results."""
    shape = call.result(index)
    if not parts:
        return call.zeros(shape)
    parts = [part.transpose(0, 2, 1, 3) for part in parts]
    return (call.concatenate(parts, 2) if len(parts) > 1 else parts[0]).reshape(*shape.dims)


def _mask(call: Call, offsets: list[Tensor]) -> Mask:
    """`offsets` are the running totals of the queries' lengths and of the keys', from 0."""
    config = call.config
    kind, before, after = map(config.integer, ("mask_type", "window_size_left", "window_size_right"))
    if not _NO_MASK <= kind <= _PADDING_CAUSAL_AT_END:
        call.refuse(f"mask_type = {kind}")
    lengths = None
    if kind in (_PADDING, _PADDING_CAUSAL, _PADDING_CAUSAL_AT_END):
        call.require(all(each.rank == 1 and each.dims[0] for each in offsets), "running totals of the lengths")
        queries, keys = (each.slice(0, 1, each.dims[0]) - each.slice(0, 0, each.dims[0] - 1) for each in offsets)
        lengths = queries, keys
    is_causal = kind >= _CAUSAL
    from_the_end = kind >= _CAUSAL_AT_END if is_causal else config.flag("bottom_right_diagonal")
    if after == 0 and "bottom_right_diagonal" not in config:
        after = -1  # the versions without that attribute bound the right side only by a causal mask
    return Mask(
        before if before >= 0 else None, 0 if is_causal else after if after >= 0 else None, from_the_end, lengths
    )


def _attention(call: Call, operands: list[Tensor], offsets: list[Tensor]) -> Attention:
    config = call.config
    if config.number("dropout_probability") and config.flag("is_training"):
        call.refuse("dropout")
    if softmax_type := config.integer("softmax_type", 0):
        call.refuse(f"softmax_type = {softmax_type}")
    if (bias_type := config.integer("bias_type")) not in (_NO_BIAS, _BIAS_AFTER_SCALE):
        call.refuse(f"bias_type = {bias_type}")
    stacks = zip(operands, _stacks(call), strict=False)
    query, key, value = (part for x, count in stacks if count for part in _unstacked(call, x, count))
    bias = operands[3] if bias_type else None
    return Attention(query, key, value, config.number("scaling_factor"), bias, _mask(call, offsets))


def _forward(call: Call) -> list[Tensor]:
    """Transformer Engine's attention in the layouts BS3HD, BSHD_BS2HD and BSHD_BSHD_BSHD, with all its masks, windows,
    a bias after the scale, and grouped heads. Refused: dropout, packed sequences, other biases, and softmax offsets.

    Takes q, k, v, the bias, a seed and two offsets. Gives the result, its statistics and a random state.
    """
    operands = _operands(call, 7)
    result, log_totals = attend(_attention(call, operands, operands[5:7]))
    return [_stacked(call, [result], 0), log_totals.reshape(*call.result(1).dims), call.zeros(call.result(2))]


def _backward(call: Call) -> list[Tensor]:
    """The gradients of Transformer Engine's attention. The same variants are refused.

    Takes q, k, v, the bias, the statistics, a random state, the result, its gradient and two offsets.
    """
    operands = _operands(call, 10)
    attention = _attention(call, operands, operands[8:10])
    (result,), (gradient,) = (_unstacked(call, each, 1) for each in operands[6:8])
    found = attention_gradients(attention, result, operands[4].reshape(*attention.query.dims[:3], 1), gradient)
    remaining = iter([found.query, found.key, found.value])
    results = [_stacked(call, [next(remaining) for _ in range(count)], at) for at, count in enumerate(_stacks(call))]
    return [*results, found.bias or call.zeros(call.result(3))]


EXPANSIONS: dict[str, Expansion] = {"te_fused_attn_forward_ffi": _forward, "te_fused_attn_backward_ffi": _backward}
