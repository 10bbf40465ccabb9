"""What a profile needs to know of a module's instructions."""

from collections.abc import Iterable

from hlotool.passes.profile.report import Figures
from hlotool.passes.stats.collectives import Collective
from hlotool.passes.stats.work import Launch


def figures_of(kernels: Iterable[Launch], collectives: Iterable[Collective]) -> dict[str, Figures]:
    """By the instruction's name."""
    found = {}
    for kernel in kernels:
        work, method = kernel.arithmetic, kernel.arithmetic.method
        found[kernel.inst.name] = Figures(
            work.flops, work.matrix_flops, method.element_bytes, method.passes, kernel.bytes
        )
    for each in collectives:
        size = sum(array.bytes for array in each.arrays)
        found[each.inst.name] = Figures(bytes=size, axes=each.axes or None, members=each.members, shares=each.shares)
    return found
