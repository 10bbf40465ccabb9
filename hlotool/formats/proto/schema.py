"""The messages of HLO, with XLA's field names and numbers, in the notation of `declaring`."""

from functools import cache
from typing import Any

from hlotool.formats.proto.declaring import FIELD, message_classes

Message = Any  # the classes exist only at run time

_ENUMS = {
    "PrimitiveType": """
        PRIMITIVE_TYPE_INVALID PRED S8 S16 S32 S64 U8 U16 U32 U64 F16 F32 F64 TUPLE OPAQUE_TYPE C64 BF16 TOKEN C128
        F8E5M2 F8E4M3FN S4 U4 F8E4M3B11FNUZ F8E5M2FNUZ F8E4M3FNUZ S2 U2 F8E4M3 F8E3M4 S1 U1 F4E2M1FN F8E8M0FNU BUFFER
        F6E3M2FN F6E2M3FN F8E5M3FNU""",
    "ProfileType": "INVALID WINDOW FLAG INTEGER",
    "ShardingType": "REPLICATED MAXIMAL TUPLE OTHER MANUAL UNKNOWN UNREDUCED",
    "ShardGroupType": "AS LIKE",
    "ReductionOp": "SUM MAX MIN",
    "LevelType": "DIM_DENSE DIM_COMPRESSED DIM_SINGLETON DIM_LOOSE_COMPRESSED",
    "AliasKind": "UNDEFINED_ALIAS MAY_ALIAS MUST_ALIAS",
    "TriState": "TRI_STATE_UNSPECIFIED TRI_STATE_TRUE TRI_STATE_FALSE",
    "AccuracyMode": "DEFAULT HIGHEST",
    "Precision": "DEFAULT HIGH HIGHEST PACKED_NIBBLE",
    "Algorithm": """
        ALG_UNSET ALG_DOT_ANY_F8_ANY_F8_F32 ALG_DOT_ANY_F8_ANY_F8_F32_FAST_ACCUM ALG_DOT_F16_F16_F16 ALG_DOT_F16_F16_F32
        ALG_DOT_BF16_BF16_BF16 ALG_DOT_BF16_BF16_F32 ALG_DOT_BF16_BF16_F32_X3 ALG_DOT_BF16_BF16_F32_X6
        ALG_DOT_TF32_TF32_F32 ALG_DOT_TF32_TF32_F32_X3 ALG_DOT_F32_F32_F32 ALG_DOT_F64_F64_F64
        ALG_DOT_BF16_BF16_F32_X9 ALG_DOT_BF16_BF16_FP8X3 ALG_DOT_BF16_BF16_FP8X4""",
    "ConvolutionKind": "CONVOLUTION_KIND_UNSET CONVOLUTION_KIND_FPROP CONVOLUTION_KIND_DGRAD CONVOLUTION_KIND_WGRAD",
    "PaddingType": "PADDING_INVALID PADDING_VALID PADDING_SAME",
    "FftType": "FFT IFFT RFFT IRFFT",
    "Transpose": "TRANSPOSE_INVALID NO_TRANSPOSE TRANSPOSE ADJOINT",
    "RandomDistribution": "RNG_INVALID RNG_UNIFORM RNG_NORMAL",
    "RandomAlgorithm": "RNG_DEFAULT RNG_THREE_FRY RNG_PHILOX",
    "CustomCallSchedule": "SCHEDULE_NONE SCHEDULE_LATEST SCHEDULE_EARLIEST",
    "CustomCallApiVersion": """
        API_VERSION_UNSPECIFIED API_VERSION_ORIGINAL API_VERSION_STATUS_RETURNING API_VERSION_STATUS_RETURNING_UNIFIED
        API_VERSION_TYPED_FFI""",
}

