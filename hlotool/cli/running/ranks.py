"""`hlotool run` with a file for each device, without data, or over MPI."""

import zlib
from collections.abc import Sequence
from itertools import groupby

import click

from hlotool.cli.output import say
from hlotool.cli.running.options import Options
from hlotool.cli.running.session import Prepared, Session
from hlotool.cli.running.watch import progress
from hlotool.formats.dump import Dump
from hlotool.formats.files import read_bytes
from hlotool.formats.plugins import load_plugin
from hlotool.interp.base.system import check_memory
from hlotool.interp.base.values import Value
from hlotool.interp.devices.transport import Transport
from hlotool.interp.runtime import inputs
from hlotool.interp.runtime.program import check_supported
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Module
from hlotool.passes.placing.lineup import line_up

File = tuple[str, bytes, str | int | None]  # its path, its content, and which of its modules is picked


def run_in_one_process(options: Options) -> None:
    programs = _programs(_files(options))
    if not options.dry and any(len(graphs) > 1 for graphs in programs):
        if options.output or options.outfeed or options.expect:
            raise click.UsageError("a sequence of graphs has no results; pick one graph with --module")
        say("a log does not say what one graph hands to the next, so this is a dry run; --module picks one graph")
    elif not options.dry:
        return _RanksSession(options, programs).run()
    from hlotool.cli.running.dry import run_dry

    return run_dry(options, programs)


def run_over_mpi(options: Options) -> None:
    from hlotool.interp.devices.mpi import Dismissed, over_mpi
    from hlotool.interp.devices.supervisor import supervised

    try:
        with supervised(say), over_mpi() as transport:
            _session_of_rank(options, transport).run()
    except Dismissed as dismissal:
        raise click.exceptions.Exit(dismissal.status) from None


def _session_of_rank(options: Options, transport: Transport) -> Session:
    """Ranks that were started with different files run each its own on its devices."""
    files = _files(options)
    digests = transport.gather([(zlib.crc32(content), within) for _, content, within in files])
    if all(each == digests[0] for each in digests):
        return _RanksSession(options, _programs(files), transport) if len(files) > 1 else Session(options, transport)
    if any(len(each) > 1 for each in digests):
        raise InputError("the ranks differ in their files; give each rank one, or all the same list")
    programs = _programs(transport.gather(files[0]))
    header = programs[0][0].header
    count = (options.replicas or header.replica_count) * (options.partitions or header.num_partitions)
    count = max(count, transport.size)
    return _RanksSession(options, [programs[transport.rank_of(device, count)] for device in range(count)], transport)


def _files(options: Options) -> list[File]:
    contents: dict[bytes, bytes] = {}  # a thousand ranks may have the same
    files: list[File] = []
    for given in (options.file, *options.more_files):
        path, choice = given, options.choice
        if (dump := Dump(given)).is_folder:
            stage = dump.stage(choice)
            path, choice = stage.path, str(stage.number_in_file)
        content = read_bytes(path)
        files.append((path, contents.setdefault(content, content), choice))
    return files


def _programs(files: Sequence[File]) -> list[list[Module]]:
    """The graphs of each file. Files with the same content are read once, and their devices share the program."""
    known: dict[tuple[bytes, str | int | None], list[Module]] = {}
    with progress("reading"):
        for path, content, within in files:
            if (content, within) not in known:
                dump = Dump(path, content)
                stages = dump.stages if within is None else [dump.stage(within)]
                known[content, within] = [stage.contents().module for stage in stages]
    return [known[content, within] for _, content, within in files]


class _RanksSession(Session):
    def __init__(self, options: Options, programs: list[list[Module]], spread: Transport | None = None) -> None:
        super().__init__(options, spread)
        self._programs = programs

    def prepare(self) -> Prepared:
        options = self.options
        if self.transport.is_leader:
            options.check_destinations(options.output, options.outfeed)
        if not options.expect and (options.rtol, options.atol) != (None, None):
            raise click.UsageError("--rtol and --atol need --expect")
        for path in options.plugins:
            load_plugin(path)
        filled = {module: self.filled(module) for module in {each: None for own in self._programs for each in own}}
        lineup = line_up(
            [[filled[each] for each in own] for own in self._programs], options.replicas, options.partitions
        )
        if lineup.has_sequences:
            raise InputError("a sequence of graphs cannot run over MPI", remedies=(("module", "N"),))
        if len(set(self.transport.gather((lineup.grid, options.repeat)))) > 1:
            raise InputError("the ranks differ in their options")
        self.tell(lineup.reason)
        arguments: list[list[Value]] = []
        infeeds: list[list[Value]] = []
        for program, run in groupby(self.transport.devices(lineup.grid.size), lineup.program_of.__getitem__):
            (placement,), own = lineup.programs[program], list(run)
            devices = range(own[0], own[-1] + 1)
            check_supported(placement)
            check_memory(placement.module, len(devices), options.backend, arguments=True)
            arguments += inputs.device_arguments(
                placement.module, lineup.grid, devices, options.inputs, options.fill, options.seed, options.cast
            )
            infeeds += inputs.infeeds(placement, devices, options.infeeds, options.cast)
        first = lineup.placement(0)
        wanted = options.expect if self.transport.is_leader else None
        expected = inputs.expected_results(first.module, wanted) if wanted else None
        return Prepared(first, arguments, infeeds, expected, lineup)
