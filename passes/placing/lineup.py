"""Which device runs which program, and where the programs of different devices part."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import Any, NamedTuple

from hlotool.ir import limits
from hlotool.ir.equality import Numbering
from hlotool.ir.errors import HloError, InputError, LimitError, Note, Span
from hlotool.ir.graph import Inst, Module
from hlotool.ir.groups import GroupMode
from hlotool.ir.ops import DONES, is_stop
from hlotool.ir.wording import counted
from hlotool.passes.analysis.origin import user_frame
from hlotool.passes.placing.placement import Placement, device_instructions, place
from hlotool.passes.spmd.counts import fitting_grid
from hlotool.passes.spmd.deadlock import LISTED
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.transfers import TRANSFERS, linked_channels

# For each device a module, or the graphs that it runs one after the other.
Programs = Sequence[Module | Sequence[Module]]


class Faction(NamedTuple):
    """Devices that run the same graph at one point of their sequences."""

    devices: tuple[int, ...]
    module: Module | None  # None if they have run all their graphs

    @property
    def span(self) -> Span | None:
        return self.module.span or self.module.entry.root.span if self.module else None

    @property
    def cut_at(self) -> str | None:
        """The user's line at which PyTorch-XLA ended the graph and ran it."""
        frame = user_frame(self.module.cut_at) if self.module else None
        return f"{frame[0]}:{frame[1]}" if frame else None


class Parting(NamedTuple):
    """The first graph, counted from 0, at which the devices part. The largest faction comes first."""

    graph: int
    factions: list[Faction]
    grid: Grid
    in_sequence: bool  # whether any device has several graphs

    @property
    def headline(self) -> str:
        if self.in_sequence:
            return f"the ranks part at graph {self.graph}, after {counted(self.graph, 'graph')} in common"
        return f"the ranks run {len(self.factions):,} different programs"

    @property
    def notes(self) -> list[Note]:
        """One for each faction. Of very many, those in the middle are left out: the odd ones are at the end."""
        notes = [Note(self._sentence(faction), faction.span) for faction in self.factions]
        if len(notes) > LISTED:
            notes[1 : 2 - LISTED] = [Note(f"{len(notes) - LISTED + 1:,} other programs are not listed")]
        return notes

    def _sentence(self, faction: Faction) -> str:
        who, is_one = self.grid.names(faction.devices), len(faction.devices) == 1
        if faction.module is None:
            return f"{who} {'has' if is_one else 'have'} no more graphs"
        collectives = sum(is_stop(inst) and inst.opcode not in DONES for inst in faction.module.instructions())
        cut = f", cut at {faction.cut_at}" if faction.cut_at else ""
        return f"{who} run{'s' * is_one} {faction.module.name}, with {counted(collectives, 'collective')}{cut}"

    def to_json(self) -> dict[str, Any]:
        factions = [
            {
                "devices": list(each.devices),
                "module": each.module.name if each.module else None,
                "file": each.span.file if each.span else None,
                "line": each.span.line if each.span else None,
                "cut_at": each.cut_at,
            }
            for each in self.factions
        ]
        return {"graph": self.graph, "groups": factions}


