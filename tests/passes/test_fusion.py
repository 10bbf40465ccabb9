"""Both fusion policies: whole outputs, XLA's situations of 2018, and every refusal."""

import re
from pathlib import Path

import numpy as np
import pytest
from paths import ROOT

import hlotool
from hlotool.passes.fusion.groups import Graph
from hlotool.passes.fusion.reasons import Reason

TESTDATA = ROOT / "testdata" / "fusion"
POLICIES = ["classic", "priority"]
ADD = "add { a = f32[] parameter(0)\n b = f32[] parameter(1)\n ROOT s = f32[] add(a, b) }\n"
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
X = "x = f32[64,64] parameter(0)"
XY = f"{X}; y = f32[64,64] parameter(1)"
ZERO = "zero = f32[] constant(0)"


def module(body, before="", header=""):
    """Instructions are separated by semicolons, and M stands for f32[64,64]."""
    text = f"HloModule m{header}\n{ADD}{before}\nENTRY main {{\n{body}\n}}"
    return hlotool.parse(
        text.replace(";", "\n").replace(" M ", " f32[64,64] ").replace("(M, M)", "(f32[64,64], f32[64,64])")
    )


def expression(inst):
    if inst.opcode == "fusion":
        return f"{inst.attrs.kind}[{expression(inst.attrs.calls.root)}]"
    return f"{inst.opcode}({', '.join(map(expression, inst.operands))})" if inst.operands else inst.opcode


def errors(fused):
    return [each for each in hlotool.verify(hlotool.parse(fused.to_text())) if each.severity == "error"]


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("case", sorted(TESTDATA.glob("*.hlo")), ids=lambda path: path.stem)
def test_golden(case, policy, golden):
    original = hlotool.load(case)
    fused = hlotool.fuse(original, policy)
    assert original.to_text() == case.read_text()
    assert errors(fused) == []
    rng = np.random.default_rng(0)
    arguments = [rng.standard_normal(each.shape.dims, np.float32) for each in original.entry.parameters]
    got, wanted = (hlotool.compile(each, backend="numpy")(*arguments) for each in (fused, original))
    np.testing.assert_equal(got, wanted)
    golden.check(case.with_suffix(f".{policy}.golden"), fused.to_text())


def test_broadcast_into_reduce():
    fused = hlotool.fuse(hlotool.load(TESTDATA / "broadcast_into_reduce.hlo"))
    assert expression(fused.entry.root) == "kInput[reduce(broadcast(parameter), parameter)]"
    assert [operand.name for operand in fused.entry.root.operands] == ["zero", "one"]
    assert hlotool.compile(fused, backend="numpy")() == 65536


SCALAR = "c = f32[] constant(5)"
ONE_BY_ONE = f"p = s32[1,1] parameter(0); d = s32[1,1] dot(p, p), {DOT}"


@pytest.mark.parametrize(
    ("body", "root"),
    [
        (
            f"{SCALAR}; e = f32[] exponential(c); b = f32[3] broadcast(e), dimensions={{}}",
            "broadcast(exponential(constant))",
        ),
        (
            f"{SCALAR}; n = f32[] negate(c); b = f32[3] broadcast(n), dimensions={{}}",
            "kLoop[broadcast(negate(parameter))]",
        ),
        (f"{SCALAR}; e = f32[] exponential(c); r = f32[1] reshape(e)", "kLoop[reshape(exponential(parameter))]"),
        (
            f"{SCALAR}; e = f32[] exponential(c); t = f32[] transpose(e), dimensions={{}}",
            "kLoop[transpose(exponential(parameter))]",
        ),
        (f"{ONE_BY_ONE}; r = s32[1,1,1] reshape(d)", "reshape(dot(parameter, parameter))"),
        (f"{ONE_BY_ONE}; t = s32[1,1] transpose(d), dimensions={{0,1}}", "transpose(dot(parameter, parameter))"),
        (
            "p = (f32[8], f32[8]) parameter(0); l = f32[8] get-tuple-element(p), index=0;"
            "r = f32[8] get-tuple-element(p), index=1; s = f32[8] add(l, r)",
            "kLoop[add(get-tuple-element(parameter), get-tuple-element(parameter))]",
        ),
        (
            f"{SCALAR}; b = f32[2,3,4,5] broadcast(c), dimensions={{}}; {ZERO};"
            "r = f32[] reduce(b, zero), dimensions={0,1,2,3}, to_apply=add",
            "kInput[reduce(broadcast(parameter), parameter)]",
        ),
        (
            "p = f32[4,1,1] parameter(0); q = f32[4,1] parameter(1); b = f32[4,1] bitcast(p); s = f32[4,1] add(b, q)",
            "kLoop[add(bitcast(parameter), parameter)]",
        ),
        (f"{XY}; s = M add(x, y); b = f32[4096] bitcast(s)", "kLoop[bitcast(add(parameter, parameter))]"),
    ],
)
def test_situations_of_2018(body, root):
    assert expression(hlotool.fuse(module(body)).entry.root) == root


