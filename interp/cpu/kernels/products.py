"""The routine behind all matrix products of one type.

It finds the rows and the depth of its left operand through tables of offsets, so the patches of a convolution are
never copied. The right operand is read as panels, each two vectors wide, which it packs unless told where they are.
"""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.llvm import Function, Unit, Val, Variable, prefetch
from hlotool.interp.codegen.nodes import Extents
from hlotool.interp.codegen.processor import WordProduct
from hlotool.interp.cpu.kernels.word_products import add_bfloat_products_plainly, add_products
from hlotool.interp.cpu.target import Target
from hlotool.ir.types import ElementType

MOST_DEPTH = 256  # summed in registers before the result is touched
MOST_NARROW_DEPTH = 1024  # the same with one panel, where the time goes into reading long runs of the left operand
PACKED_BYTES = 256 << 10  # half of a small second-level cache
_MOST_ROWS = 1536
_PACKED_ROWS = 8  # that are read side by side, which memory delivers faster than one
_PREFETCHED_ROWS = 2 * _PACKED_ROWS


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


class Form(NamedTuple):
    """What a routine is specialised for. An operand whose type is narrower than the result's is widened on the way."""

    left: ElementType
    right: ElementType
    packs: bool  # the right operand
    vectors: int  # of each panel that hold columns
    fetches_ahead: bool  # the rows of the right operand that the next pass takes
    words: WordProduct | None = None
    keeps_denormals: bool = True

    @property
    def suffix(self) -> str:
        return ".".join(each.name if isinstance(each, Enum) else str(each) for each in self)


