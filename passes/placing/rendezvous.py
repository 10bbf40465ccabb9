"""The account of one run: who stands where, which meetings are complete, and what is wrong if none can be.

It knows nothing of arrays. A real run and a dry run both keep one, and so do all ranks of an MPI run alike.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

from hlotool.ir.errors import Diagnostic, HloError, Note
from hlotool.ir.graph import Inst
from hlotool.passes.placing.lineup import Lineup
from hlotool.passes.spmd import deadlock
from hlotool.passes.spmd.meetings import GroupKey, Site, Stop
from hlotool.passes.spmd.mismatch import Partners
from hlotool.passes.spmd.transfers import Mail


class Rendezvous:
    def __init__(self, lineup: Lineup) -> None:
        self.lineup, self.grid = lineup, lineup.grid
        self.graphs: dict[int, int] = {}  # which of its graphs each device is in, if not the first
        self._is_one_program = lineup.is_one_program
        self._stops: dict[GroupKey, list[Stop]] = {}  # of each meeting that is not complete
        self._missing: dict[GroupKey, int] = {}
        self._held: dict[tuple[Site, int], int] = {}  # how often each group has met at each site
        self._held_by_all: Counter[Site] = Counter()
        self._latest: dict[int, tuple[Site, int]] = {}  # of several programs: each device's last meeting, and its graph
        self._partners = None if self._is_one_program else Partners(self.grid, lineup.numbering, self._name)

    @cached_property
    def mail(self) -> Mail:
        """The sends and recvs."""
        return Mail(self.grid, self.lineup.linked_channels, self.label)

    @property
    def warnings(self) -> list[Diagnostic]:
        return self._partners.warnings if self._partners else []

    def arrive(self, stop: Stop) -> list[Stop] | None:
        """Note that devices have come to a collective. If they complete its group, return all stops of the meeting.

        Raises HloError if those do not fit each other.
        """
        site, group, devices = stop
        missing = len(site.groups[group])
        if len(devices) == missing:
            stops = [stop]
        else:
            key = site.key(group, self._is_one_program)
            self._stops.setdefault(key, []).append(stop)
            missing = self._missing[key] = self._missing.get(key, missing) - len(devices)
            if missing:
                return None
            del self._missing[key]
            stops = self._stops.pop(key)
        if self._partners:
            self._partners.check(stops)
            for each in stops:
                self._latest.update(dict.fromkeys(each.devices, (each.site, self.graphs.get(each.devices[0], 0))))
        for place in {each[:2] for each in stops}:
            self._held[place] = self._held.get(place, 0) + 1
        return stops

    def arrive_together(self, site: Site, times: int) -> None:
        """All devices of one program come to a site at once, so each of its groups is complete."""
        self._held_by_all[site] += times
        if self._partners:
            self._latest.update(dict.fromkeys(site.positions, (site, self.graphs.get(0, 0))))

    def label(self, inst: Inst, device: int, graph: int | None = None) -> str:
        """What messages call an instruction of a device, by default in the graph that the device is in."""
        graph = self.graphs.get(device, 0) if graph is None else graph
        module = self.lineup.placement(device, graph).module
        return deadlock.label(inst, module, not self._is_one_program, graph if self.lineup.has_sequences else None)

    def _name(self, stop: Stop) -> str:
        return self.label(stop.site.inst, stop.devices[0])

    def wait_at(self, stop: Stop, awaited: Iterable[int] = ()) -> deadlock.Wait:
        meetings = self._held.get(stop[:2], 0) + self._held_by_all[stop.site]
        return deadlock.Wait(stop.devices, tuple(awaited), self._name(stop), stop.site.inst.span, meetings)

    def check_end(self) -> None:
        """Call this when no device can move. Raises HloError unless that is because all have finished."""
        if not self._stops and not ("mail" in vars(self) and self.mail.waiting):
            return
        waits = self.mail.waits()
        for stops in self._stops.values():
            if self._partners:
                self._partners.check(stops)
            present = {device for stop in stops for device in stop.devices}
            awaited = tuple(device for device in stops[0].members if device not in present)
            by_site: dict[Site, list[Stop]] = {}
            for stop in stops:
                by_site.setdefault(stop.site, []).append(stop)
            for same in by_site.values():
                devices = tuple(sorted(device for stop in same for device in stop.devices))
                waits.append(self.wait_at(same[0]._replace(devices=devices), awaited))
        finished = sorted(set(range(self.grid.size)).difference(*(wait.devices for wait in waits)))
        if self._is_one_program:
            raise deadlock.deadlock(waits, finished, self.grid)
        notes = [*self._why_apart(), *self._ends(finished)]
        raise deadlock.with_notes(deadlock.deadlock(waits, (), self.grid), notes)

    def _why_apart(self) -> list[Note]:
        """Why the first device that waits does not meet a member of its group."""
        stop_of = {device: stop for stops in self._stops.values() for stop in stops for device in stop.devices}
        for stops in sorted(self._stops.values(), key=lambda stops: min(min(stop.devices) for stop in stops)):
            stop = stops[0]
            for member in stop.members:
                other = stop_of.get(member) or self._passed_alone(member, stop.devices[0])
                if other is None or other.site.key(other.group, False) == stop.site.key(stop.group, False):
                    continue
                if set(other.members) != set(stop.members):
                    what, sides = "groups", [self.grid.names(each.members) for each in (stop, other)]
                else:
                    what, sides = "channels", [str(each.site.inst.attrs.channel_id or "none") for each in (stop, other)]
                one, two = self.grid.names(stop.devices[:1]), self.grid.names([member])
                return [Note(f"the {what} differ: for {one} it is {sides[0]}, but for {two} it is {sides[1]}")]
        return []

    def _passed_alone(self, device: int, waiter: int) -> Stop | None:
        """A device's last meeting, unless the waiter's own last one had the same groups, and so was its counterpart."""
        site, other = (self._latest[each][0] if each in self._latest else None for each in (device, waiter))
        if site is None or (other and other.groups == site.groups):
            return None
        return Stop(site, site.positions[device][0], (device,))

    def _ends(self, finished: Sequence[int]) -> list[Note]:
        """Where each device that has finished met others for the last time."""
        alike: dict[tuple[int, tuple[Site, int] | None], list[int]] = {}
        for device in finished:
            alike.setdefault((self.lineup.program_of[device], self._latest.get(device)), []).append(device)
        notes = []
        for (program, latest), devices in list(alike.items())[: deadlock.LISTED]:
            message = f"{self.grid.names(devices)} ran to the end of the program"
            if latest:
                site, graph = latest
                notes.append(
                    Note(f"{message}, and last met at {self.label(site.inst, devices[0], graph)}", site.inst.span)
                )
            else:
                graphs = self.lineup.programs[program]
                notes.append(
                    Note(f"{message} without a meeting", graphs[-1].module.entry.root.span if graphs else None)
                )
        if rest := sorted(device for devices in list(alike.values())[deadlock.LISTED :] for device in devices):
            notes.append(Note(f"{self.grid.names(rest)} ran to the end too"))
        return notes

    def explained(self, error: HloError) -> HloError:
        """An error of a meeting between several programs, with how they differ and the warnings that came before."""
        if not self._partners:
            return error
        notes = [self._partners.suspicion] if self._partners.suspicion else []
        if parting := self.lineup.parting:
            notes += [Note(parting.headline), *parting.notes]
        return type(error)([*deadlock.with_notes(error, notes).diagnostics, *self.warnings])
