"""The job of docs/tutorial.md: a recurrent network on four devices. It wastes memory, and ends in NaN."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import hlotool

jax.config.update("jax_num_cpu_devices", 4)
by_rows = NamedSharding(Mesh(jax.devices("cpu"), ("fsdp",)), PartitionSpec("fsdp"))


def cell(params, state, token):
    with jax.named_scope("embed"):
        unit = token / jnp.linalg.norm(token, axis=-1, keepdims=True)
    with jax.named_scope("mlp"):
        hidden = jax.lax.with_sharding_constraint(jax.nn.relu((state + unit) @ params["up"]), by_rows)
        return jax.lax.with_sharding_constraint(jnp.tanh(hidden @ params["down"]), by_rows)


def loss_of(params, tokens):
    state, _ = jax.lax.scan(
        lambda state, token: (cell(params, state, token), None), tokens[:, 0], tokens.swapaxes(0, 1)
    )
    return jnp.mean((state - tokens[:, -1]) ** 2)


@jax.jit
def train_step(params, tokens):
    loss, grads = jax.value_and_grad(loss_of)(params, tokens)
    return jax.tree.map(lambda weight, grad: weight - 0.1 * grad, params, grads), loss


def batch(rows):
    tokens = np.zeros((32, 4, 1024), np.float32)
    tokens[:rows] = generator.standard_normal((rows, 4, 1024))
    return jax.device_put(tokens, by_rows)


generator = np.random.default_rng(0)
shapes = {"up": (1024, 4096), "down": (4096, 1024)}
params = {name: generator.standard_normal(shape, np.float32) / 64 for name, shape in shapes.items()}
params, _ = jax.block_until_ready(train_step(jax.device_put(params, by_rows), batch(32)))
with jax.profiler.trace("profile"):
    for tokens in (batch(32), batch(32), batch(30)):
        before, (params, loss) = params, jax.block_until_ready(train_step(params, tokens))
        print(f"loss {loss:.1f}")
if jnp.isnan(loss):
    hlotool.jax.save("bad_step", train_step, before, tokens)
