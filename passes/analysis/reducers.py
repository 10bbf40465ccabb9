"""What a reducer is, as far as its structure proves that its applications may be regrouped.

Nothing here tries sample values. A reducer of neither proved kind is folded from the left, on every engine.
"""

from collections.abc import Sequence
from enum import Enum
from itertools import product
from typing import NamedTuple

from hlotool.ir.graph import Computation, Inst
from hlotool.ir.op import Trait
from hlotool.ir.python_values import python_value
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.calls import plain_callee, walk_inlined

MONOID_OPCODES = ("add", "multiply", "maximum", "minimum", "and", "or", "xor")
_MOST_INSTRUCTIONS = 256  # with calls inlined; the proved kinds need a few for each array


class Monoid(NamedTuple):
    """Each result is one associative and commutative op of its own two arguments.

    `roundings` has for each the float type, narrower than its own, through which it is converted, if there is one.
    """

    opcodes: tuple[str, ...]
    roundings: tuple[ElementType | None, ...]


class ArgExtremum(NamedTuple):
    """Picks the arguments with the greater, or the lesser, value in the array `key`. It is associative.

    With `unless_nan` that holds only for keys without a NaN. With `commutes`, the order of the elements matters only
    where the key that is picked is a NaN or a zero, whose sign comparisons do not see.
    """

    key: int
    commutes: bool
    unless_nan: bool


class Ordered(NamedTuple):
    """Any other reducer."""


def classify(reducer: Computation) -> Monoid | ArgExtremum | Ordered:
    """Classify a computation that takes N accumulators and then N elements, and gives N accumulators."""
    shapes = reducer.signature.parameters
    count = len(shapes) // 2
    types = [shape.element_type for shape in shapes]
    is_uniform = len(shapes) == 2 * count and types[:count] == types[count:] and all(each.is_scalar for each in shapes)
    if not is_uniform or not count or not _is_small(reducer):
        return Ordered()
    arguments = [_Argument(column, side, types[column]) for side in _Side for column in range(count)]
    return _as_monoid(reducer, arguments) or _as_arg_extremum(reducer, arguments) or Ordered()


class _Side(Enum):
    LEFT = "the accumulator"
    RIGHT = "the element"


class _Argument(NamedTuple):
    """The value of one parameter. `precision` is the narrowest type that it has been through."""

    column: int
    side: _Side
    precision: ElementType


class _Combination(NamedTuple):
    """One op of the two parameters of a column."""

    column: int
    opcode: str
    precision: ElementType


def _is_small(reducer: Computation) -> bool:
    pending, size = [reducer], 0
    while pending and size <= _MOST_INSTRUCTIONS + 4 * len(reducer.parameters):
        instructions = pending.pop().instructions
        size += len(instructions)
        pending += filter(None, map(plain_callee, instructions))
    return not pending


def _holds_all_of(wide: ElementType, narrow: ElementType) -> bool:
    if wide is narrow or not (wide.is_float and narrow.is_float):
        return wide is narrow
    ours, theirs = wide.format, narrow.format
    return wide.bits > narrow.bits and ours.mantissa_bits >= theirs.mantissa_bits and ours.largest >= theirs.largest


def _results(root: object) -> Sequence[object]:
    return root if isinstance(root, list) else [root]


def _passed_on(inst: Inst, operands: list[object]) -> object:
    """The value of an instruction that computes nothing, or None. A tuple is a list."""
    if inst.opcode == "tuple":
        return operands
    first = operands[0] if operands else None
    if inst.opcode == "get-tuple-element":
        return first[inst.attrs.index] if isinstance(first, list) else None
    is_annotation = inst.opcode == "custom-call" and inst.attrs.custom_call_target == "Sharding"
    return first if inst.opcode == "convert" or Trait.IDENTITY in inst.op.traits or is_annotation else None


def _in_type(value: object, inst: Inst) -> object:
    """A value once it has the instruction's declared type; None if that is more than a change of float precision."""
    declared = inst.shape.element_type
    if isinstance(value, bool):
        return value if declared.is_pred else None
    if not isinstance(value, _Argument | _Combination) or _holds_all_of(declared, value.precision):
        return value
    return value._replace(precision=declared) if _holds_all_of(value.precision, declared) else None


