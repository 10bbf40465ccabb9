"""A log of a run wherever a NaN is in sight, from which one can be traced back.

An array is *marked* where it holds a NaN. An integer or a predicate is marked where it was computed from one, since
JAX's guards test for a NaN and then put in a constant one of their own. The same goes for infinities, without guards.
"""

import math
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from hlotool.interp.base.engine import Device, result_of
from hlotool.interp.base.host import Host
from hlotool.interp.base.values import Array, Value, flatten, one_array
from hlotool.interp.debug.capture import grid_of
from hlotool.interp.debug.nans import is_by_element, masks
from hlotool.interp.debug.shadow import is_inexact
from hlotool.interp.debug.shortcuts import Unbounded
from hlotool.interp.debug.watch import PLUMBING, ByArray, Event, Room, Stop
from hlotool.interp.reference.evaluator import Evaluator
from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.passes.analysis.names import output_names
from hlotool.passes.placing.placement import Placement, Region
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.regions import SHARD_MAP

# They cut their operands up for their computation, and join its results.
BORDERS = ("scan", SHARD_MAP.name)
# They work on a batch of matrices. A number in place of a NaN may make them fail, or act a second time.
OPAQUE = ("cholesky", "custom-call", "rng", "triangular-solve")
# The last result of these says that they failed, upon which JAX puts NaNs in place of the others.
_REPORTS_FAILURE = re.compile(r"(lapack_[sdcz]|solver_)(potrf|syevd|heevd|gesdd|gesvd[jp]?|geev|gees|gtsv)")
_ROUTINE = 3  # times that an instruction makes a NaN, after which it is expected to go on


