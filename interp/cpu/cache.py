"""The kernel cache: a folder of files, each checksummed and written whole. Any fault in it costs only time."""

import os
import time
import zlib
from contextlib import suppress
from typing import NamedTuple

from hlotool.formats.writing import UNFINISHED, replacing
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Module

MOST_BYTES = 512 << 20
_SUFFIX = ".kernels"
_CHECKSUM_BYTES = 32
_ABANDONED_SECONDS = 3600


class Entry(NamedTuple):
    used: float
    size: int
    path: str


def folder() -> str:
    if chosen := os.environ.get("HLOTOOL_CACHE_DIR"):
        return chosen
    try:
        import platformdirs
    except ImportError:
        raise UnsupportedError("the kernel cache needs the package platformdirs, or HLOTOOL_CACHE_DIR") from None
    return platformdirs.user_cache_dir("hlotool")


def _checksum(key: str, data: bytes) -> bytes:
    import hashlib

    digest = hashlib.sha256(key.encode())
    digest.update(data)
    return digest.digest()


def prefix_of(module: Module) -> str:
    """How the keys of a module start. Unlike a key, it takes neither LLVM nor the module's text to work out."""
    sizes = [len(computation.instructions) for computation in module.computations]
    return f"{zlib.crc32(ascii((module.name, sizes, module.entry.root.shape.byte_size)).encode()):08x}"


def may_hold(module: Module) -> bool:
    prefix = prefix_of(module)
    with suppress(OSError):
        return any(name.startswith(prefix) for name in os.listdir(folder()))
    return False


def read(key: str) -> bytes | None:
    path = os.path.join(folder(), key + _SUFFIX)
    with suppress(OSError), open(path, "rb") as file:
        status = os.fstat(file.fileno())
        # An entry is code that will run, so one that another user could have written is left alone.
        if status.st_uid not in (os.geteuid(), 0) or status.st_mode & 0o022:
            return None
        checksum, data = file.read(_CHECKSUM_BYTES), file.read()
        if checksum == _checksum(key, data):
            with suppress(OSError):
                os.utime(path)
            return data
    return None


def write(key: str, data: bytes) -> None:
    if len(data) > MOST_BYTES // 2:  # it would push out all else
        return
    with suppress(OSError):
        os.makedirs(folder(), 0o700, exist_ok=True)
        with replacing(os.path.join(folder(), key + _SUFFIX), private=True) as file:
            file.write(_checksum(key, data) + data)
        _trim()


def entries(suffix: str = _SUFFIX) -> list[Entry]:
    """The least recently used first."""
    found = []
    with suppress(OSError), os.scandir(folder()) as files:
        for file in files:
            with suppress(OSError):  # another process may remove it meanwhile
                if file.name.endswith(suffix) and file.is_file():
                    found.append(Entry(file.stat().st_mtime, file.stat().st_size, file.path))
    return sorted(found)


def clear() -> None:
    """Remove what hlotool wrote, and nothing else. Raises OSError."""
    for entry in (*entries(), *entries(UNFINISHED)):
        with suppress(FileNotFoundError):
            os.remove(entry.path)


def _remove(path: str) -> None:
    with suppress(OSError):
        os.remove(path)


def _trim() -> None:
    for entry in entries(UNFINISHED):
        if entry.used < time.time() - _ABANDONED_SECONDS:
            _remove(entry.path)
    kept = entries()
    excess = sum(entry.size for entry in kept) - MOST_BYTES
    for entry in kept:
        if excess <= 0:
            break
        excess -= entry.size
        _remove(entry.path)
