"""`hlotool.jax`: JAX's calling convention on hlotool's engines, saved calls, and checks of JAX's own results."""

import itertools
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback

import hlotool

WEIGHTS = {"w": jnp.arange(6.0).reshape(2, 3) / 4, "biases": [np.ones(3), None]}


def layer(params, x, *, scale=1.0, unused=None):
    y = jnp.tanh(x @ params["w"] + params["biases"][0]) * scale
    return {"y": y, "parts": (y.sum(), jnp.argmax(y))}


def assert_like_jax(got, wanted):
    assert jax.tree.structure(got) == jax.tree.structure(wanted)
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(wanted), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        np.testing.assert_allclose(ours, theirs, rtol=1e-5)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_pytrees_keywords_and_unused_arguments(backend):
    arguments, keywords = (WEIGHTS, jnp.array([0.5, -1])), {"scale": 3, "unused": np.zeros(4)}
    ours = hlotool.jax.jit(layer, backend)
    assert_like_jax(ours(*arguments, **keywords), jax.jit(layer)(*arguments, **keywords))
    assert ours.executable(*arguments, **keywords).backend == backend


@pytest.mark.parametrize("result", [None, (), 3, (jnp.ones(2),), [jnp.ones(1), {"a": 2.5}]], ids=repr)
def test_any_structure_of_results(result):
    assert_like_jax(hlotool.jax.jit(lambda: result)(), jax.jit(lambda: result)())


def test_one_compile_for_each_signature():
    @partial(hlotool.jax.jit, backend="numpy", static_argnames="times")
    def scaled(x, times):
        return x * times

    x = np.ones(2, np.int32)
    first = scaled.executable(x, 2)
    assert scaled.executable(x + 1, 2) is first
    others = [(x, 3), (x, 2.0), (x[:1], 2), (x.astype(np.int8), 2), (1, 2)]
    assert len({first, *(scaled.executable(*each) for each in others)}) == 6
    assert (scaled(x, times=2.5).tolist(), scaled(x, 2).dtype) == ([2.5, 2.5], np.int32)
    with jax.enable_x64():
        assert scaled(x, 2.5).dtype == np.float64
    with pytest.raises(ValueError, match="hashable"):
        scaled(x, [2])


def test_a_weakly_typed_argument_stays_weak():
    halved = hlotool.jax.jit(lambda x, by: x / by, "numpy")
    x = jnp.ones(2, jnp.bfloat16)
    assert [halved(x, by).dtype for by in (2.0, jnp.asarray(2.0), np.float32(2))] == [x.dtype, x.dtype, np.float32]


def test_typed_keys_go_in_and_come_out():
    def draw(key):
        key, spent = jax.random.split(key)
        return key, jax.random.uniform(spent, (3,))

    (our_key, ours), (their_key, theirs) = (jit(draw)(jax.random.key(7)) for jit in (hlotool.jax.jit, jax.jit))
    assert our_key == their_key and (ours == theirs).all()


def test_the_gradient_of_an_integer():
    gradients = hlotool.jax.jit(jax.grad(lambda x, n: x * n, (0, 1), allow_int=True))(2.0, 3)
    assert (gradients[0], gradients[1].dtype) == (3, jax.dtypes.float0)


def test_a_method_and_a_nested_call():
    class Model:
        @partial(hlotool.jax.jit, static_argnums=0)
        def square(self, x):
            return x * x

    assert Model().square(3.0) == 9
    assert hlotool.jax.jit(jax.grad(Model().square))(3.0) == 6


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_the_real_callbacks_are_called_in_order(backend, capsys):
    seen = []

    def body(total, x):
        jax.debug.print("adding {}", x, ordered=True)
        io_callback(lambda value: seen.append(float(value)), None, total, ordered=True)
        return total + jax.pure_callback(np.square, x, x), None

    assert hlotool.jax.jit(lambda xs: lax.scan(body, 0.0, xs)[0], backend)(np.float32([1, 2, 3])) == 14
    assert (seen, capsys.readouterr().out) == ([0, 1, 5], "adding 1.0\nadding 2.0\nadding 3.0\n")


