"""Large factorisations, cut into panels of `width` columns that threads share.

One call is one turn: it draws the number of its panel from the counter `drawn`, applies each earlier panel to it as
soon as the counter `finished` has passed that one, and then factorises it. A thread only ever waits for a panel that
another is at work on, so any number of threads will do. The cuts depend on the matrix alone, and so do the results.

The result `a` starts as a copy of `source`. Both lie column by column.
"""

from hlotool.interp.codegen.routines import BLOCK_SIZE
from hlotool.interp.cpu.routines.drivers import fail_at_first_nan
from hlotool.interp.cpu.routines.primitives import Matrix, Vector, count_up, lapack, njit, read_count, yield_core


@njit
def _wait_for(finished: Vector, panels: int) -> None:
    while read_count(finished) < panels:
        yield_core()


@njit
def _copy_in(source: Matrix, a: Matrix, first: int, columns: int) -> None:
    lapack("lacpy", "A", len(a), columns, source[:, first:], a[:, first:])


@njit
def _note_failure(failure: Vector, first: int, info: int) -> None:
    """Keep the first step that fails, counted from 1 through the whole matrix."""
    if first == 0 or failure[0] == 0:
        failure[0] = first + info if info else 0


@njit
def potrf(width: int, drawn: Vector, finished: Vector, source: Matrix, a: Matrix, failure: Vector) -> None:
    first = count_up(drawn) * width
    columns = min(width, len(a) - first)
    below = first + columns
    diagonal, rest = a[first:, first:], a[below:, first:]
    _copy_in(source, a, first, columns)
    for done in range(0, first, width):
        _wait_for(finished, done // width + 1)
        beside = a[first:, done:]
        lapack("syrk", "LN", columns, width, -1.0, beside, 1.0, diagonal)
        lapack("gemm", "NC", len(rest), columns, width, -1.0, a[below:, done:], beside, 1.0, rest)
    _note_failure(failure, first, lapack("potrf", "L", columns, diagonal))
    lapack("trsm", "RLCN", len(rest), columns, 1.0, diagonal, rest)
    if below == len(a):
        fail_at_first_nan(a, failure)
    count_up(finished)


@njit
def getrf(
    width: int, drawn: Vector, finished: Vector, source: Matrix, a: Matrix, pivots: Vector, failure: Vector
) -> None:
    """Each panel has a second turn, which swaps its rows as the later panels did."""
    rows, all_columns = a.shape
    count, turn = -(-all_columns // width), count_up(drawn)
    first = turn % count * width
    columns = min(width, all_columns - first)
    panel = a[:, first:]
    if turn >= count:
        if first + columns < len(pivots):
            _wait_for(finished, count)
            lapack("laswp", columns, panel, first + columns + 1, len(pivots), pivots, 1)
        return
    _copy_in(source, a, first, columns)
    for done in range(0, min(first, rows), width):
        _wait_for(finished, done // width + 1)
        below, upper = min(done + width, rows), panel[done:]
        lapack("laswp", columns, panel, done + 1, below, pivots, 1)
        lapack("trsm", "LLNU", below - done, columns, 1.0, a[done:, done:], upper)
        lapack("gemm", "NN", rows - below, columns, below - done, -1.0, a[below:, done:], upper, 1.0, panel[below:])
    _wait_for(finished, turn)
    if first < rows:
        _note_failure(failure, first, lapack("getrf", rows - first, columns, panel[first:], pivots[first:]))
        for row in range(first, min(first + columns, rows)):
            pivots[row] += first
    count_up(finished)


@njit
def geqrf(
    width: int,
    drawn: Vector,
    finished: Vector,
    source: Matrix,
    a: Matrix,
    scales: Vector,
    blocks: Matrix,
    work: Vector,
) -> None:
    """Reflectors are applied `BLOCK_SIZE` at a time. `blocks` takes their triangular factors, side by side."""
    rows, all_columns = a.shape
    turn = count_up(drawn)
    first = turn * width
    columns = min(width, all_columns - first)
    panel = a[:, first:]
    _copy_in(source, a, first, columns)
    for done in range(0, min(first, rows), BLOCK_SIZE):
        _wait_for(finished, done // width + 1)
        count = min(BLOCK_SIZE, rows - done)
        reflectors, factor = a[done:, done:], blocks[:, done:]
        lapack("larfb", "LCFC", rows - done, columns, count, reflectors, factor, panel[done:], work, width)
    _wait_for(finished, turn)
    if first < rows:
        count = min(columns, rows - first)
        lapack("geqrt", rows - first, columns, min(count, BLOCK_SIZE), panel[first:], blocks[:, first:], work)
        for column in range(first, first + count):
            scales[column] = blocks[column % BLOCK_SIZE, column]
    count_up(finished)


@njit
def orgqr(
    width: int,
    drawn: Vector,
    finished: Vector,
    scales: Vector,
    source: Matrix,
    a: Matrix,
    blocks: Matrix,
    work: Vector,
) -> None:
    """A first round of turns makes the reflectors' triangular factors. In the second, the panels are independent."""
    rows, all_columns = a.shape
    count, turn = -(-all_columns // width), count_up(drawn)
    first = (turn if turn < count else 2 * count - 1 - turn) * width  # the last panel has the most to do
    columns = min(width, all_columns - first)
    used = min(first + columns, len(scales))  # later reflectors leave these columns of the identity as they are
    if turn < count:
        for start in range(first, used, BLOCK_SIZE):
            size = min(BLOCK_SIZE, used - start)
            lapack("larft", "FC", rows - start, size, source[start:, start:], scales[start:], blocks[:, start:])
        count_up(finished)
        return
    panel = a[:, first:]
    lapack("laset", "A", first, columns, 0.0, 0.0, panel)
    lapack("laset", "A", rows - first, columns, 0.0, 1.0, panel[first:])
    _wait_for(finished, count)
    for start in range((used - 1) // BLOCK_SIZE * BLOCK_SIZE, -1, -BLOCK_SIZE):
        reflectors, factor, size = source[start:, start:], blocks[:, start:], min(BLOCK_SIZE, used - start)
        lapack("larfb", "LNFC", rows - start, columns, size, reflectors, factor, panel[start:], work, width)
