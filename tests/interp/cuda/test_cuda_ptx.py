"""The PTX itself, and `run --emit-ptx`. None of this needs a GPU."""

import re

import numpy as np
import pytest
from cuda_support import argmax, assemble, needs_ptxas, reduction
from paths import TESTDATA
from ptx_interpreter import launch

import hlotool
from hlotool.interp.cuda.ptx import ptx_of
from hlotool.interp.runtime.ptx import calls_of, ptx_files
from hlotool.passes.placing.placement import place

WIDE_LOAD = re.compile(r"ld\.global\.nc\.(?:v4\.[a-z]32|v2\.[a-z]64)")
LARGE = {
    "full": reduction("f32", [1 << 28], [0]),
    "full with a tail": reduction("f32", [(1 << 28) + 3], [0]),
    "row": reduction("f32", [16384, 16384], [1]),
    "short rows": reduction("f32", [1 << 23, 32], [1]),
    "column": reduction("f32", [16384, 16384], [0]),
    "narrow column": reduction("f32", [1 << 24, 16], [0]),
    "middle axis": reduction("f32", [256, 4096, 256], [1]),
    "bf16 row": reduction("bf16", [16384, 16384], [1]),
    "f16 column": reduction("f16", [16384, 16384], [0], "maximum"),
    "f64 full": reduction("f64", [1 << 27], [0], "minimum"),
    "pred row": reduction("pred", [16384, 16384], [1], "or"),
    "row argmax": argmax("f32", [16384, 16384], 1),
    "column argmax": argmax("f32", [16384, 16384], 0),
}


def placed(text):
    return place(hlotool.parse(text), None, None)


def kernels(text):
    return [ptx for _, ptx in ptx_files(placed(text))]


@pytest.mark.parametrize("name", LARGE)
def test_large_reductions_have_several_wide_loads_in_flight_and_no_atomics(name):
    first, *_ = every = kernels(LARGE[name])
    assert max(len(WIDE_LOAD.findall(block)) for block in first.split("$L__")) >= 4
    assert not any(re.search(r"\b(atom|red)\.|\.local|\.ftz|\.approx|fma\.", ptx) for ptx in every)
    assert int(re.search(r"blocks: (\d+)", first)[1]) >= 2048
    # A column's warps lie side by side, and have nothing to shuffle unless it is narrow.
    assert ("shfl.sync" in first) == bool(re.search("full|row|narrow", name))
    assert ("bar.sync" in first) == (not re.search("short|argmax", name))


@needs_ptxas
def test_large_reductions_assemble_without_spills(tmp_path):
    assemble([ptx for text in LARGE.values() for ptx in kernels(text)], tmp_path)


@pytest.mark.parametrize("dims", [[6, 100_000], [8, 65_536]], ids=str)
def test_a_few_long_rows_fill_the_gpu(dims):
    first, _ = calls_of(placed(reduction("f32", dims, [1])))
    assert first.launch.blocks >= 128


@pytest.mark.parametrize("dims", [[256, 2048, 7, 7], [256, 256, 56, 56]], ids=str)
def test_the_loop_of_a_batch_norm_sum_divides_nothing(dims):
    first, *_ = kernels(reduction("f32", dims, [0, 2, 3]))
    ((_, loop),) = re.findall(r"(\$L__\w+):((?:(?!\1:).)*?)bra(?:\.uni)?\s+\1;", first, re.DOTALL)
    assert "ld.global" in loop and not re.search(r"\b(div|rem|mul\.hi)\.", loop)


def test_offsets_past_32_bits(tmp_path):
    dims = (70_000, 65_536)
    (call,) = calls_of(placed(reduction("u8", dims, [1])))
    x = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=dims)  # takes neither memory nor disk
    (tmp_path / "sparse").unlink()
    init, totals = np.ones(1, np.uint8), np.zeros(dims[0], np.uint8)
    x[-1, [0, 40_000, -1]] = 10, 20, 40
    launch(ptx_of(call.launch.code.ir), [call.launch.blocks - 1], 256, [x.reshape(-1), init, totals])
    assert totals[-2:].tolist() == [0, 71]


def test_a_grid_too_large_is_refused():
    text = "HloModule m\nENTRY main { ROOT x = u8[100000000000000] iota(), iota_dimension=0 }"
    with pytest.raises(hlotool.HloError, match="blocks of threads"):
        kernels(text)


def test_emit_ptx_writes_each_kernel_and_runs_nothing(cli, tmp_path):
    done = cli("run", TESTDATA / "fusion" / "softmax.hlo", "--backend", "cuda", "--emit-ptx", tmp_path / "new" / "ptx")
    files = sorted((tmp_path / "new" / "ptx").iterdir())
    assert (done.exit_code, done.stdout) == (0, "") and "wrote 1 kernel" in done.stderr
    assert [file.name for file in files] == ["000_row_fusion.ptx"]
    header = "// blocks: 128, threads: 256\n// reads: f32[512,1024]\n// writes: f32[512,1024]\n"
    assert files[0].read_text().startswith(header)


def test_emit_ptx_includes_the_all_reduce(cli, tmp_path):
    assert cli("run", TESTDATA / "devices" / "sum.hlo", "--replicas", 3, "--emit-ptx", tmp_path).exit_code == 0
    assert "// reads: f32[2], f32[2], f32[2]\n" in (tmp_path / "000_loop.ptx").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [(["--backend", "numba"], "cannot be combined"), (["-o", "x.npz"], "cannot be combined"), ([], "cannot make")],
)
def test_emit_ptx_misused(cli, tmp_path, more, message):
    (tmp_path / "file").touch()
    done = cli("run", TESTDATA / "fusion" / "softmax.hlo", "--emit-ptx", tmp_path / "file", *more)
    assert done.exit_code == 2 and message in done.stderr
