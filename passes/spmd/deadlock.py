"""Saying who waits where, and for whom."""

from collections.abc import Sequence
from typing import NamedTuple

from hlotool.ir.errors import Diagnostic, HloError, Note, Span
from hlotool.ir.graph import Inst, Module
from hlotool.passes.spmd.grid import Grid

LISTED = 12


class Wait(NamedTuple):
    """Devices that stand at one instruction for the same others."""

    devices: tuple[int, ...]
    awaited: tuple[int, ...]
    what: str
    span: Span | None
    meetings: int  # how often they have got past it


def label(inst: Inst, module: Module, with_file: bool = False, graph: int | None = None) -> str:
    """Such as "all-reduce %sum (line 11, from train.py:40)", or "all-reduce %sum (graph 2, rank1.txt:11)"."""
    from hlotool.passes.analysis.origin import source_line  # slow to import, and every run imports this file

    places = [] if graph is None else [f"graph {graph}"]
    if span := inst.span:
        places.append(f"{span.file}:{span.line}" if with_file else f"line {span.line}")
    if origin := source_line(module, inst):
        places.append("from {}:{}".format(*origin))
    return f"{inst.opcode} %{inst.name}" + (f" ({', '.join(places)})" if places else "")


def merged(waits: Sequence[Wait]) -> list[Wait]:
    """One wait for those of single devices that differ in nothing else, by lowest device."""
    found: dict[tuple[object, ...], tuple[Wait, list[int]]] = {}
    for wait in sorted(waits, key=lambda each: each.devices):
        found.setdefault((wait.what, wait.awaited, wait.meetings), (wait, []))[1].extend(wait.devices)
    return [wait._replace(devices=tuple(sorted(devices))) for wait, devices in found.values()]


def sentence(wait: Wait, grid: Grid) -> str:
    text = f"{grid.names(wait.devices)} wait{'s' * (len(wait.devices) == 1)} at {wait.what}"
    text += f" for {grid.names(wait.awaited)}" if wait.awaited else ""
    return text + (f", after {wait.meetings:,} meeting{'s' * (wait.meetings > 1)} there" if wait.meetings else "")


def states(waits: Sequence[Wait], finished: Sequence[int], grid: Grid) -> list[Note]:
    notes = [Note(sentence(wait, grid), wait.span) for wait in waits[:LISTED]]
    if rest := sorted(device for wait in waits[LISTED:] for device in wait.devices):
        notes.append(Note(f"{grid.names(rest)} wait too"))
    if finished:
        notes.append(Note(f"{grid.names(finished)} ran to the end of the program"))
    return notes


def deadlock(waits: Sequence[Wait], finished: Sequence[int], grid: Grid) -> HloError:
    """The error for a run in which no device can move."""
    first, *others = merged(waits)
    notes = tuple(states(others, finished, grid))
    return HloError([Diagnostic(f"deadlock: {sentence(first, grid)}", first.span, "deadlock", notes=notes)])


def with_notes(error: HloError, notes: Sequence[Note]) -> HloError:
    first, *others = error.diagnostics
    return type(error)([first.replace(notes=(*first.notes, *notes)), *others])
