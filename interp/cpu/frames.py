"""The memory of one run, which the next run reuses: touching fresh pages costs more than most kernels."""

import ctypes
import math
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from hlotool.interp.base.recycling import SMALL_BYTES, Recycler
from hlotool.interp.base.values import Array, dtype_of
from hlotool.interp.cpu import artifact, pool
from hlotool.interp.cpu.artifact import Artifact
from hlotool.ir.types import TYPES_BY_TEXT

if TYPE_CHECKING:
    from hlotool.interp.base.host import Host

_ALIGNMENT = 64
_POLL = ctypes.CFUNCTYPE(ctypes.c_int32)


def aligned_bytes(size: int) -> Array:
    block = np.empty(size + _ALIGNMENT, np.uint8)
    return block[-block.__array_interface__["data"][0] % _ALIGNMENT :][:size]


class _Watch:
    """Answers the polls of compiled code: whether it must stop, and why."""

    def __init__(self) -> None:
        self.host: Host | None = None
        self.interruption: BaseException | None = None

    def answers(self) -> Iterator[int]:
        # Python raises KeyboardInterrupt as soon as it runs again. A function would not be in its `try` by then.
        try:
            while True:
                deadline = self.host.deadline if self.host else None
                yield deadline is not None and time.monotonic() > deadline
        except GeneratorExit:
            raise
        except BaseException as error:
            self.interruption = error
        yield True


class Frame:
    """Serves one run at a time."""

    def __init__(self, compiled: Artifact, constants: Array, threads: int) -> None:
        control = np.zeros(artifact.FIRST_TIMER + 2 * len(compiled.kernels), np.int64)
        self.control = control.data
        self._slots: list[Array] = [control, pool.STATE, aligned_bytes(compiled.arena_bytes), constants]
        self._slots += [control] * (compiled.slot_count - len(self._slots))
        self._results = []
        for slot, _, type, dims in compiled.allocated:
            dtype = dtype_of(TYPES_BY_TEXT[type])
            is_small = math.prod(dims) * dtype.itemsize < SMALL_BYTES
            self._results.append((slot, tuple(dims), dtype, None if is_small else Recycler()))
        self.watch = _Watch()
        control[artifact.THREADS] = min(threads, pool.MOST_THREADS)
        if compiled.polls:
            answers = self.watch.answers()
            next(answers)
            self._poll = _POLL(answers.__next__)
            control[artifact.POLL] = ctypes.cast(self._poll, ctypes.c_void_p).value or 0

    def slots_for(self, arguments: Sequence[Array]) -> list[Array]:
        """The list for one run, with new arrays for its results."""
        slots = self._slots.copy()
        slots[artifact.FIRST_ARGUMENT : artifact.FIRST_ARGUMENT + len(arguments)] = arguments
        for slot, dims, dtype, recycler in self._results:
            if recycler:
                recycler.begin_run()
            slots[slot] = recycler.empty(dims, dtype) if recycler else np.empty(dims, dtype)
        return slots
