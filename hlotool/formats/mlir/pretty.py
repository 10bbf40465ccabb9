"""The pretty forms. Each is read into the `Operation` that its generic form would give."""

import re
from collections.abc import Callable
from typing import Any

from hlotool.formats.mlir import shardy
from hlotool.formats.mlir.attributes import read_attribute, read_conv_dims, read_dictionary
from hlotool.formats.mlir.dense import Dense
from hlotool.formats.mlir.locations import read_trailing_location
from hlotool.formats.mlir.parser import PROPERTIES, Parser
from hlotool.formats.mlir.syntax import Dictionary, FunctionType, Operation, Region, Symbol, Value
from hlotool.formats.mlir.table import KEYWORDS, POSITIONAL
from hlotool.formats.mlir.types import read_results, read_type
from hlotool.ir.shape import TOKEN, Shape
from hlotool.ir.types import ElementType

_KEYWORD = re.compile(r"(\w+)\s*=")
# Operands in parentheses and then properties are the generic form, but for the quotes around the op's name.
_AS_GENERIC = re.compile(r"\([%\w\s,#$.\-]*+\)\s*+<\s*+\{")
_FORMAT = re.compile(r"e([0-9]{1,9})m([0-9]{1,9})")
_VISIBILITY = re.compile(r"(?:public|private|nested)\b")
_WINDOW_KEYS = {
    "stride": "window_strides",
    "pad": "padding",
    "lhs_dilate": "lhs_dilation",
    "rhs_dilate": "rhs_dilation",
    "reverse": "window_reversal",
}


