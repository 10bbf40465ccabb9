"""Scripts written against a release keep working, and the files that it wrote open whole."""

import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT
from release import RELEASES, STORED_ARRAYS, STORED_JOBS, STORED_MODULES, invoke

import hlotool

NAMES = sorted(each.parent.name for each in RELEASES.glob("*/promises.txt"))
each_release = pytest.mark.parametrize("release", NAMES)


@each_release
def test_no_promise_is_lost(release):
    promised = (RELEASES / release / "promises.txt").read_text().splitlines()
    # In a process of its own, since other tests register custom-calls.
    script = "from release import promises; print(*promises(), sep='\\n')"
    kept = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT / "tests/support", text=True)
    assert sorted(set(promised) - set(kept.splitlines())) == []


@each_release
@pytest.mark.parametrize("file", STORED_MODULES)
def test_a_stored_module_gives_the_stored_results(release, file):
    done = invoke(f"run {release}/{file} --fill iota --replicas 2 --expect {release}/program.npz --rtol 0", RELEASES)
    assert done.exit_code == 0, done.output


@each_release
@pytest.mark.parametrize("file", [each for each in STORED_MODULES if not each.endswith(".mlir")])
def test_a_stored_module_is_the_same_graph(release, file):
    assert hlotool.structurally_equal(hlotool.load(RELEASES / release / file), hlotool.load(RELEASES / "program.hlo"))


@each_release
def test_canonical_text_stays_the_same(release):
    stored = (RELEASES / release / "program.canonical.hlo").read_text()
    assert hlotool.load(RELEASES / "program.hlo").to_text("canonical") == stored


@each_release
@pytest.mark.parametrize("file", STORED_ARRAYS)
def test_stored_results_are_still_met(release, file):
    done = invoke(f"run {STORED_ARRAYS[file]} --expect {release}/{file} --rtol 0", RELEASES)
    assert done.exit_code == 0, done.output


@each_release
@pytest.mark.parametrize(("file", "replicas"), [("narrow.npz", 1), ("narrow_on_2.npz", 2)])
def test_stored_arrays_go_in_and_come_out_unchanged(release, file, replicas, tmp_path):
    done = invoke(f"run narrow.hlo --replicas {replicas} --input {release}/{file} -o {tmp_path}/again.npz", RELEASES)
    assert done.exit_code == 0, done.output
    stored, again = (
        {name: (array.dtype, array.shape, array.tobytes()) for name, array in np.load(path).items()}
        for path in (RELEASES / release / file, tmp_path / "again.npz")
    )
    assert again == stored


@pytest.mark.parametrize(
    ("release", "file"), [(name, file) for name in NAMES for file in STORED_JOBS if (RELEASES / name / file).exists()]
)
def test_a_stored_job_gives_the_stored_results(release, file):
    done = invoke(STORED_JOBS[file][1].replace("{}", release), RELEASES)
    assert done.exit_code == 0, done.output
