"""How compiled code behaves as part of a process: memory, threads, forks, interruptions, tiers and profiles."""

import gc
import json
import os
import re
import signal
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from paths import ROOT

import hlotool
from hlotool.interp.base.system import usable_cores
from hlotool.interp.codegen.lowering.elementwise import RULES as ELEMENTWISE_RULES
from hlotool.interp.codegen.lowering.module import ARRAY_RULES, STRUCTURE_RULES
from hlotool.interp.cpu import pool
from hlotool.interp.runtime.guess import is_worth_compiling
from hlotool.ir.op import Trait
from hlotool.ir.ops import OPS

SQUARES = "HloModule m\nENTRY e {\n x = f32[500000] parameter(0)\n ROOT y = f32[500000] multiply(x, x)\n}"
COUNTS = """HloModule m
step {
  i = s64[] parameter(0)
  one = s64[] constant(1)
  ROOT next = s64[] add(i, one)
}
goes_on {
  i = s64[] parameter(0)
  limit = s64[] constant(LIMIT)
  ROOT less = pred[] compare(i, limit), direction=LT
}
ENTRY e {
  start = s64[] parameter(0)
  ROOT loop = s64[] while(start), condition=goes_on, body=step
}"""
X = np.arange(500000, dtype=np.float32) % 100


@pytest.fixture(scope="module")
def squares():
    return hlotool.compile(hlotool.parse(SQUARES), backend="numba", threads=3)


def test_memory_of_a_result_is_reused_only_when_no_view_of_it_is_left(squares):
    part = squares(X)[10:20].view(np.int32)
    later = [squares(X + step) for step in range(1, 5)]
    assert (part.view(np.float32) == X[10:20] ** 2).all()
    assert all((result == (X + step) ** 2).all() for step, result in enumerate(later, 1))
    addresses = [result.ctypes.data for result in later]
    del later
    assert squares(X).ctypes.data in addresses


def test_memory_does_not_grow_over_many_calls():
    module = hlotool.load(ROOT / "testdata" / "examples" / "data_parallel.hlo")
    step = hlotool.compile(module, replicas=2, backend="numba", threads=1)
    arguments = [
        [np.zeros(shape.dims, shape.element_type.numpy_name) for shape in module.entry.signature.parameters]
    ] * 2

    def held_after(calls):
        for _ in range(calls):
            step.run_devices(arguments)
        gc.collect()  # empties the interpreter's own free lists
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        before, after = held_after(20), held_after(1000)
    finally:
        tracemalloc.stop()
    assert after - before < 4000


def test_many_threads_share_one_executable(squares):
    with ThreadPoolExecutor(6) as threads:
        assert all(threads.map(lambda step: (squares(X + step) == (X + step) ** 2).all(), range(200)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_executable_works_after_a_fork(squares):
    squares(X)
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if all((squares(X + 1) == (X + 1) ** 2).all() for _ in range(20)) else 1)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.skipif(usable_cores() < 2, reason="one core needs no workers")
def test_idle_workers_sleep_and_wake(squares):
    for _ in range(2):
        assert (squares(X) == X * X).all()
        flags = pool.STATE[pool.FIRST_THREAD + pool.ASLEEP :: pool.THREAD_WORDS][1 : pool.STATE[pool.STARTED] + 1]
        assert len(flags) and any(flags.all() or threading.Event().wait(0.01) for _ in range(6000))


def test_ctrl_c_and_a_time_limit_stop_a_compiled_loop_and_leave_it_usable():
    counts = hlotool.compile(hlotool.parse(COUNTS.replace("LIMIT", str(1 << 62))), backend="numba")
    with pytest.raises(hlotool.HloError, match="time limit ran out at %loop"):
        counts.run_devices([[np.int64(0)]], timeout=0.05)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
        counts(np.int64(0))
    assert counts(np.int64((1 << 62) - 50_000_000)) == 1 << 62


def test_a_long_loop_is_worth_a_compile_and_a_short_one_only_on_many_devices():
    short, long = (hlotool.parse(COUNTS.replace("LIMIT", limit)) for limit in ("100", "1000000"))
    assert [is_worth_compiling(*each) for each in ((short, 1), (short, 4096), (long, 1))] == [False, True, True]


def test_a_countdown_may_be_long(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path))
    text = COUNTS.replace("LIMIT", "0").replace("LT", "GT").replace("constant(1)", "constant(-1)")
    assert is_worth_compiling(hlotool.parse(text), 2)
    assert hlotool.compile(hlotool.parse(text)).run_devices([[np.int64(10**9)]], timeout=60) == [0]


def test_auto_starts_on_numpy_then_compiles_and_a_new_process_starts_compiled(tmp_path):
    script = f"""
import sys, numpy, hlotool
run = hlotool.compile(hlotool.parse({SQUARES!r}))
for _ in range(2):
    assert (run(numpy.full(500000, 3, "f")) == 9).all()
    print(*(name for name in ("hlotool.interp.reference", "llvmlite", "numba") if name in sys.modules), end=";")
"""
    environment = os.environ | {"HLOTOOL_CACHE_DIR": str(tmp_path)}
    cold, warm = (subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) for _ in range(2))
    assert cold == "hlotool.interp.reference;hlotool.interp.reference llvmlite;"
    assert warm == "llvmlite;llvmlite;"


