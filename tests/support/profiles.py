"""Profiles with a known answer: a training step, laid out as each platform's profiler records it."""

import gzip
import json
import random
from collections import Counter
from dataclasses import dataclass, field

import hlotool
from hlotool.formats.profile.schema import message_class

MICROSECOND = 10**6  # in picoseconds
TRIPS = 3
STEP = """\
HloModule jit_step, is_scheduled=true, num_partitions=4

sum {{
  a = f32[] parameter(0)
  b = f32[] parameter(1)
  ROOT c = f32[] add(a, b)
}}

body {{
  state = (s32[], f32[64,64]) parameter(0)
  i = s32[] get-tuple-element(state), index=0
  x = f32[64,64] get-tuple-element(state), index=1
  one = s32[] constant(1)
  next{n} = s32[] add(i, one), {loop}
  product{n} = f32[64,64] dot(x, x), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}, {up}
  squash{n} = f32[64,64] tanh(product{n}), {act}
  ROOT out = (s32[], f32[64,64]) tuple(next{n}, squash{n})
}}

more {{
  seen = (s32[], f32[64,64]) parameter(0)
  j = s32[] get-tuple-element(seen), index=0
  most = s32[] constant(3)
  ROOT less = pred[] compare(j, most), direction=LT
}}

ENTRY main {{
  w = f32[64,64] parameter(0)
  zero = s32[] constant(0)
  first = (s32[], f32[64,64]) tuple(zero, w)
  loop = (s32[], f32[64,64]) while(first), condition=more, body=body, {loop}
  y = f32[64,64] get-tuple-element(loop), index=1
  start = f32[64,64] all-reduce-start(y), channel_id=1, use_global_device_ids=true, replica_groups={{{{0,1}},{{2,3}}}},
    to_apply=sum, {back}
  beside{n} = f32[64,64] exponential(y), {back}
  done = f32[64,64] all-reduce-done(start), {back}
  ROOT update{n} = f32[64,64] subtract(done, beside{n}), {update}
}}
"""
PLACES = {
    "loop": ("jvp(layers)/while", 10),
    "up": ("jvp(layers)/while/body/up/dot_general", 11),
    "act": ("jvp(layers)/while/body/act/tanh", 12),
    "back": ("transpose(jvp(head))/psum", 13),
    "update": ("sub", 14),
}
MICROSECONDS = {"next": 2, "product": 400, "squash": 100, "beside": 60, "update": 30}
TRANSFER, GAP, PAUSE, COPY = 200, 5, 5000, 20  # microseconds


def step_text(suffix="", shift=0):
    """`suffix` renames the instructions, and `shift` moves all lines down."""
    places = {
        key: f'metadata={{op_name="jit(step)/{name}" source_file="model.py" source_line={line + shift}}}'
        for key, (name, line) in PLACES.items()
    }
    return STEP.format(n=suffix, **places)


@dataclass
class Event:
    name: str
    start: int
    duration: int
    stats: dict = field(default_factory=dict)
    display_name: str = ""
    shared_stats: dict = field(default_factory=dict)  # those of its metadata


