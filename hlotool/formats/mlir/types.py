"""MLIR types as shapes, and back."""

import math
import re
from collections.abc import Sequence

from hlotool.formats.mlir.quantization import Quantization, read_quantization
from hlotool.formats.mlir.syntax import FunctionType
from hlotool.formats.mlir.tokens import Tokens
from hlotool.ir import limits
from hlotool.ir.errors import LimitError, Span, UnsupportedError
from hlotool.ir.shape import TOKEN, UNBOUNDED, Shape, array_shape, tuple_shape
from hlotool.ir.types import ElementType

_PLAIN_TENSOR = re.compile(r"tensor<\w++(?:<\w++>)?>")
_DIMENSION = re.compile(r"([0-9]++|\?|\*)\s*+x")
_DIALECT_TYPE = re.compile(r"![\w$.]++")
_BOUNDS = re.compile(r"#(?:stablehlo|mhlo)\.(?:bounds\s*<|type_extensions\s*<\s*bounds\s*=\s*(\[))")


def element_name(element_type: ElementType) -> str:
    if element_type.is_complex:
        return f"complex<{element_type.component}>"
    if element_type.is_float:
        return element_type.text[:2] + element_type.text[2:].upper() if element_type.bits < 16 else element_type.text
    if element_type.is_pred:
        return "i1"
    return "si1" if element_type is ElementType.S1 else f"{'u' * element_type.is_unsigned}i{element_type.bits}"


ELEMENT_TYPES = {element_name(each): each for each in ElementType if each.is_array}
ELEMENT_TYPES |= {f"si{each.bits}": each for each in ElementType if each.is_signed} | {"index": ElementType.S64}


def read_type(tokens: Tokens) -> Shape:
    """A scalar type that stands alone, as in `1 : i32`, is read as a tensor of rank 0."""
    if plain := tokens.peek(_PLAIN_TENSOR):
        if plain[0] not in tokens.shapes:
            tokens.accept("tensor")
            tokens.shapes[plain[0]] = _read_tensor(tokens, plain.start())
        tokens.pos = plain.end()
        return tokens.shapes[plain[0]]
    start = tokens.skip()
    if tokens.accept_word("tensor"):
        return _read_tensor(tokens, start)
    if tokens.accept_word("memref"):
        return Shape(ElementType.BUFFER, elements=(_read_tensor(tokens, start),))
    if tokens.accept_word("tuple"):
        return _read_tuple(tokens)
    if not (found := tokens.match(_DIALECT_TYPE)):
        return Shape(_read_plain_type(tokens))
    if "." not in found[0]:
        return tokens.through_alias(found[0], lambda: read_type(tokens))
    if found[0] in ("!stablehlo.token", "!mhlo.token"):
        return TOKEN
    if found[0] in ("!stablehlo.future", "!mhlo.async_bundle"):
        return _read_tuple(tokens)
    tokens.refuse(f"HLO has no type like {found[0]}", start)


def _read_tuple(tokens: Tokens) -> Shape:
    with tokens.nested():
        return tuple_shape(tokens.items(lambda: read_type(tokens), "<>"))


def _read_tensor(tokens: Tokens, start: int) -> Shape:
    tokens.expect("<")
    dims = []
    while found := tokens.match(_DIMENSION):
        if found[1] == "*":
            tokens.refuse("HLO has no tensors of unknown rank; refine the shapes first", start)
        dims.append(UNBOUNDED if found[1] == "?" else tokens.to_integer(found[1], found.start()))
        if len(dims) > limits.RANK:
            raise LimitError(f"the rank is past the limit of {limits.RANK}", Span(tokens.source, start, tokens.pos))
    element = _read_element_type(tokens)
    shape = array_shape(element.storage if isinstance(element, Quantization) else element, dims)
    if tokens.accept(","):
        shape = shape.replace(dims=_read_bounds(tokens, dims))
    tokens.expect(">")
    if math.prod(size for size in shape.dims if size > 0) > limits.INTEGER:
        tokens.fail("the number of elements does not fit into 64 bits", start)
    tokens.saw_unbounded |= UNBOUNDED in shape.dims
    if isinstance(element, Quantization):
        axis, count = element.axis, len(element.scales)
        if axis is not None and not (0 <= axis < shape.rank and shape.dims[axis] in (count, UNBOUNDED)):
            tokens.fail(f"the scales are for a dimension {axis} of size {count}, which the tensor lacks", start)
        tokens.quantized[id(shape)] = shape, element
    return shape


