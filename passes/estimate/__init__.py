"""One device's memory: exactly for a module with a schedule, and otherwise by doing in outline what XLA:GPU will do.

The steps are XLA's: inline, propagate shardings, partition, simplify, fuse, and order for memory.

An argument that has a sharding is counted exactly. Each other array gets the size of one device's part, and a copy
wherever an op needs it cut in another way. Of XLA's three orders, the one with the lowest peak counts.
"""

from hlotool.ir.collector import collector_paused
from hlotool.ir.graph import Inst, Module
from hlotool.passes.analysis.calls import kernel_computations
from hlotool.passes.analysis.memory import MemoryPlan
from hlotool.passes.estimate.lowering import lower
from hlotool.passes.estimate.ordering import ORDERS
from hlotool.passes.estimate.partition import partition
from hlotool.passes.estimate.sketch import Sketch
from hlotool.passes.fusion.driver import Outcome, is_optimised, run_unchecked
from hlotool.passes.fusion.priority import FOREGONE

# XLA:GPU's peak over the estimate lies between these for 38 of the 41 programs of benchmarks/README.md.
MEASURED_RANGE = (0.85, 1.3)
QUICK_INSTRUCTIONS = 2000  # to estimate, which takes about half a second
_MANY_INSTRUCTIONS = 10_000  # past this, scoring every fusion would take several seconds


def plan_memory(module: Module, *, is_global: bool, gpu: str = "h100") -> MemoryPlan:
    """The buffers of a verified module on one device. With `is_global`, its shardings say how its arrays are cut.

    The plan's steps and values name the module's own instructions, and its shapes are those of one device's parts.
    """
    if module.header.is_scheduled:
        return MemoryPlan(module)
    with collector_paused():
        sketch = Sketch(module)
        if is_global:
            partition(sketch)
        lower(sketch)
        passes = ["priority", "multi-output"] if is_optimised(module) else ["diamonds", "priority", "multi-output"]
        if _kernel_count(sketch.module) > _MANY_INSTRUCTIONS:
            passes.append(FOREGONE)
        fused = run_unchecked(sketch.module, "priority", gpu, passes)
        plan = min((MemoryPlan(fused.after, order) for order in ORDERS), key=lambda each: max(each.held()))
        _name_after_origins(plan, fused, sketch)
    return plan


def estimated_instructions(module: Module) -> int:
    """The size of the work that `plan_memory` has to estimate. With a schedule there is none."""
    return 0 if module.header.is_scheduled else _kernel_count(module)


def _kernel_count(module: Module) -> int:
    return sum(len(each.instructions) for each in kernel_computations(module))


def _name_after_origins(plan: MemoryPlan, fused: Outcome, sketch: Sketch) -> None:
    outputs: dict[Inst, list[Inst]] = {
        kernel.inst: [sketch.origins[each] for each in group.outputs]
        for computation in fused.computations
        for group, kernel in computation.kernels.items()
    }
    # Computations that fusion leaves closed, as the wrappers of async ops, keep their names.
    by_name = {inst.name: [origin] for inst, origin in sketch.origins.items()}

    def origins(inst: Inst) -> list[Inst]:
        is_picked = inst not in outputs and inst.op.name == "get-tuple-element" and inst.operands[0] in outputs
        return [outputs[inst.operands[0]][inst.attrs.index]] if is_picked else outputs.get(inst) or by_name[inst.name]

    plan.steps = [origins(inst)[0] for inst in plan.steps]
    for value in (value for buffer in plan.buffers for value in buffer.values):
        first, *others = origins(value.inst)
        value.inst, value.path = ((first, *others)[value.path[0]], value.path[1:]) if others else (first, value.path)
