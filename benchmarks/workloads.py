"""The JAX programs that `speed.py` times. Sizes are mostly not powers of two, as real ones are not."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax


class Workload(NamedTuple):
    function: Callable
    parameters: list[jax.ShapeDtypeStruct]
    is_memory_bound: bool


WORKLOADS: dict[str, Workload] = {}


def workload(*shapes, memory_bound=False):
    """A shape is a tuple of sizes, perhaps with the name of a type before them. Floats lie in [-1, 1)."""

    def add(function):
        typed = [shape if shape and isinstance(shape[0], str) else ("float32", *shape) for shape in shapes]
        parameters = [jax.ShapeDtypeStruct(shape[1:], jnp.dtype(shape[0])) for shape in typed]
        WORKLOADS[function.__name__] = Workload(function, parameters, memory_bound)
        return function

    return add


def descend(loss, weights):
    value, gradients = jax.value_and_grad(loss)(weights)
    return value, [weight - 0.01 * gradient for weight, gradient in zip(weights, gradients, strict=True)]


def cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None] % logits.shape[-1], 1).mean()


def normalised(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


def convolve(x, kernel, stride=1, groups=1, order=("NHWC", "HWIO", "NHWC")):
    return lax.conv_general_dilated(x, kernel, (stride, stride), "SAME", None, None, order, groups)


@workload((16_000_003,), (16_000_003,), memory_bound=True)
def axpy(x, y):
    return 1.5 * x + y


@workload((10_000, 3001), memory_bound=True)
def sum_rows(x):
    return x.sum(1)


@workload((10_000, 3001), memory_bound=True)
def sum_columns(x):
    return x.sum(0)


@workload((300, 500, 201), memory_bound=True)
def max_middle_axis(x):
    return x.max(1)


@workload((20_000, 1500), memory_bound=True)
def argmin_rows(x):
    return x.argmin(1)


@workload((4000, 5003), (5003,), memory_bound=True)
def matrix_vector(a, x):
    return a @ x


@workload((3001, 5000), memory_bound=True)
def transpose(x):
    return x.T


@workload((10_000, 1500), memory_bound=True)
def layer_norm(x):
    return normalised(x)


@workload((3000, 1001))
def log_softmax(x):
    return jax.nn.log_softmax(x)


@workload(("float16", 2000, 1500), ("float16", 2000, 1500))
def swiglu_f16(x, y):
    return jax.nn.silu(x) * y


@workload(("float64", 1_000_001))
def black_scholes_f64(x):
    price = 1.5 + x
    d = (jnp.log(price) + 0.07) / 0.3
    return price * jax.scipy.special.ndtr(d) - 0.95 * jax.scipy.special.ndtr(d - 0.3)


@workload((32, 28, 28, 96))
def batch_norm(x):
    return jax.nn.relu((x - x.mean((0, 1, 2))) * lax.rsqrt(x.var((0, 1, 2)) + 1e-5))


@workload((1500, 700))
def cumulative_sums(x):
    return jnp.cumsum(x, 0), jnp.cumsum(x, 1)


@workload((999, 777), (777, 1111))
def matmul(a, b):
    return a @ b


@workload(("bfloat16", 500, 1000), ("bfloat16", 1500, 1000))
def matmul_bf16(a, b):
    return a @ b.T


@workload(("float64", 500, 600), ("float64", 600, 700))
def matmul_f64(a, b):
    return a @ b


@workload((5000, 12, 12), (5000, 12, 12))
def small_matmuls(a, b):
    return a @ b


@workload((4, 1000), (1000, 4000), (4000, 1000))
def decode_step(x, up, down):
    return jax.nn.gelu(x @ up / 30) @ down


@workload((3, 200, 6, 48), (3, 200, 6, 48), (3, 200, 6, 48))
def attention(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)


@workload((4, 48, 30, 30), (80, 48, 3, 3))
def convolution_nchw(x, kernel):
    return convolve(x, kernel, order=("NCHW", "OIHW", "NCHW"))


@workload((4, 56, 56, 72), (3, 3, 1, 72), (1, 1, 72, 24))
def separable_convolution(x, depthwise, pointwise):
    return convolve(jax.nn.relu6(convolve(x, depthwise, groups=72)), pointwise)


@workload((600, 300), (300, 300), (300, 17), (200, 600), ("int32", 200))
def mlp_step(*arrays):
    *weights, x, labels = arrays
    return descend(lambda w: cross_entropy(jnp.tanh(jnp.tanh(x @ w[0] / 20) @ w[1] / 15) @ w[2], labels), weights)


@workload((5, 5, 3, 24), (3, 3, 24, 48), (48, 10), (12, 36, 36, 3), ("int32", 12))
def cnn_step(*arrays):
    *weights, x, labels = arrays

    def loss(w):
        hidden = lax.reduce_window(jnp.tanh(convolve(x, w[0]) / 8), -jnp.inf, lax.max, *[(1, 2, 2, 1)] * 2, "VALID")
        return cross_entropy(jnp.tanh(convolve(hidden, w[1], 2) / 15).mean((1, 2)) @ w[2], labels)

    return descend(loss, weights)


@workload((192, 3, 4, 48), (192, 192), (192, 600), (600, 192), (3, 100, 192))
def transformer_step(*arrays):
    *weights, x = arrays

    def loss(w):
        q, k, v = jnp.einsum("btd,dphe->pbthe", normalised(x), w[0]) / 14
        y = x + jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape) @ w[1] / 14
        return jnp.mean((y + jax.nn.gelu(normalised(y) @ w[2] / 14) @ w[3] / 25) ** 2)

    return descend(loss, weights)


@workload((150, 10, 100), (100, 300), (100, 300))
def gru_scan(inputs, from_input, from_state):
    def step(state, x):
        (xr, xz, xn), (hr, hz, hn) = jnp.split(x @ from_input / 10, 3, 1), jnp.split(state @ from_state / 10, 3, 1)
        keep = jax.nn.sigmoid(xz + hz)
        state = keep * state + (1 - keep) * jnp.tanh(xn + jax.nn.sigmoid(xr + hr) * hn)
        return state, state

    return lax.scan(step, jnp.zeros((10, 100), inputs.dtype), inputs)[1]


@workload((50_000,))
def scalar_filter(signal):
    return lax.scan(lambda level, x: (0.9 * level + 0.1 * x,) * 2, jnp.float32(0), signal)[1]


@workload((301, 301))
def wave_stencil(start):
    def step(_, pair):
        before, now = pair
        around = sum(jnp.roll(now, shift, axis) for shift in (1, -1) for axis in (0, 1))
        return now, 2 * now - before + 0.1 * (around - 4 * now)

    return lax.fori_loop(0, 40, step, (start, start))[1]


@workload((300_000,))
def sort(x):
    return jnp.sort(x)


@workload((200, 10_000))
def top_k(x):
    return lax.top_k(x, 10)


@workload((10_000, 100), ("int32", 30_000))
def gather_and_segment_sum(table, rows):
    return jax.ops.segment_sum(table[rows], rows % 1000, 1000)


@workload((1000, 1001))
def dropout(x):
    return jnp.where(jax.random.bernoulli(jax.random.key(1), jnp.float32(0.9), x.shape), x / 0.9, 0)


@workload((3,), (3,))
def tiny(a, b):
    return jnp.cross(a, b) / jnp.linalg.norm(a)


@workload(("complex64", 300, 1000))
def fft_rows(x):
    return jnp.fft.fft(x)


@workload((480, 640), (480, 640))
def fft_image_filter(image, kernel):
    return jnp.fft.irfft2(jnp.fft.rfft2(image) * jnp.fft.rfft2(kernel / 500))


@workload((100_003,))
def fft_prime_length(x):
    return jnp.abs(jnp.fft.rfft(x / 300))


@workload((360,))
def spectral_heat_steps(start):
    damping = jnp.exp(-1e-5 * jnp.arange(181, dtype=start.dtype) ** 2)
    return lax.fori_loop(0, 300, lambda _, u: jnp.fft.irfft(jnp.fft.rfft(u - 0.01 * u**3) * damping), start)


def well_conditioned(x):
    return x / x.shape[-1] ** 0.5 + 3 * jnp.eye(x.shape[-1], dtype=x.dtype)


@workload((900, 5), (900,))
def gaussian_process(points, values):
    covariance = jnp.exp(-((points[:, None] - points) ** 2).sum(-1)) + jnp.eye(900, dtype=points.dtype)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(covariance, lower=True), values)


@workload(("float64", 700, 700), ("float64", 700, 300))
def lu_solve_f64(a, b):
    return jnp.linalg.solve(well_conditioned(a), b)


@workload((3000, 5, 5))
def small_inverses(a):
    return jnp.linalg.inv(well_conditioned(a))


@workload((1200, 400), (1200,))
def qr_least_squares(a, b):
    q, r = jnp.linalg.qr(a)
    return jax.scipy.linalg.solve_triangular(r, b @ q)


@workload((50, 20, 20))
def whitening(x):
    values, vectors = jnp.linalg.eigh(well_conditioned(x) @ well_conditioned(x).mT)
    return vectors * lax.rsqrt(values)[:, None] @ vectors.mT


@workload((300, 200))
def singular_values(x):
    return jnp.linalg.svdvals(x)


def rotated(x, positions):
    """Rotary embedding of [tokens, heads, features]."""
    angles = positions[:, None, None] * 1e-4 ** jnp.linspace(0, 1, x.shape[-1] // 2, dtype=x.dtype)
    first, second = jnp.split(x, 2, -1)
    cosine, sine = jnp.cos(angles), jnp.sin(angles)
    return jnp.concatenate([first * cosine - second * sine, second * cosine + first * sine], -1)


def decoder(x, start, caches, weights):
    """The layers of a Llama-like model, on tokens from position `start` on. The caches are [layer, token, 2, ...]."""
    positions, updated = start + jnp.arange(len(x)), []
    for cache, attend, mix, up, down in zip(caches, *weights, strict=True):
        q, k, v = jnp.einsum("td,dphe->pthe", normalised(x), attend) / 20
        cache = lax.dynamic_update_slice_in_dim(cache, jnp.stack([rotated(k, positions), v], 1), start, 0)
        scores = jnp.einsum("the,she->hts", rotated(q, positions), cache[:, 0]) / 8
        shares = jax.nn.softmax(jnp.where(jnp.arange(len(cache)) <= positions[:, None], scores, -1e9))
        x = x + jnp.einsum("hts,she->the", shares, cache[:, 1]).reshape(x.shape) @ mix / 20
        gate, hidden = jnp.split(normalised(x) @ up / 20, 2, -1)
        x = x + jax.nn.silu(gate) * hidden @ down / 30
        updated.append(cache)
    return x, jnp.stack(updated)


DECODER = (3, 160, 2, 6, 64), (3, 384, 3, 6, 64), (3, 384, 384), (3, 384, 2000), (3, 1000, 384)


@workload((150, 384), *DECODER)
def language_model_prefill(x, caches, *weights):
    return decoder(x, 0, caches, weights)


@workload((1, 384), *DECODER)
def language_model_decode(x, caches, *weights):
    def step(position, state):
        return decoder(normalised(state[0]), position, state[1], weights)

    return lax.fori_loop(150, 160, step, (x, caches))[0]


@workload((1000, 200), (200, 12), (12, 200, 300))
def mixture_of_experts(x, router, experts):
    choices = (x @ router).argmax(1)
    order = jnp.argsort(choices)
    outputs = lax.ragged_dot(x[order], experts, jnp.bincount(choices, length=12).astype(jnp.int32))
    return jnp.zeros_like(outputs).at[order].set(outputs)


@workload(("int8", 6, 45, 45, 24), ("int8", 3, 3, 24, 48), ("int8", 3, 3, 48, 80))
def quantised_convolutions(x, *kernels):
    for kernel in kernels:
        order = ("NHWC", "HWIO", "NHWC")
        sums = lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, order, preferred_element_type=jnp.int32)
        x = jnp.clip(sums >> 7, 0, 127).astype(jnp.int8)
    return x


@workload((3000, 3), ("int32", 3000, 50))
def neighbour_forces(positions, neighbours):
    def energy(positions):
        apart = jnp.mod(positions[neighbours % len(positions)] - positions[:, None] + 4.25, 8.5) - 4.25
        return jnp.exp(-(apart**2).sum(-1)).sum()

    return jax.grad(energy)(positions)


@workload((1100, 3))
def gravity(positions):
    apart = positions[None] - positions[:, None]
    return (apart * ((apart**2).sum(-1, keepdims=True) + 0.05) ** -1.5).sum(1)


@workload((600, 700, 3), (3, 3))
def colour_grading(image, matrix):
    mixed = image @ matrix
    return jnp.clip(mixed + 0.3 * (mixed - mixed.mean(-1, keepdims=True)), -1, 1)


@workload((2, 310, 350))
def shallow_water(fields):
    def step(_, fields):
        height, speed = fields
        slopes = [jnp.roll(x, 1, axis) - jnp.roll(x, -1, axis) for x, axis in ((speed, 0), (height, 1))]
        return fields + 0.01 * jnp.stack(slopes)

    return lax.fori_loop(0, 30, step, fields)


@workload((300, 700))
def orthogonalisation(x):
    x = x / jnp.linalg.norm(x)
    for _ in range(3):
        x = 1.5 * x - 0.5 * (x @ x.T) @ x
    return x


@workload((1, 900, 6, 48), (1, 900, 2, 48), (1, 900, 2, 48))
def grouped_attention(q, k, v):
    return jax.nn.dot_product_attention(q, k, v, is_causal=True)
