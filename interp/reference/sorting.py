"""Sort and top-k. Both are stable."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hlotool.interp.base.values import Array
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.numbers import total_order_key, widen
from hlotool.interp.reference.scalar import ScalarFunction, is_vectorised
from hlotool.ir.graph import Computation, Inst


class Key(NamedTuple):
    """A comparator orders by `value`, which it computes from its first element."""

    value: Inst
    descending: bool
    total_order: bool


def _mirrored(left: Inst, right: Inst) -> bool:
    """Whether `right` is to the second element what `left` is to the first."""
    pending, seen = [(left, right)], set()
    while pending:
        pair = x, y = pending.pop()
        if pair in seen:
            continue
        seen.add(pair)
        if x.op is not y.op or x.shape != y.shape or len(x.operands) != len(y.operands):
            return False
        if x.opcode == "parameter":
            if x.attrs.number % 2 or y.attrs.number != x.attrs.number + 1:
                return False
        elif x.attrs != y.attrs:
            return False
        pending += zip(x.operands, y.operands, strict=True)
    return True


def _key(inst: Inst, *directions: str) -> Key | None:
    if inst.opcode != "compare" or inst.attrs.direction not in directions:
        return None
    (x, y), greater, total = inst.operands, inst.attrs.direction == "GT", inst.attrs.type == "TOTALORDER"
    if _mirrored(x, y):
        return Key(x, greater, total)
    return Key(y, not greater, total) if _mirrored(y, x) else None


def _keys(root: Inst) -> list[Key] | None:
    """The keys of a lexicographic comparator: `a < b or (a == b and rest)`, or `rest if a == b else a < b`."""
    keys = []
    while (last := _key(root, "LT", "GT")) is None:
        if root.opcode == "select":
            equal, rest, less = root.operands
        elif root.opcode == "or" and root.operands[1].opcode == "and":
            less, (equal, rest) = root.operands[0], root.operands[1].operands
        else:
            return None
        key, tie = _key(less, "LT", "GT"), _key(equal, "EQ")
        if key is None or tie is None or (key.value, key.total_order) != (tie.value, tie.total_order):
            return None
        keys.append(key)
        root = rest
    return [*keys, last]


def _order_by_keys(comparator: Computation, rows: Sequence[Array]) -> Array | None:
    keys = _keys(comparator.root)
    if keys is None or not is_vectorised(comparator):
        return None
    columns = []
    for key in keys:
        column = widen(ScalarFunction(comparator, key.value)(*(row for row in rows for _ in range(2)))[0])
        if column.dtype.kind == "c":
            return None
        # With NaN, `<` is no order at all. Any result is allowed then, and both engines go by NaN's sign.
        column = total_order_key(column if key.total_order else np.where(column == 0, np.zeros_like(column), column))
        columns.append(~column if key.descending else column)
    return np.lexsort(columns[::-1])


def _merge_order(comparator: Computation, rows: Sequence[Array]) -> Array:
    """A merge sort that does all merges of one size at once. Any comparator gives a permutation, even a wrong one."""
    precedes, (count, length) = ScalarFunction(comparator), rows[0].shape
    used = [any(p.users or p is comparator.root for p in comparator.parameters[at : at + 2]) for at in
            range(0, 2 * len(rows), 2)]  # fmt: skip
    order = np.tile(np.arange(length), (count, 1))
    width = 1
    while width < length:
        current = [np.take_along_axis(row, order, 1) if needed else row[:1, :1] for row, needed in
                   zip(rows, used, strict=True)]  # fmt: skip
        right = np.flatnonzero(np.arange(length) & width)
        left_start = right - right % (2 * width)
        moving = [x[:, right] if needed else x for x, needed in zip(current, used, strict=True)]
        # By bisection, count the elements of its left run that each element of a right run stays behind.
        behind = np.zeros((count, len(right)), np.int64)
        for step in [*(width >> shift for shift in range(1, width.bit_length())), 1]:
            probe = left_start + behind + (step - 1)
            others = (np.take_along_axis(x, probe, 1) if needed else x for x, needed in zip(current, used, strict=True))
            behind += step * ~precedes(*(x for pair in zip(moving, others, strict=True) for x in pair))[0]
        places = np.maximum.accumulate(left_start + behind, axis=1) + right % width
        from_right = np.zeros(order.shape, bool)
        np.put_along_axis(from_right, places, True, 1)
        merged = np.empty_like(order)
        merged[from_right] = order[:, right].reshape(-1)
        merged[~from_right] = np.delete(order, right, 1).reshape(-1)
        order, width = merged, width * 2
    return order


def sorted_along(comparator: Computation, operands: Sequence[Array], axis: int) -> list[Array]:
    if not operands[0].size:
        return list(operands)
    moved = [x.swapaxes(axis, -1) for x in operands]
    rows = [x.reshape(-1, x.shape[-1]) for x in moved]
    order = _order_by_keys(comparator, rows)
    if order is None:
        order = _merge_order(comparator, rows)
    return [np.take_along_axis(row, order, 1).reshape(moved[0].shape).swapaxes(axis, -1) for row in rows]


def top_k(x: Array, k: int, largest: bool = True) -> tuple[Array, Array]:
    dims = (*x.shape[:-1], min(k, x.shape[-1]))
    rows = x.reshape(math.prod(x.shape[:-1]), x.shape[-1])  # NumPy sorts no array of over 32 dimensions
    key = total_order_key(rows)
    if largest:
        key = -key if key.dtype.kind == "c" else ~key
    indices = np.argsort(key, kind="stable")[..., :k]
    return np.take_along_axis(rows, indices, -1).reshape(dims), indices.astype(np.int32).reshape(dims)


KERNELS: dict[str, Kernel] = {
    "sort": lambda inst, *operands: sorted_along(inst.attrs.to_apply, operands, inst.attrs.dimensions[0]),
    "topk": lambda inst, x: top_k(x, inst.attrs.k, inst.attrs.largest),
}
