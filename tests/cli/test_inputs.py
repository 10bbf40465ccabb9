"""Inputs as people have them: saved by name, as global arrays, in float64, zipped by hand, or in a snapshot."""

import json
import zipfile

import numpy as np
import pytest
from paths import TESTDATA

DIFFERENCE = """HloModule m
ENTRY main {
  x.1 = f32[2] parameter(0)
  p__w__.1 = f32[2] parameter(1), metadata={op_name="p[\\'w\\']"}
  ROOT d = f32[2] subtract(x.1, p__w__.1)
}"""
SHARDED = """HloModule m, is_scheduled=true, num_partitions=4
ENTRY main {
  ROOT x = f32[1,2] parameter(0), sharding={devices=[2,1,2]<=[2,2]T(1,0) last_tile_dim_replicate}
}"""
NAMED = """func.func public @main(%arg0: tensor<f32> loc("x")) -> (tensor<f32> {jax.result_info = "result['neg']"},
    tensor<f32> {jax.result_info = "result['abs']"}) {
  %0 = stablehlo.negate %arg0 : tensor<f32>
  %1 = stablehlo.abs %arg0 : tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}"""
TEN, ONE = np.float32([10, 20]), np.float32([1, 2])


@pytest.fixture
def run(cli, tmp_path):
    def run_with(text, arrays, *options):
        np.savez(tmp_path / "in.npz", **arrays)
        return cli("run", "-", "--input", tmp_path / "in.npz", *options, "--format", "json", input=text)

    return run_with


def values(done):
    assert done.exit_code == 0, done.output
    return [device["outputs"][0]["values"] for device in json.loads(done.stdout)["devices"]]


@pytest.mark.parametrize(
    "arrays",
    [
        {"p['w']": ONE, "x": TEN},
        {"p__w__": ONE, "x.1": TEN},
        {"p__w__.1": ONE, "x.1": TEN},
        {"data/p['w']": ONE, "data/x": TEN},
        {"arr_1": ONE, "arr_0": TEN},
        {"arg1": ONE, "arg0": TEN},
    ],
    ids=lambda arrays: " ".join(arrays),
)
def test_an_archive_goes_by_the_names_that_people_know(run, arrays):
    assert values(run(DIFFERENCE, arrays)) == [[9, 18]]


@pytest.mark.parametrize(
    ("arrays", "says"),
    [
        ({"w": ONE, "x": TEN}, "nothing is given for `p['w']`; nothing takes `w`"),
        ({"x": TEN}, "nothing is given for `p['w']`"),
        ({"x": TEN, "x.1": ONE}, "nothing takes `x`"),
        ({"p['w']": ONE, "x": TEN, "z": ONE}, "nothing takes `z`"),
    ],
)
def test_names_that_fit_in_part_are_refused(run, arrays, says):
    done = run(DIFFERENCE, arrays)
    assert done.exit_code == 2 and says in done.stderr


def test_float64_is_rounded_only_on_request(run):
    arrays = {"x": np.array([0.1, 1e-60]), "p['w']": np.zeros(2)}
    refused = run(DIFFERENCE, arrays)
    assert refused.exit_code == 2 and "--cast rounds it" in refused.stderr
    assert values(run(DIFFERENCE, arrays, "--cast")) == [[float(np.float32(0.1)), 0]]
    assert run("x = s32[2] parameter(0)", {"x": np.array([0.5, 1])}, "--cast").exit_code == 2


def test_a_global_array_is_cut_by_its_sharding(run):
    assert values(run(SHARDED, {"x": np.float32([[1, 2], [3, 4]])})) == [[[1, 2]], [[3, 4]], [[1, 2]], [[3, 4]]]
    refused = run(SHARDED, {"x": np.zeros((4, 2), np.float32)})
    assert refused.exit_code == 2 and "does not cut f32[4,2]" in refused.stderr


def test_an_archive_zipped_on_a_mac(cli, tmp_path):
    np.save(tmp_path / "x.npy", ONE)
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.mkdir("in")
        archive.write(tmp_path / "x.npy", "in/x.npy")
        archive.writestr("__MACOSX/in/._x.npy", b"\0\5\26\7")
        archive.writestr("in/.DS_Store", b"\0")
    assert values(cli("run", TESTDATA / "devices/sum.hlo", "--input", tmp_path / "in.npz", "--format", "json")) == [
        [1, 2]
    ]


def test_a_snapshot_serves_as_input(cli, tmp_path):
    literal = "arguments { shape { element_type: F32 dimensions: 2 layout { minor_to_major: 0 } } f32s: %s }"
    (tmp_path / "s.pbtxt").write_text(
        f'hlo {{ hlo_module {{ name: "m" }} }} {literal % "[10, 20]"} {literal % "[1, 2]"}'
    )
    assert values(cli("run", "-", "--input", tmp_path / "s.pbtxt", "--format", "json", input=DIFFERENCE)) == [[9, 18]]


def test_outputs_are_shown_and_expected_under_their_names(cli, tmp_path):
    np.savez(tmp_path / "out.npz", **{"result['abs']": np.float32(3), "result['neg']": np.float32(-3)})
    for text in (NAMED, cli("parse", "-", input=NAMED).stdout):
        done = cli("run", "-", "--input", "3", "--expect", tmp_path / "out.npz", input=text)
        assert done.exit_code == 0, done.output
        assert [line.split()[1] for line in done.stdout.splitlines()] == ["name", "result['neg']", "result['abs']"]


def test_arrays_whose_names_say_nothing_go_in_order_only_if_no_other_order_fits(run):
    done = run(DIFFERENCE, {"weight": ONE, "data": TEN})
    assert done.exit_code == 2 and "`weight` and `data` would fit `x` and `p['w']` in either order" in done.stderr
    assert run(DIFFERENCE, {"layer2": ONE, "layer1": TEN}).exit_code == 2
    scaled = "ENTRY e { a = f32[2] parameter(0)  b = s32[2] parameter(1)  c = f32[2] convert(b)  ROOT d = add(a, c) }"
    assert values(run(scaled, {"weight": TEN, "data": np.int32([1, 2])})) == [[11, 22]]
    assert run(scaled, {"weight": TEN, "data": np.int64([1, 2])}).exit_code == 2  # either would be converted


@pytest.mark.parametrize(
    "command",
    [
        "run m.hlo --input in.npz -o in.npz",
        "run m.hlo --expect in.npz -o ./in.npz",
        "run m.hlo --infeed in.npz --outfeed link.npz",
        "extract m.hlo d --input in.npz --with-inputs -o in.hlo",
        "extract m.hlo d --input in.npz --with-inputs link.npz",
        "shrink m.hlo --input in.npz --find-nan -o in.hlo",
        "extract . d --module m -o m.hlo",
        "parse m.hlo --module 0 -o m.hlo",
        "fuse m.hlo --module 0 -o m.hlo",
    ],
)
def test_no_command_replaces_what_it_reads(cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    np.savez("in.npz", TEN, ONE)
    (tmp_path / "link.npz").symlink_to("in.npz")
    (tmp_path / "m.hlo").write_text(f"{DIFFERENCE}\n// -----\n{SHARDED}" if "--module 0" in command else DIFFERENCE)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = cli(*command.split())
    assert done.exit_code == 2 and "would replace" in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
