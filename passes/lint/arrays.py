"""Rules about single arrays and ops: constants, padding, and sums in no fixed order."""

from collections.abc import Iterator

from hlotool.ir.graph import Inst
from hlotool.ir.wording import in_units
from hlotool.passes.analysis.calls import reached
from hlotool.passes.analysis.dataflow import Part
from hlotool.passes.analysis.sharing import device_bytes
from hlotool.passes.lint.finding import Waste, place_of
from hlotool.passes.lint.subject import Subject
from hlotool.passes.stats.describe import padding_bytes

_LEAST_CONSTANT_BYTES = 1 << 18
_LEAST_PADDED_FACTOR = 1.3
_EXACT_REDUCERS = frozenset(("maximum", "minimum", "and", "or", "xor"))


def large_constant(subject: Subject) -> Iterator[Waste]:
    for computation in reached(subject.module):
        for inst in computation.instructions:
            if inst.opcode != "constant" or inst.shape.byte_size < _LEAST_CONSTANT_BYTES:
                continue
            # XLA gives a constant the place of the function that it was inlined from, or none.
            users = (use.user for use in subject.flow.uses(Part(inst)) or () if use.user)
            places = (subject.origin(each) for each in (*users, inst))
            place = next((each for each in places if each.user_line), subject.origin(inst))
            problem = f"{place_of(place, inst)}: a constant {inst.shape} is compiled into the program"
            advice = "It slows each compilation: pass the array as an argument, not in a closure."
            yield Waste(inst, place, problem, advice, device_bytes(inst.shape), group="all")


def padding(subject: Subject) -> Iterator[Waste]:
    for buffer in subject.peak.live:
        value, added = buffer.values[0], padding_bytes(buffer)
        if not added or value.bytes < _LEAST_PADDED_FACTOR * value.shape.byte_size:
            continue
        argument, place = subject.program.arguments.get((value.inst, value.path)), subject.origin(value.inst)
        problem = (
            f"{argument.name if argument else place_of(place, value.inst)}: the layout {value.shape.layout} pads "
            f"{value.shape} from {in_units(value.shape.byte_size)} to {in_units(value.bytes)}"
        )
        advice = "Put a long dimension last, merge the short ones, or make their sizes multiples of the tile's."
        name, group = (argument.name, argument.top_level) if argument else (None, None)
        yield Waste(value.inst, place, problem, advice, added, None, name, group=group)


def nondeterministic(subject: Subject) -> Iterator[Waste]:
    for computation in reached(subject.module):
        for inst in computation.instructions:
            if reason := _why_unordered(inst):
                place = subject.origin(inst)
                problem = f"{place_of(place, inst)}: {reason}, so its result on a GPU may differ from run to run"
                advice = "Pass `unique_indices=True` where that holds, or set `--xla_gpu_deterministic_ops=true`."
                yield Waste(inst, place, problem, advice, 0)


def _why_unordered(inst: Inst) -> str | None:
    is_float = any(not leaf.element_type.is_integer for leaf in inst.shape.leaves()) if inst.op.call_fields else False
    if inst.opcode == "select-and-scatter":
        overlaps = any(each.stride < each.size for each in inst.attrs.window)
        return (
            "the gradient of a pooling with windows that overlap adds in no fixed order"
            if overlaps and is_float
            else None
        )
    if inst.opcode != "scatter" or inst.attrs.unique_indices:
        return None
    indices, reducer = inst.operands[len(inst.operands) // 2].shape, inst.attrs.to_apply.root.opcode
    updates = (
        size
        for dim, size in enumerate(indices.dims)
        if dim not in (inst.attrs.index_vector_dim, *inst.attrs.scatter_indices_batching_dims)
    )
    if all(size == 1 for size in updates) or reducer in _EXACT_REDUCERS:
        return None
    if reducer == "parameter":
        return "a scatter keeps any one of the updates that have the same index"
    return "a scatter combines the floats that have the same index in no fixed order" if is_float else None
