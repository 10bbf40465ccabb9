"""From a global program to a sketch of one device's: every array has the size of its part.

Where an op needs an operand cut in another way than it is, a stand-in for the collective makes a new array. The
sketch is for measuring, and would not verify: attributes still have the global sizes.
"""

from collections.abc import Iterable

from hlotool.ir import attrs as a
from hlotool.ir import tree
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.shape import Shape, tuple_shape
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.estimate.cuts import Axes, Axis, Cut, on_one_device
from hlotool.passes.estimate.factors import Dims, Factor, rule_of
from hlotool.passes.estimate.propagation import (
    Array,
    Arrays,
    Link,
    arrays_in,
    by_dimension,
    by_factor,
    is_annotation,
    propagate,
)
from hlotool.passes.estimate.sketch import OPAQUE, Sketch


def partition(sketch: Sketch) -> None:
    partitioner = _Partitioner(sketch)
    for computation in kernel_computations(sketch.module):
        partitioner.run(computation)


class _Partitioner:
    def __init__(self, sketch: Sketch) -> None:
        self._sketch = sketch
        self._module: Module = sketch.module
        self._arrays, self._links, self._results = propagate(sketch.module)
        self._recut: dict[tuple[Inst, Cut], Inst] = {}
        # By the global shapes, which are about to change.
        instructions = (inst for inst, arrays in self._arrays.items() if isinstance(arrays, Array) and arrays.is_splat)
        self._splat_rules = {inst: rule_of(inst) for inst in instructions}

    def run(self, computation: Computation) -> None:
        for inst in computation.instructions:
            self._localise(inst)
        if computation is self._module.entry:
            computation.root = self._as(computation.root, self._results)
        computation.restore_order()

    def _localise(self, inst: Inst) -> None:
        name, own, computation = inst.op.name, self._arrays[inst], inst.parent
        operands: Iterable[Inst] = inst.operands
        if inst in self._links:
            self._compute(inst, self._links[inst])
            return
        if name == "while":
            operands = [self._as(inst.operands[0], own)]
            inst.attrs.body.root = self._as(inst.attrs.body.root, own)
            inst.attrs.body.restore_order()
        elif name in ("call", "conditional"):
            taken = [self._arrays[each] for callee in inst.called for each in callee.parameters]
            index = inst.operands[: len(inst.operands) - len(taken)]
            operands = [*index, *map(self._as, inst.operands[len(index) :], taken)]
            for callee in inst.called:
                callee.root = self._as(callee.root, own)
                callee.restore_order()
        elif is_annotation(inst):
            operands = [self._as(inst.operands[0], own)]
        elif name not in tree.PASSING_ON and inst not in self._splat_rules:
            operands = [self._whole_or_like(each, inst) for each in inst.operands]
        computation.set_operands(inst, operands)
        inst.shape = _local(own)

    def _whole_or_like(self, operand: Inst, user: Inst) -> Inst:
        """An op without a rule gets its operands whole, unless its own sharding shows that it works on parts."""
        array = self._arrays[operand]
        if not isinstance(array, Array) or any(any(each.cut) for each in tree.leaves(self._arrays[user])):
            return operand
        return self._cut(operand, ((),) * array.shape.rank)

    def _compute(self, inst: Inst, link: Link) -> None:
        """Run the op on parts, and then cut its result as that is wanted."""
        computation = inst.parent
        operand_cuts, result_cuts = min(_ways_to_run(inst, link), key=lambda way: _moved_bytes(link, *way))
        computation.set_operands(inst, list(map(self._cut, inst.operands, operand_cuts)))
        wanted = self._arrays[inst]
        if isinstance(wanted, Array) and wanted.cut != result_cuts[0]:
            # The op goes on under a new name, and the old one becomes the collective that gives the wanted part.
            partial = self._sketch.twin(inst, inst.operands, on_one_device(wanted.shape, result_cuts[0]))
            self._sketch.turn_into(inst, "custom-call", [partial], OPAQUE)
        inst.shape = _local(wanted)

    def _as(self, value: Inst, wanted: Arrays) -> Inst:
        if isinstance(wanted, Array):
            return self._cut(value, wanted.cut)
        pairs = zip(arrays_in(self._arrays[value]), arrays_in(wanted), strict=True)
        if all(own.cut == other.cut for own, other in pairs):
            return value
        elements = [self._as(self._element(value, at), part) for at, part in enumerate(wanted)]
        packed = self._sketch.add(value, "tuple", elements, _local(wanted))
        self._arrays[packed] = wanted
        return packed

    def _element(self, value: Inst, index: int) -> Inst:
        if value.op.name == "tuple":
            return value.operands[index]
        attrs = a.GetTupleElement(index=index)
        element = self._sketch.add(value, "get-tuple-element", [value], value.shape.elements[index], attrs)
        self._arrays[element] = tree.part_at(self._arrays[value], (index,))
        return element

    def _cut(self, value: Inst, cut: Cut) -> Inst:
        """The value's part under another sharding."""
        array = self._arrays[value]
        assert isinstance(array, Array)
        if array.cut == cut:
            return value
        if (value, cut) not in self._recut:
            shape = on_one_device(array.shape, cut)
            if value in self._splat_rules:
                made = self._splat(value, cut)
            elif _is_finer(cut, array.cut):
                attrs = a.DynamicSlice(dynamic_slice_sizes=shape.dims)
                made = self._sketch.add(value, "dynamic-slice", [value], shape, attrs)
            else:
                made = self._sketch.opaque(value, [value], shape)
            self._arrays[made] = moved = Array(array.shape)
            moved.cut, self._recut[value, cut] = cut, made
        return self._recut[value, cut]

    def _splat(self, value: Inst, cut: Cut) -> Inst:
        """Make the part anew, and those of the splats behind it."""
        pending = [(value, cut)]
        while pending:
            inst, wanted = pending[-1]
            rule, array = self._splat_rules[inst], self._arrays[inst]
            assert isinstance(array, Array)
            needs = []
            if rule:
                chosen = by_factor(wanted, rule.results[0], rule.sizes)
                needs = list(
                    zip(inst.operands, (_cut_of(dims, chosen, rule.sizes) for dims in rule.operands), strict=True)
                )
            missing = [
                each for each in needs if each[0] in self._splat_rules and any(each[1]) and each not in self._recut
            ]
            if missing:
                pending += missing
            elif pending.pop() not in self._recut:
                operands = [self._recut.get(each, each[0]) for each in needs]
                self._recut[inst, wanted] = self._sketch.twin(inst, operands, on_one_device(array.shape, wanted))
        return self._recut[value, cut]


