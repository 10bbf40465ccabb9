"""`hlotool.jax.save` and `hlotool.jax.check`: one call, with the result that JAX itself gives."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from hlotool.formats.proto.files import from_proto
from hlotool.interp.base.values import Array, Value, one_array
from hlotool.interp.debug.comparison import Baseline
from hlotool.interp.debug.report import Comparison
from hlotool.interp.runtime.job import make_job
from hlotool.interp.runtime.saving import save_call
from hlotool.jax.jitted import Jitted
from hlotool.jax.lowering import LoweredCall, plain_array
from hlotool.passes.analysis.names import output_names


class _Recorded(NamedTuple):
    call: LoweredCall
    arguments: list[Value]
    results: list[Array]


def save(folder: str | os.PathLike[str], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Write a call as `module.hlo`, `inputs.npz` and, with JAX's own results, `expected.npz`, for `hlotool run`."""
    call, arguments, results = _record(function, args, kwargs)
    save_call(folder, call.module, arguments, results)


def check(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Hold JAX's own result against that of the reference engine, and return the report of `compare`.

    If they differ, its `divergence` is the instruction of XLA's optimised module that goes wrong first, if one does.
    """
    call, arguments, results = _record(function, args, kwargs)
    baseline = Baseline(make_job(call.module, arguments), "the reference engine", "numpy")
    report = baseline.compare_results(results, "JAX")
    if not report.agrees:
        (optimised,) = call.lowered.compile().runtime_executable().hlo_modules()
        module = call.with_callbacks(from_proto(optimised.as_serialized_hlo_module_proto()))
        report = baseline.with_cause_in(module, report)
    names = output_names(call.module)
    return report._replace(outputs=[each._replace(output=_name(each.output, names)) for each in report.outputs])


def _record(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Recorded:
    jitted = Jitted(function, "numpy", {})
    call = LoweredCall(jitted.on_jax.trace(*args, **kwargs))
    leaves, _ = jitted.flatten(args, kwargs)
    arguments: list[Value] = [None if each is None else one_array(each).copy() for each in call.arguments(leaves)]
    if any(each.donated for each in jax.tree.leaves(call.lowered.args_info)):  # the call would delete the caller's
        args, kwargs = jax.tree.map(lambda leaf: leaf.copy() if isinstance(leaf, jax.Array) else leaf, (args, kwargs))
    return _Recorded(call, arguments, list(map(plain_array, jax.tree.leaves(jitted.on_jax(*args, **kwargs)))))


def _name(output: str, names: list[str]) -> str:
    return (names[int(output)] if output.isdigit() else "") or output
