"""Among many values that could be the counterpart of one, the few that are worth comparing with it."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import numpy as np

from hlotool.interp.base.arguments import widened
from hlotool.interp.base.values import Array
from hlotool.interp.debug.watch import Event, Name, name_of

Candidate = tuple[Event, Array]

_REACH = 4  # to each side, in each ordering
_FEW = 4 * _REACH


class Candidates:
    """The values that one source line gave. Unrolled layers share their lines, so there may be thousands."""

    def __init__(self, values: Sequence[Candidate], data_of: Callable[[Event], list[Array]]) -> None:
        self._values, self._data_of = values, data_of

    def likely(self, event: Event, value: Array) -> list[Candidate]:
        """Those of the same name, those nearest in value, and those whose operands are nearest."""
        if len(self._values) <= _FEW:
            return list(self._values)
        positions = [
            *self._by_name.get(name_of(event.inst), [])[:_FEW],
            *_nearest(self._by_value, _projection(value)),
            *_nearest(self._by_operands, self._operands_size(event)),
        ]
        return [self._values[position] for position in dict.fromkeys(positions)]

    @cached_property
    def _by_name(self) -> dict[Name, list[int]]:
        positions: dict[Name, list[int]] = {}
        for position, (event, _) in enumerate(self._values):
            positions.setdefault(name_of(event.inst), []).append(position)
        return positions

    @cached_property
    def _by_value(self) -> list[tuple[float, int]]:
        return sorted((_projection(value), position) for position, (_, value) in enumerate(self._values))

    @cached_property
    def _by_operands(self) -> list[tuple[float, int]]:
        return sorted((self._operands_size(event), position) for position, (event, _) in enumerate(self._values))

    def _operands_size(self, event: Event) -> float:
        """Neither the order of the operands nor that of their elements changes it."""
        return sum(float(np.abs(_finite(each)).mean()) for each in self._data_of(event) if each.size)


def _nearest(ordered: list[tuple[float, int]], key: float) -> list[int]:
    middle = bisect_left(ordered, (key, 0))
    around = ordered[max(middle - _REACH, 0) : middle + _REACH]
    return [position for _, position in sorted(around, key=lambda pair: abs(pair[0] - key))]


def _projection(array: Array) -> float:
    """A number that is close for close arrays, and that tells apart even those with the same sum."""
    return float(_finite(array) @ _weights(array.size))


def _finite(array: Array) -> Array:
    """Flat, and scaled so that a sum cannot overflow."""
    with np.errstate(all="ignore"):
        values = widened(array).real.astype(np.float64).reshape(-1) / 2.0**64
    return np.where(np.isfinite(values), values, 0.0)


@lru_cache(maxsize=8)
def _weights(count: int) -> Array:
    return np.random.default_rng(0).standard_normal(count)