def _ways_to_run(inst: Inst, link: Link) -> list[tuple[list[Cut], list[Cut]]]:
    """The cuts of operands and results if the result's sharding decides, and if those of summed dimensions do."""
    rule = link.rule
    own = [by_factor(array.cut, dims, rule.sizes) for array, dims in link.sides()]
    kept = {factor: axes for each in reversed(own[: len(link.results)]) for factor, axes in each.items()}
    summed: dict[Factor, Axes] = {}
    if inst.op.name != "reshape":
        for each in own[len(link.results) :]:
            summed |= {
                key: axes for key, axes in each.items() if key not in kept and len(axes) > len(summed.get(key, ()))
            }
    ways = []
    for order in ([kept, summed], [summed, kept]) if summed else ([kept],):
        chosen = _without_repeats(order, is_marker(inst))
        ways.append(
            tuple([_cut_of(dims, chosen, rule.sizes) for dims in side] for side in (rule.operands, rule.results))
        )
    return [(operands, results) for operands, results in ways]


def _without_repeats(order: list[dict[Factor, Axes]], is_per_array: bool) -> dict[Factor, Axes]:
    """An axis can cut only one factor of an op. The arrays at a region's border have nothing to do with each other."""
    chosen: dict[Factor, Axes] = {}
    used: set[Axis] = set()
    for wishes in order:
        for factor, axes in wishes.items():
            chosen[factor] = axes if is_per_array else tuple(axis for axis in axes if axis not in used)
            used.update(axes)
    return chosen


def _cut_of(dims: Dims, chosen: dict[Factor, Axes], sizes: dict[Factor, int]) -> Cut:
    return tuple([by_dimension(factors, chosen, sizes) for factors in dims])


def _moved_bytes(link: Link, operand_cuts: list[Cut], result_cuts: list[Cut]) -> int:
    moves = [(array.shape, array.cut, cut) for array, cut in zip(link.operands, operand_cuts, strict=True)]
    total = sum(on_one_device(shape, new).byte_size for shape, old, new in moves if not _is_finer(new, old))
    pairs = zip(link.results, result_cuts, strict=True)
    return total + sum(on_one_device(array.shape, cut).byte_size for array, cut in pairs if cut != array.cut)


def _is_finer(new: Cut, old: Cut) -> bool:
    """Whether each device already has all that it needs."""
    return all(axes[: len(before)] == before for axes, before in zip(new, old, strict=True))


def _local(arrays: Arrays) -> Shape:
    return on_one_device(arrays.shape, arrays.cut) if isinstance(arrays, Array) else tuple_shape(map(_local, arrays))
