"""What each collective gives to the members of one group, once all have given their operands."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from hlotool.interp.base.engine import Folder
from hlotool.interp.base.recycling import Recycler
from hlotool.interp.base.values import Array, Value, dtype_of, flatten, unflatten, zeros
from hlotool.interp.devices.folds import Fold
from hlotool.ir.graph import Inst, Module
from hlotool.ir.tree import start_state
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.meetings import Site

# The operands of each member, by device and in member order. They are arrays, but for those of a permute: it gets None
# for those that it does not read, and in place it takes tuples.
Contributions = dict[int, Sequence[Any]]
Share = Callable[[int], Sequence[Array]]  # from a member's position to its result's arrays


class Collective(Site):
    """The work of one site. A start does all the work, and its done only unwraps the result."""

    def __init__(
        self,
        inst: Inst,
        module: Module,
        grid: Grid,
        threads: int,
        recycler: Recycler,
        engine_fold: Folder | None = None,
    ) -> None:
        super().__init__(inst, module, grid)
        self.engine_fold = engine_fold
        self.threads, self.recycler = threads, recycler
        self._shape = inst.shape.elements[inst.op.state.result_at] if inst.op.state else inst.shape
        self.dtypes = [dtype_of(leaf.element_type) for leaf in self._shape.leaves()]

    def combine(self, contributions: Contributions) -> Share:
        """Do the work of one meeting."""
        if not self._shape.is_static and not self.is_permute:
            self._check_sizes(contributions)
        return _MEANINGS[self.opcode](self, contributions)

    def results(self, share: Share, operands: Contributions) -> Iterator[tuple[int, Value]]:
        """Give the instruction's result to each device in `operands`, which holds those that stand here."""
        previous = result = None
        for device, own in operands.items():
            arrays = share(self.positions[device][1])
            if arrays is not previous or self.inst.op.state:
                previous, result = arrays, self._result(own, arrays)
            yield device, result

    def alone(self, operands: Sequence[Value]) -> Value:
        """The result on a device that is in no group or pair."""
        in_place = getattr(self.inst.attrs, "slice_sizes", None) is not None
        return self._result(operands, flatten(operands[1] if in_place else zeros(self._shape)))

    @cached_property
    def fold(self) -> Folder:
        return self.engine_fold or Fold(self.inst, self.threads, self.recycler)

    def _result(self, operands: Sequence[Value], arrays: Sequence[Array]) -> Value:
        # With mixed precision the declared type may differ from the operand's.
        arrays = [each.astype(dtype, copy=False) for each, dtype in zip(arrays, self.dtypes, strict=True)]
        return start_state(self.inst, operands, unflatten(self._shape, arrays), zeros)

    def _check_sizes(self, contributions: Contributions) -> None:
        (first, expected), *others = ((device, [each.shape for each in own]) for device, own in contributions.items())
        for device, found in others:
            if found != expected:
                one, other = self.grid.names([first]), self.grid.names([device])
                raise self.error(f"the dynamic sizes are {expected} on {one}, but {found} on {other}")


def _by_operand(contributions: Contributions) -> Iterator[tuple[Array, ...]]:
    return zip(*contributions.values(), strict=True)


def _all_reduce(site: Collective, contributions: Contributions) -> Share:
    totals = [site.fold(arrays) for arrays in _by_operand(contributions)]
    return lambda position: totals


def _all_gather(site: Collective, contributions: Contributions) -> Share:
    (axis,), wholes = site.inst.attrs.dimensions, []
    for arrays in _by_operand(contributions):
        dims = [size * (len(arrays) if at == axis else 1) for at, size in enumerate(arrays[0].shape)]
        wholes.append(np.concatenate(arrays, axis, out=site.recycler.empty(dims, arrays[0].dtype)))
    return lambda position: wholes


