"""Arrays in .npy files, .npz files and literals. Nothing here uses pickle."""

import io
import os
import re
import stat
import warnings
from collections.abc import Iterable, Sequence
from typing import IO

import numpy as np

from hlotool.formats.writing import output_file
from hlotool.interp.base.values import Array, dtype_of, element_type_of, flatten, literal_value
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.text.literals import parse_literal

Named = dict[str, Array]

_NPY, _ZIP = b"\x93NUMPY", b"PK"
_NUMBERED = re.compile(r"(?:(?:arr|input|output|args?)_?)?\d+")  # as arrays are called that have no names
_STEM_AND_NUMBER = re.compile(r"(\D*)(\d{1,9})")
_NAMES_SHOWN = 6
_SHAPED = re.compile(r"[\s(]*[a-z]\w*\[")
_ONE_FOR_MANY = re.compile(r"\[[^\]]+\](?:\{[^{}]*\}\s)?\s*[^\s{]")
_BARE = re.compile(r"\s*([-+]?(\d|\.\d|inf\b|nan\b)|[{(]|true\b|false\b)[^/]*$")


def is_archive(given: str) -> bool:
    """Whether this names a file that holds all of a module's arguments: a .npz file or a snapshot."""
    return given.endswith(".npz") or (os.path.isfile(given) and not _starts_with(given, _NPY))


def _starts_with(path: str, magic: bytes) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(magic)) == magic
    except OSError:
        return False


def read(given: str, role: str, shape: Shape | None = None) -> Named:
    """The arrays of a file or a literal, in order. A literal may leave out its shape if one is given.

    `role` is what messages call them.
    """
    if not os.path.exists(given) and not given.endswith((".npy", ".npz")):
        if _SHAPED.match(given):
            return _read_literal(given, role)
        if shape and shape.is_array and _BARE.match(given):
            return _read_literal(f"{shape} {given}", role)
        if _BARE.match(given) or given.startswith("[") or not given:
            raise InputError(f"{role} {given!r} is neither a file nor a literal such as 'f32[2] {{1, 2.5}}'")
    try:
        with open(given, "rb") as file:
            return _read_file(file if file.seekable() else io.BytesIO(file.read()))
    except OSError as error:
        raise InputError(f"cannot read {role} {given}: {error.strerror or error}") from None
    except Exception as error:  # NumPy, zipfile and zlib have a dozen kinds for a damaged file
        raise InputError(f"cannot read {role} {given}: {error or type(error).__name__}") from None


def _read_literal(text: str, role: str) -> Named:
    try:
        literal = parse_literal(text)
    except HloError as error:
        raise InputError([each.replace(message=f"{role}: {each.message}") for each in error.diagnostics]) from None
    if _ONE_FOR_MANY.search(text):  # as in XLA, the parser would take it for the first element, and the rest for 0
        raise InputError(f"{role} {text} has one value for an array; list them all, in braces")
    if literal.is_elided:
        raise InputError(f"{role} {text} has no values")
    return {str(at): leaf for at, leaf in enumerate(flatten(literal_value(literal))) if leaf is not None}


def _read_file(file: IO[bytes]) -> Named:
    magic = file.read(len(_NPY))
    file.seek(0)
    if magic == _NPY:
        return {"0": _read_npy(file)}
    if not magic.startswith(_ZIP):
        return _read_snapshot(file)
    import zipfile

    with zipfile.ZipFile(file) as archive:
        found = {}
        for name in archive.namelist():
            # A folder that was zipped by hand has an entry of its own, and on a Mac hidden ones for each file.
            if not name.endswith("/") and not name.startswith("__MACOSX/") and not name.endswith(".DS_Store"):
                with archive.open(name) as member:
                    found[name.removesuffix(".npy")] = _read_npy(member)
    if not is_numbered(found):
        return found
    return dict(sorted(found.items(), key=lambda item: int(_STEM_AND_NUMBER.sub(r"\2", item[0]))))


def is_numbered(names: Iterable[str]) -> bool:
    """Whether names differ only in a number at their ends, as NumPy's arr_0 and arr_1 do. That is their order."""
    parts = [_STEM_AND_NUMBER.fullmatch(name) for name in names]
    return all(parts) and len({each[1] for each in parts if each}) == 1


def has_no_names(names: Iterable[str]) -> bool:
    """Whether all that the names say is a position."""
    return all(map(_NUMBERED.fullmatch, names))


