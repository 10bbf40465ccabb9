"""`hlotool.compile`."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

from hlotool.interp.base.arguments import owned, read_only, unshared
from hlotool.interp.base.engine import Trace
from hlotool.interp.base.host import Host
from hlotool.interp.devices.transport import Transport
from hlotool.interp.runtime.program import Program
from hlotool.interp.runtime.symbolic import is_symbolic, refined_for, signature_of
from hlotool.ir.collector import collector_paused
from hlotool.ir.errors import Diagnostic, InputError
from hlotool.ir.graph import Module
from hlotool.ir.shape import is_unbounded
from hlotool.passes.placing.placement import Placement, place

if TYPE_CHECKING:
    from hlotool.interp.base.measured import Profile
    from hlotool.passes.placing.lineup import Lineup, Programs

_SIGNATURES_KEPT = 64


class Executable:
    """A module that is ready to run, from any thread.

    Arrays are NumPy arrays in logical order, tuples are tuples, and a token is None. Arguments are read
    in place and never written. Each array of the results is the caller's, and shares its memory with no other.
    """

    def __init__(
        self,
        placement: "Placement | Lineup",
        backend: str,
        threads: int | None,
        transport: Transport | None,
        profile: bool,
    ) -> None:
        self._settings = placement, backend, threads, transport
        if isinstance(placement, Placement):
            self._program = Program(placement, backend, threads, transport, profile)
        else:
            from hlotool.interp.runtime.programs import SeveralPrograms

            self._program = SeveralPrograms(placement, backend, threads, transport, profile)
        self._count = len(self._program.devices)
        self._is_profiled = profile
        self._runs = 0
        self._profiled_twin: Executable | None = None

    @property
    def backend(self) -> str:
        """The engine that really runs: "numpy", "numba" or "cuda". Under "auto" it may switch with the second call."""
        return self._program.engine.backend

    @property
    def devices(self) -> range:
        """The devices of this process, replica-major. Without MPI, that is all of them."""
        return self._program.devices

    @property
    def warnings(self) -> list[Diagnostic]:
        """Of the latest run with a module for each device: like collectives that met in a different order."""
        return list(self._program.warnings)

    @property
    def replicas(self) -> int:
        return self._program.grid.replicas

    @property
    def partitions(self) -> int:
        """1 for a global program, whatever its header says."""
        return self._program.grid.partitions

    def __call__(self, *arguments: Any) -> Any:
        """Run on the one device."""
        if self._program.grid.size != 1 or self._count != 1:
            raise InputError(f"the module runs on {self._program.grid}; call run_devices with arguments for each")
        self._runs += 1
        result = self._program.run_one(arguments, Host((0, 0)))
        return unshared(result, set()) if type(result) is tuple else result

    def call_on_gpu(self, *arguments: Any) -> Any:
        """Run on the one device with the cuda backend, and leave the results on the GPU.

        An argument may be any contiguous array on the GPU that has `__dlpack__`, such as PyTorch's, CuPy's or JAX's,
        and is then read where it lies. Each result has `__dlpack__` too. The call returns when the GPU is done.
        """
        self._runs += 1
        return self._program.run_on_gpu(arguments)

    def run_devices(
        self,
        arguments: Sequence[Sequence[Any]],
        *,
        seed: int = 0,
        timeout: float | None = None,
        infeed: Sequence[Iterable[Any]] | None = None,
        outfeed: Sequence[list[Any]] | None = None,
        trace: Trace | None = None,
        writable: bool = True,
    ) -> list[Any]:
        """Run on all devices. There is one argument list and one result for each, replica-major.

        `seed` is for `rng` instructions, and `timeout` is in seconds. `infeed` holds each device's arrays,
        and `outfeed` a list for each device, to which its outfeeds are appended. `trace` gets a line for each
        meeting of devices. Without `writable`, the arrays are read-only, and devices with equal results may share one:
        that saves a copy for each device after a collective.
        """
        count = self._count
        if len(arguments) != count:
            raise self._miscount("arguments", arguments)
        if seed < 0:
            raise InputError(f"the seed must not be negative, but is {seed}")
        deadline = None if timeout is None else time.monotonic() + timeout
        self._runs += 1
        hand_over = partial(unshared, taken=set()) if writable else read_only
        if count == 1 and infeed is None and outfeed is None and trace is None and not self._program.transport:
            return [hand_over(self._program.run_one(arguments[0], Host((seed, 0), (), None, deadline)))]
        hosts = [Host((seed, device), (), None, deadline) for device in self.devices]
        for name, feeds in (("infeed", infeed), ("outfeed", outfeed)):
            if feeds is not None and len(feeds) != count:
                raise self._miscount(name, feeds)
        for host, feed in zip(hosts, infeed or (), strict=False):
            host.infeed = feed
        transport = self._program.transport
        try:
            if transport:
                transport.deadline = deadline
            return list(map(hand_over, self._program.run(arguments, hosts, trace)))
        finally:
            if transport:
                transport.deadline = None
            for host, collected in zip(hosts, outfeed or (), strict=False):
                collected.extend(hand_over(owned(each)) for each in host.outfeed)

    def profile(self, *arguments: Any) -> "Profile":
        """Run once, with these arguments on every device, and return the time of each kernel.

        The first call compiles the module again, with timers. The figures are the mean of all profiled runs so far.
        """
        if not self._is_profiled:
            self._profiled_twin = self._profiled_twin or Executable(*self._settings, profile=True)
            return self._profiled_twin.profile(*arguments)
        self.run_devices([arguments] * self._count, writable=False)
        return self.recorded_profile()

    def recorded_profile(self) -> "Profile":
        """The mean of all calls so far, of an executable that was compiled with `profile=True`."""
        if not self._is_profiled:
            raise InputError("only an executable that was compiled with profile=True records its calls")
        from hlotool.interp.base.measured import profile_of

        programs = self._program, *self._program.regions
        return profile_of([(each.engine, each.module, len(each.devices)) for each in programs], max(self._runs, 1))

    def _miscount(self, name: str, given: Sequence[Any]) -> InputError:
        grid = self._program.grid
        return InputError(f"the module runs on {grid}, so {name} needs a list for each, but it has {len(given)}")

    def __repr__(self) -> str:
        return f"Executable({self._program.module.name}, {self._program.grid})"


class _SymbolicExecutable(Executable):
    """Refines and compiles its module for each signature of arguments. Its properties are those of the latest."""

    def __init__(self, module: Module, compiled: Callable[[Module], Executable]) -> None:
        self._module = module
        self._compiled = lru_cache(_SIGNATURES_KEPT)(lambda signature: compiled(refined_for(module, signature)))
        self._latest: Executable | None = None

    def _for(self, arguments: Sequence[Any]) -> Executable:
        chosen = self._latest = self._compiled(signature_of(self._module, arguments))
        return chosen

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") or name.startswith("__"):
            raise AttributeError(name)
        if self._latest is None:
            raise InputError("the module has symbolic sizes, so it is compiled only when it is first called")
        return getattr(self._latest, name)

    def __call__(self, *arguments: Any) -> Any:
        return self._for(arguments)(*arguments)

    def run_devices(self, arguments: Sequence[Sequence[Any]], **options: Any) -> list[Any]:
        return self._for(arguments[0] if len(arguments) else ()).run_devices(arguments, **options)

    def profile(self, *arguments: Any) -> "Profile":
        return self._for(arguments).profile(*arguments)

    def __repr__(self) -> str:
        return f"Executable({self._module.name}, with symbolic sizes)"


def compile(
    module: "Module | Placement | Programs | Lineup",
    replicas: int | None = None,
    partitions: int | None = None,
    backend: str = "auto",
    *,
    threads: int | None = None,
    transport: Transport | None = None,
    profile: bool = False,
    custom_calls: Mapping[str, Callable[..., Any]] | None = None,
) -> Executable:
    """Verify a module and make it ready to run. `backend` is "auto", "numpy", "numba", "cuda" or "xla".

    A list of modules has one for each device.
    A count that is left out is the header's, or else the one that the replica groups imply.
    `threads` caps the cores that a run uses. `transport` spreads the devices over processes; see `over_mpi`.
    With `profile`, every call is timed by kernel. `custom_calls` gives functions to targets, as
    `register_custom_call` does, but for this executable alone. Raises HloError.
    """
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, not {threads}")
    threads = threads or (transport.threads if transport else None)
    if not isinstance(module, Module | Placement):
        from hlotool.interp.runtime.programs import placed

        return Executable(placed(module, replicas, partitions, custom_calls), backend, threads, transport, profile)

    def compiled(static: Module | Placement) -> Executable:
        if custom_calls:
            from hlotool.passes.transform.library.own import bind_targets

            static = bind_targets(static, custom_calls)
        with collector_paused():
            return Executable(place(static, replicas, partitions), backend, threads, transport, profile)

    if isinstance(module, Module) and is_symbolic(module):
        if any(is_unbounded(each.shape) for each in module.entry.parameters):
            return _SymbolicExecutable(module, compiled)
        return compiled(refined_for(module, module.entry.signature.parameters))
    return compiled(module)
