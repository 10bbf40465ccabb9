"""The spellings of 2017 to 2025. Each file of testdata/upgrade/ has today's form beside it."""

import numpy as np
import pytest
from jaxlib import _hlo
from paths import ROOT

import hlotool

FOLDER = ROOT / "testdata/upgrade"
each_case = pytest.mark.parametrize("case", sorted(FOLDER.glob("*.hlo")), ids=lambda path: path.stem)


def evaluated(module, *arguments):
    return hlotool.compile(module, backend="numpy")(*arguments)


@each_case
def test_old_text_comes_back_as_written(case):
    module = hlotool.load(case)
    hlotool.upgrade(module)
    assert module.to_text() == case.read_text()


@each_case
def test_upgrade_gives_what_xla_reads(case, golden):
    text = hlotool.upgrade(hlotool.load(case)).to_text()
    golden.check(case.with_suffix(".golden"), text)
    _hlo.hlo_module_from_text(text)
    assert hlotool.verify(hlotool.parse(text)) == []
    assert hlotool.upgrade(hlotool.parse(text)).to_text() == text


@pytest.mark.parametrize("name", ["renamed", "dropped", "tokens", "collectives"])
def test_what_only_the_parser_of_today_rejects_verifies_as_it_is(name):
    assert hlotool.verify(hlotool.load(FOLDER / f"{name}.hlo")) == []


def test_what_the_verifier_of_today_rejects_is_an_error_that_names_the_cure():
    found = hlotool.verify(hlotool.load(FOLDER / "unverifiable.hlo"))
    assert len(found) == 4
    assert all("an upgrade" in each.message and each.remedies == (("upgrade", True),) for each in found)


def test_upgrade_says_what_it_dropped(cli):
    result = cli("parse", FOLDER / "dropped.hlo", "--upgrade")
    dropped = [line.split("dropped ")[1].split(",")[0] for line in result.stderr.splitlines() if "warning:" in line]
    assert sorted(dropped) == [
        "async_group_id", "async_group_id", "barrier", "operation_queue_id", "outer_dimension_partitions",
        "preserve_layout", "the sparse layout", "trace", "wait_on_operation_queues",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "line",
    [
        'y = f32[2] host-compute(f32[2] x), channel_name="c", cost_estimate_ns=5',
        "y = f32[2,2] dot(f32[2,4] a, f32[8,2] b, u16[2,1] meta), lhs_contracting_dims={1}, rhs_contracting_dims={0}, "
        "sparsity=L.1@2:4",
    ],
)
def test_a_form_without_a_successor_is_read_but_not_upgraded(line, cli):
    assert cli("parse", "-", input=line).stdout == line
    result = cli("parse", "-", "--upgrade", input=line)
    assert result.exit_code == 3
    assert "nothing to upgrade it to" in result.stderr


def test_flat_groups_label_each_replica():
    program = hlotool.compile(hlotool.load(FOLDER / "collectives.hlo"), replicas=4, backend="numpy")
    results = program.run_devices([[np.float32([10**replica])] for replica in range(4)])
    assert [result[0][0] for result in results] == [1001, 110, 110, 1001]
    assert [result[1][0] for result in results] == [1111] * 4


def test_rewrites_keep_the_meaning():
    keys, column = np.float32([3, -4, 1]), np.float32([[1], [2]])
    stretched, (sorted_keys, moved), chosen, (smallest, _), (_, where) = evaluated(
        hlotool.load(FOLDER / "rewritten.hlo"), keys, column, np.False_
    )
    assert stretched.tolist() == [[1, 1, 1], [2, 2, 2]]
    assert (sorted_keys.tolist(), moved.tolist()) == ([-4, 1, 3], [1, 2, 0])
    assert (chosen[0].tolist(), chosen[1][0].tolist()) == ([-3, 4, -1], [3, -4, 1])
    assert (smallest.tolist(), where.tolist()) == ([-4, 1], [1, 0])
    added, product, *_ = evaluated(hlotool.upgrade(hlotool.load(FOLDER / "unverifiable.hlo")), keys, column)
    assert (added.tolist(), product.tolist()) == ([[4, -3, 2], [5, -2, 3]], [26, 26])


def test_a_shuffle_keeps_its_mode():
    assert "mode=rotate" in hlotool.upgrade(hlotool.load(ROOT / "testdata/text/newest.hlo")).to_text()
