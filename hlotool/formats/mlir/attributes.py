"""Attributes as Python values: numbers, strings, lists, `Dictionary`, `Dense`, and a few of the dialects' own."""

import re
from typing import Any

from hlotool.formats.mlir import shardy
from hlotool.formats.mlir.dense import NUMBER, Dense, number_of, read_constant_type, read_dense
from hlotool.formats.mlir.locations import read_location
from hlotool.formats.mlir.syntax import Dictionary, Opaque, Symbol
from hlotool.formats.mlir.tokens import BARE_NAME, SUFFIX, Tokens
from hlotool.formats.mlir.types import ELEMENT_TYPES, read_function_type, read_type
from hlotool.ir.errors import HloError, Source
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.ir.values import ConvDims
from hlotool.text.scanner import ParseError

_HASHED = re.compile(rf"#{SUFFIX}", re.ASCII)
_RESOURCE = re.compile(SUFFIX, re.ASCII)
_MEMBERS = re.compile(r"<\s*(?:>|\w+\s*=)")
_ENUM = re.compile(r'<\s*"?(?:\w+\s+)?(\w+)"?\s*>')
_SUB_AXIS = re.compile(r"<\s*\(([0-9]{1,9})\)([0-9]{1,9})\s*>")
_LABEL = re.compile(r"[a-z]|[0-9]{1,4}")
_COMPLEX = re.compile(rf"<\s*:(f32|f64)\s+({NUMBER.pattern})\s*,\s*({NUMBER.pattern})\s*>")
_FOREIGN_TYPE = re.compile(r"!(?!stablehlo\.|mhlo\.)\w++\.[\w$.]++")
_HLO_DIALECTS = ("#stablehlo", "#mhlo", "#chlo")


def read_attribute(tokens: Tokens, typed: bool = True) -> Any:
    """Without `typed`, a `: type` after a number is left alone: in a pretty form it belongs to the op."""
    start = tokens.skip()
    if number := tokens.match(NUMBER):
        is_whole = "x" in number[0] or number[0].lstrip("-").isdigit()
        element_type = ElementType.S64 if is_whole else ElementType.F64
        if typed and tokens.accept(":"):
            element_type = read_type(tokens).element_type
        value: Any = number_of(number[0], element_type) if element_type.is_array else None
        return tokens.fail(f"this is not a value of {element_type}", start) if value is None else value
    first = tokens.text[start : start + 1]
    if first in ('"', "#"):
        value = tokens.string() if first == '"' else _read_dialect_attribute(tokens)
        if typed and tokens.accept(":"):
            _read_any_type(tokens)
        return value
    if first == "@":
        path = [tokens.symbol()]
        while tokens.accept("::"):
            path.append(tokens.symbol())
        return Symbol("::".join(path))
    if first == "{":
        return read_dictionary(tokens)
    if first == "[":
        with tokens.nested():
            return list(tokens.items(lambda: read_attribute(tokens), "[]"))
    if first == "<" and tokens.peek(_MEMBERS):  # in a list of one kind of record, MLIR leaves the kind out
        return read_dictionary(tokens, "<>")
    if first == "(":
        return read_function_type(tokens)
    if first == "!" or tokens.at("tensor<") or tokens.at("tuple<"):
        return _read_any_type(tokens)
    if read_location(tokens) is not None:
        return Opaque(tokens.text[start : tokens.pos])
    return _read_after_keyword(tokens, tokens.word("an attribute"), start)


def _read_any_type(tokens: Tokens) -> Shape | Opaque:
    """Inside an attribute, another dialect's type does no harm."""
    start = tokens.skip()
    if not tokens.match(_FOREIGN_TYPE):
        return read_type(tokens)
    if tokens.at("<"):
        tokens.skip_brackets()
    return Opaque(tokens.text[start : tokens.pos])


def _read_after_keyword(tokens: Tokens, word: str, start: int) -> Any:
    if word in ("true", "false", "unit"):
        return word != "false"
    if word == "distinct" and tokens.at("["):
        tokens.skip_brackets()
    if not tokens.at("<"):
        return word
    if word == "dense":
        return read_dense(tokens)
    if word == "array":
        tokens.expect("<")
        read_type(tokens)
        with tokens.nested():
            items = tokens.separated(lambda: read_attribute(tokens, typed=False)) if tokens.accept(":") else []
        tokens.expect(">")
        return items
    if word == "dense_resource":
        tokens.expect("<")
        name = read_resource_name(tokens)
        tokens.expect(">")
        return Dense(read_constant_type(tokens), None, name)
    tokens.skip_brackets()
    if word == "opaque":  # how constants were elided until 2022
        return Dense(read_constant_type(tokens), None)
    if word == "sparse":
        tokens.refuse("sparse constants cannot be read; write them as `dense<...>`", start)
    return Opaque(tokens.text[start : tokens.pos])


