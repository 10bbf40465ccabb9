"""Local rewrites that change no bit of a value.

A rule looks at one instruction, whose operands are simplified already. It may change it in place, and returns
another instruction that can stand in for it, or None. The payload of a computed NaN is not defined, and is not kept.
"""

import math
from collections.abc import Callable, Hashable
from contextlib import suppress

from hlotool.ir import attrs as a
from hlotool.ir.equality import Numbering
from hlotool.ir.errors import HloError
from hlotool.ir.folding import Evaluate, is_exact
from hlotool.ir.graph import Computation, Inst, Instruction
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import Shape, same_layouts
from hlotool.ir.types import ElementType
from hlotool.passes.transform.inline import forwarded

Rule = Callable[[Inst], Inst | None]

_ELEMENTWISE = opcodes_with(Trait.ELEMENTWISE)
# Two of these may differ although their operands do not, or are made twice on purpose.
_NEVER_MERGED = opcodes_with(Trait.CONTROL_FLOW | Trait.ASYNC | Trait.UNKNOWN) | {
    "custom-call",
    "opt-barrier",
    "after-all",
    "domain",
}
_LARGEST_FOLDED = 16  # elements: a longer list of numbers is harder to read than what computes it


def tuples(edit: Rewriter) -> Rule:
    def rule(inst: Inst) -> Inst | None:
        if inst.op.name != "tuple" or not inst.operands or inst.operands[0].op.name != "get-tuple-element":
            return forwarded(inst, inst.operands)
        whole = inst.operands[0].operands[0]
        is_rebuilt = all(
            each.op.name == "get-tuple-element" and each.operands[0] is whole and each.attrs.index == at
            for at, each in enumerate(inst.operands)
        )
        return whole if is_rebuilt else None

    return rule


def common_subexpressions(edit: Rewriter) -> Rule:
    numbering, known = Numbering(), dict[Computation, dict[Hashable, Inst]]()

    def rule(inst: Inst) -> Inst | None:
        name, attrs = inst.op.name, inst.attrs
        if name in _NEVER_MERGED or (name == "constant" and attrs.literal.is_elided) or edit.has_effect(inst):
            return None
        key = name, inst.shape, inst.operands, numbering.attrs_key(inst) if inst.op.call_fields else attrs
        return known.setdefault(inst.parent, {}).setdefault(key, inst)

    return rule


def views(edit: Rewriter) -> Rule:
    """Shortens chains of reshapes and broadcasts. JAX writes `keepdims` as a chain of four."""

    def rule(inst: Inst) -> Inst | None:
        while inst.op.name in ("reshape", "broadcast") and is_plain(middle := inst.operands[0]):
            if middle.op.name not in ("reshape", "broadcast") or not _keeps_type(inst, middle, middle.operands[0]):
                break
            if inst.op.name == "broadcast" and (places := _places(middle)) is not None:
                dimensions = tuple(inst.attrs.dimensions[place] for place in places)
                edit.change(inst, operands=middle.operands, attrs=a.Broadcast(dimensions=dimensions))
            elif inst.op.name == "reshape" and (middle.op.name == "reshape" or _places(middle) == _unit_places(middle)):
                edit.change(inst, operands=middle.operands)
            else:
                break
        is_in_order = inst.op.name == "broadcast" and inst.attrs.dimensions == tuple(range(inst.shape.rank))
        return inst.operands[0] if is_in_order or inst.op.name in ("reshape", "convert") else None

    return rule


def is_plain(inst: Inst) -> bool:
    """Whether nothing is said of an instruction that would be lost with it."""
    common = inst.common
    is_marked = common.sharding or common.frontend_attributes or common.backend_config or common.unknown
    return not (is_marked or inst.control_predecessors or inst.control_successors)


def _keeps_type(*chain: Inst) -> bool:
    """With mixed precision, any op may round."""
    return len({each.shape.element_type for each in chain}) == 1


def _places(view: Inst) -> list[int] | None:
    """Where each dimension of the operand is in the result, if the op is a broadcast or can be written as one."""
    return list(view.attrs.dimensions) if view.op.name == "broadcast" else _unit_places(view)


def _unit_places(view: Inst) -> list[int] | None:
    """The same, if the op only adds dimensions of size 1."""
    remaining, places = list(view.operands[0].shape.dims), []
    for place, size in enumerate(view.shape.dims):
        if remaining and remaining[0] == size:
            remaining.pop(0)
            places.append(place)
        elif size != 1:
            return None
    return None if remaining else places


def identities(edit: Rewriter) -> Rule:
    """The caller checks that what stands in has the instruction's shape, so a slice or a copy need only offer it."""

    def rule(inst: Inst) -> Inst | None:
        first = inst.operands[0] if inst.operands else inst
        match inst.op.name:
            case "copy" | "slice" | "concatenate" | "bitcast" | "bitcast-convert" | "dynamic-slice":
                if inst.op.name == "bitcast" and _is_row_major(inst.shape) and _is_row_major(first.shape):
                    _as_reshape(edit, inst, first)
                return first
            case "pad":
                return None if any(dim.low or dim.high or dim.interior for dim in inst.attrs.padding) else first
            case "reverse":
                return first if all(inst.shape.dims[axis] < 2 for axis in inst.attrs.dimensions) else None
            case "transpose":
                return _transposed(edit, inst, first)
            case "negate" | "not" if first.op is inst.op and _keeps_type(inst, first):
                return first.operands[0] if _has_signed_zero(inst.shape.element_type) else None
            case "convert" if first.op is inst.op:
                return first.operands[0] if _holds(first.shape.element_type, inst.shape.element_type) else None
            case "select":
                _, on_true, on_false = inst.operands
                choice = True if on_true is on_false else _number(edit, first)
                return None if choice is None else on_true if choice else on_false
            case "add" | "subtract" | "multiply" | "divide" | "and" | "or" | "xor":
                return _beside_identity(edit, inst)
        return None

    return rule


