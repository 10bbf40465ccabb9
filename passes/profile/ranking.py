"""Measured time in place of a model's, for those who rank by it."""

from collections.abc import Mapping

from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.calls import RUNS_KERNELS, callers_of
from hlotool.passes.profile.report import Measured


class Calibration:
    """Scales what a model says is lost in a kernel by how much longer that kernel really took.

    `modelled` has the model's seconds for all runs of each kernel in one step. `weight` is the module's share of all
    that the profile measured.
    """

    def __init__(self, measured: Measured, module: Module, modelled: Mapping[Inst, float]) -> None:
        self._measured, self._modelled, self._callers = measured, modelled, callers_of(module)
        own = measured.step.seconds * measured.steps
        self.weight = own / ((own + sum(measured.other_modules.values())) or 1)

    def seconds(self, inst: Inst, lost: float) -> float:
        """In one step, for a loss at an instruction, which may be inside a fusion or an async call."""
        around = [inst]
        while (callers := self._callers.get(around[-1].parent)) and callers[0].op.name not in RUNS_KERNELS:
            around.append(callers[0])
        around += inst.called[0].instructions if inst.op.name == "async-start" else []
        around += [callers[0]] if callers and callers[0].op.name == "async-start" else []
        taken = max(self._measured.seconds_by_instruction.get(each.name, 0.0) for each in around)
        modelled = max(self._modelled.get(each, 0.0) for each in around)
        return self._measured.per_step(taken) * (min(lost / modelled, 1.0) if modelled else 1.0)
