"""Running a partitioned module. The host steps through it, and an array stays where it is until it is needed."""

import threading
import time
import weakref
from collections import Counter
from collections.abc import Generator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from hlotool.interp.base.engine import Device, Folder, Meeting, Steps
from hlotool.interp.base.profile import ProfileRow, handover_row
from hlotool.interp.base.values import Array, Value, dtype_of
from hlotool.interp.codegen.nodes import Graph, Node, maker_of
from hlotool.interp.cpu.availability import check_available
from hlotool.interp.cpu.engine import CpuEngine, obtain
from hlotool.interp.cpu.handovers import arrays_in, values_of
from hlotool.interp.cpu.keys import Request, cuda_key_of, key_of
from hlotool.interp.cuda.allreduce import batches, fold_graph, folds_on_gpu
from hlotool.interp.cuda.arrays import Bridge, Resident
from hlotool.interp.cuda.gpu import Gpu
from hlotool.interp.cuda.launcher import Launcher
from hlotool.interp.cuda.partition import KNOWN_OPS, Place, PlacedBlock, PlacedStep, partition
from hlotool.interp.cuda.timing import Timings
from hlotool.interp.reference.evaluator import Evaluator, branch_index
from hlotool.ir.graph import Inst, Module

Scope = dict[Node, Resident]
Flow = Generator[Meeting, Value, list[Resident]]


def _on_host(arrays: Sequence[Resident]) -> list[Array]:
    return [array.on_host() for array in arrays]


