"""The sentences of the `stats` report, from its JSON. The command and the viewer both say these."""

from collections.abc import Iterator
from typing import Any

from hlotool.ir.wording import counted, in_thousands, in_units
from hlotool.passes.analysis.origin import short_line
from hlotool.passes.stats.roofline import in_time

Json = dict[str, Any]

_HOST_SPACE = "5"
_TELLING_PADDING = 0.05  # of the peak


class Caveat(str):
    """A sentence that says what the figures leave out or guess."""


def of_work(figures: Json) -> Iterator[str]:
    totals = figures["totals"]
    stage = figures["stage"] and f"The stage is {figures['stage']}."
    mesh = figures["mesh"] and f"The mesh is {', '.join(f'{axis}={size}' for axis, size in figures['mesh'].items())}."
    if stage or mesh:
        yield " ".join(filter(None, (stage, mesh)))
    who = "One run on one device" if figures["is_per_device"] else "One run of the whole program, not yet partitioned,"
    if figures["has_manual_regions"]:
        who = "One run, with each shard_map counted for one device and all else whole,"
    work = f"{who} does {in_thousands(totals['flops'], 'flop')} and moves {in_units(totals['bytes'])}."
    given, taken = in_units(totals["collective_bytes_in"]), in_units(totals["collective_bytes_out"])
    yield work + (f" Collectives take in {given} and give out {taken}." if figures["collective_traffic"] else "")
    if unknown := [loop for loop in figures["loops"] if loop["trips"] is None]:
        place = f" ({_place(unknown[0])})" if _place(unknown[0]) else ""
        yield Caveat(f"Counted as one trip: {counted(len(unknown), 'loop')} whose count is unknown{place}.")
    if calls := figures["uncounted_calls"]:
        listed = ", ".join(f"{counted(count, 'call')} of {name}" for name, count in calls.items())
        yield Caveat(f"Counted without flops: {listed}.")


def of_memory(figures: Json) -> Iterator[str]:
    peak = figures["peak"]
    source = f" ({_place(peak)})" if _place(peak) else ""
    kinds = ", ".join(f"{kind} {in_units(size)}" for kind, size in peak["by_kind"].items())
    yield f"Memory peaks at {in_units(peak['bytes'])}, at %{peak['instruction']}{source}: {kinds or 'no arrays'}."
    if peak["padding_bytes"] > _TELLING_PADDING * peak["bytes"]:
        yield f"{in_units(peak['padding_bytes'])} of that is padding, which fills arrays up to whole tiles."
    for space, size in peak["other_memory_spaces"].items():
        yield Caveat(f"Memory space {space}{' (the host)' if space == _HOST_SPACE else ''} peaks at {in_units(size)}.")
    if peak["is_estimate"]:
        low, high = (in_units(peak["bytes"] * factor) for factor in peak["measured_range"])
        yield Caveat(
            f"This is an estimate for one device. For nine in ten measured programs, XLA:GPU's own figure would be "
            f"{low} to {high}; `hlotool dump` gives it exactly."
        )


def of_time(figures: Json) -> Iterator[str]:
    model = figures["roofline"]
    inputs = model["inputs"]
    parts = ", ".join(f"{bound} {in_time(model[f'{bound}_seconds'])}" for bound in ("compute", "memory", "collectives"))
    hidden = f", and {in_time(model['hidden_seconds'])} more hidden behind kernels" if model["hidden_seconds"] else ""
    products = ", ".join(
        f"{in_thousands(rate, 'flop/s')} {name}" for name, rate in inputs["matrix_flops_per_second"].items()
    )
    launch = in_time(inputs["launch_seconds"])
    yield from (
        f"A roofline model of one run on an {model['gpu'].upper()} gives {in_time(model['seconds'])}: {parts}{hidden}.",
        f"This is an estimate. Each kernel takes {launch} to launch, and runs at:",
        f"  memory    {in_thousands(inputs['bytes_per_second'], 'B/s')}"
        + (", with fusion guessed" if inputs["assumes_fusion"] else ""),
        f"  products  {products}; other arithmetic {in_thousands(inputs['flops_per_second'], 'flop/s')}",
        f"  links     {in_thousands(inputs['link_bytes_per_second'], 'B/s')} among the {inputs['node_size']} GPUs of a "
        f"node, {in_thousands(inputs['network_bytes_per_second'], 'B/s')} for each GPU between nodes",
    )


def _place(entry: Json) -> str:
    line = entry["user_line"] and short_line(entry["user_line"])
    return ", ".join(filter(None, (line, "/".join(entry["scope"]), entry["phase"])))
