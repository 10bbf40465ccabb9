"""What a search for a NaN or a divergence found, as a diagnostic and as JSON."""

from typing import Any

import numpy as np

from hlotool.interp.base.difference import absolute_errors
from hlotool.interp.base.results import number_text
from hlotool.interp.base.values import Array, Value, element_type_of, flatten, one_array
from hlotool.interp.debug.divergence import Divergence
from hlotool.interp.debug.nan_log import reports_failure
from hlotool.interp.debug.nans import Origin, is_by_element
from hlotool.interp.debug.shadow import is_inexact
from hlotool.interp.debug.sources import source_facts
from hlotool.interp.debug.watch import Event
from hlotool.ir.errors import Diagnostic, Note
from hlotool.ir.graph import Inst, Module
from hlotool.ir.record import Record
from hlotool.passes.analysis.scopes import scope_of
from hlotool.passes.spmd.grid import Grid

NOUNS = {"nan": "a NaN", "inf": "an infinity"}
_OPERANDS_SHOWN = 8


class Finding(Record):
    """The instruction at fault. `diagnostic` says it for people; a warning is for a value that did no harm."""

    diagnostic: Diagnostic
    facts: dict[str, Any]

    @property
    def instruction(self) -> str:
        return str(self.facts["instruction"])

    @property
    def opcode(self) -> str:
        return str(self.facts["opcode"])

    @property
    def element(self) -> tuple[int, ...]:
        return tuple(self.facts["element"])

    @property
    def python_line(self) -> str | None:
        """Such as "train.py:40", if the metadata says."""
        place: str | None = self.facts["python_line"]
        return place

    def to_json(self) -> dict[str, Any]:
        """One value at one execution of an instruction.

        It has `instruction`, `opcode`, `computation`, `fusion`, `replica`, `partition`, `iterations` (outermost loop
        first), `visit`, `element`, `value`, `operands`, `python_line`, `user_line` and `op_name`. Its values are text,
        as in the message. `visit` is `null` if the compiled engine made earlier ones.
        """
        return dict(self.facts)

    def __str__(self) -> str:
        return str(self.diagnostic)


def scalar_text(array: Array, element: tuple[int, ...]) -> str:
    return number_text(array[element if array.ndim else ()])


def _extent(value: Value) -> str:
    """What an operand holds, where no one element of it is to blame."""
    if not isinstance(value, np.ndarray) or not value.size:
        return "a tuple" if isinstance(value, tuple) else "no elements"
    if value.size == 1:
        return scalar_text(value, (0,) * value.ndim)
    is_complex = element_type_of(value.dtype).is_complex
    with np.errstate(all="ignore"):
        keys = np.abs(value) if is_complex else value.astype(np.float64)
    nans = int(np.isnan(keys).sum())
    if nans == value.size:
        return "only NaNs"
    low, high = (number_text(value.flat[pick(keys)]) for pick in (np.nanargmin, np.nanargmax))
    return (f"only {low}" if low == high else f"values from {low} to {high}") + (f", and {nans:,} NaN" if nans else "")


def _describe(module: Module, event: Event, element: tuple[int, ...], dims: tuple[int, ...]) -> dict[str, Any]:
    inst = event.inst
    by_element = is_by_element(inst, event.operands, dims)
    operands = [
        {"instruction": source.name, "value": scalar_text(one_array(value), element) if by_element else _extent(value)}
        for source, value in zip(inst.operands, event.operands, strict=True)
    ]
    fusion = next((each.name for each in event.callers[:1] if each.opcode == "fusion"), None)
    return {
        "instruction": inst.name,
        "opcode": inst.opcode,
        "computation": inst.parent.name,
        "fusion": fusion,
        "replica": event.replica,
        "partition": event.partition,
        "iterations": list(event.iterations),
        "visit": event.visit if event.is_counted else None,
        "element": list(element),
        "operands": operands,
        **source_facts(module, event),
    }


def _notes(facts: dict[str, Any], inst: Inst, grid: Grid) -> list[Note]:
    where = f"inside the fusion %{facts['fusion']}" if facts["fusion"] else f"in %{facts['computation']}"
    if facts["iterations"]:
        loops = "the loops around it, outermost first" if len(facts["iterations"]) > 1 else "the loop around it"
        where += f", in iteration {', '.join(map(str, facts['iterations']))} of {loops} (from 0)"
    if grid.size > 1 or facts["partition"]:  # a global program's manual regions have partitions too
        where += f", on replica {facts['replica']}, partition {facts['partition']}"
    notes = [Note(where)]
    notes += [
        Note(f"operand %{each['instruction']}, {source.shape}: {each['value']}")
        for each, source in zip(facts["operands"][:_OPERANDS_SHOWN], inst.operands, strict=False)
    ]
    line = facts["user_line"] or facts["python_line"]
    if line or facts["op_name"]:
        sources = (line, facts["op_name"] and f"({facts['op_name']})")
        phase = ", in the backward pass" if scope_of(facts["op_name"] or "").phase == "backward" else ""
        notes.append(Note(f"it comes from {' '.join(filter(None, sources))}{phase}"))
    if facts["python_line"] not in (None, line):
        notes.append(Note(f"that calls into a library, at {facts['python_line']}"))
    return notes


