"""The attributes of each opcode."""

from typing import Annotated

from hlotool.ir import values as v
from hlotool.ir.common import MAIN_THREAD, Flag, Int, MaybeInt
from hlotool.ir.fields import Attrs, Choices, Mark, Syntax, Was
from hlotool.ir.graph import Computation
from hlotool.ir.groups import EVERYONE, ReplicaGroups
from hlotool.ir.literal import Literal
from hlotool.ir.shape import Shape

Text = Annotated[str, Syntax.STRING]
Ints = Annotated[tuple[int, ...], Syntax.INT_LIST]
ShownInts = Annotated[Ints, Mark.ALWAYS]
Callee = Annotated[Computation, Syntax.COMPUTATION]
MaybeCallee = Annotated[Computation | None, Syntax.COMPUTATION]
Callees = Annotated[tuple[Computation, ...], Syntax.COMPUTATION_LIST]
Window = Annotated[tuple[v.WindowDim, ...], Syntax.WINDOW]
Groups = Annotated[ReplicaGroups, Syntax.REPLICA_GROUPS, Mark.ALWAYS]
Aliasings = Annotated[tuple[v.Aliasing, ...], Syntax.ALIASING]
Precisions = Annotated[tuple[str, ...], Syntax.CHOICE_LIST, Choices("default high highest packed_nibble")]
Barrier = Annotated[str | None, Syntax.STRING, Mark.RETIRED]
GroupLabels = Annotated[tuple[int, ...] | None, Syntax.INT_LIST, Mark.RETIRED]

DOT_ALGORITHMS = Choices(
    "unset dot_any_f8_any_f8_f32 dot_any_f8_any_f8_f32_fast_accum dot_f16_f16_f16 dot_f16_f16_f32 dot_bf16_bf16_bf16 "
    "dot_bf16_bf16_f32 dot_bf16_bf16_f32_x3 dot_bf16_bf16_f32_x6 dot_tf32_tf32_f32 dot_tf32_tf32_f32_x3 "
    "dot_f32_f32_f32 dot_f64_f64_f64 dot_bf16_bf16_f32_x9 dot_bf16_bf16_fp8x3 dot_bf16_bf16_fp8x4"
)
API_VERSIONS = Choices(
    "API_VERSION_ORIGINAL API_VERSION_STATUS_RETURNING API_VERSION_STATUS_RETURNING_UNIFIED API_VERSION_TYPED_FFI",
    unset="API_VERSION_UNSPECIFIED",
)
TRANSPOSES = Choices("NO_TRANSPOSE TRANSPOSE ADJOINT TRANSPOSE_INVALID")
GROUP_MODES = Choices("cross_replica cross_partition cross_replica_and_partition flattened_id")


class Parameter(Attrs):
    number: Annotated[Int, Mark.INSIDE]
    parameter_replication: Annotated[tuple[bool, ...] | None, Syntax.BOOL_LIST] = None


class Constant(Attrs):
    literal: Annotated[Literal, Syntax.LITERAL, Mark.INSIDE]


class Iota(Attrs):
    iota_dimension: Annotated[Int, Mark.ALWAYS] = 0


class Accuracy(Attrs):
    result_accuracy: Annotated[v.ResultAccuracy | None, Syntax.RESULT_ACCURACY] = None


class Compare(Attrs):
    direction: Annotated[str, Syntax.CHOICE, Choices("EQ NE GE GT LE LT")]
    type: Annotated[str | None, Syntax.CHOICE, Choices("FLOAT TOTALORDER SIGNED UNSIGNED")] = None
    # XLA writes this since jaxlib 0.11, and every XLA reads `type`. So it is converted, as a retired attribute is.
    order: Annotated[str | None, Syntax.CHOICE, Choices("PARTIAL TOTAL WEAK"), Mark.RETIRED] = None


class ReducePrecision(Attrs):
    exponent_bits: Int
    mantissa_bits: Int


class Dimensions(Attrs):
    dimensions: Ints


class Shuffle(Attrs):
    """A rotation moves each element `shift` places toward the start, and around to the end."""

    dimensions: Ints
    mode: Annotated[str, Syntax.CHOICE, Choices("rotate")]
    shifts: Ints


class Broadcast(Attrs):
    dimensions: ShownInts = ()


class Reshape(Attrs):
    inferred_dimension: Int = -1


class Slice(Attrs):
    slice: Annotated[tuple[v.SliceDim, ...], Syntax.SLICE]


class DynamicSlice(Attrs):
    dynamic_slice_sizes: Ints


class Pad(Attrs):
    padding: Annotated[tuple[v.PadDim, ...], Syntax.PADDING]


class GetTupleElement(Attrs):
    index: Int


