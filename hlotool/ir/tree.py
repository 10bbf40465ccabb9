"""Values that are nested as an instruction's tuples are, and the ops that only hand them on.

Whatever an analysis or an engine knows of one array is a leaf. The opcode table says which part of its operand an op
passes on, and what a start keeps for its done; the functions here follow that, so each caller has only its own leaves
to care for.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias, TypeVar

from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.ir.ops import OPS
from hlotool.ir.shape import Shape

T = TypeVar("T")
Tree: TypeAlias = T | tuple["Tree[T]", ...]
Path = tuple[int, ...]

# The opcodes for `passed_on`. A copy is not among them: it makes a new array, and may change the layout and precision.
PASSING_ON = frozenset(name for name, op in OPS.items() if op.passes_on is not None or Trait.TUPLING in op.traits)


def leaves(tree: Tree[T]) -> Iterator[T]:
    """In the order of `Shape.leaves`."""
    if isinstance(tree, tuple):
        for part in tree:
            yield from leaves(part)
    else:
        yield tree


def nested(shape: Shape, remaining: Iterator[T]) -> Tree[T]:
    """The inverse of `leaves`. It takes only as many as the shape has."""
    return tuple([nested(element, remaining) for element in shape.elements]) if shape.is_tuple else next(remaining)


def part_at(tree: Tree[T], path: Sequence[int], part_of: Callable[[T], T] | None = None) -> Tree[T]:
    """A leaf may stand for a whole tuple. Its parts are then what `part_of` makes of it, or else the leaf itself."""
    for index in path:
        if not isinstance(tree, tuple):
            return part_of(tree) if part_of else tree
        tree = tree[index]
    return tree


def path_passed_on(inst: Inst) -> Path | None:
    """Where an instruction's result lies in its first operand, if it does."""
    return (inst.attrs.index,) if inst.op.name == "get-tuple-element" else inst.op.passes_on


def passed_on(inst: Inst, operands: Sequence[Tree[T]], part_of: Callable[[T], T] | None = None) -> Tree[T]:
    """The result of an instruction whose opcode is in `PASSING_ON`."""
    path = path_passed_on(inst)
    return tuple(operands) if path is None else part_at(operands[0], path, part_of)


def start_state(
    start: Inst, operands: Sequence[Tree[T]], result: Tree[T], context: Callable[[Shape], Tree[T]]
) -> Tree[T]:
    """What a start hands to its done, if it does all the work at once. `context` makes the parts that hold no data."""
    state = start.op.state
    if state is None:
        return result
    kept = start.shape.elements[state.operands_at]
    is_bare = len(operands) == 1 and not (kept.is_tuple and start.op.name == "async-start")
    known = {state.operands_at: operands[0] if is_bare else tuple(operands), state.result_at: result}
    return tuple([known[at] if at in known else context(shape) for at, shape in enumerate(start.shape.elements)])
