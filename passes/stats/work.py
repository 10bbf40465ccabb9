"""What one device does in one run, kernel by kernel, with loops multiplied out."""

from collections.abc import Hashable
from typing import NamedTuple

from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.ops import DONES, opcodes_with
from hlotool.passes.analysis.cost import CostModel, bytes_moved, is_kernel
from hlotool.passes.analysis.manual import is_marker
from hlotool.passes.analysis.trips import run_counts
from hlotool.passes.stats.pallas import PallasKernel, pallas_kernel
from hlotool.passes.stats.products import Method, method_of, real_bytes
from hlotool.passes.transform.library import expansion_of

_COLLECTIVES = opcodes_with(Trait.COLLECTIVE)
_PRODUCTS = opcodes_with(Trait.PRODUCT)


class Traffic(NamedTuple):
    """The bytes that one device brings to one run of a collective, and takes from it."""

    inst: Inst
    bytes_in: int
    bytes_out: int

    @property
    def bytes(self) -> int:
        """The larger side, which is what the links carry."""
        return max(self.bytes_in, self.bytes_out)


class Arithmetic(NamedTuple):
    flops: int = 0
    matrix_flops: int = 0  # the part that is in matrix products and convolutions
    method: Method = Method()  # of those
    f64_flops: int = 0  # the part outside products that is in double precision


_NO_ARITHMETIC = Arithmetic()


class Launch(NamedTuple):
    """The figures are for one of its runs."""

    inst: Inst
    runs: int
    arithmetic: Arithmetic
    bytes: int
    traffic: Traffic | None


def collective_traffic(module: Module) -> list[Traffic]:
    """The heaviest first. A start stands for its done as well."""
    instructions = (inst for each in callees_first([module.entry]) for inst in each.instructions)
    found = filter(None, [_traffic(inst) for inst in instructions if inst.op.name in _COLLECTIVES])
    return sorted(found, key=lambda each: -each.bytes)


def _traffic(inst: Inst) -> Traffic | None:
    if inst.op.name not in _COLLECTIVES or inst.opcode in DONES:
        return None
    result = inst.shape
    if inst.opcode in ("all-gather-start", "collective-permute-start"):  # they hand their operands on as well
        result = result.at((1,)) or result
    return Traffic(inst, sum(each.shape.byte_size for each in inst.operands), result.byte_size)


class Work:
    """The kernels of a verified module. `uncounted` are the custom-calls whose arithmetic is not known."""

    def __init__(self, module: Module) -> None:
        self._model = CostModel()
        self._library: dict[Hashable, Arithmetic | None] = {}
        self.uncounted: list[Inst] = []
        self.has_manual_regions = False
        self.pallas: dict[Inst, PallasKernel] = {}
        self.runs = run_counts(module)
        self.kernels = [
            Launch(inst, runs, self._arithmetic(inst), self._bytes(inst), _traffic(inst))
            for computation, runs in self.runs.items()
            for inst in computation.instructions
            if is_kernel(inst)
        ]

    def _arithmetic(self, inst: Inst) -> Arithmetic:
        if inst.op.name == "fusion":
            return self._summed(inst.attrs.calls)
        if inst.op.name == "custom-call":
            return self._library_call(inst)
        flops = self._model.flops(inst)
        if inst.op.name in _PRODUCTS:
            return Arithmetic(flops, flops, method_of(inst))
        if not flops:
            return _NO_ARITHMETIC
        element_type = (inst.operands[-1] if inst.operands else inst).shape.element_type
        return Arithmetic(
            flops, f64_flops=flops if not element_type.is_integer and real_bytes(element_type) == 8 else 0
        )

    def _summed(self, computation: Computation) -> Arithmetic:
        parts = [self._arithmetic(inst) for inst in computation.instructions if inst.operands]
        largest = max(parts, key=lambda part: part.matrix_flops, default=Arithmetic())
        flops, matrix_flops = sum(part.flops for part in parts), sum(part.matrix_flops for part in parts)
        return Arithmetic(flops, matrix_flops, largest.method, sum(part.f64_flops for part in parts))

    def _library_call(self, inst: Inst) -> Arithmetic:
        """Layers repeat, so equal calls are expanded once."""
        if is_marker(inst):
            self.has_manual_regions = True
            return _NO_ARITHMETIC
        if (kernel := pallas_kernel(inst)) is not None:
            self.pallas[inst] = kernel
            if kernel.flops is not None:  # kernels are written for their products, so those set the pace
                return Arithmetic(kernel.flops + kernel.transcendentals, kernel.flops, method_of(inst))
        key = (inst.attrs, inst.common.backend_config, inst.shape, *(each.shape for each in inst.operands))
        if key not in self._library:
            expansion = expansion_of(inst)
            self._library[key] = self._summed(expansion) if expansion else None
        found = self._library[key]
        if found is None:
            self.uncounted.append(inst)
            return Arithmetic()
        # An expansion may compute in a wider type than the library does.
        return found._replace(method=method_of(inst), f64_flops=0) if found.matrix_flops else found

    def _bytes(self, inst: Inst) -> int:
        moved = bytes_moved(inst)
        if inst.op.name != "custom-call":
            return moved
        if inst in self.pallas and (declared := self.pallas[inst].bytes):
            return declared
        if len(inst.operands) == 1 and inst.shape == inst.operands[0].shape and self._is_marker(inst):
            return 0
        return moved - _workspace_bytes(inst)

    def _is_marker(self, inst: Inst) -> bool:
        expansion = expansion_of(inst)
        return bool(expansion and all(each.opcode in ("parameter", "copy") for each in expansion.instructions))


def _workspace_bytes(call: Inst) -> int:
    """cuBLAS and cuDNN calls end in a vector of bytes, which is scratch space that they may never touch."""
    if not call.attrs.custom_call_target.startswith(("__cublas", "__cudnn")) or len(call.shape.elements) < 2:
        return 0
    last = call.shape.elements[-1]
    size: int = last.byte_size
    return size if last.rank == 1 and last.element_type.bytes == 1 else 0
