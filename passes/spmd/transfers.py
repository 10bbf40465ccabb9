"""Which devices a send and a recv link, when they start, and which ones match."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.errors import Diagnostic, HloError, Note
from hlotool.ir.graph import Inst, Instruction, Module
from hlotool.ir.groups import GroupMode, Groups
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import Shape, joined
from hlotool.passes.spmd.deadlock import Wait
from hlotool.passes.spmd.grid import Grid

TRANSFERS = opcodes_with(Trait.TRANSFER)
_PAIRS = "_xla_send_recv_source_target_pairs"


def transfer_pairs(inst: Instruction[a.Transfer]) -> Groups | None:
    """The sources and targets of a send or a recv, if it names any."""
    text = dict(inst.common.frontend_attributes).get(_PAIRS)
    if text is None or inst.attrs.is_host_transfer:
        return None
    text = "".join(text.split())
    if not re.fullmatch(r"\{(\{\d{1,9},\d{1,9}\},?)*\}", text):
        raise HloError(f"{_PAIRS} must be a list such as {{{{0,1}},{{1,2}}}}", inst.span, "send-recv-pairs")
    return tuple((int(source), int(target)) for source, target in re.findall(r"(\d+),(\d+)", text))


def transfer_mode(inst: Instruction[a.Channel], grid: Grid) -> GroupMode:
    """Send and recv once had to have a channel, so with one partition their ids can only mean replicas."""
    return GroupMode.CROSS_PARTITION if inst.attrs.channel_id and grid.partitions > 1 else GroupMode.CROSS_REPLICA


def linked_channels(modules: Sequence[Module]) -> set[int]:
    """Those that have both a send and a recv."""
    sends, recvs = (
        {inst.attrs.channel_id for module in modules for inst in module.instructions() if inst.opcode == opcode}
        for opcode in ("send", "recv")
    )
    return {channel for channel in sends & recvs if channel is not None}


def with_early_starts(module: Module) -> Module:
    """Start every transfer as early as its operands and control edges allow.

    The text of a module that is not scheduled sets no order, so it must not be the cause of a deadlock.
    """
    module = module.clone()
    for computation in module.computations:
        dones_before: dict[Inst, int] = {}
        for inst in computation.instructions:
            before = max((dones_before[each] for each in inst.operands + inst.control_predecessors), default=0)
            dones_before[inst] = before + (inst.opcode in ("send-done", "recv-done"))
        if starts := [inst for inst in dones_before if inst.opcode in ("send", "recv")]:
            computation.restore_order(sorted(starts, key=dones_before.__getitem__))
    return module


class TransferKey(NamedTuple):
    """The key of the n-th message on a channel, or of the notice that its recv has started."""

    source: int
    target: int
    channel: int
    number: int
    is_notice: bool


class Ended(NamedTuple):
    """A device may go on from a done. `message` is what it has received, if anything."""

    device: int
    message: TransferKey | None


class Mail:
    """Matches the sends and recvs of one run. A start never waits; its done waits until the other side has started.

    A start leaves a ticket in its u32 context, which finds its way to the done. With the ticket 0, that need not wait.
    """

    def __init__(self, grid: Grid, channels: Collection[int], label: Callable[[Inst, int], str]) -> None:
        self._grid, self._channels, self._label = grid, channels, label
        self._peers: dict[Inst, dict[int, int] | None] = {}
        self._started: Counter[TransferKey] = Counter()
        self._issued: Counter[int] = Counter()
        self._tickets: dict[tuple[int, int], TransferKey] = {}
        self._posted: dict[TransferKey, Inst] = {}
        self.waiting: dict[int, tuple[Inst, TransferKey | None]] = {}

    def start(self, inst: Inst, device: int) -> tuple[int, TransferKey | None]:
        """Return the ticket of a send or a recv, and the key of the message that a send puts under way."""
        is_recv, peer = inst.opcode == "recv", self._peer(inst, device)
        if peer is None:
            return 0, None
        source, target = (peer, device) if is_recv else (device, peer)
        # XLA's GPU backend matches by the pairs alone, so its modules may give each side a channel of its own.
        has_channel = inst.attrs.channel_id in self._channels or self._peers[inst] is None
        first = TransferKey(source, target, (inst.attrs.channel_id or 0) if has_channel else 0, 0, is_recv)
        key = first._replace(number=self._started[first])
        self._started[first] += 1
        ticket = 0
        if is_recv or peer != device:  # a device can always leave a message for itself
            ticket = self._issued[device] = self._issued[device] % 0xFFFFFFFF + 1
            self._tickets[device, ticket] = key._replace(is_notice=not is_recv)
        if not is_recv or peer != device:
            self._posted[key] = inst
        return ticket, None if is_recv else key

    def wait(self, inst: Inst, device: int, ticket: int) -> None:
        """Note that a device has come to a done."""
        if ticket and (device, ticket) not in self._tickets:
            raise HloError(f"%{inst.name} ends a transfer that is not under way", inst.span, "send-recv")
        self.waiting[device] = inst, self._tickets.pop((device, ticket), None)

    def ended(self) -> list[Ended]:
        """The devices whose wait is over. Raises HloError if one gets a message that it cannot take."""
        over = sorted(device for device, (_, key) in self.waiting.items() if key is None or key in self._posted)
        found = []
        for device in over:
            inst, key = self.waiting.pop(device)
            start = self._posted.pop(key) if key else None
            if key and start and not key.is_notice:
                self._check_shapes(start, inst, key)
            found.append(Ended(device, None if key is None or key.is_notice else key))
        return found

    def waits(self) -> list[Wait]:
        return [
            Wait(
                (device,),
                (key.target if key.is_notice else key.source,),
                self._label(inst, device),
                inst.span,
                key.number,
            )
            for device, (inst, key) in self.waiting.items()
            if key
        ]

    def _check_shapes(self, send: Inst, done: Inst, key: TransferKey) -> None:
        """Dynamic sizes are known only to a real run, which checks them."""
        sent, expected = send.shape.elements[0], done.shape.elements[0]
        if sent is expected or not (sent.is_static and expected.is_static) or _bare(sent) == _bare(expected):
            return
        message = f"%{done.name} expects {expected}, but {self._grid.names([key.source])} sent {_bare(sent)}"
        notes = (
            Note(f"{self._grid.names([key.source])} sends at {self._label(send, key.source)}", send.span),
            Note(f"{self._grid.names([key.target])} receives at {self._label(done, key.target)}", done.span),
        )
        raise HloError([Diagnostic(message, done.span, "send-recv", notes=notes)])

    def _peer(self, inst: Inst, device: int) -> int | None:
        """Without pairs, a channel leads from a device to itself. The host is no peer."""
        if inst.attrs.is_host_transfer:
            return None
        if inst not in self._peers:
            pairs = transfer_pairs(inst)
            linked = transfer_mode(inst, self._grid).devices(pairs, *self._grid) if pairs else ()
            side = int(inst.opcode == "recv")
            peers = {pair[side]: pair[1 - side] for pair in linked}
            if len(peers) != len(linked):
                role = ("source", "target")[side]
                raise HloError(f"a device is the {role} of two pairs of %{inst.name}", inst.span, "send-recv-pairs")
            self._peers[inst] = None if pairs is None else peers
        known = self._peers[inst]
        return device if known is None else known.get(device)


def _bare(shape: Shape) -> str:
    """Without layouts."""
    if shape.is_tuple:
        return f"({', '.join(map(_bare, shape.elements))})"
    return f"{shape.element_type}[{joined(shape.dims)}]"
