"""The `auto` backend: cached code if there is any, NumPy for a first call that is cheap, and else a compile.

The compiled engine is imported only once it is wanted and known to work.
"""

import functools
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from hlotool.interp.base.engine import Device, Engine, Steps
from hlotool.interp.base.values import Value
from hlotool.interp.cpu import cache
from hlotool.interp.cpu.progress import Progress
from hlotool.ir.graph import Inst, Module

if TYPE_CHECKING:
    from hlotool.interp.cpu.engine import CpuEngine
    from hlotool.interp.runtime.guess import Guess


def compiled_engine(
    module: Module,
    threads: int | None,
    only: Inst | None = None,
    profile: bool = False,
    progress: Progress | None = None,
) -> "CpuEngine":
    """Compile a module, or `only` one of its instructions. Raises UnsupportedError where that cannot work."""
    from hlotool.interp.cpu.availability import check_available

    check_available()
    from hlotool.interp.cpu.engine import obtain
    from hlotool.interp.cpu.keys import Request

    return obtain(Request(module, only, profile), threads, progress)


def compiled_if_possible(
    module: Module, threads: int | None, only: Inst | None = None, progress: Progress | None = None
) -> Engine | None:
    """As `compiled_engine`, but where that cannot work, say so once and return None."""
    from hlotool.interp.cpu.availability import Unavailable

    try:
        return compiled_engine(module, threads, only, progress=progress)
    except Unavailable as error:
        _say_once(f"{error.diagnostics[0].message}; staying on NumPy")
        return None


def cached_engine(module: Module, threads: int | None, only: Inst | None = None) -> Engine | None:
    """The compiled engine, if it can be had without a compile."""
    if not cache.may_hold(module):
        return None
    from hlotool.interp.cpu.availability import Unavailable, check_available

    try:
        check_available()
        from hlotool.interp.cpu.engine import from_cache
        from hlotool.interp.cpu.keys import Request

        return from_cache(Request(module, only), threads)
    except Unavailable:
        return None  # said when a compile is wanted


@functools.cache
def _say_once(message: str) -> None:
    import logging

    logging.getLogger("hlotool").warning(message)


class AutoEngine:
    """All devices of one call get the same tier, so that replicas with equal inputs stay equal."""

    def __init__(self, module: Module, threads: int | None, devices: int) -> None:
        self._module, self._threads, self._devices = module, threads, devices
        self._lock = threading.Lock()
        self._runs_left = devices  # on NumPy
        self._can_compile = True
        self._compiled = cached_engine(module, threads)
        self._reference: Engine | None = None
        if not self._compiled:
            self._runs_left = 0 if self._guess.is_worth_compiling else devices

    @functools.cached_property
    def _guess(self) -> "Guess":
        from hlotool.interp.runtime.guess import Guess

        return Guess(self._module, self._devices)

    @property
    def backend(self) -> str:
        """The tier of the latest call or, before any, of the first."""
        return "numpy" if not self._compiled and (self._reference or self._runs_left) else "numba"

    @property
    def is_compiled(self) -> bool:
        return self._compiled is not None

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        return (self._compiled or self._choose(device.host.deadline)).run(arguments, device)

    def _choose(self, deadline: float | None) -> Engine:
        with self._lock:
            if not self._runs_left and not self._compiled and self._can_compile:
                self._compiled = compiled_if_possible(self._module, self._threads, progress=Progress(deadline))
                self._can_compile = self._compiled is not None
            if self._compiled:
                self._reference = None
                return self._compiled
            from hlotool.interp.runtime.climbing import ClimbingEngine

            self._runs_left = max(self._runs_left - 1, 0)
            self._reference = self._reference or ClimbingEngine(self._module, self._guess, self._compile_part)
            return self._reference

    def _compile_part(self, inst: Inst | None, progress: Progress | None) -> Engine | None:
        with self._lock:  # devices that arrive later find it in the cache
            if not progress:
                return cached_engine(self._module, self._threads, inst)
            engine = compiled_if_possible(self._module, self._threads, inst, progress)
            self._compiled = self._compiled if inst else engine
            return engine
