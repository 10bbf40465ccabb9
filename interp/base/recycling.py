"""Memory for results. Touching fresh pages would cost more than computing most of them."""

import itertools
import math
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array

SMALL_BYTES = 1 << 17  # below this the C library reuses memory by itself
_ALIGNMENT = 64
# Results that one kernel writes side by side take up to three times as long if they start at one place in their pages.
_STAGGERS = itertools.cycle(range(9 * _ALIGNMENT, 4096, 9 * _ALIGNMENT))


class _Block:
    def __init__(self, size: int) -> None:
        stagger = next(_STAGGERS)
        self.memory = np.empty(size + _ALIGNMENT + stagger, np.uint8)
        self.offset = -self.memory.__array_interface__["data"][0] % _ALIGNMENT + stagger
        self.run = 0  # the last that used it
        self._unshared = sys.getrefcount(self.memory)

    def is_free(self) -> bool:
        """Every view of the memory refers to it."""
        return sys.getrefcount(self.memory) == self._unshared


class Recycler:
    """Makes arrays out of the memory of earlier ones that nobody holds any more."""

    def __init__(self) -> None:
        self._blocks: dict[int, list[_Block]] = {}  # by size
        self._run = 0
        self._lock = threading.Lock()

    def begin_run(self) -> None:
        """Forget what the last two runs did not use. Two serve a caller that holds a result until it has the next."""
        self._run += 1
        if self._blocks:
            with self._lock:
                kept = ((size, [b for b in own if b.run >= self._run - 2]) for size, own in self._blocks.items())
                self._blocks = {size: own for size, own in kept if own}

    def empty(self, dims: Sequence[int], dtype: np.dtype[Any]) -> Array:
        size = math.prod(dims) * dtype.itemsize
        if size < SMALL_BYTES:
            return np.empty(dims, dtype)
        with self._lock:
            blocks = self._blocks.setdefault(size, [])
            block = next(filter(_Block.is_free, blocks), None)
            if block is None:
                blocks.append(block := _Block(size))
            block.run = self._run
            return np.ndarray(dims, dtype, block.memory, block.offset)
