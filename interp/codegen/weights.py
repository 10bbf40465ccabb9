"""Recognising weights that are stored in a narrow type, so that they are never written out in a wide one."""

from hlotool.interp.codegen.nodes import Node, is_alias
from hlotool.ir.types import ElementType

LARGE_BYTES = 1 << 19  # an array that does not stay in the caches of a core
MOST_REREADS = 4  # of unpacked weights, beyond which unpacking them once is quicker
_MOST_STEPS = 8


def is_widening(node: Node) -> bool:
    """Whether a node converts to a wider type in an instruction or two, and changes no value."""
    if node.op != "convert":
        return False
    old, new = node.operands[0].type, node.type
    if old in (ElementType.BF16, ElementType.F16):
        return new in (ElementType.F32, ElementType.F64)
    holds_all = new.is_float or (new.is_integer and new.is_signed)
    is_short = old is ElementType.S16 and new.is_integer and new.bits > 16
    return holds_all and (is_short or (old.is_integer and 4 <= old.bits <= 8 and new.bits >= 16))


def _is_spread(node: Node) -> bool:
    return node.op == "view" and node.operands[0].size * 8 <= node.size


def is_unpacked(node: Node) -> bool:
    """Whether a node is a large array that is widened, and perhaps then shifted and scaled by a much smaller one."""
    if node.bytes < LARGE_BYTES // 2:
        return False
    for _ in range(_MOST_STEPS):
        if is_widening(node):
            return True
        if node.op in ("multiply", "subtract") and any(map(_is_spread, node.operands)):
            node = min(node.operands, key=_is_spread)
        elif is_alias(node) or (node.op == "convert" and node.type.is_float):
            node = node.operands[0]
        else:
            break
    return False
