"""From a file's bytes to modules. The format is told by the content, never by the name."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from hlotool.formats import binaries, decoding, pasted, profile
from hlotool.ir.errors import HloError, InputError, Source, Span
from hlotool.ir.graph import Module
from hlotool.text.parser import SyntaxErrors, read_modules

Path = str | os.PathLike[str]

_CHUNK_BYTES = 1 << 24
_SNIFFED_BYTES = 1 << 16
# In a dump folder, files of these kinds may hold a module or something else.
_MAYBE_MODULES = (".txt", ".pb", ".pbtxt", ".textproto", ".mlir", ".mlirbc")
# XLA:CPU dumps each kernel's MLIR, which may have StableHLO ops among those of its own dialects.
_KERNEL_MLIR = re.compile(r"module_\d+\..*-(?:pre-optimization|post-optimization|post-lowering)\.mlir")


def parse(text: str) -> Module:
    """Read one module from HLO text. Raises HloError, which lists every syntax error."""
    first, *others = all_read(_read_text(text, "<string>", split=False))
    if others:
        raise HloError(f"expected one module, but the text holds {len(others) + 1}", others[0].span, "syntax")
    return first


def load_each(path: Path, content: bytes | None = None) -> Iterator[Module | HloError]:
    """Each module of a file or, in its place, the reason why it cannot be read. It may have been read already."""
    # Not at the top, since `parse` has no use for it.
    from hlotool.formats.proto import binary_message, text_message

    name = display_name(path)
    try:
        data = read_bytes(path) if content is None else content
        if profile.is_profile(data):
            yield from _read_profile(data, name)
            return
        if binary_message(data) and not binaries.is_export(data):
            from hlotool.formats.proto.files import read_proto

            yield read_proto(data, name)
            return
        text = binaries.mlir_text(data, name) or decoding.text_of(data, name)
        del data
        if text_message(text):
            from hlotool.formats.proto.files import read_proto

            yield read_proto(text, name)
        else:
            yield from _read_text(text, name, split=True)
    except HloError as error:
        yield error


def _read_profile(data: bytes, name: str) -> Iterator[Module | HloError]:
    from hlotool.formats.profile.recording import Recording

    recording = Recording([name], lambda _: data)
    yield from map(recording.module, recording.modules)
    yield from recording.errors(has_modules=bool(recording.modules))


def display_name(path: Path) -> str:
    return "<stdin>" if path == "-" else os.fspath(path)


def how_to_pick(path: Path) -> tuple[tuple[str, object], ...]:
    """The remedies for a path that holds more modules than the one that is wanted."""
    choosing = ("module", "NAME|N")
    return (choosing,) if path == "-" else (("list", os.fspath(path)), choosing)


def read_bytes(path: Path) -> bytes:
    """The content of a file, or for "-" of standard input, unpacked if it is compressed."""
    name = display_name(path)
    try:
        if path == "-":
            return decoding.unpacked(_read_limited(sys.stdin.buffer, name), name)
        with open(path, "rb") as file:
            decoding.check_size(os.fstat(file.fileno()).st_size, name)
            return decoding.unpacked(_read_limited(file, name), name)
    except IsADirectoryError:
        raise InputError(f"cannot read {name}: it is a folder", remedies=how_to_pick(name)) from None
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None


def module_files(folder: str) -> list[str]:
    """The files below a folder that hold HLO, in order. Of its profiles, only each host's latest counts."""
    paths = files_below(folder)
    latest = profile.latest_of_each_host(profile.profiles_among(paths))
    return [each for each in paths if (each in latest if profile.is_named_xspace(each) else holds_module(each))]


def files_below(folder: str) -> list[str]:
    """In order. Hidden files and folders are left out."""
    found: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(each for each in folders if not each.startswith("."))
        paths = (os.path.join(parent, name) for name in sorted(names) if not name.startswith("."))
        found += filter(os.path.isfile, paths)
    return found


def holds_module(path: str) -> bool:
    from hlotool.formats.mlir.detect import starts_hlo_dialect
    from hlotool.formats.proto import starts_binary_module, starts_text_module

    name = decoding.without_packing_suffix(os.path.basename(path))
    extension = os.path.splitext(name)[1].lower()
    if name.endswith((".hlo.pb", ".hlo.pbtxt")):  # even if it is damaged, which must be reported
        return True
    if _KERNEL_MLIR.fullmatch(name):
        return False
    if extension not in _MAYBE_MODULES:
        return extension == ".hlo"
    try:
        head = read_bytes(path)[:_SNIFFED_BYTES]
    except HloError:
        return True  # so that the reason is reported
    if starts_binary_module(head) or (extension == ".mlirbc" and head.startswith(binaries.BYTECODE_MAGIC)):
        return True
    try:
        start = decoding.text_of(head, path)
    except HloError:
        return False
    return starts_text_module(start) or starts_hlo_dialect(start) or pasted.starts_as_hlo(start)


def _read_limited(file: BinaryIO, name: str) -> bytes:
    """A pipe does not say how long it is."""
    content = io.BytesIO()  # it hands over its bytes without a copy, which joining chunks would make
    while chunk := file.read(_CHUNK_BYTES):
        decoding.check_size(content.tell() + len(chunk), name)
        content.write(chunk)
    return content.getvalue()


def _read_text(text: str, name: str, split: bool) -> Iterator[Module | HloError]:
    text, parts = pasted.find_modules(text, split)
    source = Source(text, name)
    if start_and_end := pasted.lazy_tensor_graph(text, parts):
        message = "this log of PyTorch-XLA's is not in HLO; record it again with XLA_SAVE_TENSORS_FMT=hlo"
        yield HloError(message, Span(source, *start_and_end), "not-hlo")
        return
    previous_end = 0
    for start, end, is_mlir in parts:
        outcomes: Iterable[Module | HloError]
        if is_mlir:
            from hlotool.formats.mlir.reader import outcome_of

            outcomes = [outcome_of(source, start, end)]
        else:
            outcomes = read_modules(source, start, end)
        for outcome in outcomes:
            if isinstance(outcome, SyntaxErrors) and not outcome.remains and (what := pasted.what_else(source)):
                yield HloError(f"the input is {what}", Span(source, 0, 0), "not-hlo")
                return
            if isinstance(outcome, Module):
                outcome.cut_at = pasted.logged_calls(text, previous_end, start)
            yield outcome
        previous_end = end


def all_read(outcomes: Iterable[Module | HloError]) -> list[Module]:
    """The modules, if all could be read. Otherwise raises one error with the reasons of all that could not."""
    modules: list[Module] = []
    errors: list[HloError] = []
    for outcome in outcomes:
        if isinstance(outcome, Module):
            modules.append(outcome)
        else:
            errors.append(outcome)
    if errors:
        kind = HloError if isinstance(errors[-1], SyntaxErrors) else type(errors[-1])
        raise kind([each for error in errors for each in error.diagnostics])
    return modules
