"""`hlotool.jax.save` and `hlotool.jax.check`: one call, with the result that JAX itself gives."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from hlotool.formats.proto.files import from_proto
from hlotool.formats.writing import output_file
from hlotool.interp.base import array_files
from hlotool.interp.base.values import Array, Value, one_array
from hlotool.interp.debug.comparison import Comparison, compare
from hlotool.ir.errors import HloError, InputError
from hlotool.jax.jitted import Jitted
from hlotool.jax.lowering import LoweredCall, plain_array
from hlotool.passes.analysis.names import known_name, output_names


class _Recorded(NamedTuple):
    call: LoweredCall
    arguments: list[Value]
    results: list[Array]


def save(folder: str | os.PathLike[str], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
    """Write a call as `module.hlo`, `inputs.npz` and, with JAX's own results, `expected.npz`, for `hlotool run`."""
    call, arguments, results = _record(function, args, kwargs)
    try:
        os.makedirs(folder, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    with output_file(os.path.join(folder, "module.hlo")) as file:
        file.write(call.module.to_text().encode(errors="surrogateescape"))
    given = [(known_name(each), value) for each, value in zip(call.module.entry.parameters, arguments, strict=True)]
    inputs = [(name, one_array(value)) for name, value in given if value is not None]
    # `file` is a keyword of NumPy's own.
    has_names = len({name for name, _ in inputs} - {"file", "allow_pickle"}) == len(inputs)
    named = {name if has_names else f"input_{at}": value for at, (name, value) in enumerate(inputs)}
    array_files.write(os.path.join(folder, "inputs.npz"), named)
    array_files.write(os.path.join(folder, "expected.npz"), {f"output_{at}": each for at, each in enumerate(results)})


def check(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Comparison:
    """Hold JAX's own result against that of the reference engine, and return the report of `compare`.

    If they differ, its `divergence` is the instruction of XLA's optimised module that goes wrong first, if one does.
    """
    call, arguments, results = _record(function, args, kwargs)
    report = compare(call.module, results, arguments, backend="numpy")
    names = output_names(call.module)
    outputs = [each._replace(output=_name(each.output, names)) for each in report.outputs]
    report = report._replace(reference="JAX", tested="the reference engine", outputs=outputs)
    return report if report.agrees else _with_cause(report, call, arguments)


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


def _with_cause(report: Comparison, call: LoweredCall, arguments: list[Value]) -> Comparison:
    (optimised,) = call.lowered.compile().runtime_executable().hlo_modules()
    try:
        rewritten = compare(
            call.module,
            call.with_callbacks(from_proto(optimised.as_serialized_hlo_module_proto())),
            arguments,
            backend="numpy",
            names=("the function as traced", "XLA's optimised module"),
        )
    except HloError as error:
        return report._replace(notes=[*report.notes, f"XLA's optimised module cannot be searched: {error}"])
    if rewritten.agrees:
        note = "XLA's optimised module agrees with the reference engine, so the difference is in the code made from it"
    else:
        note = "XLA's optimised module differs on the reference engine too, so one of XLA's passes changed the result"
    return report._replace(divergence=rewritten.divergence, notes=[*report.notes, note])
