"""What the scheduler of one process tells the others, and how it finds what they speak of."""

import struct
from collections.abc import Callable, Iterable

from hlotool.interp.base.values import Value
from hlotool.interp.devices.collectives import Collective
from hlotool.interp.devices.spread import Parcel, SpreadGroup, carry
from hlotool.interp.devices.transport import Transport
from hlotool.ir.errors import Note
from hlotool.ir.graph import Inst
from hlotool.ir.ops import is_stop
from hlotool.passes.placing.lineup import Lineup
from hlotool.passes.spmd.transfers import TransferKey

_NEWS = struct.Struct("<HII")  # a device, the number of its instruction, and its ticket


class Peers:
    """Every process has the programs of all devices, and so can name an instruction by a number."""

    def __init__(self, lineup: Lineup, transport: Transport) -> None:
        self._lineup, self._transport = lineup, transport
        self._stops: list[Inst] = []
        self._by_address: dict[tuple[int, str], int] = {}
        for program, (placement,) in enumerate(lineup.programs):
            for inst in filter(is_stop, placement.module.instructions()):
                self._by_address.setdefault((program, _address(inst)), len(self._stops))
                self._stops.append(inst)
        self._numbers: dict[Inst, int] = {}
        self._groups: dict[tuple[Collective, int], SpreadGroup] = {}
        # What follows a dynamic shape is dynamic, whether or not its shape says so.
        instructions = (inst for module in lineup.modules() for inst in module.instructions())
        self._has_sizes = any(inst.is_dynamic for inst in instructions)

    def swap(
        self, arrivals: Iterable[tuple[int, Inst, int]], states: Callable[[], list[Note]]
    ) -> list[tuple[int, Inst, int]]:
        """From the devices here that have stopped, each with its instruction and ticket, to those of all processes."""
        own = b"".join(_NEWS.pack(device, self._number(inst, device), ticket) for device, inst, ticket in arrivals)
        news = _NEWS.iter_unpack(b"".join(self._transport.swap(own, states)))
        return [(device, self._stops[number], ticket) for device, number, ticket in news]

    def _number(self, inst: Inst, device: int) -> int:
        if inst not in self._numbers:
            self._numbers[inst] = self._by_address[self._lineup.program_of[device], _address(inst)]
        return self._numbers[inst]

    def group(self, site: Collective, group: int) -> SpreadGroup:
        if (site, group) not in self._groups:
            self._groups[site, group] = SpreadGroup(site, site.groups[group], self._transport, self._has_sizes)
        return self._groups[site, group]

    def carry(self, send: Inst, data: Value, message: TransferKey) -> Value:
        """The data of a send, if its target is here. Every process makes this call."""
        source, target = (self._transport.rank_of(device, self._lineup.grid.size) for device in message[:2])
        if source == target or self._transport.rank not in (source, target):
            return data
        return carry(Parcel(send.shape.elements[0], self._has_sizes), data, source, target, self._transport)


def _address(inst: Inst) -> str:
    """The same in any engine's copy of a module, and different for instructions that behave differently."""
    links = [getattr(inst.attrs, name, None) for name in ("channel_id", "replica_groups", "source_target_pairs")]
    place = inst.source.position(inst.start) if inst.source else inst.name
    return f"{inst.opcode} {place} {inst.shape} {links}"
