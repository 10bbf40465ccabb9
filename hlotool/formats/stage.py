"""One module at one point of its compilation, and what it takes to read it."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from hlotool.formats import stages
from hlotool.formats.decoding import PACKING_SUFFIXES
from hlotool.formats.files import (
    all_read,
    display_name,
    load_each,
    read_bytes,
)
from hlotool.formats.stages import SNAPSHOT, SOURCE, DumpName
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.graph import Module
from hlotool.ir.shape import compatible, tuple_shape
from hlotool.text.parser import SyntaxErrors

if TYPE_CHECKING:
    from hlotool.formats.proto.files import Snapshot


class Contents(NamedTuple):
    """A module with all that its dump holds for running it."""

    module: Module
    snapshot: "Snapshot | None"
    constants_from: str | None  # the file that had the constants which this one left out


class Stage:
    """One module at one point of its compilation."""

    def __init__(self, name: DumpName, files: list[str]) -> None:
        self.name = name
        self.files = files  # the same stage in several formats, or all snapshots; the first one is read
        self.number = 0  # its place in the dump, by which `load` picks it
        self.number_in_file = 0
        self.own_name = ""  # the name in the module's header, if its file had to be read to find it
        self._outcome: Module | HloError | None = None
        self._content: bytes | None = None  # of a proto that was read already, as standard input can be only once

    @classmethod
    def of_file(cls, path: str) -> "Stage":
        """For a file of XLA's own, which holds one module."""
        return cls(stages.dump_name(path), [path])

    @classmethod
    def each_in(cls, name: DumpName, files: list[str], content: bytes | None = None) -> Iterator["Stage"]:
        """One for each module of any file, which is read as far as these are taken."""
        try:
            content = read_bytes(files[0]) if content is None else content
        except HloError as error:
            yield cls(name, files).holding(error, None)
            return
        for number, outcome in enumerate(load_each(files[0], content)):
            stage = cls(name, files).holding(outcome, content)
            stage.number_in_file = number
            yield stage

    def holding(self, outcome: Module | HloError, content: bytes | None) -> "Stage":
        module = outcome.remains if isinstance(outcome, SyntaxErrors) else outcome
        self._outcome, self.own_name = outcome, module.name if isinstance(module, Module) else ""
        self._content = content if isinstance(outcome, Module) and outcome.spelling is None else None
        return self

    @property
    def path(self) -> str:
        return self.files[0]

    @property
    def host(self) -> str:
        """The folder that it was dumped to. Each process of a job needs its own."""
        folder = os.path.dirname(self.path)
        is_nested = self.name.stage == SOURCE and os.path.basename(folder) == self.name.module
        return os.path.dirname(folder) if is_nested else folder

    @property
    def is_snapshot(self) -> bool:
        return SNAPSHOT in self.name.stage

    def read(self) -> Module | HloError:
        """The module as its file has it or, in its place, the reason why it cannot be read."""
        return self._outcome or next(load_each(self.path))

    def module(self) -> Module:
        """The same, but the reason is raised."""
        return all_read([self.read()])[0]

    def contents(self) -> Contents:
        """The module with what text leaves to the proto beside it: large constants, and the entry's shardings."""
        source = self if self._outcome else next(Stage.each_in(self.name, self.files))
        module = source.module()
        if source._content is None:
            return _completed(module, self.path)
        from hlotool.formats.proto.files import read_snapshot

        return _completed(module, self.path)._replace(snapshot=read_snapshot(source._content, display_name(self.path)))

    def __repr__(self) -> str:
        return f"Stage({self.name.module!r}, {self.name.stage!r})"


def proto_beside(path: str) -> str | None:
    """The proto that XLA dumped together with a text, if it is there."""
    stem = stages.stem_of(path)
    candidates = (stem + kind + packing for kind in (".hlo.pb", ".hlo.pbtxt") for packing in ("", *PACKING_SUFFIXES))
    return next((each for each in candidates if each != path and os.path.isfile(each)), None)


def _completed(module: Module, path: str) -> Contents:
    from hlotool.formats.elided import KnownConstants, elided_constants, with_constants

    sibling, is_elided = proto_beside(path), bool(elided_constants(module))
    lacks_shardings = module.spelling is not None and module.header.num_partitions > 1
    if sibling is None or not (is_elided or lacks_shardings):
        return Contents(module, None, None)
    outcome, known = Stage.of_file(sibling).read(), KnownConstants()
    if isinstance(outcome, HloError) and not is_elided:  # the text alone can be run, and `verify` reports the proto
        return Contents(module, None, None)
    (twin,) = all_read([outcome])
    known.learn(twin)
    module = with_constants(module, known.by_name) if is_elided else module.clone()
    for inst in elided_constants(module):
        message = f"the values of %{inst.name} are left out, and {sibling} has no such {inst.shape} constant"
        raise InputError(message, inst.span, "elided-constant")
    ours, theirs = (tuple_shape([*each.entry.signature.parameters, each.entry.root.shape]) for each in (module, twin))
    if compatible(ours, theirs):  # the text may have been edited
        recorded = twin.header
        module.header = module.header.replace(
            parameter_shardings=recorded.parameter_shardings, output_sharding=recorded.output_sharding
        )
    return Contents(module, None, sibling if is_elided else None)
