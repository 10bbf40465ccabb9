"""The priority policy's rules from XLA:GPU: diamonds, budgets, siblings, passes, and its time model."""

import json

import numpy as np
import pytest
from paths import ROOT
from test_fusion import DOT, ROWS, XY, ZERO, X, centred, errors, expression, module

import hlotool

TESTDATA = ROOT / "testdata" / "fusion"


def report(body, before="", **options):
    found = hlotool.explain_fusion(module(body, before), "priority", **options)
    assert errors(found.module) == []
    return found


def reasons(found, first, second):
    return " ".join(name for each in found.why(first, second) for name in (each.reason, *each.causes) if name)


def assert_same_results(original, fused):
    arguments = hlotool.make_arguments(original)
    np.testing.assert_equal(*(hlotool.compile(each, backend="numpy")(*arguments) for each in (fused, original)))


def test_what_jax_writes_for_a_normalisation_is_one_tiled_kernel():
    jax = pytest.importorskip("jax")

    def layer_norm(x, scale):
        return (x - x.mean(-1, keepdims=True)) * jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-5) * scale

    def rms_norm(x, scale):
        return x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * scale

    for function in (lambda x, scale: jax.nn.softmax(x * scale), layer_norm, rms_norm):
        lowered = jax.jit(function).lower(np.ones((4, 32, 256), np.float32), np.ones(256, np.float32))
        original = hlotool.parse(lowered.as_text("hlo"))
        found = hlotool.explain_fusion(original, "priority")
        assert (found.after.kernels, found.module.entry.root.attrs.kind) == (1, "kCustom")
        assert_same_results(original, found.module)


def test_a_row_that_no_block_can_hold_is_no_diamond():
    def kernels(width):
        return report(centred(8).replace("f32[8,8]", f"f32[8,{width}]")).after.kernels

    assert (kernels(16384), kernels(16385)) == (1, 2)


def test_a_tiled_kernel_of_the_input_grows_and_gets_tiles_for_its_new_root():
    diamond = report(f"{centred(64)}; c = f32[64] reduce(p, zero), dimensions={{1}}, to_apply=add", passes=["diamonds"])
    assert diamond.after.kernels == 2
    root = hlotool.fuse(diamond.module, "priority").entry.root
    config = json.loads(root.common.backend_config)["fusion_backend_config"]
    assert ([each.name for each in root.operands], config["kind"]) == (["x"], "__triton")
    assert len(config["block_level_fusion_config"]["output_tiles"][0]["sizes"]) == 1


def test_only_ops_of_one_operand_follow_a_reduction():
    assert (
        report(f"{X}; {ZERO}; r = {ROWS.format('x')}; s = f32[64] sqrt(r); c = f16[64] convert(s)").after.kernels == 1
    )


@pytest.mark.parametrize("with_reduce", [False, True])
def test_a_fusion_with_several_results_takes_in_a_sibling(with_reduce):
    two = "two { i = M parameter(0); a = M negate(i); b = M exponential(i); ROOT t = (M, M) tuple(a, b) }"
    third = ROWS.format("x") if with_reduce else "M abs(x)"
    body = f"{X}; {ZERO}; f = (M, M) fusion(x), kind=kLoop, calls=two; g = M get-tuple-element(f), index=1;"
    body += f"h = M get-tuple-element(f), index=0; c = {third}; t = tuple(g, h, c)"
    found = report(body, two)
    (fusion,) = (inst for inst in found.module.entry.instructions if inst.opcode == "fusion")
    assert [each.opcode for each in fusion.attrs.calls.root.operands[:2]] == ["exponential", "negate"]
    assert found.after.kernels == 1
    assert_same_results(module(body, two), found.module)


@pytest.mark.parametrize(("axis", "most", "limit"), [(0, 2, "shared-memory"), (1, 8, "too-many-reductions")])
def test_budgets_of_reductions(axis, most, limit):
    sums = (
        f"z{i} = f32[] constant({i}); r{i} = f32[64] reduce(x, z{i}), dimensions={{{axis}}}, to_apply=add"
        for i in range(most + 1)
    )
    found = report(f"{X}; {'; '.join(sums)}; t = tuple({', '.join(f'r{i}' for i in range(most + 1))})")
    assert found.after.kernels == 2
    assert reasons(found, "r0", f"r{most}") == f"siblings {limit}"


