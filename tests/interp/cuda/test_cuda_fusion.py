"""Kernels that share a pass over memory: row reductions with their neighbours, and sibling reductions."""

import random

import numpy as np
import pytest
from cuda_support import RANDOM_MODULES, check, kernel_names, whole_numbers
from cuda_support import fake as fake
from cuda_support import for_ptxas as for_ptxas
from cuda_support import gpu as gpu
from pods import reducer

import hlotool
from hlotool.interp.runtime.ptx import calls_of
from hlotool.passes.placing.placement import place

pytestmark = pytest.mark.usefixtures("gpu")


def program(body, rows, length, type="f32"):
    """In the body, X is the shape of the parameter x, R that of its rows' totals, and T the type."""
    kept = ",".join(map(str, rows))
    shapes = {"X": f"{type}[{kept}{',' * bool(rows)}{length}]", "R": f"{type}[{kept}]", "T[": f"{type}["}
    shapes |= {"ROWS": f"dimensions={{{','.join(map(str, range(len(rows))))}}}", "LAST": f"dimensions={{{len(rows)}}}"}
    body = f"x = X parameter(0)  zero = T[] constant(0)  low = T[] constant(-100)  {body}"
    for name in ("ROWS", "LAST", "X", "T["):
        body = body.replace(name, shapes[name])
    reducers = reducer("plus", "add", type) + reducer("max", "maximum", type)
    return f"HloModule m\n{reducers}\nENTRY main {{ {body.replace(' R ', ' ' + shapes['R'] + ' ')} }}"


SOFTMAX = """peak = R reduce(x, low), LAST, to_apply=max  peaks = X broadcast(peak), ROWS  less = X subtract(x, peaks)
    e = X exponential(less)  total = R reduce(e, zero), LAST, to_apply=plus  totals = X broadcast(total), ROWS
    ROOT y = X divide(e, totals)"""
RMS_NORM = """squares = X multiply(x, x)  total = R reduce(squares, zero), LAST, to_apply=plus  inverse = R rsqrt(total)
    inverses = X broadcast(inverse), ROWS  ROOT y = X multiply(x, inverses)"""
CENTRED = """total = R reduce(x, low), LAST, to_apply=plus  peak = R reduce(x, low), LAST, to_apply=max
    both = R subtract(total, peak)  spread = X broadcast(both), ROWS  y = X subtract(x, spread)
    ROOT all = tuple(y, total, both)"""


@pytest.mark.parametrize(
    ("rows", "length"),
    [([], 300), ([70], 2), ([70], 7), ([9], 100), ([3, 5], 1000), ([3], 1001), ([2], 4100), ([2], 16384)],
    ids=str,
)
def test_a_softmax_is_one_kernel(rows, length):
    text = program(SOFTMAX, rows, length)
    assert kernel_names(text) == ["row_fusion"]
    check(text, np.random.default_rng(0).normal(size=(*rows, length)).astype(np.float32), tolerance=2e-6)


@pytest.mark.parametrize("type", ["s8", "s64", "f16", "bf16", "f64"])
@pytest.mark.parametrize("length", [24, 1031])
def test_totals_that_are_results_too(type, length):
    text = program(CENTRED, [11], length, type)
    assert kernel_names(text) == ["row_fusion"]
    check(text, whole_numbers(type, [11, length], low=-1, high=2))


@pytest.mark.parametrize("body", [SOFTMAX, RMS_NORM], ids=["softmax", "rms"])
@pytest.mark.parametrize(("rows", "length"), [(3000, 1000), (16384, 16384), (1 << 20, 64)])
def test_a_normalisation_reads_its_input_once_and_stores_nothing_else(body, rows, length, for_ptxas):
    module = hlotool.parse(program(body, [rows], length))
    (call,) = calls_of(place(module, None, None))
    assert call.launch.bytes == 2 * 4 * rows * length
    (ptx,) = hlotool.to_ptx(module).values()
    assert (
        ptx.count("ld.global")
        == ptx.count("st.global.v4")
        == length * rows // (4 * 256 * call.launch.blocks) + (length == 1000)
    )
    for_ptxas.append(ptx)


