"""Making nodes. Equal nodes are made once, and each lands in the outermost loop that has its operands."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from hlotool.interp.base.values import Array, dtype_of
from hlotool.interp.codegen.nodes import (
    Axis,
    Comparison,
    Dims,
    Node,
    Region,
    ScalarFunction,
    Update,
    along,
    inverse,
    permutation_of,
    row_order_of,
    scalar_behind,
)
from hlotool.interp.codegen.processor import Processor
from hlotool.ir.graph import Inst
from hlotool.ir.types import ElementType
from hlotool.ir.values import PadDim

# Up to this many elements, a pad or concatenate selects among its operands in any dimension.
_SELECT_ANYWHERE = 64
_MOST_SELECTED = 8  # parts of a concatenation
_MOST_STACKED = 4  # large parts. A kernel that reads them on the fly holds the code of each
_LEAST_STACKED_RUN = 32  # elements between two choices of a part
_MOST_LAYERS = 32  # of a stack that is taken apart again; a cube's neighbourhood has 27
_STEPS_FROM_A_STACK = 3  # such as a conversion, weights and a square. Each is written out for every layer
_LEAST_MASKED_ROW = 16
_LEAST_INTERLEAVED = 2048  # elements, from which vectors reach across a short last dimension


class LoweringBuilder:
    def __init__(self, processor: Processor, uncut: Container[str] = ()) -> None:
        self.processor = processor
        self.uncut = uncut  # opcodes whose long reductions stay in one piece, for a GPU to cut its own way
        self.entry = self.region = Region()
        self.inst: Inst | None = None
        self.count = 0
        self._floor = self.entry  # nothing is hoisted out of a branch
        self._known: dict[tuple[Any, ...], Node] = {}
        self._stacks: dict[tuple[Node, int], Sequence[Node]] = {}

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        outer = self.region, self._floor
        self.region, self._floor = region, self._floor if region.is_loop else region
        try:
            yield
        finally:
            self.region, self._floor = outer

    def unique(
        self, op: str, type: ElementType, dims: Dims, operands: Sequence[Node] = (), attr: object = None
    ) -> Node:
        """A node of its own in the current region."""
        node = Node(op, type, dims, tuple(operands), attr, self.region)
        node.inst = self.inst
        self.count += 1
        return node

    def node(self, op: str, type: ElementType, dims: Dims, operands: Sequence[Node] = (), attr: object = None) -> Node:
        if 0 in dims:
            op, operands, attr = "empty", (), None
        return self._shared(op, type, dims, operands, attr, ())

    def _shared(
        self, op: str, type: ElementType, dims: Dims, operands: Sequence[Node], attr: object, results: Any
    ) -> Node:
        region = self._floor if operands else self.entry
        for operand in operands:
            region = operand.region if operand.region.depth > region.depth else region
        key = (op, type, dims, tuple(operands), attr, results, region)
        if key not in self._known:
            self._known[key] = self.unique(op, type, dims, operands, attr)
            self._known[key].region = region
        return self._known[key]

    def whole(
        self, op: str, operands: Sequence[Node], attr: object, results: Iterable[tuple[ElementType, Dims]]
    ) -> list[Node]:
        """A pure op that runs as a whole, as its results."""
        shapes = tuple(results)
        return self.add_results(self._shared(op, shapes[0][0], (), operands, attr, shapes), shapes)

    def add_results(self, node: Node, shapes: Iterable[tuple[ElementType, Dims]]) -> list[Node]:
        if not node.results:
            node.results = [Node("result", type, dims, (node,), None, node.region) for type, dims in shapes]
        return node.results

    def constant(self, array: Array, type: ElementType) -> Node:
        data = np.ascontiguousarray(array).tobytes()
        if array.ndim and data and data == data[: type.bytes] * array.size:
            return self.splat(self.node("constant", type, (), (), data[: type.bytes]), array.shape)
        return self.node("constant", type, array.shape, (), data)

    def number(self, value: complex, type: ElementType, dims: Dims = ()) -> Node:
        return self.splat(self.constant(np.array(value).astype(dtype_of(type)), type), dims)

    def array_of(self, constant: Node) -> Array:
        return np.frombuffer(constant.data, dtype_of(constant.type)).reshape(constant.dims)

    def iota(self, type: ElementType, dims: Dims, axis: int) -> Node:
        return self.broadcast(self.node("iota", type, (dims[axis],)), dims, [axis])

    def elementwise(self, op: str, *operands: Node, type: ElementType | None = None, attr: object = None) -> Node:
        """Scalar operands are spread over the others."""
        dims = max((operand.dims for operand in operands), key=len)
        type = type or operands[-1].type
        scalars = [scalar for operand in operands if (scalar := scalar_behind(operand))]
        if dims and len(scalars) == len(operands):
            return self.splat(self.node(op, type, (), scalars, attr), dims)
        if order := _shared_row_order(operands):
            # Kernels can hand tiles to each other only if they take the rows in the same order.
            sources = (self.transpose(each, inverse(order)) if each.dims else each for each in operands)
            return self.transpose(self.elementwise(op, *sources, type=type, attr=attr), order)
        return self.node(
            op, type, dims, [each if each.dims == dims else self.splat(each, dims) for each in operands], attr
        )

    def convert(self, node: Node, type: ElementType) -> Node:
        return node if node.type is type else self.elementwise("convert", node, type=type)

    def compare(self, left: Node, direction: str, right: Node, total: bool = False) -> Node:
        return self.elementwise("compare", left, right, type=ElementType.PRED, attr=Comparison(direction, total))

    def argument(self, number: int, type: ElementType) -> Node:
        return self.node("argument", type, (), (), number)

    def apply(self, function: ScalarFunction, arguments: Sequence[Node]) -> list[Node]:
        """Apply a scalar function to each element of arrays of one size."""
        values: dict[Node, Node] = {}
        for node in reachable(function):
            if node.op == "argument":
                values[node] = arguments[node.number]
            elif node.operands:
                operands = (values[each] for each in node.operands)
                values[node] = self.elementwise(node.op, *operands, type=node.type, attr=node.attr)
            else:
                values[node] = node
        dims = arguments[0].dims
        return [values[each] if values[each].dims == dims else self.splat(values[each], dims) for each in function]

    def view(self, source: Node, dims: Sequence[int], axes: Iterable[Axis], indices: Sequence[Node] = ()) -> Node:
        dims = tuple(dims)
        axes = tuple(
            axis._replace(steps=tuple(sorted((at, step) for at, step in axis.steps if dims[at] > 1 and step)))
            for axis in axes
        )
        if source.op == "view" and len(source.operands) == 1 and (not indices or not source.axes):
            inner = [_substitute(axis, axes) for axis in source.axes]
            return self.view(source.operands[0], dims, inner)
        if not indices and dims == source.dims and axes == identity_axes(dims):
            return source
        if source.op == "concatenate" and _is_interleaved(source.dims, source.operands, source.axis):
            picked = axes[source.axis]
            if not picked.steps and picked.dynamic is None:
                within = (Axis() if at == source.axis else axis for at, axis in enumerate(axes))
                return self.view(source.operands[picked.offset], dims, within, indices)
        if source.op == "constant" and source.dims and not indices and math.prod(dims) == 1:
            return self.constant(self.array_of(source)[tuple(axis.offset for axis in axes)].reshape(dims), source.type)
        if not source.size:
            return self.number(0, source.type, dims)
        return self.node("view", source.type, dims, (source, *indices), axes)

    def splat(self, scalar: Node, dims: Sequence[int]) -> Node:
        return self.view(scalar, dims, ())

    def broadcast(self, source: Node, dims: Sequence[int], targets: Iterable[int]) -> Node:
        return self.view(source, dims, map(along, targets))

    def transpose(self, source: Node, order: Sequence[int]) -> Node:
        return self.broadcast(source, [source.dims[axis] for axis in order], map(order.index, range(len(order))))

    def slice(self, source: Node, axis: int, start: int, stop: int) -> Node:
        dims = (*source.dims[:axis], stop - start, *source.dims[axis + 1 :])
        return self.view(source, dims, (along(at, start * (at == axis)) for at in range(len(dims))))

    def reshape(self, source: Node, dims: Sequence[int]) -> Node:
        dims = tuple(dims)
        source = source.operands[0] if source.op == "reshape" else source
        if scalar := scalar_behind(source):
            return self.splat(scalar, dims)
        if source.op == "constant":
            return self.node("constant", source.type, dims, (), source.data)
        axes = _splitting_axes(source.dims, dims) if source.size else None
        return self.node("reshape", source.type, dims, [source]) if axes is None else self.view(source, dims, axes)

    def pad(self, source: Node, value: Node, padding: Sequence[PadDim]) -> Node:
        dims = tuple(
            size + max(size - 1, 0) * edge.interior + edge.low + edge.high
            for size, edge in zip(source.dims, padding, strict=True)
        )
        # Negative padding is a slice of the source.
        kept, cuts, places = [], [], []
        for axis, (size, total, edge) in enumerate(zip(source.dims, dims, padding, strict=True)):
            step = edge.interior + 1
            first, last = max(-(edge.low // step), 0), min(size - 1, (total - 1 - edge.low) // step)
            kept.append(max(last - first + 1, 0))
            cuts.append(along(axis, first))
            places.append(along(axis, edge.low + first * step, step))
        if 0 in kept or 0 in dims:
            return self.splat(value, dims)
        source = self.view(source, kept, cuts)
        padded = [axis for axis in range(len(dims)) if kept[axis] != dims[axis]]
        if not padded:
            return source
        is_thin = 4 * source.size >= 3 * math.prod(dims) and not any(edge.interior for edge in padding)
        if selects_well(dims, padded[-1]) or (is_thin and self._masks_well(dims, source.type)):
            return self.node("pad", source.type, dims, (source, value), tuple(places))
        return self.update([self.splat(value, dims)], [source], (), Update(tuple(places)))[0]

    def concatenate(self, parts: Sequence[Node], axis: int) -> Node:
        first = parts[0]
        dims = (*first.dims[:axis], sum(part.dims[axis] for part in parts), *first.dims[axis + 1 :])
        parts = [part for part in parts if part.size]
        if len(parts) < 2:
            return parts[0] if parts else self.node("empty", first.type, dims)
        if self._is_joined_on_the_fly(dims, parts, axis):
            result = self.node("concatenate", first.type, dims, parts, axis)
        else:
            result = self._written_in_parts(dims, parts, axis)
        layers = [layer for part in parts for layer in self._stacks.get((part, axis), [part])]
        if len(layers) == dims[axis] <= _MOST_LAYERS:
            self._stacks[result, axis] = layers
        return result

    def layers(self, node: Node, axis: int, steps: int = _STEPS_FROM_A_STACK) -> Sequence[Node] | None:
        """Each slice along an axis of a stack, or of a few elementwise steps on one, made without the stack."""
        if (node, axis) in self._stacks or not steps or not node.is_elementwise:
            return self._stacks.get((node, axis))
        found = [self.layers(operand, axis, steps - 1) for operand in node.operands]
        if not any(found):
            return None
        columns = [
            layers or [self.slice(operand, axis, at, at + 1) for at in range(node.dims[axis])]
            for operand, layers in zip(node.operands, found, strict=True)
        ]
        return [self.elementwise(node.op, *row, type=node.type, attr=node.attr) for row in zip(*columns, strict=True)]

    def _written_in_parts(self, dims: Dims, parts: Sequence[Node], axis: int) -> Node:
        result, offset = self.node("empty", parts[0].type, dims), 0
        for part in parts:
            axes = tuple(along(at, offset * (at == axis)) for at in range(len(dims)))
            (result,) = self.update([result], [part], (), Update(axes))
            offset += part.dims[axis]
        return result

    def _masks_well(self, dims: Dims, type: ElementType) -> bool:
        """Whether rows are long enough to be read with the lanes beyond their ends masked off."""
        return type.bytes in self.processor.masked_bytes and not type.is_complex and dims[-1] >= _LEAST_MASKED_ROW

    def _is_joined_on_the_fly(self, dims: Dims, parts: Sequence[Node], axis: int) -> bool:
        """Otherwise a concatenation is written to memory part by part."""
        size = math.prod(dims)
        if size <= _SELECT_ANYWHERE or _is_interleaved(dims, parts, axis):
            return len(parts) <= _MOST_SELECTED
        if selects_well(dims, axis):
            return len(parts) <= (_MOST_STACKED if math.prod(dims[axis + 1 :]) >= _LEAST_STACKED_RUN else 2)
        # Each part is then computed for every lane, which only a view, or most of the array, is worth.
        are_cheap = all(part.op == "view" or 4 * part.size >= 3 * size for part in parts)
        return len(parts) <= 3 and are_cheap and axis == len(dims) - 1 and self._masks_well(dims, parts[0].type)

    def update(self, bases: Sequence[Node], values: Sequence[Node], indices: Sequence[Node], how: Update) -> list[Node]:
        if not values[0].size or not bases[0].size:
            return list(bases)
        operands = [*map(self.private, bases), *values, *indices]
        return self.whole("update", operands, how, ((base.type, base.dims) for base in bases))

    def private(self, node: Node) -> Node:
        """For an array that will be overwritten: filling it afresh is cheaper than copying a shared one."""
        if node.op == "empty":
            return self.unique("empty", node.type, node.dims)
        return self.unique("copy", node.type, node.dims, [node]) if node.dims and scalar_behind(node) else node


def identity_axes(dims: Dims) -> tuple[Axis, ...]:
    return tuple(along(at) if size > 1 else Axis() for at, size in enumerate(dims))


def reachable(roots: Iterable[Node]) -> list[Node]:
    """The nodes and all their operands, each after its own."""
    order: dict[Node, None] = {}
    stack = list(roots)
    while stack:
        if waiting := [operand for operand in stack[-1].operands if operand not in order]:
            stack += waiting
        else:
            order[stack.pop()] = None
    return list(order)


def selects_well(dims: Dims, axis: int) -> bool:
    """Whether choosing a source by the position along an axis leaves whole vectors to load."""
    return math.prod(dims[axis + 1 :]) >= 8 or math.prod(dims) <= _SELECT_ANYWHERE


def _is_generated(node: Node, depth: int = 4) -> bool:
    """Whether a node is a few steps from much smaller arrays, as a mask is, and so has no order in memory."""
    if node.op == "view" and len(node.operands) == 1 and node.operands[0].size < node.size:
        return True
    if node.is_elementwise or permutation_of(node):
        return depth > 0 and all(_is_generated(each, depth - 1) for each in node.operands)
    return not node.dims


def _shared_row_order(operands: Sequence[Node]) -> list[int] | None:
    """The other order in which all operands that lie in memory take their rows, if there is one."""
    if not any(map(row_order_of, operands)):
        return None
    orders = [row_order_of(each) for each in operands if not _is_generated(each)]
    return orders[0] if orders and all(order == orders[0] for order in orders) else None


def _is_interleaved(dims: Dims, parts: Sequence[Node], axis: int) -> bool:
    """Whether a large concatenation takes one element from each part in turn, as a stack of coordinates does."""
    return math.prod(dims[axis:]) == len(parts) and math.prod(dims) >= _LEAST_INTERLEAVED


def _substitute(inner: Axis, outer: Sequence[Axis]) -> Axis:
    steps: Counter[int] = Counter()
    for at, factor in inner.steps:
        steps.update({dimension: step * factor for dimension, step in outer[at].steps})
    return Axis(inner.offset + sum(outer[at].offset * factor for at, factor in inner.steps), tuple(steps.items()))


def _splitting_axes(old: Dims, new: Dims) -> list[Axis] | None:
    """A reshape as a view, which it is if it only splits dimensions."""
    axes, at = [], 0
    for size in old:
        steps = []
        while size > 1:
            size, rest = divmod(size, new[at])
            if rest:
                return None
            steps.append((at, size))
            at += 1
        axes.append(Axis(0, tuple(steps)))
    return axes
