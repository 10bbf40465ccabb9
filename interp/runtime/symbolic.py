"""Modules with symbolic sizes, such as `f32[?]`, which get their sizes from their arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hlotool.interp.base.arguments import parameter_name
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import UNBOUNDED, Shape, is_unbounded, tuple_shape
from hlotool.ir.wording import counted


def is_symbolic(module: Module) -> bool:
    """Whether the module must be refined before it can run."""
    return module.refiner is not None or any(is_unbounded(each.shape) for each in module.entry.parameters)


def refine(module: Module, *arguments: Any) -> Module:
    """Return the module with the sizes of these arguments in place of its symbolic ones.

    Each argument is an array, or its `Shape`. Raises InputError if the sizes do not fit each other, or break one of the
    module's shape assertions.
    """
    return refined_for(module, signature_of(module, arguments))


def signature_of(module: Module, arguments: Sequence[Any]) -> tuple[Shape, ...]:
    """The shapes of the entry's parameters, with the sizes that these arguments give them."""
    parameters = module.entry.parameters
    if len(arguments) != len(parameters):
        raise InputError(f"the module takes {counted(len(parameters), 'argument')}, but got {len(arguments)}")
    return tuple(sized(each, each.shape, given) for each, given in zip(parameters, arguments, strict=True))


def refined_for(module: Module, signature: tuple[Shape, ...]) -> Module:
    if not is_symbolic(module):
        return module
    if module.refiner is None:  # HLO has no ops that compute sizes, so all of it can be said in MHLO
        from hlotool.formats.mlir.reader import from_mlir
        from hlotool.passes.export import to_mlir

        module = from_mlir(to_mlir(module, "mhlo"))
    assert module.refiner
    from hlotool.interp.reference.kernels import on_literals

    return module.refiner(signature, on_literals)


def sized(parameter: Inst, shape: Shape, given: Any) -> Shape:
    """A part of a parameter's shape, with the sizes of an argument or of its `Shape`."""
    if not is_unbounded(shape):
        return shape
    if shape.is_tuple:
        parts = given.elements if isinstance(given, Shape) else given
        if not isinstance(parts, tuple | list) or len(parts) != len(shape.elements):
            raise InputError(f"{parameter_name(parameter)} needs a tuple of {len(shape.elements)}", parameter.span)
        return tuple_shape(sized(parameter, *pair) for pair in zip(shape.elements, parts, strict=True))
    try:
        dims = given.dims if isinstance(given, Shape) else np.shape(given)
    except ValueError:
        raise InputError(f"the argument for {parameter_name(parameter)} is no array", parameter.span) from None
    stated = [UNBOUNDED if axis in shape.dynamic else size for axis, size in enumerate(shape.dims)]
    if len(dims) != shape.rank or any(each not in (UNBOUNDED, size) for each, size in zip(stated, dims, strict=True)):
        message = f"{parameter_name(parameter)} is {shape}, but its argument has the dimensions {list(dims)}"
        raise InputError(message, parameter.span)
    sizes = tuple(size if own == UNBOUNDED else own for own, size in zip(shape.dims, dims, strict=True))
    return shape.replace(dims=sizes, dynamic=frozenset(at for at in shape.dynamic if shape.dims[at] != UNBOUNDED))