class Gather(Attrs):
    offset_dims: Annotated[Ints, Was("output_window_dims")]
    collapsed_slice_dims: Annotated[Ints, Was("elided_window_dims")]
    start_index_map: Annotated[Ints, Was("gather_dims_to_operand_dims")]
    operand_batching_dims: Ints = ()
    start_indices_batching_dims: Ints = ()
    index_vector_dim: Int
    slice_sizes: Annotated[Ints, Was("window_bounds")]
    indices_are_sorted: Flag = False


class Scatter(Attrs):
    update_window_dims: Ints
    inserted_window_dims: Ints
    scatter_dims_to_operand_dims: Ints
    input_batching_dims: Ints = ()
    scatter_indices_batching_dims: Ints = ()
    index_vector_dim: Int
    indices_are_sorted: Flag = False
    unique_indices: Flag = False
    use_atomic: Annotated[bool | None, Syntax.BOOL, Mark.RETIRED] = None
    to_apply: Callee


class Dot(Attrs):
    lhs_batch_dims: Ints = ()
    lhs_contracting_dims: ShownInts = ()
    rhs_batch_dims: Ints = ()
    rhs_contracting_dims: ShownInts = ()
    operand_precision: Precisions = ()
    algorithm: Annotated[str, Syntax.CHOICE, DOT_ALGORITHMS] = "unset"
    sparsity: Annotated[str | None, Syntax.DOT_SPARSITY, Mark.RETIRED] = None


class DotGeneral(Dot):
    """A dot with further operands, which hold the pattern of a sparse side or the scales of its blocks."""

    sparsity_config: Annotated[v.SparsityConfig | None, Syntax.SPARSITY_CONFIG] = None
    block_scaling_config: Annotated[v.BlockScalingConfig | None, Syntax.BLOCK_SCALING] = None


class RaggedDot(Dot):
    lhs_ragged_dims: Ints = ()
    rhs_group_dims: Ints = ()


class Convolution(Attrs):
    window: Window = ()
    dim_labels: Annotated[v.ConvDims, Syntax.DIM_LABELS]
    feature_group_count: Int = 1
    batch_group_count: Int = 1
    convolution_kind: Annotated[str | None, Syntax.CHOICE, Choices("fprop dgrad wgrad", "unset"), Was("conv_kind")] = (
        None
    )
    operand_precision: Precisions = ()
    algorithm: Annotated[str, Syntax.CHOICE, DOT_ALGORITHMS] = "unset"
    sparsity_config: Annotated[v.SparsityConfig | None, Syntax.SPARSITY_CONFIG] = None
    block_scaling_config: Annotated[v.BlockScalingConfig | None, Syntax.BLOCK_SCALING] = None


class Fft(Attrs):
    fft_type: Annotated[str, Syntax.CHOICE, Choices("FFT IFFT RFFT IRFFT")]
    fft_length: Ints


class Cholesky(Attrs):
    lower: Flag = False


class TriangularSolve(Attrs):
    left_side: Flag = False
    lower: Flag = False
    unit_diagonal: Flag = False
    transpose_a: Annotated[str, Syntax.CHOICE, TRANSPOSES] = "TRANSPOSE_INVALID"


class BatchNorm(Attrs):
    epsilon: Annotated[float, Syntax.FLOAT]
    feature_index: Int


class Reduce(Attrs):
    dimensions: Ints
    to_apply: Callee


class ReduceWindow(Attrs):
    window: Window = ()
    to_apply: Callee


class SelectAndScatter(Attrs):
    window: Window = ()
    select: Callee
    scatter: Callee


class Map(Attrs):
    dimensions: Annotated[tuple[int, ...] | None, Syntax.INT_LIST] = None
    to_apply: Callee


class Scan(Attrs):
    dimensions: Ints
    num_carries: Int
    is_reverse: Flag = False
    is_associative: Annotated[bool | None, Syntax.BOOL] = None
    to_apply: Callee


class Sort(Attrs):
    """Both defaults are forms of 2018, which `upgrade` fills in."""

    dimensions: Ints = ()
    is_stable: Flag = False
    to_apply: MaybeCallee = None

    @property
    def comparator(self) -> Computation:
        """That of a sort in today's form."""
        assert self.to_apply
        return self.to_apply


class TopK(Attrs):
    k: Int
    largest: Annotated[Flag, Mark.ALWAYS] = True
    is_stable: Flag = True
    to_apply: Annotated[MaybeCallee, Mark.RETIRED] = None


class Rng(Attrs):
    distribution: Annotated[str, Syntax.CHOICE, Choices("rng_uniform rng_normal")]


class RngBitGenerator(Attrs):
    algorithm: Annotated[str, Syntax.CHOICE, Choices("rng_default rng_three_fry rng_philox")]


class RngState(Attrs):
    delta: Int


class Call(Attrs):
    to_apply: Callee
    is_composite: Flag = False
    output_to_operand_aliasing: Aliasings = ()


class Fusion(Attrs):
    kind: Annotated[str, Syntax.CHOICE, Choices("kLoop kInput kOutput kCustom kTransposeDot")]
    output_to_operand_aliasing: Aliasings = ()
    calls: Callee


