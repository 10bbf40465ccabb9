"""One call of a JAX function as a module, with the way from JAX's values to the module's and back.

JAX has no public way to ask for the kept arguments, the callbacks or the configuration that a trace depends on. All
that hlotool reads of its internals is in this file.
"""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hlotool.formats.mlir.reader import from_mlir
from hlotool.interp.base.values import Array, Value, dtype_of, one_array
from hlotool.ir.errors import UnsupportedError
from hlotool.ir.graph import Module
from hlotool.passes.transform.library.own import bind_targets

_CALLBACK_TARGETS = ("xla_ffi_python_cpu_callback", "xla_ffi_partitioned_python_cpu_callback")


@contextmanager
def _internals() -> Iterator[None]:
    """Around what reads JAX's private names, any of which a new version may have moved."""
    try:
        yield
    except (AttributeError, ImportError, KeyError) as error:
        raise UnsupportedError(
            f"hlotool.jax does not know the internals of jax {jax.__version__} ({type(error).__name__}: {error}); "
            "upgrade hlotool, or read `jax.jit(f).lower(...).as_text()` with hlotool.from_mlir",
            rule="jax-extra",
        ) from None


with _internals():
    from jax._src import config

    # The settings under which a trace is valid: 64-bit mode, the current mesh, the default precision and so on.
    trace_context: Callable[[], Hashable] = config.trace_context


class LoweredCall:
    """Serves every call whose arguments have the types of those that it was made from."""

    def __init__(self, traced: Any) -> None:
        self.lowered = traced.lower(lowering_platforms=("cpu",))
        with _internals():
            details, self._constants = self.lowered._lowering.compile_args, list(self.lowered._lowering.const_args)
            self._callbacks, writes_to_refs = details["host_callbacks"], details["mut"]
            effects, avals = details["ordered_effects"], details["global_in_avals"]
            kept = sorted(details["kept_var_idx"])
        if writes_to_refs:
            raise UnsupportedError("a function that writes to a jax.Ref from outside cannot run on hlotool")
        self.module = self.with_callbacks(from_mlir(self.lowered.as_text(debug_info=True)))
        # An ordered effect takes a token before the arguments, and gives one before the results.
        self._tokens = [None] * len(effects)
        shapes = self.module.entry.signature.parameters[len(self._tokens) :]
        types = zip(kept, avals, shapes, strict=True)
        self._readers = [(at, _reader(aval.dtype, dtype_of(shape.element_type))) for at, aval, shape in types]
        self._tree = self.lowered.out_tree
        writers = enumerate(_writer(each.dtype) for each in jax.tree.leaves(self.lowered.out_info))
        self._writers = [(at, writer) for at, writer in writers if writer]

    def with_callbacks(self, module: Module) -> Module:
        """The module of this call, or a later stage of it, with the real Python functions behind its host callbacks."""
        if not self._callbacks:
            return module
        return bind_targets(module, dict.fromkeys(_CALLBACK_TARGETS, partial(_call_back, self._callbacks)))

    def arguments(self, leaves: list[Any]) -> list[Value]:
        """The module's arguments, from the leaves of the arguments that are not static."""
        given = self._constants + leaves
        return self._tokens + [read(given[at]) for at, read in self._readers]

    def results(self, value: Value) -> Any:
        """The function's result, from the module's."""
        leaves = list(value[len(self._tokens) :]) if type(value) is tuple else [value][len(self._tokens) :]
        for at, write in self._writers:
            leaves[at] = write(one_array(leaves[at]))
        return self._tree.unflatten(leaves)


@_internals()
def static_parameters(jitted: Any) -> tuple[tuple[int, ...], tuple[str, ...]]:
    """The numbers and the names of the static parameters of a function that `jax.jit` made."""
    return jitted._jit_info.static_argnums, jitted._jit_info.static_argnames


def plain_array(leaf: Any) -> Array:
    """A copy of one of JAX's results, as the module has it."""
    return np.array(_reader(leaf.dtype, None)(leaf))


def _reader(dtype: Any, stored: np.dtype[Any] | None) -> Callable[[Any], Array]:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return _key_data
    if dtype == jax.dtypes.float0:  # the gradient of an integer
        return lambda zeros: np.zeros(zeros.shape, bool)
    return partial(np.asarray, dtype=stored)


def _key_data(key: Any) -> Array:
    stored = getattr(key, "_base_array", None)  # `key_data` takes 20 times as long
    return np.asarray(jax.random.key_data(key) if stored is None else stored)


@_internals()
def _writer(dtype: Any) -> Callable[[Array], Any] | None:
    if jnp.issubdtype(dtype, jax.dtypes.prng_key):
        return partial(type(jax.random.key(0, dtype=dtype)), dtype._impl)  # and `wrap_key_data` half as long again
    return (lambda zeros: np.zeros(zeros.shape, dtype)) if dtype == jax.dtypes.float0 else None


def _call_back(callbacks: Sequence[Callable[..., Any]], call: Any, *operands: Value) -> Any:
    return callbacks[call.attributes["index"]](*operands)
