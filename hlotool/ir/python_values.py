"""From the plain Python values that a user of the builder writes to the IR's frozen ones."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

from hlotool.ir import values as v
from hlotool.ir.errors import HloError
from hlotool.ir.fields import Field, Syntax
from hlotool.ir.graph import Computation
from hlotool.ir.groups import ListGroups, ReplicaGroups
from hlotool.ir.literal import Literal, Scalar
from hlotool.ir.shape import Shape
from hlotool.ir.types import TYPES_BY_TEXT, ElementType

_NAME = re.compile(r"[A-Za-z_][\w.\-]*", re.ASCII)
_BY_DTYPE = {each.numpy_name: each for each in ElementType if each.is_array}
_BY_PYTHON_TYPE = {complex: ElementType.C64, float: ElementType.F32, int: ElementType.S32, bool: ElementType.PRED}


def checked_name(name: str) -> str:
    if not _NAME.fullmatch(name) or name in TYPES_BY_TEXT:
        raise HloError(f"{name!r} cannot be a name in HLO", rule="syntax")
    return name


def _exactly(kind: Any) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, kind):
            raise TypeError
        return value

    return check


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda values: tuple(map(convert, values))


def _rows(kind: type) -> Callable[[Any], tuple[Any, ...]]:
    """Records, or for each a sequence of its numbers."""
    return _each(lambda row: row if isinstance(row, kind) else kind(*map(operator.index, row)))


_INT_LISTS = _each(_each(operator.index))
_CONVERTERS: dict[Syntax, Callable[[Any], Any]] = {
    Syntax.INT: operator.index,
    Syntax.FLOAT: float,
    Syntax.BOOL: _exactly(bool),
    Syntax.STRING: _exactly(str),
    Syntax.CONFIG: _exactly(str),
    Syntax.CHOICE: _exactly(str),
    Syntax.CHOICE_LIST: _each(_exactly(str)),
    Syntax.INT_LIST: _each(operator.index),
    Syntax.INT_LISTS: _INT_LISTS,
    Syntax.BOOL_LIST: _each(_exactly(bool)),
    Syntax.COMPUTATION: _exactly(Computation),
    Syntax.COMPUTATION_LIST: _each(_exactly(Computation)),
    Syntax.SHAPE: _exactly(Shape),
    Syntax.SHAPE_LIST: _each(_exactly(Shape)),
    Syntax.LITERAL: _exactly(Literal),
    Syntax.REPLICA_GROUPS: lambda rows: rows if isinstance(rows, ReplicaGroups) else ListGroups(_INT_LISTS(rows)),
    Syntax.WINDOW: _rows(v.WindowDim),
    Syntax.SLICE: _rows(v.SliceDim),
    Syntax.PADDING: _rows(v.PadDim),
    Syntax.ALIASING: _each(_exactly(v.Aliasing)),
    Syntax.DIM_LABELS: _exactly(v.ConvDims),
    Syntax.RESULT_ACCURACY: _exactly(v.ResultAccuracy),
    Syntax.SPARSITY_CONFIG: _exactly(v.SparsityConfig),
    Syntax.DOMAIN: _exactly(v.Domain),
    Syntax.SHARDING: _exactly(v.Sharding),
    Syntax.STATISTICS: _exactly(v.Statistics),
    Syntax.ORIGIN: _exactly(v.Origin),
    Syntax.METADATA: lambda given: v.Metadata(**given) if isinstance(given, Mapping) else _exactly(v.Metadata)(given),
    Syntax.STRING_MAP: lambda pairs: tuple(
        (checked_name(key), _exactly(str)(text)) for key, text in dict(pairs).items()
    ),
}


def attribute_value(field: Field, given: Any) -> Any:
    try:
        value = _CONVERTERS[field.syntax](given)
    except (TypeError, ValueError):
        kind = field.syntax.name.lower().replace("_", " ")
        raise HloError(f"{field.name} takes a value of the kind `{kind}`, not {given!r}", rule="syntax") from None
    if field.choices and not {*(value if isinstance(value, tuple) else [value])} <= {*field.choices}:
        raise HloError(f"{field.name} takes {', '.join(field.choices)}, not {given!r}", rule="syntax")
    return value


def literal_of(value: Any, shape: Shape | None) -> Literal:
    """A literal from a number, nested lists, or anything with NumPy's `shape`, `dtype` and `tolist`."""
    element_type = _BY_DTYPE.get(str(getattr(value, "dtype", "")))
    flat: list[Any] = [value.tolist() if hasattr(value, "tolist") else value]
    sizes: list[int] = []
    while flat and isinstance(flat[0], list | tuple):
        sizes.append(len(flat[0]))
        if not all(isinstance(row, list | tuple) and len(row) == sizes[-1] for row in flat):
            raise HloError("the rows of a constant must have equal lengths", rule="literal")
        flat = [item for row in flat for item in row]
    flat = [item.item() if hasattr(item, "item") else item for item in flat]
    dims, kinds = tuple(getattr(value, "shape", sizes)), set(map(type, flat))
    if not kinds <= _BY_PYTHON_TYPE.keys():
        raise HloError("a constant holds only numbers", rule="literal")
    if shape is None:
        widest = next((each for kind, each in _BY_PYTHON_TYPE.items() if kind in kinds), ElementType.F32)
        shape = Shape(element_type or widest, dims)
    if not shape.is_array or not shape.is_static or dims not in ((), shape.dims):
        raise HloError(f"values of dimensions {list(dims)} cannot be a constant of {shape}", rule="literal")
    scalars = tuple(_scalar(item, shape.element_type) for item in flat)
    return Literal(shape, scalars if dims else scalars * shape.size)


def _scalar(value: Any, element_type: ElementType) -> Scalar:
    if element_type.is_complex:
        return complex(value)
    if not isinstance(value, complex):
        if element_type.is_float:
            if not math.isfinite(value) or abs(element_type.round(value)) <= element_type.format.largest:
                return float(value)
        elif element_type.limits[0] <= value <= element_type.limits[1] and value == int(value):
            return bool(value) if element_type.is_pred else int(value)
    raise HloError(f"{value!r} is not a value of {element_type}", rule="literal")


def python_value(literal: Literal) -> Any:
    """The inverse of `literal_of`: a number, nested lists or a tuple. None if the values are left out."""
    if literal.is_elided or literal.values is None:
        return None
    if literal.shape.is_tuple:
        return tuple(map(python_value, literal.elements))
    element_type = literal.shape.element_type
    rows: list[Any] = [_rounded(each, element_type) for each in literal.values]
    for axis in reversed(range(literal.shape.rank)):
        size, count = literal.shape.dims[axis], math.prod(literal.shape.dims[:axis])
        rows = [rows[at * size : (at + 1) * size] for at in range(count)]
    return rows[0] if rows else None


def _rounded(value: Scalar, element_type: ElementType) -> Scalar:
    """A literal holds a float as it was written."""
    if element_type.is_complex:
        return complex(element_type.round(value.real), element_type.round(value.imag))
    return element_type.round(value.real) if element_type.is_float else value
