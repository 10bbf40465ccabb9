"""`hlotool run`: inputs, results, `--expect`, and each way to fail."""

import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from pods import DEVICES, both_engines, module
from random_scope import HELD_TYPES

SUM = DEVICES / "sum.hlo"
SCALE = "x = f32[2] parameter(0)\nk = f32[] parameter(1)\nb = f32[2] broadcast(k)\nROOT y = f32[2] multiply(x, b)"


@pytest.fixture
def run(cli, tmp_path, monkeypatch):
    """Runs a file, or an entry computation's text, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(source, *options, backend="numpy"):
        if isinstance(source, str):
            (tmp_path / "m.hlo").write_text(module(source).to_text())
        return cli("run", "m.hlo" if isinstance(source, str) else source, "--backend", backend, *options)

    return run


@pytest.fixture
def values(run):
    """The first output of each device."""

    def values(source, *options):
        done = run(source, "--format", "json", *options)
        assert done.exit_code == 0, done.stderr
        return [device["outputs"][0]["values"] for device in json.loads(done.stdout)["devices"]]

    return values


def identity(shape):
    return f"x = {shape} parameter(0)"


@pytest.mark.parametrize("backend", ["numba", "auto"])
def test_the_training_step_on_four_replicas(run, backend):
    step = [DEVICES.parent / "examples" / "data_parallel.hlo", "--replicas", 4]
    assert run(*step, "-o", "reference.npz").exit_code == 0
    done = run(*step, "--expect", "reference.npz", backend=backend)
    assert done.exit_code == 0 and done.stdout.startswith("replicas 0-3:\n"), done.stderr


@both_engines
def test_json(run, backend):
    done = run(SUM, "--replicas", 2, "--input", "f32[2,2] {{1, 2.5}, {3, 5.25}}", "--format", "json", backend=backend)
    outputs = [{"shape": "f32[2]", "values": [4.0, 7.75]}]
    assert json.loads(done.stdout) == {"devices": [{"replica": r, "partition": 0, "outputs": outputs} for r in (0, 1)]}


@pytest.mark.parametrize(
    ("shape", "literal", "expected"),
    [
        ("bf16[4]", "{nan, inf, -inf, 0.5}", ["nan", "inf", "-inf", 0.5]),
        ("f32[]", "nan", "nan"),
        ("pred[2]", "{true, false}", [True, False]),
        ("u64[]", "18446744073709551615", 2**64 - 1),
        ("s4[1]", "{-8}", [-8]),
        ("c64[1]", "{(1, -inf)}", [[1, "-inf"]]),
        ("f32[2,0]", "{{}, {}}", [[], []]),
    ],
)
def test_json_values(values, shape, literal, expected):
    assert values(identity(shape), "--input", f"{shape} {literal}") == [expected]


def test_the_summary(run, golden):
    done = run(
        """id = u32[] replica-id()
        two = u32[] constant(2)
        half = u32[] divide(id, two)
        x = f32[4] constant({1, nan, -2.5, inf})
        long = s32[3,100] iota(), iota_dimension=1
        pair = (f32[4], s32[3,100]) tuple(x, long)
        none = f32[0] constant({})
        flags = pred[2] constant({true, false})
        end = token[] after-all()
        ROOT t = (u32[], (f32[4], s32[3,100]), f32[0], pred[2], token[]) tuple(half, pair, none, flags, end)""",
        *("--replicas", 3),
    )
    golden.check(DEVICES / "summary.txt", done.stdout)


@pytest.mark.parametrize(
    ("fill", "expected"),
    [("zeros", [[0] * 3] * 2), ("ones", [[1] * 3] * 2), ("iota", [[0, 1, 2]] * 2), ("device-id", [[0] * 3, [1] * 3])],
)
def test_fills(values, fill, expected):
    assert values(identity("f32[3]"), "--replicas", 2, "--fill", fill) == expected


def test_the_random_fill_goes_by_the_seed_and_the_device(values):
    first, again, other = (np.array(values(identity("f32[8]"), "--replicas", 2, "--seed", n)) for n in (1, 1, 2))
    assert np.array_equal(first, again) and len({*first.flat, *other.flat}) == 32 and np.abs(first).max() <= 1


def test_inputs_from_files_and_literals(values):
    np.save("each.npy", np.asfortranarray([[1, 2], [3, 4]], ">f8"))
    np.savez("ordered.npz", np.float32([1, 2]), 3)
    np.savez("named.npz", k=3, x=[1, 2])
    assert values(SCALE, "--replicas", 2, "--input", "each.npy", "--input", "f32[] 2") == [[2, 4], [6, 8]]
    assert values(SCALE, "--input", "ordered.npz") == values(SCALE, "--input", "named.npz") == [[3, 6]]
    assert values(SCALE, "--input", "{1, 2}", "--input", "-0.5") == [[-0.5, -1]]
    assert values(SCALE, "--input", "{1, 2}", "--fill", "ones") == [[1, 2]]


@pytest.mark.parametrize("element_type", [each.text for each in HELD_TYPES])
def test_output_then_expect_and_input_for_every_type(run, element_type):
    source, two = identity(f"{element_type}[40]"), ("--replicas", 2)
    first = run(source, *two, "-o", "out.npz")
    assert first.exit_code == 0, first.stderr
    assert run(source, *two, "--expect", "out.npz").exit_code == 0
    assert run(source, *two, "--expect", "out.npz", "--seed", 1).exit_code == 1
    assert run(source, *two, "--input", "out.npz", "--seed", 1).stdout == first.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--input", "1"), "one value for an array"),
        (("--input", "f32[2]{0} 1"), "one value for an array"),
        (("--input", "[1, 2]"), "neither a file nor a literal"),
        (("--infeed", "{1, 2}"), "neither a file nor a literal"),
        (("-o", "a.npz", "--outfeed", "./a.npz"), "a file each"),
        (("-o", "."), "it is a folder"),
        (("--against", "auto"), "a definite backend"),
    ],
)
def test_what_would_mislead_is_refused_before_the_run(run, arguments, message):
    done = run(identity("f32[2]"), *arguments)
    assert (done.exit_code, done.stdout) == (2, "")
    assert message in done.stderr


def test_results_may_go_to_a_device(run):
    assert run(identity("f32[2]"), "-o", os.devnull).exit_code == 0


def test_literals_may_have_a_layout_or_no_shape(run):
    given = identity("f32[2]"), "--input", "f32[2]{0} {1, 2}", "--expect"
    assert [run(*given, each).exit_code for each in ("{1, 2}", "{1, 3}")] == [0, 1]


def test_a_mismatch_names_the_worst_element(run):
    given = [identity("f32[2,2]"), "--input", "{{1, 2}, {3, nan}}", "--expect", "f32[2,2] {{1.01, 2}, {3.5, nan}}"]
    done = run(*given)
    assert done.exit_code == 1
    assert "output 0 differs in 2 of 4 elements; the worst at [1, 0] is 3.0, but 3.5 is expected" in done.stderr
    assert [run(*given, *each).exit_code for each in (("--atol", 0.4), ("--atol", 0.5), ("--rtol", 0.2))] == [1, 0, 0]


@pytest.mark.parametrize(
    ("shape", "got", "wanted", "message"),
    [
        ("f32[]", "f32[] 1", "f32[] inf", "is 1.0, but inf is expected"),
        ("f32[]", "f32[] nan", "f32[] 1", "is nan, but 1.0 is expected"),
        ("s64[]", "s64[] 9007199254740993", "s64[] 9007199254740992", "is 9007199254740993"),
        ("f32[]", "f32[] 1", "f32[2] {1, 1}", "is f32[], but f32[2] is expected"),
        ("f32[]", "f32[] 1", "(f32[] 1, f32[] 1)", "the result has 1 array, but 2 are expected"),
    ],
)
def test_mismatches_that_a_tolerance_must_not_hide(run, shape, got, wanted, message):
    done = run(identity(shape), "--input", got, "--expect", wanted)
    assert done.exit_code == 1 and message in done.stderr


def test_feeds_from_and_to_files(run):
    source = """start = token[] after-all()
      in = (s32[2], token[]) infeed(start)
      x = s32[2] get-tuple-element(in), index=0
      y = s32[2] negate(x)
      ROOT out = token[] outfeed(y, start), outfeed_shape=s32[2]"""
    assert run(source, "--replicas", 2, "--infeed", "s32[2,2] {{1, 2}, {3, 4}}", "--outfeed", "out.npz").exit_code == 0
    assert np.load("out.npz")["outfeed_0"].tolist() == [[-1, -2], [-3, -4]]


def test_a_plugin_gives_a_custom_call_its_meaning(values, tmp_path):
    plugin = "import hlotool\nhlotool.register_custom_call('mirrored', lambda call, x: x[::-1])"
    (tmp_path / "plugin.py").write_text(plugin)
    source = 'x = s32[3] parameter(0)\ny = s32[3] custom-call(x), custom_call_target="mirrored"'
    assert values(source, "--plugin", "plugin.py", "--fill", "iota") == [[2, 1, 0]]


def test_elided_constants(run):
    refused, filled = (run("c = f32[100] constant({...})", *options) for options in ((), ("--fill-elided",)))
    assert refused.exit_code == 3 and "--xla_dump_large_constants" in refused.stderr
    assert (filled.exit_code, filled.stderr) == (0, "using random values for 1 constant that the dump left out\n")


def test_all_that_cannot_run_is_listed_with_its_line(run):
    done = run('a = f32[] custom-call(), custom_call_target="one"\nb = f32[] custom-call(a), custom_call_target="two"')
    assert done.exit_code == 3 and "m.hlo:9:" in done.stderr and "m.hlo:10:" in done.stderr


def test_repeat_reports_the_median(run):
    assert run(SCALE, "--repeat", 3).stderr.startswith("3 runs: median ")


@pytest.mark.parametrize(
    ("source", "options", "status", "message"),
    [
        (DEVICES / "missing.hlo", [], 2, "missing.hlo: No such file"),
        (DEVICES / "summary.txt", [], 1, "summary.txt:1:"),
        ("x = f32[2] parameter(0)\ny = f32[3] negate(x)", [], 1, "m.hlo:10:"),
        ("x = f32[2] parameter(0)\ny = f32[2] frobnicate(x)", [], 3, "frobnicate"),
        (identity("f32[99999999999999]"), [], 3, "the run needs about"),
        (SCALE, ["--replicas", 5000], 3, "past the limit of 4,096"),
        (
            SCALE,
            ["--input", "f32[3] {1, 2, 3}"],
            2,
            "parameter 0 (%x) is f32[2], but its argument has the dimensions [3]",
        ),
        (SCALE, ["--input", "f64[2] {1, 0.1}"], 2, "0.1 at [1] does not convert exactly"),
        (SCALE, ["--input", "f32[3,2] {{1,2},{3,4},{5,6}}"], 2, "has values for 3 devices, but the run has 1"),
        (SCALE, ["--input", "f32[2] {1, 2"], 2, "the input: "),
        (SCALE, ["--input", "f32[2] {...}"], 2, "has no values"),
        (SCALE, ["--input", "{1, 2}", "--input", "1", "--input", "1"], 2, "3 times, but the module has 2 parameters"),
        (SCALE, ["--input", "missing.npy"], 2, "cannot read the input missing.npy: No such file"),
        (SCALE, ["--input", "m.hlo"], 2, "neither a .npy file nor a .npz file"),
        (SCALE, ["--input", "pickled.npy"], 2, "allow_pickle=False"),
        (SCALE, ["--input", "cut.npz"], 2, "cannot read the input cut.npz"),
        (SCALE, ["--input", "one.npz"], 2, "holds 1 array, but the module's parameters take 2"),
        (SCALE, ["--infeed", "f32[] 1"], 2, "but the module reads nothing"),
        (SCALE, ["--plugin", "bad.py"], 2, "the plugin failed at bad.py:2: ZeroDivisionError"),
        (SCALE, ["-o", "missing/out.npz"], 2, "there is no folder missing"),
        (SCALE, ["-o", "m.hlo"], 2, "the output would replace the module"),
        (SCALE, ["--expect", ""], 2, "--expect needs a value"),
        (SCALE, ["--rtol", 1], 2, "need --expect"),
        (SCALE, ["--timeout", "nan"], 2, "--timeout"),
        (DEVICES / "stall.hlo", ["--timeout", 0.05], 3, "the time limit ran out"),
    ],
    ids=lambda each: each if isinstance(each, int) else "",
)
def test_each_failure_has_its_message_and_status(run, tmp_path, source, options, status, message):
    np.save("pickled.npy", np.array([{}, {}]), allow_pickle=True)
    np.savez("one.npz", np.zeros(2))
    (tmp_path / "cut.npz").write_bytes((tmp_path / "one.npz").read_bytes()[:80])
    (tmp_path / "bad.py").write_text("\n1 / 0")
    done = run(source, *options)
    assert (done.exit_code, done.stdout) == (status, "") and message in done.stderr, done.stderr


@both_engines
def test_ctrl_c_stops_an_endless_loop(tmp_path, backend):
    # The trace of a first meeting shows that the run has begun.
    meeting = "id = u32[] collective-permute(u32[] replica-id()), source_target_pairs={{0,1},{1,0}}"
    (tmp_path / "m.hlo").write_text((DEVICES / "stall.hlo").read_text().replace("id = u32[] replica-id()", meeting))
    options = [tmp_path / "m.hlo", "--backend", backend, "--trace-collectives", "--timeout", "120"]
    with subprocess.Popen(
        [sys.executable, "-m", "hlotool", "run", *options],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
    ) as process:
        assert any("collective-permute" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (130, "interrupted\n")
