"""The innermost part of a matrix product: a strip of a few rows, whose sums stay in registers.

The right operand is read as panels, each two vectors wide. The first strip can make them while it multiplies, and
all strips ask memory for the block that comes next, so that neither costs time of its own.
"""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple

from hlotool.interp.codegen import numbers
from hlotool.interp.codegen.llvm import Function, Unit, Val, Variable, prefetch
from hlotool.interp.codegen.processor import WordProduct
from hlotool.interp.cpu.kernels.word_products import add_bfloat_products_plainly, add_products
from hlotool.interp.cpu.target import Target
from hlotool.ir.types import ElementType

PREFETCHED_ROWS = 16  # of the right operand, ahead of the one that is being packed
_STRETCH = 32  # steps of the depth between two rounds of asking for the next block
_LINE_BYTES = 64


class Form(NamedTuple):
    """What a routine is specialised for. An operand whose type is narrower than the result's is widened on the way."""

    left: ElementType
    right: ElementType
    packs: bool  # the right operand
    vectors: int  # of each panel that hold columns
    fetches_ahead: bool  # the rows of a right operand in place that the next pass takes
    words: WordProduct | None = None
    keeps_denormals: bool = True

    @property
    def suffix(self) -> str:
        return ".".join(each.name if isinstance(each, Enum) else str(each) for each in self)


class Strip(NamedTuple):
    """The arguments of a strip's function. Offsets and steps count elements."""

    a: Val
    row_offsets: Val
    a_offsets: Val  # along the depth
    panels: Val
    c: Val
    b: Val  # the block that is packed into the panels, if the form says so
    b_offsets: Val
    next_block: Val
    next_offsets: Val  # of the rows of it that this strip asks for
    next_rows: Val
    next_bytes: Val  # of one of its elements
    row_step: Val
    panel_step: Val
    rows: Val
    columns: Val
    depth: Val
    c_stride: Val
    adds: Val  # to what the result holds


_PARAMETERS = ["ptr noalias"] * 5 + ["ptr"] * 4 + ["i64"] * 8 + ["i1"]


class Strips:
    """`rows` by `columns` of the result stay in registers."""

    def __init__(self, type: ElementType, target: Target) -> None:
        self.type, self.scalar, self._target = type, numbers.register_type(type), target
        self.rows = 6 if target.vector_registers == 16 else 8
        self.columns = target.panel_bytes // type.bytes

    def load(self, pointer: Val, type: ElementType, lanes: int) -> Val:
        """Neighbours of an operand's type, in the result's."""
        value = numbers.decode(pointer.load(numbers.memory_type(type), lanes), type)
        return value if type is self.type else numbers.convert((value,), type, self.type)[0]

    def function(self, unit: Unit, size: int, form: Form) -> str:
        """Up to `size` rows of the result, through all the panels. Its arguments are a `Strip`."""
        name, scalar, lanes = f"strip{size}.{form.suffix}", self.scalar, self.columns
        if name in unit:
            return name
        f = Function(unit, _PARAMETERS)
        strip, in_panels = Strip(*f.parameters), scalar if form.packs else numbers.memory_type(form.right)
        offsets = (strip.row_offsets.at("i64", (strip.rows - 1).least(row)).load("i64") for row in range(size))
        rows = [strip.a.at(scalar, offset) for offset in offsets]
        rows_per_stretch = (strip.next_rows * _STRETCH + strip.depth - 1) // strip.depth
        with f.loop(0, strip.columns, lanes) as column:
            # Every register is in use. Given wider vectors or an unrolled loop, LLVM reorders the steps and spills.
            half, corner = lanes // 2, strip.c.at(scalar, column)
            sums = [[Variable(f.const(scalar, 0, half)) for _ in range(form.vectors)] for _ in rows]
            panel = Variable(strip.panels.at(in_panels, column // lanes * strip.panel_step))
            for at in range(size):
                prefetch(corner.at(scalar, strip.c_stride * at + (lanes - 1)))
            with f.loop(0, strip.depth, _STRETCH) as first:
                self._ask_for_next_block(strip, column, first // _STRETCH * rows_per_stretch, rows_per_stretch)
                with f.loop(first, (first + _STRETCH).least(strip.depth)) as k:
                    rights = self._row_of_panel(strip, form, panel.get(), column, k)
                    panel.set(panel.get().at(in_panels, strip.row_step))
                    offset = strip.a_offsets.at("i64", k).load("i64")
                    for row, totals in zip(rows, sums, strict=True):
                        left = row.at(scalar, offset).load(scalar).splat(half)
                        for right, total in zip(rights, totals, strict=True):
                            total.set(self._added(total.get(), left, right, form))
            joined = [totals[0].get().shuffle(range(lanes), totals[-1].get()) for totals in sums]
            self._write(joined, corner, strip.c_stride, strip.rows, (strip.columns - column).least(lanes), strip.adds)
        return f.finish(name, "noinline")

    def _fetch_row(self, start: Val, type: ElementType) -> None:
        for line in range(0, self.columns * type.bytes, _LINE_BYTES):
            prefetch(start.at("i8", line), level=2)

    def _ask_for_next_block(self, strip: Strip, column: Val, first_row: Val, count: Val) -> None:
        with column.function.loop(first_row, (first_row + count).least(strip.next_rows)) as row:
            offset = strip.next_offsets.at("i64", row).load("i64") + column
            self._fetch_row(strip.next_block.at("i8", offset * strip.next_bytes), self.type)

    def _row_of_panel(self, strip: Strip, form: Form, place: Val, column: Val, k: Val) -> list[Val]:
        """The vectors at a `place` in a panel. A strip that packs takes them from the operand, and puts them there."""
        stored, half, source = numbers.memory_type(form.right), self.columns // 2, place
        if form.packs:
            offsets = (strip.b_offsets.at("i64", k + ahead).load("i64") for ahead in (0, PREFETCHED_ROWS))
            source, later = (strip.b.at(stored, offset + column) for offset in offsets)
            self._fetch_row(later, form.right)
        elif form.fetches_ahead:
            self._fetch_row(place.at(stored, strip.depth * strip.row_step), form.right)
        vectors = [self.load(source.at(stored, at * half), form.right, half) for at in range(form.vectors)]
        for at, vector in enumerate(vectors) if form.packs else ():
            place.at(self.scalar, at * half).store(vector)
        return vectors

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
        for at, lanes in in_halves(columns, self.columns):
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


def in_halves(count: Val, most: int) -> Iterator[tuple[Val, int]]:
    """Emits the caller's loop body once for each power of two in a count, with where that piece starts."""
    for lanes in (most >> shift for shift in range(most.bit_length())):
        with count.function.when((count & lanes).differs(0)):
            yield count & -2 * lanes, lanes
