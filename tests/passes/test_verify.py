"""The verifier. In testdata/verify/ each finding stands beside its line, as `// error[rule]: part of the message`."""

import re

import pytest
from paths import ROOT

import hlotool
from hlotool.cli.verify import checked_modules
from hlotool.passes.verify import verified
from hlotool.passes.verify.catalog import LINT_RULES, catalog

CASES = sorted((ROOT / "testdata/verify").glob("*.hlo"))
MARK = re.compile(r"// (error|warning|strict)\[([a-z0-9-]+)\](?:: (.*))?$")


def marks(case):
    lines = enumerate(case.read_text().splitlines(), 1)
    return [(number, *found.groups("")) for number, line in lines if (found := MARK.search(line))]


def entry(*lines, header=""):
    return hlotool.parse(f"HloModule m{header}\nENTRY main {{\n" + "\n".join(lines) + "\n}\n")


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_finds_what_is_marked_and_nothing_else(case, strict):
    outcomes = checked_modules(str(case), lambda module: hlotool.verify(module, strict=strict))
    found = [each for outcome in outcomes for each in outcome]
    wanted = [mark for mark in marks(case) if strict or mark[1] != "strict"]
    assert [(each.span.line, each.severity, each.rule) for each in found] == [
        (line, severity.replace("strict", "error"), rule) for line, severity, rule, _ in wanted
    ]
    for each, (*_, phrase) in zip(found, wanted, strict=True):
        assert phrase in each.message


def test_every_rule_has_a_failing_example():
    about_files = {"input", "limit", "not-hlo", "unsupported"}
    not_in_text = {"use-before-definition"}  # see test_rewriter.py
    assert set(catalog()) - about_files - not_in_text - LINT_RULES == {
        rule for case in CASES for _, _, rule, _ in marks(case)
    }


def test_counts_override_the_header():
    lines = "x = f32[2] parameter(0)", "y = f32[4] all-gather(x), replica_groups={{0,1},{2,3}}, dimensions={0}"
    module = entry(*lines, header=", replica_count=2")
    assert [each.rule for each in hlotool.verify(module)] == ["group-count"]
    assert hlotool.verify(module, replicas=4) == []


def test_a_count_of_one_is_unknown_in_a_header_and_known_when_given():
    module = entry("x = f32[2] parameter(0)", "y = f32[2] collective-permute(x), source_target_pairs={{0,1}}")
    assert hlotool.verify(module) == []
    assert [each.message for each in hlotool.verify(module, replicas=1)] == ["target replica 1 must be < 1"]
    with pytest.raises(hlotool.InputError, match="must be positive"):
        hlotool.verify(module, partitions=0)


def test_groups_are_spelled_out_as_devices():
    gather = "y = f32[2] all-gather(x), channel_id=1, replica_groups={{0},{1}}, dimensions={0}"
    (found,) = hlotool.verify(entry("x = f32[2] parameter(0)", gather), replicas=2, partitions=2)
    assert found.notes[0].message.endswith("as (replica,partition): {(0,0),(0,1)} {(1,0),(1,1)}")


def test_the_python_line_is_shown():
    wrong = 'y = f32[3] negate(x), metadata={source_file="net.py" source_line=7}'
    (found,) = hlotool.verify(entry("x = f32[2] parameter(0)", wrong))
    assert found.notes[-1].message == "%y comes from net.py:7"
    framed = (ROOT / "testdata/text/values.hlo").read_text().replace("[2,2]<=[4]", "[4]<=[4]")
    (found,) = hlotool.verify(hlotool.parse(framed))
    assert found.notes[-1].message == "%x comes from model.py:12"


def test_a_name_from_a_newer_xla_is_reported_a_few_times_only():
    lines = [f"y{n} = f32[2] negate(x), novelty={n}" for n in range(100)]
    module = entry("x = f32[2] parameter(0)", *lines)
    found = hlotool.verify(module)
    assert [each.span.line for each in found] == [4, 5, 6]
    assert found[-1].notes[0].message == "the same holds for 97 more instructions"
    assert hlotool.verify(module, ignore=["unknown-attribute"]) == []
    with pytest.raises(hlotool.UnsupportedError):
        verified(module)


def test_ignoring_a_shape_error_raises_no_other():
    module = entry("x = f32[2] parameter(0)", "y = f32[4] all-gather(x), dimensions={5}")
    assert hlotool.verify(module, replicas=2, ignore=["all-gather-shape"]) == []


@pytest.mark.parametrize(
    ("agreed_over", "guarded", "warns"),
    [
        (["{{0,1},{2,3}}"], "{}", True),
        (["{{0,1},{2,3}}"], "{{0,2},{1,3}}", True),
        (["{{0,1},{2,3}}"], "{{0,1},{2,3}}", False),
        (["{{0,1},{2,3}}", "{{0,2},{1,3}}"], "{}", False),
        (["{}"], "{}", False),
    ],
)
def test_a_branch_is_safe_only_where_the_members_of_each_group_agree(agreed_over, guarded, warns):
    sums = [
        f"v{at + 1} = u32[] all-reduce(v{at}), replica_groups={each}, to_apply=plus"
        for at, each in enumerate(agreed_over)
    ]
    module = hlotool.parse(f"""HloModule m, replica_count=4
        plus {{ a = u32[] parameter(0)  b = u32[] parameter(1)  ROOT s = add(a, b) }}
        meet {{ p = u32[] parameter(0)  ROOT r = u32[] all-reduce(p), replica_groups={guarded}, to_apply=plus }}
        skip {{ ROOT q = u32[] parameter(0) }}
        ENTRY e {{ v0 = u32[] replica-id()  {"  ".join(sums)}  two = u32[] constant(2)
          low = pred[] compare(v{len(sums)}, two), direction=LT
          ROOT c = u32[] conditional(low, two, two), true_computation=meet, false_computation=skip }}""")
    assert [each.rule for each in hlotool.verify(module)] == ["divergent-collective"] * warns
    if warns:
        with pytest.raises(hlotool.HloError, match="deadlock"):
            hlotool.dry_run(module)
    else:
        assert hlotool.dry_run(module).to_json()["verdict"] == "no deadlock"
