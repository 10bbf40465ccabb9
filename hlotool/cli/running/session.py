"""One `hlotool run`, from the file to the report."""

import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from hlotool.cli.output import say, show_diagnostics
from hlotool.cli.running import results
from hlotool.cli.running.options import Options
from hlotool.cli.running.watch import progress, watchdog
from hlotool.formats.dump import Dump
from hlotool.formats.elided import elided_constants
from hlotool.interp.base import array_files
from hlotool.interp.base.results import Outcome, devices_as_json, outfeeds_by_name, outputs_by_name
from hlotool.interp.base.system import check_memory
from hlotool.interp.base.values import Array, Value
from hlotool.interp.devices.transport import IN_PROCESS, Transport
from hlotool.interp.runtime import inputs
from hlotool.interp.runtime.executable import Executable, compile
from hlotool.interp.runtime.program import check_supported, local_devices
from hlotool.interp.runtime.symbolic import is_symbolic
from hlotool.interp.runtime.symbolic_inputs import refined_for_inputs
from hlotool.ir.errors import HloError, InputError
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted
from hlotool.passes.placing.placement import Placement, place

if TYPE_CHECKING:
    from hlotool.formats.proto.files import Snapshot
    from hlotool.passes.placing.lineup import Lineup


class Prepared(NamedTuple):
    """A module with what goes into it on each device here, and what should come out."""

    placement: Placement
    arguments: list[list[Value]]
    infeeds: list[list[Value]]
    expected: array_files.Named | None
    lineup: "Lineup | None" = None  # where each device has a program of its own; `placement` is then device 0's

    @property
    def given_arguments(self) -> list[Any]:
        """As the debugger's functions take them."""
        return self.arguments if len(self.arguments) > 1 else self.arguments[0]


