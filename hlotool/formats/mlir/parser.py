"""The structure of an MLIR file: aliases, operations in the generic form, regions and SSA names."""

import re
from collections.abc import Sequence
from typing import NoReturn

from hlotool.formats.mlir.attributes import read_attribute, read_dictionary, read_resource_name
from hlotool.formats.mlir.dense import HEX_BLOB
from hlotool.formats.mlir.detect import has_pretty_locations
from hlotool.formats.mlir.locations import Locations, read_location, read_pretty_location, read_trailing_location
from hlotool.formats.mlir.quantization import Quantization
from hlotool.formats.mlir.syntax import Operation, Region, Value
from hlotool.formats.mlir.tokens import SUFFIX, Tokens
from hlotool.formats.mlir.types import read_function_type, read_type, write_type
from hlotool.ir.errors import Note, Source, Span, UnsupportedError
from hlotool.ir.shape import Shape, compatible

_DIALECTS = ("stablehlo", "mhlo", "chlo", "sdy", "func", "builtin")
_BORROWED = ("arith.constant", "tensor.cast")
_SHORT_NAMES = {"module": "builtin.module", "func": "func.func", "call": "func.call", "return": "func.return"}
_OLD_NAMES = {"builtin.func": "func.func", "std.call": "func.call", "std.return": "func.return"}
_ADVICE = {
    "vhlo": "this is StableHLO's portable form; `stablehlo-opt --vhlo-legalize-to-stablehlo` makes it readable",
    "shape": "it computes shapes at run time; give the program static shapes, and run "
    "`stablehlo-opt --stablehlo-refine-shapes --stablehlo-canonicalize-dynamism`",
    "check": "it belongs to StableHLO's own tests; return the values in place of checking them",
}
_USUAL_ADVICE = (
    "only StableHLO, MHLO, CHLO and Shardy can be read; have the framework print StableHLO, "
    "as `jax.jit(f).lower(x).as_text()` does"
)
_SHARDY_COLLECTIVE = re.compile(r"sdy\.(?:all_\w+|collective_permute|reduce_scatter|\w+_to_unreduced)")
PROPERTIES = re.compile(r"<\s*+\{")
_ANY_OP = re.compile(r'(?m)^[ \t]*+(?:%[^=\n]*+=\s*+)?"?(([A-Za-z_]\w*+)\.[\w.$]++)\b(?!\s*+=)')
_OP_NAME = re.compile(r"[A-Za-z_][\w$.\-]*+", re.ASCII)
_DEFINITION = re.compile(rf"%({SUFFIX})", re.ASCII)
_USE = re.compile(rf"%({SUFFIX})(?:#([0-9]{{1,9}}))?", re.ASCII)
_BLOCK = re.compile(rf"\^{SUFFIX}", re.ASCII)
_ALIAS = re.compile(rf"([#!]{SUFFIX})\s*=", re.ASCII)


