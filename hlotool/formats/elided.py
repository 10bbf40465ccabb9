"""Values for the large constants that XLA's text leaves out, and writes as `{...}`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from hlotool.ir import attrs as a
from hlotool.ir.graph import Instruction, Module
from hlotool.ir.literal import Literal, Scalar
from hlotool.ir.shape import Shape, compatible

Constant = Instruction[a.Constant]

_CLONED = re.compile(r"\.clone.*")


def elided_constants(module: Module) -> list[Constant]:
    return [inst for inst in _constants(module) if inst.attrs.literal.is_elided]


def with_constants(module: Module, value_of: Callable[[Constant], Literal | None]) -> Module:
    """A copy in which each `{...}` has the value that `value_of` gives it, if any. Without any, the argument."""
    if not elided_constants(module):
        return module
    from hlotool.ir.rewriter import Rewriter

    edit = Rewriter(module)
    for inst in elided_constants(edit.module):
        if literal := value_of(inst):
            edit.change(inst, literal=literal)
    return edit.finish(prune=False)


class KnownConstants:
    """The constants of other files of the same program. Most keep their names from stage to stage."""

    def __init__(self) -> None:
        self._by_name: dict[str, Literal] = {}

    def learn(self, module: Module) -> None:
        for inst in _constants(module):
            if not inst.attrs.literal.is_elided:
                self._by_name[inst.name] = inst.attrs.literal

    def learn_by_shape(self, module: Module, twin: Module) -> None:
        """Learn a module's constants from the same program under other names, where a shape has one value there."""
        values = _by_shape(inst.attrs.literal for inst in _constants(twin))
        for inst in elided_constants(module):
            if len(own := values.get(str(inst.shape), set())) == 1:
                (self._by_name[inst.name],) = own

    def by_name(self, inst: Constant) -> Literal | None:
        """The value of the constant with this name and shape, or of the one that it is a clone of."""
        known = self._by_name.get(inst.name) or self._by_name.get(_CLONED.sub("", inst.name))
        return known if known and compatible(known.shape, inst.shape) else None

    def guesses(self, module: Module) -> dict[str, Literal]:
        """By name, for each `{...}` whose shape has just one known value, that value. It may be another constant's."""
        unknown = elided_constants(module)
        values = _by_shape(self._by_name.values()) if unknown else {}
        candidates = {inst.name: values.get(str(inst.shape), set()) for inst in unknown}
        return {name: next(iter(found)) for name, found in candidates.items() if len(found) == 1}


def _by_shape(literals: Iterable[Literal]) -> dict[str, set[Literal]]:
    values: dict[str, set[Literal]] = {}
    for literal in literals:
        values.setdefault(str(literal.shape), set()).add(literal)
    return values


def _constants(module: Module) -> Iterator[Constant]:
    return (inst for inst in module.instructions() if inst.opcode == "constant")


def with_made_up_values(module: Module, values_for: Callable[[Shape], Sequence[Scalar]]) -> Module:
    """A copy in which each array that a `{...}` stands for, in a tuple too, has the values given for its shape."""

    def fill(literal: Literal) -> Literal:
        shape = literal.shape
        if not literal.is_elided:
            return literal
        if shape.is_tuple:
            return Literal(shape, (), tuple(map(fill, literal.elements or [Literal(x, None) for x in shape.elements])))
        return Literal(shape, values_for(shape) if shape.is_array else ())

    return with_constants(module, lambda inst: fill(inst.attrs.literal))
