"""`--find-nan=result`, and whether the first NaN reaches a result."""

import json

import numpy as np
import pytest
from paths import TESTDATA

import hlotool

# `logs` makes a NaN at [0] and [2], and `roots` at [1] and [3].
TWO_SOURCES = """HloModule m
sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
step {{ e = f32[] parameter(0)  s = f32[] parameter(1)  n = f32[] negate(e)  ROOT t = (f32[], f32[]) tuple(n, s) }}
ENTRY main {{
  x = f32[4] parameter(0)  zero = f32[] constant(0)  minus = f32[4] negate(x)
  logs = f32[4] log(x)  roots = f32[4] sqrt(minus)
  both = f32[8] concatenate(logs, roots), dimensions={{0}}  grid = f32[4,2] reshape(both)
  {}
}}"""
SIGNS = [[-1, 1, -2, 2]]


@pytest.mark.parametrize(
    ("ending", "origin"),
    [
        ("ROOT r = f32[2] slice(both), slice={[1:3]}", ("logs", (2,))),
        ("ROOT r = f32[2] slice(both), slice={[6:8]}", ("roots", (3,))),
        ("ROOT r = f32[2] slice(both), slice={[3:5]}", None),
        (
            "m = pred[4] constant({0, 1, 0, 0})  k = f32[4] select(m, roots, x)  ROOT r = f32[4] sine(k)",
            ("roots", (1,)),
        ),
        ("m = pred[4] constant({0, 1, 1, 1})  ROOT r = f32[4] select(m, logs, roots)", ("logs", (2,))),
        (
            "s = f32[4] reduce(grid, zero), dimensions={1}, to_apply=sum  ROOT r = f32[1] slice(s), slice={[2:3]}",
            ("roots", (1,)),
        ),
        (
            "w = f32[2] constant({1, 2})  d = f32[4] dot(grid, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}"
            "  ROOT r = f32[1] slice(d), slice={[3:4]}",
            ("roots", (3,)),
        ),
        (
            "i = f32[2] constant({inf, -inf})  t = f32[4] concatenate(i, i), dimensions={0}"
            "  u = f32[8] concatenate(t, logs), dimensions={0}  v = f32[2,4] reshape(u)"
            "  ROOT r = f32[2] reduce(v, zero), dimensions={1}, to_apply=sum",
            ("r", (0,)),
        ),
        (
            "s = (f32[8], f32[]) scan(both, zero), dimensions={0}, num_carries=1, to_apply=step"
            "  g = f32[8] get-tuple-element(s), index=0  ROOT r = f32[1] slice(g), slice={[7:8]}",
            ("roots", (3,)),
        ),
    ],
)
def test_a_nan_is_traced_by_element(ending, origin):
    found = hlotool.find_nan(hlotool.parse(TWO_SOURCES.format(ending)), SIGNS, "result")
    assert (found and (found.instruction, found.element)) == origin


@pytest.mark.parametrize(("kept", "reaches"), [("1:3", True), ("3:5", False), ("6:8", False)])
def test_the_first_nan_says_whether_it_reaches_a_result(cli, kept, reaches):
    text = TWO_SOURCES.format(f"ROOT r = f32[2] slice(both), slice={{[{kept}]}}")
    result = cli("run", "-", "--find-nan", "--input", "{-1, 1, -2, 2}", "--format", "json", input=text)
    found = json.loads(result.stdout)["found"]
    assert (result.exit_code, found["instruction"], found["reaches_result"]) == (1, "logs", reaches)


def test_through_a_loop_and_a_fusion():
    found = hlotool.find_nan(hlotool.load(TESTDATA / "debug/drain.hlo"), [[9, 2.5, 7]], "result")
    assert (found.instruction, found.element, found.facts["iterations"]) == ("roots", (1,), [2])


@pytest.mark.parametrize(
    "collective",
    [
        "f32[2] all-reduce(roots), to_apply=sum",
        "f32[4] all-gather(roots), dimensions={0}",
        "f32[2] collective-permute(roots), source_target_pairs={{0,1},{1,0}}",
    ],
)
def test_from_another_device(collective):
    text = f"""sum {{ a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }}
    ENTRY main {{ x = f32[2] parameter(0)  roots = f32[2] sqrt(x)  ROOT r = {collective} }}"""
    found = hlotool.find_nan(hlotool.parse(text), [[np.float32([1, 1])], [np.float32([1, -1])]], "result", replicas=2)
    assert (found.instruction, found.element, found.facts["replica"]) == ("roots", (1,), 1)


@pytest.mark.parametrize(("argument", "culprit"), [([np.nan, 1], "x"), ([1, 1], "y")])
def test_a_nan_that_only_comes_in(argument, culprit):
    text = "x = f32[2] parameter(0)  c = f32[2] constant({0, nan})  y = f32[2] add(x, c)  ROOT z = f32[2,1] reshape(y)"
    found = hlotool.find_nan(hlotool.parse(text), [argument], "result")
    assert (found.instruction, found.facts["made"]) == (culprit, False)


def test_the_users_own_frame_is_shown_beside_the_librarys(cli):
    text = """HloModule m

FileNames
1 "train.py"
2 "/env/lib/python3.12/site-packages/optax/losses.py"

FunctionNames
1 "f"

FileLocations
1 {file_name_id=1 function_name_id=1 line=40}
2 {file_name_id=2 function_name_id=1 line=7}

StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=2}

ENTRY main { x = f32[] constant(-1)  ROOT y = f32[] log(x), metadata={stack_frame_id=2} }"""
    stderr = cli("run", "-", "--find-nan=result", input=text).stderr
    assert "it comes from train.py:40" in stderr and "losses.py:7" in stderr
