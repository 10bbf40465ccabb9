"""A user's `@njit` function as something that generated code can call."""

from functools import lru_cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.extending import overload

from hlotool.interp.base.custom_calls import JittedCall, jitted_call
from hlotool.interp.base.values import dtype_of
from hlotool.interp.cpu.routines.entries import SIGNATURE, unpacker
from hlotool.ir import attrs as a
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Instruction
from hlotool.ir.shape import Shape
from hlotool.passes.transform.library.own import Function, own_function


def _fits(returned: Any, target: Any) -> bool:
    """A number takes the declared width, as it must where Numba hands it to Python."""
    if isinstance(returned, types.Array):
        return bool((returned.ndim, returned.dtype) == (target.ndim, target.dtype))
    return target.ndim == 0 and type(returned) is type(target.dtype)


def _store(returned: Any, targets: Any) -> bool:
    """Copy what a function returned to the arrays for its results. Says whether the dimensions and types fit."""
    raise NotImplementedError("only compiled code calls this")


@overload(_store)
def _store_for(returned, targets):  # type: ignore[no-untyped-def]  # Numba wants the parameters of its lambdas.
    if returned == types.none or (isinstance(returned, types.BaseTuple) and not returned):
        return lambda returned, targets: len(targets) == 0
    if not isinstance(returned, types.BaseTuple):
        return lambda returned, targets: _store((returned,), targets)
    first = returned[0]
    if isinstance(first, types.BaseTuple):
        return lambda returned, targets: _store(returned[0] + returned[1:], targets)
    if not targets or not _fits(types.unliteral(first), targets[0]):
        return lambda returned, targets: False

    def store_first(returned, targets):  # type: ignore[no-untyped-def]
        source, target = np.asarray(returned[0]), targets[0]
        if source.shape != target.shape:
            return False
        for at, value in enumerate(source.flat):
            target.flat[at] = value
        return _store(returned[1:], targets[1:])

    return store_first


def _array_type(shape: Shape, readonly: bool) -> Any:
    return types.Array(numba.from_dtype(dtype_of(shape.element_type)), len(shape.dims), "C", readonly=readonly)


@lru_cache(maxsize=None)  # noqa: UP033  # Linked code calls these for as long as the process lives.
def _entry_for(function: Function, target: str, config: str, result: Shape, operands: tuple[Shape, ...]) -> Any:
    call: JittedCall = jitted_call(target, config, result)
    reads = [_array_type(shape, readonly=True) for shape in operands]
    writes = [_array_type(shape, readonly=False) for shape in result.leaves()]
    unpack_operands = unpacker(reads, [each.ndim for each in reads])
    unpack_results = unpacker(writes, [each.ndim for each in writes], sum(1 + 2 * each.ndim for each in reads))

    def entry(words: Any) -> bool:
        try:
            arguments = (call,) + unpack_operands(words)  # noqa: RUF005  # Numba cannot unpack into a tuple here.
            return _store(function(*arguments), unpack_results(words))
        except Exception:
            return False

    return numba.cfunc(SIGNATURE)(entry)


def address_for(inst: Instruction[a.CustomCall]) -> int:
    """Of code that runs the call's function on words for its operands and then its results."""
    target, operands = str(inst.attrs.custom_call_target), tuple(each.shape for each in inst.operands)
    try:
        return int(_entry_for(own_function(inst), target, inst.common.backend_config, inst.shape, operands).address)
    except NumbaError as error:
        contract = "It takes the call and then its operands, which are read-only"
        raise HloError(
            f"Numba cannot compile the function for {target!r}. {contract}: {error}", inst.span, "custom-call"
        ) from None
