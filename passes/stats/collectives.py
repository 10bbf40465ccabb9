"""Why a collective is there: over which axes it runs, and what it does to the sharding of each of its arrays.

The partitioner leaves no shardings behind. They are worked out from an argument's, or from how the device's shape fits
into that of the global instruction with the same name or line. Where several fit, the dimension is left unknown.
"""

from collections.abc import Iterator, Sequence
from enum import Enum
from functools import cached_property
from itertools import permutations
from typing import Any, NamedTuple

from hlotool.ir.graph import Inst
from hlotool.ir.groups import GroupMode, Groups
from hlotool.ir.op import Trait
from hlotool.ir.shape import Shape
from hlotool.passes.analysis.dataflow import Part
from hlotool.passes.analysis.names import op_name
from hlotool.passes.analysis.origin import Origin, origin
from hlotool.passes.stats.flow import KEEPS_ELEMENTS, result_for, shape_of
from hlotool.passes.stats.mesh import Axes, DeviceMesh, Spec, axes_in, spec_text
from hlotool.passes.stats.program import Argument, Program
from hlotool.passes.stats.work import Traffic

_MOST_PERMUTED_RANK = 4
_MOST_CANDIDATES = 64  # global shapes of one line


class Reason(Enum):
    WEIGHT = "weight gathered"
    INPUT = "input gathered"
    SUMS = "partial sums reduced"
    REDUCTION = "partial results reduced"
    RESHARD = "activation resharded"
    ARGUMENT = "argument resharded"
    HALO = "halo exchanged"
    SHIFT = "shards passed on"
    BROADCAST = "value broadcast"


class Sharded(NamedTuple):
    """What is known of an array's global shape, and of its sharding on the two sides of a collective."""

    whole: Shape | None = None
    before: Spec | None = None
    after: Spec | None = None


class Moved(NamedTuple):
    """One array of a collective. XLA combines many into one."""

    operand: int
    bytes: int  # on the larger side, in one run
    shape: Shape  # on that side
    reason: Reason
    origin: Origin
    argument: Argument | None
    sharded: Sharded

    @property
    def change(self) -> str:
        """Such as `[fsdp,tp] -> [-,tp]`, or "" for a scalar or if nothing is known."""
        _, before, after = self.sharded
        if not before or after is None or all(dim is None for dim in (*before, *after)):
            return ""
        is_partial = self.reason in (Reason.SUMS, Reason.REDUCTION)
        return f"{spec_text(before)}{' partial' * is_partial} -> {spec_text(after)}"


class Collective(NamedTuple):
    inst: Inst
    site: Inst  # the async start that wraps it, or else itself
    runs: int
    axes: Axes  # none if the mesh is not known
    members: int  # of a group
    arrays: list[Moved]
    bytes: int  # of all of them

    def share_of(self, array: Moved) -> float:
        return array.bytes / self.bytes if self.bytes else 1 / len(self.arrays)

    @property
    def shares(self) -> tuple[tuple[Origin, float], ...]:
        """How its time is split, if XLA has combined the arrays of several places; otherwise nothing."""
        found: dict[Origin, float] = {}
        for array in self.arrays:
            place = array.origin._replace(stack=())
            found[place] = found.get(place, 0.0) + self.share_of(array)
        return tuple(found.items()) if len(self.arrays) > 1 else ()

    @property
    def over(self) -> str:
        """Such as "fsdp (4)"."""
        return f"{'+'.join(self.axes)} ({self.members:,})" if self.axes else f"{self.members:,} devices"


