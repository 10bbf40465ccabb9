"""`hlotool.jax.dump`: XLA's dump of a function, for a device that need not be there."""

from collections.abc import Callable
from typing import Any

from hlotool.jax.jitted import Jitted
from hlotool.passes.dumping import Dumped, Location, dump_mlir
from hlotool.passes.dumping.targets import CPU
from hlotool.passes.spmd.grid import Grid


def dump(
    folder: Location,
    function: Callable[..., Any],
    /,
    *args: Any,
    target: Location = "h100",
    every_pass: bool = False,
    **kwargs: Any,
) -> Dumped:
    """As `hlotool.dump`, for one call of a function. Nothing runs, so arguments may be `jax.ShapeDtypeStruct`s.

    A function that is jitted already keeps its shardings and donations. Its mesh may be of CPU devices, or abstract.
    """
    traced = Jitted(function, "numpy", {}).on_jax.trace(*args, **kwargs)
    lowered = traced.lower(lowering_platforms=("cpu" if target == CPU else "cuda",))
    attributes = lowered.compiler_ir().operation.attributes
    grid = Grid(attributes["mhlo.num_replicas"].value, attributes["mhlo.num_partitions"].value)
    return dump_mlir(lowered.as_text(debug_info=True), grid, folder, target, every_pass)
