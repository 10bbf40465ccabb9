"""All that the installed jaxlib can write is known, or is listed here as refused. A new JAX fails these first."""

import mmap
import re
from pathlib import Path

import jax
import jaxlib
import pytest
from google.protobuf import descriptor_pb2
from google.protobuf.internal.decoder import _DecodeVarint
from jax._src.export import _export
from jax._src.lib import xla_client
from jaxlib import _hlo, cpu_sparse, gpu_linalg, gpu_prng, gpu_solver, gpu_sparse, lapack
from jaxlib.mlir.dialects import chlo, mhlo, sdy, stablehlo
from library_calls import known_targets

from hlotool.formats.mlir import read_symbolic, reader, table
from hlotool.formats.proto import schema
from hlotool.ir.ops import OPS
from hlotool.passes.analysis import manual

SPELLED_OTHERWISE = {
    "clz": "count-leading-zeros",
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential-minus-one",
    "log1p": "log-plus-one",
    "optimization-barrier": "opt-barrier",
    "population-count": "popcnt",
    "sin": "sine",
    "top-k": "topk",
}
# Only a compiler's own passes make these, and Shardy's collectives have no meaning before partitioning.
REFUSED_OPS = """
    chlo._asin_acos_kernel mhlo.minimum_broadcast_shapes mhlo.trace
    sdy.all_gather sdy.all_reduce sdy.all_slice sdy.all_to_all sdy.collective_permute sdy.reduce_scatter
    sdy.replicated_to_unreduced sdy.sharded_to_unreduced
"""
# Their meaning is in code that is no HLO.
REFUSED_TARGETS = "__gpu$xla.gpu.triton mosaic_gpu_v2 tf.call_tf_function tpu_custom_call"
# Of the sparse arrays that XLA once had.
REFUSED_FIELDS = "LiteralProto.sparse_indices"


def test_every_opcode_is_known():
    words = (re.sub(r"(?<!^)(?=[A-Z])", "-", name[1:]).lower() for name in _hlo.HloOpcode.__members__)
    assert {SPELLED_OTHERWISE.get(word, word) for word in words} - OPS.keys() == set()


@pytest.mark.parametrize("dialect", [stablehlo, chlo, mhlo, sdy], ids=["stablehlo", "chlo", "mhlo", "sdy"])
def test_every_op_of_a_dialect_is_known_or_refused(dialect):
    names = {getattr(each, "OPERATION_NAME", None) for each in vars(dialect).values()} - {None}
    known = {*reader._RULES, *table.OPS_BY_NAME, "return", "mesh"}
    unknown = {name for name in names if name.partition(".")[2].replace("-", "_") not in known}
    assert len(names) > 10 and unknown - set(REFUSED_OPS.split()) == set()


def test_every_call_target_is_known_or_refused():
    """Those for GPUs are registered only if a plugin for them is installed; JAX names the stable ones without."""
    jax.numpy.linalg.qr(jax.numpy.eye(2))
    families = cpu_sparse, gpu_linalg, gpu_prng, gpu_solver, gpu_sparse, lapack
    registered = {name for family in families for each in family.registrations().values() for name, *_ in each}
    registered |= {*xla_client.custom_call_targets("cpu"), *_export._CUSTOM_CALL_TARGETS_GUARANTEED_STABLE}
    known = {*known_targets(), *manual.SPLITS, *manual.JOINS, *read_symbolic._CUSTOM_CALLS}
    assert len(registered) > 50 and registered - known - set(REFUSED_TARGETS.split()) == set()


def xla_s_messages():
    """By name, from the descriptors that protobuf's compiler left in jaxlib's library."""
    library = max(Path(jaxlib.__file__).parent.glob("*jax_common*"), key=lambda path: path.stat().st_size)
    found = {}
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for name in (b"xla/service/hlo.proto", b"xla/xla_data.proto"):
            start = end = data.find(b"\n" + bytes([len(name)]) + name + b"\x12")
            while data[end] & 7 == 2 and data[end] >> 3:  # every field of a file's descriptor has a length
                length, end = _DecodeVarint(data, end + 1)
                end += length
            descriptor = descriptor_pb2.FileDescriptorProto.FromString(data[start:end])
            pending = [(".xla", descriptor.message_type, descriptor.enum_type)]
            while pending:
                scope, messages, enums = pending.pop()
                found |= {f"{scope}.{each.name}": each for each in (*messages, *enums)}
                pending += [(f"{scope}.{each.name}", each.nested_type, each.enum_type) for each in messages]
    return found


def test_every_field_and_enum_value_of_a_module_s_proto_is_known_or_passed_over():
    theirs, unknown, seen = xla_s_messages(), set(), set()
    pending = [(".xla.HloModuleProto", schema.message_class("HloModuleProto").DESCRIPTOR)]
    while pending:
        name, ours = pending.pop()
        if name in seen or name not in theirs or ours.name in schema.PROVENANCE:
            continue
        seen.add(name)
        for field in theirs[name].field:
            own = ours.fields_by_number.get(field.number)
            if own is None and field.number not in schema.passed_over(ours.name).values():
                unknown.add(f"{ours.name}.{field.name}")
            elif own and own.message_type:
                pending.append((field.type_name, own.message_type))
            elif own and own.enum_type and field.type_name in theirs:
                values = theirs[field.type_name].value
                unknown |= {each.name for each in values if each.number not in own.enum_type.values_by_number}
    assert len(seen) > 25 and unknown - set(REFUSED_FIELDS.split()) == set()
