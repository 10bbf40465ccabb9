"""An array that is on the host, on the GPU or on both, and crosses only when it is asked for on the other side."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np

from hlotool.interp.base.profile import ProfileRow
from hlotool.interp.base.values import Array, element_type_of
from hlotool.interp.cuda.gpu import Buffer, Gpu
from hlotool.interp.cuda.timing import Timings, shapes_text
from hlotool.ir.graph import Inst


class Bridge:
    """The way across, with the time that each crossing takes if there are `timings`."""

    def __init__(self, gpu: Gpu, timings: Timings | None) -> None:
        self.gpu, self.timings = gpu, timings

    def cross(self, kind: str, array: "Resident", work: Callable[[], None]) -> None:
        if not array.nbytes:
            return
        if not self.timings:
            return work()
        with self.timings.lock:
            seconds, shape = self.gpu.driver.seconds(work), shapes_text([(element_type_of(array.dtype), array.shape)])
            row = ProfileRow("gpu", kind, array.maker, shape, 1, seconds, array.nbytes, 0)
            self.timings.add((kind, array.maker, shape), row)


class Resident:
    """Never changes. It is enough of an ndarray to be brought to an all-reduce, and to be sent to another process."""

    def __init__(
        self, bridge: Bridge, dims: tuple[int, ...], dtype: np.dtype[Any], maker: Inst | None, held: Array | Buffer
    ) -> None:
        self._bridge, self.shape, self.dtype, self.maker = bridge, dims, dtype, maker
        self.nbytes = math.prod(dims) * dtype.itemsize
        self._buffer: Buffer | None = held if isinstance(held, Buffer) else None
        self._array: Array | None = None if isinstance(held, Buffer) else held

    @staticmethod
    def of(bridge: Bridge, array: Array, maker: Inst | None) -> "Resident":
        return Resident(bridge, array.shape, array.dtype, maker, np.require(array, requirements=("C", "A")))

    def as_value(self) -> Array:
        """For the type checker: between the cuda engine's own steps, it stands where an array would."""
        return cast("Array", self)

    def on_host(self) -> Array:
        if self._array is None:
            assert self._buffer
            array, driver = np.empty(self.shape, self.dtype), self._bridge.gpu.driver
            self._bridge.cross("copy to the host", self, partial(driver.download, array, self._buffer.address))
            self._array = array
        return self._array

    def on_gpu(self) -> Buffer:
        if self._buffer is None:
            buffer, driver = self._bridge.gpu.allocate(self.nbytes), self._bridge.gpu.driver
            self._bridge.cross("copy to the GPU", self, partial(driver.upload, buffer.address, self.on_host()))
            buffer.is_read_only = not self.on_host().flags.writeable
            self._buffer = buffer
        return self._buffer

    def astype(self, dtype: np.dtype[Any], copy: bool = True) -> "Resident | Array":
        return self if dtype == self.dtype and not copy else self.on_host().astype(dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self.on_host(),)
