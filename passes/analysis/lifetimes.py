"""A module's schedule as one sequence of steps, and the steps during which each array must be kept.

The instructions of a loop, of each branch and of a call come just before the instruction that runs them, as in XLA.
That is why this is a walk of its own: `walk_inlined` goes through plain calls, but into no loop or branch.
"""

from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

from hlotool.ir import tree
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.op import StartState, Trait
from hlotool.ir.ops import OPS, opcodes_with
from hlotool.ir.shape import Shape
from hlotool.passes.analysis.calls import RUNS_KERNELS
from hlotool.passes.analysis.sharing import Path, overwrites

# They need no array of their own, nor keep their operand alive. A done does that, until the start's work is over.
_NAMES_ONLY = opcodes_with(Trait.ALIAS) | {name for name, op in OPS.items() if op.passes_on == ()}
_SEND_STATE = StartState(operands_at=0, result_at=2)  # its result is a token


class Lifetime:
    """One array that an instruction makes. It is needed from step `start` to step `end`, both included."""

    __slots__ = ("bytes", "end", "holder", "inst", "path", "reads", "replaces", "shape", "start", "updates")

    def __init__(self, inst: Inst, path: Path, shape: Shape, size: int, start: int) -> None:
        self.inst, self.path, self.shape, self.bytes = inst, path, shape, size
        self.start = self.end = start
        self.holder = inst  # the last instruction whose result it is, or is a part of
        self.reads: Sequence[Lifetime] = ()  # if it is not stored: what it is computed from where it is used
        self.replaces: list[Lifetime] = []  # those whose memory it can take, if this is their last use
        self.updates: Lifetime | None = None  # the one that it changes in place


Tree = tree.Tree[Lifetime]
_Walk = Generator[tuple[Computation, Sequence[Tree]], Tree, Tree]


class Assumptions(NamedTuple):
    """How an engine keeps values."""

    order: Callable[[Computation], list[Inst]]
    size: Callable[[Inst, Shape], int]  # of one array of an instruction's result
    is_stored: Callable[[Inst], bool]  # otherwise it is a view, or is computed inside its users


def part_at(values: Tree, path: Sequence[int]) -> Lifetime | None:
    """The array at a path that may not exist, as one from an annotation may not."""
    for index in path:
        if isinstance(values, Lifetime) or not 0 <= index < len(values):
            return None
        values = values[index]
    return values if isinstance(values, Lifetime) else None