class Explainer:
    def __init__(self, program: Program) -> None:
        self._program, self._flow, self._mesh = program, program.flow, program.mesh
        self._spans: dict[object, tuple[Axes, int, bool]] = {}
        self._fits: dict[object, list[tuple[tuple[int, ...], Spec, Sequence[int]]]] = {}

    def explain(self, traffic: Traffic, runs: int) -> Collective:
        inst = traffic.inst
        axes, members, is_shift = self._span(inst)
        collective = Collective(inst, self._flow.site(inst), runs, axes, members, [], traffic.bytes)
        if inst.op.plain in ("all-gather", "all-reduce", "reduce-scatter", "collective-broadcast"):
            sizes = [
                max(each.shape.byte_size, shape_of(result_for(inst, at)).byte_size)
                for at, each in enumerate(inst.operands)
            ]
        else:  # the other operands are pieces of the first's array, or indices into it
            sizes = [traffic.bytes]
        collective.arrays.extend(self._moved(collective, at, size, is_shift) for at, size in enumerate(sizes))
        return collective

    def _span(self, inst: Inst) -> tuple[Axes, int, bool]:
        """The axes, the size of a group, and for a permutation whether it moves all shards the same way."""
        attrs: Any = inst.attrs
        is_permute = inst.op.plain == "collective-permute"
        key = GroupMode.of(attrs), attrs.source_target_pairs if is_permute else attrs.replica_groups
        if key not in self._spans:
            ids = attrs.source_target_pairs if is_permute else attrs.replica_groups.groups
            groups = key[0].devices(ids, *self._program.grid) if ids or not is_permute else ()
            axes = self._mesh.axes_of(groups) if self._mesh else ()
            members = max(map(len, groups), default=1)
            if is_permute:
                members = self._mesh.size_of(axes) if self._mesh else len({each for pair in groups for each in pair})
            self._spans[key] = axes, members, is_permute and _is_shift(groups)
        return self._spans[key]

    def _moved(self, collective: Collective, index: int, size: int, is_shift: bool) -> Moved:
        inst, site, program = collective.inst, collective.site, self._program
        history = self._flow.history(Part(inst.operands[index]))
        argument = program.argument_at(history[-1]) if history else None
        # A combined collective has the metadata of only one of its arrays.
        is_combined = len(inst.operands) > 1 and inst.op.plain != "all-to-all"
        teller = self._teller(inst, index, history, argument) if is_combined else None
        teller = teller or (inst if "/" in op_name(inst) else site)
        reason = self._reason(inst, history, argument, is_shift)
        shape = shape_of(result_for(inst, index)) if inst.op.plain == "all-gather" else inst.operands[index].shape
        sharded = Sharded()
        if self._mesh and collective.axes and shape.is_array:
            sharded = self._sharded(self._mesh, collective, index, shape, teller, history, argument)
        elif argument:
            sharded = Sharded(argument.whole)
        place = origin(program.module, teller)._replace(argument=None)
        return Moved(index, size, shape, reason, place, argument, sharded)

    def _teller(self, inst: Inst, index: int, history: list[Part], argument: Argument | None) -> Inst | None:
        """The instruction that says best what an array is for: an argument's first user, or else its maker."""
        if argument:
            return next((each.user for each in self._flow.uses(result_for(inst, index)) or () if each.user), None)
        return history[-1].inst if history else None

    def _reason(self, inst: Inst, history: list[Part], argument: Argument | None, is_shift: bool) -> Reason:
        if Trait.REDUCES_DEVICES in inst.op.traits:
            return (
                Reason.SUMS if all(each.root.opcode in ("add", "convert") for each in inst.called) else Reason.REDUCTION
            )
        if inst.op.plain == "collective-broadcast":
            return Reason.BROADCAST
        if is_shift:
            cuts = (each.inst for each in history if each.inst.opcode == "slice")
            is_edge = any(2 * cut.shape.size <= cut.operands[0].shape.size for cut in cuts)
            return Reason.HALO if is_edge else Reason.SHIFT
        if argument and inst.op.plain == "all-gather":
            return Reason.WEIGHT if self._program.is_weight(argument) else Reason.INPUT
        return Reason.ARGUMENT if argument else Reason.RESHARD

    def _sharded(
        self,
        mesh: DeviceMesh,
        collective: Collective,
        index: int,
        shape: Shape,
        teller: Inst,
        history: list[Part],
        argument: Argument | None,
    ) -> Sharded:
        inst, axes = collective.inst, collective.axes
        is_gather = inst.op.plain == "all-gather"
        relays = _relays(history)
        if is_gather and argument and argument.spec and all(each.op.plain == "all-gather" for each in relays):
            before = self._gathered(argument.spec, relays)
            if set(axes) <= set(axes_in(before)):
                return Sharded(argument.whole, before, _without(before, axes))
        if not (is_gather or Trait.REDUCES_DEVICES in inst.op.traits):
            return self._exchanged(mesh, collective, teller, history, argument)
        whole, spec, order = self._fit(mesh, shape, teller, axes)
        cut = spec
        if dimensions := getattr(inst.attrs, "dimensions", ()):
            at = order[dimensions[0]]
            cut = (*spec[:at], (*(spec[at] or ()), *axes), *spec[at + 1 :])
        return Sharded(whole, cut, spec) if is_gather else Sharded(whole, spec, cut)

    def _exchanged(
        self, mesh: DeviceMesh, collective: Collective, teller: Inst, history: list[Part], argument: Argument | None
    ) -> Sharded:
        """XLA cuts and transposes around an exchange, so the shardings are those of its maker and of its user."""
        inst, relays = collective.inst, _relays(history)
        if any(each.op.plain != "all-gather" for each in relays):
            return Sharded()
        if argument and argument.whole and argument.spec:
            whole, before = argument.whole, argument.spec
        else:
            maker = history[-1] if history else Part(inst.operands[0])
            made = maker.inst.operands[0].shape if maker.inst.opcode == "slice" else shape_of(maker)
            found, before, _ = self._fit(mesh, made, teller, (), collective.axes)
            if found is None:
                return Sharded()
            whole = found.with_type(inst.operands[0].shape.element_type)
        before = self._gathered(before, relays)
        if self._span(inst)[2]:
            return Sharded(whole, before, before)
        uses = self._flow.uses(result_for(inst, 0), KEEPS_ELEMENTS | {"concatenate"}) or []
        taken = [each.user.operands[each.operand].shape for each in uses if each.user]
        specs = [
            spec for each in taken if each.rank == whole.rank for spec in mesh.specs_between(whole.dims, each.dims)
        ]
        specs = specs or self._stated_specs.get((whole.dims, origin(self._program.module, teller).scope), [])
        specs = [
            each for each in specs if each != before and mesh.size_of(axes_in(each)) == mesh.size_of(axes_in(before))
        ]
        return Sharded(whole, before, _agreed(specs, whole.rank))

    @cached_property
    def _stated_specs(self) -> dict[object, list[Spec]]:
        """By global shape and layer."""
        found: dict[object, dict[Spec, None]] = {}
        for each in self._program.constraints:
            found.setdefault((each.shape.dims, each.origin.scope), {})[each.spec] = None
        return {key: list(specs) for key, specs in found.items()}

    def _gathered(self, spec: Spec, gathers: list[Inst]) -> Spec:
        return _without(spec, [axis for each in gathers for axis in self._span(each)[0]])

    def _fit(
        self, mesh: DeviceMesh, shape: Shape, teller: Inst, without: Axes, needed: Axes = ()
    ) -> tuple[Shape | None, Spec, Sequence[int]]:
        """The global shape of a device's array, its sharding, and where each of the device's dimensions lies in it."""
        for twins in self._program.global_twins(teller):
            key = id(twins), shape.dims, without, needed
            if key not in self._fits:
                self._fits[key] = _best_fits(mesh, twins, shape.dims, without, needed)
            fits = self._fits[key]
            if len({dims for dims, _, _ in fits}) == 1:
                dims, _, order = fits[0]
                return Shape(shape.element_type, dims), _agreed([spec for _, spec, _ in fits], len(dims)), order
        if len(without) == len(mesh.sizes) or not shape.dims:  # no axis is left that could cut it
            return Shape(shape.element_type, shape.dims), ((),) * shape.rank, range(shape.rank)
        return None, (None,) * shape.rank, range(shape.rank)


