"""Custom-calls: those that users register, and those of JAX and PyTorch-XLA that have no expansion into plain HLO."""

from collections.abc import Iterator

import numpy as np

from hlotool.interp.base.custom_calls import call_function
from hlotool.interp.base.values import Value, misfit
from hlotool.interp.reference.custom_calls.callbacks import CALLBACKS, only_observes, show_operands
from hlotool.interp.reference.kernels import Kernel
from hlotool.interp.reference.numbers import conform
from hlotool.ir import attrs as a
from hlotool.ir.errors import Diagnostic, HloError, Note, UnsupportedError
from hlotool.ir.graph import Instruction
from hlotool.passes.transform.library import has_expansion, why_not_expanded
from hlotool.passes.transform.library.own import own_function


def kernel_tables() -> Iterator[dict[str, Kernel]]:
    """By target. Each is imported only if those before it do not have what is looked for."""
    from hlotool.interp.reference.custom_calls import lapack

    yield lapack.TARGETS
    from hlotool.interp.reference.custom_calls import general, sparse

    yield from (general.TARGETS, sparse.TARGETS)


def _built_in(inst: Instruction[a.CustomCall]) -> Kernel | None:
    target = inst.attrs.custom_call_target
    if target in CALLBACKS:
        return show_operands if only_observes(inst) else None
    return next((table[target] for table in kernel_tables() if target in table), None)


def why_unknown(inst: Instruction[a.CustomCall], is_reached: bool = False) -> Diagnostic | None:
    """Why a call has no meaning: no function of a user, no kernel and no expansion. None if it has one."""
    if own_function(inst) or _built_in(inst):
        return None
    target, span = inst.attrs.custom_call_target, inst.span_of("custom_call_target")
    note = "give it a meaning with hlotool.register_custom_call"
    if has_expansion(inst):
        reason, rule = why_not_expanded(inst), "unsupported-custom-call"
        if reason is None:
            return None
        reason = f"in this call of {target!r}, {reason}"
    elif target in CALLBACKS:
        reason, rule = "it needs the results of a Python callback, which is not in the module", "host-callback"
        note = f"hlotool.jax.jit calls the real function, and hlotool.register_custom_call gives {target!r} another"
    else:
        reason, rule = f"the custom-call target {target!r} is unknown", "unknown-custom-call"
    start = f"the run reached %{inst.name}, and cannot go on" if is_reached else f"cannot run %{inst.name}"
    remedies = (("plugin", True), ("stub_unknown", True))
    return Diagnostic(f"{start}: {reason}", span, rule, notes=(Note(note),), remedies=remedies)


def custom_call(inst: Instruction[a.CustomCall], *operands: Value) -> Value:
    target = inst.attrs.custom_call_target
    if function := own_function(inst):
        return call_function(function, inst, *operands)
    kernel = _built_in(inst)
    if kernel is None:
        problem = why_unknown(inst, is_reached=True)
        assert problem, f"%{inst.name} should have been expanded before an engine saw it"
        raise UnsupportedError([problem])
    # The verifier knows nothing about a target's operands, results and configuration, so any of them may be wrong.
    try:
        result = conform(kernel(inst, *operands), inst.shape)
        reason = (found := misfit(result, inst.shape)) and f"the result would be {found}"
    except (ValueError, TypeError, IndexError, KeyError, AttributeError, np.linalg.LinAlgError) as error:
        reason = f"{type(error).__name__}: {error}"
    if reason:
        signature = f"({', '.join(str(operand.shape) for operand in inst.operands)}) -> {inst.shape}"
        raise HloError(f"{target!r} cannot be called as {signature}; {reason}", inst.span, "custom-call")
    return result


KERNELS: dict[str, Kernel] = {"custom-call": custom_call}
