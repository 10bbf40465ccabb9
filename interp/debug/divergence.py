"""The first instruction at which two modules part ways."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import permutations, product
from typing import NamedTuple

from hlotool.interp.base.values import Array, flatten
from hlotool.interp.debug.candidates import Candidate, Candidates
from hlotool.interp.debug.shortcuts import Pace
from hlotool.interp.debug.tiles import is_partitioned_from, tiles_of
from hlotool.interp.debug.watch import PLUMBING, Event, Name, Room, name_of, python_line, watch
from hlotool.interp.runtime.job import Job
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.analysis.dataflow import Dataflow, Part

# How far a value is from the expected one, of the same shape; None if it is close enough.
Distance = Callable[[Array, Array], float | None]

_PERMUTED_RANK = 4
# Optimisation gives these the metadata of whatever they serve, so only their names can match them.
_MATCHED_BY_NAME = frozenset({"constant", "broadcast", "iota", "reshape", "bitcast"})
_REARRANGING = opcodes_with(Trait.REARRANGES) | {"convert"}
_SPREADING = _REARRANGING | {"broadcast", "copy", "parameter"}


class Divergence(NamedTuple):
    """`event` has the differing value. `other` is the instruction that it was held against, and gave `expected`."""

    event: Event
    other: Inst
    expected: Array
    got: Array
    had_same_operands: bool  # constants aside
    constant: "Divergence | None" = None  # one that it uses, and that differs from the constant of the same name


class _Verdict:
    """On one instruction: when it last agreed before it first differed, as counts of events."""

    agreed_at = 0
    differed_at: int | None = None
    divergence: Divergence


def _key(module: Module, event: Event) -> Hashable:
    """Instructions of two modules may stand for the same value if this is equal."""
    inst = event.inst
    if inst.opcode in _MATCHED_BY_NAME:
        return inst.name, inst.opcode
    metadata = inst.common.metadata
    # Inlining puts the callers' names in front of an op's own.
    source = metadata and metadata.op_name and (metadata.op_name.rpartition("/")[2], python_line(module, event))
    return source or inst.name


class Matcher:
    """Watches a run of the first module with `record`, and then one of the second with `compare`.

    With several `tiles`, the second module is the first after partitioning, and its values are parts of the first's.
    `partners` says which instruction of the first one of the second stands for. For the others, metadata does.
    """

    def __init__(
        self, first: Module, second: Module, distance: Distance, tiles: int, partners: Mapping[Name, Name] | None
    ) -> None:
        self._modules, self._distance, self._tiles, self._partners = (first, second), distance, tiles, partners
        self._dataflow = Dataflow(callers_of(second))
        self._constants: set[Inst] = set()
        self._partial = self._partial_sums() if tiles > 1 else set()
        self._records: dict[Hashable, list[tuple[Event, Array]]] = {}
        self._candidates: dict[Hashable, Candidates] = {}
        self._verdicts: dict[Name, _Verdict] = {}
        self._room = Room()
        self._clock = 0

    @property
    def is_complete(self) -> bool:
        """False if the first run made more values than could be kept."""
        return self._room.is_left

    def _partial_sums(self) -> set[Name]:
        """What partitions compute only to add it up among them. The global program has no such values."""
        sums = (each for each in self._modules[1].instructions() if Trait.REDUCES_DEVICES in each.op.traits)
        summed = [operand for each in sums for operand in each.operands]
        return set(map(name_of, self._behind(summed, lambda inst: inst.opcode in PLUMBING | _REARRANGING)))

    def _sources(self, part: Part) -> list[Part]:
        """Verdicts are on instructions, whoever calls them, so the way into a computation is not kept."""
        return [source._replace(calls=()) for source in self._dataflow.sources(part)]

    def _behind(self, starts: Sequence[Inst], looks_through: Callable[[Inst], bool]) -> Iterator[Inst]:
        """Yield the starts, and the sources of whatever is yielded and passes the test."""
        return (part.inst for part, _ in self._dataflow.upstream(map(Part, starts), looks_through))

    def _slots(self, side: int, event: Event) -> Iterator[tuple[Hashable, Array]]:
        inst = event.inst
        # When collectives are combined, the elements of the tuple keep the metadata of the single ones.
        is_combined = inst.opcode == "get-tuple-element" and Trait.COLLECTIVE in inst.operands[0].op.traits
        if (is_combined or inst.opcode not in PLUMBING) and not (side and name_of(inst) in self._partial):
            keys = [_key(self._modules[side], event)]
            if self._partners is not None:
                keys = [self._partners.get(name_of(inst), keys[0])] if side else [name_of(inst), *keys]
            for key, (leaf, array) in product(keys, enumerate(flatten(event.value))):
                if array is not None:
                    own = (event.replica, event.partition, array.size) if self._tiles == 1 else ()
                    yield (key, event.iterations, leaf, array.dtype, *own), array

    def record(self, event: Event) -> None:
        self._note_constant(event)
        for slot, array in self._slots(0, event):
            if self._room.take(array):
                self._records.setdefault(slot, []).append((event, array))
            else:  # an incomplete list of candidates would make a right value look wrong
                self._records.pop(slot, None)

    def compare(self, event: Event) -> None:
        self._clock += 1
        inst = event.inst
        self._note_constant(event)
        for slot, array in self._slots(1, event):
            verdict = self._verdicts.get(name_of(inst), _Verdict())
            if verdict.differed_at is not None:
                return
            forms = self._candidates_for(slot, array).likely(event, array)
            if not forms:
                continue
            self._verdicts[name_of(inst)] = verdict
            if any(self._distance(array, form) is None for _, form in forms):
                verdict.agreed_at = self._clock
                continue
            verdict.differed_at = self._clock
            verdict.divergence = self._likeliest(event, array, forms)

    def _likeliest(self, event: Event, array: Array, forms: Sequence[Candidate]) -> Divergence:
        likeness = [self._likeness(event, other, self._distance(array, form)) for other, form in forms]
        other, expected = forms[likeness.index(max(likeness))]
        return Divergence(event, other.inst, expected, array, max(likeness)[0])

    def _candidates_for(self, slot: Hashable, like: Array) -> Candidates:
        if (slot, like.shape) not in self._candidates:
            forms = [(other, form) for other, each in self._records.get(slot, ()) for form in self._forms(each, like)]
            self._candidates[slot, like.shape] = Candidates(forms, self._data)
        return self._candidates[slot, like.shape]

    def _note_constant(self, event: Event) -> None:
        inst, sources = event.inst, event.inst.operands
        if inst.opcode == "parameter":
            callers = [each for each in event.callers[:1] if each.opcode in ("call", "fusion")]
            sources = tuple(each.operands[inst.attrs.number] for each in callers)
        if inst.opcode == "constant" or (inst.opcode in _SPREADING and sources and self._constants.issuperset(sources)):
            self._constants.add(inst)

    def _data(self, event: Event) -> list[Array]:
        """The operands but for the constants, which rewrites change: a division becomes a product."""
        pairs = zip(event.inst.operands, event.operands, strict=True)
        values = tuple(value for source, value in pairs if source not in self._constants)
        return [leaf for leaf in flatten(values) if leaf is not None]

    def _likeness(self, event: Event, other: Event, distance: float | None) -> tuple[bool, bool, bool, float]:
        """Above all, whether both had the same operands, in any order."""
        equal = [
            [
                any(self._distance(ours, form) is None for form in self._forms(theirs, ours))
                for ours in self._data(event)
            ]
            for theirs in self._data(other)
        ]
        same = bool(equal) and all(map(any, [*equal, *zip(*equal, strict=True)]))
        return same, other.inst.opcode == event.inst.opcode, other.inst.name == event.inst.name, -(distance or 0.0)

    def _forms(self, recorded: Array, like: Array) -> Iterator[Array]:
        """A recorded value in every form with the type and dimensions of another. Rewrites reshape and transpose."""
        if recorded.dtype != like.dtype:
            return
        if recorded.size == like.size:
            yield recorded.reshape(like.shape)
        # A square is not tried transposed, since a missing transpose is a fault that must be found.
        if recorded.shape != like.shape:
            whole, dims = (
                (recorded, like.shape) if recorded.ndim == like.ndim else (recorded.squeeze(), like.squeeze().shape)
            )
            for order in permutations(range(whole.ndim)) if whole.ndim <= _PERMUTED_RANK else [range(whole.ndim)]:
                yield from (each.reshape(like.shape) for each in tiles_of(whole.transpose(order), dims, self._tiles))

    def first_divergence(self, starts: Sequence[Inst]) -> Divergence | None:
        """The earliest difference that can have reached these instructions of the second module.

        A rewritten op may pass through values that the original never had. Such a difference is harmless,
        and is known by a later instruction agreeing again: nothing before that moment, behind it, counts.
        The fault may spoil that later instruction too, so one that differs on the same operands goes first.
        """
        floors: dict[Part, int] = {}
        suspects: dict[tuple[bool, int], Divergence] = {}
        pending = [(Part(start), 0) for start in starts]
        while pending:
            part, floor = pending.pop()
            if floors.get(part, floor + 1) <= floor:
                continue
            floors[part] = floor
            if verdict := self._verdicts.get(name_of(part.inst)):
                if verdict.differed_at is None:
                    continue
                if verdict.differed_at > floor:
                    suspects[not verdict.divergence.had_same_operands, verdict.differed_at] = verdict.divergence
                floor = max(floor, verdict.agreed_at)
            pending += [(source, floor) for source in self._sources(part)]
        if not suspects:
            return None
        found = suspects[min(suspects)]
        return found._replace(constant=self._changed_constant(found.event.inst))

    def _changed_constant(self, user: Inst) -> Divergence | None:
        for inst in self._behind(user.operands, self._constants.__contains__):
            verdict = self._verdicts.get(name_of(inst))
            if inst.opcode == "constant" and verdict and verdict.differed_at is not None:
                return verdict.divergence
        return None


def roots_of(job: Job, outputs: Sequence[int]) -> list[Inst]:
    """The instructions through which a difference gets to these outputs, or to the host."""
    module = job.placement.module
    root = module.entry.root
    is_flat = root.opcode == "tuple" and not any(element.is_tuple for element in root.shape.elements)
    starts = [root.operands[index] for index in outputs] if is_flat else [root]
    starts += [region.placement.module.entry.root for region in job.placement.regions]
    return starts + [inst for inst in module.instructions() if inst.opcode in ("outfeed", "send")]


def between_modules(
    first: Job, second: Job, outputs: Sequence[int], distance: Distance, partners: Mapping[Name, Name] | None = None
) -> tuple[Divergence | None, bool]:
    """Where the second module goes wrong on its way to these outputs; and whether all values could be compared.

    Long loops are thinned out at first. A fault in an unseen trip then shows only as operands that differ.
    """
    tiles = second.placement.grid.size if is_partitioned_from(second.placement, first.placement) else 1
    for pace in (Pace(), None):
        matcher = Matcher(first.placement.module, second.placement.module, distance, tiles, partners)
        watch(first, matcher.record, pace=pace)
        watch(second, matcher.compare, pace=pace)
        found = matcher.first_divergence(roots_of(second, outputs))
        if not (pace and pace.has_skipped) or (found and found.had_same_operands):
            break
    return found, matcher.is_complete
