"""Where each attribute of the opcode table lives in an HloInstructionProto, and how it is converted.

An attribute of a plain kind whose name is also the proto field's needs no entry here.

To add an attribute, declare its field in `schema.py`. If it has the attribute's name and a plain kind, that is all;
otherwise add one line to `_PATHS`. A test fails for any attribute that has no place.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from hlotool.formats.comparisons import implied_comparison_type
from hlotool.formats.proto import devices, provenance
from hlotool.formats.proto.literals import read_literal, write_literal
from hlotool.formats.proto.schema import Message, message_class
from hlotool.formats.proto.shapes import read_shape, write_shape
from hlotool.formats.proto.wire import (
    checked,
    decoded,
    encoded,
    malformed,
    name_of,
    payload_text,
    read_record,
    write_record,
)
from hlotool.ir import attrs as a
from hlotool.ir import values as v
from hlotool.ir.common import Common
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.fields import Attrs, Field, Syntax, fields_of, per_class
from hlotool.ir.graph import Inst
from hlotool.ir.limits import RANK
from hlotool.ir.literal import Literal
from hlotool.ir.record import Record
from hlotool.ir.shape import UNBOUNDED, Shape, compatible
from hlotool.ir.types import ElementType


class Reading(NamedTuple):
    """An instruction that is being read."""

    message: Message
    shape: Shape
    operands: Sequence[Inst]
    payloads: Sequence[bytes]


class Slot(NamedTuple):
    """`read` gives None for an absent attribute. `write` gives fields of the instruction, as nested dicts."""

    read: Callable[[Reading], Any]
    write: Callable[[Any, Inst], dict[str, Any]]


class _Codec(NamedTuple):
    """Between an attribute's value and the value of one proto field."""

    read: Callable[[Any], Any]
    write: Callable[[Any], Any]


_DOT_PATHS: dict[Any, str] = {
    f"{side}_{role}_dims": f"dot_dimension_numbers.{side}_{role}_dimensions"
    for side in ("lhs", "rhs")
    for role in ("batch", "contracting")
}
_PATHS: dict[str | tuple[type[Attrs], str], str] = {
    "algorithm": "precision_config.algorithm",
    "api_version": "custom_call_api_version",
    "barrier": "all_reduce_barrier",
    "convolution_kind": "conv_kind",
    "dim_labels": "convolution_dimension_numbers",
    "direction": "comparison_direction",
    "index": "tuple_index",
    "kind": "fusion_kind",
    "lhs_ragged_dims": "ragged_dot_dimension_numbers.lhs_ragged_dimensions",
    "number": "parameter_number",
    "operand_precision": "precision_config.operand_precision",
    "output_to_operand_aliasing": "output_operand_aliasing",
    "padding": "padding_config.dimensions",
    "parameter_replication": "parameter_replication.replicated_at_leaf_buffers",
    "rhs_group_dims": "ragged_dot_dimension_numbers.rhs_group_dimensions",
    "schedule": "custom_call_schedule",
    "shifts": "shuffle_mode.rotate.shifts",
    "slice": "slice_dimensions",
    "statistics": "statistics_viz",
    "window": "window.dimensions",
    (a.Cholesky, "lower"): "cholesky_options.lower",
    (a.Gather, "slice_sizes"): "gather_slice_sizes",
    (a.RngBitGenerator, "algorithm"): "rng_algorithm",
    **_DOT_PATHS,
    **{(a.RaggedDot, name): f"ragged_dot_dimension_numbers.{path}" for name, path in _DOT_PATHS.items()},
}
# Messages that hold several attributes under their own names.
_HOLDERS: dict[type[Attrs], str] = {
    a.Gather: "gather_dimension_numbers",
    a.Scatter: "scatter_dimension_numbers",
    a.TriangularSolve: "triangular_solve_options",
}
# What XLA ignores or does not store; none of it changes a value.
_NOT_STORED = {
    (a.AllReduce, "mode"),
    (a.ReduceScatter, "mode"),
    (a.AsyncNext, "async_execution_thread"),
}
# Where the zero that stands for "not set" is no value of the attribute.
_ZERO_IS_ABSENT = ("feature_group_count", "batch_group_count", "async_execution_thread", "padding_type")
# Elsewhere XLA demands even an empty message, such as a scalar's window; here one would show as `window={}`.
_ONLY_WHAT_IS_SET = (Common, a.CustomCall)
_ENUM_PREFIXES = ("ALG_", "CONVOLUTION_KIND_")
_WINDOW = ("size", "stride", "padding_low", "padding_high", "base_dilation", "window_dilation", "window_reversal")
_CONV_DIMS = tuple(f"{name}_dimension{'s' * name.endswith('spatial')}" for name in v.ConvDims.field_names)
_PADDING = ("edge_padding_low", "edge_padding_high", "interior_padding")
_ALIASING = ("output_shape_index", "operand_index", "operand_shape_index")
_SPARSITY = ("num_non_zero", "block_size", "dimension", "stride", "idx")


