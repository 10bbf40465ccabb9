"""Narrow floats with one scale for each block of their last dimension, as in MXFP8 and NVFP4."""

import math

from hlotool.ir import attrs as a
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.call import Call, Expansion
from hlotool.passes.transform.library.tensor import Tensor, accumulator_for

_TILE_ROWS, _TILE_COLUMNS = 128, 4  # of the scales that cuDNN reads


def _dequantised(call: Call, x: Tensor, scales: Tensor, wide: ElementType, block: int = 0) -> Tensor:
    """The scales may be padded. In the last dimension, that needs the size of a block to be given."""
    call.require(x.rank and scales.rank == x.rank and scales.dims[-1], "scales with the rank of their values")
    last = x.rank - 1
    call.require(block > 0 or x.dims[last] % scales.dims[last] == 0, "scales that divide their values into blocks")
    scales = scales.to(wide).repeat(block if block > 0 else x.dims[last] // scales.dims[last], last)
    for axis, size in enumerate(x.dims):
        scales = scales if scales.dims[axis] == size else scales.slice(axis, 0, size)
    return x.to(wide) * scales


def _dequantise(call: Call) -> list[Tensor]:
    """The values times the scales of their blocks."""
    x, scales = call.arrays(2)
    return [_dequantised(call, x, scales, call.result().element_type)]


def _quantise(call: Call) -> list[Tensor]:
    """Narrow values, and a scale for each block of the last dimension.

    A block's scale brings its largest value to about the largest power of two that the narrow type has.
    """
    (x,), narrow, scale_shape = call.arrays(1), call.result().element_type, call.result(1)
    call.require(
        narrow.is_float and x.type.is_float and scale_shape.rank == x.rank > 0, "floats, and scales of their rank"
    )
    blocks = x.reshape(*scale_shape.dims, -1)
    power = 2.0 ** math.floor(math.log2(narrow.format.largest))
    scales = (blocks.apply("abs").max(x.rank) / power).to(scale_shape.element_type)
    return [(blocks / scales.to(x.type)).reshape(*x.dims), scales.reshape(*scale_shape.dims)]


def _product(call: Call, lhs: Tensor, rhs: Tensor, global_scale: list[Tensor]) -> list[Tensor]:
    """Both sides have the contracted dimension last."""
    call.require(lhs.rank == rhs.rank and lhs.rank in (2, 3), "two matrices, or two batches of them")
    batch, last = tuple(range(lhs.rank - 2)), (lhs.rank - 1,)
    attrs = a.Dot(lhs_batch_dims=batch, lhs_contracting_dims=last, rhs_batch_dims=batch, rhs_contracting_dims=last)
    product = lhs.dot(rhs, attrs)
    return [product * global_scale[0].to(product.type) if global_scale else product]


def _block_scaled_dot(call: Call) -> list[Tensor]:
    """A product with scales for blocks of the last dimension.

    Takes lhs, rhs, the scales of lhs, [those of rhs] and [a scale of the result].
    """
    lhs, rhs, lhs_scales, *rest = call.arrays(3, 5)
    wide = accumulator_for(call.result().element_type)
    block = call.config.section_or_self("block_scaled_dot_backend_config").integer("block_size", 0)
    rhs = _dequantised(call, rhs, rest[0], wide, block) if rest else rhs.to(wide)
    return _product(call, _dequantised(call, lhs, lhs_scales, wide, block), rhs, rest[1:])


def _untiled(call: Call, scales: Tensor) -> Tensor:
    """cuDNN's scales lie in tiles of 128 by 4, and within a tile the rows that are 32 apart are neighbours."""
    call.require(scales.rank >= 2, "a matrix of scales")
    row_tiles, column_tiles = scales.dims[-2] // _TILE_ROWS, scales.dims[-1] // _TILE_COLUMNS
    tiles = scales.reshape(-1, row_tiles, column_tiles, 32, _TILE_ROWS // 32, _TILE_COLUMNS)
    return tiles.transpose(0, 1, 4, 3, 2, 5).reshape(*scales.dims)


def _cudnn_dot(call: Call) -> list[Tensor]:
    """A product with scales for blocks of the last dimension, padded or in cuDNN's tiles."""
    operands, wide = call.arrays(4, 5), accumulator_for(call.result().element_type)
    lhs, rhs = (
        _dequantised(call, x, _untiled(call, scales), wide, 32 if scales.type is ElementType.F8E8M0FNU else 16)
        for x, scales in zip(operands[:2], operands[2:4], strict=True)
    )
    return _product(call, lhs, rhs, operands[4:])


EXPANSIONS: dict[str, Expansion] = {
    "__cudnn$blockScaledDot": _cudnn_dot,
    "__op$block_scaled_dot": _block_scaled_dot,
    "__op$dequantize": _dequantise,
    "__op$quantize": _quantise,
}
