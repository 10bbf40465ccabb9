"""A kernel as one GPU thread sees it: its place in the grid, wide memory accesses, shuffles and shared memory."""

import math
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hlotool.interp.codegen import arithmetic, numbers
from hlotool.interp.codegen.emitter import Emitter
from hlotool.interp.codegen.expressions import Affine, Expr, walk
from hlotool.interp.codegen.lanes import Lanes
from hlotool.interp.codegen.llvm import BITS, Function, Unit, Val, type_text
from hlotool.interp.codegen.nodes import Node
from hlotool.interp.codegen.numbers import Number
from hlotool.interp.cuda.trigonometry import define_missing
from hlotool.ir.types import ElementType

WARP = 32
BLOCK = 256  # threads, in every kernel
WIDEST = 16  # bytes in one load or store; every array starts at a multiple of it

_BASIC = frozenset(["add", "subtract", "multiply", "divide"])

T = TypeVar("T")


class Loop(NamedTuple):
    variable: Expr
    extent: int


class Code(NamedTuple):
    """A module of LLVM IR whose one kernel is `name`, and takes a pointer for each array."""

    name: str
    ir: str


class Launch(NamedTuple):
    code: Code
    blocks: int
    reads: list[Node]
    writes: list[Node]
    bytes: int
    flops: int


def steps_of(loops: Iterable[Loop]) -> int:
    return math.prod(loop.extent for loop in loops)


def in_pairs(combine: Callable[[T, T], T], parts: Sequence[T]) -> T:
    """Combine neighbours, then neighbouring pairs, and so on."""
    half = len(parts) // 2
    return combine(in_pairs(combine, parts[:half]), in_pairs(combine, parts[half:])) if half else parts[0]


def loads_in(roots: Iterable[Expr]) -> list[Expr]:
    return sorted((expr for expr in walk(roots) if expr.op == "load"), key=lambda expr: expr.serial)


def alignment(offset: Affine, size: int, along: Expr, lanes: int, live: Container[Expr]) -> int:
    """What the address of a vector is surely a multiple of. `along` moves in whole vectors; what is not live is 0."""
    factors = (
        factor * (lanes if term is along else 1)
        for term, factor in offset.terms
        if term.op != "variable" or term in live
    )
    return math.gcd(WIDEST, size * math.gcd(lanes, offset.constant, *factors))


class WideEmitter(Emitter):
    """A GPU moves a vector in one access only if it is known to be aligned, and has no gather."""

    def _alignment(self, offset: Affine, type: ElementType) -> int:
        assert self._lanes.along
        return alignment(offset, type.bytes, self._lanes.along, self._lanes.total, self._variables)

    def _stride(self, offset: Affine) -> int | None:
        return offset.stride(self._lanes.along) if self._lanes.along and self._varying else 0

    def _compute(self, expr: Expr) -> Number:
        if expr.type is ElementType.F16 and expr.op in _BASIC:
            # Any NaN will do as the result of arithmetic, so the bare conversions can round it.
            operands = [self.value(each) for each in expr.operands]
            (wide,) = arithmetic.compute(expr.op, operands, ElementType.F32, ElementType.F32, None)
            return (wide.resize("half").resize("float"),)
        if expr.op not in ("sine", "cosine"):
            return super()._compute(expr)
        # Their vector code loops over the lanes, which would move the vector from registers to memory.
        (result,) = (x,) = self.value(expr.operands[0])
        for lane in range(x.lanes):
            (one,) = arithmetic.compute(expr.op, [(x.lane(lane),)], expr.type, expr.type, expr.data)
            result = result.with_lane(lane, one)
        return (result,)

    def load(self, node: Node, type: ElementType, offset: Affine) -> Number:
        stride, scalar, lanes = self._stride(offset), numbers.memory_type(type), self._lanes.total
        if stride == 0:
            return super().load(node, type, offset)
        first = self._pointer_to(node).at(scalar, self._first_lane(offset))
        if stride == 1:
            text = f"load {type_text(scalar, lanes)}, {first}, align {self._alignment(offset, type)}"
            # Frozen, since LLVM would otherwise make a load for each lane of a vector that is only taken apart.
            whole = self._function.emit(scalar, lanes, f"freeze {self._function.emit(scalar, lanes, text)}")
            return (numbers.decode(whole, type),)
        offsets, raw = self._lane_offsets(offset, "i64"), Val(self._function, scalar, lanes, "poison")
        assert offsets
        for lane in range(lanes):
            raw = raw.with_lane(lane, first.at(scalar, offsets.lane(lane)).load(scalar))
        return (numbers.decode(raw, type),)

    def store(self, node: Node, offset: Affine, number: Number) -> None:
        if self._stride(offset) == 0:
            self._address(node, offset).store(numbers.encode(number[0], node.type))
        elif self._stride(offset) == 1:
            raw = numbers.encode(number[0], node.type).splat(self._lanes.total)
            self._function.line(
                f"store {raw}, {self._address(node, offset)}, align {self._alignment(offset, node.type)}"
            )
        else:
            super().store(node, offset, number)

    def _address(self, node: Node, offset: Affine) -> Val:
        return self._pointer_to(node).at(numbers.memory_type(node.type), self._first_lane(offset))


