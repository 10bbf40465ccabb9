"""`auto` moves a loop or one instruction up a tier while it runs."""

import threading

import numpy as np
import pytest

import hlotool
from hlotool.interp.cpu.progress import Progress
from hlotool.interp.runtime import climbing, guess
from hlotool.interp.runtime.climbing import ClimbingEngine
from hlotool.interp.runtime.guess import Guess

FEEDS_OUT = """HloModule m
step {
  state = (s32[], f32[2,3], token[]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[2,3] get-tuple-element(state), index=1
  before = token[] get-tuple-element(state), index=2
  after = token[] outfeed(i, before), outfeed_shape=s32[]
  one = s32[] constant(1)
  next = s32[] add(i, one)
  twice = f32[2,3] add(x, x)
  strided = f32[2,3] reverse(twice), dimensions={1}
  ROOT t = (s32[], f32[2,3], token[]) tuple(next, strided, after)
}
goes_on {
  state = (s32[], f32[2,3], token[]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  limit = s32[] constant(5)
  ROOT less = pred[] compare(i, limit), direction=LT
}
ENTRY e {
  x = f32[2,3] parameter(0)
  zero = s32[] constant(0)
  first = token[] after-all()
  start = (s32[], f32[2,3], token[]) tuple(zero, x, first)
  loop = (s32[], f32[2,3], token[]) while(start), condition=goes_on, body=step
  ROOT y = f32[2,3] get-tuple-element(loop), index=1
}"""
SCATTERS = """HloModule m
mix { a = s32[] parameter(0)  b = s32[] parameter(1)  twice = s32[] add(a, a)  ROOT c = s32[] subtract(b, twice) }
ENTRY e {
  x = s32[50] parameter(0)
  at = s32[COUNT,1] parameter(1)
  values = s32[COUNT] parameter(2)
  ROOT y = s32[50] scatter(x, at, values), update_window_dims={}, inserted_window_dims={0},
    scatter_dims_to_operand_dims={0}, index_vector_dim=1, to_apply=mix
}"""


@pytest.fixture
def impatient(tmp_path, monkeypatch):
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(Guess, "is_worth_compiling", False)
    monkeypatch.setattr(guess, "_COMPILE", -1.0)
    monkeypatch.setattr(climbing, "_BEFORE_THE_CACHE", -1.0)


def moved_up(executable):
    reference = executable._program.engine._reference
    assert isinstance(reference, ClimbingEngine)
    return [inst.name for inst, engine in reference._compiled.items() if engine]


def without_outfeed(text):
    return text.replace("outfeed(i, before), outfeed_shape=s32[]", "after-all(before)")


@pytest.mark.parametrize("has_effects", [True, False])
def test_a_loop_goes_on_compiled_from_where_it_is(impatient, has_effects):
    run = hlotool.compile(hlotool.parse(FEEDS_OUT if has_effects else without_outfeed(FEEDS_OUT)))
    x, fed = np.arange(6, dtype=np.float32).reshape(2, 3), []
    (result,) = run.run_devices([[x]], outfeed=[fed])
    np.testing.assert_array_equal(result, 32 * x[:, ::-1])
    assert fed == [0, 1, 2, 3, 4] * has_effects and moved_up(run) == ["loop"]


def test_devices_still_meet_in_a_loop_that_has_moved_up(impatient):
    text = without_outfeed(FEEDS_OUT).replace("add(x, x)", "all-reduce(x), replica_groups={}, to_apply=add")
    add = "add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\nstep {"
    run = hlotool.compile(hlotool.parse(text.replace("step {", add)), replicas=3)
    results = run.run_devices([[np.full((2, 3), replica, np.float32)] for replica in range(3)])
    assert all((result == 3**5).all() for result in results) and moved_up(run) == ["loop"]


def test_a_slow_instruction_starts_again_compiled(impatient):
    run = hlotool.compile(hlotool.parse(SCATTERS.replace("COUNT", "4")))
    result = run(np.ones(50, np.int32), np.full((4, 1), 7, np.int32), np.int32([1, 2, 3, 4]))
    assert result.tolist() == [1] * 7 + [14] + [1] * 42 and moved_up(run) == ["y"]


def test_updates_that_must_collide_are_compiled_at_once():
    few, many = (Guess(hlotool.parse(SCATTERS.replace("COUNT", count)), 1) for count in ("500", "5000000"))
    assert (few.is_worth_compiling, many.is_worth_compiling) == (False, True)


@pytest.mark.parametrize(
    ("operation", "is_compiled"), [("add(x, x)", False), ("tanh(x)", False), ("erf(x)", True), ("fma(x, x, x)", True)]
)
def test_ops_that_numpy_lacks_are_compiled_at_once_and_the_others_are_timed(operation, is_compiled):
    chain = "\n".join(f"x{step + 1} = {operation.replace('x', f'x{step}')}" for step in range(20))
    module = hlotool.parse(f"ENTRY e {{ x0 = f64[1000000] parameter(0)\n{chain} }}")

    guessed = Guess(module, 1)

    assert guessed.is_worth_compiling == is_compiled and guessed.is_large(module.entry.root)


def test_a_counted_loop_moves_up_only_if_enough_of_it_is_left():
    module = hlotool.parse(FEEDS_OUT)
    (loop,) = (inst for inst in module.instructions() if inst.opcode == "while")
    alone, many = Guess(module, 1), Guess(module, 4)
    seconds = alone.compile_seconds
    assert [alone.has_outlasted(loop, trips, seconds) for trips in (2, 4)] == [True, False]
    assert [many.has_outlasted(loop, 2, each) for each in (seconds, 100 * seconds)] == [False, True]


CHAIN = """HloModule m
ENTRY e { x = f32[4] parameter(0)  a = add(x, x)  b = multiply(a, x)  c = subtract(b, a)  ROOT d = negate(c) }"""


@pytest.fixture
def all_large(impatient, monkeypatch):
    monkeypatch.setattr(guess, "_LARGE_SECONDS", 0)


def test_a_compile_that_ends_first_gives_the_result(all_large, monkeypatch):
    spend = climbing._Race.spend
    monkeypatch.setattr(climbing._Race, "spend", lambda race, seconds: (spend(race, seconds), race._compile.result()))
    run = hlotool.compile(hlotool.parse(CHAIN))
    assert run(np.float32([0, 1, 2, 3])).tolist() == [0, 0, -4, -12] and run.backend == "numba"


def test_a_call_that_ends_first_calls_the_compile_off(all_large, monkeypatch):
    has_returned, check = threading.Event(), Progress.check

    def held_up(progress):
        progress.has_left_python.set()
        has_returned.wait()
        check(progress)

    monkeypatch.setattr(Progress, "check", held_up)
    run, x = hlotool.compile(hlotool.parse(CHAIN)), np.float32([0, 1, 2, 3])
    first = run(x).tolist(), run.backend
    has_returned.set()
    assert [first, (run(x).tolist(), run.backend)] == [([0, 0, -4, -12], each) for each in ("numpy", "numba")]


def test_only_a_module_without_effects_may_start_again():
    drawn = CHAIN.replace("add(x, x)", "f32[4] rng(z, z), distribution=rng_normal").replace(
        "{ x", "{ z = f32[] constant(1)  x"
    )
    texts = CHAIN, without_outfeed(FEEDS_OUT), FEEDS_OUT, drawn
    assert [Guess(hlotool.parse(text), 1).may_start_again for text in texts] == [True, True, False, False]
    assert not Guess(hlotool.parse(CHAIN), 2).may_start_again
