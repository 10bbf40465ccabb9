"""Shapes and layouts as protos."""

from functools import lru_cache

from hlotool.formats.proto.schema import Message, enum_words, message_class
from hlotool.formats.proto.wire import checked, enum_word, item_at, malformed, new
from hlotool.ir import limits
from hlotool.ir.errors import LimitError
from hlotool.ir.fields import Field, Syntax
from hlotool.ir.shape import COMBINED, UNBOUNDED, Layout, Shape
from hlotool.ir.types import ElementType
from hlotool.ir.values import ProgramShape

_NO_SIZE = -(1 << 63)  # XLA's mark for both `?` in a shape and `*` in a tile
_LEVEL_TYPES = "DCSH"  # the letters of text, by number
_SHAPE = Field("shape", None, Syntax.SHAPE)


def _read_type(number: int) -> ElementType:
    if not number:
        raise malformed("a shape has no element type")
    return ElementType[enum_word("PrimitiveType", number).removesuffix("_TYPE")]


def _write_type(element_type: ElementType | None) -> int:
    if element_type is None:
        return 0
    return enum_words("PrimitiveType").index("OPAQUE_TYPE" if element_type is ElementType.OPAQUE else element_type.name)


def read_shape(message: Message) -> Shape:
    return _read_serialized(message.SerializeToString())


@lru_cache(maxsize=4096)
def _read_serialized(data: bytes) -> Shape:
    """A large module has few distinct shapes, and the verifier is quicker when equal ones are one object."""
    return checked(_SHAPE, _read_nested(message_class("ShapeProto").FromString(data), 0))


def _read_nested(message: Message, depth: int) -> Shape:
    element_type = _read_type(message.element_type)
    if element_type in (ElementType.TUPLE, ElementType.BUFFER):
        if depth >= limits.NESTING:
            raise LimitError(f"tuples are nested past the limit of {limits.NESTING}")
        if element_type is ElementType.BUFFER and len(message.tuple_shapes) != 1:
            raise malformed("a buffer holds one array")
        return Shape(element_type, elements=tuple(_read_nested(each, depth + 1) for each in message.tuple_shapes))
    if any(_NO_SIZE < size < 0 for size in message.dimensions):
        raise malformed("a size must not be negative")
    dims = tuple(UNBOUNDED if size == _NO_SIZE else size for size in message.dimensions)
    marks = message.is_dynamic_dimension
    dynamic = frozenset(axis for axis, size in enumerate(dims) if size == UNBOUNDED or any(marks[axis : axis + 1]))
    layout = _read_layout(message.layout, depth) if message.HasField("layout") else None
    return Shape(element_type, dims, None if layout == Layout(()) else layout, dynamic)


def _read_layout(message: Message, depth: int) -> Layout:
    if depth >= limits.NESTING and message.HasField("physical_shape"):
        raise LimitError(f"physical shapes are nested past the limit of {limits.NESTING}")
    return Layout(
        tuple(message.minor_to_major),
        tiles=tuple(
            tuple(COMBINED if size == _NO_SIZE else size for size in tile.dimensions) for tile in message.tiles
        ),
        tail_padding=message.tail_padding_alignment_in_elements or 1,
        index_type=_read_type(message.index_primitive_type) if message.index_primitive_type else None,
        pointer_type=_read_type(message.pointer_primitive_type) if message.pointer_primitive_type else None,
        element_bits=message.element_size_in_bits,
        memory_space=message.memory_space,
        splits=tuple((split.dimension, tuple(split.split_indices)) for split in message.split_configs),
        metadata_bytes=message.dynamic_shape_metadata_prefix_bytes,
        level_types=_read_levels(message),
        physical_shape=_read_nested(message.physical_shape, depth + 1) if message.HasField("physical_shape") else None,
    )


def _read_levels(message: Message) -> tuple[str, ...]:
    """As text has them. XLA once spelled out that each dimension is dense, which says nothing."""
    levels = []
    for at, number in enumerate(message.dim_level_types):
        repeats, is_unordered = (False in flags[at : at + 1] for flags in (message.dim_unique, message.dim_ordered))
        levels.append(item_at(_LEVEL_TYPES, number, "level type") + "+" * repeats + "~" * is_unordered)
    return tuple(levels) if set(levels) - {"D"} else ()


@lru_cache(maxsize=4096)
def write_shape(shape: Shape) -> Message:
    """The result is shared: copy it into its place, and do not change it."""
    message = new("ShapeProto", element_type=_write_type(shape.element_type))
    message.tuple_shapes.extend(map(write_shape, shape.elements))
    if shape.is_array:
        message.dimensions.extend(_NO_SIZE if size == UNBOUNDED else size for size in shape.dims)
        message.is_dynamic_dimension.extend(axis in shape.dynamic for axis in range(shape.rank))
        message.layout.CopyFrom(_write_layout(shape.layout or Layout(shape.minor_to_major)))
    return message


def _write_layout(layout: Layout) -> Message:
    return new(
        "Layout",
        minor_to_major=layout.minor_to_major,
        tiles=[{"dimensions": [_NO_SIZE if size == COMBINED else size for size in tile]} for tile in layout.tiles],
        tail_padding_alignment_in_elements=layout.tail_padding,
        index_primitive_type=_write_type(layout.index_type),
        pointer_primitive_type=_write_type(layout.pointer_type),
        element_size_in_bits=layout.element_bits,
        memory_space=layout.memory_space,
        split_configs=[{"dimension": axis, "split_indices": indices} for axis, indices in layout.splits],
        dynamic_shape_metadata_prefix_bytes=layout.metadata_bytes,
        dim_level_types=[_LEVEL_TYPES.index(level[0]) for level in layout.level_types],
        dim_unique=["+" not in level for level in layout.level_types],
        dim_ordered=["~" not in level for level in layout.level_types],
        physical_shape=layout.physical_shape and write_shape(layout.physical_shape),
    )


def read_program_shape(message: Message) -> ProgramShape:
    return ProgramShape(tuple(map(read_shape, message.parameters)), read_shape(message.result))


def write_program_shape(shape: ProgramShape, names: list[bytes]) -> Message:
    parameters = list(map(write_shape, shape.parameters))
    return new("ProgramShape", parameters=parameters, result=write_shape(shape.result), parameter_names=names)
