"""How many kernels a module has, how many bytes they move, and how many flops they do.

The figures come from shapes alone. A loop's body counts once, every branch of a conditional counts,
and a called computation counts once for each call, so inlining changes nothing.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.graph import Computation, Inst, Instruction, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import DONES, opcodes_with
from hlotool.ir.threads import ASYNC_OPCODES
from hlotool.passes.analysis.calls import RUNS_KERNELS
from hlotool.passes.analysis.sharing import behind_bitcasts

_NO_KERNEL = {"parameter", "constant", *RUNS_KERNELS} | (opcodes_with(Trait.ALIAS) - opcodes_with(Trait.NO_TRAFFIC))
_MOVES_NOTHING = opcodes_with(Trait.NO_TRAFFIC)
_READS_UNEVENLY = frozenset(
    ("get-tuple-element", "reduce", "reduce-window", "broadcast", "slice", "select", "clamp", "dynamic-slice", "gather",
     "pad", "fusion", "dynamic-update-slice", "scatter")
)  # fmt: skip
_ARITHMETIC = opcodes_with(Trait.ELEMENTWISE) - {"copy", "bitcast-convert"}


class Cost(NamedTuple):
    """Kernel launches, bytes read from and written to memory, and arithmetic operations."""

    kernels: int = 0
    bytes: int = 0
    flops: int = 0


def is_kernel(inst: Inst) -> bool:
    """Whether an instruction outside fusions and reducers is a launch. An async op counts as what it wraps."""
    return inst.op.name not in _NO_KERNEL and inst.op.name not in ASYNC_OPCODES


def read_ratio(inst: Inst, index: int) -> float:
    """How often, on average, each element of an operand is read: below 1 for a slice, above for a broadcast."""
    opcode, operand = inst.op.name, inst.operands[index].shape
    if opcode == "get-tuple-element":
        return inst.shape.byte_size / max(operand.byte_size, 1)
    if opcode in ("reduce", "reduce-window"):
        if index >= len(inst.operands) // 2:
            return _result_size(inst)
        return 1.0 if opcode == "reduce" else _result_size(inst) * _window_size(inst) / max(operand.size, 1)
    if opcode in ("broadcast", "slice", "select", "clamp") or (index == 0 and opcode in ("dynamic-slice", "gather")):
        return inst.shape.size / max(operand.size, 1)
    if opcode == "pad" and index == 1:
        return max(inst.shape.size - inst.operands[0].shape.size, 1)
    return 1.0


def updated_in_place(inst: Inst) -> tuple[Inst, Inst] | None:
    """The operand that a dynamic-update-slice or scatter, alone or ending a fusion, overwrites; and that op.

    A fusion may take the array out of a tuple itself. The operand is then that tuple.
    """
    writer = inst
    if inst.op.name == "fusion":
        writer = behind_bitcasts(inst.attrs.calls.root)
    if writer.op.name not in ("dynamic-update-slice", "scatter") or writer.shape.is_tuple:
        return None
    if writer is inst:
        return inst.operands[0], writer
    target = behind_bitcasts(writer.operands[0])
    while target.op.name == "get-tuple-element":
        target = target.operands[0]
    return (inst.operands[target.attrs.number], writer) if target.op.name == "parameter" else None


def update_bytes(writer: Inst) -> int:
    """The bytes that an in-place dynamic-update-slice or scatter writes."""
    return writer.operands[2 if writer.op.name == "scatter" else 1].shape.byte_size


class CostModel:
    """Costs of a verified module's instructions and computations. Each computation is summed once."""

    def __init__(self) -> None:
        self._totals: dict[Computation, Cost] = {}
        self._flops: dict[Computation, int] = {}

    def instruction(self, inst: Inst) -> Cost:
        """The cost of one instruction; for a call, a loop or a conditional, of what it runs."""
        if inst.op.name in RUNS_KERNELS:
            return _total([self.computation(callee) for callee in inst.called])
        return Cost(1, bytes_moved(inst), self.flops(inst)) if is_kernel(inst) else Cost()

    def computation(self, computation: Computation) -> Cost:
        """The cost of running a computation as a sequence of kernels."""
        pending = [computation]
        while pending:
            current = pending.pop()
            if current in self._totals:
                continue
            instructions = current.instructions
            callees = [callee for inst in instructions if inst.op.name in RUNS_KERNELS for callee in inst.called]
            if missing := [callee for callee in callees if callee not in self._totals]:
                pending += (current, *missing)
            else:
                self._totals[current] = _total([self.instruction(inst) for inst in instructions])
        return self._totals[computation]

    def flops(self, inst: Inst) -> int:
        """Arithmetic operations: one per element for any elementwise op, two for a multiply-add."""
        opcode = inst.op.name
        if opcode in _APPLICATIONS:
            callees = sum(map(self._body_flops, inst.called))
            return _APPLICATIONS[opcode](inst) * callees
        if opcode in _FLOPS:
            return _FLOPS[opcode](inst)
        return inst.shape.size * (2 if opcode == "fma" else 1) if opcode in _ARITHMETIC else 0

    def _body_flops(self, computation: Computation) -> int:
        """Recursion is over nested calls only, whose depth the verifier limits."""
        if computation not in self._flops:
            self._flops[computation] = sum(map(self.flops, computation.instructions))
        return self._flops[computation]


