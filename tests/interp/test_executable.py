"""`hlotool.compile` from Python: what an executable takes, what it gives, and what it refuses."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from pods import DEVICES, as_lists, both_engines, failure, module

import hlotool
from hlotool.interp.base.arguments import checker

NEGATE = module("x = f32[2,3] parameter(0)\nROOT y = f32[2,3] negate(x)")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@both_engines
@pytest.mark.parametrize(
    "given",
    [
        np.asfortranarray(X),
        X.astype(">f4"),
        X.astype(np.int64),
        X.astype(float),
        X.tolist(),
        np.repeat(X, 2, 1)[:, ::2],
    ],
    ids=["fortran", "big-endian", "integers", "doubles", "lists", "strided"],
)
def test_arguments_in_any_exact_form(given, backend):
    assert np.array_equal(hlotool.compile(NEGATE, backend=backend)(given), -X)


@pytest.mark.parametrize("writeable", [True, False])
def test_an_argument_is_read_in_place_and_cannot_be_written(writeable):
    given = X.copy()
    given.flags.writeable = writeable
    seen = checker(NEGATE.entry.root.shape, "x")(given)
    assert np.shares_memory(seen, given) and not seen.flags.writeable and given.flags.writeable == writeable


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "the module takes (f32[2,3]), but got 0 of 1 arguments"),
        ((X.T,), "parameter 0 (%x) is f32[2,3], but its argument has the dimensions [3, 2]"),
        ((X.astype(float) / 10,), "its argument is f64, and 0.1 at [0, 1] does not convert exactly"),
        ((np.full((2, 3), 2**62 + 1),), "does not convert exactly"),
        ((X + 1j,), "does not convert exactly"),
        ((X.astype(str),), "its argument is an array of <U"),
        ((None,), "its argument is None"),
        (([[1, 2], [3]],), "its argument is not an array"),
    ],
)
def test_other_arguments_are_refused_by_name(arguments, message):
    status, _, found = failure(hlotool.compile(NEGATE, backend="numpy"), *arguments)
    assert status == 2 and message in found


@both_engines
def test_scalars_tuples_and_tokens(backend):
    found = module("""p = (f32[], (s32[2], token[])) parameter(0)
      x = f32[] get-tuple-element(p), index=0
      rest = (s32[2], token[]) get-tuple-element(p), index=1
      y = f32[] negate(x)
      ROOT t = ((s32[2], token[]), f32[]) tuple(rest, y)""")
    executable = hlotool.compile(found, backend=backend)
    for scalar in (0.1, np.float32(0.1), np.array(0.1, np.float32)):
        (numbers, token), y = executable((scalar, ([1, 2], None)))
        assert (numbers.tolist(), token, type(y), y) == ([1, 2], None, np.ndarray, np.float32(-0.1))
    assert "element 1 of parameter 0 (%p)" in failure(executable, (0.5, X))[2]


@both_engines
@pytest.mark.parametrize("replicas", [1, 2])
def test_results_belong_to_the_caller(backend, replicas):
    found = module("""x = f32[2,3] parameter(0)
      c = f32[2] constant({1, 2})
      v = f32[6] reshape(x)
      y = f32[2,3] negate(x)
      s = f32[2,3] all-reduce(x), replica_groups={}, to_apply=plus
      ROOT t = (f32[2,3], f32[2], f32[6], f32[2,3], f32[2,3]) tuple(x, c, v, y, s)""")
    executable, given = hlotool.compile(found, replicas, backend=backend), X.copy()
    expected = as_lists((X, np.array([1, 2]), X.ravel(), -X, X * replicas))
    for each in executable.run_devices([[given]] * replicas)[0]:
        each[...] = 99
    kept = executable.run_devices([[given]] * replicas)[0]
    given += 1
    executable.run_devices([[given]] * replicas)
    assert as_lists(kept) == expected


@both_engines
def test_feeds(backend):
    found = module("""start = token[] after-all()
      in = (s32[2], token[]) infeed(start)
      x = s32[2] get-tuple-element(in), index=0
      next = token[] get-tuple-element(in), index=1
      out = token[] outfeed(x, next), outfeed_shape=s32[2]
      ROOT y = s32[2] negate(x)""")
    executable, fed, collected = hlotool.compile(found, 2, backend=backend), np.int32([[1, 2], [3, 4]]), [[], []]
    results = executable.run_devices([[], []], infeed=[[fed[:, 0]], [fed[:, 1]]], outfeed=collected)
    fed[...] = 0
    assert [each.tolist() for each in results] == [[-1, -3], [-2, -4]]
    assert np.array(collected).tolist() == [[[1, 3]], [[2, 4]]]
    assert failure(executable.run_devices, [[], []])[::2] == (
        2,
        "%in needs s32[2] from the infeed, which is empty\nthis was on replica 0",
    )


@both_engines
def test_rng_goes_by_the_seed_and_the_device(backend):
    found = module("a = f32[] constant(0)\nb = f32[] constant(1)\nr = f32[4] rng(a, b), distribution=rng_uniform")
    executable = hlotool.compile(found, 2, backend=backend)
    first, again, other = (np.array(executable.run_devices([[], []], seed=seed)) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and len({*first.flat, *other.flat}) == 16


@both_engines
def test_calls_from_several_threads_at_once(backend):
    executable = hlotool.compile(hlotool.load(DEVICES / "uneven_loop.hlo"), 2, backend=backend)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda steps: executable.run_devices([[steps]] * 2), range(40)))
    assert results == [[2**steps] * 2 for steps in range(40)]


def test_wrong_usage():
    two = hlotool.compile(NEGATE, 2, backend="numpy")
    assert failure(two, X)[::2] == (2, "the module runs on 2 replicas; call run_devices with arguments for each")
    assert "arguments needs a list for each, but it has 1" in failure(two.run_devices, [[X]])[2]
    assert "must be a list, not ndarray" in failure(two.run_devices, [X, X])[2]
    assert "outfeed needs a list for each, but it has 0" in failure(two.run_devices, [[X]] * 2, outfeed=[])[2]
    assert "the backends are auto, numpy, numba, cuda" in failure(hlotool.compile, NEGATE, backend="tpu")[2]
    assert failure(hlotool.compile, NEGATE, threads=0)[0] == 2
    with pytest.raises(TypeError, match="compile takes a Module"):
        hlotool.compile(NEGATE.to_text())


@both_engines
def test_what_cannot_fit_is_refused_before_it_is_allocated(backend):
    huge = module("x = f32[] parameter(0)\nb = f32[99999999999999] broadcast(x)\ny = f32[99999999999999] negate(b)")
    status, rule, message = failure(hlotool.compile, huge, backend=backend)
    assert (status, rule) == (3, "memory") and message.startswith("the run needs about 363.8 TiB of memory")


def test_one_device_needs_neither_the_scheduler_nor_numba():
    script = """import sys, hlotool
hlotool.compile(hlotool.parse("x = f32[] parameter(0)\\ny = f32[] negate(x)"), backend="numpy")(1.0)
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "hlotool.interp.runtime.program" in loaded
    assert not {"hlotool.interp.devices.scheduler", "numba", "ml_dtypes", "click", "rich"} & set(loaded)
