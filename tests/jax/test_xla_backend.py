"""The real XLA as a backend."""

import jaxlib
import numpy as np
import pytest
from paths import TESTDATA

import hlotool
from hlotool.interp.xla import child

SLICES = """ENTRY e {
  x = f32[16] parameter(0)  outer = s32[] parameter(1)  inner = s32[] parameter(2)  t = f32[16] tanh(x)
  a = f32[8] dynamic-slice(t, outer), dynamic_slice_sizes={8}
  b = f32[3] dynamic-slice(a, inner), dynamic_slice_sizes={3}
  ROOT r = f32[3] exponential(b)
}"""
SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"


def test_tuples_tokens_and_narrow_types():
    text = """ENTRY e { p = (bf16[2], (s64[])) parameter(0)  t = token[] parameter(1)
      x = bf16[2] get-tuple-element(p), index=0
      n = bf16[2] negate(x)  ROOT r = (bf16[2], (bf16[2], (s64[])), token[]) tuple(n, p, t) }"""
    executable = hlotool.compile(hlotool.parse(text), backend="xla")
    negated, (_, (count,)), token = executable(([1, -2], (2**40,)), None)
    assert (executable.backend, negated.tolist(), count, token) == ("xla", [-1, 2], 2**40, None)


@pytest.mark.parametrize(
    ("header", "more"),
    [("replica_count=3", ""), ("num_partitions=3", ", channel_id=1, use_global_device_ids=true")],
)
def test_each_device_has_its_own_arguments(header, more):
    meeting = f"all-reduce(x), replica_groups={{{{0,1,2}}}}, to_apply=sum{more}"
    text = f"HloModule m, {header}\n{SUM}ENTRY e {{ x = f32[] parameter(0)"
    text += f"  s = f32[] {meeting}  ROOT r = f32[] subtract(s, x) }}"
    assert hlotool.compile(hlotool.parse(text), backend="xla").run_devices([[1], [2], [4]]) == [6, 5, 3]


def test_xla_partitions_a_global_program():
    text = f"""HloModule m, num_partitions=4\n{SUM}ENTRY e {{ x = f32[8,4] parameter(0), sharding={{devices=[2,2]<=[4]}}
      z = f32[] constant(0)
      ROOT r = f32[8] reduce(x, z), dimensions={{1}}, to_apply=sum, sharding={{devices=[4]3,1,2,0}} }}"""
    x = np.arange(32, dtype=np.float32).reshape(8, 4)
    np.testing.assert_array_equal(hlotool.compile(hlotool.parse(text), backend="xla")(x), x.sum(1))


def test_a_healthy_module_agrees(cli):
    result = cli("run", TESTDATA / "debug/drain.hlo", "--input", "f32[3] {9, 8, 7}", "--against", "xla")
    assert (result.exit_code, "xla agrees with numpy" in result.stderr) == (0, True)


@pytest.mark.skipif(jaxlib.__version__ != "0.10.2", reason="other versions may not have this fault")
def test_a_miscompile_is_found_and_shrunk():
    module, arguments = hlotool.parse(SLICES), [np.linspace(-1, 1, 16, dtype=np.float32), 12, 1]
    report = hlotool.compare(module, "xla", arguments)
    assert not report.agrees and "one of XLA's passes changed the result" in str(report)
    opcodes = [each.opcode for each in hlotool.shrink(module, "xla", arguments).instructions()]
    assert opcodes.count("dynamic-slice") == 2 and len(opcodes) <= 5


def test_an_abort_is_the_fault_to_shrink(monkeypatch):
    ask = child.Child.ask

    def abort_at_a_tanh(self, *request, **options):
        if request[0] == "compile" and "tanh" in request[2]:
            self._process.kill()
        return ask(self, *request, **options)

    monkeypatch.setattr(child.Child, "ask", abort_at_a_tanh)
    module = hlotool.parse("ENTRY e { x = f32[] parameter(0)  t = f32[] tanh(x)  ROOT n = f32[] negate(t) }")
    with pytest.raises(hlotool.HloError, match="XLA aborts, with signal 9"):
        hlotool.compare(module, "xla")
    assert [each.opcode for each in hlotool.shrink(module, "xla").instructions()][1:] == ["tanh"]


def test_a_callback_is_refused_and_no_crash():
    text = 'x = f32[] parameter(0)  ROOT c = () custom-call(x), custom_call_target="xla_ffi_python_cpu_callback"'
    with pytest.raises(hlotool.UnsupportedError, match="cannot reach the host"):
        hlotool.compile(hlotool.parse(text), backend="xla")
