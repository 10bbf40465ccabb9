"""Metadata, stack-frame tables and origins as protos."""

from collections.abc import Iterator, Sequence
from typing import Any

from hlotool.formats.proto.schema import Message
from hlotool.formats.proto.wire import decoded, encoded, new, payload_text, read_record, write_record
from hlotool.ir.shape import Shape
from hlotool.ir.values import FileLocation, Metadata, Origin, OriginArray, ShapeIndex, StackFrame, StackFrames

_TEXTS = ("op_type", "op_name", "source_file", "deduplicated_name", "scheduling_name")
_NUMBERS = ("source_line", "source_end_line", "source_column", "source_end_column", "stack_frame_id")


def read_metadata(message: Message, payloads: Sequence[bytes]) -> Metadata:
    parts: dict[str, Any] = {}
    for field, value in message.ListFields():
        if field.name in _TEXTS:
            parts[field.name] = decoded(value)
        elif field.name in _NUMBERS:
            parts[field.name] = value
        else:
            parts[field.name] = tuple(value) if field.name == "profile_type" else payload_text(value, payloads)
    return Metadata(**parts)


def write_metadata(metadata: Metadata) -> Message:
    return new(
        "OpMetadata",
        **{name: encoded(getattr(metadata, name)) for name in _TEXTS},
        **{name: getattr(metadata, name) for name in _NUMBERS},
        profile_type=metadata.profile_type,
        metadata_payload={"value": encoded(metadata.metadata_payload)} if metadata.metadata_payload else None,
    )


def read_stack_frames(message: Message) -> StackFrames:
    return StackFrames(
        tuple(map(decoded, message.file_names)),
        tuple(map(decoded, message.function_names)),
        tuple(read_record(FileLocation, each, FileLocation.field_names) for each in message.file_locations),
        tuple(StackFrame(each.file_location_id, each.parent_frame_id + 1) for each in message.stack_frames),
    )


def write_stack_frames(tables: StackFrames) -> Message:
    return new(
        "StackFrameIndex",
        file_names=list(map(encoded, tables.file_names)),
        function_names=list(map(encoded, tables.function_names)),
        file_locations=[write_record("FileLocation", each, FileLocation.field_names) for each in tables.locations],
        stack_frames=[
            {"file_location_id": each.file_location_id, "parent_frame_id": max(each.parent_frame_id - 1, 0)}
            for each in tables.frames
        ],
    )


def read_origin_array(message: Message) -> OriginArray:
    return OriginArray(decoded(message.instruction_name), tuple(message.shape_index))


def write_origin_array(array: OriginArray) -> Message:
    return new("OriginalArray", instruction_name=encoded(array.instruction), shape_index=array.index)


def read_origin(message: Message, shape: Shape) -> Origin:
    """The proto lists leaves by index; the instruction's shape gives the tree around them."""
    arrays = {
        tuple(each.shape_index): read_origin_array(each.original_array)
        for each in message.elements
        if each.HasField("original_array")
    }

    def tree(part: Shape, index: ShapeIndex) -> Origin:
        if not part.is_tuple:
            return Origin(arrays.get(index))
        return Origin(elements=tuple(tree(element, (*index, at)) for at, element in enumerate(part.elements)))

    if message.is_synthetic_call:
        return Origin(synthetic_call=True)
    found = Origin(elements=()) if message.call_hierarchy and not message.elements else tree(shape, ())
    return found.replace(call_hierarchy=decoded(message.call_hierarchy)) if message.call_hierarchy else found


def write_origin(origin: Origin) -> Message:
    def leaves(node: Origin, index: ShapeIndex) -> Iterator[dict[str, Any]]:
        if node.elements is None:
            yield {"shape_index": index, "original_array": node.array and write_origin_array(node.array)}
        for at, element in enumerate(node.elements or ()):
            yield from leaves(element, (*index, at))

    if origin.synthetic_call:
        return new("OriginalValue", is_synthetic_call=True)
    return new("OriginalValue", elements=list(leaves(origin, ())), call_hierarchy=encoded(origin.call_hierarchy))
