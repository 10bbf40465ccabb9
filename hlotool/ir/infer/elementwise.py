"""Elementwise ops."""

from functools import reduce

from hlotool.ir import attrs as a
from hlotool.ir.infer.base import ShapeError, Shapes, declared_array, expect_arrays, shape_rule
from hlotool.ir.shape import Shape, array_shape, same_dims, same_type
from hlotool.ir.types import ElementType, wider

_KINDS = {
    "pred": "pred",
    "signed": "signed integers",
    "unsigned": "unsigned integers",
    "float": "floats",
    "complex": "complex numbers",
}


def _expect_kinds(shape: Shape, *kinds: str) -> Shape:
    if shape.element_type.kind not in kinds:
        *others, last = (_KINDS[kind] for kind in kinds)
        raise ShapeError(f"this op takes {', '.join(others)}{' or ' if others else ''}{last}, not {shape}")
    return shape


def _expect_same_dims(first: Shape, second: Shape) -> None:
    if same_dims(first, second):
        return
    stretches = first.rank == second.rank and all(
        x == y or 1 in (x, y) for x, y in zip(first.dims, second.dims, strict=True)
    )
    if stretches or not first.dims or not second.dims:
        raise ShapeError(
            f"operands {first} and {second} differ in size, and HLO has had no implicit broadcast since 2018; "
            "an upgrade makes it explicit",
            rule="implicit-broadcast",
        )
    raise ShapeError(f"operands {first} and {second} differ in size")


def _common_type(shapes: Shapes) -> ElementType:
    for other in shapes[1:]:
        if not same_type(shapes[0].element_type, other.element_type, mixed=True):
            raise ShapeError(f"operands {shapes[0]} and {other} differ in element type")
    return reduce(wider, (shape.element_type for shape in shapes))