class Lineup:
    """Each device runs one of `programs`, which is a sequence of placed graphs. All are on one grid."""

    def __init__(self, programs: Sequence[Sequence[Placement]], program_of: Sequence[int] | None, reason: str) -> None:
        self.programs, self.reason = programs, reason
        self.grid = next(each for program in programs for each in program).grid
        self.is_one_program = program_of is None  # given once for all, which decides who meets whom
        self.program_of = program_of or [0] * self.grid.size
        self.has_sequences = any(len(program) != 1 for program in programs)
        self.numbering = Numbering(threads=False)

    @classmethod
    def of(cls, placement: Placement) -> "Lineup":
        return cls([[placement]], None, placement.reason)

    def placement(self, device: int, graph: int = 0) -> Placement:
        return self.programs[self.program_of[device]][graph]

    def modules(self) -> Iterator[Module]:
        return iter(dict.fromkeys(each.module for program in self.programs for each in program))

    @cached_property
    def devices_of(self) -> list[tuple[int, ...]]:
        """For each program."""
        devices: list[list[int]] = [[] for _ in self.programs]
        for device, program in enumerate(self.program_of):
            devices[program].append(device)
        return list(map(tuple, devices))

    @cached_property
    def linked_channels(self) -> set[int]:
        return linked_channels(list(self.modules()))

    @cached_property
    def parting(self) -> Parting | None:
        """Graphs in sequences are the same if their collectives are, since healthy ranks differ in much else.

        Single programs are the same if they are structurally equal, and have their collectives in one order.
        """
        for graph, placements in enumerate(zip_longest(*self.programs) if len(self.programs) > 1 else ()):
            alike: dict[Hashable, tuple[Module | None, list[int]]] = {}
            for placement, devices in zip(placements, self.devices_of, strict=True):
                key, module = (self._key(placement.module), placement.source) if placement else (None, None)
                alike.setdefault(key, (module, []))[1].extend(devices)
            if len(alike) > 1:
                factions = [Faction(tuple(sorted(devices)), module) for module, devices in alike.values()]
                factions.sort(key=lambda each: -len(each.devices))
                return Parting(graph, factions, self.grid, self.has_sequences)
        return None

    def _key(self, module: Module) -> Hashable:
        if self.has_sequences:
            return tuple(map(_as_others_see_it, filter(is_stop, device_instructions(module))))
        entry = module.entry
        canonical = {inst: at for at, inst in enumerate(entry.post_order([entry.root]))}
        return self.numbering.number(entry), tuple(canonical.get(inst) for inst in filter(is_stop, entry.instructions))


def _as_others_see_it(inst: Inst) -> Hashable:
    shapes = tuple((leaf.element_type, leaf.dims) for each in inst.operands for leaf in each.shape.leaves())
    groups = getattr(inst.attrs, "replica_groups", None), getattr(inst.attrs, "source_target_pairs", None)
    return inst.opcode, shapes, groups, tuple(callee.root.opcode for callee in inst.called)


def line_up(
    given: Module | Placement | Lineup | Programs, replicas: int | None = None, partitions: int | None = None
) -> Lineup:
    """Verify and place one program for all devices, or a list with one for each. A list of one serves all."""
    if isinstance(given, Lineup):
        return given
    if isinstance(given, Module | Placement):
        return Lineup.of(place(given, replicas, partitions))
    sequences = as_sequences(given)
    if len(sequences) == 1 and len(sequences[0]) == 1:
        return Lineup.of(place(sequences[0][0], replicas, partitions))
    sequences = _for_each_device(sequences, replicas, partitions)
    numbers: dict[tuple[Module, ...], int] = {}
    program_of = [numbers.setdefault(sequence, len(numbers)) for sequence in sequences]
    modules = list(dict.fromkeys(module for sequence in numbers for module in sequence))
    count = len(sequences) if len(sequences) > 1 else None
    grid = _common_grid(modules, count, replicas, partitions)
    placements = {module: _place_on(module, grid, count is None and not partitions) for module in modules}
    programs = [[placements[module] for module in sequence] for sequence in numbers]
    if count is None:
        return Lineup(programs, None, f"running {counted(len(sequences[0]), 'graph')} in order on {grid}")
    firsts = _first_copies(programs)
    kept = {first: number for number, first in enumerate(dict.fromkeys(firsts))}
    reason = f"running on {grid}, each with a program of its own"
    return Lineup([programs[first] for first in kept], [kept[firsts[each]] for each in program_of], reason)


def _for_each_device(
    sequences: list[tuple[Module, ...]], replicas: int | None, partitions: int | None
) -> list[tuple[Module, ...]]:
    """JAX dumps a module for each host, which has as many devices as any other, numbered in a row."""
    headers = [module.header for sequence in sequences for module in sequence]
    if not (replicas or partitions):
        replicas, partitions = max(each.replica_count for each in headers), max(each.num_partitions for each in headers)
    each_host, rest = divmod((replicas or 1) * (partitions or 1), len(sequences))
    is_by_host = len(sequences) > 1 and each_host > 1 and not rest and each_host * len(sequences) <= limits.DEVICES
    return [sequence for sequence in sequences for _ in range(each_host)] if is_by_host else sequences


