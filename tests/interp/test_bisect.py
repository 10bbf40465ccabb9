"""`bisect`, `shrink --script` and `--find-nan` on a real dump of every pass."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from importlib.util import find_spec

import numpy as np
import pytest
from paths import TESTDATA

import hlotool
from hlotool.formats.stages import in_execution_order

needs_jax = pytest.mark.skipif(not find_spec("jax"), reason="needs JAX")
SMALL = "HloModule f\nENTRY main {{\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] {}\n}}\n"


@pytest.fixture(scope="module")
def dump(tmp_path_factory):
    folder = tmp_path_factory.mktemp("passes")
    subprocess.run([sys.executable, TESTDATA / "debug/passes.py", folder], check=True)
    return folder


def written(folder, **texts):
    """A dump in which each keyword is a pass."""
    for number, (name, text) in enumerate(texts.items()):
        (folder / f"module_0000.f.{number:04}.main.after_{name}.before_next.txt").write_text(text)
    return folder


@needs_jax
def test_a_real_miscompile_is_laid_at_its_pass(cli, dump):
    (first,) = dump.glob("*jit_window.before_optimizations.txt")
    assert len(list(hlotool.load(first).instructions())) >= 50
    result = cli("bisect", dump, "--backend", "numpy", "--format", "json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["pass"], report["module"].split(".")[1]) == (1, "algsimp", "jit_window")
    assert "snapshot" in report["snapshot"] and "passes.py" in report["divergence"]["python_line"]
    assert report["divergence"]["instruction"] in [each["instruction"] for each in report["diff"][0]["after"]]


@needs_jax
@pytest.mark.parametrize("program", ["train", "mixed", "rounds"])
def test_a_healthy_compilation_has_no_bad_pass(dump, program):
    report = hlotool.bisect(dump, module=f"jit_{program}", backend="numpy")
    assert (report.agrees, report.skipped) == (True, [])
    assert report.stages > 25


@needs_jax
@pytest.mark.parametrize("program", ["train", "mixed", "rounds"])
def test_a_planted_fault_is_named_in_any_stage(dump, tmp_path, program):
    for path in dump.glob(f"*jit_{program}.*"):
        if path.is_file() and re.search(r"\.\d{4}\.|before_optimizations|snapshot", path.name):
            shutil.copy(path, tmp_path)
    stages = [each for each in sorted(tmp_path.glob("*.after_*.before_*")) if "pipeline-start" not in each.name]
    assert len(stages) >= 7
    for path in (stages[at * (len(stages) - 1) // 6] for at in range(7)):
        text = path.read_text()
        path.write_text(text.replace(" tanh(", " sine(", 1))
        report = hlotool.bisect(tmp_path, backend="numpy")
        path.write_text(text)
        assert report.pass_name == re.search(r"\.after_([^.]+)\.before_", path.name)[1]
        assert (report.to_json()["file"], report.divergence.opcode) == (str(path), "sine")
        nearest = report.culprit.edits[0].after
        inside = [each for inst in nearest for callee in inst.called for each in callee.instructions]
        assert "sine" in [inst.opcode for inst in nearest + inside]


@needs_jax
def test_a_fault_of_the_partitioner_shows_in_its_inner_pipeline(dump, tmp_path):
    for path in dump.glob("*jit_train.0*.txt"):
        text = path.read_text()
        (tmp_path / path.name).write_text(text.replace(" tanh(", " sine(") if "channel_id" in text else text)
    assert hlotool.bisect(tmp_path, backend="numpy").pass_name == "spmd-partitioning"


def differs_on_xla(module):
    import jax
    from jaxlib import xla_client

    device = jax.devices("cpu")[0]
    executable = device.client.compile_and_load(hlotool.to_mlir(module), [device], xla_client.CompileOptions())
    for seed in range(6):
        arguments = [2 * each if each.dtype == np.int32 else each for each in hlotool.make_arguments(module, seed=seed)]
        results = executable.execute([jax.device_put(each, device) for each in arguments])
        if not hlotool.compare(module, list(map(np.asarray, results)), arguments, backend="numpy").agrees:
            return True
    return False


@needs_jax
def test_a_script_shrinks_a_real_miscompile(cli, dump, tmp_path):
    """The script only passes its question on, so that JAX is imported once."""
    questions, answers, small = tmp_path / "questions", tmp_path / "answers", tmp_path / "small.hlo"
    os.mkfifo(questions)
    os.mkfifo(answers)
    (tmp_path / "ask.sh").write_text(f'echo "$1" > {questions}; read status < {answers}; exit $status')

    def serve():
        while path := questions.read_text().strip():
            status = "1"
            try:
                status = "0" if differs_on_xla(hlotool.load(path)) else "1"
            finally:
                answers.write_text(f"{status}\n")

    server = threading.Thread(target=serve, daemon=True)
    server.start()
    (first,) = dump.glob("*jit_window.before_optimizations.txt")
    result = cli("shrink", first, "-o", small, "--script", f"sh {tmp_path}/ask.sh")
    questions.write_text("")
    server.join()
    assert result.exit_code == 0, result.stderr
    opcodes = [inst.opcode for inst in hlotool.load(small).instructions()]
    assert len(opcodes) <= 12 and opcodes.count("dynamic-slice") == 2
    assert differs_on_xla(hlotool.load(small))


@needs_jax
@pytest.mark.parametrize("flag", ["--find-nan", "--find-nan=result"])
def test_the_first_bad_step_of_a_dump(cli, dump, flag):
    result = cli("run", dump, flag, "--format", "json")
    found = json.loads(result.stdout)["found"]
    assert (result.exit_code, found["opcode"], found["element"], found["step"]) == (1, "sqrt", [1], 2)
    assert cli("run", dump, "--find-nan=result", "--module", "jit_window").exit_code == 0


def test_a_stage_that_cannot_run_is_passed_over_and_named(cli, tmp_path):
    unknown = SMALL.format('custom-call(x), custom_call_target="mystery"')
    written(
        tmp_path, start=SMALL.format("sine(x)"), odd=unknown, torn="HloModule f\nENTRY {", last=SMALL.format("tan(x)")
    )
    result = cli("bisect", tmp_path, "--format", "json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["pass"], len(report["skipped"])) == (1, "last", 2)
    assert "passing over" in result.stderr and "cannot be run: odd, torn" in result.stderr


def test_the_inputs_decide_whether_a_fault_shows(cli, tmp_path):
    written(tmp_path, start=SMALL.format("abs(x)"), drop=SMALL.format("copy(x)"))
    assert cli("bisect", tmp_path, "--fill", "ones").exit_code == 0
    result = cli("bisect", tmp_path, "--input", "{1, -1}")
    assert (result.exit_code, "opcode: abs -> copy" in result.stdout) == (1, True)
    assert hlotool.bisect(tmp_path, [[1, -1]]).pass_name == "drop"
    assert cli("bisect", tmp_path, "--input", "{1, 2, 3}").exit_code == 2


def test_left_out_constants_are_the_same_in_every_stage(cli, tmp_path):
    text = "HloModule f\nENTRY main {{\n{}\n{}\nROOT y = f32[64] {}(a, b)\n}}"
    a, b = (f"{name} = f32[64] constant({{...}})" for name in "ab")
    written(
        tmp_path, start=text.format(a, b, "subtract"), move=text.format(b, a, "subtract"), bad=text.format(b, a, "add")
    )
    assert cli("bisect", tmp_path).exit_code == 3
    assert hlotool.bisect(tmp_path, fill_elided=True).pass_name == "bad"


def test_a_folder_without_stages_is_explained(cli, tmp_path):
    for folder, message in ((tmp_path, "xla_dump_hlo_pass_re"), (tmp_path / "none", "there is no folder")):
        result = cli("bisect", folder)
        assert (result.exit_code, message in result.stderr) == (2, True)
    assert "xla_dump_hlo_snapshots" in cli("run", tmp_path, "--find-nan").stderr


def test_left_out_constants_come_from_the_stablehlo(tmp_path):
    text = "HloModule f\nENTRY main {{\n c = s32[3] constant({})\n ROOT y = s32[3] {}(c)\n}}"
    written(tmp_path, start=text.format("{...}", "abs"), drop=text.format("{...}", "copy"))
    (tmp_path / "module_0000.f").mkdir()
    for values, culprit in (("{1, 2, 3}", None), ("{1, -2, 3}", "drop")):
        (tmp_path / "module_0000.f/module.mlir").write_text(hlotool.to_mlir(hlotool.parse(text.format(values, "abs"))))
        assert hlotool.bisect(tmp_path).pass_name == culprit


def test_executions_are_in_order_whatever_their_numbers(tmp_path):
    runs = [(1, -11), (0, 2**31 - 1), (1, -10), (0, -(2**31)), (1, -9)]
    paths = [str(tmp_path / f"module_000{module}.f.snapshot.{number}.pb") for module, number in runs]
    for time, path in enumerate(paths):
        open(path, "w").close()
        os.utime(path, (time, time))
    assert in_execution_order(paths[::-1]) == paths


def test_a_guess_at_a_renamed_constant_blames_nobody(tmp_path):
    text = "HloModule f\nENTRY main {{\n {0} = f32[64] constant({{...}})\n ROOT y = f32[64] {1}({0})\n}}"
    stages = {"start": ("a", "negate"), "rename": ("b", "negate"), "fold": ("c", "copy"), "bad": ("b", "abs")}
    written(tmp_path, **{name: text.format(*each) for name, each in stages.items()})
    report = hlotool.bisect(tmp_path, fill_elided=True)
    assert (report.pass_name, report.stages, len(report.skipped)) == ("bad", 2, 1)
