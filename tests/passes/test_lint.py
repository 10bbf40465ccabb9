import json

import planted_waste as planted
import pytest
from paths import TESTDATA
from planted_waste import DOT, RULE_OF, Job, at, named

import hlotool
from hlotool.passes.verify.catalog import LINT_RULES


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("maker", RULE_OF, ids=lambda maker: maker.__name__)
def test_a_planted_fault_is_found_and_its_twin_is_clean(maker, seed, tmp_path):
    mentions = maker(Job(tmp_path / "sick", seed), True)
    (found,) = hlotool.lint(tmp_path / "sick", enable=["nondeterministic"])
    assert (found.rule, found.severity) == (RULE_OF[maker], "warning")
    assert [each for each in mentions if each not in found.message] == []
    assert hlotool.lint(tmp_path / "sick", enable=["nondeterministic"], ignore=[found.rule]) == []
    maker(Job(tmp_path / "healthy", seed), False)
    assert hlotool.lint(tmp_path / "healthy", enable=["nondeterministic"]) == []


def test_every_rule_is_planted():
    assert LINT_RULES - set(RULE_OF.values()) == {"max-memory", "max-collective-bytes", "new-collective"}


def entry(body, header=""):
    return hlotool.parse(f"HloModule m, is_scheduled=true{header}\nENTRY main {{\n{body}\n}}")


def test_small_faults_are_left_out_and_like_ones_are_one_finding():
    def constants(count):
        lines = [f"c{n} = f32[512,512] constant({{...}}), {at(n + 1)}" for n in range(count)]
        names, shapes = ", ".join(f"c{n}" for n in range(count)), ", ".join(["f32[512,512]"] * count)
        return entry("\n".join([*lines, f"ROOT t = ({shapes}) tuple({names})"]))

    assert hlotool.lint(constants(2)) == []
    (found,) = hlotool.lint(constants(20))
    assert found.bytes == 20 << 20 and "19 more" in found.message


def test_a_fault_that_is_small_at_each_line_counts_as_a_whole():
    shape = "f32[65536,2]{1,0:T(8,128)}"
    lines = [f"y{n} = {shape} sine(x), {at(n + 1)}" for n in range(40)]
    root = f"ROOT t = ({', '.join([shape] * 40)}) tuple({', '.join(f'y{n}' for n in range(40))})"
    (found,) = hlotool.lint(entry("\n".join(["x = f32[65536,2] parameter(0)", *lines, root])))
    assert found.rule == "padding" and "39 more" in found.message


def test_the_costliest_finding_comes_first():
    found = hlotool.lint(
        entry(f"""w = f32[8192,8192] parameter(0), {named("params")}
c = f32[8192,512] constant({{...}})
p = f32[8192,512] dot(w, c), {DOT}
n = f32[8192,8192] add(w, w)
ROOT t = (f32[8192,512], f32[8192,8192]) tuple(p, n)""")
    )
    assert [(each.rule, each.bytes) for each in found] == [
        ("missing-donation", 256 << 20),
        ("large-constant", 16 << 20),
    ]


@pytest.mark.parametrize(
    "result",
    [
        "tanh(x)",  # a function of an input
        "add(x, p)",  # a residual layer
        f"dot(x, w), {DOT}",  # as a gradient is: of the weight's shape, but no new value of it
    ],
)
def test_a_result_that_only_has_an_arguments_shape_needs_no_donation(result):
    shape = "f32[4096,4096]"
    body = f"""x = {shape} parameter(0), {named("x")}\nw = {shape} parameter(1), {named("params.kernel")}
p = {shape} dot(x, w), {DOT}\nROOT y = {shape} {result}"""
    assert hlotool.lint(entry(body)) == []


def test_a_term_of_a_sum_needs_no_donation():
    terms = [f"{name} = f32[4096,4096] parameter({number}), {named(name)}" for number, name in enumerate("ab")]
    assert hlotool.lint(entry("\n".join([*terms, "ROOT y = f32[4096,4096] add(a, b)"]))) == []


def test_an_optimisers_state_may_go_through_any_function():
    shape = "f32[4096,4096]"
    body = f"""w = {shape} parameter(0), {named("params.w")}\ns = {shape} parameter(1), {named("sums.w")}
a = {shape} abs(s)\nn = {shape} subtract(w, a)\nROOT t = ({shape}, {shape}) tuple(n, a)"""
    assert sorted(each.message.partition(",")[0] for each in hlotool.lint(entry(body))) == ["params.w", "sums.w"]


def torch_log(sizes):
    def graph(size):
        place = (
            'metadata={op_type="xla__device_data" op_name="xla__device_data" source_file="/p/train.py" source_line=8}'
        )
        return f"""[ScheduleSyncTensorsGraph]
TensorsGraphInfo:
  sync (/venv/site-packages/torch_xla/torch_xla.py:87)
  main (/p/train.py:18)

## BEGIN_GRAPH
HloModule IrToHlo.5

ENTRY %IrToHlo.5 (p0.1: f32[{size}]) -> f32[{size}] {{
  %p0.1 = f32[{size}] parameter(0), {place}
  ROOT %tanh.2 = f32[{size}] tanh(%p0.1)
}}

## END_GRAPH

"""

    return "".join(map(graph, sizes))


def test_a_log_of_pytorch_is_recompiled_only_where_its_graphs_differ(tmp_path):
    log = tmp_path / "graphs.log"
    log.write_text(torch_log([7, 7, 7]))
    assert hlotool.lint(log) == []
    log.write_text(torch_log([7, 9, 7, 12]))
    (found,) = hlotool.lint(log)
    assert found.user_line == "/p/train.py:8"
    assert "train.py:18 was compiled 3 times" in found.message and "f32[7], then f32[9], then f32[12]" in found.message
    assert hlotool.lint(TESTDATA / "frameworks/torch_hlo.log") == []


