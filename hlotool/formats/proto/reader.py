"""From an HloModuleProto to a module."""

import math
import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

from hlotool.formats.proto.attributes import Reading, read_attributes, read_string_map
from hlotool.formats.proto.devices import read_sharding
from hlotool.formats.proto.provenance import read_origin_array, read_stack_frames
from hlotool.formats.proto.schema import Message
from hlotool.formats.proto.shapes import read_program_shape, read_shape
from hlotool.formats.proto.unread import has_unknown_fields, unknown_part
from hlotool.formats.proto.wire import UNKNOWN_FIELDS, checked, decoded, malformed, name_of
from hlotool.ir import attrs as a
from hlotool.ir.common import MAIN_THREAD, NO_COMMON, Common, Header
from hlotool.ir.errors import HloError, Source, UnsupportedError
from hlotool.ir.fields import Field, Syntax
from hlotool.ir.graph import Computation, Inst, Instruction, Module, Names
from hlotool.ir.op import Op, Trait
from hlotool.ir.ops import OPS, unknown_op
from hlotool.ir.threads import stamp_thread
from hlotool.ir.types import TYPES_BY_TEXT
from hlotool.ir.values import Aliasing, Recovery, Sharding
from hlotool.text.printer import print_instruction
from hlotool.text.scanner import KEYWORDS, quoted

T = TypeVar("T")

_RESERVED = frozenset(TYPES_BY_TEXT)
_OPCODE = re.compile(r"[a-z][\w\-]*", re.ASCII)
_EVERY_INSTRUCTION_HAS = (
    "name opcode shape id operand_ids control_predecessor_ids metadata sharding frontend_attributes backend_config "
    "backend_config_payload statistics_viz original_value"
)
# A newer XLA gives these to more opcodes than the table does, and they change what the op computes.
_SPREADING = ("sparsity_config", "block_scaling_config", "has_dynamic_root")
_MUST_ALIAS = 2
_SHARDING = Field("sharding", None, Syntax.SHARDING)


class _InstructionSource(Source):
    """A proto has no lines, so a message shows the instruction as text, and as its line its number in the file."""

    def __init__(self, path: str, number: int, module: Module, inst: Inst) -> None:
        self.path, self._number, self._module, self._inst = path, number, module, inst

    @cached_property
    def text(self) -> str:  # type: ignore[override]
        return print_instruction(self._module, self._inst)

    def position(self, offset: int) -> tuple[int, int]:
        return self._number, offset + 1

    def line_text(self, line: int) -> str:
        return self.text


def read_module(message: Message, path: str) -> Module:
    return _ModuleReader(message, path).read()


def _name(data: bytes, reserved: frozenset[str] = _RESERVED) -> str:
    name = name_of(data)
    return f"{name}_" if name in reserved else name


def _earlier(known: dict[int, T], ids: Sequence[int], what: str) -> list[T]:
    """Looking only at what came before is also what rules out cycles."""
    try:
        return [known[each] for each in ids]
    except KeyError as error:
        raise HloError(f"{what} with the id {error} is not defined before it", rule="undefined-name") from None


