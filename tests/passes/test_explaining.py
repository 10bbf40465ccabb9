"""`stats` in the terms of a program's author."""

import itertools
import json
import random

import pytest
from planted_waste import ADD, DOT, Job, at, named

import hlotool


def entry(body, header="", callees=""):
    return hlotool.parse(f"HloModule m, is_scheduled=true{header}\n{callees}ENTRY main {{\n{body}\n}}")


@pytest.mark.parametrize("seed", range(25))
def test_groups_are_named_by_their_mesh_axes(seed):
    rng = random.Random(seed)
    sizes = {name: rng.randint(2, 3) for name in ("data", "fsdp", "tp")}
    places = list(itertools.product(*map(range, sizes.values())))
    ids = rng.sample(range(len(places)), len(places))
    chosen = [name for name in sizes if rng.random() < 0.5] or ["tp"]
    groups = {}
    for device, place in zip(ids, places, strict=True):
        fixed = tuple(index for name, index in zip(sizes, place, strict=True) if name not in chosen)
        groups.setdefault(fixed, []).append(device)
    listed = str(list(groups.values())).replace("[", "{").replace("]", "}")
    axes = ",".join(f"'{name}'={size}" for name, size in sizes.items())
    body = f"""x = f32[8] parameter(0), sharding={{mesh[{axes}], device_ids=({",".join(map(str, ids))}), [{{}}]}}
ROOT y = f32[8] all-reduce(x), channel_id=1, use_global_device_ids=true, replica_groups={listed}, to_apply=add"""
    (found,) = hlotool.stats(entry(body, f", num_partitions={len(ids)}", ADD)).to_json()["collective_traffic"]
    assert (found["axes"], found["reason"]) == (chosen, "partial sums reduced")


def layered(job, layers=3):
    """Each layer gathers its weight and multiplies; the last result is gathered, and its edge sent to a neighbour."""
    before = [f"h0 = {job.whole} parameter(0), {job.sharding(job.axis, None)}, {named('x')}"]
    after = [f"h0 = {job.part} parameter(0), {named('x')}"]
    for n in range(layers):
        name, place = named(f"params.layers_{n}.kernel"), at(job.line, f"layers_{n}/dot_general")
        before += [f"w{n} = {job.whole} parameter({n + 1}), {job.sharding(job.axis, None)}, {name}"]
        before += [f"h{n + 1} = {job.whole} dot(h{n}, w{n}), {DOT}, {place}"]
        after += [f"w{n} = {job.part} parameter({n + 1}), {name}"]
        after += [f"g{n} = {job.whole} all-gather(w{n}), dimensions={{0}}, {job.over_axis}, {place}"]
        after += [f"h{n + 1} = {job.part} dot(h{n}, g{n}), {DOT}, {place}"]
    pairs = ",".join(f"{{{each},{each + 2}}}" for each in range(2 * job.count - 2))
    after += [
        f"edge = f32[1,{job.size}] slice(h{layers}), slice={{[0:1], [0:{job.size}]}}",
        f"halo = f32[1,{job.size}] collective-permute(edge), channel_id=2, source_target_pairs={{{pairs}}}",
        f"ROOT all = {job.whole} all-gather(h{layers}), dimensions={{0}}, {job.over_axis}, {at(job.line, 'out')}",
    ]
    job.write("\n".join(before), "\n".join(after))


@pytest.mark.parametrize("seed", range(4))
def test_each_collective_has_its_reason_and_its_shardings(seed, tmp_path):
    job = Job(tmp_path, seed)
    layered(job)
    found = {each["instruction"]: each for each in hlotool.stats(tmp_path).to_json()["collective_traffic"]}
    assert {tuple(each["axes"]) for each in found.values()} == {(job.axis,)}
    told = {
        name: [each["arrays"][0][key] for key in ("reason", "argument", "from", "to")] for name, each in found.items()
    }
    assert told["g1"] == ["weight gathered", "params.layers_1.kernel", [[job.axis], []], [[], []]]
    assert told["all"] == ["activation resharded", None, [[job.axis], []], [[], []]]
    assert told["halo"][0] == "halo exchanged"


def test_the_overview_folds_layers_and_speaks_of_arguments(cli, tmp_path):
    job = Job(tmp_path, 0)
    layered(job, layers=12)
    (tmp_path / "module_0002.jit_add.before_optimizations.txt").write_text(
        "HloModule add\nENTRY e {\nc = f32[] constant(1)\n}"
    )
    text = cli("stats", tmp_path).stdout
    assert len(text.splitlines()) <= 40 and "gpu_after_optimizations" in text
    assert text.count("weight gathered") == 1 and "layers_* x12" in text
    assert f"{job.whole} cut over {job.axis}" in text and "<=" not in text
    assert cli("stats", tmp_path, "--module", "jit_step").stdout == text
    assert cli("stats", tmp_path / "module_0001.jit_step.gpu_after_optimizations.txt").stdout == text
    assert "not yet partitioned" in cli("stats", tmp_path, "--module", "jit_step.before_optimizations").stdout


@pytest.mark.parametrize("by", ["line", "scope", "phase", "axis"])
def test_groups_add_up_to_the_totals(cli, by, tmp_path):
    layered(Job(tmp_path, 0))
    found = json.loads(cli("stats", tmp_path, "--by", by, "--format", "json").stdout)
    assert sum(each["collective_bytes"] for each in found["groups"]) == found["totals"]["collective_bytes_out"]
    seconds = found["roofline"]["collectives_seconds" if by == "axis" else "seconds"]
    assert sum(each["seconds"] for each in found["groups"]) == pytest.approx(seconds)
    assert sum(each["flops"] for each in found["groups"]) == (0 if by == "axis" else found["flops"])
    assert f"by {by}" in cli("stats", tmp_path, "--by", by).stdout


