"""`dense<...>` constants: as lists of numbers, as one repeated number, or in hex."""

import math
import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from hlotool.formats.mlir.tokens import Tokens
from hlotool.formats.mlir.types import read_type, write_type
from hlotool.ir.literal import Literal, Scalar, nan_payload, nan_with_payload
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.text.literals import write_float

NUMBER = re.compile(r"-?(?:0x[0-9a-fA-F]++|[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?)")
HEX_BLOB = re.compile(r'"0x([0-9a-fA-F]*+)"')
_PLAIN_ROW = re.compile(r"\[([-+0-9.eE,\s]*+)\]")
_HEX_FROM = 100  # elements; MLIR's own printer changes to hex here too
_INTEGER_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}
_FLOAT_CODES = {ElementType.F32: "f", ElementType.F64: "d"}


class Dense(NamedTuple):
    """`values` holds one number if all are the same, and is None if they were elided or lie in a `resource`."""

    shape: Shape
    values: Sequence[Scalar] | None
    resource: str = ""

    @property
    def is_splat(self) -> bool:
        return self.values is not None and len(self.values) != self.shape.size


def read_dense(tokens: Tokens) -> Dense:
    """From the `<` on. The type comes last, but is needed first."""
    start = tokens.skip()
    close = tokens.text.find(">", start)
    if close < 0:
        tokens.fail("this constant is never closed; is the file cut off?", start, start + 1)
    tokens.pos = close + 1
    shape = read_constant_type(tokens)
    end, tokens.pos = tokens.pos, start
    tokens.expect("<")
    values: list[Scalar] = []
    if blob := tokens.match(HEX_BLOB):
        decoded = decode_hex(blob[1], shape)
        if decoded is None:
            tokens.fail(f"{len(blob[1])} hex digits do not fill {write_type(shape)}", blob.start(), rule="literal")
        values += decoded
    elif tokens.at("["):
        _read_list(tokens, shape, 0, values)
    elif shape.size or not tokens.at(">"):
        values.append(read_scalar(tokens, shape.element_type))
    tokens.expect(">")
    tokens.pos = end
    return Dense(shape, values if shape.size else ())


def read_constant_type(tokens: Tokens) -> Shape:
    tokens.expect(":")
    start, shape = tokens.skip(), read_type(tokens)
    if not shape.is_array or shape.dynamic:
        tokens.fail("a constant needs a tensor type of known size", start, rule="literal")
    return shape


def _read_list(tokens: Tokens, shape: Shape, axis: int, values: list[Scalar]) -> None:
    if axis == shape.rank:
        values.append(read_scalar(tokens, shape.element_type))
        return
    start = tokens.skip()
    if axis == shape.rank - 1 and (row := _read_plain_row(tokens, shape.element_type)):
        values += row
        count = len(row)
    else:
        count = len(tokens.items(lambda: _read_list(tokens, shape, axis + 1, values), "[]"))
    if count != shape.dims[axis]:
        message = f"dimension {axis} of {write_type(shape)} has size {shape.dims[axis]}, but this list has {count}"
        tokens.fail(message, start, rule="literal")


def _read_plain_row(tokens: Tokens, element_type: ElementType) -> Sequence[Scalar]:
    """The quick way through a long list; empty where it needs a closer look."""
    found = tokens.peek(_PLAIN_ROW)
    if not found or element_type.is_unsigned_float or not (element_type.is_float or element_type.is_integer):
        return ()
    try:
        row: list[float] = list(map(float if element_type.is_float else int, found[1].split(",")))
    except ValueError:
        return ()
    low, high = (-(top := element_type.format.largest), top) if element_type.is_float else element_type.limits
    if not low <= min(row) <= max(row) <= high:
        return ()
    tokens.pos = found.end()
    return row


