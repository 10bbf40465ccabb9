"""Carrying out a launch plan."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from hlotool.interp.base.profile import ProfileRow
from hlotool.interp.codegen.nodes import Graph, Node
from hlotool.interp.cuda.driver import Command
from hlotool.interp.cuda.gpu import Buffer, Gpu
from hlotool.interp.cuda.plan import Call, plan_of
from hlotool.interp.cuda.timing import Timings, shapes_text
from hlotool.ir.graph import Inst


class Launcher:
    """A graph's kernels, loaded. With `listed_under`, a profile shows all of them under that instruction."""

    def __init__(
        self, gpu: Gpu, graph: Graph, timings: Timings | None = None, listed_under: Inst | None = None
    ) -> None:
        self._gpu, self._timings, self._listed_under = gpu, timings, listed_under
        with gpu.phase("plan kernels"):
            self._plan = plan_of(graph)
        self._kernels = [gpu.kernel(call.launch.code) for call in self._plan.calls]
        self._constants = {node: self._uploaded(node) for node in self._plan.slots if node.op == "constant"}
        self._name = object()  # not the launcher itself, which the GPU would then keep alive
        used = set(self._plan.slots)
        self.reads = [node in used for node in graph.parameters]

    def _uploaded(self, constant: Node) -> Buffer:
        buffer = self._gpu.allocate(constant.bytes)
        buffer.is_read_only = True
        self._gpu.driver.upload(buffer.address, np.frombuffer(constant.data, np.uint8))
        return buffer

    def __call__(self, arguments: Sequence[Buffer | None]) -> list[Buffer]:
        """An argument that `reads` does not mark may be None. The GPU may still be at work on the results."""
        buffers = [self._buffer_for(node, arguments) for node in self._plan.slots]
        addresses = tuple(buffer.address for buffer in buffers)
        if self._timings:
            self._launch_timed(self._timings, self._commands(addresses))
        else:
            self._gpu.replays.run((self._name, addresses), partial(self._commands, addresses))
        return [buffers[slot] for slot in self._plan.results]

    def _buffer_for(self, node: Node, arguments: Sequence[Buffer | None]) -> Buffer:
        given = arguments[node.number] if node.op == "parameter" else self._constants.get(node)
        return given or self._gpu.allocate(node.bytes)

    def _commands(self, addresses: Sequence[int]) -> list[Command]:
        return [
            Command(kernel, call.launch.blocks, [addresses[slot] for slot in call.slots])
            for call, kernel in zip(self._plan.calls, self._kernels, strict=True)
        ]

    def _launch_timed(self, timings: Timings, commands: Sequence[Command]) -> None:
        driver = self._gpu.driver
        for call, command in zip(self._plan.calls, commands, strict=True):
            with timings.lock:
                timings.add(id(call), self._row(call, driver.seconds(partial(driver.launch, command))))

    def _row(self, call: Call, seconds: float) -> ProfileRow:
        launch, kind = call.launch, call.launch.code.name.replace("_", " ")
        shape = shapes_text((node.type, node.dims) for node in launch.writes)
        return ProfileRow("gpu", kind, self._listed_under or call.inst, shape, 1, seconds, launch.bytes, launch.flops)