class Thread:
    """Builds one kernel. `index` is the thread's within its block, and `block` the block's within the grid."""

    def __init__(self, roots: Sequence[Expr], writes: Sequence[Node], held: Container[Node] = ()) -> None:
        """The kernel takes every array that the roots load, but for those that are `held` in registers."""
        self._roots = roots
        self._reads = list(dict.fromkeys(load.data[0] for load in loads_in(roots) if load.data[0] not in held))
        self._shared_arrays = 0
        self._writes = list(writes)
        self._unit = Unit(has_half=True)
        parameters = ["ptr noalias readonly"] * len(self._reads) + ["ptr noalias"] * len(self._writes)
        self.function = Function(self._unit, parameters)
        self._pointers = dict(zip([*self._reads, *self._writes], self.function.parameters, strict=True))
        self.index, self.block = (
            self.function.call(f"llvm.nvvm.read.ptx.sreg.{name}.x", "i32", []).resize("i64", signed=False)
            for name in ("tid", "ctaid")
        )

    def emitter(self, variables: Mapping[Expr, Val], along: Expr | None = None, lanes: int = 1) -> Emitter:
        return WideEmitter(self.function, self._pointers.__getitem__, variables, Lanes(along, lanes))

    def counted(self, loops: Sequence[Loop], flat: Val) -> dict[Expr, Val]:
        """The values of nested loops at one of their steps."""
        if len(loops) > 1 and steps_of(loops) < 1 << 31:
            flat = flat.resize("i32")  # a division in 64 bits takes several times as many instructions
        variables = {}
        for loop in reversed(loops[1:]):
            variables[loop.variable], flat = (flat % loop.extent).resize("i64", signed=False), flat // loop.extent
        return variables | {loop.variable: flat.resize("i64", signed=False) for loop in loops[:1]}

    def shuffled(self, value: Val, mode: str, distance: int) -> Val:
        """The value in another thread of the warp, all of which must ask.

        With "down" it is the one so far above, or past the end the thread itself; with "bfly", index xor distance.
        """
        result = value
        for lane in range(value.lanes):
            result = result.with_lane(lane, self._scalar_shuffled(value.lane(lane), mode, distance))
        return result

    def _scalar_shuffled(self, value: Val, mode: str, distance: int) -> Val:
        if value.is_float:
            return self._scalar_shuffled(value.bits(), mode, distance).as_float()
        if value.scalar == "i64":
            low, high = (self._scalar_shuffled(half.resize("i32"), mode, distance) for half in (value, value >> 32))
            return high.resize("i64", signed=False) << 32 | low.resize("i64", signed=False)
        everyone, offset, last = (self.function.const("i32", each) for each in (-1, distance, WARP - 1))
        arguments = [everyone, value.resize("i32", signed=False), offset, last]
        return self.function.call(f"llvm.nvvm.shfl.sync.{mode}.i32", "i32", arguments).resize(value.scalar)

    def shared(self, scalar: str, count: int) -> Val:
        """A new array that all threads of a block share."""
        name, size = f"partials{self._shared_arrays}", count * max(BITS[scalar] // 8, 1)
        self._shared_arrays += 1
        self._unit.add_global(name, f"internal addrspace(3) global [{size} x i8] undef, align {WIDEST}")
        return self.function.emit("ptr", 1, f"addrspacecast ptr addrspace(3) @{name} to ptr")

    def barrier(self) -> None:
        self.function.call("llvm.nvvm.barrier0", "void", [])

    def finish(self, name: str, blocks: int, steps: int) -> Launch:
        """`steps` is how often the roots are computed."""
        # Told the size of a block, ptxas spills registers to fit one more block on a multiprocessor.
        self.function.finish(name, linkage="ptx_kernel")
        define_missing(self._unit)
        touched = sum(min(node.size, steps) * node.type.bytes for node in self._pointers)
        flops = steps * sum(expr.is_arithmetic for expr in walk(self._roots))
        return Launch(Code(name, self._unit.text()), blocks, self._reads, self._writes, touched, flops)
