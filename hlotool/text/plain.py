"""The quick way through instructions that stand on one line each, as XLA prints them.

Apart from their names and operands, the 44,000 instructions of a large dump have only a few thousand
distinct texts. Each of these is read once, into a template. Whatever is unusual or wrong is left to
the general reader, which gives the same result for everything that is read here.
"""

import re
from functools import lru_cache
from typing import Any

from hlotool.ir.common import Common
from hlotool.ir.graph import Inst, Instruction
from hlotool.ir.op import Op, Trait
from hlotool.ir.ops import OPS
from hlotool.ir.shape import Shape
from hlotool.ir.spelling import OperandSpelling, Spelling
from hlotool.ir.threads import ASYNC_OPCODES
from hlotool.ir.types import TYPES_BY_TEXT
from hlotool.text.literals import read_literal
from hlotool.text.patterns import pattern
from hlotool.text.scanner import KEYWORDS, NAME, ParseError
from hlotool.text.shapes import read_shape
from hlotool.text.state import Body, ModuleState
from hlotool.text.tails import TailReader

_UP_TO_OPERANDS = (
    rf"([ \t\r\n]*+(?:ROOT |)%?+)({NAME})"  # 1: up to the name; 2: the name
    r"( = (?:[^(][^ ]*+|\(.*?\)) [a-z0-9\-]++\()"  # 3: the shape and the opcode
)
_ATTRIBUTES = r"\)(.*+)(?=[ \t\r\n]++[^,/])"  # 5, unless the next line may have more of them
# 4: the operands. To exclude one character is twice as quick as to exclude a set.
_LINE = pattern(_UP_TO_OPERANDS + r"([^)]{0,200}+)" + _ATTRIBUTES)
_LONG_LINE = pattern(_UP_TO_OPERANDS + r"((?:[^()\n]++|\((?:[^()\n]++|\([^()\n]*+\))*+\))*+)" + _ATTRIBUTES)
_OPERAND_NAME = pattern(rf"(?<![\w.\-])({NAME})(?=, |$)")
_GAP = pattern(r"(, )?(?:/\*index=\d+\*/)?(?:(.+) )?%?")
_RESERVED = KEYWORDS.union(TYPES_BY_TEXT)

# Op, shape, attrs, common, spelling, whether it is a root, the sigil, what separates operands (nothing, for a
# parameter or a constant), and the lead's length.
_Template = tuple[Op, Shape, Any, Common, Spelling, bool, str, str, int]
_Head = tuple[Shape, str, Op, str]  # the shape and the op, each with its text


