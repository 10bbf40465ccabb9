"""Building the expression for one element of a node."""

from collections.abc import Container, Sequence
from typing import Any

from hlotool.interp.codegen.expressions import Affine, Expr
from hlotool.interp.codegen.nodes import Axis, Dims, Node, ScalarFunction, is_alias, storage_of, strides_of
from hlotool.ir.types import ElementType

S32, S64, PRED = ElementType.S32, ElementType.S64, ElementType.PRED


class Position:
    """A place in an array: its row-major offset, and its coordinates once they are known or needed."""

    def __init__(self, dims: Dims, offset: Affine, coordinates: Sequence[Affine] | None = None) -> None:
        self.dims = dims
        self.offset = offset
        self.coordinates = coordinates

    @staticmethod
    def at(dims: Dims, coordinates: Sequence[Affine]) -> "Position":
        return Position(dims, Affine.total(zip(coordinates, strides_of(dims), strict=True)), coordinates)


class Elements:
    """Nodes in `stored` are loaded; the others are computed.

    `wanted_splits` collects (variable, size): had that loop been two, the inner of that size, a division would go.
    """

    def __init__(self, stored: Container[Node] = (), computed: Container[Node] = ()) -> None:
        self._stored = stored
        self._computed = computed
        self._known: dict[tuple[Any, ...], Expr] = {}
        self._values: dict[tuple[Node, Affine], Expr] = {}
        self.wanted_splits: list[tuple[Expr, int]] = []

    def make(self, op: str, type: ElementType, operands: Sequence[Expr] = (), data: Any = None, high: int = 0) -> Expr:
        key = (op, type, tuple(operands), data)
        if key not in self._known:
            self._known[key] = Expr(op, type, tuple(operands), data, high)
        return self._known[key]

    def index(self, affine: Affine) -> Expr:
        return self.make("index", S32 if max(map(abs, affine.bounds)) < 1 << 31 else S64, (), affine)

    def load(self, node: Node, offset: Affine) -> Expr:
        source, size = storage_of(node), node.type.bytes
        if source.op == "constant" and not offset.terms:
            return self.make("constant", node.type, (), source.data[offset.constant * size :][:size])
        return self.make("load", node.type, (), (source, offset))

    def function(self, function: ScalarFunction) -> list[Expr]:
        return [self.value(result, Position((), Affine(), ())) for result in function]

    def value(self, node: Node, position: Position) -> Expr:
        key = (node, position.offset)
        if key in self._values:
            return self._values[key]
        if node.op in ("constant", "reinterpret") or (node in self._stored and node not in self._computed):
            found = self.load(node, position.offset)
        elif node.op == "argument":
            found = self.make("argument", node.type, (), node.attr)
        elif node.op == "iota":
            found = self.make("convert", node.type, [self.index(position.offset)])
        elif node.is_elementwise:
            found = self.make(node.op, node.type, [self.value(each, position) for each in node.operands], node.attr)
        elif is_alias(node):
            found = self.value(node.operands[0], position)
        elif node.op == "view":
            found = self.value(
                node.operands[0], self.locate(node.operands[0].dims, node.axes, node.dims, position, node.operands[1:])
            )
        else:
            found = (self._padded if node.op == "pad" else self._concatenated)(node, position)
        self._values[key] = found
        return found

    def locate(
        self, target: Dims, axes: Sequence[Axis], dims: Dims, position: Position, indices: Sequence[Node]
    ) -> Position:
        """Follow axes from a position in an array of `dims` to one in an array of `target`."""
        located = []
        for axis in axes:
            parts = [(self.coordinates(dims, position)[at], step) for at, step in axis.steps]
            if axis.dynamic is not None:
                parts.append((self._clamped(self.value(indices[axis.dynamic], position), axis.limit), 1))
            located.append(Affine.total(parts, axis.offset))
        return Position.at(target, located)

    def coordinates(self, dims: Dims, position: Position) -> Sequence[Affine]:
        if position.coordinates is not None and position.dims == dims:
            return position.coordinates
        rest, found = position.offset, []
        for size in reversed(dims[1:]):
            rest, coordinate = self._divided(rest, size)
            found.append(coordinate)
        return [rest, *reversed(found)][-len(dims) :] if dims else []

    def _divided(self, value: Affine, divisor: int) -> tuple[Affine, Affine]:
        whole = tuple((term, factor // divisor) for term, factor in value.terms if factor % divisor == 0)
        rest = Affine(value.constant, tuple(pair for pair in value.terms if pair[1] % divisor))
        carried = rest.bounds[0] // divisor
        quotient, rest = Affine(carried, whole), rest.shifted(-carried * divisor)
        high = rest.bounds[1]
        if high < divisor:
            return quotient, rest
        for term, factor in rest.terms:
            size, uneven = divmod(divisor, abs(factor))
            if term.op == "variable" and not uneven and size < term.data and term.data % size == 0:
                self.wanted_splits.append((term, size))
        index = self.index(rest)
        more = self.make("quotient", index.type, [index], divisor, high // divisor)
        return Affine.total([(quotient, 1), (Affine.of(more), 1)]), Affine.of(
            self.make("modulo", index.type, [index], divisor, divisor - 1)
        )

    def _clamped(self, index: Expr, limit: int, op: str = "clamped") -> Affine:
        if index.op == "constant" and index.type.bits >= 8:
            return Affine(min(max(int.from_bytes(index.data, "little", signed=index.type.is_signed), 0), limit))
        if index.op == "index":
            low, high = index.data.bounds
            if low >= 0 and high <= limit:
                return Affine(*index.data)
            if high <= 0 or low >= limit:
                return Affine(0 if high <= 0 else limit)
        return Affine.of(self.make(op, S32 if limit < 1 << 31 else S64, [index], limit, limit))

    def within(self, index: Expr, limit: int) -> Expr:
        """Whether an integer of any type is from 0 to the limit."""
        return self.make("within", PRED, [index], limit)

    def _padded(self, node: Node, position: Position) -> Expr:
        source, filler = node.operands
        located, tests = [], []
        for axis, size, coordinate in zip(node.axes, source.dims, self.coordinates(node.dims, position), strict=True):
            step = axis.steps[0][1]
            shifted, limit = coordinate.shifted(-axis.offset), (size - 1) * step
            if shifted.bounds[0] < 0 or shifted.bounds[1] > limit:
                tests.append(self.within(self.index(shifted), limit))
            place, between = self._divided(self._clamped(self.index(shifted), limit, "confined"), step)
            if between != Affine():
                tests.append(self.within(self.index(between), 0))
            located.append(self._clamped(self.index(place), size - 1))
        found = self.value(source, Position.at(source.dims, located))
        for test in tests:
            found = self.make("piece", node.type, [test, found, self.value(filler, Position((), Affine(), ()))])
        return found

    def _concatenated(self, node: Node, position: Position) -> Expr:
        coordinates, axis, start = list(self.coordinates(node.dims, position)), node.axis, 0
        along, found = coordinates[axis], None
        for part in node.operands:
            shifted, limit = along.shifted(-start), part.dims[axis] - 1
            start += limit + 1
            if shifted.bounds[1] >= 0 and shifted.bounds[0] <= limit:
                coordinates[axis] = self._clamped(self.index(shifted), limit, "confined")
                value = self.value(part, Position.at(part.dims, list(coordinates)))
                found = (
                    self.make("piece", node.type, [self.within(self.index(shifted), limit), value, found])
                    if found
                    else value
                )
        assert found
        return found
