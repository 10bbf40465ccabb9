"""XLA:GPU's model of a kernel's time: arithmetic and memory traffic, which mostly overlap.

A kernel takes 1 µs for the launch, the longer of arithmetic and memory traffic, and 5% of the shorter.

- Arithmetic includes recomputation, and weighs each op by its cycles: in f32, 3 for a multiply, 79 for an exponential
  and 958 for a sine. The weights are those of an H100 under either GPU. A small launch uses only some of the cores.
- A first read comes from memory, and a repeated one from the L1 or L2 cache if the array fits. A transpose that is not
  tiled makes each element cost a line of 64 bytes. A small launch gets only some of the bandwidth.
"""

from collections.abc import Container
from functools import lru_cache, partial

from hlotool.ir.graph import Inst
from hlotool.passes.analysis.cost import update_bytes
from hlotool.passes.analysis.gpus import Gpu
from hlotool.passes.fusion.emitters import WARP, Emitter, Hero, launched_with
from hlotool.passes.fusion.estimates import Estimate
from hlotool.passes.fusion.reasons import MOST_OPERANDS
from hlotool.passes.fusion.tiling import Tiling, tilings

TICKS_PER_SECOND = 4e9  # XLA rounds each time to these, which makes the gains of small kernels equal
_OVERLAP = 0.95
_L2_SPEEDUP = 2.5
_L1_SPEEDUP = 8.0  # over L2
_L1_BYTES_PER_CORE = 2048  # the part on which XLA counts
_LINE_BYTES = 64  # fetched from memory at once
_BYTES_PER_BLOCK_AND_CYCLE = 32
_HUGE = 1e100


class Timer:
    """The times leave out the launch."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._read_lines = lru_cache(maxsize=1 << 14)(partial(_read_seconds, gpu))
        self._combined = lru_cache(maxsize=1 << 14)(partial(_combined_seconds, gpu))
        self._read_totals: dict[Estimate, tuple[tuple[int, int, bool], float]] = {}

    def seconds(self, kernel: Estimate) -> float:
        hero = launched_with(kernel.heroes.chosen, kernel.usages)
        strides = kernel.strides and hero.emitter is not Emitter.TRANSPOSE
        if kernel.lone is None or len(kernel.usages) > MOST_OPERANDS:
            return self._combined(kernel.cycles, hero, self._reading(kernel, hero, strides), kernel.written_bytes)
        inst = kernel.lone
        if inst.op.name == "bitcast":
            return 0.0
        reading = 0.0
        for index, operand in enumerate(inst.operands):
            reads = kernel.usages[operand].reads if inst.operands.count(operand) == 1 else 1.0
            size = reads * operand.shape.byte_size
            if index == 0 and inst.op.name in ("dynamic-update-slice", "scatter"):
                size = update_bytes(inst) if inst.op.name == "scatter" else 0
            reading += self._read(operand, size, hero.blocks, strides)
        return self._combined(kernel.cycles, hero, reading, kernel.written_bytes)

    def seconds_fused(self, consumer: Estimate, value: Inst, producer: Estimate, also_written: int = 0) -> float:
        """With the producer of `value` copied into the consumer."""
        outer, lone = consumer.usages[value], consumer.lone
        operands = (each for kernel in (consumer, producer) for each in kernel.usages if each is not value)
        hero = launched_with(consumer.heroes_with(value, producer).chosen, operands)
        strides = (consumer.strides or producer.strides) and hero.emitter is not Emitter.TRANSPOSE
        if hero.emitter is Emitter.REDUCTION and producer.heroes.reduction and consumer.heroes.reduction:
            strides = True
        read, blocks = self._read, hero.blocks
        reading = self._reading(consumer, hero, strides) - read(
            value, outer.reads * value.shape.byte_size, blocks, strides
        )
        if lone and lone.op.name in ("dynamic-update-slice", "scatter") and lone.operands[0] is not value:
            target = lone.operands[0]
            reading -= read(target, consumer.usages[target].reads * target.shape.byte_size, blocks, strides)
        for operand, usage in consumer.usages_with(value, producer).items():
            size = operand.shape.byte_size
            reading += read(operand, usage.reads * size, blocks, strides)
            if before := consumer.usages.get(operand):
                reading -= read(operand, before.reads * size, blocks, strides)
        runs = outer.reads
        if lone and runs == 1:
            runs = lone.operands.count(value)
        written = 0 if lone and lone.op.name == "bitcast" else consumer.written_bytes
        return self._combined(consumer.cycles + runs * producer.cycles, hero, max(reading, 0), written + also_written)

    def best_tiling(self, root: Inst, operands: Container[Inst]) -> tuple[float, Tiling] | None:
        """The time and the tiles of the kernel between a root and its operands, if any tiles fit."""
        timed = ((self._seconds_tiled(root, each), each) for each in tilings(root, operands))
        return min(timed, key=lambda pair: pair[0], default=None)

    def _seconds_tiled(self, root: Inst, tiling: Tiling) -> float:
        sizes: dict[Inst, float] = {}
        used: dict[Inst, float] = {}
        for operand, size, run in tiling.read_bytes:
            sizes[operand] = sizes.get(operand, 0) + min(size, _HUGE)
            used[operand] = min(used.get(operand, 1.0), _used_of_lines(run))
        reading = sum(
            self._read_lines(each.shape.byte_size, size, tiling.blocks, used[each]) for each, size in sizes.items()
        )
        hero = Hero(Emitter.LOOP, root.shape.size, tiling.blocks, tiling.warps * WARP)
        written = min(root.shape.byte_size, _HUGE) / _used_of_lines(tiling.written_run)
        return self._combined(tiling.cycles, hero, reading, round(written))

    def _reading(self, kernel: Estimate, hero: Hero, strides: bool) -> float:
        """Of all operands. It is remembered, since each of a kernel's producers asks in turn."""
        # One concatenate can have thousands. Its total may lag, since gains are differences from it.
        version = kernel.version if len(kernel.usages) <= MOST_OPERANDS else 0
        key, known = (version, hero.blocks, strides), self._read_totals.get(kernel)
        if known is None or known[0] != key:
            read, usages = self._read, kernel.usages.items()
            total = sum(
                [read(each, usage.reads * each.shape.byte_size, hero.blocks, strides) for each, usage in usages]
            )
            known = self._read_totals[kernel] = key, total
        return known[1]

    def _read(self, operand: Inst, size: float, blocks: int, strides: bool) -> float:
        shape = operand.shape
        used = (shape.element_type.bytes or 4) / _LINE_BYTES if strides else 1.0
        return self._read_lines(shape.byte_size, size, blocks, used)