def test_the_profile_counts_each_kernel_and_names_its_line(cli):
    path = ROOT / "testdata" / "engine" / "loops.hlo"
    profile = json.loads(cli("run", path, "--profile", "--repeat", 3, "--format", "json").stdout)["profile"]
    (product,) = [kernel for kernel in profile["kernels"] if kernel["kind"] == "matmul"]
    assert (product["calls"], product["flops"], product["place"]) == (15, 15 * 2 * 9 * 70 * 70, "cpu")
    assert "product = " in path.read_text().splitlines()[product["line"] - 1]
    assert "load" in profile["compile"]
    shown = cli("run", path, "--profile")
    assert re.search(r" 15 +[\d.]+ +[\d.]+ +cpu +matmul +f32\[9,70\] +product ", shown.stderr)
    assert "compile: " in shown.stderr and "matmul" not in shown.stdout


def test_the_profile_shows_what_was_handed_over(cli):
    done = cli("run", ROOT / "testdata" / "devices" / "sum.hlo", "--replicas", 3, "--profile", "--format", "json")
    (kernel,) = json.loads(done.stdout)["profile"]["kernels"]
    assert (kernel["place"], kernel["kind"], kernel["calls"]) == ("devices", "all-reduce", 3)
    assert cli("run", ROOT / "testdata" / "devices" / "sum.hlo", "--profile", "--backend", "numpy").exit_code == 2


@pytest.mark.parametrize(("quota", "most"), [("150000 100000", 2), ("50000 100000", 1), ("max 100000", 4096)])
def test_a_container_s_quota_caps_the_cores(tmp_path, quota, most):
    unlimited = usable_cores(str(tmp_path))
    (tmp_path / "cpu.max").write_text(quota)
    assert usable_cores(str(tmp_path)) == min(unlimited, most)


def test_the_manual_says_what_runs_where():
    rows = re.findall(r"^\| (.*?) \| (.*?) \|$", (ROOT / "docs/reference/engines.md").read_text(), re.M)
    listed = {place: set(re.findall(r"`([a-z0-9-]+)`", opcodes)) for place, opcodes in rows}
    current = {name: op for name, op in OPS.items() if Trait.RETIRED not in op.traits}
    compiled = {*ARRAY_RULES, *STRUCTURE_RULES, "call", "fusion", "parameter"}
    meeting = {name for name, op in current.items() if Trait.COLLECTIVE in op.traits or name[:4] in ("send", "recv")}
    elementwise = {name for name in ELEMENTWISE_RULES if Trait.ELEMENTWISE in OPS[name].traits}
    assert listed["Compiled"] == compiled - elementwise
    assert listed["The device scheduler"] == meeting - compiled
    assert listed["NumPy, between kernels"] == current.keys() - compiled - meeting - {"dot-general"}


@pytest.mark.parametrize("dims", [(1, 25_700), (9, 60_001), (9, 3, 5000)], ids=str)
def test_a_long_sum_of_equal_values_keeps_its_digits(dims):
    axes = ",".join(map(str, range(1, len(dims))))
    text = f"""HloModule m
    add {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = add(a, b) }}
    ENTRY e {{ x = f32{list(dims)} parameter(0)  z = f32[] constant(0)
      ROOT y = reduce(x, z), dimensions={{{axes}}}, to_apply=add }}"""
    x = np.full(dims, 0.1353, np.float32)
    sums = hlotool.compile(hlotool.parse(text), backend="numba")(x)
    np.testing.assert_allclose(sums, x[0].sum(dtype=float), rtol=2e-6)


@pytest.mark.parametrize("length", [8, 16, 32, 64, 100])
@pytest.mark.parametrize("total", ["s16", "s32", "s64"])
def test_short_sums_of_widened_bytes_take_every_element(total, length):
    """x86 has instructions for both sums, and LLVM's use of them can lose part of a row."""
    rows, wide = f"[5,{length}]", f"{total}[5,{length}]"
    text = f"""HloModule m
    add {{ a = {total}[] parameter(0)  b = {total}[] parameter(1)  ROOT c = add(a, b) }}
    ENTRY e {{ x = u8{rows} parameter(0)  y = u8{rows} parameter(1)  w = s8{rows} parameter(2)
      wide_x = {wide} convert(x)  wide_y = {wide} convert(y)  wide_w = {wide} convert(w)  z = {total}[] constant(0)
      products = multiply(wide_x, wide_w)  gaps = subtract(wide_x, wide_y)  sizes = abs(gaps)
      dots = reduce(products, z), dimensions={{1}}, to_apply=add
      distances = reduce(sizes, z), dimensions={{1}}, to_apply=add
      ROOT both = tuple(dots, distances) }}"""
    x, y, w = np.random.default_rng(0).integers(0, 256, (3, 5, length), np.uint8)
    w = w.view(np.int8)
    dots, distances = hlotool.compile(hlotool.parse(text), backend="numba")(x, y, w)
    np.testing.assert_array_equal(dots, (x.astype(int) * w).sum(axis=1).astype(dots.dtype))
    np.testing.assert_array_equal(distances, abs(x.astype(int) - y).sum(axis=1))


@pytest.mark.parametrize("size", [1, 3, 17])
def test_an_f16_takes_its_sign_from_a_value_that_was_f64(size):
    text = f"""HloModule m
    ENTRY e {{ x = f64[{size}] parameter(0)  single = f32[{size}] convert(x)  half = f16[{size}] convert(single)
      ROOT y = atan(half) }}"""
    angles = hlotool.compile(hlotool.parse(text), backend="numba")(np.full(size, -1.0))
    np.testing.assert_array_equal(angles, np.full(size, -np.pi / 4, np.float16))
