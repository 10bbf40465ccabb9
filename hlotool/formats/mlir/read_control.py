"""Rules for calls, control flow, transfers and collectives."""

import math
import operator
from collections.abc import Collection, Sequence
from typing import Any

from hlotool.formats.exchanges import joined_along
from hlotool.formats.mlir import annotations, codecs, shardy
from hlotool.formats.mlir.dense import Dense
from hlotool.formats.mlir.scope import Bound, Element, Rule, Scope, arrays, is_cheap_constant, regions, result
from hlotool.formats.mlir.syntax import Dictionary, Region, Value
from hlotool.formats.mlir.tokens import write_string
from hlotool.formats.mlir.types import write_type
from hlotool.formats.mlir.view import View
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.infer.state import CONTEXT
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait
from hlotool.ir.ops import OPS, has_own_side_effect
from hlotool.ir.shape import TOKEN, Layout, Shape, braced, compatible, is_unbounded, one_or_tuple, tuple_shape

CALLEE_KEYS = ("callee", "decomposition", "called_computation", "called_computations")


def _passed_in(*regions: Region) -> list[Value]:
    return list({value: None for region in regions for value in region.captures if not is_cheap_constant(value)})


def _taking_one(
    scope: Scope, view: View, values: Sequence[Value], given: Sequence[Inst], changing: Collection[int] = ()
) -> Scope:
    """The scope of a loop or a branch, whose one parameter holds all the values. Those at `changing` do not stay."""
    if len(values) != len(given):
        view.fail(f"a region takes {len(values)} values, but is given {len(given)}")
    for value, inst in zip(values, given, strict=True):
        if not compatible(value.shape, inst.shape) and not value.shape.is_tuple:
            view.fail(f"%{value.name} is {write_type(value.shape)}, but is given {write_type(inst.shape)}")
    inner = scope.child()
    parameter = inner.add("parameter", shape=one_or_tuple(each.shape for each in given), number=0)
    if known := scope.context.known:
        parts = tuple(None if at in changing else known.of(each) for at, each in enumerate(given))
        known.assume(parameter, parts[0] if len(parts) == 1 else parts)
    inner.bound.update(zip(values, inner.unpack(parameter, len(values)), strict=True))
    return inner


def _while(scope: Scope, view: View, operands: list[Inst]) -> list[Bound]:
    """What the regions use from outside joins the loop's state, and is passed round unchanged."""
    outer = _passed_in(*regions(view, 2))
    state = [*operands, *map(scope.value, outer)]
    body = view.operation.regions[1]
    returned = body.operations[-1].operands if body.operations else []
    changing = {at for at, value in enumerate(body.arguments) if returned[at : at + 1] != [value]}
    computations = []
    for region, carried in zip(view.operation.regions, ([], outer), strict=True):
        inner = _taking_one(scope, view, [*region.arguments, *outer], state, changing)
        computations.append(inner.finish([*inner.run(region), *carried]))
    start = scope.pack(state)
    loop = scope.add("while", start, shape=start.shape, condition=computations[0], body=computations[1])
    scope.annotate(loop, view)
    if outer and loop.common.sharding:
        loop.common = loop.common.replace(sharding=None)  # it does not cover the added state
    return scope.unpack(loop, len(state))[: len(operands)]