def _first_copies(programs: list[list[Placement]]) -> list[int]:
    """For each program, the first that differs from it only in the names of its modules. That one runs in its place."""
    numbering, firsts = Numbering(), dict[Hashable, int]()

    def key(module: Module) -> Hashable:
        # The text may leave large constants out, and the structure leaves out order and metadata.
        return numbering.number(module.entry), module.to_text().replace(f"HloModule {module.name}", "", 1)

    return [firsts.setdefault(tuple(key(each.source) for each in own), at) for at, own in enumerate(programs)]


def as_sequences(given: Programs) -> list[tuple[Module, ...]]:
    if not isinstance(given, list | tuple):
        raise TypeError(f"expected a Module, as parse and load give, or a list of them, not {type(given).__name__}")
    sequences = [tuple(each) if isinstance(each, list | tuple) else (each,) for each in given]
    for module in (each for sequence in sequences for each in sequence):
        if not isinstance(module, Module):
            raise TypeError(f"expected a Module, as parse and load give, not {type(module).__name__}")
    if not any(sequences):
        raise InputError("there is no module to run")
    if len(sequences) > limits.DEVICES:
        raise LimitError(f"{len(sequences):,} devices are past the limit of {limits.DEVICES:,}")
    return sequences


def _place_on(module: Module, grid: Grid, may_be_global: bool) -> Placement:
    """One program for all may still be a global one, which a count of partitions would rule out."""
    if may_be_global and grid.size == 1:
        return place(module)
    return place(module, *grid)


def _common_grid(modules: list[Module], count: int | None, replicas: int | None, partitions: int | None) -> Grid:
    """The grid of `count` devices, if that is known, that the given counts, the headers and the groups call for."""
    for name, stated in (("replicas", replicas), ("partitions", partitions)):
        if stated is not None and (not isinstance(stated, int) or stated < 1):
            raise InputError(f"{name} must be a whole number from 1, not {stated!r}")
    special = [inst for module in modules for inst in device_instructions(module)]
    if count is None and not special:
        return Grid(replicas or 1, partitions or 1)
    meetings, opcodes = list(filter(is_stop, special)), {inst.opcode for inst in special}
    origin = "the counts are"
    if not (replicas or partitions):
        origin = "the headers are"
        replicas = _most([module.header.replica_count for module in modules])
        partitions = _most([module.header.num_partitions for module in modules])
    if count is None:
        return fitting_grid(meetings, replicas, partitions, opcodes)
    if not (replicas or partitions):
        return _implied_grid(meetings, opcodes, count)
    grid = Grid(replicas or max(count // (partitions or 1), 1), partitions or max(count // (replicas or 1), 1))
    if grid.size != count:
        message = f"there are programs for {count:,} devices, but {origin} for {Grid(replicas or 1, partitions or 1)}"
        raise InputError(f"{message}; each device needs its own", rule="device-count")
    return grid


def _most(counts: list[int]) -> int | None:
    """A header's 1 is also what a module says that does not know."""
    return max(counts) if max(counts) > 1 else None


def _implied_grid(meetings: list[Inst], opcodes: set[str], count: int) -> Grid:
    """Where the groups fit no grid of `count` devices, placing the modules will say which instruction is at fault."""
    modes = {GroupMode.of(inst.attrs) for inst in meetings if inst.opcode not in TRANSFERS and inst.opcode not in DONES}
    by_partition = "partition-id" in opcodes or GroupMode.CROSS_PARTITION in modes
    by_replica = "replica-id" in opcodes or GroupMode.CROSS_REPLICA in modes
    usual = Grid(1, count) if by_partition and not by_replica else Grid(count, 1)
    for replicas, partitions in (usual, (None, None), usual[::-1]):
        try:
            grid = fitting_grid(meetings, replicas, partitions, opcodes)
        except HloError:
            continue
        if grid.size == count:
            return grid
    return usual
