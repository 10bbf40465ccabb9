"""Integer ops where HLO and NumPy differ. Sub-byte types arrive in bytes, and `width` is their true width."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.numbers import signed_bits, unsigned_bits


def _safe_divisor(x: Array, y: Array) -> Array:
    """One, in place of a divisor that would trap. For MIN / -1 that gives the wanted MIN, and no remainder."""
    traps = y == 0
    if x.dtype.kind == "i":
        traps = traps | ((y == -1) & (x == np.iinfo(x.dtype).min))
    return np.where(traps, 1, y)


def divide(x: Array, y: Array) -> Any:
    divisor = _safe_divisor(x, y)
    # HLO rounds toward zero and `//` rounds down.
    return np.where(y == 0, ~x.dtype.type(0), (x - np.fmod(x, divisor)) // divisor)


def remainder(x: Array, y: Array) -> Any:
    return np.where(y == 0, x, np.fmod(x, _safe_divisor(x, y)))


def power(x: Array, y: Array) -> Any:
    # With a negative exponent, only 1 and -1 do not truncate to 0.
    negative = y < 0
    return np.where(negative & (np.abs(x) != 1), 0, np.power(x, np.where(negative, y & 1, y)))


def _pattern(width: int, x: Array) -> Any:
    """The bits as an unsigned number."""
    return unsigned_bits(x) if width >= 8 else unsigned_bits(x) & (1 << width) - 1


def shift_left(width: int, x: Array, y: Array) -> Any:
    amount = _pattern(width, y)
    return np.where(amount < width, unsigned_bits(x) << amount, 0).view(x.dtype)


def shift_right_logical(width: int, x: Array, y: Array) -> Any:
    amount = _pattern(width, y)
    return np.where(amount < width, _pattern(width, x) >> amount, 0).view(x.dtype)


def shift_right_arithmetic(width: int, x: Array, y: Array) -> Any:
    spare = 8 * x.itemsize - width  # the top bit is the sign, of an unsigned type too
    amount = signed_bits(np.minimum(_pattern(width, y), width - 1))
    return (signed_bits(x) << spare >> spare >> amount).view(x.dtype)


def popcnt(width: int, x: Array) -> Any:
    return np.bitwise_count(_pattern(width, x))


def count_leading_zeros(width: int, x: Array) -> Any:
    smeared = _pattern(width, x)
    for step in range((width - 1).bit_length()):
        smeared = smeared | smeared >> (1 << step)
    return width - np.bitwise_count(smeared)


def mulhi(width: int, x: Array, y: Array) -> Any:
    if width < 64:
        wide = np.dtype(f"{x.dtype.kind}8")
        return x.astype(wide) * y.astype(wide) >> width
    # Long multiplication in halves. The high halves keep their sign, so signed types come out right too.
    low_x, high_x, low_y, high_y = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    carry = (unsigned_bits(low_x) * unsigned_bits(low_y) >> 32).view(x.dtype)
    first = high_x * low_y + carry
    second = low_x * high_y + (first & 0xFFFFFFFF)
    return high_x * high_y + (first >> 32) + (second >> 32)


WIDTH_DEPENDENT: dict[str, Callable[..., Any]] = {
    "count-leading-zeros": count_leading_zeros,
    "mulhi": mulhi,
    "popcnt": popcnt,
    "shift-left": shift_left,
    "shift-right-arithmetic": shift_right_arithmetic,
    "shift-right-logical": shift_right_logical,
}
