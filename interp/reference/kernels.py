"""From an instruction to the function that computes it."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from hlotool.formats.packing import values_of
from hlotool.interp.base.engine import Device
from hlotool.interp.base.values import Value, dtype_of, literal_value, zeros
from hlotool.interp.reference import elementwise
from hlotool.interp.reference.numbers import conform, convert
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Inst
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait

# Takes the instruction and then its operands. It may return any precision, and a list for a variadic result.
Kernel = Callable[..., Any]

# The few kernels that need the device find it here, however deep in a scalar computation they are.
current_device: ContextVar[Device] = ContextVar("current_device")


# Yields tables of kernels by opcode. Kernels evaluate computations in their turn, so the package sets this.
tables: Callable[[], Iterable[dict[str, Kernel]]] = tuple
# Their results are their operands, or parts of them.
_UNROUNDED = ("tuple", "get-tuple-element")


@cache
def kernel_for(opcode: str) -> Kernel | None:
    return next((table[opcode] for table in tables() if opcode in table), None)


def unrounded_function(inst: Inst) -> Callable[..., Any] | None:
    if inst.opcode in elementwise.OPCODES:
        return elementwise.function_for(inst)
    kernel = kernel_for(inst.opcode)
    return kernel and partial(kernel, inst)


def _has_nothing_to_compute(inst: Inst) -> bool:
    """Whether all results are empty. Their other dimensions may be huge, so no kernel should walk along them."""
    if inst.opcode == "custom-call" or Trait.SIDE_EFFECT in inst.op.traits or not inst.shape.is_static:
        return False
    return all(leaf.is_array and not leaf.size for leaf in inst.shape.leaves())


def bind(inst: Inst) -> Callable[..., Value]:
    """The instruction as a function of its operands."""
    function, shape = unrounded_function(inst), inst.shape
    if function is None:
        raise UnsupportedError(f"cannot run {inst.opcode} with the result {shape}", inst.span)
    if inst.opcode in _UNROUNDED:
        return function
    if (shape.is_tuple or 0 in shape.dims) and _has_nothing_to_compute(inst):
        return lambda *operands: zeros(shape)
    if not shape.is_array:
        return lambda *operands: conform(function(*operands), shape)
    dtype = dtype_of(shape.element_type)

    def rounded(*operands: Value) -> Value:
        result = function(*operands)
        if type(result) is np.ndarray and result.dtype == dtype:
            return result
        return convert(result[0] if type(result) is list else result, shape.element_type)

    return rounded


def on_literals(inst: Inst, operands: Sequence[Literal]) -> Literal:
    """Compute an instruction that gives an array, for constant folding."""
    with np.errstate(all="ignore"):
        value = bind(inst)(*map(literal_value, operands))
    return Literal(inst.shape, tuple(values_of(np.asarray(value), inst.shape.element_type)))
