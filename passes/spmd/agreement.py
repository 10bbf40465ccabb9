"""Which devices are sure to hold equal values: a uniformity analysis, for the verifier and for the dry run.

What is known of a value is a class for each device. Devices of one class have equal values.
"""

from collections.abc import Hashable, Iterable, Sequence

from hlotool.ir.groups import Groups

UNKNOWN = -1  # the class of a device of which nothing is known, and which is not even equal to another such


def after_collective(groups: Groups, given: Sequence[int]) -> list[int]:
    """The classes of the result of a collective that gives all members of a group the same, from its operands'.

    Groups whose members put in the same values in the same order agree too. A device in no group gets zeros.
    """
    keys: list[Hashable] = [None] * len(given)
    for number, group in enumerate(groups):
        contributions = tuple([given[device] for device in group])
        key = number if UNKNOWN in contributions else contributions
        for device in group:
            keys[device] = key
    return numbered(keys)


def numbered(keys: Iterable[Hashable]) -> list[int]:
    """Equal keys get equal numbers, from 0."""
    numbers: dict[Hashable, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]


def disagreeing_pair(groups: Iterable[Sequence[int]], classes: Sequence[int]) -> tuple[int, int] | None:
    """Two members of one group that may hold different values."""
    for group in groups:
        for device in group:
            if classes[device] != classes[group[0]]:
                return min(device, group[0]), max(device, group[0])
    return None