class CudaEngine:
    """Runs a verified module of static shapes. All simulated devices share the one GPU."""

    backend = "cuda"

    def __init__(self, module: Module, threads: int | None = None, profile: bool = False) -> None:
        self.module = module
        self.gpu = Gpu()
        weakref.finalize(self, self.gpu.pool.close).atexit = False  # a result that the caller keeps holds the `Gpu`
        self._timings = Timings() if profile else None
        self.bridge = Bridge(self.gpu, self._timings)
        self._evaluator = Evaluator()
        self._launchers: dict[PlacedStep, Launcher] = {}
        self._engines: dict[PlacedStep, CpuEngine] = {}
        self._known: Scope = {}
        self._folds: dict[tuple[Inst, int, int], Launcher] = {}
        self._folds_lock = threading.Lock()
        with self.gpu.phase("partition"):
            self._parameters, self._main = partition(module)
        for step in self._main.every_step():
            if step.piece and step.place is Place.GPU:
                self._launchers[step] = Launcher(self.gpu, step.piece, self._timings)
            elif step.piece:
                self._engines[step] = self._compiled(step.piece, threads, profile)

    @cached_property
    def _key(self) -> str:
        check_available()
        return key_of(Request(self.module, profile=self._timings is not None))

    def _compiled(self, piece: Graph, threads: int | None, profile: bool) -> CpuEngine:
        key = cuda_key_of(f"{self._key}, piece {len(self._engines)}")
        return obtain(Request(self.module, None, profile, (key, piece)), threads)

    @property
    def phases(self) -> dict[str, float]:
        total = Counter[str](self.gpu.phases)
        for engine in self._engines.values():
            total.update(engine.phases)
        return dict(total)

    def profile_rows(self) -> list[ProfileRow]:
        rows = list(self._timings.rows.values()) if self._timings else []
        return rows + [row for engine in self._engines.values() for row in engine.profile_rows()]

    def _resident(self, array: Array | Resident, maker: Inst | None) -> Resident:
        return array if isinstance(array, Resident) else Resident.of(self.bridge, np.asarray(array), maker)

    def _read(self, scope: Scope, nodes: Sequence[Node]) -> list[Resident]:
        return [self._known_value(node) if node.op in KNOWN_OPS else scope[node] for node in nodes]

    def _known_value(self, node: Node) -> Resident:
        """Read-only, so that it is copied if it is a result."""
        if node not in self._known:
            data = node.data if node.op == "constant" else bytes(node.bytes)
            self._known[node] = self._resident(np.frombuffer(data, dtype_of(node.type)).reshape(node.dims), node.inst)
        return self._known[node]

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        results = yield from self.run_in_place(arguments, device)
        return values_of([self.module.entry.root.shape], _on_host(results))[0]

    def run_in_place(self, arguments: Sequence[Value], device: Device) -> Flow:
        """Arguments may hold a `Resident` for any array. The result's arrays stay where they were made."""
        given = zip(self.module.entry.parameters, arguments, strict=True)
        arrays = [self._resident(array, parameter) for parameter, value in given for array in arrays_in([value])]
        return self._block(self._main, dict(zip(self._parameters, arrays, strict=True)), device)

    def _block(self, block: PlacedBlock, scope: Scope, device: Device) -> Flow:
        """Adds to the scope what later blocks need, and takes out of it what they do not."""
        for step in block.steps:
            device.host.check_deadline(step.inst)
            results = yield from self._step(step, self._read(scope, step.inputs), device)
            for node, array in zip(step.outputs, results, strict=True):
                scope[node] = self._resident(array, maker_of(node).inst)
            for node in step.freed:
                scope.pop(node, None)
        return self._read(scope, block.results)

    def _step(
        self, step: PlacedStep, inputs: list[Resident], device: Device
    ) -> Generator[Meeting, Value, Sequence[Any]]:
        if step.place is Place.GPU:
            return self._launch(step, inputs)
        if step.place is Place.CPU:
            return arrays_in([(yield from self._engines[step].run(_on_host(inputs), device))])
        if step.place is Place.CONTROL:
            return (yield from (self._while if step.node.op == "while" else self._conditional)(step, inputs, device))
        arrays: list[Any] = inputs if step.place is Place.ALL_REDUCE else _on_host(inputs)
        operands, start = values_of([each.shape for each in step.inst.operands], arrays), time.perf_counter()
        result = yield from self._evaluator.evaluate_instruction(step.inst, operands, device)
        if self._timings and step.place is Place.REFERENCE:
            self._timings.add(step, handover_row(step.inst, 1, time.perf_counter() - start))
        return arrays_in([result])

    def _launch(self, step: PlacedStep, inputs: list[Resident]) -> list[Resident]:
        launcher = self._launchers[step]
        pairs = zip(inputs, launcher.reads, strict=True)
        buffers = launcher([array.on_gpu() if is_read else None for array, is_read in pairs])
        return [
            Resident(self.bridge, node.dims, dtype_of(node.type), maker_of(node).inst, buffer)
            for node, buffer in zip(step.outputs, buffers, strict=True)
        ]

    def _while(self, step: PlacedStep, inputs: list[Resident], device: Device) -> Flow:
        (test, body), loop = step.blocks, step.node.loop
        outer, state = dict(zip(step.inputs, inputs, strict=True)), inputs[: len(loop.state)]
        while True:
            device.host.check_deadline(step.inst)
            scope = outer | dict(zip(loop.state, state, strict=True))
            if not (yield from self._block(test, scope, device))[0].on_host():
                return state
            state = yield from self._block(body, scope, device)

    def _conditional(self, step: PlacedStep, inputs: list[Resident], device: Device) -> Flow:
        branch = step.blocks[int(branch_index(inputs[0].on_host(), len(step.blocks)))]
        return self._block(branch, dict(zip(step.inputs, inputs, strict=True)), device)

    def fold_for(self, inst: Inst) -> Folder | None:
        return partial(self._fold, inst) if folds_on_gpu(inst) else None

    def _fold(self, inst: Inst, members: Sequence[Array]) -> Array:
        """Those of another process, or of an op that the CPU runs, come as NumPy's arrays."""
        first, *others = (self._resident(each, inst) for each in members)
        total, size = first.on_gpu(), first.nbytes // first.dtype.itemsize
        for count in batches(len(members)):
            batch, others = others[: count - 1], others[count - 1 :]
            (total,) = self._folder(inst, size, count)([total, *(each.on_gpu() for each in batch)])
        result = Resident(self.bridge, first.shape, first.dtype, inst, total)
        return result.as_value() if any(isinstance(each, Resident) for each in members) else result.on_host()

    def _folder(self, inst: Inst, size: int, count: int) -> Launcher:
        with self._folds_lock:
            if (key := (inst, size, count)) not in self._folds:
                self._folds[key] = Launcher(self.gpu, fold_graph(inst, size, count), self._timings, inst)
            return self._folds[key]
