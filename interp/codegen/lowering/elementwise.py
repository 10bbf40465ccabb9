"""Elementwise ops, and the batch norms, which are made of them."""

from functools import reduce

from hlotool.interp.codegen import arithmetic
from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.context import Context, NotCompiled, Rule
from hlotool.interp.codegen.lowering.folds import reduce_plainly
from hlotool.interp.codegen.lowering.movement import reinterpret
from hlotool.interp.codegen.nodes import Node, scalar_behind
from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.op import Trait
from hlotool.ir.ops import OPS
from hlotool.ir.types import ElementType, wider


def _promoted(b: LoweringBuilder, inst: Inst, operands: tuple[Node, ...]) -> list[Node]:
    """Operands of mixed precision, in the widest type among them and the result."""
    types = [operand.type for operand in operands]
    if types[0].is_float and inst.shape.element_type.is_float:
        types.append(inst.shape.element_type)
    return [b.convert(operand, reduce(wider, types)) for operand in operands]


def _float_constant(b: LoweringBuilder, node: Node) -> float | None:
    scalar = scalar_behind(node)
    return float(b.array_of(scalar)) if scalar and scalar.op == "constant" and node.type.is_float else None


def _apply(
    b: LoweringBuilder, opcode: str, *operands: Node, type: ElementType | None = None, attr: object = None
) -> Node:
    if not arithmetic.supports(opcode, operands[-1].type):
        raise NotCompiled
    if opcode == "abs":
        type = operands[0].type.component
    if opcode == "maximum":
        for x, bound in (operands, operands[::-1]):
            value = _float_constant(b, bound)
            if value is not None and str(value) not in ("nan", "-0.0"):
                return b.elementwise("at-least", x, bound)
    if opcode == "power" and _float_constant(b, operands[1]) == 2:
        return b.elementwise("multiply", operands[0], operands[0])
    return b.elementwise(opcode, *operands, type=type, attr=attr)


def _plain(low: Context, inst: Inst, *operands: Node) -> Node:
    return _apply(low.b, inst.opcode, *_promoted(low.b, inst, operands))


def _fma(low: Context, inst: Inst, *operands: Node) -> Node:
    """It goes straight to its declared type, since it may be rounded only once."""
    return low.b.elementwise("fma", *_promoted(low.b, inst, operands), type=inst.shape.element_type)


def _compare(low: Context, inst: Instruction[a.Compare], *operands: Node) -> Node:
    left, right = _promoted(low.b, inst, operands)
    return low.b.compare(left, inst.attrs.direction, right, inst.attrs.type == "TOTALORDER")


def _clamp(low: Context, inst: Inst, *operands: Node) -> Node:
    least, x, most = _promoted(low.b, inst, operands)
    return _apply(low.b, "minimum", _apply(low.b, "maximum", x, least), most)


def _part(low: Context, inst: Inst, x: Node) -> Node:
    if x.type.is_complex:
        return low.b.elementwise(inst.opcode, x, type=x.type.component)
    return x if inst.opcode == "real" else low.b.number(0, x.type, x.dims)


def _complex(low: Context, inst: Inst, *parts: Node) -> Node:
    type = inst.shape.element_type
    return low.b.elementwise("complex", *(low.b.convert(part, type.component) for part in parts), type=type)


def _bitcast_convert(low: Context, inst: Inst, x: Node) -> Node:
    return reinterpret(low.b, x, inst.shape.element_type, inst.shape.dims)


def _reduce_precision(low: Context, inst: Instruction[a.ReducePrecision], x: Node) -> Node:
    return low.b.elementwise("reduce-precision", x, attr=(inst.attrs.exponent_bits, inst.attrs.mantissa_bits))


def _map(low: Context, inst: Instruction[a.Map], *operands: Node) -> list[Node]:
    shapes = inst.attrs.to_apply.signature.parameters
    arguments = [low.b.convert(operand, shape.element_type) for operand, shape in zip(operands, shapes, strict=True)]
    return low.b.apply(low.scalar_function(inst.attrs.to_apply), arguments)


def _batch_norm(low: Context, inst: Inst, *operands: Node) -> list[Node]:
    b, axis, op = low.b, inst.attrs.feature_index, low.b.elementwise
    type = reduce(wider, [ElementType.F32, *(each.type for each in operands)])
    x, scale, *others = (b.convert(each, type) for each in operands)

    def spread(vector: Node) -> Node:
        return b.broadcast(vector, x.dims, [axis])

    def total(array: Node) -> Node:
        return reduce_plainly(b, "add", array, [at for at in range(len(x.dims)) if at != axis])

    def averaged(sums: Node) -> Node:
        return op("divide", sums, b.number(x.size // x.dims[axis], type))

    if inst.opcode == "batch-norm-training":
        mean = averaged(total(x))
        variance = averaged(total(op("multiply", *[op("subtract", x, spread(mean))] * 2)))
    else:
        mean, variance = others[1:] if inst.opcode == "batch-norm-inference" else others[:2]
    centred = op("subtract", x, spread(mean))
    inverse = op("rsqrt", op("add", variance, b.number(inst.attrs.epsilon, type)))
    normal = op("multiply", centred, spread(inverse))
    if inst.opcode != "batch-norm-grad":
        result = op("add", op("multiply", normal, spread(scale)), spread(others[0]))
        return [result, mean, variance] if inst.opcode == "batch-norm-training" else [result]
    gradient = others[2]
    of_scale, of_offset = total(op("multiply", gradient, normal)), total(gradient)
    explained = op("add", spread(averaged(of_offset)), op("multiply", normal, spread(averaged(of_scale))))
    return [
        op("multiply", op("subtract", gradient, explained), spread(op("multiply", scale, inverse))),
        of_scale,
        of_offset,
    ]


RULES: dict[str, Rule] = {
    **{
        name: _plain
        for name, op in OPS.items()
        if Trait.ELEMENTWISE in op.traits and Trait.RETIRED not in op.traits and name != "stochastic-convert"
    },
    "convert": lambda low, inst, x: x,  # every result is converted to its declared type
    "bitcast-convert": _bitcast_convert,
    "compare": _compare,
    "fma": _fma,
    "select": lambda low, inst, chooser, *choices: low.b.elementwise(
        "select", chooser, *_promoted(low.b, inst, choices)
    ),
    "clamp": _clamp,
    "real": _part,
    "imag": _part,
    "complex": _complex,
    "is-finite": lambda low, inst, x: low.b.elementwise("is-finite", x, type=ElementType.PRED),
    "reduce-precision": _reduce_precision,
    "map": _map,
    **dict.fromkeys(("batch-norm-training", "batch-norm-inference", "batch-norm-grad"), _batch_norm),
}
