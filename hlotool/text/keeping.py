"""The style "keep": what is unchanged is written as the source did, and what is new as its entry computation is."""

from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir.common import NO_COMMON, Header, Unknown
from hlotool.ir.fields import Field
from hlotool.ir.graph import Computation, Inst, Instruction, Module
from hlotool.ir.shape import Shape
from hlotool.ir.spelling import ComputationSpelling, Form, Spelling, TailSpelling
from hlotool.ir.threads import ASYNC_OPCODES
from hlotool.text.attributes import CONTROL, ECHO
from hlotool.text.patterns import pattern
from hlotool.text.provenance import write_stack_frames
from hlotool.text.scanner import NAME
from hlotool.text.styles import Printer

_NAME = pattern(NAME)
_NAMED = Form.NAMED  # looking a member up is slow
_LEAVES = ("parameter", "constant")

# What the text of an instruction depends on: op, shape, attrs, common, the number of operands, whether it is the root.
# Then the text itself: before its name, before its operands' names, between them, and after them.
_Frame = tuple[object, object, object, object, int, bool, str, str, str, str]


class KeepingPrinter(Printer):
    def __init__(self, module: Module) -> None:
        manner = module.entry.spelling
        super().__init__(module)
        self._sigil = manner.sigil if manner else ""
        self._short = not (manner and manner.signature)
        # The reader gives instructions that are written alike one spelling, so most need no second look.
        self._frames: dict[int, _Frame] = {}
        self._inline_indices: dict[Inst, bool] = {}  # one `t#0` may have thousands of users

    def _may_hide(self, computation: Computation) -> bool:
        return super()._may_hide(computation) or (computation.form is Form.INLINE and bool(computation.spelling))

    def _shape_of(self, inst: Inst) -> Shape:
        return inst.shape

    def module(self) -> str:
        module, spelling = self._module, self._module.spelling
        assert spelling
        if spelling.is_bare and len(module.computations) == len(self._hidden) + 1:
            return self._lines(module.entry, bare=True).lstrip(" ") + spelling.trail
        parts = [spelling.lead]
        if spelling.header or module.header != Header():
            tail = self._header_tail(module.header, spelling.tail)
            parts += (spelling.header or "HloModule ", module.name, spelling.after_name, tail)
            parts.append("" if spelling.header else "\n\n")
        if module.stack_frames:
            unchanged = module.stack_frames is spelling.tables_of
            parts.append(spelling.tables if unchanged else f"\n\n{write_stack_frames(module.stack_frames)}\n")
        for computation in module.computations:
            if computation not in self._hidden:
                text = self._computation(computation)
                if computation.spelling is None or computation.form is not _NAMED or not computation.spelling.lead:
                    text = self._apart(text, parts)
                parts.append(text)
        parts.append(spelling.trail)
        return "".join(parts)

    @staticmethod
    def _apart(text: str, earlier: list[str]) -> str:
        return "\n\n" + text if any(earlier) else text

    def _computation(self, computation: Computation) -> str:
        spelling, module = computation.spelling, self._module
        if spelling is None or computation.form is not _NAMED:
            return super()._computation(computation)
        entry = ""
        if computation is module.entry:
            entry = spelling.entry or ("" if computation is module.computations[-1] else "ENTRY ")
        signature = spelling.signature
        if signature and spelling.signature_of != computation.named_signature:
            signature = self._signature(computation)
        return f"{spelling.lead}{entry}{spelling.sigil}{computation.name}{signature}{self._body(computation, '')}"

    def _body(self, computation: Computation, indent: str) -> str:
        spelling: ComputationSpelling | None = computation.spelling
        if spelling is None:
            return f"{{{self._lines(computation)}\n}}{self._after_body(computation)}"
        thread = spelling.thread_text if computation.thread == spelling.thread else self._after_body(computation)
        return f"{spelling.opening}{self._lines(computation)}{spelling.closing}{thread}"

    def _lines(self, computation: Computation, bare: bool = False) -> str:
        lines: list[str] = []
        instructions, root, frames = computation.instructions, computation.root, self._frames
        indent = ""
        for inst in instructions:
            spelling, operands = inst.spelling, inst.operands
            if frame := frames.get(id(spelling)):
                op, shape, attrs, common, count, is_root, before, opening, separator, closing = frame
                if (
                    inst.attrs is attrs
                    and inst.common is common
                    and inst.shape is shape
                    and inst.op is op
                    and len(operands) == count
                    and (inst is root) is is_root
                    and not inst.control_predecessors
                ):
                    if count == 2:  # quicker than the join
                        names = f"{operands[0].name}{separator}{operands[1].name}"
                    else:
                        names = operands[0].name if count == 1 else separator.join([each.name for each in operands])
                    lines.append(f"{before}{inst.name}{opening}{names}{closing}")
                    continue
            if spelling and spelling.form is _NAMED:
                lines.append(self._line(inst, spelling, is_first=not lines, is_last=inst is instructions[-1]))
            elif not spelling or not (self._is_inline(inst) or (bare and inst.opcode == "parameter")):
                indent = indent or _indent(instructions)
                lines.append(f"{indent}{'ROOT ' if inst is root else ''}{self.instruction(inst)}")
        return "".join(lines)

    def _line(self, inst: Inst, spelling: Spelling, is_first: bool, is_last: bool) -> str:
        is_root = inst is inst.parent.root
        mark = (spelling.root or ("" if is_last else "ROOT ")) if is_root else ""
        before = f"{spelling.lead or ('' if is_first else ' ')}{mark}{spelling.sigil}"
        opening, closing = spelling.equals + self._opening(inst, spelling), self._closing(inst, spelling)
        inside, is_leaf = self._inside(inst), inst.op.name in _LEAVES
        depends_on_others = inst.control_predecessors or inst.op.name in ASYNC_OPCODES or self._hidden
        if (
            spelling.lead
            and is_root == bool(spelling.root)
            and (is_leaf or not spelling.operands)
            and not depends_on_others
        ):
            start = opening + (spelling.sigil if inst.operands else inside)
            self._frames[id(spelling)] = (
                inst.op, inst.shape, inst.attrs, inst.common, len(inst.operands), is_root,
                before, start, ", " + spelling.sigil, closing,
            )  # fmt: skip
        return f"{before}{inst.name}{opening}{inside}{closing}"

    def _opening(self, inst: Inst, spelling: Spelling) -> str:
        """From the shape to the opening parenthesis."""
        if inst.shape is not spelling.shape or spelling.opcode_text[1:-1] != inst.op.name:
            name, written = self._opcode(inst), _NAME.findall(spelling.opcode_text)[-1:]
            if inst.shape != spelling.shape or written not in ([name], [inst.opcode]):
                return f"{self._shape(inst.shape)} {name}("
        return spelling.shape_text + spelling.opcode_text

    def _closing(self, inst: Inst, spelling: Spelling) -> str:
        """From the closing parenthesis on."""
        tail = spelling.tail
        if (
            tail
            and tail.text is not None
            and inst.attrs is tail.attrs
            and inst.common is tail.common
            and not inst.control_predecessors
            and (not tail.callee_names or tail.callee_names == inst.op.callee_names(inst.attrs))
        ):
            return ")" + tail.text
        return ")" + self._tail(inst, tail)

    def _is_inline(self, inst: Inst) -> bool:
        """Whether an instruction that was written inside its user can still be."""
        spelling = inst.spelling
        if not spelling or spelling.form is Form.NAMED or (inst.opcode == "parameter" and spelling.form is Form.SUGAR):
            return False
        if inst is inst.parent.root or inst.control_successors or not inst.users:
            return False
        if _is_index(inst):
            if inst not in self._inline_indices:
                self._inline_indices[inst] = inst.common is NO_COMMON and all(map(self._spells_operands, inst.users))
            return self._inline_indices[inst]
        user, *others = inst.users
        is_bare = spelling.form is Form.SUGAR or not self._tail(inst, spelling.tail)
        return is_bare and not others and user.operands.count(inst) == 1 and self._spells_operands(user)

    def _spells_operands(self, user: Inst) -> bool:
        """Whether an instruction's operands are printed as they were written, and not as plain names."""
        return self._is_inline(user) if _is_index(user) else _gaps(user) is not None

    def _inside(self, inst: Inst) -> str:
        spelling = inst.spelling
        if spelling is None:
            return ", ".join(map(self._reference, inst.operands)) if inst.operands else super()._inside(inst)
        if inst.op.name in _LEAVES:
            written = spelling.operands
            if written and written.read_with == (getattr(inst.attrs, inst.op.fields[0].name),):
                return written.gaps[0]
            return super()._inside(inst)
        if not spelling.operands or (gaps := _gaps(inst)) is None:
            return ", ".join([spelling.sigil + each.name for each in inst.operands])
        return "".join([gap + self._operand(each) for gap, each in zip(gaps, inst.operands, strict=False)]) + gaps[-1]

    def _operand(self, inst: Instruction[a.GetTupleElement]) -> str:
        """What follows a gap, which holds the sigil."""
        indices = ""
        while _is_index(inst) and self._is_inline(inst):
            inst, indices = inst.operands[0], f"#{inst.attrs.index}{indices}"
        spelling = inst.spelling
        if spelling and spelling.form is Form.INLINE and self._is_inline(inst):
            return f"{self._opening(inst, spelling)}{self._inside(inst)}{self._closing(inst, spelling)}"
        return inst.name + indices

    def _reference(self, inst: Inst) -> str:
        return (inst.spelling.sigil if inst.spelling else self._sigil) + inst.name

    def _callee(self, computation: Computation) -> str:
        if computation in self._hidden:
            return self._body(computation, "")
        return (computation.spelling.sigil if computation.spelling else self._sigil) + computation.name

    def _attributes(self, values: dict[Field, Any], unknown: Unknown, written: TailSpelling | None) -> str:
        if written is None:
            return super()._attributes(values, unknown, None)
        parts = []
        for field, key, prefix, text, read in written.entries:
            if field is None:
                if read is ECHO or (key, text) in unknown:
                    parts.append(prefix + text)
                    unknown = tuple(each for each in unknown if each != (key, text))
            elif field in values:
                value = values.pop(field)
                if _still_reads(field, text, read, value):
                    parts.append(prefix + text)
                elif value != field.default or field.always:
                    parts.append(prefix + self._value(field, value))
        # What the source left out stays out for as long as it has the value that it was read with.
        changed = {field: value for field, value in values.items() if not _was_implied(field, value, written)}
        return "".join(parts) + super()._attributes(changed, unknown, None)