class _ModuleReader:
    def __init__(self, message: Message, path: str) -> None:
        self._message, self._path = message, path
        self._payloads = list(message.payloads)
        name = _name(message.name or b"module", _RESERVED | KEYWORDS)  # no % sets it apart from a keyword
        self._module = Module(name, [], Computation(""))
        self._computations: dict[int, Computation] = {}
        self._names = Names()
        self._shared: dict[Any, Any] = {}  # equal attributes as one object, which the verifier then checks once
        self._count = 0
        self._place = ""
        self._may_be_newer = False  # whether the computation that is being read has fields that the schema lacks
        self._unknown: list[tuple[str, str]] = []  # those of the module and of its computations

    def read(self) -> Module:
        try:
            return self._read()
        except HloError as error:
            (found,) = error.diagnostics
            raise type(error)(f"{self._path}: {self._place}{found.message}", rule=found.rule) from None

    def _read(self) -> Module:
        message, module = self._message, self._module
        schedule = {entry.key: entry.value.instruction_ids for entry in message.schedule.sequences}
        for each in message.computations:
            computation = self._read_computation(each, schedule.get(each.id))
            if self._computations.setdefault(each.id, computation) is not computation:
                raise malformed(f"its id {each.id} is used twice")
        self._place = ""
        by_name = (each.id for each in message.computations if each.name == message.entry_computation_name)
        entry_id = message.entry_computation_id
        entry_id = entry_id if entry_id in self._computations else next(by_name, None)
        if entry_id is None:
            raise malformed("the proto has no entry computation")
        module.computations, module.entry = list(self._computations.values()), self._computations[entry_id]
        module.header, module.span = self._read_header(), module.entry.span
        if message.stack_frame_index.ListFields():
            module.stack_frames = read_stack_frames(message.stack_frame_index)
        return module

    def _read_header(self) -> Header:
        message = self._message
        self._unknown += _as_attribute(UNKNOWN_FIELDS, unknown_part(message, ["computations"]))
        aliases = (
            Aliasing(
                tuple(e.output_shape_index), e.parameter_number, tuple(e.parameter_shape_index), e.kind == _MUST_ALIAS
            )
            for e in message.input_output_alias.entries
        )
        donors = ((each.parameter_number, tuple(each.parameter_shape_index)) for each in message.buffer_donor.entries)
        layout = read_program_shape(message.host_program_shape) if message.HasField("host_program_shape") else None
        return Header(
            is_scheduled=message.HasField("schedule"),
            input_output_alias=tuple(aliases),
            buffer_donor=tuple(donors),
            entry_computation_layout=layout,
            replica_count=max(message.device_assignment.replica_count, 1),
            num_partitions=max(message.device_assignment.computation_count or _partition_count(message), 1),
            frontend_attributes=read_string_map(message.frontend_attributes),
            backend_config=decoded(message.backend_config),
            parameter_shardings=tuple(map(self._read_sharding, message.spmd_parameters_shardings)),
            output_sharding=self._read_sharding(message.spmd_output_sharding)
            if message.HasField("spmd_output_sharding")
            else None,
            origin_recovery_table=tuple(map(_read_recovery, message.original_value_recovery_table.entries)),
            unknown=tuple(self._unknown),
        )

    def _read_sharding(self, message: Message) -> Sharding:
        sharding: Sharding = checked(_SHARDING, read_sharding(message, self._payloads))
        return sharding

    def _read_computation(self, message: Message, sequence: Sequence[int] | None) -> Computation:
        thread = decoded(message.execution_thread) or MAIN_THREAD
        computation = Computation(self._names.fresh(_name(message.name)), thread)
        computation.backend_config = decoded(message.backend_config)
        self._may_be_newer = has_unknown_fields(message)
        if self._may_be_newer:
            rest = unknown_part(message, ["instructions", "program_shape"])
            self._unknown += _as_attribute(f"{UNKNOWN_FIELDS}_of_{computation.name}", rest)
        by_id: dict[int, Inst] = {}
        names = Names()
        for each in message.instructions:
            name = names.fresh(_name(each.name))
            self._place = f"%{name} in %{computation.name}: "
            if each.id in by_id:
                raise malformed(f"its id {each.id} is used twice")
            inst = computation.add(self._read_instruction(each, name, by_id))
            if each.control_predecessor_ids:
                before = _earlier(by_id, each.control_predecessor_ids, "the control predecessor")
                computation.set_control_predecessors(inst, before)
            by_id[each.id] = inst
        self._place = f"%{computation.name}: "
        if message.root_id not in by_id:
            raise malformed(f"none of its instructions has the root's id {message.root_id}")
        computation.root = by_id[message.root_id]
        computation.span = computation.root.span
        if any(parameter.attrs.number != at for at, parameter in enumerate(computation.parameters)):
            raise HloError("its parameters are not numbered from 0 without gaps", rule="parameter-number")
        if sequence is not None:
            order = [by_id[each] for each in sequence if each in by_id]
            computation.restore_order(order)
            if len(order) != len(sequence) or computation.instructions != order:
                raise malformed("its schedule must list each instruction once, after those that it needs")
        return computation

    def _read_instruction(self, message: Message, name: str, by_id: dict[int, Inst]) -> Inst:
        opcode = decoded(message.opcode)
        if opcode not in OPS and not _OPCODE.fullmatch(opcode):
            raise malformed(f"{quoted(opcode[:40])} is no opcode")
        op = OPS.get(opcode) or unknown_op(opcode)
        operands = _earlier(by_id, message.operand_ids, "the operand")
        if operands and opcode in ("parameter", "constant"):
            raise malformed(f"a {opcode} has no operands")
        callees = _earlier(self._computations, message.called_computation_ids, "the computation")
        reading = Reading(message, read_shape(message.shape), operands, self._payloads)
        attrs = op.attrs(**read_attributes(op.attrs, reading), **_callee_attributes(op, callees, operands))
        if opcode != "constant":
            attrs = self._shared.setdefault(attrs, attrs)
        shared = read_attributes(Common, reading) | _unknown_attributes(op, message, self._may_be_newer)
        inst = Instruction(name, op, reading.shape, operands, attrs, Common(**shared) if shared else NO_COMMON)
        self._count += 1
        inst.source, inst.end = _InstructionSource(self._path, self._count, self._module, inst), len(name)
        if isinstance(attrs, a.AsyncStart):
            stamp_thread(attrs.calls, attrs.async_execution_thread)
        return inst


