"""For the type checker alone: what may be read of the attributes of an instruction whose opcode it does not know."""

from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir import values as v
from hlotool.ir.graph import Computation
from hlotool.ir.literal import Literal

class EveryAttribute(
    a.Accuracy, a.AllGather, a.AllReduce, a.AllToAll, a.AsyncNext, a.AsyncStart, a.BatchNorm, a.Broadcast, a.Call,
    a.Cholesky, a.CollectiveBroadcast, a.CollectivePermute, a.CollectiveReduce, a.Compare, a.Conditional,
    a.Constant, a.Convolution, a.CopyStart, a.CustomCall, a.Dimensions, a.Domain, a.DotGeneral, a.DynamicSlice,
    a.Fft, a.Fusion, a.Gather, a.GetTupleElement, a.HostCompute, a.Infeed, a.Iota, a.Map, a.Outfeed, a.Pad,
    a.Parameter, a.RaggedAllToAll, a.RaggedDot, a.Reduce, a.ReducePrecision, a.ReduceScatter, a.ReduceWindow,
    a.Reshape, a.Rng, a.RngBitGenerator, a.RngState, a.Scan, a.Scatter, a.SelectAndScatter, a.Shuffle, a.Slice,
    a.Sort, a.TopK, a.Transfer, a.TriangularSolve, a.While,
):  # fmt: skip
    # Where opcodes differ on an attribute's type, this is the usual one.
    async_execution_thread: str
    calls: Computation
    dim_labels: v.ConvDims
    dimensions: tuple[int, ...]
    literal: Literal
    slice_sizes: Any
    to_apply: Computation
    region: int  # of a manual region, once it is outlined
