"""Runs the PTX that the driver gets.

The threads of many blocks run together, as the elements of NumPy arrays. They part at a branch and join where they come
to the same instruction. A shuffle needs its whole warp, and a barrier its whole block. An instruction that is not known
here is an error, never skipped. This shows logic, and neither speed nor a fault of ptxas.

It checks every access for bounds and alignment, shared memory for races, and shuffles and barriers for threads that
never come. Its arithmetic follows the GPU's rules for NaN.
"""

import re
from functools import cache

import numpy as np
from ptx_arithmetic import TYPES, as_bits, evaluate
from ptx_memory import GlobalMemory, KernelFault, SharedMemory
from ptx_text import literal_bits, parse_kernel

WARP = 32
_BLOCKS_AT_ONCE = 64
_JUNK = 0xFFFFDEADFFFFDEAD  # in a register that was never written; a NaN in f32 and f64

kernel_of = cache(parse_kernel)


def launch(ptx, blocks, threads, arrays):
    """Run the blocks with the given numbers, on arrays of bytes. Raises KernelFault."""
    kernel, memory, blocks = kernel_of(ptx), GlobalMemory(arrays), list(blocks)
    arguments = {name: array.ctypes.data for name, array in zip(kernel.parameters, arrays, strict=True)}
    with np.errstate(all="ignore"):
        for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
            _Blocks(kernel, blocks[first : first + _BLOCKS_AT_ONCE], threads, arguments, memory).run()


class _Blocks:
    """Threads are numbered through all the blocks. `_active` holds, in order, those that run the instruction."""

    def __init__(self, kernel, numbers, threads, arguments, memory):
        self._kernel, self._threads, self._global = kernel, threads, memory
        self._shared = SharedMemory(kernel.shared, len(numbers))
        self._symbols = arguments | self._shared.addresses
        self._count = len(numbers) * threads
        self._active = np.arange(self._count)
        self._registers = {
            "%tid.x": (self._active % threads).astype(np.uint64),
            "%ctaid.x": np.repeat(np.array(numbers, np.uint64), threads),
        }
        self._waiting = {0: self._active}  # the threads before each instruction

    def run(self):
        while self._waiting:
            at = self._take_next()
            instruction = self._kernel.instructions[at]
            try:
                self._step(at, instruction)
            except (KernelFault, NotImplementedError, KeyError) as error:
                raise KernelFault(f"{self._kernel.name}, at `{instruction.text}`: {error}") from error

    def _take_next(self):
        """Make the earliest threads that can go on active, and return where they are."""
        for at in sorted(self._waiting):
            threads = self._waiting.pop(at)
            together = {"shfl": WARP, "bar": self._threads}.get(self._kernel.instructions[at].opcode)
            if together:
                is_complete = np.bincount(threads // together)[threads // together] == together
                self._send(threads[~is_complete], at)
                threads = threads[is_complete]
            if threads.size:
                self._active = threads
                return at
        stuck = self._kernel.instructions[min(self._waiting)].text
        raise KernelFault(f"some threads of {self._kernel.name} wait at `{stuck}` for others that never come")

    def _send(self, threads, at):
        if threads.size:
            self._waiting[at] = np.union1d(self._waiting[at], threads) if at in self._waiting else threads

    def _step(self, at, instruction):
        _, guard, opcode, suffixes, operands = instruction
        if guard:
            assert opcode not in ("shfl", "bar")
            holds = (self._read(guard.lstrip("!")) & 1 == 1) != guard.startswith("!")
            self._send(self._active[~holds], at + 1)
            self._active = self._active[holds]
        if opcode == "ret" or not self._active.size:
            return
        if opcode == "bra":
            self._send(self._active, self._kernel.labels[operands[0]])
            return
        if opcode in _OWN_RULES:
            _OWN_RULES[opcode](self, suffixes, *operands)
        else:
            bits = evaluate(opcode, suffixes, [self._read(each) for each in operands[1:]])
            # A comparison of two f16 at once sets two predicates.
            for place, target in enumerate(operands[0].split("|")):
                self._write(target, bits >> 16 * place)
        self._send(self._active, at + 1)

    def _read(self, operand):
        if operand in self._registers:
            return self._registers[operand][self._active]
        if operand.startswith("%"):
            assert "." not in operand, f"{operand} is not known"
            value = _JUNK
        else:
            value = self._symbols[operand] if operand in self._symbols else literal_bits(operand)
        return np.full(len(self._active), value, np.uint64)

    def _write(self, register, bits):
        if register not in self._registers:
            self._registers[register] = np.full(self._count, _JUNK, np.uint64)
        self._registers[register][self._active] = bits

    def _address(self, operand):
        base, offset = re.fullmatch(r"\[([%\w]+)(?:\+(-?\d+))?\]", operand).groups("0")
        return self._read(base) + np.uint64(literal_bits(offset))

    def _move(self, suffixes, target, source):
        """A list of registers stands for their bits side by side, the first lowest."""
        targets, sources = _listed(target), _listed(source)
        width = 8 * TYPES[suffixes[-1]].itemsize
        whole, part = np.uint64(0), width // len(sources)
        for place, each in enumerate(sources):
            whole = whole | (self._read(each) & 2**part - 1) << place * part
        for place, each in enumerate(targets):
            self._write(each, whole >> place * width // len(targets))

    def _load(self, suffixes, target, address):
        targets, dtype, addresses = _listed(target), TYPES[suffixes[-1]], self._address(address)
        size = len(targets) * dtype.itemsize
        if "param" in suffixes:
            assert size == 8
            self._write(target, addresses)
            return
        if _is_shared(suffixes):
            raw = self._shared.load(*np.divmod(self._active, self._threads), addresses, size)
        else:
            raw = self._global.load(addresses, size, is_cached="nc" in suffixes)
        for register, values in zip(targets, raw.view(dtype).T, strict=True):
            self._write(register, as_bits(values))

    def _store(self, suffixes, address, source):
        values = np.stack([self._read(each) for each in _listed(source)], axis=1)
        raw = values.astype(f"u{TYPES[suffixes[-1]].itemsize}").view(np.uint8)
        if _is_shared(suffixes):
            self._shared.store(*np.divmod(self._active, self._threads), self._address(address), raw)
        else:
            self._global.store(self._address(address), raw)

    def _shuffle(self, suffixes, target, source, distance, last_lane, members):
        assert (last_lane, members) == ("31", "-1"), "only shuffles of a whole warp are known"
        own = np.arange(len(self._active))
        lane, distance = own % WARP, self._read(distance).astype(np.int64) % WARP
        other = {"down": lane + distance, "bfly": lane ^ distance}[suffixes[1]]
        self._write(target, self._read(source)[np.where(other < WARP, own - lane + other, own)])

    def _barrier(self, suffixes, number):
        assert (suffixes, number) == (("sync",), "0")
        self._shared.pass_barrier(self._active[:: self._threads] // self._threads)


_OWN_RULES = {
    "mov": _Blocks._move,
    "ld": _Blocks._load,
    "st": _Blocks._store,
    "shfl": _Blocks._shuffle,
    "bar": _Blocks._barrier,
}


def _listed(operand):
    return operand if isinstance(operand, tuple) else (operand,)


def _is_shared(suffixes):
    if "shared" not in suffixes and "global" not in suffixes:
        raise NotImplementedError("only global and shared memory are known")
    return "shared" in suffixes