def read_resource_name(tokens: Tokens) -> str:
    return tokens.string() if tokens.at('"') else tokens.take(_RESOURCE, "the name of a resource")[0]


def read_dictionary(tokens: Tokens, brackets: str = "{}") -> Dictionary:
    start, found = tokens.skip(), Dictionary()
    tokens.expect(brackets[0])
    with tokens.nested():
        while not tokens.accept(brackets[1]):
            at = tokens.skip()
            key = tokens.string() if tokens.at('"') else tokens.word("the name of an attribute")
            if key in found:
                tokens.fail(f"`{key}` is given twice", at)
            found[key] = read_attribute(tokens) if tokens.accept("=") else True
            found.places[key] = at, tokens.pos
            if not tokens.accept(",") and not tokens.at(brackets[1]):
                tokens.fail_expecting(f"`,` or `{brackets[1]}`")
    if tokens.pos - start > 2:
        found.text = tokens.text[start : tokens.pos]
    return found


def parse_attribute(text: str) -> Any:
    """Read one attribute that stands alone, as in a frontend attribute or a backend config. Raises HloError."""
    tokens = Tokens(Source(text))
    try:
        value = read_attribute(tokens)
        return value if tokens.skip() == len(text) else tokens.fail_expecting("the end of the attribute")
    except ParseError as error:
        raise HloError([error.diagnostic]) from None


def is_dictionary(text: str) -> bool:
    """Whether text from an HLO module may stand in MLIR as it is."""
    tokens = Tokens(Source(text))
    try:
        read_dictionary(tokens)
    except (ParseError, HloError):
        return False
    return tokens.pos == len(text)


def _read_dialect_attribute(tokens: Tokens) -> Any:
    start = tokens.skip()
    name = tokens.take(_HASHED, "an attribute")[0]
    dialect, _, mnemonic = name.partition(".")
    if not tokens.text.startswith("<", tokens.pos):
        if mnemonic or name.startswith("#loc"):
            return Opaque(name)
        return tokens.through_alias(name, lambda: read_attribute(tokens))
    if dialect == "#sdy" and (value := shardy.read_attribute(tokens, mnemonic)) is not None:
        return value
    if name == "#complex.number" and (parts := tokens.match(_COMPLEX)):
        real, imag = (number_of(part, ELEMENT_TYPES[parts[1]]) for part in parts.groups()[1:])
        if real is not None and imag is not None:
            return complex(real.real, imag.real)
        tokens.fail(f"this is not a value of complex<{parts[1]}>", start)
    if dialect in _HLO_DIALECTS:
        if mnemonic == "conv":
            tokens.expect("<")
            dims = read_conv_dims(tokens)
            tokens.expect(">")
            return dims
        if part := tokens.match(_SUB_AXIS):
            return [int(part[1]), int(part[2])]
        if enum := tokens.match(_ENUM):
            return enum[1]
        if tokens.peek(_MEMBERS):
            return read_dictionary(tokens, "<>")
    tokens.skip_brackets()
    return Opaque(tokens.text[start : tokens.pos])


def read_conv_dims(tokens: Tokens) -> ConvDims | Dictionary:
    """`[b, 0, f]x[0, i, o]->[b, 0, f]`, or `raw` and the members one by one."""
    if tokens.accept_word("raw"):
        members = Dictionary()
        while tokens.peek(BARE_NAME):
            key = tokens.word()
            tokens.expect("=")
            members[key] = list(tokens.integers("[]")) if tokens.at("[") else tokens.integer()
            tokens.accept(",")
        return members
    parts: list[Any] = []
    for before, letters in (("", "bf"), ("x", "io"), ("->", "bf")):
        tokens.expect(before)
        start = tokens.skip()
        labels = tokens.items(lambda: tokens.take(_LABEL, "a dimension's label")[0], "[]")
        spatial = [str(axis) for axis in range(len(labels) - 2)]
        if sorted(labels) != sorted([*letters, *spatial]):
            tokens.fail(f"these labels must be {letters[0]}, {letters[1]} and the numbers from 0, once each", start)
        places = {label: at for at, label in enumerate(labels)}
        parts += [places[letters[0]], places[letters[1]], tuple(places[label] for label in spatial)]
    return ConvDims(*parts)


def parse_frontend_attribute(text: str) -> Any:
    """One that HLO holds as text, as it does Shardy's. Older dumps escape its quotes once more."""
    return parse_attribute(text.replace('\\"', '"').replace("\\22", '"'))