def _read_snapshot(file: IO[bytes]) -> Named:
    from hlotool.formats.decoding import unpacked
    from hlotool.formats.proto.files import read_snapshot

    try:
        snapshot = read_snapshot(unpacked(file.read(), "it"), "it")
    except HloError as error:
        raise ValueError(error.diagnostics[0].message) from None
    if snapshot is None:
        raise ValueError("it is neither a .npy file nor a .npz file, nor a snapshot of XLA's")
    leaves = [leaf for literal in snapshot.arguments for leaf in flatten(literal_value(literal)) if leaf is not None]
    return {str(at): leaf for at, leaf in enumerate(leaves)}


def _read_npy(file: IO[bytes]) -> Array:
    # numpy.save calls f8e5m2 "<f1", which numpy.load does not know.
    is_f8 = b"{'descr': '<f1'" in file.read(32)
    file.seek(0)
    if is_f8:
        file = io.BytesIO(file.read().replace(b"'<f1'", b"'|V1'", 1))
    with warnings.catch_warnings(action="ignore"):
        array: Array = np.lib.format.read_array(file, allow_pickle=False)
    return array.view(dtype_of(ElementType.F8E5M2)) if is_f8 else array


def typed(array: Array, element_type: ElementType) -> Array:
    """A .npy file holds the types that NumPy lacks as raw bytes, so only their use can tell which they are."""
    is_raw = array.dtype.type is np.void and not array.dtype.names and array.itemsize == element_type.bytes
    return array.view(dtype_of(element_type)) if is_raw and not _is_numpys(element_type) else array


def _is_numpys(element_type: ElementType) -> bool:
    return hasattr(np, element_type.numpy_name)


def check_room(path: str, count: int) -> None:
    if path.endswith(".npy") and count != 1:
        raise InputError(f"{path} can hold one array, but there are {count}; name a .npz file")


def write(path: str, named: Named) -> None:
    """As a .npz file or, if the name says so, as a .npy file."""
    raw = {
        name: array if _is_numpys(element_type_of(array.dtype)) else array.view(f"V{array.itemsize}")
        for name, array in named.items()
    }
    check_room(path, len(raw))
    with output_file(path) as file:
        # NumPy relies on the file's position, which a pipe or /dev/null does not keep.
        target = file if stat.S_ISREG(os.fstat(file.fileno()).st_mode) else io.BytesIO()
        if path.endswith(".npy"):
            np.save(target, next(iter(raw.values())))
        else:
            np.savez(target, **raw)  # type: ignore[arg-type]
        if isinstance(target, io.BytesIO):
            file.write(target.getbuffer())


def in_order(named: Named, candidates: Sequence[Sequence[str]], what: str) -> list[Array] | None:
    """The arrays in the order of the things that they are named after, each of which has some `candidates` for a name.

    Returns None if the names say nothing, and raises InputError if they fit only in part. `what` starts that message.
    """
    exact = [names[0] for names in candidates]
    if sorted(exact) == sorted(named):
        return [named[name] for name in exact]
    if has_no_names(named):
        return None
    owners = _owners(candidates)
    # The files of a folder that was zipped by hand have its name in front of theirs.
    places = {name: owners.get(name, owners.get(name.rpartition("/")[2])) for name in named}
    matched = {place: named[name] for name, place in places.items() if place is not None}
    if not matched:
        return None
    if len(matched) == len(named) == len(candidates):
        return [matched[place] for place in range(len(candidates))]
    spare = [name for name, place in places.items() if place is None or matched[place] is not named[name]]
    missing = [names[min(1, len(names) - 1)] or str(at) for at, names in enumerate(candidates) if at not in matched]
    problems = [
        f"{text} {_listed(names)}"
        for text, names in (("nothing is given for", missing), ("nothing takes", spare))
        if names
    ]
    raise InputError(f"{what} only in part: {'; '.join(problems)}")


def _owners(candidates: Sequence[Sequence[str]]) -> dict[str, int]:
    """What each name stands for. Of several things, that for which it is the earlier candidate, if only one."""
    claims: dict[str, list[tuple[int, int]]] = {}
    for place, names in enumerate(candidates):
        for rank, name in enumerate(dict.fromkeys(names)):
            claims.setdefault(name, []).append((rank, place))
    ranked = {name: sorted(found) for name, found in claims.items()}
    return {name: best[1] for name, (best, *others) in ranked.items() if not others or others[0][0] > best[0]}


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(f"`{name}`" for name in names[:_NAMES_SHOWN]) + more
