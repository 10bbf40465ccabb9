"""Metadata, stack-frame tables and origins as text: all that says where an instruction came from."""

from collections.abc import Callable
from typing import Any, TypeVar

from hlotool.ir.record import Record
from hlotool.ir.shape import braced
from hlotool.ir.values import FileLocation, Metadata, Origin, OriginArray, Recovery, StackFrame, StackFrames
from hlotool.text.patterns import pattern
from hlotool.text.scanner import STRING, Scanner, quoted

T = TypeVar("T")
R = TypeVar("R", bound=Record)

_PLAIN_ITEM = pattern(r'(\w++)=(?:"([^"\\]*+)"|([0-9]{1,18}+)\b)')
_PLAIN_METADATA = pattern(r'\{(?:\w++=(?:"[^"\\]*+"|[0-9]{1,18}+) ?)*+\}')
_DIGIT = pattern(r"[0-9]")
_RAW_STRING = pattern(STRING)
_METADATA_TYPES = {name: type(getattr(Metadata, name)) for name in Metadata.field_names if name != "unknown"}


def read_metadata(scanner: Scanner) -> Metadata:
    if plain := scanner.peek(_PLAIN_METADATA):
        quick = {key: int(digits) if digits else text for key, text, digits in _PLAIN_ITEM.findall(plain[0])}
        if all(_METADATA_TYPES.get(key) is type(value) for key, value in quick.items()):
            scanner.pos = plain.end()
            return Metadata.unchecked(quick)
    readers = {str: scanner.string, int: scanner.integer, tuple: scanner.integers, bool: scanner.boolean}
    parts: dict[str, Any] = {"unknown": ()}
    scanner.expect("{")
    while not scanner.accept("}"):
        key = scanner.word("a metadata field or `}`")
        scanner.expect("=")
        if key in _METADATA_TYPES:
            parts[key] = readers[_METADATA_TYPES[key]]()
        else:
            parts["unknown"] += ((key, scanner.raw_value()),)
        scanner.accept(",")
    scanner.saw_old_syntax |= "preserve_layout" in parts
    return Metadata(**parts)


def write_metadata(metadata: Metadata) -> str:
    writers: dict[type, Callable[[Any], str]] = {str: quoted, int: str, tuple: braced, bool: lambda _: "true"}
    known = [(key, writers[kind](value)) for key, kind in _METADATA_TYPES.items() if (value := getattr(metadata, key))]
    return "{" + " ".join(f"{key}={text}" for key, text in [*known, *metadata.unknown]) + "}"


def read_stack_frames(scanner: Scanner) -> StackFrames:
    def table(title: str, read_row: Callable[[], T]) -> tuple[T, ...]:
        scanner.expect(title)
        rows: list[T] = []
        while scanner.peek(_DIGIT):
            start = scanner.skip()
            if scanner.integer() != len(rows) + 1:
                scanner.fail(f"expected row {len(rows) + 1} of {title}", start)
            rows.append(read_row())
        return tuple(rows)

    def numbers(kind: type[R]) -> R:
        parts = {}
        scanner.expect("{")
        while not scanner.accept("}"):
            start = scanner.skip()
            key = scanner.word()
            if key not in kind.field_names:
                scanner.fail(f"expected one of {', '.join(kind.field_names)}", start)
            scanner.expect("=")
            parts[key] = scanner.integer()
        return kind(**parts)

    return StackFrames(
        table("FileNames", scanner.string),
        table("FunctionNames", scanner.string),
        table("FileLocations", lambda: numbers(FileLocation)),
        table("StackFrames", lambda: numbers(StackFrame)),
    )


def write_stack_frames(tables: StackFrames) -> str:
    def numbers(row: Record) -> str:
        return "{" + " ".join(f"{name}={getattr(row, name)}" for name in row.field_names) + "}"

    sections = {
        "FileNames": map(quoted, tables.file_names),
        "FunctionNames": map(quoted, tables.function_names),
        "FileLocations": map(numbers, tables.locations),
        "StackFrames": map(numbers, tables.frames),
    }
    return "\n\n".join(
        "\n".join([title, *(f"{number} {row}" for number, row in enumerate(rows, 1))])
        for title, rows in sections.items()
    )


def _read_origin_array(scanner: Scanner) -> OriginArray | None:
    scanner.expect("{")
    if scanner.accept("}"):
        return None
    array = OriginArray(scanner.string(), scanner.integers() if scanner.at("{") else ())
    scanner.expect("}")
    return array


def _write_origin_array(array: OriginArray | None) -> str:
    if array is None:
        return "{}"
    return f"{{{quoted(array.instruction)}{' ' + braced(array.index) if array.index else ''}}}"


def read_origin(scanner: Scanner) -> Origin:
    def read_tree() -> Origin:
        if not scanner.at("("):
            return Origin(_read_origin_array(scanner))
        with scanner.nested():
            return Origin(elements=scanner.items(read_tree, "()"))

    scanner.expect("{")
    origin = Origin(synthetic_call=True) if scanner.accept("[synthetic_call]") else read_tree()
    if scanner.accept(","):
        scanner.expect("[")
        hierarchy = scanner.string()
        scanner.expect("]")
        origin = origin.replace(call_hierarchy=hierarchy) if hierarchy else Origin(synthetic_call=True)
    scanner.expect("}")
    return origin


def write_origin(origin: Origin) -> str:
    def tree(node: Origin) -> str:
        return _write_origin_array(node.array) if node.elements is None else f"({', '.join(map(tree, node.elements))})"

    hierarchy = f",[{quoted(origin.call_hierarchy)}]" if origin.call_hierarchy else ""
    return "{[synthetic_call]}" if origin.synthetic_call else f"{{{tree(origin)}{hierarchy}}}"


def read_recovery_table(scanner: Scanner) -> tuple[Recovery, ...]:
    rows = []
    scanner.expect("{")
    while not scanner.accept("}"):
        original = _read_origin_array(scanner) or OriginArray("")
        scanner.expect(":")
        placeholder = _read_origin_array(scanner) or OriginArray("")
        module = scanner.take(_RAW_STRING, "a module in quotes")[0][1:-1] if scanner.accept(",") else None
        rows.append(Recovery(original, placeholder, module))
    return tuple(rows)


def write_recovery_table(rows: tuple[Recovery, ...]) -> str:
    lines = (
        f"  {_write_origin_array(row.original)} : {_write_origin_array(row.placeholder)}"
        + ("" if row.module is None else f',\n  "{row.module}"')
        for row in rows
    )
    return "{\n" + "\n".join(lines) + "\n}\n"
