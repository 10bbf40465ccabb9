"""What `run`, `stats`, `list` and `extract` do, from Python: the reports are what the commands print."""

import json

import numpy as np
import pytest
from paths import TESTDATA
from pods import failure

import hlotool

DRAIN, SHARES = TESTDATA / "debug/drain.hlo", TESTDATA / "debug/shares.hlo"
LEVELS = np.float32([9, 2.5, 7])


def printed(cli, *arguments):
    return json.loads(cli(*arguments, "--format", "json").stdout)


def test_made_arguments_are_those_of_the_command(cli):
    module = hlotool.load(TESTDATA / "devices/sum.hlo")
    arguments = [hlotool.make_arguments(module, seed=3, device=device) for device in range(2)]
    results = hlotool.compile(module, replicas=2).run_devices(arguments)
    devices = printed(cli, "run", TESTDATA / "devices/sum.hlo", "--replicas", 2, "--seed", 3)["devices"]
    assert results[0].tolist() == devices[0]["outputs"][0]["values"]
    assert hlotool.make_arguments(module, "iota")[0].tolist() == [0, 1]
    assert hlotool.make_arguments(module, inputs=["{4, 5}"])[0].tolist() == [4, 5]


def test_find_nan(cli):
    module = hlotool.load(DRAIN)
    found = hlotool.find_nan(module, [LEVELS])
    assert (found.instruction, found.element, found.python_line) == ("roots", (1,), "tank.py:5")
    assert found.to_json() == printed(cli, "run", DRAIN, "--find-nan", "--input", "{9, 2.5, 7}")["found"]
    assert hlotool.find_nan(module, [[9, 8, 7]]) is None


def test_compare_with_a_module_a_backend_and_known_results(cli, tmp_path):
    (tmp_path / "wrong.hlo").write_text(DRAIN.read_text().replace("sqrt(new)", "cbrt(new)"))
    right, wrong, levels = hlotool.load(DRAIN), hlotool.load(tmp_path / "wrong.hlo"), [LEVELS + 5]
    report = hlotool.compare(right, wrong, levels)
    assert (report.agrees, report.divergence.instruction) == (False, "roots")
    assert report.to_json() == printed(
        cli, "run", DRAIN, "--against", tmp_path / "wrong.hlo", "--input", "{14, 7.5, 12}"
    )
    assert hlotool.compare(right, "numba").agrees
    known = hlotool.compile(right)(*levels)
    assert [hlotool.compare(each, known, levels).agrees for each in (right, wrong)] == [True, False]


def test_several_devices_take_one_list_or_one_each():
    module = hlotool.load(TESTDATA / "devices/sum.hlo")
    x, y = np.float32([1, 2]), np.float32([10, 20])
    assert hlotool.compare(module, 2 * x, [x], replicas=2).agrees
    assert hlotool.compare(module, x + y, [[x], [y]], replicas=2).agrees


def test_values_and_a_reproducer():
    module = hlotool.load(DRAIN)
    assert [int(each) for each in hlotool.inspect_run(module, [LEVELS], ["next"]).values("next")] == [1, 2, 3, 4, 5]
    part = hlotool.reproduce(module, "roots", [LEVELS], height=0)
    assert part.arguments[0][0].tolist() == [6, -0.5, 4]
    assert hlotool.find_nan(part.module, part.arguments[0]).instruction == "roots"


def test_the_backend_and_the_profile(monkeypatch, tmp_path):
    monkeypatch.setenv("HLOTOOL_CACHE_DIR", str(tmp_path))
    executable, tiers = hlotool.compile(hlotool.load(DRAIN)), []
    for _ in range(2):
        executable(LEVELS)
        tiers.append(executable.backend)
    assert tiers == ["numpy", "numba"]
    first, second = executable.profile(LEVELS), executable.profile(LEVELS)
    assert sum(each["calls"] for each in first.kernels) == sum(each["calls"] for each in second.kernels) > 0
    assert json.loads(json.dumps(second.to_json())).keys() == {"compile", "kernels", "measured"}


def test_stats_and_listings(cli):
    report = hlotool.stats(hlotool.load(DRAIN))
    assert report.to_json() == printed(cli, "stats", DRAIN)
    assert report.totals.flops == 5 * (3 + 3 + 3 + 1) + 6
    assert report.peak.instruction.name == "kernel"  # in the body of the loop
    assert hlotool.list_dump(DRAIN.parent).to_json() == printed(cli, "list", DRAIN.parent)


@pytest.mark.parametrize(
    "call",
    [
        lambda module: hlotool.make_arguments(module, "noise"),
        lambda module: hlotool.find_nan(module, what="zero"),
        lambda module: hlotool.find_nan(module, LEVELS),
        lambda module: hlotool.find_nan(module, [LEVELS, LEVELS]),
        lambda module: hlotool.compare(module, "auto"),
        lambda module: hlotool.compare(module, hlotool.load(SHARES)),
    ],
)
def test_a_mistake_is_an_input_error_that_names_no_flag(call):
    status, _, message = failure(call, hlotool.load(DRAIN))
    assert status == 2 and "--" not in message


def test_the_command_line_adds_its_own_flags(cli):
    assert "try --replicas 3" in cli("run", TESTDATA / "devices/crossed.hlo", "--replicas", 2).stderr
