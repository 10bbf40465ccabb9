"""Arrays on the GPU, taken from other libraries and given to them through DLPack, without a copy."""

import ctypes
import math
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, element_type_of
from hlotool.interp.codegen.nodes import strides_of
from hlotool.interp.cuda.gpu import Buffer, Gpu
from hlotool.interp.cuda.threads import WIDEST
from hlotool.ir.errors import InputError
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType

_CUDA = 2  # DLPack's kDLCUDA
_DEFAULT_STREAM = 1
_CODES = {"bf16": 4, "pred": 6, "f8e3m4": 7, "f8e4m3": 8, "f8e4m3b11fnuz": 9, "f8e4m3fn": 10, "f8e4m3fnuz": 11}
_CODES |= {"f8e5m2": 12, "f8e5m2fnuz": 13, "f8e8m0fnu": 14, "f16": 2, "f32": 2, "f64": 2, "c64": 5, "c128": 5}
_CODES |= {f"{letter}{bits}": code for code, letter in enumerate("su") for bits in (8, 16, 32, 64)}

_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Tensor(ctypes.Structure):
    """DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("dims", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


def tensor_in(capsule: object) -> Tensor:
    """It is valid for as long as the capsule is kept."""
    return Tensor.from_address(_pointer_in(capsule, b"dltensor"))


def _encoding(type: ElementType) -> tuple[int | None, int]:
    return _CODES.get(type.text), 8 * type.bytes


def is_on_gpu(given: Any) -> bool:
    return hasattr(given, "__dlpack_device__") and given.__dlpack_device__()[0] == _CUDA


def borrowed(gpu: Gpu, given: Any, shape: Shape, name: str) -> tuple[Buffer, object]:
    """Return the memory of another library's array, and what keeps it alive. Raises InputError if it does not fit."""
    if (device := given.__dlpack_device__()[1]) != 0:
        raise InputError(f"the argument for {name} is on GPU {device}, but hlotool uses GPU 0")
    try:
        capsule = given.__dlpack__(stream=_DEFAULT_STREAM)
    except (BufferError, RuntimeError) as error:  # PyTorch's, for a tensor that needs a gradient
        raise InputError(f"the argument for {name} cannot be shared: {error}") from None
    tensor, type = tensor_in(capsule), shape.element_type
    dims = tuple(tensor.dims[: tensor.rank]) if tensor.rank else ()
    if dims != shape.dims:
        raise InputError(f"{name} is {shape}, but its argument has the dimensions {list(dims)}")
    if (tensor.code, tensor.bits) != _encoding(type) or tensor.lanes != 1:
        raise InputError(f"{name} is {shape}, but its argument on the GPU has another type; convert it first")
    strides = tensor.strides[: len(dims)] if tensor.strides else strides_of(dims)
    if shape.size and any(
        size > 1 and own != dense for size, own, dense in zip(dims, strides, strides_of(dims), strict=True)
    ):
        raise InputError(f"the argument for {name} is not contiguous in row-major order; make it so first")
    buffer = Buffer(None, tensor.data + tensor.byte_offset, shape.size * type.bytes)
    return (gpu.copy_of(buffer) if buffer.address % WIDEST else buffer), capsule


class _Lender:
    """Shows device memory to NumPy, which never reads it, and keeps it for as long as NumPy's array lives."""

    def __init__(self, buffer: Buffer, dims: tuple[int, ...], itemsize: int) -> None:
        self._buffer = buffer
        typestr = np.dtype(np.complex128 if itemsize == 16 else f"u{itemsize}").str
        self.__array_interface__ = {
            "version": 3,
            "shape": dims,
            "typestr": typestr,
            "data": (buffer.address or WIDEST, False),
        }


class GpuArray:
    """A result on the GPU, which is the caller's. Pass it to any `from_dlpack`, or to `np.asarray` for a copy."""

    def __init__(self, gpu: Gpu, buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._gpu, self._buffer, self.shape, self.dtype = gpu, buffer, shape, dtype

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        """Waits for the GPU, so that the array can be used on any stream."""
        type = element_type_of(self.dtype)
        code, bits = _encoding(type)
        if code is None:
            raise BufferError(f"DLPack has no type like {type}, with one element in each byte")
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("the array is on GPU 0; np.asarray copies it to the host")
        buffer = self._gpu.copy_of(self._buffer) if copy else self._buffer
        self._gpu.driver.wait()
        # NumPy makes the capsule, because its deleter is in C: one in Python could not run while Python exits.
        capsule = np.asarray(_Lender(buffer, self.shape, self.dtype.itemsize)).__dlpack__()
        tensor = tensor_in(capsule)
        tensor.data, tensor.device_type, tensor.code, tensor.bits = buffer.address, _CUDA, code, bits
        return capsule

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU cannot come to the host without a copy")
        array = np.empty(self.shape, self.dtype)
        if math.prod(self.shape):
            self._gpu.driver.wait()  # another library may have written to it, on a stream of its own
            self._gpu.driver.download(array, self._buffer.address)
        return array if dtype is None else array.astype(dtype)

    def __repr__(self) -> str:
        return f"GpuArray({element_type_of(self.dtype)}{list(self.shape)})"
