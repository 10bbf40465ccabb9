"""How each element type is held in registers and in memory, and conversion between types.

In registers pred is i1, integers below 8 bits are i8 within their range, floats below 32 bits are
f32 with a value that their type can hold, and a complex number is a pair.
"""

import math
from collections.abc import Callable

from hlotool.interp.codegen.llvm import Function, Val
from hlotool.ir.types import ElementType

Number = tuple[Val, ...]  # one value, or a real and an imaginary part

F32 = ElementType.F32


def register_type(type: ElementType) -> str:
    if type.is_float or type.is_complex:
        return "double" if type.component is ElementType.F64 else "float"
    return "i1" if type.is_pred else f"i{type.bytes * 8}"


def memory_type(type: ElementType) -> str:
    """Of one element, or of each part of a complex one."""
    return register_type(type) if type.bits >= 32 else f"i{type.bytes * 8}"


def is_narrow_float(type: ElementType) -> bool:
    return type.is_float and type.bits < 32


def constant(function: Function, type: ElementType, data: bytes) -> Number:
    size = type.component.bytes
    parts = (int.from_bytes(data[at : at + size], "little") for at in range(0, len(data), size))
    raw = (function.const(f"i{size * 8}", part) for part in parts)
    return tuple(decode(each.cast("bitcast", memory_type(type)), type) for each in raw)


def decode(raw: Val, type: ElementType) -> Val:
    """From the form in memory."""
    if type.is_pred:
        return raw.differs(0)
    if type is ElementType.BF16:
        return (raw.resize("i32", signed=False) << 16).as_float()
    if type is ElementType.F16 and raw.function.unit.has_half:
        return _decode_half(raw)
    if is_narrow_float(type):
        return _decode_small_float(raw.resize("i32", signed=False), type)
    return wrap(raw, type)


def encode(value: Val, type: ElementType) -> Val:
    """To the form in memory."""
    if type.is_pred:
        return value.resize("i8", signed=False)
    if type is ElementType.BF16:
        return (value.bits() >> 16).resize("i16")
    if type is ElementType.F16 and value.function.unit.has_half:
        return _encode_half(value)
    if is_narrow_float(type):
        return _encode_small_float(value, type).resize(memory_type(type))
    return value & (1 << type.bits) - 1 if type.bits < 8 else value


def wrap(value: Val, type: ElementType) -> Val:
    """Bring an integer below 8 bits back into its range."""
    if not type.is_integer or type.bits >= 8:
        return value
    return (value << 8 - type.bits).binary("ashr" if type.is_signed else "lshr", 8 - type.bits)


def narrow(value: Val, type: ElementType, nan_is_narrow: bool = False) -> Val:
    """Round an f32 to a narrower float type. `nan_is_narrow` promises that a NaN has no low payload bits."""
    if type is not ElementType.BF16:
        return decode(encode(value, type), type) if is_narrow_float(type) else value
    bits = value.bits()
    rounded = bits + 0x7FFF + (bits >> 16 & 1)
    if not nan_is_narrow:
        rounded = value.is_nan().select(bits | 0x400000, rounded)
    return (rounded & 0xFFFF0000).as_float()


def _decode_half(raw: Val) -> Val:
    """A GPU's conversions give one NaN for all, so there a NaN's bits are moved as an integer's."""
    value = raw.as_float().resize("float")
    if raw.function.unit.keeps_nan_payloads:
        return value
    return value.is_nan().select((raw.resize("i32") << 13 | 0xFF << 23).as_float(), value)


def _encode_half(value: Val) -> Val:
    raw, bits = value.resize("half").bits(), value.bits()
    if value.function.unit.keeps_nan_payloads:
        return raw
    return value.is_nan().select((bits >> 16 & 0x8000 | bits >> 13 & 0x7FFF | 0x200).resize("i16"), raw)


def _largest_code(type: ElementType) -> int:
    format = type.format
    fraction, exponent = math.frexp(format.largest)
    return (exponent - 1 + format.bias << format.mantissa_bits) + int((fraction * 2 - 1) * 2**format.mantissa_bits)


def _decode_small_float(code: Val, type: ElementType) -> Val:
    format = type.format
    sign_bit = 1 << type.bits - format.has_sign  # without a sign, this lies beyond the code
    if type is ElementType.F8E8M0FNU:
        return code.equals(255).select(math.nan, (code << 23).greatest(1 << 22).as_float())
    size = code & sign_bit - 1
    normal = ((size << 23 - format.mantissa_bits) + (127 - format.bias << 23)).as_float()
    denormal = size.cast("sitofp", "float") * 2.0 ** (1 - format.bias - format.mantissa_bits)
    value = (size < 1 << format.mantissa_bits).select(denormal, normal)
    beyond = size > _largest_code(type)
    if format.has_infinity:
        value = beyond.select((size << 23 - format.mantissa_bits | 0xFF << 23).as_float(), value)
    elif format.has_nan:
        takes_negative_zero = format.has_sign and not format.has_negative_zero
        value = (code.equals(sign_bit) if takes_negative_zero else beyond).select(math.nan, value)
    return (value.bits() | (code & sign_bit) << 32 - type.bits).as_float()


