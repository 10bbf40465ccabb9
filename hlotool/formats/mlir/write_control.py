"""Rules for writing calls, control flow, transfers, collectives and async ops."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from hlotool.formats.mlir import codecs
from hlotool.formats.mlir.attributes import is_dictionary
from hlotool.formats.mlir.block import Block, Node, Rule, annotations, result_shapes, string_map, tree
from hlotool.formats.mlir.dense import write_dense
from hlotool.formats.mlir.spelling import Ssa, dictionary
from hlotool.formats.mlir.tokens import write_string
from hlotool.formats.mlir.write_arrays import as_node, by_table, elements, main_op, scalar_region, sliced
from hlotool.ir import attrs as a
from hlotool.ir.common import Common
from hlotool.ir.graph import Computation, Inst, Instruction
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait
from hlotool.ir.ops import DONES, OPS, STARTS, opcodes_with
from hlotool.ir.shape import TOKEN, Shape, one_or_tuple
from hlotool.ir.types import ElementType, wider

_DEVICE_TO_DEVICE, _DEVICE_TO_HOST, _HOST_TO_DEVICE = 1, 2, 3  # a channel handle's types


def _call(block: Block, inst: Instruction[a.Call], nodes: list[Node]) -> Node:
    callee, described = inst.attrs.to_apply, dict(inst.common.frontend_attributes)
    if inst.attrs.output_to_operand_aliasing:
        block.lose("output_to_operand_aliasing on call")
    if not inst.attrs.is_composite:
        return block.call(callee, nodes, is_main=True)
    name, given, version = (described.pop(f"composite.{key}", "") for key in ("name", "attributes", "version"))
    if "." not in name or not is_dictionary(given or "{}") or not (version or "0").isdecimal():
        block.lose("a composite without a namespaced name, a dictionary of attributes and a version")
        return block.call(callee, nodes, is_main=True)
    block.extras.pop("mhlo.frontend_attributes")
    block.extras |= {"mhlo.frontend_attributes": string_map(described.items())} if described else {}
    attributes = {
        "name": write_string(name),
        "composite_attributes": given or "{}",
        "decomposition": block.export.symbol(callee),
        "version": f"{version or 0} : i32",
    }
    operands = [block.whole(block.fit(*pair)) for pair in zip(nodes, callee.signature.parameters, strict=True)]
    return _returned(block.emit("composite", operands, result_shapes(callee.root.shape), attributes, is_main=True))


def _returned(results: Sequence[Ssa]) -> Node:
    return results[0] if len(results) == 1 else list(results)


def _fusion(block: Block, inst: Instruction[a.Fusion], nodes: list[Node]) -> Node:
    callee: Computation = inst.attrs.calls
    nodes = nodes[: len(callee.parameters)]
    if block.dialect != "mhlo" or any(each.shape.is_tuple for each in inst.operands):
        block.lose(f"fusions{' that take tuples' * (block.dialect == 'mhlo')}, which become calls")
        return block.call(callee, nodes, is_main=True)
    operands = list(map(block.whole, nodes))
    region = block.region(
        [each.shape for each in operands],
        lambda inner, arguments: inner.results(inner.fit(inner.apply(callee, arguments), inst.shape), inst.shape),
    )
    return _returned(main_op(block, inst, operands, result_shapes(inst.shape), [region]))


def _flat_region(block: Block, callee: Computation, state: Shape, result: Shape) -> str:
    def body(inner: Block, arguments: list[Ssa]) -> list[Ssa]:
        return inner.leaves(inner.fit(inner.apply(callee, [tree(state, iter(arguments))]), result))

    return block.region(list(state.leaves()), body)


def _while(block: Block, inst: Instruction[a.While], nodes: list[Node]) -> Node:
    state = inst.shape
    operands = block.leaves(block.fit(nodes[0], state))
    regions = [
        _flat_region(block, inst.attrs.condition, state, Shape(ElementType.PRED)),
        _flat_region(block, inst.attrs.body, state, state),
    ]
    return tree(state, iter(main_op(block, inst, operands, list(state.leaves()), regions)))


def _conditional(block: Block, inst: Instruction[a.Conditional], nodes: list[Node]) -> Node:
    def region(branch: Computation, argument: Node) -> str:
        return block.region([], lambda inner, _: inner.leaves(inner.fit(inner.apply(branch, [argument]), inst.shape)))

    regions = [region(*pair) for pair in zip(inst.attrs.branches, nodes[1:], strict=True)]
    name = "if" if inst.operands[0].shape.element_type.is_pred else "case"
    results = block.emit(name, [block.whole(nodes[0])], list(inst.shape.leaves()), {}, regions, is_main=True)
    return tree(inst.shape, iter(results))


def _scan(block: Block, inst: Instruction[a.Scan], nodes: list[Node]) -> Node:
    callee, carries, shapes = inst.attrs.to_apply, inst.attrs.num_carries, elements(inst.shape)
    if any(each.is_tuple for each in shapes):
        block.refuse(f"{block.dialect} has no scan that carries a tuple")
    region = block.region(callee.signature.parameters, lambda inner, given: inner.leaves(inner.apply(callee, given)))
    more: dict[str, Any] = {
        "operandSegmentSizes": f"array<i32: {len(nodes) - carries}, {carries}>",
        "resultSegmentSizes": f"array<i32: {len(shapes) - carries}, {carries}>",
    }
    if len(nodes) == carries:
        more["scan_dim_size"] = shapes[0].dims[inst.attrs.dimensions[0]]
    return as_node(main_op(block, inst, list(map(block.whole, nodes)), shapes, [region], **more), inst.shape)


def _barrier(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """Also for add-dependency, which StableHLO lacks: the barrier holds the value until the token is there."""
    if inst.opcode == "add-dependency" and block.dialect == "mhlo" and not inst.shape.is_tuple:
        return by_table(block, inst, nodes)
    operands = block.leaves(nodes)
    return tree(
        inst.shape, iter(block.emit("optimization_barrier", operands, [each.shape for each in operands], is_main=True))
    )


def _after_all(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """HLO lets any value precede a token."""
    operands = block.leaves(nodes)
    tokens = [each for each in operands if each.shape.is_token]
    if others := [each for each in operands if not each.shape.is_token]:
        held = [block.one("after-all", [], TOKEN), *others]
        tokens.append(block.emit("optimization_barrier", held, [each.shape for each in held])[0])
    return main_op(block, inst, tokens)[0]


def _layouts(shapes: Sequence[Shape]) -> str:
    listed = (f"dense<{list(each.minor_to_major) or ''}> : tensor<{each.rank}xindex>" for each in shapes)
    return f"[{', '.join(listed)}]"


def _custom_call(block: Block, inst: Instruction[a.CustomCall], nodes: list[Node]) -> Node:
    attrs, config, shapes = inst.attrs, inst.common.backend_config, result_shapes(inst.shape)
    more: dict[str, Any] = {}
    if attrs.api_version == "API_VERSION_TYPED_FFI":
        if not is_dictionary(config or "{}"):
            block.refuse("a typed FFI call's backend_config must be an MLIR dictionary", "backend_config")
        more["backend_config"] = config or "{}"
    elif config:
        more["backend_config"] = write_string(config)
    if inst.called:
        more["called_computations"] = f"[{', '.join(map(block.export.symbol, inst.called))}]"
    if (constraints := attrs.operand_layout_constraints) is not None:
        if any(each.is_tuple for each in (*constraints, *elements(inst.shape))):
            block.lose("operand_layout_constraints on tuples")
        else:
            more |= {"operand_layouts": _layouts(constraints), "result_layouts": _layouts(elements(inst.shape))}
    if attrs.literal is not None:
        if attrs.literal.shape.is_tuple:
            block.refuse(f"{block.dialect} has no literal that is a tuple", "literal")
        block.extras["mhlo.literal"] = write_dense(attrs.literal)
    return _returned(main_op(block, inst, list(map(block.whole, nodes)), shapes, **more))


def _infeed(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    return tree(inst.shape, iter(main_op(block, inst, block.leaves(nodes), list(inst.shape.leaves()))))


def _outfeed(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    return main_op(block, inst, block.leaves(nodes))[0]


def _context(block: Block, shape: Shape) -> Node:
    """The part of a start's result that only a backend reads."""
    if any(not leaf.is_array for leaf in shape.leaves()):
        block.refuse(f"{block.dialect} has no async context like {shape}")
    zeros = (block.constant(Literal(leaf, (0,) * min(leaf.size, 1))) for leaf in shape.leaves())
    return tree(shape, zeros)


