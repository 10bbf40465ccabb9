"""The product of a matrix in compressed rows with a dense one."""

from hlotool.interp.codegen.llvm import Function
from hlotool.interp.codegen.nodes import Node, storage_of
from hlotool.interp.cpu.kernels.work import Pointers, Share, Work
from hlotool.interp.cpu.routines.calling import Strided, call_routine
from hlotool.interp.cpu.target import Target

_NARROW = 32  # columns up to which several passes with sums in registers beat one with sums in memory


class SparseProductWork(Work):
    """A unit is a row of the result."""

    def __init__(self, node: Node, target: Target) -> None:
        super().__init__("sparse", node, node.operands, node.results)
        (result,) = node.results
        self.extent, entries = result.dims[0], node.operands[0].size
        self._width = result.size // self.extent
        self.flops = 2 * entries * self._width * (4 if result.type.is_complex else 1)
        self.cycles = (entries + 4 * self.extent) * (2 + self._width * result.type.bytes / target.vector_bytes)
        self._routine = "times_matrix"
        if self._width == 1:
            self._routine = "times_vector"
        elif self._width <= _NARROW and not result.type.is_complex and result.type.bytes in target.masked_bytes:
            self._routine = "times_narrow"

    def is_local(self, node: Node) -> bool:
        return node is self.writes[0]

    def emit(self, function: Function, pointer_to: Pointers, share: Share) -> None:
        arrays = []
        for node in (*self.node.operands, *self.writes):
            width = node.size // node.dims[0]
            arrays.append(Strided(pointer_to(storage_of(node)), node.type, (node.dims[0], width), (width, 1)))
        call_routine(function, f"sparse.{self._routine}", share.begin, share.end, *arrays)
