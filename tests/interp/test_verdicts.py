"""The debugger never clears a fault and never blames the innocent."""

import json

import numpy as np
import planted
import pytest

import hlotool
from hlotool.interp.debug import shortcuts, watch

SUM = "sum { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"


def module(body, before="", header=""):
    return hlotool.parse(f"HloModule m{header}\n{before}ENTRY main {{\n{body}\n}}")


@pytest.mark.parametrize("check", planted.CHECKS, ids=lambda each: each.__name__)
def test_what_is_planted_is_found(check):
    assert sum(map(check, range(25))) >= 10


@pytest.mark.parametrize("share", [0.1, 0.5, 0.95])
@pytest.mark.parametrize("low", [-1e4, -1e9, np.finfo(np.float32).min])
def test_no_mask_hides_a_fault(share, low):
    scores = np.random.default_rng(0).standard_normal(400).astype(np.float32)
    mask = np.where(np.arange(400) < 400 * share, low, 0).astype(np.float32)
    masked = module("x = f32[400] parameter(0)  m = f32[400] parameter(1)  ROOT y = f32[400] add(x, m)")
    assert hlotool.compare(masked, [scores + mask], [scores, mask]).agrees
    assert not hlotool.compare(masked, [scores * np.float32(1.01) + mask], [scores, mask]).agrees


UPDATE = """w = f32[200] parameter(0)  g = bf16[200] parameter(1)  wide = f32[200] convert(g)
c = f32[] constant(1e-3)  rate = f32[200] broadcast(c), dimensions={}  step = f32[200] multiply(wide, rate)
"""


def test_a_narrow_gradient_does_not_excuse_narrow_weights():
    right = module(UPDATE + "ROOT new = f32[200] add(w, step)")
    cut = module(UPDATE + "new = f32[200] add(w, step)  n = bf16[200] convert(new)  ROOT r = f32[200] convert(n)")
    assert not hlotool.compare(right, cut).agrees


def test_f64_sums_in_another_order_are_rounding():
    text = "a = f64[99] parameter(0)  b = f64[99] parameter(1)  n = f64[99] negate(a)"
    text += "  s = f64[99] add({})  ROOT r = f64[99] add(s, {})"
    arguments = [np.random.default_rng(at).standard_normal(99) * scale for at, scale in enumerate((1, 1e-3))]
    exact, lossy = (module(text.format(*each)) for each in (("a, n", "b"), ("a, b", "n")))
    assert hlotool.compare(lossy, exact, arguments).agrees


def test_what_proves_nothing_is_said_to():
    logs = module("x = f32[4] parameter(0)  ROOT y = f32[4] log(x)")
    report = hlotool.compare(logs, logs, [[-1, -2, -3, -4]])
    assert (report.agrees, report.outputs[0].verdict, report.warnings[0].rule) == (True, "unproved", "unproved")
    text = "x = f32[99] parameter(0)  c = f32[] constant({})  big = f32[99] broadcast(c), dimensions={{}}"
    text += "  up = f32[99] add(x, big)  ROOT y = f32[99] subtract(up, big)"
    (output,) = hlotool.compare(module(text.format(1e8)), module(text.format(1e7))).outputs
    assert output.unproved == "has noise from rounding as large as its values"


def halves(ending, count=2):
    return module(
        f"x = f32[3] parameter(0), sharding={{devices=[2]0,1}}  {ending}",
        header=f", num_partitions={count}, is_scheduled=true",
    )


WHOLE = module(
    "x = f32[5] parameter(0), sharding={devices=[2]0,1}  ROOT y = f32[5] cosine(x)", header=", num_partitions=2"
)


def test_without_a_sharding_placement_is_unchecked_but_every_part_must_be_there():
    report = hlotool.compare(WHOLE, halves("ROOT y = f32[3] cosine(x)"))
    assert report.agrees and not report.to_json()["placement_checked"]
    assert "placement was not checked" in str(report)
    ending = "y = f32[3] cosine(x)  ROOT z = f32[3] collective-broadcast(y), channel_id=1, replica_groups={{0,1}}"
    assert not hlotool.compare(WHOLE, halves(ending)).agrees


def dump_of(folder, *texts):
    for at, text in enumerate(texts):
        (folder / f"module_0001.m.{at:04}.all.after_step{at}.before_step{at + 1}.txt").write_text(
            f"HloModule m\n{text}"
        )
    return folder


NEGATION = "ENTRY e { x = f32[4] parameter(0)  ROOT y = f32[4] negate(x) }"


def test_bisect_names_the_pass_that_makes_a_module_invalid(tmp_path):
    report = hlotool.bisect(dump_of(tmp_path, NEGATION, NEGATION + " ", NEGATION.replace("y = f32[4]", "y = f32[5]")))
    assert (report.pass_name, "makes module_0001.m invalid" in str(report)) == ("step2", True)


