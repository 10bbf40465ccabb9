"""Rounding told from a fault, and `--against f64`."""

import json

import numpy as np
import pytest
from paths import TESTDATA

import hlotool

# Two orders of one sum, whose terms cancel.
SUM = """x = f32[256] parameter(0)  y = f32[256] parameter(1)  c = f32[] constant(5000)
big = f32[256] broadcast(c), dimensions={{}}
up = f32[256] add({}, big)  both = f32[256] add(up, {})  down = f32[256] subtract(both, big)
ROOT out = f32[256] {}(down)"""
FIRST, SECOND = SUM.format("x", "y", "sine"), SUM.format("y", "x", "sine").replace("5000", "3000")
NARROW = """x = f32[256] parameter(0)  n = bf16[256] convert(x)  a = {0}[256] convert(n)  b = {0}[256] exponential(a)
c = {0}[256] multiply(b, a)  d = bf16[256] convert(c)  ROOT e = f32[256] convert(d)"""


# The other has a loop that is only ever skipped, which a watched run does not do.
OP_CASES = [path for path in sorted(TESTDATA.glob("ops/*.hlo")) if path.stem != "control_flow"]


def run(cli, tmp_path, first, second, *options):
    (tmp_path / "first.hlo").write_text(first)
    return cli("run", tmp_path / "first.hlo", "--against", "-", "--backend", "numpy", *options, input=second)


def test_rounding_is_a_warning_unless_a_tolerance_is_given(cli, tmp_path):
    result = run(cli, tmp_path, FIRST, SECOND, "--format", "json")
    assert (result.exit_code, "warning" in result.stderr, "[rounding]" in result.stderr) == (0, True, True)
    assert json.loads(result.stdout)["outputs"][0]["rounding"]
    assert run(cli, tmp_path, FIRST, SECOND, "--rtol", "1e-4").exit_code == 1


def test_a_fault_is_named_through_the_noise():
    report = hlotool.compare(
        hlotool.parse(FIRST), hlotool.parse(SECOND.replace("3000", "5000").replace("sine", "tanh"))
    )
    assert (report.agrees, report.divergence.instruction) == (False, "out")


@pytest.mark.parametrize("types", [("bf16", "f32"), ("f32", "bf16")])
def test_mixed_precision_may_round_at_other_places(types):
    report = hlotool.compare(*(hlotool.parse(NARROW.format(each)) for each in types), backend="numpy")
    assert report.agrees and report.warnings


def test_a_new_narrow_type_is_a_fault():
    wide = hlotool.parse(NARROW.format("f32").replace("bf16", "f32"))
    assert not hlotool.compare(wide, hlotool.parse(NARROW.format("f32")), backend="numpy").agrees


def test_expected_arrays_are_judged_in_the_same_way():
    module, arguments = hlotool.parse(FIRST), hlotool.make_arguments(hlotool.parse(FIRST))
    other = hlotool.compile(hlotool.parse(SECOND), backend="numpy")(*arguments)
    report = hlotool.compare(module, other, arguments, backend="numpy")
    assert report.agrees and report.warnings
    assert not hlotool.compare(module, other + np.float32(0.01), arguments, backend="numpy").agrees


def test_one_noisy_element_excuses_no_others():
    module = hlotool.parse(FIRST.replace("f32[256] broadcast(c), dimensions={}", "f32[256] parameter(2)"))
    x, y, _ = hlotool.make_arguments(module)
    arguments = [x, y, np.float32([1e7] + [0] * 255)]
    result = hlotool.compile(module, backend="numpy")(*arguments)
    assert not hlotool.compare(module, result + np.float32(0.003), arguments, backend="numpy").agrees


@pytest.mark.parametrize("seed", range(20))
def test_a_scalar_that_is_exact_by_luck_blames_nobody(seed):
    first, second = (hlotool.parse(each.replace("[256]", "[]")) for each in (FIRST, SECOND))
    assert hlotool.compare(first, second, backend="numpy", seed=seed).agrees


def test_f64_ranks_the_rounding_above_the_cancellation_that_magnifies_it(cli):
    text = FIRST.replace("subtract(both, big)", 'subtract(both, big), metadata={source_file="m.py" source_line=3}')
    result = cli("run", "-", "--against", "f64", input=text)
    assert result.exit_code == 0
    cause, magnifier = result.stdout.split("\n\n")[1].splitlines()[1:3]
    assert cause.startswith("%both") and magnifier.startswith("%down")
    assert magnifier.endswith("m.py:3; only magnifies %both")
    assert cli("run", "-", "--against", "f64", "--rtol", "1e-6", input=text).exit_code == 1


def test_f64_finds_a_sum_that_stalls_in_a_loop():
    text = (TESTDATA / "debug/drain.hlo").read_text().replace("f32", "bf16").replace("constant(5)", "constant(900)")
    report = hlotool.compare(hlotool.parse(text), "f64", [[4096, 5120, 6144]])
    assert report.losses[0].instruction == "sum" and report.losses[0].error > 0.3


def test_f64_names_an_overflow():
    text = "x = f16[2] parameter(0)  big = f16[2] multiply(x, x)  ROOT root = f16[2] sqrt(big)"
    report = hlotool.compare(hlotool.parse(text), "f64", [[300, 2]])
    assert (report.agrees, report.losses[0].instruction) == (False, "big")


def test_the_shadow_keeps_encodings_and_rounded_constants():
    text = """x = f32[2] parameter(0)  bits = s32[2] bitcast-convert(x)  back = f32[2] bitcast-convert(bits)
    c = bf16[2] constant({0.1, 0.3})  ROOT all = (s32[2], f32[2], bf16[2]) tuple(bits, back, c)"""
    assert [each.absolute_error for each in hlotool.compare(hlotool.parse(text), "f64").outputs] == [0, 0, 0]


@pytest.mark.parametrize("path", OP_CASES, ids=lambda path: path.stem)
def test_every_op_has_a_shadow(path):
    module = hlotool.load(path)
    report = hlotool.compare(module, "f64", timeout=20)
    assert len(report.outputs) == sum(leaf.is_array for leaf in module.entry.root.shape.leaves())


def test_a_partition_is_held_against_its_part_of_an_expected_whole():
    text = "HloModule m, num_partitions=2\nENTRY main { ROOT id = u32[] partition-id() }"
    text = text.replace(
        "ROOT id = u32[] partition-id()", "id = u32[] partition-id()  ROOT all = u32[2] broadcast(id), dimensions={}"
    )
    assert hlotool.compare(hlotool.parse(text), np.uint32([0, 0, 1, 1])).agrees
    assert not hlotool.compare(hlotool.parse(text), np.uint32([0, 0, 1, 2])).agrees


def test_a_sum_that_is_zero_in_truth_is_no_loss():
    text = """x = bf16[64] parameter(0)  y = bf16[64] parameter(1)  s = bf16[64] add(x, y)
    back = bf16[64] subtract(s, y)  ROOT none = bf16[64] subtract(back, x)"""
    assert [each.instruction for each in hlotool.compare(hlotool.parse(text), "f64").losses] == ["s", "back"]
