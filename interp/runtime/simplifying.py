"""`hlotool.simplify`: the passes, with the reference engine to fold their constants."""

from collections.abc import Iterable, Sequence

from hlotool.ir.graph import Inst, Module
from hlotool.ir.literal import Literal
from hlotool.passes.simplify import UserPass, run_passes


def simplify(module: Module, passes: str | Iterable[str | UserPass] | None = None) -> Module:
    """Verify a module, and return it after some passes; by default those that make a dump short and readable.

    A pass is a name that `hlotool opt --list-passes` shows, the path of a Python file, or a function from a module to
    a module. The default passes change no bit of a result.
    """
    return run_passes(module, passes, _evaluate)


def _evaluate(inst: Inst, operands: Sequence[Literal]) -> Literal:
    """NumPy is imported only if there is something to fold."""
    from hlotool.interp.reference.kernels import on_literals

    return on_literals(inst, operands)
