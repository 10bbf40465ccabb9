"""Where each array lives. Memory is reused once its array is dead, and updates happen in place where they can."""

import bisect
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlotool.interp.codegen.nodes import Node, Region, before_updates, storage_of
from hlotool.interp.cpu.artifact import ARENA, CONSTANTS, CONTROL, FIRST_ARGUMENT, PARTITION, REPLICA
from hlotool.interp.cpu.schedule import Block, Schedule, Step

_ALIGNMENT = 64
_STACK_BYTES = 128  # a loop's arrays up to this size go on the stack, from where LLVM can move them into registers
_SKEW = 5 * _ALIGNMENT  # keeps arrays whose size is a power of two out of each other's cache sets


class Buffer:
    """Memory that arrays occupy one after another, from time `first` to `last`.

    It is at `offset` in the array that `slot` numbers. One that is left without a slot is on the stack.
    """

    def __init__(self, size: int, region: Region, first: int, slot: int | None = None, offset: int = 0) -> None:
        self.size, self.region, self.slot, self.offset = size, region, slot, offset
        self.first = self.last = first
        self.is_loop_state = False  # kept for the state of a loop, or the result of a branch, that is being assigned
        self.is_in_loop = False
        self.merged_into: Buffer | None = None

    @property
    def current(self) -> "Buffer":
        buffer = self
        while buffer.merged_into:
            buffer = buffer.merged_into
        return buffer


class Copy(NamedTuple):
    source: Buffer
    target: Buffer


def _origins(result: Node, region: Region) -> Iterator[Node]:
    """The arrays from outside a conditional in `region` that its branches pass on or update as this result."""
    pending, seen = [result], set[Node]()
    while pending:
        node = storage_of(pending.pop())
        if node in seen:
            continue
        seen.add(node)
        if node is not result and node.region.depth <= region.depth:
            yield node
        elif node.op == "result":
            (maker,) = node.operands
            at = maker.results.index(node)
            if maker.op in ("update", "while"):
                pending.append(maker.operands[at])
            elif maker.op == "conditional":
                pending += (branch.results[at] for branch in maker.branches)