def _callee_attributes(op: Op, callees: list[Computation], operands: Sequence[Inst]) -> dict[str, Any]:
    """A proto has one list of callees, which the attributes share out."""
    if op.attrs is a.AsyncNext:  # older protos repeat the start's
        return {}
    fields = op.call_fields[::-1] if op.attrs is a.While else op.call_fields
    on_pred = op.attrs is a.Conditional and len(callees) == 2 and operands and operands[0].shape.element_type.is_pred
    for field in fields:
        if field.syntax is Syntax.COMPUTATION_LIST and not on_pred:
            return {field.name: tuple(callees)}
    if callees and Trait.UNKNOWN in op.traits:
        raise UnsupportedError(f"the opcode {op.name} is unknown, and calls computations")
    if not sum(field.required for field in fields) <= len(callees) <= len(fields):
        raise malformed(f"{op.name} cannot call {len(callees)} computations")
    return {field.name: callee for field, callee in zip(fields, callees, strict=False)}


def _unknown_attributes(op: Op, message: Message, may_be_newer: bool) -> dict[str, Any]:
    """What a newer XLA stores may change the meaning, so it is kept, as one unknown attribute of raw bytes."""
    if Trait.UNKNOWN in op.traits:
        kept = [field.name for field, _ in message.ListFields() if field.name not in _EVERY_INSTRUCTION_HAS.split()]
    else:
        kept = [name for name in _SPREADING if _is_set(message, name) and name not in op.attrs.field_names]
    data = unknown_part(message, kept) if may_be_newer else b""
    if kept:
        data = type(message)(**{name: getattr(message, name) for name in kept}).SerializeToString() + data
    return {"unknown": tuple(_as_attribute(UNKNOWN_FIELDS, data))} if data else {}


def _is_set(message: Message, name: str) -> bool:
    value = getattr(message, name)
    return value if isinstance(value, bool) else bool(message.HasField(name) and value.ByteSize())


def _as_attribute(key: str, data: bytes) -> list[tuple[str, str]]:
    return [(key, quoted(decoded(data)))] if data else []


def _partition_count(module: Message) -> int:
    """XLA keeps the counts outside the proto, but the partitioner leaves shardings that span all partitions."""
    shardings = [module.spmd_output_sharding, *module.spmd_parameters_shardings]
    leaves = [leaf for sharding in shardings for leaf in sharding.tuple_shardings or [sharding]]
    tilings = [
        leaf.tile_assignment_dimensions or [axis.size for axis in leaf.named_sharding.mesh.axes] for leaf in leaves
    ]
    return int(max(map(math.prod, tilings)))


def _read_recovery(entry: Message) -> Recovery:
    text = None
    if entry.HasField("recovery_module"):
        text = quoted(read_module(entry.recovery_module, "recovery module").to_text())[1:-1]
    return Recovery(read_origin_array(entry.old_original_array), read_origin_array(entry.new_original_array), text)
