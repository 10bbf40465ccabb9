"""Deciding which nodes are stored in memory, and which kernel computes each of the others on the fly."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hlotool.interp.codegen.builder import selects_well
from hlotool.interp.codegen.nodes import (
    IN_MEMORY,
    WHOLE_OPS,
    Node,
    Region,
    computed_on_the_way,
    is_alias,
    storage_of,
    view_strides,
)
from hlotool.interp.codegen.ordering import regions_of, schedule
from hlotool.interp.codegen.weights import MOST_REREADS, is_unpacked

_CHEAP = frozenset(
    "add subtract multiply negate abs and or xor not convert bitcast-convert copy compare select at-least maximum "
    "minimum shift-left shift-right-logical shift-right-arithmetic real imag complex".split()
)
_COSTLY_WEIGHT = 10
_REPEATABLE_WEIGHT = 2  # work that is cheaper to repeat than to store and load
_MAX_DEPTH = 96  # expressions are built by recursion
_MAX_STORES = 8
_MAX_USES = 12


class Kernel:
    """Either elementwise nodes of one size, all stored in one pass, or one node that runs as a whole."""

    def __init__(self, region: Region, position: int, roots: list[Node]) -> None:
        self.region = region
        self.position = position
        self.roots = roots
        self.merged_into: Kernel | None = None

    @property
    def current(self) -> "Kernel":
        kernel = self
        while kernel.merged_into:
            kernel = kernel.merged_into
        return kernel

    @property
    def is_map(self) -> bool:
        return bool(self.roots) and self.roots[0].op not in WHOLE_OPS


class _Use(NamedTuple):
    kernel: Kernel
    path: tuple[object, ...] | None  # the re-indexings between the kernel's position and the node's; None needs memory
    reads: int  # how many elements are read


class Grouping:
    """`kernels` lists each region's kernels in an order in which they can run."""

    def __init__(self, entry: Region) -> None:
        self._order, self._read_before = schedule(entry)
        self.stored: set[Node] = set()
        self.kernels: dict[Region, list[Kernel]] = {}
        self._uses: dict[Node, list[_Use]] = {node: [] for node in self._order}
        self._depth = dict.fromkeys(self._order, 0)
        self._weights: dict[Node, int] = {}
        self._all: list[Kernel] = []
        self._positions = {node: position for position, node in enumerate(self._order)}
        for node in self._order:
            self._weights[node] = self._weight(node)
        self._need_memory(entry.results, Kernel(entry, len(self._order), []))
        for position in reversed(range(len(self._order))):
            self._decide(self._order[position], position)
        for kernel in sorted((each for each in self._all if not each.merged_into), key=lambda each: each.position):
            self.kernels.setdefault(kernel.region, []).append(kernel)

    def _weight(self, node: Node) -> int:
        """The work for one element, if everything cheap enough below is computed on the fly."""
        if node.op in WHOLE_OPS or node.op in IN_MEMORY or node.op == "reinterpret":
            return 0
        below = [
            self._weights[operand] * (operand.size >= node.size or self._weights[operand] <= 1)
            for operand in dict.fromkeys(node.operands)
        ]
        own = (
            1
            if node.op in _CHEAP
            else _COSTLY_WEIGHT
            if node.is_elementwise
            else 2 * (node.op in ("pad", "concatenate"))
        )
        return min(own + sum(below), 1000)

    def _need_memory(self, nodes: Iterable[Node], kernel: Kernel) -> None:
        for node in nodes:
            self._uses[node].append(_Use(kernel, None, 0))

    def _new_kernel(self, node: Node, position: int) -> Kernel:
        self._all.append(Kernel(node.region, position, [node]))
        return self._all[-1]

    def _decide(self, node: Node, position: int) -> None:
        uses = list(dict.fromkeys(use._replace(kernel=use.kernel.current) for use in self._uses[node]))
        self._uses[node] = uses
        if node.op in WHOLE_OPS:
            self._feed_whole(node, self._new_kernel(node, position))
        elif node.op in IN_MEMORY or node.op == "constant":
            self.stored.add(node)
        elif is_alias(node):
            in_memory = node.op == "reinterpret"
            self._pass_on(node, [use._replace(path=None) if in_memory else use for use in uses])
        elif self._is_read_too_late(node, uses):
            self.stored.add(node)
            self._depth[node] = 0
            self._pass_on(node, [_Use(self._new_kernel(node, position), (), node.size)])
        elif self._runs_on_the_fly(node, uses):
            self._pass_on(node, [use._replace(kernel=use.kernel.current) for use in uses])
        else:
            self.stored.add(node)
            if is_transposition(node):
                self._need_memory(node.operands, self._new_kernel(node, position))
                return
            kernel = self._kernel_to_join(node, uses)
            if kernel:
                kernel.roots.append(node)
            else:
                kernel, self._depth[node] = self._new_kernel(node, position), 0
            self._pass_on(node, [_Use(kernel, (), node.size)])

    def _is_read_too_late(self, node: Node, uses: list[_Use]) -> bool:
        """Whether a view, computed where it is used, would keep an update from changing its array in place."""
        update = self._read_before.get(node)
        return update is not None and any(use.kernel.position > self._positions[update] for use in uses)

    def _runs_on_the_fly(self, node: Node, uses: list[_Use]) -> bool:
        """Whether a node is computed wherever it is read, and so is not stored. This may merge its readers' kernels."""
        if any(use.path is None for use in uses) or self._depth[node] > _MAX_DEPTH:
            return False
        is_splat = node.op == "view" and not node.operands[0].dims
        if not node.operands or is_splat:
            return True
        if node.op == "view" and len(node.operands) == 1:
            wants_own_kernel = is_transposition(node) and any(use.kernel.is_map for use in uses)
            return len(uses) <= _MAX_USES and not wants_own_kernel
        if is_unpacked(node) and len(uses) <= 3 and all(use.reads <= MOST_REREADS * node.size for use in uses):
            return True  # in a loop too: memory is slower than this arithmetic
        if any(use.kernel.region is not node.region for use in uses):
            return False  # it was hoisted out of a loop, or is shared with a branch
        if _is_masked(node) and not all(map(_reads_along_rows, uses)):
            return False
        return self._is_cheaper_than_storing(node, uses)

    def _is_cheaper_than_storing(self, node: Node, uses: list[_Use]) -> bool:
        weight = self._weights[node]
        repeats_no_element = len(uses) <= 3 and sum(use.reads for use in uses) <= node.size
        is_light_scalar = len(uses) == 1 and node.size == 1 and weight <= 2 * _COSTLY_WEIGHT
        if repeats_no_element or is_light_scalar:
            return True
        if weight > _REPEATABLE_WEIGHT:
            are_in_step = all(use.path == () for use in uses)
            return are_in_step and self._merge([use.kernel for use in uses])
        return len(uses) <= 4 and node.op not in ("pad", "concatenate")

    def _may_run_in(self, node: Node, kernels: list[Kernel], position: int) -> bool:
        """Whether all readers of a stored node come after a position, or read it in step within the kernels."""
        return all(
            use.path == () if use.kernel.current in kernels else use.kernel.current.position > position
            for use in self._uses[node]
        )

    def _merge(self, kernels: list[Kernel]) -> bool:
        last = max(kernels, key=lambda kernel: kernel.position)
        others = [kernel for kernel in dict.fromkeys(kernels) if kernel is not last]
        roots = [root for kernel in others for root in kernel.roots]
        if len(roots) + len(last.roots) > _MAX_STORES or not all(
            self._may_run_in(root, kernels, last.position) for root in roots
        ):
            return False
        last.roots += roots
        for kernel in others:
            kernel.merged_into = last
        return True

    def _kernel_to_join(self, node: Node, uses: list[_Use]) -> Kernel | None:
        if self._depth[node] > _MAX_DEPTH:
            return None
        first = min(uses, key=lambda use: use.kernel.position).kernel
        fits = first.is_map and first.region is node.region and len(first.roots) < _MAX_STORES
        return first if fits and self._may_run_in(node, [first], first.position) else None

    def _pass_on(self, node: Node, uses: list[_Use]) -> None:
        keeps_position = node.is_elementwise or is_alias(node)
        for index, operand in enumerate(node.operands):
            self._depth[operand] = max(self._depth[operand], self._depth[node] + 1)
            if keeps_position:
                self._uses[operand] += uses
            else:
                share = _share_of(operand, node)
                self._uses[operand] += (
                    _Use(use.kernel, (*(use.path or ()), node, index), int(use.reads * share)) for use in uses
                )

    def _feed_whole(self, node: Node, kernel: Kernel) -> None:
        if node.op in ("reduce", "cumulative"):
            computed = node.operands
        elif node.op == "update":
            bases = node.operands[: len(node.results)]
            self._need_memory(bases, kernel)
            computed = node.operands[len(bases) :]
            # What reads a base is stored first, so that the base can then be changed in place.
            self._need_memory(_reading({storage_of(base) for base in bases}, computed), kernel)
        else:
            computed = ()
            self._need_memory(node.operands, kernel)
        for operand in computed:
            self._uses[operand].append(_Use(kernel, (node,), operand.size))
        for region in regions_of(node):
            self._need_memory(region.results, Kernel(region, kernel.position, []))
            if region.condition:
                self._need_memory([region.condition], Kernel(region, self.test_position(region), []))

    def is_read_once(self, array: Node, kernel: Kernel) -> bool:
        """Whether an array comes straight from memory: no map computes it, and no other kernel there reads it all."""
        others = (use for use in self._uses[array] if use.kernel.current is not kernel)
        is_shared = any(use.reads >= array.size and use.kernel.region is kernel.region for use in others)
        return not is_shared and (array.op in IN_MEMORY or array.op == "constant" or array.region is not kernel.region)

    def test_position(self, loop: Region) -> int:
        """A loop's kernels up to this position come before its test."""
        assert loop.condition
        before = (each for each in (*loop.condition_effects, loop.condition) if each.region is loop)
        return max((self._positions[each] for each in before), default=-1)


