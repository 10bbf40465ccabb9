"""The messages of an XSpace, with the field numbers of TSL's xplane.proto, built at run time."""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# A field is `name=number:type`, and `*` repeats it. Strings are declared as bytes, which accepts any encoding.
_MESSAGES = {
    "XSpace": "planes=1:XPlane* errors=2:bytes* warnings=3:bytes* hostnames=4:bytes*",
    "XPlane": """id=1:int64 name=2:bytes lines=3:XLine* event_metadata=4:EventEntry* stat_metadata=5:StatEntry*
        stats=6:XStat*""",
    "XLine": "id=1:int64 name=2:bytes timestamp_ns=3:int64 events=4:bytes* display_name=11:bytes",
    "XEvent": "metadata_id=1:int64 offset_ps=2:int64 duration_ps=3:int64 stats=4:XStat*",
    "XStat": """metadata_id=1:int64 double_value=2:double uint64_value=3:uint64 int64_value=4:int64 str_value=5:bytes
        bytes_value=6:bytes ref_value=7:uint64""",
    "EventEntry": "key=1:int64 value=2:XEventMetadata",
    "XEventMetadata": "id=1:int64 name=2:bytes display_name=4:bytes stats=5:XStat*",
    "StatEntry": "key=1:int64 value=2:XStatMetadata",
    "XStatMetadata": "id=1:int64 name=2:bytes",
    # Many events, or stats, put end to end and read as one message: each field then is a column.
    "EventColumns": "metadata_id=1:int64* offset_ps=2:int64* duration_ps=3:int64* stats=4:bytes*",
    "StatColumns": "metadata_id=1:int64* unsigned=3:int64* signed=4:int64*",
}

_Field = descriptor_pb2.FieldDescriptorProto


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    # In proto2 a field that is 0 still counts as present.
    file = descriptor_pb2.FileDescriptorProto(name="xspace.proto", package="profile", syntax="proto2")
    for name, fields in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for declaration in fields.split():
            field_name, number, kind = declaration.rstrip("*").replace("=", ":").split(":")
            label = _Field.LABEL_REPEATED if declaration.endswith("*") else _Field.LABEL_OPTIONAL
            field = message.field.add(name=field_name, number=int(number), label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".profile.{kind}"
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


@cache
def message_class(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"profile.{name}"))
