"""Which module a profile's events are of. They give its name, and mostly the id that XLA gave it."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

from hlotool.formats.profile.events import Trace
from hlotool.formats.profile.xspace import Program
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Module


class Holder(Protocol):
    def read(self) -> Module | HloError: ...


H = TypeVar("H", bound=Holder)


class Pairing:
    """Candidates come with the name and the id of their module."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._seconds = trace, trace.seconds_by_program()

    def busiest(self, name: str | None) -> Program | None:
        """Of all that ran, or of those with this name."""
        named = (each for each in self._seconds if name in (None, each.name))
        return max(named, key=self._seconds.__getitem__, default=None)

    def holder(self, program: Program, candidates: Mapping[H, tuple[str, int | None]]) -> H | None:
        """The one with its name and id. A function that was compiled twice is else told by its instructions."""
        named = [each for each, (name, _) in candidates.items() if program.name in ("", name)]
        same = [each for each in named if program.id is not None and candidates[each][1] == program.id]
        if same or not program.name:
            return next(iter(same), None)
        if len(named) < 2:
            return next(iter(named), None)
        ops = {label.op for label in self._trace.labels if label.program == program}
        return max(reversed(named), key=lambda each: _count_in(each.read(), ops))

    def programs_of(self, holder: H, candidates: Mapping[H, tuple[str, int | None]]) -> list[Program]:
        """Those of a module's events. Two compilations of one function are never added up."""
        name, number = candidates[holder]
        named = (each for each in self._seconds if each.name in ("", name))
        own = [each for each in named if self.holder(each, candidates) is holder]
        ids = {each.id for each in own} - {None}
        if len(ids) > 1:
            kept = number if number in ids else max(own, key=self._seconds.__getitem__).id
            return [each for each in own if each.id == kept]
        return own


def _count_in(module: Module | HloError, names: set[str]) -> int:
    return sum(inst.name in names for inst in module.instructions()) if isinstance(module, Module) else -1
