"""The attributes that any instruction may carry, and those of the module header."""

from typing import Annotated

from hlotool.ir import values as v
from hlotool.ir.fields import Attrs, Mark, Syntax, Was
from hlotool.ir.shape import compatible

MAIN_THREAD = "main"
MaybeInt = Annotated[int | None, Syntax.INT]
Int = Annotated[int, Syntax.INT]
Flag = Annotated[bool, Syntax.BOOL]
# Each value is the text of a string, or of a JSON object where XLA writes that bare.
StringMap = Annotated[tuple[tuple[str, str], ...], Syntax.STRING_MAP]
Unknown = tuple[tuple[str, str], ...]  # attributes that the table lacks: key and raw text


class Common(Attrs):
    """What any instruction may carry. Control predecessors are edges, and live on the instruction."""

    sharding: Annotated[v.Sharding | None, Syntax.SHARDING] = None
    frontend_attributes: StringMap = ()
    statistics: Annotated[v.Statistics | None, Syntax.STATISTICS] = None
    origin: Annotated[v.Origin | None, Syntax.ORIGIN, Was("original_value")] = None
    metadata: Annotated[v.Metadata | None, Syntax.METADATA] = None
    backend_config: Annotated[str, Syntax.CONFIG, Was("opaque")] = ""
    outer_dimension_partitions: Annotated[tuple[int, ...] | None, Syntax.INT_LIST, Mark.RETIRED] = None
    operation_queue_id: Annotated[MaybeInt, Mark.RETIRED] = None
    wait_on_operation_queues: Annotated[tuple[int, ...] | None, Syntax.INT_LIST, Mark.RETIRED] = None
    unknown: Unknown = ()


class Header(Attrs):
    is_scheduled: Flag = False
    input_output_alias: Annotated[tuple[v.Aliasing, ...], Syntax.MODULE_ALIASING] = ()
    buffer_donor: Annotated[tuple[tuple[int, v.ShapeIndex], ...], Syntax.BUFFER_DONORS] = ()
    alias_passthrough_params: Flag = False
    entry_computation_layout: Annotated[v.ProgramShape | None, Syntax.PROGRAM_SHAPE] = None
    allow_spmd_sharding_propagation_to_parameters: Annotated[tuple[bool, ...], Syntax.BOOL_LIST] = ()
    allow_spmd_sharding_propagation_to_output: Annotated[tuple[bool, ...], Syntax.BOOL_LIST] = ()
    replica_count: Int = 1
    num_partitions: Int = 1
    frontend_attributes: StringMap = ()
    backend_config: Annotated[str, Syntax.CONFIG] = ""
    origin_recovery_table: Annotated[tuple[v.Recovery, ...], Syntax.RECOVERY_TABLE] = ()
    debug_attributes: Annotated[str, Syntax.RAW] = ""
    # How the partitioner cut the global parameters and result. A proto holds these, and text has no place for them.
    parameter_shardings: tuple[v.Sharding, ...] = ()
    output_sharding: v.Sharding | None = None
    unknown: Unknown = ()


NO_COMMON = Common()


def header_for(header: Header, old: v.ProgramShape, new: v.ProgramShape) -> Header:
    """The header for an entry with a new signature, without what it said of the parts that have changed."""
    is_renumbered = len(old.parameters) != len(new.parameters)
    kept = {at for at, pair in enumerate(zip(old.parameters, new.parameters, strict=False)) if compatible(*pair)}
    kept, keeps_result = set() if is_renumbered else kept, compatible(old.result, new.result)
    if len(kept) == len(old.parameters) == len(new.parameters) and keeps_result:
        return header
    if layouts := header.entry_computation_layout:
        stated = dict(enumerate(layouts.parameters))
        parameters = tuple(stated.get(at, shape) if at in kept else shape for at, shape in enumerate(new.parameters))
        layouts = v.ProgramShape(parameters, layouts.result if keeps_result else new.result)
    header = header.replace(
        entry_computation_layout=layouts,
        input_output_alias=tuple(each for each in header.input_output_alias if keeps_result and each.operand in kept),
        buffer_donor=tuple(each for each in header.buffer_donor if each[0] in kept),
    )
    if len(kept) < len(new.parameters) or is_renumbered:
        header = header.replace(allow_spmd_sharding_propagation_to_parameters=(), parameter_shardings=())
    return (
        header if keeps_result else header.replace(allow_spmd_sharding_propagation_to_output=(), output_sharding=None)
    )