def _is_row_major(shape: Shape) -> bool:
    return same_layouts([shape], [shape.replace(layout=None)]) and shape.is_array


def _as_reshape(edit: Rewriter, bitcast: Inst, operand: Inst) -> None:
    if _keeps_type(bitcast, operand) and bitcast.shape.size == operand.shape.size:
        edit.change(bitcast, opcode="reshape")


def _transposed(edit: Rewriter, inst: Instruction[a.Dimensions], operand: Inst) -> Inst | None:
    if operand.op is inst.op and is_plain(operand) and _keeps_type(inst, operand, operand.operands[0]):
        dimensions = tuple(operand.attrs.dimensions[axis] for axis in inst.attrs.dimensions)
        edit.change(inst, operands=operand.operands, attrs=a.Dimensions(dimensions=dimensions))
    return inst.operands[0] if inst.attrs.dimensions == tuple(range(inst.shape.rank)) else None


def _has_signed_zero(element_type: ElementType) -> bool:
    """Narrow floats may lack a sign, or a negative zero."""
    return not element_type.is_float or element_type.bits >= 16


def _holds(wide: ElementType, narrow: ElementType) -> bool:
    """Whether every value of the narrow type comes back from the wide one."""
    if wide.is_float and narrow.is_float:
        return wide.bits >= 32 and wide.bits > narrow.bits >= 16
    both_whole = wide.is_integer and (narrow.is_integer or narrow.is_pred)
    return both_whole and wide.limits[0] <= narrow.limits[0] and narrow.limits[1] <= wide.limits[1]


def _number(edit: Rewriter, inst: Inst) -> float | None:
    """The one real number in all places of an array, if it is a constant."""
    source = inst.operands[0] if inst.op.name == "broadcast" else inst
    if source.op.name != "constant" or not source.shape.is_scalar or not _keeps_type(inst, source):
        return None
    value: float | complex | None = edit.value(source)
    return None if isinstance(value, complex) else value


def _beside_identity(edit: Rewriter, inst: Inst) -> Inst | None:
    """x + 0 is not x for a negative zero, but x + -0 and x - 0 are."""
    element_type, (x, y) = inst.shape.element_type, inst.operands
    if element_type.is_complex or not _has_signed_zero(element_type):
        return None
    all_bits = -1 if element_type.is_signed else element_type.limits[1] if not element_type.is_float else 0
    wanted = {"add": -0.0, "multiply": 1, "divide": 1, "and": all_bits}.get(inst.op.name, 0)
    for kept, other in ((x, y), (y, x)) if Trait.COMMUTATIVE in inst.op.traits else ((x, y),):
        number = _number(edit, other)
        if number == wanted and (not element_type.is_float or math.copysign(1, number) == math.copysign(1, wanted)):
            return kept
    return None


def constants(edit: Rewriter, evaluate: Evaluate) -> Rule:
    """Folds only what every engine computes alike, and only where the constant is no longer than its operands."""

    def folded(inst: Inst, operands: list[Inst]) -> Literal | None:
        with suppress(HloError):
            literal = evaluate(inst, [each.attrs.literal for each in operands])
            return literal if all(value == value for value in literal.values or ()) else None
        return None

    def rule(inst: Inst) -> Inst | None:
        sources = [_behind_splat(each) for each in inst.operands]
        if not sources or not all(map(_is_known, sources)) or not is_exact(inst):
            return None
        if inst.op.name in _ELEMENTWISE and inst.shape.dims and all(each.shape.is_scalar for each in sources):
            scalar = inst.derive(inst.name, inst.op, Shape(inst.shape.element_type), sources, inst.attrs)
            if inst.op.name != "bitcast-convert" and (literal := folded(scalar, sources)):
                edit.change(inst, opcode="broadcast", operands=[edit.constant(literal, origin=inst)])
            return None
        is_shorter = inst.shape.size <= min(_LARGEST_FOLDED, sum(each.shape.size for each in sources))
        if is_shorter and sources == list(inst.operands) and (literal := folded(inst, sources)):
            edit.change(inst, opcode="constant", operands=(), literal=literal)
        return None

    return rule


def _behind_splat(inst: Inst) -> Inst:
    is_splat = inst.op.name == "broadcast" and inst.operands[0].shape.is_scalar and _keeps_type(inst, inst.operands[0])
    return inst.operands[0] if is_splat else inst


def _is_known(inst: Inst) -> bool:
    return inst.op.name == "constant" and inst.shape.is_array and not inst.attrs.literal.is_elided