@pytest.mark.parametrize(
    ("operand", "dimensions", "result", "kind"),
    [
        ("{2,1,0}", "{0}", "f32[3,4]", "kInput"),
        ("{2,1,0}", "{2}", "f32[2,3]", "kInput"),
        ("{2,1,0}", "{0,2}", "f32[3]", "kInput"),
        ("{2,1,0}", "{1}", "f32[2,4]", "kLoop"),
        ("{2,1,0}", "{0}", "f32[3,4]{0,1}", "kLoop"),
        ("{1,2,0}", "{1}", "f32[2,4]", "kInput"),
        ("{1,2,0}", "{0}", "f32[3,4]{0,1}", "kInput"),
        ("", "{0,1,2}", "f32[]", "kInput"),
    ],
)
def test_classic_kind_follows_layouts(operand, dimensions, result, kind):
    body = f"x = f32[2,3,4] parameter(0); n = f32[2,3,4]{operand} negate(x); {ZERO};"
    fused = hlotool.fuse(module(f"{body} r = {result} reduce(n, zero), dimensions={dimensions}, to_apply=add"))
    assert fused.entry.root.attrs.kind == kind


@pytest.mark.parametrize(
    ("consumer", "kind"),
    [
        ("M abs(n)", "kLoop"),
        ("f32[64] reduce(n, zero), dimensions={1}, to_apply=add", "kInput"),
        ("M transpose(n), dimensions={1,0}", "kInput"),
        ("f32[128,64] concatenate(n, x), dimensions={0}", "kInput"),
        ("f32[64,3] slice(n), slice={[0:64], [0:3]}", "kLoop"),
    ],
)
def test_priority_kind_follows_the_emitter(consumer, kind):
    assert (
        hlotool.fuse(module(f"{X}; {ZERO}; n = M negate(x); c = {consumer}"), "priority").entry.root.attrs.kind == kind
    )


def chain(opcode, count, first="x"):
    return "; ".join(f"v{i} = M {opcode}({f'v{i - 1}' if i else first})" for i in range(count))


def inputs_summed(count):
    steps = (f"q{i} = M parameter({i + 1}); v{i} = M add({f'v{i - 1}' if i else 'x'}, q{i})" for i in range(count))
    return f"{X}; {'; '.join(steps)}"


def fusion_of(kind, body="ROOT r = M negate(i)", tail=""):
    return (
        f"{X}; p = M abs(x); c = M fusion(p), kind={kind}, calls=inner{tail}",
        f"inner {{ i = M parameter(0); {body} }}",
    )


def into_two_fusions(producer):
    return f"{producer}; a = M negate(p); c = M abs(a); b = M floor(p); d = M ceil(b); t = (M, M) tuple(c, d)"


ROWS = "f32[64] reduce({}, zero), dimensions={{1}}, to_apply=add"
SPREAD = "M broadcast({}), dimensions={{0}}"
RNG = f"{ZERO}; one = f32[] constant(1); p = M rng(zero, one), distribution=rng_uniform"


