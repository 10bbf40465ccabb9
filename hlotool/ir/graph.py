"""Instructions, computations and modules."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from hlotool.ir import notation
from hlotool.ir.common import MAIN_THREAD, NO_COMMON, Common, Header
from hlotool.ir.errors import Diagnostic, Source, Span
from hlotool.ir.fields import Syntax
from hlotool.ir.op import Op
from hlotool.ir.shape import Shape
from hlotool.ir.spelling import ComputationSpelling, Form, ModuleSpelling, Spelling
from hlotool.ir.values import ProgramShape, PythonFrame, Sharding, StackFrames

if TYPE_CHECKING:
    from hlotool.ir.every_attribute import EveryAttribute

A = TypeVar("A")

_NUMBER = attrgetter("attrs.number")
_NAME_AND_SHAPE = attrgetter("name", "shape")


class Instruction(Generic[A]):
    """One node. Edges change only through `Computation`, which keeps `operands` and `users` in step."""

    __slots__ = (
        "attrs",
        "common",
        "control_predecessors",
        "control_successors",
        "end",
        "name",
        "op",
        "operands",
        "parent",
        "shape",
        "source",
        "spelling",
        "start",
        "users",
    )
    parent: "Computation"

    if TYPE_CHECKING:  # so that a misspelt attribute is an error even where the opcode is not known

        @property
        def attrs(self) -> A | EveryAttribute: ...

        @attrs.setter
        def attrs(self, value: A | EveryAttribute) -> None: ...

    def __init__(
        self,
        name: str,
        op: Op,
        shape: Shape,
        operands: Sequence["Inst"],
        attrs: A,
        common: Common = NO_COMMON,
        spelling: Spelling | None = None,
        source: Source | None = None,
        start: int = 0,
        end: int = 0,
    ) -> None:
        self.name = name
        self.op = op
        self.shape = shape
        self.operands: tuple[Inst, ...] = tuple(operands)
        self.attrs = attrs
        self.common = common
        self.users: dict[Inst, None] = {}  # an ordered set: two uses by one instruction are one user
        self.control_predecessors: tuple[Inst, ...] = ()
        self.control_successors: tuple[Inst, ...] = ()
        self.spelling = spelling
        self.source = source
        self.start = start
        self.end = end

    @property
    def opcode(self) -> str:
        return self.op.name

    @property
    def is_dynamic(self) -> bool:
        """Whether a size of its result is known only at run time."""
        return not self.shape.is_static or self.op.resizes

    @property
    def called(self) -> tuple["Computation", ...]:
        """The computations that the attributes name, in their declared order."""
        return self.op.callees(self.attrs)

    @property
    def span(self) -> Span | None:
        return Span(self.source, self.start, self.end) if self.source else None

    def span_of(self, key: str) -> Span | None:
        """The span of an attribute, or with "shape" or "opcode" of those; else the whole instruction's."""
        if self.source and self.spelling:
            entries = self.spelling.tail.entries if self.spelling.tail else ()
            pieces = {"shape": self.spelling.shape_text, "opcode": self.spelling.opcode_text.rstrip("(")}
            for entry in entries:
                written = entry.prefix[entry.prefix.find(entry.key) :] + entry.text
                pieces[entry.key] = pieces[entry.field.name if entry.field else entry.key] = written
            piece = pieces.get(key, "").strip()
            after_name = self.source.text.find("=", self.start, self.end)
            if piece and (at := self.source.text.find(piece, max(after_name, self.start), self.end)) >= 0:
                return Span(self.source, at, at + len(piece))
        return self.span

    def derive(self, name: str, op: Op, shape: Shape, operands: Sequence["Inst"], attrs: Any) -> "Inst":
        """A new instruction that comes from this one: it has the same metadata and place in the source."""
        common = Common(metadata=self.common.metadata) if self.common.metadata else NO_COMMON
        return Instruction(name, op, shape, operands, attrs, common, None, self.source, self.start, self.end)

    def copy(self, operands: Sequence["Inst"]) -> "Instruction[A]":
        """The same instruction on other operands, without control edges and in no computation yet."""
        return Instruction(
            self.name, self.op, self.shape, operands, cast("A", self.attrs), self.common,
            self.spelling, self.source, self.start, self.end,
        )  # fmt: skip

    def __repr__(self) -> str:
        return f"%{self.name} = {self.shape} {self.opcode}({', '.join('%' + each.name for each in self.operands)})"


