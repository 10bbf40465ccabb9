"""Python files of the user's: a plugin with custom-calls, or a pass."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from types import ModuleType

from hlotool.ir.errors import InputError


def load_plugin(path: str, what: str = "plugin") -> ModuleType:
    """Run a Python file. `what` is what messages call it."""
    if not os.path.isfile(path):
        raise InputError(f"cannot read the {what} {path}: there is no such file")
    loader = SourceFileLoader(f"hlotool_plugin_{len(sys.modules)}", path)
    spec = spec_from_loader(loader.name, loader)
    assert spec is not None
    module = sys.modules[loader.name] = module_from_spec(spec)
    with blaming(path, what):
        exec(loader.source_to_code(loader.get_data(path), path), module.__dict__)  # leaves no __pycache__ behind
    return module


@contextmanager
def blaming(path: str, what: str) -> Iterator[None]:
    """Turn whatever the file's code raises into an InputError that names its line."""
    try:
        yield
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
        place = f"{path}:{lines[-1]}" if lines else path
        raise InputError(f"the {what} failed at {place}: {type(error).__name__}: {error}", rule="plugin") from error
