"""A reader and a writer for each kind of attribute value.

Computations are missing here: only the parser and the printer know them by name.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from hlotool.ir.fields import Field, Syntax
from hlotool.ir.record import Record
from hlotool.ir.shape import Shape, braced
from hlotool.ir.values import (
    Aliasing,
    BlockScaling,
    BlockScalingConfig,
    ResultAccuracy,
    ShapeIndex,
    SparsityConfig,
    Statistics,
    TensorSparsity,
)
from hlotool.ir.wording import suggestion
from hlotool.text import devices, literals, provenance, shapes, windows
from hlotool.text.patterns import pattern
from hlotool.text.scanner import STRING, Scanner, end_of_braces, quoted

_DOT_SPARSITY = pattern(r"[LR]\.\d+@\d+:\d+(?:_[LR]\.\d+@\d+:\d+)?")
_BARE_VALUE = pattern(r"[\w.\-]+")
# A training step has one of these for each weight.
_PLAIN_ALIAS = pattern(r"\{([0-9]{1,9})\}: \(([0-9]{1,9}), \{\}, may-alias\)")
_ALIAS_KINDS = {"may-alias": False, "must-alias": True, "USER": False, "SYSTEM": False}


class Codec(NamedTuple):
    read: Callable[[Scanner], Any]
    write: Callable[[Any], str]


def read_value(scanner: Scanner, field: Field) -> Any:
    if field.syntax is Syntax.CHOICE:
        return _read_choice(scanner, field)
    if field.syntax is Syntax.CHOICE_LIST:
        return scanner.items(lambda: _read_choice(scanner, field))
    return _CODECS[field.syntax].read(scanner)


def write_value(field: Field, value: Any) -> str:
    return _CODECS[field.syntax].write(value)


def _read_choice(scanner: Scanner, field: Field) -> Any:
    start = scanner.skip()
    word = scanner.word(f"one of {', '.join(field.choices)}")
    for choice in field.choices:
        if choice.lower() == word.lower():
            return choice
    if word.lower() == field.unset_word.lower():
        scanner.saw_old_syntax = True
        return field.default
    hint = suggestion(word, field.choices) or f"; it takes {', '.join(field.choices)}"
    scanner.fail(f"`{word}` is no value of {field.key}{hint}", start)


def _write_bool(value: bool) -> str:
    return "true" if value else "false"


def _read_bools(scanner: Scanner) -> tuple[bool, ...]:
    def read_one() -> bool:
        return scanner.accept("1") or (not scanner.accept("0") and scanner.boolean())

    return scanner.items(read_one) if scanner.at("{") else (scanner.boolean(),)


def read_config(scanner: Scanner) -> str:
    return scanner.braced_text() if scanner.at("{") else scanner.string()


def write_config(text: str) -> str:
    is_json = text.startswith("{") and end_of_braces(text, 0) == len(text) and '"' not in re.sub(STRING, "", text)
    return text if is_json and "\0" not in text else quoted(text)  # a NUL would make the file look binary


def _read_string_map(scanner: Scanner) -> tuple[tuple[str, str], ...]:
    def read_pair() -> tuple[str, str]:
        key = scanner.word("the name of an attribute")
        scanner.expect("=")
        if bare := scanner.match(_BARE_VALUE):
            scanner.saw_old_syntax = True
            return key, bare[0]
        return key, read_config(scanner)

    return scanner.items(read_pair)


def _read_parameter_index(scanner: Scanner) -> tuple[int, ShapeIndex, bool]:
    """`(1, {0})`, which in a header may end with the kind of alias."""
    scanner.expect("(")
    number = scanner.integer()
    scanner.expect(",")
    index, kind = scanner.integers(), "may-alias"
    if scanner.accept(","):
        start, kind = scanner.skip(), scanner.word()
        if kind not in _ALIAS_KINDS:
            scanner.fail("expected may-alias or must-alias", start)
        scanner.saw_old_syntax |= kind.isupper()
    scanner.expect(")")
    return number, index, _ALIAS_KINDS[kind]


def _read_aliasing(scanner: Scanner) -> tuple[Aliasing, ...]:
    def read_one() -> Aliasing:
        if plain := scanner.match(_PLAIN_ALIAS):
            return Aliasing((int(plain[1]),), int(plain[2]), (), False)
        output = scanner.integers()
        scanner.expect(":")
        if scanner.at("("):
            return Aliasing(output, *_read_parameter_index(scanner))
        scanner.saw_old_syntax = True
        return Aliasing(output, scanner.integer(), ())

    return scanner.items(read_one)


def _write_aliasing(aliasing: tuple[Aliasing, ...], in_header: bool = False) -> str:
    def one(each: Aliasing) -> str:
        kind = (", must-alias" if each.must_alias else ", may-alias") if in_header else ""
        return f"{braced(each.output_index)}: ({each.operand}, {braced(each.operand_index)}{kind})"

    listed = ", ".join(map(one, aliasing))
    return f"{{ {listed} }}" if in_header else f"{{{listed}}}"


def _read_parts(scanner: Scanner, readers: dict[str, Callable[[], Any]]) -> dict[str, Any]:
    """`{key=value ...}` with known keys, with or without commas."""
    parts = {}
    scanner.expect("{")
    while not scanner.accept("}"):
        start, key = scanner.skip(), scanner.word()
        if key not in readers:
            scanner.fail(f"expected one of {', '.join(readers)}, found `{key}`", start)
        scanner.expect("=")
        parts[key] = readers[key]()
        scanner.accept(",")
    return parts


def _read_accuracy(scanner: Scanner) -> ResultAccuracy:
    def read_mode() -> str:
        start, mode = scanner.skip(), scanner.word().lower()
        return mode if mode in ("default", "highest") else scanner.fail("the mode is default or highest", start)

    bounds: dict[str, Callable[[], Any]] = {"atol": scanner.number, "rtol": scanner.number, "ulps": scanner.integer}
    parts = _read_parts(scanner, {"mode": read_mode, "tolerance": lambda: _read_parts(scanner, bounds)})
    return ResultAccuracy(parts.get("mode"), **parts.get("tolerance", {}))


def _write_accuracy(accuracy: ResultAccuracy) -> str:
    if accuracy.mode:
        return f"{{mode={accuracy.mode}}}"
    atol, rtol = map(literals.write_float, (accuracy.atol, accuracy.rtol))
    return f"{{tolerance={{atol={atol},rtol={rtol},ulps={accuracy.ulps}}}}}"


def _read_sparsity(scanner: Scanner) -> SparsityConfig:
    def read_ratio() -> tuple[int, int]:
        kept = scanner.integer()
        scanner.expect("x")
        return kept, scanner.integer()

    def read_side() -> TensorSparsity:
        numbers = dict.fromkeys(("dimension", "stride", "idx"), scanner.integer)
        parts = _read_parts(scanner, {"sparsity": read_ratio, **numbers})
        kept, block = parts.get("sparsity", (0, 0))
        return TensorSparsity(kept, block, *(parts.get(key, 0) for key in numbers))

    return SparsityConfig(**_read_parts(scanner, {"lhs": read_side, "rhs": read_side}))


def _write_sparsity(config: SparsityConfig) -> str:
    def write_side(side: TensorSparsity) -> str:
        index = f" idx={side.index}" if side.index else ""
        return f"sparsity={side.kept}x{side.block} dimension={side.dimension} stride={side.stride}{index}"

    return _write_sides(config.lhs, config.rhs, write_side)


def _write_sides(lhs: Record | None, rhs: Record | None, write: Callable[[Any], str]) -> str:
    return "{" + " ".join(f"{name}={{{write(side)}}}" for name, side in (("lhs", lhs), ("rhs", rhs)) if side) + "}"


def _read_block_scaling(scanner: Scanner) -> BlockScalingConfig:
    def read_sizes() -> tuple[int, ...]:
        sizes = [scanner.integer()]
        while scanner.accept("x"):
            sizes.append(scanner.integer())
        return tuple(sizes)

    def read_side() -> BlockScaling:
        indices = dict.fromkeys(("scale_idx", "zero_idx"), scanner.integer)
        lists = dict.fromkeys(("strides", "steps", "block_sizes"), read_sizes)
        subdimensions = {"scale_subdimensions": lambda: scanner.items(scanner.integers)}
        return BlockScaling(**_read_parts(scanner, {**indices, **lists, **subdimensions}))

    return BlockScalingConfig(**_read_parts(scanner, {"lhs": read_side, "rhs": read_side}))


def _write_block_scaling(config: BlockScalingConfig) -> str:
    def write_side(side: BlockScaling) -> str:
        parts = [f"scale_idx={side.scale_idx}"]
        if side.zero_idx is not None:
            parts.append(f"zero_idx={side.zero_idx}")
        lists = {"strides": side.strides, "steps": side.steps, "block_sizes": side.block_sizes}
        parts += [f"{key}={'x'.join(map(str, sizes))}" for key, sizes in lists.items() if sizes]
        if side.scale_subdimensions:
            parts.append(f"scale_subdimensions={braced(map(braced, side.scale_subdimensions))}")
        return " ".join(parts)

    return _write_sides(config.lhs, config.rhs, write_side)


def _read_statistics(scanner: Scanner) -> Statistics:
    def read_pair() -> tuple[str, float]:
        key = scanner.word()
        scanner.expect("=")
        return key, scanner.integer() if key == "visualizing_index" else scanner.number()

    pairs = dict(scanner.items(read_pair))
    return Statistics(int(pairs.pop("visualizing_index", 0)), tuple(pairs.items()))


def _write_statistics(statistics: Statistics) -> str:
    pairs = (("visualizing_index", statistics.visualizing_index), *statistics.values)
    return braced(f"{key}={literals.write_float(value)}" for key, value in pairs)


def _write_shape(shape: Shape) -> str:
    return shape.with_default_layout().to_text()


_CODECS: dict[Syntax, Codec] = {
    Syntax.INT: Codec(Scanner.integer, str),
    Syntax.FLOAT: Codec(Scanner.number, literals.write_float),
    Syntax.BOOL: Codec(Scanner.boolean, _write_bool),
    Syntax.STRING: Codec(Scanner.string, quoted),
    Syntax.CHOICE: Codec(Scanner.word, str),
    Syntax.CHOICE_LIST: Codec(lambda scanner: scanner.items(scanner.word), braced),
    Syntax.INT_LIST: Codec(Scanner.integers, braced),
    Syntax.INT_LISTS: Codec(lambda scanner: scanner.items(scanner.integers), lambda rows: braced(map(braced, rows))),
    Syntax.BOOL_LIST: Codec(_read_bools, lambda flags: braced(map(_write_bool, flags))),
    Syntax.SHAPE: Codec(shapes.read_shape, _write_shape),
    Syntax.SHAPE_LIST: Codec(
        lambda scanner: scanner.items(lambda: shapes.read_shape(scanner)),
        lambda listed: f"{{{', '.join(map(_write_shape, listed))}}}",
    ),
    Syntax.PROGRAM_SHAPE: Codec(shapes.read_program_shape, shapes.write_program_shape),
    Syntax.LITERAL: Codec(literals.read_shaped_literal, literals.write_shaped_literal),
    Syntax.REPLICA_GROUPS: Codec(devices.read_groups, str),
    Syntax.SHARDING: Codec(devices.read_sharding, devices.write_sharding),
    Syntax.DOMAIN: Codec(devices.read_domain, devices.write_domain),
    Syntax.WINDOW: Codec(windows.read_window, windows.write_window),
    Syntax.DIM_LABELS: Codec(windows.read_dim_labels, windows.write_dim_labels),
    Syntax.SLICE: Codec(windows.read_slice, windows.write_slice),
    Syntax.PADDING: Codec(windows.read_padding, windows.write_padding),
    Syntax.METADATA: Codec(provenance.read_metadata, provenance.write_metadata),
    Syntax.ORIGIN: Codec(provenance.read_origin, provenance.write_origin),
    Syntax.RECOVERY_TABLE: Codec(provenance.read_recovery_table, provenance.write_recovery_table),
    Syntax.ALIASING: Codec(_read_aliasing, _write_aliasing),
    Syntax.MODULE_ALIASING: Codec(_read_aliasing, lambda aliasing: _write_aliasing(aliasing, in_header=True)),
    Syntax.BUFFER_DONORS: Codec(
        lambda scanner: scanner.items(lambda: _read_parameter_index(scanner)[:2]),
        lambda donors: f"{{ {', '.join(f'({number}, {braced(index)})' for number, index in donors)} }}",
    ),
    Syntax.RESULT_ACCURACY: Codec(_read_accuracy, _write_accuracy),
    Syntax.BLOCK_SCALING: Codec(_read_block_scaling, _write_block_scaling),
    Syntax.SPARSITY_CONFIG: Codec(_read_sparsity, _write_sparsity),
    Syntax.DOT_SPARSITY: Codec(lambda scanner: scanner.take(_DOT_SPARSITY, "a sparsity such as L.1@2:4")[0], str),
    Syntax.STATISTICS: Codec(_read_statistics, _write_statistics),
    Syntax.STRING_MAP: Codec(
        _read_string_map, lambda pairs: braced(f"{key}={write_config(value)}" for key, value in pairs)
    ),
    Syntax.CONFIG: Codec(read_config, write_config),
    Syntax.RAW: Codec(Scanner.raw_value, str),
}