def centred(size):
    """A normalisation diamond, which ends in p."""
    square = f"f32[{size},{size}]"
    return (
        f"x = {square} parameter(0); {ZERO}; r = f32[{size}] reduce(x, zero), dimensions={{1}}, to_apply=add;"
        f"b = {square} broadcast(r), dimensions={{0}}; p = {square} subtract(x, b)"
    )


# The policies, the module, and a producer whose edge is left with these reasons.
REFUSALS = [
    ("both", f"{SCALAR}; p = f32[] negate(c); r = M rng(p, c), distribution=rng_uniform", "consumer-unfusible"),
    ("both", f"{RNG}; c = M negate(p)", "producer-unfusible"),
    ("both", "p = M parameter(0); c = M negate(p)", "producer-unfusible"),
    ("both", f"{X}; e = M abs(x); p = M negate(x), control-predecessors={{e}}; c = M add(p, e)", "control-dependency"),
    ("both", (f"{X}; p = M copy(x); c = M negate(p)", "", ", is_scheduled=true"), "scheduled-aliasing"),
    ("both", "x = f32[<=8] parameter(0); p = f32[<=8] abs(x); c = f32[<=8] negate(p)", "special-shape"),
    ("both", fusion_of("kLoop", tail=", output_to_operand_aliasing={{}: (0, {})}"), "sealed-fusion"),
    (
        "both",
        f"{X}; p = M abs(x), sharding={{maximal device=0}}; c = M negate(p), sharding={{replicated}}",
        "placement-differs",
    ),
    ("both", f"{X}; p = M dot(x, x), {DOT}; c = M negate(p)", "producer-unsupported"),
    ("both", f"{X}; p = M all-reduce(x), to_apply=add; c = M negate(p)", "producer-unsupported"),
    ("both", f"{X}; p = M negate(x); c = M dot(p, x), {DOT}", "consumer-unsupported"),
    ("both", fusion_of("kCustom"), "consumer-fusion-kind"),
    ("classic", "p = f32[] constant(1); c = f32[] negate(p)", "producer-unsupported"),
    ("classic", f"{X}; {ZERO}; p = {ROWS.format('x')}; c = f32[64] negate(p)", "producer-is-reduction"),
    (
        "classic",
        f"{X}; d = M dot(x, x), {DOT}; p = M transpose(d), dimensions={{1,0}}; c = M abs(p)",
        "bitcast-of-library-call",
    ),
    ("classic", f"x = f32[64] parameter(0); p = f32[64] log(x); c = {SPREAD.format('p')}", "expensive-reused"),
    ("classic", f"{X}; p = M log(x); t = M transpose(p), dimensions={{1,0}}; c = M add(p, t)", "expensive-reused"),
    ("classic", into_two_fusions(f"{X}; p = M log(x)"), "duplicate-expensive"),
    ("classic", f"{X}; p = f32[1,64,64] reshape(x); c = f32[1,64,64] abs(p)", "bitcast-of-parameter"),
    ("classic", f"{XY}; p = M add(x, y); c = M abs(p); t = (M, M) tuple(c, p)", "not-on-all-paths"),
    (
        "classic",
        f"{X}; p = M abs(x); {chain('negate', 65, 'p')}; t = tuple(p, {', '.join(f'v{i}' for i in range(65))})",
        "duplicate-limit",
    ),
    (
        "classic",
        f"{X}; {ZERO}; n = M abs(x); p = {ROWS.format('n')}; c = f32[64] abs(p)",
        "producer-is-fusion merger-kind producer-is-reduction",
    ),
    (
        "classic",
        f"{X}; n = M abs(x); p = M negate(n); c = M dot(p, x), {DOT}",
        "producer-is-fusion merger-user consumer-unsupported",
    ),
    (
        "classic",
        into_two_fusions(f"{X}; n = M abs(x); p = M log(n)"),
        "producer-is-fusion merger-expensive duplicate-expensive",
    ),
    (
        "classic",
        into_two_fusions(f"{X}; {chain('abs', 9)}; p = M abs(v8)"),
        "producer-is-fusion merger-flops duplicate-disallowed",
    ),
    (
        "classic",
        into_two_fusions(f"{inputs_summed(4)}; p = M abs(v3)"),
        "producer-is-fusion merger-bytes duplicate-disallowed",
    ),
    ("priority", f"{X}; ROOT p = M abs(x); c = f32[64,2] slice(p), slice={{[0:64], [0:2]}}", "producer-is-root"),
    ("priority", f"{X}; p = M abs(x); c = f32[4096] bitcast(p)", "consumer-is-bitcast"),
    ("priority", "p = f32[2] constant({1, 2}); n = f32[2] abs(p); c = f32[2] negate(n)", "large-constant"),
    (
        "priority",
        f"{X}; {ZERO}; p = {ROWS.format('x')}; c = f32[] reduce(p, zero), dimensions={{0}}, to_apply=add",
        "reduce-into-reduce",
    ),
    ("priority", f"{X}; {ZERO}; p = {ROWS.format('x')}; c = {SPREAD.format('p')}", "reduction-decays"),
    (
        "priority",
        f"{X}; {ZERO}; p = {ROWS.format('x')}; y = f32[64] parameter(1); c = f32[64] add(p, y)",
        "reduction-decays",
    ),
    ("priority", f"{centred(64)}; c = f32[64,64] reverse(p), dimensions={{0}}", "not-in-triton"),
    ("priority", f"{centred(512)}; c = f32[512] reduce(p, zero), dimensions={{0}}, to_apply=add", "tile-too-large"),
    (
        "priority",
        f"{X}; i = s32[] parameter(1); p = f32[8,64] slice(x), slice={{[0:8], [0:64]}};"
        "c = M dynamic-update-slice(x, p, i, i)",
        "in-place-unsafe",
    ),
    (
        "priority",
        f"{X}; p = M abs(x); d = M dot(p, x), {DOT}; c = M add(p, d)",
        "other-user-refuses consumer-unsupported outputs-unordered",
    ),
    (
        "priority",
        "x = f32[4096] parameter(0); p = f32[4096] sine(x); b = f32[4096,4096] broadcast(p), dimensions={0};"
        "c = f32[4096,4096] abs(b)",
        "slower outputs-incompatible",
    ),
    (
        "priority",
        f"{X}; p = M abs(x); n = M negate(p); c = f32[2,2] slice(p), slice={{[0:2], [0:2]}};t = tuple(p, n, c)",
        "producer-multi-output",
    ),
]


