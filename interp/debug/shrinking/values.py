"""The values that a case's instructions have, with which they can be replaced."""

from contextlib import suppress

from hlotool.interp.base.values import Value, misfit, unflatten
from hlotool.interp.debug.nans import holds
from hlotool.interp.debug.shrinking.case import Column
from hlotool.interp.debug.watch import Event, Name, Room, name_of, watch
from hlotool.interp.runtime.inputs import filled
from hlotool.interp.runtime.job import Job
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Computation, Inst

_Devices = dict[tuple[int, int], Value]


class Values:
    """From one run. If there is no job, or where its run does not get, they are ones."""

    def __init__(self, job: Job | None) -> None:
        self._first: dict[Name, _Devices] = {}
        self._calls: dict[str, dict[Name, _Devices]] = {}  # the parameters of one later call of each computation
        self._spoilt: set[str] = set()
        self._room = Room()
        with suppress(HloError):  # the fault may be that the module cannot be run
            if job:
                watch(job, self._keep)

    def _keep(self, event: Event) -> None:
        name, device = name_of(event.inst), (event.replica, event.partition)
        if not event.visit and self._room.take(event.value):
            self._first.setdefault(name, {})[device] = event.value
        if name[0] in self._spoilt:
            return
        if event.inst.opcode == "parameter":
            self._calls.setdefault(name[0], {}).setdefault(name, {})[device] = event.value
        elif event.inst.operands and holds(event.value, "nan") and not holds(tuple(event.operands), "nan"):
            self._spoilt.add(name[0])

    def of(self, inst: Inst) -> Column:
        """At its first visit."""
        return _column(inst, self._first.get(name_of(inst), {}))

    def calls_of(self, computation: Computation) -> list[list[Column]]:
        """The arguments of its first call, and of the first to make a NaN or else of its last."""
        later = self._calls.get(computation.name, {})
        parameters = computation.parameters
        return [list(map(self.of, parameters)), [_column(each, later.get(name_of(each), {})) for each in parameters]]


def _column(inst: Inst, devices: _Devices) -> Column:
    column = [devices[each] for each in sorted(devices)]
    if column and not any(misfit(each, inst.shape) for each in column):
        return column
    return [
        unflatten(inst.shape, [filled(leaf, "ones", 0, ()) if leaf.is_array else None for leaf in inst.shape.leaves()])
    ]
