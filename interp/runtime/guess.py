"""A guess at whether a compile pays for a single call."""

import math

from hlotool.ir.attrs import While
from hlotool.ir.graph import Computation, Inst, Instruction, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import has_own_side_effect, opcodes_with
from hlotool.passes.analysis.cost import CostModel
from hlotool.passes.analysis.reducers import Ordered, classify
from hlotool.passes.analysis.trips import TripCounts

# Seconds on a current core. Only their ratios matter, and only roughly.
_COMPILE = 0.3
_COMPILE_PER_INSTRUCTION = 0.3e-3
_COMPILE_OF_ROUTINES = 0.6  # most of it goes into importing Numba
_PER_INSTRUCTION = 3e-6
_PER_ELEMENT = 0.9e-9
_PER_FLOP = 2e-11
_SLOWER_IN_INTEGERS = 10  # of a product
_UNCACHED_BYTES = 32 << 20  # from here, each array is on fresh pages, and takes twice as long
_LARGE_SECONDS = 1e-4  # low, so that the clock catches an op that is far slower than guessed
_SHORT_FOLD = 256
_FIRST_LOOK = 0.1  # in compiles, as is the next
_PATIENCE_OF_DEVICES = 8
_USUAL_TRIPS = 10  # of a loop that cannot be counted. If it takes long after all, it is compiled while it runs
_FREE = frozenset(["parameter", "constant", "tuple", "get-tuple-element", "broadcast", "reshape", "transpose", "slice"])
_ROUTINES = frozenset(["cholesky", "convolution", "custom-call", "fft", "gather", "scatter", "triangular-solve"])
_PER_ROUTINE = 50e-6
_SLOWER = {
    **dict.fromkeys(opcodes_with(Trait.APPROXIMATE), 5),
    "erf": 90,
    "fma": 40,
    "power": 10,
    "reduce-window": 5,
    "scatter": 10,
    "select-and-scatter": 20,
    "sort": 40,
    "topk": 20,
}


def _needs_a_routine(inst: Inst) -> bool:
    """Whether it is a factorisation or a sparse product, most of which are compiled by Numba."""
    target = inst.attrs.custom_call_target if inst.opcode == "custom-call" else ""
    return inst.opcode in ("cholesky", "triangular-solve") or target.startswith(("lapack_", "cpu_csr"))


def _must_run_once(inst: Inst) -> bool:
    """A user's function may have effects that the module does not declare."""
    if inst.opcode != "custom-call":
        return has_own_side_effect(inst)
    from hlotool.passes.transform.library.own import own_function

    return has_own_side_effect(inst) or own_function(inst) is not None


class Guess:
    """How long a module takes on NumPy and to compile, from its shapes and the trips of its loops."""

    def __init__(self, module: Module, devices: int) -> None:
        self._trip_counts, self._costs = TripCounts(module), CostModel()
        # Devices that move up at different trips may differ in their last bits, and replicas should stay equal.
        meets = any(Trait.COLLECTIVE in inst.op.traits for inst in module.instructions())
        self._is_alone = devices == 1 and not meets
        self.may_start_again = self._is_alone and not any(map(_must_run_once, module.instructions()))
        self._of_callee: dict[Computation, float] = {}
        for computation in module.computations:
            self._of_callee[computation] = sum(map(self._instruction, computation.instructions))
        size = sum(len(computation.instructions) for computation in module.computations)
        self.compile_seconds = _COMPILE + size * _COMPILE_PER_INSTRUCTION
        if any(map(_needs_a_routine, module.instructions())):
            self.compile_seconds += _COMPILE_OF_ROUTINES
        self.patience = self.compile_seconds / 2  # before a compile starts beside a call
        self.numpy_seconds = devices * self._of_callee[module.entry]

    @property
    def is_worth_compiling(self) -> bool:
        return self.numpy_seconds > self.compile_seconds

    def is_large(self, inst: Inst) -> bool:
        """Whether an instruction takes so long that looking at the clock around it costs nothing."""
        return self._instruction(inst) >= _LARGE_SECONDS

    def has_outlasted(self, loop: Instruction[While], trips: int, seconds: float) -> bool:
        """Whether the rest of a loop is better compiled, now that its first trips have taken so long on NumPy."""
        if seconds < _FIRST_LOOK * self.compile_seconds:
            return False
        if not self._is_alone:
            return seconds > _PATIENCE_OF_DEVICES * self.compile_seconds
        expected = self._trip_counts.expected(loop)
        if expected is None or expected < trips:
            return seconds > self.compile_seconds / 2
        return seconds / trips * (expected - trips) > self.compile_seconds

    def _instruction(self, inst: Inst) -> float:
        opcode = inst.opcode
        if opcode in _FREE:
            return _PER_INSTRUCTION / 2
        if opcode == "conditional" and self.may_start_again:  # the clock tells if it takes a slower branch
            return min(self._of_callee[callee] for callee in inst.called)
        if Trait.RUNS_CALLEE in inst.op.traits:
            return self._repeats(inst) * sum(self._of_callee[callee] for callee in inst.called)
        leaves = [leaf for each in (inst, *inst.operands[:1]) for leaf in each.shape.leaves() if leaf.is_array]
        touched = max((leaf.size * (3 if leaf.element_type.bits < 32 else 1) for leaf in leaves), default=0)
        if opcode == "dynamic-slice":
            touched = inst.shape.size
        elif opcode == "scatter":
            touched = max(touched, inst.operands[-1].shape.size)
        seconds = _PER_ROUTINE if opcode in _ROUTINES else _PER_INSTRUCTION
        is_uncached = inst.shape.is_array and inst.shape.byte_size >= _UNCACHED_BYTES
        seconds += touched * _PER_ELEMENT * _SLOWER.get(opcode, 1) * (2 if is_uncached else 1)
        if opcode in ("dot", "convolution"):
            seconds += (
                self._costs.flops(inst) * _PER_FLOP * (1 if inst.shape.element_type.is_float else _SLOWER_IN_INTEGERS)
            )
        elif opcode in ("reduce", "reduce-window", "scatter"):
            seconds += self._fold(inst)
        return seconds

    def _trips(self, loop: Instruction[While]) -> int | None:
        trips = self._trip_counts.expected(loop)
        if trips is None and (induction := self._trip_counts.induction(loop)):
            trips = induction._replace(start=induction.start or 0).trips or None  # most counters start near 0
        return trips

    def _repeats(self, inst: Inst) -> float:
        if inst.opcode == "scan":
            return max(max(leaf.dims, default=1) for leaf in inst.shape.leaves())
        if inst.opcode != "while":
            return 1
        if (trips := self._trips(inst)) is not None:
            return max(trips, 1)
        return _USUAL_TRIPS if self._is_alone else math.inf

    def _applications(self, inst: Inst) -> float:
        """How often at least NumPy applies an ordered reducer, each time to whole arrays."""
        dims = inst.operands[0].shape.dims
        if inst.opcode == "reduce":
            return math.prod(dims[axis] for axis in inst.attrs.dimensions)
        if inst.opcode == "reduce-window":
            return math.prod(dim.size for dim in inst.attrs.window)
        return inst.operands[-1].shape.size / max(math.prod(dims), 1)

    def _fold(self, inst: Inst) -> float:
        count, reducer = self._applications(inst), inst.attrs.to_apply
        is_slow = count > _SHORT_FOLD and isinstance(classify(reducer), Ordered)
        return count * self._of_callee[reducer] if is_slow else 0.0


def is_worth_compiling(module: Module, devices: int) -> bool:
    """Whether a single call is quicker with a compile than on NumPy."""
    return Guess(module, devices).is_worth_compiling
