"""Fourier transforms of any length and rank, in terms of the short, smooth ones that the kernel has.

A length with a prime factor above 13 becomes a convolution of at least twice the length (Bluestein's algorithm).
Threads share the signals of a batch, and the parts of a signal that is longer than 32,768 complex numbers.
"""

import math

import numpy as np

from hlotool.interp.base.values import Array, dtype_of
from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.context import Context, NotCompiled, Rule
from hlotool.interp.codegen.lowering.movement import reinterpret
from hlotool.interp.codegen.nodes import Node, along
from hlotool.interp.codegen.routines import Transform
from hlotool.ir import attrs as a
from hlotool.ir.graph import Instruction
from hlotool.ir.types import ElementType
from hlotool.ir.values import PadDim

_ODD_RADICES = (3, 5, 7, 11, 13)
# The kernel keeps a signal on the stack twice, or a strip of signals that is one vector wide.
_LONGEST = 1 << 15
_LONGEST_IN_STRIPS = 1 << 12
_NARROWEST_STRIP = 4
_SHORTEST_ALONE = 16  # a shorter signal cannot fill a vector by itself


def conjugate(b: LoweringBuilder, z: Node) -> Node:
    if not z.type.is_complex:
        return z
    real, imaginary = (b.elementwise(part, z, type=z.type.component) for part in ("real", "imag"))
    return b.elementwise("complex", real, b.elementwise("negate", imaginary), type=z.type)


def _radices(length: int) -> tuple[int, ...] | None:
    """None if a prime factor is too large. Powers of two come first, as they fill vectors soonest."""
    twos = (length & -length).bit_length() - 1
    eights, rest = divmod(twos, 3)
    radices = [8] * (eights - 1) + [4, 4] if rest == 1 and eights else [8] * eights + [1 << rest] * (rest > 0)
    length >>= twos
    for radix in _ODD_RADICES:
        while length % radix == 0:
            radices.append(radix)
            length //= radix
    return tuple(radices) if length == 1 else None


def _roots(powers: Array, order: int) -> Array:
    """exp(-2 pi i powers / order), exact where that lies on an axis."""
    quarters, rest = np.divmod(4 * (powers % order), order)
    turned: Array = np.exp(-0.5j * np.pi / order * rest) * np.array([1, -1j, -1, 1j])[quarters]
    return turned


def _constant(b: LoweringBuilder, values: Array, type: ElementType) -> Node:
    return b.node("constant", type, values.shape, (), values.astype(dtype_of(type)).tobytes())


def _untangling(half: int, inverse: bool) -> Array:
    """With real samples paired up as complex numbers, the factors between the pairs' transform and the samples'."""
    roots = _roots(np.arange(half + 1), 2 * half)
    return 1j * roots.conj() if inverse else -0.5j * roots


