"""What a dry run knows of a value on a set of devices: its elements, or else which devices are sure to agree on it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from hlotool.interp.base.values import Array, Value, one_array
from hlotool.ir import tree
from hlotool.passes.spmd.agreement import UNKNOWN

# Tables indexed by a device's id are of this order. Anything larger is taken for data.
_MOST_ELEMENTS = 1 << 14
_MOST_ELEMENTS_ON_ALL = 1 << 20


class Same:
    """Every device has this array."""

    __slots__ = ("array",)

    def __init__(self, array: Array) -> None:
        self.array = array


class Each:
    """The first index of `arrays` is the device. Rows of devices outside the set that holds the fact mean nothing."""

    __slots__ = ("arrays",)

    def __init__(self, arrays: Array) -> None:
        self.arrays = arrays


class Unknown:
    """Devices with equal `classes` have equal values; with None, all have. It may stand for a whole tuple.

    One object stands for one value, so two sets of devices that hold the same object may be compared through it.
    """

    __slots__ = ("classes",)

    def __init__(self, classes: Array | None) -> None:
        self.classes = classes


Leaf = Same | Each | Unknown
Fact = tree.Tree[Leaf]
Devices = Array  # their numbers, in ascending order


def element(fact: Fact, index: int) -> Fact:
    return tree.part_at(fact, (index,), part_of)


def part_of(whole: Leaf) -> Leaf:
    """Only what is unknown stands for a whole tuple."""
    return Unknown(whole.classes) if isinstance(whole, Unknown) else whole


def leaves(facts: Iterable[Fact]) -> Iterator[Leaf]:
    return tree.leaves(tuple(facts))


def is_known(facts: Iterable[Fact]) -> bool:
    return not any(isinstance(leaf, Unknown) for leaf in leaves(facts))


def value_on(fact: Fact, device: int) -> Value:
    """The value of a fact that is known."""
    if isinstance(fact, tuple):
        return tuple(value_on(each, device) for each in fact)
    assert not isinstance(fact, Unknown)
    return fact.array if isinstance(fact, Same) else fact.arrays[device, ...]


def same(value: Value) -> Fact:
    if isinstance(value, tuple):
        return tuple(map(same, value))
    return Unknown(None) if value is None else Same(np.asarray(value))


class Facts:
    """Makes and combines the facts of a grid with `count` devices."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.everyone: Devices = np.arange(count)
        self._apart = np.arange(count)
        self.anything = Unknown(self._apart)

    def fits(self, size: int, differs: bool) -> bool:
        """Whether an array of so many elements is worth knowing."""
        return size <= _MOST_ELEMENTS and (not differs or size * self.count <= _MOST_ELEMENTS_ON_ALL)

    def rows(self, leaf: Fact) -> Array:
        """A known array with a row for each device."""
        assert isinstance(leaf, Same | Each)
        return leaf.arrays if isinstance(leaf, Each) else np.broadcast_to(leaf.array, (self.count, *leaf.array.shape))

    def each(self, arrays: Array, devices: Devices) -> Same | Each:
        """A row for each device of the grid, as the simplest fact that holds on `devices`."""
        own = _bytes_of(arrays if len(devices) == self.count else arrays[devices])
        return Same(np.array(arrays[devices[0]])) if (own == own[0]).all() else Each(arrays)

    def collected(self, values: Sequence[Value], choices: Array, devices: Devices) -> Fact:
        """The fact that device `devices[i]` has `values[choices[i]]`."""
        first = values[0]
        if isinstance(first, tuple):
            return tuple(self.collected(column, choices, devices) for column in zip(*values, strict=True))
        if first is None:
            return Unknown(None)
        index = np.zeros(self.count, np.intp)
        index[devices] = choices
        return self.each(np.stack(list(map(one_array, values)))[index], devices)

    def classes(self, facts: Iterable[Fact]) -> Array | None:
        """Numbers that are equal for devices that agree on all of the facts. None if all do."""
        found = None
        for leaf in leaves(facts):
            if isinstance(leaf, Same):
                continue
            own = leaf.classes if isinstance(leaf, Unknown) else _numbered(_bytes_of(leaf.arrays))
            if own is self._apart:
                return own
            if own is not None and own is not found:
                found = own if found is None else _numbered(found * self.count + own)
        return found

    def classes_on(self, facts: Iterable[Fact], devices: Devices) -> list[int]:
        """The same for each device of the grid, of which only `devices` hold the facts."""
        known, found = self.classes(facts), np.full(self.count, UNKNOWN)
        found[devices] = 0 if known is None else known[devices]
        return list(found.tolist())

    def unknown(self, *facts: Fact) -> Unknown:
        """What is computed from the facts alone, in the same way on every device."""
        return Unknown(self.classes(facts))

    def class_count(self, fact: Fact, devices: Devices) -> int:
        classes = self.classes([fact])
        return 1 if classes is None else len(np.unique(classes[devices]))

    def merged(self, first: Fact, second: Fact, second_devices: Devices) -> Fact:
        """The fact that is `second` on some devices, and `first` on the others."""

        def merge(one: Leaf, other: Leaf) -> Leaf:
            if isinstance(one, Unknown) or isinstance(other, Unknown) or not self.fits(self.rows(one)[0].size, True):
                mine, theirs = self.classes([one]), self.classes([other])
                if mine is self._apart and theirs is self._apart:
                    return self.anything
                classes = np.zeros(self.count, np.intp) if mine is None else mine.copy()
                classes[second_devices] = self.count + (0 if theirs is None else theirs[second_devices])
                return Unknown(_numbered(classes))
            arrays = self.rows(one).copy()
            arrays[second_devices] = self.rows(other)[second_devices]
            return Each(arrays)

        return _where_they_differ(first, second, merge)

    def either(self, first: Fact, second: Fact, chooser: Fact = ()) -> Fact:
        """The fact that is one of two. Devices that agree on `chooser` have the same one."""
        return _where_they_differ(first, second, lambda one, other: self.unknown(one, other, chooser))


def _where_they_differ(first: Fact, second: Fact, combine: Callable[[Leaf, Leaf], Leaf]) -> Fact:
    if first is second:
        return first
    if isinstance(first, tuple) or isinstance(second, tuple):
        length = max(len(each) for each in (first, second) if isinstance(each, tuple))
        return tuple(_where_they_differ(element(first, at), element(second, at), combine) for at in range(length))
    if isinstance(first, Same) and isinstance(second, Same) and first.array.tobytes() == second.array.tobytes():
        return first
    return combine(first, second)


def _bytes_of(arrays: Array) -> Array:
    """Rows compare by their bits, so that a NaN equals itself and the two zeros differ."""
    return np.ascontiguousarray(arrays).reshape(len(arrays), -1).view(np.uint8)


def _numbered(keys: Array) -> Array:
    """Equal keys, or equal rows, get equal numbers from 0."""
    if keys.ndim == 2:
        if not keys.shape[1]:
            return np.zeros(len(keys), np.intp)
        keys = keys.view(f"V{keys.shape[1]}").reshape(-1)
    return np.unique(keys, return_inverse=True)[1]
