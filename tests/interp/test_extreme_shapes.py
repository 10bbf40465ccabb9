"""Every op at the highest rank, on empty arrays with huge dimensions, and below its bounds at run time."""

import json
import math

import numpy as np
import pytest
from agreement import assert_same
from any_shape import CALLEES, listed, module_text, uses

import hlotool
from hlotool.interp.base.values import flatten

OPS = list(uses([2, 3, 4]))
HUGE = 1 << 40
HIGHEST = listed([1] * 63 + [2])


def run(name, dims, backend="numpy", dynamic=(), sizes=None):
    executable = hlotool.compile(hlotool.parse(module_text(dims, uses(dims)[name], dynamic)), backend=backend)
    x = np.random.default_rng(0).uniform(0, 3, math.prod(sizes or dims)).astype(np.float32).reshape(sizes or dims)
    return flatten(tuple(executable.run_devices([[x]] * executable.replicas)))


def assert_same_elements(got, wanted):
    for ours, theirs in zip(got, wanted, strict=True):
        np.testing.assert_allclose(ours.reshape(-1), theirs.reshape(-1), rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("name", OPS)
def test_the_highest_rank(name):
    wanted = run(name, [2, 3, 4])
    for backend in ("numpy", "numba"):
        assert_same_elements(run(name, [1] * 61 + [2, 3, 4], backend), wanted)


@pytest.mark.parametrize("name", OPS)
def test_an_empty_array_takes_no_time_however_long(name):
    wanted = run(name, [5, 0, 4])
    for backend in ("numpy", "numba"):
        assert_same_elements(run(name, [HUGE, 0, 4], backend), wanted)


# The random ones have no operand to follow, and all-to-all takes no dynamic one.
@pytest.mark.parametrize("name", [name for name in OPS if name not in ("rng", "threefry", "philox", "all-to-all")])
def test_an_op_runs_as_if_its_sizes_had_been_declared(name):
    for sizes in ([0, 3, 4], [3, 0, 4], [2, 2, 2], [0, 0, 2]):
        got = run(name, [3, 3, 4], "auto", (0, 1, 2), sizes)
        assert_same(tuple(got), tuple(run(name, sizes)), 1e-3)
    assert run(name, [3, 3, 4], "auto", (0, 1, 2), [0, 0, 0])


TAKE = "offset_dims={}, collapsed_slice_dims={0}, start_index_map={0}, index_vector_dim=1, slice_sizes={1}"
PUT = "inserted_window_dims={}, update_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=0"
CONVOLVE = """a = f32[1,<=4,1] reshape(x)  k = f32[2,1,1] reshape(pair)
  c = convolution(a, k), window={size=2}, dim_labels=b0f_0io->b0f  r = f32[<=3] reshape(c)"""
SOLVE = """a = f32[4,4] constant({{2,0,0,0}, {0,2,0,0}, {0,0,2,0}, {0,0,0,2}})  b = f32[<=4,1] reshape(x)
  s = triangular-solve(a, b), left_side=true, lower=true, transpose_a=NO_TRANSPOSE  r = f32[<=4] reshape(s)"""
NORM = "r = batch-norm-inference(x, full, full, full, full), epsilon=3, feature_index=0"
SCAN = """s = (f32[<=4], f32[]) scan(x, zero), dimensions={0}, num_carries=1, to_apply=running
  r = get-tuple-element(s), index=0"""


@pytest.mark.parametrize(
    ("lines", "by_size"),
    [
        (f"r = gather(x, picks), {TAKE}", [[0, 0], [1, 1], [2, 1]]),
        ("r = dynamic-slice(x, first), dynamic_slice_sizes={2}", [[0, 0], [1, 0], [1, 2]]),
        ("r = dynamic-update-slice(x, pair, first)", [[], [10], [10, 20]]),
        (f"r = scatter(x, first, pair), {PUT}, to_apply=add", [[], [1], [11, 22]]),
        (f"r = scatter(x, first, full), {PUT}, to_apply=add", [[], [2], [2, 3]]),
        ("t = topk(x), k=3, largest=true  r = get-tuple-element(t), index=0", [[], [1], [2, 1]]),
        ("r = pad(x, zero), padding=-1_0", [[], [], [2]]),
        ("r = slice(x), slice={[1:3]}", [[], [], [2]]),
        ("r = reduce-window(x, zero), window={size=2}, to_apply=add", [[], [], [3]]),
        (
            "r = select-and-scatter(x, pair, zero), window={size=2 stride=2}, select=less, scatter=add",
            [[], [0], [10, 0]],
        ),
        ("r = fft(x), fft_type=RFFT, fft_length={4}", [[], [1], [3, -1]]),
        (CONVOLVE, [[], [], [50]]),
        (SOLVE, [[], [0.5], [0.5, 1]]),
        (NORM, [[], [1], [1, 1.5]]),
        (SCAN, [[], [1], [1, 3]]),
    ],
)
def test_an_operand_that_is_smaller_than_what_the_op_takes(lines, by_size):
    module = hlotool.parse(f"""{CALLEES}
running {{ a = f32[] parameter(0)  b = f32[] parameter(1)  c = add(a, b)  ROOT t = tuple(c, c) }}
ENTRY main {{
  x = f32[<=4] parameter(0)  zero = f32[] constant(0)  first = s32[] constant(0)  picks = s32[2] constant({{1, 0}})
  pair = f32[2] constant({{10, 20}})  full = f32[4] constant({{1, 1, 1, 1}})
  {lines}
}}""")
    executable = hlotool.compile(module)
    assert [executable(np.float32([1, 2][:size])).tolist() for size in range(3)] == by_size


def entry(*lines):
    return f"{CALLEES}ENTRY main {{ {'  '.join(lines)} }}"


def nested(levels, body):
    """Computations of two scalars, each of which uses the one before it where `body` says CALLEE."""
    start = "x = f32[] parameter(0)  y = f32[] parameter(1)"
    texts = [f"c{n} {{ {start}  {body.replace('CALLEE', f'c{n - 1}')} }}" for n in range(1, levels)]
    return "\n".join([f"c0 {{ {start}  r = subtract(x, y) }}", *texts])


SPREAD = f"window={{size=2 stride={1 << 60} lhs_dilate={1 << 60}}}"
REDUCERS = nested(128, "v = f32[1] reshape(x)  r = reduce(v, y), dimensions={0}, to_apply=CALLEE")
FUSIONS = nested(1000, "r = f32[] fusion(x, y), kind=kLoop, calls=CALLEE")


@pytest.mark.parametrize(
    ("text", "options", "says"),
    [
        (entry(f"p = f32[0,{1 << 62},4] parameter(0)"), [], "is empty, but"),
        (entry(f"p = f32[0,{1 << 62},4] constant({{}})"), ["--backend", "numba"], "is empty, but"),
        (entry(f"p = f32[{1 << 20},{1 << 20},0] parameter(0)"), ["--format", "json"], "empty lists"),
        (entry(f"p = f32[{HIGHEST}] parameter(0)"), ["--replicas", "2", "--output", "o.npz"], "axis for the devices"),
        (
            entry("p = f32[4] parameter(0)  z = f32[] constant(0)", f"r = reduce-window(p, z), {SPREAD}, to_apply=add"),
            [],
            "dilation",
        ),
        (REDUCERS, ["--backend", "numpy"], "nested too deeply"),
    ],
    ids=["parameter", "constant", "json", "npz", "window", "reducers"],
)
def test_what_numpy_cannot_hold_is_past_a_limit(text, options, says, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = cli("run", "-", *options, input=text)
    assert (done.exit_code, says in done.stderr) == (3, True)


def test_complex_numbers_of_the_highest_rank_as_json(cli):
    text = entry(f"z = c64[] constant((1, inf))  r = c64[{HIGHEST}] broadcast(z), dimensions={{}}")
    (output,) = json.loads(cli("run", "-", "--format", "json", input=text).stdout)["devices"][0]["outputs"]
    assert json.dumps(output["values"]) == "[" * 64 + '[1.0, "inf"], [1.0, "inf"]' + "]" * 64


def test_a_tiled_bitcast_of_the_highest_rank():
    tiled = f"f32[{listed([1] * 62)},2,4]{{{listed(reversed(range(64)))}:T(2,2)}}"
    executable = hlotool.compile(hlotool.parse(entry(f"p = {tiled} parameter(0)  r = f32[8] bitcast(p)")))
    assert executable(np.arange(8, dtype=np.float32).reshape([1] * 62 + [2, 4])).tolist() == [0, 1, 4, 5, 2, 3, 6, 7]


def test_deep_calls_are_past_a_limit_and_no_error(cli):
    said = cli("stats", "-", input=FUSIONS)
    assert (said.exit_code, "calls nest deeper" in said.stderr, "has errors" in said.stderr) == (0, True, False)
    with pytest.raises(hlotool.UnsupportedError, match="calls nest deeper"):
        hlotool.diff(hlotool.parse(FUSIONS), hlotool.parse(FUSIONS))
