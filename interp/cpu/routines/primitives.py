"""What routines need beyond the Python that Numba knows: calls of Fortran, and counters that threads share."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numba
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from hlotool.interp.codegen import lapack_library

# A routine's annotations say how it takes each array that a kernel passes: the rank, and Numba's letter for the layout.
Matrix = Annotated[NDArray[Any], 2, "A"]
Rows = Annotated[NDArray[Any], 2, "C"]  # without gaps, so that a loop along a row is vectorised
Vector = Annotated[NDArray[Any], 1, "C"]  # the one column of a matrix
Letter = int  # one of LAPACK's options

_Function = TypeVar("_Function", bound=Callable[..., Any])
_BYTE, _WORD = ir.IntType(8), ir.IntType(64)
_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
_COMPLEX_NAMES = {"orgqr": "ungqr", "ormqr": "unmqr", "syevd": "heevd", "syrk": "herk", "sytrd": "hetrd"}
_WITHOUT_INFO = frozenset(["gemm", "lacpy", "larfb", "larft", "laset", "laswp", "syrk", "trsm", "trsv"])

# Without Numba's run time nothing can be allocated, and the code loads in a process that never imports Numba.
OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract"}}


def njit(function: _Function) -> _Function:
    """`numba.njit` for a function that only compiled code calls."""
    return cast("_Function", numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS))


def primitive(typer: Callable[..., Any]) -> Callable[..., Any]:
    """A function that only routines call. `typer` gives its signature, and a function that writes its LLVM IR."""
    return cast("Callable[..., Any]", intrinsic(prefer_literal=True)(typer))


def _call(builder: Any, name: str, arguments: list[Any]) -> None:
    """One name may be called with different arguments, in branches of which a type takes only one."""
    binding.add_symbol(name, lapack_library.address_of(name))  # Numba links each function that it compiles
    declared = cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), []), name)
    wanted = ir.FunctionType(ir.VoidType(), [each.type for each in arguments])
    builder.call(builder.bitcast(declared, wanted.as_pointer()), arguments)


@primitive
def lapack(typing: Any, name: Any, *arguments: Any) -> Any:
    """Call LAPACK or BLAS by a real routine's name, without the letter of its type. Gives its `info`.

    A matrix stands for its address and its leading dimension, and the first one gives the type. A string is an
    argument for each letter, and a float is a number of the type. Fortran takes them all by reference, and at the end
    the length of each letter.
    """
    element = next(each.dtype for each in arguments if isinstance(each, types.Array) and each.ndim == 2)
    routine, spelling = name.literal_value, lapack_library.spelling()
    assert spelling
    integer = types.Integer.from_bitwidth(spelling.integer_bits)
    spelled = _COMPLEX_NAMES.get(routine, routine) if isinstance(element, types.Complex) else routine

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        references, lengths = [], []

        def add(value: Any, type: Any, wanted: Any) -> None:
            references.append(cgutils.alloca_once_value(builder, context.cast(builder, value, type, wanted)))
            lengths.extend([_WORD(1)] if wanted == types.uint8 else [])

        for type, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(type, types.StringLiteral):
                for letter in type.literal_value:
                    add(_BYTE(ord(letter)), types.uint8, types.uint8)
            elif isinstance(type, types.Array):
                array = context.make_array(type)(context, builder, value)
                references.append(array.data)
                if type.ndim == 2:
                    down, across = cgutils.unpack_tuple(builder, array.strides)
                    stride = builder.select(builder.icmp_signed(">", down, across), down, across)
                    add(builder.sdiv(stride, _WORD(element.bitwidth // 8)), types.int64, integer)
            else:
                add(value, type, type if type == types.uint8 else element if isinstance(type, types.Float) else integer)
        info = cgutils.alloca_once_value(builder, context.get_constant(integer, 0))
        references += [] if routine in _WITHOUT_INFO else [info]
        _call(builder, lapack_library.PREFIX + _PREFIXES[element.name] + spelled, [*references, *lengths])
        return context.cast(builder, builder.load(info), integer, types.int64)

    return types.int64(name, types.StarArgTuple.from_types(arguments)), generate


def _first_element(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return context.make_array(signature.args[0])(context, builder, values[0]).data


@primitive
def count_up(typing: Any, counter: Any) -> Any:
    """Add one to a vector's first element, and give what it was. Whoever reads the sum sees all earlier writes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _first_element(context, builder, signature, values), _WORD(1), "seq_cst")

    return types.int64(counter), generate


@primitive
def read_count(typing: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(_first_element(context, builder, signature, values), "seq_cst", 8)

    return types.int64(counter), generate


yield_core: Callable[[], int] = types.ExternalFunction("sched_yield", types.int32())
