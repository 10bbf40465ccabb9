"""Who calls whom, what can run, and walking through calls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, NamedTuple, TypeVar

from hlotool.ir import limits
from hlotool.ir.common import MAIN_THREAD
from hlotool.ir.errors import LimitError
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with

V = TypeVar("V")
Callers = dict[Computation, list[Inst]]

# The instructions of their computations are kernels. Those of fusions and reducers are parts of one.
RUNS_KERNELS = opcodes_with(Trait.CONTROL_FLOW)


def callers_of(module: Module) -> Callers:
    """For each computation, the instructions that name it, in the module's order."""
    callers: Callers = {each: [] for each in module.computations}
    for inst in module.instructions():
        if inst.op.call_fields:
            for callee in dict.fromkeys(inst.called):
                callers.setdefault(callee, []).append(inst)
    return callers


def callees_of(computation: Computation) -> list[Computation]:
    return [callee for inst in computation.instructions if inst.op.call_fields for callee in inst.called]


def check_call_depth(module: Module) -> None:
    """Raise LimitError if calls nest too deeply for a pass or an engine that recurses over them."""
    if len(module.computations) <= limits.CALL_DEPTH:
        return
    depths: dict[Computation, int] = {}
    for computation in reversed(module.computations):
        depth = depths.get(computation, 1)
        if depth > limits.CALL_DEPTH:
            raise LimitError(f"calls nest deeper than the limit of {limits.CALL_DEPTH}", computation.span)
        for callee in callees_of(computation):
            depths[callee] = max(depths.get(callee, 1), depth + 1)


def kernel_callees_of(computation: Computation) -> list[Computation]:
    return [callee for inst in computation.instructions if inst.op.name in RUNS_KERNELS for callee in inst.called]


def reached(
    module: Module, callees: Callable[[Computation], Iterable[Computation]] = callees_of
) -> Iterator[Computation]:
    """Yield the entry and what it reaches, callers first. A computation may be edited before its callees are read."""
    found = {module.entry}
    for computation in module.computations[::-1]:
        if computation in found:
            yield computation
            found.update(callees(computation))


def kernel_computations(module: Module) -> list[Computation]:
    """The computations whose instructions are kernels, callees first: the entry, and what its control flow runs."""
    return list(reached(module, kernel_callees_of))[::-1]


def plain_callee(inst: Inst) -> Computation | None:
    """The computation of a call or a fusion, whose parameters are the operands and whose root is the result."""
    return inst.called[0] if inst.op.name in ("call", "fusion") else None


class _Frame(NamedTuple, Generic[V]):
    computation: Computation
    remaining: Iterator[Inst]
    values: dict[Inst, V]
    call: Inst | None


def walk_inlined(
    computation: Computation,
    arguments: Sequence[V] | None,
    visit: Callable[[Inst, list[V]], V],
    callee_of: Callable[[Inst], Computation | None] = plain_callee,
) -> V:
    """Give each instruction a value of any kind, as if calls were inlined, and return the root's.

    `visit` makes a value from those of the operands. It does not see the instructions for which `callee_of` gives a
    computation, but that computation's instructions, once for each call. It sees no parameters, unless `arguments` is
    None, and then only the outermost ones.
    """

    def frame_of(callee: Computation, given: Sequence[V] | None, call: Inst | None) -> _Frame[V]:
        values = {} if given is None else dict(zip(callee.parameters, given, strict=False))
        return _Frame(callee, iter(callee.instructions), values, call)

    frames = [frame_of(computation, arguments, None)]
    while True:
        current, remaining, values, call = frames[-1]
        for inst in remaining:
            if inst in values:
                continue
            operands = [values[operand] for operand in inst.operands]
            if inst.op.call_fields and (callee := callee_of(inst)):
                frames.append(frame_of(callee, operands, inst))
                break
            values[inst] = visit(inst, operands)
        else:
            frames.pop()
            if call is None:
                return values[current.root]
            frames[-1].values[call] = values[current.root]


def is_async_wrapper(inst: Inst) -> bool:
    """Whether it is the start of one op that is made async, as all on the main thread must be."""
    if inst.op.name != "async-start":
        return False
    callee = inst.attrs.calls
    return callee.thread == MAIN_THREAD or len(callee.instructions) == len(callee.parameters) + 1