class PrettyParser(Parser):
    def read_pretty(self, operation: Operation, result_count: int) -> None:
        if operation.name != "func" and self.peek(_AS_GENERIC):
            self.read_generic(operation)
        elif read := _FORMS.get(operation.name):
            read(self, operation)
        else:
            self._read_items(operation)
            self._read_types(operation, result_count)

    def _read_items(self, operation: Operation) -> None:
        """Most forms are operands, `keyword = value` pairs and a few bare values, up to the types."""
        positional = list(POSITIONAL.get(operation.name, ()))
        while not self.at(":"):
            start = self.skip()
            if self.at("%"):
                operation.operands.append(self.use())
            elif self.at("{") or self.peek(PROPERTIES):
                self.read_attributes(operation)
            elif self.accept(",") or self.accept("(") or self.accept(")"):
                continue
            elif keyword := self.match(_KEYWORD):
                for key, value in self._read_keyword(operation, keyword[1]).items():
                    operation.attributes[key], operation.attributes.places[key] = value, (start, self.pos)
            elif positional:
                key = positional.pop(0)
                operation.attributes[key] = self._read_positional(key)
                operation.attributes.places[key] = start, self.pos
            else:
                self.fail_expecting(f"an operand, an attribute or the `:` before the types of {operation}")

    def _read_positional(self, key: str) -> Any:
        if key == "sharding":
            return shardy.read_sharding(self)
        if key != "index":
            return read_attribute(self, typed=False)
        self.expect("[")
        index = self.integer()
        self.expect("]")
        return index

    def _read_keyword(self, operation: Operation, keyword: str) -> dict[str, Any]:
        if keyword in ("batching_dims", "contracting_dims"):
            left = self.integers("[]")
            self.expect("x")
            sides = {"lhs": left, "rhs": self.integers("[]")}
            return {f"{side}_{keyword[:-5]}_dimensions": list(dims) for side, dims in sides.items()}
        if keyword == "sharding":
            return {keyword: shardy.read_sharding(self)}
        if keyword == "format":
            widths = self.take(_FORMAT, "a format such as e5m10")
            return {"exponent_bits": int(widths[1]), "mantissa_bits": int(widths[2])}
        if keyword == "dim_numbers":
            return {"dimension_numbers": read_conv_dims(self)}
        if keyword == "window":
            return {_WINDOW_KEYS.get(key, key): value for key, value in read_dictionary(self).items()}
        value = read_dictionary(self, "<>") if self.at("<") else read_attribute(self, typed=False)
        return {KEYWORDS.get(operation.name, {}).get(keyword, keyword): value}

    def _read_types(self, operation: Operation, result_count: int) -> None:
        self.expect(":")
        if self.at("()") and not self.text.startswith("->", self._after("()")):
            self.expect("()")
            return
        if self.at("("):
            self.read_signature(operation)
            return
        start, listed = self.skip(), self._types()
        if self.accept("->") or self.accept_word("to"):
            self.check_operands(operation, listed, start)
            operation.result_shapes = read_results(self)
        else:  # the operands' types follow from the results', and `verify` holds them to that
            operation.result_shapes = tuple(listed[-max(result_count, 1) :])

    def _after(self, token: str) -> int:
        start = self.pos
        self.accept(token)
        found, self.pos = self.ahead(), start
        return found

    def _types(self) -> list[Shape]:
        return self.separated(lambda: read_type(self))

    def _read_keyword_attributes(self, operation: Operation) -> None:
        self.read_properties(operation)
        if self.accept_word("attributes"):
            operation.attributes.merge(read_dictionary(self))

    def read_module(self, operation: Operation) -> None:
        if self.at("@"):
            operation.attributes["sym_name"] = self.symbol()
        self._read_keyword_attributes(operation)
        operation.regions.append(self.region(isolated=True))

    def read_function(self, operation: Operation) -> None:
        arguments: list[Value] = []

        def read_annotated(is_argument: bool) -> tuple[Shape, Dictionary]:
            value = self.new_value() if is_argument and self.at("%") else None
            shape = value.shape if value else read_type(self)
            attributes = read_dictionary(self) if self.at("{") else Dictionary()
            location = read_trailing_location(self)
            if value:
                value.location = location
                arguments.append(value)
            return shape, attributes

        if visibility := self.match(_VISIBILITY):
            operation.attributes["sym_visibility"] = visibility[0]
        operation.attributes["sym_name"] = self.symbol()
        inputs = self.items(lambda: read_annotated(True), "()")
        results: tuple[tuple[Shape, Dictionary], ...] = ()
        if self.accept("->"):
            results = (
                self.items(lambda: read_annotated(False), "()") if self.at("(") else ((read_type(self), Dictionary()),)
            )
        operation.attributes.update(
            function_type=FunctionType(tuple(shape for shape, _ in inputs), tuple(shape for shape, _ in results)),
            arg_attrs=[attributes for _, attributes in inputs],
            res_attrs=[attributes for _, attributes in results],
        )
        self._read_keyword_attributes(operation)
        if self.at("{") and not self.at("{-#"):
            operation.regions.append(self.region(arguments, isolated=True))

    def read_return(self, operation: Operation) -> None:
        self.read_attributes(operation)
        if self.at("%"):
            operation.operands += self.separated(self.use)
            self.read_attributes(operation)
            self.expect(":")
            start = self.skip()
            self.check_operands(operation, self._types(), start)

    def read_constant(self, operation: Operation) -> None:
        if self.accept("("):  # a form of 2022, with the value among the attributes
            self._read_items(operation)
            self._read_types(operation, 1)
            return
        self.read_attributes(operation)
        if "value" in operation.attributes and self.at(":"):
            self._read_types(operation, 1)
            return
        start = self.skip()
        value = operation.attributes["value"] = read_attribute(self)
        if not isinstance(value, Dense):
            self.fail("expected a constant such as dense<1.0> : tensor<f32>", start)
        operation.result_shapes = (value.shape,)

    def read_slice(self, operation: Operation) -> None:
        def read_range() -> tuple[int, int, int]:
            first = self.integer()
            self.expect(":")
            return first, self.integer(), self.integer() if self.accept(":") else 1

        if self.at("%"):
            operation.operands.append(self.use())
            if self.at("["):
                ranges = self.items(read_range, "[]")
                for at, key in enumerate(("start_indices", "limit_indices", "strides")):
                    operation.attributes[key] = [each[at] for each in ranges]
        self._read_items(operation)
        self._read_types(operation, 1)

    def read_reduce(self, operation: Operation) -> None:
        def read_pair() -> tuple[Value, Value]:
            self.expect("(")
            operand = self.use()
            self.expect("init")
            self.expect(":")
            pair = operand, self.use()
            self.expect(")")
            return pair

        pairs = self.separated(read_pair)
        operation.operands += [operand for operand, _ in pairs] + [init for _, init in pairs]
        self.read_properties(operation)
        applied = Operation(self.word("an op"), self.source, operation.start) if self.accept_word("applies") else None
        self.expect("across")
        self._read_items(operation)
        self._read_types(operation, len(pairs))
        if applied:
            applied.end, init = self.pos, pairs[0][1].shape
            scalar = init if init.is_scalar else Shape(init.element_type)
            operation.regions.append(_region_applying(applied, scalar))
            return
        self.expect("reducer")
        start, arguments = self.skip(), [self.items(self.block_argument, "()") for _ in pairs]
        if any(len(pair) != 2 for pair in arguments):
            self.fail("a reducer has a pair of arguments for each input", start)
        operation.regions.append(self.region([pair[side] for side in (0, 1) for pair in arguments]))

    def read_while(self, operation: Operation) -> None:
        def read_initialised() -> Value:
            argument = self.new_value(TOKEN)
            self.expect("=")
            operation.operands.append(self.use())
            return argument

        names = self.items(read_initialised, "()")
        self.read_properties(operation)
        if self.accept(":"):
            start = self.skip()
            operation.result_shapes = tuple(self._types())
            self.check_operands(operation, operation.result_shapes, start)
        elif names:
            self.fail_expecting("`:` and the types of the loop's values")
        self._read_keyword_attributes(operation)
        for keyword in ("cond", "do"):
            self.expect(keyword)
            typed = zip(names, operation.result_shapes, strict=True)
            operation.regions.append(self.region([Value(old.name, shape, old.start, old.end) for old, shape in typed]))

    def read_scan(self, operation: Operation) -> None:
        inputs = self.items(self.use, "()")
        self.expect("inits")
        inits = self.items(self.use, "()")
        operation.operands += inputs + inits
        operation.attributes["operandSegmentSizes"] = [len(inputs), len(inits)]
        while keyword := self.match(_KEYWORD):
            operation.attributes[keyword[1]] = read_attribute(self, typed=False)
        self._read_keyword_attributes(operation)
        operation.regions.append(self.region())
        self._read_types(operation, 1)

    def read_barrier(self, operation: Operation) -> None:
        self.read_attributes(operation)
        if not self.accept("()"):
            self._read_items(operation)
            self._read_types(operation, len(operation.operands))

    def read_rng_state(self, operation: Operation) -> None:
        self.read_attributes(operation)
        operation.result_shapes = (Shape(ElementType.U64, (2,)),)

    def read_mesh(self, operation: Operation) -> None:
        operation.attributes["sym_name"] = self.symbol()
        self.expect("=")
        operation.attributes["mesh"] = shardy.read_mesh(self)
        self.read_attributes(operation)

    def read_sharding_group(self, operation: Operation) -> None:
        self._read_items(operation)
        self.expect(":")
        read_type(self)

    def read_shardy_computation(self, operation: Operation) -> None:
        if self.accept("<"):
            operation.attributes["name"] = Symbol(self.string())
            self.expect(">")
        operation.operands += self.items(self.use, "()")
        arguments: tuple[Value, ...] = ()
        while not self.at("{"):
            if keyword := self.match(_KEYWORD):
                read = shardy.read_manual_axes if keyword[1] == "manual_axes" else shardy.read_shardings
                operation.attributes[keyword[1]] = read(self)
            else:
                arguments = self.items(self.block_argument, "()")
        operation.regions.append(self.region(arguments))
        while keyword := self.match(_KEYWORD):
            operation.attributes[keyword[1]] = shardy.read_shardings(self)
        self.read_attributes(operation)
        self._read_types(operation, 1)


