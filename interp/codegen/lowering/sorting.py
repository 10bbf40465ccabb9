"""Sort and top-k: find the order of each row, then gather by it."""

import math
from collections.abc import Sequence

from hlotool.interp.codegen.builder import LoweringBuilder, reachable
from hlotool.interp.codegen.lowering.context import Context, NotCompiled, Rule
from hlotool.interp.codegen.nodes import Axis, Node, ScalarFunction, along
from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.types import TYPES_BY_TEXT, ElementType

S32 = ElementType.S32


def _unsigned_key(b: LoweringBuilder, x: Node, total: bool, descending: bool) -> Node:
    """An unsigned integer whose ascending order is the wanted order of x."""
    op, bits = b.elementwise, x.type.bytes * 8
    if x.type.is_float:
        if not total:
            x = op("select", b.compare(x, "EQ", b.number(0, x.type)), b.number(0, x.type), x)
        key = op("total-order-key", x, type=ElementType.S64 if bits == 64 else S32)
        if x.type is ElementType.BF16:
            x = b.convert(op("shift-right-arithmetic", key, b.number(16, S32)), ElementType.S16)
        else:
            x, bits = key, key.type.bits
    unsigned = TYPES_BY_TEXT[f"u{bits}"]
    sign_bit, all_bits = 1 << (bits - 1), (1 << bits) - 1
    flips = (sign_bit if x.type.is_signed else 0) ^ (all_bits if descending else 0)
    return op("xor", b.convert(x, unsigned), b.number(flips, unsigned))


def _key_of(b: LoweringBuilder, comparator: ScalarFunction, arrays: Sequence[Node]) -> Node | None:
    """If the comparator is `key(first) < key(second)` or its reverse, the keys."""
    (test,) = comparator
    if test.op != "compare" or test.comparison.direction not in ("LT", "GT") or test.operands[0].type.is_complex:
        return None
    sides = [{node.number % 2 for node in reachable([side]) if node.op == "argument"} for side in test.operands]
    keys = b.apply(test.operands, [array for array in arrays for _ in range(2)])
    if sides not in ([{0}, {1}], [{1}, {0}]) or keys[0] is not keys[1]:
        return None
    return _unsigned_key(
        b, keys[0], test.comparison.is_total, descending=(test.comparison.direction == "GT") == (sides[0] == {0})
    )


def _order_by(b: LoweringBuilder, keys: Node, count: int) -> Node:
    """The positions of the `count` least keys of each row. The other results are scratch space."""
    scratch = [(type, (keys.dims[0], 2 * keys.dims[1])) for type in (keys.type, S32)]
    return b.whole("radix-sort", [keys], None, [(S32, (keys.dims[0], count)), *scratch])[0]


def _as_rows(b: LoweringBuilder, x: Node, axis: int) -> Node:
    if x.dims[axis] >= 1 << 31:
        raise NotCompiled
    others = [at for at in range(len(x.dims)) if at != axis]
    return b.reshape(b.transpose(x, [*others, axis]), (math.prod(x.dims[at] for at in others), x.dims[axis]))


def _taken(b: LoweringBuilder, rows: Node, order: Node) -> Node:
    return b.view(rows, order.dims, [along(0), Axis(dynamic=0, limit=rows.dims[1] - 1)], [order])


def _sort(low: Context, inst: Instruction[a.Sort], *operands: Node) -> list[Node]:
    b, (axis,), dims = low.b, inst.attrs.dimensions, operands[0].dims
    comparator, shapes = low.scalar_function(inst.attrs.comparator), inst.attrs.comparator.signature.parameters
    rows = [_as_rows(b, x, axis) for x in operands]
    compared = [b.convert(x, shape.element_type) for x, shape in zip(rows, shapes[::2], strict=True)]
    if keys := _key_of(b, comparator, compared):
        order = _order_by(b, keys, dims[axis])
    else:
        order = b.whole("merge-sort", compared, comparator, [(S32, rows[0].dims)] * 2)[0]
    places = [*(at for at in range(len(dims)) if at != axis), axis]
    return [b.broadcast(b.reshape(_taken(b, x, order), [dims[at] for at in places]), dims, places) for x in rows]


def _top(b: LoweringBuilder, inst: Inst, x: Node, largest: bool) -> list[Node]:
    if x.type.is_complex:
        raise NotCompiled
    dims, rows = inst.shape.elements[0].dims, _as_rows(b, x, len(x.dims) - 1)
    order = _order_by(b, _unsigned_key(b, rows, total=True, descending=largest), dims[-1])
    return [b.reshape(_taken(b, rows, order), dims), b.reshape(order, dims)]


RULES: dict[str, Rule] = {"sort": _sort, "topk": lambda low, inst, x: _top(low.b, inst, x, inst.attrs.largest)}
