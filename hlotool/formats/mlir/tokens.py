"""MLIR's tokens, where they differ from HLO's."""

import re
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from hlotool.ir.errors import LimitError, Source, Span, UnsupportedError
from hlotool.ir.shape import Shape
from hlotool.text.scanner import STRING, Scanner

T = TypeVar("T")

SUFFIX = r"[\w$.\-]++"
BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*+", re.ASCII)
_BLANK = re.compile(r"(?:\s++|//[^\n]*+)*+")
_STRING = re.compile(STRING)
_SYMBOL = re.compile(rf"@({SUFFIX})", re.ASCII)
_ESCAPE = re.compile(rb"\\([0-9a-fA-F]{2}|[\s\S])")
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_SHORT_ESCAPES = {b"n": b"\n", b"t": b"\t"}
_BRACKET = re.compile(STRING + r"|->| [<>]= |[<>()\[\]{}]")
_ALIAS_GROWTH = 16  # how many times its own length a text may grow to as aliases are spelled out


class Tokens(Scanner):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.aliases: dict[str, tuple[int, int]] = {}  # `#name` or `!name`, and where its definition lies
        # A quantised type is read as its stored integers, and known by the identity of that shape, which is kept alive.
        self.quantized: dict[int, tuple[Shape, Any]] = {}
        self.saw_unbounded = False
        self.has_pretty_locations = False
        self._alias_budget = _ALIAS_GROWTH * len(self.text) + (1 << 16)

    def ahead(self) -> int:
        blank = _BLANK.match(self.text, self.pos)
        assert blank
        return blank.end()

    def skip(self) -> int:
        self.pos = self.ahead()
        return self.pos

    def word(self, what: str = "a name") -> str:
        return self.take(BARE_NAME, what)[0]

    def accept_word(self, word: str) -> bool:
        found = self.peek(BARE_NAME)
        return found is not None and found[0] == word and self.accept(word)

    def string(self) -> str:
        body = self.take(_STRING, "a string")[0][1:-1]
        if "\\" not in body:
            return body
        return _ESCAPE.sub(_unescape, body.encode(errors="surrogateescape")).decode(errors="surrogateescape")

    def symbol(self) -> str:
        return self.string() if self.at('@"') and self.accept("@") else self.take(_SYMBOL, "a symbol such as @main")[1]

    def separated(self, read: Callable[[], T]) -> list[T]:
        """One item or more, with commas between them and no brackets around."""
        found = [read()]
        while self.accept(","):
            found.append(read())
        return found

    def skip_brackets(self) -> None:
        """Move past the bracket that comes next, and all that it holds."""
        start, depth = self.skip(), 0
        for piece in _BRACKET.finditer(self.text, start):
            depth += (piece[0] in "<([{") - (piece[0] in ">)]}")
            if depth == 0:
                self.pos = piece.end()
                return
        self.fail("this bracket is never closed; is the file cut off?", start, start + 1)

    def through_alias(self, name: str, read: Callable[[], T]) -> T:
        """Read an alias's definition in place of the name that was just read."""
        after = self.pos
        if name not in self.aliases:
            self.fail(f"the alias {name} is not defined", after - len(name))
        start, end = self.aliases[name]
        self._alias_budget -= end - start
        if self._alias_budget < 0:
            span = Span(self.source, after - len(name), after)
            raise LimitError(f"the aliases spell out to over {_ALIAS_GROWTH} times the length of the text", span)
        with self.nested():
            self.pos = start
            value = read()
        self.pos = after
        return value

    def refuse(self, message: str, start: int) -> NoReturn:
        raise UnsupportedError(message, Span(self.source, start, max(start, self.pos)))


def _unescape(found: re.Match[bytes]) -> bytes:
    return bytes.fromhex(found[1].decode()) if len(found[1]) == 2 else _SHORT_ESCAPES.get(found[1], found[1])


def write_string(text: str) -> str:
    data = text.encode(errors="surrogateescape")
    return '"' + _NEEDS_ESCAPE.sub(lambda found: b"\\%02X" % found[0][0], data).decode() + '"'


def write_name(name: str) -> str:
    """A symbol's or an attribute's name, in quotes if it needs them."""
    return name if BARE_NAME.fullmatch(name) else write_string(name)
