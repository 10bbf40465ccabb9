"""From a file's bytes to its content: unpacked, and as text."""

import io
import json

from hlotool.ir import limits
from hlotool.ir.errors import HloError, InputError, LimitError

PACKING_SUFFIXES = (".gz", ".xz")

_GZIP_MAGIC, _XZ_MAGIC = b"\x1f\x8b", b"\xfd7zXZ\0"
_CHUNK_BYTES = 1 << 24


def unpacked(data: bytes, path: str) -> bytes:
    """The data itself, unless it is compressed with gzip or xz."""
    if not data.startswith((_GZIP_MAGIC, _XZ_MAGIC)):
        return data
    import gzip
    import lzma
    import zlib

    library = gzip if data.startswith(_GZIP_MAGIC) else lzma
    try:
        # The first pass keeps nothing, so that a small file that inflates without end costs no memory.
        with library.open(io.BytesIO(data)) as file:
            while file.read(_CHUNK_BYTES):
                check_size(file.tell(), path)
        return bytes(library.decompress(data))
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"cannot unpack {path}: {error}") from None


def packed_for(path: str, data: bytes) -> bytes:
    """The data, compressed if the name of its file says so."""
    if not path.endswith(PACKING_SUFFIXES):
        return data
    import gzip
    import lzma

    return gzip.compress(data, mtime=0) if path.endswith(".gz") else lzma.compress(data)


def without_packing_suffix(path: str) -> str:
    return path.rpartition(".")[0] if path.endswith(PACKING_SUFFIXES) else path


def check_size(size: int, path: str) -> None:
    if size > limits.FILE_BYTES:
        raise LimitError(f"{path} is past the limit of {limits.FILE_BYTES >> 30} GiB")


def text_of(data: bytes, path: str) -> str:
    """Decode UTF-8, -16 or -32, with any line ends. In UTF-8, other bytes are kept, to be written again unchanged."""
    try:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data), "surrogateescape").read()
    except UnicodeDecodeError as error:
        message = f"{path} is binary data, or damaged {error.encoding} text: {error.reason} at byte {error.start}"
        raise HloError(message, rule="not-hlo") from None