def module_cost(module: Module) -> Cost:
    """The cost of a verified module's entry computation, with all that it calls."""
    return CostModel().computation(module.entry)


def bytes_moved(inst: Inst) -> int:
    """The bytes that a kernel reads and writes. A byte that it reads twice counts once."""
    opcode = inst.op.name
    if opcode in _MOVES_NOTHING or opcode in DONES or not is_kernel(inst):
        return 0
    if opcode not in _READS_UNEVENLY:
        return inst.shape.byte_size + sum([operand.shape.byte_size for operand in set(inst.operands)])
    shares = _fused_shares(inst) if opcode == "fusion" else [read_ratio(inst, i) for i in range(len(inst.operands))]
    read: dict[Inst, float] = {}
    for operand, share in zip(inst.operands, shares, strict=False):  # XLA lets a fusion have spare operands
        read[operand] = read.get(operand, 0.0) + share
    written = inst.shape.byte_size
    if in_place := updated_in_place(inst):
        target, writer = in_place
        written = update_bytes(writer)
        whole = max(target.shape.byte_size, 1)
        read[target] = max(read[target] - writer.shape.byte_size / whole, 0.0)
        if writer.op.name == "scatter":  # it combines each update with the old value
            read[target] += written / whole
    return written + sum(
        operand.shape.byte_size if share >= 1 else round(share * operand.shape.byte_size)
        for operand, share in read.items()
    )


def _fused_shares(fusion: Instruction[a.Fusion]) -> list[float]:
    """The part of each operand that a fusion reads, summed over the ways in which it is read."""
    body: Computation = fusion.attrs.calls
    shares = {body.root: 1.0}
    for inst in reversed(body.instructions):
        needed, is_uneven = min(shares.get(inst, 0.0), 1.0), inst.op.name in _READS_UNEVENLY
        for index, operand in enumerate(inst.operands):
            shares[operand] = shares.get(operand, 0.0) + (needed * read_ratio(inst, index) if is_uneven else needed)
    return [shares.get(parameter, 0.0) for parameter in body.parameters]


def _total(costs: list[Cost]) -> Cost:
    return Cost(*map(sum, zip(*costs, strict=True)))


def _result_size(inst: Inst) -> int:
    return next(inst.shape.leaves(), inst.shape).size


def _window_size(inst: Inst) -> int:
    return math.prod(dimension.size for dimension in inst.attrs.window)


def _operand_sizes(inst: Inst) -> int:
    return sum(operand.shape.size for operand in inst.operands)


def _log2(count: int) -> int:
    return max(count - 1, 0).bit_length()


def _comparisons(inst: Instruction[a.Sort]) -> int:
    keys = inst.operands[0].shape
    return keys.size * _log2(keys.dims[inst.attrs.dimensions[0]]) if inst.attrs.dimensions and keys.dims else 0


def _dot(inst: Instruction[a.Dot]) -> int:
    lhs = inst.operands[0].shape
    return 2 * inst.shape.size * abs(math.prod(lhs.dims[axis] for axis in inst.attrs.lhs_contracting_dims))


def _convolution(inst: Instruction[a.Convolution]) -> int:
    kernel = inst.operands[1].shape
    features: int = kernel.dims[inst.attrs.dim_labels.kernel_output_feature]
    return 2 * _result_size(inst) * (kernel.size // max(features, 1))


def _last_dim(inst: Inst) -> int:
    return abs(inst.operands[0].shape.dims[-1])


# How often an op runs the computations that it calls.
_APPLICATIONS: dict[str, Callable[[Inst], int]] = {
    **dict.fromkeys(("fusion", *RUNS_KERNELS), lambda inst: 1),
    **dict.fromkeys(("all-reduce", "all-reduce-start", "reduce-scatter"), _operand_sizes),
    "map": _result_size,
    "reduce": lambda inst: inst.operands[0].shape.size,
    "reduce-window": lambda inst: _result_size(inst) * _window_size(inst),
    "select-and-scatter": lambda inst: inst.operands[1].shape.size * _window_size(inst),
    "scatter": lambda inst: inst.operands[-1].shape.size,
    "sort": _comparisons,
}

_FLOPS: dict[str, Callable[[Inst], int]] = {
    "dot": _dot,
    "ragged-dot": _dot,
    "scaled-dot": _dot,
    **dict.fromkeys(("rng", "scan"), _result_size),
    "convolution": _convolution,
    "fft": lambda inst: 5 * max(inst.shape.size, _operand_sizes(inst)) * _log2(math.prod(inst.attrs.fft_length)),
    "cholesky": lambda inst: inst.shape.size * _last_dim(inst) // 3,
    "triangular-solve": lambda inst: inst.shape.size * _last_dim(inst),
    "topk": lambda inst: inst.operands[0].shape.size * _log2(inst.attrs.k + 1),
    "rng-bit-generator": lambda inst: sum(leaf.size for leaf in inst.shape.leaves()),
    "batch-norm-inference": lambda inst: 4 * inst.operands[0].shape.size,
    "batch-norm-training": lambda inst: 7 * inst.operands[0].shape.size,
    "batch-norm-grad": lambda inst: 9 * inst.operands[0].shape.size,
}
