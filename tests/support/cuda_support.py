"""What the tests of the cuda backend share. With HLOTOOL_TEST_GPU=1 they use a real GPU in place of the emulation."""

import os
import re
import shutil
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest
from agreement import assert_same

import hlotool
from hlotool.interp.base.values import dtype_of
from hlotool.interp.cuda.driver import Driver
from hlotool.interp.runtime.ptx import calls_of
from hlotool.ir.types import TYPES_BY_TEXT
from hlotool.passes.placing.placement import place

ON_GPU = os.environ.get("HLOTOOL_TEST_GPU") == "1"
RANDOM_MODULES = int(os.environ.get("HLOTOOL_TEST_MODULES", 8))
ARCHITECTURES = ("sm_80", "sm_90")

_FROM_WHEELS = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin/ptxas")
PTXAS = shutil.which("ptxas") or next(_FROM_WHEELS, None)
needs_ptxas = pytest.mark.skipif(not PTXAS, reason="there is no ptxas; pip install nvidia-cuda-nvcc brings one")


@pytest.fixture
def fake(monkeypatch):
    """The emulated GPU's driver."""
    if ON_GPU:
        pytest.skip("this test looks inside the emulated driver")
    from cuda_fake_driver import FakeDriver

    driver = FakeDriver().install(monkeypatch)
    yield driver
    assert not driver.events and (not driver.stack or driver.failures)


class Traffic:
    """What the driver is asked to do: sizes in bytes, the names of the kernels that ran, and the loaded PTX."""

    def __init__(self, monkeypatch):
        self.allocations, self.uploads, self.downloads, self.launches, self.loaded = [], [], [], [], []
        self._names = {}
        notes = {
            "allocate": lambda _, size: self.allocations.append(size),
            "upload": lambda _, address, array: self.uploads.append(array.nbytes),
            "download": lambda _, array, address: self.downloads.append(array.nbytes),
            "launch": lambda _, command: self.launches.append(self._names[int(command.kernel)]),
            "launch_graph": lambda _, graph: self.launches.append("graph"),
            "load": self._note_kernel,
        }
        for name, note in notes.items():
            monkeypatch.setattr(Driver, name, _noting(getattr(Driver, name), note))

    def _note_kernel(self, loaded, ptx, name):
        self._names[int(loaded[1])] = name
        self.loaded.append(ptx)


def _noting(method, note):
    def noted(driver, *arguments):
        result = method(driver, *arguments)
        note(result, *arguments)
        return result

    return noted


@pytest.fixture(scope="module")
def for_ptxas(tmp_path_factory):
    """Kernels to assemble at the end of a file of tests. A real driver has assembled them already."""
    texts = []
    yield texts
    if texts and PTXAS and not ON_GPU:
        assemble(texts, tmp_path_factory.mktemp("ptxas"))


@pytest.fixture
def gpu(request, monkeypatch, for_ptxas):
    """Either GPU, as its `Traffic`."""
    if not ON_GPU:
        request.getfixturevalue("fake")
    yield (traffic := Traffic(monkeypatch))
    for_ptxas.extend(traffic.loaded)


def kernel_names(text, replicas=None):
    return [call.launch.code.name for call in calls_of(place(hlotool.parse(text), replicas, None))]


def run(text, *arguments, backend="cuda"):
    return hlotool.compile(hlotool.parse(text), backend=backend)(*arguments)


def check(text, *arguments, tolerance=0.0):
    assert_same(run(text, *arguments), run(text, *arguments, backend="numpy"), tolerance)


def whole_numbers(type, dims, seed=0, low=-8, high=9):
    """Their sums are exact in any order."""
    numbers = np.random.default_rng(seed).integers(low, high, dims)
    return np.asarray(numbers > 0 if type == "pred" else numbers).astype(dtype_of(TYPES_BY_TEXT[type]))


def shape(type, dims):
    return f"{type}[{','.join(map(str, dims))}]"


def _kept(dims, axes):
    return [size for axis, size in enumerate(dims) if axis not in axes]


def reduction(type, dims, axes, body="ROOT c = T[] add(a, b)"):
    """Takes the array and the initial value. In the reducer's body, T stands for the type."""
    body = body if "=" in body else f"ROOT c = T[] {body}(a, b)"
    return f"""HloModule reduction
reducer {{ a = {type}[] parameter(0)  b = {type}[] parameter(1)  {body.replace("T[]", f"{type}[]")} }}
ENTRY main {{
  x = {shape(type, dims)} parameter(0)
  init = {type}[] parameter(1)
  ROOT total = {shape(type, _kept(dims, axes))} reduce(x, init),
    dimensions={{{",".join(map(str, axes))}}}, to_apply=reducer
}}"""


def argmax(type, dims, axis, index="s32"):
    """As JAX writes it: the first NaN wins, or else the first of the greatest."""
    kept = _kept(dims, [axis])
    return f"""HloModule argmax
greater {{
  a = {type}[] parameter(0)  i = {index}[] parameter(1)  b = {type}[] parameter(2)  j = {index}[] parameter(3)
  above = pred[] compare(a, b), direction=GT
  is_nan = pred[] compare(a, a), direction=NE
  wins = pred[] or(above, is_nan)
  ties = pred[] compare(a, b), direction=EQ
  is_earlier = pred[] compare(i, j), direction=LT
  wins_tie = pred[] and(ties, is_earlier)
  keeps_index = pred[] or(wins, wins_tie)
  value = {type}[] select(wins, a, b)
  index = {index}[] select(keeps_index, i, j)
  ROOT both = ({type}[], {index}[]) tuple(value, index)
}}
ENTRY main {{
  x = {shape(type, dims)} parameter(0)
  init = {type}[] parameter(1)
  at = {shape(index, dims)} iota(), iota_dimension={axis}
  zero = {index}[] constant(0)
  ROOT best = ({shape(type, kept)}, {shape(index, kept)}) reduce(x, at, init, zero),
    dimensions={{{axis}}}, to_apply=greater
}}"""


def assemble(texts, folder):
    """Runs ptxas on kernels for each architecture, and fails if one is refused or leaves its registers."""
    # One file, since ptxas takes longer to start than to assemble a kernel.
    header, bodies = "", []
    for number, text in enumerate(dict.fromkeys(texts)):
        header, body = re.split(r"(?<=\.address_size 64\n)", text)
        for name in re.findall(r"\.(?:entry|func .*?\)) ([\w$]+)\(", body):
            body = re.sub(rf"\b{re.escape(name)}(?=\b|_param)", f"{name}_{number}", body)
        bodies.append(body)
    (folder / "kernels.ptx").write_text(header + "".join(bodies))
    for architecture in ARCHITECTURES:
        command = [
            PTXAS,
            "--verbose",
            "--warning-as-error",
            "-arch",
            architecture,
            "kernels.ptx",
            "-o",
            "kernels.cubin",
        ]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        frames = re.findall(r"(\w+)\n\s*(\d+) bytes stack frame, (\d+) bytes spill stores", done.stderr)
        assert len(frames) >= len(bodies)
        assert [name for name, *sizes in frames if sizes != ["0", "0"]] == []
