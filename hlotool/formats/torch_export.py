"""The folder that PyTorch-XLA's `save_as_stablehlo` writes: `functions/`, with the weights in `data/` and `constants/`.

Beside each function, a `.meta` file says in JSON where each of its parameters comes from.
"""

import itertools
import json
import os
from glob import escape, glob

from hlotool.formats.decoding import text_of
from hlotool.formats.files import read_bytes
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Module
from hlotool.ir.values import Metadata


def exported_functions(folder: str) -> list[str]:
    """The file of each function, as text where there is one. Empty if the folder is no export."""
    stems = sorted(each.removesuffix(".meta") for each in glob(os.path.join(escape(folder), "functions", "*.meta")))
    return [stem + (".mlir" if os.path.isfile(stem + ".mlir") else ".bytecode") for stem in stems]


def with_weights(module: Module, function_file: str) -> Module:
    """A copy whose parameters have the model's names, and whose `bindings` say where their values are."""
    from hlotool.ir.rewriter import Rewriter

    meta = os.path.splitext(function_file)[0] + ".meta"
    home = os.path.dirname(os.path.dirname(function_file))
    try:
        description = json.loads(text_of(read_bytes(meta), meta))
        places = [_place(each, home) for each in description["input_locations"]]
        unused = dict(_place(location, home) for location, _ in description.get("unused_inputs") or ())
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read the input_locations of {meta}: {type(error).__name__}: {error}") from None
    if len(places) != (count := len(module.entry.parameters)):
        raise InputError(f"{meta} lists {len(places)} inputs, but {function_file} has {count} parameters")
    edit = Rewriter(module)
    bindings: dict[str, str | int] = {name: place for name, place in unused.items() if isinstance(place, int)}
    if not os.path.isdir(data := os.path.join(home, "data")):  # saved without its weights, which become further inputs
        positions = itertools.count(len(bindings) + sum(isinstance(place, int) for _, place in places))
        places = [(name, next(positions) if str(place).startswith(data) else place) for name, place in places]
    for parameter, (name, binding) in zip(edit.module.entry.parameters, places, strict=True):
        edit.change(parameter, metadata=(parameter.common.metadata or Metadata()).replace(op_name=name))
        bindings[parameter.name] = binding
    bound = edit.finish(prune=False)
    bound.bindings = bindings
    if refiner := module.refiner:  # of an export with dynamic dimensions
        bound.refiner = lambda shapes, evaluate: with_weights(refiner(shapes, evaluate), function_file)
    return bound


def _place(location: dict[str, str], home: str) -> tuple[str, str | int]:
    """An input's name, with its file or else its position among the model's own arguments."""
    kind, name, position = location["type_"], location["name"], int(location["position"])
    if kind == "input_arg" and position >= 0:
        return f"args[{position}]", position
    if kind == "constant":
        return f"constants[{position}]", os.path.join(home, "constants", str(position))
    if kind == "parameter" and name == os.path.basename(name):
        return name, os.path.join(home, "data", name)
    raise ValueError(f"{location} is no weight, constant or argument of the export")
