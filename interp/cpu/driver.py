"""The one function that runs a module: it calls the kernels, loops and branches, and can be left and resumed."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

from hlotool.interp.base.stopwatch import ENTRY_WORDS, MOST_ENTRIES
from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.llvm import INVARIANT, Function, Unit, Val, Variable, copy_bytes
from hlotool.interp.codegen.nodes import Node, strides_of
from hlotool.interp.cpu import artifact, pool
from hlotool.interp.cpu.artifact import Handover, KernelInfo, Place
from hlotool.interp.cpu.availability import ARRAY_DATA, LIST_ITEMS
from hlotool.interp.cpu.buffers import Buffer, Buffers, Copy
from hlotool.interp.cpu.forkjoin import Words, fork_join
from hlotool.interp.cpu.kernels.work import Work
from hlotool.interp.cpu.launches import Launch, caller, table_of, walker
from hlotool.interp.cpu.routines.calling import OWN_CALL, Strided, call_with_words
from hlotool.interp.cpu.schedule import Block, Schedule, Step
from hlotool.interp.cpu.target import Target
from hlotool.interp.cpu.tasks import Task
from hlotool.ir.graph import Inst

_POLL_CYCLES = 100_000_000  # between two looks at the deadline and at Ctrl-C
_PARALLEL_COPY_BYTES = 1 << 18
_LEAST_LISTED_CYCLES = 300  # in a loop, a shorter kernel would notice the cost of being called through a table
_OWN_CALL_CYCLES = 1_000_000  # what a user's function takes is unknown, so a loop of them looks at the clock often
_MOST_INLINED_CALLS = 16  # of functions such as tanh, in one kernel. Each takes LLVM milliseconds


class Driver:
    """Adds the function `name` to the unit. `numbering` gives each instruction's place in the module."""

    def __init__(
        self,
        unit: Unit,
        name: str,
        schedule: Schedule,
        buffers: Buffers,
        target: Target,
        numbering: Mapping[Inst, int],
        profile: bool,
    ) -> None:
        self._unit, self._buffers, self._target, self._numbering, self._profile = (
            unit,
            buffers,
            target,
            numbering,
            profile,
        )
        self.handovers: list[Handover] = []
        self.polls: list[int] = []
        self.kernels: list[KernelInfo] = []
        self._stack: dict[Buffer, Val] = {}
        self._resumes: dict[int, str] = {}
        self._loop_depth = 0
        self._waiting: list[Launch] = []
        f = self._f = Function(unit, ["ptr"])
        self._items = f.parameters[0].at("i8", LIST_ITEMS).load("ptr")
        self._control, self._pool = Words(self._slot(artifact.CONTROL)), Words(self._slot(artifact.POOL))
        self._bases = {slot: self._slot(slot) for slot in (artifact.ARENA, artifact.CONSTANTS)}
        self._budget, self._status = Variable(f.index(_POLL_CYCLES)), Variable(f.index(0))
        self._arguments = f.allocate(f"[{max(map(_most_arguments, schedule.main.steps), default=2)} x ptr]")
        self._pool.change(pool.RUNNING, "add", 1)
        start, dispatch, self._exit = f.label(), f.label(), f.label()
        f.jump(dispatch)
        f.place(start)
        self._block(schedule.main)
        f.place(self._exit)
        self._pool.change(pool.RUNNING, "sub", 1)
        self._control[artifact.STATUS] = self._status.get()
        f.leave()
        f.place(dispatch)
        f.switch(self._control[artifact.STATUS], self._resumes)
        f.jump(start)
        f.finish(name, "noinline", linkage="")

    def _slot(self, slot: int) -> Val:
        array = self._f.emit("ptr", 1, f"load ptr, {self._items.at('ptr', slot)}{INVARIANT}")
        return self._f.emit("ptr", 1, f"load ptr, {array.at('i8', ARRAY_DATA)}{INVARIANT}")

    def _address(self, buffer: Buffer) -> Val:
        buffer = buffer.current
        if buffer.slot is not None:
            return (self._bases.get(buffer.slot) or self._slot(buffer.slot)).at("i8", buffer.offset)
        if buffer not in self._stack:
            self._stack[buffer] = self._f.allocate(f"[{buffer.size} x i8]", 16)
        return self._stack[buffer]

    def _scalar(self, node: Node) -> Val:
        return numbers.decode(self._address(self._buffers[node]).load(numbers.memory_type(node.type)), node.type)

    def _number_of(self, node: Node) -> int:
        assert node.inst
        return self._numbering[node.inst]

    def _leave_with(self, status: int) -> None:
        self._status.set(self._f.index(status))
        self._f.jump(self._exit)

    def _block(self, block: Block) -> float:
        """Gives a guess at the cycles that it takes, leaving out those that it has counted towards a poll."""
        cycles = 1.0
        for step in block.steps:
            for copy in self._buffers.copies.get(step, ()):
                cycles += self._copy(copy, step.node)
            if not step.task:
                self._flush()
            if step.task:
                self._task(step.task)
                cycles += step.task.cycles
            elif step.node.op == "while":
                self._loop(step)
            elif step.node.op == "conditional":
                cycles += self._conditional(step)
            elif step.node.op == "own-call":
                self._call_own(step.node)
                cycles += _OWN_CALL_CYCLES
            else:
                self._hand_over(step.node)
            if cycles >= _POLL_CYCLES / 4:
                self._spend(cycles, step.node)
                cycles = 1.0
        self._flush()
        near = block.steps[-1].node if block.steps else None
        return cycles + sum(self._copy(copy, near) for copy in self._buffers.copies.get(block, ()))

    def _spend(self, cycles: float, node: Node) -> None:
        self._flush()
        f = self._f
        self.polls.append(self._number_of(node))
        self._budget.set(self._budget.get() - min(int(cycles), _POLL_CYCLES))
        with f.when(f.call("llvm.expect.i1", "i1", [self._budget.get() <= 0, f.const("i1", 0)])):
            self._budget.set(f.index(_POLL_CYCLES))
            with f.when(f.call(self._control.pointer(artifact.POLL), "i32", []).differs(0)):
                self._leave_with(-len(self.polls))

    def _loop(self, step: Step) -> None:
        test, body = step.blocks
        self._loop_depth += 1
        with self._f.forever() as done:
            cycles = self._block(test)
            self._f.jump_if(~self._scalar(step.node.loop.test), done)
            self._spend(cycles + self._block(body), step.node)
        self._loop_depth -= 1

    def _conditional(self, step: Step) -> float:
        f, selector, cycles = self._f, self._scalar(step.node.operands[0]), 0.0
        index = (~selector).resize("i32", signed=False) if selector.scalar == "i1" else selector
        labels, after = [f.label() for _ in step.blocks], f.label()
        f.switch(index, dict(enumerate(labels[:-1])))
        f.jump(labels[-1])
        for label, block in zip(labels, step.blocks, strict=True):
            f.place(label)
            cycles = max(cycles, self._block(block))
            f.jump(after)
        f.place(after)
        return cycles

    def _call_own(self, node: Node) -> None:
        """Compiled code cannot say why a user's function failed, so Python then calls it again."""
        arrays, number = (*node.operands, *node.results), self._number_of(node)
        strided = [Strided(self._address(self._buffers[x]), x.type, x.dims, strides_of(x.dims)) for x in arrays]
        with self._timed("njit", node, ", ".join(map(_shape_of, node.results)), sum(x.bytes for x in arrays), 0):
            succeeded = call_with_words(self._f, f"{OWN_CALL}{number}", [word for x in strided for word in x.words])
        with self._f.when(~succeeded):
            self.handovers.append(Handover(number, [place_of(x, self._buffers[x]) for x in node.operands], None))
            self._leave_with(len(self.handovers))

    def _hand_over(self, node: Node) -> None:
        operands = [place_of(operand, self._buffers[operand]) for operand in node.operands]
        results = [place_of(result, self._buffers[result]).slot for result in node.results]
        self.handovers.append(Handover(self._number_of(node), operands, results))
        label = self._resumes[len(self.handovers)] = self._f.label()
        self._leave_with(len(self.handovers))
        self._f.place(label)

    def _copy(self, copy: Copy, near: Node | None) -> float:
        self._flush()
        size, target, source = copy.target.size, self._address(copy.target), self._address(copy.source)
        if size < _PARALLEL_COPY_BYTES:
            copy_bytes(target, source, size)
            return size / 16
        f = Function(self._unit, ["ptr", "i64", "i64"])
        arguments, begin, end = f.parameters
        to, of = (arguments.at("ptr", at).load("ptr").at("i8", begin) for at in range(2))
        copy_bytes(to, of, end - begin)
        with self._timed("copy", near, f"{size:,} bytes", 2 * size, 0):
            self._fork(f.finish(), [target, source], size, _PARALLEL_COPY_BYTES // 2)
        return size / 16

    def _fork(self, task: str, words: list[Val], units: int | Val, chunk: int) -> None:
        f = self._f
        for at, word in enumerate(words):
            self._arguments.at("ptr", at).store(word)
        arguments = [self._pool.base, self._control[artifact.THREADS], f.address_of(task), self._arguments]
        f.call(fork_join(self._unit, self._target), "void", [*arguments, f.index(units), f.index(chunk)])

    def _kernel(self, task: Task, buffers: list[Buffer], is_inlined: bool) -> str:
        kernel = Function(self._unit, ["ptr noalias"] * len(buffers) + ["i64"] * 2 * task.is_parallel)
        pointers = dict(zip(buffers, kernel.parameters, strict=False))
        begin, end = kernel.parameters[-2:] if task.is_parallel else (0, task.units)
        task.emit(kernel, lambda node: pointers[self._buffers[node]], begin, end)
        kernel.limit_inlining(_MOST_INLINED_CALLS)
        return kernel.finish(attributes="alwaysinline" if is_inlined else "noinline")

    def _task(self, task: Task) -> None:
        nodes = [node for node in (*task.reads, *task.writes) if node not in task.scratch]
        buffers = list(dict.fromkeys(self._buffers[node] for node in nodes))
        is_inlined = self._loop_depth > 0 and not task.is_parallel and all(work.is_tiny for work in task.works)
        kernel = self._kernel(task, buffers, is_inlined)
        places = [(buffer.slot, buffer.offset) for buffer in buffers if buffer.slot is not None]
        is_hot = self._loop_depth > 0 and task.cycles < _LEAST_LISTED_CYCLES
        is_long = task.is_parallel and task.stretch < task.units
        if len(places) == len(buffers) and not (is_inlined or is_hot or is_long or self._profile):
            self._waiting.append(Launch(kernel, places, task.units, task.chunk if task.is_parallel else 0))
            return
        self._flush()
        f, addresses = self._f, [self._address(buffer) for buffer in buffers]
        main = max(task.works, key=lambda work: work.cycles)
        with self._timed(*_description(task, main, nodes)) if self._profile else nullcontext():
            if not task.is_parallel:
                f.call(kernel, "void", addresses)
                return
            entry, words = caller(self._unit, len(buffers), True, is_long), [f.address_of(kernel), *addresses]
            if not is_long:
                self._fork(entry, words, task.units, task.chunk)
                return
            with f.loop(0, task.units, task.stretch) as first:
                self._fork(entry, [*words, first], (task.units - first).least(task.stretch), task.chunk)
                self._spend(_POLL_CYCLES, main.node)

    def _flush(self) -> None:
        """Make the calls that wait. This comes before any other code."""
        if launches := self._waiting:
            self._waiting, f = [], self._f
            walk = walker(self._unit, self._target, forks=any(each.chunk for each in launches))
            table, threads = f.address_of(table_of(self._unit, launches)), self._control[artifact.THREADS]
            f.call(walk, "void", [table, self._items, self._arguments, self._pool.base, threads])

    @contextmanager
    def _timed(self, kinds: str, node: Node | None, shape: str, moved: int, flops: int) -> Iterator[None]:
        if not self._profile:
            yield
            return
        number, start = len(self.kernels), self._nanoseconds()
        self.kernels.append(KernelInfo(kinds, self._number_of(node) if node and node.inst else -1, shape, moved, flops))
        yield
        word, end, count = artifact.FIRST_TIMER + 2 * number, self._nanoseconds(), self._control[artifact.LAP_ENTRIES]
        self._control[word] += end - start
        self._control[word + 1] += 1
        self._control[artifact.LAP_ENTRIES] = count + 1
        entry = self._control.pointer(artifact.LAP).at("i64", count.least(MOST_ENTRIES) * ENTRY_WORDS)
        for at, value in enumerate((self._f.index(number), start, end)):
            entry.at("i64", at).store(value)

    def _nanoseconds(self) -> Val:
        now = self._f.allocate("[2 x i64]")
        self._f.call("clock_gettime", "i32", [self._f.const("i32", time.CLOCK_MONOTONIC), now])
        return now.load("i64") * 10**9 + now.at("i64", 1).load("i64")


def _description(task: Task, main: Work, nodes: list[Node]) -> tuple[str, Node, str, int, int]:
    """What a profile says of a task: its kinds, its main node and shape, and its bytes and flops."""
    moved = sum(
        max(work.bytes_of(node) for work in task.works if node in (*work.reads, *work.writes)) for node in nodes
    )
    kinds = "+".join(dict.fromkeys(work.kind for work in task.works))
    return kinds, main.node, _shape_of(main.writes[0]), moved, sum(work.flops for work in task.works)


def _shape_of(node: Node) -> str:
    return f"{node.type}[{','.join(map(str, node.dims))}]"


def place_of(node: Node, buffer: Buffer) -> Place:
    assert buffer.slot is not None
    return Place(buffer.slot, buffer.offset, node.type.text, list(node.dims))


def _most_arguments(step: Step) -> int:
    own = len(step.task.reads) + len(step.task.writes) + 2 if step.task else 0
    return max([2, own, *(_most_arguments(inner) for block in step.blocks for inner in block.steps)])