class Job:
    """`seconds` is the truth by instruction, and `parts` that of a step. The device `late` takes twice as long."""

    def __init__(self, platform, runs=4, seed=0, late=None, slower=(), suffix="", shift=0, noise=0.02, graphs=False):
        self.platform, self.suffix, self.graphs = platform, suffix, graphs
        self.text = step_text(suffix, shift)
        self.planes, self.properties = {}, {}
        self.seconds, self._totals, self._links = Counter(), Counter(), 0
        self._random, self._late, self._slower, self._noise = random.Random(seed), late, dict(slower), noise
        moment = 1000 * MICROSECOND
        for run in range(runs):
            moment = self._step(run, moment) + PAUSE * MICROSECOND
        self.parts = {name: total / 1e12 / (4 * runs) for name, total in self._totals.items()}

    def _step(self, run, begin):
        arrivals = [self._loop(device, run, begin) for device in range(4)]
        ends = []
        for device, arrival in enumerate(arrivals):
            finish = max(arrivals[device & 2], arrivals[device | 1]) + TRANSFER * MICROSECOND
            hidden_until = self._compute("beside", device, run, arrival)
            self._collective(device, run, arrival, hidden_until, finish)
            self._totals["collectives"] += finish - hidden_until
            if self.platform == "GPU":
                self._line(device, "Stream #9(MemcpyD2D)").append(Event("MemcpyD2D", finish, COPY * MICROSECOND))
            self._totals["unattributed" if self.platform == "GPU" else "idle"] += COPY * MICROSECOND
            ends.append(self._compute("update", device, run, finish + COPY * MICROSECOND))
            if self.platform == "TPU":
                self._line(device, "XLA Modules").append(Event("jit_step(7)", begin, ends[-1] - begin))
        return max(ends)

    def _loop(self, device, run, begin):
        moment = begin
        for _ in range(TRIPS):
            for name in ("next", "product", "squash"):
                moment = self._compute(name, device, run, moment) + GAP * MICROSECOND
                self._totals["idle" if self.platform == "GPU" else "control"] += GAP * MICROSECOND
        if self.platform != "GPU":
            self._op("loop", device, run, begin, moment - begin)
        return moment

    def _compute(self, name, device, run, start):
        factor = self._slower.get(name, 1) * (2 if device == self._late else 1)
        duration = round(MICROSECONDS[name] * MICROSECOND * factor * (1 + self._noise * self._random.uniform(-1, 1)))
        self._op(name + self.suffix, device, run, start, duration)
        self.seconds[name + self.suffix] += duration / 1e12
        self._totals["compute"] += duration
        return start + duration

    def _collective(self, device, run, start, hidden_until, finish):
        if self.platform == "TPU":
            self._op("start", device, run, start, finish - start, line="Async XLA Ops")
            self._op("done", device, run, hidden_until, finish - hidden_until)
            self.seconds["done"] += (finish - hidden_until) / 1e12
        else:
            self._op("start", device, run, start, finish - start, is_aside=True)
            self.seconds["start"] += (finish - start) / 1e12

    def _op(self, name, device, run, start, duration, line="XLA Ops", is_aside=False):
        stats = {"hlo_op": name, "hlo_module": "jit_step", "program_id": 7}
        if self.platform == "TPU":
            event = Event(f"%{name} = f32[] op()", start, duration, {}, name, {"program_id": 7})
            self._line(device, line).append(event)
        elif self.platform == "GPU":
            kernel = "ncclDevKernel_AllReduce" if is_aside else name.replace(".", "_")
            stats |= {"hlo_op": "command_buffer_1"} if self.graphs and not is_aside else {}
            self._line(device, f"Stream #{7 + is_aside}(Compute)").append(Event(kernel, start, duration, stats))
            self._line(device, "XLA Ops").append(Event(name, start, duration, stats))
            self.host_line("launcher").append(Event("cuLaunchKernel", start - 9, 7, stats))
        else:
            self._links += 1
            stats |= {"run_id": run - 2, "device_ordinal": device, "_p": self._links}
            thread = self.host_line(f"worker/{2 * device + is_aside}")
            thread += [
                Event(name, start, duration, stats),
                Event(f"end: {name}", start + duration, 9, {"_c": self._links}),
            ]

    def host_line(self, name):
        return self.planes.setdefault("/host:CPU", {}).setdefault(name, [])

    def _line(self, device, name):
        return self.planes.setdefault(f"/device:{self.platform}:{device}", {}).setdefault(name, [])

    def xspace(self, modules=None):
        """`modules` maps names such as `jit_step(7)` to HLO text."""
        modules = {"jit_step(7)": self.text} if modules is None else modules
        space = message_class("XSpace")(planes=[modules_plane(modules)])
        for name, lines in self.planes.items():
            space.planes.append(_plane(name, lines, self.properties if name.startswith("/device") else {}))
        return space.SerializeToString()

    def chrome_trace(self):
        events = []
        for pid, (plane, lines) in enumerate(self.planes.items()):
            events.append({"ph": "M", "pid": pid, "name": "process_name", "args": {"name": plane}})
            for tid, (name, line) in enumerate(lines.items()):
                events.append({"ph": "M", "pid": pid, "tid": tid, "name": "thread_name", "args": {"name": name}})
                for each in line:
                    args = {
                        key: str(value) for key, value in each.stats.items() if key not in ("program_id", "_p", "_c")
                    }
                    times = {"ts": each.start / MICROSECOND, "dur": each.duration / MICROSECOND}
                    name = each.display_name or each.name
                    events.append({"ph": "X", "pid": pid, "tid": tid, **times, "name": name, "args": args})
        return gzip.compress(json.dumps({"displayTimeUnit": "ns", "traceEvents": [*events, {}]}).encode())


def modules_plane(modules):
    from hlotool.formats.proto.schema import message_class as hlo_class

    plane = message_class("XPlane")(name=b"/host:metadata")
    for number, (name, text) in enumerate(modules.items(), 1):
        proto = hlo_class("HloProto")()
        proto.hlo_module.ParseFromString(hlotool.to_proto(hlotool.parse(text)))
        entry = plane.event_metadata.add(key=number)
        entry.value.name = name.encode()
        entry.value.stats.add(metadata_id=1, bytes_value=proto.SerializeToString())
    return plane


def _plane(name, lines, properties):
    plane, stat_ids, event_ids = message_class("XPlane")(name=name.encode()), {}, {}

    def stats(values):
        for key, value in values.items():
            stat = message_class("XStat")(metadata_id=stat_ids.setdefault(key, len(stat_ids) + 1))
            if isinstance(value, str):
                stat.ref_value = stat_ids.setdefault(value, len(stat_ids) + 1)
            else:
                setattr(stat, "double_value" if isinstance(value, float) else "int64_value", value)
            yield stat

    for number, (line_name, events) in enumerate(lines.items()):
        # Lines count from moments of their own, in nanoseconds since 1970.
        line = plane.lines.add(name=line_name.encode(), timestamp_ns=1_700_000_000 * 10**9 + number)
        for each in events:
            if each.name not in event_ids:
                entry = plane.event_metadata.add(key=event_ids.setdefault(each.name, len(event_ids) + 1))
                entry.value.name, entry.value.display_name = each.name.encode(), each.display_name.encode()
                entry.value.stats.extend(stats(each.shared_stats))
            times = {"offset_ps": each.start - 1000 * number, "duration_ps": each.duration}
            event = message_class("XEvent")(metadata_id=event_ids[each.name], **times, stats=stats(each.stats))
            line.events.append(event.SerializeToString())
    plane.stats.extend(stats(properties))
    for key, number in stat_ids.items():
        plane.stat_metadata.add(key=number).value.name = key.encode()
    return plane
