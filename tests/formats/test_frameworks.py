"""What jax 0.12.1, PyTorch-XLA 2.9 and TensorFlow 2.21 wrote for small programs of ours, in testdata/frameworks."""

import gzip
import json
import lzma
import math
import shutil

import numpy as np
import pytest
from paths import TESTDATA
from pods import both_engines, failure, module

import hlotool

FRAMEWORKS = TESTDATA / "frameworks"
EXPORT = FRAMEWORKS / "torch_export"
X = np.arange(16, dtype=np.float32).reshape(4, 4)
TILES = X.reshape(2, 2, 2, 2).swapaxes(1, 2)  # by the mesh axes b and a
ROW_SUMS = TILES.sum((1, 2, 3))


def after_async_collectives(b, a):
    """psum, all_gather, psum_scatter, all_to_all and ppermute along `a`, each summed."""
    return 2 * ROW_SUMS[b] + TILES[b, :, :, a].sum() + TILES[b, :, a].sum() + TILES[b, 1 - a].sum()


REGIONS = {
    "unreduced_in": X @ X,
    "unreduced_out": X[:, :2] + X[:, 2:],
    "async_collectives": [[after_async_collectives(b, a) for a in range(2)] for b in range(2)],
    "nested": (X + np.repeat([0, 1], 2)[:, None]) * 2,
    "no_inputs": [0, 1],
    "two_results": X[:2] + X[2:],
}


@both_engines
@pytest.mark.parametrize("suffix", ["hlo", "mlir"])
@pytest.mark.parametrize("name", REGIONS)
def test_the_manual_regions_of_a_newer_jax(name, suffix, backend):
    program = hlotool.load(FRAMEWORKS / f"jax_0.12/{name}.{suffix}")
    assert hlotool.verify(program) == [] and hlotool.stats(program).summary.flops is not None
    result = hlotool.compile(program, backend=backend)(*[X] * len(program.entry.parameters))
    np.testing.assert_array_equal(result, REGIONS[name])


def test_devices_that_should_hold_the_same_tile_and_do_not_are_named():
    text = (TESTDATA / "devices/shard_map.hlo").read_text()
    unsummed = hlotool.parse(text.replace("{{0,1},{2,3},{4,5},{6,7}}", "{{0},{1},{2},{3},{4},{5},{6},{7}}"))
    arguments = hlotool.make_arguments(unsummed, "iota")
    status, rule, message = failure(hlotool.compile(unsummed, backend="numpy"), *arguments)
    assert (status, rule) == (1, "replicas-differ") and "partitions 0 and 1 should hold the same part" in message


def model(x):
    weight = {path.name: np.load(path) for path in (EXPORT / "data").iterdir()}
    hidden = np.maximum(x @ weight["up.weight"].T + weight["up.bias"], 0)
    return (hidden @ weight["down.weight"].T + weight["down.bias"]) * weight["scale"] + 1.5


@pytest.mark.parametrize("archive", [False, True])
def test_an_export_runs_with_its_weights(cli, tmp_path, archive):
    x, path = np.float32([[1, -2, 3], [0.5, 0, -1]]), tmp_path / ("x.npz" if archive else "x.npy")
    (np.savez if archive else np.save)(path, x)
    done = cli("run", EXPORT, "--input", path, "--format", "json")
    np.testing.assert_allclose(json.loads(done.stdout)["devices"][0]["outputs"][0]["values"], model(x), rtol=1e-5)
    export = hlotool.load(EXPORT)
    np.testing.assert_allclose(hlotool.compile(export)(*hlotool.make_arguments(export, inputs=[path])), model(x), 1e-5)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"name": "scale"', '"name": "../scale"', "is no weight, constant or argument of the export"),
        ('"name": "scale"', '"name": "gone"', "cannot read the weight"),
        ('"input_locations": [', '"input_locations": [], "other": [', "lists 0 inputs"),
        ("{", "", "cannot read the input_locations"),
    ],
)
def test_a_damaged_export_is_named(cli, tmp_path, old, new, message):
    meta = shutil.copytree(EXPORT, tmp_path / "export") / "functions/forward.meta"
    meta.write_text(meta.read_text().replace(old, new))
    done = cli("run", tmp_path / "export")
    assert done.exit_code == 2 and message in done.stderr


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_pretty_locations_are_read_with_their_call_stacks(tmp_path, line_end):
    text = (FRAMEWORKS / "torch_pretty.mlir").read_text()
    (tmp_path / "log").write_text(f"## BEGIN_GRAPH\n{text}\n## END_GRAPH\n\n" * 2, newline=line_end)
    for program in (hlotool.from_mlir(text), hlotool.load(tmp_path / "log", 1)):
        product = next(inst for inst in program.instructions() if inst.opcode == "dot")
        stack = program.python_stack(product)
        assert product.common.metadata.op_name == "aten__addmm" and hlotool.verify(program) == []
        assert stack[0].file.endswith("linear.py") and stack[3] == ("/project/block.py", 8, "forward")


