"""Ops on quantised tensors, as StableHLO's specification defines them: dequantise, compute, quantise."""

from collections.abc import Sequence

from hlotool.formats.mlir.quantization import Quantization, dequantized, quantized
from hlotool.formats.mlir.scope import Bound, Rule, Scope, arrays
from hlotool.formats.mlir.table import words
from hlotool.formats.mlir.view import View
from hlotool.ir.graph import Inst, Instruction

# These move, store or pass on the integers, whose meaning stays the same.
_ON_STORED = frozenset(
    words(
        "all_gather all_to_all async_done async_start bitcast_convert broadcast broadcast_in_dim call case cast "
        "collective_broadcast collective_permute composite copy custom_call data_flow_edge dynamic_broadcast_in_dim "
        "func_data_flow_edge "
        "dynamic_gather dynamic_reshape dynamic_slice gather get_dimension_size get_tuple_element if infeed "
        "manual_computation map named_computation optimization_barrier outfeed propagation_barrier real_dynamic_slice "
        "recv reshape reshard reverse send set_dimension_size sharding_constraint sharding_group slice sort "
        "torch_index_select transpose tuple while"
    )
)
# These too, as long as all their tensors are quantised alike.
_JOINING = frozenset(words("concatenate dynamic_pad dynamic_update_slice pad select"))
# Their regions say in which type they work.
_WITH_REDUCER = frozenset(words("all_reduce reduce reduce_scatter reduce_window scatter select_and_scatter"))


def with_quantized(rule: Rule, scope: Scope, view: View, operands: list[Inst]) -> Inst | Sequence[Bound]:
    """Apply an op's rule, with the conversions that its quantised operands and results call for."""
    operation, kind_of = view.operation, scope.context.parser.quantization_of
    given = [kind_of(value.shape) for value in operation.operands]
    wanted = [kind_of(shape) for shape in operation.result_shapes]
    kinds = {*given, *wanted} - {None}
    if not kinds or operation.name in _ON_STORED or (operation.name in _JOINING and len(kinds) == 1):
        return rule(scope, view, operands)
    if operation.name == "constant":  # its value is written in signless integers
        made = rule(scope, view, operands)
        return scope.convert(made, operation.result_shapes[0].element_type) if isinstance(made, Instruction) else made
    if operation.name in _WITH_REDUCER:
        return rule(scope, view, _for_reducer(scope, view, operands, given))
    real = [dequantized(scope, each, kind) if kind else each for each, kind in zip(operands, given, strict=True)]
    shapes = [
        shape.with_type(kind.expressed) if kind else shape
        for shape, kind in zip(operation.result_shapes, wanted, strict=True)
    ]
    expressed = View(operation.giving(shapes), view.meshes)
    made = rule(scope, expressed, real)
    view.take_over(expressed)
    results = map(scope.made, scope.unpack(made, len(shapes)) if isinstance(made, Instruction) else made)
    return [quantized(scope, each, kind) if kind else each for each, kind in zip(results, wanted, strict=False)]


def _for_reducer(scope: Scope, view: View, operands: list[Inst], given: list[Quantization | None]) -> list[Inst]:
    """The operands, quantised as the reducer takes them. Indices, and what only selects, stay as they are."""
    operation = view.operation
    arguments = operation.regions[-1].arguments if operation.regions else []
    taken = [scope.context.parser.quantization_of(each.shape) for each in arguments[: len(arguments) // 2]]
    if operation.name == "select_and_scatter":
        taken = [None, *taken, *taken]
    elif operation.name in ("all_reduce", "reduce_scatter"):
        taken *= len(operands)
    else:
        taken = [*taken, *[None] * (operation.name == "scatter"), *taken]
    if len(taken) != len(operands):
        return operands  # for the rule to report
    return [
        quantized(scope, dequantized(scope, operand, old), new) if old and new and old != new else operand
        for operand, old, new in zip(operands, given, taken, strict=True)
    ]


def _change_of_type(scope: Scope, view: View, operands: list[Inst]) -> list[Inst]:
    """All the work of uniform_quantize and uniform_dequantize is done around them."""
    (operand,) = arrays(view, operands, 1)
    if not operand.shape.element_type.is_float or not all(
        each.element_type.is_float for each in view.operation.result_shapes
    ):
        view.fail("this op converts between floats and quantised types")
    return [operand]


RULES: dict[str, Rule] = dict.fromkeys(("uniform_quantize", "uniform_dequantize"), _change_of_type)
