"""One call of a module as a folder that `hlotool run` can repeat."""

import os
from collections.abc import Sequence

from hlotool.formats.writing import output_file
from hlotool.interp.base import array_files
from hlotool.interp.base.values import Array, Value, one_array
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Module
from hlotool.passes.analysis.names import known_name


def save_call(
    folder: str | os.PathLike[str], module: Module, arguments: Sequence[Value], results: Sequence[Array] | None = None
) -> None:
    """Write `module.hlo`, `inputs.npz` and, if there are results, `expected.npz`."""
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    with output_file(os.path.join(folder, "module.hlo")) as file:
        file.write(module.to_text().encode(errors="surrogateescape"))
    given = [(known_name(each), value) for each, value in zip(module.entry.parameters, arguments, strict=True)]
    inputs = [(name, one_array(value)) for name, value in given if value is not None]
    # `file` is a keyword of NumPy's own.
    has_names = len({name for name, _ in inputs} - {"file", "allow_pickle"}) == len(inputs)
    named = {name if has_names else f"input_{at}": value for at, (name, value) in enumerate(inputs)}
    array_files.write(os.path.join(folder, "inputs.npz"), named)
    if results is not None:
        array_files.write(
            os.path.join(folder, "expected.npz"), {f"output_{at}": each for at, each in enumerate(results)}
        )
