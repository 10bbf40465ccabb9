"""Each way in which a GPU can be missing or can fail, and the PTX interpreter's own power to find faults."""

import gc
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings.driver import CUresult
from cuda_support import ON_GPU, check, reduction, run, whole_numbers
from cuda_support import fake as fake
from paths import TESTDATA
from pods import failure

import hlotool
from hlotool.interp.base import system
from hlotool.interp.cuda import schemes, threads
from hlotool.interp.cuda.gpu import Gpu

pytestmark = pytest.mark.skipif(ON_GPU, reason="these tests replace the driver")

MODULE = TESTDATA / "cuda" / "layer_norm.hlo"
REPLAYED = TESTDATA / "cuda" / "replayed.hlo"
SUM = reduction("f32", [5000], [0]), whole_numbers("f32", [5000]), np.float32(0)


def refusal(cli):
    done = cli("run", MODULE, "--backend", "cuda")
    assert (done.exit_code, done.stdout) == (3, "")
    return done.stderr


def test_no_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", None)
    assert "pip install cuda-bindings [cuda-extra]" in refusal(cli)


def test_no_driver(cli, fake, monkeypatch):
    def missing(flags):
        raise RuntimeError("Failed to dlopen libcuda.so.1")

    monkeypatch.setattr(fake, "cuInit", missing)
    assert "libcuda is not installed [cuda-driver]" in refusal(cli)


@pytest.mark.parametrize(
    ("setting", "value", "message"),
    [
        ("failures", {"cuInit": CUresult.CUDA_ERROR_STUB_LIBRARY}, "(CUDA_ERROR_STUB_LIBRARY) [cuda-driver]"),
        ("version", 11080, "this one is for 11.8 [cuda-driver]"),
        ("failures", {"cuInit": CUresult.CUDA_ERROR_NO_DEVICE}, "may hide it [no-gpu]"),
        ("devices", 0, "may hide it [no-gpu]"),
        ("capability", (7, 5), "needs compute capability 8.0, but the Emulated GPU has 7.5 [no-gpu]"),
        ("capacity", 20_000, "no room for an array of 24.4 KiB"),
    ],
    ids=["stub", "old driver", "no device", "none counted", "old gpu", "no memory"],
)
def test_each_lack_has_its_own_message(cli, fake, setting, value, message):
    setattr(fake, setting, value)
    assert message in refusal(cli)


def test_every_call_is_checked(cli, fake):
    command, runs = ["run", REPLAYED, "--backend", "cuda"], {}
    for options in (["--profile"], []):
        fake.calls.clear()
        assert cli(*command, *options).exit_code == 0
        runs |= dict.fromkeys(fake.calls, options)
    # These give memory back once a run has ended, when there is nobody left to tell.
    names = set(runs) - {"cuMemFree", "cuGraphExecDestroy", "cuModuleUnload", "cuCtxSynchronize"}
    assert len(names) >= 25
    for name in sorted(names):
        fake.failures = {name: CUresult.CUDA_ERROR_UNKNOWN}
        done = cli(*command, *runs[name])
        assert done.exit_code == 3 and f"failed in {name}: CUDA_ERROR_UNKNOWN (unknown)" in done.stderr
    fake.events.clear()


