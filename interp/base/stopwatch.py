"""When each kernel of a profiled run began and ended, for its timeline."""

import threading
import time
from collections.abc import Iterator, Sequence

import numpy as np

from hlotool.ir.graph import Inst

MOST_ENTRIES = 100_000  # of one run on one device. Later kernels count in the sums, but are not in the timeline.
ENTRY_WORDS = 3  # the kernel's number, its start and its end


def nanoseconds() -> int:
    """By the clock that compiled code reads."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Lap:
    """One run on one device. Compiled code writes its entries to `address`, and those past the limit to a spare."""

    def __init__(self) -> None:
        self._entries = np.empty((MOST_ENTRIES + 1, ENTRY_WORDS), np.int64)
        self._handovers: list[tuple[Inst, int, int]] = []
        self.address, self.is_cut = self._entries.ctypes.data, False
        self.start = self.end = nanoseconds()

    def add(self, inst: Inst, start: int) -> None:
        """For an instruction that Python ran until now."""
        if len(self._handovers) < MOST_ENTRIES:
            self._handovers.append((inst, start, nanoseconds()))
        else:
            self.is_cut = True

    def stop(self, count: int) -> None:
        self.end, self.is_cut = nanoseconds(), self.is_cut or count > MOST_ENTRIES
        self._entries = self._entries[: min(count, MOST_ENTRIES)].copy()

    def events(self, kernels: Sequence[Inst | None]) -> Iterator[tuple[Inst | None, int, int]]:
        """Each instruction with its start and its end. `kernels` has that of each kernel's number."""
        yield from ((kernels[number], start, end) for number, start, end in self._entries.tolist())
        yield from self._handovers


class Stopwatch:
    """`seconds` are those of all runs on all devices, and `last` has the latest lap of each replica and partition."""

    def __init__(self, kernels: Sequence[Inst | None]) -> None:
        self.kernels, self.seconds = kernels, 0.0
        self.last: dict[tuple[int, int], Lap] = {}
        self._lock = threading.Lock()

    def keep(self, lap: Lap, device: tuple[int, int], count: int) -> None:
        """Stop a lap, in which compiled code ran so many kernels."""
        lap.stop(count)
        with self._lock:
            self.seconds += (lap.end - lap.start) / 1e9
            self.last[device] = lap
