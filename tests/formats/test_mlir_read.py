"""Reading StableHLO and MHLO: what each form means, where errors point, and damaged or hostile text."""

import math
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from fuzz_formats import MLIR_CASES, check_any_mlir, damaged_mlir
from paths import ROOT

import hlotool
from hlotool.formats.files import load_each
from hlotool.ir.errors import LimitError

TESTDATA = ROOT / "testdata/mlir"
CASES = sorted(TESTDATA.glob("read/*.mlir"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)


def value_of(text):
    """An array such as `f32[2] {1, 2}`, or a tuple of them."""
    arrays = [each.rstrip(", ") for each in re.split(r"(?=\b\w+\[)", text.strip("()"))[1:]]
    modules = (f"ROOT c = {shape} constant({values})" for shape, values in (each.split(" ", 1) for each in arrays))
    return [hlotool.compile(hlotool.parse(each), backend="numpy")() for each in modules]


def stated(case, key):
    text = case.read_text().replace("\n//   ", " ")
    return [array for found in re.findall(rf"^// {key}: (.*)", text, re.MULTILINE) for array in value_of(found)]


def function(body, arguments="%x: tensor<f32>"):
    return f"func.func @main({arguments}) {{\n{body}\nreturn\n}}"


@each_case
def test_a_file_gives_the_stated_result(case, golden):
    module = hlotool.load(case)
    assert hlotool.verify(module) == []
    got = hlotool.compile(module, backend="numpy")(*stated(case, "input"))
    for ours, wanted in zip(got if isinstance(got, tuple) else [got], stated(case, "result"), strict=True):
        assert (ours.dtype, ours.shape, ours.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())
    golden.check(case.with_suffix(".golden"), module.to_text())
    assert hlotool.structurally_equal(hlotool.parse(module.to_text()), module)


def test_global_ids_of_2022_are_read_run_and_written():
    module = hlotool.load(TESTDATA / "global_ids_2022.mlir")
    assert "channel_id=9, replica_groups={{0,3,5,6},{1,2,4,7}}, use_global_device_ids=true" in module.to_text()
    inputs = [[np.full(3, 2.0**device, np.float32)] for device in range(8)]
    results = hlotool.compile(module, replicas=4, partitions=2, backend="numpy").run_devices(inputs)
    assert [each[0] for each in results] == [105, 150, 150, 105, 150, 105, 105, 150]
    assert (
        "channel_handle = #mhlo.channel_handle<handle = 9, type = 0>, "
        "replica_groups = dense<[[0, 3, 5, 6], [1, 2, 4, 7]]> : tensor<2x4xi64>, use_global_device_ids}"
    ) in hlotool.to_mlir(module, "mhlo")


def test_locations_become_metadata():
    named = {each.opcode: each.common.metadata for each in hlotool.load(TESTDATA / "read/generic.mlir").instructions()}
    call, top = named["call"], named["topk"]
    assert (call.op_name, call.source_file, call.source_line) == ('jit(f)/"square"', "model.py", 7)
    assert (call.source_column, call.source_end_line, call.source_end_column) == (11, 7, 20)
    assert (top.op_name, top.source_line) == ("top", 9)


@pytest.mark.parametrize(
    ("op", "wanted"),
    [
        (
            '%0:2 = "mhlo.rng_bit_generator"(%key) {rng_algorithm = 2 : i32} '
            ": (tensor<2xui64>) -> (tensor<2xui64>, tensor<3xui32>)",
            "algorithm=rng_philox",
        ),
        (
            r'%0 = "mhlo.copy"(%key) {mhlo.sharding = "\08\03\1A\01\02\22\02\01\00"} '
            ": (tensor<2xui64>) -> tensor<2xui64>",
            "sharding={devices=[2]1,0}",
        ),
        (
            '%0 = "chlo.constant_like"(%z) {value = #complex.number<:f32 1.5, -2.0> : complex<f32>} '
            ": (tensor<complex<f32>>) -> tensor<complex<f32>>",
            "c64[] constant((1.5, -2))",
        ),
        (
            '%0 = stablehlo.not %key {a.b = "s" : i32, a.c = @m::@f, a.d = distinct[0]<1 : i32>, a.e = !a.t<1>, '
            'a.f = #a.g<"}"> : !a.t, a.h = affine_map<(d0) -> (d0)>} : tensor<2xui64>',
            "not(%key",
        ),
        ("stablehlo.optimization_barrier()", "() opt-barrier("),
    ],
    ids=["numbered algorithm", "sharding as a proto", "complex number", "other dialects' attributes", "empty barrier"],
)
def test_rare_spellings(op, wanted):
    module = hlotool.from_mlir(function(op, "%key: tensor<2xui64>, %z: tensor<complex<f32>>"))
    assert hlotool.verify(module) == []
    assert wanted in module.to_text()


def test_a_tuple_of_one_that_xla_flattened_keeps_its_alias_and_sharding():
    module = hlotool.from_mlir(
        """module attributes {mhlo.input_output_alias = [
             {alias = {parameter_index = array<i64>, parameter_number = 0}, output_index = array<i64: 0>}]} {
           func.func @main(%x: tensor<f32>) -> tensor<f32> {
             %0 = stablehlo.abs %x {mhlo.sharding = "{{replicated}}"} : tensor<f32>
             return %0 : tensor<f32> }}"""
    )
    assert hlotool.verify(module) == []
    assert module.header.input_output_alias[0].output_index == ()
    assert module.entry.root.common.sharding.kind == "replicated"


def erf_inv(y):
    low, high = -7.0, 7.0
    for _ in range(80):
        middle = (low + high) / 2
        low, high = (middle, high) if math.erf(middle) < y else (low, middle)
    return low


@pytest.mark.parametrize(("element", "dtype", "tolerance"), [("f32", np.float32, 2e-5), ("f64", np.float64, 1e-11)])
@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("erfc", {x: math.erfc(x) for x in (-3, -0.5, 0, 0.75, 1.5, 4, 8.5, math.inf, -math.inf)}),
        ("erf_inv", {y: erf_inv(y) for y in (-0.875, 0.25, 1 - 2**-10)} | {1: math.inf, 2: math.nan}),
        ("lgamma", {x: math.lgamma(x) for x in (-2.25, 0.125, 3.5, 1000)} | {0: math.inf, -3: math.inf}),
        ("digamma", {1: -np.euler_gamma, -0.25: 4 + math.pi / 2 - math.log(8) - np.euler_gamma, -2: math.nan}),
        ("bessel_i1e", {0: 0, -1: -0.2079104153497085, 10: 0.1212626813844555}),
    ],
)
def test_special_functions(name, wanted, element, dtype, tolerance):
    type = f"tensor<{len(wanted)}x{element}>"
    module = hlotool.from_mlir(
        f"func.func @main(%x: {type}) -> {type} {{ %0 = chlo.{name} %x : {type} -> {type}  return %0 : {type} }}"
    )
    got = hlotool.compile(module, backend="numpy")(np.array(list(wanted), dtype))
    np.testing.assert_allclose(got, list(wanted.values()), rtol=tolerance)


