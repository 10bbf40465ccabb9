"""Custom-calls that users register, what is refused, and the LAPACK family against jaxlib's own."""

import functools
import json
import re

import numpy as np
import pytest
from library_calls import known_targets
from paths import ROOT

import hlotool
from hlotool.interp.base import custom_calls as registry
from hlotool.interp.reference.placeholders import fill_elided
from hlotool.passes.transform.library import markers

PLUGINS = ROOT / "testdata" / "plugins"

on_both_engines = pytest.mark.parametrize("backend", ["numpy", "numba"])


@pytest.fixture(autouse=True)
def nothing_stays_registered():
    yield
    registry.REGISTERED.clear()


def call(target, result, backend="numpy", config=""):
    text = f"""HloModule m
    ENTRY main {{
      x = f32[2] parameter(0)
      ROOT y = {result} custom-call(x), custom_call_target="{target}", backend_config={json.dumps(config)}
    }}"""
    return hlotool.compile(hlotool.parse(text), backend=backend)(np.array([1, 2], np.float32))


@on_both_engines
def test_a_plugin_file(cli, backend):
    options = ["--plugin", PLUGINS / "scale.py", "--input", "f32[3] {1, -2, 4}", "--backend", backend]
    result = cli("run", PLUGINS / "scale.hlo", *options, "--format", "json")
    assert [each["values"] for each in json.loads(result.stdout)["devices"][0]["outputs"]] == [[2.5, -5, 10], 2]


@on_both_engines
def test_a_call_with_a_side_effect_runs_each_time_and_an_unused_pure_one_never(backend):
    logged, tripled = [], []
    hlotool.register_custom_call("log", lambda call, x: logged.append(int(x)))
    hlotool.register_custom_call("triple", lambda call, x: tripled.append(int(x)) or x * 3)
    assert hlotool.compile(hlotool.load(PLUGINS / "in_a_loop.hlo"), backend=backend)() == 27
    assert logged == tripled == [1, 3, 9]


@on_both_engines
def test_a_registered_function_replaces_a_built_in_one(backend):
    hlotool.register_custom_call("Sharding", lambda call, x: -x)
    assert call("Sharding", "f32[2]", backend).tolist() == [-1, -2]


@pytest.mark.parametrize(
    "config", ['{"n": 3, "name": "a, b", "dims": [1, 2]}', '{n = 3 : i64, name = "a, b", dims = array<i64: 1, 2>}']
)
def test_a_function_is_told_the_configuration_and_the_results(config):
    seen = []
    hlotool.register_custom_call("f", lambda call, x: seen.append(call) or np.zeros(*call.results[0]))
    zeros, token = call("f", "(s8[1,3], token[])", config=config)
    assert (zeros.dtype, zeros.shape, token) == (np.int8, (1, 3), None)
    assert (seen[0].target, seen[0].backend_config) == ("f", config)
    assert seen[0].attributes == {"n": 3, "name": "a, b", "dims": [1, 2]}


@on_both_engines
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda call, x: x.astype(np.float64), r"returned f64\[2\], not f32\[2\]"),
        (lambda call, x: x[:1], r"returned f32\[1\], not f32\[2\]"),
        (lambda call, x: None, "returned None"),
        (lambda call, x: 1 // 0, "raised ZeroDivisionError"),
        (lambda call, x: x.fill(0), "read-only"),
    ],
)
def test_a_faulty_function_is_named_with_its_line(function, message, backend):
    hlotool.register_custom_call("f", function)
    with pytest.raises(hlotool.HloError, match=f":4:.*the function for 'f' .*{message}"):
        call("f", "f32[2]", backend)


def test_a_built_in_target_with_the_wrong_signature_is_an_error():
    for target in known_targets() - {*markers.WITHOUT_VALUE}:
        with pytest.raises(hlotool.HloError, match=f"{re.escape(target)}|lapack_|callback"):
            call(target, "(f32[3], s32[5])")


@on_both_engines
def test_all_that_cannot_run_is_listed_before_anything_runs(backend):
    with pytest.raises(hlotool.UnsupportedError) as caught:
        hlotool.compile(hlotool.load(PLUGINS / "cannot_run.hlo"), backend=backend)
    assert re.findall(r":(\d+):\d+: error.*\[(.*)\]", str(caught.value)) == [
        ("5", "unknown-custom-call"),
        ("14", "elided-constant"),
        ("16", "unknown-custom-call"),
    ]
    assert any("--xla_dump_large_constants" in note.message for note in caught.value.diagnostics[1].notes)


