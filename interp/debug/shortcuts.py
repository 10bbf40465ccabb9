"""Passing over the trips of a loop that a watcher need not see, on the compiled engine.

A loop is watched until that has taken about as long as its compile. From then on, ever longer strides of trips run
compiled. A `Pace` looks at the state on both sides of a stride, and one that it refuses is halved.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hlotool.interp.base.engine import Device
from hlotool.interp.base.host import Host
from hlotool.interp.base.values import Value, one_array, parts_of
from hlotool.interp.runtime.program import Program
from hlotool.ir.cursor import Cursor, scalar_computation
from hlotool.ir.effects import Effects
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Computation, Inst, Module, Names, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.ops import DEVICE_IDS
from hlotool.ir.shape import Shape, tuple_shape
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.calls import walk_inlined
from hlotool.passes.placing.placement import place

# Work is counted in watched instructions, so that every run of a job passes over the same trips.
LEAST_WORK = 20_000
_WORK_FOR_EACH_COMPILED, _BYTES_AS_ONE_INSTRUCTION = 30, 20_000
_MOST_STRIDE = 1 << 30
_COUNT, _FLAG = Shape(ElementType.S64), Shape(ElementType.PRED)


class Pace:
    """Which trips may go unseen. This one lets all but those whose number is small or a power of two."""

    alarm: str | None = None  # "nan" or "inf": any instruction gives one. With "new " before it: one makes it
    has_skipped = False  # whether any trip has gone unseen

    def most(self, loop: Inst, iteration: int) -> int:
        """How many trips may be passed over from this one on."""
        return 0 if iteration & (iteration - 1) == 0 else (1 << iteration.bit_length()) - iteration

    def accepts(self, before: Value, after: Value, is_last: bool, is_alarmed: bool | None) -> bool:
        """Whether a stride may go unseen. `is_last` says that it ends the loop. Nested loops can raise no alarm."""
        return not self.alarm or is_alarmed is False


class Unbounded(Pace):
    """Lets any trip go unseen."""

    def most(self, loop: Inst, iteration: int) -> int:
        return _MOST_STRIDE


@dataclass
class _Loop:
    size: int  # in instructions
    work: int = 0  # that watching it has taken
    program: Program | None = None


class Shortcuts:
    """For one run. `unseen` holds the computations of which some visits were passed over."""

    def __init__(self, module: Module, pace: Pace) -> None:
        self._module, self._pace = module, pace
        self._loops: dict[Inst, _Loop | None] = {}
        self._work = 0
        self._work_at_last_trip: Counter[Inst] = Counter()
        self.unseen: set[Computation] = set()

    def count(self, value: Value) -> None:
        """To be told of every value that is watched."""
        self._work += 1 + (value.nbytes // _BYTES_AS_ONE_INSTRUCTION if isinstance(value, np.ndarray) else 0)

    def __call__(self, loop: Inst, state: Value, iteration: int, device: Device) -> tuple[Value, int]:
        """From the state before one trip to that before the next one that is to be watched."""
        stride, program = 1, self._program(loop, iteration)
        while program and (stride := min(stride, self._pace.most(loop, iteration))):
            host = Host(deadline=device.host.deadline)
            after, *facts = parts_of(program.run_one([state, np.int64(stride)], host))
            trips, is_alarmed, goes_on = (int(one_array(each)) for each in facts)
            if not trips:
                break
            if not self._pace.accepts(state, after, not goes_on, bool(is_alarmed) if _is_flat(loop) else None):
                stride = trips // 2
                continue
            self._pace.has_skipped = True
            self.unseen.update(callees_first(loop.called) if loop.attrs.body not in self.unseen else ())
            state, iteration, stride = after, iteration + trips, 2 * stride
        return state, iteration

    def _program(self, loop: Inst, iteration: int) -> Program | None:
        if loop not in self._loops:
            inside = [inst for each in callees_first(loop.called) for inst in each.instructions]
            self._loops[loop] = _Loop(len(inside)) if self._can_run_alone(loop, inside) else None
        if (known := self._loops[loop]) is None:
            return None
        known.work += self._work - self._work_at_last_trip[loop] if iteration > 1 else 0
        self._work_at_last_trip[loop] = self._work
        if not known.program and known.work > max(LEAST_WORK, _WORK_FOR_EACH_COMPILED * known.size):
            try:
                known.program = Program(
                    place(_strided(self._module, loop, self._pace.alarm if _is_flat(loop) else None), 1, 1), "numba"
                )
            except UnsupportedError:  # no compiled engine here, so every trip is watched
                self._loops[loop] = None
        return known.program

    def _can_run_alone(self, loop: Inst, inside: list[Inst]) -> bool:
        if self._pace.alarm in ("nan", "inf") and not _is_flat(loop):
            return False
        is_bound = any(inst.opcode in (*DEVICE_IDS, "rng") or inst.is_dynamic for inst in inside)
        return not is_bound and not Effects().is_observable(loop)


@lru_cache(maxsize=256)
def _is_flat(loop: Inst) -> bool:
    nesting = ("while", "conditional", "scan", "async-start")
    return not any(inst.opcode in nesting for each in callees_first(loop.called) for inst in each.instructions)


def _strided(module: Module, loop: Inst, alarm: str | None) -> Module:
    """From a state and a limit to the state after at most so many trips, their number, the alarm, and the next test."""
    fresh, carried = Names.of(module).fresh, tuple_shape([loop.shape, _COUNT, _FLAG, _COUNT])
    test, body, entry = (Cursor(Computation(fresh(name)), fresh) for name in ("more", "trip", "stride"))

    def goes_on(cursor: Cursor, state: Inst) -> Inst:
        return cursor.emit("call", [state], {"to_apply": loop.attrs.condition})

    whole = test.parameter(0, carried)
    state, trips, _, limit = (test.element(whole, at) for at in range(4))
    test.computation.root = test.add(
        "and", [goes_on(test, state), test.emit("compare", [trips, limit], {"direction": "LT"})]
    )

    whole = body.parameter(0, carried)
    state, trips, flag, limit = (body.element(whole, at) for at in range(4))
    made: list[Inst] = []

    def copy(inst: Inst, operands: list[Inst]) -> Inst:
        made.append(body.add(inst.op, operands, inst.attrs, inst.shape))
        made[-1].common = inst.common.replace(sharding=None)
        return made[-1]

    if alarm:
        walk_inlined(loop.attrs.condition, [state], copy)
    state = walk_inlined(loop.attrs.body, [state], copy)
    for inst in made:
        if alarm and not inst.op.traits & (Trait.MOVES | Trait.TUPLING) and inst.opcode != "constant":
            flag = _or_alarmed(body, flag, inst, alarm)
    body.computation.root = body.add("tuple", [state, body.add("add", [trips, body.constant(1, _COUNT)]), flag, limit])

    state, limit = entry.parameter(0, loop.shape), entry.parameter(1, _COUNT)
    start = entry.add("tuple", [state, entry.constant(0, _COUNT), entry.constant(False, _FLAG), limit])
    whole = entry.emit("while", [start], {"condition": test.computation, "body": body.computation})
    state, trips, flag = (entry.element(whole, at) for at in range(3))
    entry.computation.root = entry.add("tuple", [state, trips, flag, goes_on(entry, state)])
    return Module("stride", callees_first([entry.computation]), entry.computation).clone()


def _or_alarmed(cursor: Cursor, flag: Inst, inst: Inst, alarm: str) -> Inst:
    def marks(values: Sequence[Inst]) -> list[Inst]:
        floats = [
            leaf
            for each in values
            for leaf in cursor.leaves(each)
            if leaf.shape.element_type.kind in ("float", "complex")
        ]
        probes = [cursor.add("subtract", [each, each]) if alarm.endswith("inf") else each for each in floats]  # a NaN
        return [cursor.emit("compare", [each, each], {"direction": "NE"}) for each in probes]

    def any_of(mask: Inst) -> Inst:
        either = scalar_computation("any", "or", [_FLAG, _FLAG], fresh=cursor.fresh)
        return cursor.emit(
            "reduce", [mask, cursor.constant(False, _FLAG)], {"dimensions": range(mask.shape.rank), "to_apply": either}
        )

    for mask in marks([inst]):
        inherited = marks(inst.operands) if alarm.startswith("new") else []
        if Trait.ELEMENTWISE not in inst.op.traits or any(each.shape.dims != mask.shape.dims for each in inherited):
            mask, inherited = any_of(mask), list(map(any_of, inherited))
        for each in inherited:
            mask = cursor.add("and", [mask, cursor.add("not", [each])])
        flag = cursor.add("or", [flag, any_of(mask)])
    return flag