def _records(kind: type[Record], message_name: str, names: Sequence[str]) -> _Codec:
    return _Codec(
        lambda rows: tuple(read_record(kind, row, names) for row in rows),
        lambda rows: [write_record(message_name, row, names) for row in rows],
    )


def _read_float(value: float) -> float:
    """The shortest decimal of an f32, so that 0.001 does not come back as 0.0010000000474974513."""
    shorter = (float(f"{value:.{digits}g}") for digits in range(1, 10))
    return next((each for each in shorter if ElementType.F32.round(each) == value), value)


def _read_conv_dims(message: Message) -> v.ConvDims:
    dims = read_record(v.ConvDims, message, _CONV_DIMS)
    parts = [getattr(dims, name) for name in dims.field_names]
    for first, second, spatial in (parts[:3], parts[3:6], parts[6:]):
        if not all(0 <= axis < RANK for axis in (first, second, *spatial)):
            raise malformed("a convolution's dimension number is out of range")
    return dims


def _read_accuracy(message: Message) -> v.ResultAccuracy | None:
    if message.HasField("tolerance"):
        return v.ResultAccuracy(None, message.tolerance.atol, message.tolerance.rtol, message.tolerance.ulps)
    return v.ResultAccuracy("highest") if message.mode else None


def _write_accuracy(accuracy: v.ResultAccuracy) -> dict[str, Any]:
    if accuracy.mode:
        return {"mode": accuracy.mode.upper()}
    return {"tolerance": {"atol": accuracy.atol, "rtol": accuracy.rtol, "ulps": accuracy.ulps}}


def _read_sparsity(message: Message) -> v.SparsityConfig | None:
    sides = {field.name: read_record(v.TensorSparsity, side, _SPARSITY) for field, side in message.ListFields()}
    return v.SparsityConfig(**sides) if sides else None


def _write_sparsity(config: v.SparsityConfig) -> dict[str, Any]:
    sides = {"lhs": config.lhs, "rhs": config.rhs}
    return {name: write_record("TensorSparsity", side, _SPARSITY) for name, side in sides.items() if side}


def _read_block_scaling(message: Message) -> v.BlockScalingConfig | None:
    def read_side(side: Message) -> v.BlockScaling:
        zero = side.zero_idx if side.HasField("zero_idx") else None
        strides, steps, block_sizes = map(tuple, (side.strides, side.steps, side.block_sizes))
        subdimensions = tuple(tuple(each.dimensions) for each in side.scale_subdimensions)
        return v.BlockScaling(side.scale_idx, zero, strides, steps, block_sizes, subdimensions)

    sides = {field.name: read_side(side) for field, side in message.ListFields()}
    return v.BlockScalingConfig(**sides) if sides else None


def _write_block_scaling(config: v.BlockScalingConfig) -> dict[str, Any]:
    def write_side(side: v.BlockScaling) -> Message:
        message = write_record("BlockScaling", side, side.field_names[:-1])
        for dimensions in side.scale_subdimensions:
            message.scale_subdimensions.add(dimensions=dimensions)
        return message

    return {name: write_side(side) for name, side in (("lhs", config.lhs), ("rhs", config.rhs)) if side}


def _read_statistics(message: Message) -> v.Statistics | None:
    values = tuple((name_of(each.stat_name), each.stat_val) for each in message.statistics)
    return v.Statistics(message.stat_index_to_visualize, values) if values else None


