"""The functions that users give to custom-call targets. They go before any built-in meaning."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst, Instruction, Module
from hlotool.ir.rewriter import Rewriter

Function = Callable[..., Any]

REGISTERED: dict[str, Function] = {}  # for the whole process


class _BoundTarget(str):
    """A target that carries its function. It prints as any other, and follows its call through every pass."""

    function: Function


def own_function(inst: Instruction[a.CustomCall]) -> Function | None:
    """The user's function for a call: the one that is bound to it, or else the one registered for its target."""
    target = inst.attrs.custom_call_target
    return target.function if isinstance(target, _BoundTarget) else REGISTERED.get(target)


def is_jitted(function: Function | None) -> bool:
    """Whether Numba compiles it. Whoever has such a function has imported Numba."""
    extending = sys.modules.get("numba.extending")
    return extending is not None and bool(extending.is_jitted(function))


def bind_calls(module: Module, function_for: Callable[[Inst], Function | None]) -> Module:
    """A copy in which each custom-call runs the function that is chosen for it, if any is."""
    edit = Rewriter(module, checked=False)
    for inst in edit.instructions():
        if inst.opcode == "custom-call" and (function := function_for(inst)):
            target = _BoundTarget(inst.attrs.custom_call_target)
            target.function = function
            edit.change(inst, attrs=inst.attrs.replace(custom_call_target=target))
    return edit.finish(prune=False)


def bind_targets(module: object, functions: Mapping[str, Function]) -> Module:
    """A copy whose calls to these targets run these functions, whatever is registered or built in."""
    if not isinstance(module, Module):
        raise TypeError(f"functions for custom-calls need a Module, not {type(module).__name__}")
    if not all(isinstance(target, str) and callable(function) for target, function in functions.items()):
        raise TypeError("custom_calls maps each target's name to a function")
    return bind_calls(module, lambda inst: functions.get(inst.attrs.custom_call_target))
