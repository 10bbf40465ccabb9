"""The receiving end of `calling`: from a list of words to the arguments of a function that Numba compiles."""

from collections.abc import Callable, Sequence
from typing import Any

from numba import types
from numba.extending import intrinsic
from numba.np.arrayobj import populate_array

SIGNATURE = types.uint8(types.CPointer(types.int64))


def unpacker(wanted: Sequence[Any], sent_ranks: Sequence[int], skipped_words: int = 0) -> Callable[[Any], Any]:
    """A compiled function from the words to a tuple of Numba's types. An array may drop its last dimensions."""
    result = types.Tuple(tuple(wanted))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, position = [], skipped_words
        for type, rank in zip(wanted, sent_ranks, strict=True):
            places = (context.get_constant(types.int64, position + at) for at in range(1 + 2 * rank))
            first, *rest = (builder.load(builder.gep(arguments[0], [place])) for place in places)
            position += 1 + 2 * rank
            if not isinstance(type, types.Array):
                values.append(context.cast(builder, first, types.int64, type))
                continue
            array, element = context.make_array(type)(context, builder), context.get_data_type(type.dtype)
            data, size = builder.inttoptr(first, array.data.type), context.get_abi_sizeof(element)
            populate_array(array, data, rest[: type.ndim], rest[rank : rank + type.ndim], size, meminfo=None)
            values.append(array._getvalue())
        return context.make_tuple(builder, result, values)

    unpack: Callable[[Any], Any] = intrinsic(lambda typing, words: (result(words), generate))
    return unpack
