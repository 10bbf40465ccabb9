"""MLIR as the parser leaves it: the same for the generic and the pretty form."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hlotool.ir.errors import Source, Span
from hlotool.ir.shape import Shape
from hlotool.ir.values import Metadata

# What is known of a place, the most telling part first. A string is an alias, which may be defined further down.
Location = tuple["Metadata | CallSite | str", ...]


class CallSite(NamedTuple):
    callee: Location
    caller: Location


class Symbol(str):
    """The `name` of `@name`."""


class Opaque(NamedTuple):
    """An attribute of a dialect that means nothing to HLO."""

    text: str


class FunctionType(NamedTuple):
    inputs: tuple[Shape, ...]
    results: tuple[Shape, ...]


class Dictionary(dict[str, Any]):
    """`{a = 1}`, or the members of `#stablehlo.gather<...>`. A unit attribute is True."""

    text = "{}"

    def __init__(self) -> None:
        super().__init__()
        self.places: dict[str, tuple[int, int]] = {}

    def merge(self, other: "Dictionary") -> None:
        self.update(other)
        self.places.update(other.places)


class Value:
    """A result of `producer`, or else an argument of `region`."""

    __slots__ = ("end", "index", "location", "name", "producer", "region", "shape", "start")

    def __init__(self, name: str, shape: Shape, start: int, end: int) -> None:
        self.name = name
        self.shape = shape
        self.start = start
        self.end = end
        self.index = 0
        self.location: Location = ()
        self.producer: Operation | None = None
        self.region: Region | None = None


class Region:
    """One block. `captures` is the ordered set of outer values that it uses, at any depth."""

    def __init__(self, parent: "Region | None") -> None:
        self.parent = parent
        self.arguments: list[Value] = []
        self.operations: list[Operation] = []
        self.captures: dict[Value, None] = {}

    def walk(self) -> Iterator["Operation"]:
        pending = [self]
        while pending:
            for operation in pending.pop().operations:
                yield operation
                pending += operation.regions


class Operation:
    __slots__ = (
        "attributes",
        "dialect",
        "end",
        "location",
        "name",
        "operands",
        "regions",
        "result_shapes",
        "results",
        "source",
        "start",
    )

    def __init__(self, full_name: str, source: Source, start: int) -> None:
        self.dialect, _, self.name = full_name.partition(".")
        self.source = source
        self.start = self.end = start
        self.operands: list[Value] = []
        self.results: list[Value] = []
        self.result_shapes: tuple[Shape, ...] = ()
        self.attributes = Dictionary()
        self.regions: list[Region] = []
        self.location: Location = ()

    @property
    def span(self) -> Span:
        return Span(self.source, self.start, self.end)

    def giving(self, result_shapes: Iterable[Shape]) -> "Operation":
        """The same op with other types of results."""
        other = copy.copy(self)
        other.result_shapes = tuple(result_shapes)
        return other

    def __str__(self) -> str:
        return f"{self.dialect}.{self.name}"
