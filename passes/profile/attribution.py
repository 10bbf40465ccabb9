"""Which instruction each kind of event is of, and whether its time is its own."""

import re
from collections.abc import Collection
from enum import IntEnum

import numpy as np

from hlotool.formats.names import as_name
from hlotool.formats.profile.events import Column, Label, Role, Trace
from hlotool.formats.profile.xspace import Program
from hlotool.ir.graph import Computation, Inst, Module, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.ops import OPS

_COMMAND_BUFFER = re.compile(r"command_buffer(?:[._]\d+)*")  # a CUDA or HIP graph, whose kernels all carry its name
_COLLECTIVE_KERNEL = re.compile(r"[nr]ccl", re.IGNORECASE)
_NOT_IN_SYMBOLS = re.compile(r"\W")


class Kind(IntEnum):
    COMPUTE = 0
    COLLECTIVE = 1
    CONTROL = 2  # wraps other events
    UNATTRIBUTED = 3  # is of no instruction, or of another module
    IN_FLIGHT = 4  # a collective, from its start to its done
    RUN = 5
    IGNORED = 6


class Attribution:
    """For each label of a trace its `kind`, and its `owner`: an index of `names` and `instructions`, or -1.

    `is_own` tells the labels of the module. `strangers` are the owners that it should have, but lacks.
    """

    def __init__(self, trace: Trace, programs: Collection[Program], module: Module | None) -> None:
        self._trace, self._module = trace, module
        self._by_name = {inst.name: inst for inst in module.instructions()} if module else {}
        self._by_symbol = {_NOT_IN_SYMBOLS.sub("_", name): inst for name, inst in self._by_name.items()}
        self.is_own = np.array([label.program in programs for label in trace.labels], bool)
        self.has_graphs = False
        names = [self._name_of(label) if own else "" for label, own in zip(trace.labels, self.is_own, strict=True)]
        self.names = list(dict.fromkeys(filter(None, names)))
        self.instructions = [self._by_name.get(as_name(name)) for name in self.names]
        numbers = {name: number for number, name in enumerate(self.names)}
        self.owner = np.array([numbers.get(name, -1) for name in names], np.int32)
        self.strangers = [
            number
            for number, (name, inst) in enumerate(zip(self.names, self.instructions, strict=True))
            if module and not inst and not _COMMAND_BUFFER.fullmatch(name)
        ]
        self._wrappers = self._find_wrappers()
        self.kind = np.array(list(map(self._kind_of, range(len(names)))), np.int8)

    def _name_of(self, label: Label) -> str:
        """In a graph only its own name tells a kernel's fusion, and nothing tells the call that a library's is for."""
        if label.role is not Role.KERNEL or not _COMMAND_BUFFER.fullmatch(label.op):
            return label.op
        self.has_graphs = True
        inst = self._by_symbol.get(label.name.removesuffix(".kd"))
        return inst.name if inst else label.name if _COLLECTIVE_KERNEL.search(label.name) else ""

    def _kind_of(self, number: int) -> Kind:
        label, owner = self._trace.labels[number], int(self.owner[number])
        if label.role is Role.RUN:
            return Kind.RUN if self.is_own[number] else Kind.IGNORED
        if owner < 0:
            return Kind.IGNORED if label.role is Role.IN_FLIGHT else Kind.UNATTRIBUTED
        inst = self.instructions[owner]
        if label.role is Role.OP and owner in self._wrappers:
            return Kind.CONTROL
        is_collective = collective_in(inst) is not None if inst else _is_named_as_collective(label)
        if not inst and is_collective and owner in self.strangers and _COMMAND_BUFFER.fullmatch(label.op):
            self.strangers.remove(owner)
        if label.role is Role.IN_FLIGHT:
            return Kind.IN_FLIGHT if is_collective else Kind.IGNORED
        return Kind.COLLECTIVE if is_collective else Kind.COMPUTE

    def _find_wrappers(self) -> set[int]:
        """A loop or a call is a kernel itself if nothing in it has events, as when XLA:CPU compiles it whole."""
        timed = {inst.parent for inst in self.instructions if inst}
        holds_events: set[Computation] = set()
        for computation in callees_first([self._module.entry]) if self._module else ():
            callees = (callee for inst in computation.instructions if inst.op.call_fields for callee in inst.called)
            if computation in timed or not holds_events.isdisjoint(callees):
                holds_events.add(computation)
        unknown = np.array([inst is None for inst in self.instructions], bool)
        return self._enclosing(unknown) | {
            number
            for number, inst in enumerate(self.instructions)
            if inst and Trait.CONTROL_FLOW in inst.op.traits and not holds_events.isdisjoint(inst.called)
        }

    def _enclosing(self, is_asked: Column) -> set[int]:
        """Without the module, an op is known to wrap others only by their lying inside it on one track."""
        if not is_asked.any():
            return set()
        events = self._trace.events
        own = np.flatnonzero(self.owner[events.label] >= 0)
        order = own[np.lexsort((-events.end[own], events.start[own], events.track[own]))]
        outer, inner = order[:-1], order[1:]
        encloses = (events.track[outer] == events.track[inner]) & (events.start[inner] < events.end[outer])
        encloses &= events.end[inner] <= events.end[outer]
        owners = np.unique(self.owner[events.label[outer[encloses]]])
        return set(owners[is_asked[owners]].tolist())


def started_by(inst: Inst) -> Inst:
    """The start of a done or an update, and else the instruction itself."""
    while Trait.ASYNC in inst.op.traits and Trait.START not in inst.op.traits and inst.operands:
        if Trait.ASYNC not in inst.operands[0].op.traits:
            break
        inst = inst.operands[0]
    return inst


def collective_in(inst: Inst) -> Inst | None:
    """The collective or transfer that an instruction is, or runs asynchronously."""
    inst = started_by(inst)
    inside = inst.attrs.calls.instructions if inst.op.name == "async-start" else [inst]
    return next((each for each in inside if each.op.traits & (Trait.COLLECTIVE | Trait.TRANSFER)), None)


def _is_named_as_collective(label: Label) -> bool:
    """XLA mostly names an instruction for its opcode."""
    op = OPS.get(label.op.partition(".")[0].replace("_", "-"))
    is_library = label.role is Role.KERNEL and bool(_COLLECTIVE_KERNEL.search(label.name))
    return is_library or bool(op and Trait.COLLECTIVE in op.traits)