def _as_monoid(reducer: Computation, arguments: list[_Argument]) -> Monoid | None:
    def visit(inst: Inst, operands: list[object]) -> object:
        if inst.opcode not in MONOID_OPCODES:
            return _in_type(_passed_on(inst, operands), inst)
        lhs, rhs = operands
        if isinstance(lhs, _Argument) and isinstance(rhs, _Argument) and lhs.column == rhs.column:
            is_pair = lhs.side is not rhs.side and lhs.precision is rhs.precision
            return _in_type(_Combination(lhs.column, inst.opcode, lhs.precision), inst) if is_pair else None
        return None

    results = _results(walk_inlined(reducer, list[object](arguments), visit))
    combinations = [each for each in results if isinstance(each, _Combination)]
    if len(results) != len(combinations) or [each.column for each in combinations] != list(range(len(arguments) // 2)):
        return None
    roundings = (
        None if each.precision is arguments[each.column].precision else each.precision for each in combinations
    )
    return Monoid(tuple(each.opcode for each in combinations), tuple(roundings))


class _Relation(Enum):
    """All that comparisons can tell about a column's accumulator and element."""

    LESS = "<"
    EQUAL = "="
    GREATER = ">"
    LEFT_NAN = "only the accumulator is a NaN"
    RIGHT_NAN = "only the element is a NaN"
    BOTH_NAN = "both are"

    def is_nan(self, side: _Side) -> bool:
        return self in (_Relation.BOTH_NAN, _Relation.LEFT_NAN if side is _Side.LEFT else _Relation.RIGHT_NAN)


_ORDERS = (_Relation.LESS, _Relation.EQUAL, _Relation.GREATER)
_HOLDS_FOR = {"LT": "<", "LE": "<=", "EQ": "=", "NE": "<>", "GE": ">=", "GT": ">"}
_MIRRORED = {_Relation.LESS: _Relation.GREATER, _Relation.GREATER: _Relation.LESS}

# The side that one result comes from when the left index is less than, equal to and greater than the right one.
_Rule = tuple[_Side, ...]
_ALWAYS_LEFT, _ALWAYS_RIGHT = (_Side.LEFT,) * 3, (_Side.RIGHT,) * 3


class _Case:
    """Evaluates a reducer for all arguments that stand in given relations. None is a value that these do not decide."""

    def __init__(self, arguments: list[_Argument], relations: dict[int, _Relation]) -> None:
        self._arguments, self._relations = arguments, relations

    def sides(self, reducer: Computation) -> list[_Side] | None:
        """The side that each result is an unchanged copy of."""
        results = _results(walk_inlined(reducer, list[object](self._arguments), self._visit))
        picked = [each for each in results if isinstance(each, _Argument) and each in self._arguments]
        is_whole = len(results) == len(picked) and [each.column for each in picked] == list(range(len(results)))
        return [each.side for each in picked] if is_whole and 2 * len(picked) == len(self._arguments) else None

    def _visit(self, inst: Inst, operands: list[object]) -> object:
        return _in_type(self._value(inst, operands), inst)

    def _value(self, inst: Inst, operands: list[object]) -> object:
        match inst.opcode, operands:
            case "constant", _ if inst.shape.is_scalar and not inst.attrs.literal.is_elided:
                return bool(python_value(inst.attrs.literal))
            case "select", [bool(chooser), on_true, on_false]:
                return on_true if chooser else on_false
            case "not", [bool(operand)]:
                return not operand
            case "and" | "or" | "xor", [bool(lhs), bool(rhs)]:
                return {"and": lhs and rhs, "or": lhs or rhs, "xor": lhs != rhs}[inst.opcode]
            case "compare", [_Argument() as lhs, _Argument() as rhs] if self._are_related(lhs, rhs):
                is_total = lhs.precision.is_float and inst.attrs.type == "TOTALORDER"
                return None if is_total else self._compare(lhs, inst.attrs.direction, rhs)
            case "maximum" | "minimum", [_Argument() as lhs, _Argument() as rhs] if self._are_related(lhs, rhs):
                keeps_lhs = self._compare(lhs, "GE" if inst.opcode == "maximum" else "LE", rhs)
                return lhs if keeps_lhs or self._relations[lhs.column].is_nan(lhs.side) else rhs
        return _passed_on(inst, operands)

    def _are_related(self, lhs: _Argument, rhs: _Argument) -> bool:
        is_unrounded = lhs in self._arguments and rhs in self._arguments
        return is_unrounded and lhs.column == rhs.column and lhs.column in self._relations

    def _compare(self, lhs: _Argument, direction: str, rhs: _Argument) -> bool:
        relation = self._relations[lhs.column]
        if relation.is_nan(lhs.side) or relation.is_nan(rhs.side):
            return direction == "NE"
        if lhs.side is rhs.side:
            relation = _Relation.EQUAL
        elif lhs.side is _Side.RIGHT:
            relation = _MIRRORED.get(relation, relation)
        return relation.value in _HOLDS_FOR[direction]


def _as_arg_extremum(reducer: Computation, arguments: list[_Argument]) -> ArgExtremum | None:
    types = [each.precision for each in arguments if each.side is _Side.LEFT]
    keys = [column for column, each in enumerate(types) if not each.is_complex]
    indices = [column for column, each in enumerate(types) if each.is_integer]
    for key, index in product(keys[:3], [*indices[:3], None]):
        if key != index and (rules := _rules(reducer, arguments, key, index)) and (found := _judged(rules, key, index)):
            return found
    return None


def _rules(
    reducer: Computation, arguments: list[_Argument], key: int, index: int | None
) -> dict[_Relation, list[_Rule]] | None:
    """For each relation of the keys, the rule of each result. None if the reducer looks at more than these columns."""
    rules = {}
    for relation in _Relation if arguments[key].precision.is_float else _ORDERS:
        cases = ({key: relation} if index is None else {key: relation, index: order} for order in _ORDERS)
        outcomes = [sides for case in cases if (sides := _Case(arguments, case).sides(reducer))]
        if len(outcomes) < len(_ORDERS):
            return None
        rules[relation] = list(zip(*outcomes, strict=True))
    return rules


def _judged(rules: dict[_Relation, list[_Rule]], key: int, index: int | None) -> ArgExtremum | None:
    """Picking the first or the last of the best elements, under any one ranking, is associative."""
    ties = rules[_Relation.EQUAL]
    if not _has_a_winner(rules[_Relation.LESS], rules[_Relation.GREATER]) or not _breaks_ties(ties, index):
        return None
    ranks_nans = _Relation.BOTH_NAN not in rules or (
        _has_a_winner(rules[_Relation.LEFT_NAN], rules[_Relation.RIGHT_NAN])
        and _breaks_ties(rules[_Relation.BOTH_NAN], index)
    )
    others = [column for column in range(len(ties)) if column != key]
    commutes = ranks_nans and all(column == index and _goes_by_index(ties[column]) for column in others)
    return ArgExtremum(key, commutes, unless_nan=not ranks_nans)


def _has_a_winner(one_way: list[_Rule], other_way: list[_Rule]) -> bool:
    """Whether all results come from the side with the winning key, whichever side that is."""
    return {frozenset(one_way), frozenset(other_way)} == {frozenset([_ALWAYS_LEFT]), frozenset([_ALWAYS_RIGHT])}


def _goes_by_index(rule: _Rule) -> bool:
    if_less, _, if_greater = rule
    return if_less is not if_greater


def _breaks_ties(ties: list[_Rule], index: int | None) -> bool:
    """Whether each result keeps to one side, or follows the index in the direction in which that follows itself."""

    def follows_index(rule: _Rule) -> bool:
        return index is not None and _goes_by_index(rule) and rule[::2] == ties[index][::2]

    return all(rule in (_ALWAYS_LEFT, _ALWAYS_RIGHT) or follows_index(rule) for rule in ties)
