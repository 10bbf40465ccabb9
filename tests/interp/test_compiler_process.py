"""Compiling in a process with other settings, or where it cannot work, and stopping what takes long."""

import importlib.util
import logging
import os
import signal
import subprocess
import sys
import threading
from importlib.metadata import version

import grimp
import numpy as np
import pytest

import hlotool
from hlotool.interp.codegen.llvm import Function, Unit
from hlotool.interp.cpu import availability, build, keys, loader, parts, tasks
from hlotool.interp.cpu.artifact import ENTRY, Artifact
from hlotool.interp.cpu.jit import compile_parts
from hlotool.interp.cpu.progress import Progress
from hlotool.interp.cpu.target import host_target
from hlotool.interp.runtime import tiers

HALVES = "HloModule m ENTRY e { x = f16[70] parameter(0)  y = f16[70] multiply(x, x)  ROOT z = f16[70] floor(y) }"
PAIRS = """HloModule m
add { a = s32[] parameter(0)  b = s32[] parameter(1)  ROOT c = s32[] add(a, b) }
ENTRY e {
  i = s32[N,N] iota(), iota_dimension=0
  j = s32[N,N] iota(), iota_dimension=1
  d = s32[N,N] xor(i, j)
  zero = s32[] constant(0)
  ROOT sums = s32[N] reduce(d, zero), dimensions={1}, to_apply=add
}"""


def compiled_pairs(rows, columns):
    text = PAIRS.replace("N,N", f"{rows},{columns}").replace("[N]", f"[{rows}]")
    return hlotool.compile(hlotool.parse(text), backend="numba")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize(
    "settings",
    [{"NUMBA_CPU_NAME": "generic", "NUMBA_DISABLE_JIT": "1"}, {"NUMBA_ENABLE_AVX": "0", "NUMBA_OPT": "0"}],
    ids=lambda settings: " ".join(settings),
)
def test_numba_s_settings_change_no_result(settings):
    script = f"""
import numpy, hlotool
x = numpy.arange(70, dtype="f2") / 4
assert (hlotool.compile(hlotool.parse({HALVES!r}), backend="numba")(x) == numpy.floor(x * x)).all()
"""
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, check=True)


def test_with_another_layout_auto_stays_on_numpy_and_says_so_once(monkeypatch, caplog):
    monkeypatch.setattr(availability, "ARRAY_DATA", availability.ARRAY_DATA + 8)
    monkeypatch.setattr(availability, "_obstacle", availability._obstacle.__wrapped__)
    tiers._say_once.cache_clear()
    with caplog.at_level(logging.WARNING):
        for run in (hlotool.compile(hlotool.parse(HALVES)) for _ in range(2)):
            assert [run(np.full(70, 1.5, "f2"))[0] for _ in range(3)] == [2, 2, 2] and run.backend == "numpy"
    (said,) = caplog.messages
    assert "lays out" in said and "staying on NumPy" in said
    with pytest.raises(hlotool.UnsupportedError, match="cannot work here"):
        hlotool.compile(hlotool.parse(HALVES), backend="numba")


def test_code_that_calls_a_missing_function_is_refused():
    function = Function(unit := Unit(), ["ptr"])
    function.call("no_such_function", "void", [])
    function.finish(ENTRY, "noinline", linkage="")
    objects = compile_parts(parts.split(unit, ENTRY, 1), 1, lambda: None)
    for _ in range(2):
        with pytest.raises(hlotool.UnsupportedError, match="cannot be linked"):
            loader.load(Artifact("broken", 0, 0, [], [], [], [], [], [], objects, b""), ())


def test_the_key_covers_numba_s_version(monkeypatch):
    (path,) = keys._numba_version_files()
    with open(path) as file:
        assert version("numba") in file.read()
    before = keys._toolchain()
    monkeypatch.setattr(keys, "_numba_version_files", list)
    assert keys._toolchain.__wrapped__() != before


def test_the_key_covers_all_that_a_compile_imports():
    graph = grimp.build_graph("hlotool", cache_dir=None, exclude_type_checking_imports=True)
    imported = graph.find_upstream_modules(build.__name__)
    paths = {os.path.realpath(importlib.util.find_spec(name).origin) for name in imported}
    left_out = paths - set(map(os.path.realpath, keys._generator_files()))
    assert {os.path.basename(path) for path in left_out} <= {"__init__.py", "version.py"}


