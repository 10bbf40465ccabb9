"""The custom-calls that users bring."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from hlotool.interp.base.arguments import read_only
from hlotool.interp.base.values import Value, dtype_of, flatten, misfit, parts_of, unflatten
from hlotool.ir import attrs as a
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Instruction
from hlotool.ir.shape import Shape
from hlotool.passes.transform.library.config import config_entries
from hlotool.passes.transform.library.own import REGISTERED, Function, is_jitted


@dataclass(frozen=True)
class CustomCall:
    """What a registered function is told about the instruction that calls it."""

    target: str
    backend_config: str
    results: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]  # the dimensions and type of each array to return

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """The entries of `backend_config`, if it is a JSON object or an MLIR dictionary."""
        return config_entries(self.backend_config)


class JittedCall(NamedTuple):
    """A `CustomCall` in types that Numba knows. `attributes` is a record of the numbers, strings and arrays."""

    target: str
    backend_config: str
    results: tuple[tuple[tuple[int, ...], np.dtype[Any]], ...]
    attributes: np.void


def register_custom_call(target: str, function: Callable[..., Any]) -> None:
    """Run custom-calls to `target` as `function(call, *operands)`, in place of any earlier meaning.

    `call` has the `target`, the `backend_config`, its entries as `attributes`, and as `results` the
    dimensions and dtype of each array to return. The operands are read-only NumPy arrays. The function
    returns an array, or a tuple of them, with exactly the declared dimensions and types. Compiled code
    calls a function under `@numba.njit` directly.
    """
    if not isinstance(target, str) or not callable(function):
        raise TypeError("register_custom_call takes the target's name and a function")
    REGISTERED[target] = function


def _owned(value: Any) -> Value:
    """A copy, since the function may write to its array again."""
    if isinstance(value, tuple | list):
        return tuple(map(_owned, value))
    return np.array(value) if isinstance(value, np.generic) or hasattr(value, "__array__") else value


def _with_tokens(result: Value, shape: Shape) -> Value:
    """A function need not nest its arrays as the shape does, nor return its tokens."""
    arrays = [leaf for leaf in flatten(result) if leaf is not None]
    if len(arrays) != sum(not leaf.is_token for leaf in shape.leaves()):
        return result
    remaining = iter(arrays)
    return unflatten(shape, [None if leaf.is_token else next(remaining) for leaf in shape.leaves()])


def _with_typed_numbers(result: Value, shape: Shape) -> Value:
    """Numba hands a scalar to Python as a plain number, without its width."""
    leaves: list[Any] = list(flatten(result))
    declared = list(shape.leaves())
    if len(leaves) != len(declared):
        return result
    for at, (leaf, wanted) in enumerate(zip(leaves, declared, strict=True)):
        if wanted.is_array and type(leaf) is type(np.zeros((), dtype_of(wanted.element_type)).item()):
            leaves[at] = np.array(leaf).astype(dtype_of(wanted.element_type))
    return unflatten(shape, leaves)


@lru_cache(maxsize=1024)
def describe(target: str, config: str, shape: Shape) -> CustomCall:
    """Kept, so that a call in a loop reads its attributes once."""
    results = tuple((leaf.dims, dtype_of(leaf.element_type)) for leaf in shape.leaves() if leaf.is_array)
    return CustomCall(target, config, results)


@lru_cache(maxsize=1024)
def jitted_call(target: str, config: str, shape: Shape) -> JittedCall:
    call, arrays = describe(target, config, shape), {}
    for key, entry in call.attributes.items():
        with suppress(ValueError):  # a ragged list
            arrays[key] = np.asarray(entry)
    arrays = {key: array for key, array in arrays.items() if key and array.size and array.dtype.kind in "biufU"}
    # Numba has no type for a record without fields.
    fields = [(key, array.dtype, array.shape) for key, array in arrays.items()] or [("none", np.dtype(bool), ())]
    record = np.array(tuple(arrays.values()) or (False,), np.dtype(fields, align=True))
    return JittedCall(target, config, call.results, cast("np.void", record[()]))


def call_function(function: Function, inst: Instruction[a.CustomCall], *operands: Value) -> Value:
    """Run a user's function, and check what it returns."""
    target = str(inst.attrs.custom_call_target)
    try:
        call = (jitted_call if is_jitted(function) else describe)(target, inst.common.backend_config, inst.shape)
        returned = function(call, *parts_of(read_only(operands)))
    except HloError:
        raise
    except Exception as error:
        message = f"the function for {target!r} raised {type(error).__name__}: {error}"
        raise HloError(message, inst.span, "custom-call") from error
    result = _with_tokens(_owned(returned), inst.shape)
    if is_jitted(function):
        result = _with_typed_numbers(result, inst.shape)
    if found := misfit(result, inst.shape):
        raise HloError(f"the function for {target!r} returned {found}, not {inst.shape}", inst.span, "custom-call")
    return result
