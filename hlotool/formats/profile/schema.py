"""The messages of an XSpace, with the field numbers of TSL's xplane.proto, in the notation of `declaring`."""

from hlotool.formats.proto.declaring import message_classes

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

# In proto2 a field that is 0 still counts as present.
message_class = message_classes("profile", "proto2", _MESSAGES, {})
