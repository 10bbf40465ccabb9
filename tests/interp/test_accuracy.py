"""Holds the compiled engine's own approximations to the errors that benchmarks/README.md states."""

import re
import runpy

import numpy as np
import pytest
from paths import ROOT

ulp = runpy.run_path(str(ROOT / "benchmarks" / "ulp.py"))
ROWS = re.findall(r"^\| `([a-z0-9-]+)` \|((?: [\d.]+ \|){4})$", (ROOT / "benchmarks/README.md").read_text(), re.M)
STATED = {opcode: [float(cell) for cell in cells.split("|")[:-1]] for opcode, cells in ROWS}

# These come from the C library, and are as good as the one that is installed.
BORROWED = [("cbrt", "f32"), ("cbrt", "f64"), ("power", "f64")]
OWN = [(opcode, type) for opcode in STATED for type in ("f32", "f64") if (opcode, type) not in BORROWED]


def test_every_function_has_a_row():
    assert list(STATED) == list(ulp["EXACT"])


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="long double is no wider than f64")
@pytest.mark.parametrize(("opcode", "type"), OWN)
def test_the_error_is_as_stated(opcode, type):
    (error,) = ulp["function_errors"](opcode, type, 12_000, ["numba"])
    # These are other arguments than the table's, on a processor that may lack fused multiply-add.
    assert error <= STATED[opcode][1 if type == "f32" else 3] + 0.5
