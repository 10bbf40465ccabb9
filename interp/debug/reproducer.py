"""`hlotool.reproduce`: a part of a module, with the values that its parameters had in a run of the whole."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from hlotool.interp.base.values import Array, Value, flatten, stack_devices
from hlotool.interp.debug.capture import grid_of, suspect_visit, values_at
from hlotool.interp.debug.findings import NOUNS
from hlotool.interp.runtime.job import make_job
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Module
from hlotool.passes.placing.placement import Placement
from hlotool.passes.transform.extract import cut_out, find_instruction
from hlotool.passes.upgrade import readable_today


class Reproducer(NamedTuple):
    """A module, with a list of `arguments` for each of its devices, and `notes` on how they were chosen."""

    module: Module
    arguments: list[list[Value]]
    notes: list[str]

    def named_arrays(self) -> dict[str, Array]:
        """The arguments as the content of a .npz file. With several devices, each array has a leading axis for them."""
        rows = [flatten(tuple(each)) for each in self.arguments]
        columns = [column for column in zip(*rows, strict=True) if column[0] is not None]
        if any(len({array.shape for array in column}) > 1 for column in columns):
            raise UnsupportedError(f"the inputs of {self.module.name} have other dynamic sizes on each device")
        return {f"input_{at}": stack_devices(f"input {at}", each) for at, each in enumerate(columns)}


def reproduce(
    module: Module | Placement,
    name: str,
    arguments: Sequence[Any] | None = None,
    *,
    height: int | None = None,
    visit: int | None = None,
    **run: Any,
) -> Reproducer:
    """`extract` an instruction, and run the whole module to learn the inputs of the part.

    `visit` counts the instruction's executions from 0; by default it is the first to give a NaN or an infinity.
    `arguments`, `replicas`, `partitions`, `seed`, `timeout` and `infeed` are as for `compare`.
    """
    job, notes = make_job(module, arguments, **run), []
    whole, _ = readable_today(job.placement.source)
    target = find_instruction(whole, name)
    part, grid = cut_out(whole, target, height), grid_of(job.placement, target)
    if visit is None:
        visit, kind = suspect_visit(job, target)
        if kind:
            notes.append(f"taking the inputs of visit {visit:,}, the first at which %{target.name} gives {NOUNS[kind]}")
    values = values_at(job, target, part.inputs, visit)
    devices = [divmod(device, grid.partitions) for device in range(grid.size)]
    if idle := [number for number, device in enumerate(devices) if device not in values]:
        notes.append(f"%{target.name} did not run then on {grid.names(idle)}; another device's inputs stand in there")
    part.module.header = part.module.header.replace(replica_count=grid.replicas)
    if grid.partitions > 1:  # only a scheduled module is sure to be taken for a per-device program
        part.module.header = part.module.header.replace(num_partitions=grid.partitions, is_scheduled=True)
    stand_in = next(iter(values.values()))
    return Reproducer(part.module, [values.get(device, stand_in) for device in devices], notes)
