"""How a kernel reads one of its operands, and how that changes when kernels are joined."""

from collections.abc import Iterable
from enum import IntEnum
from functools import lru_cache

from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.ir.python_values import python_value
from hlotool.ir.shape import Shape
from hlotool.passes.analysis.cost import read_ratio


class Use(IntEnum):
    """The three answers that XLA had in 2018, from best to worst."""

    ONCE = 0
    PERMUTED = 1
    REUSED = 2


_IDENTITY = 0
_MOST_PATTERNS = 16  # a stack of stencils has exponentially many; past this they are only counted
_HUGE = 1 << 100

_PERMUTING = frozenset(("concatenate", "reverse", "slice", "transpose"))
_INDEXED = frozenset(("dynamic-slice", "gather"))


class Access:
    """Immutable, and compared by identity so that results can be cached cheaply.

    `patterns` maps each distinct way of computing an index to the reads per element that it makes. Paths with
    the same pattern share one read.
    """

    __slots__ = ("patterns", "reads", "use")

    def __init__(self, use: Use, patterns: dict[int, float]) -> None:
        self.use = use
        self.reads = min(sum(patterns.values()), _HUGE)
        self.patterns = patterns if len(patterns) <= _MOST_PATTERNS else {hash(tuple(patterns)): self.reads}


SAME = Access(Use.ONCE, {_IDENTITY: 1.0})
_RESHAPED = Access(Use.PERMUTED, {_IDENTITY: 1.0})


def compose(outer: Access, inner: Access) -> Access:
    """A consumer reads a producer by `outer`, which reads an operand by `inner`."""
    return inner if outer is SAME else outer if inner is SAME else _compose(outer, inner)


@lru_cache(maxsize=1 << 12)
def _compose(outer: Access, inner: Access) -> Access:
    patterns = {
        hash((first, second)) if first and second else first or second: min(reads * more, _HUGE)
        for first, reads in outer.patterns.items()
        for second, more in inner.patterns.items()
    }
    return Access(max(outer.use, inner.use), patterns)


def meet(first: Access, second: Access) -> Access:
    """One kernel reads the same operand in two ways."""
    return first if first is second and first.use is Use.ONCE else _meet(first, second)


@lru_cache(maxsize=1 << 12)
def _meet(first: Access, second: Access) -> Access:
    use = Use.ONCE if first.use is second.use is Use.ONCE else Use.REUSED
    return Access(use, first.patterns | second.patterns)


def access_of(inst: Inst, index: int) -> Access:
    """How one instruction, which is not a fusion, reads an operand."""
    opcode, operand = inst.op.name, inst.operands[index].shape
    if opcode in ("reshape", "bitcast"):
        return _RESHAPED
    if opcode == "copy" and minor_axis(operand) != minor_axis(inst.shape):
        use = Use.ONCE
    elif Trait.ELEMENTWISE in inst.op.traits:
        if operand.dims == inst.shape.dims:
            return SAME
        use = Use.REUSED
    elif (opcode == "dynamic-update-slice" and index < 2) or (opcode == "scatter" and index == 0):
        return SAME
    elif (
        (opcode == "reduce" and index < len(inst.operands) // 2)
        or opcode in _PERMUTING
        or (opcode == "pad" and index == 0)
    ):
        use = Use.PERMUTED
    else:
        use = Use.REUSED
    return Access(use, {_pattern(inst, index): read_ratio(inst, index)})


def depends_on_indices(inst: Inst) -> bool:
    """Whether two such instructions with equal shapes and attributes may still read different elements."""
    return inst.op.name in _INDEXED


def window_pattern(sizes: tuple[int, ...], starts: Iterable[Inst | int]) -> int:
    """The pattern of a slice or a dynamic-slice, which a dynamic-update-slice at the same place writes."""
    return hash((sizes, *map(_known_start, starts)))


def _known_start(start: Inst | int) -> object:
    """As text, since -1 and -2 have one hash."""
    if isinstance(start, int):
        return str(start)
    is_number = start.op.name == "constant" and start.shape.is_scalar and not start.attrs.literal.is_elided
    return str(python_value(start.attrs.literal)) if is_number else start


def _pattern(inst: Inst, index: int) -> int:
    opcode = inst.op.name
    if opcode == "dynamic-slice" and index == 0:
        return window_pattern(inst.shape.dims, inst.operands[1:])
    if opcode == "slice" and all(each.stride == 1 for each in inst.attrs.slice):
        return window_pattern(inst.shape.dims, [each.start for each in inst.attrs.slice])
    which = inst.operands[1] if opcode == "gather" else None
    attrs = inst.attrs.dimensions if opcode == "reduce" else None if inst.op.call_fields else inst.attrs
    return hash((opcode, attrs, index, inst.shape.dims, inst.operands[index].shape.dims, which))


def minor_axis(shape: Shape) -> int | None:
    """The most minor dimension that has more than one element."""
    return next((axis for axis in shape.minor_to_major if shape.dims[axis] > 1), None)