@pytest.mark.parametrize(("policies", "source", "reasons"), REFUSALS, ids=[f"{row[0]}-{row[2]}" for row in REFUSALS])
def test_refusal(policies, source, reasons):
    original = module(*source) if isinstance(source, tuple) else module(source)
    for policy in POLICIES if policies == "both" else [policies]:
        report = hlotool.explain_fusion(original, policy)
        assert reasons.split() in [[each.reason, *each.causes] for each in report.unfused if each.producer == "p"]
        assert errors(report.module) == []


def test_every_reason_is_tested():
    names = {str(reason) for reason in Reason}
    tested = {name for *_, reasons in REFUSALS for name in reasons.split()}
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_fusion*.py"))
    assert [name for name in names - tested if not re.search(rf'["\s]{name}["\s]', tests)] == []


def test_operand_limit():
    report = hlotool.explain_fusion(module(inputs_summed(300)), "priority")
    fusions = [inst for inst in report.module.entry.instructions if inst.opcode == "fusion"]
    assert max(len(inst.operands) for inst in fusions) <= 95
    assert {each.reason for each in report.unfused if each.bytes} == {"too-many-operands"}


def test_classic_copies_a_cheap_producer_that_is_also_a_result():
    fused = hlotool.fuse(module(f"{X}; p = M negate(x); c = M abs(p); t = (M, M) tuple(c, p)"))
    assert expression(fused.entry.root) == "tuple(kLoop[abs(negate(parameter))], negate(parameter))"


