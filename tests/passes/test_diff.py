import json
import random
import subprocess
import sys

import pytest
from paths import TESTDATA
from random_modules import random_case

import hlotool
from hlotool.ir.graph import Names
from hlotool.ir.ops import OPS

LAYER = """
  d{n} = f32[4,4] dot(x{n}, w), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}
  c{n} = f32[] constant(0.5)
  b{n} = f32[4,4] broadcast(c{n}), dimensions={{}}
  m{n} = f32[4,4] multiply(d{n}, b{n})
  t{n} = f32[4,4] tanh(m{n}), metadata={{source_file="net.py" source_line=7}}
  x{next} = f32[4,4] subtract(x{n}, t{n})"""


def layers(count):
    body = "".join(LAYER.format(n=n, next=n + 1) for n in range(count))
    return f"HloModule net\nENTRY main {{\n  x0 = f32[4,4] parameter(0)\n  w = f32[4,4] parameter(1){body}\n}}\n"


def disguised(module, rng):
    """The same graph with other names, in another order."""
    copy = module.clone()
    numbers = iter(rng.sample(range(10**6), len(list(copy.instructions())) + len(copy.computations)))
    for computation in copy.computations:
        computation.name = f"c{next(numbers)}"
        for inst in computation.instructions:
            inst.name = f"v{next(numbers)}"
        computation.restore_order(rng.sample(computation.instructions, len(computation.instructions)))
    return hlotool.parse(copy.to_text("short"))


def edited(module, count, rng):
    """A copy with up to so many edits, no two on neighbours; and their number."""
    copy, touched, made = module.clone(), set(), 0
    names, instructions = Names.of(copy), list(copy.instructions())
    for inst in rng.sample(instructions, len(instructions)):
        around = {inst, *inst.operands, *inst.users}
        if made < count and not around & touched and inst.shape.is_array and edit(inst, names, rng):
            touched |= around
            made += 1
    return copy, made


def edit(inst, names, rng):
    computation, kind = inst.parent, rng.choice(["opcode", "attribute", "insert", "remove", "swap"])
    is_plain = inst.op.attrs is OPS["add"].attrs
    if kind == "opcode" and is_plain and len(inst.operands) == 2:
        inst.op = OPS["atan2" if inst.opcode != "atan2" else "add"]
    elif kind == "attribute":
        inst.common = inst.common.replace(backend_config=f"edit {rng.random()}")
    elif kind == "insert":
        extra = computation.add(
            inst.derive(names.fresh("extra"), OPS["opt-barrier"], inst.shape, [inst], OPS["add"].attrs())
        )
        computation.replace_uses(inst, extra)
        computation.restore_order()
    elif kind == "remove" and inst.opcode in ("tanh", "negate", "abs") and inst.users:
        computation.replace_uses(inst, inst.operands[0])
        computation.remove(inst)
    elif kind == "swap" and inst.opcode == "subtract" and inst.operands[0].opcode != inst.operands[1].opcode:
        computation.set_operands(inst, inst.operands[::-1])
    else:
        return False
    return True


def sample(seed):
    return hlotool.parse(layers(12) if seed % 3 == 0 else random_case(seed).text())


@pytest.mark.parametrize("seed", range(60))
def test_a_disguised_copy_is_the_same_and_k_edits_are_k_findings(seed):
    rng, module = random.Random(seed), sample(seed)
    assert hlotool.diff(module, disguised(module, rng)).same
    changed, count = edited(module, rng.randint(1, 5), rng)
    report = hlotool.diff(module, disguised(changed, rng))
    assert len(report.findings) == count, str(report)


@pytest.mark.parametrize(
    ("old", "new", "lines"),
    [
        ("tanh(m1)", "sine(m1)", ["changed %t1 (sine) in %main  (net.py:7)", "  opcode: tanh -> sine"]),
        (
            "c1 = f32[] constant(0.5)",
            "c1 = f32[] constant(2)",
            ["changed %c1 (constant) in %main  (net.py:7)", "  value: 0.5 -> 2"],
        ),
        ("dot(x2, w)", "dot(x2, x0)", ["changed %d2 (dot) in %main  (net.py:7)", "  operand 1: %w -> %x0"]),
        (
            "m0 = f32[4,4]",
            "m0 = f32[4,4]{0,1}",
            ["changed %m0 (multiply) in %main  (net.py:7)", "  layout: f32[4,4]{1,0} -> f32[4,4]{0,1}"],
        ),
        ("net\n", "net, replica_count=2\n", ["changed the module's header", "  replica_count: 1 -> 2"]),
        (
            "x2 = f32[4,4] subtract(x1, t1)",
            "n = f32[4,4] negate(t1)\n a = f32[4,4] abs(n)\n x2 = f32[4,4] subtract(x1, a)",
            [
                "added 2 instructions in %main  (net.py:7)",
                "  + n = f32[4,4]{1,0} negate(t1)",
                "  + a = f32[4,4]{1,0} abs(n)",
                "  operand 1 of %x2: %t1 -> %a",
            ],
        ),
    ],
)
def test_what_a_finding_says(old, new, lines):
    text = layers(3)
    assert str(hlotool.diff(hlotool.parse(text), hlotool.parse(text.replace(old, new)))).splitlines() == lines


