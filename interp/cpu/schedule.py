"""The order of a run: tasks, hand-overs to Python, loops and branches, and when each array is last needed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hlotool.interp.codegen.grouping import Grouping, Kernel
from hlotool.interp.codegen.nodes import Node, Region, storage_of
from hlotool.interp.cpu.kernels.choose import work_for
from hlotool.interp.cpu.kernels.work import Work
from hlotool.interp.cpu.target import Target
from hlotool.interp.cpu.tasks import Task, group_into_tasks


@dataclass(eq=False)
class Block:
    """The steps of a region, or those of a loop before its test. At `end`, its results are read."""

    steps: list["Step"]
    end: int
    last_use: dict[Node, int] = field(default_factory=dict)  # of a branch: when it last reads each outer array


@dataclass(eq=False)
class Step:
    """A task, or else a `node` that the driver runs itself. A loop has two blocks, a conditional its branches."""

    node: Node
    time: int
    task: Task | None = None
    blocks: list[Block] = field(default_factory=list)


class Schedule:
    """Time counts through the steps as they are written. An array that a loop reads is needed until the loop ends."""

    def __init__(self, entry: Region, target: Target) -> None:
        self.entry = entry
        self.last_use: dict[Node, int] = {}
        self.handover_times: list[int] = []
        self._target = target
        self._grouping = Grouping(entry)
        self._now = 0
        self._read_from_outside: list[tuple[Region, list[Node]]] = []  # for each loop around the current step
        self._branches: list[tuple[Region, dict[Node, int]]] = []  # those around the current step
        self._tasks: list[Step] = []
        self.main = self._block(self._grouping.kernels.get(entry, []), entry.results)
        read = {node for step in self._tasks if step.task for node in step.task.reads}
        final = {*map(storage_of, entry.results)} - read
        for step in self._tasks:
            if step.task:
                step.task.final = final.intersection(step.task.writes)
            if step.task and step.task.is_tiled:
                unneeded = (node for node in step.task.writes if self.last_use.get(node, step.time) == step.time)
                works = step.task.works
                step.task.scratch = [n for n in unneeded if all(w.is_local(n) for w in works if n in w.writes)]

    def _tick(self, used: Iterable[Node]) -> int:
        self._now += 1
        for node in map(storage_of, used):
            self.last_use[node] = self._now
            for branch, last_use in self._branches:
                if node.region.depth < branch.depth:
                    last_use[node] = self._now
            for loop, nodes in self._read_from_outside:
                if node.region.depth < loop.depth:
                    nodes.append(node)
                    break
        return self._now

    def _block(self, kernels: Sequence[Kernel], results: Iterable[Node]) -> Block:
        steps: list[Step] = []
        waiting: list[Work] = []
        for kernel in (*kernels, None):
            if kernel and kernel.roots[0].op not in ("host", "own-call", "while", "conditional"):
                waiting.append(work_for(kernel, self._grouping, self._target))
                continue
            for task in group_into_tasks(waiting, self._target):
                node = task.works[0].node
                bases = node.operands[: len(node.results)] if node.op == "update" else ()
                steps.append(Step(node, self._tick([*task.reads, *bases]), task))
                self._tasks.append(steps[-1])
            waiting = []
            if kernel:
                steps.append(self._control(kernel.roots[0]))
        return Block(steps, self._tick(results))

    def _control(self, node: Node) -> Step:
        step, kernels = Step(node, self._tick(node.operands)), self._grouping.kernels
        if node.op in ("host", "own-call"):
            self.handover_times.append(step.time)
        elif node.op == "conditional":
            for region in node.branches:
                self._branches.append((region, {}))
                step.blocks.append(self._block(kernels.get(region, []), region.results))
                step.blocks[-1].last_use = self._branches.pop()[1]
        else:
            loop, test = node.loop, self._grouping.test_position(node.loop)
            own = kernels.get(loop, [])
            self._read_from_outside.append((loop, []))
            # If the test fails, the state is the result: it must still be whole then.
            step.blocks.append(self._block([each for each in own if each.position <= test], [loop.test, *loop.state]))
            step.blocks.append(self._block([each for each in own if each.position > test], loop.results))
            self._tick(self._read_from_outside.pop()[1])
        return step
