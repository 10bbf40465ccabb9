"""Bounded dynamic shapes, compiled once and run at many sizes."""

import itertools

import numpy as np
import pytest
from agreement import assert_same
from paths import ROOT

import hlotool
from hlotool.passes.transform.bounds.padding import pad_to_bounds


def module(body):
    return hlotool.parse(f"HloModule m\nENTRY main {{\n{body}\n}}")


def test_every_rule_agrees_with_the_reference():
    original, rng = hlotool.load(ROOT / "testdata" / "bounds" / "ops.hlo"), np.random.default_rng(0)
    assert hlotool.verify(pad_to_bounds(original).module) == []
    compiled, reference = (hlotool.compile(original, backend=backend) for backend in ("numba", "numpy"))
    assert compiled.backend == "numba"
    for rows, columns, length, at in itertools.product((0, 1, 2, 5, 6), (0, 1, 3, 4), (0, 1, 4, 6), (-1, 1, 9)):
        x, v = (rng.choice([-2, -1, 1, 2, 3, 5], dims).astype(np.float32) for dims in ((rows, columns), length))
        assert_same(compiled(x, v, np.int32(at)), reference(x, v, np.int32(at)))


@pytest.mark.parametrize("backend", ["numpy", "numba"])
@pytest.mark.parametrize(
    ("last", "size", "message"),
    [
        ("f32[<=6] negate(cut)", 7, "%cut sets a size of 7, outside 0 to 6"),
        ("f32[<=3,2] reshape(cut)", 5, "at the sizes that %last has at run time"),
    ],
)
def test_a_size_that_does_not_fit_is_an_error(last, size, message, backend):
    start = (
        "x = f32[6] parameter(0) size = s32[] parameter(1) cut = f32[<=6] set-dimension-size(x, size), dimensions={0}"
    )
    executable = hlotool.compile(module(f"{start}\nROOT last = {last}"), backend=backend)
    assert executable.backend == backend
    with pytest.raises(hlotool.HloError, match=message):
        executable(np.ones(6, np.float32), np.int32(size))
    assert executable(np.ones(6, np.float32), np.int32(4)).size == 4


def test_an_op_without_a_rule_leaves_the_module_to_numpy():
    executable = hlotool.compile(module("x = f32[<=4] parameter(0) ROOT top = topk(x), k=1"), backend="numba")
    assert executable.backend == "numpy"
    assert executable(np.array([-3, -1], np.float32))[0] == -1


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_type_without_zero_is_filled_up_with_nan(backend):
    body = """x = f8e8m0fnu[3] constant({2, 4, 8})  size = s32[] parameter(0)  start = s32[] constant(0)
    cut = f8e8m0fnu[<=3] set-dimension-size(x, size), dimensions={0}
    part = f8e8m0fnu[2] dynamic-slice(cut, start), dynamic_slice_sizes={2}
    ROOT wide = f32[2] convert(part)"""
    np.testing.assert_array_equal(hlotool.compile(module(body), backend=backend)(np.int32(1)), [2, np.nan])
