"""A meeting whose members lie in several processes: what must travel, and who folds it.

No process sums its own devices first. Each element is folded in member order, so the bits are those of one process.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from hlotool.interp.base.values import Array, Value, dtype_of, flatten, parts_of, unflatten
from hlotool.interp.devices.collectives import Collective, Contributions, Share, blocks_of
from hlotool.interp.devices.transport import Form, Transport
from hlotool.ir.shape import Shape, tuple_shape

_WORTH_SLICING_BYTES = 1 << 16  # of a whole group's operands


class Parcel:
    """Turns the values of a shape into arrays whose forms the receiver knows, and back.

    With `has_sizes`, an array may be short of its bounds: it travels as its sizes, and its elements padded.
    """

    def __init__(self, shape: Shape, has_sizes: bool) -> None:
        self._shape, self._has_sizes = shape, has_sizes
        self._leaves = [leaf.elements[0] if leaf.is_buffer else leaf for leaf in shape.leaves()]
        self.forms: list[Form] = []
        for leaf in self._leaves:
            if leaf.is_array and has_sizes:
                self.forms += [Form((leaf.rank,), np.dtype(np.int64)), Form((leaf.size,), dtype_of(leaf.element_type))]
            elif leaf.is_array:
                self.forms.append(Form(leaf.dims, dtype_of(leaf.element_type)))

    def pack(self, value: Value) -> list[Array]:
        pairs = [(array, leaf) for array, leaf in zip(flatten(value), self._leaves, strict=True) if leaf.is_array]
        arrays = []
        for array, leaf in pairs:
            typed = np.asarray(array, dtype_of(leaf.element_type))
            if self._has_sizes:
                padded = np.zeros(leaf.size, typed.dtype)
                padded[: typed.size] = typed.reshape(-1)
                arrays += [np.array(typed.shape, np.int64), padded]
            else:
                arrays.append(typed)
        return arrays

    def unpack(self, arrays: Iterator[Array]) -> Value:
        """Takes only as many arrays as one value has."""
        return unflatten(self._shape, [self._next(arrays) if leaf.is_array else None for leaf in self._leaves])

    def _next(self, arrays: Iterator[Array]) -> Array:
        if not self._has_sizes:
            return next(arrays)
        sizes = next(arrays)
        return next(arrays)[: sizes.prod()].reshape(sizes)


class SpreadGroup:
    """One group of one site, as this process sees it. It serves every meeting of that group."""

    def __init__(self, site: Collective, members: Sequence[int], transport: Transport, has_sizes: bool) -> None:
        self._site, self._members, self._transport = site, members, transport
        by_rank: dict[int, list[int]] = {}
        for device in sorted(members):
            by_rank.setdefault(transport.rank_of(device, site.grid.size), []).append(device)
        self.ranks, self._devices = tuple(by_rank), list(by_rank.values())
        self._own = by_rank.get(transport.rank, [])
        shape = tuple_shape(operand.shape for operand in site.inst.operands)
        self._parcel = Parcel(shape, has_sizes)
        self._is_plain = not has_sizes and not site.engine_fold
        self._is_large = len(members) * shape.byte_size >= _WORTH_SLICING_BYTES

    def combine(self, operands: Contributions) -> Share:
        """Do one meeting, given the operands of the members that are here."""
        opcode = self._site.opcode
        if self._site.is_permute:
            return self._permute(operands)
        if self._is_plain and opcode == "all-reduce" and self._is_large:
            return self._all_reduce(operands)
        if self._is_plain and opcode in ("reduce-scatter", "all-to-all"):
            return self._scatter(operands)
        own = [array for device in self._own for array in self._parcel.pack(tuple(operands[device]))]
        forms = [self._parcel.forms * len(devices) for devices in self._devices]
        found = self._unpacked(self._devices, self._transport.all_gather(self.ranks, own, forms))
        return self._site.combine({device: found[device] for device in self._members})

    def _unpacked(self, senders: Sequence[Sequence[int]], received: list[list[Array]]) -> Contributions:
        arrays = (array for part in received for array in part)
        return {device: parts_of(self._parcel.unpack(arrays)) for devices in senders for device in devices}

    def _permute(self, operands: Contributions) -> Share:
        """An operand goes only to the processes that have its targets."""
        sources = [
            {source for each in devices for source, _ in self._site.sources.get(each, ())} for devices in self._devices
        ]
        read_here = sources[self.ranks.index(self._transport.rank)]
        senders = [[device for device in devices if device in read_here] for devices in self._devices]
        outgoing = [
            [array for device in self._own if device in read for array in self._parcel.pack(tuple(operands[device]))]
            for read in sources
        ]
        forms = [self._parcel.forms * len(devices) for devices in senders]
        found = self._unpacked(senders, self._transport.all_to_all(self.ranks, outgoing, forms)) | operands
        return self._site.combine({device: found.get(device, ()) for device in self._members})

    def _deal(self, hands: Sequence[dict[int, list[Array]]]) -> Contributions:
        """Send each process the arrays that the devices here have for it. Return what each member has for this one."""
        kept = hands[self.ranks.index(self._transport.rank)][self._own[0]]
        forms = [Form(array.shape, array.dtype) for array in kept]
        outgoing = [[array for device in self._own for array in hand[device]] for hand in hands]
        received = self._transport.all_to_all(self.ranks, outgoing, [forms * len(each) for each in self._devices])
        arrays = (array for part in received for array in part)
        found = {device: [next(arrays) for _ in forms] for devices in self._devices for device in devices}
        return {device: found[device] for device in self._members}

    def _all_reduce(self, operands: Contributions) -> Share:
        """Each process folds one slice of the elements, so what it receives does not grow with their number."""
        count, site = len(self.ranks), self._site
        slices = {
            device: [np.array_split(array.reshape(-1), count) for array in self._parcel.pack(tuple(own))]
            for device, own in operands.items()
        }
        hands = [{device: [each[turn] for each in slices[device]] for device in self._own} for turn in range(count)]
        columns = zip(*self._deal(hands).values(), strict=True)
        folded = [
            site.fold(column).astype(dtype, copy=False) for column, dtype in zip(columns, site.dtypes, strict=True)
        ]
        forms = [
            [Form(array.shape, dtype) for array, dtype in zip(hand[self._own[0]], site.dtypes, strict=True)]
            for hand in hands
        ]
        totals = []
        gathered = zip(*self._transport.all_gather(self.ranks, folded, forms), strict=True)
        for parts, operand in zip(gathered, site.inst.operands, strict=True):
            totals.append(site.recycler.empty(operand.shape.dims, parts[0].dtype))
            np.concatenate(parts, out=totals[-1].reshape(-1))
        return lambda position: totals

    def _scatter(self, operands: Contributions) -> Share:
        """Each member has blocks for each other one, and a block goes only to the process that needs it."""
        site, count = self._site, len(self._members)
        dimensions = site.inst.attrs.dimensions
        blocks: dict[int, Sequence[Sequence[Array] | Array]] = {}  # of each operand, by the receiver's position
        for device, own in operands.items():
            arrays = self._parcel.pack(tuple(own))
            blocks[device] = [blocks_of(site, array, count) for array in arrays] if dimensions else [arrays]
        positions = [[site.positions[device][1] for device in devices] for devices in self._devices]
        hands = [
            {device: [each[at] for at in wanted for each in blocks[device]] for device in self._own}
            for wanted in positions
        ]
        columns = iter(zip(*self._deal(hands).values(), strict=True))
        shares: dict[int, Sequence[Array]] = {}
        for device in self._own:
            own_columns = [next(columns) for _ in blocks[device]]
            if site.opcode == "reduce-scatter":
                arrays = [site.fold(column) for column in own_columns]
            else:
                arrays = [np.concatenate(own_columns[0], dimensions[0])] if dimensions else list(own_columns[0])
            shares[site.positions[device][1]] = arrays
        return shares.__getitem__


def carry(parcel: Parcel, value: Value, source: int, target: int, transport: Transport) -> Value:
    """Move a value between two processes, which both make this call. Only the target's result means anything."""
    ranks = (min(source, target), max(source, target))
    outgoing = [parcel.pack(value) if transport.rank == source and rank == target else [] for rank in ranks]
    incoming = [parcel.forms if transport.rank == target and rank == source else [] for rank in ranks]
    received = transport.all_to_all(ranks, outgoing, incoming)
    return parcel.unpack(iter(received[ranks.index(source)])) if transport.rank == target else None
