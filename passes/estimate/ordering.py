"""The orders that XLA tries for a computation, of which it takes the one with the lowest peak."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count

from hlotool.ir import tree
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.op import Trait

_HELD_THROUGHOUT = ("parameter", "constant")


class _Array:
    __slots__ = ("bytes", "readers")

    def __init__(self, size: int) -> None:
        self.bytes = size
        self.readers: dict[Inst, None] = {}  # that have not run yet


def _arrays(computation: Computation) -> tuple[dict[Inst, int], dict[Inst, list[_Array]], set[_Array]]:
    """The bytes that each instruction makes, the arrays that it reads, and those that are results."""
    values: dict[Inst, tree.Tree[_Array]] = {}
    made: dict[Inst, int] = {}
    read: dict[Inst, list[_Array]] = {}
    for inst in computation.instructions:
        operands = [values[each] for each in inst.operands]
        name, made[inst] = inst.op.name, 0
        if name in tree.PASSING_ON:
            values[inst] = tree.passed_on(inst, operands)
        elif Trait.ALIAS in inst.op.traits:
            values[inst] = operands[0]
        else:
            arrays = [_Array(0 if name in _HELD_THROUGHOUT else leaf.byte_size) for leaf in inst.shape.leaves()]
            values[inst], made[inst] = tree.nested(inst.shape, iter(arrays)), sum(each.bytes for each in arrays)
        used = values[inst] if name == "get-tuple-element" else tuple(operands)
        read[inst] = [each for each in dict.fromkeys(tree.leaves(used)) if each.bytes]
        for array in read[inst]:
            array.readers[inst] = None
    return made, read, set(tree.leaves(values[computation.root]))


def greedy_order(computation: Computation) -> list[Inst]:
    """Next comes the instruction that frees most bytes over those it makes; among equals, the one with most users."""
    made, read, results = _arrays(computation)
    gain = {inst: -size for inst, size in made.items()}
    waits_for = {inst: len({*inst.operands, *inst.control_predecessors}) for inst in made}
    queue: list[tuple[bool, int, int, int, Inst]] = []
    tickets = count()

    def offer(inst: Inst) -> None:
        is_scalar = inst.shape.is_array and inst.shape.size == 1
        heappush(queue, (not is_scalar, -gain[inst], -len(inst.users), -next(tickets), inst))

    def credit_last_reader(array: _Array) -> None:
        if len(array.readers) == 1 and array not in results:
            gain[last := next(iter(array.readers))] += array.bytes
            if not waits_for[last]:
                offer(last)

    for array in dict.fromkeys(each for arrays in read.values() for each in arrays):
        credit_last_reader(array)
    for inst in made:
        if not waits_for[inst]:
            offer(inst)
    order: dict[Inst, None] = {}
    while queue:
        inst = heappop(queue)[-1]
        if inst in order:
            continue
        order[inst] = None
        for array in read[inst]:
            del array.readers[inst]
            credit_last_reader(array)
        for follower in dict.fromkeys((*inst.users, *inst.control_successors)):
            waits_for[follower] -= 1
            if not waits_for[follower]:
                offer(follower)
    return list(order)


def heaviest_first_order(computation: Computation) -> list[Inst]:
    """Depth first, starting with the operand behind which most values are shared, and then most bytes are made."""
    made, _, _ = _arrays(computation)
    weights: dict[Inst, tuple[int, int]] = {}
    all_bytes = 0
    for inst in computation.instructions:
        if inst.op.name in _HELD_THROUGHOUT:
            weights[inst] = (0, 0)
            continue
        all_bytes += made[inst]
        behind = [weights[each] for each in set(inst.operands)]
        shared = max(len(inst.users) - 1, 0) + sum(each[0] for each in behind)
        # Paths are counted, not values, so both sums need a bound.
        weights[inst] = min(shared, len(made)), min(made[inst] + sum(each[1] for each in behind), all_bytes)

    def heaviest_first(inst: Inst) -> list[Inst]:
        return sorted((*inst.operands, *inst.control_predecessors), key=weights.__getitem__, reverse=True)

    return computation.post_order(_ends(computation), heaviest_first)


def operand_order(computation: Computation) -> list[Inst]:
    """Depth first, from left to right."""
    return computation.post_order(_ends(computation))


def _ends(computation: Computation) -> list[Inst]:
    return [
        *(inst for inst in computation.instructions if not inst.users and inst is not computation.root),
        computation.root,
    ]


ORDERS: tuple[Callable[[Computation], list[Inst]], ...] = (greedy_order, heaviest_first_order, operand_order)
