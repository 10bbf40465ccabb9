"""What is wrong when the collectives of different programs meet: they are unlike, or alike but in another order."""

import re
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from hlotool.ir.equality import Numbering
from hlotool.ir.errors import Diagnostic, HloError, Note
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import DONES
from hlotool.ir.shape import braced, joined
from hlotool.passes.analysis.reducers import Monoid, classify
from hlotool.passes.spmd.deadlock import LISTED
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.spmd.meetings import Site, Stop

Namer = Callable[[Stop], str]  # gives the label of a stop's instruction


class Feature(NamedTuple):
    """Something that partners must have in common."""

    name: str
    value: Hashable
    text: str


class Partners:
    """Compares the stops of a meeting. It remembers what it has seen, so a loop costs and warns only once."""

    def __init__(self, grid: Grid, numbering: Numbering, name: Namer) -> None:
        self._grid, self._numbering, self._name = grid, numbering, name
        self._features: dict[Site, list[Feature]] = {}
        self._orders: dict[Module, _Order] = {}
        self._compared: set[tuple[Site, Site]] = set()
        self._warned: set[frozenset[Hashable]] = set()
        self.warnings: list[Diagnostic] = []
        self.suspicion: Note | None = None  # the first sign that a rank has left a collective out

    def check(self, stops: Sequence[Stop]) -> None:
        """Raise HloError if the stops cannot be one operation, and warn if they seem not to be meant as one."""
        by_site: dict[Site, Stop] = {}
        for stop in stops:
            known = by_site.get(stop.site)
            by_site[stop.site] = known._replace(devices=known.devices + stop.devices) if known else stop
        if len(by_site) == 1:
            return
        stops = sorted(by_site.values(), key=lambda stop: min(stop.devices))
        features = [[*self._features_of(stop.site), self._group_feature(stop)] for stop in stops]
        for column in zip(*features, strict=True):
            if any(each.value != column[0].value for each in column):
                raise self._mismatch(stops, column)
        for other in stops[1:]:
            if (stops[0].site, other.site) not in self._compared:
                self._compared.add((stops[0].site, other.site))
                self._compare_order(stops[0], other)

    def _features_of(self, site: Site) -> list[Feature]:
        if site not in self._features:
            attrs = site.inst.attrs
            leaves = [leaf for operand in site.inst.operands for leaf in operand.shape.leaves()]
            shapes = ", ".join(f"{leaf.element_type}[{joined(leaf.dims)}]" for leaf in leaves)
            dimensions = getattr(attrs, "dimensions", ())
            others = {name: getattr(attrs, name, None) for name in ("has_dynamic_root", "slice_sizes")}
            self._features[site] = [
                Feature("opcode", site.opcode, site.opcode),
                Feature("shape", tuple(leaf.dims for leaf in leaves), shapes),
                Feature("element type", tuple(leaf.element_type for leaf in leaves), shapes),
                self._reducer_feature(getattr(attrs, "to_apply", None)),
                Feature("dimension", dimensions, f"dimensions={braced(dimensions)}"),
                *(Feature(name, value, f"{name}={value}") for name, value in others.items()),
            ]
        return self._features[site]

    def _reducer_feature(self, reducer: Computation | None) -> Feature:
        if reducer is None:
            return Feature("reducer", None, "no reducer")
        kind = classify(reducer)
        if isinstance(kind, Monoid):
            return Feature("reducer", kind.opcodes, ", ".join(kind.opcodes))
        return Feature("reducer", self._numbering.number(reducer), f"%{reducer.name} ({reducer.root.opcode})")

    def _group_feature(self, stop: Stop) -> Feature:
        if not stop.site.is_permute:
            return Feature("groups", stop.members, f"the order {self._grid.names(stop.members)}")
        sources = stop.site.sources
        pairs = sorted((source, target) for target in stop.members for source, _ in sources.get(target, ()))
        shown = [*map(braced, pairs[:LISTED]), *["..."] * (len(pairs) > LISTED)]
        return Feature("pairs", tuple(pairs), braced(shown))

    def _mismatch(self, stops: Sequence[Stop], column: Sequence[Feature]) -> HloError:
        """The smallest faction is taken for the odd one out, and the error stands at its instruction."""
        factions: dict[Hashable, tuple[Stop, str, list[int]]] = {}
        for stop, feature in zip(stops, column, strict=True):
            factions.setdefault(feature.value, (stop, feature.text, []))[2].extend(stop.devices)
        told = []
        for stop, text, devices in sorted(factions.values(), key=lambda each: -len(each[2])):
            who = f"{self._grid.names(sorted(devices))} {'has' if len(devices) == 1 else 'have'}"
            told.append(Note(f"{who} {text} at {self._name(stop)}", stop.site.inst.span))
        *others, odd = told
        message = f"mismatch: the partners differ in {column[0].name}: {odd.message}"
        return HloError([Diagnostic(message, odd.span, "collective-mismatch", notes=tuple(others[:LISTED]))])

    def _compare_order(self, first: Stop, second: Stop) -> None:
        one, other = first.site.inst, second.site.inst
        if first.site.module is second.site.module:
            if one.attrs.channel_id is None:
                self._warn(first, second, frozenset([one, other]), "they are different instructions of one program")
            return
        mine, theirs = self._order(first.site.module), self._order(second.site.module)
        for kind, (my_tag, their_tag) in enumerate(zip(mine.tags(one), theirs.tags(other), strict=True)):
            if my_tag is None or their_tag is None:
                continue
            # Where each one's partner stands in the other program, by this way of telling collectives apart.
            my_twin, their_twin = theirs.find(kind, my_tag, one), mine.find(kind, their_tag, other)
            if my_tag == their_tag:
                if kind < _TRUSTED_TAGS and my_twin and their_twin:
                    return
            elif my_twin and their_twin:
                if mine.precedes(one, their_twin) == theirs.precedes(other, my_twin):
                    why = "the two programs have them in a different order"
                    return self._warn(first, second, frozenset([my_tag, their_tag]), why)
            elif (my_twin or their_twin) and (kind != _NAME_TAG or _stem(one) != _stem(other)):
                self._suspect(*((first, second) if their_twin else (second, first)))

    def _order(self, module: Module) -> "_Order":
        if module not in self._orders:
            self._orders[module] = _Order(module)
        return self._orders[module]

    def _where(self, stop: Stop) -> str:
        return f"{self._name(stop)} on {self._grid.names(sorted(stop.devices))}"

    def _warn(self, first: Stop, second: Stop, pair: frozenset[Hashable], why: str) -> None:
        if pair in self._warned:
            return
        self._warned.add(pair)
        message = f"{self._where(first)} meets {self._where(second)}, which mixes up their data"
        notes = (Note(why, second.site.inst.span),)
        self.warnings.append(Diagnostic(message, first.site.inst.span, "collective-order", "warning", notes))

    def _suspect(self, extra: Stop, other: Stop) -> None:
        message = f"before that, {self._where(extra)} met {self._where(other)}, whose program seems to leave it out"
        self.suspicion = self.suspicion or Note(message, extra.site.inst.span)