def _blocks(site: Collective, array: Array, count: int) -> Array:
    """The array as [count, before, block]: `count` equal blocks along the instruction's dimension."""
    (axis,) = site.inst.attrs.dimensions
    if (length := array.shape[axis]) % count:
        raise site.error(f"a size of {length} does not divide among {count} devices")
    return array.reshape(math.prod(array.shape[:axis]), count, math.prod(array.shape[axis:]) // count).swapaxes(0, 1)


def blocks_of(site: Collective, array: Array, count: int) -> list[Array]:
    """The array cut into `count` equal blocks along the instruction's dimension."""
    (axis,) = site.inst.attrs.dimensions
    dims = [size // count if at == axis else size for at, size in enumerate(array.shape)]
    return [block.reshape(dims) for block in _blocks(site, array, count)]


def _reduce_scatter(site: Collective, contributions: Contributions) -> Share:
    totals = [blocks_of(site, site.fold(arrays), len(contributions)) for arrays in _by_operand(contributions)]
    return lambda position: [np.ascontiguousarray(total[position]) for total in totals]


def _all_to_all(site: Collective, contributions: Contributions) -> Share:
    members = list(contributions.values())
    if not site.inst.attrs.dimensions:
        return lambda position: [operands[position] for operands in members]
    # Stacking on the split dimension's place gives every member's result, with one copy and no n * n slices.
    blocks = [_blocks(site, operands[0], len(members)) for operands in members]
    first, (count, before, block) = members[0][0], blocks[0].shape
    results = np.stack(blocks, 2, out=site.recycler.empty((count, before, count, block), first.dtype))
    return lambda position: [results[position].reshape(first.shape)]


def _ragged_all_to_all(site: Collective, contributions: Contributions) -> Share:
    members, devices = list(contributions.values()), list(contributions)
    tables = [[table.reshape(len(members), -1).tolist() for table in operands[2:]] for operands in members]

    def share(position: int) -> list[Array]:
        output = np.array(members[position][1])
        for sender, (starts, sizes, places, _) in enumerate(tables):
            data, expected = members[sender][0], tables[position][3][sender]
            for start, size, place, wanted in zip(
                starts[position], sizes[position], places[position], expected, strict=True
            ):
                fits = min(start, size, place) >= 0 and start + size <= len(data) and place + size <= len(output)
                if size != wanted or (size and not fits):
                    source, target = site.grid.names([devices[sender]]), site.grid.names([devices[position]])
                    problem = f"which expects {wanted}"
                    if size == wanted:
                        problem = f"from row {start} of {len(data)} to row {place} of {len(output)}"
                    raise site.error(f"{source} sends {size} rows to {target}, {problem}")
                output[place : place + size] = data[start : start + size]
        return [output]

    return share


def _roots(site: Collective, members: list[Sequence[Array]]) -> Sequence[int]:
    """For each array, the position of its root in the group."""
    if not site.inst.attrs.has_dynamic_root:
        return [0] * len(members[0])
    choices: list[tuple[int, ...]] = list(dict.fromkeys(tuple(operands[-1].tolist()) for operands in members))
    if len(choices) > 1:
        raise site.error(f"the members disagree on the roots, as {list(choices[0])} and {list(choices[1])}")
    if not all(0 <= root < len(members) for root in choices[0]):
        raise site.error(f"the roots are {list(choices[0])}, but the group has {len(members)} members")
    return choices[0]


def _broadcast(site: Collective, contributions: Contributions) -> Share:
    members = list(contributions.values())
    arrays = [members[root][index] for index, root in enumerate(_roots(site, members))]
    return lambda position: arrays


def _reduce(site: Collective, contributions: Contributions) -> Share:
    """Only the root's result is defined; the others get zeros."""
    columns = list(zip(_roots(site, list(contributions.values())), _by_operand(contributions), strict=False))
    return lambda position: [
        site.fold(arrays) if position == root else np.zeros_like(arrays[0]) for root, arrays in columns
    ]


def _permute(site: Collective, contributions: Contributions) -> Share:
    devices = list(contributions)

    def share(position: int) -> Sequence[Array]:
        sources = site.sources.get(devices[position], [])
        if site.inst.attrs.slice_sizes is not None:
            return _permute_in_place(
                site, contributions[devices[position]], [(contributions[each], turn) for each, turn in sources]
            )
        values = flatten(tuple(contributions[sources[0][0] if sources else devices[position]]))  # these may be tuples
        return values if sources else flatten(tuple(own if own is None else np.zeros_like(own) for own in values))

    return share


def _permute_in_place(
    site: Collective, own: Sequence[Value], senders: list[tuple[Sequence[Value], int]]
) -> list[Array]:
    """A device's n-th pair as a source reads at its n-th input offset; as a target, it writes likewise."""

    def offsets(operands: Sequence[Any], side: int, buffer: int) -> list[list[int]]:
        found = operands[2 + side][buffer] if isinstance(operands[side], tuple) else operands[2 + side]
        return [list(map(int, each)) for each in (found if found and isinstance(found[0], tuple) else [found])]

    def window(array: Array, starts: list[int], sizes: Sequence[int]) -> tuple[slice, ...]:
        if not len(starts) == len(sizes) == array.ndim or any(map(int.__gt__, sizes, array.shape)):
            raise site.error(f"a slice of {list(sizes)} at {starts} does not fit an array of {list(array.shape)}")
        limits = zip(starts, sizes, array.shape, strict=True)
        firsts = [min(max(start, 0), length - size) for start, size, length in limits]
        return tuple(slice(first, first + size) for first, size in zip(firsts, sizes, strict=True))

    outputs, remaining = [np.array(each) for each in flatten(own[1])], site.inst.attrs.slice_sizes
    for buffer, output in enumerate(outputs):
        places, reads = offsets(own, 1, buffer), len(offsets(own, 0, buffer))
        sizes, remaining = remaining[:reads], remaining[reads:]
        for arrival, (operands, turn) in enumerate(senders):
            if turn >= len(sizes) or arrival >= len(places):
                raise site.error("a device is in more pairs than it has offsets and slice sizes for")
            data = flatten(operands[0])[buffer]
            part = data[window(data, offsets(operands, 0, buffer)[turn], sizes[turn])]
            output[window(output, places[arrival], sizes[turn])] = part
    return outputs


def byte_count(value: Value) -> int:
    return sum(leaf.nbytes for leaf in flatten(value) if leaf is not None)


_MEANINGS: dict[str, Callable[[Collective, Contributions], Share]] = {
    "all-reduce": _all_reduce,
    "all-gather": _all_gather,
    "reduce-scatter": _reduce_scatter,
    "all-to-all": _all_to_all,
    "ragged-all-to-all": _ragged_all_to_all,
    "collective-broadcast": _broadcast,
    "collective-reduce": _reduce,
    "collective-permute": _permute,
}
