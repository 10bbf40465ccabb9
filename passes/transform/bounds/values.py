"""An array at its bounds, and the steps that the rules for all ops are made of."""

import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from hlotool.ir import attrs as a
from hlotool.ir.cursor import Cursor
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.record import Record
from hlotool.ir.shape import Shape
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.tensor import Emitter, Tensor

S32 = ElementType.S32
REFUSAL_TARGET = "hlotool.refuse_size"  # its configuration numbers a `Refusal`


class NotPadded(Exception):
    """An instruction has no rule for the dimensions that are dynamic."""


class Bounded(Record):
    """`sizes` has an s32 scalar for each dynamic dimension. Past those, the array holds any values."""

    array: Tensor
    sizes: Mapping[int, Tensor]

    def size(self, axis: int) -> Tensor:
        return self.sizes.get(axis) or self.array.emitter.full(self.array.dims[axis], S32)

    def filled(self, axes: Iterable[int], value: Tensor | float) -> Tensor:
        """The array, with a value past its size along some dimensions."""
        array = self.array
        for axis in self.sizes.keys() & set(axes):
            array = array.where(array.emitter.iota(array.dims, axis).compare("LT", self.sizes[axis]), value)
        return array


class Refusal(NamedTuple):
    """The error of an instruction whose sizes turn out not to fit. The message may have a {} for a size."""

    inst: Inst
    message: str


def static(shape: Shape) -> Shape:
    if shape.is_tuple:
        return shape.replace(elements=tuple(map(static, shape.elements)))
    return shape.replace(dynamic=frozenset())


def least(sizes: Iterable[Tensor | None]) -> Tensor | None:
    """Dimensions that must agree are all cut down to the shortest. None stands for one at its bound."""
    known = [size for size in dict.fromkeys(sizes) if size]
    return functools.reduce(lambda first, second: first.apply("minimum", second), known) if known else None


def known(sizes: Iterable[Tensor | None]) -> dict[int, Tensor]:
    return {axis: size for axis, size in enumerate(sizes) if size}


class Padder(Emitter):
    """Emits what stands in for one instruction."""

    def __init__(self, cursor: Cursor, fresh: Callable[[str], str], inst: Inst, refusals: list[Refusal]) -> None:
        super().__init__(cursor, fresh)
        self.cursor, self.fresh, self.inst, self._refusals = cursor, fresh, inst, refusals

    def copy(self, operands: Sequence[Inst], attrs: Any = None, shape: Shape | None = None) -> Inst:
        """The instruction itself, on other operands."""
        inst = self.inst
        copy = self.cursor.add(inst.op, operands, attrs or inst.attrs, static(shape or inst.shape), inst.name)
        copy.common = inst.common
        return copy

    def at_bounds(self, arrays: Iterable[Tensor], sizes: Mapping[int, Tensor]) -> Any:
        """The instruction on whole arrays. All its results have these sizes."""
        copy = self.copy([each.inst for each in arrays])
        if copy.shape.is_tuple:
            return tuple(Bounded(each, sizes) for each in self.parts(copy))
        return Bounded(Tensor(self, copy), sizes)

    def inner(self, name: str) -> "Padder":
        """One that emits into a new computation."""
        computation = Computation(self.fresh(name), self.cursor.computation.thread)
        return Padder(Cursor(computation, self.fresh, self.inst), self.fresh, self.inst, self._refusals)

    def parameter(self, shape: Shape) -> Tensor:
        return Tensor(self, self.cursor.parameter(len(self.cursor.computation.parameters), shape))

    def finish(self, root: Inst) -> Computation:
        self.cursor.computation.root = root
        return self.cursor.computation

    def checked(self, size: Tensor, fits: Tensor, message: str) -> Tensor:
        """The size, whose use raises an error unless it fits."""
        good, bad = self.inner("fits"), self.inner("refuse")
        attrs = a.CustomCall(custom_call_target=REFUSAL_TARGET)
        refusal = bad.cursor.add("custom-call", [bad.parameter(Shape(S32)).inst], attrs, Shape(S32))
        refusal.common = refusal.common.replace(backend_config=str(len(self._refusals)))
        self._refusals.append(Refusal(self.inst, message))
        branches = good.finish(good.parameter(Shape(S32)).inst), bad.finish(refusal)
        attributes = {"true_computation": branches[0], "false_computation": branches[1]}
        return Tensor(self, self.cursor.emit("conditional", [fits.inst, size.inst, size.inst], attributes))

    def within(self, size: Tensor, bound: int) -> Tensor:
        fits = size.compare("GE", 0) & size.compare("LE", bound)
        return self.checked(size.to(S32), fits, f"%{self.inst.name} sets a size of {{}}, outside 0 to {bound}")

    def misfit(self, reason: str) -> str:
        return f"at the sizes that %{self.inst.name} has at run time, {reason}"

    def rearranged(self, x: Bounded, bounds: tuple[int, ...], sizes: Mapping[int, Tensor]) -> Bounded:
        """The same elements in the same order, in other dimensions. If there are too few, zeros follow."""
        result = Bounded(self.full(0, x.array.type, bounds), sizes)
        if not math.prod(x.array.dims) or not math.prod(bounds):
            return result
        rest = self.full(0, S32, bounds)
        for axis in range(len(bounds)):
            rest = rest * result.size(axis) + self.iota(bounds, axis)
        place, is_inside = self.full(0, S32, bounds), self.full(True, ElementType.PRED)
        for axis in reversed(range(x.array.rank)):
            size, stride = x.size(axis), math.prod(x.array.dims[axis + 1 :])
            place, rest = place + rest.apply("remainder", size) * stride, rest / size
            is_inside &= size.compare("GT", 0)
        attrs = a.Gather(
            offset_dims=(),
            collapsed_slice_dims=(0,),
            start_index_map=(0,),
            index_vector_dim=len(bounds),
            slice_sizes=(1,),
        )
        taken = self.op("gather", x.array.reshape(-1), place, attrs=attrs)
        return Bounded(taken.where(is_inside & rest.compare("EQ", 0), 0), sizes)
