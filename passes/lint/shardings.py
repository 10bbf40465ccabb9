"""Rules about arrays that are whole on every device."""

from collections.abc import Iterator
from functools import cache, partial

from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.ir.wording import in_units
from hlotool.passes.analysis.dataflow import Part
from hlotool.passes.analysis.memory import Buffer
from hlotool.passes.analysis.names import op_name
from hlotool.passes.analysis.origin import short_line
from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.lint.finding import Waste, place_of
from hlotool.passes.lint.subject import Subject
from hlotool.passes.stats.collectives import Collective, Moved
from hlotool.passes.stats.flow import KEEPS_ELEMENTS, result_for
from hlotool.passes.stats.mesh import spec_text

_LEAST_REPLICATED_BYTES = 4 << 20  # smaller arrays, such as biases and scales, are meant to be whole
_LEAST_GATHERED_BYTES = 1 << 16


def full_rematerialization(subject: Subject) -> Iterator[Waste]:
    constraints_near = cache(partial(_constraints_near, subject))
    for collective, array in _gathered_and_cut(subject):
        earlier = subject.flow.history(Part(collective.inst.operands[array.operand]))
        gathers = [each.inst for each in earlier if each.inst.op.plain == "all-gather"]
        axes = [axis for each in gathers for axis in subject.stats.explanation_of(each).axes] + [*collective.axes]
        over = " and ".join(dict.fromkeys(axes)) or collective.over
        name = f"{array.argument.name}, " if array.argument else ""
        problem = (
            f"{place_of(array.origin, collective.site)}: {name}{array.sharded.whole or array.shape} is gathered over "
            f"{over} into {in_units(array.bytes)} on each device, only to be cut again in another way"
        )
        advice = "Give it the same sharding on both sides, or move one mesh axis at a time with a constraint between."
        seconds = subject.seconds(collective.inst) * collective.share_of(array)
        stated = constraints_near((array.sharded.whole or array.shape).size, tuple(map(numberless, array.origin.scope)))
        yield Waste(collective.site, array.origin, problem + stated, advice, array.bytes * collective.runs, seconds)


def _gathered_and_cut(subject: Subject) -> Iterator[tuple[Collective, Moved]]:
    """The partitioner's last resort: all that reads a gathered array takes a slice at an offset of its own device's."""
    flow = subject.flow
    for collective in subject.stats.collectives:
        if collective.inst.op.plain != "all-gather" or _is_manual(collective.site):
            continue
        for array in (each for each in collective.arrays if each.bytes >= _LEAST_GATHERED_BYTES):
            uses = flow.uses(result_for(collective.inst, array.operand), KEEPS_ELEMENTS | {"pad", "slice"}) or []
            cuts = [use.user for use in uses if use.user and use.user.opcode == "dynamic-slice" and use.operand == 0]
            if (
                cuts
                and len(cuts) == len(uses)
                and all(any(map(flow.differs_by_device, cut.operands[1:])) for cut in cuts)
            ):
                yield collective, array


def _is_manual(inst: Inst) -> bool:
    return "shard_map" in op_name(inst) or "shmap_body" in op_name(inst)


def _constraints_near(subject: Subject, size: int, layer: tuple[str, ...]) -> str:
    """Those on arrays of a size in a layer, or else anywhere."""
    alike = [each for each in subject.program.constraints if each.shape.size == size and each.origin.user_line]
    near = [each for each in alike if tuple(map(numberless, each.origin.scope)) == layer] or alike
    stated = list(
        dict.fromkeys(f"{spec_text(each.spec)} at {short_line(each.origin.user_line or '')}" for each in near)
    )
    return f" (constraints on this shape: {', '.join(stated[:3])})" if stated else ""


def large_replicated(subject: Subject) -> Iterator[Waste]:
    program = subject.program
    if program.partitions == 1:
        return
    axes = f" over {' or '.join(program.mesh.sizes)}" if program.mesh else ""
    where = f"whole on each of the {program.partitions:,} devices"

    def saved(size: int) -> int:
        return size - size // program.partitions

    for each in program.arguments.values():
        if each.is_replicated and each.shape.byte_size >= _LEAST_REPLICATED_BYTES:
            problem = f"{each.name}, {each.shape}, is {where}"
            advice = f"Shard it{axes} in `in_shardings`, or where it is made."
            size, place = saved(each.shape.byte_size), subject.origin(next(iter(each.parameter.users), each.parameter))
            yield Waste(each.parameter, place, problem, advice, size, None, each.name, each.family, each.top_level)
    for buffer in _whole_values(subject):
        inst, place = buffer.inst, subject.origin(buffer.inst)
        what, means = ("result", "out_shardings") if buffer.kind == "result" else ("value", "with_sharding_constraint")
        problem = f"{place_of(place, inst)}: the {what} {buffer.values[0].shape} is {where}"
        yield Waste(inst, place, problem, f"Shard it{axes} with `{means}`.", saved(buffer.bytes))


def _whole_values(subject: Subject) -> Iterator[Buffer]:
    """Those at the peak that are as large as in the global program.

    A gathered argument and its gradient are whole for a while by design, and so are partial sums and what is cut again.
    """
    program = subject.program
    if not program.compilation.source or program.has_manual_regions:
        return
    wholes = [
        each.whole
        for each in program.arguments.values()
        if each.whole and (each.is_replicated or program.is_weight(each))
    ]
    weight_sizes = {whole.size // layers for whole in wholes for layers in (1, *whole.dims[:1]) if layers > 0}
    weight_sizes |= {array.shape.size for each in subject.stats.collectives for array in each.arrays if array.argument}
    cut_again = {array.shape.size for _, array in _gathered_and_cut(subject)}
    ours, theirs = (each.entry.root.shape.leaves() for each in (subject.module, program.compilation.source))
    results = list(zip(ours, theirs, strict=False))
    # One result's part may have the shape of another's whole.
    uncut = {part.dims for part, _ in results} - {part.dims for part, whole in results if part.dims != whole.dims}
    replicated = {each.shape.dims for each in program.arguments.values() if each.is_replicated}
    for buffer in subject.peak.live:
        value = buffer.values[0]
        if buffer.bytes < _LEAST_REPLICATED_BYTES or value.shape.size in cut_again:
            continue
        if buffer.kind == "result":
            if (dims := buffer.values[-1].shape.dims) in uncut and dims not in replicated:
                yield buffer
        elif buffer.kind == "temporary" and value.shape.size not in weight_sizes:
            twins = next(iter(program.global_twins(value.inst)), [])
            is_whole = max((each.shape.size for each in twins), default=0) == value.shape.size
            uses = subject.flow.uses(Part(value.inst, value.path)) or [] if is_whole else []
            if uses and not any(use.user and Trait.REDUCES_DEVICES in use.user.op.traits for use in uses):
                yield buffer