def test_a_long_producer_is_not_emitted_for_each_of_many_slices():
    wide = "; ".join(f"w{i} = f32[1] slice(p), slice={{[{i}:{i + 1}]}}" for i in range(120))
    chain = "; ".join(f"v{i + 1} = f32[120] negate(v{i})" for i in range(100))
    joined = f"c = f32[120] concatenate({', '.join(f'w{i}' for i in range(120))}), dimensions={{0}}"
    inner = f"long {{ v0 = f32[120] parameter(0); {chain} }}\nwide {{ p = f32[120] parameter(0); {wide}; {joined} }}"
    body = "x = f32[120] parameter(0); f = f32[120] fusion(x), kind=kLoop, calls=long;"
    body += "g = f32[120] fusion(f), kind=kLoop, calls=wide"
    assert reasons(report(body, inner), "f", "g") == "emitted-too-often"


HALF = "f32[32,64]"
SIBLINGS = {
    "no-edge": f"{XY}; a = M abs(x); b = M abs(y)",
    "siblings no-fusion-to-join": f"{X}; a = M abs(x); b = M negate(x)",
    "siblings not-an-output": f"{X}; n = M negate(x); a = M abs(n); b = M dot(x, x), {DOT}",
    "siblings outputs-incompatible": f"{X}; {ZERO}; a = {ROWS.format('x')}; b = M transpose(x), dimensions={{1,0}}",
    "siblings disjoint-slices": (
        f"{X}; u = {HALF} slice(x), slice={{[0:32], [0:64]}}; a = {HALF} abs(u);"
        f"v = {HALF} slice(x), slice={{[32:64], [0:64]}}; b = {HALF} abs(v)"
    ),
    "siblings after-custom-fusion": (
        f"{centred(64).replace('b =', 'w =').replace(', b)', ', w)')};"
        "u = M sign(p); a = M abs(u); v = M sign(p); b = M add(v, p)"
    ),
}


@pytest.mark.parametrize("expected", SIBLINGS)
def test_why_answers_for_siblings(expected):
    found = report(f"{SIBLINGS[expected]}; t = tuple(a, b)", passes=["diamonds", "priority", "multi-output"])
    assert reasons(found, "a", "b") == expected


def test_why_answers_for_two_kernels_of_a_fused_dump():
    fused = report(
        f"{XY}; {ZERO}; n = M abs(x); r = {ROWS.format('n')}; b = M broadcast(r), dimensions={{0}}; c = M add(b, y)"
    )
    again = hlotool.explain_fusion(fused.module, "priority")
    assert reasons(again, "fusion", "fusion.1") == reasons(again, "n", "c") == "reduction-decays"


def test_a_second_result_must_pay():
    """Each reverse would compute the sines again."""
    line = "f32[1048576]"
    shifts = "; ".join(
        f"r{i} = {line} reverse({f'a{i - 1}' if i else 'i'}), dimensions={{0}}; a{i} = {line} add(r{i}, i)"
        for i in range(3)
    )
    inner = f"inner {{ i = {line} parameter(0); {shifts} }}"
    body = (
        f"x = {line} parameter(0); p = {line} sine(x); c = {line} fusion(p), kind=kLoop, calls=inner; t = tuple(p, c)"
    )
    assert reasons(report(body, inner), "p", "c").endswith("outputs-slower")


def test_a_gain_that_only_a_later_join_brings_is_named():
    """The joined kernel has more traffic behind which a tanh for each element would hide."""
    line = "f32[262144]"
    body = f"s = f32[] parameter(0); x = {line} parameter(1); y = {line} parameter(2); p = f32[] tanh(s);"
    body += f"u = {line} broadcast(p), dimensions={{}}; a = {line} multiply(u, x);"
    body += f"v = {line} multiply(x, y); b = {line} maximum(v, y); t = tuple(a, b)"
    assert reasons(report(body), "p", "u") == "too-late"


def test_times_are_those_that_xla_logs():
    """XLA:GPU logs 81.09 us for this fusion, whose reads are not coalesced, and 12.03 us for the two apart."""
    wide, tall = "f32[1024,2048]", "f32[2048,1024]"
    inner = f"inner {{ i = {tall} parameter(0); j = {wide} parameter(1); t = {wide} transpose(i), dimensions={{1,0}};"
    inner += f"ROOT m = {wide} multiply(t, j) }}"
    body = f"x = {tall} parameter(0); y = {wide} parameter(1); p = {wide} fusion(x, y), kind=kInput, calls=inner;"
    body += f"{ZERO}; c = f32[1024] reduce(p, zero), dimensions={{1}}, to_apply=add"
    (edge,) = report(body, inner).why("p", "c")
    assert (edge.figures["fused_us"], edge.figures["unfused_us"]) == pytest.approx((81.09, 12.03), abs=0.01)


