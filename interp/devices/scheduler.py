"""Runs the devices of a grid as coroutines.

A run goes in rounds. In each, every device that can move runs on to its next meeting, and then the
meetings that are complete are answered, in device order. A round in which nothing moves ends the
run: either all devices have finished, or this is a deadlock. `Rendezvous` decides who meets whom.

Over several processes, each hears where all devices stand and keeps the same account, so all agree
on what is complete or wrong. Arrays travel only within a meeting.
"""

import time
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hlotool.interp.base.engine import Device, Engine, Folding, Meeting, Trace
from hlotool.interp.base.host import Host
from hlotool.interp.base.recycling import Recycler
from hlotool.interp.base.system import usable_cores
from hlotool.interp.base.values import Value, misfit, one_array, parts_of, zeros
from hlotool.interp.base.workers import ThreadingChoice, share_out
from hlotool.interp.devices.collectives import Collective, Contributions, byte_count
from hlotool.interp.devices.transport import IN_PROCESS, Transport
from hlotool.ir.collector import collector_paused
from hlotool.ir.errors import Diagnostic, HloError, Note
from hlotool.ir.graph import Inst
from hlotool.ir.ops import DONES
from hlotool.passes.placing.lineup import Lineup, line_up
from hlotool.passes.placing.placement import Placement
from hlotool.passes.placing.rendezvous import Rendezvous
from hlotool.passes.spmd import deadlock
from hlotool.passes.spmd.meetings import Stop
from hlotool.passes.spmd.transfers import TRANSFERS, TransferKey

if TYPE_CHECKING:
    from hlotool.interp.devices.peers import Peers

_MANY_DEVICES = 64
_HEAVY_BYTES = 4 << 20  # a device that makes this much is worth a thread, until it has been timed


class Arrival(NamedTuple):
    """All that other processes need to know of a device that has stopped."""

    device: int
    inst: Inst
    ticket: int  # of the transfer that a done ends


class Pod:
    """Programs on their grid. It holds nothing that a run changes, so several threads may run it at once."""

    def __init__(
        self,
        programs: Placement | Lineup,
        engine: Engine,
        threads: int | None = None,
        transport: Transport | None = None,
    ) -> None:
        self.lineup, self.engine = line_up(programs), engine
        self.grid = self.lineup.grid
        self.threads = threads or usable_cores()
        self.transport = transport or IN_PROCESS
        self.devices = self.transport.devices(self.grid.size)
        self.warnings: list[Diagnostic] = []  # of the latest run that came to its end
        self._recycler = Recycler()
        self._sites: dict[Inst, Collective] = {}
        self._threading_choices: dict[Inst | None, ThreadingChoice] = {}
        made = sum(inst.shape.byte_size for inst in next(self.lineup.modules()).instructions())
        self._looks_heavy = made >= _HEAVY_BYTES

    def run(self, arguments: Sequence[Sequence[Value]], hosts: Sequence[Host], trace: Trace | None) -> list[Value]:
        """Takes the arguments and hosts of the devices in this process, and gives their results."""
        self._recycler.begin_run()
        if len(self.devices) < _MANY_DEVICES:
            return _Run(self, arguments, hosts, trace).to_end()
        with collector_paused():  # it would walk the state of every device again and again
            return _Run(self, arguments, hosts, trace).to_end()

    def site(self, inst: Inst, device: int) -> Collective:
        if inst not in self._sites:
            own_fold = self.engine.fold_for(inst) if isinstance(self.engine, Folding) else None
            module = self.lineup.placement(device).module
            self._sites[inst] = Collective(inst, module, self.grid, self.threads, self._recycler, own_fold)
        return self._sites[inst]

    @cached_property
    def peers(self) -> "Peers | None":
        """The other processes, if there are any."""
        if self.transport.size == 1:
            return None
        from hlotool.interp.devices.peers import Peers

        return Peers(self.lineup, self.transport)

    def threading_choice(self, after: Inst | None) -> ThreadingChoice:
        if after not in self._threading_choices:
            self._threading_choices[after] = ThreadingChoice(self._looks_heavy)
        return self._threading_choices[after]


