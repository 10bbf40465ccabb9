"""The structured values that attributes hold."""

import math
from typing import Literal, NamedTuple

from hlotool.ir.groups import IotaList, Mesh, MeshAxis
from hlotool.ir.record import Record
from hlotool.ir.shape import Shape

ShapeIndex = tuple[int, ...]


class WindowDim(Record):
    size: int
    stride: int = 1
    pad_low: int = 0
    pad_high: int = 0
    base_dilation: int = 1  # lhs_dilate
    window_dilation: int = 1  # rhs_dilate
    reversed: bool = False


class ConvDims(Record):
    """`dim_labels`, as positions in the input, the kernel and the output."""

    input_batch: int
    input_feature: int
    input_spatial: tuple[int, ...]
    kernel_input_feature: int
    kernel_output_feature: int
    kernel_spatial: tuple[int, ...]
    output_batch: int
    output_feature: int
    output_spatial: tuple[int, ...]


class SliceDim(Record):
    start: int
    limit: int
    stride: int = 1


class PadDim(Record):
    low: int
    high: int
    interior: int = 0


class Aliasing(Record):
    """A part of the result that shares memory with a part of an operand or, in a header, of a parameter."""

    output_index: ShapeIndex
    operand: int
    operand_index: ShapeIndex
    must_alias: bool = False


class ProgramShape(Record):
    parameters: tuple[Shape, ...]
    result: Shape


class ResultAccuracy(Record):
    """A mode, or else a tolerance."""

    mode: str | None = None
    atol: float = 0.0
    rtol: float = 0.0
    ulps: int = 0


class TensorSparsity(Record):
    kept: int
    block: int
    dimension: int
    stride: int
    index: int = 0  # the operand that says which elements were kept; 0 where that is not stated


class SparsityConfig(Record):
    lhs: TensorSparsity | None = None
    rhs: TensorSparsity | None = None


class BlockScaling(Record):
    """Which operands hold a side's scales and zero points, and the blocks that share one."""

    scale_idx: int = 0
    zero_idx: int | None = None
    strides: tuple[int, ...] = ()
    steps: tuple[int, ...] = ()
    block_sizes: tuple[int, ...] = ()
    scale_subdimensions: tuple[tuple[int, ...], ...] = ()  # for each dimension of the operand, those of the scales


class BlockScalingConfig(Record):
    lhs: BlockScaling | None = None
    rhs: BlockScaling | None = None


class Statistics(Record):
    visualizing_index: int = 0
    values: tuple[tuple[str, float], ...] = ()


class Metadata(Record):
    op_type: str = ""
    op_name: str = ""
    source_file: str = ""
    source_line: int = 0
    source_end_line: int = 0
    source_column: int = 0
    source_end_column: int = 0
    profile_type: tuple[int, ...] = ()
    deduplicated_name: str = ""
    scheduling_name: str = ""
    stack_frame_id: int = 0
    metadata_payload: str = ""
    preserve_layout: bool = False  # retired
    unknown: tuple[tuple[str, str], ...] = ()  # key and raw text


class OriginArray(Record):
    instruction: str
    index: ShapeIndex = ()


class Origin(Record):
    """Where a value came from before optimisation: a leaf (perhaps without an array), or a tuple of origins."""

    array: OriginArray | None = None
    elements: tuple["Origin", ...] | None = None
    synthetic_call: bool = False
    call_hierarchy: str = ""  # of a call: the calls that it stood in before optimisation


class Recovery(Record):
    """An entry of `origin_recovery_table`; `module` is the text of the module that recomputes the value."""

    original: OriginArray
    placeholder: OriginArray
    module: str | None = None


class DimSharding(Record):
    axes: tuple[MeshAxis, ...] = ()
    is_open: bool = False


ShardingKind = Literal["replicated", "maximal", "tiled", "manual", "unknown", "unreduced", "tuple", "named"]


class Sharding(Record):
    kind: ShardingKind
    device: int = 0  # maximal
    tile_dims: tuple[int, ...] = ()
    devices: tuple[int, ...] | IotaList = ()
    last_tile_dim_replicate: bool = False
    last_tile_dims: tuple[str, ...] = ()
    reduction: str = ""  # of an unreduced sharding, where it is not a sum
    shard_group: tuple[str, int] | None = None  # ("shard_as" or "shard_like", id)
    metadata: tuple[Metadata, ...] = ()
    elements: tuple["Sharding", ...] = ()  # tuple: one for each leaf
    mesh: Mesh | None = None  # named
    dim_axes: tuple[DimSharding, ...] | None = None
    axis_sets: tuple[tuple[str, tuple[MeshAxis, ...] | None], ...] = ()  # replicated, unreduced, manual; None is all

    def miscount(self) -> str | None:
        """What is wrong, if a tiled sharding does not have one device for each tile."""
        count, tiles = self.devices.count if isinstance(self.devices, IotaList) else len(self.devices), self.tile_dims
        if self.kind == "tiled" and count != math.prod(tiles):
            return f"this sharding has {math.prod(tiles)} tiles but {count} devices"
        return None


class Domain(Record):
    kind: str
    entry: Sharding
    exit: Sharding


class FileLocation(Record):
    file_name_id: int = 0
    function_name_id: int = 0
    line: int = 0
    end_line: int = 0
    column: int = 0
    end_column: int = 0


class StackFrame(Record):
    """As the text has it, where `parent_frame_id` is one more than the parent's id."""

    file_location_id: int = 0
    parent_frame_id: int = 0


class PythonFrame(NamedTuple):
    file: str
    line: int
    function: str = ""


class StackFrames(Record):
    """The four tables below the header. Ids count from 1."""

    file_names: tuple[str, ...] = ()
    function_names: tuple[str, ...] = ()
    locations: tuple[FileLocation, ...] = ()
    frames: tuple[StackFrame, ...] = ()

    def place(self, frame_id: int) -> tuple[str, int] | None:
        """The file and line of a frame, if the tables hold it."""
        frame = self._frame(frame_id)
        return (frame.file, frame.line) if frame else None

    def stack(self, frame_id: int) -> tuple[PythonFrame, ...]:
        """A frame and those that called it, innermost first."""
        found = []
        while frame := self._frame(frame_id):
            found.append(frame)
            # A parent comes before its children, which also keeps a damaged table from making a cycle.
            frame_id = min(self.frames[frame_id - 1].parent_frame_id, frame_id) - 1
        return tuple(found)

    def _frame(self, frame_id: int) -> PythonFrame | None:
        if not 0 < frame_id <= len(self.frames):
            return None
        location_id = self.frames[frame_id - 1].file_location_id
        location = self.locations[location_id - 1] if 0 < location_id <= len(self.locations) else None
        if location is None or not 0 < location.file_name_id <= len(self.file_names):
            return None
        is_named = 0 < location.function_name_id <= len(self.function_names)
        function = self.function_names[location.function_name_id - 1] if is_named else ""
        return PythonFrame(self.file_names[location.file_name_id - 1], location.line, function)
