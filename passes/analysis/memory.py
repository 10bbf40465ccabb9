"""The memory that a run takes on one device: its buffers, when each is held, and the peak.

It follows XLA's buffer assignment. Arguments, results and constants are held for the whole run. A temporary lies in
the memory of a result that is not written yet, if one is large enough, and otherwise adds to the total while it lives.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cache
from itertools import accumulate
from typing import Literal, NamedTuple

from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import Shape
from hlotool.ir.tree import leaves
from hlotool.passes.analysis.calls import RUNS_KERNELS, kernel_computations
from hlotool.passes.analysis.lifetimes import Assumptions, Lifetime, Timeline, part_at
from hlotool.passes.analysis.sharing import device_bytes

Kind = Literal["argument", "donated argument", "result", "constant", "temporary"]

_VIEWS = opcodes_with(Trait.VIEW | Trait.IDENTITY)
_FUSIBLE = opcodes_with(Trait.ELEMENTWISE | Trait.VIEW) | {"iota", "pad", "concatenate", "gather"}
_FUSES_OPERANDS = _FUSIBLE - {"reshape"} | {"reduce", "reduce-window", "dynamic-update-slice", "scatter"}
_FUSES_TRANSPOSES = _FUSES_OPERANDS | {"dot"}
_FREELY_COPIED = frozenset(("broadcast", "iota", "convert", "slice", "dynamic-slice"))
_SHARED_IN_A_GROUP = opcodes_with(Trait.SAME_IN_GROUP)
_SPARE_STEPS = 50_000  # for computations that are called more than once


class Buffer:
    """A piece of memory, and the values that lie in it one after the other. The first one gives it its name."""

    def __init__(self, value: Lifetime, kind: Kind) -> None:
        self.values, self.kind = [value], kind
        self.bytes = value.bytes
        self.space = value.shape.layout.memory_space if value.shape.layout else 0
        self.host: Buffer | None = None  # the result in whose memory a temporary lies

    @property
    def inst(self) -> Inst:
        return self.values[0].inst

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The first and last step of each stretch during which it holds something that is needed."""
        if len(self.values) == 1:
            return [(self.values[0].start, self.values[0].end)]
        spans: list[tuple[int, int]] = []
        for start, end in sorted([(value.start, value.end) for value in self.values]):
            if spans and start <= spans[-1][1] + 1:
                spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
            else:
                spans.append((start, end))
        return spans


class Peak(NamedTuple):
    """The most bytes that are held at once, the instruction at which they are, and the buffers, the largest first."""

    bytes: int
    instruction: Inst
    live: list[Buffer]
    step: int


class MemoryPlan:
    """The buffers of a verified module whose instructions are kernels. They run as written, or in the given `order`.

    The results of the `unstored` ones are computed where they are read.
    """

    def __init__(
        self, module: Module, order: Callable[[Computation], list[Inst]] | None = None, unstored: Container[Inst] = ()
    ) -> None:
        timeline = _timeline(
            module, Assumptions(cache(order or _as_written), _on_device, lambda inst: inst not in unstored)
        )
        self.steps = timeline.steps
        assignment = _Assignment(timeline, _donations(module, timeline), has_copies=module.header.is_scheduled)
        assignment.lodge_in_results()
        self.buffers = assignment.reuse_operands()

    def held(self, space: int = 0) -> list[int]:
        """The bytes that are taken at each step in a memory space."""
        buffers = [each for each in self.buffers if each.space == space and not each.host]
        always = sum(each.bytes for each in buffers if each.kind != "temporary")
        temporaries = (each for each in buffers if each.kind == "temporary")
        return [always + size for size in _needed(temporaries, len(self.steps))]

    def peak(self, space: int = 0) -> Peak:
        """Of several steps that take as much, the one at which most of it is in use."""
        held = self.held(space)
        buffers = [each for each in self.buffers if each.space == space]
        needed = _needed(buffers, len(held))
        step = max(range(len(held)), key=lambda at: (held[at], needed[at]))
        live = [
            each
            for each in buffers
            if each.kind != "temporary" or (not each.host and any(start <= step <= end for start, end in each.spans))
        ]
        return Peak(held[step], self.steps[step], sorted(live, key=lambda each: -each.bytes), step)


class Need(NamedTuple):
    size: int
    largest: Inst


