"""One module under the linter, with the answers that several rules need."""

from functools import cached_property

from hlotool.ir.graph import Computation, Inst
from hlotool.passes.analysis.calls import RUNS_KERNELS, kernel_computations
from hlotool.passes.analysis.memory import Peak
from hlotool.passes.analysis.origin import Origin, origin
from hlotool.passes.stats import Stats
from hlotool.passes.stats.program import Program
from hlotool.passes.stats.roofline import Roofline


class Subject:
    def __init__(self, stats: Stats, program: Program, peak: Peak, roofline: Roofline) -> None:
        self.stats, self.program, self.peak, self.roofline = stats, program, peak, roofline
        self.module, self.flow = program.module, program.flow

    @classmethod
    def of(cls, stats: Stats) -> "Subject | None":
        """None if the module cannot be measured."""
        program, peak, roofline = stats.program, stats.peak, stats.roofline
        return cls(stats, program, peak, roofline) if program and peak and roofline else None

    def origin(self, inst: Inst) -> Origin:
        return origin(self.module, inst)

    def seconds(self, inst: Inst) -> float:
        """Of all its runs. The hidden part of a collective counts, since it keeps the links from other work."""
        return self.stats.seconds.get(inst, 0.0) + self._hidden_seconds.get(inst, 0.0)

    @cached_property
    def _hidden_seconds(self) -> dict[Inst, float]:
        return {each.kernel.inst: each.hidden_seconds for each in self.roofline.kernels if each.hidden_seconds}

    @cached_property
    def loop_around(self) -> dict[Computation, Inst]:
        """The innermost loop that may run a computation more than once."""
        found: dict[Computation, Inst] = {}
        for computation in reversed(kernel_computations(self.module)):
            for inst in (each for each in computation.instructions if each.opcode in RUNS_KERNELS):
                repeats = inst.opcode == "while" and self.stats.loops.get(inst) not in (0, 1)
                if loop := inst if repeats else found.get(computation):
                    found.update(dict.fromkeys(inst.called, loop))
        return found

    def trips_of(self, loop: Inst) -> str:
        """Such as "each of the 24 trips of the loop at model.py:9"."""
        trips, line = self.stats.loops.get(loop), self.origin(loop)._replace(scope=(), phase=None)
        count = "every trip" if trips is None else f"each of the {trips:,} trips"
        return f"{count} of the loop {f'at {line}' if line.user_line else f'%{loop.name}'}"