def _at(element: tuple[int, ...]) -> str:
    return f" at element {list(element)}" if element else ""


def nan_finding(origin: Origin, kind: str, module: Module, grid: Grid, is_traced: bool = False) -> Finding:
    """An origin that `is_traced` from a result is not known to be the only one."""
    event, inst = origin.event, origin.event.inst
    sought = "the result's NaN" if is_traced else NOUNS[kind]
    array = flatten(event.value)[origin.leaf]
    facts = _describe(module, event, origin.element, array.shape)
    facts |= {
        "leaf": origin.leaf,
        "value": scalar_text(array, origin.element),
        "count": origin.total,
        "made": origin.was_made,
    }
    place = _at(origin.element) + (f" of leaf {origin.leaf}" if inst.shape.is_tuple else "")
    place += f" (the first of {origin.total:,})" if origin.total > 1 else ""
    if origin.was_made and reports_failure(inst) and not is_inexact(array):
        message = f"%{inst.name} ({inst.attrs.custom_call_target}) fails, and NaNs are put in place of its result"
        message += f" for the matrix {list(origin.element)}" if origin.element else ""
    elif origin.was_made:
        what = inst.attrs.custom_call_target if inst.opcode == "custom-call" else inst.opcode
        message = f"%{inst.name} ({what}) makes {NOUNS[kind]}{place}"
    elif inst.opcode == "parameter":
        message = f"no instruction makes {sought}; one comes in with the argument %{inst.name}{place}"
    elif inst.opcode == "infeed":
        message = f"no instruction makes {sought}; one comes in with the infeed %{inst.name}{place}"
    else:
        message = f"no instruction makes {sought}; %{inst.name} ({inst.opcode}) takes one from a constant{place}"
    return Finding(Diagnostic(message, inst.span, f"found-{kind}", notes=tuple(_notes(facts, inst, grid))), facts)


def with_infinity(nan: Finding, infinity: Finding | None) -> Finding:
    """The finding of a NaN, with that of the infinity that it was made of."""
    if not infinity:
        return Finding(nan.diagnostic, nan.facts | {"infinity": None})
    facts = infinity.facts
    how = "makes" if facts["made"] else "brings in"
    operands = ", ".join(each["value"] for each in facts["operands"][:2] if facts["made"])
    line = facts["user_line"] or facts["python_line"]
    said = f"an infinity came first: %{infinity.instruction} ({infinity.opcode}) {how} {facts['value']}"
    said += (f" from {operands}" if operands else "") + (f", at {line}" if line else "")
    notes = *nan.diagnostic.notes, Note(said, infinity.diagnostic.span)
    return Finding(nan.diagnostic.replace(notes=notes), nan.facts | {"infinity": facts})


def divergence_finding(found: Divergence, module: Module, grid: Grid, reference: str) -> Finding:
    """`reference` names the module or backend that gave the expected value."""
    inst, other = found.event.inst, found.other
    element, got, expected = _worst(found)
    facts = _describe(module, found.event, element, found.got.shape)
    facts |= {"value": got, "expected": expected, "matched_with": other.name, "same_operands": found.had_same_operands}
    message = f"%{inst.name} ({inst.opcode}) is the first to diverge: it gives {got}{_at(element)}"
    counterpart = f"%{other.name} ({other.opcode}) of {reference} gives {expected}"
    notes = [Note(counterpart, None if other is inst else other.span), *_notes(facts, inst, grid)]
    if found.constant:
        constant, (place, ours, theirs) = found.constant.event.inst, _worst(found.constant)
        change = f"it uses the constant %{constant.name}, which is {ours}{_at(place)}, but {theirs} in {reference}"
        notes.append(Note(change, constant.span))
    elif not found.had_same_operands and inst.operands:
        notes.append(
            Note(f"its operands are not those of %{other.name} in {reference}, so the fault may lie in one of them")
        )
    return Finding(Diagnostic(message, inst.span, "divergence", notes=tuple(notes)), facts)


def _worst(found: Divergence) -> tuple[tuple[int, ...], str, str]:
    """The element with the largest error, its value, and the expected value."""
    errors = absolute_errors(found.got, found.expected)
    element = tuple(map(int, np.unravel_index(np.argmax(errors), errors.shape)))
    return element, scalar_text(found.got, element), scalar_text(found.expected, element)