def _read_bounds(tokens: Tokens, dims: Sequence[int]) -> tuple[int, ...]:
    start = tokens.skip()
    if not (found := tokens.match(_BOUNDS)):
        if tokens.at(">") or tokens.at(",") or tokens.at_end():
            tokens.fail_expecting("the tensor's bounds")
        tokens.refuse("HLO has no tensor encodings, layouts or memory spaces in this place, only bounds", start)
    bounds = tokens.separated(lambda: UNBOUNDED if tokens.accept("?") else max(tokens.integer(), UNBOUNDED))
    if found[1]:
        tokens.expect("]")
    tokens.expect(">")
    if len(bounds) != len(dims):
        tokens.fail(f"there are {len(bounds)} bounds for {len(dims)} dimensions", start)
    return tuple(bound if size == UNBOUNDED else size for size, bound in zip(dims, bounds, strict=True))


def _read_element_type(tokens: Tokens) -> ElementType | Quantization:
    start = tokens.skip()
    if tokens.accept("!quant."):
        return read_quantization(tokens, start)
    if not (found := tokens.match(_DIALECT_TYPE)):
        return _read_plain_type(tokens)
    if "." in found[0]:
        tokens.refuse(f"HLO has no type like {found[0]}", start)
    return tokens.through_alias(found[0], lambda: _read_element_type(tokens))


def _read_plain_type(tokens: Tokens) -> ElementType:
    start = tokens.skip()
    name = tokens.word("a type")
    if name == "complex":
        name = f"complex<{', '.join(tokens.items(tokens.word, '<>'))}>"
    if name in ELEMENT_TYPES:
        return ELEMENT_TYPES[name]
    if re.fullmatch(r"[su]?i[0-9]+|f80|f128|tf32|vector|complex<\w+>", name):
        tokens.refuse(f"HLO has no type like {name}", start)
    tokens.fail(f"`{name[:40]}` is not a type", start)


def read_results(tokens: Tokens) -> tuple[Shape, ...]:
    """What follows `->`."""
    return tokens.items(lambda: read_type(tokens), "()") if tokens.at("(") else (read_type(tokens),)


def read_function_type(tokens: Tokens) -> FunctionType:
    inputs = tokens.items(lambda: read_type(tokens), "()")
    tokens.expect("->")
    return FunctionType(inputs, read_results(tokens))


def write_type(shape: Shape, dialect: str = "stablehlo") -> str:
    if shape.is_tuple:
        return f"tuple<{', '.join(write_type(each, dialect) for each in shape.elements)}>"
    if shape.is_token:
        return f"!{dialect}.token"
    if shape.is_buffer and shape.elements[0].is_static:
        return "memref" + write_type(shape.elements[0], dialect).removeprefix("tensor")
    if not shape.is_array:
        raise UnsupportedError(f"{dialect} has no type like {shape}")
    sizes = "".join("?x" if axis in shape.dynamic else f"{size}x" for axis, size in enumerate(shape.dims))
    bounds = [str(size) if axis in shape.dynamic and size >= 0 else "?" for axis, size in enumerate(shape.dims)]
    encoding = ""
    if set(bounds) - {"?"}:
        listed = ", ".join(bounds)
        encoding = (
            f", #mhlo.type_extensions<bounds = [{listed}]>" if dialect == "mhlo" else f", #stablehlo.bounds<{listed}>"
        )
    return f"tensor<{sizes}{element_name(shape.element_type)}{encoding}>"
