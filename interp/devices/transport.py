"""How the devices of several processes hear from each other. In one process there is nothing to do."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.ir.errors import Note

T = TypeVar("T")


class Form(NamedTuple):
    """What a process must know of an array to receive it."""

    dims: tuple[int, ...]
    dtype: np.dtype[Any]


class Transport:
    """All devices are in this process. Every process of a run makes the same calls, in the same order."""

    rank, size = 0, 1  # this process's number, and how many there are
    is_leader = True  # whether this process has device 0, and so prints and writes
    deadline: float | None = None  # when to stop waiting for other processes, on the clock of `time.monotonic`
    threads: int | None = None  # this process's share of the cores, where it has to share them

    def devices(self, count: int) -> range:
        """Those that run here. Consecutive devices share a process."""
        return range(-(-self.rank * count // self.size), -(-(self.rank + 1) * count // self.size))

    def rank_of(self, device: int, count: int) -> int:
        return device * self.size // count

    def swap(self, news: bytes, states: Callable[[], list[Note]]) -> list[bytes]:
        """End a round: return the news of each process. `states` describes the devices here, for a run that stalls."""
        return [news]

    def gather(self, value: T, everywhere: bool = True) -> list[T]:
        """The value of each process. Without `everywhere`, only the leader gets those of the others."""
        return [value]

    def all_gather(
        self, ranks: tuple[int, ...], arrays: Sequence[Array], incoming: Sequence[Sequence[Form]]
    ) -> list[list[Array]]:
        """Give arrays to all of `ranks`, which alone make this call, and return those of each."""
        return [list(arrays)]

    def all_to_all(
        self, ranks: tuple[int, ...], outgoing: Sequence[Sequence[Array]], incoming: Sequence[Sequence[Form]]
    ) -> list[list[Array]]:
        """Give each of `ranks`, which alone make this call, its own arrays, and return those from each."""
        return [list(outgoing[0])]


IN_PROCESS = Transport()
