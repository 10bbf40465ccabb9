"""The tutorial's commands, run in order in an empty folder, print what it shows."""

import os
import re
import shutil
import subprocess
import sys

from paths import ROOT, TESTDATA


def test_the_tutorial(tmp_path):
    shutil.copy(TESTDATA / "examples/forecast.py", tmp_path)
    shutil.copytree(TESTDATA / "examples/forecast_dump", tmp_path / "forecast_dump")
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "JAX_PLATFORMS": "cpu"}
    steps = re.findall(r"```console\n\$ (.*)\n([^`]*)```", (ROOT / "docs/tutorial.md").read_text())
    statuses = []
    for command, shown in steps:
        done = subprocess.run(command, shell=True, cwd=tmp_path, env=environment, capture_output=True, text=True)
        pattern = ".*".join(map(re.escape, re.split(r"\.\.\.\n?", shown)))
        assert re.search(pattern, done.stderr + done.stdout, re.S), f"{command}\n{done.stderr}{done.stdout}"
        statuses.append(done.returncode)
    assert statuses == [0, 1, 0, 0, 1]
