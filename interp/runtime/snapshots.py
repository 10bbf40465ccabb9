"""Running on the arguments that XLA recorded in an HloSnapshot."""

from typing import TYPE_CHECKING

from hlotool.interp.base.array_files import Named
from hlotool.interp.base.values import Value, flatten, literal_value, misfit, one_array, unflatten
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Inst, Instruction, Module
from hlotool.ir.wording import counted

if TYPE_CHECKING:
    from hlotool.formats.proto.files import Snapshot


_OTHER_INPUTS = (("inputs", True),)


def recorded_arguments(snapshot: "Snapshot", module: Module, device: int = 0) -> list[Value]:
    """They go by leaves, since a runtime may record the elements of a tuple parameter one by one."""
    literals = snapshot.devices[device] if device else snapshot.arguments
    leaves = [leaf for literal in literals for leaf in flatten(literal_value(literal))]
    parameters = module.entry.parameters
    if len(leaves) != (wanted := sum(len(list(each.shape.leaves())) for each in parameters)):
        raise InputError(
            f"the snapshot has {counted(len(leaves), 'argument')}, but the module takes {wanted}",
            remedies=_OTHER_INPUTS,
        )
    remaining = iter(leaves)
    arguments = [unflatten(each.shape, remaining) for each in parameters]
    if len(snapshot.devices) > 1 and len(literals) == len(parameters):
        arguments = [_whole(each, snapshot, at, arguments[at]) for at, each in enumerate(parameters)]
    for parameter, argument in zip(parameters, arguments, strict=True):
        if found := misfit(argument, parameter.shape):
            message = f"%{parameter.name} is {parameter.shape}, but the snapshot has {found}"
            raise InputError(message, parameter.span, remedies=_OTHER_INPUTS)
    return arguments


def _whole(parameter: Inst, snapshot: "Snapshot", number: int, own: Value) -> Value:
    """An unoptimised module is not partitioned yet, but what was recorded is each device's shard."""
    shard, sharding = snapshot.arguments[number].shape, parameter.common.sharding
    is_shard = sharding and shard.is_array and shard.rank == parameter.shape.rank and misfit(own, parameter.shape)
    if not is_shard or any([each.shape for each in held[number : number + 1]] != [shard] for held in snapshot.devices):
        return own
    from hlotool.interp.devices.regions import join
    from hlotool.passes.spmd.tilings import parameter_tiling

    local = Instruction(parameter.name, parameter.op, shard, (), parameter.attrs, parameter.common)
    tiling = parameter_tiling(local, sharding, 0, parameter.shape, len(snapshot.devices))
    return join([one_array(literal_value(held[number])) for held in snapshot.devices], tiling)


def recorded_result(snapshot: "Snapshot") -> Named | None:
    """XLA leaves an empty tuple where it could not record one, as when arguments were donated."""
    leaves = flatten(literal_value(snapshot.result)) if snapshot.result else []
    return {str(at): leaf for at, leaf in enumerate(leaves) if leaf is not None} or None
