"""`loc(...)` as metadata and call stacks, and back.

MLIR's pretty form, which PyTorch-XLA prints, has no `loc(` and `callsite(` around a location, and no quotes around a
file's name. MLIR itself cannot read it back.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from hlotool.formats.mlir.syntax import CallSite, Location
from hlotool.formats.mlir.tokens import SUFFIX, Tokens, write_string
from hlotool.ir.errors import HloError, Span
from hlotool.ir.graph import Inst, Module
from hlotool.ir.values import FileLocation, Metadata, PythonFrame, StackFrame, StackFrames

Row = TypeVar("Row")

_START = re.compile(r"loc\s*\(")
_ALIAS = re.compile(rf"#{SUFFIX}", re.ASCII)
_BARE_FILE = r'[^\s"#\[\](){},][^\n"]*?(?=:\d++:\d)'
_PRETTY_START = re.compile(rf' ++(?:["\[]|#loc|<[^\n]*>\[|(?![%^]){_BARE_FILE})')
_PRETTY_FILE = re.compile(_BARE_FILE)
_PRETTY_CALLER = re.compile(r"\r?\n? at ")
_PLACE = ("source_file", "source_line", "source_end_line", "source_column", "source_end_column")
_NOTHING = Metadata()
_DEEPEST_STACK = 256  # the frames beyond are left out, so that a chain of call sites costs linear time


def read_location(tokens: Tokens) -> Location | None:
    """None where no `loc(` comes next."""
    if not tokens.match(_START):
        return None
    location = _read_inner(tokens)
    tokens.expect(")")
    return location


def read_trailing_location(tokens: Tokens) -> Location:
    """The location after an op or an argument, in either form. Empty if there is none."""
    if tokens.has_pretty_locations and _PRETTY_START.match(tokens.text, tokens.pos):
        return read_pretty_location(tokens)
    return read_location(tokens) or ()


def _read_inner(tokens: Tokens) -> Location:
    if alias := tokens.match(_ALIAS):
        return (alias[0],)
    if tokens.accept_word("unknown"):
        return ()
    with tokens.nested():
        if tokens.accept_word("callsite"):
            tokens.expect("(")
            callee = _read_inner(tokens)
            tokens.expect("at")
            caller = _read_inner(tokens)
            tokens.expect(")")
            return (CallSite(callee, caller),)
        if tokens.accept_word("fused"):
            return _read_fused(tokens, _read_inner)
        name = tokens.string()
        if tokens.accept(":"):
            return (_read_place(tokens, name),)
        return _named(name, tokens.items(lambda: _read_inner(tokens), "()") if tokens.at("(") else ())


def read_pretty_location(tokens: Tokens) -> Location:
    location: Location
    with tokens.nested():
        if alias := tokens.match(_ALIAS):
            location = (alias[0],)
        elif tokens.accept("[unknown]"):
            location = ()
        elif tokens.at("[") or (tokens.at("<") and not tokens.peek(_PRETTY_FILE)):
            location = _read_fused(tokens, read_pretty_location)
        elif tokens.at('"'):
            name, has_child = tokens.string(), tokens.text.startswith("(", tokens.pos)
            location = _named(name, tokens.items(lambda: read_pretty_location(tokens), "()") if has_child else ())
        else:
            file = tokens.take(_PRETTY_FILE, "a location")[0]
            tokens.expect(":")
            location = (_read_place(tokens, file),)
        if called := _PRETTY_CALLER.match(tokens.text, tokens.pos):
            tokens.pos = called.end()
            return (CallSite(location, read_pretty_location(tokens)),)
    return location


def _read_fused(tokens: Tokens, read: Callable[[Tokens], Location]) -> Location:
    if tokens.at("<"):
        tokens.skip_brackets()
    return tuple(part for each in tokens.items(lambda: read(tokens), "[]") for part in each)


def _named(name: str, inner: Iterable[Location]) -> Location:
    named = Metadata(op_type=name[:-1]) if name.endswith(":") else Metadata(op_name=name)
    return named, *(part for each in inner for part in each)


def _read_place(tokens: Tokens, file: str) -> Metadata:
    line, column = tokens.integer(), tokens.integer() if tokens.accept(":") else 0
    after = tokens.pos
    if not tokens.accept_word("to"):
        tokens.pos = after
        return Metadata(source_file=file, source_line=line, source_column=column)
    end_line = line if tokens.at(":") else tokens.integer()
    tokens.expect(":")
    return Metadata(
        source_file=file,
        source_line=line,
        source_end_line=end_line,
        source_column=column,
        source_end_column=tokens.integer(),
    )


class _Resolved(NamedTuple):
    metadata: Metadata  # the outermost name and the innermost place
    calls: tuple[Metadata, ...] = ()  # of a call site: each frame's place, with its function as the name


class Locations:
    """The location aliases of a file, and the call stacks that they make."""

    def __init__(self) -> None:
        self.defined: dict[str, Location] = {}
        self._resolved: dict[str, _Resolved] = {}
        self._final: dict[Location, Metadata | None] = {}
        # The four tables of `StackFrames`, each from a row to its id.
        self._files: dict[str, int] = {}
        self._functions: dict[str, int] = {}
        self._places: dict[FileLocation, int] = {}
        self._frames: dict[StackFrame, int] = {}
        self._frame_ids: dict[int, int] = {}  # by the identity of a stack, which `_kept` keeps alive
        self._kept: list[tuple[Metadata, ...]] = []

    def metadata(self, location: Location, span: Span) -> Metadata | None:
        """The outermost name, the innermost place and the call stack. Aliases that a cut-off file lacks are unknown."""
        if location not in self._final:
            self._resolve_aliases(location, span)
            merged, calls = self._merged(location)
            merged = merged.replace(stack_frame_id=self._frame_id(calls)) if len(calls) > 1 else merged
            self._final[location] = None if merged is _NOTHING else merged
        return self._final[location]

    def stack_frames(self) -> StackFrames | None:
        """The tables for the `stack_frame_id` of the metadata so far."""
        tables = tuple(self._files), tuple(self._functions), tuple(self._places), tuple(self._frames)
        return StackFrames(*tables) if self._frames else None

    def _resolve_aliases(self, location: Location, span: Span) -> None:
        pending = [(alias, False) for alias in _aliases_in(location)]
        entered = set()
        while pending:
            alias, is_ready = pending.pop()
            parts = self.defined.get(alias, ())
            if is_ready:
                self._resolved[alias] = self._merged(parts)
            elif alias not in self._resolved:
                if alias in entered:
                    raise HloError(f"the location {alias} is defined in terms of itself", span, "syntax")
                entered.add(alias)
                pending += [(alias, True), *((each, False) for each in _aliases_in(parts))]

    def _merged(self, location: Location) -> _Resolved:
        merged, calls = _Resolved(_NOTHING)
        for part in location:
            more, more_calls = self._part(part)
            calls = calls if merged.source_file else more_calls
            if merged is _NOTHING:
                merged = more
                continue
            keys = [key for key in ("op_name", "op_type") if not getattr(merged, key)]
            keys += () if merged.source_file else _PLACE
            merged = merged.replace(**{key: getattr(more, key) for key in keys})
        return _Resolved(merged, calls)

    def _part(self, part: Metadata | CallSite | str) -> _Resolved:
        if not isinstance(part, CallSite):
            return self._resolved[part] if isinstance(part, str) else _Resolved(part)
        sides = self._merged(part.callee), self._merged(part.caller)
        calls = [frame for side in sides for frame in side.calls or [side.metadata] if frame.source_file]
        return _Resolved(sides[0].metadata, tuple(calls[:_DEEPEST_STACK]))

    def _frame_id(self, calls: tuple[Metadata, ...]) -> int:
        if id(calls) not in self._frame_ids:
            parent = 0
            for call in reversed(calls):
                file, function = _id_in(self._files, call.source_file), _id_in(self._functions, call.op_name)
                extent = call.source_line, call.source_end_line, call.source_column, call.source_end_column
                place = _id_in(self._places, FileLocation(file, function, *extent))
                parent = _id_in(self._frames, StackFrame(place, parent + 1))
            self._frame_ids[id(calls)] = parent
            self._kept.append(calls)
        return self._frame_ids[id(calls)]


def _id_in(table: dict[Row, int], row: Row) -> int:
    return table.setdefault(row, len(table) + 1)


def _aliases_in(location: Location) -> Iterator[str]:
    for part in location:
        if isinstance(part, CallSite):
            yield from _aliases_in(part.callee + part.caller)
        elif isinstance(part, str):
            yield part


class LocationWriter:
    """Writes whole Python stacks. As in JAX's text, each chain of callers is written once, as one of the `aliases`."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._names: dict[tuple[PythonFrame, str], str] = {}  # by a frame, and the alias of its callers
        self._callers: dict[int, str] = {}  # by the id of a stack

    @property
    def aliases(self) -> list[str]:
        return [f"{name} = loc({_called(frame, _place(frame), at)})" for (frame, at), name in self._names.items()]

    def location(self, inst: Inst) -> str:
        """With the space before it; empty if there is nothing to say."""
        metadata, stack, text = inst.common.metadata, self._module.python_stack(inst), ""
        if metadata is None:
            return ""
        if stack:
            text = _place(stack[0], metadata.source_column)
            if metadata.source_end_line > 0:
                text += f" to {metadata.source_end_line}:{max(metadata.source_end_column, 0)}"
        if len(stack) > 1:
            text = _called(stack[0], text, self._alias_of(metadata.stack_frame_id, stack[1:_DEEPEST_STACK]))
        for name in (metadata.op_name, metadata.op_type and metadata.op_type + ":"):
            if name:
                text = write_string(name) + (text and f"({text})")
        return text and f" loc({text})"

    def _alias_of(self, stack_id: int, callers: Sequence[PythonFrame]) -> str:
        if stack_id not in self._callers:
            name = ""
            for frame in reversed(callers):
                name = self._names.setdefault((frame, name), f"#loc{len(self._names)}")
            self._callers[stack_id] = name
        return self._callers[stack_id]


def _place(frame: PythonFrame, column: int = 0) -> str:
    return f"{write_string(frame.file)}:{max(frame.line, 0)}:{max(column, 0)}"


def _called(frame: PythonFrame, place: str, callers: str) -> str:
    named = f"{write_string(frame.function)}({place})" if frame.function else place
    return f"callsite({named} at {callers})" if callers else named