def _table(how: Transform) -> Array:
    length = remaining = math.prod(how.radices)
    rows = []
    for radix in how.radices[:-1]:
        rows += [_roots(output * np.arange(remaining // radix), remaining) for output in range(1, radix)]
        remaining //= radix
    if how.is_real:
        rows.append(_untangling(length, how.is_inverse)[:-1])
    return np.concatenate([*(part for row in rows for part in (row.real, row.imag)), [0]])


def _kernel(b: LoweringBuilder, x: Node, how: Transform, type: ElementType, length: int) -> Node:
    table = _constant(b, _table(how), type.component)
    return b.whole("routine", [x, table], how, [(type, (how.outer, length, how.inner))])[0]


def _times(b: LoweringBuilder, x: Node, factors: Array, *axes: int) -> Node:
    return b.elementwise("multiply", x, b.broadcast(_constant(b, factors, x.type), x.dims, axes))


def _transform(b: LoweringBuilder, x: Node, inverse: bool, scale: float) -> Node:
    """Along the middle dimension of three. The sums are multiplied by `scale`."""
    outer, length, inner = x.dims
    radices = _radices(length)
    if length == 1:
        return x if scale == 1 else b.elementwise("multiply", x, b.number(scale, x.type))
    if radices is None:
        return _by_convolution(b, x, inverse, scale)
    if 1 < inner < _NARROWEST_STRIP and length >= _SHORTEST_ALONE:
        rows = b.reshape(b.transpose(x, [0, 2, 1]), (outer * inner, length, 1))
        return b.transpose(b.reshape(_transform(b, rows, inverse, scale), (outer, inner, length)), [0, 2, 1])
    if length > (_LONGEST if inner == 1 else _LONGEST_IN_STRIPS):
        return _in_two_steps(b, x, inverse, scale)
    return _kernel(b, x, Transform(outer, inner, radices, inverse, False, scale), x.type, length)


def _halved(length: int) -> tuple[int, int]:
    """Two factors as near to each other as can be, the smaller first."""
    first = next(factor for factor in range(math.isqrt(length), 0, -1) if length % factor == 0)
    return first, length // first


def _in_two_steps(b: LoweringBuilder, x: Node, inverse: bool, scale: float) -> Node:
    """With the signal as a matrix: transform its columns, twiddle, transform its rows, and read it by columns."""
    outer, length, inner = x.dims
    rows, columns = _halved(length)
    y = _transform(b, b.reshape(x, (outer, rows, columns * inner)), inverse, 1)
    # The twiddle factors are the product of two small tables, where one table would be as long as the signal.
    coarse, fine = _halved(columns)
    y, row_powers = b.reshape(y, (outer, rows, coarse, fine, inner)), np.arange(rows) * (-1 if inverse else 1)
    y = _times(b, y, _roots(np.outer(row_powers, np.arange(coarse) * fine), length), 1, 2)
    y = _times(b, y, _roots(np.outer(row_powers, np.arange(fine)), length), 1, 3)
    y = _transform(b, b.reshape(y, (outer * rows, columns, inner)), inverse, scale)
    return b.reshape(b.transpose(b.reshape(y, (outer, rows, columns, inner)), [0, 2, 1, 3]), x.dims)


def _by_convolution(b: LoweringBuilder, x: Node, inverse: bool, scale: float) -> Node:
    """Bluestein's way: as jk = (j² + k² - (k - j)²) / 2, a transform is a convolution between two chirps."""
    length = x.dims[1]
    least = 2 * length - 1
    padded = min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5))
    chirp = _roots(np.arange(length) ** 2 * (-1 if inverse else 1), 2 * length)
    response = np.concatenate([chirp, np.zeros(padded - least), chirp[:0:-1]]).conj()
    y = b.pad(_times(b, x, chirp, 1), b.number(0, x.type), [PadDim(0, 0), PadDim(0, padded - length), PadDim(0, 0)])
    y = _times(b, _transform(b, y, False, 1), np.fft.fft(response), 1)
    return _times(b, b.slice(_transform(b, y, True, scale / padded), 1, 0, length), chirp, 1)


def _real_radices(length: int) -> tuple[int, ...] | None:
    """Those of half the length, if the kernel can take the real signal as it is."""
    return _radices(length // 2) if length % 2 == 0 and 2 < length <= 2 * _LONGEST else None


def _mirrored(b: LoweringBuilder, z: Node, count: int) -> Node:
    """The conjugates of the last frequencies, from the end backwards."""
    return conjugate(b, b.view(z, (z.dims[0], count, 1), [along(0), along(1, z.dims[1] - 1, -1), along(2)]))


def _from_real(b: LoweringBuilder, x: Node, type: ElementType) -> Node:
    (outer, length, _), half, op = x.dims, x.dims[1] // 2, b.elementwise
    if radices := _real_radices(length):
        return _kernel(b, x, Transform(outer, 1, radices, False, True, 1), type, half + 1)
    if length % 2:
        return b.slice(_transform(b, b.convert(x, type), False, 1), 1, 0, half + 1)
    pairs = _transform(b, reinterpret(b, x, type, (outer, half, 1)), False, 1)
    values = b.concatenate([pairs, b.slice(pairs, 1, 0, 1)], 1)
    mirrored = _mirrored(b, values, half + 1)
    even = op("multiply", op("add", values, mirrored), b.number(0.5, type))
    return op("add", even, _times(b, op("subtract", values, mirrored), _untangling(half, False), 1))


def _to_real(b: LoweringBuilder, x: Node, length: int, scale: float) -> Node:
    outer, half, real, op = x.dims[0], length // 2, x.type.component, b.elementwise
    if radices := _real_radices(length):
        return _kernel(b, x, Transform(outer, 1, radices, True, True, scale), real, length)
    # The imaginary parts of the first frequency, and of the last of an even length, mean nothing.
    frequency, index = b.iota(ElementType.S64, x.dims, 1), ElementType.S64
    is_end = b.compare(frequency, "EQ", b.number(0, index))
    if length % 2 == 0:
        is_end = op("or", is_end, b.compare(frequency, "EQ", b.number(half, index)))
    x = op("select", is_end, b.convert(op("real", x, type=real), x.type), x)
    mirrored = _mirrored(b, x, half)
    if length % 2:
        return op("real", _transform(b, b.concatenate([x, mirrored], 1), True, scale), type=real)
    values = b.slice(x, 1, 0, half)
    odd = _times(b, op("subtract", values, mirrored), _untangling(half, True)[:-1], 1)
    pairs = _transform(b, op("add", op("add", values, mirrored), odd), True, scale)
    return reinterpret(b, pairs, real, (outer, length, 1))


def _along(b: LoweringBuilder, x: Node, axis: int) -> Node:
    return b.reshape(x, (math.prod(x.dims[:axis]), x.dims[axis], math.prod(x.dims[axis + 1 :])))


def _fft(low: Context, inst: Instruction[a.Fft], x: Node) -> Node:
    b, kind, dims, last = low.b, inst.attrs.fft_type, inst.shape.dims, len(x.dims) - 1
    if not x.size:
        return b.number(0, inst.shape.element_type, dims)
    if x.type.component is not inst.shape.element_type.component:
        raise NotCompiled
    inverse, axes = kind in ("IFFT", "IRFFT"), list(range(last + 1 - len(inst.attrs.fft_length), last + 1))
    if kind == "RFFT":
        x = b.reshape(_from_real(b, _along(b, x, last), inst.shape.element_type), dims)
    for axis in axes if kind in ("FFT", "IFFT") else axes[:-1]:
        x = b.reshape(_transform(b, _along(b, x, axis), inverse, 1 / dims[axis] if inverse else 1), x.dims)
    return b.reshape(_to_real(b, _along(b, x, last), dims[-1], 1 / dims[-1]), dims) if kind == "IRFFT" else x


RULES: dict[str, Rule] = {"fft": _fft}
