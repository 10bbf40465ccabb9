"""Following one NaN of a result back through the log, element by element, to where it was made."""

import operator
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from hlotool.interp.base.values import Array, Value, flatten, parts_of, unflatten
from hlotool.interp.debug.nan_log import BORDERS, OPAQUE, Kept, Log, Record, evaluate, meets_others, spread
from hlotool.interp.debug.nans import SPREADING, Origin, masks
from hlotool.interp.debug.watch import Event, Stop, name_of, watch
from hlotool.interp.reference.evaluator import Evaluator
from hlotool.interp.runtime.job import Job
from hlotool.ir.graph import Inst
from hlotool.ir.groups import GroupMode
from hlotool.ir.op import Trait
from hlotool.ir.shape import tuple_shape
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.regions import SHARD_MAP

Element = tuple[int, ...]


class Spot(NamedTuple):
    """One marked element of one array of a logged event's value."""

    time: int
    leaf: int
    element: Element


class Lead(NamedTuple):
    """A NaN in a result, and where it was made or came in."""

    output: str
    element: Element
    spot: Spot
    was_made: bool


class Tracer:
    """Reads the log of a run that has ended."""

    def __init__(self, log: Log) -> None:
        self._log, self._records, self._evaluator = log, log.records, Evaluator()

    @property
    def has_guessed(self) -> bool:
        return self._log.has_guessed

    def leads(self, per_array: int = 1) -> Iterator[Lead]:
        """For the first few NaNs of each output and outfeed on each device."""
        for name, kept in self._log.ends():
            for position in np.flatnonzero(kept.marks)[:per_array]:
                element = _element_at(position, kept.dims)
                yield Lead(name, element, *self.source_of(Spot(*_maker(kept), element)))

    def instruction_at(self, spot: Spot) -> Inst:
        return self._records[spot.time].event.inst

    def origin(self, job: Job, spot: Spot, was_made: bool) -> Origin:
        """With the values of its event, for which the job runs again if the log had no room for them."""
        record = self._records[spot.time]
        if not record.is_whole:
            again = self._log.again(until=spot.time)
            watch(job, again, pace=again if self._log.has_skipped else None)
            record = again.records[spot.time]
        return Origin(record.event, spot.leaf, spot.element, 1, was_made)

    def source_of(self, spot: Spot) -> tuple[Spot, bool]:
        """Where a mark was made, or else came in; and which of the two."""
        user, guard = spot, None  # the user is the last instruction on the way that does more than spread a value
        seen: set[Spot] = set()
        while spot not in seen:
            seen.add(spot)
            record = self._records[spot.time]
            inst = record.event.inst
            if inst.opcode == "constant" and guard:
                spot, guard = guard, None
                continue
            if inst.opcode == "constant":
                return user, False
            if inst.opcode == "infeed" or (inst.opcode == "parameter" and inst.parent is self._log.entry):
                return spot, False
            if inst.opcode not in SPREADING:
                user = spot
            if inst.opcode in ("select", "conditional"):
                guard = _spot_in(record.operands[0], spot.element) or guard
            if (earlier := self._step_back(spot)) is None:
                break
            spot = earlier
        return spot, True

    def _result(self, spot: Spot) -> Kept:
        kept = self._records[spot.time].results[spot.leaf]
        assert kept
        return kept

    def _step_back(self, spot: Spot) -> Spot | None:
        """The mark that causes this one, or None if it is made here."""
        record = self._records[spot.time]
        inst, result = record.event.inst, self._result(spot)
        if inst.opcode == "conditional":
            guarded = [each for each in record.results if each and each.maker and each.maker[0] == spot.time]
            return _spot_in(record.operands[guarded.index(result) - len(guarded)], spot.element)
        if inst.opcode == "parameter":
            return self._out_through_border(spot)
        if inst.opcode in BORDERS:
            return self._in_through_border(spot)
        if meets_others(inst):
            return self._from_other_devices(spot)
        is_alike = all(each and each.dims in (result.dims, ()) for each in record.operands)
        if Trait.ELEMENTWISE in inst.op.traits and inst.shape.is_array and is_alike:
            return self._by_element(record, result, spot.element)
        return self._by_probing(record, result, spot)

    def _out_through_border(self, spot: Spot) -> Spot | None:
        """From a parameter of a scan's or a region's computation to the operand that it is a part of."""
        event = self._records[spot.time].event
        parameter, later = event.inst, islice(self._records, spot.time, None)
        owner = SHARD_MAP.name if parameter.parent in self._log.region_entries else "scan"
        borders = (each for each in later if each.event.inst.opcode == owner)
        border = next((each for each in borders if owner != "scan" or parameter.parent in each.event.inst.called), None)
        if border is None:
            return None
        before = sum(len(list(each.shape.leaves())) for each in parameter.parent.parameters[: parameter.attrs.number])
        whole = border.operands[before + spot.leaf]
        if owner == "scan" and whole and len(whole.dims) > len(spot.element):
            (axis,) = border.event.inst.attrs.dimensions
            row = _scanned_row(border.event.inst, event.iterations[-1], whole.dims[axis])
            return _spot_in(whole, (*spot.element[:axis], row, *spot.element[axis:]))
        if owner == "scan":
            return _spot_in(whole, spot.element)
        tiling = self._log.region_of(border.event.inst).inputs[before + spot.leaf]
        corner = tiling.corners_by_device().get(event.partition, (0,) * len(spot.element))
        return _spot_in(whole, tuple(map(operator.add, corner, spot.element)))

    def _in_through_border(self, spot: Spot) -> Spot | None:
        """From the result of a scan or a region to that of its computation."""
        border, whole, roots = self._records[spot.time].event.inst, self._result(spot), self._inner_roots(spot)
        parts = [each.results[spot.leaf] for each in roots]
        if border.opcode != "scan":
            tiling, found = self._log.region_of(border).outputs[spot.leaf], []
            corners = tiling.corners_by_device()
            for part, root in zip(parts, roots, strict=True):
                corner = corners.get(root.event.partition, (0,) * len(spot.element))
                inner = tuple(map(operator.sub, spot.element, corner))
                if all(0 <= at < size for at, size in zip(inner, tiling.tile.dims, strict=True)):
                    found.append(_spot_in(part, inner))
            return min(filter(None, found), default=None)
        if not parts or (parts[0] and len(parts[0].dims) == len(whole.dims)):  # a carry
            return _spot_in(parts[-1], spot.element) if parts else None
        (axis,) = border.attrs.dimensions
        iteration = _scanned_row(border, spot.element[axis], whole.dims[axis])
        pairs = zip(parts, roots, strict=True)
        part = next((part for part, root in pairs if root.event.iterations[-1] == iteration), None)
        return _spot_in(part, spot.element[:axis] + spot.element[axis + 1 :])

    def _inner_roots(self, spot: Spot) -> list[Record]:
        """The results of a scan's or a region's computation since that border was last crossed, earliest first."""
        border, roots = self._records[spot.time].event.inst, []
        for time in range(spot.time - 1, -1, -1):
            inst = self._records[time].event.inst
            if inst is border or (border.op is SHARD_MAP and inst.op is SHARD_MAP):
                break
            if inst is inst.parent.root and inst.parent in (border.called or self._log.region_entries):
                roots.append(self._records[time])
        return roots[::-1]

    @cached_property
    def _meetings(self) -> dict[tuple[Inst, int], list[Record]]:
        meetings: dict[tuple[Inst, int], list[Record]] = {}
        for record in self._records:
            if meets_others(record.event.inst):
                meetings.setdefault((record.event.inst, record.event.visit), []).append(record)
        return meetings

    def _from_other_devices(self, spot: Spot) -> Spot | None:
        record = self._records[spot.time]
        inst = record.event.inst
        if Trait.TRANSFER in inst.op.traits:
            sends = (each for each in self._records[spot.time :: -1] if each.event.inst.opcode == "send")
            channel = inst.attrs.channel_id
            return self._nearest(
                [each.operands[0] for each in sends if each.event.inst.attrs.channel_id == channel], spot
            )
        grid, event = self._log.grid_of(inst), record.event
        peers = {
            each.event.replica * grid.partitions + each.event.partition: each
            for each in self._meetings[inst, event.visit]
        }
        device = event.replica * grid.partitions + event.partition
        sources = _sources_among(inst, grid, device, spot, self._result(spot).dims)
        if sources is None:
            return self._nearest([array for each in peers.values() for array in each.operands], spot)
        found = (_spot_in(peers[at].operands[operand], element) for at, operand, element in sources if at in peers)
        return min(filter(None, found), default=None)  # where infinities of both signs meet, a sum makes one itself

    def _nearest(self, arrays: Sequence[Kept | None], spot: Spot) -> Spot | None:
        """Between wholes and their parts: a mark at the same place within a part, or else the first."""
        dims, first = self._result(spot).dims, None
        for kept in arrays:
            if not kept or not kept.maker:
                continue
            places = np.argwhere(kept.marks)
            first = first or Spot(*kept.maker, tuple(map(int, places[0])))
            if shared := min(len(dims), len(kept.dims)):
                period = np.minimum(dims[-shared:], kept.dims[-shared:])
                places = places[(places[:, -shared:] % period == np.array(spot.element[-shared:]) % period).all(axis=1)]
            if len(places):
                return Spot(*kept.maker, tuple(map(int, places[0])))
        return first

    def _by_element(self, record: Record, result: Kept, element: Element) -> Spot | None:
        sources = record.operands
        if result.holds_floats:
            if record.event.inst.opcode == "select" and (choice := sources[0]):
                sources = [sources[1] if choice.values()[element if choice.dims else ()] else sources[2]]
            sources = [each for each in sources if each and each.holds_floats]
        return min(filter(None, (_spot_in(each, element) for each in sources)), default=None)

    def _by_probing(self, record: Record, result: Kept, spot: Spot) -> Spot | None:
        """Find the earliest mark of the operands that this one needs, by trying the instruction with fewer of them."""
        is_evaluated = result.holds_floats and record.event.inst.opcode not in OPAQUE
        holders = {at: each for at, each in enumerate(record.operands) if each and each.maker}
        holders = {at: each for at, each in holders.items() if each.holds_floats or not result.holds_floats}
        order = sorted(holders, key=lambda at: _maker(holders[at]))
        positions = [np.flatnonzero(holders[at].marks) for at in order]
        starts = np.cumsum([0, *map(len, positions)])
        values: list[Value] = [each.values() if each else None for each in record.operands]

        def survives(low: int, high: int) -> bool:
            """With only these of the marks."""
            marks: list[Array | None] = [None] * len(values)
            probe = flatten(tuple(values))
            for at, own, start in zip(order, positions, starts, strict=False):
                dropped = np.r_[own[: max(low - start, 0)], own[max(high - start, 0) :]]
                changed = probe[at].copy() if is_evaluated else holders[at].marks
                changed.flat[dropped] = is_evaluated  # a number, or no mark
                (probe if is_evaluated else marks)[at] = changed
            if not is_evaluated:
                return bool(spread(record.event, probe, marks, spot.leaf, result.dims)[spot.element])
            shape = tuple_shape(each.shape for each in record.event.inst.operands)
            value = evaluate(record.event, parts_of(unflatten(shape, probe)), self._evaluator)
            return any(mask[spot.element] for _, mask in masks(flatten(value)[spot.leaf], result.kind))

        if not holders or survives(0, 0):
            return None
        count = int(starts[-1])
        high = 1 if survives(0, 1) else bisect_left(range(count + 1), True, key=lambda high: survives(0, high))
        if high > count:
            return None if record.is_whole or not is_evaluated else self._nearest(record.operands, spot)
        is_alone = high == 1 or survives(high - 1, high)
        first = high - 1 if is_alone else bisect_left(range(high), True, key=lambda low: not survives(low + 1, high))
        holder = int(np.searchsorted(starts, first, side="right")) - 1
        kept = holders[order[holder]]
        return Spot(*_maker(kept), _element_at(positions[holder][first - starts[holder]], kept.dims))