def test_classic_compares_only_dimensions_for_reuse():
    fused = hlotool.fuse(module(f"{X}; e = M exponential(x); c = f16[64,64]{{0,1}} convert(e)"))
    assert expression(fused.entry.root) == "kLoop[convert(exponential(parameter))]"


def test_the_gpu_changes_decisions():
    """An H100 has the lanes to recompute a logarithm for each element written, and an A100 has not."""
    original = module("x = f32[512] parameter(0); p = f32[512] log(x); c = f32[512,768] broadcast(p), dimensions={0}")
    kernels = {gpu: hlotool.explain_fusion(original, "priority", gpu=gpu).after.kernels for gpu in ("h100", "a100")}
    assert kernels == {"h100": 1, "a100": 2}


@pytest.mark.parametrize("policy", POLICIES)
def test_a_long_chain_is_one_kernel(policy):
    assert hlotool.explain_fusion(module(f"{X}; {chain('negate', 3000)}"), policy).after.kernels == 1


@pytest.mark.parametrize("policy", POLICIES)
def test_stacked_stencils_do_not_explode(policy):
    steps = (f"t{i} = M transpose(v{i}), dimensions={{1,0}}; v{i + 1} = M add(v{i}, t{i})" for i in range(400))
    fused = hlotool.fuse(module(f"v0 = M parameter(0); {'; '.join(steps)}"), policy)
    assert sum(1 for _ in fused.instructions()) < 2000


def test_a_doubling_call_graph_is_not_inlined_without_end():
    levels = ["f0 { v = f32[] parameter(0); n = f32[] negate(v) }"]
    levels += (
        f"f{i + 1} {{ v = f32[] parameter(0); l = f32[] call(v), to_apply=f{i}; r = f32[] call(l), to_apply=f{i} }}"
        for i in range(60)
    )
    original = module("x = f32[] parameter(0); y = f32[] call(x), to_apply=f60", "\n".join(levels))
    report = hlotool.explain_fusion(original, "priority")
    assert report.before.flops == report.after.flops == 2**60
    assert errors(report.module) == []


@pytest.mark.parametrize("policy", POLICIES)
def test_an_async_op_still_wraps_one_instruction(policy):
    callee = "f { v = M parameter(0); n = M negate(v); ROOT a = M abs(n) }"
    start = 's = ((f32[64,64]), f32[64,64], s32[]) call-start(x), async_execution_thread="side", to_apply=f'
    fused = hlotool.fuse(module(f"{X}; {start}; d = M call-done(s)", callee), policy)
    assert errors(fused) == []
    wrapped = fused.entry.root.operands[0].attrs.calls.root
    assert expression(wrapped.attrs.to_apply.root) == "kLoop[abs(negate(parameter))]"
    assert wrapped.attrs.to_apply.root.attrs.calls.thread == "side"


def test_multi_output_fusion_keeps_the_order_of_side_effects():
    draw = "M rng(zero, zero), distribution=rng_uniform"
    body = f"{X}; {ZERO}; n = M negate(x); a = M abs(n); d = M dot(a, x), {DOT}; r = {draw}; q = {draw};"
    body += "b = M add(x, q); t = tuple(d, r, b)"
    entry = hlotool.fuse(module(body), "priority").entry
    assert [inst.name for inst in entry.instructions if inst.opcode == "rng"] == ["r", "q"]
    assert sum(inst.opcode == "fusion" and inst.shape.is_tuple for inst in entry.instructions) == 1


def test_device_counts_that_the_header_omits_are_not_needed():
    gather = "g = f32[256,64] all-gather(a), dimensions={0}, channel_id=1, replica_groups={{0,1}}"
    fused = hlotool.fuse(module(f"{X}; n = M negate(x); a = M abs(n); {gather}"))
    assert hlotool.verify(fused, replicas=2, partitions=2) == []


def test_bad_arguments():
    with pytest.raises(hlotool.InputError, match="classic or priority"):
        hlotool.fuse(module(X), "greedy")
    with pytest.raises(hlotool.InputError, match="h100 or a100"):
        hlotool.fuse(module(X), "priority", gpu="t4")
    with pytest.raises(hlotool.HloError, match="declared as"):
        hlotool.fuse(module(f"{X}; n = f32[3] negate(x)"))


