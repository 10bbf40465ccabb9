"""`stats`: totals, the peak of memory, and the roofline."""

import json

import pytest
from paths import TESTDATA

import hlotool
from hlotool.passes.analysis.memory import estimate
from hlotool.passes.analysis.sharing import device_bytes

KIB = 1024
V = "f32[256]"  # one KiB
DOT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"


def module(body, header="is_scheduled=true", before=""):
    return hlotool.parse(f"HloModule m, {header}\n{before}\nENTRY main {{\n{body}\n}}")


def peak(*arguments, **options):
    return hlotool.stats(module(*arguments, **options)).peak


def loop(state, work, bound="n = s32[] constant(7)"):
    """The computations of a loop whose state is a counter, %v and %w. `work` makes the %next v."""
    return f"""
cond {{
  s = {state} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  {bound}
  ROOT more = pred[] compare(i, n), direction=LT
}}
body {{
  s = {state} parameter(0)
  i = s32[] get-tuple-element(s), index=0
  v = f32[1,256] get-tuple-element(s), index=1
  w = f32[256,256] get-tuple-element(s), index=2
  {work}
  one = s32[] constant(1)
  j = s32[] add(i, one)
  ROOT t = {state} tuple(j, next, w)
}}"""


STATE = "(s32[], f32[1,256], f32[256,256])"
LAYER = f"y = f32[1,256] dot(v, w), {DOT}\n next = f32[1,256] tanh(y)"
RUN_LOOP = f"""v = f32[1,256] parameter(0)
w = f32[256,256] parameter(1)
zero = s32[] constant(0)
t = {STATE} tuple(zero, v, w)
l = {STATE} while(t), condition=cond, body=body
ROOT r = f32[1,256] get-tuple-element(l), index=1"""
CHAIN = f"x = {V} parameter(0)\na = {V} OP\nb = {V} reverse(a), dimensions={{0}}\nROOT c = {V} add(a, b)"


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ("f32[1000,1]{1,0:T(8,128)}", 1000 * 128 * 4),
        ("f32[1000,1]{0,1:T(8,128)}", 8 * 1024 * 4),
        ("bf16[3,130]{1,0:T(8,128)(2,1)}", 8 * 256 * 2),
        ("f32[]{:T(256)}", 1024),
        ("f32[2,7,5]{2,1,0:T(*,4,8)}", 16 * 8 * 4),
        ("s4[101]{0:E(4)}", 51),
    ],
)
def test_padding_and_packing(shape, size):
    assert device_bytes(hlotool.parse(f"x = {shape} parameter(0)").entry.root.shape) == size


def test_a_temporary_lies_in_the_result_that_overwrites_it():
    found = peak(CHAIN.replace("OP", "negate(x)"))
    assert (found.bytes, [each.kind for each in found.live]) == (3 * KIB, ["argument", "temporary", "result"])


def test_a_result_cannot_overwrite_what_it_reads_in_another_order():
    body = f"x = {V} parameter(0)\na = {V} negate(x)\nROOT b = {V} OP"
    assert peak(body.replace("OP", "abs(a)")).bytes == 2 * KIB
    assert peak(body.replace("OP", "reverse(a), dimensions={0}")).bytes == 3 * KIB


@pytest.mark.parametrize("donation", ["input_output_alias={ {}: (0, {}, may-alias) }", "buffer_donor={ (0, {}) }"])
def test_a_donated_argument_holds_the_result(donation):
    body = f"""x = {V} parameter(0)
u = f32[4] parameter(1)
i = s32[] parameter(2)
ROOT y = {V} dynamic-update-slice(x, u, i)"""
    assert peak(body).bytes == 2 * KIB + 20
    assert peak(body, f"is_scheduled=true, {donation}").bytes == KIB + 20


@pytest.mark.parametrize("header", ["is_scheduled=true", "is_scheduled=false"])
def test_the_weights_of_a_loop_count_once(header):
    looping = module(RUN_LOOP, header, loop(STATE, LAYER))
    assert 258 * KIB <= hlotool.stats(looping).peak.bytes < 260 * KIB
    assert 257 * KIB <= estimate(looping, 1, fuses=False, arguments=True).size < 260 * KIB


def test_the_host_is_counted_apart():
    body = f"x = {V} parameter(0)\nh = f32[256]{{0:S(5)}} copy(x)\nROOT y = {V} copy(h)"
    found = hlotool.stats(module(body)).to_json()["peak"]
    assert (found["bytes"], found["other_memory_spaces"]) == (2 * KIB, {"5": KIB})


def test_an_async_collective_keeps_its_operand_until_it_is_done():
    body = f"""x = {V} parameter(0)
a = {V} negate(x)
s = ({V}, f32[512]) all-gather-start(a), dimensions={{0}}, replica_groups={{{{0,1}}}}
other = {V} abs(x)
d = f32[512] all-gather-done(s)
ROOT r = f32[1] slice(d), slice={{[0:1]}}"""
    memory = hlotool.stats(module(body)).to_json()["memory"]
    (kept,) = (each for each in memory["buffers"] if each["instruction"] == "a")
    assert memory["instructions"][kept["end"]] == "d"
    assert memory["bytes"] == [size * KIB + 4 for size in (1, 2, 4, 5, 4, 3)]


