"""Time `hlotool stats` on large profiles, as a whole process, and take its peak of memory.

python benchmarks/profiles.py [--events N] [--platform cpu|gpu]

Every event is an instruction's, with the stats that XLA gives it, and a profile of a tenth the size is timed too.
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import hlotool
from hlotool.formats.profile.schema import message_class
from hlotool.formats.proto.schema import message_class as hlo_class

KERNELS, DEVICES = 500, 8
KERNEL_PICOSECONDS, PERIOD_PICOSECONDS = 9 * 10**6, 10**7
STATS = ["", "hlo_op", "hlo_module", "program_id", "run_id", "device_ordinal", "_src", "_pt", "_p", "correlation_id"]
STAT = {name: number for number, name in enumerate(STATS)}
MODULE_NAME, FIRST_OP_NAME = len(STATS), len(STATS) + 1  # strings are kept among the names of the stats


def module_proto() -> bytes:
    """A chain in which every tenth instruction is a collective."""
    lines = [f"HloModule jit_step, replica_count={DEVICES}"]
    lines += ["sum { a = f32[] parameter(0)", "b = f32[] parameter(1)", "ROOT c = f32[] add(a, b) }"]
    lines += ["ENTRY main {", "op.0 = f32[1024] parameter(0)"]
    for number in range(1, KERNELS + 1):
        op = "tanh({})" if number % 10 else "all-reduce({}), replica_groups={{}}, to_apply=sum"
        place = f'op_name="jit(step)/layer{number // 10}/op" source_file="model.py" source_line={number % 50 + 1}'
        lines.append(f"op.{number} = f32[1024] {op.format(f'op.{number - 1}')}, metadata={{{place}}}")
    proto = hlo_class("HloProto")()
    proto.hlo_module.ParseFromString(hlotool.to_proto(hlotool.parse("\n".join([*lines, "}"]))))
    return proto.SerializeToString()


def encoded(stats: dict[str, int], field: str, **fields: int) -> bytes:
    """A part of an event. Parts that are put end to end are one event."""
    listed = [{"metadata_id": STAT[name], field: value} for name, value in stats.items()]
    return message_class("XEvent")(stats=listed, **fields).SerializeToString()


def add_events(line, device: int, runs: int, platform: str) -> None:
    names = [
        encoded({"hlo_op": FIRST_OP_NAME + at, "hlo_module": MODULE_NAME, "_src": 1}, "ref_value", metadata_id=at + 1)
        for at in range(KERNELS)
    ]
    event = message_class("XEvent")(duration_ps=KERNEL_PICOSECONDS)
    unique = event.stats.add(metadata_id=STAT["_p" if platform == "cpu" else "correlation_id"])
    for run in range(runs):
        of_cpu = {"run_id": run, "device_ordinal": device, "_pt": 0} if platform == "cpu" else {}
        of_run = encoded({"program_id": 1, **of_cpu}, "int64_value")
        for at, name in enumerate(names, run * KERNELS):
            event.offset_ps, unique.uint64_value = at * PERIOD_PICOSECONDS, device << 32 | at
            line.events.append(name + of_run + event.SerializeToString())


def write_profile(path: Path, runs: int, platform: str) -> None:
    space = message_class("XSpace")()
    entry = space.planes.add(name=b"/host:metadata").event_metadata.add(key=1)
    entry.value.name = b"jit_step(1)"
    entry.value.stats.add(metadata_id=1, bytes_value=module_proto())
    ops = [f"op.{at + 1}" for at in range(KERNELS)]
    for device in range(DEVICES):
        if platform == "gpu" or not device:
            plane = space.planes.add(name=f"/device:GPU:{device}".encode() if platform == "gpu" else b"/host:CPU")
            for number, name in enumerate([*STATS, "jit_step", *ops]):
                plane.stat_metadata.add(key=number).value.name = name.encode()
            for number, name in enumerate(ops, 1):
                plane.event_metadata.add(key=number).value.name = name.encode()
        add_events(plane.lines.add(name=f"Stream #{device}".encode()), device, runs, platform)
    path.write_bytes(space.SerializeToString())


def measure(events: int, platform: str, folder: Path) -> str:
    path, runs = folder / "host.xplane.pb", max(events // (KERNELS * DEVICES), 1)
    # In a process of its own, since a child's peak of memory starts from its parent's.
    writer = multiprocessing.Process(target=write_profile, args=(path, runs, platform))
    writer.start()
    writer.join()
    start = time.perf_counter()
    with open(folder / "report.json", "w+") as report:
        child = subprocess.Popen([sys.executable, "-m", "hlotool", "stats", path, "--format", "json"], stdout=report)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start
        assert status == 0
        report.seek(0)
        measured = json.load(report)["measured"]
    count = runs * KERNELS * DEVICES
    total = sum(kernel["seconds"] for kernel in measured["kernels"])
    assert measured["runs"] == runs and abs(total / (count * KERNEL_PICOSECONDS / 1e12) - 1) < 1e-9
    return (
        f"{count:>10,} events  {path.stat().st_size / 1e6:5.0f} MB  {seconds:5.1f} s  "
        f"{usage.ru_utime + usage.ru_stime:5.1f} s of CPU  peak {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--events", type=int, default=5_000_000)
    parser.add_argument("--platform", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for events in (options.events // 10, options.events):
            print(measure(events, options.platform, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