@pytest.mark.parametrize(
    ("aspect", "new"),
    [
        ("layouts", "f32[4,4]{0,1} multiply(d0, b0)"),
        ("shardings", "f32[4,4] multiply(d0, b0), sharding={replicated}"),
        ("backend-configs", 'f32[4,4] multiply(d0, b0), backend_config="fast"'),
        ("frontend-attributes", 'f32[4,4] multiply(d0, b0), frontend_attributes={a="b"}'),
    ],
)
def test_an_aspect_counts_unless_it_is_ignored(aspect, new):
    first, second = hlotool.parse(layers(1)), hlotool.parse(layers(1).replace("f32[4,4] multiply(d0, b0)", new))
    assert len(hlotool.diff(first, second).findings) == 1
    assert hlotool.diff(first, second, ignore=[aspect]).same


@pytest.mark.parametrize("path", sorted(TESTDATA.glob("fusion/*.hlo")), ids=lambda path: path.stem)
def test_fusing_changes_only_the_kernels(path):
    module = hlotool.load(path)
    fused = hlotool.fuse(module)
    assert hlotool.diff(fused, hlotool.from_proto(hlotool.to_proto(fused))).same
    if not any(inst.opcode == "call" for inst in module.instructions()):
        assert hlotool.diff(module, fused).same == hlotool.structurally_equal(module, fused)


def test_fusions_that_merge_and_split():
    module = hlotool.parse(layers(2))
    fused = hlotool.fuse(module)
    forth, back = hlotool.diff(module, fused), hlotool.diff(fused, module)
    assert forth.findings == back.findings == []
    assert {each.kind for each in forth.fusions} == {"merged"}
    assert {each.kind for each in back.fusions} == {"split"}
    assert {"m0", "t0", "x1"} <= {inst.name for inst in forth.fusions[0].before}
    before, after = forth.costs
    assert after.kernels < before.kernels and after.bytes < before.bytes


def test_an_edit_of_a_fusion_or_inside_one_is_one_finding():
    text = hlotool.fuse(hlotool.parse(layers(3))).to_text("short")
    for old, new in (("tanh(", "sine("), ("kLoop", "kInput"), ("constant(0.5)", "constant(3)")):
        report = hlotool.diff(hlotool.parse(text), hlotool.parse(text.replace(old, new, 1)))
        assert (len(report.findings), report.fusions) == (1, [])


def test_the_command(cli, tmp_path):
    first, second = tmp_path / "a.hlo", tmp_path / "b.mlir"
    first.write_text(layers(2))
    second.write_text(hlotool.to_mlir(hlotool.parse(layers(2))))
    assert cli("diff", first, second).exit_code == 0
    result = cli("diff", first, "-", "--format", "json", input=layers(3))
    report = json.loads(result.stdout)
    assert (result.exit_code, [each["kind"] for each in report["findings"]]) == (1, ["added"])
    assert report["costs"]["after"]["flops"] > report["costs"]["before"]["flops"]
    assert "peak memory" in cli("diff", first, "-", input=layers(3)).stdout
    assert cli("diff", first, "-", input="HloModule m\nENTRY {").exit_code == 2
    assert "did you mean `layouts`" in cli("diff", first, second, "--ignore", "layuots").stderr


def test_a_diff_needs_no_numpy():
    code = "import sys, hlotool as h; m = h.parse(sys.argv[1]); h.diff(m, m).to_json(); print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, layers(1)], capture_output=True, text=True).stdout == "False\n"


def test_large_modules_have_the_same_costs_from_the_command(tmp_path):
    paths = [tmp_path / name for name in ("a.hlo", "b.hlo")]
    for path, count in zip(paths, (900, 901), strict=True):
        path.write_text(layers(count))
    done = subprocess.run([sys.executable, "-m", "hlotool", "diff", *paths, "--format", "json"], capture_output=True)
    assert json.loads(done.stdout) == hlotool.diff(*map(hlotool.load, paths)).to_json()


def sequence_model(length, activation="tanh", width=16, scale=3):
    """A mean over a sequence, through a reshape, a call and a slice."""
    flat = f"f32[{4 * length},{width}]"
    return hlotool.parse(f"""HloModule m
act {{\n p = {flat} parameter(0)\n ROOT a = {flat} {activation}(p)\n}}
ENTRY main {{
 tokens = f32[4,{length}] parameter(0), metadata={{op_name="tokens"}}
 mask = f32[4,{length}] parameter(1), metadata={{op_name="mask"}}
 w = f32[{width}] parameter(2), metadata={{op_name="w"}}
 share = f32[] constant({1 / length})
 scale = f32[] constant({scale})
 both = f32[] multiply(share, scale)
 b = f32[4,{length}] broadcast(both), dimensions={{}}
 m = f32[4,{length}] multiply(tokens, b)
 k = f32[4,{length}] multiply(m, mask)
 r = f32[{4 * length}] reshape(k)
 o = {flat} dot(r, w), lhs_contracting_dims={{}}, rhs_contracting_dims={{}}
 c = {flat} call(o), to_apply=act
 ROOT s = f32[{4 * length - 1},1] slice(c), slice={{[1:{4 * length}], [0:1]}}
}}""")


