"""`make demo` works, the manual's links lead somewhere, and the guide stays short."""

import re
import shlex
from pathlib import Path

import pytest
from paths import ROOT

from hlotool.cli import COMMANDS

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "benchmarks/README.md", *sorted(ROOT.glob("docs/**/*.md"))]


@pytest.fixture
def beside_testdata(tmp_path, monkeypatch):
    (tmp_path / "testdata").symlink_to(ROOT / "testdata")
    monkeypatch.chdir(tmp_path)


def test_the_commands_of_make_demo_work(cli, beside_testdata):
    makefile = (ROOT / "Makefile").read_text()
    demo = re.search(r"^DEMO := (.*)", makefile, re.M)[1]
    commands = re.findall(r"^\t\$\(BIN\)/hlotool (.*)", makefile.replace("$(DEMO)", demo), re.M)
    Path("build").mkdir()
    results = [cli(*shlex.split(command)) for command in commands]
    assert [each.exit_code for each in results] == [0, 0, 0] and "replicas 0-3:" in results[-1].stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda path: str(path.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for name, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"`[^`]*`", "", page.read_text())):
        target = page.parent / name if name else page
        assert target.exists(), name
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_in_the_guide_and_has_an_example(cli, command):
    assert any(f"hlotool {command}" in page.read_text() for page in ROOT.glob("docs/*.md"))
    assert re.search(rf"^ +(\S.* )?hlotool {command}\b", cli(command, "--help").stdout, re.M)


def test_the_guide_has_at_most_15000_words():
    assert sum(len(page.read_text().split()) for page in ROOT.glob("docs/*.md")) <= 15_000
