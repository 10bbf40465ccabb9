"""Whether the compiled engine can work in this process, and what it takes for granted about CPython's objects."""

import ctypes
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np

from hlotool.ir.collector import collector_paused
from hlotool.ir.errors import UnsupportedError

_WORD = 8
# A list's items follow the header and the size, and an array's data follow the header.
ARRAY_DATA = object.__basicsize__
LIST_ITEMS = object.__basicsize__ + _WORD


class Unavailable(UnsupportedError):
    """No module can be compiled here, or none of this kind."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the compiled engine cannot work here: {reason}", rule="engine")


def _word_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value


def _has_expected_layout() -> bool:
    """No pointer is followed until the words on both sides of it have proved to be the expected ones."""
    array = np.zeros(3)
    slots = [array] * 37
    items = id(slots) + LIST_ITEMS
    return (
        _word_at(id(array) + ARRAY_DATA) == array.__array_interface__["data"][0]
        and _word_at(items - _WORD) == len(slots) <= _word_at(items + _WORD) < 2 * len(slots)
        and _word_at(_word_at(items)) == id(array)
    )


@cache
def _obstacle() -> str | None:
    if os.name != "posix" or not hasattr(os, "register_at_fork"):
        return "it needs a POSIX system"
    if sys.implementation.name != "cpython" or ctypes.sizeof(ctypes.c_void_p) != _WORD or sys.byteorder != "little":
        return "it needs a 64-bit, little-endian CPython"
    if not _has_expected_layout():
        return "this Python lays out its lists or arrays in an unknown way"
    with relying_on("llvmlite"), collector_paused():
        import llvmlite.binding as llvm

        from hlotool.interp.cpu.target import host_target

        host_target()
        found = llvm.get_object_format()
    if found not in ("ELF", "MachO"):
        return f"it cannot load object code in the format {found}"
    return None


def check_available() -> None:
    """Raise Unavailable unless compiled code can be loaded and called."""
    if reason := _obstacle():
        raise Unavailable(reason)


@contextmanager
def relying_on(package: str) -> Iterator[None]:
    """Turn a failed import, or a name or a signature that another version of the package lacks, into Unavailable."""
    try:
        yield
    except (ImportError, OSError) as error:
        raise Unavailable(f"{package} cannot be imported ({error})") from None
    except (AttributeError, TypeError, ctypes.ArgumentError) as error:
        raise Unavailable(f"this version of {package} is not one that hlotool knows ({error})") from None
