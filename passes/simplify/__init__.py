"""The passes behind `hlotool.simplify` and `hlotool opt`."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from hlotool.formats.plugins import blaming, load_plugin
from hlotool.ir.collector import collector_paused
from hlotool.ir.effects import Effects
from hlotool.ir.errors import Diagnostic, HloError, InputError, Note
from hlotool.ir.folding import Evaluate
from hlotool.ir.graph import Computation, Module, Names, callees_first
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.wording import suggestion
from hlotool.passes.analysis.calls import callees_of, reached
from hlotool.passes.metadata import strip_metadata
from hlotool.passes.simplify import rules
from hlotool.passes.simplify.arithmetic import ARITHMETICS
from hlotool.passes.simplify.sweep import open_computations, sweep
from hlotool.passes.transform.inline import Inliner
from hlotool.passes.verify import verified_for_passes

UserPass = Callable[[Module], Module]


class Pass(NamedTuple):
    description: str
    is_default: bool = True


PASSES = {
    "expand": Pass("Write calls of cuBLAS, cuDNN and other libraries as plain ops, and drop markers", is_default=False),
    "inline": Pass("Put the body of each call in its place"),
    "unfuse": Pass("Put the body of each fusion in its place"),
    "tuples": Pass("Take elements straight from the tuple that was just made, and do not build one anew"),
    "fold": Pass("Compute small instructions of constants, where every engine gives the same bits"),
    "algebra": Pass("Drop ops that change nothing, such as x * 1, and shorten chains of reshapes and transposes"),
    "cse": Pass("Compute equal instructions once"),
    "dce": Pass("Remove the instructions and computations that nothing needs"),
    "strip-metadata": Pass("Remove metadata and the stack-frame tables", is_default=False),
    **{name: Pass(each.description, is_default=False) for name, each in ARITHMETICS.items()},
}
_OPENED = {"inline": "call", "unfuse": "fusion"}
_LOCAL = ("tuples", "fold", "algebra", "cse")


def run_passes(module: Module, passes: str | Iterable[str | UserPass] | None, evaluate: Evaluate) -> Module:
    """See `hlotool.simplify`, which brings the engine that folds constants."""
    if passes is None:
        passes = [name for name, each in PASSES.items() if each.is_default]
    chosen = [_resolved(each) for each in (passes.split(",") if isinstance(passes, str) else passes)]
    with collector_paused():
        current = verified_for_passes(module)
        # Neighbours of one kind share a walk, in which each sees what the others have done to the operands.
        for kind, group in groupby(
            chosen, lambda each: "open" if each in _OPENED else "local" if each in _LOCAL else each
        ):
            names = [each for each in group if isinstance(each, str)]
            if kind == "open":
                current = _opened(current, [_OPENED[name] for name in names])
            elif kind == "local":
                current = _swept(Rewriter(current, checked=False, in_place=current is not module), names, evaluate)
            elif kind == "dce":
                current = _without_dead_code(current.clone() if current is module else current)
            else:
                current = _whole_module_pass(kind, current)
    return module.clone() if current is module else current


def _whole_module_pass(chosen: str | UserPass, module: Module) -> Module:
    if chosen == "expand":
        from hlotool.passes.transform.library import expand_library_calls

        return expand_library_calls(module)
    if isinstance(chosen, str) and chosen in ARITHMETICS:
        return ARITHMETICS[chosen].apply(module)
    return strip_metadata(module) if isinstance(chosen, str) else _checked_result(chosen, module)


def _opened(module: Module, opcodes: Sequence[str]) -> Module:
    inliner, may_change = Inliner(module, Effects(), Names.of(module), opcodes), set(open_computations(module))
    bodies: dict[Computation, Computation] = {}
    for computation in reached(module, lambda each: callees_of(bodies[each])):
        bodies[computation] = inliner.flatten(computation) if computation in may_change else computation
    return module.clone(bodies)


def _swept(edit: Rewriter, names: Sequence[str], evaluate: Evaluate) -> Module:
    # What follows a dynamic shape is dynamic too, whatever its own shape says, so shapes prove nothing there.
    is_static = not any(inst.is_dynamic for inst in edit.instructions())
    by_name = {
        "tuples": [rules.tuples(edit)],
        "fold": [rules.constants(edit, evaluate)] if is_static else [],
        "algebra": [rules.identities(edit), rules.views(edit)] if is_static else [],
        "cse": [rules.common_subexpressions(edit)],
    }
    sweep(edit, open_computations(edit.module), [rule for name in names for rule in by_name[name]])
    return edit.finish()


def _without_dead_code(module: Module) -> Module:
    edit, effects = Rewriter(module, in_place=True), Effects()
    for computation in open_computations(module):
        for inst in computation.dead(effects.must_stay):
            edit.erase(inst)
    module = edit.finish()
    needed = set(callees_first([module.entry]))
    module.computations = [each for each in module.computations if each in needed]
    return module


def _resolved(given: str | UserPass) -> str | UserPass:
    if not isinstance(given, str):
        return given
    name = given.strip()
    if name in PASSES:
        return name
    path, _, function = name.rpartition(":") if ".py:" in name else (name, "", "")
    if not path.endswith(".py"):
        hint = suggestion(name, PASSES) or f"; there are {', '.join(PASSES)}, and any FILE.py"
        raise InputError(f"there is no pass {name!r}{hint}")
    return _pass_in_file(path, function)


def _pass_in_file(path: str, name: str) -> UserPass:
    """The function of that name or, without one, `run` or else the file's only public function."""
    code = load_plugin(path, "pass")
    own = {
        key: each for key, each in vars(code).items() if inspect.isfunction(each) and each.__module__ == code.__name__
    }
    public = [key for key in own if not key.startswith("_")]
    name = name or (public[0] if len(public) == 1 else "run")
    if name not in own:
        found = f"; pick one as {path}:{public[0]}" if public else ""
        raise InputError(f"{path} defines no function {name}(module){found}")

    def run(module: Module) -> Module:
        with blaming(path, "pass"):
            result: Module = own[name](module)
        return result

    run.__name__ = f"{path}:{name}"
    return run


def _checked_result(function: UserPass, module: Module) -> Module:
    """A pass gets a copy, so that it may also edit that in place."""
    name, result = getattr(function, "__name__", repr(function)), function(module.clone())
    if not isinstance(result, Module):
        raise InputError(
            f"the pass {name} must return a module, as `Rewriter.finish` does, not {type(result).__name__}"
        )
    try:
        return verified_for_passes(result).clone()
    except HloError as error:
        note = Note(f"the pass {name} left the module so")
        blamed: list[Diagnostic] = [each.replace(notes=(*each.notes, note)) for each in error.diagnostics]
        raise type(error)(blamed) from None