def test_a_python_number_that_changes_is_named(tmp_path):
    job = Job(tmp_path, 0)
    for number, rate in enumerate((0.5, 0.25)):
        body = f"""x = f32[] parameter(0)\nc = f32[] constant({rate})
m = f32[] multiply(x, c), {at(4)}\nROOT s = f32[] sine(m), {at(5)}"""
        job.write(body, body, number=number, is_sharded=False)
    (found,) = hlotool.lint(tmp_path)
    assert "0.5 -> 0.25" in found.message and found.user_line == "model.py:4"


def constrained(folder, is_gathered, line=20):
    job = Job(folder, 1)
    spec = job.sharding(None if is_gathered else job.axis, None)
    before = f""" x = {job.whole} parameter(0), {job.sharding(job.axis, None)}
 y = {job.whole} sine(x), {at(line, "sin")}
 c = {job.whole} custom-call(y), custom_call_target="Sharding", {spec}, {at(line + 1, "sharding_constraint")}
 ROOT z = f32[1,1] slice(c), slice={{[0:1], [0:1]}}"""
    gather = f"{job.whole} all-gather(y), dimensions={{0}}, {job.over_axis}" if is_gathered else f"{job.part} copy(y)"
    after = f""" x = {job.part} parameter(0)\n y = {job.part} sine(x), {at(line, "sin")}
 c = {gather}, {at(line, "sin")}\n ROOT z = f32[1,1] slice(c), slice={{[0:1], [0:1]}}"""
    job.write(before, after)
    return job


def test_a_baseline_fails_a_new_collective_at_its_constraint(cli, tmp_path):
    good, bad, moved = tmp_path / "good", tmp_path / "bad", tmp_path / "moved"
    constrained(good, False)
    job = constrained(bad, True)
    constrained(moved, True, line=70)
    result = cli("lint", bad, "--baseline", good, "--format", "json", "--ignore", "large-replicated")
    (found,) = json.loads(result.stdout)["diagnostics"]
    assert (result.exit_code, found["rule"], found["user_line"]) == (1, "new-collective", "model.py:21")
    assert found["bytes"] == 4 * job.size**2 and f"over {job.axis}" in found["message"]
    assert cli("lint", good, "--baseline", bad).exit_code == 0
    assert cli("lint", moved, "--baseline", bad).exit_code == 0


def test_a_baseline_excuses_only_its_own_findings(cli, tmp_path):
    for name, seed, is_sick in (("sick", 0, True), ("moved", 1, True), ("healthy", 0, False)):
        planted.large_constant(Job(tmp_path / name, seed), is_sick)
    assert cli("lint", tmp_path / "moved", "--baseline", tmp_path / "sick").exit_code == 0
    assert cli("lint", tmp_path / "sick", "--baseline", tmp_path / "healthy").exit_code == 1
    assert cli("lint", tmp_path / "sick", "--baseline", tmp_path / "none").exit_code == 2


def test_budgets_are_exact(cli, tmp_path):
    job = constrained(tmp_path, True)
    peak, moved = hlotool.stats(tmp_path).peak.bytes, 4 * job.size**2
    for option, size in (("--max-memory", peak), ("--max-collective-bytes", moved)):
        assert cli("lint", tmp_path, option, size).exit_code == 0
        result = cli("lint", tmp_path, option, size - 1)
        assert result.exit_code == 1 and f"[{option[2:]}]" in result.stderr
    sizes = ("1GiB", "1.5 GB", "1MiB", "much")
    assert [cli("lint", tmp_path, "--max-memory", size).exit_code for size in sizes] == [0, 0, 1, 2]


def test_formats_point_at_the_python_line(cli, tmp_path):
    job = Job(tmp_path, 0)
    planted.large_constant(job, True)
    assert (cli("lint", tmp_path).exit_code, cli("lint", tmp_path, "--strict").exit_code) == (0, 1)
    assert cli("lint", tmp_path, "--format", "github").stdout.startswith(f"::warning file=model.py,line={job.line},")
    (run,) = json.loads(cli("lint", tmp_path, "--format", "sarif").stdout)["runs"]
    place = run["results"][0]["locations"][0]["physicalLocation"]
    assert place == {"artifactLocation": {"uri": "model.py"}, "region": {"startLine": job.line}}
    assert [each["id"] for each in run["tool"]["driver"]["rules"]] == ["large-constant"]


def test_a_damaged_module_does_not_hide_the_others(tmp_path):
    planted.large_constant(Job(tmp_path, 0), True)
    (tmp_path / "module_0002.jit_other.before_optimizations.txt").write_text("HloModule m\nENTRY e {\n x = f32[ \n}")
    assert [each.rule for each in hlotool.lint(tmp_path)] == ["syntax", "large-constant"]


def test_bad_input_is_an_error_with_its_place(cli, tmp_path):
    wrong = cli("lint", "-", input="HloModule m\nENTRY e {\n x = f32[4] parameter(0)\n ROOT y = f32[5] negate(x)\n}")
    assert wrong.exit_code == 1 and "<stdin>:4:" in wrong.stderr and "[result-shape]" in wrong.stderr
    assert cli("lint", "-", input="HloModule m\nENTRY {").exit_code == 1
    assert cli("lint", tmp_path).exit_code == cli("lint").exit_code == 2
    assert "did you mean `padding`" in cli("lint", tmp_path, "--ignore", "pading").stderr
    assert "tiles" in cli("lint", "--explain", "padding").stdout
    with pytest.raises(hlotool.InputError, match="no rule"):
        hlotool.lint(tmp_path, enable=["fast"])
