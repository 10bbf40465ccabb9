"""How generated code calls a function that Numba compiled.

The function takes the address of a list of 64-bit words, and says whether it succeeded. A number is one word. An
array is its address, its dimensions, and its strides in bytes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hlotool.interp.base.values import dtype_of
from hlotool.interp.codegen.llvm import Function, Val
from hlotool.ir.types import ElementType

ROUTINE = "routine."  # then its module, its name, and the NumPy type of each argument
OWN_CALL = "own_call."  # then the number of the custom-call in its module


class Strided(NamedTuple):
    """An array in the memory of compiled code. The strides count elements."""

    start: Val
    type: ElementType
    dims: Sequence[Val | int]
    strides: Sequence[int]

    @property
    def words(self) -> list[Val | int]:
        return [self.start.cast("ptrtoint", "i64"), *self.dims, *(each * self.type.bytes for each in self.strides)]


def call_with_words(function: Function, name: str, words: Sequence[Val | int]) -> Val:
    """Gives whether the call succeeded."""
    place = function.allocate(f"[{len(words)} x i64]")
    for at, word in enumerate(words):
        place.at("i64", at).store(function.index(word))
    return function.call(name, "i8", [place]).differs(0)


def call_routine(function: Function, name: str, *arguments: Strided | Val | int | str) -> None:
    """Call `module.function`. Every array has two dimensions, and each letter of a string is an argument."""
    types: list[str] = []
    words: list[Val | int] = []
    for argument in arguments:
        if isinstance(argument, Strided):
            types.append(dtype_of(argument.type).name)
            words += argument.words
        elif isinstance(argument, str):
            types += ["uint8"] * len(argument)
            words += argument.encode()
        else:
            types.append("int64")
            words.append(argument)
    call_with_words(function, ROUTINE + ".".join([name, *types]), words)
