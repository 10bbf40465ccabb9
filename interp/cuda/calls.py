"""A call whose arguments and results are on the GPU."""

from collections.abc import Sequence
from typing import Any

from hlotool.interp.base.arguments import check_count, checker, parameter_name
from hlotool.interp.base.engine import Device, result_of
from hlotool.interp.base.host import Host
from hlotool.interp.base.values import Value, dtype_of
from hlotool.interp.cpu.handovers import values_of
from hlotool.interp.cuda.arrays import Resident
from hlotool.interp.cuda.dlpack import GpuArray, borrowed, is_on_gpu
from hlotool.interp.cuda.engine import CudaEngine
from hlotool.interp.cuda.gpu import Buffer, Gpu
from hlotool.ir.shape import Shape


def call_on_gpu(engine: CudaEngine, arguments: Sequence[Any]) -> Value:
    """Run a module that needs no other device. See `Executable.call_on_gpu`."""
    entry, gpu, lenders = engine.module.entry, engine.gpu, []
    check_count(entry.parameters, arguments)

    def taken(given: Any, shape: Shape, name: str) -> Value:
        if shape.is_tuple and isinstance(given, tuple | list) and len(given) == len(shape.elements):
            parts = enumerate(zip(given, shape.elements, strict=True))
            return tuple(taken(part, element, f"element {at} of {name}") for at, (part, element) in parts)
        if not (shape.is_array and is_on_gpu(given)):
            return checker(shape, name)(given)
        buffer, lender = borrowed(gpu, given, shape, name)
        lenders.append(lender)
        return Resident(engine.bridge, shape.dims, dtype_of(shape.element_type), None, buffer).as_value()

    # Another library's streams may still be using the memory of an earlier result that it has dropped.
    gpu.driver.wait()
    try:
        values = [
            taken(given, each.shape, parameter_name(each))
            for given, each in zip(arguments, entry.parameters, strict=True)
        ]
        results = _owned(gpu, result_of(engine.run_in_place(values, Device(0, 0, Host((0, 0))))))
    finally:
        gpu.driver.wait()  # before the lenders get their memory back
    return values_of([entry.root.shape], results)[0]


def _owned(gpu: Gpu, results: Sequence[Resident]) -> list[Any]:
    """Each result in memory of its own, which the caller may write to."""
    arrays, taken = [], set[Buffer]()
    for result in results:
        buffer = result.on_gpu()
        if buffer.is_read_only or buffer in taken:
            buffer = gpu.copy_of(buffer)
        taken.add(buffer)
        arrays.append(GpuArray(gpu, buffer, result.shape, result.dtype))
    return arrays
