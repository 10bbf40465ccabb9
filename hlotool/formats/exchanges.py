"""StableHLO's and JAX's all-to-all may join its pieces along any dimension, and HLO's only along the one it splits."""

from hlotool.ir import attrs as a
from hlotool.ir.cursor import Cursor
from hlotool.ir.graph import Inst
from hlotool.ir.shape import Shape


def joined_along(cursor: Cursor, exchanged: Inst, split: int, joined: int, count: int) -> Inst:
    """The result of HLO's all-to-all, whose `count` pieces lie along `split`, with them along `joined` instead."""
    if split == joined:
        return exchanged

    def reshape(value: Inst, *dims: int) -> Inst:
        return cursor.add("reshape", [value], a.Reshape(), Shape(value.shape.element_type, dims))

    dims = list(exchanged.shape.dims)
    dims[split] //= count
    order = [axis for axis in range(len(dims) + 1) if axis != split]
    order.insert(joined, split)
    pieces = reshape(exchanged, *dims[:split], count, *dims[split:])
    dims[joined] *= count
    return reshape(cursor.add("transpose", [pieces], a.Dimensions(dimensions=tuple(order))), *dims)
