"""The one way to make an instruction, behind `Builder`, `Rewriter`, the passes and the converters."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from hlotool.ir import attrs as a
from hlotool.ir import notation
from hlotool.ir.common import NO_COMMON, Common
from hlotool.ir.errors import HloError, Span
from hlotool.ir.fields import Attrs, Field, Syntax, fields_of
from hlotool.ir.graph import Computation, Inst, Instruction, Names
from hlotool.ir.groups import ListGroups, ReplicaGroups
from hlotool.ir.infer.base import RULE_NAMES, ShapeError
from hlotool.ir.literal import Literal
from hlotool.ir.op import Op, Trait
from hlotool.ir.ops import OPS
from hlotool.ir.python_values import attribute_value, checked_name, literal_of
from hlotool.ir.shape import Shape, compatible

R = TypeVar("R", bound=Attrs)

_SHAPE = Field("shape", None, Syntax.SHAPE)
_LITERAL = Field("literal", None, Syntax.LITERAL)
_PLAIN_TEXT = (Syntax.STRING, Syntax.CHOICE, Syntax.CONFIG, Syntax.COMPUTATION, Syntax.COMPUTATION_LIST)


class Cursor:
    """Appends instructions to a computation, under names that `fresh` makes unique.

    With an `origin`, they stand in for a part of that instruction, and have its metadata and its place in the source.
    Without, they have whatever `common` and `span` are set to.
    """

    def __init__(self, computation: Computation, fresh: Callable[[str], str], origin: Inst | None = None) -> None:
        self.computation = computation
        self.fresh = fresh
        self._prefix = f"{origin.name}." if origin else ""
        metadata = origin.common.metadata if origin else None
        self.common = Common(metadata=metadata) if metadata else NO_COMMON
        self.span: Span | None = origin.span if origin else None

    def add(
        self,
        op: Op | str,
        operands: Sequence[Inst] = (),
        attrs: Any = a.NO_ATTRS,
        shape: Shape | None = None,
        name: str | None = None,
    ) -> Inst:
        """Add an instruction with typed attributes. A shape that is given is trusted, and any other is inferred."""
        op = OPS[op] if isinstance(op, str) else op
        shape = shape or result_shape(op, operands, attrs)
        inst = Instruction(self.fresh(name or self._prefix + op.name), op, shape, operands, attrs, self.common)
        if span := self.span:
            inst.source, inst.start, inst.end = span.source, span.start, span.end
        return self.computation.add(inst)

    def emit(
        self,
        opcode: str,
        operands: Sequence[Inst],
        attributes: Mapping[str, Any],
        shape: Shape | str | None = None,
        name: str | None = None,
        after: Iterable[Inst] = (),
    ) -> Inst:
        """Add an instruction whose attributes are Python values or HLO text. Raises HloError, and then adds nothing."""
        op, after, attributes = op_named(opcode), tuple(after), dict(attributes)
        for operand in (*operands, *after):
            if not isinstance(operand, Instruction) or operand not in self.computation:
                message = f"{opcode}: {operand!r} is no instruction of %{self.computation.name}"
                raise HloError(message, rule="undefined-name")
        attrs, common = new_record(op, op.attrs, attributes), new_record(op, Common, attributes)
        refuse_attributes(op, attributes)
        if opcode == "parameter" and attrs.number != (following := len(self.computation.parameters)):
            raise HloError(f"the next parameter has number {following}", rule="parameter-number")
        _check_groups(op, attrs)
        result = result_shape(op, operands, attrs, as_shape(shape))
        inst = self.add(op, operands, attrs, result, checked_name(name) if name else None)
        inst.common = common.replace(metadata=common.metadata or self.common.metadata)
        self.computation.set_control_predecessors(inst, after)
        return inst

    def constant(self, value: Any, shape: Shape | str | None = None, name: str | None = None) -> Inst:
        """Add a number, nested lists, a NumPy array, a literal or its text. One number fills a whole shape."""
        wanted = as_shape(shape)
        literal = _value(_LITERAL, value) if isinstance(value, str | Literal) else literal_of(value, wanted)
        return self.emit("constant", (), {"literal": literal}, wanted, name)

    def parameter(self, number: int, shape: Shape, name: str | None = None) -> Inst:
        return self.add("parameter", (), a.Parameter(number=number), shape, name)

    def element(self, whole: Inst, index: int) -> Inst:
        return self.add("get-tuple-element", [whole], a.GetTupleElement(index=index), whole.shape.elements[index])

    def leaves(self, value: Inst) -> list[Inst]:
        """Take nested tuples apart."""
        if not value.shape.is_tuple:
            return [value]
        return [leaf for index in range(len(value.shape.elements)) for leaf in self.leaves(self.element(value, index))]

    def nest(self, shape: Shape, leaves: Iterator[Inst]) -> Inst:
        """The inverse of `leaves`."""
        if not shape.is_tuple:
            return next(leaves)
        return self.add("tuple", [self.nest(element, leaves) for element in shape.elements], shape=shape)


def scalar_computation(
    name: str,
    op: Op | str,
    parameters: Sequence[Shape],
    attrs: Any = a.NO_ATTRS,
    result: Shape | None = None,
    fresh: Callable[[str], str] | None = None,
) -> Computation:
    """A computation that applies one op to its first two parameters, as reducers and comparators do."""
    fresh = fresh or Names().fresh
    cursor = Cursor(Computation(fresh(name)), fresh)
    inputs = [cursor.parameter(number, shape, "p") for number, shape in enumerate(parameters)]
    cursor.computation.root = cursor.add(op, inputs[:2], attrs, result)
    return cursor.computation


def op_named(opcode: str) -> Op:
    op = OPS.get(opcode)
    if op is None or Trait.RETIRED in op.traits:
        raise HloError(f"today's HLO has no opcode {opcode!r}", rule="unknown-opcode")
    return op


def as_shape(given: Shape | str | None) -> Shape | None:
    return None if given is None else _value(_SHAPE, given)


def refuse_attributes(op: Op, left_over: Mapping[str, Any]) -> None:
    if left_over:
        known = ", ".join(field.name for field in op.fields if not field.retired) or "none of its own"
        raise HloError(f"{op.name} has no attribute {min(left_over)}; it has {known}", rule="unknown-attribute")


def _value(field: Field, given: Any) -> Any:
    if isinstance(given, str) and field.syntax not in _PLAIN_TEXT:
        return notation.parse_value(field, given)
    return attribute_value(field, given)


def new_record(op: Op, kind: type[Any], attributes: dict[str, Any]) -> Any:
    """Takes the fields of `kind` out of `attributes`."""
    values: dict[str, Any] = {}
    for field in fields_of(kind):
        given = None if field.retired else attributes.pop(field.name, None)
        if given is not None:
            values[field.name] = _value(field, given)
        elif field.required or (field.name == "to_apply" and kind in (a.AllReduce, a.Sort)):
            raise HloError(f"{op.name} needs the attribute {field.name}", rule="missing-attribute")
    return kind(**values)


def with_attributes(record: R, changes: dict[str, Any]) -> R:
    """The record with those of the changes that name its fields, which are taken out. None gives a field's default."""
    fields = [field for field in fields_of(type(record)) if field.name in changes]
    given = [(field, changes.pop(field.name)) for field in fields]
    values = {field.name: field.default if value is None else _value(field, value) for field, value in given}
    return record.replace(**values) if values else record