def test_a_compile_gives_up_at_its_deadline():
    with pytest.raises(hlotool.HloError, match="ran out while compiling"):
        build.build(keys.Request(hlotool.parse(HALVES)), "late", host_target(), 1, {}, Progress(deadline=0.0))


def test_a_time_limit_and_ctrl_c_stop_one_long_kernel():
    run = hlotool.compile(
        hlotool.parse(PAIRS.replace("N,N", "8000000,60000").replace("[N]", "[8000000]")), backend="numba"
    )
    with pytest.raises(hlotool.HloError, match="time limit ran out at %sums"):
        run.run_devices([[]], timeout=0.01)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        run()


def test_a_kernel_that_runs_in_stretches_does_every_unit_once(monkeypatch):
    monkeypatch.setattr(tasks, "_MOST_CHUNK_CYCLES", 1000)
    run = compiled_pairs(1003, 1003)
    assert run._program.engine.compiled.polls
    np.testing.assert_array_equal(run(), np.bitwise_xor.outer(np.arange(1003), np.arange(1003)).sum(1))


def test_ctrl_c_ends_the_command_line_inside_a_step_that_cannot_be_stopped():
    script = """
import hashlib, os, signal, threading
from hlotool.cli.running import watch
watch._GRACE_SECONDS = 0.1
signal.signal(signal.SIGINT, signal.default_int_handler)
with watch.watchdog(False):
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2_000_000_000)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=False)
    assert (done.returncode, done.stderr) == (130, "interrupted\n")


@pytest.mark.parametrize(
    "damage",
    [
        "del llvm.create_pass_builder",
        "del llvm.get_process_triple",
        "llvm.create_lljit_compiler = lambda: None",
        "type(llvm.ffi.lib.LLVMPY_RunNewModulePassManager)._cfn = property(lambda self: self.moved)",
    ],
)
def test_an_llvmlite_that_has_changed_leaves_auto_on_numpy(tmp_path, damage):
    script = f"""
import hlotool, llvmlite.binding as llvm
{damage}
module = hlotool.parse("ENTRY e {{ x = f32[] parameter(0)  ROOT y = f32[] add(x, x) }}")
run = hlotool.compile(module)
assert [run(2.0) for _ in range(3)] == [4, 4, 4] and run.backend == "numpy"
try:
    hlotool.compile(module, backend="numba")
except hlotool.UnsupportedError as error:
    print(error)
"""
    environment = os.environ | {"HLOTOOL_CACHE_DIR": str(tmp_path)}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert "this version of llvmlite" in done.stdout and done.stderr.count("staying on NumPy") == 1


STEPPED_BITS = """a = f32[N] parameter(0)  b = f32[N] parameter(1)  x = f64[N] convert(a)  y = f64[N] convert(b)
  sum = f64[N] add(x, y)  taken = f64[N] subtract(sum, x)  lost = f64[N] subtract(y, taken)
  bits = s64[N] bitcast-convert(sum)  lost_bits = s64[N] bitcast-convert(lost)  signs = s64[N] xor(lost_bits, bits)
  zero = s64[] constant(0)  zeros = s64[N] broadcast(zero), dimensions={}
  is_set = pred[N] compare(lost_bits, zeros), direction=NE  differ = pred[N] compare(signs, zeros), direction=LT
  both = pred[N] and(is_set, differ)  step = s64[N] convert(both)  stepped = s64[N] subtract(bits, step)
  double = f64[N] bitcast-convert(stepped)  ROOT single = f32[N] convert(double)"""
NARROW_FMA = """a = f32[N] parameter(0)  b = f32[N] parameter(1)  x = bf16[N] convert(a)  y = bf16[N] convert(b)
  fused = bf16[N] fma(x, y, x)  ROOT single = f32[N] convert(fused)"""


@pytest.mark.parametrize(("body", "wanted"), [(STEPPED_BITS, 5), (NARROW_FMA, 9)], ids=["bits", "fma"])
def test_a_last_step_of_odd_length_is_compiled(body, wanted):
    """These sizes leave 18 or 24 elements to the last step, on which LLVM looped for ever with AVX-512."""
    script = f"""
import numpy, hlotool
for size in (2066, 2072):
    module = hlotool.parse("HloModule m ENTRY e {{" + {body!r}.replace("[N]", f"[{{size}}]") + "}}")
    result = hlotool.compile(module, backend="numba")(numpy.full(size, 3, "f4"), numpy.full(size, 2, "f4"))
    assert (result == {wanted}).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
