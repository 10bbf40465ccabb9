"""Which instructions do more than give a result, by themselves or through what they call."""

from collections.abc import Callable

from hlotool.ir.graph import Computation, Inst
from hlotool.ir.op import Trait
from hlotool.ir.ops import has_own_side_effect


class Transitive:
    """Extends a test of one instruction to all that it calls. Each computation is searched only once."""

    def __init__(self, test: Callable[[Inst], bool]) -> None:
        self._test = test
        self._known: dict[Computation, bool] = {}

    def __call__(self, inst: Inst) -> bool:
        return self._test(inst) or (bool(inst.op.call_fields) and any(map(self._holds_inside, inst.called)))

    def _holds_inside(self, computation: Computation) -> bool:
        pending = [computation]
        while pending:
            current = pending.pop()
            if current in self._known:
                continue
            instructions = current.instructions
            callees = {callee for inst in instructions if inst.op.call_fields for callee in inst.called}
            if missing := [callee for callee in callees if callee not in self._known]:
                pending += (current, *missing)
            else:
                self._known[current] = any(self._known[each] for each in callees) or any(map(self._test, instructions))
        return self._known[computation]


class Effects:
    """Three tests of an instruction, each of which holds for more than the one before.

    `has_side_effect` is XLA's: it may never be removed, merged or fused. `is_observable` says that an engine must run
    it even if its result is unused, which also holds for every collective, since the other devices would miss it.
    `must_stay` says that a pass may not remove it as dead code: it is also so for a half of an asynchronous pair, and
    for an instruction that orders others.
    """

    def __init__(self) -> None:
        self.has_side_effect = Transitive(has_own_side_effect)
        self.is_observable = Transitive(lambda inst: Trait.COLLECTIVE in inst.op.traits or has_own_side_effect(inst))

    def must_stay(self, inst: Inst) -> bool:
        is_ordered = bool(inst.control_predecessors or inst.control_successors)
        return is_ordered or Trait.ASYNC in inst.op.traits or self.is_observable(inst)