class Parser(Tokens):
    """Reads the generic form. `PrettyParser` adds the forms that ops have of their own."""

    def __init__(self, source: Source, start: int, end: int) -> None:
        super().__init__(source)
        self.pos, self.text = start, source.text[:end]
        self.locations, self.has_pretty_locations = Locations(), has_pretty_locations(self.text, start, end)
        self.resources: dict[str, str] = {}  # hex digits by name
        self._region = Region(None)
        self._visible: dict[str, list[Value]] = {}
        self._declared: list[str] = []  # by the innermost region

    def quantization_of(self, shape: Shape) -> Quantization | None:
        """Of a shape as it was read."""
        found: Quantization | None = self.quantized.get(id(shape), (shape, None))[1]
        return found

    def has_quantized(self, operation: Operation) -> bool:
        if not self.quantized:
            return False
        return any(map(self.quantization_of, (*(each.shape for each in operation.operands), *operation.result_shapes)))

    def read_pretty(self, operation: Operation, result_count: int) -> None:
        raise NotImplementedError

    def read_file(self) -> Region:
        self.accept("\ufeff")
        while not self.at_end():
            if alias := self.match(_ALIAS):
                self._read_alias(alias[1])
            elif self.accept("{-#"):
                self.separated(self._read_resources)
                self.expect("#-}")
            else:
                self._read_operation()
        return self._region

    def foreign_op(self, start: int, failed_at: int) -> UnsupportedError | None:
        """After a syntax error: the refusal of an op from another dialect, whose syntax may be its own."""
        line_start = self.text.rfind("\n", 0, failed_at) + 1
        for found in _ANY_OP.finditer(self.text, max(start, line_start)):
            is_borrowed = found[1] in _BORROWED and found.start() > failed_at
            is_attribute = self.text[max(found.start() - 80, 0) : found.start()].rstrip().endswith(",")
            if found[2] not in (*_DIALECTS, "std") and not is_borrowed and not is_attribute:
                message = f"cannot read {found[1][:80]}: {_ADVICE.get(found[2], _USUAL_ADVICE)}"
                return UnsupportedError(message, Span(self.source, *found.span(1)))
        return None

    def _read_alias(self, name: str) -> None:
        start = self.skip()
        if name in self.aliases or name in self.locations.defined:
            self.fail(f"the alias {name} is defined twice", start)
        if (location := read_location(self)) is not None:
            self.locations.defined[name] = location
        elif self.has_pretty_locations and name.startswith("#loc"):
            self.locations.defined[name] = read_pretty_location(self)
        else:
            read_attribute(self)  # a type is one too, and that of another dialect does no harm until it is used
            self.aliases[name] = start, self.pos

    def _read_resources(self) -> None:
        name = read_resource_name(self)
        self.expect(":")
        if self.at("{"):
            with self.nested():
                self.items(self._read_resources)
        elif blob := self.match(HEX_BLOB):
            self.resources[name] = blob[1][8:]  # the first four bytes give the alignment
        else:
            read_attribute(self)

    def _read_operation(self) -> None:
        start = self.skip()
        names = self.separated(self._read_result_name) if self.at("%") else []
        if names:
            self.expect("=")
        name_start, is_generic = self.skip(), self.at('"')
        name = self.string() if is_generic else self.take(_OP_NAME, "an op")[0]
        operation = Operation(self._known_name(name, name_start), self.source, start)
        count = sum(count for _, count in names)
        if is_generic:
            self.read_generic(operation)
        else:
            self.read_pretty(operation, count)
        line_end = self.text.find("\n", start, self.pos)
        operation.end = self.pos if line_end < 0 else line_end
        operation.location = read_trailing_location(self)
        if names and count != len(operation.result_shapes):
            self.fail(
                f"{operation} has {len(operation.result_shapes)} results, but {count} are named", start, name_start
            )
        self._define_results(operation, names)
        self._region.operations.append(operation)

    def _known_name(self, name: str, start: int) -> str:
        name = _SHORT_NAMES.get(name) or _OLD_NAMES.get(name, name)
        dialect, dot, _ = name.partition(".")
        if not dot:
            self.fail(f"expected an op such as stablehlo.add, found `{name[:40]}`", start)
        is_structure = dialect in ("func", "builtin")
        if (dialect not in _DIALECTS and name not in _BORROWED) or (is_structure and name not in _SHORT_NAMES.values()):
            self.refuse(f"cannot read {name[:80]}: {_ADVICE.get(dialect, _USUAL_ADVICE)}", start)
        if _SHARDY_COLLECTIVE.fullmatch(name):
            self.refuse(
                f"cannot read {name[:80]}: Shardy's own collectives have no meaning until the module is partitioned; "
                "read the HLO that the compiler makes of it",
                start,
            )
        return name.replace("-", "_")

    def _read_result_name(self) -> tuple[re.Match[str], int]:
        name = self.take(_DEFINITION, "a name such as %0")
        count = self.integer() if self.accept(":") else 1
        return (name, count) if count > 0 else self.fail("a name stands for one result or more", name.start())

    def _define_results(self, operation: Operation, names: Sequence[tuple[re.Match[str], int]]) -> None:
        for name, count in names:
            first = len(operation.results)
            for index in range(first, first + count):
                value = Value(name[1], operation.result_shapes[index], *name.span())
                value.producer, value.index = operation, index
                operation.results.append(value)
            self._declare(operation.results[first:])

    def _declare(self, values: list[Value]) -> None:
        name = values[0].name
        if earlier := self._visible.get(name):
            note = Note("it was first defined here", Span(self.source, earlier[0].start, earlier[0].end))
            self.fail(f"%{name} is defined twice", values[0].start, values[0].end, "duplicate-name", [note])
        for value in values:
            value.region = self._region
        self._visible[name] = values
        self._declared.append(name)

    def read_generic(self, operation: Operation) -> None:
        operation.operands += self.items(self.use, "()")
        self.read_properties(operation)
        if self.at("("):
            operation.regions += self.items(
                lambda: self.region(isolated=operation.dialect in ("func", "builtin")), "()"
            )
        self.read_attributes(operation)
        self.expect(":")
        self.read_signature(operation)

    def read_properties(self, operation: Operation) -> None:
        """`<{...}>`, in which MLIR prints an op's own attributes apart from any others."""
        if self.peek(PROPERTIES):
            self.expect("<")
            operation.attributes.merge(read_dictionary(self))
            self.expect(">")

    def read_attributes(self, operation: Operation) -> None:
        self.read_properties(operation)
        if self.at("{"):
            operation.attributes.merge(read_dictionary(self))

    def read_signature(self, operation: Operation) -> None:
        """`(inputs) -> results`."""
        start = self.skip()
        inputs, operation.result_shapes = read_function_type(self)
        self.check_operands(operation, inputs, start)

    def check_operands(self, operation: Operation, shapes: Sequence[Shape], start: int) -> None:
        if len(shapes) != len(operation.operands):
            self.fail(f"{operation} has {len(operation.operands)} operands, but types for {len(shapes)}", start)
        for value, shape in zip(operation.operands, shapes, strict=True):
            if not compatible(value.shape, shape):
                note = Note("it is defined here", Span(self.source, value.start, value.end))
                message = f"%{value.name} is {write_type(value.shape)}, but is used as {write_type(shape)}"
                self.fail(message, start, None, "operand-shape", [note])

    def use(self) -> Value:
        found = self.take(_USE, "an operand such as %0")
        values, index = self._visible.get(found[1]), int(found[2] or 0)
        if values is None or index >= len(values):
            self._fail_undefined(found, values)
        value = values[index]
        region: Region | None = self._region
        while region and region is not value.region and value not in region.captures:
            region.captures[value] = None
            region = region.parent
        return value

    def _fail_undefined(self, use: re.Match[str], values: list[Value] | None) -> NoReturn:
        problem = f"stands for only {len(values)} results" if values else "is not defined before this use"
        self.fail(f"%{use[1]} {problem}", use.start(), rule="undefined-name")

    def new_value(self, shape: Shape | None = None) -> Value:
        """An argument's name, and unless it is known, its type."""
        name = self.take(_DEFINITION, "an argument such as %arg0")
        if shape is None:
            self.expect(":")
            shape = read_type(self)
        return Value(name[1], shape, *name.span())

    def block_argument(self) -> Value:
        value = self.new_value()
        value.location = read_trailing_location(self)
        return value

    def region(self, arguments: Sequence[Value] = (), isolated: bool = False) -> Region:
        """`{ ... }`, whose arguments were read before it or follow its `^bb0`."""
        outer = self._region, self._visible, self._declared
        region = self._region = Region(self._region)
        self._visible, self._declared = {} if isolated else self._visible, []
        self.expect("{")
        if self.match(_BLOCK):
            arguments = self.items(self.block_argument, "()") if self.at("(") else arguments
            self.expect(":")
        region.arguments += arguments
        for argument in arguments:
            self._declare([argument])
        with self.nested():
            while not self.accept("}"):
                if block := self.match(_BLOCK):
                    self.refuse("HLO has no jumps, so a region must be a single block", block.start())
                self._read_operation()
        for name in self._declared:
            del self._visible[name]
        self._region, self._visible, self._declared = outer
        return region
