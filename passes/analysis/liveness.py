"""Which instructions must run, and for how long values are needed."""

from collections.abc import Container, Hashable, Iterable, Sequence
from typing import TypeVar

from hlotool.ir.attrs import While
from hlotool.ir.effects import Effects
from hlotool.ir.graph import Computation, Inst, Instruction

V = TypeVar("V", bound=Hashable)


def live_instructions(computation: Computation, effects: Effects) -> list[Inst]:
    """The parameters, and what the result needs or something outside may notice. XLA runs nothing else."""
    dead = set(computation.dead(effects.is_observable))
    return [inst for inst in computation.instructions if inst not in dead]


def last_uses(steps: Sequence[Iterable[V]], kept: Container[V] = ()) -> list[list[V]]:
    """Given the values that each step touches, return those that each is the last to touch, but for the kept ones."""
    last = {value: position for position, values in enumerate(steps) for value in values}
    freed: list[list[V]] = [[] for _ in steps]
    for value, position in last.items():
        if value not in kept:
            freed[position].append(value)
    return freed


def is_idle_loop(loop: Instruction[While], live: Container[Inst], effects: Effects) -> bool:
    """Whether a loop only passes on the parts of its state that live instructions use. XLA drops such a loop."""
    (state,), result = loop.attrs.body.parameters, loop.attrs.body.root
    if result is not state:
        if result.opcode != "tuple":
            return False
        users = [user for user in loop.users if user in live]
        is_picked = loop is not loop.parent.root and all(user.opcode == "get-tuple-element" for user in users)
        for index in {user.attrs.index for user in users} if is_picked else range(len(result.operands)):
            part = result.operands[index]
            if part.opcode != "get-tuple-element" or part.operands[0] is not state or part.attrs.index != index:
                return False
    return not effects.is_observable(loop)
