"""What a run gave, as values, as named arrays and as JSON."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.arguments import widened
from hlotool.interp.base.array_files import Named
from hlotool.interp.base.values import Array, Value, element_type_of, flatten, stack_devices
from hlotool.ir import limits
from hlotool.ir.errors import LimitError, UnsupportedError
from hlotool.ir.shape import joined
from hlotool.passes.spmd.grid import Grid


class Outcome(NamedTuple):
    """What one device gave."""

    result: Value
    outfeed: list[Value]

    @property
    def outputs(self) -> list[Array | None]:
        return flatten(self.result)

    @property
    def outfed(self) -> list[Array]:
        return [leaf for leaf in flatten(tuple(self.outfeed)) if leaf is not None]


def shape_text(array: Array | None) -> str:
    return "token[]" if array is None else f"{element_type_of(array.dtype)}[{joined(array.shape)}]"


def number_text(value: Any) -> str:
    """The fewest digits that tell one element from its neighbours."""
    if isinstance(value, np.bool_):
        return str(value).lower()
    return str(value if isinstance(value, np.number) else widened(np.asarray(value))[()]).strip("()")


def outputs_by_name(outcomes: Sequence[Outcome]) -> Named:
    return _by_name("output", [outcome.outputs for outcome in outcomes])


def outfeeds_by_name(outcomes: Sequence[Outcome]) -> Named:
    return _by_name("outfeed", [outcome.outfed for outcome in outcomes])


def _by_name(stem: str, devices: Sequence[Sequence[Array | None]]) -> Named:
    """With several devices, each array has a leading axis for them."""
    if len({tuple(map(shape_text, leaves)) for leaves in devices}) > 1:
        raise UnsupportedError(f"the {stem}s of the devices differ in shape or number", remedies=(("json", True),))
    return {
        f"{stem}_{index}": stack_devices(f"{stem} {index}", column)
        for index, column in enumerate(zip(*devices, strict=True))
        if column[0] is not None
    }


def as_json(array: Array | None) -> dict[str, Any]:
    if array is None:
        return {"shape": shape_text(array), "values": None}
    if not array.size and math.prod(array.shape[: array.shape.index(0)]) > limits.EMPTY_ROWS:
        raise LimitError(f"as JSON, {shape_text(array)} is past the limit of {limits.EMPTY_ROWS:,} empty lists")
    values = array if array.dtype == bool else widened(array)
    if values.dtype.kind == "c" and values.ndim == limits.RANK:  # NumPy has no room for the axis of the two parts
        return {"shape": shape_text(array), "values": [as_json(row)["values"] for row in values]}
    if values.dtype.kind == "c":
        values = np.stack([values.real, values.imag], axis=-1)
    if values.dtype.kind == "f" and not np.isfinite(values).all():
        numbers, values = values, values.astype(object)
        for text, where in (("nan", np.isnan(numbers)), ("inf", numbers == np.inf), ("-inf", numbers == -np.inf)):
            values[where] = text
    return {"shape": shape_text(array), "values": values.tolist()}


def devices_as_json(grid: Grid, outcomes: Sequence[Outcome]) -> list[dict[str, Any]]:
    devices = []
    for device, outcome in enumerate(outcomes):
        replica, partition = divmod(device, grid.partitions)
        entry = {"replica": replica, "partition": partition, "outputs": list(map(as_json, outcome.outputs))}
        devices.append(entry | ({"outfeed": list(map(as_json, outcome.outfed))} if outcome.outfeed else {}))
    return devices
