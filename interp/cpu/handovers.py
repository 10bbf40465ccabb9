"""An instruction that compiled code leaves to Python: a collective, a custom-call, or one that has no kernel."""

import math
from collections.abc import Sequence

import numpy as np

from hlotool.interp.base.values import Array, Value, dtype_of, flatten, unflatten
from hlotool.interp.cpu.artifact import Handover, Place
from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.ir.shape import Shape
from hlotool.ir.types import TYPES_BY_TEXT

# These are done with their operands when they answer. Any other instruction may keep them, and so gets copies.
_BORROWERS = frozenset(["all-reduce", "cross-replica-sum", "reduce-scatter", "all-gather", "fft"])


def arrays_in(values: Sequence[Value]) -> list[Array]:
    return [leaf for leaf in flatten(tuple(values)) if leaf is not None]


def values_of(shapes: Sequence[Shape], arrays: Sequence[Array]) -> list[Value]:
    """The inverse of `arrays_in`."""
    remaining = iter(arrays)
    return [
        unflatten(shape, [next(remaining) if leaf.is_array else None for leaf in shape.leaves()]) for shape in shapes
    ]


class _Operand:
    def __init__(self, place: Place) -> None:
        self._slot, self._dims, self._dtype = place.slot, tuple(place.dims), dtype_of(TYPES_BY_TEXT[place.type])
        self._bytes = slice(place.offset, place.offset + math.prod(self._dims) * self._dtype.itemsize)

    def view(self, slots: list[Array]) -> Array:
        return slots[self._slot].reshape(-1).view(np.uint8)[self._bytes].view(self._dtype).reshape(self._dims)


class Exchange:
    """Takes one instruction's operands out of the slots, and puts its result in."""

    def __init__(self, handover: Handover, inst: Inst) -> None:
        self.inst, self.is_collective = inst, Trait.COLLECTIVE in inst.op.traits
        self._operands, self._borrows = list(map(_Operand, handover.operands)), inst.opcode in _BORROWERS
        self._shapes = (
            [] if all(each.shape.is_array for each in inst.operands) else [each.shape for each in inst.operands]
        )
        shapes = [leaf for leaf in inst.shape.leaves() if leaf.is_array]
        self.has_failed = handover.results is None
        pairs = () if handover.results is None else zip(handover.results, shapes, strict=True)
        self._results = [(slot, shape.dims, dtype_of(shape.element_type)) for slot, shape in pairs]

    def operands(self, slots: list[Array]) -> Sequence[Value]:
        arrays = [operand.view(slots) for operand in self._operands]
        if not self._borrows:
            arrays = [array.copy() if array.flags.writeable else array for array in arrays]
        return values_of(self._shapes, arrays) if self._shapes else arrays

    def put(self, result: Value, operands: Sequence[Value], slots: list[Array]) -> None:
        arrays = [result] if type(result) is np.ndarray else arrays_in([result])
        lent = () if not self._borrows else arrays_in(operands) if self._shapes else operands
        for (slot, dims, dtype), array in zip(self._results, arrays, strict=True):
            # Compiled code would read past the end of anything else.
            if array.shape != dims or array.dtype != dtype:
                raise AssertionError(f"%{self.inst.name} gave {array.dtype}{list(array.shape)}, not {self.inst.shape}")
            is_usable = type(array) is np.ndarray and array.flags.c_contiguous and array.flags.aligned
            keeps = is_usable and not any(np.may_share_memory(array, each) for each in lent)
            slots[slot] = array if keeps else np.array(array, order="C")
