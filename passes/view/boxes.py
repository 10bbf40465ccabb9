"""The boxes of the overview's treemap: instructions gathered in a tree, with the sums of their figures."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from hlotool.passes.analysis.scopes import numberless
from hlotool.passes.view.words import Json


class Measure(NamedTuple):
    """One way to size boxes. `values` has an entry for each item."""

    name: str
    title: str
    values: list[float]
    worded: Callable[[float], str]


class Name(NamedTuple):
    """A step down the tree. Repeats of a layer share the box of the `first`, which counts their `own` names."""

    first: str
    own: str


class Box:
    def __init__(self, name: str) -> None:
        self.name = name
        self.own_names: set[str] = set()
        self.children: dict[str, Box] = {}
        self.items: list[int] = []  # those that are in no child
        self.below: list[int] = []

    def child(self, name: Name) -> "Box":
        if name.first not in self.children:
            self.children[name.first] = Box(name.first)
        found = self.children[name.first]
        found.own_names.add(name.own)
        return found

    @property
    def label(self) -> str:
        count = len(self.own_names)
        return f"{numberless(self.name)} \N{MULTIPLICATION SIGN} {count:,}" if count > 1 else self.name


def boxes(
    whole: str,
    paths: Iterable[tuple[int, Sequence[Name]]],
    measures: list[Measure],
    style_of: Callable[[list[int]], str],
) -> list[Json]:
    """Each item lies at the end of its path. The first box is the whole, and `style_of` colours a box by its items."""
    root = Box(whole)
    items_at: dict[Sequence[Name], list[int]] = {}
    for item, path in paths:
        items_at.setdefault(path, []).append(item)
    for path, items in items_at.items():
        box = root
        box.below += items
        for name in path:
            box = box.child(name)
            box.below += items
        box.items += items
    totals = [sum(map(each.values.__getitem__, root.below)) for each in measures]
    ordered, described = [root], []
    for box in ordered:
        sizes = [sum(map(each.values.__getitem__, box.below)) for each in measures]
        words = [
            each.worded(size) + (f", {_share(size / total)}" if total and box is not root else "")
            for each, size, total in zip(measures, sizes, totals, strict=True)
        ]
        children = list(range(len(ordered), len(ordered) + len(box.children)))
        ordered += box.children.values()
        named = {"name": box.name, "label": box.label, "children": children, "items": box.items}
        described.append(named | {"sizes": sizes, "words": words, "style": style_of(box.below)})
    return described


def dominant(items: list[int], kinds: Sequence[str], weights: Sequence[float]) -> str:
    """The kind that has most of the items' weight."""
    totals = defaultdict[str, float](float)
    for item in items:
        totals[kinds[item]] += weights[item]
    return max(totals, key=totals.__getitem__, default="others")


def _share(part: float) -> str:
    return f"{part:.0%}" if part >= 0.095 or not part else f"{part:.1%}" if part >= 0.001 else "under 0.1%"
