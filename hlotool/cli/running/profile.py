"""The report of `run --profile`."""

import os
from collections.abc import Sequence
from typing import Any

from hlotool.cli.measured_report import measured_sections
from hlotool.cli.output import say, write_result
from hlotool.cli.running.options import Options
from hlotool.cli.tables import table
from hlotool.interp.base.measured import Profile
from hlotool.passes.profile.perfetto import perfetto_trace

_SHOWN = 30
_GROUPS_SHOWN = 10


def _cells(kernel: dict[str, Any], total: float) -> Sequence[str]:
    seconds = max(kernel["seconds"], 1e-9)
    rates = (f"{kernel[amount] / seconds / 1e9:.1f}" if kernel[amount] else "-" for amount in ("bytes", "flops"))
    names = (kernel[key] or "-" for key in ("place", "kind", "shape", "instruction", "line"))
    figures = [f"{seconds * 1e3:.3f}", f"{seconds / total:.0%}", str(kernel["calls"]), *rates]
    return [*figures, *map(str, names), os.path.basename(kernel["source"] or "-")]


def report_profile(profile: Profile, options: Options) -> None:
    if options.form == "text":
        _show(profile)
    if options.perfetto:
        write_result(perfetto_trace(profile.measured), options.perfetto)


def _show(profile: Profile) -> None:
    kernels = profile.kernels
    total = max(sum(kernel["seconds"] for kernel in kernels), 1e-9)
    titles = [
        ">ms",
        ">share",
        ">calls",
        ">GB/s",
        ">GFLOP/s",
        "on",
        "kernel",
        "result",
        "instruction",
        ">line",
        "source",
    ]
    for line in table(titles, [_cells(kernel, total) for kernel in kernels[:_SHOWN]]).splitlines():
        say(line)
    if rest := kernels[_SHOWN:]:
        say(
            f"{len(rest)} more kernels take {sum(each['seconds'] for each in rest) * 1e3:.3f} ms; --format json has all"
        )
    for section in measured_sections(profile.measured, _GROUPS_SHOWN, with_kernels=False):
        for line in ("", *section.splitlines()):
            say(line)
    for note in ("", *profile.measured.notes):
        say(note)
    say("compile: " + ", ".join(f"{name} {seconds * 1e3:.0f} ms" for name, seconds in profile.compile.items()))