def _region_applying(applied: Operation, scalar: Shape) -> Region:
    """The region that `applies stablehlo.add` stands for."""
    region = Region(None)
    *region.arguments, result = (Value(name, scalar, applied.start, applied.end) for name in ("lhs", "rhs", "0"))
    applied.operands, applied.results, applied.result_shapes = list(region.arguments), [result], (scalar,)
    result.producer = applied
    returned = Operation("func.return", applied.source, applied.start)
    returned.operands = [result]
    region.operations = [applied, returned]
    return region


_FORMS: dict[str, Callable[[PrettyParser, Operation], None]] = {
    "module": PrettyParser.read_module,
    "func": PrettyParser.read_function,
    "return": PrettyParser.read_return,
    "constant": PrettyParser.read_constant,
    "slice": PrettyParser.read_slice,
    "reduce": PrettyParser.read_reduce,
    "while": PrettyParser.read_while,
    "optimization_barrier": PrettyParser.read_barrier,
    "scan": PrettyParser.read_scan,
    "xla.rng_get_and_update_state": PrettyParser.read_rng_state,
    "mesh": PrettyParser.read_mesh,
    "sharding_group": PrettyParser.read_sharding_group,
    "manual_computation": PrettyParser.read_shardy_computation,
    "named_computation": PrettyParser.read_shardy_computation,
}
