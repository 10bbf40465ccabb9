"""What the page is told to say: phrases, tables and cards, as JSON. static/types.d.ts has the same types.

Every figure and sentence is made in Python, from the reports that the commands print. The page only lays them out.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from typing import Any, TypeVar

Json = dict[str, Any]
Words = str | int | Json | Sequence["Words"]  # a number is a link to the instruction of that number
Fact = tuple[str, Sequence[Words]]

Key = TypeVar("Key", bound=Hashable)

_ROWS_AT_FIRST = 10

shape_text = lru_cache(maxsize=1024)(str)


def styled(text: str, style: str, **more: object) -> Json:
    return {"text": text, "style": style, **more}


def heading(words: Words) -> Json:
    return {"kind": "heading", "words": words}


def paragraph(words: Words) -> Json:
    return {"kind": "paragraph", "words": words}


def caveat(words: Words) -> Json:
    return {"kind": "caveat", "words": words}


def table(title: str, titles: list[str], rows: Sequence[Sequence[Words]], page: int = _ROWS_AT_FIRST) -> list[Json]:
    """Nothing, if there are no rows. A title that begins with ">" is that of a column of figures."""
    return [heading(title), {"kind": "table", "titles": titles, "rows": rows, "page": page}] if rows else []


def cards(entries: Iterable[tuple[Words, Sequence[Fact]]], page: int = 30) -> Json:
    return {"kind": "cards", "cards": [{"words": words, "facts": facts} for words, facts in entries], "page": page}


def column(keys: Iterable[Key], value_of: Callable[[Key], object] = lambda key: key) -> Json:
    """A long list whose values repeat. Each is worked out and stored once."""
    known: dict[Key, int] = {}
    positions = [known.setdefault(key, len(known)) for key in keys]
    return {"values": list(map(value_of, known)), "positions": positions}


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"