def _transfer(block: Block, inst: Instruction[a.Transfer], nodes: list[Node]) -> Node:
    """One op stands for a send or a recv and for its done."""
    is_send, data = inst.opcode == "send", inst.shape.elements[0]
    kind = (_DEVICE_TO_HOST if is_send else _HOST_TO_DEVICE) if inst.attrs.is_host_transfer else _DEVICE_TO_DEVICE
    handle: dict[str, Any] = codecs.channel_handle(inst.attrs.channel_id or 0, block.dialect, kind)
    sharding = inst.common.sharding
    if "mhlo.sharding" in block.extras and sharding and sharding.elements:  # the context and the token follow the data
        block.extras |= annotations(Common(sharding=sharding.elements[0]))
    shapes = [TOKEN] if is_send else [*data.leaves(), TOKEN]
    *received, token = main_op(block, inst, block.leaves(nodes), shapes, **handle)
    return [nodes[0] if is_send else tree(data, iter(received)), _context(block, inst.shape.elements[1]), token]


def _transfer_done(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    parts = block.parts(nodes[0]) if inst.operands[0].shape.is_tuple else []
    if len(parts) != 3:
        block.refuse(f"the operand of {inst.opcode} must be (data, context, token)")
    return parts[2] if inst.opcode == "send-done" else [parts[0], parts[2]]


def _reducer(block: Block, reducer: Computation, element_type: ElementType) -> str:
    """One reducer may serve operands of several types; for those that it was not written for, its one op is retyped."""
    root, taken = reducer.root, reducer.signature.parameters
    if len(taken) != 2 or not all(each.is_scalar for each in (*taken, root.shape)):
        block.refuse("the reducer must take two scalars and give one", "to_apply")
    if all(
        each.element_type is element_type or (each.element_type.is_float and element_type.is_float) for each in taken
    ):
        return scalar_region(block, reducer, [element_type] * 2, [element_type])
    if list(root.operands) != reducer.parameters or Trait.COMMUTATIVE not in root.op.traits:
        block.refuse(f"the reducer does not take {element_type}", "to_apply")
    scalar = Shape(element_type)
    return block.region([scalar] * 2, lambda inner, pair: [inner.one(root.opcode, pair, scalar)])


def _collective(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """Several operands share an op where MLIR allows it, and else get one each."""
    operands, shapes = list(map(block.whole, nodes)), elements(inst.shape)
    if len(operands) != len(shapes) or not all(each.is_array for each in shapes):
        block.attributes(inst.opcode, inst.attrs)
        block.refuse(f"{block.dialect} has no {inst.opcode} of this form")
    types = [wider(each.shape.element_type, shape.element_type) for each, shape in zip(operands, shapes, strict=True)]
    is_shared = inst.opcode in ("all-gather", "all-reduce") and len(set(types)) == 1
    results: list[Ssa] = []
    for batch in [range(len(operands))] if is_shared else [range(at, at + 1) for at in range(len(operands))]:
        regions = [_reducer(block, reducer, types[batch[0]]) for reducer in inst.called]
        given = [block.convert(operands[at], types[at]) for at in batch]
        results += main_op(block, inst, given, [shapes[at].with_type(types[at]) for at in batch], regions)
    return as_node(results, inst.shape)


def _all_to_all(block: Block, inst: Instruction[a.AllToAll], nodes: list[Node]) -> Node:
    """StableHLO lacks the form with an operand for each member, so those are stacked and taken apart again."""
    operands = list(map(block.whole, nodes))
    if not inst.attrs.dimensions and block.dialect == "mhlo" and len(operands) > 1:
        return as_node(main_op(block, inst, operands), inst.shape)
    if inst.attrs.dimensions:
        whole, axis, header = operands[0], inst.attrs.dimensions[0], block.export.module.header
        count = inst.attrs.replica_groups.group_size or (
            header.num_partitions if inst.attrs.channel_id else header.replica_count
        )
    else:
        piece, axis, count = operands[0].shape, 0, len(operands)
        rows = [block.reshape(block.convert(each, piece.element_type), (1, *piece.dims)) for each in operands]
        whole = block.one("concatenate", rows, Shape(piece.element_type, (count, *piece.dims)), dimensions=(0,))
    more: dict[str, Any] = {"split_dimension": axis, "concat_dimension": axis, "split_count": count}
    (exchanged,) = main_op(block, inst, [whole], [whole.shape], **more)
    if inst.attrs.dimensions:
        return exchanged
    return [block.reshape(sliced(block, exchanged, 0, at, 1), whole.shape.dims[1:]) for at in range(count)]


def _ragged_all_to_all(block: Block, inst: Instruction[a.RaggedAllToAll], nodes: list[Node]) -> Node:
    block.attributes(inst.opcode, inst.attrs)
    config = {"replica_groups": codecs.matrix(inst.attrs.replica_groups.groups)}
    config |= {"channel_id": f"{inst.attrs.channel_id} : i64"} if inst.attrs.channel_id else {}
    attributes = {
        "call_target_name": '"ragged_all_to_all"',
        "api_version": "4 : i32",
        "backend_config": dictionary(config),
    }
    return block.emit("custom_call", list(map(block.whole, nodes)), [inst.shape], attributes, is_main=True)[0]


def _start(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    """A start does all the work at once, and holds the result where its done looks for it."""
    block.lose("async starts and dones, which become plain ops")
    if inst.op.state is None:
        return _collective(
            block, inst.derive(inst.name, OPS[inst.op.plain], inst.shape, inst.operands, inst.attrs), nodes
        )
    held: Node = nodes if inst.opcode == "async-start" or len(nodes) > 1 else nodes[0]
    if inst.opcode == "async-start":
        result = block.call(inst.attrs.calls, nodes, is_main=True)
    elif inst.opcode == "copy-start":
        result = held
    else:
        shape = one_or_tuple(elements(inst.shape.elements[1]))
        plain = inst.derive(inst.name, OPS[inst.op.plain], shape, inst.operands, inst.attrs)
        result = _collective(block, plain, nodes)
    return [held, result, *(_context(block, shape) for shape in inst.shape.elements[2:])]


def _async_update(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    return nodes[0] if len(nodes) == 1 else block.refuse(f"{block.dialect} has no async-update that binds operands")


def _done(block: Block, inst: Inst, nodes: list[Node]) -> Node:
    block.extras = {}  # they repeat the start's
    return reduce(block.part, inst.op.passes_on or (), nodes[0])


RULES: dict[str, Rule] = {
    "call": _call,
    "fusion": _fusion,
    "while": _while,
    "conditional": _conditional,
    "scan": _scan,
    "opt-barrier": _barrier,
    "add-dependency": _barrier,
    "after-all": _after_all,
    "custom-call": _custom_call,
    "infeed": _infeed,
    "outfeed": _outfeed,
    "send": _transfer,
    "recv": _transfer,
    "send-done": _transfer_done,
    "recv-done": _transfer_done,
    **dict.fromkeys(("all-reduce", "all-gather", "reduce-scatter"), _collective),
    **{f"collective-{name}": _collective for name in ("permute", "broadcast", "reduce")},
    "all-to-all": _all_to_all,
    "ragged-all-to-all": _ragged_all_to_all,
    **dict.fromkeys(STARTS - opcodes_with(Trait.TRANSFER), _start),
    **dict.fromkeys(DONES - opcodes_with(Trait.TRANSFER), _done),
    "async-update": _async_update,
}
