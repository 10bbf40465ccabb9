"""Choosing the loops of a nest whose steps become the lanes of a vector, and how many lanes."""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

from hlotool.interp.codegen import functions, numbers
from hlotool.interp.codegen.expressions import Affine, Expr, walk
from hlotool.interp.codegen.lanes import Lanes, are_neighbours, runs_to_load, runs_to_store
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
_MOST_REGISTERS_ACROSS = 5  # that a vector across a short loop takes
_WIDE_SPAN = 4  # elements for each lane, beyond which more than a register of lanes takes LLVM long to pick
_SCALAR_SHARE = 0.7  # of a vector instruction's cost: processors have more scalar units


class Vectors(NamedTuple):
    lanes: Lanes  # more than a register holds, where several registers at once hide the latency of an instruction
    cost: float  # in instructions, for one step


def _instructions(expr: Expr) -> int:
    if expr.op in _FREE:
        return 0
    if expr.op in functions.OPCODES:
        return 100 if expr.type.is_complex else 25
    rounding = 4 * (numbers.is_narrow_float(expr.type) and expr.op not in ("select", "piece"))
    return _INSTRUCTIONS.get(expr.op, 1) + rounding


def _shares_a_cache_set(stride: int | None) -> bool:
    """Whether the lanes of a vector push each other's lines out of the first-level cache."""
    return stride is not None and stride != 0 and stride % 256 == 0


def _load_cost(offset: Affine, lanes: Lanes, register: int) -> float:
    offsets, registers = lanes.offsets(offset), math.ceil(lanes.total / register)
    if offsets is None:
        return 2 * registers if lanes.masked(offset) else 1.5 * lanes.total
    if not any(offsets):
        return 0.3
    if are_neighbours(offsets):
        return registers
    if (runs := runs_to_load(offsets)) is None:
        return 1.5 * lanes.total
    return registers + sum(2 * len(run) / min(register, lanes.total) for run in runs) + 2 * (len(runs) - 1)


def _store_cost(offset: Affine, lanes: Lanes, register: int) -> float:
    """Infinite if the lanes are not known to be apart."""
    offsets = lanes.offsets(offset)
    if offsets is None or len(set(offsets)) < len(offsets):
        return math.inf
    if are_neighbours(offsets):
        return math.ceil(lanes.total / register)
    each = 5 if lanes.along and _shares_a_cache_set(offset.factor(lanes.along)) else 2.5
    return sum(each * math.ceil(len(run) / register) for run in runs_to_store(offsets))


class _StepCost:
    """The instructions that one step of a nest takes, roughly, with and without vectors."""

    def __init__(self, nest: Nest, varying: list[Expr], register: int) -> None:
        self._nest, self._folded, self._register = nest, nest.count(nest.serial), register
        self._combining = sum(map(_instructions, walk(nest.function)))
        self.arithmetic = sum(map(_instructions, varying)) + self._combining
        self.stores_each_step = not nest.inits or nest.is_running
        self._store_share = 1.0 if self.stores_each_step else 1 / self._folded

    @property
    def scalar(self) -> float:
        return _SCALAR_SHARE * (
            1 + self.arithmetic + len(self._nest.loads) + self._store_share * len(self._nest.stores)
        )

    def memory(self, lanes: Lanes) -> float:
        """That of the loads and stores of one vector. It is infinite if there can be no such vectors."""
        nest, register = self._nest, self._register
        if any(lanes.loops & guard.variables for guard in nest.guards):
            return math.inf
        kept = lanes._replace(steps=1) if lanes.along in nest.serial else lanes
        kept = kept._replace(width=1) if lanes.across in nest.serial else kept
        stores = sum(_store_cost(store.offset, kept, register) for store in nest.stores) if kept.total > 1 else 0
        share = self._store_share * (lanes.width if lanes.across in nest.serial else 1)
        return sum(_load_cost(load.data[1], lanes, register) for load in nest.loads) + share * stores

    def _carried(self, lanes: Lanes) -> int:
        """How many vectors outlive a step of a reduction: accumulators, and short rows that are the same in each.

        If their lanes number no power of two, LLVM keeps them as scalars, and joins them again in every step.
        """
        nest = self._nest
        assert lanes.along and lanes.across
        rows = (load.data[1] for load in nest.loads if load.data[1].stride(lanes.across) != 0)
        accumulators = len(nest.inits) if lanes.across not in nest.serial else 0
        return accumulators + sum(row.stride(lanes.along) == 0 for row in rows)

    def vector(self, lanes: Lanes) -> float:
        assert lanes.along
        nest, registers = self._nest, math.ceil(lanes.total / self._register)
        extent, each = nest.extents[lanes.along], (1 + self.arithmetic) * registers + self.memory(lanes)
        if lanes.across in nest.serial:  # the lanes of each row are picked apart
            each += registers * (2 if lanes.width.bit_count() == 1 else lanes.width)
        if nest.inits and lanes.across and registers > 1 and lanes.total.bit_count() > 1:
            each += lanes.total * self._carried(lanes)
        cost = each * math.ceil(extent / lanes.steps) / extent / lanes.width
        if lanes.along in nest.serial:  # the lanes are folded into one at the end
            cost += (2 + self._combining) * math.log2(lanes.steps) / self._folded / lanes.width
        return cost


