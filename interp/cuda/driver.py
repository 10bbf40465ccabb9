"""The CUDA driver, through cuda-bindings. Every call is checked, and all work goes to the default stream, in order."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.cuda.ptx import OLDEST_GPU
from hlotool.interp.cuda.threads import BLOCK
from hlotool.ir.errors import LimitError, UnsupportedError
from hlotool.ir.wording import in_units

_OLDEST_DRIVER = 12010  # CUDA 12.1, whose PTX the kernels are written in
_NEW_TIMER = 12080  # the first driver with cuEventElapsedTime_v2, which cuda-bindings 13 calls
_TIMER = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_float), ctypes.c_void_p, ctypes.c_void_p)
_NO_DRIVER = ("CUDA_ERROR_STUB_LIBRARY", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH")


class DeviceMemoryError(LimitError):
    def __init__(self, message: str) -> None:
        super().__init__(message, rule="gpu-memory")


class Command(NamedTuple):
    """One launch of a loaded kernel."""

    kernel: Any
    blocks: int
    addresses: Sequence[int]


def _argument_list(command: Command) -> Array:
    """The driver takes a list of the addresses of the arguments. Here the arguments themselves follow that list."""
    count = len(command.addresses)
    words = np.empty(2 * count, np.uint64)
    first = words.ctypes.data + 8 * count
    words[:] = [*range(first, first + 8 * count, 8), *command.addresses]
    return words


def _bindings() -> Any:
    try:
        import cuda.bindings.driver as bindings
    except ImportError:
        message = "the cuda backend needs the extra `cuda`; get it with pip install cuda-bindings"
        raise UnsupportedError(message, rule="cuda-extra") from None
    return bindings


def _no_driver(why: str) -> UnsupportedError:
    return UnsupportedError(f"the cuda backend needs NVIDIA's driver, {why}", rule="cuda-driver")


class Driver:
    """The first visible GPU, in the context that PyTorch and others use too. Any thread may call."""

    def __init__(self) -> None:
        self._api = api = _bindings()
        try:
            (status,) = api.cuInit(0)
        except RuntimeError:  # how the bindings say that they found no library
            raise _no_driver("but libcuda is not installed") from None
        if status.name in _NO_DRIVER:
            raise _no_driver(f"but the one here does not work ({status.name})")
        if status.name != "CUDA_ERROR_NO_DEVICE":
            self._check("cuInit", status)
        if status.name == "CUDA_ERROR_NO_DEVICE" or not self._call("cuDeviceGetCount"):
            message = "the cuda backend needs a GPU, but the driver sees none; CUDA_VISIBLE_DEVICES may hide it"
            raise UnsupportedError(message, rule="no-gpu")
        if (version := self._call("cuDriverGetVersion")) < _OLDEST_DRIVER:
            raise _no_driver(f"for CUDA 12.1 or later, but this one is for {version // 1000}.{version % 1000 // 10}")
        self._version = version
        device = self._call("cuDeviceGet", 0)
        self.name: str = self._call("cuDeviceGetName", 256, device).split(b"\0")[0].decode(errors="replace")
        names = api.CUdevice_attribute
        major = self._call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
        minor = self._call("cuDeviceGetAttribute", names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
        if (major, minor) < OLDEST_GPU:
            needs = "the cuda backend needs compute capability {}.{}".format(*OLDEST_GPU)
            raise UnsupportedError(f"{needs}, but the {self.name} has {major}.{minor}", rule="no-gpu")
        # Never released: making it again takes a good part of a second.
        self._context = self._call("cuDevicePrimaryCtxRetain", device)

    def _check(self, name: str, status: Any) -> None:
        if status.name == "CUDA_ERROR_OUT_OF_MEMORY":
            raise DeviceMemoryError(f"the GPU has no memory left for {name}")
        if status.name != "CUDA_SUCCESS":
            _, text = self._api.cuGetErrorString(status)
            meaning = f" ({text.decode(errors='replace')})" if text else ""
            raise UnsupportedError(f"the CUDA driver failed in {name}: {status.name}{meaning}", rule="cuda-call")

    def _call(self, name: str, *arguments: Any) -> Any:
        try:
            status, *results = getattr(self._api, name)(*arguments)
        except RuntimeError:  # how the bindings say that the driver lacks an entry point
            raise _no_driver(f"but the one here lacks the {name} that this version of cuda-bindings calls") from None
        self._check(name, status)
        return results[0] if len(results) == 1 else results

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Another library in this thread gets its own context back."""
        self._call("cuCtxPushCurrent", self._context)
        try:
            yield
        except BaseException:
            self._api.cuCtxPopCurrent()  # its failure would only hide the first
            raise
        self._call("cuCtxPopCurrent")

    def _do(self, name: str, *arguments: Any) -> Any:
        with self._current():
            return self._call(name, *arguments)

    def allocate(self, size: int) -> int:
        try:
            return int(self._do("cuMemAlloc", size))
        except DeviceMemoryError:
            free, total = map(in_units, self._do("cuMemGetInfo"))
            message = f"the GPU has no room for an array of {in_units(size)}: {free} of its {total} is free"
            raise DeviceMemoryError(message) from None

    def free(self, addresses: Sequence[int]) -> None:
        """After the kernels that may still use them."""
        self.wait()
        for address in addresses:
            self._do("cuMemFree", address)

    def upload(self, address: int, array: Array) -> None:
        self._do("cuMemcpyHtoD", address, array.ctypes.data, array.nbytes)

    def download(self, array: Array, address: int) -> None:
        """Waits for all earlier work, and so is where a kernel's failure shows."""
        self._do("cuMemcpyDtoH", array.ctypes.data, address, array.nbytes)

    def copy(self, target: int, source: int, size: int) -> None:
        self._do("cuMemcpyDtoD", target, source, size)

    def wait(self) -> None:
        self._do("cuCtxSynchronize")

    def load(self, ptx: str, name: str) -> tuple[Any, Any]:
        """A module, and its kernel."""
        image = np.frombuffer(bytearray(ptx.encode() + b"\0"), np.uint8)
        module = self._do("cuModuleLoadData", image.ctypes.data)
        return module, self._do("cuModuleGetFunction", module, name.encode())

    def unload(self, module: Any) -> None:
        self._do("cuModuleUnload", module)

    def launch(self, command: Command) -> None:
        arguments = _argument_list(command)
        self._do("cuLaunchKernel", command.kernel, command.blocks, 1, 1, BLOCK, 1, 1, 0, 0, arguments.ctypes.data, 0)

    def build_graph(self, commands: Sequence[Command]) -> Any:
        """An executable graph that runs the commands one after another.

        It is built node by node: capturing a stream would fail if another thread waited for the GPU meanwhile.
        """
        graph, earlier = self._do("cuGraphCreate", 0), list[Any]()
        try:
            for command in commands:
                arguments, node = _argument_list(command), self._api.CUDA_KERNEL_NODE_PARAMS()
                node.func, node.kernelParams = command.kernel, arguments.ctypes.data
                node.gridDimX, node.gridDimY, node.gridDimZ = command.blocks, 1, 1
                node.blockDimX, node.blockDimY, node.blockDimZ = BLOCK, 1, 1
                earlier = [self._do("cuGraphAddKernelNode", graph, earlier, len(earlier), node)]
            return self._do("cuGraphInstantiate", graph, 0)
        finally:
            self._do("cuGraphDestroy", graph)

    def launch_graph(self, graph: Any) -> None:
        self._do("cuGraphLaunch", graph, 0)

    def destroy_graph(self, graph: Any) -> None:
        self._do("cuGraphExecDestroy", graph)

    def seconds(self, work: Callable[[], object]) -> float:
        """How long the GPU takes over what a function gives it to do, by its own clock."""
        events: list[Any] = []
        try:
            events += (self._do("cuEventCreate", 0) for _ in range(2))
            self._do("cuEventRecord", events[0], 0)
            work()
            self._do("cuEventRecord", events[1], 0)
            self._do("cuEventSynchronize", events[1])
            return self._milliseconds(*events) / 1e3
        finally:
            for event in events:
                self._do("cuEventDestroy", event)

    def _milliseconds(self, start: Any, end: Any) -> float:
        if self._version >= _NEW_TIMER:
            return float(self._do("cuEventElapsedTime", start, end))
        address, _ = self._call("cuGetProcAddress", b"cuEventElapsedTime", _OLDEST_DRIVER, 0)
        elapsed = ctypes.c_float()
        with self._current():
            status = _TIMER(int(address))(elapsed, int(start), int(end))
        self._check("cuEventElapsedTime", self._api.CUresult(status))
        return elapsed.value
