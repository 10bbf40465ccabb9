"""Making the routine node for a batch of matrices: choosing its method, and laying out its operands and results."""

import math
import os
from collections.abc import Callable, Sequence

from hlotool.interp.codegen import lapack_library
from hlotool.interp.codegen.builder import LoweringBuilder
from hlotool.interp.codegen.lowering.context import NotCompiled
from hlotool.interp.codegen.nodes import Dims, Node, merged_extents, strides_of, view_strides
from hlotool.interp.codegen.routines import BLOCK_SIZE, ClearCounters, Factorisation, MatrixLayout, Method
from hlotool.ir.graph import Inst
from hlotool.ir.types import ElementType
from hlotool.passes.transform.library.config import config_entries

S32, S64 = ElementType.S32, ElementType.S64
Result = tuple[ElementType, int, int]  # the type, rows and columns of each matrix

_HAVE_PANELS = frozenset(["potrf", "getrf", "geqrf", "orgqr"])
# In elements of the largest matrix. Alone, our loops win only while LAPACK's time goes into being called.
_MOST_OWN_ALONE = 100
_MOST_OWN_IN_LANES = {"potrf": 640, "getrf": 640, "trsm": 640, "geqrf": 1024, "orgqr": 1024}
_LEAST_BATCH_IN_LANES = 8
_MOST_STAGED = 4096
_LEAST_PANELLED_SIDE = 160
_MOST_PANELLED_BATCH = 16


def require(condition: object) -> None:
    """The verifier knows nothing about a custom-call's operands. The reference engine says what is wrong with them."""
    if not condition:
        raise NotCompiled


def swapped(b: LoweringBuilder, x: Node) -> Node:
    rank = len(x.dims)
    return b.transpose(x, [*range(rank - 2), rank - 1, rank - 2])


def as_column(b: LoweringBuilder, vector: Node) -> Node:
    return b.reshape(vector, (*vector.dims, 1))


def as_matrices(b: LoweringBuilder, x: Node) -> Node:
    """An operand in a type that LAPACK has."""
    require(len(x.dims) >= 2 and x.size and (x.type.is_float or x.type.is_complex))
    return b.convert(x, ElementType.F32) if x.type.bits < 32 else x


def _method(name: str, x: Node, largest: int) -> Method:
    batch = math.prod(x.dims[:-2])
    if name in _MOST_OWN_IN_LANES and not x.type.is_complex:
        most = _MOST_OWN_IN_LANES[name] if batch >= _LEAST_BATCH_IN_LANES else _MOST_OWN_ALONE
        if largest <= most:
            return Method.OWN
    require(largest < 1 << lapack_integer().bits - 1)
    if largest <= _MOST_STAGED:
        return Method.STAGED
    has_panels = name in _HAVE_PANELS and min(x.dims[-2:]) >= _LEAST_PANELLED_SIDE and batch <= _MOST_PANELLED_BATCH
    return Method.PANELS if has_panels else Method.DIRECT


def has_routines() -> bool:
    """Numba's own switch leaves the work of the `@njit` routines to the reference engine."""
    return os.environ.get("NUMBA_DISABLE_JIT", "0").strip() in ("", "0")


def lapack_integer() -> ElementType:
    spelling = lapack_library.spelling()
    if spelling is None or not has_routines():
        raise NotCompiled
    return S64 if spelling.integer_bits == 64 else S32


def _layout(dims: Dims, offset: int, strides: Sequence[int]) -> MatrixLayout:
    return MatrixLayout(dims[-2], dims[-1], offset, merged_extents(dims[:-2], strides[:-2]), strides[-2], strides[-1])


def _dense(dims: Dims, by_columns: bool) -> MatrixLayout:
    layout = _layout(dims, 0, strides_of(dims))
    return layout._replace(row_stride=1, column_stride=layout.rows) if by_columns else layout


def _in_place(x: Node) -> tuple[Node, MatrixLayout]:
    """The array in memory behind an operand, and where the matrices lie in it."""
    if x.op == "view" and len(x.operands) == 1:
        return x.operands[0], _layout(x.dims, *view_strides(x))
    return x, _dense(x.dims, by_columns=False)


def _placed(b: LoweringBuilder, name: str, method: Method, operands: Sequence[Node]) -> list[tuple[Node, MatrixLayout]]:
    if method.copies_to_stack:
        return [_in_place(x) for x in operands]
    if name != "trsm":
        return [(swapped(b, x), _dense(x.dims, by_columns=True)) for x in operands]
    # Transposing the triangle would cost more than solving for a few columns, and BLAS can read it either way.
    triangle, sides = operands
    source, layout = _in_place(triangle)
    least, most = sorted((layout.row_stride, layout.column_stride))
    if least != 1 or most < layout.rows:
        source, layout = triangle, _dense(triangle.dims, by_columns=False)
    return [(source, layout), (sides, _dense(sides.dims, by_columns=False))]