def test_bisect_does_not_clear_passes_that_it_could_not_run(tmp_path, cli):
    unknown = NEGATION.replace("negate(x)", 'custom-call(x), custom_call_target="unheard_of"')
    result = cli("bisect", dump_of(tmp_path, NEGATION, NEGATION + " ", unknown))
    assert (result.exit_code, "no pass changes" in result.stderr, "were not checked" in result.stderr) == (
        3,
        False,
        True,
    )


def test_the_cause_of_an_error_ranks_above_what_magnifies_it():
    body = "i = s32[3000] iota(), iota_dimension=0  cut = bf16[3000] convert(i)  back = f32[3000] convert(cut)"
    cause, magnifier = hlotool.compare(module(body + "  ROOT s = f32[3000] sine(back)"), "f64").losses[:2]
    assert (cause.instruction, magnifier.instruction, magnifier.magnifies) == ("cut", "s", "cut")


@pytest.mark.parametrize("seed", range(8))
def test_a_nan_is_traced_when_only_marks_are_kept(seed, monkeypatch):
    monkeypatch.setattr(watch, "RECORDED_BYTES", 0)
    assert planted.check_nan(seed)


def found_in_jax(function, *arguments):
    jax = pytest.importorskip("jax")
    return hlotool.find_nan(hlotool.parse(jax.jit(function).lower(*arguments).as_text()), list(arguments), "result")


@pytest.mark.parametrize("name", ["median", "cholesky", "eigvalsh", "inv", "cond"])
def test_a_nan_is_traced_through_guards_within_its_batch_member(name):
    jax = pytest.importorskip("jax")
    jnp = jax.numpy
    last = {
        "median": lambda x: jnp.median(x, axis=(1, 2)),
        "cond": lambda x: jax.lax.cond(jnp.isnan(x[1]).any(), lambda: jnp.full(2, jnp.nan), lambda: x[:, 0, 0]),
    }.get(name) or getattr(jnp.linalg, name)
    x = np.float32([[9, -1], [-1, 9]])
    found = found_in_jax(lambda x: last(jnp.stack([jnp.log(x), jnp.sqrt(x)]))[1], x)
    assert (found.opcode, found.facts["made"]) == ("sqrt", True)


def test_a_factorisation_that_fails_is_named():
    jnp = pytest.importorskip("jax.numpy")
    found = found_in_jax(jnp.linalg.cholesky, np.float32([np.eye(2), [[1, 2], [2, 1]]]))
    assert "potrf" in str(found) and "fails" in str(found) and found.element == (1,)


@pytest.mark.parametrize("what", ["nan", "result"])
def test_the_infinity_that_came_first_is_shown(what):
    body = "x = f32[3] parameter(0)  e = f32[3] exponential(x)  d = f32[3] add(e, e)  ROOT q = f32[3] divide(e, d)"
    found = hlotool.find_nan(module(body), [[1, 100, 2]], what)
    assert (found.instruction, found.facts["infinity"]["instruction"], found.facts["infinity"]["element"]) == (
        "q",
        "e",
        [1],
    )


DRAIN = """body {{ s = (s32[], f32[2], f32[2]) parameter(0)  i = s32[] get-tuple-element(s), index=0
  level = f32[2] get-tuple-element(s), index=1  total = f32[2] get-tuple-element(s), index=2
  drop = f32[2] constant({{1, 0}})  less = f32[2] subtract(level, drop)  root = f32[2] sqrt(less)
  floor = f32[2] constant({{1000, 1000}})  kept = f32[2] {}(less, floor)  part = f32[2] multiply(root, drop)
  more = f32[2] add(total, {})  one = s32[] constant(1)  j = s32[] add(i, one)
  ROOT t = (s32[], f32[2], f32[2]) tuple(j, less, more) }}
test {{ s = (s32[], f32[2], f32[2]) parameter(0)  i = s32[] get-tuple-element(s), index=0  n = s32[] constant(300000)
  ROOT c = pred[] compare(i, n), direction=LT }}
"""
DRAINING = """x = f32[2] parameter(0)  zero = s32[] constant(0)  s = (s32[], f32[2], f32[2]) tuple(zero, x, x)
w = (s32[], f32[2], f32[2]) while(s), body=body, condition=test  r = f32[2] get-tuple-element(w), index=2
ROOT out = f32[2] {}(r)"""


@pytest.fixture
def watched(monkeypatch):
    """How many values were watched."""
    counts, count = [0], shortcuts.Shortcuts.count
    monkeypatch.setattr(shortcuts, "LEAST_WORK", 100)
    monkeypatch.setattr(shortcuts.Shortcuts, "count", lambda self, value: (counts.append(0), count(self, value)))
    return counts