def test_sharded_functions():
    script = """
import jax, numpy as np, hlotool
jax.config.update("jax_num_cpu_devices", 4)
mesh, x = jax.make_mesh((2, 2), ("a", "b")), np.arange(16, dtype="f").reshape(4, 4)
rows = jax.NamedSharding(mesh, jax.P("a"))
summed = jax.shard_map(lambda x: jax.lax.psum(x, "a"), mesh=mesh, in_specs=jax.P("a"), out_specs=jax.P())
assert (hlotool.jax.jit(summed)(jax.device_put(x, rows)) == x[:2] + x[2:]).all()
assert (hlotool.jax.jit(lambda x: x.T * 2, in_shardings=rows, out_shardings=rows)(x) == x.T * 2).all()
assert hlotool.jax.check(summed, jax.device_put(x, rows)).agrees
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_saved_call_runs_from_the_command_line(cli, tmp_path):
    hlotool.jax.save(tmp_path / "call", jax.jit(layer), WEIGHTS, jnp.array([0.5, -1]), unused=1)
    module, inputs, expected = (tmp_path / "call" / name for name in ("module.hlo", "inputs.npz", "expected.npz"))
    assert list(np.load(inputs)) == ["params['biases'][0]", "params['w']", "x"]
    done = cli("run", module, "--input", inputs, "--expect", expected)
    assert done.exit_code == 0 and "result['parts'][1]" in done.stdout
    assert cli("run", module, "--fill", "ones", "--expect", expected).exit_code == 1


def test_check_agrees_on_a_right_result():
    assert hlotool.jax.check(layer, WEIGHTS, jnp.array([0.5, -1]), scale=2).agrees


@pytest.mark.skipif(jax.__version__ != "0.10.2", reason="later versions of XLA have mended this")
def test_check_names_what_xla_gets_wrong():
    def slice_of_a_slice(x, outer, inner):
        return {"part": lax.dynamic_slice(lax.dynamic_slice(x, [outer], [4]), [inner], [2])}

    arguments = jnp.arange(10.0), 1, 7
    assert hlotool.jax.jit(slice_of_a_slice)(*arguments)["part"].tolist() == [3, 4]
    report = hlotool.jax.check(slice_of_a_slice, *arguments)
    assert not report.agrees and report.outputs[0].output == "result['part']"
    assert report.divergence.opcode == "dynamic-slice" and "one of XLA's passes" in str(report)


def test_check_names_the_output_that_differs():
    counter = itertools.count()

    def restless(x):
        count = io_callback(lambda: np.float32(5 if next(counter) else 0), jax.ShapeDtypeStruct((), np.float32))
        return {"same": x, "varies": x + count}

    report = hlotool.jax.check(restless, jnp.ones(2))
    assert [each.output for each in report.outputs if each.mismatch] == ["result['varies']"]


def test_saving_and_checking_leave_donated_arguments_to_the_caller(tmp_path):
    step = jax.jit(lambda state, *, key: (state["w"] + 1, jax.random.fold_in(key, 1)), donate_argnames=("state", "key"))
    state, key = {"w": jnp.arange(4.0)}, jax.random.key(3)
    hlotool.jax.save(tmp_path, step, state, key=key)
    assert hlotool.jax.check(step, state, key=key).agrees
    assert state["w"].tolist() == [0, 1, 2, 3] and jax.random.key_data(key).tolist() == [0, 3]


def test_a_jax_whose_internals_have_moved_gets_a_message(monkeypatch):
    monkeypatch.setattr(jax.stages.Traced, "lower", lambda self, **options: object())
    with pytest.raises(hlotool.UnsupportedError, match="does not know the internals of jax"):
        hlotool.jax.jit(jnp.sin)(1.0)