@pytest.mark.parametrize(("size", "config"), [(64, ""), (2048, ""), (16384, ""), (16384, '{"is_sync":true}')])
def test_a_collective_is_hidden_by_the_kernels_before_its_done(size, config):
    body = f"""x = f32[4000000] parameter(0)\nw = f32[{size},{size}] parameter(1)
s = f32[4000000] all-reduce-start(x), replica_groups={{{{0,1}}}}, to_apply=add,
  backend_config={json.dumps(config)}
p = f32[{size},{size}] negate(w)
d = f32[4000000] all-reduce-done(s)
ROOT t = (f32[4000000], f32[{size},{size}]) tuple(d, p)"""
    found = hlotool.stats(entry(body, callees=ADD)).to_json()
    link, kernel = 1e-6 + 16e6 / 450e9, 1e-6 + 8 * size**2 / 3.35232e12
    assert found["roofline"]["seconds"] == pytest.approx(link + kernel if config else max(link, kernel))
    assert found["collective_traffic"][0]["hidden"] == pytest.approx(0 if config else min(kernel / link, 1))


@pytest.mark.parametrize(
    ("element", "attribute", "rate"),
    [
        ("f32", "", 495e12),
        ("f32", ", operand_precision={high,high}", 495e12),
        ("f32", ", operand_precision={highest,highest}", 66.9e12),
        ("f32", ", algorithm=dot_bf16_bf16_f32_x6", 989e12 / 6),
        ("bf16", ", operand_precision={highest,highest}", 989e12),
        ("f64", "", 67e12),
        ("c64", "", 495e12 / 4),
        ("s32", "", 66.9e12),
    ],
)
def test_a_product_is_timed_by_its_precision(element, attribute, rate):
    shape = f"{element}[8192,8192]"
    report = hlotool.stats(entry(f"x = {shape} parameter(0)\nROOT y = {shape} dot(x, x), {DOT}{attribute}"))
    assert report.roofline.seconds == pytest.approx(2 * 8192**3 / rate, rel=0.01)


def test_f64_arithmetic_takes_twice_as_long():
    def seconds(element):
        reducer = ADD.replace("f32", element)
        body = f"""x = {element}[100000] parameter(0)\nz = {element}[] constant(0)
ROOT y = {element}[50001] reduce-window(x, z), window={{size=50000}}, to_apply=add"""
        return hlotool.stats(entry(body, callees=reducer)).roofline.seconds - 1e-6

    assert seconds("f64") == pytest.approx(2 * seconds("f32"))


def test_a_pallas_kernel_has_its_name_and_its_declared_cost(cli):
    config = {"custom_call_config": {"cost_estimate": {"flops": "4096", "bytes_accessed": 99, "transcendentals": 4}}}
    module = entry(f"""x = f32[8] parameter(0)
y = f32[8] custom-call(x), custom_call_target="tpu_custom_call", backend_config={json.dumps(config)},
  {at(3, "flash/pallas_call")}
ROOT z = f32[8] custom-call(y), custom_call_target="__gpu$xla.gpu.triton",
  backend_config={json.dumps('{name = "norm"}')}""")
    found = hlotool.stats(module).to_json()
    assert [(each["name"], each["flops"]) for each in found["pallas_kernels"]] == [("flash", 4096), ("norm", None)]
    assert (found["totals"]["flops"], found["totals"]["bytes"]) == (4100, 99 + 64)
    assert "flash" in cli("stats", "-", input=module.to_text()).stdout


def test_padding_is_named_where_it_makes_the_peak(cli):
    def said(columns):
        module = entry(f"x = f32[1024,{columns}] parameter(0)\nROOT y = f32[1024,{columns}]{{1,0:T(8,128)}} copy(x)")
        return cli("stats", "-", input=module.to_text()).stdout

    assert "504.0 KiB of that is padding" in said(2) and "T(8,128)" in said(2)
    assert "pad" not in said(128)


def test_a_constraint_is_placed_outside_its_helper():
    module = hlotool.parse("""HloModule m
FileNames
1 "model.py"
FunctionNames
1 "block"
2 "constrain"
FileLocations
1 {file_name_id=1 function_name_id=1 line=30}
2 {file_name_id=1 function_name_id=1 line=31}
3 {file_name_id=1 function_name_id=2 line=5}
StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=1}
3 {file_location_id=3 parent_frame_id=3}
ENTRY main {
 x = f32[8] parameter(0)
 y = f32[8] sine(x), metadata={op_name="jit(f)/sin" stack_frame_id=1}
 ROOT c = f32[8] custom-call(y), custom_call_target="Sharding",
   metadata={op_name="jit(f)/sharding_constraint" stack_frame_id=3}
}""")
    assert hlotool.origin(module, module.entry.root).user_line == "model.py:31"


def test_an_array_of_a_closure_is_named_by_the_line_that_uses_it():
    module = hlotool.parse("""HloModule m
ENTRY e { c = f32[64] parameter(0), metadata={op_name="Arg_0.19"}
  x = f32[64] parameter(1), metadata={op_name="x"}
  ROOT y = add(c, x), metadata={op_name="add" source_file="/src/model.py" source_line=19} }""")
    names = [each.name for each in hlotool.stats(module).program.arguments.values()]
    assert names == ["%c (captured, for model.py:19)", "x"]
