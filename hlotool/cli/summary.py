"""The headline figures of a module, which `list` and `stats` share."""

from hlotool.ir.wording import in_thousands, in_units
from hlotool.passes.stats import Summary

TITLES = (">instructions", ">devices", ">collectives", ">flops", ">memory")


def summary_cells(summary: Summary) -> list[str]:
    return [
        f"{summary.instructions:,}",
        f"{summary.devices:,}",
        f"{summary.collectives:,}",
        "-" if summary.flops is None else in_thousands(summary.flops),
        "-" if summary.memory_bytes is None else in_units(summary.memory_bytes),
    ]
