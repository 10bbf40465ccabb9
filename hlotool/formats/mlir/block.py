"""Turning computations into the ops of one function: what every rule of the writer builds with."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from hlotool.formats.mlir.codecs import Written
from hlotool.formats.mlir.dense import write_dense
from hlotool.formats.mlir.locations import LocationWriter
from hlotool.formats.mlir.spelling import Attributes, Ssa, dictionary, spell, types
from hlotool.formats.mlir.table import Fate, op_name, translation
from hlotool.formats.mlir.tokens import write_name, write_string
from hlotool.ir.common import Common
from hlotool.ir.errors import Diagnostic, HloError, Span, UnsupportedError
from hlotool.ir.graph import Computation, Inst, Module, Names
from hlotool.ir.infer.base import RULE_NAMES, ShapeError
from hlotool.ir.literal import Literal
from hlotool.ir.ops import OPS
from hlotool.ir.shape import Shape, compatible
from hlotool.ir.types import ElementType
from hlotool.text.devices import write_sharding

# MLIR's ops have several results where HLO's have a tuple, so a tuple is a list until something needs it whole.
Node = Ssa | list["Node"]
Rule = Callable[["Block", Inst, list[Node]], Node]

_DEEPEST_REGION = 16
_SMALL = 16  # instructions; such a computation is repeated in each region that runs it


class Partitioning:
    """How shardings are written. This is GSPMD's way, in which each is the text of HLO's."""

    def declarations(self) -> list[str]:
        """The lines that come before the functions."""
        return []

    def of_op(self, inst: Inst) -> dict[str, str]:
        return annotations(inst.common)

    def of_parameter(self, inst: Inst) -> dict[str, str]:
        return annotations(inst.common)

    def of_results(self, root: Inst) -> list[dict[str, str]]:
        """For each result of a function. A root that only packs them has no op, so its sharding goes to them."""
        shapes, sharding = result_shapes(root.shape), root.common.sharding
        if root.opcode == "tuple" and sharding and len(sharding.elements) == len(shapes) > 1:
            return [annotations(Common(sharding=each)) for each in sharding.elements]
        return [{} for _ in shapes]

    def translate(self, block: "Block", inst: Inst, nodes: list[Node]) -> Node | None:
        """The value of an instruction that stands for an op of the partitioner's own."""
        return None


class Export:
    """What the functions of a module share."""

    def __init__(
        self, module: Module, dialect: str, rules: Mapping[str, Rule], fallback: Rule, partitioning: Partitioning
    ) -> None:
        self.module = module
        self.partitioning = partitioning
        self.locations = LocationWriter(module)
        self.dialect = dialect
        self.rules = rules
        self.fallback = fallback
        self.symbols = {module.entry: "main"}
        self.unwritten = [module.entry]
        self._names = Names(["main"])
        self._callers = Counter(callee for inst in module.instructions() for callee in inst.called)
        self._losses: dict[str, list[Span | None]] = {}

    def symbol(self, computation: Computation) -> str:
        if computation not in self.symbols:
            self.symbols[computation] = self._names.fresh(computation.name)
            self.unwritten.append(computation)
        return "@" + write_name(self.symbols[computation])

    def may_inline(self, computation: Computation, depth: int) -> bool:
        """Otherwise the region calls a function, so that the text neither doubles nor deepens at each level."""
        if self._callers[computation] == 1 and depth < _DEEPEST_REGION:
            return True
        members = computation.instructions
        return len(members) <= _SMALL and not any(inst.op.call_fields for inst in members)

    def lose(self, what: str, span: Span | None) -> None:
        self._losses.setdefault(what, []).append(span)

    def losses(self) -> list[Diagnostic]:
        return [
            Diagnostic(
                f"{self.dialect} cannot carry {what}" + f" ({len(spans)} places)" * (len(spans) > 1),
                spans[0], "not-carried", "warning",
            )
            for what, spans in self._losses.items()
        ]  # fmt: skip


def annotations(common: Common) -> dict[str, str]:
    found = {}
    if common.sharding:
        found["mhlo.sharding"] = write_string(write_sharding(common.sharding))
    if common.frontend_attributes:
        found["mhlo.frontend_attributes"] = string_map(common.frontend_attributes)
    return found


def string_map(pairs: Iterable[tuple[str, str]]) -> str:
    return dictionary({key: write_string(value) for key, value in pairs})


def result_shapes(shape: Shape) -> Sequence[Shape]:
    """A function's results. A tuple of one stays a tuple, since one result is read back as itself."""
    return shape.elements if shape.is_tuple and len(shape.elements) != 1 else (shape,)


def tree(shape: Shape, leaves: Iterator[Node]) -> Node:
    return [tree(element, leaves) for element in shape.elements] if shape.is_tuple else next(leaves)