def test_each_error_points_at_its_line():
    path = TESTDATA / "errors.mlir"
    lines = enumerate(path.read_text().split("\n"), 1)
    marked = [(at, int(found[1]), found[2]) for at, line in lines if (found := re.search(r"// (\d): (.*)", line))]
    for (line, status, message), error in zip(marked, load_each(path), strict=True):
        assert isinstance(error, hlotool.HloError), message
        (found,) = error.diagnostics
        assert (found.span.line, error.status) == (line, status), found.message
        assert message in found.message


def test_the_verifier_points_into_the_mlir_file(cli, tmp_path):
    path = tmp_path / "named.anyhow"
    path.write_text(function("%0 = stablehlo.transpose %x, dims = [1, 1] : tensor<2x2xf32>", "%x: tensor<2x2xf32>"))
    result = cli("verify", path)
    assert result.exit_code == 1
    assert f"{path}:2:" in result.output
    assert "stablehlo.transpose %x" in result.output


def test_bytecode_is_refused_with_advice(cli):
    result = cli("parse", "-", input=b"ML\xefR\x0dStableHLO_v1.9.0\x00\x01\xff")
    assert result.exit_code == 3
    assert "bytecode" in result.stderr and "stablehlo-translate --deserialize" in result.stderr


def test_reading_and_writing_need_neither_numpy_nor_jax():
    script = (
        f"import sys, hlotool; hlotool.to_mlir(hlotool.load({str(CASES[0])!r}))\n"
        "print(sorted({'numpy', 'jax', 'jaxlib', 'google.protobuf'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def nested_regions(depth, innermost=""):
    opening, closing = '"stablehlo.case"(%i) ({\n', "stablehlo.return }) : (tensor<i32>) -> ()\n"
    return function(opening * depth + innermost + closing * depth, "%i: tensor<i32>")


TOO_MUCH = {
    "regions": nested_regions(5000),
    "modules": "module {" * 5000,
    "tuples": function("", "%x: " + "tuple<" * 5000),
    "lists": function("%0 = stablehlo.abs %x {a = " + "[" * 5000),
    "dictionaries": function("%0 = stablehlo.abs %x " + "{a = " * 5000),
    "arrays": function("%0 = stablehlo.abs %x {a = " + "array<i64: " * 5000),
    "locations": function("%0 = stablehlo.abs %x : tensor<f32> loc(" + '"a"(' * 5000),
    "rank": function("", f"%x: tensor<{'1x' * 5000}f32>"),
    "doubling aliases": "!t0 = tuple<>\n" + "".join(f"!t{n + 1} = tuple<!t{n}, !t{n}>\n" for n in range(60)),
    "repeated dimensions": function(
        '%0 = "mhlo.transpose"(%x) {permutation = dense<0> : tensor<99999999999xi64>} : (tensor<f32>) -> tensor<f32>'
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_text_past_a_limit_is_refused(name):
    with pytest.raises(LimitError):
        hlotool.from_mlir(TOO_MUCH[name])


def test_the_deepest_text_that_is_allowed_fits_the_stack():
    constant = f"%c = stablehlo.constant dense<{'[' * 64}1{']' * 64}> : tensor<{'1x' * 64}i8>\n"
    module = hlotool.from_mlir(nested_regions(62, constant))
    assert len(module.computations) == 63
    assert hlotool.verify(hlotool.from_mlir(hlotool.to_mlir(module))) == []


def test_long_chains_need_no_recursion():
    count = 2000
    aliases = "".join(f'#l{n + 1} = loc("n{n}"(#l{n}))\n' for n in range(count))
    calls = "".join(f"func.func private @f{n}() {{ call @f{n + 1}() : () -> ()  return }}\n" for n in range(count))
    last = f"func.func private @f{count}() {{ return }}\n"
    module = hlotool.from_mlir(aliases + calls + last + function(f"call @f0() : () -> () loc(#l{count})"))
    assert len(module.computations) == count + 2


def test_a_huge_splat_costs_nothing():
    module = hlotool.from_mlir(function("%0 = stablehlo.constant dense<1.5> : tensor<99999999999xf32>"))
    assert "f32[99999999999]{0} broadcast(" in module.to_text("long")


@each_case
def test_a_file_that_is_cut_off_is_an_error(case):
    text = case.read_text()
    first, last = re.search(r"^ *(func|module|\"builtin)", text, re.MULTILINE).end(), text.rindex("return")
    for end in random.Random(0).sample(range(first, last), 40):
        with pytest.raises(hlotool.HloError) as caught:
            hlotool.from_mlir(text[:end])
        assert caught.value.diagnostics[0].span.start <= end


@pytest.mark.parametrize("case", MLIR_CASES, ids=lambda path: path.stem)
def test_damaged_text_gives_a_module_or_an_error_with_a_place(case):
    rng = random.Random(case.name)
    assert sum(check_any_mlir(damaged_mlir(rng, case.read_text())) for _ in range(50)) < 50


def test_what_a_fusion_does_not_use_is_left_out():
    module = hlotool.from_mlir("""
    func.func @main(%x: tensor<f32>, %y: tensor<f32>, %z: tensor<f32>) -> tensor<f32> {
      %0 = "mhlo.fusion"(%x, %y, %z) ({
      ^bb0(%a: tensor<f32>, %b: tensor<f32>, %c: tensor<f32>):
        %dead = mhlo.negate %a : tensor<f32>
        %1 = mhlo.subtract %c, %b : tensor<f32>
        mhlo.return %1 : tensor<f32>
      }) : (tensor<f32>, tensor<f32>, tensor<f32>) -> tensor<f32>
      return %0 : tensor<f32>
    }""")
    assert hlotool.verify(module) == []
    assert hlotool.compile(module, backend="numpy")(*np.float32([1, 2, 7])) == 5


def test_any_string_becomes_a_name_that_text_can_hold():
    body = '%0 = stablehlo.negate %x {mhlo.frontend_attributes = {"my key" = "v"}} : tensor<f32>'
    module = hlotool.parse(hlotool.from_mlir(f"module @inf {{ {function(body)} }}").to_text())
    assert module.name == "inf_"
    assert module.entry.instructions[1].common.frontend_attributes == (("my_key", "v"),)
