"""A program of its own for each device, made ready to run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from hlotool.interp.base.arguments import ArgumentChecker, owned
from hlotool.interp.base.engine import Device, Engine, Steps, Trace
from hlotool.interp.base.host import Host
from hlotool.interp.base.system import check_memory
from hlotool.interp.base.values import Value
from hlotool.interp.devices.scheduler import Pod
from hlotool.interp.devices.transport import IN_PROCESS, Transport
from hlotool.interp.runtime.program import BACKENDS, Program, check_supported, make_engine, out_of_memory
from hlotool.ir.errors import InputError, UnsupportedError
from hlotool.passes.placing.lineup import Lineup, Programs, as_sequences, line_up
from hlotool.passes.placing.placement import Placement


def placed(
    given: Programs | Lineup,
    replicas: int | None,
    partitions: int | None,
    custom_calls: Mapping[str, Callable[..., Any]] | None,
) -> Placement | Lineup:
    """What `compile` makes of a list of modules. A list of one is that module, for all devices."""
    if not isinstance(given, list | tuple | Lineup):
        raise TypeError(f"compile takes a Module, as parse and load give, not {type(given).__name__}")
    if custom_calls and not isinstance(given, Lineup):
        from hlotool.passes.transform.library.own import bind_targets

        sequences = as_sequences(given)
        bound = {module: bind_targets(module, custom_calls) for module in {each for own in sequences for each in own}}
        given = [[bound[module] for module in own] for own in sequences]
    lineup = line_up(given, replicas, partitions)
    return lineup.placement(0) if lineup.is_one_program and not lineup.has_sequences else lineup


class _Engines:
    """Hands each device to the engine of its program."""

    def __init__(self, lineup: Lineup, engines: dict[int, Engine]) -> None:
        self._lineup, self._engines = lineup, engines

    @property
    def backend(self) -> str:
        """It is "numba" only if all programs here are compiled."""
        return "numba" if all(each.backend == "numba" for each in self._engines.values()) else "numpy"

    def run(self, arguments: Sequence[Value], device: Device) -> Steps:
        number = device.replica * self._lineup.grid.partitions + device.partition
        return self._engines[self._lineup.program_of[number]].run(arguments, device)


class SeveralPrograms(Program):
    """Only the programs of this process's devices are compiled. `module` is that of device 0."""

    def __init__(
        self, lineup: Lineup, backend: str, threads: int | None, transport: Transport | None, profile: bool
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"there is no backend {backend!r}; the backends are {', '.join(BACKENDS)}")
        if lineup.has_sequences:
            raise InputError("nothing says what a graph of a sequence hands to the next, so only a dry run takes them")
        if profile or backend == "cuda":
            raise UnsupportedError(
                f"{'a profile' if profile else 'the cuda backend'} needs one program for all devices"
            )
        self.module, self.grid, self.transport = lineup.placement(0).module, lineup.grid, transport
        self.devices, self.regions = (transport or IN_PROCESS).devices(self.grid.size), []
        engines: dict[int, Engine] = {}
        checkers: dict[int, ArgumentChecker] = {}
        for program, (placement,) in enumerate(lineup.programs):
            check_supported(placement)
            if count := sum(device in self.devices for device in lineup.devices_of[program]):
                check_memory(placement.module, count, backend)
                checkers[program] = ArgumentChecker(placement.module)
                engines[program] = make_engine(placement.module, backend, threads, count)
        self._checkers = [checkers[lineup.program_of[device]] for device in self.devices]
        self.engine = _Engines(lineup, engines)
        self._pod = Pod(lineup, self.engine, threads, transport)

    def run(self, arguments: Sequence[Sequence[Any]], hosts: Sequence[Host], trace: Trace | None = None) -> list[Value]:
        try:
            checked = [check(own) for check, own in zip(self._checkers, arguments, strict=True)]
            results = list(map(owned, self._pod.run(checked, hosts, trace)))
        except MemoryError as error:
            raise out_of_memory(error) from None
        self.warnings = self._pod.warnings
        return results

    def run_one(self, arguments: Sequence[Any], host: Host) -> Value:
        return self.run((arguments,), (host,))[0]