def _sources_among(
    inst: Inst, grid: Grid, device: int, spot: Spot, dims: tuple[int, ...]
) -> list[tuple[int, int, Element]] | None:
    """The devices, operands and elements that one element of a collective's result is made of. None if data says."""
    opcode, element, operand = inst.op.plain, spot.element, spot.leaf % len(inst.operands)
    mode, axes = GroupMode.of(inst.attrs), getattr(inst.attrs, "dimensions", ())
    if opcode == "collective-permute" and len(inst.operands) == 1:
        pairs = mode.devices(inst.attrs.source_target_pairs, *grid)
        return [(source, 0, element) for source, target in pairs if target == device]
    if opcode not in ("all-reduce", "all-gather", "reduce-scatter", "all-to-all"):
        return None
    group = next(each for each in mode.devices(inst.attrs.replica_groups.groups, *grid) if device in each)
    own = group.index(device)
    if opcode == "all-reduce":
        return [(each, operand, element) for each in group]
    if not axes:  # an all-to-all of a tuple
        return [(group[operand], own, element)]

    def at(index: int) -> Element:
        return (*element[: axes[0]], index, *element[axes[0] + 1 :])

    if opcode == "reduce-scatter":
        return [(each, operand, at(own * dims[axes[0]] + element[axes[0]])) for each in group]
    block = dims[axes[0]] // len(group)
    member, index = divmod(element[axes[0]], block)
    return [(group[member], operand, at(index + own * block * (opcode == "all-to-all")))]


