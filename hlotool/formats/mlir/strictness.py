"""The rules that StableHLO has and HLO lacks. Reading only notes the breaches, for the verifier to report."""

from collections.abc import Iterator

from hlotool.formats.mlir.syntax import Operation
from hlotool.formats.mlir.table import words
from hlotool.formats.mlir.types import element_name, write_type
from hlotool.ir.errors import Diagnostic
from hlotool.ir.shape import Shape, compatible
from hlotool.ir.types import ElementType

_KIND_NAMES = {
    "pred": "booleans",
    "signed": "signed integers",
    "unsigned": "unsigned integers",
    "float": "floats",
    "complex": "complex numbers",
}
# The kinds of elements that an op's first tensor may have.
_KINDS = {
    name: words(kinds)
    for kinds, names in {
        "pred signed unsigned": "and not or xor",
        "signed unsigned": "count_leading_zeros popcnt shift_left shift_right_arithmetic shift_right_logical",
        "signed float complex": "abs sign",
        "signed unsigned float complex": "divide iota negate power remainder subtract",
        "float": "batch_norm_grad batch_norm_inference batch_norm_training ceil floor fma is_finite "
        "reduce_precision "
        "round_nearest_afz round_nearest_even",
        "float complex": "atan2 cbrt cholesky cosine exponential exponential_minus_one imag log log_plus_one logistic "
        "exp2 log2 real rsqrt sine sqrt tan tanh triangular_solve",
    }.items()
    for name in words(names)
}
# The operands that have the element type of the results. HLO lets the precision of floats differ among them.
_LIKE_RESULT = {
    **dict.fromkeys(
        words(
            "add atan2 batch_norm_grad batch_norm_inference batch_norm_training cbrt ceil cholesky clamp concatenate "
            "cosine divide exponential exponential_minus_one floor log log_plus_one logistic maximum minimum multiply "
            "negate pad power reduce_precision remainder reshape reverse round_nearest_afz round_nearest_even rsqrt "
            "exp2 fma log2 "
            "sign sine slice sqrt subtract tan tanh transpose triangular_solve broadcast broadcast_in_dim"
        ),
        slice(None),
    ),
    **dict.fromkeys(words("collective_broadcast collective_permute dynamic_slice gather set_dimension_size"), slice(1)),
    "dynamic_update_slice": slice(2),
    "select": slice(1, None),
}
# Their results have the precision of their operands, though of another kind.
_SAME_PRECISION = frozenset(words("abs complex fft imag real"))
_ON_ANY_VALUE = frozenset(words("after_all composite custom_call get_tuple_element return tuple"))
_ON_TENSORS_AND_TOKENS = frozenset(words("case if optimization_barrier while"))
_ONLY_IN_MHLO = frozenset(
    words(
        "acos acosh add_dependency asin asinh atanh bitcast copy cosh domain erf fusion ragged_dot scan sinh "
        "stochastic_convert topk"
    )
)


def faults(operation: Operation) -> list[Diagnostic]:
    """The first of StableHLO's own rules that an op of that dialect breaks, if any."""
    problem = next(_problems(operation), None) if operation.dialect == "stablehlo" else None
    return [Diagnostic(f"{operation} {problem}", operation.span, "stablehlo-rule")] if problem else []


def _problems(operation: Operation) -> Iterator[str]:
    name, results = operation.name, operation.result_shapes
    operands = [value.shape for value in operation.operands]
    if name in _ONLY_IN_MHLO:
        yield f"does not exist; this op is mhlo.{name}"
    if name in ("after_all", "create_token"):
        yield from (f"takes only tokens, not {write_type(each)}" for each in operands if not each.is_token)
    if name in _ON_TENSORS_AND_TOKENS:
        yield from (f"takes no tuple such as {write_type(each)}" for each in (*operands, *results) if each.is_tuple)
    if name in ("if", "case"):
        selector = Shape(ElementType.PRED if name == "if" else ElementType.S32)
        if len(operands) != 1 or not compatible(operands[0], selector):
            yield f"takes one {write_type(selector)}"
    if name not in _ON_ANY_VALUE and all(each.is_array for each in (*operands, *results)):
        yield from _type_problems(
            name, [each.element_type for each in operands], [each.element_type for each in results]
        )
    yield from _region_problems(operation, operands)


def _type_problems(name: str, operands: list[ElementType], results: list[ElementType]) -> Iterator[str]:
    for first in (operands or results)[:1]:
        if name in _KINDS and first.kind not in _KINDS[name]:
            yield f"takes {', '.join(_KIND_NAMES[kind] for kind in _KINDS[name])}, not {element_name(first)}"
    alike = []
    if name in _LIKE_RESULT:
        alike = [*operands[_LIKE_RESULT[name]], *results]
    elif name in _SAME_PRECISION:
        alike = [each.component for each in (*operands, *results)]
    elif name in ("all_gather", "all_to_all", "sort"):
        alike = next(([old, new] for old, new in zip(operands, results, strict=False) if old is not new), [])
    elif name == "compare":
        alike = operands
    if len(distinct := list(dict.fromkeys(alike))) > 1:
        yield f"needs one element type, but has {element_name(distinct[0])} and {element_name(distinct[1])}"
    if name in ("dynamic_slice", "dynamic_update_slice") and len(set(operands[1 + (name != "dynamic_slice") :])) > 1:
        yield "needs start indices of one type"


def _region_problems(operation: Operation, operands: list[Shape]) -> Iterator[str]:
    """A region's types are exactly those of its op, where HLO lets the precision of floats differ."""
    for at, region in enumerate(operation.regions):
        returned = [value.shape for last in region.operations[-1:] for value in last.operands]
        taken = [value.shape for value in region.arguments]
        if operation.name in ("if", "case") or (operation.name == "while" and at == 1):
            yield from _mismatch("returns", returned, list(operation.result_shapes))
        elif operation.name == "sort":
            yield from _mismatch("takes", taken, [Shape(each.element_type) for each in operands for _ in range(2)])
        elif operation.name == "map":
            yield from _mismatch("takes", taken, [Shape(each.element_type) for each in operands])
            yield from _mismatch("returns", returned, [Shape(each.element_type) for each in operation.result_shapes])
        elif operation.name in ("reduce", "reduce_window", "scatter", "all_reduce", "reduce_scatter"):
            yield from _mismatch("takes", taken, returned * 2)
            results = [Shape(each.element_type) for each in operation.result_shapes]
            yield from _mismatch("returns", returned, results[: len(returned)])
            yield from _promotion_problems(operation.name, operands, returned)


def _promotion_problems(name: str, operands: list[Shape], returned: list[Shape]) -> Iterator[str]:
    """A reducer may work in a wider type of the same kind. StableHLO's verifier lets most ops narrow floats, too."""
    count = len(returned)
    rest = operands[count + 1 :] if name == "scatter" else operands[count:]  # the updates, or the initial values
    for given, used in zip([*operands[:count], *rest], returned * 2, strict=False):
        old, new = given.element_type, used.element_type
        may_narrow = old.is_float and name != "reduce"
        if _family(old) != _family(new) or (new.bits < old.bits and not may_narrow):
            yield f"may only widen its elements, but its region has {element_name(new)} for {element_name(old)}"


def _family(element_type: ElementType) -> str:
    return "integer" if element_type.is_integer or element_type.is_pred else element_type.kind


def _mismatch(verb: str, found: list[Shape], wanted: list[Shape]) -> Iterator[str]:
    for got, expected in zip(found, wanted, strict=False):
        if not compatible(got, expected):
            yield f"has a region that {verb} {write_type(got)} in place of {write_type(expected)}"