def _is_masked(node: Node) -> bool:
    """Whether a pad or a concatenation has edges within its vectors."""
    if node.op not in ("pad", "concatenate"):
        return False
    joined = [at for at, size in enumerate(node.operands[0].dims) if size != node.dims[at]]
    return not selects_well(node.dims, joined[-1])


def _reads_along_rows(use: _Use) -> bool:
    views = (each for each in use.path or () if isinstance(each, Node) and each.op == "view")
    return all(view_strides(view)[1][-1:] == [1] and len(view.operands) == 1 for view in views)


def _share_of(operand: Node, node: Node) -> float:
    """For what share of a node's elements an operand is computed."""
    if node.op not in ("pad", "concatenate") or not operand.dims:
        return 1
    is_skipped_elsewhere = not _is_masked(node) or 4 * operand.size >= 3 * node.size
    return operand.size / node.size if is_skipped_elsewhere else 1


def _reading(sources: set[Node], nodes: Iterable[Node]) -> Iterator[Node]:
    """For each of the nodes that may read a source on the fly, the smallest array on the way that can be stored."""
    for node in nodes:
        if computed_on_the_way(node) & sources:
            spread = node.op == "view" and node.operands[0].size < node.size and len(node.operands) == 1
            yield node.operands[0] if spread and storage_of(node.operands[0]) not in sources else node


def is_transposition(node: Node) -> bool:
    """Whether a view is large and changes which dimension is contiguous, and so is best copied tile by tile."""
    if (
        node.op != "view"
        or len(node.operands) > 1
        or not 512 <= node.size <= node.operands[0].size
        or node.type.is_complex
    ):
        return False
    extents = [(size, stride) for size, stride in zip(node.dims, view_strides(node)[1], strict=True) if size > 1]
    return (
        abs(extents[-1][1]) >= 8
        and any(stride == 1 for _, stride in extents)
        and math.prod(size for size, _ in extents[1:]) >= 8
    )
