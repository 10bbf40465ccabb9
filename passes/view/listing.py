"""A module's text and graph, and what can be said of each instruction without measuring it."""

from hlotool.ir.errors import HloError
from hlotool.ir.graph import Inst
from hlotool.ir.shape import Shape
from hlotool.ir.values import PythonFrame
from hlotool.ir.wording import counted, in_units
from hlotool.passes.analysis.calls import callers_of
from hlotool.passes.fusion import explain_fusion
from hlotool.passes.view.subject import Subject, line_of
from hlotool.passes.view.words import Fact, Json, Words, column, shortened, styled

# Fusing takes a quarter of a millisecond for each instruction, several times as long as all the rest of a page.
_MOST_TO_FUSE = 8000
_LONGEST_SHAPE = 120  # characters; a longer tuple is listed by its elements
_ASK_FUSE = "hlotool fuse --policy priority --explain gives the reasons"


def listing(subject: Subject, is_between_passes: bool) -> Json:
    module, instructions, numbers = subject.module, subject.instructions, subject.numbers
    computations = {each: number for number, each in enumerate(module.computations)}
    origins = list(map(subject.origin, instructions))
    # By identity, since a reader gives equal text one object, and a large tuple is slow to hash.
    shapes = {id(inst.shape): inst.shape for inst in instructions}
    shape_ids = [id(inst.shape) for inst in instructions]
    op_names = [inst.common.metadata.op_name if inst.common.metadata else "" for inst in instructions]
    sources = list(map(str, origins))
    stacks = [each.stack for each in origins]
    properties = {
        "opcode": column(inst.opcode for inst in instructions),
        "shape": column(shape_ids, lambda key: shapes[key].to_text()),
        "source": column(sources),
        "scope": column((each.scope for each in origins), "/".join),
        "frames": column(stacks, lambda stack: [f"{frame.file}:{frame.line}" for frame in stack]),
        "summary": column(zip(shape_ids, sources, strict=True), lambda key: _summary(shapes[key[0]], key[1])),
        "provenance": column(zip(op_names, stacks, strict=True), lambda key: _provenance(*key)),
        "roles": column(map(_roles, instructions)),
    }
    unfused, why_no_reasons = _unfused(subject, is_between_passes)
    return {
        "lines": subject.text.split("\n"),
        "computations": [
            {"name": each.name, "root": numbers[each.root], "line": each.span.line - 1 if each.span else 0}
            for each in module.computations
        ],
        "entry": computations[module.entry],
        "name": [inst.name for inst in instructions],
        "computation": [computations[inst.parent] for inst in instructions],
        "line": list(map(line_of, instructions)),
        "operands": [[numbers[each] for each in inst.operands] for inst in instructions],
        "called": [[computations[each] for each in inst.called] for inst in instructions],
        "passed": _passed(subject),
        "properties": properties,
        "unfused": unfused,
        "why_no_reasons": why_no_reasons,
    }


def _summary(shape: Shape, source: str) -> list[Fact]:
    text, size = str(shape), in_units(shape.byte_size)
    lines: list[Words] = [[styled(text, "shape"), f", {size}"]]
    if shape.is_tuple and len(text) > _LONGEST_SHAPE:
        lines = [f"a tuple of {counted(len(shape.elements), 'element')}, {size}"]
        elements: list[Words] = [
            [styled(f"{n}: ", "faint"), styled(str(each), "shape")] for n, each in enumerate(shape.elements)
        ]
        return [("From", [source] if source else []), ("Shape", lines), ("Elements", elements)]
    return [("From", [source] if source else []), ("Shape", lines), ("Layout", _layout(shape))]


def _layout(shape: Shape) -> list[Words]:
    if not shape.layout or not shape.rank:
        return []
    order = ", ".join(map(str, reversed(shape.layout.minor_to_major)))
    extras = shape.to_text().partition("{")[2].partition(":")[2].removesuffix("}")
    return [f"dimension{'s' * (shape.rank > 1)} {order}, from major to minor" + (f"; {extras}" if extras else "")]


def _provenance(op_name: str, stack: tuple[PythonFrame, ...]) -> list[Fact]:
    frames: list[Words] = [[f"{frame.file}:{frame.line} ", styled(frame.function, "faint")] for frame in stack]
    return [("Op name", [op_name] if op_name else []), ("Python stack", frames)]


def _roles(inst: Inst) -> tuple[str, ...]:
    if not inst.op.call_fields:
        return ()
    roles: list[str] = []
    for field in inst.op.fields:
        value = getattr(inst.attrs, field.name) if field.calls else None
        if isinstance(value, tuple):
            noun = "branch" if inst.opcode == "conditional" else "computation"
            roles += [f"{noun} {number}" for number in range(len(value))]
        elif value is not None:
            roles.append("fused" if inst.opcode == "fusion" else field.key.removesuffix("_computation"))
    return tuple(roles)


def _passed(subject: Subject) -> dict[int, list[tuple[int, int]]]:
    found: dict[int, list[tuple[int, int]]] = {}
    for callee, callers in callers_of(subject.module).items():
        for caller in callers:
            if caller.opcode == "conditional":
                operands = caller.operands[1 + caller.called.index(callee) :][:1]
            elif caller.opcode in ("fusion", "call", "while", "async-start"):
                operands = caller.operands
            else:
                continue
            for parameter, operand in zip(callee.parameters, operands, strict=False):
                pair = subject.numbers[caller], subject.numbers[operand]
                found.setdefault(subject.numbers[parameter], []).append(pair)
    return found


def _unfused(subject: Subject, is_between_passes: bool) -> tuple[dict[int, list[Words]], str | None]:
    """The edges that XLA's present policy leaves between kernels, at both of their ends; or why there are none."""
    if is_between_passes:
        return {}, f"not worked out for a stage between passes; {_ASK_FUSE}"
    if len(subject.instructions) > _MOST_TO_FUSE:
        return {}, f"not worked out for more than {_MOST_TO_FUSE:,} instructions; {_ASK_FUSE}"
    try:
        edges = explain_fusion(subject.module, "priority").unfused
    except HloError as error:
        return {}, f"not known: {shortened(error.diagnostics[0].message, 300)}"
    found: dict[int, list[Words]] = {}
    for edge in edges:
        names = edge.producer, edge.consumer
        ends = [subject.named(edge.computation, name) for name in names]
        producer, consumer = (f"%{name}" if end is None else end for name, end in zip(names, ends, strict=True))
        words: Words = [producer, " → ", consumer, f": {edge.message} ", styled(f"[{edge.reason}]", "faint")]
        for number in ends:
            if number is not None:
                found.setdefault(number, []).append(words)
    return found, None