def read_scalar(tokens: Tokens, element_type: ElementType) -> Scalar:
    if element_type.is_complex:
        start = tokens.skip()
        parts = tokens.items(lambda: read_scalar(tokens, element_type.component).real, "()")
        return complex(*parts) if len(parts) == 2 else tokens.fail("a complex number has two parts", start)
    if element_type.is_pred and (tokens.at("true") or tokens.at("false")):
        return tokens.boolean()
    found = tokens.take(NUMBER, "a number")
    value = number_of(found[0], element_type)
    if value is None:
        tokens.fail(
            f"{found[0][:40]} is not a value of {write_type(Shape(element_type))}", found.start(), rule="literal"
        )
    return value


def number_of(text: str, element_type: ElementType) -> Scalar | None:
    """The value that a NUMBER has in a real type, if any. For a float, hex gives the bits."""
    if element_type.is_float and "x" not in text:
        value, format = float(text), element_type.format
        if not format.mantissa_bits and value >= 0:  # the type has no zero, and MLIR takes the nearest value
            value = max(value, 2.0**-format.bias)
        if abs(value) <= format.largest or abs(element_type.round(value / 2)) <= format.largest / 2:
            return value
        return math.copysign(math.inf if format.has_infinity else math.nan if format.has_nan else format.largest, value)
    if len(text) > 40 or element_type.is_complex or not ("x" in text or text.lstrip("-").isdigit()):
        return None
    whole = int(text, 16 if "x" in text else 10)
    width = 1 if element_type.is_pred else element_type.bits
    if not (0 if element_type.is_float or element_type.is_unsigned else -(1 << width - 1)) <= whole < 1 << width:
        return None
    return _from_bits(whole & (1 << width) - 1, element_type)


def _from_bits(bits: int, element_type: ElementType) -> Scalar:
    if element_type.is_pred:
        return bits != 0
    bits &= (1 << element_type.bits) - 1
    is_negative = bits >> element_type.bits - 1 == 1
    if not element_type.is_float:
        return bits - (1 << element_type.bits) if is_negative and element_type.is_signed else bits
    format = element_type.format
    if not format.mantissa_bits:  # only powers of two, and no sign
        return math.nan if bits == 255 else math.ldexp(1, bits - format.bias)
    is_negative &= format.has_sign
    exponent, mantissa = divmod(bits & (1 << element_type.bits - format.has_sign) - 1, 1 << format.mantissa_bits)
    sign = -1.0 if is_negative else 1.0
    if format.has_infinity and exponent == (1 << format.exponent_bits) - 1:
        return nan_with_payload(mantissa, format.mantissa_bits, is_negative) if mantissa else sign * math.inf
    leading = 1 << format.mantissa_bits if exponent else 0
    value = math.ldexp(leading + mantissa, max(exponent, 1) - format.bias - format.mantissa_bits)
    if is_negative and not value and not format.has_negative_zero:
        return math.nan
    return math.copysign(math.nan if value > format.largest else value, sign)