def _across_short_loops(nest: Nest, loops: list[Expr], register: int) -> Iterator[Lanes]:
    """The vectors that hold all of a short last loop, and some steps of one of the others."""
    short = [*nest.outer[-1:], *nest.inner[-1:]]
    if nest.inits and not nest.is_running and len(nest.serial) == 1:
        short += nest.serial
    for across in short:
        width = nest.extents[across]
        if width > register or (width == register and across not in nest.serial):
            continue
        for along in loops:
            is_folded = along in nest.serial
            if along is across or (is_folded and not folds_in_halves(nest)):
                continue
            steps = 1 << (_MOST_REGISTERS_ACROSS * register // width).bit_length() - 1
            yield Lanes(along, min(steps, _longest(nest, along)), across, width)


def folds_in_halves(nest: Nest) -> bool:
    """Whether lanes may be folded in any pairs. LLVM 22 loses some of them where it so sums widened bytes."""
    return nest.any_order and nest.identity is not None and not nest.function[0].type.is_integer


def choose_vectors(nest: Nest, target: Target) -> Vectors:
    """Pick the loops along which vectors are cheapest, if any are, and their length."""
    steps = nest.count([*nest.outer, *nest.serial, *nest.inner])
    varying = [expr for expr in nest.expressions if expr.variables or steps == 1]
    register = target.vector_bytes // _widest_bytes(nest, varying)
    costs = _StepCost(nest, varying, register)
    best = Vectors(Lanes(), costs.scalar)
    if steps <= TINY:
        return best
    folding = nest.serial if nest.any_order and not costs.stores_each_step else ()
    loops = [*nest.outer, *folding, *nest.inner][::-1]
    most_lanes = _most_lanes(varying, target)
    candidates = [Lanes(loop, min(register, nest.extents[loop])) for loop in loops]
    if steps >= _WORTH_UNROLLING and costs.arithmetic <= _MIDDLING_BODY:
        candidates += [lanes for lanes in _across_short_loops(nest, loops, register) if lanes.total <= most_lanes]
    for lanes in candidates:
        if (cost := costs.vector(lanes)) < 0.95 * best.cost:
            best = Vectors(lanes, cost)
    along = best.lanes.along
    if not along or best.lanes.across:
        return best
    registers = _registers(nest, costs.arithmetic + costs.memory(best.lanes)) if steps >= _WORTH_UNROLLING else 1
    strides = [load.data[1].stride(along) for load in nest.loads]
    if any(_shares_a_cache_set(stride) or _WIDE_SPAN < abs(stride or 0) <= 2 * _WIDE_SPAN for stride in strides):
        registers = 1
    return best._replace(lanes=Lanes(along, min(_unrolled_lanes(nest, along, register, registers), most_lanes)))


def _most_lanes(varying: list[Expr], target: Target) -> int:
    """LLVM 22 pads a vector to a power of two. With AVX-512, it may never finish if a register of i64 is all padding.

    That takes more than two registers. A loop's last step may have any length, so no step may be that long.
    """
    types = (expr.type for expr in varying if expr.op not in ("index", "variable"))
    has_longs = any(type.is_integer and type.bits == 64 for type in types)
    return 2 * target.vector_bytes // 8 if has_longs and target.has("avx512f") else sys.maxsize


def _widest_bytes(nest: Nest, varying: list[Expr]) -> int:
    held = [expr.type for expr in varying if expr.op not in ("index", "variable")]
    held += [store.target.type for store in nest.stores]
    return max(4 if numbers.is_narrow_float(type) else type.component.bytes for type in held)


def _longest(nest: Nest, loop: Expr) -> int:
    """The most steps of a loop in one vector. Those that are folded together number a power of two."""
    extent = nest.extents[loop]
    return 1 << (extent.bit_length() - 1) if loop in nest.serial else extent


def _unrolled_lanes(nest: Nest, loop: Expr, register: int, registers: int) -> int:
    """As many of the registers as the loop fills."""
    while registers > 1 and nest.extents[loop] < register * registers * (2 if loop in nest.serial else 1):
        registers //= 2
    return min(register * registers, 64, _longest(nest, loop))


def _registers(nest: Nest, instructions: float) -> int:
    if len(nest.inits) > 1:
        return 1  # more accumulators would not stay in registers
    waits = any(expr.variables and expr.op in _LONG_CHAINS for expr in nest.expressions)
    if waits and not nest.serial and instructions <= _SHORT_BODY and nest.count(nest.outer) >= _WORTH_MORE_UNROLLING:
        return 8
    return 4 if instructions <= _MIDDLING_BODY else 2 if instructions <= _LONG_BODY else 1
