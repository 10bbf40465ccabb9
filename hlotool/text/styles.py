"""The styles that owe nothing to the source text: long, short and canonical."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from hlotool.ir import limits
from hlotool.ir.common import MAIN_THREAD, Common, Header, Unknown
from hlotool.ir.errors import LimitError
from hlotool.ir.fields import Attrs, Field, Syntax, fields_of
from hlotool.ir.graph import Computation, Inst, Module, async_start_of
from hlotool.ir.ops import shape_in_xla
from hlotool.ir.shape import Shape, indexed_list
from hlotool.ir.spelling import Form, TailSpelling
from hlotool.ir.threads import ASYNC_OPCODES
from hlotool.ir.values import ProgramShape
from hlotool.text.attributes import CONTROL
from hlotool.text.codecs import write_config, write_value
from hlotool.text.literals import write_literal
from hlotool.text.provenance import write_stack_frames
from hlotool.text.scanner import KEYWORDS, quoted

_AFTER_CONTROL = "statistics"  # XLA prints control edges before this attribute


def _is_sugarable(computation: Computation) -> bool:
    root = computation.root
    return (
        list(root.operands) == computation.parameters
        and len(computation.instructions) == len(root.operands) + 1
        and root.common == Common()
    )


class Printer:
    """XLA's default form; with `short`, without sigils, signatures and metadata."""

    def __init__(self, module: Module, short: bool = False) -> None:
        self._module = module
        self._short = short
        self._sigil = "" if short else "%"
        self._omitted = {"metadata"} if short else set()
        self._shape_texts: dict[int, tuple[Shape, str]] = {}
        self._hidden: set[Computation] = set()
        if any(each.form is not Form.NAMED for each in module.computations):
            calls = Counter(callee for inst in module.instructions() for callee in inst.called)
            self._hidden = {callee for callee, count in calls.items() if count == 1 and self._may_hide(callee)}

    def _may_hide(self, computation: Computation) -> bool:
        return computation.form is Form.SUGAR and _is_sugarable(computation)

    def module(self) -> str:
        module, header = self._module, self._module.header
        layout = header.entry_computation_layout or module.entry.signature
        result = layout.result if header.entry_computation_layout else self._shape_of(module.entry.root)
        parameters = tuple(each.with_default_layout() for each in layout.parameters)
        explicit = ProgramShape(parameters, result.with_default_layout())
        parts = [f"HloModule {module.name}{self._header_tail(header.replace(entry_computation_layout=explicit), None)}"]
        if module.stack_frames and "metadata" not in self._omitted:
            parts.append(write_stack_frames(module.stack_frames) + "\n")
        parts += (self._computation(each) for each in module.computations if each not in self._hidden)
        return "\n\n".join(parts) + "\n\n"

    def _header_tail(self, header: Header, written: TailSpelling | None) -> str:
        return self._attributes(dict(self._values(header)), header.unknown, written)

    def _computation(self, computation: Computation) -> str:
        entry = "ENTRY " if computation is self._module.entry else ""
        signature = "" if self._short else self._signature(computation)
        return f"{entry}{Printer._callee(self, computation)}{signature} {self._body(computation, '')}"

    def _signature(self, computation: Computation) -> str:
        listed = ", ".join(f"{each.name}: {each.shape.to_text(layouts=False)}" for each in computation.parameters)
        return f" ({listed}) -> {self._shape_of(computation.root).to_text(layouts=False)}"

    def _body(self, computation: Computation, indent: str) -> str:
        lines = (
            f"\n{indent}  {'ROOT ' if inst is computation.root else ''}{self.instruction(inst)}"
            for inst in computation.instructions
        )
        return f"{{{''.join(lines)}\n{indent}}}{self._after_body(computation)}"

    def _after_body(self, computation: Computation) -> str:
        thread = "" if computation.thread == MAIN_THREAD else f", execution_thread={quoted(computation.thread)}"
        config = "" if "backend_config" in self._omitted else computation.backend_config
        return thread + (config and f", backend_config={write_config(config)}")

    def instruction(self, inst: Inst) -> str:
        head = f"{self._reference(inst)} = {self._shape(self._shape_of(inst))} {self._opcode(inst)}"
        return f"{head}({self._inside(inst)}){self._tail(inst, None)}"

    def _reference(self, inst: Inst) -> str:
        return ("%" if inst.name in KEYWORDS else self._sigil) + inst.name

    def _callee(self, computation: Computation) -> str:
        return ("%" if computation.name in KEYWORDS else self._sigil) + computation.name

    def _shape_of(self, inst: Inst) -> Shape:
        return shape_in_xla(inst)

    def _shape(self, shape: Shape) -> str:
        if id(shape) not in self._shape_texts:
            self._shape_texts[id(shape)] = shape, shape.with_default_layout().to_text()
        return self._shape_texts[id(shape)][1]

    def _wrapped(self, inst: Inst) -> Inst | None:
        """The op that an async start is printed as."""
        if inst.opcode == "async-start" and inst.attrs.calls in self._hidden and inst.attrs.calls.form is Form.SUGAR:
            root: Inst = inst.attrs.calls.root
            return root
        return None

    def _opcode(self, inst: Inst) -> str:
        if inst.opcode not in ASYNC_OPCODES:
            return inst.opcode
        start = async_start_of(inst)
        if start and (wrapped := self._wrapped(start)):
            return inst.opcode.replace("async", wrapped.opcode)
        written = inst.spelling.opcode_text.strip(" \t\r\n(") if inst.spelling else ""
        return written if inst is not start and written.endswith(inst.opcode[5:]) else inst.opcode

    def _inside(self, inst: Inst) -> str:
        if inst.opcode == "parameter":
            return str(inst.attrs.number)
        if inst.opcode == "constant":
            return write_literal(inst.attrs.literal)
        references = map(self._reference, inst.operands)
        return ", ".join(references) if self._short else indexed_list(references)

    def _values(self, attrs: Attrs) -> Iterator[tuple[Field, Any]]:
        return ((field, getattr(attrs, field.name)) for field in fields_of(type(attrs)) if not field.inside)

    def _tail(self, inst: Inst, written: TailSpelling | None) -> str:
        values = dict(self._values(inst.attrs))
        if wrapped := self._wrapped(inst):
            values = {field: value for field, value in values.items() if field.name != "calls"}
            values.update(self._values(wrapped.attrs))
        for field, value in self._values(inst.common):
            if field.name == _AFTER_CONTROL:
                values[CONTROL] = inst.control_predecessors
            values[field] = value
        return self._attributes(values, inst.common.unknown, written)

    def _attributes(self, values: dict[Field, Any], unknown: Unknown, written: TailSpelling | None) -> str:
        parts = [
            f", {field.key}={self._value(field, value)}"
            for field, value in values.items()
            if (value != field.default or field.always) and field.name not in self._omitted
        ]
        return "".join([*parts, *(f", {key}={text}" for key, text in unknown)])

    def _value(self, field: Field, value: Any) -> str:
        if field is CONTROL:
            return f"{{{', '.join(map(self._reference, value))}}}"
        if field.syntax is Syntax.COMPUTATION:
            return self._callee(value)
        if field.syntax is Syntax.COMPUTATION_LIST:
            return f"{{{', '.join(map(self._callee, value))}}}".replace(", \n", ",\n")
        return write_value(field, value)


