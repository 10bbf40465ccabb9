"""An array as a grid of tiles, each with the devices that hold it."""

import math
from itertools import product
from typing import NamedTuple

from hlotool.ir.shape import Shape
from hlotool.passes.spmd.grid import id_ranges
from hlotool.passes.view.words import Json

_MOST_ROWS = 8


class Drawing(NamedTuple):
    """`holders` has the devices of each tile, row-major. `over` names the mesh axes that cut each dimension."""

    title: str
    whole: Shape | None
    part: Shape | None
    counts: tuple[int, ...]
    over: tuple[str, ...]
    holders: tuple[tuple[int, ...], ...]
    remark: str = ""  # says that each device has only a part of a sum

    def to_json(self) -> Json:
        """Across run the array's last dimension, the last of several that are cut, and one with many tiles."""
        cut = [dim for dim, count in enumerate(self.counts) if count > 1]
        is_across = len(cut) > 1 or cut == [len(self.counts) - 1] or len(self.holders) > _MOST_ROWS
        down, across = (cut[:-1], cut[-1:]) if is_across else (cut, [])
        columns = math.prod(self.counts[dim] for dim in across)
        places = list(product(*(range(self.counts[dim]) for dim in cut)))
        tiles = [(", ".join(id_ranges(sorted(each))), number) for number, each in enumerate(self.holders)]
        return {
            "title": self.title,
            "caption": self._caption(cut),
            "is_partial": bool(self.remark),
            "down": self._axis(down),
            "across": self._axis(across),
            "rows": [tiles[start : start + columns] for start in range(0, len(places), columns)],
        }

    def _caption(self, cut: list[int]) -> str:
        if not cut:
            return f"Each of these devices holds all of {self.whole or self.part}{self.remark}."
        parts = [
            f"dimension {dim} in {self.counts[dim]:,}" + (f" over {self.over[dim]}" if self.over[dim] else "")
            for dim in cut
        ]
        each = f" Each device holds {self.part}{self.remark}." if self.part else ""
        return f"{self.whole or 'The array'} is cut along {' and '.join(parts)}.{each}"

    def _axis(self, dims: list[int]) -> str:
        return ", ".join(f"dim {dim}: {self.over[dim]}" if self.over[dim] else f"dim {dim}" for dim in dims)


def scaled(shape: Shape, counts: tuple[int, ...]) -> Shape:
    """The whole of which a shape is one tile."""
    return Shape(shape.element_type, tuple(size * count for size, count in zip(shape.dims, counts, strict=True)))


def tile_of(shape: Shape, counts: tuple[int, ...]) -> Shape:
    return Shape(shape.element_type, tuple(-(-size // count) for size, count in zip(shape.dims, counts, strict=True)))