_MESSAGES = {
    # Modules and their wrappers
    "HloSnapshot": "hlo=1:HloProto arguments=2:LiteralProto* result=3:LiteralProto execution_platform=4:bytes",
    "HloProto": "hlo_module=1:HloModuleProto",
    "HloUnoptimizedSnapshot": "hlo_module=1:HloModuleProto partitions=2:HloInputs* version=3:int32",
    "HloInputs": "arguments=1:LiteralProto* arguments_descriptors=2:LiteralDescriptor*",
    "LiteralDescriptor": "version=1:int32 argument_size_bytes=2:uint64",
    "HloModuleProto": """
        name=1:bytes entry_computation_name=2:bytes computations=3:HloComputationProto*
        host_program_shape=4:ProgramShape id=5 entry_computation_id=6 schedule=7:Schedule input_output_alias=8:Aliases
        spmd_output_sharding=12:OpSharding spmd_parameters_shardings=14:OpSharding*
        device_assignment=15:DeviceAssignment stack_frame_index=17:StackFrameIndex buffer_donor=18:Donors
        frontend_attributes=19:StringMap original_value_recovery_table=20:RecoveryTable payloads=22:bytes*
        backend_config=25:bytes""",
    "HloComputationProto": """
        name=1:bytes instructions=2:HloInstructionProto* program_shape=4:ProgramShape id=5 root_id=6
        is_fusion_computation=7:bool execution_thread=8:bytes backend_config=9:bytes""",
    "Schedule": "sequences=1:ScheduleEntry*",
    "ScheduleEntry": "key=1:int64? value=2:Sequence",
    "Sequence": "instruction_ids=1:int64*",
    "Aliases": "entries=1:Alias*",
    "Alias": "output_shape_index=1:int64* parameter_number=2 parameter_shape_index=3:int64* kind=4:AliasKind",
    "Donors": "entries=1:Donor*",
    "Donor": "parameter_number=1 parameter_shape_index=2:int64*",
    "DeviceAssignment": "replica_count=1:int32 computation_count=2:int32 computation_devices=3:DeviceColumn*",
    "DeviceColumn": "replica_device_ids=1:int64*",
    # Instructions. Retired: 41, 42, 44, 45, 46, 49, 53, 64, 73, 78, 83 and 84.
    "HloInstructionProto": """
        name=1:bytes opcode=2:bytes shape=3:ShapeProto metadata=7:OpMetadata literal=8:LiteralProto parameter_number=9
        fusion_kind=11:bytes tuple_index=13 dimensions=14:int64* window=15:Window
        convolution_dimension_numbers=16:ConvolutionDimensions slice_dimensions=17:SliceDimension*
        exponent_bits=18:int32 mantissa_bits=19:int32 dynamic_slice_sizes=20:int64* padding_config=21:Padding
        outfeed_config=22:bytes distribution=23:RandomDistribution epsilon=24:float feature_index=25 channel_id=26
        infeed_config=27:bytes custom_call_target=28:bytes outfeed_shape=29:ShapeProto
        dot_dimension_numbers=30:DotDimensions fft_type=31:FftType fft_length=32:int64*
        gather_dimension_numbers=33:GatherDimensions gather_slice_sizes=34:int64* id=35 operand_ids=36:int64*
        control_predecessor_ids=37:int64* called_computation_ids=38:int64* sharding=40:OpSharding
        channel_name=41:bytes cost_estimate_ns=42 backend_config=43:bytes replica_group_ids=44:int64* all_reduce_id=45
        all_reduce_barrier=46:bytes is_host_transfer=47:bool scatter_dimension_numbers=48:ScatterDimensions
        replica_groups=49:ReplicaGroup* feature_group_count=50 precision_config=51:PrecisionConfig
        source_target_pairs=52:SourceTarget* custom_call_opaque=53:bytes domain_entry_sharding=54:OpSharding
        domain_exit_sharding=55:OpSharding constrain_layout=56:bool operand_shapes_with_layout=57:ShapeProto*
        batch_group_count=58 triangular_solve_options=59:TriangularSolveOptions is_stable=60:bool
        parameter_replication=61:ParameterReplication cholesky_options=62:CholeskyOptions comparison_direction=63:bytes
        outer_dimension_partitions=64:int64* custom_call_has_side_effect=65:bool delta=66 indices_are_sorted=67:bool
        frontend_attributes=68:StringMap unique_indices=69:bool rng_algorithm=70:RandomAlgorithm
        use_global_device_ids=71:bool comparison_type=72:bytes is_cross_program_prefetch=73:bool
        output_operand_aliasing=74:OperandAlias* padding_type=75:PaddingType custom_call_schedule=76:CustomCallSchedule
        custom_call_api_version=77:CustomCallApiVersion async_group_id=78 async_execution_thread=79:bytes
        cross_program_prefetch_index=80:int32? k=81 statistics_viz=82:Statistics operation_queue_id=83
        wait_on_operation_queues=84:int64* largest=85:bool collective_device_list=87:DeviceList
        original_value=88:OriginalValue is_composite=89:bool ragged_dot_dimension_numbers=90:RaggedDotDimensions
        result_accuracy=91:ResultAccuracy iota_collective_device_list=92:IotaGroups
        mesh_axes_replica_group_list=93:MeshGroups is_reverse=94:bool num_carries=95 is_associative=96:TriState
        conv_kind=97:ConvolutionKind sparsity_config=98:SparsityConfig backend_config_payload=99:Payload
        has_dynamic_root=100:bool block_scaling_config=101:BlockScalingConfig comparison_order=102:bytes
        shuffle_mode=103:ShuffleMode""",
    # Shapes and values
    "ShapeProto": """
        element_type=2:PrimitiveType dimensions=3:int64* tuple_shapes=4:ShapeProto* layout=5:Layout
        is_dynamic_dimension=6:bool*""",
    "Layout": """
        minor_to_major=1:int64* tiles=6:Tile* element_size_in_bits=7 memory_space=8
        dim_level_types=9:LevelType* physical_shape=10:ShapeProto dim_unique=13:bool* dim_ordered=14:bool*
        index_primitive_type=11:PrimitiveType pointer_primitive_type=12:PrimitiveType
        dynamic_shape_metadata_prefix_bytes=15 tail_padding_alignment_in_elements=16 split_configs=17:Split*""",
    "Tile": "dimensions=1:int64*",
    "Split": "dimension=1 split_indices=2:int64*",
    "ProgramShape": "parameters=1:ShapeProto* result=2:ShapeProto parameter_names=3:bytes*",
    "LiteralProto": """
        shape=1:ShapeProto preds=2:bool* u8s=3:bytes s32s=4:int32* s64s=5:int64* u32s=6:uint32* u64s=7:uint64*
        f32s=8:float* f64s=9:double* tuple_literals=10:LiteralProto* f16s=11:bytes c64s=12:float* bf16s=13:bytes
        s8s=15:bytes u16s=16:bytes s16s=17:bytes c128s=18:double* f8e5m2s=19:bytes f8e4m3fns=20:bytes s4s=21:bytes
        u4s=22:bytes f8e4m3b11fnuzs=23:bytes f8e5m2fnuzs=24:bytes f8e4m3fnuzs=25:bytes s2s=26:bytes u2s=27:bytes
        f8e4m3s=28:bytes f8e3m4s=29:bytes s1s=30:bytes u1s=31:bytes f4e2m1fns=32:bytes f8e8m0fnus=33:bytes
        dynamic_sizes=34:int32* f6e3m2fns=35:bytes f6e2m3fns=36:bytes f8e5m3fnus=37:bytes""",
    # Ours: LiteralProto's packed lists of fixed width, seen as the bytes that they are on the wire.
    "PackedLists": "preds=2:bytes f32s=8:bytes f64s=9:bytes c64s=12:bytes c128s=18:bytes",
    # Attributes
    "Window": "dimensions=1:WindowDimension*",
    "WindowDimension": """
        size=1 stride=2 padding_low=3 padding_high=4 window_dilation=5 base_dilation=6 window_reversal=7:bool""",
    "ConvolutionDimensions": """
        kernel_input_feature_dimension=3 kernel_output_feature_dimension=4 kernel_spatial_dimensions=6:int64*
        input_batch_dimension=7 input_feature_dimension=8 output_batch_dimension=9 output_feature_dimension=10
        input_spatial_dimensions=11:int64* output_spatial_dimensions=12:int64*""",
    "SliceDimension": "start=1 limit=2 stride=3",
    "Padding": "dimensions=1:PaddingDimension*",
    "PaddingDimension": "edge_padding_low=1 edge_padding_high=2 interior_padding=3",
    "DotDimensions": """
        lhs_contracting_dimensions=1:int64* rhs_contracting_dimensions=2:int64* lhs_batch_dimensions=3:int64*
        rhs_batch_dimensions=4:int64*""",
    "RaggedDotDimensions": """
        dot_dimension_numbers=1:DotDimensions lhs_ragged_dimensions=2:int64* rhs_group_dimensions=3:int64*""",
    "GatherDimensions": """
        offset_dims=1:int64* collapsed_slice_dims=2:int64* start_index_map=3:int64* index_vector_dim=4
        operand_batching_dims=5:int64* start_indices_batching_dims=6:int64*""",
    "ScatterDimensions": """
        update_window_dims=1:int64* inserted_window_dims=2:int64* scatter_dims_to_operand_dims=3:int64*
        index_vector_dim=4 input_batching_dims=5:int64* scatter_indices_batching_dims=6:int64*""",
    "PrecisionConfig": "operand_precision=1:Precision* algorithm=2:Algorithm",
    "TriangularSolveOptions": "left_side=1:bool lower=2:bool unit_diagonal=3:bool transpose_a=4:Transpose",
    "CholeskyOptions": "lower=1:bool",
    "ParameterReplication": "replicated_at_leaf_buffers=1:bool*",
    "OperandAlias": "output_shape_index=1:int64* operand_index=2 operand_shape_index=3:int64*",
    "ResultAccuracy": "mode=1:AccuracyMode? tolerance=2:Tolerance",
    "Tolerance": "atol=1:double rtol=2:double ulps=3",
    "SparsityConfig": "lhs=1:TensorSparsity rhs=2:TensorSparsity",
    "TensorSparsity": "num_non_zero=1 block_size=2 dimension=3 stride=4 idx=5:int32",
    "BlockScalingConfig": "lhs=1:BlockScaling rhs=2:BlockScaling",
    "BlockScaling": """
        scale_idx=1:int32 zero_idx=2:int32? strides=3:int64* steps=4:int64* block_sizes=5:int64*
        scale_subdimensions=6:ScaleSubdimensions*""",
    "ScaleSubdimensions": "dimensions=1:int64*",
    "ShuffleMode": "rotate=1:Rotation",
    "Rotation": "shifts=1:int64*",
    "StringMap": "map=1:StringEntry*",
    "StringEntry": "key=1:bytes value=2:bytes?",
    "Statistics": "stat_index_to_visualize=1 statistics=2:Statistic*",
    "Statistic": "stat_name=1:bytes stat_val=2:double",
    "Payload": "value=1:bytes? id=2:int64?",
    # Devices. The iota form was a part of DeviceList until it got a field of its own.
    "ReplicaGroup": "replica_ids=1:int64*",
    "DeviceList": "replica_groups=1:ReplicaGroup* iota_replica_group_list=2:IotaGroups",
    "IotaGroups": """
        num_replica_groups=1 num_devices_per_group=2 iota_reshape_dims=3:int64* iota_transpose_perm=4:int32*""",
    "MeshGroups": "mesh=1:Mesh axes=2:AxisRef*",
    "Mesh": "axes=1:MeshAxis* device_ids=2:int64* iota_transform=3:IotaTransform",
    "MeshAxis": "name=1:bytes size=2",
    "IotaTransform": "reshape_dims=1:int64* transpose_perm=2:int64*",
    "AxisRef": "mesh_axis_index=1 sub_axis_info=2:SubAxis",
    "SubAxis": "pre_size=1 size=2",
    "SourceTarget": "source=1 target=2",
    "OpSharding": """
        type=1:ShardingType tile_assignment_dimensions=3:int64* tile_assignment_devices=4:int64*
        tuple_shardings=5:OpSharding* replicate_on_last_tile_dim=6:bool metadata=7:OpMetadata*
        last_tile_dims=8:ShardingType* iota_reshape_dims=9:int64* iota_transpose_perm=10:int32* is_shard_group=11:bool
        shard_group_id=12 shard_group_type=13:ShardGroupType named_sharding=14:NamedSharding""",
    "NamedSharding": """
        mesh=2:Mesh dim_shardings=3:DimensionSharding* replicated_axes=4:AxisRef* unreduced_axes=5:AxisRef*
        metadata=6:OpMetadata* manual_axes=7:AxisRef* reduction_op=8:ReductionOp""",
    "DimensionSharding": "axes=1:AxisRef* is_closed=2:bool",
    # Provenance
    "OpMetadata": """
        op_type=1:bytes op_name=2:bytes source_file=3:bytes source_line=4:int32 profile_type=5:ProfileType*
        deduplicated_name=12:bytes stack_frame_id=15:int32 scheduling_name=16:bytes source_end_line=17:int32
        source_column=18:int32 source_end_column=19:int32 metadata_payload=20:Payload""",
    "StackFrameIndex": """
        file_names=1:bytes* function_names=2:bytes* file_locations=3:FileLocation* stack_frames=4:StackFrame*""",
    "FileLocation": """
        file_name_id=1:int32 function_name_id=2:int32 line=3:int32 column=4:int32 end_line=5:int32
        end_column=6:int32""",
    "StackFrame": "file_location_id=1:int32 parent_frame_id=2:int32",
    "OriginalValue": "elements=1:OriginalElement* is_synthetic_call=2:bool call_hierarchy=3:bytes",
    "OriginalElement": "shape_index=1:int64* original_array=2:OriginalArray",
    "OriginalArray": "instruction_name=1:bytes shape_index=2:int64*",
    "RecoveryTable": "entries=1:Recovery*",
    "Recovery": """
        old_original_array=1:OriginalArray new_original_array=2:OriginalArray recovery_module=3:HloModuleProto""",
}