def _best_fits(
    mesh: DeviceMesh, twins: list[Inst], part: tuple[int, ...], without: Axes, needed: Axes
) -> list[tuple[tuple[int, ...], Spec, Sequence[int]]]:
    """Results go before operands, and the order as written before a transposed one."""
    results = list(dict.fromkeys(each.shape.dims for each in twins))
    operands = list(dict.fromkeys(operand.shape.dims for each in twins for operand in each.operands))

    def fits(
        wholes: list[tuple[int, ...]], order: Sequence[int]
    ) -> Iterator[tuple[tuple[int, ...], Spec, Sequence[int]]]:
        placed = [size for _, size in sorted(zip(order, part, strict=True))]
        for whole in (each for each in wholes[:_MOST_CANDIDATES] if len(each) == len(part)):
            specs = mesh.specs_between(whole, placed, without)
            yield from ((whole, spec, order) for spec in specs if set(needed) <= set(axes_in(spec)))

    written = range(len(part))
    others = list(permutations(written))[1:] if len(part) <= _MOST_PERMUTED_RANK else []
    attempts = ((wholes, orders) for orders in ([written], others) for wholes in (results, operands))
    found = ([fit for order in orders for fit in fits(wholes, order)] for wholes, orders in attempts)
    return next(filter(None, found), [])


def _relays(history: list[Part]) -> list[Inst]:
    """The collectives that an array has been through since it was made."""
    return [each.inst for each in history[:-1] if Trait.COLLECTIVE in each.inst.op.traits]


def _agreed(specs: list[Spec], rank: int) -> Spec:
    options = [{spec[dim] for spec in specs} for dim in range(rank)]
    return tuple(each.pop() if len(each) == 1 else None for each in options)


def _without(spec: Spec, axes: Sequence[str]) -> Spec:
    return tuple(dim and tuple(axis for axis in dim if axis not in axes) for dim in spec)


def _is_shift(pairs: Groups) -> bool:
    """All devices send equally far, but for those at the end of a ring."""
    steps = {target - source for source, target in pairs}
    return 0 not in steps and (len(steps) == 1 or (len(steps) == 2 and min(steps) < 0 < max(steps)))
