"""The front door for JAX users: run a function on hlotool's engines, save a call, check JAX's own result, or dump it.

This package is the only part of hlotool that imports JAX.
"""

from typing import TYPE_CHECKING, Any

from hlotool.ir.errors import UnsupportedError

if TYPE_CHECKING:
    from hlotool.jax.checking import check, save
    from hlotool.jax.dumping import dump
    from hlotool.jax.jitted import jit

__all__ = ["check", "dump", "jit", "save"]


def __getattr__(name: str) -> Any:
    """JAX takes a second to import, which reading its files does not need."""
    if name not in __all__:
        raise AttributeError(f"module 'hlotool.jax' has no attribute {name!r}")
    try:
        from hlotool.jax import checking, dumping, jitted
    except ModuleNotFoundError as error:
        raise UnsupportedError(
            f"hlotool.jax needs the extra `jax` (pip install jax): {error}", rule="jax-extra"
        ) from None
    globals().update(check=checking.check, dump=dumping.dump, jit=jitted.jit, save=checking.save)
    return globals()[name]
