"""The source of forecast_dump: attention over a signal, with a NaN and a miscompile of jaxlib 0.10.2."""

import jax
import jax.numpy as jnp
import numpy as np


def encode(params, tokens):
    unit = tokens / jnp.linalg.norm(tokens, axis=-1, keepdims=True)
    scores = (unit @ params["query"]) @ (unit @ params["key"]).T
    return jax.nn.softmax(scores) @ unit


@jax.jit
def train_step(params, tokens):
    loss, grads = jax.value_and_grad(lambda p: jnp.mean((encode(p, tokens) - tokens) ** 2))(params)
    return jax.tree.map(lambda p, g: p - 0.1 * g, params, grads), loss


@jax.jit
def forecast(signal, week, day):
    recent = jax.lax.dynamic_slice(jnp.tanh(signal), (7 * week,), (7,))
    return 100 * jax.lax.dynamic_slice(recent, (day,), (3,))


generator = np.random.default_rng(0)
params = {name: generator.standard_normal((16, 16), np.float32) for name in ("query", "key")}
for length in (1024, 1024, 1000):
    tokens = np.zeros((1024, 16), np.float32)
    tokens[:length] = generator.standard_normal((length, 16))
    params, loss = train_step(params, tokens)
    print(f"loss {loss:.2f}")

signal = np.arange(30, dtype=np.float32) / 30
print("forecast with jit", np.int32(forecast(signal, 4, 1)))
with jax.disable_jit():
    print("forecast without ", np.int32(forecast(signal, 4, 1)))
