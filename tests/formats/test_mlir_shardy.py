"""Exports of Shardy's programs are in the `sdy` dialect, and XLA partitions them to the right results."""

import subprocess
import sys

import pytest
from paths import ROOT

import hlotool

NAMED = ROOT / "testdata" / "frameworks" / "jax_0.12"
PROGRAMS = [
    *(NAMED / f"{name}.hlo" for name in ("nested", "no_inputs", "two_results", "unreduced_out")),
    *(NAMED / f"{name}.mlir" for name in ("nested", "no_inputs", "two_results")),  # these become frontend attributes
]


@pytest.mark.parametrize("path", PROGRAMS, ids=lambda path: path.name)
def test_nothing_is_left_for_gspmd_and_a_second_export_is_the_same(path):
    text = hlotool.to_mlir(hlotool.load(path))
    assert "sdy.mesh" in text and "sdy.manual_computation" in text
    assert "mhlo.sharding" not in text and "custom_call" not in text
    again = hlotool.to_mlir(hlotool.from_mlir(text))
    assert [again.count(word) for word in ("sdy.sharding", "sdy.return")] == [
        text.count(word) for word in ("sdy.sharding", "sdy.return")
    ]


def test_xla_partitions_each_export_to_the_right_results():
    pytest.importorskip("jax")
    script = ROOT / "tests" / "support" / "xla_partitioned.py"
    done = subprocess.run([sys.executable, script, *PROGRAMS], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_open_dimensions_sub_axes_and_the_order_of_devices_are_kept():
    sharding = "{mesh['x'=4], device_ids=(3,2,1,0), [{'x':(1)2, ?}, {}]}"
    module = hlotool.parse(
        f"HloModule m, num_partitions=4\nENTRY e {{\nx = f32[8,8] parameter(0), sharding={sharding}\n"
        "ROOT y = f32[8,8] negate(x)\n}"
    )
    text = hlotool.to_mlir(module)
    assert 'sdy.mesh @mesh = <["x"=4], device_ids=[3, 2, 1, 0]>' in text
    assert '#sdy.sharding<@mesh, [{"x":(1)2, ?}, {}]>' in text


def test_a_region_without_its_shardings_is_an_error_that_names_it():
    text = (NAMED / "no_inputs.hlo").read_text().replace("sharding={mesh['a'=2,'b'=2], [{'a'}]}, ", "")
    with pytest.raises(hlotool.HloError, match=r"%shard_map\.3 is a manual region"):
        hlotool.to_mlir(hlotool.parse(text))
