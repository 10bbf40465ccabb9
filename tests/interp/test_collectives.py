"""What each collective gives, held against small examples and against a plain model of the group modes."""

import functools
import gc
import itertools
import random

import ml_dtypes
import numpy as np
import pytest
from pods import DEVICES, as_lists, both_engines, failure, module, reducer, run

import hlotool


def unary(instruction, operand="f32[]", callees=None):
    return module(f"x = {operand} parameter(0)\nROOT y = {instruction}", callees)


@both_engines
def test_two_replicas_get_their_sum(backend):
    summing = hlotool.load(DEVICES / "sum.hlo")
    assert run(summing, [[1, 2.5], [3, 5.25]], backend, replicas=2) == [[4, 7.75]] * 2


@both_engines
def test_the_flat_groups_of_2018_label_each_replica(backend):
    old = unary("f32[] cross-replica-sum(x), replica_group_ids={0,1,2,3,0,1,2,3}, to_apply=plus")
    assert run(old, [2**n for n in range(8)], backend) == [17, 34, 68, 136] * 2


def test_flat_groups_of_unequal_size_are_refused():
    old = unary("f32[] cross-replica-sum(x), replica_group_ids={0,1,2,0}, to_apply=plus")
    for replicas in (None, 4):
        status, _, message = failure(hlotool.compile, old, replicas)
        assert status == 1 and "size" in message


def test_the_sum_of_2017_needs_no_reducer():
    assert run(unary("f32[] cross-replica-sum(x)"), [1, 2, 4], replicas=3) == [7] * 3


@both_engines
@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("all-reduce(x), replica_groups={{0,1}}, to_apply=plus", [101, 1010, 101, 1010]),
        ("all-reduce(x), channel_id=1, replica_groups={{0},{1}}, to_apply=plus", [11, 11, 1100, 1100]),
        ("all-reduce(x), channel_id=1, replica_groups={}, to_apply=plus", [1111] * 4),
        (
            "all-reduce(x), channel_id=1, replica_groups={{0,3},{1,2}}, use_global_device_ids=true, to_apply=plus",
            [1001, 110, 110, 1001],
        ),
        ("collective-permute(x), channel_id=1, source_target_pairs={{0,1}}", [0, 1, 0, 100]),
        ("collective-permute(x), source_target_pairs={{1,0}}", [100, 1000, 0, 0]),
        ("collective-broadcast(x), channel_id=1, replica_groups={{1,0}}", [10, 10, 1000, 1000]),
        ("collective-broadcast(x), replica_groups={{1}}", [0, 0, 100, 1000]),
    ],
)
def test_group_modes(instruction, expected, backend):
    assert run(unary(f"f32[] {instruction}"), [1, 10, 100, 1000], backend, replicas=2, partitions=2) == expected


@pytest.mark.parametrize(
    ("groups", "members"),
    [
        ("[2,2]<=[4]", [[0, 1], [2, 3]]),
        ("[2,2]<=[2,2]T(1,0)", [[0, 2], [1, 3]]),
        ("mesh['x'=2,'y'=2] {'x'}", [[0, 2], [1, 3]]),
        ("mesh['x'=2,'y'=2] {'y','x'}", [[0, 2, 1, 3]]),
        ("mesh['x'=4] {'x':(2)2}", [[0, 1], [2, 3]]),
    ],
)
def test_compact_groups(groups, members):
    gather = unary(f"f32[{len(members[0])}] all-gather(x), replica_groups={groups}, dimensions={{0}}", "f32[1]")
    expected = [next(group for group in members if device in group) for device in range(4)]
    assert run(gather, [[0], [1], [2], [3]]) == expected


def random_groups(rng, opcode, replicas, partitions):
    """The attributes of a random mode and grouping, and the devices of each group in member order."""
    has_flag = opcode in ("all-reduce", "all-gather", "reduce-scatter")
    mode = rng.choice(["replica", "both", "flat"] if has_flag else ["replica", "partition"])
    count = {"partition": partitions, "flat": replicas * partitions}.get(mode, replicas)
    ids, size = rng.sample(range(count), count), rng.choice([n for n in range(1, count + 1) if count % n == 0])
    groups = [ids[at : at + size] for at in range(0, count, size)]
    devices = {
        "replica": [[r * partitions + p for r in group] for group in groups for p in range(partitions)],
        "partition": [[r * partitions + p for p in group] for group in groups for r in range(replicas)],
        "both": [[r * partitions + p for r in group for p in range(partitions)] for group in groups],
        "flat": groups,
    }[mode]
    text = f"replica_groups={groups}".replace("[", "{").replace("]", "}")
    return text + ", channel_id=1" * (mode != "replica") + ", use_global_device_ids=true" * (mode == "flat"), devices


