"""The instruction that makes the first NaN, or the first infinity."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hlotool.interp.base.values import Array, Value, element_type_of, flatten
from hlotool.interp.debug.watch import PLUMBING, Event, Stop, name_of
from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.passes.spmd.transfers import TRANSFERS

_TESTS: dict[str, Callable[[Array], Array]] = {"nan": np.isnan, "inf": np.isinf}
# A constant such as `jnp.nan` goes through these before it meets data; that alone is no fault.
SPREADING = PLUMBING | {"constant", "broadcast", "reshape", "bitcast", "convert"}


class Origin(NamedTuple):
    """`was_made` is false for a value that only came in, with an argument or from a constant."""

    event: Event
    leaf: int  # of a tuple
    element: tuple[int, ...]
    total: int  # of such elements in the leaf
    was_made: bool


class Finder:
    """A watcher that stops where a value of the kind is made. Until then, `origin` is where the first one came in."""

    def __init__(self, kind: str, entry_name: str, skipped: Collection[Inst] = ()) -> None:
        self.kind = kind
        self._entry_name = entry_name
        self._skipped = {name_of(inst) for inst in skipped}
        self._any_seen = False
        self.origin: Origin | None = None

    def __call__(self, event: Event) -> None:
        inst = event.inst
        is_argument = inst.opcode == "parameter" and inst.parent.name == self._entry_name
        if inst.opcode in PLUMBING and not is_argument:
            return
        for leaf, mask in masks(event.value, self.kind):
            if not mask.any():
                continue
            if name_of(inst) not in self._skipped:
                if not is_argument and (new := self._new_elements(event, mask)).any():
                    self.origin = _origin(event, leaf, new, was_made=True)
                    raise Stop
                if self.origin is None and (is_argument or inst.opcode not in SPREADING):
                    self.origin = _origin(event, leaf, mask, was_made=False)
            self._any_seen = self._any_seen or inst.opcode not in SPREADING or is_argument

    def _new_elements(self, event: Event, mask: Array) -> Array:
        inst, none = event.inst, np.zeros((), bool)
        from_others = Trait.COLLECTIVE in inst.op.traits or inst.opcode in TRANSFERS
        if inst.opcode == "constant" or (from_others and self._any_seen):
            return none
        if not is_by_element(inst, event.operands, mask.shape):
            return none if holds(tuple(event.operands), self.kind) else mask
        for _, inherited in masks(tuple(event.operands), self.kind):
            mask = mask & ~inherited
        return mask


def holds(value: Value, kind: str) -> bool:
    return any(mask.any() for _, mask in masks(value, kind))


def masks(value: Value, kind: str) -> Iterator[tuple[int, Array]]:
    for leaf, array in enumerate(flatten(value)):
        if array is not None and element_type_of(array.dtype).kind in ("float", "complex"):
            yield leaf, np.asarray(_TESTS[kind](array))


def is_by_element(inst: Inst, operands: Sequence[Value], dims: tuple[int, ...]) -> bool:
    """Whether each element of the result comes from the same element of each operand, or from a scalar."""
    return Trait.ELEMENTWISE in inst.op.traits and all(
        isinstance(operand, np.ndarray) and operand.shape in (dims, ()) for operand in operands
    )


def _origin(event: Event, leaf: int, mask: Array, was_made: bool) -> Origin:
    element = tuple(map(int, np.unravel_index(np.argmax(mask), mask.shape)))
    return Origin(event, leaf, element, int(np.count_nonzero(mask)), was_made)
