"""Reading modules and computations."""

import re
from collections.abc import Iterable, Iterator

from hlotool.ir.collector import collector_paused
from hlotool.ir.common import Header
from hlotool.ir.errors import Diagnostic, HloError, Note, Source, Span
from hlotool.ir.graph import Computation, Module, misnumbered_parameter
from hlotool.ir.ops import UNREADABLE
from hlotool.ir.shape import Shape, compatible
from hlotool.ir.spelling import ComputationSpelling, Form, ModuleSpelling, TailSpelling
from hlotool.text.attributes import AttributeReader, keys_of, unknown_of
from hlotool.text.codecs import read_config
from hlotool.text.instructions import NEXT_COMPUTATION, InstructionReader
from hlotool.text.patterns import pattern
from hlotool.text.plain import PlainReader
from hlotool.text.provenance import read_stack_frames
from hlotool.text.scanner import NAME, ParseError, Scanner
from hlotool.text.shapes import read_shape
from hlotool.text.state import Body, ModuleState

# The line that opens a computation, as XLA prints it.
_PLAIN_OPENING = pattern(rf"([ \t\r\n]*+)(ENTRY |)(%?)({NAME})( \([^\n]*(?= \{{\r?\n)|) \{{(?=\r?\n)")
_PLAIN_CLOSING = pattern(r"[ \t\r\n]*+\}(?=[ \t\r\n]*+[^,/])")
_PARAMETER_NAME = pattern(rf"([( ]){NAME}: ")
_MODULE_NAME = pattern(r"%?([^\s,:{}]+)")
_HEADER = pattern(r"HloModule(?![\w.\-])")
_ENTRY = pattern(r"ENTRY(?![\w.\-])")
_TABLES = pattern(r"FileNames\s+(?:\d|FunctionNames)")
_BARE_INSTRUCTION = pattern(rf"(?:ROOT\s+)?%?{NAME}\s*=", re.ASCII)
_AFTER_BODY = pattern(r",\s*(execution_thread|thread_name|backend_config)\s*=")


class SyntaxErrors(HloError):
    """`remains` is what could be read of the module, for the verifier to find more errors in."""

    def __init__(self, diagnostics: Iterable[Diagnostic], remains: Module | None = None) -> None:
        super().__init__(dict.fromkeys(diagnostics))
        self.remains = remains


def read_modules(source: Source, start: int = 0, end: int | None = None) -> Iterator[Module | SyntaxErrors]:
    """Read each module in a part of a text, or else its errors. A new one starts at each header."""
    scanner = Scanner(source, start, end)
    while True:
        with collector_paused():
            outcome = _ModuleReader(scanner).read()
        yield outcome
        if scanner.at_end():
            return