MODELS = {
    "all-reduce": lambda xs, seat, axis: functools.reduce(np.add, xs),
    "all-gather": lambda xs, seat, axis: np.concatenate(xs, axis),
    "reduce-scatter": lambda xs, seat, axis: np.split(functools.reduce(np.add, xs), len(xs), axis)[seat],
    "all-to-all": lambda xs, seat, axis: np.concatenate([np.split(x, len(xs), axis)[seat] for x in xs], axis),
    "collective-broadcast": lambda xs, seat, axis: xs[0],
}


@pytest.mark.parametrize("opcode", MODELS)
@pytest.mark.parametrize(("backend", "seeds"), [("numpy", 25), ("numba", 3)])
def test_random_grids_give_the_bits_of_the_model(opcode, backend, seeds):
    for seed in range(seeds):
        rng = random.Random(f"{opcode} {seed}")
        replicas, partitions, axis = rng.randint(1, 4), rng.randint(1, 3), rng.randrange(3)
        attributes, groups = random_groups(rng, opcode, replicas, partitions)
        dims = [rng.randint(1, 3) * (len(groups[0]) if each == axis else 1) for each in range(3)]
        xs = np.random.default_rng(seed).normal(size=(replicas * partitions, *dims)).astype(np.float32)
        expected = {d: MODELS[opcode](list(xs[g]), seat, axis) for g in groups for seat, d in enumerate(g)}
        attributes += f", dimensions={{{axis}}}" * (opcode not in ("all-reduce", "collective-broadcast"))
        attributes += ", to_apply=plus" * ("reduce" in opcode)
        found = unary(f"f32{list(expected[0].shape)} {opcode}(x), {attributes}", f"f32{dims}")
        got = run(found, xs, backend, replicas=replicas, partitions=partitions)
        assert got == [expected[device].tolist() for device in range(len(xs))], found.to_text()


@both_engines
def test_folds_go_left_to_right_in_member_order(backend):
    minus = unary("f32[] all-reduce(x), replica_groups={{2,0,3},{1}}, to_apply=m", callees=reducer("m", "subtract"))
    assert run(minus, [1, 10, 100, 1000], backend) == [-901, 10, -901, -901]


@both_engines
def test_a_reducer_may_be_any_computation(backend):
    digits = """digits {
      l = s32[] parameter(0)
      r = s32[] parameter(1)
      ten = s32[] constant(10)
      shifted = s32[] multiply(l, ten)
      ROOT o = s32[] add(shifted, r)
    }"""
    found = unary("s32[2] all-reduce(x), replica_groups={{1,2,0}}, to_apply=digits", "s32[2]", digits)
    assert run(found, [[1, 4], [2, 5], [3, 6]], backend, np.int32) == [[231, 564]] * 3


@pytest.mark.parametrize(
    ("element_type", "dtype", "opcode", "values", "expected"),
    [
        ("s8", np.int8, "add", [100, 100, 100], 44),
        ("u4", ml_dtypes.uint4, "add", [9, 9], 2),
        ("pred", bool, "and", [True, False], False),
        ("u32", np.uint32, "xor", [5, 3, 1], 7),
        ("bf16", ml_dtypes.bfloat16, "add", [256, 1, 1], 256),
        ("f8e4m3fn", ml_dtypes.float8_e4m3fn, "multiply", [2, 3], 6),
        ("c64", np.complex64, "multiply", [1j, 1j], -1),
        ("f32", np.float32, "maximum", [1, np.nan, 2], np.nan),
        ("f32", np.float32, "maximum", [0.0, -0.0], 0.0),
        ("f32", np.float32, "minimum", [-0.0, 0.0], -0.0),
        ("f32", np.float32, "add", [3e38, 3e38], np.inf),
    ],
)
def test_folds_at_the_edges_of_each_type(element_type, dtype, opcode, values, expected):
    scalar = f"{element_type}[]"
    found = unary(f"{scalar} all-reduce(x), to_apply=f", scalar, reducer("f", opcode, element_type))
    results = hlotool.compile(found, len(values), backend="numpy").run_devices([[np.array(v, dtype)] for v in values])
    assert {(each.dtype, each.tobytes()) for each in results} == {
        (np.dtype(dtype), np.array(expected, dtype).tobytes())
    }