def test_idle_memory_is_given_back_before_giving_up(fake):
    fake.capacity, gpu = 1000, Gpu()
    gpu.allocate(800)
    held = gpu.allocate(900)
    assert [len(each) for each in fake.memory.values()] == [held.size]
    assert failure(gpu.allocate, 800)[:2] == (3, "gpu-memory")


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs Linux and a C compiler")
@pytest.mark.parametrize(
    ("version", "options", "failing", "message"),
    [
        ("13000", ["--profile"], "", "the results are as expected"),
        ("12010", ["--profile"], "", "the results are as expected"),
        ("12010", [], "", "the results are as expected"),
        ("13000", [], "cuGraphLaunch=700", "cuGraphLaunch: CUDA_ERROR_ILLEGAL_ADDRESS (as the driver puts it)"),
        ("13000", [], "cuMemAlloc=2", "1.0 GiB of its 1.0 GiB is free"),
    ],
)
def test_the_real_bindings_take_what_is_passed(cli, tmp_path, version, options, failing, message):
    import cuda_behind_bindings

    library, wanted = tmp_path / "libcuda.so.1", tmp_path / "wanted.npz"
    build = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-x", "c", "-", "-o", library]
    subprocess.run(build, input=cuda_behind_bindings.SOURCE, text=True, check=True)
    arguments = ["run", str(REPLAYED)]
    assert cli(*arguments, "--backend", "numpy", "-o", wanted).exit_code == 0
    command = [sys.executable, cuda_behind_bindings.__file__, library, *arguments, "--backend", "cuda", *options]
    environment = os.environ | {"DRIVER": version, "FAIL": failing, "LD_LIBRARY_PATH": str(tmp_path)}
    done = subprocess.run([*command, "--expect", wanted], env=environment, capture_output=True, text=True, timeout=240)
    assert done.returncode == (3 if failing else 0) and message in done.stderr, done.stderr


def test_the_interpreter_finds_a_missing_barrier(fake, monkeypatch):
    monkeypatch.setattr(threads.Thread, "barrier", lambda thread: None)
    with pytest.raises(AssertionError, match="since the last barrier"):
        run(*SUM)


def test_the_interpreter_finds_a_read_past_the_end(fake, monkeypatch):
    monkeypatch.setattr(schemes.Scheme, "length", property(lambda scheme: 1251))
    with pytest.raises(AssertionError, match="may not access 16 bytes"):
        run(*SUM)


def test_the_interpreter_finds_a_misaligned_vector(fake, monkeypatch):
    monkeypatch.setattr(threads, "alignment", lambda *_: 16)
    text = "HloModule m\nENTRY main { x = f32[9] parameter(0)  ROOT y = f32[8] slice(x), slice={[1:9]} }"
    with pytest.raises(AssertionError, match="may not access 16 bytes"):
        check(text, whole_numbers("f32", [9]))


def test_the_benchmark_checks_and_times_every_workload(fake, monkeypatch):
    monkeypatch.syspath_prepend(Path(hlotool.__file__).parent.parent / "benchmarks")
    import gpu_speed

    ours = gpu_speed.measure("hlotool", side=64, calls=1, batches=1)
    assert list(ours) == [*gpu_speed.workloads(64), "copy"] and all(times[0] > 0 for times in ours.values())
    slower, faster = ({name: [factor * times[0]] for name, times in ours.items()} for factor in (2, 0.5))
    ours["copy"] = [3 * max(times[0] for times in ours.values())]
    assert gpu_speed.report({"hlotool": ours, **dict.fromkeys(gpu_speed.PEERS, slower)}, 64)[1] == []
    misses = gpu_speed.report({"hlotool": ours, "PyTorch": faster, "CuPy": slower}, 64)[1]
    assert len(misses) == 1 + len(gpu_speed.TARGETS) and "XLA:GPU" in misses[0]


@pytest.mark.parametrize("keeps_result", [False, True])
def test_a_dropped_executable_gives_its_memory_back(fake, keeps_result):
    values = ", ".join(map(str, range(300)))
    text = f"ENTRY e {{ x = f32[300] parameter(0)  w = f32[300] constant({{{values}}})  ROOT y = add(x, w) }}"
    executable = hlotool.compile(hlotool.parse(text), backend="cuda")
    held = [executable.call_on_gpu(np.ones(300, np.float32))]
    held.append(held)
    del executable
    if keeps_result:
        gc.collect()
        assert len(fake.memory) == 1
    del held
    gc.collect()
    assert not fake.memory


def test_arrays_on_the_gpu_do_not_count_against_the_host(monkeypatch):
    monkeypatch.setattr(system, "free_memory", lambda: 1 << 30)
    large = hlotool.parse("ENTRY e { x = f32[] parameter(0)  ROOT y = f32[1000000000] broadcast(x), dimensions={} }")
    system.check_memory(large, 1, "cuda", arguments=True)
    with pytest.raises(hlotool.UnsupportedError, match="needs about"):
        system.check_memory(large, 1, "numba", arguments=True)