def decode_hex(digits: str, shape: Shape) -> Sequence[Scalar] | None:
    """Little-endian elements, or one for all. None if the length fits neither."""
    if len(digits) % 2:
        return None
    data, element_type, part = bytes.fromhex(digits), shape.element_type, shape.element_type.component
    if element_type.is_pred and len(data) != shape.size and len(data) == (shape.size + 7) // 8:
        return [data[at // 8] >> at % 8 & 1 == 1 for at in range(shape.size)]  # as MLIR packed them until 2026
    if len(data) not in (element_type.bytes, shape.byte_size):
        return None
    code = _FLOAT_CODES.get(part) or _INTEGER_CODES[part.bytes]
    values: Sequence[Scalar]
    if part in _FLOAT_CODES or (part.is_integer and part.bits >= 8):
        values = struct.unpack(f"<{len(data) // part.bytes}{code.lower() if part.is_signed else code}", data)
    else:
        words = struct.unpack(f"<{len(data) // part.bytes}{code}", data)
        table = {bits: _from_bits(bits, part) for bits in set(words)}
        values = [table[bits] for bits in words]
    return list(map(complex, values[::2], values[1::2])) if element_type.is_complex else values


def _float_bits(value: float, element_type: ElementType) -> int:
    format, sign_bit = element_type.format, 1 << element_type.bits - 1
    sign = sign_bit if math.copysign(1, value) < 0 else 0
    if not format.has_sign and not 0 <= value <= format.largest and not 0 < element_type.round(value) <= format.largest:
        return (1 << element_type.bits) - 1
    value = abs(element_type.round(value))
    if not format.mantissa_bits:
        return math.frexp(value)[1] - 1 + format.bias if 0 < value <= format.largest and not sign else 255
    if value <= format.largest:
        exponent = max(math.frexp(value)[1] - 1 + format.bias, 1) if value else 1
        mantissa = int(math.ldexp(value, format.bias + format.mantissa_bits - exponent))
        return (sign if value or format.has_negative_zero else 0) | (exponent - 1 << format.mantissa_bits) + mantissa
    if not format.has_infinity:
        return sign | sign_bit - 1 if format.has_negative_zero else sign_bit
    payload = math.isnan(value) and (nan_payload(value, format.mantissa_bits) or 1 << format.mantissa_bits - 1)
    return sign | sign_bit - (1 << format.mantissa_bits) | payload


def write_number(value: Scalar, element_type: ElementType) -> str:
    if element_type.is_complex:
        return (
            f"({write_number(value.real, element_type.component)},{write_number(value.imag, element_type.component)})"
        )
    if not element_type.is_float:
        return ("true" if value else "false") if element_type.is_pred else str(int(value.real))
    if not abs(element_type.round(value.real)) <= element_type.format.largest or not element_type.format.mantissa_bits:
        return f"0x{_float_bits(value.real, element_type):X}"
    digits, e, exponent = write_float(value.real, element_type).partition("e")
    return f"{digits}{'' if '.' in digits else '.0'}{e}{exponent}"


def _encode(values: Sequence[Scalar], element_type: ElementType) -> bytes:
    part = element_type.component
    reals = [half for each in values for half in (each.real, each.imag)[: 1 + element_type.is_complex]]
    if part in _FLOAT_CODES:
        return struct.pack(f"<{len(reals)}{_FLOAT_CODES[part]}", *reals)
    if part.is_float:
        # A narrow type has few values, and each is encoded once. The keys are bits, since 0 == -0 and NaN != NaN.
        keys = struct.unpack(f"{len(reals)}Q", struct.pack(f"{len(reals)}d", *reals))
        table = {key: _float_bits(each, part) for key, each in dict(zip(keys, reals, strict=True)).items()}
        words = [table[key] for key in keys]
    else:
        mask = (1 << part.bits) - 1
        words = [int(each) & mask for each in reals]
    return struct.pack(f"<{len(words)}{_INTEGER_CODES[part.bytes]}", *words)


def write_dense(literal: Literal) -> str:
    """An array, with its type."""
    shape, values = literal.shape, literal.values
    suffix = f" : {write_type(Shape(shape.element_type, shape.dims))}"
    if values is None:
        return f"dense_resource<__elided__>{suffix}"
    # Hex is left to types whose layout in memory all versions of MLIR agree on.
    if len(values) > _HEX_FROM and shape.element_type.bits >= 8 and not shape.element_type.is_pred:
        data = _encode(values, shape.element_type)
        if data != data[: shape.element_type.bytes] * len(values):
            return f'dense<"0x{data.hex().upper()}">{suffix}'
        values = values[:1]
    texts = [write_number(value, shape.element_type) for value in values]
    if len(set(texts)) <= 1:
        return f"dense<{''.join(texts[:1])}>{suffix}"
    for size in reversed(shape.dims):
        texts = [f"[{', '.join(texts[at : at + size])}]" for at in range(0, len(texts), size)]
    return f"dense<{texts[0]}>{suffix}"
