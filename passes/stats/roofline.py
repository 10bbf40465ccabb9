"""A roofline model of one step: kernels run one after the other, each as fast as its tightest limit allows.

An asynchronous collective runs beside the kernels between its start and its done, and only the rest of its time counts.
"""

from collections import Counter
from typing import Any, Literal, NamedTuple

from hlotool.ir.graph import Inst, Module
from hlotool.ir.groups import GroupMode
from hlotool.passes.analysis.gpus import LAUNCH_SECONDS, gpu_named
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.stats.overlap import hidden_shares
from hlotool.passes.stats.work import Launch, Traffic

Bound = Literal["compute", "memory", "collectives"]
BOUNDS: tuple[Bound, ...] = ("compute", "memory", "collectives")

_MOST_FLOAT = 10**150  # nested loops can multiply counts past what a float holds


class Timed(NamedTuple):
    """The seconds are those of all the kernel's runs. `hidden_seconds` come on top, and pass behind other kernels."""

    kernel: Launch
    seconds: float
    bound: Bound
    hidden_seconds: float = 0.0


class Roofline:
    """`kernels` has the costliest first. The `unstored` values, which fusion will keep in registers, move no bytes."""

    def __init__(self, module: Module, kernels: list[Launch], unstored: set[Inst], grid: Grid, gpu: str) -> None:
        self.gpu, self._gpu, self._grid = gpu, gpu_named(gpu), grid
        self._assumes_fusion = not module.header.is_scheduled
        self._unstored = unstored
        self._flops_per_second = self._gpu.flops_per_second
        self._links: dict[Any, tuple[int, float]] = {}
        timed = list(map(self._timed, kernels))
        if module.header.is_scheduled and any(each.traffic for each in kernels):
            once = {each.kernel.inst: each.seconds / min(each.kernel.runs or 1, _MOST_FLOAT) for each in timed}
            shares = hidden_shares(module, once, {each.inst for each in kernels if each.traffic})
            timed = [_partly_hidden(each, shares.get(each.kernel.inst, 0.0)) for each in timed]
        self.kernels = sorted(timed, key=lambda each: -each.seconds)
        self.hidden_seconds = sum(each.hidden_seconds for each in timed)
        self.seconds_by_bound = dict.fromkeys(BOUNDS, 0.0)
        for each in self.kernels:
            self.seconds_by_bound[each.bound] += each.seconds
        self.seconds = sum(self.seconds_by_bound.values())

    def inputs(self) -> dict[str, Any]:
        gpu = self._gpu
        return {
            "bytes_per_second": gpu.bytes_per_second,
            "flops_per_second": gpu.flops_per_second,
            "f64_flops_per_second": gpu.f64_flops_per_second,
            "matrix_flops_per_second": {f"{8 * size}-bit": rate for size, rate in gpu.matrix_flops_per_second.items()},
            "link_bytes_per_second": gpu.link_bytes_per_second,
            "network_bytes_per_second": gpu.network_bytes_per_second,
            "node_size": gpu.node_size,
            "launch_seconds": LAUNCH_SECONDS,
            "assumes_fusion": self._assumes_fusion,
        }

    def _timed(self, kernel: Launch) -> Timed:
        inst, runs, (flops, matrix_flops, method, f64_flops), moved, traffic = kernel
        if traffic:
            seconds = LAUNCH_SECONDS + self._transfer_seconds(traffic)
            return Timed(kernel, min(runs, _MOST_FLOAT) * seconds, "collectives")
        launch = LAUNCH_SECONDS if moved else 0.0
        if inst in self._unstored:
            launch = 0.0
            moved = 0 if inst.op.name == "reshape" else moved - inst.shape.byte_size
        for operand in self._unstored.intersection(inst.operands):
            if operand.op.name != "reshape":  # that is free, but whoever uses it reads the array behind it
                moved -= operand.shape.byte_size
        if runs + flops + moved > _MOST_FLOAT:
            runs, flops, matrix_flops, moved = (min(each, _MOST_FLOAT) for each in (runs, flops, matrix_flops, moved))
            f64_flops = min(f64_flops, flops - matrix_flops)
        compute = (flops - matrix_flops - f64_flops) / self._flops_per_second
        if f64_flops:
            compute += f64_flops / self._gpu.f64_flops_per_second
        if matrix_flops:
            compute += matrix_flops / method.flops_per_second(self._gpu)
        memory = moved / self._gpu.bytes_per_second if moved > 0 else 0.0
        if compute > memory:
            return Timed(kernel, runs * (launch + compute), "compute")
        return Timed(kernel, runs * (launch + memory), "memory")

    def _transfer_seconds(self, traffic: Traffic) -> float:
        """As on a ring: each device sends all parts but its own, and twice for an all-reduce."""
        attrs, size = traffic.inst.attrs, min(traffic.bytes, _MOST_FLOAT)
        is_permute = hasattr(attrs, "source_target_pairs")
        key = (GroupMode.of(attrs), attrs.source_target_pairs if is_permute else attrs.replica_groups)
        if key not in self._links:
            self._links[key] = self._slowest_link(
                key[0], attrs.source_target_pairs if is_permute else attrs.replica_groups.groups, is_permute
            )
        members, rate = self._links[key]
        if is_permute:
            return size / rate
        if "all-to-all" in traffic.inst.opcode and rate < self._gpu.link_bytes_per_second:
            rate = self._gpu.network_bytes_per_second  # each pair has data of its own, so links cannot be pooled
        passes = 2 if traffic.inst.op.plain == "all-reduce" else 1
        return passes * size * (members - 1) / members / rate

    def _slowest_link(self, mode: GroupMode, groups: Any, is_permute: bool) -> tuple[int, float]:
        """The size of a group, and its bytes per second. The members in one node pool their links to the network."""
        gpu, members, rate = self._gpu, 1, self._gpu.link_bytes_per_second
        for group in mode.devices(groups, *self._grid) if groups or not is_permute else ():
            nodes = Counter(device // gpu.node_size for device in group)
            members = max(members, len(group))
            if len(nodes) > 1:
                rate = min(rate, gpu.network_bytes_per_second * min(nodes.values()))
        return members, rate


def _partly_hidden(timed: Timed, share: float) -> Timed:
    return timed._replace(seconds=timed.seconds * (1 - share), hidden_seconds=timed.seconds * share) if share else timed


def in_time(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3), ("us", 1e-6)):
        if seconds >= scale * 0.9995:
            return f"{seconds / scale:.3g} {unit}" if seconds < 999 else f"{seconds:,.0f} s"
    return f"{seconds * 1e9:.3g} ns" if seconds else "0"
