"""The custom-calls that have kernels. Those that plain ops can express were expanded before the lowering."""

from hlotool.interp.base.values import dtype_of
from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering import eigenproblems, factorisations
from hlotool.interp.codegen.lowering.context import Context, Rule
from hlotool.interp.codegen.lowering.matrices import Target, has_routines, require
from hlotool.interp.codegen.lowering.random_bits import threefry
from hlotool.interp.codegen.nodes import Node
from hlotool.interp.codegen.routines import SparseProduct
from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.own import is_jitted, own_function

_NUMBA_TYPES = "?bhilqBHILQfdFD"  # NumPy's letters


def _csr_product(b: LoweringBuilder, inst: Inst, values: Node, starts: Node, columns: Node, x: Node) -> list[Node]:
    require(len(values.dims) == 1 and columns.dims == values.dims and len(starts.dims) == 1 and len(x.dims) in (1, 2))
    require(all(each.type.is_signed and each.type.bits >= 32 for each in (starts, columns)))
    require(values.type is x.type and not x.type.is_integer and x.type.bits >= 32)
    require(values.size and x.size and starts.size > 1 and has_routines())
    return b.whole("routine", [values, starts, columns, x], SparseProduct(), [(x.type, (starts.size - 1, *x.dims[1:]))])


def _threefry(b: LoweringBuilder, inst: Inst, *operands: Node) -> list[Node]:
    require(all((x.type, x.dims) == (ElementType.U32, operands[0].dims) for x in operands))
    return list(threefry(b, *operands))


TARGETS: dict[str, Target] = {
    **factorisations.TARGETS,
    **eigenproblems.TARGETS,
    "cpu_csr_sparse_dense_ffi": (_csr_product, (4,)),
    "cu_threefry2x32_ffi": (_threefry, (4,)),
    "hip_threefry2x32_ffi": (_threefry, (4,)),
    "oneapi_threefry2x32_ffi": (_threefry, (4,)),
}


def runs_jitted(inst: Inst) -> bool:
    """Whether a user gave a call an `@njit` function, and it takes and gives only arrays of types that Numba has."""
    if inst.opcode != "custom-call" or not is_jitted(own_function(inst)):
        return False
    shapes = (*(operand.shape for operand in inst.operands), *inst.shape.leaves())
    return all(shape.is_array and dtype_of(shape.element_type).char in _NUMBA_TYPES for shape in shapes)


def _custom_call(low: Context, inst: Instruction[a.CustomCall], *operands: Node) -> list[Node]:
    target = inst.attrs.custom_call_target
    require(target in TARGETS and not own_function(inst))
    rule, arities = TARGETS[target]
    require(len(operands) in arities)
    results = rule(low.b, inst, *operands)
    declared = inst.shape.elements if inst.shape.is_tuple else (inst.shape,)
    require(all(shape.is_array for shape in declared))
    require([(x.dims, x.type.kind) for x in results] == [(shape.dims, shape.element_type.kind) for shape in declared])
    return results


RULES: dict[str, Rule] = {"custom-call": _custom_call}
