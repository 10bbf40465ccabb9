"""Running a module with bounded dynamic shapes on an engine that needs static ones."""

from collections.abc import Sequence

import numpy as np

from hlotool.interp.base.engine import Device, Engine, Steps
from hlotool.interp.base.profile import Profiled, ProfileRow, Watched
from hlotool.interp.base.values import Array, Value, flatten, one_array, parts_of, unflatten
from hlotool.ir.graph import Module
from hlotool.ir.shape import Shape


def _at_bounds(array: Array, bounds: tuple[int, ...]) -> Array:
    if array.shape == bounds:
        return array
    padded = np.zeros(bounds, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded


class PaddedEngine:
    """`engine` runs what `pad_to_bounds` made of the module, and `result` is the shape that it found."""

    def __init__(self, module: Module, engine: Engine, result: Shape) -> None:
        self._engine, self._result = engine, result
        self.phases = engine.phases if isinstance(engine, Profiled) else {}
        self.stopwatch = engine.stopwatch if isinstance(engine, Watched) else None
        self._parameters = [leaf for shape in module.entry.signature.parameters for leaf in shape.leaves()]

    @property
    def backend(self) -> str:
        return self._engine.backend

    def profile_rows(self) -> list[ProfileRow]:
        return self._engine.profile_rows() if isinstance(self._engine, Profiled) else []

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        flat: list[Value] = []
        for leaf, array in zip(self._parameters, flatten(tuple(arguments)), strict=True):
            flat.append(_at_bounds(array, leaf.dims) if leaf.dynamic else array)
            flat += [np.array(array.shape[axis], np.int32) for axis in sorted(leaf.dynamic)]
        found = map(one_array, parts_of((yield from self._engine.run(flat, device))))
        results = []
        for leaf in self._result.leaves():
            array = next(found)
            cuts = tuple(slice(int(next(found)) if axis in leaf.dynamic else None) for axis in range(leaf.rank))
            results.append(np.ascontiguousarray(array[cuts]) if leaf.dynamic else array)
        return unflatten(self._result, results)
