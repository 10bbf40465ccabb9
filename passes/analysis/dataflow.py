"""Where a value comes from, across tuples, calls, branches and loops."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.op import Trait
from hlotool.ir.tree import path_passed_on
from hlotool.passes.analysis.calls import Callers

# Calls can multiply the paths to a value without end.
_MOST_STEPS = 10_000


class Part(NamedTuple):
    """The part of an instruction's result at `path` in its nested tuples.

    `calls` are the instructions through which a search came into its computation, innermost last. Where there are
    none, any caller may be meant.
    """

    inst: Inst
    path: tuple[int, ...] = ()
    calls: tuple[Inst, ...] = ()


class Dataflow:
    """For a verified module, whose callers are given."""

    def __init__(self, callers: Callers) -> None:
        self._callers = callers

    def passed_from(self, part: Part) -> list[Part] | None:
        """The parts of which this one is an unchanged copy, whichever way control goes. None if it is made here."""
        inst, path, calls = part
        if (prefix := path_passed_on(inst)) is not None:
            return [Part(inst.operands[0], (*prefix, *path), calls)]
        match inst.opcode:
            case "tuple" if path:
                return [Part(inst.operands[path[0]], path[1:], calls)]
            case "call" | "fusion" | "conditional":
                return [Part(callee.root, path, (*calls, inst)) for callee in inst.called]
            case "while":
                return _loop_state(inst, path, calls)
            case "async-start" if path[:1] == (1,):
                return [Part(inst.attrs.calls.root, path[1:], (*calls, inst))]
            case "parameter":
                given = [_arguments(part, caller) for caller in self._callers_of(part)]
                return [each for found in given for each in found] if given and all(given) else None
            case "copy":
                return [Part(inst.operands[0], path, calls)]
            case "copy-start" if path[:1] in ((0,), (1,)):
                return [Part(inst.operands[0], path[1:], calls)]
        return None

    def sources(self, part: Part) -> list[Part]:
        """All the parts on which this one depends directly. A branch's selector and a loop's test are among them."""
        inst, _, calls = part
        if (passed := self.passed_from(part)) is not None:
            return passed + _deciders(inst, calls)
        if inst.opcode == "parameter":
            return [each for caller in self._callers_of(part) for each in _inputs_and_callees(caller, calls[:-1])]
        return _inputs_and_callees(inst, calls)

    def upstream(
        self, starts: Iterable[Part], looks_through: Callable[[Inst], bool] | None = None, by_caller: bool = False
    ) -> Iterator[tuple[Part, int]]:
        """The starts and all that they depend on, nearest first, each with its number of steps from a start.

        The search goes past only the instructions that pass `looks_through`. With `by_caller` it leaves a computation
        by the call that it came in through, which is more exact, and may take a step for each of very many paths.
        """
        steps = dict.fromkeys(starts, 0)
        pending = deque(steps)
        while pending:
            part = pending.popleft()
            yield part, steps[part]
            for source in self.sources(part) if looks_through is None or looks_through(part.inst) else ():
                source = source if by_caller else Part(source.inst, source.path)
                if source not in steps:
                    steps[source] = steps[part] + 1
                    pending.append(source)

    def definitions(self, part: Part, stop: Callable[[Part], bool] | None = None) -> list[Part] | None:
        """The parts that make the value, or at which `stop` ends the search. None if there are too many ways."""
        found, pending, seen = [], [part], {part}
        while pending:
            current = pending.pop()
            passed = None if stop and stop(current) else self.passed_from(current)
            if passed is None:
                found.append(current)
                continue
            pending += [each for each in dict.fromkeys(passed) if each not in seen]
            seen.update(passed)
            if len(seen) > _MOST_STEPS:
                return None
        return found

    def _callers_of(self, parameter: Part) -> list[Inst]:
        return list(parameter.calls[-1:]) or self._callers.get(parameter.inst.parent, [])


def _deciders(inst: Inst, calls: tuple[Inst, ...]) -> list[Part]:
    if inst.opcode == "while":
        return [Part(inst.attrs.condition.root, (), (*calls, inst))]
    return [Part(inst.operands[0], (), calls)] if inst.opcode == "conditional" else []


def _inputs_and_callees(inst: Inst, calls: tuple[Inst, ...]) -> list[Part]:
    callees = inst.called if Trait.RUNS_CALLEE in inst.op.traits else ()
    roots = [Part(callee.root, (), (*calls, inst)) for callee in callees]
    return [Part(operand, (), calls) for operand in inst.operands] + roots


def _loop_state(loop: Instruction[a.While], path: tuple[int, ...], calls: tuple[Inst, ...]) -> list[Part]:
    return [Part(loop.operands[0], path, calls), Part(loop.attrs.body.root, path, (*calls, loop))]


def _arguments(parameter: Part, caller: Inst) -> list[Part]:
    """What a caller passes whole for a parameter. A reduce or a scan passes elements, and so gives nothing here."""
    inst, path, outer = parameter.inst, parameter.path, parameter.calls[:-1]
    if caller.opcode == "while":
        return _loop_state(caller, path, outer)
    if caller.opcode == "conditional":
        pairs = zip(caller.attrs.branches, caller.operands[1:], strict=False)  # the module may have errors
        return [Part(operand, path, outer) for branch, operand in pairs if branch is inst.parent]
    if caller.opcode in ("call", "fusion", "async-start") and inst.attrs.number < len(caller.operands):
        return [Part(caller.operands[inst.attrs.number], path, outer)]
    return []