def estimate(module: Module, devices: int, fuses: bool, arguments: bool) -> Need:
    """What hlotool's own engines take for all devices. It errs low: a run that might fit is not refused."""

    def size(inst: Inst, array: Shape) -> int:
        if inst.opcode in _SHARED_IN_A_GROUP:
            return array.byte_size // min(inst.attrs.replica_groups.group_size or devices, devices)
        return array.byte_size

    def size_if_stored(inst: Inst, array: Shape) -> int:
        is_free = fuses and inst.opcode in _FUSIBLE and inst not in outputs
        return 0 if is_free else size(inst, array)

    def is_stored(inst: Inst) -> bool:
        return inst.opcode not in _VIEWS or inst.shape.is_tuple or inst in outputs

    entry = module.entry
    outputs = set(entry.root.operands) if entry.root.opcode == "tuple" else {entry.root}
    timeline = _timeline(module, Assumptions(lambda each: each.post_order([each.root]), size_if_stored, is_stored))
    buffers = _Assignment(timeline, [], has_copies=False).reuse_operands()
    peak = max(_needed((each for each in buffers if each.kind != "argument"), len(timeline.steps)))
    results = sum(each.bytes for each in buffers if each.kind == "result")
    # Devices hold their temporaries at the same time only if they wait for each other.
    at_once = devices if any(Trait.COLLECTIVE in inst.op.traits for inst in module.instructions()) else 1
    total = max(peak * at_once, results * devices)
    if arguments:
        total += devices * sum(parameter.shape.byte_size for parameter in entry.parameters)
    arrays = [inst for inst in module.instructions() if not inst.shape.is_tuple] or [entry.root]
    return Need(total, max(arrays, key=lambda inst: inst.shape.byte_size))


def likely_unstored(module: Module) -> set[Inst]:
    """A quick guess, for the model of time and for ranking, at the values that fusion will keep out of memory."""
    unfused = () if module.header.is_scheduled else kernel_computations(module)
    return {inst for each in unfused for inst in each.instructions if not _survives_fusion(inst)}


def _survives_fusion(inst: Inst) -> bool:
    if inst.op.name == "reshape":
        return False
    if inst.op.name not in _FUSIBLE or inst.shape.is_tuple or inst is inst.parent.root:
        return True
    if len(inst.users) > 1 and inst.op.name not in _FREELY_COPIED:
        return True
    takers = _FUSES_TRANSPOSES if inst.op.name == "transpose" else _FUSES_OPERANDS
    return not takers.issuperset([user.op.name for user in inst.users])


def _as_written(computation: Computation) -> list[Inst]:
    return computation.instructions


def _on_device(_: Inst, array: Shape) -> int:
    return device_bytes(array)


def _timeline(module: Module, assumed: Assumptions) -> Timeline:
    scratches: dict[Computation, int] = {}

    def scratch(wanted: Computation) -> int:
        if not scratches:
            for computation in kernel_computations(module):  # callees first
                inner = Timeline(computation, assumed, 0, scratches.__getitem__)
                buffers = _Assignment(inner, [], has_copies=False).reuse_operands()
                temporaries = (each for each in buffers if each.kind == "temporary")
                scratches[computation] = max(_needed(temporaries, len(inner.steps)))
        return scratches[wanted]

    most_steps = sum(len(each.instructions) for each in module.computations) + _SPARE_STEPS
    return Timeline(module.entry, assumed, most_steps, scratch)


def _needed(buffers: Iterable[Buffer], steps: int) -> list[int]:
    """The bytes of the buffers that are in use at each step."""
    changes = [0] * (steps + 2)
    for buffer in buffers:
        for start, end in buffer.spans:
            changes[start] += buffer.bytes
            changes[end + 1] -= buffer.bytes
    return list(accumulate(changes[:steps]))


def _donations(module: Module, timeline: Timeline) -> list[tuple[Lifetime, Lifetime]]:
    """Each donated argument, with the result that gets its memory: the one that the header names, or one as large."""
    arguments, pairs = tuple(timeline.arguments), []
    for alias in module.header.input_output_alias:
        argument = part_at(arguments, (alias.operand, *alias.operand_index))
        if argument and (result := part_at(timeline.result, alias.output_index)):
            pairs.append((argument, result))
    taken = {value for pair in pairs for value in pair}
    unpaired: defaultdict[int, list[Lifetime]] = defaultdict(list)
    for result in reversed(dict.fromkeys(leaves(timeline.result))):
        if result not in taken and result.inst.op.name != "parameter":
            unpaired[result.bytes].append(result)
    for number, path in module.header.buffer_donor:
        argument = part_at(arguments, (number, *path))
        if argument and argument not in taken and unpaired[argument.bytes]:
            pairs.append((argument, unpaired[argument.bytes].pop()))
    return pairs


