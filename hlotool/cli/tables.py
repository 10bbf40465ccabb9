"""Plain tables, which read the same in a terminal, a pipe and a CI log."""

from collections.abc import Sequence

from hlotool.cli.output import printable


def table(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """A title that starts with `>` aligns its column to the right."""
    cells = [[title.lstrip(">") for title in titles], *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    formats = [f"{'>' if title.startswith('>') else '<'}{width}" for title, width in zip(titles, widths, strict=True)]
    return "".join("  ".join(map(format, row, formats)).rstrip() + "\n" for row in cells)