def test_without_a_schedule_fusion_is_assumed_and_said(cli, tmp_path):
    body = f"""x = {V} parameter(0)
wide = f32[256,256] broadcast(x), dimensions={{0}}
e = f32[256,256] exponential(wide)
zero = f32[] constant(0)
ROOT r = {V} reduce(e, zero), dimensions={{0}}, to_apply=sum"""
    add = "sum {\na = f32[] parameter(0)\nb = f32[] parameter(1)\nROOT c = f32[] add(a, b)\n}"
    assert peak(body, before=add).bytes > 256 * KIB
    unscheduled = module(body, "is_scheduled=false", add)
    assert hlotool.stats(unscheduled).peak.bytes == 3 * KIB  # XLA takes the exponential before the broadcast
    (tmp_path / "m.hlo").write_text(unscheduled.to_text())
    assert "This is an estimate" in cli("stats", tmp_path / "m.hlo").stdout


def test_calls_that_double_at_each_level_are_measured():
    levels = [f"c0 {{\nx = {V} parameter(0)\nROOT y = {V} reverse(x), dimensions={{0}}\n}}"]
    for level in range(1, 40):
        call = f"{V} call({{}}), to_apply=c{level - 1}"
        levels.append(f"c{level} {{\nx = {V} parameter(0)\na = {call.format('x')}\nROOT b = {call.format('a')}\n}}")
    report = hlotool.stats(
        module(f"x = {V} parameter(0)\nROOT y = {V} call(x), to_apply=c39", before="\n".join(levels))
    )
    assert report.totals.bytes == 2**39 * 2 * KIB
    assert 3 * KIB <= report.peak.bytes < 100 * KIB


def test_loops_are_multiplied_out_or_marked(cli, tmp_path):
    one_trip = 2 * 256 * 256 + 256 + 1
    assert hlotool.stats(module(RUN_LOOP, before=loop(STATE, LAYER))).summary.flops == 7 * one_trip + 8
    (tmp_path / "m.hlo").write_text(module(RUN_LOOP, before=loop(STATE, LAYER, "n = s32[] negate(i)")).to_text())
    found = json.loads(cli("stats", tmp_path / "m.hlo", "--format", "json").stdout)
    assert ([each["trips"] for each in found["loops"]], found["flops"]) == ([None], one_trip + 2)
    assert "1 loop whose count is unknown" in cli("stats", tmp_path / "m.hlo").stdout


def test_devices_come_from_the_groups_and_links_from_the_nodes():
    def gathered(groups):
        gather = f"all-gather(x), dimensions={{0}}, channel_id=1, use_global_device_ids=true, replica_groups={groups}"
        return hlotool.stats(module(f"x = f32[1000000000] parameter(0)\nROOT y = f32[8000000000] {gather}"))

    near, far = gathered("[8,8]<=[64]"), gathered("[8,8]<=[8,8]T(1,0)")
    assert near.summary.devices == 64
    assert near.roofline.seconds_by_bound["collectives"] == pytest.approx(28e9 / 450e9, rel=1e-3)
    assert far.roofline.seconds == pytest.approx(28e9 / 50e9, rel=1e-3)


def test_a_library_call_has_the_flops_of_its_product():
    sides = {"lhs_contracting_dimensions": ["1"], "rhs_contracting_dimensions": ["0"]}
    config = json.dumps({"gemm_backend_config": {"alpha_real": 1, "beta": 0, "dot_dimension_numbers": sides}})
    body = f"""x = bf16[4096,4096] parameter(0)
y = (bf16[4096,4096], s8[4194304]) custom-call(x, x), custom_call_target="__cublas$gemm", backend_config={config}
ROOT z = bf16[8] custom-call(y), custom_call_target="mine" """
    found = hlotool.stats(module(body)).to_json()
    assert found["totals"]["flops"] == pytest.approx(2 * 4096**3, rel=1e-3)
    assert [each["instruction"] for each in found["roofline"]["kernels"]] == ["y", "z"]
    assert found["peak"]["bytes"] == 2 * 2 * 4096**2 + 4194304 + 16
    assert found["uncounted_calls"] == {"mine": 1}
    assert found["roofline"]["compute_seconds"] == pytest.approx(2 * 4096**3 / 989e12, rel=0.03)


def test_the_roofline_names_lines_and_its_inputs(cli, tmp_path):
    line = 'metadata={{source_file="model.py" source_line={}}}'.format
    body = f"""x = f32[8192,8192] parameter(0)
y = f32[8192,8192] dot(x, x), {DOT}, {line(3)}
ROOT z = f32[8192,8192] negate(y), {line(4)}"""
    model = hlotool.stats(module(body), gpu="a100").to_json()["roofline"]
    assert [(each["python_line"], each["bound"]) for each in model["kernels"]] == [
        ("model.py:3", "compute"),
        ("model.py:4", "memory"),
    ]
    assert model["memory_seconds"] == pytest.approx(2 * 4 * 8192**2 / 2.039e12, rel=0.01)
    (tmp_path / "m.hlo").write_text(module(body).to_text())
    text = cli("stats", tmp_path / "m.hlo", "--gpu", "a100").stdout
    assert "roofline model" in text and "2.04 TB/s" in text
    with pytest.raises(hlotool.InputError, match="h100 or a100"):
        hlotool.stats(module(body), gpu="b200")


def test_the_work_of_a_shard_map_is_not_called_the_whole_program_s(cli):
    printed = cli("stats", TESTDATA / "devices/shard_map.hlo").stdout
    assert "each shard_map counted for one device" in printed and "without flops" not in printed
