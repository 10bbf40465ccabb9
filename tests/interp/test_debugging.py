"""`run --find-nan`, `--print` and `--against`, and what `run` takes from a dump."""

import json

import pytest
from paths import ROOT

import hlotool
from hlotool.formats.proto.literals import write_literal
from hlotool.formats.proto.schema import message_class
from hlotool.formats.proto.wire import new
from hlotool.interp.debug import watch
from hlotool.interp.runtime import program
from hlotool.text.literals import parse_literal

TESTDATA = ROOT / "testdata/debug"
DRAIN, SHARES = TESTDATA / "drain.hlo", TESTDATA / "shares.hlo"
LEVELS = "--input", "f32[3] {9, 2.5, 7}"
FULL = "--input", "f32[3] {9, 8, 7}"

GUARDED = """
x = f32[2] parameter(0)
zeros = f32[2] constant({0, 0})
positive = pred[2] compare(x, zeros), direction=GT
logs = f32[2] log(x)
safe = f32[2] select(positive, logs, zeros)
ROOT ratio = f32[2] divide(safe, safe)"""

MASKED = """
x = f32[2] parameter(0)
keep = pred[2] constant({true, false})
low = f32[2] constant({-inf, -inf})
masked = f32[2] select(keep, x, low)
ROOT weights = f32[2] exponential(masked)"""


def report(cli, *arguments, status, input=None):
    result = cli("run", *arguments, "--format", "json", input=input)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def written(tmp_path, text, name="other.hlo"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_a_nan_is_named_with_its_fusion_iteration_element_operand_and_line(cli, golden, monkeypatch):
    monkeypatch.chdir(TESTDATA)
    result = cli("run", "--find-nan", "drain.hlo", *LEVELS, "--print", "new")
    assert result.exit_code == 1
    golden.check(TESTDATA / "drain.find-nan.golden", result.stdout + result.stderr)
    found = report(cli, DRAIN, "--find-nan", *LEVELS, status=1)["found"]
    assert [found[key] for key in ("instruction", "fusion", "iterations", "element", "operands", "python_line")] == [
        "roots", "kernel", [2], [1], [{"instruction": "new", "value": "-0.5"}], "tank.py:5"
    ]  # fmt: skip


def test_a_run_without_a_nan_gives_its_results(cli):
    printed = report(cli, DRAIN, "--find-nan", *FULL, status=0)
    assert (printed["found"], printed["devices"][0]["outputs"][0]["values"]) == (None, [4, 3, 2])


@pytest.mark.parametrize(
    ("flag", "replica"), [(["--find-nan"], 0), (["--find-nan=inf"], 2), (["--find-nan", "inf"], 2)]
)
def test_the_device_that_makes_it_is_named(cli, flag, replica):
    found = report(cli, SHARES, "--fill", "device-id", *flag, status=1)["found"]
    assert (found["instruction"], found["replica"]) == ("share", replica)


def test_a_harmless_nan_can_be_skipped(cli):
    given = "-", "--find-nan", "--input", "f32[2] {2, -1}"
    assert report(cli, *given, input=GUARDED, status=1)["found"]["instruction"] == "logs"
    assert report(cli, *given, "--skip", "logs", input=GUARDED, status=1)["found"]["instruction"] == "ratio"


def test_a_nan_in_an_argument_is_not_blamed_on_an_instruction_nor_hides_a_new_one(cli):
    text = "x = f32[2] parameter(0)\nROOT y = f32[2] sqrt(x)"
    found = report(cli, "-", "--find-nan", "--input", "f32[2] {nan, 1}", input=text, status=1)["found"]
    assert (found["instruction"], found["made"]) == ("x", False)
    found = report(cli, "-", "--find-nan", "--input", "f32[2] {nan, -1}", input=text, status=1)["found"]
    assert (found["instruction"], found["made"], found["element"]) == ("y", True, [1])


def test_the_infinity_of_a_mask_is_only_a_warning(cli):
    result = cli("run", "-", "--find-nan=inf", input=MASKED)
    assert (result.exit_code, "warning: no instruction makes an infinity; %masked" in result.stderr) == (0, True)


@pytest.mark.parametrize("kind", ["bf16", "f8e4m3fn", "f64", "c64"])
def test_a_nan_is_found_in_any_type(cli, kind):
    text = f"x = {kind}[] parameter(0)\nROOT y = {kind}[] divide(x, x)"
    assert report(cli, "-", "--find-nan", "--fill", "zeros", input=text, status=1)["found"]["instruction"] == "y"


def test_a_function_without_lines_gets_that_of_the_call_at_fault(cli):
    text = """
    root { a = f32[] parameter(0)  ROOT b = f32[] sqrt(a) }
    ENTRY main {
      x = f32[] constant(4)
      good = f32[] call(x), to_apply=root, metadata={source_file="f.py" source_line=1}
      minus = f32[] negate(good)
      bad = f32[] call(minus), to_apply=root, metadata={source_file="f.py" source_line=2}
      ROOT last = f32[] call(bad), to_apply=root, metadata={source_file="f.py" source_line=3}
    }"""
    assert report(cli, "-", "--find-nan", input=text, status=1)["found"]["python_line"] == "f.py:2"


def test_print_gives_every_visit_on_every_device(cli):
    printed = report(cli, DRAIN, "--print", "%lower/%new", *FULL, status=0)["printed"]
    assert [(each["iterations"], each["outputs"][0]["values"][0]) for each in printed] == [
        ([n], 8 - n) for n in range(5)
    ]
    printed = report(cli, SHARES, "--print", "low", "--fill", "device-id", status=0)["printed"]
    assert [each["outputs"][0]["values"] for each in printed] == [[0, 0], [0, 0], [2, 2], [2, 2]]


def test_print_shows_both_ends_of_a_long_loop(cli):
    result = cli("run", "-", "--print", "next", input=DRAIN.read_text().replace("constant(5)", "constant(100)"))
    rows = [line.split() for line in result.stdout.split("\n\n")[0].splitlines()[1:]]
    assert [row[-1] for row in rows] == ["1", "2", "3", "4", "visits", "97", "98", "99", "100"]
    assert rows[4] == ["...", "92", "more", "visits"]


def test_print_says_when_an_instruction_never_ran(cli):
    assert "%c never ran" in cli("run", SHARES, "--print", "c").stderr


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("right", "wrong", "culprit", "iterations"),
    [
        ("sqrt(new)", "cbrt(new)", "roots", [0]),
        ("f32[] constant(1)", "f32[] constant(1.5)", "new", [0]),
        ("add(total, flow)", "maximum(total, flow)", "sum", [1]),
        ("constant(5)", "constant(4)", "more", [4]),
    ],
)
def test_against_names_the_wrong_rewrite(cli, tmp_path, backend, right, wrong, culprit, iterations):
    other = written(tmp_path, DRAIN.read_text().replace(right, wrong))
    printed = report(cli, DRAIN, "--against", other, "--backend", backend, *FULL, status=1)
    assert (printed["divergence"]["instruction"], printed["divergence"]["iterations"]) == (culprit, iterations)


