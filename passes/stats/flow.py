"""Follows one array of a verified module while it is only moved, cut or converted: to its maker, or its users."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import Shape
from hlotool.ir.tree import Path, path_passed_on
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part

KEEPS_ELEMENTS = opcodes_with(Trait.REARRANGES) | {"convert", "copy"}
_KEEPS_SOME = KEEPS_ELEMENTS | {"slice", "dynamic-slice", "pad"}
_RELAYING = ("all-gather", "collective-permute")
_MOST_STEPS = 400  # from a value to its maker or its users; real chains take a few dozen


class Use(NamedTuple):
    """`user` reads the array as its `operand`. Without one, it leaves the entry or a loop's body at `path`."""

    user: Inst | None
    operand: int
    path: Path = ()


def shape_of(part: Part) -> Shape:
    return part.inst.shape.at(part.path) or part.inst.shape


def result_for(collective: Inst, index: int) -> Part:
    """The part of a collective's result that it makes of one operand."""
    path = (collective.op.state.result_at,) if collective.op.state else ()
    return Part(collective, (*path, index) if shape_of(Part(collective, path)).is_tuple else path)


def is_constraint(inst: Inst) -> bool:
    return inst.opcode == "custom-call" and inst.attrs.custom_call_target == "Sharding"


class Flow:
    def __init__(self, module: Module) -> None:
        self.callers = callers_of(module)
        self.dataflow = Dataflow(self.callers)

    def site(self, inst: Inst) -> Inst:
        """Where an op stands in the schedule: at the async start that wraps it, if one does."""
        callers = self.callers.get(inst.parent, [])
        return callers[0] if len(callers) == 1 and callers[0].opcode == "async-start" else inst

    def history(self, part: Part) -> list[Part]:
        """The ops that moved the array, latest first, and last the one that made it, if there is just one."""
        steps: list[Part] = []
        while len(steps) < _MOST_STEPS and len(found := self.dataflow.definitions(part) or []) == 1:
            inst, path, calls = found[0]
            steps.append(found[0])
            if inst.op.plain in _RELAYING and inst.operands:
                is_variadic = len(inst.operands) > 1 and bool(path) and inst.op.plain == "all-gather"
                part = Part(inst.operands[path[-1] if is_variadic else 0], (), calls)
            elif inst.opcode in _KEEPS_SOME or is_constraint(inst):
                part = Part(inst.operands[0], (), calls)
            else:
                break
        return steps

    def uses(self, part: Part, through: Collection[str] = KEEPS_ELEMENTS) -> list[Use] | None:
        """Those that do more to the array than the opcodes in `through`. None if there are too many to follow."""
        found: list[Use] = []
        pending, seen = [(part.inst, part.path)], set()
        while pending:
            for step in self._next(*pending.pop(), through):
                if isinstance(step, Use):
                    found.append(step)
                elif step not in seen:
                    seen.add(step)
                    pending.append(step)
            if len(seen) > _MOST_STEPS:
                return None
        return found

    def _next(self, inst: Inst, path: Path, through: Collection[str]) -> Iterator[Use | tuple[Inst, Path]]:
        for user in inst.users:
            if (prefix := path_passed_on(user)) is not None:
                if user.operands[0] is inst and path[: len(prefix)] == prefix:
                    yield user, path[len(prefix) :]
                continue
            for index in (at for at, operand in enumerate(user.operands) if operand is inst):
                if user.opcode == "tuple":
                    yield user, (index, *path)
                elif user.opcode in ("fusion", "call", "async-start"):
                    yield from ((each, path) for each in user.called[0].parameters[index : index + 1])
                elif user.opcode in through and (index == 0 or user.opcode == "concatenate"):
                    yield user, path
                else:
                    yield Use(user, index)
        if inst is inst.parent.root:
            callers = self.callers.get(inst.parent, [])
            if len(callers) != 1 or callers[0].opcode not in ("fusion", "call", "async-start"):
                yield Use(None, 0, path)
            else:
                yield callers[0], (1, *path) if callers[0].opcode == "async-start" else path

    def differs_by_device(self, index: Inst) -> bool:
        """Whether an index is computed from the device's id."""
        upstream = self.dataflow.upstream([Part(index)], lambda inst: not inst.shape.element_type.is_float)
        return any(Trait.DEVICE_ID in part.inst.op.traits for part, _ in islice(upstream, _MOST_STEPS))