class Session:
    """Every process of a run has one. Only the leader's prints and writes."""

    def __init__(self, options: Options, spread: Transport | None = None) -> None:
        self.options, self._spread = options, spread
        self.transport = spread or IN_PROCESS
        self.trace = say if options.trace_collectives else None
        self._snapshot: Snapshot | None = None
        self._shows_progress = self.transport.is_leader and not options.trace_collectives

    def tell(self, message: str) -> None:
        if message and self.transport.is_leader:
            say(message)

    def run(self) -> None:
        options, prepared = self.options, self.prepare()
        with progress("compiling", self._shows_progress), watchdog(bool(self._spread), "while compiling") as expire_at:
            expire_at(self._deadline(1))
            executable = compile(
                prepared.lineup or prepared.placement,
                backend=options.backend,
                threads=options.threads,
                transport=self._spread,
                profile=options.profile,
            )
        outcomes, seconds = self._execute(executable, prepared)
        if not prepared.placement.regions:
            outcomes = [each for part in self.transport.gather(outcomes, everywhere=False) for each in part]
        if not self.transport.is_leader:
            return
        show_diagnostics(executable.warnings)
        profile = executable.recorded_profile() if options.profile else None
        if profile:
            from hlotool.cli.running.profile import report_profile

            report_profile(profile, options)
        self.save(outcomes)
        if options.form == "json":
            timed = {"profile": profile.to_json()} if profile else {}
            results.print_json({"devices": devices_as_json(prepared.placement.grid, outcomes), **timed})
        else:
            results.print_summary(prepared.placement, outcomes)
        if options.repeat > 1:
            say(results.timing(seconds))
        self.check(prepared, outcomes)

    def prepare(self) -> Prepared:
        """All that can be wrong with the files shows here, before the compile, which may be long."""
        options = self.options
        if self.transport.is_leader:
            options.check_destinations(options.output, options.outfeed, options.perfetto)
        for path in options.plugins:
            from hlotool.formats.plugins import load_plugin

            load_plugin(path)
        module = self.load(options.file)
        placement = self.place(module)
        self.tell(placement.reason)
        if options.output:
            leaves = placement.module.entry.root.shape.leaves()
            array_files.check_room(options.output, sum(not leaf.is_token for leaf in leaves))
        devices = local_devices(placement, self._spread)
        check_memory(placement.module, len(devices), options.backend, arguments=True)
        arguments, expected = self._recorded(placement, len(devices))
        arguments = arguments or inputs.device_arguments(
            placement.module, placement.grid, devices, options.inputs, options.fill, options.seed, options.cast
        )
        if options.expect and self.transport.is_leader:
            expected = inputs.expected_results(placement.module, options.expect)
        if not (options.expect or options.against or expected) and (options.rtol, options.atol) != (None, None):
            raise click.UsageError("--rtol and --atol need --expect, --against or a snapshot")
        return Prepared(
            placement, arguments, inputs.infeeds(placement, devices, options.infeeds, options.cast), expected
        )

    def _recorded(self, placement: Placement, devices: int) -> tuple[list[list[Value]], array_files.Named | None]:
        """A snapshot's arguments and result, unless the user chose other inputs."""
        fill = click.get_current_context().get_parameter_source("fill")
        if not self._snapshot or self.options.inputs or fill is not click.core.ParameterSource.DEFAULT:
            return [], None
        from hlotool.interp.runtime.snapshots import recorded_arguments, recorded_result

        if self._snapshot.devices and not any(self._snapshot.devices):
            self.tell("the snapshot has no arguments, so they are filled in")
            return [], None
        if len(self._snapshot.devices) == placement.grid.size > 1:
            self.tell("using each device's arguments in the snapshot")
            own = local_devices(placement, self._spread)
            return [recorded_arguments(self._snapshot, placement.module, device) for device in own], None
        arguments = [recorded_arguments(self._snapshot, placement.module)] * devices
        if placement.grid.size > 1:
            self.tell("a snapshot has one device's values: every device gets its arguments, and its result is not used")
            return arguments, None
        result = recorded_result(self._snapshot)
        self.tell("using the arguments in the snapshot" + ("" if result else ", which has no result to check"))
        return arguments, result

    def load(self, path: str) -> Module:
        with progress("reading", self._shows_progress):
            choice = self.options.choice if path == self.options.file else None
            module, snapshot, sibling = Dump(path).stage(choice).contents()
        self._snapshot = snapshot or self._snapshot
        if sibling:
            self.tell(f"using the large constants in {sibling}")
        if is_symbolic(module):
            module = refined_for_inputs(module, self.options.inputs)
        return self.filled(module)

    def filled(self, module: Module) -> Module:
        if self.options.fill_elided:
            from hlotool.interp.reference.placeholders import fill_elided

            if count := len(elided_constants(module)):
                module = fill_elided(module, self.options.seed)
                self.tell(f"using random values for {counted(count, 'constant')} that the dump left out")
        if self.options.stub_unknown:
            from hlotool.interp.reference.custom_calls.stubs import stub_unknown, unknown_calls

            if calls := unknown_calls(module):
                module = stub_unknown(module, self.options.seed)
                targets = ", ".join(sorted({repr(inst.attrs.custom_call_target) for inst in calls}))
                self.tell(f"using random results for {counted(len(calls), 'call')} of {targets}")
        return module

    def place(self, module: Module) -> Placement:
        with progress("verifying", self._shows_progress):
            placement = place(module, self.options.replicas, self.options.partitions)
        check_supported(placement)
        if self._spread:
            text = module.to_text().encode(errors="surrogateescape")
            job = zlib.crc32(text), placement.grid, self.options.repeat, self.options.trace_collectives
            if len(set(self._spread.gather(job))) > 1:
                raise InputError("the ranks differ in their modules or their options")
        return placement

    def _execute(self, executable: Executable, prepared: Prepared) -> tuple[list[Outcome], list[float]]:
        """The outcome of the last run on each device here, and the time of each run."""
        options, seconds = self.options, list[float]()
        self.transport.gather(None)  # so that no rank's clock runs while another compiles
        with progress("running", self._shows_progress), watchdog(bool(self._spread)) as expire_at:
            for turn in range(options.repeat):
                expire_at(self._deadline(1))
                values: list[Value] = []  # frees the last run's before the next is made
                outfeeds: list[list[Value]] = [[] for _ in executable.devices]
                start = time.perf_counter()
                values = executable.run_devices(
                    prepared.arguments,
                    seed=options.seed,
                    timeout=options.timeout,
                    infeed=prepared.infeeds,
                    outfeed=outfeeds,
                    trace=None if turn else self.trace,
                    writable=False,
                )
                seconds.append(time.perf_counter() - start)
        return list(map(Outcome, values, outfeeds)), seconds

    @contextmanager
    def watched(self, doing: str, runs: int = 1) -> Iterator[None]:
        """Show progress during a call that runs the module so many times, and end the process if it overstays."""
        with progress(doing, self._shows_progress), watchdog(bool(self._spread)) as expire_at:
            expire_at(self._deadline(runs))
            yield

    def _deadline(self, runs: int) -> float | None:
        return None if self.options.timeout is None else time.monotonic() + runs * self.options.timeout

    def save(self, outcomes: list[Outcome]) -> None:
        if self.options.output:
            array_files.write(self.options.output, outputs_by_name(outcomes))
        if self.options.outfeed:
            array_files.write(self.options.outfeed, outfeeds_by_name(outcomes))

    def check(self, prepared: Prepared, outcomes: list[Outcome]) -> None:
        """Raise HloError unless the results are the expected ones, if any are."""
        if prepared.expected is not None:
            from hlotool.interp.debug.expectation import check_results

            options = self.options
            expected = list(prepared.expected.values())
            try:
                check_results(prepared.placement.grid, outcomes, expected, options.rtol, options.atol)
            except HloError:
                if (
                    options.expect
                    or (options.rtol, options.atol) != (None, None)
                    or not self._is_rounding(prepared, expected)
                ):
                    raise
            else:
                say(f"the results are as {'expected' if options.expect else 'in the snapshot'}")

    def _is_rounding(self, prepared: Prepared, recorded: list[Array]) -> bool:
        """Whether a snapshot's result differs from ours by no more, which is then shown as a warning."""
        from hlotool.interp.debug.comparison import compare

        report = compare(
            prepared.placement,
            recorded,
            prepared.given_arguments,
            backend="numpy",
            timeout=self.options.timeout,
            infeed=prepared.infeeds,
        )._replace(reference="the snapshot")
        show_diagnostics(report.warnings)
        return report.agrees and bool(report.warnings)
