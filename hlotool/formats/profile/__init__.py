"""Profiles, as `jax.profiler.trace` writes them: an XSpace in `.xplane.pb`, and a Chrome trace in `trace.json.gz`.

This file only tells profiles from other content, so that reading HLO text imports neither protobuf nor NumPy.
"""

import os
import re
from collections.abc import Callable, Iterable
from contextvars import ContextVar

from hlotool.formats.decoding import without_packing_suffix

SNIFFED_BYTES = 4096
# While events are decoded, this is told the share that is done, and 1 at the end.
PROGRESS: ContextVar[Callable[[float], None] | None] = ContextVar("progress", default=None)

_VARINT = rb"[\x80-\xff]{0,9}[\x00-\x7f]"
# The first plane, with its id and the start of its name. No module's name starts so.
_XSPACE = re.compile(
    rb"\x0a%s(?:\x08%s)?\x12[\x01-\x7f](?:/host:|/device:|Task Environment|Host CPUs)" % (_VARINT, _VARINT)
)
_TRACE = re.compile(rb'\s*+(?:\{.*?"traceEvents"\s*+:\s*+\[|\[\s*+\{[^\[]*?"ph"\s*+:)', re.DOTALL)


def is_xspace(head: bytes) -> bool:
    return bool(_XSPACE.match(head))


def is_trace(head: bytes) -> bool:
    return bool(_TRACE.match(head, 0, SNIFFED_BYTES))


def is_profile(head: bytes) -> bool:
    return is_xspace(head) or is_trace(head)


def is_named_xspace(path: str) -> bool:
    return without_packing_suffix(path).endswith("xplane.pb")


def is_named_trace(path: str) -> bool:
    return without_packing_suffix(path).endswith("trace.json")


def profiles_among(paths: Iterable[str]) -> list[str]:
    """By their names. A Chrome trace counts only without an XSpace beside it, of which it would be an excerpt."""
    paths = list(paths)
    whole = {os.path.dirname(each) for each in paths if is_named_xspace(each)}
    traces: dict[str, list[str]] = {}
    for path in paths:
        if is_named_trace(path) and os.path.dirname(path) not in whole:
            traces.setdefault(os.path.dirname(path), []).append(path)
    for same_folder in traces.values():  # JAX makes the one for Perfetto from a host's
        same_folder[:] = [each for each in same_folder if "perfetto_trace" not in os.path.basename(each)] or same_folder
    return sorted([*filter(is_named_xspace, paths), *(each for found in traces.values() for each in found)])


def latest_of_each_host(profiles: list[str]) -> list[str]:
    """A file is named for its host, and its folder for the time of the recording."""
    by_time = sorted(profiles, key=lambda path: (os.path.basename(os.path.dirname(path)), path))
    return sorted({os.path.basename(path): path for path in by_time}.values())


def xspace_beside(trace: str) -> str | None:
    twin = without_packing_suffix(trace).removesuffix("trace.json") + "xplane.pb"
    return twin if is_named_trace(trace) and os.path.isfile(twin) else None


def folders_around(path: str) -> list[str]:
    """Where a profile's dump may be: the file's own folder, and that which `jax.profiler.trace` was given."""
    folder = os.path.dirname(path) or os.curdir
    parts = os.path.abspath(folder).split(os.sep)
    is_as_written = parts[-3:-1] == ["plugins", "profile"]
    return [folder, os.path.normpath(os.path.join(folder, *[os.pardir] * 3))] if is_as_written else [folder]