@dataclass(eq=False)
class Kept:
    """An array in the log. Once the log is full, only the marks of a float array are kept, a bit for each element."""

    dims: tuple[int, ...]
    dtype: "np.dtype[Any]"
    array: Array | None
    bits: Array | bool = False  # True or False for all elements alike
    kind: str = "nan"
    maker: tuple[int, int] | None = None  # of a marked one: its time in the log, and its leaf
    is_from_constant: bool = False  # whether some of its marks may be those of a constant

    @property
    def marks(self) -> Array:
        if isinstance(self.bits, bool):
            return np.full(self.dims, self.bits)
        return np.unpackbits(self.bits, count=math.prod(self.dims)).view(bool).reshape(self.dims)

    @property
    def holds_floats(self) -> bool:
        return is_inexact(np.empty(0, self.dtype))

    def is_marked(self, element: tuple[int, ...]) -> bool:
        if isinstance(self.bits, bool):
            return self.bits
        position = int(np.ravel_multi_index(element, self.dims))
        return bool(self.bits[position // 8] >> (7 - position % 8) & 1)

    def values(self) -> Array:
        """Its own or, in their place, ones and the marked value."""
        return np.where(self.marks, float(self.kind), 1).astype(self.dtype) if self.array is None else self.array


class Record(NamedTuple):
    """An event with the leaves of its operands and of its value. If it `is_whole`, the event still has them too."""

    event: Event
    operands: list[Kept | None]
    results: list[Kept | None]
    is_whole: bool


class Log(Unbounded):
    """A watcher, and the pace that goes with it. It sees the trips whose numbers are `spared`."""

    def __init__(self, kind: str, placement: Placement, spared: Sequence[int] = ()) -> None:
        self.kind, self.entry = kind, placement.module.entry
        self._placement, self._spared = placement, spared
        self._until: int | None = None
        self._times_made: Counter[Inst] = Counter()
        self.alarm, self.has_guessed = f"new {kind}", False
        self.region_entries = {each.placement.module.entry for each in placement.regions}
        self.records: list[Record] = []
        self.outputs: dict[tuple[int, int], list[tuple[str, Kept | None]]] = {}  # by device, with their names
        self._outfed: dict[tuple[int, int], list[Kept | None]] = {}
        self._marked: ByArray[Kept] = ByArray()
        self._room = Room()

    def __call__(self, event: Event) -> None:
        inst, device = event.inst, (event.replica, event.partition)
        leaves, operands = flatten(event.value), flatten(tuple(event.operands))
        if marks := self._new_marks(event, leaves, operands):
            self.add(event, marks, self.kind)
        elif self._is_handing_over(event) and any(map(self._marked.get, (*operands, *leaves))):
            self.add(event, {}, self.kind)
        if inst.opcode == "outfeed":
            self._outfed.setdefault(device, []).extend(map(self._marked.get, flatten(event.operands[0])))
        if inst is self.entry.root:
            names = dict(enumerate(output_names(self._placement.module)))
            labels = (f"output {at}" + (f" ({names[at]})" if names.get(at) else "") for at in range(len(leaves)))
            self.outputs[device] = list(zip(labels, map(self._marked.get, leaves), strict=True))

    def grid_of(self, inst: Inst) -> Grid:
        return grid_of(self._placement, inst)

    def region_of(self, border: Inst) -> Region:
        region: Region = self._placement.regions[border.attrs.region]
        return region

    def again(self, until: int) -> "Log":
        """A log for the same run, which stops at that record and keeps it whole."""
        log = Log(self.kind, self._placement, self._spared)
        log._until = until
        return log

    def most(self, loop: Inst, iteration: int) -> int:
        return min(
            (each - iteration for each in self._spared if each >= iteration), default=super().most(loop, iteration)
        )

    def ends(self) -> list[tuple[str, Kept]]:
        """The float outputs and outfeeds that are marked, device by device, with their names."""
        named = []
        for device in sorted({*self.outputs, *self._outfed}):
            named += self.outputs.get(device, [])
            named += [(f"outfeed {at}", each) for at, each in enumerate(self._outfed.get(device, []))]
        return [(name, each) for name, each in named if each and each.holds_floats]

    def add(self, event: Event, marks: dict[int, Array], kind: str) -> Record:
        """Log an event that gives these leaves new marks."""
        time, is_whole = len(self.records), self._room.take((event.value, *event.operands))
        is_whole = is_whole or time == self._until
        operands = [self._kept(each, is_whole) for each in flatten(tuple(event.operands))]
        results = [self._kept(each, is_whole) for each in flatten(event.value)]
        is_guard = event.inst.opcode in ("select", "conditional") and bool(operands[0] and operands[0].maker)
        is_from_constant = event.inst.opcode == "constant" or any(each and each.is_from_constant for each in operands)
        if Trait.MOVES not in event.inst.op.traits and event.operands and _is_made_here(marks, operands):
            self._times_made[event.inst] += 1
        for leaf, mask in marks.items():
            array, earlier = flatten(event.value)[leaf], results[leaf]
            bits = True if mask.all() else np.packbits(mask.reshape(-1))
            kept = array if is_whole or not is_inexact(array) else None
            is_constant = is_from_constant and not is_guard
            marked = results[leaf] = Kept(array.shape, array.dtype, kept, bits, kind, (time, leaf), is_constant)
            self._marked.put(array, marked)
            if event.inst.opcode == "conditional":  # what its branch gave stands after its operands
                operands.append(earlier)
        self.records.append(
            Record(event if is_whole else event._replace(operands=(), value=None), operands, results, is_whole)
        )
        if time == self._until:
            raise Stop
        return self.records[-1]

    def _kept(self, array: Array | None, is_whole: bool) -> Kept | None:
        if array is None:
            return None
        return self._marked.get(array) or Kept(
            array.shape, array.dtype, array if is_whole or not is_inexact(array) else None
        )

    def _new_marks(self, event: Event, leaves: Sequence[Array], operands: Sequence[Array]) -> dict[int, Array]:
        inst = event.inst
        if inst.opcode == "conditional" and self._marked.get(operands[0]):  # a guard, if it gives a constant's NaN
            found = (self._marked.get(each) for each in leaves)
            return {leaf: each.marks for leaf, each in enumerate(found) if each and each.is_from_constant}
        if inst.opcode in PLUMBING and inst.opcode not in BORDERS and not self._is_given(event):
            return {}
        marks = dict(masks(event.value, self.kind))
        if self.kind == "nan" and len(marks) < len(leaves):
            sources = [self._marked.get(each) for each in operands]
            given = [each.marks if each else None for each in sources]
            for leaf, array in enumerate(leaves):
                if any(sources) and array is not None and leaf not in marks:
                    marks[leaf] = spread(event, list(operands), given, leaf, array.shape)
            if reports_failure(inst):
                marks[len(leaves) - 1] = marks.get(len(leaves) - 1, False) | (leaves[-1] != 0)
        return {
            leaf: np.asarray(mask) for leaf, mask in marks.items() if mask.any() and not self._marked.get(leaves[leaf])
        }

    def _is_given(self, event: Event) -> bool:
        inst = event.inst
        return inst.opcode == "parameter" and (inst.parent is self.entry or self._is_inside_border(event))

    def _is_handing_over(self, event: Event) -> bool:
        inst = event.inst
        return (
            meets_others(inst) or inst.opcode in BORDERS or (inst is inst.parent.root and self._is_inside_border(event))
        )

    def _is_inside_border(self, event: Event) -> bool:
        computation = event.inst.parent
        is_scanned = any(each.opcode == "scan" and computation in each.called for each in event.callers[:1])
        return is_scanned or computation in self.region_entries

    def accepts(self, before: Value, after: Value, is_last: bool, is_alarmed: bool | None) -> bool:
        """Trips may go unseen if they leave the same elements marked, which then count as handed on.

        New marks may have replaced the old ones, so that is not so after an alarm, nor if they may be a constant's.
        It is a guess where there can be no alarm, or where one of several makers raises it on every trip. The last
        trip is never unseen.
        """
        sources, now = [self._marked.get(each) for each in flatten(before)], dict(masks(after, self.kind))
        is_routine = max(self._times_made.values(), default=0) >= _ROUTINE
        if (is_last or (is_alarmed and not is_routine)) and any(sources):
            return False
        for leaf, mask in now.items():
            source = sources[leaf]
            if mask.any() if source is None else source.is_from_constant or not np.array_equal(source.marks, mask):
                return False
        for source, array in zip(sources, flatten(after), strict=True):
            if source:
                self._marked.put(array, source)
                self.has_guessed |= is_alarmed is None or (is_alarmed and len(self._times_made) > 1)
        return True


def _is_made_here(marks: dict[int, Array], operands: Sequence[Kept | None]) -> bool:
    return bool(marks) and not any(each and each.maker for each in operands)


def meets_others(inst: Inst) -> bool:
    return bool(inst.op.traits & (Trait.COLLECTIVE | Trait.TRANSFER))


def reports_failure(inst: Inst) -> bool:
    return inst.opcode == "custom-call" and bool(_REPORTS_FAILURE.search(inst.attrs.custom_call_target))


def evaluate(event: Event, operands: Sequence[Value], evaluator: Evaluator | None = None) -> Value:
    """The event's instruction on other operands."""
    device = Device(event.replica, event.partition, Host())
    return result_of((evaluator or Evaluator()).evaluate_instruction(event.inst, operands, device))


def spread(event: Event, operands: list[Array], marks: list[Array | None], leaf: int, dims: tuple[int, ...]) -> Array:
    """The elements of one result that may depend on the marked elements of the operands."""
    inst, given = event.inst, [each for each in marks if each is not None]
    if is_by_element(inst, operands, dims):
        return np.asarray(np.logical_or.reduce([np.broadcast_to(each, dims) for each in given]))
    if Trait.MOVES in inst.op.traits and inst.shape.element_type is inst.operands[0].shape.element_type:
        moved = (
            len(operands)
            if inst.opcode in ("concatenate", "pad")
            else 2
            if inst.opcode == "dynamic-update-slice"
            else 1
        )
        flags = [
            np.zeros_like(each) if mask is None else mask.astype(each.dtype)
            for each, mask in zip(operands, marks, strict=True)
        ]
        return np.asarray(one_array(evaluate(event, [*flags[:moved], *operands[moved:]])) != 0)
    if inst.opcode == "reduce":
        given = [np.asarray(each.any(axis=tuple(inst.attrs.dimensions))) if each.ndim else each for each in given]
    else:
        batch = max(max(each.ndim for each in operands if each is not None) - 2, 0) if inst.opcode in OPAQUE else 0
        given = [_by_member(each, dims, batch) for each in given]
    return np.asarray(np.logical_or.reduce([np.broadcast_to(each, dims) for each in given]))


def _by_member(marks: Array, dims: tuple[int, ...], batch: int) -> Array:
    """Whether each member of a batch has a mark, laid out to broadcast against a result."""
    batch = batch if marks.shape[:batch] == dims[:batch] and len(dims) >= batch else 0
    return np.reshape(marks.any(axis=tuple(range(batch, marks.ndim))), dims[:batch] + (1,) * (len(dims) - batch))