def _conditional(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    is_if = view.operation.name == "if"
    branches = regions(view, 2 if is_if else max(len(view.operation.regions), 1))
    if len(operands) not in (1, 1 + len(branches)):  # until 2021, each branch had an operand
        view.fail(f"this op cannot take {len(operands)} operands")
    arguments, computations = [], []
    for at, region in enumerate(branches):
        outer = _passed_in(region)
        given = [*operands[1 + at : 2 + at], *map(scope.value, outer)]
        inner = _taking_one(scope, view, [*region.arguments, *outer], given)
        computations.append(inner.finish(inner.run(region)))
        arguments.append(scope.pack(given))
    named: dict[str, Any] = {"branch_computations": tuple(computations)}
    if is_if:
        named = {"true_computation": computations[0], "false_computation": computations[1]}
    return scope.add("conditional", operands[0], *arguments, shape=one_or_tuple(view.operation.result_shapes), **named)


def _calling(scope: Scope, view: View, operands: Sequence[Inst], callee: Computation, **more: Any) -> Inst:
    return scope.add("call", *operands, shape=one_or_tuple(view.operation.result_shapes), to_apply=callee, **more)


def _call(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    return _calling(scope, view, operands, scope.function(view, view.get("callee", str), operands))


def _composite(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    callee = scope.function(view, view.get("decomposition", str), operands)
    inst = _calling(scope, view, operands, callee, is_composite=True)
    described = {
        "composite.name": view.get("name", str),
        "composite.attributes": view.get("composite_attributes", Dictionary, Dictionary()).text,
        "composite.version": str(view.integer("version", 0)),
    }
    return annotations.add_frontend_attributes(inst, described)


def _scan(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    segments = view.integers("operandSegmentSizes")
    return scope.by_table(view, operands, num_carries=segments[-1] if segments else 0)


def _fusion(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """MHLO allows unused values and arguments in a fusion, and HLO does not."""
    named: dict[str, Any] = {} if "fusion_kind" in view else {"kind": "kLoop"}
    fusion = scope.by_table(view, operands, **named)
    fused, parameters = fusion.attrs.calls, fusion.attrs.calls.parameters
    if len(parameters) != len(operands) or fusion.attrs.output_to_operand_aliasing:  # which numbers the operands
        return fusion
    for inst in reversed(fused.instructions):
        may_have_effect = has_own_side_effect(inst) or Trait.CONTROL_FLOW in inst.op.traits
        if not (inst.users or inst is fused.root or may_have_effect):
            fused.remove(inst)
    scope.computation.set_operands(fusion, [operands[each.attrs.number] for each in fused.parameters])
    for number, parameter in enumerate(fused.parameters):
        parameter.attrs = parameter.attrs.replace(number=number)
    return fusion


def _barrier(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    return scope.add("opt-barrier", scope.pack(operands))


def _create_token(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    return scope.add("after-all", *operands)


def _laid_out(view: View, key: str, shapes: Sequence[Shape]) -> list[Shape]:
    layouts = [view.flatten(each, key) for each in view.each(key, Dense)]
    if [sorted(each) for each in layouts] != [list(range(shape.rank)) for shape in shapes]:
        view.fail(f"{key} must order the dimensions of each tensor", key)
    pairs = zip(shapes, layouts, strict=True)
    return [shape.replace(layout=Layout(order)) if order else shape for shape, order in pairs]


def _custom_call(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    target, shape = view.get("call_target_name", str), one_or_tuple(view.operation.result_shapes)
    # Ops that StableHLO lacks, or once lacked, travel as custom-calls.
    if target == "ragged_all_to_all":
        return scope.by_table(view.member("backend_config"), operands, OPS["ragged-all-to-all"])
    if target in ("mhlo.erf", "mhlo.tan", "mhlo.topk"):
        inner = view.inside(view.get("mhlo.attributes", Dictionary, Dictionary()))
        return scope.by_table(inner, operands, OPS[target.removeprefix("mhlo.")])
    named: dict[str, Any] = {}
    if "operand_layouts" in view:
        named["operand_layout_constraints"] = tuple(
            _laid_out(view, "operand_layouts", [each.shape for each in operands])
        )
    if "result_layouts" in view:
        leaves = _laid_out(view, "result_layouts", shape.elements if shape.is_tuple else [shape])
        shape = tuple_shape(leaves) if shape.is_tuple else leaves[0]
    if "mhlo.literal" in view:
        dense = view.get("mhlo.literal", Dense)
        named["literal"] = Literal(dense.shape, view.expanded(dense, "mhlo.literal"))
    config = view.raw("mhlo.backend_config" if "mhlo.backend_config" in view else "backend_config")
    if isinstance(config, Dictionary):
        named["api_version"] = "API_VERSION_TYPED_FFI"
    callees = tuple(scope.function(view, name) for name in view.each("called_computations", str))
    inst = scope.by_table(view, operands, shape=shape, called_computations=callees, **named)
    text = config.text if isinstance(config, Dictionary) else view.get("backend_config", str, "")
    inst.common = inst.common.replace(backend_config=text)
    return inst


def _data_and_token(scope: Scope, view: View, operands: Sequence[Inst]) -> tuple[Sequence[Inst], Inst]:
    if not operands or not operands[-1].shape.is_token:
        view.fail("the last operand must be a token")
    return operands[:-1], operands[-1]


def _received(view: View) -> tuple[Sequence[Shape], bool]:
    """The data that comes before the token, and whether they stand in one tuple, as they did until 2022."""
    shapes = view.operation.result_shapes
    is_old = len(shapes) == 1 and shapes[0].is_tuple
    *data, token = (shapes[0].elements if is_old else shapes) or [tuple_shape(())]
    return (data, is_old) if token.is_token else view.fail("the last result must be a token")


def _spread(scope: Scope, pair: Inst, count: int) -> list[Bound]:
    data = Element(pair, 0)
    is_whole = count == 1 and not pair.shape.elements[0].is_tuple
    parts = [data] if is_whole else [Element(whole, at) for whole in [scope.made(data)] for at in range(count)]
    return [*parts, Element(pair, 1)]


def _infeed(scope: Scope, view: View, operands: list[Inst]) -> Inst | list[Bound]:
    data, is_old = _received(view)
    shape = tuple_shape([one_or_tuple(data) if is_old else tuple_shape(data), TOKEN])
    inst = scope.by_table(view, operands, shape=shape)
    return inst if is_old else _spread(scope, inst, len(data))


def _outfeed(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    parts, token = _data_and_token(scope, view, operands)
    data = parts[0] if len(parts) == 1 and parts[0].shape.is_tuple else scope.add("tuple", *parts)
    return scope.by_table(view, [data, token], outfeed_shape=data.shape.with_default_layout())


def _transfer(scope: Scope, view: View, operands: list[Inst]) -> Inst | list[Bound]:
    """A send or a recv, with its done."""
    parts, token = _data_and_token(scope, view, operands)
    is_send = view.operation.name == "send"
    data, is_old = ([each.shape for each in parts], False) if is_send else _received(view)
    given = [scope.pack(parts), token] if is_send else operands
    start = scope.by_table(view, given, shape=tuple_shape([one_or_tuple(data), CONTEXT, TOKEN]))
    annotations.add_frontend_attributes(start, annotations.frontend_attributes(view))
    if pairs := codecs.PAIRS.read(view):
        annotations.add_frontend_attributes(start, {"_xla_send_recv_source_target_pairs": braced(map(braced, pairs))})
    done = scope.add(
        f"{start.opcode}-done", start, channel_id=start.attrs.channel_id, is_host_transfer=start.attrs.is_host_transfer
    )
    sharding = annotations.sharding_of(view, TOKEN)
    if sharding := sharding and (sharding.elements[0] if sharding.elements else sharding):
        for inst in (start, done):
            inst.common = inst.common.replace(sharding=sharding)
    return done if is_send or is_old or len(data) == 1 else _spread(scope, done, len(data))


def _all_to_all(scope: Scope, view: View, operands: list[Inst]) -> Inst | list[Inst]:
    """HLO joins the pieces along the dimension that it split, so another one takes a transpose."""
    if "split_dimension" not in view:
        exchanged = scope.by_table(view, operands, shape=tuple_shape(each.shape for each in operands))
        return exchanged if len(operands) > 1 else scope.made(Element(exchanged, 0))
    split, joined, count = (view.integer(key) for key in ("split_dimension", "concat_dimension", "split_count"))
    results = []
    for operand in operands:
        dims = list(operand.shape.dims)
        if count < 1 or not 0 <= min(split, joined) <= max(split, joined) < len(dims) or dims[split] % count:
            view.fail(f"{write_type(operand.shape)} cannot be split in {count} along {split} and joined along {joined}")
        inst = scope.by_table(view, [operand], shape=operand.shape, dimensions=(split,))
        results.append(joined_along(scope.cursor, inst, split, joined, count))
    return results[0] if len(results) == 1 else results


def _cross_replica_sum(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    adder = scope.adder(Shape(result(view).element_type))
    return scope.by_table(view, arrays(view, operands, 1), OPS["all-reduce"], to_apply=adder)


def _async_start(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """StableHLO wraps a region; MHLO names a function and a thread."""
    if view.operation.regions:
        callee = scope.callee(regions(view, 1)[0], "async_wrapped")
    else:
        callee = scope.function(view, view.get("called_computation", str))
    contexts = () if view.operation.regions else one_or_tuple(view.operation.result_shapes).elements[2:]
    shape = tuple_shape([tuple_shape(each.shape for each in operands), callee.root.shape, *contexts])
    thread = view.get("execution_thread", str, callee.thread)
    return scope.add("async-start", *operands, shape=shape, calls=callee, async_execution_thread=thread)


def _async_next(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    return scope.add(view.operation.name.replace("_", "-"), *operands)


def _sharding_constraint(scope: Scope, view: View, operands: list[Inst]) -> Inst | list[Inst]:
    sharding = view.get("sharding", shardy.TensorSharding)
    if len(operands) == 1 and operands[0].shape.is_token:  # which has no elements to place
        return operands
    inst = scope.add("custom-call", *arrays(view, operands, 1), shape=result(view), custom_call_target="Sharding")
    inst.common = inst.common.replace(sharding=annotations.from_shardy(view, [sharding], inst.shape, "sharding"))
    return annotations.add_frontend_attributes(inst, {"xla.sdy.sharding": shardy.per_value([sharding])})


def marker(scope: Scope, name: str, operands: Sequence[Inst], shape: Shape, **described: str) -> Inst:
    """One of the custom-calls that stand for Shardy's ops in HLO."""
    target = f"xla.sdy.{name}"
    inst = scope.add("custom-call", *operands, shape=shape, custom_call_target=target, custom_call_has_side_effect=True)
    return annotations.add_frontend_attributes(inst, {f"xla.sdy.{key}": text for key, text in described.items()})


def _sharding_group(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    return marker(
        scope, "ShardingGroup", operands, tuple_shape(()), sharding_group_id=f"{view.integer('group_id')} : i64"
    )


def _manual_computation(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    """A call between two custom-calls that change from global shapes to local ones and back."""
    axes = "#sdy<manual_axes{" + ", ".join(map(write_string, view.each("manual_axes", str))) + "}>"
    texts = {}
    for key, count in (("in_shardings", len(operands)), ("out_shardings", len(view.operation.result_shapes))):
        shardings = view.each(key, shardy.TensorSharding)
        if len(shardings) != count:
            view.fail(f"{key} must have {count} entries", key)
        annotations.from_shardy(view, shardings, TOKEN, key)
        texts[key] = {key: shardy.per_value(shardings), "manual_axes": axes}
    region, inner = regions(view, 1)[0], scope.child("xla.sdy.manual_computation_body")
    if len(region.arguments) != len(operands):
        view.fail(f"the region takes {len(region.arguments)} values, but is given {len(operands)}")
    taken = _across_border(scope, view, "in_shardings", [each.shape for each in region.arguments], operands)
    for parameter, operand in zip(inner.parameters(region.arguments, taken), operands, strict=True):
        if scope.context.known and parameter.shape == operand.shape:
            scope.context.known.assume(parameter, scope.context.known.of(operand))
    body = inner.finish(inner.run(region))
    if operands:
        local = one_or_tuple(body.signature.parameters)
        split = marker(scope, "GlobalToLocalShape", operands, local, **texts["in_shardings"])
        operands = list(map(scope.made, scope.unpack(split, len(body.parameters))))
    call = annotations.add_frontend_attributes(scope.add("call", *operands, to_apply=body), {"inlineable": "false"})
    if not (shapes := view.operation.result_shapes):
        return call
    results = list(map(scope.made, scope.unpack(call, len(shapes))))
    whole = one_or_tuple(_across_border(scope, view, "out_shardings", shapes, results))
    return marker(scope, "LocalToGlobalShape", results, whole, **texts["out_shardings"])


def _across_border(scope: Scope, view: View, key: str, declared: Sequence[Shape], given: list[Inst]) -> list[Shape]:
    """The declared shapes of what enters or leaves a manual region; while refining, with their open sizes filled in."""
    manual, shapes = view.each("manual_axes", str), []
    for shape, inst, sharding in zip(declared, given, view.each(key, shardy.TensorSharding), strict=True):
        if scope.context.known and is_unbounded(shape) and len(sharding.dims) == inst.shape.rank:
            mesh = view.mesh(sharding.mesh, key)
            counts = (math.prod(mesh.extent(axis)[2] for axis in dim if axis.name in manual) for dim in sharding.dims)
            scaled = operator.floordiv if key == "in_shardings" else operator.mul
            shape = Shape(shape.element_type, tuple(map(scaled, inst.shape.dims, counts)))
        shapes.append(shape)
    return shapes


def _named_computation(scope: Scope, view: View, operands: list[Inst]) -> Inst:
    return _calling(scope, view, operands, scope.callee(regions(view, 1)[0], view.get("name", str)))


RULES: dict[str, Rule] = {
    "while": _while,
    "if": _conditional,
    "case": _conditional,
    "call": _call,
    "composite": _composite,
    "scan": _scan,
    "fusion": _fusion,
    "optimization_barrier": _barrier,
    "create_token": _create_token,
    "custom_call": _custom_call,
    "infeed": _infeed,
    "outfeed": _outfeed,
    "send": _transfer,
    "recv": _transfer,
    "all_to_all": _all_to_all,
    "cross_replica_sum": _cross_replica_sum,
    "async_start": _async_start,
    "async_update": _async_next,
    "async_done": _async_next,
    "sharding_constraint": _sharding_constraint,
    "reshard": _sharding_constraint,
    "sharding_group": _sharding_group,
    "manual_computation": _manual_computation,
    "named_computation": _named_computation,
}
