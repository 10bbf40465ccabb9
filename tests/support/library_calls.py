"""Modules of one library call, and JAX's programs for a GPU, run on hlotool."""

import json

import numpy as np

import hlotool
from hlotool.interp.base.results import shape_text
from hlotool.interp.reference import custom_calls
from hlotool.interp.reference.custom_calls import callbacks
from hlotool.passes.spmd import async_calls
from hlotool.passes.transform.library import expand_library_calls, library_expansions, markers

BACKENDS = ("numpy", "numba")


def normal(*dims, dtype=np.float32, seed=0):
    numbers = np.random.default_rng([seed, *dims]).normal(size=(*dims, 2)) @ [1, 1j]
    return np.asarray(numbers if np.dtype(dtype).kind == "c" else numbers.real).astype(dtype)


def one_call(target, result, operands, config=None, attributes=""):
    """`operands` are arrays, or shapes as text. A dict as `config` becomes JSON."""
    shapes = [each if isinstance(each, str) else shape_text(np.asarray(each)) for each in operands]
    lines = [f"p{number} = {shape} parameter({number})" for number, shape in enumerate(shapes)]
    config = json.dumps(config) if isinstance(config, dict) else config
    rest = ", ".join(
        filter(None, [f'custom_call_target="{target}"', attributes, config and f"backend_config={config}"])
    )
    lines.append(f"ROOT called = {result} custom-call({', '.join(f'p{n}' for n in range(len(shapes)))}), {rest}")
    return hlotool.parse("HloModule m\nENTRY main {\n" + "\n".join(lines) + "\n}")


def run(module, arguments, backend="numpy"):
    """The results as a tuple. What the expansions leave must be valid too."""
    errors = [each for each in hlotool.verify(expand_library_calls(module)) if each.severity == "error"]
    assert errors == []
    results = hlotool.compile(module, backend=backend)(*arguments)
    return results if isinstance(results, tuple) else (results,)


def lowered_for(platform, function, *arguments):
    import jax

    lowered = jax.jit(function, keep_unused=True).trace(*arguments).lower(lowering_platforms=(platform,))
    return hlotool.from_mlir(lowered.as_text())


def targets_in(module):
    return {inst.attrs.custom_call_target for inst in module.instructions() if inst.opcode == "custom-call"}


def assert_all_close(ours, theirs, tolerance=1e-5):
    for found, wanted in zip(ours, theirs, strict=True):
        assert found.shape == np.shape(wanted)
        np.testing.assert_allclose(found.astype(complex), np.asarray(wanted).astype(complex), tolerance, tolerance)


def target_functions():
    """The kernel or the expansion of each target that has one."""
    tables = [*custom_calls.kernel_tables(), library_expansions(), markers.EXPANSIONS]
    return {target: function for table in tables for target, function in table.items()}


def known_targets():
    return {*target_functions(), *callbacks.CALLBACKS, *async_calls.STARTS, *async_calls.DONES}