def test_elided_constants_are_filled_from_the_seed():
    module = hlotool.parse("HloModule m\nENTRY main {\nROOT c = bf16[50] constant({...})\n}")
    first, again, other = (hlotool.compile(fill_elided(module, seed), backend="numpy")() for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and (abs(first) <= 1).all()
    assert "{...}" in module.to_text()


@functools.cache
def jax_linear_algebra(dtype):
    """The module that JAX writes for some factorisations, its arguments, and jaxlib's results."""
    jax = pytest.importorskip("jax")
    linalg, scipy = jax.numpy.linalg, jax.scipy.linalg

    def factorise(square, tall):
        positive = square @ square.conj().mT + np.eye(5, dtype=dtype)
        return [
            linalg.solve(square, tall),
            jax.lax.linalg.lu(tall.mT),
            linalg.cholesky(positive),
            linalg.cholesky(-positive),
            scipy.solve_triangular(positive, tall, trans="C"),
            linalg.qr(tall, "complete"),
            linalg.qr(tall.mT),
            scipy.qr(tall[0], pivoting=True),
            jax.lax.linalg.ormqr(*jax._src.lax.linalg.geqrf(square), tall, transpose=True),
            jax.lax.linalg.tridiagonal_solve(square[:, 0], square[:, 1] + 9, square[:, 2], tall),
            # The phase of a vector is LAPACK's free choice, and differs between its builds.
            jax.tree.map(abs, [linalg.eigh(square, "U", False), linalg.svd(tall), linalg.svd(tall.mT, False)]),
            linalg.svd(tall, compute_uv=False),
            linalg.pinv(tall),
            jax.tree.map(lambda x: abs(x).sort(), jax.lax.linalg.eig(square)),
        ]

    numbers = np.random.default_rng(0).normal(size=(2, 5, 8, 2)) @ [1, 1j]
    arguments = np.split((numbers if np.dtype(dtype).kind == "c" else numbers.real).astype(dtype), [5], -1)
    with jax.enable_x64():
        lowered = jax.jit(factorise).lower(*arguments)
        wanted = list(map(np.asarray, jax.tree.leaves(lowered.compile()(*arguments))))
    return hlotool.from_proto(lowered.compiler_ir("hlo").as_serialized_hlo_module_proto()), arguments, wanted


@on_both_engines
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("complex128", 1e-12)])
def test_lapack_calls_give_what_jaxlib_gives(dtype, tolerance, backend):
    module, arguments, wanted = jax_linear_algebra(dtype)
    for ours, theirs in zip(hlotool.compile(module, backend=backend)(*arguments), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, tolerance, tolerance, strict=True)


def test_a_matrix_with_nan_spoils_only_its_own_results():
    text = """HloModule m
    ENTRY main {
      a = f32[2,1,1] constant({{{nan}}, {{3}}})
      ROOT r = (f32[2,1,1], f32[2,1], s32[2]) custom-call(a), custom_call_target="lapack_ssyevd_ffi",
        backend_config={mode = 86 : ui8, uplo = 76 : ui8}
    }"""
    _, values, failed = hlotool.compile(hlotool.parse(text), backend="numpy")()
    np.testing.assert_array_equal(values, [[np.nan], [3]])
    assert failed.tolist() == [1, 0]


def test_the_manual_shows_the_tested_plugin():
    assert (PLUGINS / "scale.py").read_text() in (ROOT / "docs/running.md").read_text()


@on_both_engines
def test_functions_for_one_executable_go_first_and_reach_no_other(backend):
    text = """HloModule m
    ENTRY main {
      x = f32[2] parameter(0)
      ROOT y = f32[2] custom-call(x), custom_call_target="Sharding", backend_config={index = 3 : ui64}
    }"""
    module, x = hlotool.parse(text), np.array([1, 2], np.float32)
    functions = {"Sharding": lambda call, x: x * call.attributes["index"]}
    bound = hlotool.compile(module, backend=backend, custom_calls=functions)
    assert hlotool.compile(module, backend=backend)(x).tolist() == [1, 2]
    assert bound(x).tolist() == [3, 6]


def test_attributes_are_read_as_mlir_reads_them():
    config = r"""{big = 0x419D6F3454000000 : f64, low = 0xFF800000 : f32, inner = {low = 7 : i32}, on,
        text = "a\22b\0A\C3\A9", grid = dense<[[0, 1], [2, 3]]> : tensor<2x2xi32>, same = dense<1.5> : tensor<2xf32>}"""
    assert registry.CustomCall("f", config, ()).attributes == {
        "big": 123456789.0,
        "low": -np.inf,
        "inner": {"low": 7},
        "on": True,
        "text": 'a"b\né',
        "grid": [[0, 1], [2, 3]],
        "same": [1.5, 1.5],
    }
