"""The fused attention of cuDNN and of Transformer Engine, against JAX's plain attention."""

import functools

import ml_dtypes
import numpy as np
import pytest
from library_calls import assert_all_close, lowered_for, normal, run, targets_in

import hlotool
from hlotool.passes.transform.library import attention, expand_library_calls

jax = pytest.importorskip("jax")
jnp = jax.numpy

LENGTHS = {"query_seq_lengths": np.int32([6, 3]), "key_value_seq_lengths": np.int32([5, 4])}


@pytest.fixture
def cudnn(monkeypatch):
    """JAX's binding, with its checks for a GPU switched off."""
    from jax._src.cudnn import fused_attention_stablehlo as binding

    monkeypatch.setattr(binding, "check_cudnn_version", lambda: 91300)
    monkeypatch.setattr(binding, "check_is_flash_attention", lambda *arguments, **options: None)
    return binding


def inputs(dtype, groups=2):
    """Queries, keys, values and the result's gradient, as [batch, positions, heads, features]."""
    return [normal(2, 6, heads, 8, dtype=dtype, seed=seed) for seed, heads in enumerate([4, groups, groups, 4])]


def with_gradients(attend, *arrays):
    result, pull_back = jax.vjp(attend, *arrays[:-1])
    return [result, *pull_back(arrays[-1])]


@pytest.mark.parametrize(
    ("options", "bias", "backend"),
    [
        ({"scale": 0.3}, None, "numpy"),
        ({"is_causal": True, "local_window_size": (2, 0)}, None, "numpy"),
        (LENGTHS, (1, 4, 6, 6), "numpy"),
        ({"is_causal": True, **LENGTHS}, (2, 1, 6, 6), "numba"),
    ],
)
def test_cudnn_gives_what_plain_attention_gives(options, bias, backend, cudnn):
    arrays = inputs(np.float16)
    arrays[3:3] = [normal(*bias, dtype=np.float16)] if bias else []
    attend = functools.partial(jax.nn.dot_product_attention, **options)
    fused = functools.partial(with_gradients, functools.partial(attend, implementation="cudnn"))
    module = lowered_for("cuda", fused, *arrays)
    assert len(targets_in(module)) == 2
    wanted = jax.jit(functools.partial(with_gradients, attend))(*map(np.float32, arrays))
    assert_all_close(run(module, arrays, backend), wanted, 5e-3)


def test_cudnn_s_sliding_window_bounds_only_the_left_side(cudnn):
    q, k, v, _ = inputs(np.float16)
    fused = functools.partial(cudnn.dot_product_attention, sliding_window_length=3)
    wanted = jax.nn.dot_product_attention(*map(np.float32, (q, k, v)), scale=1, local_window_size=(2, 99))
    assert_all_close(
        run(lowered_for("cuda", lambda *each: [fused(*each)], q, k, v), [q, k, v], "numpy"), [wanted], 5e-3
    )


def test_cudnn_with_heads_before_positions_gives_its_statistics(cudnn):
    q, k, v = (each.swapaxes(1, 2) for each in inputs(ml_dtypes.bfloat16, groups=4)[:3])
    fused = functools.partial(cudnn.dot_product_attention, qkv_layout="BNTH", return_residual=True)
    scores = np.float32(q) @ np.float32(k).mT
    wanted = [jax.nn.softmax(scores) @ np.float32(v), jax.nn.logsumexp(scores, -1)]
    assert_all_close(run(lowered_for("cuda", fused, q, k, v), [q, k, v]), wanted, 1e-2)


def test_cudnn_reads_keys_and_values_from_their_pages(cudnn):
    q, k, v, _ = inputs(np.float16)
    order, lengths = np.int32([2, 0, 3, 1]), list(LENGTHS.values())
    table = np.argsort(order).astype(np.int32).reshape(2, 1, 2, 1)
    arrays = [q, *(each.reshape(4, 3, 2, 8)[order] for each in (k, v)), *lengths, table, table]
    wanted = jax.nn.dot_product_attention(*map(np.float32, (q, k, v)), scale=1.0, **LENGTHS)
    assert_all_close(run(lowered_for("cuda", cudnn.paged_attention, *arrays), arrays), [wanted], 5e-3)