def factorise(
    b: LoweringBuilder,
    name: str,
    operands: Sequence[Node],
    more: Sequence[Result] = (),
    options: str = "",
    overwritten: int = 1,
    workspace: Sequence[tuple[ElementType, int]] = (),
) -> list[Node]:
    """The last operands as the routine leaves them, and then `more` results. An integer type stands for LAPACK's."""
    main = operands[-1]
    batch = main.dims[:-2]
    require(all(x.dims[:-2] == batch and (x.type is main.type or x.type.is_integer) for x in operands))
    results = [*((x.type, x.dims[-2], x.dims[-1]) for x in operands[-overwritten:]), *more]
    sizes = [*(math.prod(x.dims[-2:]) for x in operands), *(rows * columns for _, rows, columns in results)]
    method = _method(name, main, max(sizes))
    if method is not Method.OWN:
        integer = lapack_integer()
        require(all(size < 1 << integer.bits - 1 for _, size in workspace))
        results += [(type, size, 1) for type, size in workspace]
        results = [(integer if type.is_integer else type, rows, columns) for type, rows, columns in results]
    by_columns = not method.copies_to_stack and name != "trsm"
    sources, layouts = zip(*_placed(b, name, method, operands), strict=True)
    targets = tuple(_dense((*batch, rows, columns), by_columns) for _, rows, columns in results)
    wanted = overwritten + len(more)
    how = Factorisation(name, options, method, math.prod(batch), layouts, targets, overwritten, wanted)
    if method is Method.PANELS:
        sources += (*b.whole("routine", sources, ClearCounters(how), [(S64, (how.batch, 2))]),)
    shapes = [(type, (*batch, *(sides[::-1] if by_columns else sides))) for type, *sides in results]
    if method.copies_to_stack:  # the workspace is on the stack too
        shapes[wanted:] = [(type, (1,)) for type, _ in shapes[wanted:]]
    found = b.whole("routine", sources, how, shapes)[:wanted]
    return [swapped(b, x) for x in found] if by_columns else found


def as_vector(b: LoweringBuilder, column: Node) -> Node:
    return b.reshape(column, column.dims[:-1])


def as_scalar(b: LoweringBuilder, matrix: Node) -> Node:
    return b.reshape(matrix, matrix.dims[:-2])


def as_squares(b: LoweringBuilder, x: Node) -> Node:
    x = as_matrices(b, x)
    require(x.dims[-1] == x.dims[-2])
    return x


def setting(inst: Inst, name: str) -> object:
    return config_entries(inst.common.backend_config).get(name)


def option(inst: Inst, name: str, letters: str) -> str:
    """LAPACK's options are letters, which the configuration holds as their codes."""
    code = setting(inst, name)
    for letter in letters:
        if code == ord(letter):
            return letter
    raise NotCompiled


def permutation(b: LoweringBuilder, pivots: Node, rows: int) -> Node:
    """The order that the swaps of an LU factorisation leave the rows in. The pivots count from 0."""
    batch = pivots.dims[:-1]
    layouts = (_dense((*batch, pivots.dims[-1], 1), by_columns=True),), (_dense((*batch, rows, 1), by_columns=True),)
    how = Factorisation("permutation", "", Method.DIRECT, math.prod(batch), *layouts, overwritten=0, wanted=1)
    return b.whole("routine", [pivots], how, [(S32, (*batch, rows))])[0]


def blocked_workspace(x: Node) -> tuple[ElementType, int]:
    """Room for a block of reflectors along each side, and for its triangular factor."""
    rows, columns = x.dims[-2:]
    return x.type, min(BLOCK_SIZE, rows, columns) * (rows + columns) + (BLOCK_SIZE + 1) * BLOCK_SIZE


# The rule for a custom-call, and the numbers of operands that it takes.
Target = tuple[Callable[..., list[Node]], tuple[int, ...]]


def family(real_name: str, complex_name: str, rule: Callable[..., list[Node]], *arities: int) -> dict[str, Target]:
    names = [*(prefix + real_name for prefix in "sd"), *(prefix + complex_name for prefix in "cz")]
    return {f"lapack_{name}_ffi": (rule, arities) for name in names}
