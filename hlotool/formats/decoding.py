"""From a file's bytes to its content: unpacked, and as text."""

import io
import json

from hlotool.ir import limits
from hlotool.ir.errors import HloError, InputError, LimitError

PACKING_SUFFIXES = (".gz", ".xz")

_GZIP_MAGIC, _XZ_MAGIC = b"\x1f\x8b", b"\xfd7zXZ\0"
_CHUNK_BYTES = 1 << 24
_SMALL_CHUNK_BYTES = 1 << 14  # damage loses the whole chunk that it is in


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


def unpacked_start(path: str, most: int | None = None) -> bytes:
    """What can be unpacked of a gzip file, which may be cut off, up to about `most` bytes. Nothing for other files."""
    import zlib

    inflater, start = zlib.decompressobj(16 + zlib.MAX_WBITS), bytearray()  # 16 asks for gzip's header
    try:
        with open(path, "rb") as file:
            while (most is None or len(start) < most) and (chunk := file.read(_SMALL_CHUNK_BYTES)):
                start += inflater.decompress(chunk, most or 0)
                check_size(len(start), path)
    except (OSError, zlib.error):
        pass  # the caller has the reason from reading the whole
    return bytes(start)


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
