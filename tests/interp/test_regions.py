"""JAX's shard_map programs, before and after partitioning, give JAX's own results."""

import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT
from pods import DEVICES, both_engines, failure

import hlotool

PROGRAMS = ["matmul", "axis_order", "in_a_loop", "gradient", "nested", "shuffled_mesh"]
each_program = pytest.mark.parametrize("name", [f"{each}-{kind}" for each in PROGRAMS for kind in ("shardy", "gspmd")])


@pytest.fixture(scope="module")
def dumps(tmp_path_factory):
    folder = tmp_path_factory.mktemp("regions")
    subprocess.run([sys.executable, ROOT / "tests/support/jax_regions.py", folder], check=True, timeout=600)
    return folder


@both_engines
@each_program
def test_before_partitioning_there_is_one_global_result(dumps, name, backend):
    saved = np.load(dumps / f"{name}.npz")
    result = hlotool.compile(hlotool.load(dumps / f"{name}.hlo"), backend=backend)(saved["a"], saved["b"])
    np.testing.assert_allclose(result, saved["result"], atol=1e-5)


@both_engines
@pytest.mark.parametrize("name", [f"{each}-shardy" for each in PROGRAMS])
def test_after_partitioning_each_device_has_its_shard(dumps, name, backend):
    saved = np.load(dumps / f"{name}.npz")
    executable = hlotool.compile(hlotool.load(dumps / f"{name}.partitioned.hlo"), backend=backend)
    assert (executable.replicas, executable.partitions) == (1, 8)
    results = executable.run_devices(list(zip(saved["shards_a"], saved["shards_b"], strict=True)))
    np.testing.assert_allclose(results, saved["shards_result"], atol=1e-5)


def test_with_a_partition_count_each_device_runs_the_whole_program(dumps):
    saved = np.load(dumps / "matmul-shardy.npz")
    executable = hlotool.compile(hlotool.load(dumps / "matmul-shardy.hlo"), partitions=8, backend="numpy")
    np.testing.assert_allclose(executable.run_devices([[saved["a"], saved["b"]]] * 8), [saved["result"]] * 8, atol=1e-5)
    _, _, message = failure(hlotool.compile, hlotool.load(dumps / "matmul-shardy.hlo"), partitions=4)
    assert message.endswith("is for 8 partitions, but the run has 4")


def test_run_says_where_the_regions_run_and_traces_them(dumps, cli):
    done = cli("run", dumps / "matmul-shardy.hlo", "--trace-collectives", "--backend", "numpy")
    assert (
        "as one global program, because the module is not partitioned yet; its manual regions run on 8" in done.stderr
    )
    assert "64 bytes each from partitions 6, 7" in done.stderr


@pytest.mark.parametrize(
    ("name", "right", "wrong", "message"),
    [
        ("matmul-shardy", '"x"=4', '"x"=8', "its sharding cuts f32[8,8] into [8, 2] tiles"),
        ("matmul-shardy", "xla.sdy.in_shardings", "other", "no xla.sdy.in_shardings"),
        ("matmul-gspmd", "devices=[4,2]<=[8]", "devices=[2,4]<=[8]", "its sharding cuts f32[8,8] into [2, 4] tiles"),
    ],
)
def test_a_sharding_that_does_not_fit_is_named(dumps, name, right, wrong, message):
    text = (dumps / f"{name}.hlo").read_text().replace(right, wrong)
    status, rule, found = failure(hlotool.compile, hlotool.parse(text))
    assert (status, rule) == (1, "manual-region") and message in found


def test_a_compiled_region_takes_a_view_from_a_program_on_numpy():
    executable = hlotool.compile(hlotool.load(DEVICES / "replicated_view.hlo"))
    assert executable(np.float32([[1, 2], [3, 4], [5, 6]])).tolist() == [[-1, -3, -5], [-2, -4, -6]] * 2
