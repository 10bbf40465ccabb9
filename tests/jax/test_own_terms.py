"""The answers about one sharded step, from its dump and its profile, are right and in the author's terms."""

import os
import subprocess
import sys

import pytest

import hlotool
from hlotool.ir.errors import InputError

PROGRAM = """import jax, jax.numpy as jnp, numpy as np, hlotool
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
mesh = Mesh(np.array(jax.devices()), ("data",))
def loss(params, x):
    with jax.named_scope("first"):
        x = jnp.tanh(x @ params["first"])
    with jax.named_scope("second"):
        return (x @ params["second"]).sum()
def step(params, table_state, x):
    return jax.tree.map(jnp.subtract, params, jax.grad(loss)(params, x)), table_state * 0.5
def placed(dims, *spec):
    return jax.device_put(np.ones(dims, "f4"), NamedSharding(mesh, P(*spec)))
params, state = {"first": placed((16, 32)), "second": placed((32, 48))}, placed((4096, 2048), "data")
step = jax.jit(step)
step(params, state, placed((4, 16), "data"))
x = placed((8, 16), "data")
jax.block_until_ready(step(params, state, x))
with jax.profiler.trace("profile"):
    jax.block_until_ready(step(params, state, x))
hlotool.jax.save("saved", step, params, state, x)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    (folder / "job.py").write_text(PROGRAM)
    flags = {"XLA_FLAGS": "--xla_dump_to=dump --xla_force_host_platform_device_count=2", "JAX_PLATFORMS": "cpu"}
    subprocess.run([sys.executable, "job.py"], cwd=folder, env=os.environ | flags, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("source", ["dump", "saved/module.hlo"])
def test_a_missing_donation_is_told_once_with_one_device_s_share(job, source):
    found = [each for each in hlotool.lint(job / source) if each.rule == "missing-donation"]
    assert [each.bytes for each in found] == [4096 * 2048 * 4 // 2]


def test_a_function_that_was_compiled_twice_is_two_modules(job):
    with pytest.raises(InputError, match=r"2 modules named jit_step; pick one of module_\d+.jit_step, module_\d+.jit"):
        hlotool.stats(job / "dump", pick="jit_step")


def test_a_combined_all_reduce_counts_for_each_layer_by_its_bytes(job):
    report = hlotool.stats(job / "profile")
    (combined,) = (each for each in report.measured.kernels if each.is_collective)
    assert {place.scope: share for place, share in combined.figures.shares} == {("first",): 0.25, ("second",): 0.75}
    for scope, share in ((("first",), 0.25), (("second",), 0.75)):
        own = sum(
            each.seconds for each in report.measured.kernels if each.origin.scope == scope and each is not combined
        )
        assert report.measured.scopes[scope].seconds == pytest.approx(own + share * combined.seconds)


def test_a_diff_of_profiles_splits_it_as_stats_does(job):
    measured = hlotool.measure(job / "profile")
    rows = {each.name_after: each.after for each in hlotool.slowdown(measured, measured).scopes}
    assert rows == pytest.approx({name: measured.per_step(sum(each)) for name, each in measured.scopes.items() if name})


def test_the_overview_splits_it_as_stats_does(job):
    page = hlotool.view(job / "dump").to_json()
    overview = page["modules"][page["stages"][page["first"]]["module"]]["overview"]
    tree = overview["groupings"][0]["boxes"]
    boxes = {tree[number]["label"]: tree[number]["sizes"][0] for number in tree[0]["children"]}
    rows = {each.name: each.seconds for each in hlotool.stats(job / "dump").by("scope")}
    assert [boxes[name] for name in ("first", "second")] == pytest.approx([rows["first"], rows["second"]])


def test_xla_s_peak_on_the_cpu_has_the_temporaries(tmp_path):
    text = "ENTRY e { x = f32[512,512] parameter(0)\n"
    text += " y = dot(x, x), lhs_contracting_dims={1}, rhs_contracting_dims={0}\n"
    text += " ROOT z = dot(y, x), lhs_contracting_dims={1}, rhs_contracting_dims={0} }"
    assert hlotool.dump(hlotool.parse(text), tmp_path, target="cpu").peak_bytes == pytest.approx(3 << 20, rel=0.01)


def test_the_export_keeps_whole_python_stacks(job):
    module = hlotool.load(job / "saved/module.hlo")
    back = hlotool.from_mlir(hlotool.to_mlir(module))
    stacks = [
        [each.python_stack(inst) for inst in each.instructions() if inst.opcode == "dot"] for each in (module, back)
    ]
    assert stacks[0] == stacks[1] and min(map(len, stacks[0])) > 1