Inst = Instruction[Any]


class Computation:
    """Instructions in an order in which each follows its operands. In a scheduled module that is the schedule."""

    root: Inst

    def __init__(self, name: str, thread: str = MAIN_THREAD, form: Form = Form.NAMED) -> None:
        self.name = name
        self.thread = thread
        self.form = form
        self.backend_config = ""
        self.spelling: ComputationSpelling | None = None
        self.span: Span | None = None
        self._members: dict[Inst, None] = {}
        self._parameters: list[Inst] = []

    @property
    def instructions(self) -> list[Inst]:
        """A snapshot, so the computation may change while it is walked."""
        return list(self._members)

    @property
    def parameters(self) -> list[Inst]:
        """The parameters by number."""
        return sorted(self._parameters, key=_NUMBER)

    @property
    def signature(self) -> ProgramShape:
        return ProgramShape(tuple([parameter.shape for parameter in self.parameters]), self.root.shape)

    @property
    def named_signature(self) -> tuple[list[tuple[str, Shape]], Shape]:
        return [*map(_NAME_AND_SHAPE, sorted(self._parameters, key=_NUMBER))], self.root.shape

    def __contains__(self, inst: Inst) -> bool:
        return inst in self._members

    def add(self, inst: Instruction[A]) -> Instruction[A]:
        """Append an instruction, and record it as a user of its operands."""
        inst.parent = self
        self._members[inst] = None
        for operand in inst.operands:
            operand.users[inst] = None
        if inst.op.name == "parameter":
            self._parameters.append(inst)
        return inst

    def remove(self, inst: Inst) -> None:
        """Remove an instruction that nothing uses, with its control edges."""
        if inst.users or inst is getattr(self, "root", None):
            raise ValueError(f"%{inst.name} is still in use")
        self.set_control_predecessors(inst, ())
        for successor in inst.control_successors:
            self.set_control_predecessors(successor, (p for p in successor.control_predecessors if p is not inst))
        for operand in inst.operands:
            operand.users.pop(inst, None)
        del self._members[inst]
        if inst.op.name == "parameter":
            self._parameters.remove(inst)

    def set_operands(self, inst: Inst, operands: Iterable[Inst]) -> None:
        old, inst.operands = inst.operands, tuple(operands)
        for operand in set(old).difference(inst.operands):
            del operand.users[inst]
        for operand in inst.operands:
            operand.users[inst] = None

    def set_control_predecessors(self, inst: Inst, predecessors: Iterable[Inst]) -> None:
        new = tuple(dict.fromkeys(predecessors))
        for old in inst.control_predecessors:
            old.control_successors = tuple(each for each in old.control_successors if each is not inst)
        inst.control_predecessors = new
        for predecessor in new:
            predecessor.control_successors += (inst,)

    def replace_uses(self, old: Inst, new: Inst) -> None:
        """Make every user of `old`, other than `new` itself, use `new`; so does the root. See `restore_order`."""
        for user in list(old.users):
            if user is not new:
                self.set_operands(user, (new if operand is old else operand for operand in user.operands))
        if self.root is old:
            self.root = new

    def post_order(
        self,
        starts: Iterable[Inst],
        before: Callable[[Inst], Iterable[Inst]] = lambda inst: inst.operands + inst.control_predecessors,
    ) -> list[Inst]:
        """Depth first from each start: by default operands from left to right, then control predecessors."""
        order: list[Inst] = []
        seen: set[Inst] = set()
        for start in starts:
            if start in seen:
                continue
            seen.add(start)
            stack = [(start, iter(before(start)))]
            while stack:
                for child in stack[-1][1]:
                    if child not in seen:
                        seen.add(child)
                        stack.append((child, iter(before(child))))
                        break
                else:
                    order.append(stack.pop()[0])
        return order

    def restore_order(self, preferred: Iterable[Inst] | None = None) -> None:
        """After edits, move instructions up until each follows its operands; otherwise keep the (preferred) order."""
        starts = [*(inst for inst in preferred or () if inst in self._members), *self._members]
        self._members = dict.fromkeys(self.post_order(starts))

    def dead(self, must_stay: Callable[[Inst], bool]) -> list[Inst]:
        """The instructions that neither the root nor one that must stay needs, users first. Parameters always stay."""
        dead: dict[Inst, None] = {}
        for inst in reversed(self._members):
            is_unused = inst.users.keys() <= dead.keys() and inst is not self.root
            if is_unused and inst.op.name != "parameter" and not must_stay(inst):
                dead[inst] = None
        return list(dead)

    def remove_dead(self, must_stay: Callable[[Inst], bool]) -> None:
        for inst in self.dead(must_stay):
            self.remove(inst)

    def emptied(self) -> "Computation":
        """A computation without instructions that is this one in all else."""
        empty = Computation(self.name, self.thread, self.form)
        empty.backend_config, empty.spelling, empty.span = self.backend_config, self.spelling, self.span
        return empty

    def clone(self, callees: Mapping["Computation", "Computation"] | None = None) -> "Computation":
        """A copy, with the same names and thread. It shares the callees that `callees` does not replace."""
        clone = self.emptied()
        copies: dict[Inst, Inst] = {}
        for inst in self._members:
            copy = copies[inst] = clone.add(inst.copy([copies[operand] for operand in inst.operands]))
            if callees and inst.op.call_fields:
                copy.attrs = with_callees(inst, callees)
            if inst.control_predecessors:
                clone.set_control_predecessors(copy, (copies[each] for each in inst.control_predecessors))
        clone.root = copies[self.root]
        return clone

    def __repr__(self) -> str:
        return f"Computation({self.name})"


