"""The edits that all upgrades are made of."""

from collections.abc import Iterable, Sequence
from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir.cursor import scalar_computation
from hlotool.ir.errors import Diagnostic
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.ops import OPS
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import Shape
from hlotool.ir.spelling import Form
from hlotool.passes.upgrade.detect import RETIRED_FORM

DROPPED = "upgrade-dropped"


def respell(inst: Inst) -> None:
    """Have the printer write an instruction afresh."""
    spelling = inst.spelling
    inst.spelling = spelling.respelled() if spelling and spelling.form is Form.NAMED else None


class Editor(Rewriter):
    """A rewriter that keeps remarks. With `everything`, it also changes forms that XLA reads but does not accept."""

    def __init__(self, module: Module, everything: bool, keep_sparse: bool) -> None:
        super().__init__(module, checked=False)
        self.everything, self.keep_sparse = everything, keep_sparse
        self.remarks: list[Diagnostic] = []
        self.wrapped: set[Computation] = set()  # by the async ops seen so far

    def dropped(self, inst: Inst, what: str, key: str = "") -> None:
        message = f"dropped {what}, which today's HLO does not have"
        self.remarks.append(Diagnostic(message, inst.span_of(key), DROPPED, "warning"))

    def refuse(self, inst: Inst, what: str, key: str = "") -> None:
        message = f"{what} has left XLA, and there is nothing to upgrade it to"
        self.remarks.append(Diagnostic(message, inst.span_of(key), RETIRED_FORM))

    def become(self, inst: Inst, opcode: str, operands: Iterable[Inst] | None = None, attrs: Any = a.NO_ATTRS) -> None:
        """Turn an instruction into another op, keeping its name, shape, users and control edges."""
        self.change(inst, opcode=OPS[opcode], operands=operands, attrs=attrs)

    def copy_of(self, computation: Computation) -> Computation:
        copy = computation.clone()
        copy.name = self.names.fresh(computation.name)
        self.module.computations.insert(self.module.computations.index(computation) + 1, copy)
        return copy

    def scalar_computation(
        self, origin: Inst, name: str, parameters: Sequence[Shape], opcode: str, result: Shape, attrs: Any = a.NO_ATTRS
    ) -> Computation:
        """A new computation for `origin` to call, which applies one op to its first two parameters."""
        computation = scalar_computation(name, opcode, parameters, attrs, result, self.names.fresh)
        computation.thread = origin.parent.thread
        self.module.computations.insert(self.module.computations.index(origin.parent), computation)
        return computation
