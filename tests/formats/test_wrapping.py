"""Modules in logs and pastes, several to a file, and picking one of them."""

import json

import pytest

import hlotool
from hlotool.formats.dump import load_all

HLO = "HloModule {name}\n\nENTRY main {{\n  v = f32[4] parameter(0)\n  ROOT r = f32[4] {op}(v)\n}}\n"
MLIR = """#loc1 = loc("v")
module @{name} attributes {{mhlo.num_replicas = 1 : i32}} {{
  func.func @main(%v: tensor<4xf32> loc(#loc1)) -> tensor<4xf32> {{

    %r = stablehlo.{op} %v : tensor<4xf32> loc(#loc2)
    return %r : tensor<4xf32>
  }}
}} loc(#loc)
#loc = loc(unknown)
#loc2 = loc("a {{ brace")
"""
FUNCTION = """func.func @{name}(%v: tensor<4xf32>)
    -> tensor<4xf32> {{
  %r = stablehlo.{op} %v : tensor<4xf32>
  return %r : tensor<4xf32>
}}
"""
PREFIXES = [
    "[rank3]: ",
    "2026-01-02T03:04:{at:02}.678Z ",
    "\x1b[36m(Worker pid=41)\x1b[0m ",
    "I0102 03:04:05.{at} {at} dump.cc:56] ",
    "{at:6}\t",
    "> ",
    "[1,0]<stdout>:",
]
WRAPPINGS = {
    "fences": "Before:\n```mlir\n{0}```\nand after:\n~~~\n{1}~~~\nThanks!\n",
    "log": "starting\nINFO: lowered to {0}step 1 done (ok)\n{1}bye\n",
    "separated": "{0}\n// -----\n{1}",
    "passes": "// -----// IR Dump After A (a) //----- //\n{0}\nwarning: slow\n// *** IR Dump After B ***\n{1}",
    "in a row": "{0}{1}",
}


def pair(template):
    return template.format(name="first", op="negate"), template.format(name="second", op="abs")


def opcodes(tmp_path, text):
    (tmp_path / "input").write_text(text)
    return [module.entry.root.opcode for module in load_all(tmp_path / "input")]


@pytest.mark.parametrize("template", [HLO, MLIR], ids=["hlo", "mlir"])
@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_every_wrapping_works_for_both_languages(tmp_path, template, wrapping):
    if template is HLO and wrapping == "passes":
        wrapping = "in a row"  # only MLIR is dumped under such headers
    assert opcodes(tmp_path, WRAPPINGS[wrapping].format(*pair(template))) == ["negate", "abs"]


@pytest.mark.parametrize("wrapping", ["fences", "separated", "passes"])
def test_functions_need_no_module_around_them(tmp_path, wrapping):
    assert opcodes(tmp_path, WRAPPINGS[wrapping].format(*pair(FUNCTION))) == ["negate", "abs"]


def test_a_log_may_hold_both_languages(tmp_path):
    assert opcodes(tmp_path, WRAPPINGS["log"].format(pair(MLIR)[0], pair(HLO)[1])) == ["negate", "abs"]


@pytest.mark.parametrize("template", [HLO, MLIR, FUNCTION, HLO.partition("\n\n")[2]], ids=range(4))
@pytest.mark.parametrize("prefix", PREFIXES)
def test_a_prefix_that_all_lines_share_is_passed_over(tmp_path, template, prefix):
    lines = ["it begins", *pair(template)[0].splitlines(), "it ends"]
    if "HloModule" not in template and "func" not in template:
        lines = lines[1:-1]
    text = "".join((prefix.format(at=at + 7) + line).rstrip() + "\n" for at, line in enumerate(lines))
    assert opcodes(tmp_path, text) == ["negate"]


@pytest.mark.parametrize("first", [HLO, MLIR], ids=["hlo", "mlir"])
def test_a_log_with_a_prefix_may_begin_with_a_module(tmp_path, first):
    lines = (pair(first)[0] + "step 1 done\n" + pair(HLO)[1]).splitlines(keepends=True)
    assert opcodes(tmp_path, "".join(f"[rank0]: {line}" for line in lines)) == ["negate", "abs"]


def test_an_op_outside_a_logged_module_is_not_passed_over(tmp_path):
    with pytest.raises(hlotool.HloError):
        opcodes(tmp_path, "log\n" + pair(MLIR)[0] + "  %s = stablehlo.abs %r : tensor<4xf32>\n")


def test_a_module_is_picked_by_name_or_number_whatever_the_others_hold(tmp_path):
    path = tmp_path / "log.txt"
    path.write_text("".join([*pair(HLO), HLO.format(name="broken", op="(("), pair(HLO)[0]]))
    assert [hlotool.load(path, each).name for each in (1, "1", "second", 3)] == ["second"] * 3 + ["first"]
    for choice, said in [("first", "number: 0, 3"), (4, "holds 4 modules"), ("secnd", "did you mean `second`")]:
        with pytest.raises(hlotool.InputError, match=said):
            hlotool.load(path, choice)


@pytest.mark.parametrize("command", [["parse"], ["verify"], ["stats"], ["fuse"], ["run"], ["extract", "r"]], ids=str)
def test_every_command_takes_a_choice(cli, tmp_path, command):
    (tmp_path / "log.txt").write_text(HLO.format(name="broken", op="((") + pair(HLO)[1])
    statuses = [cli(command[0], tmp_path / "log.txt", *command[1:], "--module", n).exit_code for n in range(3)]
    assert statuses == [1, 0, 2]


def test_the_numbers_that_list_shows_pick_from_a_folder(cli, tmp_path):
    for name, op in [("0002.jit_f.cpu_after_optimizations", "abs"), ("0002.jit_f.before_optimizations", "negate")]:
        (tmp_path / f"module_{name}.txt").write_text(HLO.format(name="jit_f", op=op))
    (tmp_path / "two.hlo").write_text("".join(pair(HLO)))
    rows = json.loads(cli("list", tmp_path, "--format", "json").stdout)["modules"]
    assert [hlotool.load(tmp_path, row["number"]).name for row in rows] == ["jit_f", "jit_f", "first", "second"]
    choices = "jit_f", "module_0002", "jit_f.cpu_after_optimizations", "second"
    assert [hlotool.load(tmp_path, each).entry.root.opcode for each in choices] == ["negate", "negate", "abs", "abs"]
    assert [row.name.module for row in hlotool.list_dump(tmp_path / "two.hlo").stages] == ["first", "second"]


def test_sarif_escapes_what_would_be_a_placeholder(cli):
    text = "x = f32[2,3] parameter(0)\ny = f32[3,2] transpose(x), dimensions={0,0}"
    (result,) = json.loads(cli("verify", "-", "--format", "sarif", input=text).stdout)["runs"][0]["results"]
    assert "{{0,0}}" in result["message"]["text"]