class _Assignment:
    """Puts values into buffers. `has_copies` says that XLA has already copied what an update must not destroy."""

    def __init__(self, timeline: Timeline, donations: list[tuple[Lifetime, Lifetime]], has_copies: bool) -> None:
        self._steps = len(timeline.steps)
        self._values = [value for value in timeline.values if value.bytes]
        self._buffers = {value: Buffer(value, "temporary") for value in self._values}
        self._mark(leaves(timeline.result), "result")
        self._mark((value for value in self._values if value.inst.op.name == "constant"), "constant")
        self._mark(leaves(tuple(timeline.arguments)), "argument")
        self._mark((argument for argument, _ in donations), "donated argument")
        self._has_copies = has_copies
        updated: set[Lifetime] = set()  # one array of zeros may start several parts of a loop's state
        for value in self._values:
            old = value.updates
            if old and (has_copies or (old.end <= value.start and old not in updated)):
                updated.add(old)
                self._join(old, value)
        for first, second in timeline.joined:
            self._join(first, second, may_copy=True)
        for argument, result in donations:
            if not self._join(argument, result, may_copy=True) and not has_copies and result in self._buffers:
                self._copy_at_the_end(result, argument)

    def _copy_at_the_end(self, result: Lifetime, argument: Lifetime) -> None:
        """A result that is made while its donated argument is still needed is a temporary until then."""
        made, donated = self._buffers[result], self._buffers.get(argument)
        if made.kind == "result" and donated and donated.space == made.space:
            made.kind = "temporary"

    def _mark(self, values: Iterable[Lifetime], kind: Kind) -> None:
        for value in values:
            if value in self._buffers:
                self._buffers[value].kind = kind

    def _join(self, first: Lifetime, second: Lifetime, may_copy: bool = False) -> bool:
        """Put two values into one buffer, unless one of them must not be overwritten. Return whether they are in one.

        With `may_copy`, XLA will put a copy between them if both are needed at once.
        """
        kept, gone = self._buffers.get(first), self._buffers.get(second)
        if not kept or not gone or kept is gone or kept.space != gone.space:
            return kept is gone
        kinds = {kept.kind, gone.kind}
        if kinds & {"argument", "constant"} or kept.kind == gone.kind != "temporary":
            return False
        if may_copy and not self._has_copies and _interfere(kept, gone):
            return False
        if len(kept.values) < len(gone.values):
            kept, gone = gone, kept
        kept.kind = "donated argument" if "donated argument" in kinds else "result" if "result" in kinds else kept.kind
        kept.bytes = max(kept.bytes, gone.bytes)
        kept.values += gone.values
        self._buffers.update(dict.fromkeys(gone.values, kept))
        return True

    def _all(self) -> list[Buffer]:
        return list(dict.fromkeys(self._buffers.values()))

    def lodge_in_results(self) -> None:
        """Put temporaries, the largest first, into the smallest result that is free for as long as they live."""
        for space in {each.space for each in self._buffers.values()}:
            buffers = sorted((each for each in self._all() if each.space == space), key=lambda each: -each.bytes)
            hosts = [each for each in buffers if each.kind in ("result", "donated argument")]
            calendar = _Calendar(self._steps)
            for number, host in enumerate(hosts):
                calendar.book(host, number)
            large_enough = 0
            for guest in (each for each in buffers if each.kind == "temporary"):
                while large_enough < len(hosts) and hosts[large_enough].bytes >= guest.bytes:
                    large_enough += 1
                if large_enough and (free := ~calendar.taken(guest) & ((1 << large_enough) - 1)):
                    number = next(self._operand_hosts(guest, calendar, free), free.bit_length() - 1)
                    guest.host = hosts[number]
                    calendar.book(guest, number)

    def _operand_hosts(self, guest: Buffer, calendar: "_Calendar", free: int) -> Iterator[int]:
        for value in guest.values:
            for old in value.replaces:
                if old in calendar.hosts and free >> calendar.hosts[old] & 1:
                    yield calendar.hosts[old]

    def reuse_operands(self) -> list[Buffer]:
        """Let each value overwrite an operand that it is the last to use, where it can. Return the final buffers."""
        overwritten: set[Lifetime] = set()
        for value in self._values:
            buffer = self._buffers[value]
            for old in value.replaces:
                other = self._buffers.get(old)
                if other is None or old in overwritten or not _can_follow(old, value):
                    continue
                if other.kind == buffer.kind == "temporary" and not other.host and not buffer.host:
                    overwritten.add(old)
                    old.end -= 1
                    break
        buffers = self._all()
        for buffer in buffers:
            buffer.values.sort(key=lambda value: value.start)
        return buffers


