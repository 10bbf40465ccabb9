"""What a user gets from `pip install`: a wheel, built from the source distribution, in an environment of its own."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest
from paths import ROOT

PACKAGES = ("hlotool", "passes", "interp")


def run(*command, cwd):
    done = subprocess.run([str(each) for each in command], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_installed_wheel_does_the_main_job(tmp_path):
    source, environment, elsewhere = tmp_path / "source", tmp_path / "environment", tmp_path / "elsewhere"
    for name in PACKAGES:
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, cwd=source)
    (wheel,) = tmp_path.glob("*.whl")

    shipped = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    modules = {path.relative_to(source).as_posix() for name in PACKAGES for path in (source / name).rglob("*.py")}
    assert shipped >= {"hlotool/" + name.removeprefix("hlotool/") for name in modules} | {"hlotool/py.typed"}
    assert {name.partition("/")[0] for name in shipped} == {"hlotool"}
    shutil.rmtree(source)

    venv.create(environment, symlinks=True)
    python, hlotool = environment / "bin/python", environment / "bin/hlotool"
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", wheel, cwd=tmp_path)
    # Lends the dependencies. Python does not follow the .pth files in there, so the editable install stays out.
    (site_packages,) = environment.glob("lib/*/site-packages")
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    elsewhere.mkdir()
    home = run(python, "-c", "import hlotool.passes; print(hlotool.passes.__file__)", cwd=elsewhere)
    assert Path(home.strip()).is_relative_to(site_packages)

    shutil.copy(ROOT / "testdata/examples/data_parallel.hlo", elsewhere / "step.hlo")
    assert run(hlotool, "verify", "step.hlo", "--replicas", 4, cwd=elsewhere) == "1 module: ok\n"
    run(hlotool, "fuse", "step.hlo", "-o", "fused.hlo", cwd=elsewhere)
    on_four = ("--replicas", 4, "--format", "json")
    run(hlotool, "run", "step.hlo", *on_four, "--backend", "numpy", "--output", "want.npz", cwd=elsewhere)
    result = run(hlotool, "run", "fused.hlo", *on_four, "--backend", "numba", "--expect", "want.npz", cwd=elsewhere)
    run(hlotool, "view", "fused.hlo", "-o", "page.html", cwd=elsewhere)
    page = (elsewhere / "page.html").read_text()
    assert all(file.read_text().partition("\n")[0] in page for file in (ROOT / "passes/view/static").glob("*.[jc]*s"))
    assert [device["replica"] for device in json.loads(result)["devices"]] == [0, 1, 2, 3]


@pytest.mark.parametrize("command", ["parse", "verify", "fuse"])
def test_commands_on_text_import_nothing_heavy(command, tmp_path):
    script = (
        "import sys; from hlotool.cli import main\n"
        "main(sys.argv[1:], standalone_mode=False)\n"
        "print('loaded:', *{'numpy', 'numba', 'llvmlite', 'rich', 'google', 'jax'}.intersection(sys.modules))"
    )
    output = run(sys.executable, "-c", script, command, ROOT / "testdata/fusion/softmax.hlo", cwd=tmp_path)
    assert output.splitlines()[-1] == "loaded:"
