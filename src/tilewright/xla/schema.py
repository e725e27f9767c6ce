"""The messages of XLA's `hlo.proto` and `xla_data.proto`, with only the fields that we read or write.

They live in a descriptor pool of their own, so TensorFlow's fuller ones can be loaded beside them.
A field is written `name:type=number`, where `*` marks a repeated one. Three shortcuts leave the wire
format as it is: an enum is an `int32`, a map is its repeated entries, and a packed array of floats or
booleans is its `bytes`, which NumPy reads far faster than a list.
"""

from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Message = Any
"""An instance of a class that is made at run time, of which a type checker can know nothing."""

MESSAGES = {
    # Shapes and literals
    "TileProto": "dimensions:*int64=1",
    "LayoutProto": "minor_to_major:*int64=1 tiles:*TileProto=6",
    "ShapeProto": """
        element_type:int32=2 dimensions:*int64=3 tuple_shapes:*ShapeProto=4 layout:LayoutProto=5
        is_dynamic_dimension:*bool=6""",
    "ProgramShapeProto": "parameters:*ShapeProto=1 result:ShapeProto=2 parameter_names:*string=3",
    "LiteralProto": """
        shape:ShapeProto=1 preds:*bytes=2 u8s:bytes=3 s32s:*int32=4 s64s:*int64=5 u32s:*uint32=6
        f32s:*bytes=8 tuple_literals:*LiteralProto=10 f16s:bytes=11 bf16s:bytes=13 s8s:bytes=15
        u16s:bytes=16 s16s:bytes=17 c64s:*bytes=12""",
    # What instructions are configured with
    "OpMetadata": """
        op_type:string=1 op_name:string=2 source_file:string=3 source_line:int32=4 stack_frame_id:int32=15""",
    "OpSharding": "type:int32=1",
    "PrecisionConfig": "operand_precision:*int32=1 algorithm:int32=2",
    "ResultAccuracy": "mode:int32=1",
    "SparsityConfig.TensorSparsityConfig": "block_size:int64=2",
    "SparsityConfig": """
        lhs:SparsityConfig.TensorSparsityConfig=1 rhs:SparsityConfig.TensorSparsityConfig=2""",
    "FrontendAttributes.MapEntry": "key:string=1 value:string=2",
    "FrontendAttributes": "map:*FrontendAttributes.MapEntry=1",
    "PaddingConfig.PaddingConfigDimension": """
        edge_padding_low:int64=1 edge_padding_high:int64=2 interior_padding:int64=3""",
    "PaddingConfig": "dimensions:*PaddingConfig.PaddingConfigDimension=1",
    "WindowDimension": """
        size:int64=1 stride:int64=2 padding_low:int64=3 padding_high:int64=4 window_dilation:int64=5
        base_dilation:int64=6 window_reversal:bool=7""",
    "Window": "dimensions:*WindowDimension=1",
    "DotDimensionNumbers": """
        lhs_contracting_dimensions:*int64=1 rhs_contracting_dimensions:*int64=2
        lhs_batch_dimensions:*int64=3 rhs_batch_dimensions:*int64=4""",
    "ConvolutionDimensionNumbers": """
        kernel_input_feature_dimension:int64=3 kernel_output_feature_dimension:int64=4
        kernel_spatial_dimensions:*int64=6 input_batch_dimension:int64=7 input_feature_dimension:int64=8
        output_batch_dimension:int64=9 output_feature_dimension:int64=10 input_spatial_dimensions:*int64=11
        output_spatial_dimensions:*int64=12""",
    "GatherDimensionNumbers": """
        offset_dims:*int64=1 collapsed_slice_dims:*int64=2 start_index_map:*int64=3 index_vector_dim:int64=4
        operand_batching_dims:*int64=5 start_indices_batching_dims:*int64=6""",
    "ScatterDimensionNumbers": """
        update_window_dims:*int64=1 inserted_window_dims:*int64=2 scatter_dims_to_operand_dims:*int64=3
        index_vector_dim:int64=4 input_batching_dims:*int64=5 scatter_indices_batching_dims:*int64=6""",
    "HloInstructionProto.SliceDimensions": "start:int64=1 limit:int64=2 stride:int64=3",
    # Modules
    "HloInstructionProto": """
        name:string=1 opcode:string=2 shape:ShapeProto=3 metadata:OpMetadata=7 literal:LiteralProto=8
        parameter_number:int64=9 tuple_index:int64=13 dimensions:*int64=14 window:Window=15
        convolution_dimension_numbers:ConvolutionDimensionNumbers=16
        slice_dimensions:*HloInstructionProto.SliceDimensions=17 exponent_bits:int32=18 mantissa_bits:int32=19
        dynamic_slice_sizes:*int64=20 padding_config:PaddingConfig=21 epsilon:float=24 feature_index:int64=25
        custom_call_target:string=28 dot_dimension_numbers:DotDimensionNumbers=30
        gather_dimension_numbers:GatherDimensionNumbers=33 gather_slice_sizes:*int64=34 id:int64=35
        operand_ids:*int64=36 control_predecessor_ids:*int64=37 called_computation_ids:*int64=38
        sharding:OpSharding=40 scatter_dimension_numbers:ScatterDimensionNumbers=48
        feature_group_count:int64=50 precision_config:PrecisionConfig=51 batch_group_count:int64=58
        comparison_direction:string=63 frontend_attributes:FrontendAttributes=68 comparison_type:string=72
        largest:bool=85 result_accuracy:ResultAccuracy=91 sparsity_config:SparsityConfig=98
        comparison_order:string=102 fft_type:int32=31 fft_length:*int64=32""",
    "HloComputationProto": """
        name:string=1 instructions:*HloInstructionProto=2 program_shape:ProgramShapeProto=4 id:int64=5
        root_id:int64=6""",
    "HloScheduleProto.InstructionSequence": "instruction_ids:*int64=1",
    "HloScheduleProto.SequencesEntry": "key:int64=1 value:HloScheduleProto.InstructionSequence=2",
    "HloScheduleProto": "sequences:*HloScheduleProto.SequencesEntry=1",
    "HloInputOutputAliasProto.AliasEntryProto": "parameter_number:int64=2",
    "HloInputOutputAliasProto": "entries:*HloInputOutputAliasProto.AliasEntryProto=1",
    "HloBufferDonorProto.BufferDonorEntryProto": "parameter_number:int64=1",
    "HloBufferDonorProto": "entries:*HloBufferDonorProto.BufferDonorEntryProto=1",
    "StackFrameIndexProto.FileLocation": "file_name_id:int32=1 function_name_id:int32=2 line:int32=3",
    "StackFrameIndexProto.StackFrame": "file_location_id:int32=1",
    "StackFrameIndexProto": """
        file_names:*string=1 function_names:*string=2 file_locations:*StackFrameIndexProto.FileLocation=3
        stack_frames:*StackFrameIndexProto.StackFrame=4""",
    "HloModuleProto": """
        name:string=1 entry_computation_name:string=2 computations:*HloComputationProto=3
        host_program_shape:ProgramShapeProto=4 id:int64=5 entry_computation_id:int64=6
        schedule:HloScheduleProto=7 input_output_alias:HloInputOutputAliasProto=8
        stack_frame_index:StackFrameIndexProto=17 buffer_donor:HloBufferDonorProto=18
        frontend_attributes:FrontendAttributes=19""",
    # A compiler's decisions
    "LogicalBufferProto.Location": "instruction_name:string=2 shape_index:*int64=3 instruction_id:int64=4",
    "LogicalBufferProto": "id:int64=1 size:int64=2 defined_at:LogicalBufferProto.Location=3",
    "BufferAllocationProto.Assigned": "logical_buffer_id:int64=1 offset:int64=2 size:int64=3",
    "BufferAllocationProto": "index:int64=1 size:int64=2 assigned:*BufferAllocationProto.Assigned=9",
    "HeapSimulatorTrace.Event": """
        kind:int32=1 buffer_id:int64=2 computation_name:string=3 instruction_name:string=4""",
    "HeapSimulatorTrace": """
        events:*HeapSimulatorTrace.Event=1 whole_module_simulation:bool=2 buffer_allocation_index:int64=3""",
    "BufferAssignmentProto": """
        logical_buffers:*LogicalBufferProto=1 buffer_allocations:*BufferAllocationProto=3
        heap_simulator_traces:*HeapSimulatorTrace=4""",
    "HloPassMetadata": """
        pass_id:int64=1 pass_name:string=2 pipeline_name:string=3 module_id:int64=6
        start_timestamp_usec:int64=8 end_timestamp_usec:int64=9""",
    # What files hold, besides a bare module
    "HloProto": "hlo_module:HloModuleProto=1 buffer_assignment:BufferAssignmentProto=3",
    "HloSnapshot": """
        hlo:HloProto=1 arguments:*LiteralProto=2 result:LiteralProto=3 execution_platform:string=4""",
    "HloInputs.LiteralDescriptor": "argument_size_bytes:uint64=2",
    "HloInputs": "arguments:*LiteralProto=1 arguments_descriptors:*HloInputs.LiteralDescriptor=2",
    "HloUnoptimizedSnapshot": "hlo_module:HloModuleProto=1 partitions:*HloInputs=2",
    "HloModuleMetadataProto": "canonical_module_id:int64=1 pass_metadata:*HloPassMetadata=5",
}


@cache
def _pool() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(name="tilewright/hlo.proto", package="xla", syntax="proto3")
    declared: dict[str, descriptor_pb2.DescriptorProto] = {}
    for name, fields in sorted(MESSAGES.items()):  # so that a nested message follows its parent
        parent, _, own = name.rpartition(".")
        declared[name] = (declared[parent].nested_type if parent else file.message_type).add(name=own)
        for text in fields.split():
            field_name, kind, number = text.replace("=", ":").split(":")
            field = declared[name].field.add(name=field_name, number=int(number))
            field.label = field.LABEL_REPEATED if kind.startswith("*") else field.LABEL_OPTIONAL
            if (kind := kind.lstrip("*")) in MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".xla.{kind}"
            else:
                field.type = field.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def message(kind: str, /, **fields: Any) -> Message:
    """A new message. A field that is itself a message may be given as a dict."""
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(f"xla.{kind}"))(**fields)


def parsed(kind: str, data: bytes) -> Message:
    """A message of some kind from its bytes. Raises protobuf's DecodeError."""
    result = message(kind)
    result.ParseFromString(data)
    return result
