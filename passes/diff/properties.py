"""What counts when two instructions are compared, apart from their operands and callees."""

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from hlotool.ir.attrs import Channel, Transfer
from hlotool.ir.common import Common, Header
from hlotool.ir.equality import comparable, in_one_spelling
from hlotool.ir.errors import InputError
from hlotool.ir.fields import Attrs, Field, Syntax, fields_of
from hlotool.ir.graph import Inst, Module
from hlotool.ir.shape import Shape
from hlotool.ir.wording import suggestion
from hlotool.passes.transform.library.config import config_entries
from hlotool.text.codecs import write_value
from hlotool.text.literals import write_literal

IGNORABLE = ("layouts", "shardings", "backend-configs", "frontend-attributes")

_COMMON_FIELDS = {
    "shardings": "sharding",
    "backend-configs": "backend_config",
    "frontend-attributes": "frontend_attributes",
}
_HEADER_FIELDS = ("replica_count", "num_partitions", "input_output_alias", "buffer_donor")
_LONGEST_LITERAL = 16  # of a longer one, only the first element that differs is shown


class Change(NamedTuple):
    """One property on both sides, as text. `what` is "opcode", "shape", "layout", "operand 0" or an attribute's key."""

    what: str
    before: str
    after: str


class Properties:
    """Compares the instructions of two modules, and numbers all that may be compared, so that equal means same."""

    def __init__(self, first: Module, second: Module, ignore: Iterable[str] = ()) -> None:
        self.counts_order = first.header.is_scheduled and second.header.is_scheduled
        self._channels = _renumbering(first, second)
        ignored = {_known_aspect(word) for word in ([ignore] if isinstance(ignore, str) else ignore)}
        self._layouts = "layouts" not in ignored
        kept = {name for word, name in _COMMON_FIELDS.items() if word not in ignored}
        self._common_fields = [field for field in fields_of(Common) if field.name in kept]
        self._no_common = self._values(Common(), self._common_fields), ()
        self._numbers: dict[Hashable, int] = {}
        # By identity, since a reader gives equal text one object. The modules keep these alive.
        self._known: dict[int, int] = {}

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def label(self, inst: Inst) -> int:
        """Equal for instructions between which `changes` finds nothing."""
        own = None if inst in self._channels else self._known.get(id(inst.attrs))
        if own is None:
            own = self.number(self._values(self._attrs(inst), inst.op.fields))
            if inst not in self._channels:
                self._known[id(inst.attrs)] = own
        common = -1 if _says_nothing(inst.common) else self._known.get(id(inst.common))
        if common is None:
            values = self._values(inst.common, self._common_fields), inst.common.unknown
            common = self._known[id(inst.common)] = -1 if values == self._no_common else self.number(values)
        return self.number((inst.op.name, self.shape(inst.shape), own, common))

    def _attrs(self, inst: Inst) -> Attrs:
        """A collective's channel only says by its presence which devices are meant; a transfer's names its partner."""
        attrs = inst.attrs
        if isinstance(attrs, Transfer):
            return attrs.replace(channel_id=self._channels.get(inst, attrs.channel_id))
        if isinstance(attrs, Channel) and attrs.channel_id is not None:
            return attrs.replace(channel_id=1)
        return in_one_spelling(attrs)

    def shape(self, shape: Shape) -> int:
        number = self._known.get(id(shape))
        if number is None:
            number = self._known[id(shape)] = self.number(self._shape_text(shape))
        return number

    def changes(self, before: Inst, after: Inst) -> Iterator[Change]:
        """All but the shape, for which there is `shape_changes`."""
        if before.opcode != after.opcode:
            yield Change("opcode", before.opcode, after.opcode)
        if type(before.attrs) is type(after.attrs):
            yield from self._field_changes(self._attrs(before), self._attrs(after), before.op.fields)
        yield from self.common_changes(before, after)

    def common_changes(self, before: Inst, after: Inst) -> Iterator[Change]:
        yield from self._field_changes(before.common, after.common, self._common_fields)
        old, new = dict(before.common.unknown), dict(after.common.unknown)
        for key in old | new:
            if old.get(key) != new.get(key):
                yield Change(key, old.get(key, "none"), new.get(key, "none"))

    def shape_changes(self, before: Shape, after: Shape, where: str = "") -> Iterator[Change]:
        if self._shape_text(before) == self._shape_text(after):
            return
        if before.is_tuple and after.is_tuple and len(before.elements) == len(after.elements):
            for index, pair in enumerate(zip(before.elements, after.elements, strict=True)):
                yield from self.shape_changes(*pair, f" of element {index}{where}")
        elif str(before) != str(after):
            yield Change(f"shape{where}", str(before), str(after))
        else:
            yield Change(f"layout{where}", self._shape_text(before), self._shape_text(after))

    def header_changes(self, before: Module, after: Module) -> Iterator[Change]:
        fields = [field for field in fields_of(Header) if field.name in _HEADER_FIELDS]
        yield from self._field_changes(before.header, after.header, fields)
        old, new = before.header.entry_computation_layout, after.header.entry_computation_layout
        if not (old and new):
            return
        places = [*(f" of parameter {number}" for number in range(len(old.parameters))), " of the result"]
        shapes = zip([*old.parameters, old.result], [*new.parameters, new.result], places, strict=False)
        written = zip(*(_signature_shapes(each) for each in (before, after)), strict=False)
        for (first, second, where), own in zip(shapes, written, strict=False):
            # What differs in the entry's instructions too is reported there.
            if not any(self.shape_changes(*own)):
                yield from (each for each in self.shape_changes(first, second, where) if each.what.startswith("layout"))

    def _shape_text(self, shape: Shape) -> str:
        return shape.with_default_layout().to_text() if self._layouts else str(shape)

    def _values(self, record: Any, fields: Iterable[Field]) -> Hashable:
        return tuple([self._comparable(field, getattr(record, field.name)) for field in fields if not field.calls])

    def _comparable(self, field: Field, value: Any) -> Hashable:
        if value is not None and field.syntax is Syntax.SHAPE:
            return self._shape_text(value)
        if value is not None and field.syntax is Syntax.SHAPE_LIST:
            return tuple(map(self._shape_text, value))
        return comparable(field, value)

    def _field_changes(self, before: Any, after: Any, fields: Iterable[Field]) -> Iterator[Change]:
        for field in fields:
            old, new = getattr(before, field.name), getattr(after, field.name)
            if field.calls or self._comparable(field, old) == self._comparable(field, new):
                continue
            if field.syntax is Syntax.LITERAL and field.inside:
                yield from _literal_changes(old, new)
            elif entries := list(_entry_changes(field, old, new)):
                yield from entries
            else:
                yield Change(field.key, _value_text(field, old), _value_text(field, new))


