"""`hlotool shrink`."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from hlotool.cli.options import PATH, file_argument, optional_value
from hlotool.cli.output import say, write_result
from hlotool.cli.running.options import NAN_SEARCHES, Options, amount_option, choice_option, input_options
from hlotool.formats.dump import Dump
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted, in_units

if TYPE_CHECKING:
    from hlotool.interp.base.values import Value

_LEAST_SECONDS, _SLOWDOWN = 10, 10


@click.command("shrink", cls=optional_value("--find-nan", "nan", NAN_SEARCHES.__contains__))
@file_argument
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT", help="Keep the smallest module so far here.")
@click.option("--script", metavar="CMD", help="A command that gets a file, and exits with 0 while the fault shows.")
@click.option(
    "--against",
    type=click.Choice(["numpy", "numba", "cuda", "xla", "f64"]),
    help="Keep the difference from this backend.",
)
@click.option("--find-nan", type=click.Choice(NAN_SEARCHES), metavar="[inf|result]", help="Keep what `run` finds so.")
@input_options
@choice_option("--backend", "auto numpy numba cuda xla", "The other side of --against.")
@amount_option("--rtol", "R", "The relative tolerance of --against.  [default: what rounding explains]")
@amount_option("--atol", "A", "The absolute tolerance of --against.  [default: what rounding explains]")
def command(output: str, script: str | None, **given: Any) -> None:
    """Cut a module down for as long as a fault still shows.

    Inputs that are given, or that a snapshot holds, are cut down too, and saved in a .npz file beside OUT and beside
    each file that CMD gets.

    \b
    hlotool shrink step.hlo -o small.hlo --script ./xla_is_wrong.sh
    hlotool shrink step.hlo -o small.hlo --find-nan --input inputs.npz
    hlotool shrink step.hlo -o small.hlo --against xla
    """
    options = Options(**given)
    if [bool(each) for each in (script, options.against, options.find_nan)].count(True) != 1:
        raise click.UsageError("give exactly one of --script, --against and --find-nan")
    if output == "-" or output.endswith(".npz"):
        raise click.UsageError("-o needs a file for HLO text, which is written again at each step")
    if not options.against and (options.rtol, options.atol) != (None, None):
        raise click.UsageError("--rtol and --atol need --against")
    options.check_destinations(output)
    from hlotool.interp.debug.shrinking import shrink

    module, arguments, infeed = _inputs(options)
    if arguments is not None:
        options.check_destinations(_beside(output))
    progress = _Progress(output, saves_arguments=arguments is not None)
    with tempfile.TemporaryDirectory(prefix="hlotool-shrink-") as folder:
        smallest = shrink(
            module,
            _Script(script, folder, options.timeout) if script else str(options.against or options.find_nan),
            arguments,
            on_smaller=progress,
            fill=options.fill,
            replicas=options.replicas,
            partitions=options.partitions,
            backend=options.backend,
            rtol=options.rtol,
            atol=options.atol,
            seed=options.seed,
            timeout=options.timeout,
            infeed=infeed,
        )
    inputs = f", with its inputs in {_beside(output)}" if arguments is not None and smallest.entry.parameters else ""
    say(f"{output} has {_count(smallest):,} of the {counted(_count(module), 'instruction')}{inputs}")


def _inputs(options: Options) -> tuple[Module, list[Any] | None, "list[list[Value]] | None"]:
    """The module, the arguments unless they are made up, and the infeed."""
    from hlotool.cli.running.session import Session
    from hlotool.formats.plugins import load_plugin
    from hlotool.interp.runtime.snapshots import recorded_arguments

    if options.inputs or options.infeeds:
        prepared = Session(options._replace(backend="numpy")).prepare()
        return prepared.placement.source, prepared.given_arguments, prepared.infeeds
    for path in options.plugins:
        load_plugin(path)
    module, snapshot, _ = Dump(options.file).stage(options.choice).contents()
    is_filled = click.get_current_context().get_parameter_source("fill") is not click.core.ParameterSource.DEFAULT
    arguments = recorded_arguments(snapshot, module) if snapshot and not is_filled else None
    return Session(options).filled(module), arguments, None


class _Progress:
    def __init__(self, output: str, saves_arguments: bool) -> None:
        self._output, self._saves_arguments, self._start = output, saves_arguments, time.monotonic()

    def __call__(self, module: Module, arguments: "list[list[Value]]") -> None:
        _save(self._output, module, arguments if self._saves_arguments else None)
        size = in_units(sum(inst.shape.byte_size for inst in module.instructions()))
        say(f"{time.monotonic() - self._start:6.1f} s  {counted(_count(module), 'instruction')}, {size}")


class _Script:
    """The user's test. One that takes far longer than it did on the whole module is ended, and counts as passed."""

    def __init__(self, script: str, folder: str, timeout: float | None) -> None:
        is_local_file = os.path.isfile(script)  # a shell would look for it on the PATH, and split it at spaces
        self._script = shlex.quote(os.path.abspath(script)) if is_local_file else script
        self._folder, self._timeout, self._is_first = folder, timeout, True

    def __call__(self, module: Module, arguments: "list[list[Value]] | None" = None) -> bool:
        path, start = os.path.join(self._folder, "candidate.hlo"), time.monotonic()
        _save(path, module, arguments)
        with tempfile.TemporaryFile(dir=self._folder) as log:
            status = self._run(f"{self._script} {shlex.quote(path)}", log)
            if self._is_first and status != 0:
                log.seek(0)
                for line in log.read().decode(errors="replace").splitlines()[-10:]:
                    say(f"  {line}")
                say("the script ran out of time" if status is None else f"the script ends with status {status}, not 0")
        if self._is_first:
            self._timeout = self._timeout or _LEAST_SECONDS + _SLOWDOWN * (time.monotonic() - start)
        self._is_first = False
        return status == 0

    def _run(self, line: str, log: Any) -> int | None:
        process = subprocess.Popen(
            line, shell=True, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
        try:
            return process.wait(self._timeout)
        except subprocess.TimeoutExpired:
            return None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()
                process.wait()


def _save(path: str, module: Module, arguments: "list[list[Value]] | None") -> None:
    from hlotool.interp.base import array_files
    from hlotool.interp.debug.reproducer import Reproducer

    if arguments is not None:
        array_files.write(_beside(path), Reproducer(module, arguments, []).named_arrays())
    write_result(module.to_text("long"), path)


def _beside(path: str) -> str:
    return os.path.splitext(path)[0] + ".npz"


def _count(module: Module) -> int:
    return sum(len(each.instructions) for each in module.computations)