def test_a_log_that_is_not_in_hlo_gets_one_message(cli):
    done = cli("list", FRAMEWORKS / "torch_default.log")
    assert done.exit_code == 1 and done.stderr.count("error") == 1 and "XLA_SAVE_TENSORS_FMT=hlo" in done.stderr
    assert cli("verify", FRAMEWORKS / "torch_hlo.log").stdout == "1 module: ok\n"


@both_engines
def test_tensorflow_s_dynamic_sizes(backend):
    run = hlotool.compile(hlotool.load(FRAMEWORKS / "tensorflow_positives.hlo"), backend=backend)
    assert [run(x)[0] for x in ([3, -1, 0.5, 2], [-1, -1, -2, -4])] == [8.5, -1]


@both_engines
def test_markers_quantisation_and_the_gamma_functions(backend):
    kind = "backend_config={scale=[0.5,0.25],zero_point=[1,0],quantization_dimension=0,storage_min=-8,storage_max=7}"
    program = module(f"""
        x = f32[2,2] parameter(0)
        marked = f32[2,2] custom-call(x), custom_call_target="xla_mark_tensor"
        stored = s8[2,2] custom-call(marked), custom_call_target="mhlo.uniform_quantize", {kind}
        back = f32[2,2] custom-call(stored), custom_call_target="mhlo.uniform_dequantize", {kind}
        log_gamma = f32[2,2] custom-call(x), custom_call_target="cpu_lgamma_ffi"
        digamma = f32[2,2] custom-call(x), custom_call_target="cu_digamma_ffi"
        sink = () custom-call(x), custom_call_target="dce_sink", custom_call_has_side_effect=true
        ROOT all = tuple(stored, back, log_gamma, digamma)""")
    x = np.float32([[1, 9], [0.375, -2.5]])
    stored, back, log_gamma, digamma = hlotool.compile(program, backend=backend)(x)
    assert (stored.tolist(), back.tolist()) == ([[3, 7], [2, -8]], [[1, 3], [0.5, -2]])
    np.testing.assert_allclose(log_gamma, np.vectorize(math.lgamma)(x), rtol=1e-6)
    assert digamma[0, 0] == np.float32(-np.euler_gamma)


@pytest.mark.parametrize(("suffix", "library"), [("gz", gzip), ("xz", lzma)])
def test_a_packed_dump_reads_as_the_plain_one(cli, tmp_path, suffix, library):
    text = "HloModule m\nENTRY main {{\n  ROOT rows = s32[3] constant({})\n}}\n"
    stem = tmp_path / "module_0001.m.before_optimizations"
    proto = hlotool.to_proto(hlotool.parse(text.format("{1, 2, 3}")))
    stem.with_name(f"{stem.name}.hlo.pb.{suffix}").write_bytes(library.compress(proto))
    stem.with_name(f"{stem.name}.txt.{suffix}").write_bytes(library.compress(text.format("{...}").encode()))
    (stage,) = hlotool.Dump(tmp_path).stages
    assert stage.name == ("module_0001.m", "before_optimizations") and len(stage.files) == 2
    assert hlotool.compile(stage.contents().module)().tolist() == [1, 2, 3]
    (tmp_path / "cut").write_bytes(library.compress(proto)[:-9])
    assert "cannot unpack" in cli("parse", tmp_path / "cut").stderr


def test_the_mlir_of_single_kernels_is_no_stage(tmp_path):
    shutil.copy(FRAMEWORKS / "tensorflow_step.hlo", tmp_path / "module_0002.step.before_optimizations.txt")
    kernel = "module {\n  xtile.entry_func @f() {\n    %0 = stablehlo.add %a, %b : tensor<f32>\n  }\n}\n"
    (tmp_path / "module_0002.step.add_kernel_module-pre-optimization.mlir").write_text(kernel)
    assert [stage.name.stage for stage in hlotool.Dump(tmp_path).stages] == ["before_optimizations"]