# What the reader leaves behind on purpose: profiles, a compiler's bookkeeping, and what has been retired without
# effect. Any other field that is not declared above is kept or refused; see `unread`.
_PASSED_OVER = {
    "HloModuleProto": """
        dynamic_parameter_binding=9 cross_program_prefetches=10 is_dynamic=11 profile_info=13
        use_auto_spmd_partitioning=16 device_type=21 pjrt_id=23 debug_attributes=24""",
    "Layout": "padded_dimensions=2 padding_value=3 format=4 max_sparse_elements=5",
    "OpSharding": "tile_shape=2",
}
# These hold a module or tell where an instruction came from, so that no field of theirs changes what it computes.
PROVENANCE = frozenset(
    ["HloSnapshot", "HloProto", "HloUnoptimizedSnapshot", "OpMetadata", "OriginalValue", "StackFrameIndex"]
)

message_class = message_classes("xla", "proto3", _MESSAGES, _ENUMS)


@cache
def passed_over(message_name: str) -> dict[str, int]:
    """The numbers of a message's fields that are left unread on purpose, by name."""
    return {name: int(number) for name, number, *_ in FIELD.findall(_PASSED_OVER.get(message_name, ""))}


def is_declared(field_name: str) -> bool:
    """Whether any message has a field of this name."""
    return any(field_name == found[0] for fields in _MESSAGES.values() for found in FIELD.findall(fields))


@cache
def enum_words(name: str) -> tuple[str, ...]:
    """The names of an enum's values, by number."""
    return tuple(_ENUMS[name].split())
