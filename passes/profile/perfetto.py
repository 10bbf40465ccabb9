"""A step as a Chrome trace, which Perfetto opens."""

import json
from typing import Any

from hlotool.passes.profile.report import Measured

_MICROSECONDS = 1e6


def perfetto_trace(measured: Measured) -> bytes:
    """The timeline, with a process for each device, and each event's line, scope and phase among its arguments."""
    origins = {each.instruction: each.origin for each in measured.kernels}
    timeline = measured.timeline()
    devices = dict.fromkeys([*measured.devices, *(each.device for each in timeline)])
    processes = {device: number for number, device in enumerate(devices, 1)}
    events: list[dict[str, Any]] = [_naming("process", name, number, 0) for name, number in processes.items()]
    lanes: dict[tuple[str, str], list[_Lane]] = {}
    count = 0
    for each in timeline:
        start, end = (round(moment * _MICROSECONDS, 3) for moment in (each.start, each.start + each.seconds))
        own, process = lanes.setdefault((each.device, each.track), []), processes[each.device]
        lane = next((lane for lane in own if lane.takes(start, end)), None)
        if lane is None:
            own.append(lane := _Lane(count := count + 1, end))
            events.append(_naming("thread", each.track, process, lane.number))
        origin = origins[each.name].to_json() if each.name in origins else {}
        place = {"pid": process, "tid": lane.number, "ts": start, "dur": round(end - start, 3)}
        events.append({"ph": "X", "name": each.name, "cat": each.kind, **place, "args": origin})
    return json.dumps({"displayTimeUnit": "ns", "traceEvents": events}).encode()


class _Lane:
    """Perfetto drops an event that overlaps another on its thread without lying inside it."""

    def __init__(self, number: int, end: float) -> None:
        self.number, self._open_until = number, [end]

    def takes(self, start: float, end: float) -> bool:
        while self._open_until and self._open_until[-1] <= start:
            self._open_until.pop()
        if self._open_until and end > self._open_until[-1]:
            return False
        self._open_until.append(end)
        return True


def _naming(what: str, name: str, process: int, thread: int) -> dict[str, Any]:
    return {"ph": "M", "name": f"{what}_name", "pid": process, "tid": thread, "args": {"name": name}}