class Buffers:
    """`copies` holds those before each step and at the end of each block. `outputs` has the slot of each result."""

    def __init__(self, schedule: Schedule, parameters: Sequence[Node]) -> None:
        self._schedule = schedule
        self._last_use = dict(schedule.last_use)  # of an array that is lent to a branch, its last use there
        self._owners: dict[Node, Region] = {}  # the branch that an array is lent to
        self._of: dict[Node, Buffer] = {}
        self._all: list[Buffer] = []
        self._steps: dict[int, Step] = {}
        self._replaced_at: dict[Node, int] = {}  # for what becomes a loop's next state, the last use of the old one
        self._loop_depth = self._least_arena = 0
        self.constants = bytearray()
        self.copies: dict[Step | Block, list[Copy]] = {}
        self.slot_count = FIRST_ARGUMENT
        for node in parameters:
            self._of[node] = Buffer(node.bytes, node.region, 0, self._new_slot())
        self._block(schedule.main, schedule.entry)
        self.allocated: dict[int, Node] = {}  # the slots that need a new array for each run
        self.outputs: list[int] = []
        self._place_results(schedule.main, schedule.entry)
        self.arena_bytes = self._place_in_arena()

    def __getitem__(self, node: Node) -> Buffer:
        node = storage_of(node)
        if node not in self._of and node.op == "constant":
            self.constants += bytes(-len(self.constants) % _ALIGNMENT)
            self._of[node] = Buffer(node.bytes, node.region, 0, CONSTANTS, len(self.constants))
            self.constants += node.data
        elif node not in self._of and node.op in ("replica-id", "partition-id"):
            word = REPLICA if node.op == "replica-id" else PARTITION
            self._of[node] = Buffer(node.bytes, node.region, 0, CONTROL, 8 * word)
        elif node not in self._of:
            assert node.op == "empty", node
            self._of[node] = Buffer(node.bytes, node.region, 0, ARENA)  # undefined content may be any memory
            self._least_arena = max(self._least_arena, node.bytes)
        return self._of[node].current

    def _new_slot(self) -> int:
        self.slot_count += 1
        return self.slot_count - 1

    def _new(self, size: int, region: Region, time: int) -> Buffer:
        self._all.append(Buffer(size, region, time))
        return self._all[-1]

    def _put(self, node: Node, buffer: Buffer, time: int) -> None:
        self._of[node] = buffer
        buffer.last = max(buffer.last, self._last_use.get(node, time))
        buffer.is_in_loop |= self._loop_depth > 0

    def _is_free_after(self, node: Node, region: Region, time: int) -> bool:
        """Whether an array dies at this time, in memory that the region may write to."""
        return (
            self._owners.get(node, node.region) is region and self[node].slot is None and self._last_use[node] == time
        )

    def _starting_as(
        self, nodes: Sequence[Node], step: Step, region: Region, also_read: Sequence[Node]
    ) -> list[Buffer]:
        """Buffers that hold these arrays and may be changed."""
        sources, buffers = [storage_of(node) for node in nodes], []
        for at, source in enumerate(sources):
            is_needed = source in also_read or source in sources[at + 1 :]
            if source.op != "empty" and not is_needed and self._is_free_after(source, region, step.time):
                buffers.append(self[source])
                continue
            buffers.append(self._new(source.bytes, region, step.time))
            if source.op != "empty":
                self.copies.setdefault(step, []).append(Copy(self[source], buffers[-1]))
        return buffers

    def _block(self, block: Block, region: Region) -> None:
        for step in block.steps:
            self._steps[step.time] = step
            if step.task:
                self._task(step, region)
            elif step.node.op == "while":
                self._loop(step, region)
            elif step.node.op == "conditional":
                self._conditional(step, region)
            elif step.node.op == "own-call":
                for result in step.node.results:
                    self._put(result, self._new(result.bytes, region, step.time), step.time)
            else:
                for result in step.node.results:
                    self._of[result] = Buffer(result.bytes, region, step.time, self._new_slot())

    def _task(self, step: Step, region: Region) -> None:
        task, time = step.task, step.time
        assert task
        if step.node.op == "update":
            bases = self._starting_as(step.node.operands[: len(task.writes)], step, region, task.reads)
            for node, buffer in zip(task.writes, bases, strict=True):
                self._put(node, buffer, time)
            return
        dying = [node for node in task.reads if node.op != "empty" and self._is_free_after(node, region, time)]
        dying = [node for node in dying if not self[node].is_loop_state]
        for node in task.writes:
            if node not in task.scratch:
                # In memory that was taken while its place in the state was occupied, it would have to be copied there.
                occupied_until = self._replaced_at.get(node, -1)
                sources = (each for each in dying if self[each].first > occupied_until)
                source = next((each for each in sources if self._may_overwrite(step, each, node)), None)
                dying = [each for each in dying if each is not source]
                self._put(node, self[source] if source else self._new(node.bytes, region, time), time)

    @staticmethod
    def _may_overwrite(step: Step, source: Node, target: Node) -> bool:
        works = step.task.works if step.task else []
        readers = [work for work in works if source in work.reads]
        if not readers or target not in readers[-1].writes or not readers[-1].may_overwrite(source, target):
            return False
        return len(readers) == 1 or all(work.is_local(source) for work in readers)

    def _loop(self, step: Step, region: Region) -> None:
        loop, (test, body) = step.node.loop, step.blocks
        state = self._starting_as(step.node.operands, step, region, ())
        before = [buffer.is_loop_state for buffer in state]
        self._loop_depth += 1
        for node, buffer in zip(loop.state, state, strict=True):
            self._put(node, buffer, step.time)
            buffer.is_loop_state = True
        for old, new in zip(loop.state, loop.results, strict=True):
            self._replaced_at[before_updates(new)] = self._last_use[old]
        self._block(test, loop)
        self._block(body, loop)
        self._deliver(body, loop, state)
        self._loop_depth -= 1
        for node, buffer, was_state in zip(step.node.results, state, before, strict=True):
            buffer.last, buffer.is_loop_state = max(buffer.last, body.end), was_state
            self._put(node, buffer, body.end)

    def _lent_to(self, step: Step, region: Region) -> dict[int, Node]:
        """For results of a conditional, an array that a branch passes on or updates, and that nothing needs later."""
        lent: dict[int, Node] = {}
        for at, result in enumerate(step.node.results):
            for origin in _origins(result, step.node.region):
                last = self._last_use[origin]
                dies_inside = origin.op != "empty" and last <= step.blocks[-1].end
                if dies_inside and self._is_free_after(origin, region, last) and origin not in lent.values():
                    lent[at] = origin
                    break
        return lent

    def _conditional(self, step: Step, region: Region) -> None:
        lent, end = self._lent_to(step, region), step.blocks[-1].end
        results = [
            self[lent[at]] if at in lent else self._new(node.bytes, region, step.time)
            for at, node in enumerate(step.node.results)
        ]
        were_state = [buffer.is_loop_state for buffer in results]
        for block, branch in zip(step.blocks, step.node.branches, strict=True):
            for buffer in results:
                buffer.last, buffer.is_loop_state = step.time, True  # what another branch did with it does not count
            for at, node in lent.items():
                self._owners[node] = branch
                self._last_use[node] = results[at].last = block.last_use.get(node, step.time)
            self._block(block, branch)
            self._deliver(block, branch, results)
        for node, buffer, was_state in zip(step.node.results, results, were_state, strict=True):
            buffer.last, buffer.is_loop_state = end, was_state
            self._put(node, buffer, end)

    def _deliver(self, block: Block, region: Region, targets: Sequence[Buffer]) -> None:
        """Leave a region's results in the targets: by having them computed there, or else by copying."""
        for node, target in zip(region.results, targets, strict=True):
            source = self[node]
            if source.region is region and source.slot is None and self._is_vacant(target, source):
                source.merged_into, target.last = target, max(target.last, source.last)
                target.is_in_loop |= source.is_in_loop
        pending = {target: self[node] for node, target in zip(region.results, targets, strict=True)}
        pending = {target: source for target, source in pending.items() if source is not target}
        copies = self.copies[block] = []
        # No target is written while it is still to be read. Where they form a ring, one is saved first.
        while pending:
            sources = set(pending.values())
            ready = [target for target in pending if target not in sources]
            copies += [Copy(pending.pop(target), target) for target in ready]
            if not ready:
                blocked = next(iter(pending))
                saved = self._new(blocked.size, region, block.end)
                saved.is_in_loop = True
                copies.append(Copy(blocked, saved))
                pending = {target: saved if source is blocked else source for target, source in pending.items()}

    def _is_vacant(self, target: Buffer, source: Buffer) -> bool:
        """Whether the target's last array is dead by the time that the source's first is written."""
        if target.last != source.first:
            return target.last < source.first
        step = self._steps.get(source.first)
        if not step or not step.task or step.node.op == "update":
            return False
        old = [node for node in step.task.reads if self[node] is target]
        new = [node for node in step.task.writes if node not in step.task.scratch and self[node] is source]
        return len(old) == len(new) == 1 and self._may_overwrite(step, old[0], new[0])

    def _place_results(self, main: Block, entry: Region) -> None:
        for node in entry.results:
            buffer = self[node]
            is_given = node.op == "parameter" or (node.op == "result" and node.operands[0].op == "host")
            if buffer.slot is None:
                buffer.slot = self._new_slot()
                self.allocated[buffer.slot] = node
            elif not is_given or buffer.slot in self.outputs:
                source, buffer = buffer, Buffer(node.bytes, entry, main.end, self._new_slot())
                self.copies.setdefault(main, []).append(Copy(source, buffer))
                self.allocated[self.slot_count - 1] = node
            assert buffer.slot is not None
            self.outputs.append(buffer.slot)

    def _place_in_arena(self) -> int:
        handovers, size = self._schedule.handover_times, self._least_arena
        alive: list[tuple[int, int, int]] = []  # start, stop and last time, by start
        for buffer in sorted(self._all, key=lambda each: (each.first, -each.size)):
            if buffer.merged_into or buffer.slot is not None:
                continue
            # The stack does not outlast a hand-over.
            is_kept = bisect.bisect_left(handovers, buffer.first) < bisect.bisect_right(handovers, buffer.last)
            if buffer.is_in_loop and buffer.size <= _STACK_BYTES and not is_kept:
                continue
            alive = [each for each in alive if each[2] >= buffer.first]
            needed = -(-buffer.size // _ALIGNMENT) * _ALIGNMENT + _SKEW * (buffer.size >= 1 << 14)
            stops = [0, *(stop for _, stop, _ in alive)]
            gaps = [(start - stop, stop) for stop, (start, _, _) in zip(stops, alive, strict=False)]
            buffer.slot, buffer.offset = (
                ARENA,
                min((gap for gap in gaps if gap[0] >= needed), default=(0, stops[-1]))[1],
            )
            bisect.insort(alive, (buffer.offset, buffer.offset + needed, buffer.last))
            size = max(size, buffer.offset + needed)
        return size
