"""The routine behind all matrix products of one type.

It finds the rows and the depth of its left operand through tables of offsets, so the patches of a convolution are
never copied. It goes through the right operand in blocks that stay in the cache, and packs each into the panels that
`strips` read, unless it is told where they are.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.llvm import Function, Unit, Val, Variable
from hlotool.interp.codegen.nodes import Extents
from hlotool.interp.cpu.kernels.strips import PREFETCHED_ROWS, Form, Strip, Strips, in_halves
from hlotool.ir.types import ElementType

MOST_DEPTH = 256  # summed in registers before the result is touched
MOST_NARROW_DEPTH = 1024  # the same with one panel, where the time goes into reading long runs of the left operand
PACKED_BYTES = 256 << 10  # half of a small second-level cache
_MOST_ROWS = 1536


class Blocking(NamedTuple):
    """The depth and the columns of the right operand that one pass over the rows takes.

    Where it is read in place, the steps are the elements from one of a panel's rows, and one panel, to the next.
    """

    depth: int
    columns: int
    row_step: int = 0
    panel_step: int = 0


def extents_table(unit: Unit, extents: Extents) -> str:
    """How many extents there are, then each size and stride, innermost first."""
    return unit.table([len(extents), *(number for pair in reversed(extents) for number in pair)])


def _offsets_routine(unit: Unit) -> str:
    """Writes the offsets of `count` positions, from `start` on."""
    if "offsets" in unit:
        return "offsets"
    function = Function(unit, ["ptr noalias", "ptr noalias", "i64", "i64"])
    out, extents, start, count = function.parameters
    rank, run, stride = (extents.at("i64", at).load("i64") for at in range(3))
    filled = Variable(function.index(0))
    with function.forever() as done:
        first = filled.get()
        function.jump_if(first >= count, done)
        rest, offset = Variable(start + first), Variable(function.index(0))
        with function.loop(0, rank) as axis:
            size, step = (extents.at("i64", axis * 2 + at).load("i64") for at in (1, 2))
            offset.set(offset.get() + rest.get() % size * step)
            rest.set(rest.get() // size)
        length = (run - (start + first) % run).least(count - first)
        with function.loop(0, length) as at:
            out.at("i64", first + at).store(offset.get() + at * stride)
        filled.set(first + length)
    return function.finish("offsets", "noinline")


def product_routine(unit: Unit, strips: Strips, form: Form) -> str:
    """Its arguments are `strip_functions`, the three arrays, three tables of extents, five sizes, and a `Blocking`."""
    name = f"matmul.{strips.type}.{form.left}.{form.right}.{form.packs}"
    scalar, stored = strips.scalar, numbers.memory_type(form.right)
    if name in unit:
        return name
    f = Function(unit, ["ptr"] * 9 + ["i64"] * 9)
    a, b, c, a_rows, a_depth, b_depth, first_row, rows, columns, depth, c_stride = f.parameters[3:14]
    piece, span, row_step, panel_step = f.parameters[14:]
    packed, row_offsets = f.allocate(f"[{PACKED_BYTES} x i8]", 64), f.allocate(f"[{_MOST_ROWS} x i64]")
    a_offsets, b_offsets = (f.allocate(f"[{2 * MOST_NARROW_DEPTH} x i64]") for _ in range(2))
    offsets, widens = _offsets_routine(unit), form.left is not strips.type
    with f.loop(0, rows, _MOST_ROWS) as top:
        height = (rows - top).least(_MOST_ROWS)
        f.call(offsets, "void", [row_offsets, a_rows, first_row + top, height])
        # Each strip asks for so many rows of the next block.
        share = (piece * strips.rows + height - 1) // height if form.packs else f.index(0)
        with f.loop(0, columns, span) as left, f.loop(0, depth, piece) as front:
            width, length = (columns - left).least(span), (depth - front).least(piece)
            f.call(offsets, "void", [a_offsets, a_depth, f.index(0) if widens else front, length])
            block, next_block = b.at(stored, left), b.at(stored, (front + length < depth).select(left, left + width))
            if form.packs:
                # Past the last row, the offsets start again from the first, as the next block does.
                f.call(offsets, "void", [b_offsets, b_depth, front, length + piece.greatest(PREFETCHED_ROWS)])
                _pack_last_panel(strips, packed, block, form.right, b_offsets, length, width)
                panels, steps = packed, (f.index(strips.columns), length * strips.columns)
            else:
                panels = b.at(stored, front * row_step + left // strips.columns * panel_step)
                steps = row_step, panel_step
            with f.loop(0, height, strips.rows) as row:
                count, source = (height - row).least(strips.rows), (a, row_offsets.at("i64", row))
                if widens:
                    source = _widened(strips, *source, form.left, count, front, length)
                asked = (row // strips.rows * share).least(piece)
                ahead = next_block, b_offsets.at("i64", length + asked), (piece - asked).least(share)
                strip = Strip(
                    *source, a_offsets, panels, c.at(scalar, (top + row) * c_stride + left), block, b_offsets,
                    *ahead, f.index(form.right.bytes), *steps, count, width, length, c_stride, front.differs(0),
                )  # fmt: skip
                _multiply(strips, strip, f.parameters[:3], row.equals(0) if form.packs else None)
    return f.finish(name, "noinline")


def strip_functions(unit: Unit, strips: Strips, form: Form, has_short_strip: bool) -> list[str]:
    """The names of a product's first strip, its usual one, and the one for a last few rows. Some may be the same."""
    first = form._replace(left=strips.type)
    later = first._replace(right=strips.type, packs=False) if form.packs else first
    short = strips.rows // 2 if has_short_strip else strips.rows
    return [strips.function(unit, *each) for each in ((strips.rows, first), (strips.rows, later), (short, later))]


