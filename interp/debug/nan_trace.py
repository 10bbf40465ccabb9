"""Following one NaN of a result back, element by element, to where it was made.

A run is logged wherever a NaN is in sight. The engine hands arrays on through tuples, calls and loops as they are,
so an array's identity leads to the event that computed it.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from hlotool.interp.base.engine import Device, result_of
from hlotool.interp.base.host import Host
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.values import Array, flatten, one_array, parts_of, unflatten
from hlotool.interp.debug.nans import SPREADING, Origin, is_by_element, masks
from hlotool.interp.debug.watch import PLUMBING, Event, Room
from hlotool.interp.reference.evaluator import Evaluator
from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.ir.shape import tuple_shape
from hlotool.passes.placing.placement import Placement
from hlotool.passes.spmd.regions import SHARD_MAP

Element = tuple[int, ...]

# They cut their operands up for their computation, and join its results.
_BORDERS = ("scan", SHARD_MAP.name)
# A number in place of a NaN may make these fail, or do something of their own a second time.
_NOT_PROBED = ("cholesky", "custom-call", "rng", "triangular-solve")


class Spot(NamedTuple):
    """One element of one array of a logged event's value."""

    time: int
    leaf: int
    element: Element


class Lead(NamedTuple):
    """A NaN in a result, and its origin. There is none if the log is too short to tell."""

    output: str
    element: Element
    origin: Origin | None