class While(Attrs):
    condition: Callee
    body: Callee


class Conditional(Attrs):
    """A pred selects between the first two; an index selects from the list."""

    true_computation: MaybeCallee = None
    false_computation: MaybeCallee = None
    branch_computations: Callees = ()

    @property
    def branches(self) -> tuple[Computation, ...]:
        """In operand order, so with a pred the true branch is first."""
        if self.true_computation and self.false_computation:
            return self.true_computation, self.false_computation
        return self.branch_computations


class CustomCall(Attrs):
    window: Window = ()
    dim_labels: Annotated[v.ConvDims | None, Syntax.DIM_LABELS] = None
    feature_group_count: Int = 1
    batch_group_count: Int = 1
    operand_precision: Precisions = ()
    padding_type: Annotated[str | None, Syntax.CHOICE, Choices("PADDING_INVALID PADDING_VALID PADDING_SAME")] = None
    custom_call_target: Text
    operand_layout_constraints: Annotated[tuple[Shape, ...] | None, Syntax.SHAPE_LIST] = None
    custom_call_has_side_effect: Annotated[Flag, Was("has_side_effect")] = False
    literal: Annotated[Literal | None, Syntax.LITERAL] = None
    output_to_operand_aliasing: Aliasings = ()
    schedule: Annotated[str, Syntax.CHOICE, Choices("SCHEDULE_NONE SCHEDULE_LATEST SCHEDULE_EARLIEST")] = (
        "SCHEDULE_NONE"
    )
    api_version: Annotated[str, Syntax.CHOICE, API_VERSIONS] = "API_VERSION_ORIGINAL"
    called_computations: Callees = ()
    to_apply: MaybeCallee = None
    result_accuracy: Annotated[v.ResultAccuracy | None, Syntax.RESULT_ACCURACY] = None


class AsyncStart(Attrs):
    async_execution_thread: Annotated[Text, Was("async_thread_name")] = MAIN_THREAD
    async_group_id: Annotated[MaybeInt, Mark.RETIRED] = None
    output_to_operand_aliasing: Aliasings = ()
    calls: Callee


class AsyncNext(Attrs):
    """An update or a done. They inherit from their start, and may repeat what it says."""

    async_execution_thread: Annotated[str | None, Syntax.STRING, Was("async_thread_name")] = None
    async_group_id: Annotated[MaybeInt, Mark.RETIRED] = None
    output_to_operand_aliasing: Aliasings = ()
    calls: MaybeCallee = None


class CopyStart(Attrs):
    cross_program_prefetch_index: MaybeInt = None
    is_cross_program_prefetch: Annotated[bool | None, Syntax.BOOL, Mark.RETIRED] = None


class Channel(Attrs):
    channel_id: Annotated[MaybeInt, Was("all_reduce_id")] = None


class Transfer(Channel):
    is_host_transfer: Flag = False


class Collective(Channel):
    replica_groups: Groups = EVERYONE
    constrain_layout: Flag = False


class AllReduce(Collective):
    use_global_device_ids: Flag = False
    mode: Annotated[str | None, Syntax.CHOICE, GROUP_MODES] = None  # read and ignored, as in XLA
    to_apply: MaybeCallee = None  # absent from a cross-replica-sum of before 2018-06; `upgrade` adds a sum
    replica_group_ids: GroupLabels = None
    barrier: Barrier = None


class CollectiveReduce(Collective):
    use_global_device_ids: Flag = False
    has_dynamic_root: Flag = False
    to_apply: Callee


class ReduceScatter(Collective):
    use_global_device_ids: Flag = False
    mode: Annotated[str | None, Syntax.CHOICE, GROUP_MODES] = None
    dimensions: Ints
    to_apply: Callee


class RaggedAllToAll(Collective):
    dimensions: Ints = ()  # read and ignored, as in XLA


class AllGather(Collective):
    dimensions: Ints
    use_global_device_ids: Flag = False


class AllToAll(Collective):
    dimensions: Ints = ()
    barrier: Barrier = None


class CollectiveBroadcast(Collective):
    has_dynamic_root: Flag = False


class CollectivePermute(Channel):
    source_target_pairs: Annotated[tuple[tuple[int, ...], ...], Syntax.INT_LISTS]
    slice_sizes: Annotated[tuple[tuple[int, ...], ...] | None, Syntax.INT_LISTS] = None


class Infeed(Attrs):
    infeed_config: Text = ""


class Outfeed(Attrs):
    outfeed_shape: Annotated[Shape | None, Syntax.SHAPE] = None
    outfeed_config: Text = ""


class Domain(Attrs):
    domain: Annotated[v.Domain, Syntax.DOMAIN]


class HostCompute(Attrs):
    channel_name: Text = ""
    cost_estimate_ns: Int = 0


NO_ATTRS = Attrs()
