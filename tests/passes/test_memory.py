"""One device's peak: what XLA lets share a buffer, and the estimate before compiling."""

import math
import random

import pytest
from paths import ROOT

import hlotool

MIB = 1 << 20
M = "f32[512,512]"  # one MiB
MESH = {"x": 4, "y": 2}
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
DONATED = "input_output_alias={ {}: (0, {}, may-alias) }"


def module(body, header="num_partitions=8", before=""):
    return hlotool.parse(f"HloModule m, {header}\n{before}\nENTRY main {{\n{body}\n}}")


def peak(*arguments, **options):
    return hlotool.stats(module(*arguments, **options)).peak


def mebibytes(*arguments, **options):
    return round(peak(*arguments, **options).bytes / MIB, 3)


def named(*dims):
    listed = ", ".join("{" + ", ".join(f"'{axis}'" for axis in dim) + "}" for dim in dims)
    return f"sharding={{mesh['x'=4,'y'=2], [{listed}]}}"


def loop(state, work, results):
    elements = "\n".join(f"v{at} = {M} get-tuple-element(s), index={at}" for at in range(1, state.count("f32") + 1))
    head = f"s = {state} parameter(0)\ni = s32[] get-tuple-element(s), index=0\nn = s32[] constant(5)"
    return f"""more {{\n{head}\nROOT c = pred[] compare(i, n), direction=LT\n}}
again {{\n{head}\n{elements}\n{work}\nj = s32[] add(i, n)\nROOT t = {state} tuple(j, {results})\n}}"""


def test_a_kernel_overwrites_an_operand_of_several_outputs():
    both = f"both {{\np = {M} parameter(0)\na = {M} abs(p)\nb = {M} negate(p)\nROOT t = ({M}, {M}) tuple(a, b)\n}}"
    body = f"x = {M} parameter(0)\ny = {M} sine(x)\nROOT r = ({M}, {M}) fusion(y), kind=kLoop, calls=both"
    assert mebibytes(body, "is_scheduled=true", both) == 3
    assert mebibytes(body, "is_scheduled=true", both.replace("negate(p)", "reverse(p), dimensions={0}")) == 4


def test_a_value_that_a_loop_reads_stays_out_of_the_donated_buffer():
    state = f"(s32[], {M})"
    start = f"x = {M} parameter(0)\ny = {M} sine(x)\nzero = s32[] constant(0)\n"
    looped = f"t = {state} tuple(zero, y)\nl = {state} while(t), condition=more, body=again\n"
    end, header = f"ROOT r = {M} negate(y)", f"is_scheduled=true, {DONATED}"
    assert mebibytes(start + end, header) == 1
    assert mebibytes(start + looped + end, header, loop(state, "", "v1")) == 2


@pytest.mark.parametrize("seed", range(25))
def test_shardings_follow_a_chain_of_ops_to_a_planted_size(seed):
    """Every array of the chain has the argument's elements, so each must have the size of the argument's part."""
    rng = random.Random(seed)
    dims, cuts = [16, 32, 64], [[], [], []]
    axes = rng.sample(list(MESH), rng.randint(0, 2))
    for axis in axes:
        rng.choice(cuts).append(axis)
    lines = [f"v0 = f32{dims} parameter(0), {named(*cuts)}"]
    for at in range(1, 8):
        kind = rng.choice(["transpose", "reshape", "reverse", "dot"])
        if kind == "transpose":
            order = rng.sample(range(3), 3)
            dims = [dims[axis] for axis in order]
            lines.append(f"v{at} = f32{dims} transpose(v{at - 1}), dimensions={{{','.join(map(str, order))}}}")
        elif kind == "reshape":
            lines.append(f"s{at} = f32{[dims[0], 2, dims[1] // 2, dims[2]]} reshape(v{at - 1})")
            lines.append(f"e{at} = f32{[dims[0], 2, dims[1] // 2, dims[2]]} sine(s{at})")
            lines.append(f"v{at} = f32{dims} reshape(e{at})")
        elif kind == "reverse":
            lines.append(f"v{at} = f32{dims} reverse(v{at - 1}), dimensions={{1}}")
        else:
            batch = "lhs_batch_dims={0,1,2}, rhs_batch_dims={0,1,2}, lhs_contracting_dims={}, rhs_contracting_dims={}"
            lines.append(f"v{at} = f32{dims} dot(v{at - 1}, v{at - 1}), {batch}")
    found = peak("\n".join(lines))
    part = 4 * math.prod(dims) // math.prod(MESH[axis] for axis in axes)
    assert {each.kind for each in found.live} >= {"argument", "result"}
    assert {each.bytes for each in found.live} == {part}