class Timeline:
    """The steps and values of one run of a verified computation.

    Calls can multiply the steps without end. After `most_steps`, a computation is therefore one step, which takes
    the bytes that `scratch` gives for it.
    """

    def __init__(
        self, computation: Computation, assumed: Assumptions, most_steps: int, scratch: Callable[[Computation], int]
    ) -> None:
        self._assumed, self._most_steps, self._scratch = assumed, most_steps, scratch
        self.steps: list[Inst] = []
        self.values: list[Lifetime] = []
        self.joined: list[tuple[Lifetime, Lifetime]] = []  # control flow puts the two in one place
        self.arguments = [self._make(each, each.shape) for each in computation.parameters]
        self.result = self._run(computation, self.arguments)
        for value in reversed(self.values):
            for source in value.reads:
                source.end = max(source.end, value.end)

    def _run(self, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        walks = [self._walk(computation, arguments)]
        result: Any = None
        while walks:
            try:
                walks.append(self._walk(*walks[-1].send(result)))
                result = None
            except StopIteration as finished:
                walks.pop()
                result = finished.value
        final: Tree = result
        return final

    def _walk(self, computation: Computation, arguments: Sequence[Tree]) -> _Walk:
        """Yields each computation that it needs run, with the arguments, and gets its result back."""
        trees = dict(zip(computation.parameters, arguments, strict=False))
        for inst in self._assumed.order(computation):
            if inst not in trees:
                operands = [trees[operand] for operand in inst.operands]
                if inst.op.name in RUNS_KERNELS:
                    trees[inst] = yield from self._control_flow(inst, operands)
                else:
                    trees[inst] = self._step(inst, operands)
            for value in tree.leaves(trees[inst]):
                value.holder = inst
            self.steps.append(inst)
        result = trees[computation.root]
        self._keep(result, len(self.steps) - 1)
        return result

    def _step(self, inst: Inst, operands: list[Tree]) -> Tree:
        opcode, now = inst.op.name, len(self.steps)
        if opcode in _NAMES_ONLY:
            return tree.passed_on(inst, operands) if opcode in tree.PASSING_ON else operands[0]
        for operand in operands:
            self._keep(operand, now)
        if opcode in tree.PASSING_ON:
            return tree.passed_on(inst, operands)
        if opcode == "recv-done" and isinstance(operands[0], tuple):
            return operands[0][0], ()
        if (inst.op.state or opcode == "send") and inst.shape.is_tuple:
            return self._started(inst, operands)
        if not self._assumed.is_stored(inst):
            value = self._value(inst, (), inst.shape, 0)
            value.reads = [each for each in operands if isinstance(each, Lifetime)]
            return value
        result = self._make(inst, inst.shape)
        given = tuple(operands)
        for each in overwrites(inst):
            new = part_at(result, each.path)
            old = part_at(given, (each.operand, *each.operand_path))
            if new and old and each.is_update:
                new.updates = old
            elif new and old:
                new.replaces += [old] if old.bytes else old.reads
        return result

    def _started(self, inst: Inst, operands: list[Tree], result: Tree | None = None) -> Tree:
        operands_at, result_at = inst.op.state or _SEND_STATE
        parts: list[Tree] = []
        for index, shape in enumerate(inst.shape.elements):
            if index == operands_at:
                parts.append(
                    tuple(operands) if shape.is_tuple and len(shape.elements) == len(operands) else operands[0]
                )
            elif index == result_at and result is not None:
                parts.append(result)
            else:
                parts.append(self._make(inst, shape, (index,)))
        return tuple(parts)

    def _control_flow(self, inst: Inst, operands: list[Tree]) -> _Walk:
        if len(self.steps) >= self._most_steps:
            return self._in_one_step(inst, operands)
        if inst.op.name == "while":
            return (yield from self._loop(inst, operands[0]))
        if inst.op.name == "conditional":
            return (yield from self._branches(inst, operands))
        (callee,) = inst.called
        if len(callee.parameters) != len(operands):  # an async call that gets operands later
            return self._in_one_step(inst, operands)
        first = len(self.values)
        result = yield callee, operands
        if inst.op.name == "call":
            return result
        # An async call may run until its done, so it holds all that it uses until then.
        held = self._value(inst, (), inst.shape, 0)
        held.reads = [each for each in self.values[first:-1] if each.bytes]
        return (*self._started(inst, operands, result), held)  # type: ignore[misc]

    def _loop(self, loop: Inst, initial: Tree) -> _Walk:
        """The parts of the state that the body hands on unchanged stay where they are."""
        body, first = loop.attrs.body, len(self.values)
        self._keep(initial, len(self.steps))
        state = self._changing(loop, initial, body.root, ())
        changing = self.values[first:]
        yield loop.attrs.condition, [state]
        self._keep(state, len(self.steps))
        first_in_body = len(self.steps)
        following = yield body, [state]
        final = self._changing(loop, state, body.root, ())
        for value in changing:
            after_body = part_at(following, value.path)
            if after_body and after_body.start >= first_in_body and after_body.inst.op.name != "constant":
                self.joined.append((value, after_body))
        self._keep(final, len(self.steps))
        return final

    def _changing(self, loop: Inst, before: Tree, update: Inst | None, path: Path) -> Tree:
        """New values for the parts of a loop's state that change. `update` is the body's result at `path`, if known."""
        if update and _is_state(update, path):
            return before
        shape = loop.shape.at(path) or loop.shape
        if isinstance(before, tuple) and shape.is_tuple:
            updates = update.operands if update and update.op.name == "tuple" else [None] * len(shape.elements)
            pairs = enumerate(zip(before, updates, strict=False))
            return tuple([self._changing(loop, part, each, (*path, index)) for index, (part, each) in pairs])
        value = self._make(loop, shape, path)
        if isinstance(value, Lifetime) and isinstance(before, Lifetime):
            value.updates = before
        return value

    def _branches(self, inst: Inst, operands: list[Tree]) -> _Walk:
        first = len(self.steps)
        self._keep(operands[0], first)
        results = []
        for branch, operand in zip(inst.attrs.branches, operands[1:], strict=True):
            results.append((yield branch, [operand]))
        chosen = self._make(inst, inst.shape)
        for value in tree.leaves(chosen):
            for result in results:
                given = part_at(result, value.path)
                if given and given.start >= first and given.inst.op.name != "constant":
                    self.joined.append((value, given))
                elif given:
                    value.updates = given
        return chosen

    def _in_one_step(self, inst: Inst, operands: list[Tree]) -> Tree:
        self._keep(tuple(operands), len(self.steps))
        self._value(inst, (), inst.shape, max(map(self._scratch, inst.called)))
        if inst.op.name == "while":
            return self._changing(inst, operands[0], inst.attrs.body.root, ())
        return self._started(inst, operands) if inst.op.state else self._make(inst, inst.shape)

    def _make(self, inst: Inst, shape: Shape, path: Path = ()) -> Tree:
        if shape.is_tuple:
            return tuple([self._make(inst, each, (*path, index)) for index, each in enumerate(shape.elements)])
        return self._value(inst, path, shape, self._assumed.size(inst, shape))

    def _value(self, inst: Inst, path: Path, shape: Shape, size: int) -> Lifetime:
        self.values.append(Lifetime(inst, path, shape, size, len(self.steps)))
        return self.values[-1]

    def _keep(self, values: Tree, step: int) -> None:
        if isinstance(values, tuple):
            for part in values:
                self._keep(part, step)
        elif values.end < step:
            values.end = step


def _is_state(inst: Inst, path: Path) -> bool:
    """Whether an instruction of a loop's body is the part of its parameter at `path`."""
    for index in reversed(path):
        if inst.op.name != "get-tuple-element" or inst.attrs.index != index:
            return False
        inst = inst.operands[0]
    return inst.op.name == "parameter"
