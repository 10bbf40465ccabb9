"""`hlotool dump`: the real XLA in a child process. The tests for GPUs need the extra `dump`, and no GPU."""

from importlib.util import find_spec

import pytest
from paths import ROOT

import hlotool
from hlotool.passes.dumping import warnings_in

jax = pytest.importorskip("jax")

REGIONS = ROOT / "testdata" / "frameworks" / "jax_0.12" / "nested.hlo"
HAS_PLUGIN = find_spec("jax_cuda12_plugin") is not None
SQUARE = "HloModule m\nENTRY e {\nx = f32[256,256] parameter(0)\nROOT y = f32[256,256] multiply(x, x)\n}"
needs_plugin = pytest.mark.skipif(not HAS_PLUGIN, reason="needs the extra `dump`; see `make dump-check`")


def test_a_sharded_module_gives_a_folder_that_other_commands_take(cli, tmp_path):
    result = cli("dump", REGIONS, "--target", "cpu", "-o", tmp_path / "dump", "--every-pass")
    assert result.exit_code == 0 and "on each of 4 devices" in result.stderr
    optimized = hlotool.load(result.stdout.strip())
    assert optimized.header.is_scheduled and optimized.entry.parameters[0].shape.dims == (2, 2)
    assert len(hlotool.Dump(tmp_path / "dump").stages) > 10
    again = cli("dump", REGIONS, "--target", "cpu", "-o", tmp_path / "dump")
    assert again.exit_code == 2 and "holds a dump already" in again.stderr


@needs_plugin
@pytest.mark.parametrize("target", ["h100", "a100"])
def test_a_function_of_shapes_is_compiled_for_gpus_that_are_not_there(target, tmp_path):
    mesh = jax.sharding.AbstractMesh((8,), ("data",))
    rows = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("data"))
    x = jax.ShapeDtypeStruct((1 << 20, 1024), "f4", sharding=rows)  # 4 GiB, which are never made
    done = hlotool.jax.dump(tmp_path, jax.jit(lambda x: x - x.mean(), donate_argnums=0), x, target=target)
    assert done.devices == 8 and done.peak_bytes == pytest.approx(512 << 20, rel=0.02)
    assert hlotool.stats(hlotool.load(done.optimized)).peak.bytes == pytest.approx(done.peak_bytes, rel=0.02)
    assert {"h100": "sm_9.0", "a100": "sm_8.0"}[target] in done.optimized


@needs_plugin
def test_a_dump_s_own_description_of_its_gpu_is_a_target(tmp_path):
    hlotool.dump(hlotool.parse(SQUARE), tmp_path / "first", target="a100")
    (description,) = (tmp_path / "first").glob("*gpu_target_config*")
    assert "sm_8.0" in hlotool.dump(hlotool.parse(SQUARE), tmp_path / "second", target=description).optimized


@pytest.mark.skipif(HAS_PLUGIN, reason="the plugin is installed")
def test_a_missing_package_is_named(tmp_path):
    with pytest.raises(hlotool.UnsupportedError, match=r"jax-cuda12-plugin, jax-cuda12-pjrt.*extra `dump`"):
        hlotool.dump(hlotool.parse(SQUARE), tmp_path)


@pytest.mark.parametrize(("element_type", "size"), [("f32", 4), ("s8", 1), ("pred", 1), ("c64", 8)])
def test_a_folder_s_main_module_is_taken_and_its_elided_constant_keeps_its_size(cli, tmp_path, element_type, size):
    shape = f"{element_type}[64,64]"
    text = f"x = {shape} parameter(0)\nc = {shape} constant({{...}})\nROOT y = {shape} add(x, c)"
    (tmp_path / "module_0000.m.before_optimizations.txt").write_text(f"HloModule m\nENTRY e {{\n{text}\n}}")
    result = cli("dump", tmp_path, "--gpu", "cpu", "-o", tmp_path / "out")
    assert result.exit_code == 0 and "made-up values" in result.stderr
    assert hlotool.stats(result.stdout.strip()).peak.bytes == 3 * 64 * 64 * size


def test_xla_s_error_is_passed_on(tmp_path):
    module = hlotool.parse(SQUARE.replace("multiply(x, x)", 'custom-call(x), custom_call_target="nobody_s"'))
    with pytest.raises(hlotool.HloError, match=r"XLA cannot compile the module: .*nobody_s"):
        hlotool.dump(module, tmp_path, target="cpu")


@pytest.mark.parametrize(
    ("text", "target", "message"),
    [
        (SQUARE, "h1000", "cpu, h100, a100 or a file"),
        (SQUARE, REGIONS, "has no gpu_device_info"),
        (SQUARE.replace("HloModule m", "HloModule m, is_scheduled=true"), "cpu", "compiled already"),
    ],
)
def test_wrong_usage_is_refused_before_xla_starts(text, target, message, tmp_path):
    with pytest.raises(hlotool.InputError, match=message):
        hlotool.dump(hlotool.parse(text), tmp_path / "dump", target=target)
    assert not (tmp_path / "dump").exists()


def test_only_warnings_about_rematerialization_are_passed_on_and_each_once():
    wanted = "W0101 10:00:00.1 7 spmd_partitioner.cc:1] [SPMD] Involuntary full rematerialization of %a[3]\n"
    log = f"{wanted}E0101 10:00:00.2 7 cuda.cc:9] no driver\n{wanted}I0101 10:00:00.3 7 r.cc:2] Rematerialization ran\n"
    assert [each.message for each in warnings_in(log)] == ["XLA: [SPMD] Involuntary full rematerialization of %a[3]"]