@both_engines
def test_several_operands_of_different_types_share_a_reducer(backend):
    found = module("""x = f32[] parameter(0)
      n = s32[] convert(x)
      ROOT y = (f32[], s32[]) all-reduce(x, n), replica_groups={}, to_apply=plus""")
    assert run(found, [1.5, 2**24], backend, replicas=2) == [(2**24 + 2, 2**24 + 1)] * 2


@both_engines
def test_large_folds_give_the_same_bits_on_any_number_of_threads(backend):
    found = module("""x = f32[701,503] parameter(0)
      t = f32[503,701] transpose(x), dimensions={1,0}
      ROOT y = (f32[701,503], f32[503,701]) all-reduce(x, t), replica_groups={}, to_apply=plus""")
    xs = np.random.default_rng(0).normal(size=(2, 3, 701, 503)).astype(np.float32)
    for threads in (1, 3):
        executable = hlotool.compile(found, 3, backend=backend, threads=threads)
        kept = [executable.run_devices([[x] for x in each]) for each in xs]
        for (a, b, c), results in zip(xs, kept, strict=True):
            assert all(np.array_equal(y, a + b + c) and np.array_equal(t, y.T) for y, t in results)


@both_engines
def test_all_to_all_of_a_tuple(backend):
    found = module("""x = f32[] parameter(0)
      n = f32[] negate(x)
      ROOT y = (f32[], f32[]) all-to-all(x, n), replica_groups={{1,0}}""")
    assert run(found, [1, 2], backend) == [(-2, -1), (2, 1)]


RAGGED = """data = f32[3] parameter(0)
  out = f32[4] parameter(1)
  starts = s32[2] parameter(2)
  sizes = s32[2] parameter(3)
  places = s32[2] parameter(4)
  wanted = s32[2] parameter(5)
  ROOT y = f32[4] ragged-all-to-all(data, out, starts, sizes, places, wanted), replica_groups={{0,1}}"""


@both_engines
def test_ragged_all_to_all(backend):
    executable = hlotool.compile(module(RAGGED), backend=backend)
    first = [[1.0, 2.0, 3.0], [9.0] * 4, [0, 1], [1, 2], [3, 0], [1, 1]]
    second = [[4.0, 5.0, 6.0], [8.0] * 4, [2, 0], [1, 1], [0, 3], [2, 1]]
    assert as_lists(tuple(executable.run_devices([first, second]))) == ([6, 9, 9, 1], [2, 3, 8, 4])

    _, _, message = failure(executable.run_devices, [first, [*second[:5], [1, 1]]])
    assert message == "%y: replica 0 sends 2 rows to replica 1, which expects 1"
    _, _, message = failure(executable.run_devices, [[*first[:4], [3, 3], first[5]], second])
    assert message == "%y: replica 0 sends 2 rows to replica 1, from row 1 of 3 to row 3 of 4"


@both_engines
@pytest.mark.parametrize(
    ("opcode", "state", "attributes", "result", "expected"),
    [
        ("all-reduce", "f32[2]", "to_apply=plus", "f32[2]", [[4, 6]] * 2),
        ("all-gather", "(f32[2], f32[4])", "dimensions={0}", "f32[4]", [[1, 2, 3, 4]] * 2),
        ("reduce-scatter", "((f32[2]), f32[1])", "dimensions={0}, to_apply=plus", "f32[1]", [[4], [6]]),
        ("all-to-all", "((f32[2]), f32[2])", "dimensions={0}", "f32[2]", [[1, 3], [2, 4]]),
        (
            "collective-permute",
            "(f32[2], f32[2], u32[], u32[])",
            "source_target_pairs={{0,1}}",
            "f32[2]",
            [[0, 0], [1, 2]],
        ),
    ],
)
def test_start_and_done(opcode, state, attributes, result, expected, backend):
    found = module(f"""x = f32[2] parameter(0)
      start = {state} {opcode}-start(x), {attributes}
      ROOT done = {result} {opcode}-done(start)""")
    assert run(found, [[1, 2], [3, 4]], backend, replicas=2) == expected


@both_engines
def test_ids_are_replica_major(backend):
    found = module("r = u32[] replica-id()\np = u32[] partition-id()\nROOT t = (u32[], u32[]) tuple(r, p)")
    results = hlotool.compile(found, 2, 3, backend).run_devices([[]] * 6)
    assert list(map(as_lists, results)) == [(r, p) for r in range(2) for p in range(3)]


@both_engines
def test_collectives_in_a_loop(backend):
    assert run(hlotool.load(DEVICES / "uneven_loop.hlo"), [5] * 3, backend, np.int32, replicas=3) == [3**5] * 3


