"""What one engine holds on the GPU: loaded kernels, and memory that is reused from run to run."""

import heapq
import threading
import time
import weakref
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from hlotool.interp.cuda.driver import DeviceMemoryError, Driver
from hlotool.interp.cuda.ptx import ptx_of
from hlotool.interp.cuda.replays import Replays
from hlotool.interp.cuda.threads import Code
from hlotool.ir.errors import HloError


class Pool:
    """Device memory that is kept for the next call. Once it is closed, memory goes straight back to the driver."""

    def __init__(self, driver: Driver) -> None:
        self._driver, self._is_closed = driver, False
        # A heap of addresses for each size: taking the lowest lets equal calls get equal ones.
        self.idle: dict[int, list[int]] = defaultdict(list)

    def take(self, size: int) -> int:
        with suppress(IndexError):
            return heapq.heappop(self.idle[size])
        try:
            return self._driver.allocate(size)
        except DeviceMemoryError:
            self._driver.free(self._drained())
        return self._driver.allocate(size)

    def give_back(self, address: int, size: int) -> None:
        heapq.heappush(self.idle[size], address)
        if self._is_closed:
            self.close()

    def close(self) -> None:
        self._is_closed = True
        # After a failed kernel every call fails, and the run that it belonged to has reported that.
        with suppress(HloError):
            self._driver.free(self._drained())

    def _drained(self) -> list[int]:
        """Other threads may take and return memory meanwhile."""
        taken = []
        for addresses in list(self.idle.values()):
            with suppress(IndexError):
                while True:
                    taken.append(addresses.pop())
        return taken


class Buffer:
    """Device memory. It may be reused as soon as it is dropped, since the GPU does its work in the order given."""

    __slots__ = ("_pool", "address", "is_read_only", "size")

    def __init__(self, pool: Pool | None, address: int, size: int) -> None:
        """Without a pool to go back to, the memory is a caller's."""
        self._pool, self.address, self.size = pool, address, size
        self.is_read_only = pool is None  # it outlasts the call, and so must not become a caller's result

    def __del__(self) -> None:
        if self._pool and self.size:
            self._pool.give_back(self.address, self.size)


class Gpu:
    """`phases` holds the seconds of each step of making kernels ready."""

    def __init__(self) -> None:
        self.phases: dict[str, float] = {}
        with self.phase("start the driver"):
            self.driver = Driver()
        self.pool, self.replays = Pool(self.driver), Replays(self.driver)
        self._loaded: dict[Code, tuple[Any, Any]] = {}
        self._lock = threading.Lock()
        weakref.finalize(self, _release, self.driver, self.pool, self.replays, self._loaded).atexit = False

    @contextmanager
    def phase(self, title: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.phases[title] = self.phases.get(title, 0.0) + time.perf_counter() - start

    def allocate(self, size: int) -> Buffer:
        return Buffer(self.pool, self.pool.take(size) if size else 0, size)

    def copy_of(self, buffer: Buffer) -> Buffer:
        copy = self.allocate(buffer.size)
        if buffer.size:
            self.driver.copy(copy.address, buffer.address, buffer.size)
        return copy

    def kernel(self, code: Code) -> Any:
        with self._lock:
            if code not in self._loaded:
                with self.phase("write PTX"):
                    ptx = ptx_of(code.ir)
                with self.phase("load PTX"):
                    self._loaded[code] = self.driver.load(ptx, code.name)
            return self._loaded[code][1]


def _release(driver: Driver, pool: Pool, replays: Replays, loaded: dict[Code, tuple[Any, Any]]) -> None:
    pool.close()
    with suppress(HloError):
        replays.trim(0)
        for module, _ in loaded.values():
            driver.unload(module)
