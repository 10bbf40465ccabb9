"""The result of `hlotool.compare`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from hlotool.interp.debug.explanation import Explanation
from hlotool.interp.debug.findings import Finding
from hlotool.interp.debug.outputs import OutputComparison
from hlotool.interp.debug.precision import Loss
from hlotool.ir.errors import Diagnostic, Note
from hlotool.ir.wording import counted

_LISTED = 3  # outputs


class Comparison(NamedTuple):
    """How `tested` fared against `reference`. `divergence` is the first instruction that differs, if any is."""

    reference: str
    tested: str
    outputs: list[OutputComparison]
    divergence: Finding | None = None
    notes: Sequence[str] = ()  # about the search for it
    losses: Sequence[Loss] | None = None  # against f64: the instructions that lose the most precision
    unplaced: Sequence[str] = ()  # the outputs of which no file says which partition holds which part
    arithmetic: Explanation | None = None  # that of a device, if it explains the difference

    @property
    def agrees(self) -> bool:
        return not any(each.mismatch for each in self.outputs)

    @property
    def causes(self) -> list[Diagnostic]:
        return [each.diagnostic for each in (self.divergence, self.arithmetic) if each]

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The errors that say what differs. There are none if the two agree."""
        share, notes = self._listed(lambda output: output.mismatch)
        if not notes:
            return []
        notes += map(Note, self.notes)
        message = f"{self.tested} disagrees with {self.reference} in {share}"
        return [Diagnostic(message, None, "mismatch", notes=tuple(notes)), *self.causes]

    @property
    def warnings(self) -> list[Diagnostic]:
        """On outputs that differ by rounding alone, that prove nothing, or whose placement was not checked."""
        found = []
        share, notes = self._listed(lambda output: output.rounding)
        if notes:
            notes += map(Note, self.notes if self.agrees else ())
            message = f"{self.tested} differs from {self.reference} by rounding in {share}"
            found.append(Diagnostic(message, None, "rounding", "warning", tuple(notes)))
        share, notes = self._listed(lambda output: None if output.mismatch else output.unproved)
        if notes:
            message = f"the comparison proves nothing, or not all, of {share}"
            found.append(Diagnostic(message, None, "unproved", "warning", tuple(notes)))
        if self.unplaced:
            outputs = ", ".join([*self.unplaced[:_LISTED], *["..."] * (len(self.unplaced) > _LISTED)])
            message = f"placement was not checked: no file says which partition holds which part of output {outputs}"
            remedy = Note("with --xla_dump_hlo_as_proto, XLA writes that to a .hlo.pb file beside the text")
            found.append(Diagnostic(message, None, "unproved", "warning", (remedy,)))
        return found

    def _listed(self, said_of: Callable[[OutputComparison], str | None]) -> tuple[str, list[Note]]:
        """Of how many outputs something is said, and that for the worst of them."""
        chosen = sorted(filter(said_of, self.outputs), key=lambda each: -each.relative_error)
        notes = [Note(f"output {each.output} {said_of(each)}") for each in chosen[:_LISTED]]
        return f"{len(chosen):,} of {counted(len(self.outputs), 'output')}", notes

    def to_json(self) -> dict[str, Any]:
        """The verdict on each output, and where they part.

        - `outputs`: For each: `output`, `shape`, `absolute_error`, `relative_error`, `agrees`, `rounding`, and
          `unproved` with a reason. There is no `devices`.
        - `placement_checked`, `arithmetic`: The second is `null`, or has `pass`, `instruction` and `user_line`.
        - `divergence`: `null`, or a finding with `expected`, `matched_with` and `same_operands` (constants aside).
        - `losses`: Against f64, for each: `instruction`, `opcode`, `computation`, `shape`, `added_error`, `error`,
          `operand_error`, `magnifies`, and the lines of a finding.
        """
        return {
            "outputs": [each.to_json() for each in self.outputs],
            "divergence": self.divergence.to_json() if self.divergence else None,
            "arithmetic": self.arithmetic.to_json() if self.arithmetic else None,
            "placement_checked": not self.unplaced,
            **({} if self.losses is None else {"losses": [each.to_json() for each in self.losses]}),
        }

    def __str__(self) -> str:
        found = [*self.warnings, *self.diagnostics]
        lines = [line for each in found for line in (str(each), *(f"  {note.message}" for note in each.notes))]
        return "\n".join(lines) or f"{self.tested} agrees with {self.reference}"
