"""Structural equality: the same graph, whatever the names, spelling, text order and metadata."""

import json
from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir import limits
from hlotool.ir.fields import Attrs, Field, Syntax
from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.groups import IotaList, MeshAxis
from hlotool.ir.values import Sharding


def comparable(field: Field, value: Any) -> Hashable:
    """One value for all the ways in which the formats write the same thing."""
    if value is None:
        return None
    match field.syntax:
        case Syntax.REPLICA_GROUPS if value.id_count <= limits.EXPANDED_IDS:
            return tuple(value.groups)
        case Syntax.SHARDING:
            return plain_sharding(value)
        case Syntax.CONFIG:
            return plain_config(value)
        case Syntax.STRING_MAP:
            return frozenset(value)
        case Syntax.CHOICE_LIST if set(value) <= {"default"}:
            return ()
    same: Hashable = value
    return same


def in_one_spelling(attrs: Attrs) -> Attrs:
    """The attributes, where two different ones can say the same: today's XLA writes a comparison's type as an order."""
    if isinstance(attrs, a.Compare) and attrs.order in ("TOTAL", "PARTIAL"):
        return attrs.replace(order=None, type="TOTALORDER" if attrs.order == "TOTAL" else attrs.type)
    return attrs


@lru_cache(maxsize=1024)
def plain_config(text: str) -> str:
    """JSON with its keys sorted and no spaces; any other text as it is."""
    if not text.startswith("{"):
        return text
    try:
        return json.dumps(json.loads(text), sort_keys=True, separators=(",", ":"))
    except (ValueError, RecursionError):
        return text


def plain_sharding(sharding: Sharding) -> Sharding:
    """Without metadata, and with devices and "all axes" spelled out."""
    devices = sharding.devices
    if isinstance(devices, IotaList) and devices.count <= limits.EXPANDED_IDS:
        devices = tuple(devices.expand())
    every_axis = tuple(MeshAxis(name) for name, _ in sharding.mesh.axes) if sharding.mesh else ()
    axis_sets = tuple((word, every_axis if axes is None else axes) for word, axes in sharding.axis_sets)
    elements = tuple(map(plain_sharding, sharding.elements))
    is_uncut = not any(dim.axes or dim.is_open for dim in sharding.dim_axes or ())
    dim_axes = None if is_uncut else sharding.dim_axes
    return sharding.replace(metadata=(), devices=devices, elements=elements, axis_sets=axis_sets, dim_axes=dim_axes)


def without_unused_elements(computation: Computation) -> list[Inst]:
    """The instructions but those that only take an element that nothing uses, which today's text leaves out."""
    instructions = computation.instructions
    if all(inst.users for inst in instructions if inst.op.name == "get-tuple-element"):
        return instructions

    def counts(inst: Inst) -> bool:
        return inst.op.name != "get-tuple-element" or bool(inst.control_predecessors or inst.control_successors)

    unused = set(computation.dead(counts))
    return [inst for inst in instructions if inst not in unused]


class Numbering:
    """Gives equal computations equal numbers, without recursion and each in time linear in its size."""

    def __init__(self, threads: bool = True) -> None:
        self._threads = threads
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Computation, int] = {}

    def number(self, computation: Computation) -> int:
        if computation not in self._known:
            for each in callees_first([computation]):
                if each not in self._known:
                    self._known[each] = self._numbers.setdefault(self._key(each), len(self._numbers))
        return self._known[computation]

    def attrs_key(self, inst: Inst) -> Hashable:
        """The opcode's own attributes, with callees by number and replica groups expanded."""
        key: list[Hashable] = []
        attrs = in_one_spelling(inst.attrs)
        for field in inst.op.fields:
            value = getattr(attrs, field.name)
            if field.syntax is Syntax.COMPUTATION:
                key.append(value and self.number(value))
            elif field.syntax is Syntax.COMPUTATION_LIST:
                key.append(tuple(map(self.number, value)))
            elif self._threads or field.name != "async_execution_thread":
                key.append(comparable(field, value))
        return tuple(key)

    def _key(self, computation: Computation) -> Hashable:
        counted = dict.fromkeys(without_unused_elements(computation))
        unused = (inst for inst in counted if counted.keys().isdisjoint(inst.users))
        order = computation.post_order([computation.root, *computation.parameters, *unused])
        position = {inst: index for index, inst in enumerate(order)}
        rows = tuple(
            (
                inst.opcode,
                inst.shape.with_default_layout(),
                tuple(position[each] for each in inst.operands),
                frozenset(position[each] for each in inst.control_predecessors),
                self.attrs_key(inst),
                inst.common.sharding and plain_sharding(inst.common.sharding),
                plain_config(inst.common.backend_config),
                inst.common.unknown,
            )
            for inst in order
        )
        return rows, position[computation.root], computation.thread if self._threads else None


def structurally_equal(first: Module | Computation, second: Module | Computation, threads: bool = True) -> bool:
    """Whether two modules, or two computations, do the same thing in the same way.

    Replica groups compare after expansion and in written order. Channels, barriers, global ids,
    shardings and backend configs count, and so do threads unless `threads` is false.
    """
    numbering = Numbering(threads)

    def key(each: Module | Computation) -> Hashable:
        if isinstance(each, Computation):
            return numbering.number(each)
        return numbering.number(each.entry), each.header.replica_count, each.header.num_partitions

    return key(first) == key(second)
