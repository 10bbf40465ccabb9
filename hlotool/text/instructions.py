"""Reading one instruction, however it is written."""

import re
from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir import limits
from hlotool.ir.common import NO_COMMON, Common
from hlotool.ir.errors import Diagnostic, LimitError, Note, Span
from hlotool.ir.graph import Computation, Inst, Instruction, async_start_of
from hlotool.ir.infer.base import ShapeError
from hlotool.ir.op import Op, Trait
from hlotool.ir.ops import OPS, UNREADABLE, shape_in_xla, unknown_op
from hlotool.ir.shape import TOKEN, Shape, compatible
from hlotool.ir.spelling import AttrSpelling, Form, OperandSpelling, Spelling
from hlotool.ir.threads import stamp_thread
from hlotool.ir.types import TYPES_BY_TEXT
from hlotool.text.attributes import CONTROL, ECHO, AttributeReader, keys_of
from hlotool.text.literals import read_literal
from hlotool.text.patterns import pattern
from hlotool.text.scanner import KEYWORDS, NAME, REFERENCE, ParseError
from hlotool.text.shapes import SHAPE_START, read_shape
from hlotool.text.state import Body, ModuleState, make_tail

_ROOT = pattern(r"ROOT(?![\w.\-])(?!\s*=)")
_OPCODE = pattern(rf"({NAME})\s*+\(")
_KEY = pattern(rf"%?({NAME})(?:=|\s++=)")
_SUGAR = pattern(r"(.+)-(start|update|done)")
# Where to go on after an error.
_NEXT_INSTRUCTION = pattern(rf"\n[ \t]*+(?:(?:ROOT\s++)?%?{NAME} ++=\s|\}}[ \t\r]*+(?:\n|//|, *\w*thread|$))")
NEXT_COMPUTATION = pattern(rf"\n[ \t]*+(?:HloModule\b|(?:ENTRY\s++)?%?{NAME} *+(?:\([^\n]*)?\{{[ \t\r]*+(?:\n|//))")