def _multiply(strips: Strips, strip: Strip, functions: Sequence[Val], packs: Val | None) -> None:
    """A strip that `packs` does so for the whole panels, and leaves a last partial one to the usual function."""
    f, (first, usual, short) = strip.a.function, functions
    if packs:
        whole = packs.select(strip.columns & -strips.columns, 0)
        with f.when(whole > 0):
            f.call(first, "void", strip._replace(columns=whole))
        panels, c = strip.panels.at(strips.scalar, whole * strip.depth), strip.c.at(strips.scalar, whole)
        strip = strip._replace(panels=panels, c=c, columns=strip.columns - whole)
    f.call((strip.rows > strips.rows // 2).select(usual, short), "void", strip)


def _widened(
    strips: Strips, a: Val, row_offsets: Val, type: ElementType, count: Val, front: Val, length: Val
) -> tuple[Val, Val]:
    """A piece of some rows, whose depth is contiguous, in the result's type; and the offset of each row there."""
    f, stored, step = a.function, numbers.memory_type(type), MOST_NARROW_DEPTH + strips.columns
    rows, whole = f.allocate(f"[{strips.rows * step} x {strips.scalar}]", 64), length & -strips.columns
    with f.loop(0, count) as row:
        source = a.at(stored, row_offsets.at("i64", row).load("i64") + front)
        target = rows.at(strips.scalar, row * step)
        for start, stop, lanes in ((f.index(0), whole, strips.columns), (whole, length, 1)):
            with f.loop(start, stop, lanes) as k:
                target.at(strips.scalar, k).store(strips.load(source.at(stored, k), type, lanes))
    return rows, f.address_of(f.unit.table([row * step for row in range(strips.rows)]))


def _pack_last_panel(
    strips: Strips, packed: Val, b: Val, type: ElementType, offsets: Val, length: Val, width: Val
) -> None:
    """If the columns do not fill it, in which case zeros do."""
    f, scalar, stored, whole = b.function, strips.scalar, numbers.memory_type(type), width & -strips.columns
    with f.when(whole < width), f.loop(0, length) as k:
        source = b.at(stored, offsets.at("i64", k).load("i64") + whole)
        target = packed.at(scalar, whole * length + k * strips.columns)
        target.store(f.const(scalar, 0, strips.columns))
        for at, lanes in in_halves(width - whole, strips.columns // 2):
            target.at(scalar, at).store(strips.load(source.at(stored, at), type, lanes))
