"""Random numbers: seeded ones, and the counter-based generators, whose bits are XLA's."""

import math
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, dtype_of
from hlotool.interp.reference.kernels import Kernel, current_device
from hlotool.interp.reference.numbers import convert, doubles
from hlotool.ir import attrs as a
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Instruction
from hlotool.ir.shape import Shape

_WORD = (1 << 32) - 1
_DOUBLE_WORD = (1 << 64) - 1
_FIRST_RNG_STATE = 0x7012395


def rng(inst: Instruction[a.Rng], a: Array, b: Array) -> Any:
    random, dims, element_type = current_device.get().host.random, inst.shape.dims, inst.shape.element_type
    if inst.attrs.distribution == "rng_normal":
        return doubles(a) + doubles(b) * random.standard_normal(dims)
    if not element_type.is_float:
        low, high = int(a), int(b) + element_type.is_pred  # the only way for a pred to take both values
        return random.integers(low, max(high, low + 1), dims, np.int64 if element_type.is_signed else np.uint64)
    fraction = random.random(dims)
    values = convert(doubles(a) * (1 - fraction) + doubles(b) * fraction, element_type)
    # Rounding may reach the upper end, which the range leaves out.
    return np.where(doubles(values) >= doubles(b), convert(a, element_type), values)


def rng_get_and_update_state(inst: Instruction[a.RngState]) -> Array:
    host = current_device.get().host
    seed = host.seed if isinstance(host.seed, int) else host.seed[0]
    state = _FIRST_RNG_STATE + (seed << 64) + host.rng_counter
    host.rng_counter += inst.attrs.delta
    return np.array([state & _DOUBLE_WORD, state >> 64 & _DOUBLE_WORD], np.uint64)


def _halves(x: Array) -> tuple[Array, Array]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _joined(low: Array, high: Array) -> Array:
    return low.astype(np.uint64) | high.astype(np.uint64) << 32


def threefry2x32(key: tuple[Any, Any], x: Array, y: Array) -> tuple[Array, Array]:
    keys = [*key, key[0] ^ key[1] ^ 0x1BD11BDA]
    x, y = x + keys[0], y + keys[1]
    for block in range(1, 6):
        for turn in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << turn | y >> 32 - turn) ^ x
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return x, y


def _threefry_bits(state: list[int], shape: Shape) -> tuple[list[int], Array]:
    key, counter, *rest = state

    def draw(count: int) -> tuple[list[int], tuple[Array, Array]]:
        counters = np.arange(count, dtype=np.uint64) + np.uint64(counter)
        return [key, counter + count & _DOUBLE_WORD, *rest], threefry2x32((key & _WORD, key >> 32), *_halves(counters))

    if shape.element_type.bits == 64:
        state, words = draw(shape.size)
        return state, _joined(*words)
    # Each counter gives two words. They are neighbours along the first even dimension, or else along the longest.
    dims = shape.dims or (1,)
    axis = next((axis for axis, size in enumerate(dims) if size % 2 == 0), dims.index(max(dims)))
    before, half, after = math.prod(dims[:axis]), (dims[axis] + 1) // 2, math.prod(dims[axis + 1 :])
    state, words = draw(before * half * after)
    pairs = np.stack([word.reshape(before, half, after) for word in words], 2)
    return state, pairs.reshape(before, 2 * half, after)[:, : dims[axis]]


def _philox4x32(key: int, words: list[Array]) -> list[Array]:
    low_key, high_key = key & _WORD, key >> 32
    for _ in range(10):
        first_low, first_high = _halves(words[0].astype(np.uint64) * 0xD2511F53)
        second_low, second_high = _halves(words[2].astype(np.uint64) * 0xCD9E8D57)
        words = [second_high ^ words[1] ^ low_key, second_low, first_high ^ words[3] ^ high_key, first_low]
        low_key, high_key = low_key + 0x9E3779B9 & _WORD, high_key + 0xBB67AE85 & _WORD
    return words


def _philox_bits(state: list[int], shape: Shape) -> tuple[list[int], Array]:
    # A state of two numbers has no room for the counter's upper half, and the key stands in for it.
    key, low, high = state[0], state[1], state[2 if len(state) > 2 else 0]
    is_wide = shape.element_type.bits == 64
    count = -(-shape.size // (2 if is_wide else 4))
    lows = np.arange(count, dtype=np.uint64) + np.uint64(low)
    highs = np.uint64(high) + (lows < low).astype(np.uint64)
    words = np.stack(_philox4x32(key, [*_halves(lows), *_halves(highs)]), -1).reshape(-1)
    counter = (high << 64 | low) + count
    state = [key, counter & _DOUBLE_WORD, counter >> 64 & _DOUBLE_WORD, *state[3:]][: len(state)]
    return state, (_joined(words[0::2], words[1::2]) if is_wide else words)[: shape.size]


def rng_bit_generator(inst: Instruction[a.RngBitGenerator], state: Array) -> Any:
    shape = inst.shape.elements[1] if inst.shape.is_tuple else inst.shape
    if state.nbytes < 16 or state.nbytes % 8 or not shape.is_array or shape.element_type.is_complex:
        raise HloError(
            f"rng-bit-generator makes real numbers from a state of two or three u64, not {shape} from "
            f"{inst.operands[0].shape}",
            inst.span,
            "rng-bit-generator-state",
        )
    generate = _threefry_bits if inst.attrs.algorithm == "rng_three_fry" else _philox_bits
    following, words = generate(np.ascontiguousarray(state).reshape(-1).view(np.uint64).tolist(), shape)
    element_type = shape.element_type
    bits = (words & (1 << (1 if element_type.is_pred else element_type.bits)) - 1).astype(f"u{element_type.bytes}")
    bits = bits.view(dtype_of(element_type)).reshape(shape.dims)
    return (
        (np.array(following, np.uint64).view(state.dtype).reshape(state.shape), bits) if inst.shape.is_tuple else bits
    )


KERNELS: dict[str, Kernel] = {
    "rng": rng,
    "rng-bit-generator": rng_bit_generator,
    "rng-get-and-update-state": rng_get_and_update_state,
}