def test_single_passes(cli):
    def run(passes, *more):
        return cli("fuse", TESTDATA / "softmax.hlo", "--policy", "priority", "--passes", passes, *more)

    assert run("diamonds").stdout.count("kind=kCustom") == 2
    assert "kCustom" not in run("priority").stdout
    assert "pass-not-run" in run("diamonds", "--why", "shifted", "e").stdout
    assert [run(wrong).exit_code for wrong in ("fusion", "priority,diamonds", "")] == [2, 2, 2]
    with pytest.raises(hlotool.InputError, match="only the priority policy"):
        hlotool.fuse(module(X), passes=["priority"])


def test_simplify_shortens_views_and_merges_equal_instructions():
    body = "x = f32[64] parameter(0); a = f32[64,1] reshape(x); b = f32[64,1] broadcast(a), dimensions={0,1};"
    body += "c = f32[64] reshape(b); d = M broadcast(c), dimensions={0}; e = M broadcast(x), dimensions={0};"
    body += "z = f32[] constant(0); n = f32[] constant(-0); s = M add(d, e); t = tuple(s, z, n)"
    simple = report(body, passes=["simplify"]).module
    assert expression(simple.entry.root.operands[0]) == "add(broadcast(parameter), broadcast(parameter))"
    assert [inst.name for inst in simple.entry.instructions] == ["x", "d", "z", "n", "s", "t"]


def test_explain_groups_repeated_layers(cli, tmp_path):
    layers = "; ".join(f"d{i} = M dot(v{i}, v0), {DOT}; v{i + 1} = M tanh(d{i})" for i in range(12))
    (tmp_path / "m.hlo").write_text(module(f"v0 = M parameter(0); {layers}").to_text())
    text = cli("fuse", tmp_path / "m.hlo", "--explain").stdout
    assert text.count("not fused") == 2 and "and 11 more like it" in text
    text = cli("fuse", tmp_path / "m.hlo", "--explain", "--top", "1").stdout
    assert text.count("not fused") == 1 and "and 1 cheaper kind of edge" in text and "23 edges left" in text


def test_the_report_draws(cli, tmp_path):
    cli("fuse", TESTDATA / "softmax.hlo", "--graph", tmp_path / "g.dot", "--around", "peak", "--radius", "1")
    drawn = hlotool.explain_fusion(hlotool.load(TESTDATA / "softmax.hlo")).to_dot("peak", 1)
    assert drawn == (tmp_path / "g.dot").read_text()


def test_a_softmax_takes_the_transpose_behind_it_with_tiles_that_span_the_moved_rows():
    shape = "f32[4,1024,1024]"
    add = "plus {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}"
    body = f"""x = {shape} parameter(0)
zero = f32[] constant(0)
total = f32[4,1024] reduce(x, zero), dimensions={{2}}, to_apply=plus
totals = {shape} broadcast(total), dimensions={{0,1}}
shares = {shape} divide(x, totals)
ROOT turned = {shape} transpose(shares), dimensions={{0,2,1}}"""
    fused = hlotool.fuse(hlotool.parse(f"{add}\nENTRY e {{\n{body}\n}}"), "priority").entry
    assert [inst.opcode for inst in fused.instructions] == ["parameter", "fusion"]
    tiles = json.loads(fused.root.common.backend_config)["fusion_backend_config"]["block_level_fusion_config"]
    assert tiles["output_tiles"][0]["sizes"][1] == "1024"


@pytest.mark.parametrize(("start", "kernels"), [(8, 1), (9, 2)])
def test_an_update_takes_a_static_slice_of_its_target_only_at_its_own_place(start, kernels):
    body = f"""x = f32[4096] parameter(0)
old = f32[4] slice(x), slice={{[{start}:{start + 4}]}}
new = f32[4] negate(old)
at = s32[] constant(8)
ROOT y = f32[4096] dynamic-update-slice(x, new, at)"""
    fused = hlotool.fuse(hlotool.parse(f"ENTRY e {{\n{body}\n}}"), "priority").entry
    assert sum(inst.opcode not in ("parameter", "constant") for inst in fused.instructions) == kernels


@pytest.mark.parametrize(("columns", "kind"), [(5, "kLoop"), (8, "kInput"), (16, "kInput")])
def test_a_transpose_is_tiled_only_if_both_sides_are_long_enough(columns, kind):
    body = f"""x = f32[2048,{columns}] parameter(0)
turned = f32[{columns},2048] transpose(x), dimensions={{1,0}}
ROOT y = f32[{columns},2048] negate(turned)"""
    assert hlotool.fuse(hlotool.parse(f"ENTRY e {{\n{body}\n}}"), "priority").entry.root.attrs.kind == kind