def infinity_behind(job: Job, origin: Origin) -> Origin | None:
    """Where the infinity comes from of which an instruction makes a NaN, if it does so of one."""
    target = origin.event
    if not origin.was_made or not any(mask.any() for _, mask in masks(tuple(target.operands), "inf")):
        return None
    log = Log("inf", job.placement, spared=target.iterations)
    found: list[Spot] = []

    def look(event: Event) -> None:
        if _place_of(event) != _place_of(target):
            return log(event)
        marks = dict(masks(event.value, "nan"))
        if origin.leaf in marks and marks[origin.leaf][origin.element]:
            found.append(Spot(len(log.records), origin.leaf, origin.element))
            log.add(event, marks, "nan")
        raise Stop

    watch(job, look, pace=log)
    if not found:
        return None
    tracer = Tracer(log)
    spot, was_made = tracer.source_of(found[0])
    return None if spot == found[0] and was_made else tracer.origin(job, spot, was_made)


def _place_of(event: Event) -> tuple[object, ...]:
    return name_of(event.inst), event.replica, event.partition, event.iterations, list(map(name_of, event.callers))


def _maker(kept: Kept) -> tuple[int, int]:
    assert kept.maker
    return kept.maker


def _spot_in(kept: Kept | None, element: Element) -> Spot | None:
    """If that element is marked. A scalar stands for any element."""
    own = element if kept and kept.dims else ()
    return Spot(*kept.maker, own) if kept and kept.maker and kept.is_marked(own) else None


def _element_at(position: int, dims: tuple[int, ...]) -> Element:
    return tuple(map(int, np.unravel_index(position, dims)))


def _scanned_row(scan: Inst, iteration: int, length: int) -> int:
    """The row that an iteration handles, and also the iteration that handles a row."""
    return length - 1 - iteration if scan.attrs.is_reverse else iteration
