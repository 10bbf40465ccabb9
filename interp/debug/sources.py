"""The lines of Python that an instruction comes from."""

from typing import Any

from hlotool.interp.debug.watch import Event, python_line
from hlotool.ir.graph import Module
from hlotool.passes.analysis.origin import origins_of, user_frame

Place = tuple[str, int]


def source_facts(module: Module, event: Event) -> dict[str, Any]:
    """`python_line` is the innermost frame. `user_line` is the innermost one that is not in an installed library."""
    own = user_frame(origins_of(module).stack(event.inst, event.callers)) or user_frame(module.cut_at)
    metadata = event.inst.common.metadata
    return {
        "python_line": _text(python_line(module, event)),
        "user_line": _text(own and own[:2]),
        "op_name": (metadata and metadata.op_name) or None,
    }


def _text(place: Place | None) -> str | None:
    return f"{place[0]}:{place[1]}" if place else None