def test_a_row_too_long_for_the_registers_takes_several_kernels():
    text = program(SOFTMAX, [2], 20_000)
    assert "row_fusion" not in kernel_names(text)
    check(text, np.random.default_rng(0).normal(size=(2, 20_000)).astype(np.float32), tolerance=2e-6)


@pytest.mark.parametrize(
    "spread",
    [
        "spread = X broadcast(total), dimensions={1}",
        "back = R reverse(total), dimensions={0}  spread = X broadcast(back), ROWS",
    ],
    ids=["across", "reversed"],
)
def test_a_total_of_another_row_is_not_taken_from_registers(spread):
    text = program(f"total = R reduce(x, zero), LAST, to_apply=plus  {spread}  ROOT y = X add(x, spread)", [40], 40)
    assert len(kernel_names(text)) == 2
    check(text, whole_numbers("f32", [40, 40]))


def test_a_kernel_in_between_sees_what_it_needs():
    body = """total = R reduce(x, zero), LAST, to_apply=plus
        all = T[] reduce(total, zero), dimensions={0}, to_apply=max
        totals = X broadcast(total), ROWS  alls = X broadcast(all), dimensions={}  both = X subtract(totals, alls)
        ROOT y = X add(x, both)"""
    check(program(body, [30], 50), whole_numbers("f32", [30, 50]))


@pytest.mark.parametrize(
    ("dims", "axes"), [([70, 132], "0"), ([2101, 35], "0"), ([6, 5, 49], "0,2"), ([2, 20_001], "1"), ([3, 9000], "0,1")]
)
def test_sibling_reductions_share_a_pass(dims, axes):
    shape = ",".join(map(str, dims))
    body = f"""x = f32[{shape}] parameter(0)  one = f32[] constant(1)  squares = multiply(x, x)
        a = reduce(x, one), dimensions={{{axes}}}, to_apply=plus
        b = reduce(squares, one), dimensions={{{axes}}}, to_apply=plus
        c = reduce(x, one), dimensions={{{axes}}}, to_apply=max  ROOT all = tuple(a, b, c)"""
    text = f"HloModule m\n{reducer('plus', 'add', 'f32')}{reducer('max', 'maximum', 'f32')}\nENTRY main {{ {body} }}"
    calls = list(calls_of(place(hlotool.parse(text), None, None)))
    assert sum(node.op == "parameter" for call in calls for node in call.launch.reads) == 1
    check(text, whole_numbers("f32", dims))


def random_rows(seed):
    """Row reductions among ops that do and do not keep to their row. All is exact, in s32."""
    rng, lines = random.Random(seed), []
    rows, length = rng.choice([[], [5], [3, 12]]), rng.choice([2, 12, 36, 130, 1031])
    whole, totals = ["x"], []
    for name in (f"v{number}" for number in range(rng.randint(3, 14))):
        a, b, kind = rng.choice(whole[-3:]), rng.choice(whole), rng.random()
        if kind < 0.3 or not totals:
            lines.append(f"{name} = R reduce({a}, low), LAST, to_apply={rng.choice(['plus', 'max'])}")
            totals.append(name)
        elif kind < 0.4:
            turned = f"reverse({totals[-1]}), ROWS"
            lines.append(f"{name} = R {rng.choice([turned, f'divide({totals[-1]}, {rng.choice(totals)})'])}")
            totals.append(name)
        else:
            lines.append(f"{name}.wide = X broadcast({rng.choice(totals[-2:])}), ROWS")
            ops = [f"subtract({a}, {name}.wide)", f"xor({b}, {name}.wide)", f"divide({a}, {b})", f"reverse({a}), LAST"]
            lines.append(f"{name} = X {rng.choice(ops)}")
            whole.append(name)
    results = [whole[-1], *rng.sample(whole + totals, rng.randint(0, 2))]
    text = program("\n".join([*lines, f"ROOT all = tuple({', '.join(results)}, {totals[-1]})"]), rows, length, "s32")
    return text, whole_numbers("s32", [*rows, length], seed, -99, 99)


@pytest.mark.parametrize("seed", range(3 * RANDOM_MODULES))
def test_random_programs_over_rows(seed):
    check(*random_rows(seed))