@pytest.mark.parametrize("seed", range(20))
def test_each_planted_cause_is_one_finding_whatever_follows(seed):
    rng = random.Random(seed)
    old, new = rng.sample(range(5, 16), 2)
    others = dict(rng.sample([("activation", "sine"), ("width", 37), ("scale", 2.5)], rng.randint(0, 3)))
    report = hlotool.diff(sequence_model(old), disguised(sequence_model(new, **others), rng))
    assert len(report.findings) == 1 + len(others), str(report)


def test_a_cause_is_told_by_the_name_of_its_argument():
    report = hlotool.diff(sequence_model(8), sequence_model(7))
    told = ["tokens went from f32[4,8] to f32[4,7]; 10 changes follow from it", "  so did mask"]
    assert str(report).splitlines() == told
    (found,) = report.to_json()["findings"]
    assert (found["argument"], found["follow"], len(found["consequences"])) == ("tokens", 10, 10)


def test_what_xla_does_anew_for_a_new_size_follows_from_it():
    def compiled(length, tail):
        place = 'metadata={{op_name="jit(f)/{0}" source_file="m.py" source_line=3}}'.format
        shape = f"f32[{length}]"
        steps = [f"y0 = {shape} sine(x), {place('sin')}"]
        steps += [f"y{n + 1} = {shape} {opcode}(y{n}), {place(name)}" for n, (opcode, name) in enumerate(tail)]
        return hlotool.parse(
            f"HloModule m, is_scheduled=true\nENTRY e {{\nx = {shape} parameter(0)\n" + "\n".join(steps) + "\n}"
        )

    before, last = compiled(8, [("cosine", "cos")]), ("cosine", "cos")
    assert len(hlotool.diff(before, compiled(7, [("negate", "sin"), ("negate", "sin"), last])).findings) == 1
    assert len(hlotool.diff(before, compiled(7, [("tanh", "tanh"), last])).findings) == 2


def communicating(*lines, header=", is_scheduled=true"):
    body = "\n".join(["x = f32[8] parameter(0)", "k = token[] after-all()", *lines, "ROOT y = f32[8] negate(x)"])
    return hlotool.parse(f"HloModule m, num_partitions=2{header}\nENTRY main {{\n{body}\n}}")


GATHER = "g = f32[16] all-gather(x), dimensions={{0}}, replica_groups={{{{0,1}}}}{}".format
PERMUTE = "p = f32[8] collective-permute(x), source_target_pairs={{0,1}}, channel_id=5"


def test_the_order_of_collectives_counts_in_a_schedule():
    lines = [GATHER(", channel_id=1"), PERMUTE]
    (found,) = hlotool.diff(communicating(*lines), communicating(*lines[::-1])).findings
    assert (found.kind, found.changes[0]) == ("reordered", ("order", "%g, %p", "%p, %g"))
    assert hlotool.diff(communicating(*lines, header=""), communicating(*lines[::-1], header="")).same


def test_channels_count_only_for_whom_they_join():
    assert hlotool.diff(communicating(GATHER(", channel_id=1")), communicating(GATHER(", channel_id=9"))).same
    assert not hlotool.diff(communicating(GATHER(", channel_id=1")), communicating(GATHER(""))).same

    def transfers(sent, received):
        send = f"s = (f32[8], u32[], token[]) send(x, k), channel_id={sent}"
        return communicating(send, f"r = (f32[8], u32[], token[]) recv(k), channel_id={received}")

    assert hlotool.diff(transfers(1, 1), transfers(7, 7)).same
    assert not hlotool.diff(transfers(1, 1), transfers(1, 2)).same


def test_of_a_config_only_the_keys_that_differ_are_shown():
    def configured(warps):
        config = json.dumps({"filler": "x" * 300, "tiling": {"stages": 3, "warps": warps}})
        return communicating(f"c = f32[8] copy(x), backend_config={config}")

    (found,) = hlotool.diff(configured(4), configured(8)).findings
    assert found.changes == [("backend_config.tiling.warps", "4", "8")]


def test_a_constant_that_was_left_out_is_not_called_the_same():
    module = communicating("c = f32[99] constant({...})")
    report = hlotool.diff(module, module)
    assert report.to_json()["uncompared_constants"] == ["c"]
    assert "could not compare 1 constant (%c)" in str(report) and "the same" not in str(report)