class Block:
    def __init__(self, export: Export, inst: Inst, names: Names | None = None, depth: int = 0) -> None:
        self.export = export
        self.dialect = export.dialect
        self.lines: list[str] = []
        self.inst = inst  # the one that is being translated
        self.extras: dict[str, str] = {}  # its annotations, until the op that stands for it takes them
        self._names = names or Names()
        self._depth = depth
        self._location = ""

    def refuse(self, message: str, key: str = "") -> NoReturn:
        raise UnsupportedError(f"%{self.inst.name}: {message}", self.inst.span_of(key))

    def lose(self, what: str) -> None:
        self.export.lose(what, self.inst.span)

    def argument(self, name: str, shape: Shape) -> Ssa:
        stem = re.sub(r"[^\w.\-]", "_", name, flags=re.ASCII)
        return Ssa("%" + self._names.fresh(stem if stem[:1].isalpha() else f"_{stem}"), shape)

    def emit(
        self,
        name: str,
        operands: Sequence[Ssa],
        results: Sequence[Shape],
        attributes: Attributes | None = None,
        regions: Sequence[str] = (),
        is_main: bool = False,
    ) -> list[Ssa]:
        """A name without a dialect is one of the module's. The main op of an instruction gets its annotations."""
        extras, self.extras = (self.extras, {}) if is_main else ({}, self.extras)
        full_name = name if "." in name else f"{self.dialect}.{name}"
        text = spell(full_name, self.dialect, operands, results, attributes or {}, regions, extras)
        base = self.argument(self.inst.name if is_main else full_name.partition(".")[2], self.inst.shape).name
        defined = f"{base}{f':{len(results)}' * (len(results) > 1)} = " if results else ""
        self.lines.append(f"{'  ' * (self._depth + 2)}{defined}{text}{self._location}")
        return [Ssa(f"{base}#{at}" if len(results) > 1 else base, shape) for at, shape in enumerate(results)]

    def one(self, opcode: str, operands: Sequence[Ssa], shape: Shape, **attrs: Any) -> Ssa:
        """A helper op, given as HLO would have it."""
        op = OPS[opcode]
        name = op_name(op, self.dialect)
        assert name
        return self.emit(name, operands, [shape], self.attributes(opcode, op.attrs(**attrs)))[0]

    def attributes(self, opcode: str, attrs: Any) -> dict[str, Written]:
        """An instruction's attributes, as the table translates them."""
        found: dict[str, Written] = {}
        for field, codec in translation(OPS[opcode]):
            value = getattr(attrs, field.name)
            is_default = not field.required and value == field.default
            if not isinstance(codec, Fate):
                if value is not None and (codec.always or not is_default):
                    found |= codec.write(value, self.dialect)
            elif codec is Fate.DROPPED and not is_default:
                self.lose(f"{field.key} on {opcode}")
            elif codec is Fate.REFUSED and not is_default:
                self.refuse(f"{self.dialect} has no {opcode} with {field.key}", field.name)
        return found

    def constant(self, literal: Literal, is_main: bool = False) -> Ssa:
        shape = Shape(literal.shape.element_type, literal.shape.dims)
        return self.emit("constant", [], [shape], {"value": write_dense(literal)}, is_main=is_main)[0]

    def convert(self, value: Ssa, element_type: ElementType) -> Ssa:
        if value.shape.element_type is element_type or not value.shape.is_array:
            return value
        return self.one("convert", [value], value.shape.with_type(element_type))

    def reshape(self, value: Ssa, dims: Iterable[int]) -> Ssa:
        shape = Shape(value.shape.element_type, tuple(dims))
        return value if shape.dims == value.shape.dims else self.one("reshape", [value], shape)

    def transpose(self, value: Ssa, order: Sequence[int]) -> Ssa:
        if list(order) == sorted(order):
            return value
        shape = Shape(value.shape.element_type, tuple(value.shape.dims[axis] for axis in order))
        return self.one("transpose", [value], shape, dimensions=tuple(order))

    def whole(self, node: Node) -> Ssa:
        if isinstance(node, Ssa):
            return node
        parts = list(map(self.whole, node))
        return self.one("tuple", parts, Shape(ElementType.TUPLE, elements=tuple(each.shape for each in parts)))

    def part(self, node: Node, index: int) -> Node:
        if isinstance(node, Ssa):
            return self.one("get-tuple-element", [node], node.shape.elements[index], index=index)
        return node[index]

    def parts(self, node: Node) -> list[Node]:
        return [self.part(node, at) for at in range(len(node.shape.elements))] if isinstance(node, Ssa) else node

    def leaves(self, node: Node) -> list[Ssa]:
        if isinstance(node, Ssa) and not node.shape.is_tuple:
            return [node]
        return [leaf for part in self.parts(node) for leaf in self.leaves(part)]

    def fit(self, node: Node, shape: Shape) -> Node:
        """HLO lets float types and dynamic marks differ from what is declared; MLIR needs a convert."""
        if isinstance(node, Ssa) and node.shape.to_text(False) == shape.to_text(False):
            return node
        if shape.is_tuple:
            return [self.fit(*pair) for pair in zip(self.parts(node), shape.elements, strict=True)]
        return self.one("convert", [self.whole(node)], shape)

    def results(self, node: Node, shape: Shape) -> list[Ssa]:
        """A value as a function returns it."""
        return list(map(self.whole, self.parts(node) if len(result_shapes(shape)) != 1 else [node]))

    def call(self, computation: Computation, arguments: Sequence[Node], is_main: bool = False) -> Node:
        signature = computation.signature
        operands = [self.whole(self.fit(*pair)) for pair in zip(arguments, signature.parameters, strict=True)]
        callee = {"callee": self.export.symbol(computation)}
        made = self.emit("func.call", operands, result_shapes(signature.result), callee, is_main=is_main)
        return made[0] if len(made) == 1 else list(made)

    def region(
        self, shapes: Sequence[Shape], body: Callable[["Block", list[Ssa]], Sequence[Ssa]], terminator: str = ""
    ) -> str:
        inner = Block(self.export, self.inst, self._names, self._depth + 1)
        arguments = [inner.argument("arg", shape) for shape in shapes]
        inner.finish(terminator or f"{self.dialect}.return", body(inner, arguments))
        indent = "  " * (self._depth + 2)
        listed = ", ".join(f"{each.name}: {types([each.shape], self.dialect)}" for each in arguments)
        return "\n".join(["{", *[f"{indent}^bb0({listed}):"] * bool(arguments), *inner.lines, indent + "}"])

    def finish(self, name: str, values: Sequence[Ssa]) -> None:
        listed = f" {', '.join(each.name for each in values)} : {types([each.shape for each in values], self.dialect)}"
        self.lines.append(f"{'  ' * (self._depth + 2)}{name}{listed * bool(values)}")

    def apply(self, computation: Computation, arguments: Sequence[Node]) -> Node:
        """Run a computation in a region."""
        if not self.export.may_inline(computation, self._depth):
            return self.call(computation, arguments)
        fitted = [self.fit(*pair) for pair in zip(arguments, computation.signature.parameters, strict=True)]
        outer = self.inst
        result = self.run(computation, fitted)
        self.inst, self._location = outer, ""
        return result

    def run(self, computation: Computation, arguments: Sequence[Node]) -> Node:
        values = dict(zip(computation.parameters, arguments, strict=True))
        for inst in computation.instructions:
            if inst not in values:
                values[inst] = self._translate(inst, [values[operand] for operand in inst.operands])
        self._location = ""
        return values[computation.root]

    def _translate(self, inst: Inst, operands: list[Node]) -> Node:
        self.inst, self.extras = inst, self.export.partitioning.of_op(inst)
        self._location = self.export.locations.location(inst)
        if (made := self.export.partitioning.translate(self, inst, operands)) is not None:
            return made
        rule = self.export.rules.get(inst.opcode, self.export.fallback)
        if rule is not self.export.fallback or inst.called or inst.shape.is_tuple or not inst.op.accepts(len(operands)):
            _check_shape(inst)
        try:
            made = rule(self, inst, operands)
        except UnsupportedError as error:
            if error.diagnostics[0].span or inst.span is None:
                raise
            raise type(error)(f"%{inst.name}: {error.diagnostics[0].message}", inst.span) from None
        if self.extras and inst.opcode not in ("tuple", "get-tuple-element", "send-done", "recv-done"):
            self.lose(f"shardings and frontend attributes on {inst.opcode}")
        return made if inst.opcode in ("tuple", "get-tuple-element") else self.fit(made, inst.shape)


def _check_shape(inst: Inst) -> None:
    """An op that is taken apart must fit together. Any other is written as it stands, right or wrong."""
    if not inst.op.accepts(len(inst.operands)):
        raise HloError(
            f"%{inst.name}: {inst.opcode} cannot take {len(inst.operands)} operands", inst.span, "operand-count"
        )
    try:
        inferred = inst.op.infer([operand.shape for operand in inst.operands], inst.attrs, inst.shape)
    except ShapeError as error:
        rule = error.rule or RULE_NAMES[inst.op.infer]
        raise HloError(f"%{inst.name}: {error.message}", inst.span_of(error.key), rule) from None
    if not compatible(inferred, inst.shape, mixed=True):
        message = f"%{inst.name} is declared as {inst.shape}, but this {inst.opcode} gives {inferred}"
        raise HloError(message, inst.span_of("shape"), "result-shape")
