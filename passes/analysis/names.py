"""The names by which a program's author knows its arguments and results."""

import json
import re

from hlotool.ir.graph import Inst, Module

RESULT_NAMES = "jax.result_info"  # a frontend attribute of the header, with a JSON list
_MADE_UP = re.compile(r"|XLA_Args|xla__device_data.*|Arg_\d+\.\d+")  # by XLA, for an argument without a name


def op_name(inst: Inst | None) -> str:
    return inst.common.metadata.op_name if inst and inst.common.metadata else ""


def parameter_names(parameter: Inst) -> list[str]:
    """Its own name, JAX's path such as `p['w']` if there is one, and its own without a suffix such as `.1`."""
    metadata = parameter.common.metadata
    path = [metadata.op_name] if metadata and metadata.op_name else []
    return [parameter.name, *path, re.sub(r"\.\d+$", "", parameter.name)]


def argument_name(parameter: Inst) -> str | None:
    """The name that the program's author knows, if the dump has one. Only JAX records them."""
    name = op_name(parameter)
    return None if _MADE_UP.fullmatch(name) else name


def known_name(parameter: Inst) -> str:
    return parameter_names(parameter)[1]


def output_names(module: Module) -> list[str]:
    """For each leaf of the result JAX's name, or else that of the parameter which it is or overwrites, or else ""."""
    root, parameters = module.entry.root, module.entry.parameters
    paths = [path for path, _ in root.shape.indexed_leaves()]
    found = {
        alias.output_index: known_name(parameters[alias.operand])
        for alias in module.header.input_output_alias
        if not alias.operand_index
    }
    for index, operand in enumerate(root.operands if root.opcode == "tuple" else ()):
        if operand.opcode == "parameter":
            found[(index,)] = known_name(operand)
    given = _recorded_names(module)
    given = given if len(given) == len(paths) else [""] * len(paths)
    return [name or found.get(path, "") for name, path in zip(given, paths, strict=True)]


def _recorded_names(module: Module) -> list[str]:
    try:
        names = json.loads(dict(module.header.frontend_attributes).get(RESULT_NAMES, "[]"))
    except (ValueError, RecursionError):
        return []
    return list(map(str, names)) if isinstance(names, list) else []
