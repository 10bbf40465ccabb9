"""Every example of the README and the guide runs, and prints what is shown. `...` stands for any text."""

import os
import re
import shutil
import subprocess
import sys

import pytest
from paths import ROOT, TESTDATA

GUIDE = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def pages_with(language, pages):
    return pytest.mark.parametrize("page", [each for each in pages if blocks(each, language)], ids=lambda p: p.name)


def shell(command, folder):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = {name: value for name, value in os.environ.items() if name != "XLA_FLAGS"}
    environment |= {"PATH": path, "JAX_PLATFORMS": "cpu"}
    return subprocess.run(
        command, shell=True, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def replay(page, folder):
    """Returns the exit statuses."""
    statuses = []
    for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", "".join(blocks(page, "console")), re.M):
        done = shell(command, folder)
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        assert re.fullmatch(pattern, done.stdout, re.S), f"{command}\n{done.stdout}"
        statuses.append(done.returncode)
    return statuses


@pages_with("console", [each for each in GUIDE if each != TUTORIAL])
def test_commands_print_what_is_shown(page, tmp_path):
    (tmp_path / "testdata").symlink_to(TESTDATA)
    folder = tmp_path
    if page.name == "debugging.md":
        (tmp_path / "examples").symlink_to(TESTDATA / "examples")
        folder = shutil.copytree(TESTDATA / "debug", tmp_path / "debug")
    assert set(replay(page, folder)) <= {0, 1}


def test_the_tutorial_and_the_commands_that_use_its_folder(tmp_path):
    shutil.copy(TESTDATA / "examples/train.py", tmp_path)
    (tmp_path / "testdata").symlink_to(TESTDATA)
    assert replay(TUTORIAL, tmp_path) == [0, 0, 0, 0, 0, 1]
    lines = [line for page in GUIDE for block in blocks(page, "sh") for line in block.splitlines()]
    for command in dict.fromkeys(line for line in lines if line.startswith("hlotool ")):
        done = shell(command, tmp_path)
        assert done.returncode == 0, f"{command}\n{done.stdout}"


@pages_with("python", [*GUIDE, ROOT / "docs/reference/protos.md", ROOT / "docs/reference/mlir.md"])
def test_python_examples_meet_their_assertions(page):
    script = "\n".join(blocks(page, "python"))
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
