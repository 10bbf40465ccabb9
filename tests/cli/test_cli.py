"""The command line's promises: exit statuses, where output goes, and the formats that programs read."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from paths import ROOT

from hlotool.cli import COMMANDS

GOOD = "ENTRY main {\n  x = f32[2] parameter(0)\n  ROOT y = f32[2] negate(x)\n}\n"
BAD = GOOD.replace("y = f32[2]", "y = f32[3]")
DOUBTFUL = "ENTRY main {\n  ROOT c = f32[2] constant(1)\n}\n"
MESSAGE = "%y is declared as f32[3], but this negate gives f32[2]"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"good.hlo": GOOD, "bad.hlo": BAD, "doubtful.hlo": DOUBTFUL}.items():
        Path(name).write_text(text)


def test_a_diagnostic_has_place_line_caret_and_rule(cli):
    result = cli("verify", "bad.hlo", "good.hlo")
    assert (result.exit_code, result.stdout) == (1, "2 modules: 1 error\n")
    assert result.stderr == (
        f"bad.hlo:3:12: error: {MESSAGE} [result-shape]\n"
        "    3 |   ROOT y = f32[3] negate(x)\n"
        "      |            ^^^^^^\n"
        "  bad.hlo:2:3: note: %x is f32[2]\n"
    )


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("verify doubtful.hlo", 0, "warning"),
        ("verify doubtful.hlo --strict", 1, "warning"),
        ("verify doubtful.hlo bad.hlo --strict --ignore scalar-literal,result-shape", 0, ""),
        ("verify absent.hlo bad.hlo", 2, "cannot read absent.hlo"),
        ("verify", 2, "at least one"),
        ("verify good.hlo --ignore result-shap", 2, "did you mean `result-shape`"),
        ("verify good.hlo --ignore syntax", 2, "cannot be ignored"),
        ("verify good.hlo --replicas 0", 2, "--replicas"),
        ("verfy good.hlo", 2, "did you mean `verify`"),
        ("parse bad.hlo", 0, ""),
        ("parse .", 2, "`hlotool list .` shows its modules"),
        ("parse good.hlo -o absent/out.hlo", 2, "cannot write absent/out.hlo"),
        ("parse good.hlo --to proto --style short", 2, "--style is for HLO text"),
    ],
)
def test_exit_status(arguments, status, message, cli):
    result = cli(*arguments.split())
    assert result.exit_code == status
    assert message in result.stderr


def test_a_bug_of_ours_takes_two_lines(cli, monkeypatch):
    monkeypatch.setattr("hlotool.cli.parse.load_all", lambda file: 1 / 0)
    result = cli("parse", "good.hlo")
    assert (result.exit_code, len(result.stderr.splitlines())) == (70, 2)
    assert "Traceback" in cli("parse", "good.hlo", "--debug").stderr


def test_a_folder_is_searched_for_modules(cli):
    Path("dump/deeper").mkdir(parents=True)
    Path("dump/module_0001.before_optimizations.txt").write_text("HloModule m\n" + GOOD)
    Path("dump/module_0001-buffer-assignment.txt").write_text("BufferAssignment:\n")
    Path("dump/deeper/bad.hlo").write_text(BAD)
    assert cli("verify", "dump").stdout == "2 modules: 1 error\n"
    Path("empty").mkdir()
    assert "no HLO files in empty" in cli("verify", "empty").stderr


def test_json(cli):
    found = {"file": "bad.hlo", "line": 3, "column": 12, "severity": "error", "rule": "result-shape"}
    assert json.loads(cli("verify", "bad.hlo", "--format", "json").stdout) == {
        "diagnostics": [found | {"message": MESSAGE}]
    }
    assert json.loads(cli("verify", "good.hlo", "--format", "json").stdout) == {"diagnostics": []}


def test_github(cli):
    Path("a,b.hlo").write_text(BAD)
    assert cli("verify", "a,b.hlo", "--format", "github").stdout == (
        "::error file=a%2Cb.hlo,line=3,col=12,title=result-shape::"
        "%25y is declared as f32[3], but this negate gives f32[2]%0A%25x is f32[2] (line 2)\n"
    )


def test_sarif(cli):
    (run,) = json.loads(cli("verify", "bad.hlo", "--format", "sarif").stdout)["runs"]
    (result,) = run["results"]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == [result["ruleId"]] == ["result-shape"]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "bad.hlo"},
        "region": {"startLine": 3, "startColumn": 12, "endLine": 3, "endColumn": 18},
    }


def test_explain(cli):
    assert cli("verify", "--explain", "thread-call").stdout.startswith("thread-call (error with `--strict`)\n\nThe ")


@pytest.mark.parametrize("form", ["text", "json", "github", "sarif"])
def test_text_from_a_module_stays_text(form, cli):
    marked = 'negate(x), metadata={source_file="\x1b[2J\\n::notice::[red]hi" source_line=1}'
    result = cli("verify", "-", "--format", form, input=BAD.replace("negate(x)", marked))
    assert result.exit_code == 1
    assert "\x1b" not in result.output
    assert "\n::notice" not in result.output


def test_an_output_file_is_replaced_whole_or_not_at_all(cli):
    Path("broken.hlo").write_text(GOOD[:-9])
    assert cli("parse", "broken.hlo", "-o", "good.hlo").exit_code == 1
    assert Path("good.hlo").read_text() == GOOD
    assert cli("parse", "good.hlo", "-o", "good.hlo", "--style", "long").stdout == ""
    assert "ENTRY %main (x: f32[2]) -> f32[2] {" in Path("good.hlo").read_text()
    assert sorted(os.listdir()) == ["bad.hlo", "broken.hlo", "doubtful.hlo", "good.hlo"]


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "hlotool", "parse", "good.hlo"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(name, cli):
    assert re.search(rf"(?m)^ +hlotool {name}\b", cli(name, "--help").stdout)


def test_the_pre_commit_hook_runs(cli):
    hook = dict(re.findall(r"(?m)^[- ] (\w+): (.*)$", (ROOT / ".pre-commit-hooks.yaml").read_text()))
    chosen = [name for name in os.listdir() if re.search(hook["files"], name)]
    program, *arguments = shlex.split(hook["entry"])
    assert (program, cli(*arguments, *chosen).stdout) == ("hlotool", "3 modules: 1 error and 1 warning\n")


def test_the_commands_can_be_listed_after_each_has_run(cli):
    for name in COMMANDS:
        assert cli(name, "--help").exit_code == 0
    assert all(name in cli("--help").stdout for name in COMMANDS)