LOOP = """
more { s = (M, M) parameter(0); ROOT no = pred[] constant(false) }
step { s = (M, M) parameter(0); x = M get-tuple-element(s), index=0; y = M get-tuple-element(s), index=1; BODY }
"""
RUN_LOOP = "t = (M, M) tuple(x, y); w = (M, M) while(t), condition=more, body=step"
READ_THEN_WRITE = "p = M negate(x); new = M abs(y); c = M add(p, new); ROOT out = (M, M) tuple(new, c)"
DONATED = ", input_output_alias={ {0}: (0, {}, may-alias) }"


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(
    ("body", "before", "header"),
    [
        (f"{XY}; {READ_THEN_WRITE}", "", DONATED),
        (f"{XY}; {RUN_LOOP}", LOOP.replace("BODY", READ_THEN_WRITE), ""),
        (
            f"{XY}; p = M negate(x); {RUN_LOOP}; g = M get-tuple-element(w), index=0; c = M add(p, g)",
            LOOP.replace("BODY", "ROOT out = (M, M) tuple(x, y)"),
            "",
        ),
        (
            f"{XY}; i = s32[] parameter(2); b = M bitcast(x); p = M add(b, y);"
            "u = M dynamic-update-slice(x, y, i, i); c = M add(p, u)",
            "",
            "",
        ),
    ],
    ids=["aliased result", "loop state", "loop", "bitcast"],
)
def test_a_scheduled_read_stays_before_the_overwrite(body, before, header, policy):
    (free,) = hlotool.explain_fusion(module(body, before, header), policy).why("p", "c")
    (held,) = hlotool.explain_fusion(module(body, before, f"{header}, is_scheduled=true"), policy).why("p", "c")
    assert (free.reason, held.reason) == (None, "scheduled-aliasing")


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("middle", "kernels"), [("abs(p)", 1), ("transpose(p), dimensions={1,0}", 3)])
def test_a_scheduled_read_joins_the_overwrite_only_element_by_element(middle, kernels, policy):
    body = f"{XY}; p = M negate(x); q = M {middle}; new = M add(q, y); out = (M, M) tuple(new, y)"
    assert hlotool.explain_fusion(module(body, "", f"{DONATED}, is_scheduled=true"), policy).after.kernels == kernels


@pytest.mark.parametrize(("callee", "calls", "left"), [("looping", 1, 0), ("looping", 2, 2), ("outer", 2, 2)])
def test_inlining_never_makes_two_loops_share_a_body(callee, calls, left):
    before = LOOP.replace("BODY", READ_THEN_WRITE)
    before += f"looping {{ {XY}; {RUN_LOOP}; ROOT g = M get-tuple-element(w), index=0 }}\n"
    if callee == "outer":
        before += f"outer {{ {XY}; ROOT inner = M call(x, y), to_apply=looping }}"
    body = "; ".join(f"v{i + 1} = M call(v{i}, v{i}), to_apply={callee}" for i in range(calls))
    opcodes = [
        i.opcode for i in hlotool.fuse(module(f"v0 = M parameter(0); {body}", before), "priority").instructions()
    ]
    assert (opcodes.count("while"), opcodes.count("call")) == (1, left)


def test_a_backward_pass_does_not_recompute_the_whole_forward_pass(monkeypatch):
    steps, absorb = [], Graph.absorb
    monkeypatch.setattr(Graph, "absorb", lambda *arguments: steps.append(absorb(*arguments)))
    forward = (f"a{i} = M add(v{i}, v0); v{i + 1} = M multiply(a{i}, v0)" for i in range(2000))
    backward = (f"g{i} = M multiply(g{i + 1}, a{i})" for i in reversed(range(2000)))
    body = "; ".join(["v0 = M parameter(0)", *forward, f"g2000 = M dot(v2000, v0), {DOT}", *backward])
    hlotool.fuse(module(body), "priority")
    assert 5_000 < len(steps) < 15_000  # for 6,000 instructions