def same_shape(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """The result of copy, domain, opt-barrier and all-reduce-done has the operand's shape."""
    return operands[0]


@shape_rule("elementwise-operands")
def common_shape(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """The operands of an elementwise op are arrays of one size and one element type, float precision aside."""
    expect_arrays(operands)
    element_type = _common_type(operands)
    for other in operands[1:]:
        _expect_same_dims(operands[0], other)
    return operands[0].with_type(element_type)


@shape_rule("arithmetic-operands")
def arithmetic(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Negate, subtract, divide, remainder, power and the shifts take numbers of one shape, and not pred."""
    return _expect_kinds(common_shape(operands, attrs, declared), "signed", "unsigned", "float", "complex")


@shape_rule("atan2-operands")
def atan2(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Atan2 takes floats or complex numbers of one shape."""
    return _expect_kinds(common_shape(operands, attrs, declared), "float", "complex")


@shape_rule("bitwise-operands")
def bitwise(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """And, or, xor and not take pred or integers of one shape."""
    return _expect_kinds(common_shape(operands, attrs, declared), "pred", "signed", "unsigned")


@shape_rule("integer-operands")
def bit_count(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Popcnt, count-leading-zeros and mulhi take integers of one shape."""
    return _expect_kinds(common_shape(operands, attrs, declared), "signed", "unsigned")


@shape_rule("float-operand")
def real_function(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Rounding, cbrt, erf and fma take floats of one shape."""
    return _expect_kinds(common_shape(operands, attrs, declared), "float")


@shape_rule("inexact-operand")
def complex_function(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Exponentials, logarithms, roots and trigonometric functions take floats or complex numbers."""
    return _expect_kinds(operands[0], "float", "complex")


@shape_rule("complex-part")
def complex_part(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Real and imag take floats or complex numbers, and give floats."""
    return _expect_kinds(operands[0], "float", "complex").with_type(operands[0].element_type.component)


@shape_rule("sign-operand")
def sign(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Sign takes signed integers, floats or complex numbers."""
    return _expect_kinds(operands[0], "signed", "float", "complex")


@shape_rule("abs-operand")
def magnitude(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Abs takes signed integers, floats or complex numbers; of a complex number it gives a float."""
    return sign(operands, attrs, declared).with_type(operands[0].element_type.component)


@shape_rule("is-finite-operand")
def is_finite(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Is-finite takes floats and gives pred."""
    return _expect_kinds(operands[0], "float").with_type(ElementType.PRED)


@shape_rule("complex-operands")
def make_complex(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Complex takes two f32 or two f64 arrays of one size."""
    shape = common_shape(operands, attrs, declared)
    if shape.element_type not in (ElementType.F32, ElementType.F64):
        raise ShapeError(f"complex takes f32 or f64, not {shape}")
    return shape.with_type(ElementType.C64 if shape.element_type is ElementType.F32 else ElementType.C128)


@shape_rule("compare-operands")
def comparison(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """The comparison opcodes of before 2019, such as less-than, take arrays of one shape and give pred."""
    return common_shape(operands, attrs, declared).with_type(ElementType.PRED)


@shape_rule("compare-operands")
def compare(operands: Shapes, attrs: a.Compare, declared: Shape | None) -> Shape:
    """Compare takes arrays of one shape, and its `type`, if given, suits their element type."""
    result = comparison(operands, attrs, declared)
    fitting = {"float": ("FLOAT", "TOTALORDER"), "complex": ("FLOAT", "TOTALORDER"), "signed": ("SIGNED",)}.get(
        operands[0].element_type.kind, ("UNSIGNED",)
    )
    if attrs.type is not None and attrs.type not in fitting:
        raise ShapeError(f"{operands[0]} is compared as {' or '.join(fitting)}, not as {attrs.type}", "type")
    return result


@shape_rule("select-operands")
def select(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Select chooses between two arrays of one shape, by a pred of that size or a scalar one."""
    expect_arrays(operands)
    chooser, on_true, on_false = operands
    if not same_dims(on_true, on_false):
        raise ShapeError(f"the choices {on_true} and {on_false} differ in size")
    if not chooser.element_type.is_pred:
        raise ShapeError(f"the first operand must be pred, not {chooser}")
    if chooser.dims and not same_dims(chooser, on_true):
        raise ShapeError(f"the predicate {chooser} must be a scalar or have the size of {on_true}")
    return on_true.with_type(_common_type(operands[1:]))


@shape_rule("clamp-operands")
def clamp(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """The bounds of clamp have the operand's element type, and are scalars or have its size."""
    expect_arrays(operands)
    _common_type(operands)
    low, operand, high = operands
    for bound in (low, high):
        if bound.dims and not same_dims(bound, operand):
            raise ShapeError(f"the bound {bound} must be a scalar or have the size of {operand}")
    return operand


@shape_rule("convert-operand")
def convert(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Convert turns an array into one of the same size."""
    expect_arrays(operands)
    return operands[0].with_type(declared_array(declared).element_type)


@shape_rule("bitcast-convert-width")
def bitcast_convert(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Bitcast-convert keeps the number of bits: a narrower type adds a last dimension, a wider one consumes it."""
    expect_arrays(operands)
    (operand,) = operands
    old, new = operand.element_type, declared_array(declared).element_type
    if old.is_complex != new.is_complex:
        raise ShapeError(f"cannot reinterpret {old} as {new}: only one of them is complex")
    old_bits, new_bits = old.bits, new.bits
    if old_bits == new_bits:
        return operand.with_type(new)
    ratio, rest = divmod(max(old_bits, new_bits), min(old_bits, new_bits))
    if rest:
        raise ShapeError(f"the width of {old} and the width of {new} do not divide")
    if old_bits > new_bits:
        return array_shape(new, (*operand.dims, ratio))
    if operand.dims[-1:] != (ratio,):
        raise ShapeError(f"one {new} takes {ratio} {old} values, so the last dimension of {operand} must be {ratio}")
    return array_shape(new, operand.dims[:-1])


@shape_rule("stochastic-convert-operands")
def stochastic_convert(operands: Shapes, attrs: object, declared: Shape | None) -> Shape:
    """Stochastic-convert takes floats, and unsigned random numbers of the same size and width."""
    expect_arrays(operands)
    operand, random = operands
    _expect_kinds(operand, "float")
    if not random.element_type.is_unsigned or random.element_type.bits != operand.element_type.bits:
        raise ShapeError(f"the random numbers for {operand} must be u{operand.element_type.bits}, not {random}")
    _expect_same_dims(operand, random)
    return operand.with_type(declared_array(declared).element_type)


@shape_rule("reduce-precision-bits")
def reduce_precision(operands: Shapes, attrs: a.ReducePrecision, declared: Shape | None) -> Shape:
    """Reduce-precision takes floats, and keeps at least one exponent bit."""
    if attrs.exponent_bits < 1:
        raise ShapeError(f"exponent_bits must be at least 1, not {attrs.exponent_bits}", "exponent_bits")
    if attrs.mantissa_bits < 0:
        raise ShapeError(f"mantissa_bits must not be negative, but is {attrs.mantissa_bits}", "mantissa_bits")
    return _expect_kinds(operands[0], "float")