class InstructionReader:
    """With `bare`, there is no computation around the instructions, and undefined operands become parameters."""

    def __init__(self, state: ModuleState, attributes: AttributeReader, body: Body, bare: bool) -> None:
        self._state = state
        self._scanner = state.scanner
        self._attributes = attributes
        self._body = body
        self._computation = body.computation
        self._by_name = body.by_name
        self._bare = bare

    def read(self) -> bool:
        """Read an instruction, or record its error and pass over it. False if the next computation starts here."""
        scanner, before = self._scanner, self._scanner.pos
        try:
            self._read_named()
        except ParseError as error:
            scanner.pos = before
            line_start = scanner.text.rfind("\n", before, scanner.ahead())
            if self._body.last and line_start >= 0 and NEXT_COMPUTATION.match(scanner.text, line_start):
                return False
            self._state.diagnostics.append(self._blame_previous(line_start < 0) or error.diagnostic)
            self._recover()
        return True

    def _blame_previous(self, same_line: bool) -> Diagnostic | None:
        """What could not be read may be the rest of the last instruction, which must then not be judged."""
        scanner, last = self._scanner, self._body.last
        if last is None or last.op is UNREADABLE:
            return None
        key = scanner.peek(_KEY)
        if key and key[0] == f"{key[1]}=" and key[1] in keys_of(last.op.attrs, Common):
            last.op = UNREADABLE
            return Diagnostic(f"a comma is missing before `{key[1]}`", Span(scanner.source, *key.span(1)))
        if same_line and not (key or scanner.peek(_ROOT)):
            last.op = UNREADABLE
        return None

    def _stand_in(self, name: str) -> Inst:
        inst = self._computation.add(Instruction(name, UNREADABLE, TOKEN, (), a.NO_ATTRS))
        self._by_name.setdefault(name, inst)
        return inst

    def _recover(self) -> None:
        """Put a stand-in for the instruction at the cursor, and move on to the next one."""
        scanner, body = self._scanner, self._body
        start = scanner.skip()
        is_root, head = scanner.match(_ROOT), scanner.match(REFERENCE)
        body.last = self._stand_in(head[2] if head else "")
        body.root = body.root or (body.last if is_root else None)
        scanner.resume_at(_NEXT_INSTRUCTION, start)

    def _read_named(self) -> None:
        scanner, text, body = self._scanner, self._scanner.text, self._body
        before, start = scanner.pos, scanner.skip()
        is_root = scanner.match(_ROOT)
        head = scanner.reference("an instruction or `}`")
        scanner.expect("=")
        if (earlier := self._by_name.get(head[2])) and earlier.op is not UNREADABLE:
            note = Note("it is first defined here", earlier.span)
            scanner.fail(f"%{head[2]} is defined twice", *head.span(), rule="duplicate-name", notes=[note])
        equals = text[head.end() : scanner.skip()]
        scanner.saw_old_syntax = head[2] in TYPES_BY_TEXT or head[0] in KEYWORDS
        inst = self._read_right_side(head[2], start, Form.NAMED)
        assert inst.spelling
        inst.spelling = inst.spelling._replace(
            lead=text[before:start], root=text[start : head.start()], sigil=head[1], equals=equals
        )
        body.last = self._by_name[inst.name] = self._computation.add(inst)
        if is_root:
            if body.root and body.root.span:
                note = Note("the first ROOT is here", body.root.span)
                self._state.diagnostics.append(Diagnostic("a computation has one ROOT", inst.span, notes=(note,)))
            body.root = inst

    def _read_right_side(self, name: str, start: int, form: Form) -> Inst:
        """From the result shape, if there is one, to the last attribute."""
        scanner, text = self._scanner, self._scanner.text
        shape_start = scanner.skip()
        declared = read_shape(scanner) if scanner.peek(SHAPE_START) else None
        shape_end = scanner.pos
        written = scanner.take(_OPCODE, "an opcode")
        op, wrapped = _find_op(written[1])
        operands, inner, given = self._read_inside(op, declared, written.start())
        is_old = scanner.saw_old_syntax or Trait.RETIRED in op.traits
        entries = self._read_attributes(op, wrapped) if form is Form.NAMED else []
        is_old |= scanner.saw_old_syntax
        if op.name == "iota" and all(entry.key != "iota_dimension" for entry in entries):
            is_old = True
            if declared and declared.rank != 1:
                scanner.fail("the attribute iota_dimension is missing", start, rule="missing-attribute")
        if wrapped and op.name == "async-start":
            given["calls"] = self._wrap(wrapped, operands, entries, declared, start)
        tail = make_tail(self._attributes, op, entries, start, **given)
        results = (callee.root for callee in op.callees(tail.attrs))
        if declared is None and any(each.op is UNREADABLE for each in (*operands, *results)):
            raise ParseError(self._state.diagnostics[-1])  # the shape cannot be inferred, for a reason already given
        shape = declared or self._infer(op, operands, tail.attrs, start)
        attrs = tail.attrs
        if declared is None and op.name == "broadcast":
            attrs = a.Broadcast(dimensions=tuple(range(shape.rank))[len(attrs.dimensions) :])
        spelling = Spelling(
            "", "", "", " = ", shape, text[shape_start:shape_end], text[shape_end : written.end()],
            inner, tail, is_old, form,
        )  # fmt: skip
        name = name or self._state.made_up_names.fresh(f"{written[1]}.anon")
        inst = Instruction(name, op, shape, operands, attrs, tail.common, spelling, scanner.source, start, scanner.pos)
        for entry in entries:
            if entry.field is CONTROL:
                self._computation.set_control_predecessors(inst, [*map(self._look_up, entry.value)])
        if op.name == "async-start":
            stamp_thread(inst.attrs.calls, inst.attrs.async_execution_thread)
        elif wrapped and (head := async_start_of(inst)) and head.attrs.calls.root.op not in (wrapped, UNREADABLE):
            message = f"%{head.name} starts {head.attrs.calls.root.opcode}, not {wrapped.name}"
            scanner.fail(message, written.start(), written.end(1))
        return inst

    def _read_attributes(self, op: Op, wrapped: Op | None) -> list[AttrSpelling]:
        if wrapped is None:
            return self._attributes.read(keys_of(op.attrs, Common))
        entries = self._attributes.read(keys_of(wrapped.attrs, op.attrs, Common))
        if op.name == "async-start":
            return entries
        # Until 2024 an update or a done repeated the attributes of the wrapped op.
        own = keys_of(op.attrs, Common)
        for index, entry in enumerate(entries):
            if entry.field not in (None, own.get(entry.key)):
                entries[index], self._scanner.saw_old_syntax = entry._replace(field=None, value=ECHO), True
        return entries

    def _read_inside(
        self, op: Op, declared: Shape | None, start: int
    ) -> tuple[list[Inst], OperandSpelling | None, dict[str, Any]]:
        """What stands between the parentheses: operands, or a parameter's number or a constant's literal."""
        scanner, text = self._scanner, self._scanner.text
        opened = scanner.pos
        if op.name in ("parameter", "constant"):
            if declared is None:
                scanner.fail(f"a {op.name} needs its shape written out", start)
            value = scanner.integer() if op.name == "parameter" else read_literal(scanner, declared)
            scanner.expect(")")
            return [], OperandSpelling((text[opened : scanner.pos - 1],), (value,)), {op.fields[0].name: value}
        operands: list[Inst] = []
        gaps = []
        while not scanner.accept(")"):
            if operands and not scanner.accept(","):
                scanner.fail_expecting("`,` or `)`")
            operand, name_start = self._read_operand()
            operands.append(operand)
            gaps.append(text[opened:name_start])
            opened = scanner.pos
        gaps.append(text[opened : scanner.pos - 1])
        return operands, OperandSpelling(tuple(gaps), tuple(operand.shape for operand in operands)), {}

    def _read_operand(self) -> tuple[Inst, int]:
        """The operand, and the offset from which the printer writes it afresh."""
        scanner = self._scanner
        start = scanner.skip()
        shape = read_shape(scanner) if scanner.peek(SHAPE_START) else None
        if scanner.peek(_OPCODE):
            scanner.pos = start
            with scanner.nested():
                return self._computation.add(self._read_right_side("", start, Form.INLINE)), start
        reference = scanner.match(REFERENCE)
        if self._bare and shape and (reference is None or reference[2] not in self._by_name):
            return self._add_parameter(reference, shape, start), reference.start(2) if reference else scanner.pos
        if reference is None:
            scanner.fail_expecting("an operand")
        operand = self._look_up(reference)
        while scanner.text.startswith("#", scanner.pos):
            scanner.pos += 1
            operand = self._add_element(operand, scanner.integer(), start)
        if shape and operand.op is not UNREADABLE and not compatible(shape, operand.shape):
            note = Note(f"%{operand.name} is defined here", operand.span)
            scanner.fail(f"%{operand.name} is {operand.shape}, not {shape}", start, rule="operand-shape", notes=[note])
        return operand, reference.start(2)

    def _look_up(self, reference: re.Match[str]) -> Inst:
        name = reference[2]
        if name not in self._by_name:
            message = self._state.undefined("", name, self._by_name)
            self._stand_in(name)  # for its other uses
            self._scanner.fail(message, reference.start(), reference.end(), rule="undefined-name")
        return self._by_name[name]

    def _add_implied(self, name: str, op: Op, shape: Shape, operands: list[Inst], attrs: Any, start: int) -> Inst:
        spelling = Spelling("", "", "", " = ", None, "", "", None, None, form=Form.SUGAR)
        source, end = self._scanner.source, self._scanner.pos
        return self._computation.add(
            Instruction(name, op, shape, operands, attrs, NO_COMMON, spelling, source, start, end)
        )

    def _add_parameter(self, reference: re.Match[str] | None, shape: Shape, start: int) -> Inst:
        name = reference[2] if reference else self._state.made_up_names.fresh("_parameter")
        attrs = a.Parameter(number=len(self._computation.parameters))
        self._by_name[name] = self._add_implied(name, OPS["parameter"], shape, [], attrs, start)
        return self._by_name[name]

    def _add_element(self, operand: Inst, index: int, start: int) -> Inst:
        """As in XLA, every `t#0` of a computation is the same instruction."""
        if operand.op is UNREADABLE:
            return operand
        if (operand, index) not in self._body.elements:
            op, attrs = OPS["get-tuple-element"], a.GetTupleElement(index=index)
            shape = self._infer(op, [operand], attrs, start)
            name = self._state.made_up_names.fresh(f"{operand.name}.{index}.gte")
            self._body.elements[operand, index] = self._add_implied(name, op, shape, [operand], attrs, start)
        return self._body.elements[operand, index]

    def _infer(self, op: Op, operands: list[Inst], attrs: Any, start: int) -> Shape:
        try:
            if not op.accepts(len(operands)):
                raise ShapeError(f"{op.name} cannot take {len(operands)} operands")
            shape = op.infer([*map(shape_in_xla, operands)], attrs, None)
        except ShapeError as error:
            self._scanner.fail(f"cannot infer the result shape: {error.message}", start, rule="declared-shape")
        # A tuple of two copies of the last one doubles with each line.
        if shape.nesting > limits.NESTING or shape.part_count > limits.SHAPE_PARTS or shape.rank > limits.RANK:
            span = Span(self._scanner.source, start, self._scanner.pos)
            raise LimitError("the inferred shape is past the limit on nesting, rank or the number of arrays", span)
        return shape

    def _wrap(
        self, op: Op, operands: list[Inst], entries: list[AttrSpelling], declared: Shape | None, start: int
    ) -> Computation:
        """The computation that `op-start` stands for."""
        state, scanner = self._state, self._scanner
        if declared is None or len(declared.elements) < 2 or not declared.elements[0].is_tuple:
            scanner.fail("the shape of an async start must be ((operands), result, context...)", start)
        fresh = state.made_up_names.fresh
        place = (scanner.source, start, scanner.pos)
        wrapped = Computation(fresh("async_wrapped"), form=Form.SUGAR)
        wrapped.span = Span(*place)
        parameters = [
            wrapped.add(Instruction(fresh("async_param"), OPS["parameter"], each.shape, (), a.Parameter(number=number)))
            for number, each in enumerate(operands)
        ]
        attrs = self._attributes.build(op.attrs, entries, start)
        wrapped.root = wrapped.add(
            Instruction(fresh("async_op"), op, declared.elements[1], parameters, attrs, NO_COMMON, None, *place)
        )
        state.computations.append(wrapped)
        return wrapped


def _find_op(written: str) -> tuple[Op, Op | None]:
    """The op, and for async sugar such as `dot-start` also the wrapped one."""
    if written in OPS:
        return OPS[written], None
    sugar = _SUGAR.fullmatch(written)
    if sugar and sugar[1] in OPS:
        return OPS[f"async-{sugar[2]}"], OPS[sugar[1]]
    return unknown_op(written), None
