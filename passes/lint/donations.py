"""Rules about arguments whose memory a result could take over."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence, Set

from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import Shape
from hlotool.ir.tree import Path
from hlotool.passes.analysis.dataflow import Part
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
_ANY_FUNCTION = _UPDATING | opcodes_with(Trait.ELEMENTWISE)
_STATE_NAME = re.compile(r"(?:\w*_)?(?:state|carry|caches?|buffers?)")
_INPUT_NAME = re.compile(r"batch|inputs?|data|examples?|features|xs?|")  # or none
_POSITIONAL = {"args", "kwargs", "flat_args", "args_flat"}  # their parts are arguments of their own


def unused_donation(subject: Subject) -> Iterator[Waste]:
    module = subject.module
    if not (unused := _offered(subject) - _aliased(module)):
        return
    free, stated = _free_results(module), _donated(module)
    wholes = dict(subject.program.compilation.earliest.entry.root.shape.indexed_leaves())
    updates = {found: path for path in free for found in _updated(subject, path)}
    by_dims = {each.dims: path for path, shape in free.items() for each in (shape, wholes.get(path, shape))}
    unpaired = Counter(() if module.header.is_scheduled else map(device_bytes, free.values()))  # XLA has yet to choose
    for argument in (each for each in subject.program.arguments.values() if _place(each) in unused):
        size = device_bytes(argument.shape)
        if unpaired[size] and _place(argument) in stated:
            unpaired[size] -= 1
            continue
        path = updates.get(argument, by_dims.get((argument.whole or argument.shape).dims))
        if path is None:
            reason, advice = "no result of that size is left", "Return an array like it, or do not donate it."
        else:
            reason, advice = _why_unused(argument, free[path], wholes.get(path, free[path]))
        problem = f"{argument.name} is donated in vain: it is {argument.layout}, but {reason}"
        yield _waste(subject, argument, problem, advice)


def _why_unused(argument: Argument, theirs: Shape, their_whole: Shape) -> tuple[str, str]:
    """What keeps a result from taking an argument's memory, and what to do."""
    ours, whole = argument.shape, argument.whole or argument.shape
    if theirs.element_type is not ours.element_type:
        reason = f"the result that could take its place is {theirs.element_type}"
        return reason, f"Convert that result to {ours.element_type}, or keep the argument in {theirs.element_type}."
    if theirs.dims != ours.dims and their_whole.dims == whole.dims:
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
    unmatched: Counter[str] = Counter()
    free = {path: shape for path, shape in _free_results(module).items() if shape.byte_size >= _LEAST_BYTES}
    sources = {path: _updated(subject, path) for path in free}
    is_a_step = any(sources.values())
    for path, shape in free.items():
        found = sources[path]
        if is_a_step and not found:  # beside the weights, an optimiser's state may go through any function
            leaves = (each for each in _updated(subject, path, _ANY_FUNCTION) if each.name != each.top_level)
            found = [each for each in leaves if not _INPUT_NAME.fullmatch(each.top_level)]
        unmatched[str(shape)] += not found
        if not any(_place(each) in unused for each in found):  # else that donation was meant for this result
            fitting = [each for each in found if each.shape.element_type is shape.element_type and each not in updated]
            updated |= dict.fromkeys([each for each in fitting if _place(each) not in taken][:1])
    arguments = program.arguments.values()
    for each in arguments:  # a state may also be computed anew, and then only its name tells
        is_state = _STATE_NAME.fullmatch(each.top_level) and not each.is_named_as_weight
        if is_state and unmatched[str(each.shape)] and each not in updated and _place(each) not in taken:
            unmatched[str(each.shape)] -= 1
            updated[each] = None
    has_fixed_weights = any(
        each.is_named_as_weight and each not in updated and _place(each) not in taken for each in arguments
    )
    for argument in updated:
        if _is_only_an_input(subject, argument, has_fixed_weights):
            continue
        problem = f"{argument.name}, {argument.layout}, is not donated, so its old and its new value are both held"
        means = f"add {argument.top_level} to `donate_argnames`" if argument.is_named else "donate it"
        advice = f"If the caller drops the old value, {means}."
        yield _waste(subject, argument, problem, advice)


def _waste(subject: Subject, argument: Argument, problem: str, advice: str) -> Waste:
    parameter = argument.parameter
    place = subject.origin(next(iter(parameter.users), parameter))
    size, group = argument.device_bytes, (argument.top_level, advice)
    return Waste(parameter, place, problem, advice, size, None, argument.name, argument.family, group)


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
    donors = {each.top_level for each in arguments.values() if _place(each) in stated and each.is_named}
    donors -= _POSITIONAL
    return stated | {_place(each) for each in arguments.values() if each.top_level in donors}


def _free_results(module: Module) -> dict[Path, Shape]:
    taken = {each.output_index for each in module.header.input_output_alias}
    return {path: shape for path, shape in module.entry.root.shape.indexed_leaves() if path not in taken}


def _is_only_an_input(subject: Subject, argument: Argument, has_fixed_weights: bool) -> bool:
    """Whether a lone array is no state, although a result is it plus something.

    So it is with the input of residual layers, and with a term of a sum that is all that a function gives.
    """
    is_lone = argument.name == argument.top_level or not argument.is_named
    if not is_lone or argument.is_named_as_weight or _STATE_NAME.fullmatch(argument.name):
        return False
    uses = subject.flow.uses(Part(argument.parameter, argument.path)) or []
    if any(use.user and use.user.opcode in _IN_PLACE and use.operand == 0 for use in uses):
        return False
    is_a_term = len(uses) <= 1 and not any(use.user and use.user.opcode == "while" for use in uses)
    return has_fixed_weights or (is_a_term and not subject.module.entry.root.shape.is_tuple)


def _updated(subject: Subject, path: Path, through: Set[str] = _UPDATING) -> list[Argument]:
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
            for operand in _updated_operands(part, through):
                if not operand.shape.is_scalar and (step := Part(operand, (), part.calls)) not in depths:
                    depths[step] = depths[current] + (part.inst.opcode not in KEEPS_ELEMENTS)
                    pending.append(step)
    return sorted(found, key=_place)


def _updated_operands(part: Part, through: Set[str]) -> Sequence[Inst]:
    inst = part.inst
    if inst.op.plain == "all-gather":  # each device may update its own slice of a replicated weight
        return [inst.operands[part.path[-1] if len(inst.operands) > 1 and part.path else 0]]
    if inst.opcode in _IN_PLACE or inst.opcode == "dynamic-slice" or is_constraint(inst):
        return inst.operands[:1]
    if inst.opcode == "custom-call":  # cuBLAS adds its third operand to the product
        return inst.operands[2:3]
    return inst.operands if inst.opcode in through else ()