@pytest.mark.parametrize("what", ["nan", "result"])
def test_the_compiled_engine_finds_the_trip_of_a_nan(what, watched):
    found = hlotool.find_nan(module(DRAINING.format("copy"), DRAIN.format("add", "part")), [[200_000.5, 1]], what)
    assert (found.instruction, found.facts["iterations"], found.facts["visit"]) == ("root", [200_000], None)
    assert found.facts["reaches_result"] and 1 < len(watched) < 10_000


def test_the_compiled_engine_passes_over_a_loop_before_a_fault(watched):
    first, second = (module(DRAINING.format(op), DRAIN.format("add", "kept")) for op in ("abs", "negate"))
    report = hlotool.compare(first, second, [[1e6, 1]], backend="numba")
    assert report.divergence.instruction == "out" and 1 < len(watched) < 10_000


def rounded(array, bits):
    steps = 2.0 ** (np.floor(np.log2(np.abs(array))) - bits)
    return np.round(array / steps) * steps


PRODUCTS = """x = f32[16,16] parameter(0)  w = f32[16,16] parameter(1)
exact = f32[16,16] dot(w, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}, operand_precision={highest,highest}
quick = f32[16,16] dot(x, w), lhs_contracting_dims={1}, rhs_contracting_dims={0}
ROOT y = f32[16,16] add(exact, quick)"""


@pytest.mark.parametrize(("bits", "name"), [(10, "tf32"), (7, "tpu-bf16"), (4, None)])
def test_a_device_s_products_explain_a_recorded_result(bits, name):
    x, w = np.random.default_rng(0).standard_normal((2, 16, 16), np.float32)
    recorded = (w @ x + rounded(x, bits) @ rounded(w, bits)).astype(np.float32)
    report = hlotool.compare(module(PRODUCTS), [recorded], [x, w])
    expected = name and {"pass": name, "instruction": "quick", "user_line": None}
    assert (report.agrees, report.to_json()["arithmetic"]) == (False, expected)


def test_an_algorithm_overrules_the_device():
    text = PRODUCTS.replace("rhs_contracting_dims={0}\n", "rhs_contracting_dims={0}, algorithm=dot_bf16_bf16_f32\n")
    bits = [
        each.attrs.mantissa_bits
        for each in hlotool.simplify(module(text), "tf32").instructions()
        if each.opcode == "reduce-precision"
    ]
    assert bits == [7, 7]


def test_a_nan_that_only_a_fused_multiply_add_makes(cli, tmp_path):
    body = "x = f32[] parameter(0)  p = f32[] multiply(x, x)  q = f32[] copy(p)"
    body += "  d = f32[] subtract(p, q)  ROOT r = f32[] sqrt(d)"
    x = next(each for each in np.linspace(1, 2, 50, dtype=np.float32) if float(each) ** 2 < float(each * each))
    arguments = ["run", "-", "--input", f"f32[] {x}", "--expect", "f32[] nan", "--find-nan", "--format", "json"]
    result = cli(*arguments, input=module(body).to_text())
    assert (result.exit_code, json.loads(result.stdout)["found"]["arithmetic"]["instruction"]) == (1, "d")
    assert "a fused multiply-add at %p and %d" in result.stderr


REDUCTION = """x = f32[{0}] parameter(0)  ROOT r = f32[{0}] all-reduce(x), channel_id=1,
  replica_groups={{{{0,1,2,3}}}}, use_global_device_ids=true, to_apply=sum"""


def test_a_file_for_each_host():
    hosts = [module(REDUCTION.format(size), SUM, ", num_partitions=4") for size in (8, 8, 9)]
    assert hlotool.dry_run(hosts[:2]).verdict == "no deadlock"
    with pytest.raises(hlotool.HloError, match="collective-mismatch"):
        hlotool.dry_run(hosts[1:])


def test_a_dry_run_proves_nothing_before_partitioning_or_of_dynamic_sizes():
    assert hlotool.dry_run(WHOLE).verdict == hlotool.dry_run([WHOLE, WHOLE.clone()]).verdict == "not proved"
    assert hlotool.dry_run(module(REDUCTION.format("<=8"), SUM, ", num_partitions=4")).verdict == "not proved"


def logged(op, line, collective):
    meeting = "all-reduce(y), replica_groups={}, to_apply=sum" if collective else "copy(y)"
    graph = module(f"x = f32[2] parameter(0)  y = f32[2] {op}(x)  ROOT z = f32[2] {meeting}", SUM).to_text()
    header = f"[ScheduleSyncTensorsGraph]\nTensorsGraphInfo:\n  main (/app/job.py:{line})"
    return f"{header}\n\n## BEGIN_GRAPH\n{graph}\n\n## END_GRAPH\n\n"


