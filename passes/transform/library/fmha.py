"""cuDNN's fused attention, as `jax.nn.dot_product_attention` calls it."""

from hlotool.ir import attrs as a
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.attention import Attention, Mask, attend, attention_gradients
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.config import Config
from hlotool.passes.transform.library.tensor import Tensor

_POSITIONS, _FEATURES = 2, 3


def _config(call: Call) -> Config:
    config = call.config.section_or_self("cudnn_fmha_backend_config")
    if config.number("dropout_rate"):
        call.refuse("dropout")
    if call.target.endswith("F8"):
        call.refuse("attention in f8")
    if config.integer("max_seg_per_batch", 1) > 1:
        call.refuse("attention over packed sequences")
    if call.inst.called:
        call.refuse("a function that modifies the scores")
    return config


def _arranged(call: Call, x: Tensor, product: Config, side: str, contracted: int) -> Tensor:
    """An operand as [batch, heads, positions, features]. `contracted` is the one of these that `product` sums over."""
    batch, contracting = (product.integers(f"{side}_{kind}_dimensions") for kind in ("batch", "contracting"))
    order = [*batch, *(axis for axis in range(x.rank) if axis not in batch + contracting)]
    order[contracted:contracted] = contracting
    call.require(len(batch) == 2 and sorted(order) == [0, 1, 2, 3] and x.rank == 4, "products over batches and heads")
    return x.transpose(*order)


def _mask(call: Call, config: Config, lengths: list[Tensor]) -> Mask:
    kind, window = config.text("mask_type", "NO_MASK"), config.integer("sliding_window_length", 0)
    if kind not in ("NO_MASK", "PADDING", "CAUSAL", "PADDING_CAUSAL"):
        call.refuse(f"the mask {kind}")
    has_lengths = "PADDING" in kind or config.flag("is_paged_attention")
    call.require(len(lengths) == 2 * has_lengths, "two lengths with a padding mask, and none without")
    is_causal = "CAUSAL" in kind or config.flag("is_causal_mask")
    return Mask(
        before=window - 1 if window > 0 else None,
        after=0 if is_causal else None,
        lengths=(lengths[0], lengths[1]) if lengths else None,
    )


def _unpaged(call: Call, pages: Tensor, table: Tensor) -> Tensor:
    """Keys or values lie in pages, [page, heads, positions, features], and a table lists those of each batch."""
    _, heads, size, features = pages.dims
    call.require(table.rank == 4, "page tables of four dimensions")
    attrs = a.Gather(
        offset_dims=(1, 3, 4),
        collapsed_slice_dims=(0,),
        start_index_map=(0,),
        index_vector_dim=2,
        slice_sizes=(1, heads, size, features),
    )
    batch, count = table.dims[0], table.dims[2]
    return call.op("gather", pages, table.reshape(batch, count), attrs=attrs).reshape(batch, heads, -1, features)


def _forward(call: Call) -> list[Tensor]:
    """Attention with causal and padding masks, sliding windows, a bias, grouped heads and paged keys. Refused: dropout,
    f8, ALiBi, packed sequences and score functions.

    Takes q, k, v, [bias], [two lengths] and [two page tables]. Gives the result and, in training, its statistics.
    """
    config, has_bias = _config(call), "Bias" in call.target
    query, key, value, *rest = call.arrays(3 + has_bias, 8)
    first, second = (config.section(f"bmm{number}_dot_dimension_numbers") for number in (1, 2))
    query, key = _arranged(call, query, first, "lhs", _FEATURES), _arranged(call, key, first, "rhs", _FEATURES)
    value = _arranged(call, value, second, "rhs", _POSITIONS)
    bias = rest.pop(0) if has_bias else None
    if config.flag("is_paged_attention"):
        call.require(len(rest) == 4, "two lengths and two page tables")
        key, value, rest = _unpaged(call, key, rest[2]), _unpaged(call, value, rest[3]), rest[:2]
    result, log_totals = attend(
        Attention(query, key, value, config.number("fmha_scale"), bias, _mask(call, config, rest))
    )
    is_training = len(call.results) > 1 and call.results[1].element_type is ElementType.F32
    return [result, log_totals.reshape(*call.result(1).dims)] if is_training else [result]


def _backward(call: Call) -> list[Tensor]:
    """The gradients of cuDNN's attention, the bias's included. The same variants are refused.

    Takes q, k, v, the statistics, the result's gradient, [bias], the result and [two lengths].
    """
    config, has_bias = _config(call), "Bias" in call.target
    query, key, value, log_totals, gradient, *rest = call.arrays(6 + has_bias, 9)
    bias = rest.pop(0) if has_bias else None

    def arranged(x: Tensor, product: str, contracted: int) -> Tensor:
        return _arranged(call, x, config.section(f"{product}_dot_dimension_numbers"), "rhs", contracted)

    query, key = arranged(query, "bmm1_grad_gemm1", _POSITIONS), arranged(key, "bmm1_grad_gemm2", _POSITIONS)
    gradient, result = (arranged(each, "bmm2_grad_gemm1", _POSITIONS) for each in (gradient, rest.pop(0)))
    value = arranged(value, "bmm2_grad_gemm2", _FEATURES)
    attention = Attention(query, key, value, config.number("fmha_scale"), bias, _mask(call, config, rest))
    found = attention_gradients(attention, result, log_totals.reshape(*query.dims[:3], 1), gradient)
    gives_bias = len(call.results) > 3 and call.results[3].rank == 4
    return [found.query, found.key, found.value, *([found.bias] if found.bias and gives_bias else [])]


_STEMS = ("Softmax", "SoftmaxDropout", "ScaleBiasSoftmax", "ScaleBiasSoftmaxDropout")
EXPANSIONS: dict[str, Expansion] = {
    **{f"__cudnn$fmha{stem}": _forward for stem in _STEMS},
    **{f"__cudnn$fmha{stem}Backward": _backward for stem in _STEMS},
    "__cudnn$fmhaSoftmaxF8": _forward,
    "__cudnn$fmhaSoftmaxBackwardF8": _backward,
}