class _Run:
    def __init__(
        self, pod: Pod, arguments: Sequence[Sequence[Value]], hosts: Sequence[Host], trace: Trace | None
    ) -> None:
        self.pod, self.grid, self.peers = pod, pod.grid, pod.peers
        self.trace = trace if pod.transport.is_leader else None
        self.account = Rendezvous(pod.lineup)
        self.hosts = dict(zip(pod.devices, hosts, strict=True))
        self.steps = {
            device: pod.engine.run(own, Device(*divmod(device, self.grid.partitions), self.hosts[device]))
            for device, own in zip(pod.devices, arguments, strict=True)
        }
        self.ready: dict[int, Value] = dict.fromkeys(pod.devices)  # the answer with which each goes on
        self.last: Inst | None = None  # where the latest answer was given
        self.results: dict[int, Value] = {}
        self.waiting: dict[int, Meeting] = {}
        self.messages: dict[TransferKey, Value] = {}  # sent to the devices here, and not yet received
        self.dones: dict[int, Inst] = {}  # where devices of any process wait for a transfer

    def to_end(self) -> list[Value]:
        try:
            while arrivals := self._round():
                self._settle(arrivals)
        finally:
            for steps in self.steps.values():
                # A thread that Ctrl-C has left behind may still be inside its device.
                if not getattr(steps, "gi_running", False):
                    steps.close()
        try:
            self.account.check_end()
        except HloError as error:
            raise self.account.explained(error) from None
        self.pod.warnings = self.account.warnings
        return [self.results[device] for device in self.pod.devices]

    def _round(self) -> list[Arrival]:
        """Run the devices that are ready. Return those of all processes that have stopped anew, in their order."""
        arrivals = []
        for device in self._advance():
            if meeting := self.waiting.get(device):
                inst, operands = meeting
                arrivals.append(
                    Arrival(device, inst, int(one_array(parts_of(operands[0])[1])) if inst.op.name in DONES else 0)
                )
        return [Arrival(*each) for each in self.peers.swap(arrivals, self._states)] if self.peers else arrivals

    def _advance(self) -> list[int]:
        ready, self.ready = self.ready, {}
        devices = sorted(ready)
        failed: set[int] = set()

        def step(index: int) -> None:
            device = devices[index]
            try:
                meeting = self.steps[device].send(ready.pop(device))
                self.waiting[device] = meeting
            except StopIteration as end:
                self.results[device] = end.value
            except HloError:
                failed.add(device)
                raise

        def cancel(first: int) -> None:
            for device in devices[first:]:
                self.hosts[device].deadline = 0.0

        try:
            if len(devices) > 1 and self.pod.threads > 1 and not self.hosts[devices[0]].observer:
                threading_choice = self.pod.threading_choice(self.last)
                side_by_side, start = threading_choice.side_by_side(), time.perf_counter()
                share_out(step, len(devices), self.pod.threads if side_by_side else 1, cancel)
                threading_choice.record(side_by_side, (time.perf_counter() - start) / len(devices))
            else:
                share_out(step, len(devices), 1)
        except HloError as error:
            raise self._placed(error, min(failed)) from error.__cause__
        return devices

    def _placed(self, error: HloError, device: int) -> HloError:
        """Add to a device's error which device that was and, if it ran out of time, what the others did."""
        if self.grid.size == 1:
            return error
        notes = [Note(f"this was on {self.grid.names([device])}")]
        if error.diagnostics[0].rule == "timeout":
            notes += self._states()
        return deadlock.with_notes(error, notes)

    def _answer(self, device: int, value: Value) -> None:
        self.ready[device], self.last = value, self.waiting.pop(device).inst

    def _settle(self, arrivals: list[Arrival]) -> None:
        """Answer all devices that need wait no longer."""
        together: dict[tuple[Collective, int], list[int]] = {}
        for device, inst, ticket in arrivals:
            if inst.op.name in TRANSFERS:
                self._transfer(device, inst, ticket)
                continue
            site = self.pod.site(inst, device)
            if seat := site.positions.get(device):
                together.setdefault((site, seat[0]), []).append(device)
            elif device in self.hosts:
                self._answer(device, site.alone(self.waiting[device].operands))
        try:
            meetings = [self.account.arrive(Stop(*place, tuple(devices))) for place, devices in together.items()]
            ended = self.account.mail.ended() if self.dones else []
        except HloError as error:
            raise self.account.explained(error) from None
        for stops in sorted(filter(None, meetings), key=lambda stops: max(stops[0].members)):
            self._meet(stops)
        for device, message in ended:
            self._end_transfer(device, message)

    def _meet(self, stops: list[Stop]) -> None:
        members = stops[0].members
        here: Contributions = {device: self.waiting[device].operands for device in members if device in self.hosts}
        first = next(stop for stop in stops if members[0] in stop.devices)
        site = self.pod.site(first.site.inst, members[0])
        if self.trace:
            self._tell(self.trace, site.inst, members, here.get(members[0]))
        if not here:
            return
        if self.peers and len(here) < len(members):
            share = self.peers.group(site, first.group).combine(here)
        else:
            share = site.combine(here)
        # Instructions that meet may differ in form, as a start does from a plain one.
        for stop in stops:
            own = {device: here[device] for device in stop.devices if device in here}
            for device, value in self.pod.site(stop.site.inst, stop.devices[0]).results(share, own):
                self._answer(device, value)

    def _tell(self, trace: Trace, inst: Inst, members: Sequence[int], operands: Sequence[Value] | None) -> None:
        """A bundle is told as the all-reduces that were written. Without `operands`, the sizes are their shapes'."""
        operands = operands or [zeros(operand.shape) for operand in inst.operands]
        parts = (self.pod.lineup.placement(members[0]).bundles or {}).get(inst.name)
        for part, value in zip(parts, operands, strict=True) if parts else [(inst, tuple(operands))]:
            text = f"{byte_count(value):,} bytes each from {self.grid.names(members, in_full=True)}"
            trace(f"{self.account.label(part, members[0])}: {text}")

    def _transfer(self, device: int, inst: Inst, ticket: int) -> None:
        if inst.op.name in DONES:
            self.dones[device] = inst
            return self.account.mail.wait(inst, device, ticket)
        ticket, message = self.account.mail.start(inst, device)
        data = None
        if device in self.hosts:
            data = _started_data(self.waiting[device], self.hosts[device])
            self._answer(device, (data, np.array(ticket, np.uint32), None))
        if message and self.peers:
            data = self.peers.carry(inst, data, message)
        if message and message.target in self.hosts:
            self.messages[message] = data

    def _end_transfer(self, device: int, message: TransferKey | None) -> None:
        inst, value = self.dones.pop(device), None
        shape = inst.shape.elements[0] if inst.opcode == "recv-done" else None
        if device in self.hosts:
            if shape is not None:
                value = self.messages.pop(message) if message else parts_of(self.waiting[device].operands[0])[0], None
                if message and (found := misfit(value[0], shape)):
                    problem = f"%{inst.name} expects {shape}, but {self.grid.names([message.source])} sent {found}"
                    raise HloError(problem, inst.span, "send-recv")
            self._answer(device, value)
        if self.trace and message:
            route = f"{self.grid.names([message.source])} to {self.grid.names([device])}"
            size = byte_count(value or zeros(inst.shape))
            self.trace(f"{self.account.label(inst, device)}: {size:,} bytes from {route}")

    def _states(self) -> list[Note]:
        """Of the devices here. In the middle of a round it is not known who has yet to come, so that is left out."""
        waits = []
        for device, (inst, _) in list(self.waiting.items()):
            if inst.opcode in DONES:
                waits.append(deadlock.Wait((device,), (), self.account.label(inst, device), inst.span, 0))
            elif inst.opcode not in TRANSFERS and (seat := self.pod.site(inst, device).positions.get(device)):
                waits.append(self.account.wait_at(Stop(self.pod.site(inst, device), seat[0], (device,))))
        return deadlock.states(deadlock.merged(waits), sorted(self.results), self.grid)


def _started_data(meeting: Meeting, host: Host) -> Value:
    """The first element of a send's or a recv's result. A host transfer is over at once."""
    inst, operands = meeting
    if inst.opcode == "recv":
        shape = inst.shape.elements[0]
        return host.read_infeed(inst, shape) if inst.attrs.is_host_transfer else zeros(shape)
    if inst.attrs.is_host_transfer:
        host.outfeed.append(operands[0])
    return operands[0]