def test_ranks_part_where_their_collectives_do(cli, tmp_path):
    (tmp_path / "0.log").write_text(logged("sine", 5, True) + logged("abs", 7, False) + logged("abs", 9, True))
    (tmp_path / "1.log").write_text(logged("cosine", 5, True) + logged("abs", 9, True))
    parting = json.loads(cli("run", tmp_path / "0.log", tmp_path / "1.log", "--dry", "--format", "json").stdout)[
        "parting"
    ]
    assert (parting["graph"], [each["cut_at"] for each in parting["groups"]]) == (1, ["/app/job.py:7", "/app/job.py:9"])


VARIANCE = """x = f32[2000] parameter(0)  z = f32[] constant(0)  n = f32[] constant(2000)  q = f32[2000] multiply(x, x)
s = f32[] reduce(x, z), dimensions={0}, to_apply=sum  t = f32[] reduce(q, z), dimensions={0}, to_apply=sum
m = f32[] divide(s, n)  u = f32[] divide(t, n)  v = f32[] multiply(m, m)  ROOT r = f32[] subtract(u, v)"""


@pytest.mark.parametrize("seed", range(4))
def test_a_plain_running_sum_is_rounding_where_terms_cancel(seed):
    x = np.random.default_rng(seed).normal(1000, 1, 2000).astype(np.float32)
    mean, squares = (np.cumsum(each)[-1] / np.float32(2000) for each in (x, x * x))
    assert hlotool.compare(module(VARIANCE, SUM), [squares - mean * mean], [x]).agrees


def test_noisy_elements_do_not_excuse_a_quiet_one():
    text = "x = f32[128] parameter(0)  big = f32[128] parameter(1)  up = f32[128] add(x, big)"
    text += "  ROOT y = f32[128] subtract(up, big)"
    x, big = np.random.default_rng(0).standard_normal(128, np.float32), np.float32([0.1] * 64 + [1e7] * 64)
    wrong = x + big - big
    wrong[5] *= 1.2
    assert not hlotool.compare(module(text), [wrong], [x, big]).agrees


def test_a_step_behind_a_rewritten_division_is_rounding():
    text = "x = f32[200] parameter(0)  c = f32[] constant({})  b = f32[200] broadcast(c), dimensions={{}}"
    text += "  q = f32[200] {}(x, b)  ROOT f = f32[200] floor(q)"
    report = hlotool.compare(
        module(text.format(0.1, "divide")), module(text.format(10, "multiply")), [np.arange(200, dtype=np.float32) / 10]
    )
    assert report.outputs[0].verdict == "rounding"


def test_a_small_update_with_the_wrong_sign_does_not_simply_agree():
    text = UPDATE.replace("1e-3", "2e-5") + "ROOT new = f32[200] add(w, step)"
    assert hlotool.compare(module(text), module(text.replace("add(", "subtract("))).outputs[0].verdict == "unproved"


def test_a_sum_in_a_narrow_carry_is_its_own_cause():
    step = "step { x = f32[] parameter(0)  s = bf16[] parameter(1)  cut = bf16[] convert(x)"
    step += "  ROOT more = bf16[] add(s, cut) }"
    body = "x = f32[600] parameter(0)  z = bf16[] constant(0)"
    body += "  ROOT s = bf16[] scan(x, z), dimensions={0}, num_carries=1, to_apply=step"
    first = hlotool.compare(
        module(body, step), "f64", [np.random.default_rng(0).uniform(0.5, 1, 600).astype(np.float32)]
    ).losses[0]
    assert (first.instruction, first.magnifies) == ("more", None)


@pytest.mark.parametrize(
    "meeting",
    [
        "f32[4] all-to-all(both), dimensions={0}",
        "f32[2] reduce-scatter(both), dimensions={0}, to_apply=sum",
        "f32[8] all-gather(both), dimensions={0}",
    ],
)
def test_a_nan_is_traced_through_a_collective_by_element(meeting):
    at = {"4": 3, "2": 1, "8": 5}[meeting[4]]
    body = f"""x = f32[4] parameter(0)  y = f32[4] parameter(1)  a = f32[4] log(x)  b = f32[4] sqrt(y)
      both = f32[4] add(a, b)
      m = {meeting}, replica_groups={{{{0,1}}}}  ROOT r = f32[1] slice(m), slice={{[{at}:{at + 1}]}}"""
    arguments = [[[-1, 1, -1, 1], [1, 1, 1, 1]], [[1, 1, 1, 1], [1, -1, 1, 1]]]
    found = hlotool.find_nan(module(body, SUM), arguments, "result")
    assert (found.instruction, found.facts["replica"], found.element) == ("b", 1, (1,))
