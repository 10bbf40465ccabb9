"""`make bench` runs to its end, and its check of results has teeth. Nothing here looks at a time."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
from paths import ROOT

SCRIPT = ROOT / "benchmarks" / "speed.py"


@pytest.mark.parametrize(
    "workload", ["fft_rows", "whitening", "quantised_convolutions"], ids=["complex result", "XLA calls LAPACK", "int8"]
)
def test_workload_gets_its_row(workload):
    done = subprocess.run([sys.executable, SCRIPT, workload, "--seconds", "0.001"], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    assert f"\n| {workload} | " in done.stdout


def test_a_wrong_imaginary_part_is_a_disagreement():
    check = runpy.run_path(str(SCRIPT))["check"]

    with pytest.raises(SystemExit, match="disagree"):
        check("conjugate", {"samples": [np.complex64([1 + 1j])]}, {"samples": [np.complex64([1 - 1j])]})
