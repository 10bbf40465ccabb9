"""Custom-calls whose function is under `@njit`, and the engine's own `@njit` routines."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

import hlotool

LOOP = """
body {
  s = (s32[], f32[2,3]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  x = f32[2,3] get-tuple-element(s), index=1
  c = (s32[], f32[2,3]) custom-call(i, x), custom_call_target="step", backend_config={"factor": 0.5, "add": [1, 2, 3]}
  j = s32[] get-tuple-element(c), index=0
  y = f32[2,3] get-tuple-element(c), index=1
  z = f32[2,3] negate(y)
  ROOT t = (s32[], f32[2,3]) tuple(j, z)
}
test {
  s = (s32[], f32[2,3]) parameter(0)
  i = s32[] get-tuple-element(s), index=0
  n = s32[] constant(7)
  ROOT l = pred[] compare(i, n), direction=LT
}
ENTRY e {
  x = f32[2,3] parameter(0)
  zero = s32[] constant(0)
  s = (s32[], f32[2,3]) tuple(zero, x)
  ROOT w = (s32[], f32[2,3]) while(s), body=body, condition=test
}"""
ONE = 'ENTRY e {\n x = f32[3] parameter(0)\n ROOT c = f32[3] custom-call(x), custom_call_target="f"\n}'
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@numba.njit
def step(call, count, x):
    result = np.empty(call.results[1][0], call.results[1][1])
    for row, column in np.ndindex(x.shape):
        result[row, column] = x[row, column] * call.attributes["factor"] + call.attributes["add"][column]
    return np.int32(count[()] + 1), result


def compiled(text, backend="numba", **functions):
    return hlotool.compile(hlotool.parse(text), backend=backend, custom_calls=functions)


def python_calls_during(action):
    calls = []
    sys.setprofile(lambda frame, event, argument: calls.append(event))
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(calls)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_jitted_function_is_called_as_any_other(backend):
    expected = X
    for _ in range(7):
        expected = -(expected / 2 + [1, 2, 3])
    count, result = compiled(LOOP, backend, step=step)(X)
    assert count == 7
    np.testing.assert_array_equal(result, expected)


def test_no_python_runs_between_the_trips():
    short, long = (compiled(LOOP.replace("(7)", f"({trips})"), step=step) for trips in (7, 70))
    assert (short(X)[0], long(X)[0]) == (7, 70)
    assert python_calls_during(lambda: long(X)) == python_calls_during(lambda: short(X))


def test_one_module_can_run_with_different_functions():
    functions = numba.njit(lambda call, x: x + x), numba.njit(lambda call, x: x[::-1]), lambda call, x: -x
    results = [compiled(ONE, f=function)(X[1]).tolist() for function in functions]
    assert results == [[6, 8, 10], [5, 4, 3], [-3, -4, -5]]


@numba.njit
def refuses(call, x):
    if x[0] > 1:
        raise ValueError("too large")
    return x


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (refuses, "raised ValueError: too large"),
        (numba.njit(lambda call, x: x[1:]), r"returned f32\[2\], not f32\[3\]"),
        (numba.njit(lambda call, x: np.zeros(3)), r"returned f64\[3\], not f32\[3\]"),
        (numba.njit(lambda call, x: x.no_such_thing), "Numba cannot compile"),
    ],
)
def test_a_failure_is_an_error_at_the_call(function, message):
    with pytest.raises(hlotool.HloError, match=message) as caught:
        compiled(ONE, f=function)(X[1])
    assert caught.value.diagnostics[0].span.line == 3


def run_cholesky(cache, size, **variables):
    """In a new process: whether Numba was imported."""
    text = f"ENTRY e {{ x = f32[{size},{size}] parameter(0)  ROOT c = f32[{size},{size}] cholesky(x), lower=true }}"
    program = (
        f"import sys, hlotool, numpy; unit = numpy.eye({size}, dtype='f')\n"
        f"assert (hlotool.compile(hlotool.parse({text!r}), backend='numba')(4 * unit) == 2 * unit).all()\n"
        "print('numba' in sys.modules)"
    )
    environment = {**os.environ, "HLOTOOL_CACHE_DIR": str(cache), **variables}
    return subprocess.check_output([sys.executable, "-c", program], env=environment, text=True) == "True\n"


def test_a_routine_is_compiled_once_for_all_modules(tmp_path):
    assert [run_cholesky(tmp_path, size) for size in (4, 20, 30)] == [False, True, False]


def test_numba_s_switch_leaves_routines_to_the_reference_engine(tmp_path):
    assert not run_cholesky(tmp_path, 20, NUMBA_DISABLE_JIT="1")
