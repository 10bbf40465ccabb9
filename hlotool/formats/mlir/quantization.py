"""StableHLO's quantised types. In HLO such a tensor is its stored integers, and ops convert around themselves."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hlotool.formats.mlir.formula import Emits
from hlotool.formats.mlir.tokens import Tokens
from hlotool.ir.graph import Inst
from hlotool.ir.literal import Literal, Scalar
from hlotool.ir.shape import Shape
from hlotool.ir.types import TYPES_BY_TEXT, ElementType

_STORAGE = re.compile(r"(u|ui|i|si)([0-9]{1,2})\b")
_REAL = re.compile(r"[-+]?[0-9]++(?:\.[0-9]*+)?(?:[eE][-+]?[0-9]++)?")
_WIDTHS = (2, 4, 8, 16, 32)


class Quantization(NamedTuple):
    """A value is `(stored - zero_point) * scale`. With an `axis`, each index along it has a pair of its own."""

    storage: ElementType
    limits: tuple[int, int]
    expressed: ElementType
    axis: int | None
    scales: tuple[float, ...]
    zero_points: tuple[int, ...]


def read_quantization(tokens: Tokens, start: int) -> Quantization:
    """What follows `!quant.`, such as `uniform<i8<-127:127>:f32:1, {0.5:3, 0.25}>`."""
    if not tokens.accept("uniform"):
        tokens.refuse("of the quantised types, only !quant.uniform says what its values are", start)
    tokens.expect("<")
    storage, limits = _read_storage(tokens, start)
    tokens.expect(":")
    name = tokens.word("a float type")
    expressed = TYPES_BY_TEXT.get(name.lower())
    if expressed is None or not expressed.is_float:
        tokens.fail(f"a quantised type stands for floats, not for `{name[:40]}`", start)
    axis = None
    if tokens.accept(":"):
        axis = tokens.refuse("StableHLO has no quantisation by blocks", start) if tokens.at("{") else tokens.integer()
    tokens.expect(",")

    def read_pair() -> tuple[float, int]:
        return float(tokens.take(_REAL, "a scale")[0]), tokens.integer() if tokens.accept(":") else 0

    pairs = [read_pair()] if axis is None else tokens.items(read_pair)
    tokens.expect(">")
    if not all(0 < expressed.round(scale) <= expressed.format.largest for scale, _ in pairs):
        tokens.fail(f"a scale must be positive and finite in {expressed}", start)
    if not all(limits[0] <= zero <= limits[1] for _, zero in pairs):
        tokens.fail(f"a zero point must lie between {limits[0]} and {limits[1]}", start)
    return Quantization(
        storage, limits, expressed, axis, tuple(scale for scale, _ in pairs), tuple(zero for _, zero in pairs)
    )


def _read_storage(tokens: Tokens, start: int) -> tuple[ElementType, tuple[int, int]]:
    """An odd width is held in the next one that HLO has."""
    found = tokens.match(_STORAGE)
    if not found or not 1 <= (bits := int(found[2])) <= _WIDTHS[-1]:
        tokens.refuse("a quantised type must be stored as integers of up to 32 bits", start)
    is_unsigned = found[1].startswith("u")
    widest = (0, (1 << bits) - 1) if is_unsigned else (-(1 << bits - 1), (1 << bits - 1) - 1)
    limits = widest
    if tokens.accept("<"):
        low = tokens.integer()
        tokens.expect(":")
        limits = low, tokens.integer()
        tokens.expect(">")
    if not widest[0] <= limits[0] < limits[1] <= widest[1]:
        tokens.fail(f"the limits must rise, and lie between {widest[0]} and {widest[1]}", start)
    width = next(each for each in _WIDTHS if each >= bits)
    return TYPES_BY_TEXT[f"{'u' if is_unsigned else 's'}{width}"], limits


def dequantized(scope: Emits, stored: Inst, kind: Quantization) -> Inst:
    if any(kind.zero_points):
        wide = scope.convert(stored, ElementType.S64 if kind.storage.bits == 32 else ElementType.S32)
        stored = scope.add("subtract", wide, _spread(scope, kind.zero_points, kind.axis, wide.shape))
    real = scope.convert(stored, kind.expressed)
    return scope.add("multiply", real, _spread(scope, kind.scales, kind.axis, real.shape))


def quantized(scope: Emits, real: Inst, kind: Quantization) -> Inst:
    real = scope.convert(real, kind.expressed)
    shape = real.shape
    scaled = scope.add("divide", real, _spread(scope, kind.scales, kind.axis, shape))
    if any(kind.zero_points):
        scaled = scope.add("add", scaled, _spread(scope, list(map(float, kind.zero_points)), kind.axis, shape))
    rounded = scope.add("round-nearest-even", scaled)
    # The limits are kept as integers, since a narrow float may not hold them. A convert saturates.
    whole = scope.convert(rounded, ElementType.S64 if kind.storage.bits == 32 else ElementType.S32)
    low, high = (scope.constant(limit, whole.shape) for limit in kind.limits)
    return scope.convert(scope.add("clamp", low, whole, high), kind.storage)


def _spread(scope: Emits, values: Sequence[Scalar], axis: int | None, like: Shape) -> Inst:
    """The scale or zero point of each element."""
    if axis is None:
        return scope.constant(values[0], like)
    listed = Shape(like.element_type, (len(values),))
    constant = scope.add("constant", shape=listed, literal=Literal(listed, tuple(values)))
    return scope.add("broadcast", constant, shape=like, dimensions=(axis,))