def _encode_small_float(value: Val, type: ElementType) -> Val:
    format, sign_bit, largest = type.format, 1 << type.bits - 1, _largest_code(type)
    size, dropped = abs(value).bits(), 23 - format.mantissa_bits
    if type is ElementType.F8E8M0FNU:
        code = (size <= 1 << 22).select(0, (size + (1 << 22)) >> 23)
        return (value > 0).select(code.least(255), 255)
    normal = (size + ((1 << dropped - 1) - 1) + (size >> dropped & 1) >> dropped) - (127 - format.bias << 23 - dropped)
    # Adding a power of two whose last place is the smallest denormal makes the hardware do the rounding.
    shifter = value.like(2.0 ** (dropped + 1 - format.bias))
    code = (abs(value) < 2.0 ** (1 - format.bias)).select((abs(value) + shifter).bits() - shifter.bits(), normal)
    if not format.has_sign:
        return (value >= 0).select(code.least(largest + 1), largest + 1)
    sign = value.bits() >> 32 - type.bits & sign_bit
    if format.has_infinity:
        quiet_nan = largest + 1 | 1 << format.mantissa_bits - 1
        return value.is_nan().select(quiet_nan, code.least(largest + 1)) | sign
    if not format.has_nan:
        return value.is_nan().select(sign ^ sign_bit, code.least(largest) | sign)
    if format.has_negative_zero:
        return code.least(largest + 1) | sign
    return (code > largest).select(sign_bit, code.equals(0).select(code, code | sign))


def _to_odd_single(double: Val) -> Val:
    """Round to f32 in the way that a second rounding, to fewer bits, cannot be spoilt by."""
    single = double.resize("float")
    back = single.resize("double")
    toward_zero = single.bits() - (abs(back) > abs(double)).resize("i32", signed=False)
    return (toward_zero | back.compare("one", double).resize("i32", signed=False)).as_float()


def sum_to_odd(x: Val, y: Val) -> Val:
    """The same for the sum of two f64."""
    total = x + y
    taken = total - x
    error = (x - (total - taken)) + (y - taken)
    # No mask becomes an i64 here: with AVX-512, LLVM 22 would never finish on vectors of 17 to 24 lanes.
    toward_zero = total.bits() + (error.bits() ^ total.bits()).binary("ashr", 63)
    return error.compare("one", 0.0).select((toward_zero | 1).as_float(), total)


def _to_odd_53_bits(long: Val, signed: bool) -> Val:
    """The same for a 64-bit integer on its way through f64."""
    fits = (long + (1 << 53)).compare("ult", 1 << 54) if signed else long.compare("ult", 1 << 53)
    return fits.select(long, (long | (long & 0x7FF) + 0x7FF) & ~0x7FF)


def _saturate(value: Val, type: ElementType) -> Val:
    low, high = type.limits
    inside = value.cast("fptosi" if type.is_signed or type.bits < 32 else "fptoui", "i64" if type.bits > 32 else "i32")
    clamped = (value >= float(high + 1)).select(high, (value <= float(low)).select(low, inside))
    return value.is_nan().select(0, clamped).resize(register_type(type))


def convert(number: Number, old: ElementType, new: ElementType) -> Number:
    if new.is_complex:
        parts = [convert((part,), old.component, new.component)[0] for part in number]
        return parts[0], parts[1] if old.is_complex else parts[0].like(0.0)
    value, target, signed = number[0], register_type(new), old.is_signed
    if new.is_pred:
        return (value.differs(0),)
    if new.is_integer:
        return (_saturate(value, new) if value.is_float else wrap(value.resize(target, signed), new),)
    if not value.is_float:
        exact = "double" if is_narrow_float(new) and old.bits > 16 else target
        if exact != target and old.bits == 64:
            value = _to_odd_53_bits(value, signed)
        value = value.cast("sitofp" if signed else "uitofp", exact)
        if old.bits <= 8 and new.bits == 16:  # it needs no rounding, which would take longer than reading it
            return (value,)
    if is_narrow_float(new) and value.scalar == "double":
        value = _to_odd_single(value)
    return (narrow(value.resize(target), new),)


def each(function: Callable[..., Val], *numbers: Number) -> Number:
    """Apply a function to the real parts and to the imaginary parts."""
    return tuple(function(*parts) for parts in zip(*numbers, strict=True))
