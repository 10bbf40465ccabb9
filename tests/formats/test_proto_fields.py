"""No field of a proto vanishes silently; and XLA's unoptimised snapshots."""

import json

import numpy as np
import pytest
from google.protobuf import text_format

import hlotool
from hlotool.formats.proto.files import read_snapshot
from hlotool.formats.proto.literals import write_literal
from hlotool.formats.proto.schema import message_class
from hlotool.formats.proto.shapes import write_shape
from hlotool.formats.proto.wire import new
from hlotool.text.literals import parse_literal

NEGATE = "x = f32[2] parameter(0)\ny = f32[2] negate(x)"
CONVOLVE = (
    "x = f32[1,4] parameter(0)\nw = f32[4,1] parameter(1)\ny = f32[1,1] convolution(x, w, w), dim_labels=bf_io->bf"
)
FIELD_200 = b"\xc0\x0c\x07"


def message_of(text=NEGATE):
    return message_class("HloModuleProto").FromString(hlotool.to_proto(hlotool.parse(text)))


def root_of(message):
    return message.computations[-1].instructions[-1]


def read(message):
    return hlotool.from_proto(message.SerializeToString())


@pytest.mark.parametrize("text", [False, True])
@pytest.mark.parametrize(
    ("source", "attribute"),
    [
        (NEGATE, "sharding={mesh['a'=2], [{}], unreduced=max{'a'}}"),
        (CONVOLVE, "sparsity_config={rhs={sparsity=2x4 dimension=0 stride=1 idx=2}}"),
        (CONVOLVE, "block_scaling_config={lhs={scale_idx=2 zero_idx=0 strides=1x4 steps=1x1}}"),
        (CONVOLVE, "block_scaling_config={lhs={scale_idx=2 strides=1x4 scale_subdimensions={{0},{1,2}}}}"),
        (
            "x = f32[2] parameter(0)\nr = s32[1] parameter(1)\ny = f32[2] collective-broadcast(x, r)",
            "has_dynamic_root=true",
        ),
    ],
)
def test_an_attribute_comes_back(source, attribute, text):
    module = hlotool.parse(f"{source}, {attribute}")
    assert attribute in hlotool.from_proto(hlotool.to_proto(module, text=text)).to_text()


def test_a_sparse_layout_is_read():
    message = message_of()
    layout = root_of(message).shape.layout
    layout.MergeFrom(new("Layout", dim_level_types=["DIM_COMPRESSED"], dim_unique=[False]))
    layout.physical_shape.CopyFrom(write_shape(hlotool.Shape(read(message).entry.root.shape.element_type)))
    assert "{0:D(C+)P(f32[])}" in read(message).to_text()


@pytest.mark.parametrize(
    "place",
    [lambda m: m, root_of, lambda m: root_of(m).shape.layout, lambda m: m.computations[0]],
    ids=["module", "instruction", "layout", "computation"],
)
def test_a_newer_field_is_reported_wherever_it_is(place):
    message = message_of()
    place(message).MergeFromString(FIELD_200)
    module = read(message)
    assert [each.rule for each in hlotool.verify(module)] == ["unknown-attribute"]
    if place(message).DESCRIPTOR.name != "HloComputationProto":
        back = message_class("HloModuleProto").FromString(hlotool.to_proto(module))
        assert place(back).SerializeToString().endswith(FIELD_200)


def test_a_field_of_another_opcode_is_reported_and_one_of_metadata_is_not():
    message = message_of()
    root_of(message).metadata.MergeFromString(FIELD_200)
    assert hlotool.verify(read(message)) == []
    root_of(message).sparsity_config.lhs.block_size = 4
    assert [each.rule for each in hlotool.verify(read(message))] == ["unknown-attribute"]


def test_in_text_format_a_harmless_field_does_not_hide_another():
    text = hlotool.to_proto(hlotool.parse(NEGATE), text=True).decode() + 'profile_info { a { b: "}" } }\npjrt_id: 3\n'
    assert hlotool.from_proto(text).entry.root.opcode == "negate"
    with pytest.raises(hlotool.HloError, match="novelty"):
        hlotool.from_proto("name: 'm' is_dynamic: true\n" + text.replace("layout {", "layout { novelty: 1"))


@pytest.mark.parametrize(
    ("order", "wanted"), [("PARTIAL", [0, 0, 0, 1]), ("TOTAL", [1, 1, 0, 1]), ("WEAK", [0, 1, 1, 1])]
)
def test_the_order_of_a_comparison(order, wanted):
    text = "x = f32[4] parameter(0)\ny = f32[4] parameter(1)\nz = pred[4] compare(x, y), direction=LT"
    message = message_of(text)
    root_of(message).comparison_order = order.encode() + b"ORDER"
    for module in (hlotool.parse(f"{text}, order={order}"), read(message)):
        less = hlotool.compile(module, backend="numpy")([-0.0, np.inf, 1, 1], [0.0, np.nan, -np.nan, 2])
        assert less.tolist() == wanted


def container(message, blobs):
    for inputs, own in zip(message.partitions, blobs, strict=True):
        inputs.arguments_descriptors.extend(new("LiteralDescriptor", argument_size_bytes=len(each)) for each in own)
    data = message.SerializeToString()
    return bytes([len(data) & 0x7F | 0x80, len(data) >> 7]) + data + b"".join(map(b"".join, blobs))


def blob(shape, data):
    described = write_shape(hlotool.parse(f"x = {shape} parameter(0)").entry.root.shape).SerializeToString()
    return len(described).to_bytes(8, "little") + described + data


def test_an_unoptimised_snapshot_gives_its_arguments():
    message = new("HloUnoptimizedSnapshot", hlo_module=message_of(), partitions=[{}])
    blobs = [blob("s16[2,2]{0,1}", np.int16([1, 2, 3, 4]).tobytes()), blob("(pred[3], s4[3])", b"\x05\xf1\x07")]
    matrix, pair = read_snapshot(container(message, [blobs])).arguments
    assert [matrix.values, *(each.values for each in pair.elements)] == [(1, 3, 2, 4), (1, 0, 1), (1, -1, 7)]


@pytest.mark.parametrize("form", ["container", "binary", "text"])
@pytest.mark.parametrize("sharded", [False, True])
def test_an_unoptimised_snapshot_is_replayed(cli, tmp_path, form, sharded):
    text = NEGATE.replace("(0)", "(0), sharding={devices=[2]1,0}") if sharded else NEGATE
    shards = [[2], [1]] if sharded else [[1, 2]]
    message = new("HloUnoptimizedSnapshot", hlo_module=message_of(text), partitions=[{}] * len(shards))
    if form != "container":
        for inputs, each in zip(message.partitions, shards, strict=True):
            inputs.arguments.append(write_literal(parse_literal(f"f32[{len(each)}] {{{str(each)[1:-1]}}}")))
        data = text_format.MessageToBytes(message) if form == "text" else message.SerializeToString()
    else:
        data = container(message, [[blob(f"f32[{len(each)}]", np.float32(each).tobytes())] for each in shards])
    (tmp_path / "snapshot").write_bytes(data)
    assert "[-1.0, -2.0]" in json.dumps(json.loads(cli("run", tmp_path / "snapshot", "--format", "json").stdout))
