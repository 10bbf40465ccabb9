"""Writing StableHLO and MHLO: the text, MLIR's own opinion of it, what it cannot carry, and the way back."""

import random

import numpy as np
import pytest
from paths import ROOT
from random_modules import failure, random_case
from random_scope import HELD_TYPES

import hlotool
from hlotool.formats.mlir.table import DIALECTS, Fate, op_name, translation
from hlotool.formats.mlir.types import element_name
from hlotool.formats.mlir.writer import _RULES
from hlotool.interp.base.values import dtype_of
from hlotool.ir.op import Trait
from hlotool.ir.ops import OPS
from hlotool.ir.types import ElementType

CASES = sorted((ROOT / "testdata/mlir/write").glob("*.hlo"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)

PLUS = "plus { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT c = f32[] add(a, b) }\n"


def with_root(root):
    return f"{PLUS}ENTRY main {{ x = f32[2] parameter(0)\nROOT y = {root} }}"


def exported(root, dialect="stablehlo"):
    return hlotool.to_mlir(hlotool.parse(with_root(root)), dialect)


def flat(value):
    return [leaf for part in value for leaf in flat(part)] if isinstance(value, tuple | list) else [value]


def mlir_reads(text):
    """MLIR's own parser, which also verifies."""
    ir = pytest.importorskip("jaxlib.mlir.ir")
    from jax.interpreters.mlir import make_ir_context

    with make_ir_context():
        return str(ir.Module.parse(text))


@each_case
@each_dialect
def test_the_text(case, dialect, golden):
    text = hlotool.to_mlir(hlotool.load(case), dialect)
    golden.check(case.with_suffix(f".{dialect}.golden"), text)
    assert hlotool.verify(hlotool.from_mlir(text)) == []


@each_case
@each_dialect
def test_mlir_accepts_the_text_and_its_own_print_means_the_same(case, dialect):
    text = hlotool.to_mlir(hlotool.load(case), dialect)
    assert hlotool.structurally_equal(hlotool.from_mlir(mlir_reads(text)), hlotool.from_mlir(text))


@pytest.mark.parametrize("case", [each for each in CASES if each.stem != "effects"], ids=lambda path: path.stem)
@each_dialect
def test_the_way_back_gives_the_same_results(case, dialect):
    module, rng = hlotool.load(case), np.random.default_rng(0)
    shapes, count = module.entry.signature.parameters, module.header.replica_count * module.header.num_partitions
    inputs = [
        [np.asarray(rng.normal(size=each.dims)).astype(dtype_of(each.element_type)) for each in shapes]
        for _ in range(count)
    ]
    back = hlotool.from_mlir(hlotool.to_mlir(module, dialect))
    got, wanted = (flat(hlotool.compile(each, backend="numpy").run_devices(inputs)) for each in (back, module))
    for pair in zip(got, wanted, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("seed", range(60))
def test_a_random_module_gives_the_same_results_after_the_way_back(seed):
    def through_mlir(text, arguments):
        back = hlotool.from_mlir(hlotool.to_mlir(hlotool.parse(text), DIALECTS[seed % 2]))
        return hlotool.compile(back, backend="numpy")(*arguments)

    assert failure(random_case(seed), through_mlir) is None


@pytest.mark.parametrize("count", [9, 150], ids=["listed", "hex"])
@pytest.mark.parametrize("type", [each for each in ElementType if each.is_array], ids=str)
def test_random_constants_come_back(type, count):
    rng, part = random.Random(count), type.component
    words = [rng.getrandbits(1 if type.is_pred else part.bits) for _ in range(count * (1 + type.is_complex))]
    digits = b"".join(word.to_bytes(part.bytes, "little") for word in words).hex()
    tensor = f"tensor<{count}x{element_name(type)}>"
    module = hlotool.from_mlir(
        f'func.func @main() -> {tensor} {{ %c = stablehlo.constant dense<"0x{digits}"> : {tensor}\n'
        f"return %c : {tensor} }}"
    )
    assert hlotool.from_mlir(hlotool.to_mlir(module)).entry.root.attrs == module.entry.root.attrs
    if type.bits >= 8 and type in HELD_TYPES:
        wanted = np.frombuffer(bytes.fromhex(digits), dtype_of(type))
        got = hlotool.compile(module, backend="numpy")()
        with np.errstate(invalid="ignore"):
            assert ((got == wanted) | ((got != got) & (wanted != wanted))).all()


@each_dialect
def test_the_attributes_of_an_all_reduce(dialect):
    plain = exported("f32[2] all-reduce(x), replica_groups={{0,2},{1}}, to_apply=plus", dialect)
    assert "<{replica_groups = dense<[[0, 2], [1, -1]]> : tensor<2x2xi64>}>" in plain
    assert "replica_groups={{0,2},{1}}" in hlotool.from_mlir(plain).to_text()
    channel = "f32[2] all-reduce(x), channel_id=7, replica_groups={{0,1}}, to_apply=plus, use_global_device_ids="
    assert f"#{dialect}.channel_handle<handle = 7, type = 0>" in exported(channel + "false", dialect)
    assert "use_global_device_ids" not in exported(channel + "false", dialect)
    assert ", use_global_device_ids}>" in exported(channel + "true", dialect)


def test_a_collective_reduce_keeps_its_reducer():
    root = "f32[2] collective-reduce(x), replica_groups={{1,0}}, to_apply=plus"
    assert hlotool.structurally_equal(hlotool.from_mlir(exported(root)), hlotool.parse(with_root(root)))


def test_a_buffer_is_a_memref():
    text = exported('b(f32[2]) custom-call(x), custom_call_target="Pin"')
    assert str(hlotool.from_mlir(text).entry.root.shape) == "b(f32[2])"
    assert "-> memref<2xf32>" in mlir_reads(text)


def test_an_old_spelling_is_upgraded_first():
    text = exported("f32[2] cross-replica-sum(x), replica_group_ids={0,1,0,1}, to_apply=plus")
    assert '"stablehlo.all_reduce"' in text and "dense<[[0, 2], [1, 3]]>" in text


def test_translation_does_not_verify():
    assert "dense<[[0, 0], [8, 9]]>" in exported("f32[2] all-reduce(x), replica_groups={{0,0},{8,9}}, to_apply=plus")
    assert "(tensor<2xf32>) -> tensor<5xf32>" in exported("f32[5] negate(x)")


def test_a_tuple_result_that_the_op_cannot_give_is_an_error():
    with pytest.raises(hlotool.HloError, match=r"declared as \(\), but this negate gives f32\[2\]"):
        exported("() negate(x)")


def test_what_is_left_out_is_said(cli):
    text = with_root("f32[2] all-reduce(x), constrain_layout=true, to_apply=plus")
    result = cli("parse", "-", "--to", "stablehlo", input=text)
    assert result.exit_code == 0
    assert result.stdout.startswith("// stablehlo cannot carry constrain_layout on all-reduce\n")
    assert "cannot carry constrain_layout" in result.stderr


@pytest.mark.parametrize(
    ("root", "reason"),
    [
        ("f32[2] frobnicate(x)", "unknown opcode frobnicate"),
        ("f32[2] negate(x), flavour=sweet", "unknown attribute flavour"),
        (
            "f32[2] gather(x, s32[2] convert(x)), offset_dims={}, collapsed_slice_dims={}, start_index_map={0}, "
            "operand_batching_dims={0}, start_indices_batching_dims={0}, index_vector_dim=1, slice_sizes={1}",
            "indexes a batching dimension",
        ),
        ("pred[2,4] bitcast-convert(x)", "a pred has 8 bits"),
        ('opaque[] custom-call(x), custom_call_target="t"', "no type like opaque"),
    ],
)
def test_what_would_change_the_meaning_is_refused(root, reason):
    with pytest.raises(hlotool.UnsupportedError, match=reason) as caught:
        exported(root)
    assert caught.value.diagnostics[0].span.line == 3


def test_an_unknown_dialect_is_wrong_usage():
    with pytest.raises(hlotool.InputError, match="stablehlo and mhlo"):
        exported("f32[2] negate(x)", "tosa")


def test_a_call_graph_that_doubles_gives_text_that_does_not():
    levels = ["c0 { ROOT x = s32[] parameter(0) }"] + [
        f"c{n + 1} {{ x = s32[] parameter(0)  ROOT y = s32[] conditional(x, x, x), "
        f"branch_computations={{c{n}, c{n}}} }}"
        for n in range(100)
    ]
    assert len(hlotool.to_mlir(hlotool.parse("\n".join(levels)))) < 100_000


def test_the_opcodes_and_attributes_without_a_translation_are_known():
    """A new opcode or attribute is carried by the table, or is added here and to docs/reference/mlir.md."""
    current = [op for op in OPS.values() if not (Trait.RETIRED | Trait.UNKNOWN) & op.traits]
    assert [op.name for op in current if op.name not in _RULES and not op_name(op, "mhlo")] == [
        "parameter",
        "dot-general",
        "scaled-dot",
    ]
    assert [op.name for op in current if op.call_fields and op.name not in _RULES] == []
    refused = {
        field.name
        for op in current
        if op_name(op, "mhlo")
        for field, fate in translation(op)
        if fate is Fate.REFUSED and not field.retired
    }
    assert " ".join(sorted(refused)) == (
        "batch_group_count block_scaling_config dim_labels feature_group_count padding_type slice_sizes "
        "sparsity_config window"
    )