class CanonicalPrinter(Printer):
    """Callees inline, instructions in post order and renamed, and nothing that does not affect values."""

    def __init__(self, module: Module) -> None:
        super().__init__(module, short=True)
        self._omitted = {"metadata", "backend_config", CONTROL.name}
        self._hidden |= {callee for inst in module.instructions() for callee in inst.called} - {module.entry}
        self._names: dict[Inst, str] = {}
        self._indent = ""
        sizes: dict[Computation, tuple[int, int]] = {}
        for each in module.computations:
            below = [sizes[callee] for inst in each.instructions for callee in inst.called]
            count = len(each.instructions) + sum(count for count, _ in below)
            depth = 1 + max((depth for _, depth in below), default=0)
            if count > limits.FILE_BYTES // 256 or depth > limits.NESTING:
                raise LimitError(f"%{each.name} is too large or too deep to print with its callees inline", each.span)
            sizes[each] = count, depth

    def _body(self, computation: Computation, indent: str) -> str:
        unused = [inst for inst in computation.instructions if not inst.users and inst is not computation.root]
        order = computation.post_order([*unused, computation.root])
        self._names.update((inst, f"tmp_{index}") for index, inst in enumerate(order))
        lines = []
        for inst in order:
            self._indent = indent + "  "
            lines.append(f"\n{indent}  {'ROOT ' if inst is computation.root else ''}{self.instruction(inst)}")
        return f"{{{''.join(lines)}\n{indent}}}{self._after_body(computation)}"

    def _reference(self, inst: Inst) -> str:
        return self._names[inst]

    def _inside(self, inst: Inst) -> str:
        if not inst.operands:
            return super()._inside(inst)
        return ", ".join(f"{self._shape(self._shape_of(each))} {self._names[each]}" for each in inst.operands)

    def _callee(self, computation: Computation) -> str:
        indent = self._indent
        text = f"\n{indent}{self._body(computation, indent)}"
        self._indent = indent
        return text