def test_shardings_that_only_the_proto_holds_cut_a_global_input(cli, tmp_path):
    text = "HloModule m, is_scheduled=true, num_partitions=2\nENTRY main {{\n ROOT x = f32[1] parameter(0){}\n}}"
    program = hlotool.parse(text.format(""))
    halves = hlotool.parse(text.format(", sharding={devices=[2]1,0}")).entry.root.common.sharding
    (tmp_path / "m.txt").write_text(program.to_text())
    program.header = program.header.replace(parameter_shardings=(halves,), output_sharding=halves)
    (tmp_path / "m.hlo.pb").write_bytes(hlotool.to_proto(program))
    for name in ("m.txt", "m.hlo.pb"):
        done = cli("run", tmp_path / name, "--input", "f32[2] {5, 7}", "--format", "json")
        assert [each["outputs"][0]["values"] for each in json.loads(done.stdout)["devices"]] == [[7], [5]]


def test_two_spellings_of_one_thing_are_equal():
    def program(config, order):
        return module(f"x = f32[] parameter(0)\nROOT y = pred[] compare(x, x), direction=LT, {order}, {config}")

    first = program('backend_config={"a":1,"b":{"c":[],"d":"2"}}', "type=TOTALORDER")
    same = program('backend_config={"b": {"d": "2", "c": []}, "a": 1}', "order=TOTAL")
    other = program('backend_config={"a":1,"b":{"c":[],"d":"3"}}', "type=TOTALORDER")
    assert hlotool.structurally_equal(first, same) and not hlotool.diff(first, same).findings
    assert not hlotool.structurally_equal(first, other) and hlotool.diff(first, other).findings


def test_an_element_written_with_a_hash_is_one_instruction():
    program = module("t = (f32[], f32[]) parameter(0)\na = f32[] add(t#0, t#0)\nROOT b = f32[] multiply(a, t#0)")
    assert sum(inst.opcode == "get-tuple-element" for inst in program.instructions()) == 1
    assert "add(t#0, t#0)" in program.to_text()


@pytest.mark.parametrize("written", ["D(D,C+~)", "D(C,S)P((s32[4]{0}, f32[4]{0}))"])
def test_writing_a_module_keeps_its_sparse_layouts(written):
    program = module(f"x = f32[2,2]{{1,0:{written}}} parameter(0)\nROOT y = f32[2,2] negate(x)")
    for result in (hlotool.from_proto(hlotool.to_proto(program)), hlotool.fuse(program), hlotool.extract(program, "y")):
        assert result.entry.parameters[0].shape.layout == program.entry.parameters[0].shape.layout
    assert written not in hlotool.upgrade(program).to_text()


def test_an_alias_on_a_tpu_is_judged_by_its_padded_size():
    def errors(tile):
        lines = f"x = f32[100]{{0:T({tile})}} parameter(0)\nz = f32[] constant(0)\n"
        lines += f"ROOT y = f32[120]{{0:T({tile})}} pad(x, z), padding=0_20"
        return [each.rule for each in hlotool.verify(module(lines, header=", input_output_alias={ {}: (0, {}) }"))]

    assert errors(128) == [] and errors(8) != []


def replicated_result(body):
    """Runs a region of two devices, each of which gets one row of `x` as %row, and must give the same two numbers."""
    manual = "sharding={manual}"
    return module(
        f"""x = f32[2,2] parameter(0)
        cut = f32[2,2] custom-call(x), custom_call_target="Sharding", sharding={{devices=[2,1]<=[2]}}
        row = f32[1,2] custom-call(cut), custom_call_target="SPMDFullToShardShape", {manual}
        {body}
        held = f32[1,2] custom-call(own), custom_call_target="Sharding", {manual}
        ROOT y = f32[1,2] custom-call(held), custom_call_target="SPMDShardToFullShape", sharding={{replicated}}""",
        header=", num_partitions=2",
    )