def _interfere(first: Buffer, second: Buffer) -> bool:
    """Whether one holds a value that is still needed when the other's is written."""
    longest: dict[Buffer, Lifetime] = {}
    values = sorted(
        ((value, each) for each in (first, second) for value in each.values), key=lambda pair: pair[0].start
    )
    for new, buffer in values:
        old = longest.get(second if buffer is first else first)
        if old and old.end >= new.start and not (old.end == new.start and _takes_over(old, new)):
            return True
        if buffer not in longest or new.end >= longest[buffer].end:
            longest[buffer] = new
    return False


def _takes_over(old: Lifetime, new: Lifetime) -> bool:
    return old is new.updates or old in new.replaces or new.inst.op.name in RUNS_KERNELS


def _can_follow(old: Lifetime, new: Lifetime) -> bool:
    return old.end == new.start > old.start and old.bytes == new.bytes and old.shape.size == new.shape.size


def _can_follow_in_result(old: Lifetime, new: Lifetime) -> bool:
    """Here XLA looks only at the last instruction that holds the old value, so a loop that reads it keeps it."""
    return old in new.replaces and _can_follow(old, new) and old.holder in new.inst.operands


class _Calendar:
    """Which hosts are booked during which steps. A set of hosts is the bits of an integer.

    A segment tree over the gaps between steps answers for any stretch in logarithmic time. Within one step, a value
    that ends and one that starts may have the same host only if the second can overwrite the first.
    """

    def __init__(self, steps: int) -> None:
        self._size = 1 << (2 * steps + 2).bit_length()
        self._whole = [0] * (2 * self._size)  # booked for all of a node's stretch
        self._partly = [0] * (2 * self._size)
        self._starting: defaultdict[int, list[Lifetime]] = defaultdict(list)
        self._ending: defaultdict[int, list[Lifetime]] = defaultdict(list)
        self.hosts: dict[Lifetime, int] = {}

    def book(self, buffer: Buffer, host: int) -> None:
        bit = 1 << host
        for value in buffer.values:
            self.hosts[value] = host
            self._starting[value.start].append(value)
            self._ending[value.end].append(value)
            inside, above = self._nodes(value)
            for node in inside:
                self._whole[node] |= bit
            for node in inside + above:
                self._partly[node] |= bit

    def taken(self, buffer: Buffer) -> int:
        found = 0
        for value in buffer.values:
            inside, above = self._nodes(value)
            for node in inside:
                found |= self._partly[node]
            for node in above:
                found |= self._whole[node]
            for old in self._ending.get(value.start, ()):
                if not _can_follow_in_result(old, value):
                    found |= 1 << self.hosts[old]
            for new in self._starting.get(value.end, ()):
                if not _can_follow_in_result(value, new):
                    found |= 1 << self.hosts[new]
        return found

    def _nodes(self, value: Lifetime) -> tuple[list[int], list[int]]:
        """The nodes that make up a value's stretch, from the middle of its first step on, and those above them."""
        low = first = self._size + 2 * value.start + 1
        last = max(self._size + 2 * value.end, first)
        high = last + 1
        inside: list[int] = []
        above: list[int] = []
        while first:
            if low < high and low & 1:
                inside.append(low)
                low += 1
            if low < high and high & 1:
                high -= 1
                inside.append(high)
            above += (first,) if first == last else (first, last)
            low, high, first, last = low >> 1, high >> 1, first >> 1, last >> 1
        return inside, above
