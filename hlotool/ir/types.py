"""Element types."""

import math
from enum import Enum
from typing import NamedTuple


class FloatFormat(NamedTuple):
    exponent_bits: int
    mantissa_bits: int
    bias: int
    largest: float
    has_infinity: bool = True
    has_nan: bool = True
    has_negative_zero: bool = True
    has_sign: bool = True


def _ieee(exponent: int, mantissa: int) -> FloatFormat:
    bias = (1 << exponent - 1) - 1
    return FloatFormat(exponent, mantissa, bias, math.ldexp(2 - 2.0**-mantissa, bias))


def _unsigned(exponent: int, mantissa: int, largest: float) -> FloatFormat:
    """A format for scales. Its one NaN has all bits set, and stands for negative numbers too."""
    bias = (1 << exponent - 1) - 1
    return FloatFormat(exponent, mantissa, bias, largest, has_infinity=False, has_negative_zero=False, has_sign=False)


class ElementType(Enum):
    """`text` is the name in HLO, `numpy_name` the one in NumPy or ml_dtypes."""

    PRED = ("pred", "pred", 8, "bool")
    S1 = ("s1", "signed", 1, "int1")
    S2 = ("s2", "signed", 2, "int2")
    S4 = ("s4", "signed", 4, "int4")
    S8 = ("s8", "signed", 8, "int8")
    S16 = ("s16", "signed", 16, "int16")
    S32 = ("s32", "signed", 32, "int32")
    S64 = ("s64", "signed", 64, "int64")
    U1 = ("u1", "unsigned", 1, "uint1")
    U2 = ("u2", "unsigned", 2, "uint2")
    U4 = ("u4", "unsigned", 4, "uint4")
    U8 = ("u8", "unsigned", 8, "uint8")
    U16 = ("u16", "unsigned", 16, "uint16")
    U32 = ("u32", "unsigned", 32, "uint32")
    U64 = ("u64", "unsigned", 64, "uint64")
    F4E2M1FN = ("f4e2m1fn", "float", 4, "float4_e2m1fn", FloatFormat(2, 1, 1, 6.0, False, False))
    F6E2M3FN = ("f6e2m3fn", "float", 6, "float6_e2m3fn", FloatFormat(2, 3, 1, 7.5, False, False))
    F6E3M2FN = ("f6e3m2fn", "float", 6, "float6_e3m2fn", FloatFormat(3, 2, 3, 28.0, False, False))
    F8E3M4 = ("f8e3m4", "float", 8, "float8_e3m4", _ieee(3, 4))
    F8E4M3 = ("f8e4m3", "float", 8, "float8_e4m3", _ieee(4, 3))
    F8E4M3FN = ("f8e4m3fn", "float", 8, "float8_e4m3fn", FloatFormat(4, 3, 7, 448.0, False))
    F8E4M3FNUZ = ("f8e4m3fnuz", "float", 8, "float8_e4m3fnuz", FloatFormat(4, 3, 8, 240.0, False, True, False))
    F8E4M3B11FNUZ = ("f8e4m3b11fnuz", "float", 8, "float8_e4m3b11fnuz", FloatFormat(4, 3, 11, 30.0, False, True, False))
    F8E5M2 = ("f8e5m2", "float", 8, "float8_e5m2", _ieee(5, 2))
    F8E5M2FNUZ = ("f8e5m2fnuz", "float", 8, "float8_e5m2fnuz", FloatFormat(5, 2, 16, 57344.0, False, True, False))
    F8E5M3FNU = ("f8e5m3fnu", "float", 8, "float8_e5m3fnu", _unsigned(5, 3, 114688.0))
    F8E8M0FNU = ("f8e8m0fnu", "float", 8, "float8_e8m0fnu", _unsigned(8, 0, 2.0**127))
    F16 = ("f16", "float", 16, "float16", _ieee(5, 10))
    BF16 = ("bf16", "float", 16, "bfloat16", _ieee(8, 7))
    F32 = ("f32", "float", 32, "float32", _ieee(8, 23))
    F64 = ("f64", "float", 64, "float64", _ieee(11, 52))
    C64 = ("c64", "complex", 64, "complex64", _ieee(8, 23))
    C128 = ("c128", "complex", 128, "complex128", _ieee(11, 52))
    TOKEN = ("token", "other", 0, "")
    OPAQUE = ("opaque", "other", 0, "")
    TUPLE = ("tuple", "other", 0, "")
    BUFFER = ("buffer", "other", 0, "")

    def __init__(self, text: str, kind: str, bits: int, numpy_name: str, format: FloatFormat | None = None) -> None:
        self.text = text
        self.kind = kind
        self.bits = bits
        self.numpy_name = numpy_name
        self._format = format
        self.bytes = (bits + 7) // 8  # in memory, where sub-byte types are not packed
        self.is_array = kind != "other"
        self.is_pred = kind == "pred"
        self.is_signed = kind == "signed"
        self.is_unsigned = kind == "unsigned"
        self.is_integer = kind in ("signed", "unsigned")
        self.is_float = kind == "float"
        self.is_complex = kind == "complex"
        self.is_unsigned_float = format is not None and not format.has_sign

    __hash__ = object.__hash__  # Enum's own is a Python function, and these are hashed in every hot loop

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__

    @property
    def format(self) -> FloatFormat:
        """The encoding of a float type, or of each half of a complex type."""
        if self._format is None:
            raise TypeError(f"{self} is not a floating-point type")
        return self._format

    @property
    def component(self) -> "ElementType":
        """The type of the real part."""
        return {"c64": ElementType.F32, "c128": ElementType.F64}.get(self.text, self)

    @property
    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer type or pred."""
        if self.is_signed:
            return -(1 << self.bits - 1), (1 << self.bits - 1) - 1
        return 0, 1 if self.is_pred else (1 << self.bits) - 1

    def round(self, value: float) -> float:
        """Round to this float type's precision, ties to even. Overflow is left for the caller to see."""
        if not value or not math.isfinite(value) or self.component is ElementType.F64:
            return value
        step = max(math.frexp(value)[1] - 1, 1 - self.format.bias - (self.format.mantissa_bits == 0))
        step -= self.format.mantissa_bits
        return math.copysign(round(math.ldexp(value, -step)) * math.ldexp(1.0, step), value)


TYPES_BY_TEXT = {each.text: each for each in ElementType if each not in (ElementType.TUPLE, ElementType.BUFFER)}


def wider(first: ElementType, second: ElementType) -> ElementType:
    """The type that mixed-precision arithmetic gives: range counts before precision."""

    def rank(each: ElementType) -> tuple[float, ...]:
        floating = (each.format.largest, each.format.mantissa_bits) if each.is_float or each.is_complex else (0, 0)
        return (each.is_complex, *floating, each.bits, each.is_signed)

    return first if first is second else max(first, second, key=rank)