class Product:
    """`rows` by `columns` of the result stay in registers."""

    def __init__(self, type: ElementType, target: Target) -> None:
        self.type, self.scalar, self._target = type, numbers.register_type(type), target
        self.rows = 6 if target.vector_registers == 16 else 8
        self.columns = target.panel_bytes // type.bytes

    def _load(self, pointer: Val, type: ElementType, lanes: int) -> Val:
        value = numbers.decode(pointer.load(numbers.memory_type(type), lanes), type)
        return value if type is self.type else numbers.convert((value,), type, self.type)[0]

    def routine(self, unit: Unit, form: Form) -> str:
        """Its arguments are the three arrays, three tables of extents, five sizes, and a `Blocking`."""
        name, scalar, stored = f"matmul.{self.type}.{form.suffix}", self.scalar, numbers.memory_type(form.right)
        if name in unit:
            return name
        f = Function(unit, ["ptr"] * 6 + ["i64"] * 9)
        a, b, c, a_rows, a_depth, b_depth, first_row, rows, columns, depth, c_stride = f.parameters[:11]
        piece, span, row_step, panel_step = f.parameters[11:]
        packed, row_offsets = f.allocate(f"[{PACKED_BYTES} x i8]", 64), f.allocate(f"[{_MOST_ROWS} x i64]")
        a_offsets, b_offsets = (f.allocate(f"[{MOST_NARROW_DEPTH + _PREFETCHED_ROWS} x i64]") for _ in range(2))
        offsets, widens = _offsets_routine(unit), form.left is not self.type
        in_strips = form._replace(left=self.type, right=self.type if form.packs else form.right, packs=False)
        with f.loop(0, rows, _MOST_ROWS) as top:
            height = (rows - top).least(_MOST_ROWS)
            f.call(offsets, "void", [row_offsets, a_rows, first_row + top, height])
            with f.loop(0, columns, span) as left, f.loop(0, depth, piece) as front:
                width, length = (columns - left).least(span), (depth - front).least(piece)
                f.call(offsets, "void", [a_offsets, a_depth, f.index(0) if widens else front, length])
                if form.packs:
                    f.call(offsets, "void", [b_offsets, b_depth, front, length + _PREFETCHED_ROWS])
                    self._pack(packed, b.at(stored, left), form.right, b_offsets, length, width)
                    panels, steps = packed, [f.index(self.columns), length * self.columns]
                else:
                    panels = b.at(stored, front * row_step + left // self.columns * panel_step)
                    steps = [row_step, panel_step]
                with f.loop(0, height, self.rows) as row:
                    count, strip = (height - row).least(self.rows), [a, row_offsets.at("i64", row)]
                    if widens:
                        strip = self._widened(strip[0], strip[1], form.left, count, front, length)
                    corner = c.at(scalar, (top + row) * c_stride + left)
                    arguments = [*strip, a_offsets, panels, corner, *steps]
                    arguments += [count, width, length, c_stride, front.differs(0)]
                    for size, smaller in ((self.rows, self.rows // 2), (self.rows // 2, 0)):
                        with f.when((count <= size) & (count > smaller)):
                            f.call(self._strip(unit, size, in_strips), "void", arguments)
        return f.finish(name, "noinline")

    def _widened(self, a: Val, row_offsets: Val, type: ElementType, count: Val, front: Val, length: Val) -> list[Val]:
        """A piece of some rows, whose depth is contiguous, in the result's type; and the offset of each row there."""
        f, stored, step = a.function, numbers.memory_type(type), MOST_NARROW_DEPTH + self.columns
        strip, whole = f.allocate(f"[{self.rows * step} x {self.scalar}]", 64), length & -self.columns
        with f.loop(0, count) as row:
            source = a.at(stored, row_offsets.at("i64", row).load("i64") + front)
            target = strip.at(self.scalar, row * step)
            for start, stop, lanes in ((f.index(0), whole, self.columns), (whole, length, 1)):
                with f.loop(start, stop, lanes) as k:
                    target.at(self.scalar, k).store(self._load(source.at(stored, k), type, lanes))
        return [strip, f.address_of(f.unit.table([row * step for row in range(self.rows)]))]

    def _pack(self, packed: Val, b: Val, type: ElementType, offsets: Val, length: Val, width: Val) -> None:
        """As panels of [length, columns], the last filled up with zeros."""
        f, scalar, stored, whole = b.function, self.scalar, numbers.memory_type(type), width & -self.columns

        def row_at(k: Val) -> Val:
            return b.at(stored, offsets.at("i64", k).load("i64"))

        with f.loop(0, length, _PACKED_ROWS) as first, f.loop(0, whole, self.columns) as column:
            for k in ((first + row).least(length - 1) for row in range(_PACKED_ROWS)):
                source, later = (row_at(k + ahead).at(stored, column) for ahead in (0, _PREFETCHED_ROWS))
                prefetch(later, level=2)
                packed.at(scalar, column * length + k * self.columns).store(self._load(source, type, self.columns))
        with f.when(whole < width), f.loop(0, length) as k:
            last = packed.at(scalar, whole * length + k * self.columns)
            last.store(f.const(scalar, 0, self.columns))
            for at, lanes in _in_halves(width - whole, self.columns // 2):
                last.at(scalar, at).store(self._load(row_at(k).at(stored, whole + at), type, lanes))

    def _strip(self, unit: Unit, size: int, form: Form) -> str:
        """Up to `size` rows of the result, through all the panels."""
        name, scalar, lanes = f"strip{size}.{form.suffix}", self.scalar, self.columns
        stored = numbers.memory_type(form.right)
        if name in unit:
            return name
        f = Function(unit, ["ptr noalias"] * 5 + ["i64"] * 6 + ["i1"])
        a, row_offsets, a_offsets, panels, c, row_step, panel_step, count, width, length, c_stride, adds = f.parameters
        rows = [a.at(scalar, row_offsets.at("i64", (count - 1).least(row)).load("i64")) for row in range(size)]
        with f.loop(0, width, lanes) as column:
            # Every register is in use. Given wider vectors or an unrolled loop, LLVM reorders the steps and spills.
            half, corner = lanes // 2, c.at(scalar, column)
            sums = [[Variable(f.const(scalar, 0, half)) for _ in range(form.vectors)] for _ in rows]
            panel = Variable(panels.at(stored, column // lanes * panel_step))
            for at in range(size):
                prefetch(corner.at(scalar, c_stride * at + (lanes - 1)))
            with f.loop(0, length) as k:
                rights = [self._load(panel.get().at(stored, at * half), form.right, half) for at in range(form.vectors)]
                for line in range(0, lanes * form.right.bytes, 64) if form.fetches_ahead else ():
                    prefetch(panel.get().at(stored, length * row_step).at("i8", line), level=2)
                offset = a_offsets.at("i64", k).load("i64")
                panel.set(panel.get().at(stored, row_step))
                for row, totals in zip(rows, sums, strict=True):
                    left = row.at(scalar, offset).load(scalar).splat(half)
                    for right, total in zip(rights, totals, strict=True):
                        total.set(self._added(total.get(), left, right, form))
            joined = [totals[0].get().shuffle(range(lanes), totals[-1].get()) for totals in sums]
            self._write(joined, corner, c_stride, count, (width - column).least(lanes), adds)
        return f.finish(name, "noinline")

    def _added(self, total: Val, left: Val, right: Val, form: Form) -> Val:
        if form.words is None:
            return left.fma(right, total) if left.is_float else left * right + total
        if form.words is WordProduct.BFLOATS and form.keeps_denormals:
            return add_bfloat_products_plainly(total, left, right)
        return add_products(form.words, total, left, right, self._target)

    def _write(self, sums: Sequence[Val], c: Val, stride: Val, rows: Val, columns: Val, adds: Val) -> None:
        f, scalar, lanes = c.function, self.scalar, self.columns
        is_whole = rows.equals(len(sums)) & columns.equals(lanes)
        places = [c.at(scalar, stride * row) for row in range(len(sums))]
        with f.when(is_whole & adds):
            for place, total in zip(places, sums, strict=True):
                place.store(place.load(scalar, lanes) + total)
        with f.when(is_whole & ~adds):
            for place, total in zip(places, sums, strict=True):
                place.store(total)
        with f.when(~is_whole):
            spilled = f.allocate(f"[{len(sums) * lanes} x {scalar}]", 64)
            for at, total in enumerate(sums):
                spilled.at(scalar, at * lanes).store(total)
            f.call(self._edge(f.unit), "void", [c, spilled, stride, rows, columns, adds])

    def _edge(self, unit: Unit) -> str:
        name, scalar = f"edge.{self.scalar}", self.scalar
        if name in unit:
            return name
        f = Function(unit, ["ptr noalias", "ptr noalias", "i64", "i64", "i64", "i1"])
        c, sums, stride, rows, columns, adds = f.parameters
        for at, lanes in _in_halves(columns, self.columns):
            with f.loop(0, rows) as row:
                place, value = (
                    c.at(scalar, row * stride + at),
                    sums.at(scalar, row * self.columns + at).load(scalar, lanes),
                )
                total = Variable(value)
                with f.when(adds):
                    total.set(place.load(scalar, lanes) + value)
                place.store(total.get())
        return f.finish(name, "noinline")


def _in_halves(count: Val, most: int) -> Iterator[tuple[Val, int]]:
    """Emits the caller's loop body once for each power of two in a count, with where that piece starts."""
    for lanes in (most >> shift for shift in range(most.bit_length())):
        with count.function.when((count & lanes).differs(0)):
            yield count & -2 * lanes, lanes
