"""Calls back to the program that made a module. Its functions are not in the dump."""

import sys

import numpy as np

from hlotool.interp.base.values import Array, Value, flatten, zeros
from hlotool.ir import attrs as a
from hlotool.ir.graph import Instruction

_SHOWN_VALUES = 6
_SHOWN_OPERANDS = 8

# Before the FFI, the first operand was the address of the function.
_WITH_ADDRESS = ("xla_python_cpu_callback", "xla_python_gpu_callback")
CALLBACKS = (
    *_WITH_ADDRESS,
    "__xla_gpu_debug_print",
    "xla.debug.Log",
    "xla_buffer_python_cpu_callback",
    "xla_buffer_python_gpu_callback",
    "xla_ffi_partitioned_python_cpu_callback",
    "xla_ffi_partitioned_python_gpu_callback",
    "xla_ffi_python_cpu_callback",
    "xla_ffi_python_gpu_callback",
)


def only_observes(inst: Instruction[a.CustomCall]) -> bool:
    """Whether this is a callback that gives no values, as that of `jax.debug.print`."""
    is_callback = inst.attrs.custom_call_target in CALLBACKS
    return is_callback and not any(leaf.is_array and leaf.size for leaf in inst.shape.leaves())


def show_operands(inst: Instruction[a.CustomCall], *operands: Value) -> Value:
    """Stand in for a callback with one line on standard error."""
    given = operands[1:] if inst.attrs.custom_call_target in _WITH_ADDRESS else operands
    arrays = [leaf for leaf in flatten(given) if leaf is not None]
    shown = _shortened(list(map(_brief, arrays[:_SHOWN_OPERANDS])), len(arrays))
    sys.stderr.write(f"callback %{inst.name}({shown})\n")
    return zeros(inst.shape)


def _brief(array: Array) -> str:
    from hlotool.interp.base.results import number_text, shape_text

    values = _shortened(list(map(number_text, np.asarray(array).flat[:_SHOWN_VALUES])), array.size)
    return f"{shape_text(array)} {{{values}}}" if array.ndim else f"{shape_text(array)} {values}"


def _shortened(first: list[str], count: int) -> str:
    return ", ".join([*first, "..."] if count > len(first) else first)
