"""The border between a caller's arrays and an engine's.

Engines get read-only views. So nothing can write to an input, and a result that is an input, a
constant or a view of one is known by being read-only, and is copied on its way out.
"""

from collections.abc import Callable, Sequence
from operator import call
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, Value, dtype_of, element_type_of, misfit, round_doubles
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType

_C_ALIGNED = 0x0101  # NPY_ARRAY_C_CONTIGUOUS | NPY_ARRAY_ALIGNED


def parameter_name(parameter: Inst) -> str:
    """What messages call a parameter."""
    metadata = parameter.common.metadata
    path = f", {metadata.op_name}" if metadata and metadata.op_name else ""
    return f"parameter {parameter.attrs.number} (%{parameter.name}{path})"


class ArgumentChecker:
    """Turns one device's arguments into the values of a module's parameters, or raises InputError."""

    def __init__(self, module: Module) -> None:
        self._parameters = module.entry.parameters
        self._checkers = [checker(each.shape, parameter_name(each)) for each in self._parameters]

    def __call__(self, arguments: Sequence[Any]) -> list[Value]:
        if not isinstance(arguments, (list, tuple)):
            raise InputError(f"a device's arguments must be a list, not {type(arguments).__name__}")
        if len(arguments) != len(self._checkers):
            check_count(self._parameters, arguments)
        return list(map(call, self._checkers, arguments))


def check_count(parameters: Sequence[Inst], arguments: Sequence[Any]) -> None:
    if len(arguments) != len(parameters):
        shapes = ", ".join(str(each.shape) for each in parameters)
        raise InputError(f"the module takes ({shapes}), but got {len(arguments)} of {len(parameters)} arguments")


def checker(shape: Shape, name: str) -> Callable[[Any], Value]:
    """A function that turns an argument into a value of the shape, or raises InputError."""
    if shape.is_buffer:
        return checker(shape.elements[0], name)
    if shape.is_array:
        return _array_checker(shape, name)
    elements = [checker(element, f"element {index} of {name}") for index, element in enumerate(shape.elements)]

    def check(given: Any) -> Value:
        if not shape.is_tuple and given is None:
            return None
        if shape.is_tuple and isinstance(given, tuple | list) and len(given) == len(elements):
            return tuple([element(part) for element, part in zip(elements, given, strict=True)])
        wanted = f"a tuple of {len(elements)}" if shape.is_tuple else "None"
        raise InputError(f"{name} is {shape}, so it takes {wanted}, not {misfit(given, shape)}")

    return check


def _array_checker(shape: Shape, name: str) -> Callable[[Any], Array]:
    dtype, dims, ndarray = dtype_of(shape.element_type), shape.dims, np.ndarray

    def check(given: Any) -> Array:
        if type(given) is dtype.type:  # NumPy's scalars, as a learning rate often is
            given = np.asarray(given)
        fits = type(given) is ndarray and given.dtype == dtype and given.shape == dims
        if fits and given.flags.num & _C_ALIGNED == _C_ALIGNED:
            view: Array = given.view()
        else:
            view = as_array(given, shape, name).view()
        view.setflags(False)  # type: ignore[call-arg]  # a keyword would triple the cost
        return view

    return check


def as_array(given: Any, shape: Shape, name: str, cast: bool = False) -> Array:
    """A contiguous array of the shape, which is a copy only if it has to be. With `cast`, floats may be rounded."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} is {shape}, but its argument is not an array: {error}") from None
    kind = _kind(array.dtype)
    if kind is None:
        found = f"an array of {array.dtype}" if isinstance(given, np.ndarray) else misfit(given, shape)
        raise InputError(f"{name} is {shape}, but its argument is {found}")
    if misfit(np.broadcast_to(np.zeros((), dtype_of(shape.element_type)), array.shape), shape):
        raise InputError(f"{name} is {shape}, but its argument has the dimensions {list(array.shape)}")
    # Python's numbers have no type of their own, and so round as a literal's do.
    is_untyped = type(given) in (float, complex, list, tuple) and kind == shape.element_type.kind
    if (cast or is_untyped) and _can_round(array, shape.element_type):
        with np.errstate(all="ignore"):
            doubles = widened(array).astype(complex if shape.element_type.is_complex else float)
            array = round_doubles(doubles.reshape(-1), shape.element_type).reshape(array.shape)
    return np.require(_convert_exactly(array, shape.element_type, name), requirements=("C", "A"))


def _can_round(array: Array, element_type: ElementType) -> bool:
    given = element_type_of(array.dtype)
    return given is not element_type and (element_type.is_complex or (element_type.is_float and not given.is_complex))


def _kind(dtype: np.dtype[Any]) -> str | None:
    try:
        return element_type_of(dtype).kind
    except KeyError:
        return None


def widened(array: Array) -> Array:
    """The same values in one of NumPy's own types."""
    element_type = element_type_of(array.dtype)
    if element_type.is_float and element_type.bits <= 16:
        return array.astype(np.float32)
    return array.astype(np.int16) if element_type.bits < 8 or element_type.is_pred else array


def _convert_exactly(array: Array, element_type: ElementType, name: str) -> Array:
    dtype = dtype_of(element_type)
    if element_type_of(array.dtype) is element_type:
        return array.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        wide = widened(array)
        source = wide if element_type.is_complex else wide.real
        converted = source.astype(dtype)
        back = widened(converted)
        same = (back == wide) | ((back != back) & (wide != wide))
        # NumPy compares a 64-bit integer with a float as floats, which hides a rounding.
        if source.dtype.kind in "iu" and back.dtype.kind in "fc":
            same &= (back.real < float(np.iinfo(source.dtype).max + 1)) & (back.real.astype(source.dtype) == source)
        elif source.dtype.kind == "f" and back.dtype.kind in "iu":
            same &= source.astype(float) < float(np.iinfo(back.dtype).max + 1)
    if not same.all():
        at = tuple(map(int, np.unravel_index(np.argmin(same), array.shape)))
        raise InputError(
            f"{name} is of type {element_type}, but its argument is {element_type_of(array.dtype)}, "
            f"and {array[at]!s}{f' at {list(at)}' if at else ''} does not convert exactly",
            remedies=(("cast", True),) if _can_round(array, element_type) else (),
        )
    return converted


def owned(value: Value) -> Value:
    """A result that the caller may keep and write to."""
    if type(value) is np.ndarray:
        return value if value.flags.carray else value.copy()
    if isinstance(value, tuple):
        return tuple(map(owned, value))
    return None if value is None else np.array(value)


def unshared(value: Value, taken: set[int]) -> Value:
    """An `owned` value with a copy of each array whose memory is `taken`, to which that of the others is added."""
    if isinstance(value, tuple):
        return tuple([unshared(each, taken) for each in value])
    owner = value
    while isinstance(owner, np.ndarray) and owner.base is not None:
        owner = owner.base
    if value is not None and id(owner) in taken:
        return value.copy()
    taken.add(id(owner))
    return value


def read_only(value: Value) -> Value:
    """Views of the arrays that cannot be written to."""
    if isinstance(value, tuple):
        return tuple(map(read_only, value))
    if value is not None:
        value = value.view()
        value.setflags(write=False)
    return value
