"""The reference engine: each op's meaning in plain NumPy."""

from collections.abc import Iterator

from hlotool.interp.reference import kernels
from hlotool.interp.reference.evaluator import Evaluator, ReferenceEngine, evaluate_instruction
from hlotool.interp.reference.scalar import apply_elementwise

__all__ = ["Evaluator", "ReferenceEngine", "apply_elementwise", "evaluate_instruction"]


def _tables() -> Iterator[dict[str, kernels.Kernel]]:
    """The common ones come first, so that most modules never import the rest."""
    from hlotool.interp.reference import movement, products, reductions

    yield from (family.KERNELS for family in (movement, products, reductions))
    from hlotool.interp.reference import bits, indexing, sorting, state, windows

    yield from (family.KERNELS for family in (bits, indexing, sorting, state, windows))
    from hlotool.interp.reference import custom_calls, linalg, random

    yield from (family.KERNELS for family in (custom_calls, linalg, random))


kernels.tables = _tables