def test_a_changed_constant_is_named_beside_its_user(cli, tmp_path):
    other = written(tmp_path, DRAIN.read_text().replace("f32[] constant(1)", "f32[] constant(1.5)"))
    assert "it uses the constant %one, which is 1.5, but 1.0 in" in cli("run", DRAIN, "--against", other, *FULL).stderr


def test_against_reports_each_outputs_error(cli, tmp_path, golden, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, DRAIN.read_text(), "drain.hlo")
    written(tmp_path, DRAIN.read_text().replace("sqrt(new)", "cbrt(new)"), "wrong.hlo")
    result = cli("run", "drain.hlo", "--against", "wrong.hlo", *FULL)
    golden.check(TESTDATA / "drain.against.golden", result.stdout + result.stderr)
    same, other = report(cli, "drain.hlo", "--against", "wrong.hlo", *FULL, status=1)["outputs"]
    assert (same["agrees"], same["absolute_error"], other["agrees"]) == (True, 0, False)
    assert other["absolute_error"] == pytest.approx(sum(n**0.5 - n ** (1 / 3) for n in range(4, 9)), rel=1e-5)
    assert cli("run", "drain.hlo", "--against", "wrong.hlo", *FULL, "--rtol", "0.5").exit_code == 0


def test_against_matches_a_fused_module_on_several_devices(cli, tmp_path):
    fused = hlotool.fuse(hlotool.load(SHARES)).to_text()
    assert "fusion(" in fused
    assert report(cli, SHARES, "--against", written(tmp_path, fused), status=0)["divergence"] is None
    wrong = written(tmp_path, fused.replace(" divide(", " multiply("))
    assert report(cli, SHARES, "--against", wrong, status=1)["divergence"]["python_line"] == "shares.py:12"


def test_a_harmless_rewrite_before_the_fault_is_not_blamed(cli, tmp_path):
    text = """x = f32[4] parameter(0)  y = f32[4] parameter(1)  z = f32[4] parameter(2)
    inner = f32[4] add({})  outer = f32[4] add({})  wave = f32[4] {}(z)  ROOT end = f32[4] multiply(outer, wave)"""
    first = written(tmp_path, text.format("x, y", "inner, z", "sine"), "first.hlo")
    second = written(tmp_path, text.format("y, z", "x, inner", "cosine"))
    assert report(cli, first, "--against", second, status=1)["divergence"]["instruction"] == "wave"


def test_against_says_when_it_cannot_name_an_instruction(cli, tmp_path, monkeypatch):
    first = written(tmp_path, "x = f32[2] parameter(0)\nROOT a = f32[2] sine(x)", "first.hlo")
    unlike = "x = f32[2] parameter(0)\nn = f32[2] cosine(x)\nROOT b = f32[2] add(n, x)"
    result = cli("run", first, "--against", "-", input=unlike)
    assert (result.exit_code, "no instruction is to blame" in result.stderr) == (1, True)
    monkeypatch.setattr(watch, "RECORDED_BYTES", 0)
    result = cli("run", first, "--against", "-", input=unlike)
    assert "of values were compared" in result.stderr


