"""Rules about arguments whose memory a result could take over."""

from collections import deque
from collections.abc import Iterator, Sequence

from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import Shape
from hlotool.ir.tree import Path
from hlotool.passes.analysis.dataflow import Part
from hlotool.passes.analysis.names import argument_name
from hlotool.passes.analysis.sharing import device_bytes
from hlotool.passes.lint.finding import Waste
from hlotool.passes.lint.subject import Subject
from hlotool.passes.stats.flow import KEEPS_ELEMENTS, is_constraint, shape_of
from hlotool.passes.stats.program import Argument

Place = tuple[int, Path]  # a parameter's number, and a path in it

_LEAST_BYTES = 1 << 16  # of one array
_MOST_STEPS = 300  # from a result back to the argument that it updates; Adam takes a dozen
_SPARE_STEPS = 1  # by which one term of a moving average may be further away than the other
_IN_PLACE = frozenset(("dynamic-update-slice", "scatter"))
# A state is scaled, added to, clipped or replaced. What goes through any other function is an activation.
_UPDATING = KEEPS_ELEMENTS | {"add", "subtract", "multiply", "divide", "negate", "select", "clamp"}
_POSITIONAL = {"args", "kwargs", "flat_args", "args_flat"}  # their parts are arguments of their own


def unused_donation(subject: Subject) -> Iterator[Waste]:
    module = subject.module
    if not (unused := _offered(subject) - _aliased(module)):
        return
    free = _free_results(module)
    updates = {found: path for path in free for found in _updated(subject, path)}
    stated = _donated(module)
    sizes = [device_bytes(shape) for shape in free.values()]
    for argument in subject.program.arguments.values():
        size = device_bytes(argument.shape)
        if _place(argument) not in unused:
            continue
        if size in sizes and _place(argument) in stated and not module.header.is_scheduled:  # not paired yet
            sizes.remove(size)
            continue
        reason, advice = _why_unused(subject, argument, free, updates.get(argument))
        yield _waste(
            subject, argument, f"{argument.name} is donated in vain: it is {argument.layout}, but {reason}", advice
        )


def _why_unused(subject: Subject, argument: Argument, free: dict[Path, Shape], path: Path | None) -> tuple[str, str]:
    ours, whole = argument.shape, argument.whole or argument.shape
    wholes = dict(subject.program.compilation.earliest.entry.root.shape.indexed_leaves())
    alike = (at for at, shape in free.items() if shape.dims == ours.dims or wholes.get(at, shape).dims == whole.dims)
    path = next(alike, None) if path is None else path
    if path is None:
        return "no result of that size is left", "Return an array of its shape and type, or do not donate it."
    theirs = free[path]
    if theirs.element_type is not ours.element_type:
        reason = f"the result that could take its place is {theirs.element_type}"
        return reason, f"Convert that result to {ours.element_type}, or keep the argument in {theirs.element_type}."
    if theirs.dims != ours.dims and wholes.get(path, theirs).dims == whole.dims:
        reason = f"a device holds {ours} of it and {theirs} of the result that could take its place"
        return reason, "Give that result the same sharding, in `out_shardings`."
    return f"the nearest result is {theirs.to_text()}", "Give that result the argument's shape and layout."


def missing_donation(subject: Subject) -> Iterator[Waste]:
    module, program = subject.module, subject.program
    if program.compilation.is_of_torch and not program.compilation.is_compiled:
        return  # PyTorch-XLA pairs arguments and results after it has logged a graph
    taken = _offered(subject)
    unused = taken - _aliased(module)
    updated: dict[Argument, None] = {}
    for path, shape in _free_results(module).items():
        found = _updated(subject, path) if shape.byte_size >= _LEAST_BYTES else []
        if not any(_place(each) in unused for each in found):  # else that donation was meant for this result
            fitting = [each for each in found if each.shape.element_type is shape.element_type and each not in updated]
            updated |= dict.fromkeys([each for each in fitting if _place(each) not in taken][:1])
    arguments = program.arguments.values()
    has_fixed_weights = any(
        each.is_named_as_weight and each not in updated and _place(each) not in taken for each in arguments
    )
    for argument in updated:
        # The residual layers of a model keep the shape of its input, which is no state for all that.
        is_activation = has_fixed_weights and argument.name == argument.top_level and not argument.is_named_as_weight
        if is_activation and not _is_carried(subject, argument):
            continue
        problem = f"{argument.name}, {argument.layout}, is not donated, so its old and its new value are both held"
        advice = f"If the caller drops the old value, add {argument.top_level} to `donate_argnames`."
        yield _waste(subject, argument, problem, advice)


