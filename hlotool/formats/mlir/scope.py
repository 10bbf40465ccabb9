"""Turning one region into one computation: what every rule of the reader builds with."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple, NoReturn

from hlotool.formats.mlir import annotations, strictness
from hlotool.formats.mlir.dense import Dense
from hlotool.formats.mlir.parser import Parser
from hlotool.formats.mlir.syntax import Operation, Region, Value
from hlotool.formats.mlir.table import OPS_BY_NAME, Fate, region_fields, translation
from hlotool.formats.mlir.types import write_type
from hlotool.formats.mlir.view import View
from hlotool.formats.names import as_name
from hlotool.ir.common import NO_COMMON, Common
from hlotool.ir.cursor import Cursor
from hlotool.ir.errors import Diagnostic, HloError, InputError, Span
from hlotool.ir.folding import KnownValues
from hlotool.ir.graph import Computation, Inst, Instruction
from hlotool.ir.groups import Mesh
from hlotool.ir.infer.base import RULE_NAMES, ShapeError
from hlotool.ir.literal import Literal, Scalar
from hlotool.ir.op import Op
from hlotool.ir.ops import OPS
from hlotool.ir.shape import Shape, compatible, is_unbounded, one_or_tuple
from hlotool.ir.types import ElementType
from hlotool.ir.wording import suggestion


class Element(NamedTuple):
    """A part of a tuple, which gets its get-tuple-element only once something uses it."""

    whole: Inst
    position: int


Bound = Inst | Element
# A rule gives the op's one result, or a tuple that holds its several; or else a list with an entry for each.
Rule = Callable[["Scope", View, list[Inst]], Inst | Sequence[Bound]]


# Applies a rule, and does something around it.
Wrapper = Callable[[Rule, "Scope", View, list[Inst]], Inst | Sequence[Bound]]


class Context:
    """What the computations of a module share."""

    def __init__(self, parser: Parser, rules: Mapping[str, Rule]) -> None:
        self.parser = parser
        self.rules = rules
        self.meshes: dict[str, Mesh] = {}
        self.wrappers: list[Wrapper] = []  # the innermost first
        self.faults: list[Diagnostic] = []
        self.known: KnownValues | None = None  # only while symbolic sizes are being refined
        # Gives a function's computation; while refining, the one for the operands of a call.
        self.function: Callable[[str, Sequence[Inst] | None], Computation | None] = lambda name, operands: None
        self._numbers = count(1)

    def fresh(self, wanted: str) -> str:
        """As in XLA's own names, the number also keeps a name from being a keyword such as `inf`."""
        stem = re.sub(r"\.[0-9]+$", "", wanted)
        return f"{as_name(stem)}.{next(self._numbers)}"


def is_cheap_constant(value: Value) -> bool:
    """Such a constant is made again in each region that uses it; any other value is passed in."""
    dense = value.producer.attributes.get("value") if value.producer and value.producer.name == "constant" else None
    return isinstance(dense, Dense) and dense.values is not None and len(dense.values) <= 1