class Module:
    """Computations in an order in which each follows those it calls, inline and implied ones included."""

    def __init__(
        self,
        name: str,
        computations: Iterable[Computation],
        entry: Computation,
        header: Header | None = None,
        stack_frames: StackFrames | None = None,
    ) -> None:
        self.name = name
        self.computations = list(computations)
        self.entry = entry
        self.header = header or Header()
        self.stack_frames = stack_frames
        self.spelling: ModuleSpelling | None = None
        self.span: Span | None = None
        self.is_damaged = False  # it had syntax errors, and is only what could be read around them
        # Of an export, by a parameter's name: the file with its value, or its position among the model's arguments.
        self.bindings: Mapping[str, str | int] = {}
        self.cut_at: tuple[PythonFrame, ...] = ()  # the calls at which PyTorch-XLA ended the graph, as its log says
        # These two are about the text that the module was read from, so a copy, which may be edited, has neither.
        self.refiner: Callable[[Sequence[Shape], Any], Module] | None = None  # reads it again, with sizes for its `?`
        self.source_faults: list[Diagnostic] = []  # against rules of its dialect that HLO does not have

    def instructions(self) -> Iterator[Inst]:
        return chain.from_iterable(computation.instructions for computation in self.computations)

    def restore_order(self) -> None:
        """After edits, list every computation that is called, before its first caller."""
        self.computations = callees_first(self.computations)

    def parameter_sharding(self, parameter: Inst) -> Sharding | None:
        """The sharding of a parameter of the entry: its own, or else the one that the partitioner recorded."""
        recorded = self.header.parameter_shardings
        is_recorded = not parameter.common.sharding and 0 <= parameter.attrs.number < len(recorded)
        return recorded[parameter.attrs.number] if is_recorded else parameter.common.sharding

    def python_line(self, inst: Inst) -> tuple[str, int] | None:
        """The file and line of the program that made an instruction, if its metadata says."""
        metadata = inst.common.metadata
        if metadata and metadata.source_file:
            return metadata.source_file, metadata.source_line
        return self.stack_frames.place(metadata.stack_frame_id) if metadata and self.stack_frames else None

    def python_stack(self, inst: Inst) -> tuple[PythonFrame, ...]:
        """The Python calls that made an instruction, innermost first, as far as its metadata says."""
        metadata = inst.common.metadata
        if metadata and self.stack_frames and (frames := self.stack_frames.stack(metadata.stack_frame_id)):
            return frames
        return (PythonFrame(metadata.source_file, metadata.source_line),) if metadata and metadata.source_file else ()

    def clone(self, bodies: Mapping[Computation, Computation] | None = None) -> "Module":
        """An independent copy. With `bodies`, of those computations alone, each with what is given in its place."""
        copies: dict[Computation, Computation] = {}
        for computation in self.computations:
            if bodies is None or computation in bodies:
                copies[computation] = (bodies[computation] if bodies else computation).clone(copies)
        clone = Module(self.name, copies.values(), copies[self.entry], self.header, self.stack_frames)
        clone.spelling, clone.span, clone.is_damaged = self.spelling, self.span, self.is_damaged
        clone.bindings, clone.cut_at = self.bindings, self.cut_at
        return clone

    def to_text(self, style: str = "keep") -> str:
        """Print as HLO text, in the style "keep", "long", "short" or "canonical"."""
        return notation.print_module(self, style)

    def __repr__(self) -> str:
        return f"Module({self.name})"