@both_engines
def test_collectives_in_a_computation_that_is_called_twice(backend):
    callee = """f {
      a = f32[] parameter(0)
      ROOT b = f32[] collective-permute(a), source_target_pairs={{0,1},{1,2},{2,0}}
    }"""
    found = module("x = f32[] parameter(0)\ny = f32[] call(x), to_apply=f\nROOT z = f32[] call(y), to_apply=f", callee)
    assert run(found, [1, 2, 3], backend) == [2, 3, 1]


@both_engines
def test_send_and_recv_around_a_ring(backend):
    assert run(hlotool.load(DEVICES / "ring.hlo"), [[0, 1], [2, 3], [4, 5]], backend) == [[4, 5], [0, 1], [2, 3]]


def test_both_engines_give_the_same_bits_through_every_collective():
    chain, xs = hlotool.load(DEVICES / "every_collective.hlo"), np.random.default_rng(0).normal(size=(8, 8, 3))
    assert run(chain, xs, "numba") == run(chain, xs, "numpy")


def test_a_thousand_replicas_share_one_result():
    executable = hlotool.compile(hlotool.load(DEVICES / "sum.hlo"), 1024, backend="numpy")
    results = executable.run_devices([[np.float32([1, replica])] for replica in range(1024)], writable=False)
    assert results[0].tolist() == [1024, 523776]
    assert all(np.shares_memory(each, results[0]) and not each.flags.writeable for each in results) and gc.isenabled()


@both_engines
def test_a_view_of_a_large_result_keeps_its_memory_from_later_calls(backend):
    executable = hlotool.compile(unary("f32[99999] all-reduce(x), to_apply=plus", "f32[99999]"), 2, backend=backend)
    views = [executable.run_devices([[np.full(99999, n, np.float32)]] * 2)[0][5:7] for n in range(6)]
    assert [view.tolist() for view in views] == [[2 * n] * 2 for n in range(6)]


@both_engines
def test_a_permute_of_tuples(backend):
    pair = "(f32[], s32[])"
    found = module(f"""x = f32[] parameter(0)
      n = s32[] convert(x)
      p = {pair} tuple(x, n)
      start = ({pair}, {pair}) collective-permute-start(p), source_target_pairs={{{{0,1}}}}
      ROOT done = {pair} collective-permute-done(start)""")
    assert run(found, [1.5, 2.5], backend) == [(0, 0), (1.5, 1)]


@both_engines
def test_a_permute_of_a_slice_in_place(backend):
    found = module("""x = f32[4] parameter(0)
      read = (s32[]) tuple(s32[] constant(0))
      write = (s32[]) tuple(s32[] constant(1))
      ROOT y = f32[4] collective-permute(x, x, read, write), source_target_pairs={{0,1}}, slice_sizes={{2}}""")
    assert run(found, [[1, 2, 3, 4], [5, 6, 7, 8]], backend) == [[1, 2, 3, 4], [5, 1, 2, 8]]


def test_a_send_and_a_recv_with_channels_of_their_own_match_by_their_pairs():
    text = (DEVICES / "ring.hlo").read_text()
    for start in ("recv(start)", "recv-done(in)"):
        text = text.replace(f"{start}, channel_id=1", f"{start}, channel_id=2")
    assert run(hlotool.parse(text), [[0, 1], [2, 3], [4, 5]]) == [[4, 5], [0, 1], [2, 3]]


@pytest.mark.parametrize("backend", ["auto", "numpy", "numba"])
@pytest.mark.parametrize("replicas", [1, 3])
def test_no_two_arrays_of_a_call_share_their_memory(backend, replicas):
    program = module("""
        x = f32[2,2] parameter(0)
        y = f32[2,2] negate(x)
        same = f32[2,2] copy(y)
        flat = f32[4] reshape(y)
        row = f32[1,2] slice(y), slice={[0:1], [0:2]}
        total = f32[2,2] all-reduce(y), to_apply=plus
        first = token[] after-all()
        sent = token[] outfeed(y, first), outfeed_shape=f32[2,2]
        ROOT all = tuple(x, y, y, same, flat, row, total, total)""")
    executable, x = hlotool.compile(program, replicas, backend=backend), np.ones((2, 2), np.float32)
    for _ in range(2):
        outfeeds = [[] for _ in range(replicas)]
        results = executable.run_devices([[x]] * replicas, outfeed=outfeeds)
        arrays = [x, *(array for each in (*results, *outfeeds) for array in each)]
        arrays += executable(x) if replicas == 1 else ()
        assert all(array.flags.writeable for array in arrays)
        assert not any(np.shares_memory(*pair) for pair in itertools.combinations(arrays, 2))
