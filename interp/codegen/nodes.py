"""The graph that the engines compile: arrays only, with calls inlined and a few general ops in place of HLO's many.

Ops that can be computed one element at a time, wherever that element is needed:
  constant (attr: bytes), iota (attr: axis), the elementwise opcodes, reshape, pad, concatenate, and
  view (attr: an `Axis` for each dimension of operand 0; the other operands are run-time indices).
Ops that run as a whole and leave their `results` in memory:
  reduce and cumulative (`Fold`), update (`Update`), matmul, radix-sort, merge-sort, while, conditional, host,
  own-call, which is a user's `@njit` function, and routine (attr: one of `routines`).
Values that are in memory from the start: parameter, state, result, `empty`, whose content is undefined,
  replica-id, partition-id, and reinterpret, which is its operand's memory read as another type.
"""

import builtins
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, cast

from hlotool.interp.codegen.processor import WordProduct
from hlotool.ir.graph import Inst
from hlotool.ir.types import ElementType

Dims = tuple[int, ...]

WHOLE_OPS = frozenset(["reduce", "cumulative", "update", "matmul", "radix-sort", "merge-sort", "routine"])
WHOLE_OPS |= {"while", "conditional", "host", "own-call"}
IN_MEMORY = frozenset(["parameter", "state", "result", "empty", "replica-id", "partition-id"])
MOVING_OPS = frozenset(["view", "reshape", "reinterpret", "pad", "concatenate"])
_REORDERED_BYTES = 4 << 20
_MOST_ON_THE_WAY = 500


@dataclass(eq=False)
class Region:
    """The entry computation, a loop (condition and body together) or a branch."""

    parent: "Region | None" = None
    is_loop: bool = False
    state: list["Node"] = field(default_factory=list)
    condition: "Node | None" = None
    results: list["Node"] = field(default_factory=list)
    effects: list["Node"] = field(default_factory=list)  # run in this order, whether or not their results are used
    condition_effects: list["Node"] = field(default_factory=list)

    @property
    def test(self) -> "Node":
        """The condition of a loop."""
        assert self.condition
        return self.condition

    def __post_init__(self) -> None:
        self.depth: int = self.parent.depth + 1 if self.parent else 0


class Node:
    __slots__ = ("attr", "dims", "inst", "op", "operands", "region", "results", "size", "type")

    def __init__(
        self, op: str, type: ElementType, dims: Dims, operands: tuple["Node", ...], attr: object, region: Region
    ) -> None:
        self.op = op
        self.type = type
        self.dims = dims
        self.operands = operands
        self.attr = attr
        self.region = region
        self.size = math.prod(dims)
        self.results: list[Node] = []
        self.inst: Inst | None = None  # the first instruction that it came from

    @property
    def bytes(self) -> int:
        return self.size * self.type.bytes

    @property
    def is_elementwise(self) -> bool:
        return bool(self.operands) and not (self.op in WHOLE_OPS or self.op in MOVING_OPS or self.op == "result")

    # What `attr` is, for each op that has one.

    @property
    def data(self) -> builtins.bytes:
        assert self.op == "constant", self
        return cast("bytes", self.attr)

    @property
    def number(self) -> int:
        assert self.op in ("argument", "parameter"), self
        return cast("int", self.attr)

    @property
    def axis(self) -> int:
        assert self.op == "concatenate", self
        return cast("int", self.attr)

    @property
    def axes(self) -> "tuple[Axis, ...]":
        assert self.op in ("view", "pad"), self
        return cast("tuple[Axis, ...]", self.attr)

    @property
    def comparison(self) -> "Comparison":
        assert self.op == "compare", self
        return cast("Comparison", self.attr)

    @property
    def fold(self) -> "Fold":
        assert self.op in ("reduce", "cumulative"), self
        return cast("Fold", self.attr)

    @property
    def update(self) -> "Update":
        assert self.op == "update", self
        return cast("Update", self.attr)

    @property
    def matmul(self) -> "Matmul":
        assert self.op == "matmul", self
        return cast("Matmul", self.attr)

    @property
    def comparator(self) -> "ScalarFunction":
        assert self.op == "merge-sort", self
        return cast("ScalarFunction", self.attr)

    @property
    def loop(self) -> Region:
        assert self.op == "while", self
        return cast("Region", self.attr)

    @property
    def branches(self) -> tuple[Region, ...]:
        assert self.op == "conditional", self
        return cast("tuple[Region, ...]", self.attr)

    def __repr__(self) -> str:
        return f"{self.op}:{self.type}{list(self.dims)}"


class Graph(NamedTuple):
    parameters: list[Node]
    entry: Region


class Comparison(NamedTuple):
    direction: str
    is_total: bool  # in the total order of floats


class Axis(NamedTuple):
    """A position along one dimension, as a function of the position in another array.

    It is `offset`, plus each (dimension, factor) of `steps`, plus, if `dynamic` numbers a run-time
    index, that index, whose valid range is 0 to `limit`.
    """

    offset: int = 0
    steps: tuple[tuple[int, int], ...] = ()
    dynamic: int | None = None
    limit: int = 0


def along(dimension: int, offset: int = 0, step: int = 1) -> Axis:
    return Axis(offset, ((dimension, step),))


# A scalar computation: its results, as nodes over `argument` leaves (attr: the argument's number).
ScalarFunction = tuple[Node, ...]


