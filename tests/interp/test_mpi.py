"""Real MPI ranks on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pods import DEVICES, both_engines, module

from hlotool.interp.runtime.guess import is_worth_compiling

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]))
HLOTOOL_RUN = [sys.executable, "-m", "hlotool", "run"]


def on_ranks(ranks, *arguments, backend="numpy"):
    assert MPIEXEC, "the dev extra brings mpiexec"
    command = [MPIEXEC, "-n", ranks, *HLOTOOL_RUN, *arguments, "--transport", "mpi", "--backend", backend]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=240)


@both_engines
def test_two_ranks_give_the_bits_of_one_process(cli, tmp_path, backend):
    step = [DEVICES.parent / "examples" / "data_parallel.hlo", "--replicas", 8]
    alone = cli("run", *step, "--backend", backend, "-o", tmp_path / "alone.npz")
    spread = on_ranks(2, *step, "-o", tmp_path / "spread.npz", backend=backend)
    assert (spread.returncode, spread.stdout, spread.stderr) == (0, alone.stdout, alone.stderr)
    first, second = ({k: v.tobytes() for k, v in np.load(tmp_path / f"{n}.npz").items()} for n in ("alone", "spread"))
    assert first == second and len(first) == 3


@pytest.mark.parametrize(("name", "ranks"), [("every_collective", 3), ("ring", 4)])
def test_devices_that_do_not_divide_among_the_ranks(cli, name, ranks):
    options = [DEVICES / f"{name}.hlo", "--format", "json", "--trace-collectives"]
    alone, spread = cli("run", *options, "--backend", "numpy"), on_ranks(ranks, *options)
    assert (spread.returncode, spread.stdout) == (0, alone.stdout)
    assert sorted(spread.stderr.splitlines()) == sorted(alone.stderr.splitlines())


def test_manual_regions_are_spread_over_the_ranks(cli):
    options = [DEVICES / "shard_map.hlo", "--format", "json"]
    alone, spread = cli("run", *options, "--backend", "numpy"), on_ranks(2, *options)
    assert (spread.returncode, spread.stdout) == (0, alone.stdout)


def test_a_deadlock_across_ranks_is_told_once(cli):
    spread = on_ranks(2, DEVICES / "crossed.hlo")
    assert (spread.returncode, spread.stderr) == (1, cli("run", DEVICES / "crossed.hlo").stderr)


def test_an_error_on_one_rank_ends_all_with_its_message(tmp_path):
    body = """id = u32[] replica-id()
      x = f32[] custom-call(id), custom_call_target="picky"
      y = f32[] all-reduce(x), replica_groups={}, to_apply=plus"""
    (tmp_path / "m.hlo").write_text(module(body).to_text())
    (tmp_path / "plugin.py").write_text(
        "import hlotool, numpy\n"
        "hlotool.register_custom_call('picky', lambda call, id: numpy.float32([0, 1, 2][int(id)]))\n"
    )
    spread = on_ranks(2, tmp_path / "m.hlo", "--replicas", 4, "--plugin", tmp_path / "plugin.py")
    assert spread.returncode not in (0, 70) and spread.stdout == ""
    assert spread.stderr.count("list index out of range") == 1
    assert "this was on replica 3" in spread.stderr and "Traceback" not in spread.stderr


def test_a_timeout_ends_a_stall_and_says_who_waited_where():
    spread = on_ranks(2, DEVICES / "stall.hlo", "--timeout", 1)
    assert spread.returncode == 3 and spread.stderr.count("the time limit ran out") == 1
    assert "replica 0 waits at all-reduce %total (line 27)" in spread.stderr


def test_without_mpi4py_the_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    done = cli("run", DEVICES / "sum.hlo", "--transport", "mpi")
    assert done.exit_code == 3 and "pip install mpi4py" in done.stderr


def test_ranks_compile_if_one_process_would(tmp_path, monkeypatch):
    """Each rank's half of this work would go to NumPy, whose last bits may differ from the compiled code's."""
    heavy = module("x = f32[500000] parameter(0)\ny = f32[500000] tanh(x)\nROOT z = f32[1] slice(y), slice={[0:1]}")
    replicas = next(count for count in range(2, 4096, 2) if is_worth_compiling(heavy, count))
    (tmp_path / "m.hlo").write_text(heavy.to_text())
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path / "cache"))
    spread = on_ranks(2, tmp_path / "m.hlo", "--replicas", replicas, "--fill", "ones", backend="auto")
    assert spread.returncode == 0 and any(each.is_file() for each in (tmp_path / "cache").rglob("*"))


def test_ranks_share_out_a_large_fold_and_keep_its_order(cli, tmp_path):
    body = """x = f32[211,199] parameter(0)
      k = f32[] parameter(1)
      t = f32[199,211] transpose(x), dimensions={1,0}
      y = (f32[199,211], f32[]) all-reduce(t, k), replica_groups={{6,0,3,1},{2,4},{5}}, to_apply=plus
      first = f32[199,211] get-tuple-element(y), index=0
      start = f32[199,211] all-reduce-start(first), replica_groups={}, to_apply=plus
      z = f32[199,211] all-reduce-done(start)
      ROOT both = ((f32[199,211], f32[]), f32[199,211]) tuple(y, z)"""
    (tmp_path / "m.hlo").write_text(module(body).to_text())
    assert cli("run", tmp_path / "m.hlo", "--backend", "numpy", "-o", tmp_path / "alone.npz").exit_code == 0
    spread = on_ranks(3, tmp_path / "m.hlo", "--expect", tmp_path / "alone.npz", "--rtol", 0, "--repeat", 2)
    assert spread.returncode == 0 and "as expected" in spread.stderr, spread.stderr


@pytest.mark.parametrize("variable", ["OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_the_launcher_of_another_library_is_noticed(variable):
    command = [*HLOTOOL_RUN, DEVICES / "sum.hlo", "--transport", "mpi"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {variable: "2"})
    assert done.returncode == 3 and "the launcher started 2 ranks, but each sees only itself" in done.stderr


@pytest.mark.parametrize(
    ("leaving", "said"),
    [
        ("raise SystemExit(0)", "rank 1 exited with status 0"),
        ("os._exit(0)", "rank 1 exited with status 0"),
        ("os.kill(os.getpid(), 9)", "rank 1 was ended by signal 9"),
    ],
)
def test_a_rank_that_leaves_is_named(tmp_path, leaving, said):
    body = """id = u32[] replica-id()
      x = u32[] custom-call(id), custom_call_target="leave"
      y = u32[] collective-permute(x), source_target_pairs={{0,1},{1,0}}"""
    (tmp_path / "m.hlo").write_text(module(body).to_text())
    (tmp_path / "plugin.py").write_text(
        f"import hlotool, os\ndef leave(call, id):\n  if id:\n    {leaving}\n  return id\n"
        "hlotool.register_custom_call('leave', leave)\n"
    )
    spread = on_ranks(2, tmp_path / "m.hlo", "--plugin", tmp_path / "plugin.py")
    assert spread.returncode != 0 and spread.stderr.count("[rank-exit]") == 1 and said in spread.stderr


def test_each_rank_has_its_own_file(cli, tmp_path):
    paths = [tmp_path / f"{name}.hlo" for name in ("abs", "negate")]
    for path in paths:
        body = f"x = f32[3] parameter(0)\ny = f32[3] {path.stem}(x)\nROOT z = f32[3] all-reduce(y), to_apply=plus"
        path.write_text(module(body).to_text())
    alone = cli("run", *paths, "--backend", "numpy")
    assert on_ranks(2, *paths).stdout == alone.stdout != ""
    first, second = (["-n", "1", *HLOTOOL_RUN, path, "--transport", "mpi", "--backend", "numpy"] for path in paths)
    spread = subprocess.run([MPIEXEC, *first, ":", *second], capture_output=True, text=True, timeout=240)
    assert (spread.returncode, spread.stdout, spread.stderr) == (0, alone.stdout, alone.stderr)


def test_dynamic_sizes_cross_between_ranks(cli, tmp_path):
    body = """x = f32[4] parameter(0)
      id = u32[] replica-id()
      size = s32[] convert(id)
      short = f32[<=4] set-dimension-size(x, size), dimensions={0}
      ROOT y = f32[<=4] collective-permute(short), source_target_pairs={{0,1},{1,2},{2,0}}"""
    (tmp_path / "m.hlo").write_text(module(body).to_text())
    options = [tmp_path / "m.hlo", "--format", "json"]
    assert on_ranks(2, *options).stdout == cli("run", *options).stdout != ""


def test_a_mismatch_across_ranks_is_told_once(cli):
    paths = DEVICES / "rank0.hlo", DEVICES / "rank1.hlo"
    spread = on_ranks(2, *paths)
    assert (spread.returncode, spread.stderr) == (1, cli("run", *paths).stderr)
    assert spread.stderr.count("[collective-mismatch]") == 1
