"""A module made ready to run: verified, placed on its devices, and given to an engine."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hlotool.interp.base.arguments import ArgumentChecker, owned
from hlotool.interp.base.engine import Device, Engine, Runner, Trace, needs_the_reference, result_of
from hlotool.interp.base.host import Host
from hlotool.interp.base.system import check_memory
from hlotool.interp.base.values import Value
from hlotool.interp.runtime.support import unsupported
from hlotool.interp.runtime.tiers import AutoEngine, compiled_engine
from hlotool.ir.errors import Diagnostic, InputError, LimitError, UnsupportedError
from hlotool.ir.graph import Module
from hlotool.passes.placing.placement import Placement, with_fewer_meetings

if TYPE_CHECKING:
    from hlotool.interp.devices.transport import Transport

BACKENDS = ("auto", "numpy", "numba", "cuda", "xla")


def make_engine(module: Module, backend: str, threads: int | None, devices: int = 1, profile: bool = False) -> Engine:
    """The engine behind a backend's name. Each is imported only when it is asked for."""
    if backend in ("auto", "numba") and needs_the_reference(module):
        from hlotool.interp.runtime.padded import PaddedEngine
        from hlotool.passes.transform.bounds.padding import pad_to_bounds

        if padded := pad_to_bounds(module):
            return PaddedEngine(module, make_engine(padded.module, backend, threads, devices, profile), padded.result)
    if backend == "numpy" or (backend != "cuda" and needs_the_reference(module)):
        if profile:
            which = (
                "the numpy backend has"
                if backend == "numpy"
                else "its buffers or dynamic shapes leave this module on NumPy, with"
            )
            raise UnsupportedError(f"{which} no kernels to profile")
        from hlotool.interp.reference import ReferenceEngine

        return ReferenceEngine(module)
    if backend == "numba" or (backend == "auto" and profile):
        return compiled_engine(module, threads, profile=profile)
    if backend == "cuda":
        from hlotool.interp.cuda.engine import CudaEngine

        return CudaEngine(module, threads, profile)
    return AutoEngine(module, threads, devices)


class Program:
    """`devices` are those that run in this process. `run` may be called from several threads at once."""

    warnings: Sequence[Diagnostic] = ()  # of the latest run
    engine: Engine
    regions: list["Program"]
    _runner: Runner
    _is_alone: bool

    def __init__(
        self,
        placement: Placement,
        backend: str = "auto",
        threads: int | None = None,
        transport: "Transport | None" = None,
        profile: bool = False,
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"there is no backend {backend!r}; the backends are {', '.join(BACKENDS)}")
        if backend in ("auto", "numba") and not profile:
            placement = with_fewer_meetings(placement)
        self.module, self.grid, self.transport = placement.module, placement.grid, transport
        self.devices = local_devices(placement, transport)
        check_supported(placement)
        check_memory(self.module, len(self.devices), backend)
        self._check = ArgumentChecker(self.module).__call__
        if backend == "xla":
            self._leave_to_xla(placement, profile)
            return
        self.engine = make_engine(self.module, backend, threads, len(self.devices), profile)
        # The tiers may differ in their last bits, so all ranks take the one that a single process would.
        if transport and isinstance(self.engine, AutoEngine):
            from hlotool.interp.runtime.guess import is_worth_compiling

            is_cached = any(transport.gather(self.engine.is_compiled))
            if not self.engine.is_compiled and (is_cached or is_worth_compiling(self.module, self.grid.size)):
                self.engine = make_engine(self.module, "numba", threads)
        self._runner = self._run_alone
        self.regions = [Program(each.placement, backend, threads, transport, profile) for each in placement.regions]
        if placement.regions:
            from hlotool.interp.devices.regions import GlobalProgram

            self._runner = GlobalProgram(
                self.engine, placement.regions, [each._runner for each in self.regions], transport
            ).run
        elif placement.meets or self.grid.size > 1 or transport:
            from hlotool.interp.devices.scheduler import Pod

            self._runner = Pod(placement, self.engine, threads, transport).run
        self._is_alone = self._runner == self._run_alone

    def _leave_to_xla(self, placement: Placement, profile: bool) -> None:
        from hlotool.interp.xla.engine import XlaEngine

        if self.transport or profile:
            raise UnsupportedError("the xla backend neither runs over MPI nor times its kernels")
        self.engine = engine = XlaEngine(placement)
        self._runner, self._is_alone, self.regions = engine.run_all, False, []

    def run(self, arguments: Sequence[Sequence[Any]], hosts: Sequence[Host], trace: Trace | None = None) -> list[Value]:
        """One argument list, one host and one result for each of `devices`."""
        try:
            return list(map(owned, self._runner(list(map(self._check, arguments)), hosts, trace)))
        except MemoryError as error:
            raise out_of_memory(error) from None

    def run_one(self, arguments: Sequence[Any], host: Host) -> Value:
        """`run` for a program of one device, with as few steps as can be: a tiny module takes microseconds."""
        if not self._is_alone:
            return self.run((arguments,), (host,))[0]
        try:
            return owned(result_of(self.engine.run(self._check(arguments), Device(0, 0, host))))
        except MemoryError as error:
            raise out_of_memory(error) from None

    def run_on_gpu(self, arguments: Sequence[Any]) -> Value:
        """See `Executable.call_on_gpu`."""
        if self.engine.backend != "cuda" or not self._is_alone:
            raise InputError("call_on_gpu needs the cuda backend, and a module for one device that has no collectives")
        from hlotool.interp.cuda.calls import call_on_gpu
        from hlotool.interp.cuda.engine import CudaEngine

        assert isinstance(self.engine, CudaEngine)
        return call_on_gpu(self.engine, arguments)

    def _run_alone(self, arguments: Sequence[Sequence[Value]], hosts: Sequence[Host], _: Trace | None) -> list[Value]:
        return [result_of(self.engine.run(arguments[0], Device(0, 0, hosts[0])))]


def out_of_memory(error: MemoryError) -> LimitError:
    return LimitError(f"out of memory{f': {error}' if str(error) else ''}", rule="memory")


def local_devices(placement: Placement, transport: "Transport | None") -> range:
    """Every process runs a global program, and they share the devices of its regions."""
    count = placement.grid.size
    return transport.devices(count) if transport and not placement.regions else range(count)


def check_supported(placement: Placement) -> None:
    """Raise UnsupportedError with every instruction that cannot run."""
    modules = [placement.module, *(region.placement.module for region in placement.regions)]
    if found := dict.fromkeys(problem for module in modules for problem in unsupported(module)):
        raise UnsupportedError(found)