class PlainReader:
    def __init__(self, state: ModuleState) -> None:
        self._scanner = state.scanner
        self._tails = TailReader(state)
        self._templates: dict[tuple[str, ...], _Template] = {}
        self._heads: dict[str, _Head | None] = {}
        self._gap_shapes: dict[str, tuple[bool, str | None] | None] = {}

    def read(self, body: Body) -> None:
        """Read instructions for as long as they are plain."""
        scanner, templates, by_name, add = self._scanner, self._templates, body.by_name, body.computation.add
        text, source, position, match = scanner.text, scanner.source, scanner.pos, _LINE.match
        inst = body.last
        while line := match(text, position) or _LONG_LINE.match(text, position):
            before, name, middle, inner, tail = line.groups()
            if "(" in inner:  # which the first `)` may only close
                if not (line := _LONG_LINE.match(text, position)):
                    break
                inner, tail = line.group(4, 5)
            template = (
                templates.get((before, middle, tail))
                or templates.get((before, middle, tail, inner))
                or self._new_template(line)
            )
            if template is None:
                break
            op, shape, attrs, common, spelling, is_root, sigil, separator, lead_length = template
            if name in by_name or name in _RESERVED or (is_root and body.root):
                break
            operands: tuple[Inst, ...] = ()
            if inner and separator:
                names = inner.removeprefix(sigil).split(separator)
                try:
                    if len(names) == 1:
                        operands = (by_name[names[0]],)
                    elif len(names) == 2:
                        operands = by_name[names[0]], by_name[names[1]]
                    else:
                        operands = tuple(map(by_name.__getitem__, names))
                except KeyError:
                    pass
                if not operands or (sigil and inner[0] != sigil):
                    if (found := self._decorated_operands(inner, by_name)) is None:
                        break
                    operands, spelling = tuple(found[0]), spelling._replace(operands=found[1])
            start, position = position + lead_length, line.end()
            inst = Instruction(name, op, shape, operands, attrs, common, spelling, source, start, position)
            by_name[name] = add(inst)
            if is_root:
                body.root = inst
        scanner.pos, body.last = position, inst

    def _decorated_operands(self, inner: str, by_name: dict[str, Inst]) -> tuple[list[Inst], OperandSpelling] | None:
        """Operands with index comments, or with their shapes written exactly as at their definitions."""
        pieces = _OPERAND_NAME.split(inner)
        gaps = pieces[::2]
        operands: list[Inst] = []
        for gap, name in zip(gaps, pieces[1::2], strict=False):
            if gap not in self._gap_shapes:
                parts = _GAP.fullmatch(gap)
                self._gap_shapes[gap] = (bool(parts[1]), parts[2]) if parts else None
            operand, written = by_name.get(name), self._gap_shapes[gap]
            if not (operand and operand.spelling and written) or written[0] != bool(operands):
                return None
            if written[1] and (written[1] != operand.spelling.shape_text or operand.spelling.is_old):
                return None
            operands.append(operand)
        if gaps[-1]:
            return None
        return operands, OperandSpelling(tuple(gaps), tuple([operand.shape for operand in operands]))

    def _new_template(self, line: re.Match[str]) -> _Template | None:
        """What a parameter or a constant has in the place of operands is a part of its template."""
        before, _, middle, inner, tail = line.groups()
        try:
            template = self._read_template(line, before, middle, inner, tail)
        except ParseError:
            return None
        if template:
            self._templates[(before, middle, tail, inner) if template[4].operands else (before, middle, tail)] = (
                template
            )
        return template

    def _read_template(
        self, line: re.Match[str], before: str, middle: str, inner: str, tail_text: str
    ) -> _Template | None:
        scanner = self._scanner
        scanner.saw_old_syntax = False
        if middle not in self._heads:
            self._heads[middle] = self._read_head(middle, line.start(3))
        if (head := self._heads[middle]) is None:
            return None
        shape, shape_text, op, opcode_text = head
        given, inside = {}, None
        if op.name in ("parameter", "constant"):
            scanner.pos = line.start(4)
            value = scanner.integer() if op.name == "parameter" else read_literal(scanner, shape)
            if scanner.pos != line.end(4):
                return None
            given, inside = {op.fields[0].name: value}, OperandSpelling((inner,), (value,))
        tail = self._tails.read(op, tail_text, line.start(5), given)
        if tail is None or scanner.saw_old_syntax:
            return None
        if op.name == "iota" and all(entry.key != "iota_dimension" for entry in tail.entries):
            return None
        lead, root, sigil, separator = _split_lead(before)
        spelling = Spelling(lead, root, sigil, " = ", shape, shape_text, opcode_text, inside, tail)
        return op, shape, tail.attrs, tail.common, spelling, bool(root), sigil, "" if inside else separator, len(lead)

    def _read_head(self, middle: str, start: int) -> _Head | None:
        shape_text, _, opcode = middle[len(" = ") : -1].rpartition(" ")
        op, scanner = OPS.get(opcode), self._scanner
        if op is None or opcode in ASYNC_OPCODES or Trait.RETIRED in op.traits:
            return None
        scanner.pos = start = start + len(" = ")
        shape = scanner.shapes.get(shape_text)
        if shape is None:
            shape = read_shape(scanner)
            if scanner.pos != start + len(shape_text) or scanner.saw_old_syntax:
                return None
        return scanner.shapes.setdefault(shape_text, shape), shape_text, op, f" {opcode}("


@lru_cache(maxsize=64)
def _split_lead(before: str) -> tuple[str, str, str, str]:
    """The blanks, the ROOT mark, the sigil, and what then separates operands."""
    sigil = "%" if before.endswith("%") else ""
    return before.removesuffix("%").removesuffix("ROOT "), "ROOT " if "ROOT" in before else "", sigil, ", " + sigil
