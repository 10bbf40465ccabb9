"""Finding how every array of a global program is cut, from the few that the user annotated.

As in Shardy, axes flow both ways along the factors of each op until nothing changes: first through ops that only pass
a value on, then along the dimensions that reach a result, and last along those that are summed over.
"""

import math
from collections import deque
from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from hlotool.formats.mlir.stated import target_of
from hlotool.ir import tree
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.shape import Shape
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.estimate.cuts import Annotations, Axes, Cut, Stated, parts
from hlotool.passes.estimate.factors import Dims, Factor, Rule, rule_of, same_dims
from hlotool.passes.transform.library.markers import ANNOTATIONS

_PASSING_THROUGH = ("reshape", "transpose", "dynamic-slice", "dynamic-update-slice")


class Array:
    """One array of the program. Each user of a `splat`, such as a broadcast constant, makes its own part of it."""

    __slots__ = ("cut", "is_open", "is_splat", "links", "shape")

    def __init__(self, shape: Shape, is_splat: bool = False) -> None:
        self.shape, self.is_splat = shape, is_splat
        self.cut: Cut = ((),) * shape.rank
        self.is_open = [not is_splat] * shape.rank
        self.links: list[Link] = []

    def fix(self, stated: Stated | None) -> "Array":
        if stated:
            self.cut, self.is_splat = stated.cut, False
            self.is_open = [axis in stated.open_dims for axis in range(self.shape.rank)]
        return self


class Stage(IntEnum):
    PASS_THROUGH = 0
    KEPT_FACTORS = 1
    ALL_FACTORS = 2


class Link:
    """An op, or a loop's or a call's handing over of a value."""

    __slots__ = ("operands", "results", "rule", "stage")

    def __init__(self, rule: Rule, operands: Sequence[Array], results: Sequence[Array], stage: Stage) -> None:
        self.rule, self.operands, self.results, self.stage = rule, operands, results, stage

    def sides(self) -> list[tuple[Array, Dims]]:
        return [
            *zip(self.results, self.rule.results, strict=True),
            *zip(self.operands, self.rule.operands, strict=True),
        ]


Arrays = tree.Tree[Array]


class Propagated(NamedTuple):
    arrays: dict[Inst, Arrays]
    links: dict[Inst, Link]  # of the ops that have a rule
    results: Arrays  # of the entry, as its caller gets them


def arrays_in(arrays: Arrays) -> list[Array]:
    return list(tree.leaves(arrays))


def is_annotation(inst: Inst) -> bool:
    """Whether it only says something of its operand, which is also its result."""
    return target_of(inst) in ANNOTATIONS and len(inst.operands) == 1 and inst.operands[0].shape.dims == inst.shape.dims


def by_factor(cut: Cut, dims: Dims, sizes: dict[Factor, int]) -> dict[Factor, Axes]:
    """An axis belongs to a dimension's minor factor only once the major one is cut completely."""
    found: dict[Factor, Axes] = {}
    for axes, factors in zip(cut, dims, strict=True):
        if len(factors) == 1:
            found[factors[0]] = axes
            continue
        for factor in factors:
            found[factor] = taken = _dividing(axes, sizes[factor])
            axes = axes[len(taken) :] if parts(taken) == sizes[factor] else ()
    return found


def by_dimension(factors: Sequence[Factor], chosen: dict[Factor, Axes], sizes: dict[Factor, int]) -> Axes:
    """The inverse of `by_factor`, for one dimension."""
    if len(factors) == 1:
        return chosen.get(factors[0], ())
    axes: Axes = ()
    for factor in factors:
        taken = _dividing(chosen.get(factor, ()), sizes[factor])
        axes += taken
        if parts(taken) < sizes[factor]:
            break
    return axes


def _dividing(axes: Axes, size: int) -> Axes:
    while size % parts(axes):
        axes = axes[:-1]
    return axes


def propagate(module: Module) -> Propagated:
    graph = _Graph(module)
    for stage in Stage:
        pending = deque(link for link in graph.all_links if link.stage <= stage)
        waiting = set(pending)
        while pending:
            waiting.remove(link := pending.popleft())
            for array in _spread(link, stage):
                for other in array.links:
                    if other.stage <= stage and other not in waiting:
                        waiting.add(other)
                        pending.append(other)
    return Propagated(graph.arrays, graph.links, graph.results)


def _spread(link: Link, stage: Stage) -> list[Array]:
    """Return the arrays that were cut further. Where two factors want one axis, the larger array's gets it."""
    sides, sizes = link.sides(), link.rule.sizes
    if not any(any(array.cut) for array, _ in sides):
        return []
    own = [by_factor(array.cut, dims, sizes) for array, dims in sides]
    offers: dict[Factor, list[Axes]] = {}
    for at in sorted(range(len(sides)), key=lambda at: -sides[at][0].shape.size):
        for factor, axes in own[at].items():
            if axes and (stage is Stage.ALL_FACTORS or any(factor in each for each in own[: len(link.results)])):
                offers.setdefault(factor, []).append(axes)
    changed = []
    for factor, offered in offers.items():
        axes = _compatible(offered)
        for (array, dims), present in zip(sides, own, strict=True):
            if len(present.get(factor, axes)) < len(axes) and _extend(
                array, dims, present | {factor: axes}, factor, sizes
            ):
                present |= by_factor(array.cut, dims, sizes)
                changed.append(array)
    return changed


def _compatible(offered: list[Axes]) -> Axes:
    """The longest list of axes of which each offer is a beginning, or else the beginning that they share."""
    longest = max(offered, key=len)
    for axes in offered:
        longest = next((longest[:at] for at, (x, y) in enumerate(zip(axes, longest, strict=False)) if x != y), longest)
    return longest