def _renumbering(first: Module, second: Module) -> dict[Inst, int | None]:
    """The first's channel for each transfer of the second, if it has as many under other numbers. The host's stay."""

    def transfers(module: Module) -> list[Inst]:
        return [
            inst
            for inst in module.instructions()
            if isinstance(inst.attrs, Transfer) and not inst.attrs.is_host_transfer
        ]

    ours, theirs = (dict.fromkeys(inst.attrs.channel_id for inst in transfers(each)) for each in (first, second))
    if len(ours) != len(theirs) or ours.keys() == theirs.keys():
        return {}
    numbers = dict(zip(theirs, ours, strict=True))
    return {inst: numbers[inst.attrs.channel_id] for inst in transfers(second)}


def _entry_changes(field: Field, old: Any, new: Any) -> Iterator[Change]:
    """Of a config or a map that both sides have, only the keys that differ."""
    if not (old and new) or field.syntax not in (Syntax.CONFIG, Syntax.STRING_MAP):
        return
    read = config_entries if field.syntax is Syntax.CONFIG else dict
    pending: list[tuple[str, Any, Any]] = [(field.key, read(old), read(new))]
    while pending:
        key, before, after = pending.pop()
        if isinstance(before, dict) and isinstance(after, dict) and before and after:
            pending += [(f"{key}.{name}", before.get(name), after.get(name)) for name in reversed(before | after)]
        elif before != after and key != field.key:
            yield Change(
                key,
                *(
                    "none" if each is None else each if isinstance(each, str) else json.dumps(each, default=str)
                    for each in (before, after)
                ),
            )


def _says_nothing(common: Common) -> bool:
    return not (common.sharding or common.backend_config or common.frontend_attributes or common.unknown)


def _known_aspect(word: str) -> str:
    plural = word.replace("_", "-").removesuffix("s") + "s"
    if plural not in IGNORABLE:
        hint = suggestion(word, IGNORABLE) or f"; the choices are {', '.join(IGNORABLE)}"
        raise InputError(f"a diff cannot ignore {word!r}{hint}")
    return plural


def _signature_shapes(module: Module) -> list[Shape]:
    signature = module.entry.signature
    return [*signature.parameters, signature.result]


def _value_text(field: Field, value: Any) -> str:
    return "none" if value is None or value == "" else write_value(field, value)


def _literal_changes(old: Any, new: Any) -> Iterator[Change]:
    """Values that a dump left out are unknown, and so do not differ."""
    if old.is_elided or new.is_elided:
        return
    if old.shape.size <= _LONGEST_LITERAL and new.shape.size <= _LONGEST_LITERAL:
        if (texts := (write_literal(old), write_literal(new)))[0] != texts[1]:
            yield Change("value", *texts)
    elif str(old.shape) == str(new.shape):
        scalar = Shape(old.shape.element_type)
        for index, pair in enumerate(zip(old.values, new.values, strict=True)):
            if repr(pair[0]) == repr(pair[1]):
                continue
            first, second = (old.replace(shape=scalar, values=(each,)) for each in pair)
            if first != second:
                yield Change(f"value, first at position {index:,}", write_literal(first), write_literal(second))
                return