def _indent(instructions: list[Inst]) -> str:
    leads = (inst.spelling.lead for inst in instructions if inst.spelling)
    return next((lead for lead in leads if lead.isspace() and lead.count("\n") == 1), "\n  ")


def _is_index(inst: Inst) -> bool:
    """Whether it was written as the `#1` of `t#1`."""
    return inst.opcode == "get-tuple-element" and inst.spelling is not None and inst.spelling.form is Form.SUGAR


def _gaps(inst: Inst) -> tuple[str, ...] | None:
    """What was written between the operands, provided that the shapes in it are still right."""
    written = inst.spelling and inst.spelling.operands
    if written and written.read_with == tuple([operand.shape for operand in inst.operands]):
        return written.gaps
    return None


def _still_reads(field: Field, text: str, read: Any, value: Any) -> bool:
    """Whether the text, which gave `read`, would give `value` in the printed module."""
    if field is not CONTROL and not field.calls:
        return bool(value == read)
    named = value if isinstance(value, tuple) else (value,) if value else ()
    is_inline = field.calls and any(each.form is not Form.NAMED for each in named)
    return not is_inline and _NAME.findall(text) == [each.name for each in named]


def _was_implied(field: Field, value: Any, written: TailSpelling) -> bool:
    return field.always and value == field.default == getattr(written.attrs, field.name, value)
