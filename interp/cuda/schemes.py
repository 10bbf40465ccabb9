"""Choosing from its shape how threads share a reduction.

Every pattern of dimensions is seen as [kept, folded]. A *group* of threads takes one *piece* of one output, or of one
vector of outputs, a *tile* at a time. Where there are several pieces, a further kernel reduces their results.
Nothing here depends on the GPU at hand, so the order of the arithmetic is the same on all.

The scheme follows from the dimension along which the inputs are contiguous. A block has 256 threads.

- `full_reduction`, where nothing is kept, and `row_reduction`, where a folded dimension is contiguous: up to 256
  threads for an output, combined by shuffles and then shared memory.
- `short_rows_reduction`: 1 to 16 threads for an output, so several rows to a warp.
- `column_reduction` and `middle_axis_reduction`, where a kept dimension is contiguous: a warp's threads take
  neighbouring columns.

A thread loads 128 bits at a time, four times over before it uses the first; it takes fewer where there are several
inputs or much arithmetic, and narrower loads where rows do not start at multiples of 16 bytes. With few rows the pieces
are short, so that f32[6,100000] gets 150 blocks.
"""

from dataclasses import dataclass

from hlotool.interp.codegen.expressions import Affine, Expr, walk
from hlotool.interp.codegen.functions import OPCODES
from hlotool.interp.codegen.nests import Store
from hlotool.interp.codegen.nodes import FoldOrder
from hlotool.interp.cuda.threads import BLOCK, WARP, WIDEST, Loop, loads_in, steps_of
from hlotool.interp.cuda.vectors import lanes_for, streamed

FEW_THREADS = 1 << 17  # fewer leave much of a large GPU idle

_SECTOR = 32  # the bytes that memory delivers at once
_IN_FLIGHT = 4 * WIDEST  # bytes that a thread asks for before it uses the first
_LONGEST_TILE = 1024  # instructions for one thread, roughly
_ENOUGH_THREADS = 1 << 21  # several times what the largest GPU holds, so that the last wave matters little
_SHORTEST_PIECE = 4  # tiles, unless that leaves too few threads
_FEWEST_PIECES = 4  # that are worth a second launch
_LONGEST_PIECE = 256  # tiles; one accumulator would lose digits over more
_MOST_THREADS = 1 << 28
_SHARED_PER_THREAD = 64  # bytes


@dataclass(frozen=True)
class Reduction:
    """Over the `folded` loops, `function` combines `inits` and the stores' values. Loops are outermost first."""

    kept: list[Loop]
    folded: list[Loop]
    stores: list[Store]
    function: list[Expr]
    inits: list[Expr]
    identities: list[Expr]  # empty unless the function is a monoid
    order: FoldOrder


