"""Collectives that some devices may reach and others not."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from hlotool.ir import limits
from hlotool.ir.errors import Diagnostic, HloError, Note
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.groups import Groups
from hlotool.ir.op import Trait
from hlotool.ir.ops import DEVICE_IDS, DONES, opcodes_with
from hlotool.passes.analysis.dataflow import Dataflow, Part
from hlotool.passes.spmd.agreement import after_collective, disagreeing_pair, numbered
from hlotool.passes.spmd.counts import fitting_grid
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.meetings import seating_of
from hlotool.passes.verify.rules import Context, rule

Classes = tuple[int, ...]

_COLLECTIVES = opcodes_with(Trait.COLLECTIVE) - DONES
# Calls can multiply paths without end, and this is only a warning.
_SEARCH_STEPS = 100_000


@rule("divergent-collective", severity="warning")
def collective_under_device_id(context: Context) -> Iterator[Diagnostic]:
    """No collective is under a conditional or a loop that its members may decide differently, by their ids.

    Some would then wait forever.
    """
    flows = [*context.having(("conditional", "while"))]
    if not flows or not any(context.having(DEVICE_IDS)) or context.faulty or not (grid := _grid_of(context)):
        return
    inside, search = _collectives_inside(context, grid), _Search(context, grid)
    for flow in flows:
        collectives = {groups: each for callee in flow.called for groups, each in inside[callee].items()}
        start = Part(flow.operands[0]) if flow.opcode == "conditional" else Part(flow.attrs.condition.root, (), (flow,))
        for source, classes in search.by_device_id(start) if collectives else ():
            if collective := next(
                (each for groups, each in collectives.items() if disagreeing_pair(groups, classes)), None
            ):
                yield Diagnostic(
                    f"whether %{collective.name} runs depends on {source.opcode}, "
                    "so it may wait forever for other devices",
                    collective.span,
                    notes=(
                        Note(f"it is under %{flow.name}", flow.span),
                        Note(f"which depends on %{source.name}", source.span),
                    ),
                )
                break


def _grid_of(context: Context) -> Grid | None:
    """The devices to judge by. Where nothing fixes a count whose id is asked for, two are enough to differ."""
    collectives = [*context.having(_COLLECTIVES)]
    replicas = context.replicas if context.knows_replicas else None
    partitions = context.partitions if context.knows_partitions else None
    try:
        grid = fitting_grid(collectives, replicas, partitions, context.by_opcode)
    except HloError:
        return None
    for name, count in (("replica", replicas), ("partition", partitions)):
        if count is None and getattr(grid, f"{name}s") == 1 and f"{name}-id" in context.by_opcode:
            with suppress(HloError):
                grid = fitting_grid(collectives, *grid._replace(**{f"{name}s": 2}), context.by_opcode)
    return grid if grid.size <= limits.DEVICES else None


def _collectives_inside(context: Context, grid: Grid) -> dict[Computation, dict[Groups, Inst]]:
    """For each computation, one collective that it reaches for each way to group the devices."""
    inside: dict[Computation, dict[Groups, Inst]] = {each: {} for each in context.module.computations}
    for inst in context.instructions:
        if inst.opcode in _COLLECTIVES:
            inside[inst.parent].setdefault(seating_of(inst, grid).groups, inst)
    for computation, found in inside.items():
        for caller in context.callers[computation] if found else ():
            inside[caller.parent] = found | inside[caller.parent]
    return inside


class _Search:
    """Follows device ids to the values that depend on them, within one budget of steps."""

    def __init__(self, context: Context, grid: Grid) -> None:
        self._dataflow, self._grid = Dataflow(context.callers), grid
        self._steps_left = _SEARCH_STEPS

    def by_device_id(self, start: Part) -> Iterator[tuple[Inst, Classes]]:
        """For each kind of id that a value depends on: its nearest instruction, and the classes that it leaves."""
        parts = [part for part, _ in islice(self._dataflow.upstream([start], by_caller=True), self._steps_left)]
        self._steps_left -= len(parts)
        users: dict[Part, list[Part]] = defaultdict(list)
        for part in parts:
            for source in self._dataflow.sources(part):
                users[source].append(part)
        for opcode in sorted(DEVICE_IDS):
            if ids := [part for part in parts if part.inst.opcode == opcode]:
                yield ids[0].inst, self._spread(ids, users).get(start, (0,) * self._grid.size)

    def _spread(self, ids: list[Part], users: dict[Part, list[Part]]) -> dict[Part, Classes]:
        """A part's classes only ever split, so this ends."""
        places = [divmod(device, self._grid.partitions) for device in range(self._grid.size)]
        is_replica = ids[0].inst.opcode == "replica-id"
        own = tuple(replica if is_replica else partition for replica, partition in places)
        known, pending = dict.fromkeys(ids, own), list(ids)
        while pending:
            source = pending.pop()
            for user in users.get(source, ()):
                classes, before = known[source], known.get(user)
                if Trait.SAME_IN_GROUP in user.inst.op.traits:
                    classes = tuple(after_collective(seating_of(user.inst, self._grid).groups, classes))
                if before is not None and before is not classes:
                    classes = tuple(numbered(zip(before, classes, strict=True)))
                if classes != before:
                    known[user] = classes
                    pending.append(user)
        return known