class FoldOrder(Enum):
    """How freely a fold's applications may be rearranged."""

    ANY = "elements may be swapped too; without an identity, a result that is a NaN or a zero depends on their order"
    KEPT = "elements are grouped freely, but an earlier one always stays on the left"
    LEFT = "the elements are taken one by one"


class Fold(NamedTuple):
    """Operands are N inputs, then N initial values. Results are converted from the function's types."""

    axes: tuple[int, ...]
    function: ScalarFunction
    identity: Node | None  # where there is one
    order: FoldOrder


class Update(NamedTuple):
    """Operands are N bases, N updates, then run-time indices with the updates' dimensions."""

    axes: tuple[Axis, ...]  # where in the bases each element of the updates goes
    function: ScalarFunction | None = None  # combines old and new elements; None replaces
    drops: bool = False  # an index out of range skips its window, instead of being clamped
    ordered: tuple[int, ...] = ()  # dimensions of the updates along which elements may collide


Extents = tuple[tuple[int, int], ...]  # (size, stride) pairs that one flat index counts through


class Matmul(NamedTuple):
    """c[batch, m, n] = sum over k of a[batch, m, k] * b[batch, k, n], where b's n is contiguous.

    With `in_panels`, b is instead [batch, panel, k, a panel's n], padded to whole panels.
    b may have a narrower type than c, and so may a, if its k is contiguous.
    With `words`, a and b hold the words of that product. For bf16, a third operand says whether no denormal can arise.
    With `is_upper`, what lies below the diagonal of c is undefined.
    """

    a_offset: int
    a_batch: Extents
    a_rows: Extents
    a_depth: Extents
    b_offset: int
    b_batch: Extents
    b_depth: Extents
    columns: int
    in_panels: bool = False
    words: WordProduct | None = None
    is_upper: bool = False


def merged_extents(dims: Sequence[int], strides: Sequence[int]) -> Extents:
    """With dimensions of size 1 left out, and neighbours that count as one merged."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(dims, strides, strict=True):
        if size > 1:
            outer = merged.pop()[0] if merged and merged[-1][1] == size * stride else 1
            merged.append((outer * size, stride))
    return tuple(merged) or ((1, 1),)


def strides_of(dims: Dims) -> list[int]:
    return [math.prod(dims[axis + 1 :]) for axis in range(len(dims))]


def view_strides(node: Node) -> tuple[int, list[int]]:
    """The offset and strides of a view within its operand, leaving run-time indices aside."""
    offset, strides = 0, [0] * len(node.dims)
    for axis, stride in zip(node.axes, strides_of(node.operands[0].dims), strict=True):
        offset += axis.offset * stride
        for dimension, step in axis.steps:
            strides[dimension] += step * stride
    return offset, strides


def is_alias(node: Node) -> bool:
    """Whether a node has the same bytes as its operand."""
    if node.op != "view" or len(node.operands) > 1 or node.size != node.operands[0].size:
        return node.op in ("reshape", "reinterpret")
    offset, strides = view_strides(node)
    pairs = zip(node.dims, strides, strides_of(node.dims), strict=True)
    return offset == 0 and all(size == 1 or stride == dense for size, stride, dense in pairs)


def permutation_of(node: Node) -> list[int] | None:
    """If a node only transposes its operand, the operand's dimension behind each of its own."""
    if node.op != "view" or len(node.operands) > 1 or sorted(node.dims) != sorted(node.operands[0].dims):
        return None
    source, behind = node.operands[0], {}
    for at, axis in enumerate(node.axes):
        if axis.steps:
            ((dimension, step), *others) = axis.steps
            if others or step != 1 or node.dims[dimension] != source.dims[at]:
                return None
            behind[dimension] = at
    single = iter(at for at, size in enumerate(source.dims) if size == 1)
    if len(behind) != sum(size > 1 for size in node.dims):
        return None
    return [behind[at] if at in behind else next(single) for at in range(len(node.dims))]


def row_order_of(node: Node) -> list[int] | None:
    """The permutation, if a node is too large for the caches and only takes its operand's rows in another order."""
    order = permutation_of(node) if node.bytes >= _REORDERED_BYTES and not is_alias(node) else None
    return order if order and order[-1] == len(order) - 1 and node.dims[-1] > 1 else None


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def storage_of(node: Node) -> Node:
    while is_alias(node):
        node = node.operands[0]
    return node


def before_updates(node: Node) -> Node:
    """The array that a chain of updates starts from, in whose memory they can all be made."""
    while (node := storage_of(node)).op == "result" and (maker := node.operands[0]).op == "update":
        node = maker.operands[maker.results.index(node)]
    return node


def computed_on_the_way(node: Node) -> set[Node]:
    """The nearest few hundred nodes that a kernel might compute or read for this one."""
    seen, pending = set[Node](), [node]
    while pending and len(seen) < _MOST_ON_THE_WAY:
        if (each := pending.pop()) not in seen and each.op not in WHOLE_OPS:
            seen.add(each)
            pending += each.operands
    return seen


def values_made_by(node: Node) -> list[Node]:
    return node.results if node.op in WHOLE_OPS else [node]


def maker_of(value: Node) -> Node:
    return value.operands[0] if value.op == "result" else value


def scalar_behind(node: Node) -> Node | None:
    """The scalar that every element of a node is, if there is one."""
    source = node.operands[0] if node.op == "view" else node
    return None if source.dims else source