def _extend(array: Array, dims: Dims, chosen: dict[Factor, Axes], factor: Factor, sizes: dict[Factor, int]) -> bool:
    at = next(at for at, factors in enumerate(dims) if factor in factors)
    old, wanted = array.cut[at], by_dimension(dims[at], chosen, sizes)
    if not array.is_open[at] or wanted[: len(old)] != old:
        return False
    new = old
    for axis in wanted[len(old) :]:
        if any(axis in axes for axes in array.cut) or parts(new) >= array.shape.dims[at]:
            break
        new += (axis,)
    array.cut = (*array.cut[:at], new, *array.cut[at + 1 :])
    return new != old


class _Graph:
    def __init__(self, module: Module) -> None:
        self._stated = Annotations(module)
        self.arrays: dict[Inst, Arrays] = {}
        self.links: dict[Inst, Link] = {}
        self.all_links: list[Link] = []
        self._entry = module.entry
        self._joins: dict[Inst, list[Stated | None]] = {}
        for computation in kernel_computations(module):
            for inst in computation.instructions:
                self.arrays[inst] = self._add(inst, [self.arrays[each] for each in inst.operands])
        root = module.entry.root
        self.results = self._fresh(root.shape, self._stated.of_results())
        self._tie(self.arrays[root], self.results)
        arguments: Arrays = tuple(self.arrays[each] for each in module.entry.parameters)
        for alias in module.header.input_output_alias:
            argument: Arrays = tree.part_at(arguments, (alias.operand, *alias.operand_index))
            self._tie(argument, tree.part_at(self.results, alias.output_index))

    def _add(self, inst: Inst, operands: list[Arrays]) -> Arrays:
        name = inst.op.name
        if name in tree.PASSING_ON:
            return tree.passed_on(inst, operands)
        if name == "while":
            state = self.arrays[inst.attrs.body.parameters[0]]
            for other in (
                operands[0],
                self.arrays[inst.attrs.body.root],
                self.arrays[inst.attrs.condition.parameters[0]],
            ):
                self._tie(other, state)
            return state
        is_annotated = inst.common.sharding or inst.common.frontend_attributes or name == "parameter"
        is_result = inst is self._entry.root and name != "parameter" and not is_annotation(inst)
        stated = self._joins.get(inst) or (self._stated.of(inst) if is_annotated and not is_result else [])
        result = self._fresh(inst.shape, stated)
        if name in ("call", "conditional"):
            self._add_call(inst, operands, result)
        elif is_annotation(inst):
            self._constrain(inst, operands[0], result)
        elif isinstance(result, Array) and not is_annotated and _makes_splat(inst, operands):
            return Array(inst.shape, is_splat=True)
        elif rule := rule_of(inst):
            is_light = Trait.ELEMENTWISE in inst.op.traits or name in _PASSING_THROUGH or is_marker(inst)
            stage = Stage.PASS_THROUGH if is_light else Stage.KEPT_FACTORS
            self.links[inst] = self._link(rule, arrays_in(tuple(operands)), arrays_in(result), stage)
        return result

    def _constrain(self, inst: Inst, operand: Arrays, result: Arrays) -> None:
        """A value that is only there to be constrained is made with that sharding."""
        source = inst.operands[0]
        if isinstance(operand, Array) and isinstance(result, Array) and source in self.links:
            is_free = len(source.users) == 1 and all(operand.is_open) and not any(operand.cut)
            if is_free and not any(result.is_open):
                operand.fix(Stated(result.cut))
        self._tie(operand, result)

    def _add_call(self, inst: Inst, operands: list[Arrays], result: Arrays) -> None:
        for number, callee in enumerate(inst.called):
            given = operands if inst.op.name == "call" else [operands[number + 1]]
            self._tie(tuple(given), tuple(self.arrays[each] for each in callee.parameters))
            self._tie(self.arrays[callee.root], result)
        region = self._stated.shardy.region(inst)
        if region and region.split in self.links:
            link = self.links[region.split]
            borders = [Array(each.shape) for each in link.operands]
            for outside, border, sharding in zip(link.operands, borders, region.inputs, strict=True):
                outside.links.remove(link)
                border.fix(self._stated.named(sharding, border.shape)).links.append(link)
                self._tie(outside, border)
            link.operands = borders
        if region and region.join:
            self._joins[region.join] = list(map(self._stated.named, region.outputs, region.join.shape.leaves()))

    def _fresh(self, shape: Shape, stated: Iterable[Stated | None]) -> Arrays:
        remaining = iter(stated)
        return tree.nested(shape, (Array(leaf).fix(next(remaining, None)) for leaf in shape.leaves()))

    def _tie(self, sources: Arrays, targets: Arrays) -> None:
        for source, target in zip(tree.leaves(sources), tree.leaves(targets), strict=False):
            if source is not target and source.shape.rank == target.shape.rank > 0:
                self._link(same_dims(source.shape.rank), [source], [target], Stage.PASS_THROUGH)

    def _link(self, rule: Rule, operands: list[Array], results: list[Array], stage: Stage) -> Link:
        link = Link(rule, operands, results, stage)
        self.all_links.append(link)
        for array in (*operands, *results):
            array.links.append(link)
        return link


def _makes_splat(inst: Inst, operands: list[Arrays]) -> bool:
    if inst.op.name == "iota" or (inst.op.name == "broadcast" and math.prod(inst.operands[0].shape.dims) == 1):
        return True
    is_light = inst.op.name in ("broadcast", "reshape") or Trait.ELEMENTWISE in inst.op.traits
    return is_light and inst.shape.rank > 0 and all(isinstance(each, Array) and each.is_splat for each in operands)