@pytest.mark.parametrize(
    ("sharding", "size"),
    [
        (named("x", "y"), 3 * 3),  # padded
        ("sharding={devices=[4,2]<=[8]}", 3 * 3),
        ("sharding={devices=[1,2,4]7,6,5,4,3,2,1,0 last_tile_dim_replicate}", 10 * 3),
        ("sharding={replicated}", 10 * 6),
    ],
)
def test_arguments_are_exact_in_every_spelling(sharding, size):
    live = peak(f"x = f32[10,6] parameter(0), {sharding}\nROOT y = f32[10,6] negate(x)").live
    assert [(each.kind, each.bytes) for each in live] == [("argument", 4 * size), ("result", 4 * size)]


def test_a_weight_that_is_cut_like_the_batch_is_gathered_whole():
    body = f"x = f32[8192,512] parameter(0), {named('x', '')}\nw = {M} parameter(1), WEIGHT\n"
    body += f"ROOT y = f32[8192,512] dot(x, w), {DOT}"
    assert mebibytes(body.replace("WEIGHT", named("x", ""))) == 4 + 0.25 + 1 + 4
    assert mebibytes(body.replace("WEIGHT", named("", "y"))) == 4 + 0.5 + 2


def test_a_constraint_cuts_what_comes_before_it_and_takes_no_memory():
    body = f"""x = f32[512] parameter(0)
wide = {M} broadcast(x), dimensions={{0}}
ROOT cut = {M} custom-call(wide), custom_call_target="Sharding", {named("", "x")}"""
    assert peak(body).bytes == 2048 + MIB // 4


def test_each_part_of_a_loop_s_state_has_its_own_zeros_and_is_cut_as_the_body_cuts_it():
    state = f"(s32[], {M}, {M}, {M})"
    body = f"""x = {M} parameter(0), {named("x", "")}
zero = f32[] constant(0)
zeros = {M} broadcast(zero), dimensions={{}}
first = s32[] constant(0)
t = {state} tuple(first, x, zeros, zeros)
l = {state} while(t), condition=more, body=again
a = {M} get-tuple-element(l), index=2
b = {M} get-tuple-element(l), index=3
ROOT r = {M} add(a, b)"""
    work = f"p = {M} add(v1, v2)\nq = {M} multiply(v1, v3)"
    assert mebibytes(body, before=loop(state, work, "v1, p, q")) == 3 * 0.25


@pytest.mark.parametrize(("op", "size"), [("negate(x)", 1), ("reverse(x), dimensions={0}", 2)])
def test_a_result_needs_a_copy_if_it_cannot_be_written_over_its_donated_argument(op, size):
    assert mebibytes(f"x = {M} parameter(0)\nROOT y = {M} {op}", DONATED) == size


def test_the_order_is_chosen_for_memory_and_buffers_have_the_module_s_own_names():
    wide = [f'w{at} = {M} custom-call(x), custom_call_target="make{at}"' for at in range(6)]
    narrow = [f'n{at} = f32[2] custom-call(w{at}), custom_call_target="use"' for at in range(6)]
    root = f"ROOT r = f32[12] concatenate({', '.join(f'n{at}' for at in range(6))}), dimensions={{0}}"
    written = module("\n".join(["x = f32[2] parameter(0)", *wide, *narrow, root]), "replica_count=1")
    found = hlotool.stats(written).peak
    assert MIB < found.bytes < 1.01 * MIB
    assert found.live[0].inst.name in {f"w{at}" for at in range(6)} and found.live[0].inst.parent.name == "main"


@pytest.mark.parametrize("form", ["hlo", "mlir"])
def test_a_manual_region_is_counted_in_its_own_shapes(form):
    found = hlotool.stats(hlotool.load(ROOT / "testdata" / "frameworks" / "jax_0.12" / f"nested.{form}")).peak
    assert max(each.bytes for each in found.live) == 2 * 2 * 4


def test_the_report_gives_a_range_and_a_listing_does_not_wait_for_a_large_estimate(cli, tmp_path):
    def chain(length):
        lines = [f"v0 = {M} parameter(0)", *(f"v{at + 1} = {M} sine(v{at})" for at in range(length))]
        (tmp_path / "m.hlo").write_text(module("\n".join(lines), "replica_count=1").to_text())
        return hlotool.list_dump(tmp_path / "m.hlo").stages[0].summary.memory_bytes

    assert chain(10) == 2 * MIB
    text = " ".join(cli("stats", tmp_path / "m.hlo").stdout.split())
    assert "1.7 MiB to 2.6 MiB; `hlotool dump` gives it exactly" in text
    assert chain(2500) is None
    assert hlotool.stats(hlotool.load(tmp_path / "m.hlo")).peak.bytes == 2 * MIB