class Scope:
    def __init__(self, context: Context, name: str, owner: Operation, parent: "Scope | None" = None) -> None:
        self.context = context
        self._parent = parent
        self.computation = Computation(context.fresh(name))
        self.computation.span = owner.span
        self.cursor = Cursor(self.computation, context.fresh)
        self.bound: dict[Value, Bound] = {}
        self._view = View(owner, context.meshes)  # of the op that is being translated
        self._common = NO_COMMON
        self._latest: Inst | None = None

    def refuse(self, message: str) -> NoReturn:
        self._view.refuse(message)

    def child(self, name: str = "region") -> "Scope":
        return Scope(self.context, name, self._view.operation, self)

    def add(self, opcode: str, *operands: Inst, shape: Shape | None = None, **attributes: Any) -> Inst:
        """Without a shape, it is inferred, and so the operands are checked."""
        op, operation = OPS[opcode], self._view.operation
        attrs = op.attrs(**attributes)
        if not op.accepts(len(operands)):
            self._view.fail(f"this op cannot take {len(operands)} operands")
        if shape is None or (self.context.known and is_unbounded(shape)):
            shape = self._inferred(op, operands, attrs, shape)
        self.cursor.common, self.cursor.span = self._common, operation.span
        self._latest = self.cursor.add(op, operands, attrs, shape)
        return self._latest

    def _inferred(self, op: Op, operands: Sequence[Inst], attrs: Any, declared: Shape | None) -> Shape:
        operation, is_refining = self._view.operation, self.context.known is not None
        try:
            shape = op.infer([operand.shape for operand in operands], attrs, declared)
        except ShapeError as error:
            message = f"{operation}: {'with the sizes of these arguments, ' * is_refining}{error.message}"
            kind = InputError if is_refining else HloError
            raise kind(message, operation.span, error.rule or RULE_NAMES[op.infer]) from None
        if is_refining and is_unbounded(shape):
            self.refuse(f"the sizes of {write_type(shape)} do not follow from those of the arguments")
        return shape.replace(layout=None) if declared and op.name == "transpose" else shape

    def constant(self, value: Scalar, shape: Shape) -> Inst:
        """One number in every place of an array."""
        scalar = Shape(shape.element_type)
        return self.broadcast(self.add("constant", shape=scalar, literal=Literal(scalar, (value,))), shape)

    def broadcast(self, scalar: Inst, like: Shape) -> Inst:
        """Anything but a scalar stays as it is."""
        if not scalar.shape.is_scalar or not like.dims:
            return scalar
        return self.add("broadcast", scalar, shape=like.with_type(scalar.shape.element_type))

    def convert(self, operand: Inst, element_type: ElementType) -> Inst:
        if operand.shape.element_type is element_type or not operand.shape.is_array:
            return operand
        return self.add("convert", operand, shape=operand.shape.with_type(element_type))

    def reshape(self, operand: Inst, dims: Sequence[int]) -> Inst:
        return self.add("reshape", operand, shape=Shape(operand.shape.element_type, tuple(dims)))

    def pack(self, parts: Sequence[Inst]) -> Inst:
        return parts[0] if len(parts) == 1 else self.add("tuple", *parts)

    def unpack(self, whole: Inst, count: int) -> list[Bound]:
        return [whole] if count == 1 else [Element(whole, index) for index in range(count)]

    def made(self, bound: Bound) -> Inst:
        return self.add("get-tuple-element", bound.whole, index=bound.position) if isinstance(bound, Element) else bound

    def value(self, value: Value) -> Inst:
        if value not in self.bound and (literal := self._known_outside(value)):
            self.bound[value] = self.add("constant", shape=literal.shape, literal=literal)
        if value not in self.bound:
            if not value.producer or value.producer.name != "constant":
                self._view.refuse(
                    f"%{value.name} lies outside this region, which in HLO can only use constants from there"
                )
            self.translate(value.producer)
        found = self.bound[value] = self.made(self.bound[value])
        return found

    def _known_outside(self, value: Value) -> Literal | None:
        """While refining, a size from an enclosing region is as good as a constant."""
        outer, known = self._parent, self.context.known
        while known and outer and value not in outer.bound:
            outer = outer._parent
        literal = known.of(outer.value(value)) if known and outer else None
        return literal if isinstance(literal, Literal) else None

    def parameters(self, arguments: Sequence[Value], shapes: Sequence[Shape] | None = None) -> list[Inst]:
        """`shapes` stand in for those that the arguments declare."""
        made = []
        for number, argument in enumerate(arguments):
            shape = shapes[number] if shapes else argument.shape
            inst = self.bound[argument] = self.add("parameter", shape=shape, number=number)
            inst.name, inst.start, inst.end = self.context.fresh(argument.name), argument.start, argument.end
            inst.common = self._located(argument, Span(self.context.parser.source, argument.start, argument.end))
            made.append(inst)
        return made

    def _located(self, item: Operation | Value, span: Span) -> Common:
        metadata = self.context.parser.locations.metadata(item.location, span) if item.location else None
        return Common(metadata=metadata) if metadata else NO_COMMON

    def run(self, region: Region) -> list[Value]:
        """Translate the region's ops, and give what it returns."""
        if not region.operations or region.operations[-1].name != "return":
            self._view.fail("a region must end with a return")
        *operations, last = region.operations
        for operation in operations:
            self.translate(operation)
        self._view, self._common = View(last, self.context.meshes), NO_COMMON
        return last.operands

    def finish(self, returned: Sequence[Value]) -> Computation:
        """Several results form a tuple; if they are all the parts of one, that is the root."""
        parts = [self.bound.get(value) for value in returned]
        whole = parts[0].whole if len(parts) > 1 and isinstance(parts[0], Element) else None
        if whole and parts == self.unpack(whole, len(whole.shape.elements)):
            self.computation.root = whole
        else:
            self.computation.root = self.pack([self.value(value) for value in returned])
        return self.computation

    def callee(self, region: Region, name: str = "region") -> Computation:
        """A region whose arguments are the computation's parameters."""
        scope = self.child(name)
        scope.parameters(region.arguments)
        return scope.finish(scope.run(region))

    def adder(self, scalar: Shape) -> Computation:
        scope = self.child("add")
        scope.computation.root = scope.add("add", *(scope.add("parameter", shape=scalar, number=n) for n in (0, 1)))
        return scope.computation

    def function(self, view: View, name: str, operands: Sequence[Inst] | None = None) -> Computation:
        return self.context.function(name, operands) or view.fail(f"there is no function @{name} with a body")

    def translate(self, operation: Operation) -> None:
        outer = self._view, self._common
        view = self._view = View(operation, self.context.meshes)
        self._common = self._located(operation, operation.span)
        rule = self.context.rules.get(operation.name)
        if rule is None and operation.name not in OPS_BY_NAME:
            close = suggestion(operation.name, [*OPS_BY_NAME, *self.context.rules])
            if close or operation.name in ("return", "func", "module"):
                view.fail(f"there is no such op{close or ' in this place'}")
            view.refuse("HLO has no counterpart of this op")
        operands = [self.value(operand) for operand in operation.operands]
        self._latest = None
        rule = rule or Scope.by_table
        for wrapper in self.context.wrappers:
            rule = partial(wrapper, rule)
        made = rule(self, view, operands)
        if isinstance(made, Instruction):
            if made is self._latest:
                self.annotate(made, view)
            made = self.unpack(made, len(operation.result_shapes))
        view.check_spelling()
        if not self.context.parser.has_quantized(operation):
            self.context.faults += strictness.faults(operation)
        self._bind(view, made)
        self._view, self._common = outer

    def annotate(self, inst: Inst, view: View) -> Inst:
        """Give the instruction that stands for an op the op's name, sharding and frontend attributes."""
        results = view.operation.results
        if results and not results[0].name.isdigit():
            inst.name = self.context.fresh(results[0].name)
        annotations.annotate(inst, view)
        return inst

    def _bind(self, view: View, made: Sequence[Bound]) -> None:
        operation = view.operation
        if len(made) != len(operation.result_shapes):
            view.fail(f"this op has {len(made)} results, not {len(operation.result_shapes)}")
        for bound, declared in zip(made, operation.result_shapes, strict=True):
            shape = bound.whole.shape.at([bound.position]) if isinstance(bound, Element) else bound.shape
            if shape is None:
                view.fail(f"this op does not have {len(made)} results")
            # A future's type tells only the result, and the start that it stands for also holds the operands.
            if not compatible(shape, declared) and operation.name != "async_start":
                problem = f"this op gives {write_type(shape)}, not {write_type(declared)}"
                if self.context.known:
                    raise InputError(f"{operation}: with the sizes of these arguments, {problem}", operation.span)
                view.fail(problem)
        self.bound.update(zip(operation.results, made, strict=False))

    def by_table(
        self, view: View, operands: Sequence[Inst], op: Op | None = None, shape: Shape | None = None, **known: Any
    ) -> Inst:
        """An op that is one instruction, with its attributes as the table says; those in `known` are given."""
        operation = view.operation
        op = op or OPS_BY_NAME[operation.name]
        if not op.accepts(len(operands)):
            view.fail(f"this op cannot take {len(operands)} operands")
        for field, codec in translation(op):
            if field.name in known or isinstance(codec, Fate):
                continue
            if (value := codec.read(view)) is not None:
                if isinstance(value, str) and field.choices and value not in field.choices:
                    view.refuse(f"HLO has no {field.name} like {value}", field.name)
                known[field.name] = value
            elif field.required:
                view.fail(f"the attribute for HLO's `{field.name}` is missing")
        fields = [field for field in region_fields(op) if field.name not in known]
        for field, region in zip(fields, regions(view, len(fields)), strict=True):
            known[field.name] = self.callee(region)
        return self.add(op.name, *operands, shape=shape or one_or_tuple(operation.result_shapes), **known)


def regions(view: View, count: int) -> list[Region]:
    if len(view.operation.regions) != count:
        view.fail(f"this op takes {count} regions, not {len(view.operation.regions)}")
    return view.operation.regions


def arrays(view: View, operands: Sequence[Inst], count: int) -> Sequence[Inst]:
    if len(operands) != count or not all(operand.shape.is_array for operand in operands):
        view.fail(f"this op takes {count} tensors")
    return operands


def result(view: View) -> Shape:
    """The type of an op's one tensor."""
    shapes = view.operation.result_shapes
    return shapes[0] if len(shapes) == 1 and shapes[0].is_array else view.fail("this op gives one tensor")
