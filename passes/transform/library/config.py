"""A custom-call's `backend_config` as Python values."""

import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn

from hlotool.ir.errors import HloError, UnsupportedError

_REQUIRED: Any = object()


def config_entries(text: str) -> dict[str, Any]:
    """The entries of a JSON object or an MLIR dictionary; any other text has none.

    A dense attribute is a nested list, and an attribute that has no Python value is its text.
    """
    if not text.lstrip().startswith("{"):
        return {}
    try:
        entries: dict[str, Any] = json.loads(text)
    except (ValueError, RecursionError):
        return _mlir_entries(text)
    # XLA:GPU and XLA:CPU move the attributes of an FFI call into a field of their own configuration.
    for key in ("custom_call_backend_config", "custom_call_config"):
        wrapper = entries.get(key)
        if isinstance(wrapper, dict) and isinstance(wrapper.get("attributes"), str):
            return _mlir_entries(wrapper["attributes"])
    return entries


def _mlir_entries(text: str) -> dict[str, Any]:
    from hlotool.formats.mlir.attributes import parse_attribute

    try:
        entries = _plain(parse_attribute(text))
    except HloError:
        return {}
    return entries if isinstance(entries, dict) else {}


def _plain(value: Any) -> Any:
    from hlotool.formats.mlir.dense import Dense
    from hlotool.formats.mlir.syntax import Opaque

    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_plain(each) for each in value]
    if isinstance(value, Opaque):
        return value.text
    if not isinstance(value, Dense):
        return value
    if value.values is None:
        return None
    return _nested(list(value.values) * (value.shape.size if value.is_splat else 1), value.shape.dims)


def _nested(flat: list[Any], dims: tuple[int, ...]) -> Any:
    if len(dims) <= 1:
        return flat if dims else flat[0]
    length = len(flat) // max(dims[0], 1)
    return [_nested(flat[row * length : (row + 1) * length], dims[1:]) for row in range(dims[0])]


class Config:
    """Typed access to the entries of a configuration. One that is missing or of the wrong kind raises HloError.

    Protobuf's JSON leaves out what has its default, writes 64-bit numbers as strings, and once used camel case.
    """

    def __init__(self, entries: Mapping[str, Any]) -> None:
        self._entries = {re.sub("(?<=[a-z0-9])[A-Z]", r"_\g<0>", key).lower(): each for key, each in entries.items()}

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def section(self, key: str) -> "Config":
        return Config(self._typed(key, dict, _REQUIRED))

    def section_or_self(self, key: str) -> "Config":
        """Until 2024, the entries of XLA:GPU's sections stood at the top."""
        return self.section(key) if key in self else self

    def text(self, key: str, default: str = _REQUIRED) -> str:
        return str(self._typed(key, str, default))

    def is_one_of(self, key: str, *values: object) -> bool:
        return self._entries.get(key) in values

    def flag(self, key: str) -> bool:
        return bool(self._typed(key, int, False))

    def number(self, key: str, default: float = 0.0) -> float:
        return float(self._converted(key, self._typed(key, (int, float, str), default), float))

    def integer(self, key: str, default: int = _REQUIRED) -> int:
        return int(self._converted(key, self._typed(key, (int, str), default), int))

    def numbers(self, key: str) -> tuple[float, ...]:
        return tuple(self._converted(key, each, float) for each in self._typed(key, list, []))

    def integers(self, key: str) -> tuple[int, ...]:
        return tuple(self._converted(key, each, int) for each in self._typed(key, list, []))

    def _typed(self, key: str, kinds: type | tuple[type, ...], default: Any) -> Any:
        value = self._entries.get(key, default)
        if value is _REQUIRED:
            raise UnsupportedError(f"the backend_config does not give {key}")
        return value if isinstance(value, kinds) else self._misread(key)

    def _converted(self, key: str, value: Any, kind: type) -> Any:
        try:
            return kind(value)
        except (TypeError, ValueError, OverflowError):
            self._misread(key)

    def _misread(self, key: str) -> NoReturn:
        raise UnsupportedError(f"the backend_config has {key} = {self._entries[key]!r}, which is not understood")
