"""The marks of manual (shard_map) regions in a program that is not partitioned yet."""

from hlotool.ir.graph import Computation, Inst

SPLITS = ("GlobalToLocalShape", "SPMDFullToShardShape")
JOINS = ("LocalToGlobalShape", "SPMDShardToFullShape")


def is_marker(inst: Inst, targets: tuple[str, ...] = SPLITS + JOINS) -> bool:
    """Whether an instruction is the border of a manual region. Shardy's prefix to the names has varied."""
    return inst.opcode == "custom-call" and bool(inst.attrs.custom_call_target.endswith(targets))


def is_region_body(computation: Computation) -> bool:
    """Whether Shardy made the computation for a region. XLA too goes by the name."""
    return "manual_computation" in computation.name
