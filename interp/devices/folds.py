"""The fold of all-reduce and reduce-scatter: left to right, in member order."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from hlotool.interp.base.recycling import Recycler
from hlotool.interp.base.values import Array, dtype_of, element_type_of
from hlotool.interp.base.workers import share_out
from hlotool.ir.cursor import scalar_computation
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType, wider
from hlotool.passes.analysis.reducers import Monoid, classify

_ARITHMETIC: dict[str, np.ufunc] = {
    "add": np.add,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
}
_BITWISE: dict[str, np.ufunc] = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_BLOCK_BYTES = 1 << 18  # the running total of a block stays in the cache while every member is added
_SHARED_BYTES = 1 << 21  # from this much to read, a second thread pays


class Fold:
    """One instruction's reducer, which serves operands of any element type."""

    def __init__(self, inst: Inst, threads: int, recycler: Recycler) -> None:
        self._reducer: Computation = inst.attrs.to_apply
        self._threads, self._recycler = threads, recycler
        shapes = [*self._reducer.signature.parameters, self._reducer.root.shape]
        if len(shapes) != 3 or not all(shape.is_scalar for shape in shapes):
            message = f"%{self._reducer.name} must take two scalars and give one"
            raise HloError(message, inst.span_of("to_apply"), "reducer-signature")
        self._type = shapes[0].element_type
        kind = classify(self._reducer)
        self._opcode = kind.opcodes[0] if isinstance(kind, Monoid) and not any(kind.roundings) else None

    def __call__(self, arrays: Sequence[Array]) -> Array:
        """The result may be of the reducer's type, and for one array it is that array."""
        if len(arrays) == 1:
            return arrays[0]
        own = element_type_of(arrays[0].dtype)
        working = self._type
        if own is not working and self._opcode:
            working = wider(own, working) if own.kind == working.kind else own
        with np.errstate(all="ignore"):
            if working is not own:
                arrays = [array.astype(dtype_of(working)) for array in arrays]
            ufunc = _ufunc(self._opcode, working)
            if ufunc is None:
                return self._by_reference(arrays, working)
            total = self._recycler.empty(arrays[0].shape, arrays[0].dtype)
            if total.ndim > 1 and all(array.flags.fnc for array in arrays):  # transposes, read in memory order
                total = total.reshape(total.shape[::-1]).T
                _fold_into(total.T, ufunc, [array.T for array in arrays], self._threads)
            else:
                _fold_into(total, ufunc, arrays, self._threads)
            # NumPy leaves open which zero is the greater.
            if working.is_float and ufunc in (np.maximum, np.minimum) and (zeros := total == 0).any():
                total[zeros] = self._by_reference([array[zeros] for array in arrays], working)
            return total

    def _by_reference(self, arrays: Sequence[Array], working: ElementType) -> Array:
        from hlotool.interp.reference import apply_elementwise

        reducer = scalar_computation("fold", self._opcode, [Shape(working)] * 2) if self._opcode else self._reducer
        return reduce(lambda total, array: np.asarray(apply_elementwise(reducer, [total, array])), arrays)


def _ufunc(opcode: str | None, element_type: ElementType) -> np.ufunc | None:
    """NumPy's function for an op, where it means the same as HLO's."""
    name = opcode or ""
    if element_type.is_pred:
        return _BITWISE.get(name)
    if element_type.is_integer and element_type.bits >= 8:
        return _ARITHMETIC.get(name) or _BITWISE.get(name)
    if element_type.is_float and element_type.bits >= 16:
        return _ARITHMETIC.get(name)
    return np.add if element_type.is_complex and name == "add" else None


def _fold_into(total: Array, ufunc: np.ufunc, arrays: Sequence[Array], threads: int) -> None:
    def fold(parts: Sequence[Array], out: Array) -> None:
        ufunc(parts[0], parts[1], out=out)
        for part in parts[2:]:
            ufunc(out, part, out=out)

    if total.nbytes <= _BLOCK_BYTES or not all(array.flags.c_contiguous for array in arrays):
        return fold(arrays, total)
    rows, out, step = [array.reshape(-1) for array in arrays], total.reshape(-1), _BLOCK_BYTES // total.itemsize

    def fold_block(index: int) -> None:
        block = slice(index * step, (index + 1) * step)
        with np.errstate(all="ignore"):  # each thread has its own
            fold([row[block] for row in rows], out[block])

    share_out(fold_block, -(-total.size // step), threads if total.nbytes * len(arrays) >= _SHARED_BYTES else 1)