class _ModuleReader:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self.state = ModuleState(scanner)
        self._attributes = AttributeReader(scanner, self._read_callee)
        self._plain = PlainReader(self.state)
        self._by_name = self.state.by_name
        self._results: dict[tuple[str, ...], Shape | None] = {("",): None}  # by the signature without its names
        self._entry: Computation | None = None
        # The quick ways look at the rest of a line. After failing they wait for its end, which may be far.
        self._plain_from = 0

    def read(self) -> Module | SyntaxErrors:
        scanner, state = self._scanner, self.state
        module = Module("", [], Computation(""))
        before, start = scanner.pos, scanner.ahead()
        spelling = ModuleSpelling("", "", "", None, "", None, "")
        try:
            if scanner.match(_HEADER):
                spelling = self._read_header(module, start)._replace(lead=scanner.text[before:start])
            if scanner.peek(_TABLES):
                tables_start, module.stack_frames = scanner.pos, read_stack_frames(scanner)
                spelling = spelling._replace(
                    tables=scanner.text[tables_start : scanner.pos], tables_of=module.stack_frames
                )
            if not spelling.header and scanner.peek(_BARE_INSTRUCTION):
                self._read_bare()
                spelling = spelling._replace(is_bare=True)
            elif scanner.at_end() or scanner.peek(_HEADER):
                scanner.fail_expecting("a computation" if spelling.header else "`HloModule` or a computation")
        except ParseError as error:
            self._recover(error, start)
        while (at := scanner.ahead()) < len(scanner.text) and not _HEADER.match(scanner.text, at):
            try:
                self._read_computation()
            except ParseError as error:
                self._recover(error, at)
        if not state.computations:
            return SyntaxErrors(state.diagnostics)
        for computation in state.computations:
            if computation.spelling and computation.spelling.thread != computation.thread:
                computation.spelling = computation.spelling._replace(thread=computation.thread)
        named = [each for each in state.computations if each.form is Form.NAMED] or state.computations
        module.computations, module.entry = state.computations, self._entry or named[-1]
        module.name = module.name or f"module_{module.entry.name}"
        module.span = Span(scanner.source, start, scanner.end_of_line(start))
        if state.diagnostics:
            module.is_damaged = True
            return SyntaxErrors(state.diagnostics, module)
        module.spelling = spelling._replace(trail=scanner.text[scanner.pos : scanner.skip()])
        return module

    def _record(self, problem: Diagnostic) -> None:
        diagnostics = self.state.diagnostics
        if not (diagnostics and self._scanner.pos == len(self._scanner.text)):  # else the earlier error explains it
            diagnostics.append(problem)

    def _recover(self, error: ParseError, start: int) -> None:
        scanner = self._scanner
        self._record(error.diagnostic)
        scanner.resume_at(NEXT_COMPUTATION, max(start + 1, scanner.pos - 1))

    def _read_header(self, module: Module, start: int) -> ModuleSpelling:
        scanner, attributes = self._scanner, self._attributes
        name = scanner.take(_MODULE_NAME, "the module's name")
        module.name = name[1]
        scanner.accept(":")
        after_name, scanner.saw_old_syntax = scanner.text[name.end() : scanner.pos], False
        entries = attributes.read(keys_of(Header))
        module.header = attributes.build(Header, entries, start, unknown=unknown_of(entries))
        tail = TailSpelling(tuple(entries), None, module.header, None)
        return ModuleSpelling(
            "", scanner.text[start : name.start(1)], after_name, tail, "", None, "", scanner.saw_old_syntax
        )

    def _read_bare(self) -> None:
        computation = Computation("main")
        self._read_instructions(computation, bare=True)
        self.state.computations.append(computation)
        if self.state.diagnostics:
            return
        if not (self._scanner.at_end() or self._scanner.peek(_HEADER)):
            self.state.diagnostics.append(Diagnostic("this is outside any computation", computation.root.span))
        self._check_parameters(computation)

    def _read_computation(self) -> None:
        scanner, before = self._scanner, self._scanner.pos
        plain = _PLAIN_OPENING.match(scanner.text, before) if before >= self._plain_from else None
        if plain:
            lead, entry, sigil, name, _ = plain.groups()
            name_start, scanner.pos = plain.start(3), plain.end(4)
        else:
            start = scanner.skip()
            scanner.match(_ENTRY)
            reference = scanner.reference("a computation")
            (sigil, name), name_start = reference.groups(), reference.start()
            lead, entry = scanner.text[before:start], scanner.text[start:name_start]
        computation, name_end = Computation(name), scanner.pos
        computation.span = Span(scanner.source, name_start, name_end)
        if earlier := self._by_name.get(name):
            self._report(f"%{name} is defined twice", computation, "duplicate-name", earlier)
        if entry and self._entry:
            self._report("a module has one ENTRY", computation, "syntax", self._entry)
        try:
            result = self._read_known_signature(plain) if plain else self._read_signature()
            self._read_body(computation, lead, entry, sigil, scanner.text[name_end : scanner.pos])
        finally:
            self._by_name[name] = computation
        if entry:
            self._entry = computation
        root = computation.root
        if result and root.op is not UNREADABLE and not compatible(result, root.shape) and computation.spelling:
            message = f"the signature gives {result}, but the root %{root.name} is {root.shape}"
            if computation.spelling.closing:  # else the root may be missing
                self._report(message, computation, "signature")

    def _report(self, message: str, computation: Computation, rule: str, first: Computation | None = None) -> None:
        notes = (Note("the first is here", first.span),) if first else ()
        self.state.diagnostics.append(Diagnostic(message, computation.span, rule, notes=notes))

    def _read_known_signature(self, opening: re.Match[str]) -> Shape | None:
        scanner, key = self._scanner, tuple(_PARAMETER_NAME.split(opening[5]))
        if key in self._results:
            scanner.pos = opening.end(5)
            return self._results[key]
        result = self._read_signature()
        if scanner.pos == opening.end(5):
            self._results[key] = result
        return result

    def _read_signature(self) -> Shape | None:
        """Returns the result's shape. XLA ignores the parameters written here, and so do we."""
        scanner = self._scanner

        def read_parameter() -> None:
            scanner.reference("a parameter's name")
            scanner.accept(":")
            read_shape(scanner)

        if not scanner.at("("):
            return None
        scanner.items(read_parameter, "()")
        scanner.expect("->")
        return read_shape(scanner)

    def _read_body(
        self, computation: Computation, lead: str = "", entry: str = "", sigil: str = "", signature: str = ""
    ) -> None:
        scanner, text = self._scanner, self._scanner.text
        start, errors = scanner.pos, len(self.state.diagnostics)
        if text.startswith(" {", start):
            scanner.pos += 1
        scanner.expect("{")
        opening = text[start : scanner.pos]
        plain = self._read_instructions(computation)
        start, written = scanner.pos, None
        if plain:
            closed = scanner.pos = plain.end()
        else:
            if not scanner.accept("}"):
                self._record(scanner.expected(f"the `}}` that closes %{computation.name}"))
            closed = scanner.pos
            while key := scanner.match(_AFTER_BODY):
                if key[1] == "backend_config":
                    computation.backend_config = read_config(scanner)
                else:
                    written = computation.thread = scanner.string()
        if errors == len(self.state.diagnostics):
            self._check_parameters(computation)
        self.state.computations.append(computation)
        computation.spelling = ComputationSpelling(
            lead, entry, sigil, signature, computation.named_signature if signature else None,
            opening, text[start:closed], text[closed : scanner.pos], computation.thread, written, closed,
        )  # fmt: skip

    def _read_instructions(self, computation: Computation, bare: bool = False) -> re.Match[str] | None:
        """Read up to the closing brace. Returns it, if nothing follows that belongs to the computation."""
        scanner, body = self._scanner, Body(computation)
        while True:
            if scanner.pos >= self._plain_from:
                self._plain.read(body)
            closing = _PLAIN_CLOSING.match(scanner.text, scanner.pos)
            if closing or scanner.at("}") or scanner.at_end():
                break
            if scanner.pos >= self._plain_from:
                self._plain_from = scanner.end_of_line(scanner.ahead())
            if not InstructionReader(self.state, self._attributes, body, bare).read():
                break
        computation.root = body.root or body.last or scanner.fail_expecting("an instruction")
        return closing

    def _check_parameters(self, computation: Computation) -> None:
        if problem := misnumbered_parameter(computation):
            self.state.diagnostics.append(problem)

    def _read_callee(self) -> Computation:
        scanner = self._scanner
        if scanner.at("{"):
            inline = Computation("_", form=Form.INLINE)
            inline.span = Span(scanner.source, scanner.ahead(), scanner.ahead() + 1)
            with scanner.nested():
                self._read_body(inline)
            inline.name = self.state.made_up_names.fresh("_")  # as in XLA, those inside it are numbered first
            return inline
        name = scanner.reference("the name of a computation")
        if name[2] not in self._by_name:
            message = self.state.undefined("the computation ", name[2], self._by_name)
            scanner.fail(message, name.start(), rule="undefined-name")
        callee = self._by_name[name[2]]
        if not hasattr(callee, "root"):  # its error is reported already
            raise ParseError(self.state.diagnostics[-1])
        return callee
