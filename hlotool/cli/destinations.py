"""Finding out before a long run that its output could not be written, or would replace an input."""

import os
from collections.abc import Iterable

from hlotool.formats.dump import Dump
from hlotool.ir.errors import InputError


def check_destination(path: str | None, modules: Iterable[str], inputs: Iterable[str] = ()) -> None:
    """`modules` are the files and folders that a command reads modules from, and `inputs` all else that it reads."""
    if not path or path == "-":
        return
    if not os.path.isdir(folder := os.path.dirname(path) or "."):
        raise InputError(f"cannot write {path}: there is no folder {folder}")
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    if not os.path.isfile(path):
        return
    module_files = (file for each in modules for file in Dump(each).all_files())
    for what, files in (("module", module_files), ("input", inputs)):
        if any(os.path.exists(file) and os.path.samefile(path, file) for file in files):
            raise InputError(f"the output would replace the {what} {path}; choose another name for it")