@pytest.mark.parametrize("module", [DRAIN, SHARES], ids=lambda path: path.stem)
def test_the_backends_agree(cli, module):
    assert "numba agrees with numpy" in cli("run", module, "--against", "numpy").stderr


def test_a_faulty_backend_is_caught_at_the_instruction(cli, monkeypatch):
    def make_engine(module, backend, *options):
        faulty = hlotool.parse(module.to_text().replace("sqrt(", "cbrt("))
        return real(module if backend == "numpy" else faulty, "numpy", *options)

    real = program.make_engine
    monkeypatch.setattr(program, "make_engine", make_engine)
    found = report(cli, DRAIN, "--against", "numpy", *FULL, status=1)["divergence"]
    assert (found["instruction"], found["value"], found["expected"]) == ("roots", "2.0", "2.828427")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--print", "rots"], "did you mean `roots`?"),
        (["--print", "state"], "such as step/state"),
        (["--skip", "roots"], "--skip needs --find-nan"),
        (["--find-nan", "--repeat", "2"], "cannot be combined"),
        (["--find-nan", "--against", "numpy"], "cannot be combined"),
        (["--against", "numpy", "--backend", "numpy"], "nothing to compare"),
        (["--against", "missing.hlo"], "cannot read missing.hlo"),
        (["--against", SHARES], "on 4 replicas"),
        (["--against", SHARES, "--replicas", "4"], "is f32[2] here, but f32[3]"),
        (["--rtol", "1"], "need --expect"),
    ],
)
def test_wrong_usage_is_explained(cli, arguments, message):
    result = cli("run", DRAIN, *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True), result.stderr


def snapshot(argument, result, text="x = s32[2] parameter(0)\nROOT y = s32[2] negate(x)"):
    module = hlotool.parse(text)
    wrapped = new("HloProto", hlo_module=message_class("HloModuleProto").FromString(hlotool.to_proto(module)))
    argument, result = (write_literal(parse_literal(each)) for each in (argument, result))
    return new("HloSnapshot", hlo=wrapped, arguments=[argument], result=result).SerializeToString()


def test_a_snapshot_gives_the_arguments_and_checks_the_result(cli):
    right, wrong = snapshot("s32[2] {1, 2}", "s32[2] {-1, -2}"), snapshot("s32[2] {1, 2}", "s32[2] {-1, 7}")
    assert report(cli, "-", input=right, status=0)["devices"][0]["outputs"][0]["values"] == [-1, -2]
    result = cli("run", "-", input=wrong)
    assert (result.exit_code, "is -2 from this run, but 7 from the snapshot" in result.stderr) == (1, True)
    assert cli("run", "-", "--atol", "9", input=wrong).exit_code == 0
    for own in (["--fill", "ones"], ["--input", "s32[2] {1, 1}"]):
        assert report(cli, "-", *own, input=wrong, status=0)["devices"][0]["outputs"][0]["values"] == [-1, -1]


def test_a_snapshot_of_donated_arguments_has_no_result_to_check(cli):
    result = cli("run", "-", input=snapshot("s32[2] {1, 2}", "()"))
    assert (result.exit_code, "no result to check" in result.stderr, "-1, -2" in result.stdout) == (0, True, True)


@pytest.mark.parametrize("argument", ["s32[3] {1, 2, 3}", "(s32[] 1, s32[] 2)"])
def test_a_snapshot_that_does_not_fit_its_module_is_refused(cli, argument):
    result = cli("run", "-", input=snapshot(argument, "s32[2] {0, 0}"))
    assert (result.exit_code, "the snapshot has" in result.stderr) == (2, True)


def test_run_takes_elided_constants_from_the_proto_beside_the_text(cli, tmp_path):
    text = "rows = s32[3] constant({})\nROOT minus = s32[3] negate(rows)"
    path = written(tmp_path, text.format("{...}"), "m.txt")
    assert cli("run", path).exit_code == 3
    (tmp_path / "m.hlo.pb").write_bytes(hlotool.to_proto(hlotool.parse(text.format("{1, 2, 3}"))))
    assert report(cli, path, status=0)["devices"][0]["outputs"][0]["values"] == [-1, -2, -3]


@pytest.mark.parametrize(("recorded", "options", "status"), [(1.25, [], 0), (1.25, ["--rtol", "1e-3"], 1), (9, [], 1)])
def test_a_snapshot_may_differ_by_rounding(cli, recorded, options, status):
    text = "x = f32[] parameter(0)\nc = f32[] constant(1e7)\ns = f32[] add(x, c)\nROOT y = f32[] subtract(s, c)"
    result = cli("run", "-", *options, input=snapshot("f32[] 1.25", f"f32[] {recorded}", text))
    assert (result.exit_code, "by rounding" in result.stderr) == (status, not status)