def callees_first(starts: Iterable[Computation]) -> list[Computation]:
    """The given computations and all that they reach, each after those it calls."""

    def callees(computation: Computation) -> Iterator[Computation]:
        return (callee for inst in computation.instructions if inst.op.call_fields for callee in inst.called)

    order: list[Computation] = []
    seen: set[Computation] = set()
    for start in starts:
        if start in seen:
            continue
        seen.add(start)
        stack = [(start, callees(start))]
        while stack:
            for callee in stack[-1][1]:
                if callee not in seen:
                    seen.add(callee)
                    stack.append((callee, callees(callee)))
                    break
            else:
                order.append(stack.pop()[0])
    return order


def with_callees(inst: Inst, replacements: Mapping[Computation, Computation]) -> Any:
    """The instruction's attributes, calling the replacements where there are any."""
    changes: dict[str, Any] = {}
    for field in inst.op.call_fields:
        value = getattr(inst.attrs, field.name)
        if field.syntax is Syntax.COMPUTATION_LIST:
            changes[field.name] = tuple(replacements.get(each, each) for each in value)
        elif value in replacements:
            changes[field.name] = replacements[value]
    return inst.attrs.replace(**changes) if changes else inst.attrs


def misordered(computation: Computation) -> Iterator[Diagnostic]:
    """An error for each use of an instruction that does not stand above its user, in the same computation."""
    defined: set[Inst] = set()
    for inst in computation.instructions:
        needed = inst.operands + inst.control_predecessors
        if not defined.issuperset(needed):
            missing = next(each for each in needed if each not in defined)
            place = "defined only below it" if missing in computation else f"not in %{computation.name}"
            message = f"%{inst.name} uses %{missing.name}, which is {place}"
            yield Diagnostic(message, inst.span, "use-before-definition")
        defined.add(inst)
    if computation.root not in defined:
        message = f"the root %{computation.root.name} is not in %{computation.name}"
        yield Diagnostic(message, computation.span, "use-before-definition")


def misnumbered_parameter(computation: Computation) -> Diagnostic | None:
    """The error, if the parameters are not numbered 0, 1, 2 and so on."""
    for expected, parameter in enumerate(computation.parameters):
        number = parameter.attrs.number
        if number != expected:
            problem = "is used twice" if 0 <= number < expected else f"leaves a gap: there is no {expected}"
            return Diagnostic(f"parameter number {number} {problem}", parameter.span, "parameter-number")
    return None


def async_start_of(inst: Inst) -> Inst | None:
    """The async-start at the head of a chain of updates, where the chain is direct."""
    while inst.opcode in ("async-update", "async-done") and inst.operands:
        inst = inst.operands[0]
    return inst if inst.opcode == "async-start" else None


class Names:
    """Hands out names that are not taken yet."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)
        self._next: dict[str, int] = {}

    @classmethod
    def of(cls, module: Module) -> "Names":
        return cls([*(each.name for each in module.computations), *(each.name for each in module.instructions())])

    def fresh(self, wanted: str) -> str:
        name = wanted
        if name in self._taken:
            stem = re.sub(r"\.\d+$", "", wanted)
            while name in self._taken:
                self._next[stem] = self._next.get(stem, 0) + 1
                name = f"{stem}.{self._next[stem]}"
        self._taken.add(name)
        return name