# The ways of telling collectives apart, by their place in `_Order.tags`. Metadata that agrees settles the matter, but
# names and inputs may agree by chance, since a tracer numbers both in the order in which it comes to them.
_TRUSTED_TAGS = 2
_NAME_TAG = 2


class _Order:
    """The collectives of one module, and what marks each as the same one in another module."""

    def __init__(self, module: Module) -> None:
        self._module = module
        self._origins: dict[Inst, int] = {}  # a hash of all that a value is computed from
        self._positions: dict[Inst, int] = {}
        self._tagged: dict[Hashable, list[Inst]] = {}
        for inst in module.instructions():
            own = inst.attrs.number if inst.opcode == "parameter" else getattr(inst.attrs, "index", None)
            self._origins[inst] = hash((inst.opcode, own, inst.shape.dims, *map(self._origins.get, inst.operands)))
            if Trait.COLLECTIVE in inst.op.traits and inst.opcode not in DONES:
                self._positions[inst] = len(self._positions)
                for kind, tag in enumerate(self.tags(inst)):
                    self._tagged.setdefault((kind, tag, _likeness(inst)), []).append(inst)

    def tags(self, inst: Inst) -> list[Hashable]:
        metadata = inst.common.metadata
        op_name = metadata.op_name if metadata else None
        return [self._module.python_line(inst), op_name or None, inst.name, self._origins.get(inst)]

    def find(self, kind: int, tag: Hashable, like: Inst) -> Inst | None:
        """The only collective with a tag that could meet `like`."""
        found = self._tagged.get((kind, tag, _likeness(like)), ())
        return found[0] if len(found) == 1 else None

    def precedes(self, first: Inst, second: Inst) -> bool:
        return self._positions.get(first, -1) < self._positions[second]


def _likeness(inst: Inst) -> Hashable:
    shapes = tuple((each.shape.element_type, each.shape.dims) for each in inst.operands)
    return inst.op.plain, inst.attrs.channel_id, shapes


def _stem(inst: Inst) -> str:
    return re.sub(r"\.\d+$", "", inst.name)
