"""Choosing the loop of a nest whose steps become the lanes of a vector, and how many lanes."""

import math
from typing import NamedTuple

from hlotool.interp.codegen import functions, numbers
from hlotool.interp.codegen.expressions import Expr, walk
from hlotool.interp.codegen.nests import Nest
from hlotool.interp.cpu.target import Target

TINY = 4  # up to this many steps, scalars that can stay in registers beat a vector in memory
_FREE = frozenset(["variable", "constant", "argument", "load", "copy", "bitcast-convert", "real", "imag", "complex"])
_INSTRUCTIONS = {"divide": 6, "sqrt": 8, "rsqrt": 12, "maximum": 4, "minimum": 4, "quotient": 5, "modulo": 6}
_LONG_CHAINS = ("tanh",)  # each step needs the one before, down to a division; only more lanes fill the time
_WORTH_UNROLLING = 2048  # steps; below, the time to compile matters more
# In instructions. The longer a loop's body, the fewer copies of it are worth their compile time.
_SHORT_BODY, _MIDDLING_BODY, _LONG_BODY = 80, 500, 1500
_WORTH_MORE_UNROLLING = 1 << 18


class Vectors(NamedTuple):
    along: Expr | None
    lanes: int  # more than a register holds, where several registers at once hide the latency of an instruction
    cost: float  # in instructions, for one step


def _instructions(expr: Expr) -> int:
    if expr.op in _FREE:
        return 0
    if expr.op in functions.OPCODES:
        return 100 if expr.type.is_complex else 25
    rounding = 4 * (numbers.is_narrow_float(expr.type) and expr.op != "select")
    return _INSTRUCTIONS.get(expr.op, 1) + rounding


def _shares_a_cache_set(stride: int | None) -> bool:
    """Whether the lanes of a vector push each other's lines out of the first-level cache."""
    return stride is not None and stride != 0 and stride % 256 == 0


def _access(stride: int | None, lanes: int, is_store: bool) -> float:
    if stride == 1 or stride == 0:
        return 1.0 if stride else 0.3
    if is_store:
        return (5 if _shares_a_cache_set(stride) else 2.5) * lanes
    return 1 + 2 * abs(stride) if stride is not None and abs(stride) <= 4 else 1.5 * lanes


class _StepCost:
    """The instructions that one step of a nest takes, roughly, with and without vectors."""

    def __init__(self, nest: Nest, varying: list[Expr]) -> None:
        self._nest, self._folded = nest, nest.count(nest.serial)
        self._combining = sum(map(_instructions, walk(nest.function)))
        self.arithmetic = sum(map(_instructions, varying)) + self._combining
        self.stores_each_step = not nest.inits or nest.is_running
        self._store_share = 1.0 if self.stores_each_step else 1 / self._folded

    @property
    def scalar(self) -> float:
        return 1 + self.arithmetic + len(self._nest.loads) + self._store_share * len(self._nest.stores)

    def memory(self, loop: Expr, lanes: int) -> float | None:
        """That of the loads and stores with the lanes along a loop, or None if they cannot be."""
        nest = self._nest
        strides = [] if loop in nest.serial else [store.offset.stride(loop) for store in nest.stores]
        if None in strides or 0 in strides or any(loop in guard.variables for guard in nest.guards):
            return None
        loads = sum(_access(load.data[1].stride(loop), lanes, False) for load in nest.loads)
        return loads + self._store_share * sum(_access(stride, lanes, True) for stride in strides)

    def vector(self, loop: Expr, lanes: int, memory: float) -> float:
        extent = self._nest.extents[loop]
        cost = (1 + self.arithmetic + memory) * math.ceil(extent / lanes) / extent
        if loop in self._nest.serial:  # the lanes are folded into one at the end
            cost += (2 + self._combining) * math.log2(lanes) / self._folded
        return cost


def choose_vectors(nest: Nest, target: Target) -> Vectors:
    """Pick the loop along which vectors are cheapest, if any is, and their length."""
    steps = nest.count([*nest.outer, *nest.serial, *nest.inner])
    varying = [expr for expr in nest.expressions if expr.variables or steps == 1]
    costs = _StepCost(nest, varying)
    best = Vectors(None, 1, costs.scalar)
    if steps <= TINY:
        return best
    register = target.vector_bytes // _widest_bytes(nest, varying)
    folding = nest.serial if nest.any_order and not costs.stores_each_step else ()
    for loop in reversed([*nest.outer, *folding, *nest.inner]):
        lanes = min(register, nest.extents[loop])
        memory = costs.memory(loop, lanes)
        if memory is not None and (cost := costs.vector(loop, lanes, memory)) < 0.95 * best.cost:
            registers = _registers(nest, costs.arithmetic + memory) if steps >= _WORTH_UNROLLING else 1
            if any(_shares_a_cache_set(load.data[1].stride(loop)) for load in nest.loads):
                registers = 1
            best = Vectors(loop, _unrolled_lanes(nest, loop, register, registers), cost)
    return best


def _widest_bytes(nest: Nest, varying: list[Expr]) -> int:
    held = [expr.type for expr in varying if expr.op not in ("index", "variable")]
    held += [store.target.type for store in nest.stores]
    return max(4 if numbers.is_narrow_float(type) else type.component.bytes for type in held)


def _unrolled_lanes(nest: Nest, loop: Expr, register: int, registers: int) -> int:
    """As many of the registers as the loop fills. Lanes that are folded together number a power of two."""
    extent, is_folded = nest.extents[loop], loop in nest.serial
    while registers > 1 and extent < register * registers * (2 if is_folded else 1):
        registers //= 2
    longest = 1 << (extent.bit_length() - 1) if is_folded else extent
    return min(register * registers, 64, longest)


def _registers(nest: Nest, instructions: float) -> int:
    if len(nest.inits) > 1:
        return 1  # more accumulators would not stay in registers
    waits = any(expr.variables and expr.op in _LONG_CHAINS for expr in nest.expressions)
    if waits and not nest.serial and instructions <= _SHORT_BODY and nest.count(nest.outer) >= _WORTH_MORE_UNROLLING:
        return 8
    return 4 if instructions <= _MIDDLING_BODY else 2 if instructions <= _LONG_BODY else 1