def _waste(subject: Subject, argument: Argument, problem: str, advice: str) -> Waste:
    parameter = argument.parameter
    place = subject.origin(next(iter(parameter.users), parameter))
    group = argument.top_level if not argument.name.startswith("%") else ""
    return Waste(
        parameter,
        place,
        problem,
        advice,
        device_bytes(argument.shape),
        None,
        argument.name,
        argument.family,
        (group, advice if group else ""),
    )


def _place(argument: Argument) -> Place:
    return argument.parameter.attrs.number, argument.path


def _aliased(module: Module) -> set[Place]:
    return {(each.operand, each.operand_index) for each in module.header.input_output_alias}


def _donated(module: Module) -> set[Place]:
    return _aliased(module) | set(module.header.buffer_donor)


def _offered(subject: Subject) -> set[Place]:
    """All that the caller donates. JAX donates whole arguments, and drops the leaves that fit no result unrecorded."""
    module, earliest, arguments = subject.module, subject.program.compilation.earliest, subject.program.arguments
    is_same_call = len(earliest.entry.parameters) == len(module.entry.parameters)
    stated = _donated(module) | (_donated(earliest) if is_same_call else set())
    donors = {each.top_level for each in arguments.values() if _place(each) in stated and argument_name(each.parameter)}
    donors -= _POSITIONAL
    return stated | {_place(each) for each in arguments.values() if each.top_level in donors}


def _free_results(module: Module) -> dict[Path, Shape]:
    taken = {each.output_index for each in module.header.input_output_alias}
    return {path: shape for path, shape in module.entry.root.shape.indexed_leaves() if path not in taken}


def _is_carried(subject: Subject, argument: Argument) -> bool:
    """Whether the program writes into it, as into a cache."""
    uses = subject.flow.uses(Part(argument.parameter, argument.path)) or []
    return any(use.user and use.user.opcode in _IN_PLACE and use.operand == 0 for use in uses)


def _updated(subject: Subject, path: Path) -> list[Argument]:
    """The arguments of which a result may be the new value, element for element: the nearest, by number."""
    start = Part(subject.module.entry.root, path)
    result, depths = shape_of(start), {start: 0}
    pending, found = deque([start]), dict[Argument, int]()
    while pending and len(depths) < _MOST_STEPS:
        current = pending.popleft()
        if found and depths[current] > min(found.values()) + _SPARE_STEPS:
            break
        for part in subject.flow.dataflow.definitions(current) or ():
            if (argument := subject.program.argument_at(part)) and argument.shape.dims == result.dims:
                found.setdefault(argument, depths[current])
            for operand in _updated_operands(part.inst):
                if operand.shape.size == result.size and (step := Part(operand, (), part.calls)) not in depths:
                    depths[step] = depths[current] + (part.inst.opcode not in KEEPS_ELEMENTS)
                    pending.append(step)
    return sorted(found, key=_place)


def _updated_operands(inst: Inst) -> Sequence[Inst]:
    if inst.opcode in _IN_PLACE or is_constraint(inst):
        return inst.operands[:1]
    if inst.opcode == "custom-call":  # cuBLAS adds its third operand to the product
        return inst.operands[2:3]
    return inst.operands if inst.opcode in _UPDATING else ()