class Tracer:
    """A watcher. After the run, `leads` follows the NaNs of its results."""

    def __init__(self, kind: str, placement: Placement) -> None:
        self._kind, self._entry = kind, placement.module.entry
        self._region_entries = {each.placement.module.entry for each in placement.regions}
        self._log: list[Event] = []
        self._makers: dict[int, tuple[int, int]] = {}  # by the id of an array: the time and the leaf
        self._room, self._evaluator = Room(), Evaluator()

    def __call__(self, event: Event) -> None:
        inst = event.inst
        if not self._room.is_left:
            return
        leaves = flatten(event.value)
        is_source = inst.opcode not in PLUMBING or inst.opcode in _BORDERS or self._is_given(event)
        found = [leaf for leaf, mask in masks(event.value, self._kind) if mask.any()] if is_source else []
        is_handing_over = _meets_others(event) or inst.opcode in _BORDERS or self._is_inner_root(event)
        is_in_sight = is_handing_over and any(id(each) in self._makers for each in flatten((*event.operands, *leaves)))
        if (found or is_in_sight) and self._room.take((event.value, *event.operands) if found else None):
            for leaf in found:
                self._makers.setdefault(id(leaves[leaf]), (len(self._log), leaf))
            self._log.append(event)

    def _is_given(self, event: Event) -> bool:
        inst = event.inst
        return inst.opcode == "parameter" and (inst.parent is self._entry or self._is_inside_border(event))

    def _is_inner_root(self, event: Event) -> bool:
        return event.inst is event.inst.parent.root and self._is_inside_border(event)

    def _is_inside_border(self, event: Event) -> bool:
        computation = event.inst.parent
        is_scanned = any(each.opcode == "scan" and computation in each.called for each in event.callers[:1])
        return is_scanned or computation in self._region_entries

    def leads(self, outcomes: Sequence[Outcome], per_array: int = 1) -> Iterator[Lead]:
        """For the first few NaNs of each output and outfeed on each device."""
        for outcome in outcomes:
            outputs = [(f"output {at}", each) for at, each in enumerate(outcome.outputs)]
            for name, array in outputs + [(f"outfeed {at}", each) for at, each in enumerate(outcome.outfed)]:
                for _, mask in masks(array, self._kind):
                    for element in islice(_elements(mask), per_array):
                        yield Lead(name, element, self._origin(self._spot(array, element)))

    def _spot(self, array: Array | None, element: Element) -> Spot | None:
        maker = self._makers.get(id(array))
        return Spot(*maker, element) if maker else None

    def _origin(self, spot: Spot | None) -> Origin | None:
        user, seen = spot, set()  # the user is the last instruction on the way that does more than spread a value
        while spot and user and spot not in seen:
            seen.add(spot)
            event = self._log[spot.time]
            if event.inst.opcode == "constant":
                return self._as_origin(user, was_made=False)
            if event.inst.opcode == "infeed" or (event.inst.opcode == "parameter" and event.inst.parent is self._entry):
                return self._as_origin(spot, was_made=False)
            if event.inst.opcode not in SPREADING:
                user = spot
            earlier = self._step_back(spot)
            if earlier is None:
                return self._as_origin(spot, was_made=True)
            spot = earlier
        return None

    def _as_origin(self, spot: Spot, was_made: bool) -> Origin:
        event = self._log[spot.time]
        return Origin(event, spot.leaf, spot.element, 1, was_made)

    def _step_back(self, spot: Spot) -> Spot | None:
        """The NaN that causes this one, or None if it is made here."""
        event = self._log[spot.time]
        inst = event.inst
        if inst.opcode == "parameter":
            return self._out_through_border(spot)
        if inst.opcode in _BORDERS:
            return self._in_through_border(spot)
        if _meets_others(event):
            return self._from_other_devices(spot)
        if is_by_element(inst, event.operands, flatten(event.value)[spot.leaf].shape) and inst.shape.is_array:
            return self._by_element(event, spot.element)
        return self._by_probing(event, spot)

    def _out_through_border(self, spot: Spot) -> Spot | None:
        """From a parameter of a scan's or a region's computation to the operand that it is a part of."""
        event = self._log[spot.time]
        parameter, later = event.inst, islice(self._log, spot.time, None)
        owner = SHARD_MAP.name if parameter.parent in self._region_entries else "scan"
        borders = (each for each in later if each.inst.opcode == owner)
        border = next((each for each in borders if owner != "scan" or parameter.parent in each.inst.called), None)
        if border is None:
            return None
        before = sum(len(list(each.shape.leaves())) for each in parameter.parent.parameters[: parameter.attrs.number])
        whole = flatten(tuple(border.operands))[before + spot.leaf]
        if owner == "scan" and whole.ndim > len(spot.element):
            (axis,) = border.inst.attrs.dimensions
            row = _scanned_row(border.inst, event.iterations[-1], whole.shape[axis])
            return self._spot(whole, (*spot.element[:axis], row, *spot.element[axis:]))
        return self._nearest([whole], spot)

    def _in_through_border(self, spot: Spot) -> Spot | None:
        """From the result of a scan or a region to that of its computation."""
        border, roots = self._log[spot.time], self._inner_roots(spot)
        whole, parts = flatten(border.value)[spot.leaf], [flatten(each.value)[spot.leaf] for each in roots]
        if border.inst.opcode != "scan":
            return self._nearest(parts, spot)
        if not parts or parts[0].ndim == whole.ndim:  # a carry
            return self._spot(parts[-1], spot.element) if parts else None
        (axis,) = border.inst.attrs.dimensions
        iteration = _scanned_row(border.inst, spot.element[axis], whole.shape[axis])
        part = next((part for part, root in zip(parts, roots, strict=True) if root.iterations[-1] == iteration), None)
        return self._spot(part, spot.element[:axis] + spot.element[axis + 1 :])

    def _inner_roots(self, spot: Spot) -> list[Event]:
        """The results of a scan's or a region's computation since that border was last crossed, earliest first."""
        border, roots = self._log[spot.time].inst, []
        for time in range(spot.time - 1, -1, -1):
            event = self._log[time]
            if event.inst is border or (border.op is SHARD_MAP and event.inst.op is SHARD_MAP):
                break
            homes = border.called or self._region_entries
            if event.inst is event.inst.parent.root and event.inst.parent in homes:
                roots.append(event)
        return roots[::-1]

    def _from_other_devices(self, spot: Spot) -> Spot | None:
        event = self._log[spot.time]
        if Trait.TRANSFER in event.inst.op.traits:
            sends = (each for each in self._log[: spot.time + 1][::-1] if each.inst.opcode == "send")
            channel = event.inst.attrs.channel_id
            return self._nearest(
                [one_array(each.operands[0]) for each in sends if each.inst.attrs.channel_id == channel], spot
            )
        peers = [event, *(each for each in self._log if each.inst is event.inst and each.visit == event.visit)]
        is_variadic = len(flatten(event.value)) == len(event.operands) and event.inst.opcode != "all-to-all"
        arrays = [array for each in peers for array in ([each.operands[spot.leaf]] if is_variadic else each.operands)]
        if event.inst.op.plain == "all-reduce":  # where infinities of both signs meet, it makes one itself
            return self._earliest([(one_array(each), spot.element) for each in arrays])
        return self._nearest(flatten(tuple(arrays)), spot)

    def _nearest(self, arrays: Sequence[Array | None], spot: Spot) -> Spot | None:
        """Between wholes and their parts: a NaN at the same place within a part, or else the first."""
        dims, first = flatten(self._log[spot.time].value)[spot.leaf].shape, None
        for array in arrays:
            if id(array) not in self._makers:
                continue
            ((_, mask),) = masks(array, self._kind)
            places = np.argwhere(mask)
            first = first or self._spot(array, tuple(map(int, places[0])))
            if shared := min(len(dims), mask.ndim):
                period = np.minimum(dims[-shared:], mask.shape[-shared:])
                places = places[(places[:, -shared:] % period == np.array(spot.element[-shared:]) % period).all(axis=1)]
            if len(places):
                return self._spot(array, tuple(map(int, places[0])))
        return first

    def _by_element(self, event: Event, element: Element) -> Spot | None:
        places = [(each, element if each.ndim else ()) for each in map(one_array, event.operands)]
        if event.inst.opcode == "select":
            (choice, place), *values = places
            places = [values[0] if choice[place] else values[1]]
        return self._earliest(places)

    def _earliest(self, places: Sequence[tuple[Array, Element]]) -> Spot | None:
        spots = [
            self._spot(array, element)
            for array, element in places
            if any(mask for _, mask in masks(np.asarray(array[element]), self._kind))
        ]
        return min(filter(None, spots), default=None)

    def _by_probing(self, event: Event, spot: Spot) -> Spot | None:
        """Halve the operands' NaNs, with numbers in place of the others, for as long as the result keeps its own."""
        leaves = flatten(tuple(event.operands))
        holders = [at for at, each in enumerate(leaves) if id(each) in self._makers]
        holders.sort(key=lambda at: self._makers[id(leaves[at])])
        if not holders or event.inst.opcode in _NOT_PROBED:
            return self._nearest(leaves, spot)
        positions = [np.flatnonzero(next(masks(leaves[at], self._kind))[1]) for at in holders]
        starts = np.cumsum([0, *map(len, positions)])

        def survives(low: int, high: int) -> bool:
            probe = list(leaves)
            for at, own, start in zip(holders, positions, starts, strict=False):
                probe[at] = leaves[at].copy()
                probe[at].flat[np.r_[own[: max(low - start, 0)], own[max(high - start, 0) :]]] = 1
            return self._gives_nan(event, probe, spot)

        if survives(0, 0):
            return None
        low, high = 0, 1 if survives(0, 1) else int(starts[-1])
        while high - low > 1:
            middle = (low + high) // 2
            low, high = (low, middle) if survives(low, middle) else (middle, high)
        holder = int(np.searchsorted(starts, low, side="right")) - 1
        array = leaves[holders[holder]]
        return self._spot(
            array, tuple(map(int, np.unravel_index(positions[holder][low - starts[holder]], array.shape)))
        )

    def _gives_nan(self, event: Event, leaves: list[Array], spot: Spot) -> bool:
        operands = unflatten(tuple_shape(each.shape for each in event.inst.operands), leaves)
        steps = self._evaluator.evaluate_instruction(
            event.inst, parts_of(operands), Device(event.replica, event.partition, Host())
        )
        leaf = flatten(result_of(steps))[spot.leaf]
        return any(mask[spot.element] for _, mask in masks(leaf, self._kind))


def _scanned_row(scan: Inst, iteration: int, length: int) -> int:
    """The row that an iteration handles, and also the iteration that handles a row."""
    return length - 1 - iteration if scan.attrs.is_reverse else iteration


def _meets_others(event: Event) -> bool:
    return bool(event.inst.op.traits & (Trait.COLLECTIVE | Trait.TRANSFER))


def _elements(mask: Array) -> Iterator[Element]:
    return (tuple(map(int, np.unravel_index(position, mask.shape))) for position in np.flatnonzero(mask))