def _check_groups(op: Op, attrs: Any) -> None:
    groups: ReplicaGroups | None = getattr(attrs, "replica_groups", None)
    problem = None
    if getattr(attrs, "use_global_device_ids", False) and (
        attrs.channel_id is None or not (groups and groups.id_count)
    ):
        problem = "use_global_device_ids needs a channel_id and replica_groups"
    elif isinstance(groups, ListGroups) and op.name != "collective-broadcast":
        ids: Mapping[int, int] = Counter(member for group in groups.groups for member in group)
        if not all(groups.groups) or sorted(ids) != list(range(groups.id_count)):
            problem = f"replica_groups={groups} must hold each id from 0 to {groups.id_count - 1} once, in groups"
    if problem:
        raise HloError(f"{op.name}: {problem}", rule="replica-groups")


def result_shape(op: Op, operands: Sequence[Inst], attrs: Any, declared: Shape | None = None) -> Shape:
    """The declared shape if it fits, or without one the inferred shape. Raises HloError."""
    if not op.accepts(len(operands)):
        raise HloError(f"{op.name} cannot take {len(operands)} operands", rule="operand-count")
    try:
        if declared is None and op.name == "broadcast":  # inference would read `dimensions` as sizes, as XLA's does
            raise ShapeError("this op needs its result shape written out")
        inferred = op.infer([operand.shape for operand in operands], attrs, declared)
    except ShapeError as error:
        call = f"{op.name}({', '.join(f'{each.shape} %{each.name}' for each in operands)})"
        raise HloError(f"{call}: {error.message}", rule=error.rule or RULE_NAMES[op.infer]) from None
    if declared is None:
        return inferred.replace(layout=None) if op.name == "transpose" else inferred
    if not compatible(inferred, declared, mixed=Trait.EXACT_TYPE not in op.traits):
        raise HloError(f"this {op.name} gives {inferred}, not {declared}", rule="result-shape")
    return declared