def _write_statistics(statistics: v.Statistics) -> dict[str, Any]:
    values = [{"stat_name": encoded(name), "stat_val": value} for name, value in statistics.values]
    return {"stat_index_to_visualize": statistics.visualizing_index, "statistics": values}


def read_string_map(message: Message) -> tuple[tuple[str, str], ...]:
    return tuple(sorted({name_of(entry.key): decoded(entry.value) for entry in message.map}.items()))


def write_string_map(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    return {"map": [{"key": encoded(key), "value": encoded(value)} for key, value in pairs]}


def _read_literal(reading: Reading) -> Literal | None:
    return read_literal(reading.message.literal) if reading.message.HasField("literal") else None


def _read_constant(reading: Reading) -> Literal:
    literal = _read_literal(reading) or Literal(reading.shape, None)
    is_unbounded = any(UNBOUNDED in leaf.dims for leaf in reading.shape.leaves())
    if is_unbounded or not compatible(literal.shape, reading.shape):
        raise malformed(f"it is {reading.shape}, but its literal is {literal.shape}")
    return literal


def _write_literal(literal: Literal, inst: Inst) -> dict[str, Any]:
    if inst.opcode != "constant":
        return {"literal": write_literal(literal)}
    return {} if literal.values is None else {"literal": write_literal(literal, inst.shape)}


_SAME = _Codec(lambda value: value, lambda value: value)
_LIST = _Codec(tuple, list)
_TEXT = _Codec(decoded, encoded)
_CODECS: dict[Syntax, _Codec] = {
    Syntax.INT: _SAME,
    Syntax.BOOL: _SAME,
    Syntax.FLOAT: _Codec(_read_float, float),
    Syntax.STRING: _TEXT,
    Syntax.INT_LIST: _LIST,
    Syntax.BOOL_LIST: _LIST,
    Syntax.SHAPE: _Codec(read_shape, write_shape),
    Syntax.WINDOW: _records(v.WindowDim, "WindowDimension", _WINDOW),
    Syntax.SLICE: _records(v.SliceDim, "SliceDimension", ("start", "limit", "stride")),
    Syntax.PADDING: _records(v.PadDim, "PaddingDimension", _PADDING),
    Syntax.ALIASING: _records(v.Aliasing, "OperandAlias", _ALIASING),
    Syntax.DIM_LABELS: _Codec(_read_conv_dims, lambda dims: write_record("ConvolutionDimensions", dims, _CONV_DIMS)),
    Syntax.RESULT_ACCURACY: _Codec(_read_accuracy, _write_accuracy),
    Syntax.SPARSITY_CONFIG: _Codec(_read_sparsity, _write_sparsity),
    Syntax.BLOCK_SCALING: _Codec(_read_block_scaling, _write_block_scaling),
    Syntax.STATISTICS: _Codec(_read_statistics, _write_statistics),
    Syntax.STRING_MAP: _Codec(read_string_map, write_string_map),
}
_CHECKED_AS_TEXT = (Syntax.DIM_LABELS, Syntax.REPLICA_GROUPS, Syntax.SHARDING, Syntax.DOMAIN, Syntax.CHOICE)


def _choice_codec(field: Field, enum: Any) -> _Codec:
    numbers = {reduce(str.removeprefix, _ENUM_PREFIXES, each.name): each.number for each in enum.values}
    choices = {numbers[choice.upper()]: choice for choice in field.choices}

    def read(number: int) -> str | None:
        if number and number not in choices:
            raise UnsupportedError(f"{number} is no value of {field.key} that hlotool knows")
        return choices.get(number)

    def read_list(listed: Sequence[int]) -> tuple[str | None, ...]:
        return tuple(map(read, listed)) if any(listed) else ()

    if field.syntax is Syntax.CHOICE:
        return _Codec(read, lambda choice: numbers[choice.upper()])
    return _Codec(read_list, lambda listed: [numbers[choice.upper()] for choice in listed])


def _path_slot(field: Field, path: list[str], declared: Any) -> Slot:
    if declared.enum_type:
        codec = _choice_codec(field, declared.enum_type)
    else:
        codec = _TEXT if field.syntax is Syntax.CHOICE else _CODECS[field.syntax]
    zero_is_absent = field.default is None or field.name in _ZERO_IS_ABSENT

    def read(reading: Reading) -> Any:
        holder = reduce(getattr, path[:-1], reading.message)
        value = getattr(holder, path[-1])
        absent = not holder.HasField(path[-1]) if declared.has_presence else zero_is_absent and not value
        return None if absent else codec.read(value)

    def write(value: Any, inst: Inst) -> dict[str, Any]:
        fields: dict[str, Any] = reduce(lambda inner, name: {name: inner}, reversed(path), codec.write(value))
        return fields

    return Slot(read, write)


def _read_channel(reading: Reading) -> int | None:
    ids = [each for each in (reading.message.channel_id, reading.message.all_reduce_id) if each > 0]
    if len(ids) > 1:
        raise malformed("it has both a channel_id and an all_reduce_id")
    return ids[0] if ids else None


def _read_comparison_type(reading: Reading) -> str | None:
    """XLA stores the type always, and prints it only where the operands do not imply it."""
    implied = implied_comparison_type(reading.operands[0].shape.element_type) if reading.operands else ""
    stored = decoded(reading.message.comparison_type)
    return None if stored in ("", implied) else stored


def _read_comparison_order(reading: Reading) -> str | None:
    """The order that the operands imply is left out, like their type."""
    is_inexact = bool(reading.operands) and implied_comparison_type(reading.operands[0].shape.element_type) == "FLOAT"
    stored = decoded(reading.message.comparison_order).removesuffix("ORDER")
    return None if stored in ("", "PARTIAL" if is_inexact else "TOTAL") else stored


def _read_permuted_sizes(reading: Reading) -> tuple[tuple[int, ...], ...] | None:
    """The proto joins the slices' sizes. Each slice has as many as it has start indices."""
    sizes = list(reading.message.dynamic_slice_sizes)
    if not sizes or len(reading.operands) < 3:
        return None
    starts = [index[:-1] for index, _ in reading.operands[2].shape.indexed_leaves()]
    slices: dict[tuple[int, ...], list[int]] = {}
    if len(starts) != len(sizes):
        return (tuple(sizes),)  # for the verifier to judge
    for start, size in zip(starts, sizes, strict=True):
        slices.setdefault(start, []).append(size)
    return tuple(map(tuple, slices.values()))


def _read_config(reading: Reading) -> str:
    message = reading.message
    if message.HasField("backend_config_payload"):
        return payload_text(message.backend_config_payload, reading.payloads)
    return decoded(message.backend_config or message.custom_call_opaque)


def _read_domain(reading: Reading) -> v.Domain:
    """XLA's text and its protos call opposite sides the entry."""
    sides = (reading.message.domain_exit_sharding, reading.message.domain_entry_sharding)
    return v.Domain("sharding", *(devices.read_sharding(side, reading.payloads) for side in sides))


def _write_domain(domain: v.Domain, inst: Inst) -> dict[str, Any]:
    entry, exit = map(devices.write_sharding, (domain.entry, domain.exit))
    return {"domain_entry_sharding": exit, "domain_exit_sharding": entry}


def _submessage(name: str, read: Callable[[Message, Reading], Any], write: Callable[[Any], Message]) -> Slot:
    return Slot(
        lambda reading: read(getattr(reading.message, name), reading) if reading.message.HasField(name) else None,
        lambda value, _: {name: write(value)},
    )


def _read_metadata(message: Message, reading: Reading) -> v.Metadata | None:
    return provenance.read_metadata(message, reading.payloads) if message.ListFields() else None


_ONE_DIMENSION = Slot(
    lambda reading: next(iter(reading.message.dimensions), None),
    lambda axis, _: {"dimensions": [axis] if axis >= 0 else []},
)
_SPECIAL: dict[str | tuple[type[Attrs], str], Slot] = {
    "backend_config": Slot(_read_config, lambda text, _: {"backend_config": encoded(text)}),
    "channel_id": Slot(_read_channel, lambda channel, _: {"channel_id": channel}),
    "domain": Slot(_read_domain, _write_domain),
    "inferred_dimension": _ONE_DIMENSION,
    "iota_dimension": _ONE_DIMENSION,
    "is_associative": Slot(
        lambda reading: {1: True, 2: False}.get(reading.message.is_associative),
        lambda flag, _: {"is_associative": "TRI_STATE_TRUE" if flag else "TRI_STATE_FALSE"},
    ),
    "literal": Slot(_read_literal, _write_literal),
    "metadata": _submessage("metadata", _read_metadata, provenance.write_metadata),
    "operand_layout_constraints": Slot(
        lambda r: tuple(map(read_shape, r.message.operand_shapes_with_layout)) if r.message.constrain_layout else None,
        lambda shapes, _: {"constrain_layout": True, "operand_shapes_with_layout": list(map(write_shape, shapes))},
    ),
    "origin": _submessage("original_value", lambda m, r: provenance.read_origin(m, r.shape), provenance.write_origin),
    "replica_groups": Slot(lambda r: devices.read_groups(r.message), lambda groups, _: devices.write_groups(groups)),
    "sharding": _submessage("sharding", lambda m, r: devices.read_sharding(m, r.payloads), devices.write_sharding),
    "source_target_pairs": Slot(
        lambda reading: tuple((pair.source, pair.target) for pair in reading.message.source_target_pairs),
        lambda pairs, _: {"source_target_pairs": [{"source": source, "target": target} for source, target in pairs]},
    ),
    (a.CollectivePermute, "slice_sizes"): Slot(
        _read_permuted_sizes, lambda slices, _: {"dynamic_slice_sizes": [size for sizes in slices for size in sizes]}
    ),
    (a.Compare, "order"): Slot(_read_comparison_order, lambda word, _: {"comparison_order": encoded(word)}),
    (a.Compare, "type"): Slot(_read_comparison_type, lambda word, _: {"comparison_type": encoded(word)}),
    (a.Constant, "literal"): Slot(_read_constant, _write_literal),
    (a.Shuffle, "mode"): Slot(
        lambda reading: "rotate" if reading.message.shuffle_mode.HasField("rotate") else None,
        lambda mode, _: {"shuffle_mode": {mode: {}}},
    ),
    # Before jaxlib 0.11 every topk was stable and the field was never set, so a false one says nothing.
    (a.TopK, "is_stable"): Slot(lambda reading: None, lambda flag, _: {"is_stable": flag}),
    (a.Map, "dimensions"): Slot(
        lambda reading: tuple(range(reading.shape.rank)), lambda axes, _: {"dimensions": list(axes)}
    ),
}


def _declaration(path: list[str]) -> Any:
    """The descriptor of the field at a path into an instruction, or None."""
    found, holder = None, message_class("HloInstructionProto").DESCRIPTOR
    for name in path:
        found = holder and holder.fields_by_name.get(name)
        holder = found and found.message_type
    return found


def _slot(kind: type[Attrs], field: Field) -> Slot | None:
    if special := _SPECIAL.get((kind, field.name)) or _SPECIAL.get(field.name):
        return special
    listed = _PATHS.get((kind, field.name)) or _PATHS.get(field.name) or field.name
    for path in ([_HOLDERS.get(kind, ""), field.name], listed.split(".")):
        if declared := _declaration(path):
            return _path_slot(field, path, declared)
    return None


@per_class
def slots_of(kind: type[Attrs]) -> tuple[tuple[Field, Slot | None], ...]:
    """Each attribute but the callees, with its slot, or None if protos have no place for it."""
    stored = (field for field in fields_of(kind) if not field.calls and (kind, field.name) not in _NOT_STORED)
    return tuple((field, _slot(kind, field)) for field in stored)


def read_attributes(kind: type[Attrs], reading: Reading) -> dict[str, Any]:
    values = {}
    for field, slot in slots_of(kind):
        value = slot.read(reading) if slot else None
        if value is None and field.required:
            raise malformed(f"it has no {field.key}")
        if value is not None and value != field.default:
            values[field.name] = checked(field, value) if field.syntax in _CHECKED_AS_TEXT else value
    return values


def write_attributes(attrs: Attrs, inst: Inst, message: Message) -> None:
    for field, slot in slots_of(type(attrs)):
        value = getattr(attrs, field.name)
        if value is None or (value in ((), "") and value == field.default and isinstance(attrs, _ONLY_WHAT_IS_SET)):
            continue
        if slot:
            message.MergeFrom(type(message)(**slot.write(value, inst)))
        elif value != field.default:
            raise UnsupportedError(f"a proto has no place for the attribute {field.key}")
