"""The asynchronous collectives that JAX writes as a pair of custom-calls, as the collectives that they stand for."""

import json
from typing import Any

from hlotool.formats.exchanges import joined_along
from hlotool.ir import attrs as a
from hlotool.ir.cursor import Cursor
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst, Instruction, Module
from hlotool.ir.shape import compatible

_CONFIG = "async_collective_config"  # a frontend attribute of the start, with a JSON object
# For each collective, the key that has its one dimension.
_DIMENSION_KEYS = {
    "all-gather": "all_gather_dimension",
    "all-reduce": None,
    "all-to-all": "split_dimension",
    "collective-permute": None,
    "reduce-scatter": "scatter_dimension",
}
STARTS = {f"{opcode}-start": opcode for opcode in _DIMENSION_KEYS}
DONES = frozenset(f"{opcode}-done" for opcode in _DIMENSION_KEYS)


def with_real_collectives(module: Module) -> Module:
    """Each such start becomes its collective, and each done its operand. Returns the argument if there are none.

    Raises HloError for a start whose configuration does not describe a collective of its shapes.
    """
    calls = [inst for inst in module.instructions() if inst.op.name == "custom-call"]
    starts = [inst for inst in calls if _target(inst) in STARTS and _CONFIG in dict(inst.common.frontend_attributes)]
    if not starts:
        return module
    from hlotool.ir.rewriter import Rewriter

    edit = Rewriter(module)
    for inst in edit.instructions():
        if inst.opcode != "custom-call" or len(inst.operands) != 1:
            continue
        if _target(inst) in DONES:
            edit.replace(inst, edit.at(inst).add("copy", inst.operands))
        elif _target(inst) in STARTS and _CONFIG in dict(inst.common.frontend_attributes):
            try:
                edit.replace(inst, _collective(edit.at(inst), inst))
            except (HloError, KeyError, TypeError, ValueError, IndexError, ZeroDivisionError) as error:
                reason = error.diagnostics[0].message if isinstance(error, HloError) else f"{error!r}"
                message = f"the {_CONFIG} of %{inst.name} does not describe its collective: {reason}"
                raise HloError(message, inst.span_of("frontend_attributes"), "custom-call") from None
    return edit.finish()


def _target(inst: Instruction[a.CustomCall]) -> str:
    return inst.attrs.custom_call_target


def _collective(cursor: Cursor, start: Instruction[a.CustomCall]) -> Inst:
    opcode, (operand,) = STARTS[_target(start)], start.operands
    config = dict(json.loads(dict(start.common.frontend_attributes)[_CONFIG]))
    keys = ("channel_id", "replica_groups", "use_global_device_ids")
    attributes: dict[str, Any] = {key: config[key] for key in keys if key in config}
    if key := _DIMENSION_KEYS[opcode]:
        attributes["dimensions"] = [config[key]]
    if start.called:
        attributes["to_apply"] = start.called[0]
    if opcode == "collective-permute":
        attributes["source_target_pairs"] = config["permutation"]
    if opcode != "all-to-all":
        return cursor.emit(opcode, [operand], attributes, start.shape)
    exchanged = cursor.emit(opcode, [operand], attributes, operand.shape)
    result = joined_along(
        cursor, exchanged, config["split_dimension"], config["concat_dimension"], config["split_count"]
    )
    if not compatible(result.shape, start.shape):
        raise HloError(f"this all-to-all gives {result.shape}, not {start.shape}")
    return result
