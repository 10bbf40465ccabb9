"""`hlotool.simplify` and `hlotool opt`: every pass keeps every bit of a result."""

import random

import numpy as np
import pytest
from paths import TESTDATA
from pods import failure, module
from random_modules import random_case

import hlotool
from hlotool.interp.base.values import flatten
from hlotool.ir.shape import Shape
from hlotool.passes.simplify import PASSES

EVERYTHING = TESTDATA / "simplify/everything.hlo"
# Each makes a value anew from another, in a way that may or may not change it.
DETOURS = [
    lambda edit, x, k: edit.emit(k.choice(["add", "subtract", "multiply"]), x, splat(edit, x, k.choice([0, -0.0, 1]))),
    lambda edit, x, k: edit.emit("subtract", splat(edit, x, k.choice([0, -0.0])), x),
    lambda edit, x, k: edit.emit("negate", edit.emit("negate", x)),
    lambda edit, x, k: converted(edit, converted(edit, x, k.choice(["bf16", "f16", "f64", "s8", "u64"])), x),
    lambda edit, x, k: edit.emit("copy", x),
    lambda edit, x, k: edit.emit("get-tuple-element", edit.emit("tuple", splat(edit, x, 1), x), index=1),
    lambda edit, x, k: edit.emit(
        "maximum", x, edit.emit("divide", splat(edit, x, 1), splat(edit, x, k.choice([0, 3])))
    ),
    lambda edit, x, k: edit.emit("select", splat(edit, x, k.random() < 0.5, "pred"), x, splat(edit, x, 1)),
    lambda edit, x, k: transposed(edit, transposed(edit, x, k), k),
    lambda edit, x, k: edit.emit("reshape", edit.emit("reshape", x, shape=resized(x, [x.shape.size])), shape=x.shape),
]


def resized(x, dims):
    return Shape(x.shape.element_type, tuple(dims))


def splat(edit, like, value, element_type=None):
    name = element_type or like.shape.element_type.text
    number = edit.constant(value, f"{name}[]", origin=like)
    return edit.emit("broadcast", number, shape=resized(number, like.shape.dims))


def converted(edit, x, to):
    name = to if isinstance(to, str) else to.shape.element_type.text
    return edit.emit("convert", x, shape=f"{name}{list(x.shape.dims)}")


def transposed(edit, x, rng):
    return edit.emit("transpose", x, dimensions=rng.sample(range(x.shape.rank), x.shape.rank))


def with_detours(program, rng):
    """Random modules have little to simplify, so results get further steps of which some are needless."""
    edit = hlotool.Rewriter(program)
    results = [each for each in edit.module.entry.instructions if each.shape.is_array and each.shape.is_static]
    extra = []
    for x in rng.choices(results, k=12):
        try:
            extra.append(rng.choice(DETOURS)(edit, rng.choice(DETOURS)(edit, x, rng), rng))
        except hlotool.HloError:  # not every op takes every type
            continue
    edit.set_root(edit.emit("tuple", edit.module.entry.root, *extra))
    return edit.finish()


def bits(program, arguments):
    arrays = flatten(hlotool.compile(program, backend="numpy")(*arguments))
    with np.errstate(all="ignore"):
        return [
            (
                each.dtype,
                each.shape,
                np.where(each != each, np.zeros_like(each), each).tobytes(),
                (each != each).tobytes(),
            )
            for each in arrays
        ]


@pytest.mark.parametrize("seed", range(60))
def test_each_pass_keeps_the_bits_of_a_random_module(seed):
    case, rng = random_case(seed), random.Random(seed)
    program = with_detours(hlotool.parse(case.text()), rng)
    program = hlotool.fuse(program) if seed % 2 else program
    before, wanted = program.to_text(), bits(program, case.arguments())
    for passes in [None, *([name] for name in PASSES), rng.sample([*PASSES], 5)]:
        simplified = hlotool.parse(hlotool.simplify(program, passes).to_text("short"))
        assert hlotool.verify(simplified) == [] and bits(simplified, case.arguments()) == wanted, passes
    assert program.to_text() == before


def test_the_default_passes(cli, golden):
    done = cli("opt", EVERYTHING)
    golden.check(EVERYTHING.with_suffix(".golden"), done.stdout)
    arguments = np.float32([[-0.0, 1.1, 2], [3, 4, 5]]), 2
    assert bits(hlotool.parse(done.stdout), arguments) == bits(hlotool.load(EVERYTHING), arguments)
    assert cli("opt", "-", input=done.stdout).stdout == done.stdout


@pytest.mark.parametrize("path", sorted(TESTDATA.glob("frameworks/jax_0.12/*")), ids=lambda path: path.name)
def test_manual_regions_keep_their_meaning(path):
    program = hlotool.load(path)
    arguments = hlotool.make_arguments(program)
    assert bits(hlotool.simplify(program), arguments) == bits(program, arguments)


def test_what_other_devices_or_a_later_bitcast_would_notice_stays():
    program = module("""
        x = f32[2,2]{1,0} parameter(0)
        first = f32[2,2] all-reduce(x), to_apply=plus
        second = f32[2,2] all-reduce(x), to_apply=plus
        by_columns = f32[2,2]{0,1} copy(x)
        placed = f32[2,2] copy(x), sharding={replicated}
        flat = f32[4] bitcast(by_columns)
        ROOT all = tuple(flat, placed)""")
    assert hlotool.structurally_equal(hlotool.simplify(program), program)


def test_library_calls_are_expanded_only_on_request():
    program = module('x = f32[2] parameter(0)\nROOT y = f32[2] custom-call(x), custom_call_target="xla_mark_tensor"')
    assert hlotool.simplify(program).entry.root.opcode == "custom-call"
    assert hlotool.simplify(program, "expand,algebra").entry.root.opcode == "parameter"


OWN_PASS = """import hlotool

def run(module):
    edit = hlotool.Rewriter(module)
    for inst in edit.instructions():
        if inst.opcode == "negate":
            {}
    return edit.finish()
"""
NEGATED = "HloModule {}\nENTRY main {{\n  x = f32[] parameter(0)\n  ROOT y = f32[] negate(x)\n}}\n"


def test_a_pass_in_a_file_runs_on_each_module_of_a_split_file(cli, tmp_path):
    (tmp_path / "own.py").write_text(OWN_PASS.format('edit.change(inst, opcode="abs")'))
    text = NEGATED.format("a") + "\n// -----\n\n" + NEGATED.format("b")
    done = cli("opt", "-", "--passes", f"{tmp_path}/own.py,dce", input=text)
    assert done.stdout == text.replace("negate", "abs")
    assert cli("verify", "-", input=cli("opt", "-", input=text).stdout).stdout == "2 modules: ok\n"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("1 / 0", 2, "own.py:7: ZeroDivisionError"),
        ("return", 2, "must return a module"),
        ("inst.shape = inst.shape.replace(dims=(3,))", 1, "own.py:run left the module so"),
    ],
)
def test_a_faulty_pass_is_named(cli, tmp_path, line, status, message):
    (tmp_path / "own.py").write_text(OWN_PASS.format(line))
    done = cli("opt", "-", "--passes", tmp_path / "own.py", input=NEGATED.format("a"))
    assert done.exit_code == status and message in done.stderr and not done.stdout


def test_the_passes_are_listed_and_a_typo_is_met(cli):
    assert all(name in cli("opt", "--list-passes").stdout for name in PASSES)
    assert "did you mean `inline`" in failure(hlotool.simplify, hlotool.load(EVERYTHING), ["inlien"])[2]