def test_copies_may_differ_by_rounding_and_no_mask_hides_more():
    plain = hlotool.compile(replicated_result("own = f32[1,2] copy(row)"), backend="numpy")
    assert failure(plain, [[0, -1e9], [1, -1e9]])[1] == "replicas-differ"
    assert failure(plain, [[1, 2], [1.01, 2]])[1] == "replicas-differ"
    assert plain([[1, 2], [1.000001, 2]]).tolist() == [[1, 2]]
    narrow = replicated_result("short = bf16[1,2] convert(row)\nown = f32[1,2] convert(short)")
    assert hlotool.compile(narrow, backend="numpy")([[1, 2], [1.01, 2]]).tolist() == [[1, 2]]
    one = "one = f32[1,2] constant({{1, 1}})\nown = f32[1,2] subtract(row, one)"
    assert hlotool.compile(replicated_result(one), backend="numpy")([[1, 1], [1.0000001, 1]]).tolist() == [[0, 0]]


def test_an_element_that_nothing_uses_is_no_difference():
    lines = "t = (f32[], f32[]) parameter(0)\n{}\nROOT a = f32[] negate(t#0)"
    text, proto = module(lines.format("")), module(lines.format("unused = f32[] get-tuple-element(t), index=1"))
    assert hlotool.structurally_equal(text, proto) and not hlotool.diff(text, proto).findings


@pytest.mark.parametrize("given", [["x.npy"], ["unused.npy", "x.npy", "unused.npy"], ["all.npz"]], ids=" ".join)
def test_an_export_s_unused_arguments_may_be_given_or_not(tmp_path, given):
    meta = shutil.copytree(EXPORT, tmp_path / "export") / "functions/forward.meta"
    description, x = json.loads(meta.read_text()), np.ones((2, 3), np.float32)
    description["input_locations"][-1]["position"] = 1
    description["unused_inputs"] = [[{"type_": "input_arg", "position": at, "name": ""}, {}] for at in (0, 2)]
    meta.write_text(json.dumps(description))
    np.save(tmp_path / "x.npy", x), np.save(tmp_path / "unused.npy", -x), np.savez(tmp_path / "all.npz", -x, x, -x)
    export = hlotool.load(tmp_path / "export")
    arguments = hlotool.make_arguments(export, inputs=[tmp_path / each for each in given])
    np.testing.assert_allclose(hlotool.compile(export)(*arguments), model(x), 1e-5)


def test_an_export_s_weights_are_not_written_over_and_may_be_missing(cli, tmp_path):
    export = shutil.copytree(EXPORT, tmp_path / "export")
    assert "would replace" in cli("run", export, "-o", export / "data/scale").stderr
    assert "no instruction makes a NaN" in cli("run", export, "--find-nan").stderr
    shutil.rmtree(export / "data")
    assert "18.5, 18.5" in cli("run", export, "--fill", "ones").stdout


def test_the_only_copy_of_large_constants_is_not_written_over(cli, tmp_path):
    text, proto = tmp_path / "m.txt", tmp_path / "m.hlo.pb"
    text.write_text("ENTRY main { ROOT rows = s32[3] constant({...}) }")
    proto.write_bytes(whole := hlotool.to_proto(hlotool.parse(text.read_text().replace("...", "1, 2, 3"))))
    for command in (["parse", text, "--to", "proto"], ["run", text], ["extract", text, "rows"]):
        assert cli(*command, "-o", proto).exit_code == 2 and proto.read_bytes() == whole
    assert cli("parse", proto, "-o", tmp_path / "out.hlo.xz").exit_code == 0
    assert b"{1, 2, 3}" in lzma.decompress((tmp_path / "out.hlo.xz").read_bytes())


def test_a_pending_graph_of_pytorch_xla_is_saved_with_its_inputs(tmp_path):
    torch, torch_xla = pytest.importorskip("torch"), pytest.importorskip("torch_xla")
    layer, x = torch.nn.Linear(3, 2).to(torch_xla.device()), torch.randn(4, 3).bfloat16().to(torch_xla.device())
    results = {"loss": layer(x.float()).square().mean() * 3, "signs": [x > 0]}
    hlotool.torch.save(tmp_path, results)
    module = hlotool.load(tmp_path / "module.hlo")
    arguments = hlotool.make_arguments(module, inputs=[str(tmp_path / "inputs.npz")])
    expected = [results["loss"].detach().cpu().numpy(), results["signs"][0].cpu().numpy()]
    assert hlotool.compare(module, expected, arguments).agrees
