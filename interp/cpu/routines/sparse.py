"""The product of a matrix in compressed rows with a dense one. An entry whose column is out of range is padding."""

from hlotool.interp.cpu.routines.primitives import Rows, Vector, njit
from hlotool.interp.cpu.routines.registers import LANES, plus_multiple, store_sums, zero_sums


@njit
def times_vector(begin: int, end: int, values: Vector, starts: Vector, columns: Vector, x: Vector, y: Vector) -> None:
    """Computes the rows of `y` from `begin` to `end`."""
    for row in range(begin, end):
        total = y.dtype.type(0)
        for entry in range(max(starts[row], 0), min(starts[row + 1], len(values))):
            if 0 <= columns[entry] < len(x):
                total += values[entry] * x[columns[entry]]
        y[row] = total


@njit
def times_matrix(begin: int, end: int, values: Vector, starts: Vector, columns: Vector, x: Rows, y: Rows) -> None:
    """Computes the rows of `y` from `begin` to `end`."""
    height, width = x.shape
    for row in range(begin, end):
        for at in range(width):
            y[row, at] = 0
        for entry in range(max(starts[row], 0), min(starts[row + 1], len(values))):
            value, column = values[entry], columns[entry]
            if 0 <= column < height:
                for at in range(width):
                    y[row, at] += value * x[column, at]


@njit
def times_narrow(begin: int, end: int, values: Vector, starts: Vector, columns: Vector, x: Rows, y: Rows) -> None:
    """As `times_matrix`, for real numbers. It passes over a row's entries once for each `LANES` columns."""
    height, width = x.shape
    for row in range(begin, end):
        for first in range(0, width, LANES):
            sums = zero_sums(y)
            for entry in range(max(starts[row], 0), min(starts[row + 1], len(values))):
                if 0 <= columns[entry] < height:
                    sums = plus_multiple(sums, values[entry], x[columns[entry], first:])
            store_sums(y[row, first:], sums)