@dataclass(frozen=True)
class Scheme:
    """Members of a group are `spacing` threads apart. The lanes of a vector go along the last loop of their kind."""

    name: str
    kept: list[Loop]
    folded: list[Loop]
    kept_lanes: int
    folded_lanes: int
    members: int
    spacing: int
    unroll: int  # vectors that a member takes from a tile

    @property
    def outputs(self) -> int:
        """In vectors, as `length` is."""
        return steps_of(self.kept) // self.kept_lanes

    @property
    def length(self) -> int:
        return steps_of(self.folded) // self.folded_lanes

    @property
    def within_tile(self) -> list[Loop]:
        """The innermost folded loops that fit into a tile. Every tile starts where they do."""
        room = self.members * self.unroll * self.folded_lanes
        return next(self.folded[at:] for at in range(1, len(self.folded) + 1) if steps_of(self.folded[at:]) <= room)

    @property
    def tile(self) -> int:
        """Whole runs of the inner loops, so that a member's place in them is worked out once and not for each tile."""
        run = max(steps_of(self.within_tile) // self.folded_lanes, 1)
        return self.members * self.unroll // run * run

    def tiles_per_piece(self, reduction: Reduction) -> int:
        tiles, threads = -(-self.length // self.tile), self.outputs * self.members
        waits_for_memory = any(load.variables for load in loads_in(store.value for store in reduction.stores))
        is_starved = waits_for_memory and threads * (tiles // _SHORTEST_PIECE) < FEW_THREADS
        shortest = max(1 if is_starved else _SHORTEST_PIECE, 64 // (self.tile * self.folded_lanes))
        if reduction.order is FoldOrder.LEFT or tiles <= _FEWEST_PIECES * shortest:
            return tiles
        wanted = max(_ENOUGH_THREADS // threads, -(-tiles // _LONGEST_PIECE))
        pieces = max(min(wanted, tiles // shortest, _MOST_THREADS // threads), 1)
        return -(-tiles // pieces)


def power_of_two_up_to(limit: int) -> int:
    """The largest power of two up to a limit, or 1."""
    return 1 << max(limit.bit_length() - 1, 0)


def _last(loop: Loop, loops: list[Loop]) -> list[Loop]:
    return [*(each for each in loops if each is not loop), loop]


def instructions_in(values: list[Expr]) -> int:
    """Roughly, for one element."""
    return sum(20 if expr.op in OPCODES else 1 for expr in walk(values))


def _unroll(values: list[Expr], loads: list[Expr], lanes: int) -> int:
    """Enough loads to hide the latency of memory, unless the arithmetic does that and the registers would run out."""
    streams = sum(load.type.bytes * lanes for load in loads) or WIDEST
    weight = lanes * instructions_in(values)
    return power_of_two_up_to(min(max(_IN_FLIGHT // streams, 2), _LONGEST_TILE // weight, 16))


def scheme_for(reduction: Reduction) -> Scheme:
    kept, folded, order = reduction.kept, reduction.folded, reduction.order
    values = [store.value for store in reduction.stores]
    loads = loads_in(values)
    # Only a commutative reducer lets the folded loops change places.
    choices = [*reversed(folded if order is FoldOrder.ANY else folded[-1:]), *reversed(kept)]
    along = max(choices, key=lambda loop: sum(load.data[0].bytes for load in streamed(loads, loop)))
    is_row, streams = along in folded, streamed(loads, along)
    offset, size = (streams[0].data[1], streams[0].type.bytes) if streams else (Affine(), 4)
    lanes = lanes_for(offset, size, along, kept + folded, is_row and len(folded) == 1)
    if not is_row:
        lanes = min(
            lanes, power_of_two_up_to(_SHARED_PER_THREAD // sum(each.type.bytes for each in reduction.function))
        )
    unroll = _unroll([*values, *reduction.function], streams, lanes)
    kept, folded = (kept, _last(along, folded)) if is_row else (_last(along, kept), folded)
    kept_lanes, folded_lanes = (1, lanes) if is_row else (lanes, 1)
    length = steps_of(folded) // folded_lanes

    # Where the contiguous run is short, it is neighbouring outputs that lie side by side in memory.
    if is_row and not (kept and len(folded) > 1 and along.extent * size < _SECTOR):
        most = {FoldOrder.ANY: BLOCK, FoldOrder.KEPT: WARP, FoldOrder.LEFT: 1}[order]
        sector = _SECTOR // (lanes * size) if order is FoldOrder.ANY else 1
        members = power_of_two_up_to(min(max(length // unroll, sector), length, most))
        name = "full" if not kept else "row" if members >= WARP else "short_rows"
        spacing = 1
    else:
        width = min(power_of_two_up_to(2 * (kept[-1].extent // kept_lanes) - 1), WARP)
        members = power_of_two_up_to(min(length // unroll, BLOCK // width)) if order is FoldOrder.ANY else 1
        name, spacing = "column" if len(kept) == 1 else "middle_axis", BLOCK // members
    return Scheme(f"{name}_reduction", kept, folded, kept_lanes, folded_lanes, members, spacing, unroll)