def test_dropout_is_refused_by_name(cudnn):
    module = lowered_for("cuda", functools.partial(cudnn.dot_product_attention, dropout_rate=0.1), *inputs("e")[:3])
    with pytest.raises(hlotool.UnsupportedError, match=r"fmhaSoftmaxDropout', dropout is not modelled"):
        hlotool.compile(module)


def transformer_engine(q, k, v, gradient, **settings):
    """The result and the gradients, from the two calls that Transformer Engine's binding makes."""
    defaults = {"qkv_layout": 9, "mask_type": 0, "bias_type": 0, "window_size_left": -1, "window_size_right": -1}
    settings = defaults | {"scaling_factor": 0.5, "dropout_probability": 0.0, "is_training": True} | settings
    empty, scratch = jnp.zeros(0), jax.ShapeDtypeStruct((16,), np.uint8)
    stacks = {9: [[q], [k], [v]], 7: [[q], [k, v], []], 5: [[q, k, v], [], []]}.get(settings["qkv_layout"], [[q]] * 3)
    operands = [jnp.stack(each, 2) if len(each) > 1 else each[0] if each else empty for each in stacks] + [empty]
    offsets = [np.cumsum([0, *each], dtype=np.int32) for each in LENGTHS.values()]
    shapes = [q, jnp.zeros((2, 4, 6, 1)), jnp.zeros((2, 4), np.uint32), scratch]
    forward = jax.ffi.ffi_call("te_fused_attn_forward_ffi", shapes)
    result, statistics, state, _ = forward(*operands, np.uint32([0, 0]), *offsets, empty, empty, **settings)
    backward = jax.ffi.ffi_call("te_fused_attn_backward_ffi", [*operands, scratch])
    found = backward(*operands, statistics, state, result, gradient, *offsets, empty, empty, **settings)
    parts = [jnp.unstack(x, axis=2) if len(each) > 1 else [x] for x, each in zip(found, stacks, strict=False) if each]
    return [result, *(part for each in parts for part in each)]


AT_THE_END = np.arange(6) <= np.arange(6)[:, None] + np.int32([-1, 1])[:, None, None, None]


@pytest.mark.parametrize(
    ("settings", "options"),
    [
        ({"qkv_layout": 5, "window_size_left": 1, "window_size_right": 2}, {"local_window_size": (1, 2)}),
        ({"qkv_layout": 7, "mask_type": 2}, {"is_causal": True}),
        ({"mask_type": 3}, {"is_causal": True, **LENGTHS}),
        ({"mask_type": 5}, {"mask": AT_THE_END, **LENGTHS}),
    ],
)
def test_transformer_engine_gives_what_plain_attention_gives(settings, options):
    arrays = inputs(np.float32, groups=4 if settings.get("qkv_layout") == 5 else 2)
    module = lowered_for("cuda", functools.partial(transformer_engine, **settings), *arrays)

    def attend(*arrays):
        # Plain attention spreads a query that sees no key over all of them, where the libraries give zeros.
        sees_any = options.get("mask", np.ones((1, 1, 6, 6), bool)).any(-1)[:, 0, :, None, None]
        return jax.nn.dot_product_attention(*arrays, scale=0.5, **options) * sees_any

    assert_all_close(run(module, arrays), jax.jit(functools.partial(with_gradients, attend))(*arrays))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_long_attention_goes_head_by_head_to_the_same_values(backend, monkeypatch):
    arrays = inputs(np.float32)
    module = lowered_for("cuda", functools.partial(transformer_engine, mask_type=3), *arrays)
    at_once = run(module, arrays)
    monkeypatch.setattr(attention, "_MOST_SCORES_AT_ONCE", 100)
    assert sum(inst.opcode == "scan" for inst in expand_library_calls(module).instructions()) == 2
    assert_all_close(run(module, arrays, backend), at_once)


@pytest.mark.parametrize(
    ("settings", "variant"),
    [({"dropout_probability": 0.1}, "dropout"), ({"qkv_layout": 14}, "packed"), ({"bias_type": 3}, "bias_type = 3")],
)
def test_transformer_engines_other_variants_are_refused_by_name(settings, variant):
    module = lowered_for("cuda", functools.partial(transformer_engine, **settings), *inputs(np.float32))
    with pytest.raises(hlotool.UnsupportedError, match=f"{variant}.* is not modelled"):
        hlotool.compile(module)
