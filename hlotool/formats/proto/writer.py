"""From a module in today's spelling to an HloModuleProto."""

from typing import Any

from hlotool.formats.proto.attributes import write_attributes, write_string_map
from hlotool.formats.proto.devices import write_sharding
from hlotool.formats.proto.provenance import write_origin_array, write_stack_frames
from hlotool.formats.proto.schema import Message
from hlotool.formats.proto.shapes import write_program_shape, write_shape
from hlotool.formats.proto.wire import UNKNOWN_FIELDS, encoded, new
from hlotool.ir import attrs as a
from hlotool.ir import limits
from hlotool.ir.common import MAIN_THREAD, Header, Unknown
from hlotool.ir.errors import HloError, LimitError, Source, UnsupportedError
from hlotool.ir.fields import Field, Syntax
from hlotool.ir.graph import Computation, Inst, Module, Names
from hlotool.ir.op import Trait
from hlotool.ir.values import Recovery
from hlotool.text.fragments import parse_value
from hlotool.text.parser import read_modules

_STRING = Field("string", None, Syntax.STRING)


def write_module(module: Module) -> Message:
    return _ModuleWriter(module).write()


class _ModuleWriter:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._computation_ids = {each: number for number, each in enumerate(module.computations, 1)}
        self._ids = {each: number for number, each in enumerate(module.instructions(), 1)}
        self._fused = {inst.attrs.calls for inst in self._ids if inst.opcode == "fusion"}
        self._names = _unique_names(list(self._ids))

    def write(self) -> Message:
        module, header = self._module, self._module.header
        layout = header.entry_computation_layout or module.entry.signature
        message = new(
            "HloModuleProto",
            name=encoded(module.name),
            entry_computation_name=encoded(module.entry.name),
            entry_computation_id=self._computation_ids[module.entry],
            host_program_shape=write_program_shape(layout, [b"p%d" % at for at in range(len(layout.parameters))]),
            stack_frame_index=module.stack_frames and write_stack_frames(module.stack_frames),
            **_header_fields(header, module),
        )
        for computation in module.computations:
            self._write_computation(computation, message.computations.add())
            if header.is_scheduled and computation not in self._fused:
                order = {"instruction_ids": [self._ids[inst] for inst in computation.instructions]}
                message.schedule.sequences.add(key=self._computation_ids[computation], value=order)
        _restore_unknown(header.unknown, message)
        return message

    def _write_computation(self, computation: Computation, message: Message) -> None:
        message.name, message.id = encoded(computation.name), self._computation_ids[computation]
        message.root_id, message.is_fusion_computation = self._ids[computation.root], computation in self._fused
        message.execution_thread = b"" if computation.thread == MAIN_THREAD else encoded(computation.thread)
        message.backend_config = encoded(computation.backend_config)
        names = [self._names[parameter] for parameter in computation.parameters]
        message.program_shape.CopyFrom(write_program_shape(computation.signature, names))
        for inst in computation.instructions:
            try:
                self._write_instruction(inst, message.instructions)
            except HloError as error:
                raise type(error)(f"%{inst.name}: {error.diagnostics[0].message}", inst.span) from None
            except ValueError as error:  # a number that is too wide for its field, or a pair that is none
                raise UnsupportedError(f"%{inst.name} does not fit into a proto: {error}", inst.span) from None

    def _write_instruction(self, inst: Inst, instructions: Message) -> None:
        if Trait.RETIRED in inst.op.traits:
            raise UnsupportedError(f"today's XLA has no opcode {inst.opcode}")
        callees = () if inst.op.attrs is a.AsyncNext else inst.called
        message = instructions.add(
            name=self._names[inst],
            opcode=encoded(inst.opcode),
            shape=write_shape(inst.shape),
            id=self._ids[inst],
            operand_ids=[self._ids[each] for each in inst.operands],
            control_predecessor_ids=[self._ids[each] for each in inst.control_predecessors],
            called_computation_ids=[
                self._computation_ids[each] for each in (callees[::-1] if inst.op.attrs is a.While else callees)
            ],
        )
        write_attributes(inst.attrs, inst, message)
        write_attributes(inst.common, inst, message)
        _restore_unknown(inst.common.unknown, message)


def _restore_unknown(attributes: Unknown, message: Message) -> None:
    for key, text in attributes:
        if key != UNKNOWN_FIELDS:
            raise UnsupportedError(f"a proto has no place for the attribute {key}")
        message.MergeFromString(encoded(parse_value(_STRING, text)))


def _unique_names(instructions: list[Inst]) -> dict[Inst, bytes]:
    """Text may use a name again in another computation; a proto may not."""
    first = {inst.name: inst for inst in reversed(instructions)}
    names = Names(first)
    return {inst: encoded(inst.name if first[inst.name] is inst else names.fresh(inst.name)) for inst in instructions}


def _header_fields(header: Header, module: Module) -> dict[str, Any]:
    aliases = [
        {
            "output_shape_index": each.output_index,
            "parameter_number": each.operand,
            "parameter_shape_index": each.operand_index,
            "kind": "MUST_ALIAS" if each.must_alias else "MAY_ALIAS",
        }
        for each in header.input_output_alias
    ]
    donors = [{"parameter_number": number, "parameter_shape_index": index} for number, index in header.buffer_donor]
    fields: dict[str, Any] = {"input_output_alias": {"entries": aliases}, "buffer_donor": {"entries": donors}}
    fields["backend_config"] = encoded(header.backend_config)
    fields["spmd_parameters_shardings"] = list(map(write_sharding, header.parameter_shardings))
    fields["spmd_output_sharding"] = header.output_sharding and write_sharding(header.output_sharding)
    if header.frontend_attributes:
        fields["frontend_attributes"] = write_string_map(header.frontend_attributes)
    if header.origin_recovery_table:
        fields["original_value_recovery_table"] = {"entries": list(map(_write_recovery, header.origin_recovery_table))}
    replicas, partitions = header.replica_count, header.num_partitions
    if max(replicas, partitions, replicas * partitions) > limits.EXPANDED_IDS:
        raise LimitError(
            f"{replicas} x {partitions} devices are past the limit of {limits.EXPANDED_IDS:,}", module.span
        )
    if min(replicas, partitions) > 0 and replicas * partitions > 1:  # the only place in a proto for these counts
        columns = [{"replica_device_ids": range(at, replicas * partitions, partitions)} for at in range(partitions)]
        fields["device_assignment"] = {
            "replica_count": replicas,
            "computation_count": partitions,
            "computation_devices": columns,
        }
    return fields


def _write_recovery(entry: Recovery) -> Message:
    module = None
    if entry.module is not None:
        source = Source(parse_value(_STRING, f'"{entry.module}"'))
        recovery = next(read_modules(source, 0, len(source.text)))
        if not isinstance(recovery, Module):
            raise recovery
        module = write_module(recovery)
    arrays = write_origin_array(entry.original), write_origin_array(entry.placeholder)
    return new("Recovery", old_original_array=arrays[0], new_original_array=arrays[1], recovery_module=module)