def _used_of_lines(run: int) -> float:
    """The part of the lines that are moved which a run of so many bytes fills."""
    return max(run, 1) / (-(-max(run, 1) // _LINE_BYTES) * _LINE_BYTES)


def _combined_seconds(gpu: Gpu, cycles: float, hero: Hero, reading: float, written_bytes: int) -> float:
    lanes = min(hero.blocks, gpu.cores) * min(hero.threads, gpu.lanes_per_core)
    compute = _in_ticks(cycles / (2 * gpu.hertz * lanes))
    memory = reading + _in_ticks(written_bytes / gpu.bytes_per_second)
    return compute + memory - _in_ticks(_OVERLAP * min(compute, memory))


def _read_seconds(gpu: Gpu, whole: int, size: float, blocks: int, used: float) -> float:
    """For `size` bytes of an array. Only a first read is from memory, of whose lines a part is `used`."""
    distinct = min(size, whole)
    limit = min(blocks, gpu.cores * 1024) * gpu.hertz * _BYTES_PER_BLOCK_AND_CYCLE
    seconds = _in_ticks(distinct / min(gpu.bytes_per_second * used, limit))
    if size > distinct:
        is_in_l1 = distinct < _L1_BYTES_PER_CORE * gpu.cores
        speedup = _L2_SPEEDUP * _L1_SPEEDUP if is_in_l1 else _L2_SPEEDUP if distinct < gpu.l2_bytes else used
        seconds += _in_ticks((size - distinct) / min(gpu.bytes_per_second * speedup, limit))
    return seconds


def _in_ticks(seconds: float) -> float:
    return round(seconds * TICKS_PER_SECOND) / TICKS_PER_SECOND
