"""`hlotool run`: its options. The work is in `running`, which is imported only for a run."""

import os
from itertools import product
from typing import Any

import click

from hlotool.cli.options import PATH, file_argument, format_option, optional_value
from hlotool.cli.running.options import NAN_SEARCHES, Options, amount_option, choice_option, input_options

_COUNT = click.IntRange(min=1)
_CPU_BACKENDS = ("numpy", "numba", "xla")


@click.command("run", cls=optional_value("--find-nan", "nan", NAN_SEARCHES.__contains__))
@file_argument
@click.argument("more_files", nargs=-1, type=PATH, metavar="[FILE]...")
@click.option("--dry", is_flag=True, help="Use no data: only step through the collectives, and show their traffic.")
@input_options
@choice_option("--backend", "auto numpy numba cuda xla", "The engine, or the real XLA:CPU.")
@click.option("--threads", type=_COUNT, metavar="N", help="Use at most this many cores.  [default: all]")
@choice_option("--transport", "local mpi", "With mpi, the devices are spread over the ranks of mpiexec.")
@click.option("-o", "--output", type=PATH, metavar="OUT.npz", help="Save the results.")
@click.option("--outfeed", type=PATH, metavar="OUT.npz", help="Save what the module sends to the host.")
@click.option("--expect", metavar="FILE", help="Fail unless the results match this .npz file, .npy file or literal.")
@amount_option("--rtol", "R", "The relative tolerance of a comparison.  [default: by element type]")
@amount_option("--atol", "A", "The absolute tolerance of a comparison.  [default: by element type]")
@format_option
@click.option("--repeat", type=_COUNT, default=1, metavar="N", help="Run N times, and report the median time.")
@click.option("--profile", is_flag=True, help="Show the time of each kernel, line and scope, and of the compile.")
@click.option("--perfetto", type=PATH, metavar="OUT.json", help="With --profile, write the last run as a trace.")
@click.option("--emit-ptx", type=PATH, metavar="DIR", help="Write the cuda backend's kernels, and run nothing.")
@click.option("--trace-collectives", is_flag=True, help="List each collective as it runs, with its members and bytes.")
@click.option(
    "--find-nan",
    type=click.Choice(NAN_SEARCHES),
    metavar="[inf|result]",
    help="Stop at the first instruction that makes a NaN or, with inf, an infinity. With result, trace back a NaN "
    "that reaches a result. FILE may be a dump folder with snapshots.",
)
@click.option("--skip", "skips", multiple=True, metavar="NAME", help="An instruction for --find-nan to pass over.")
@click.option("--print", "prints", multiple=True, metavar="NAME", help="Show the values of this instruction.")
@click.option(
    "--against",
    type=PATH,
    metavar="FILE|BACKEND|f64",
    help="Run a second module or backend on the same inputs, and name the first instruction that diverges. "
    "With f64, rank the instructions that lose the most precision.",
)
def command(**given: Any) -> None:
    """Run a module, on one simulated device or many. With several files, each device has its own.

    \b
    hlotool run step.hlo --replicas 4 --fill device-id
    hlotool run step.hlo --input x.npy --input 'f32[] 0.1' --output result.npz
    hlotool run step.optimized.hlo --input x.npy --input 'f32[] 0.1' --expect result.npz
    hlotool run rank0.hlo rank1.hlo --dry
    hlotool run step.hlo --find-nan --print divide.7
    hlotool run step.hlo --against step.optimized.hlo
    """
    options = Options(**given)
    _check_combinations(options)
    for name in ("expect", "against", "output", "outfeed"):
        if given[name] == "":  # an unset shell variable must not switch a check off
            raise click.UsageError(f"--{name} needs a value, but got an empty one")
    if "-" in (options.output, options.outfeed):
        raise click.UsageError("--output and --outfeed need a file; for standard output there is --format json")
    if options.output and options.outfeed and os.path.realpath(options.output) == os.path.realpath(options.outfeed):
        raise click.UsageError("--output and --outfeed need a file each")
    if options.transport == "mpi" and "-" in (options.file, *options.more_files):
        raise click.UsageError("with --transport mpi every rank reads FILE, so it cannot be standard input")
    from hlotool.cli.running.session import Session

    if options.emit_ptx is not None:
        from hlotool.cli.running.ptx import emit_ptx

        emit_ptx(Session(options), options.emit_ptx)
    elif options.against:
        from hlotool.cli.running.comparison import run_against

        run_against(Session(options), options.against)
    elif options.find_nan or options.prints:
        from hlotool.cli.running.inspection import run_inspected

        run_inspected(Session(options))
    elif options.transport == "mpi" or options.dry or options.more_files:
        from hlotool.cli.running.ranks import run_in_one_process, run_over_mpi

        (run_over_mpi if options.transport == "mpi" else run_in_one_process)(options)
    else:
        Session(options).run()


def _check_combinations(options: Options) -> None:
    if options.skips and not options.find_nan:
        raise click.UsageError("--skip needs --find-nan")
    if options.perfetto is not None and (not options.profile or options.perfetto in ("", "-")):
        raise click.UsageError("--perfetto needs --profile, and a file")
    if options.profile and options.backend == "numpy":
        raise click.UsageError("--profile times compiled kernels, so it cannot be combined with --backend numpy")
    if options.against == options.file == "-":
        raise click.UsageError("only one of FILE and --against can be standard input")
    watching = {"--find-nan": options.find_nan, "--print": options.prints}
    plain = {
        "--repeat": options.repeat > 1,
        "--profile": options.profile,
        "--transport mpi": options.transport == "mpi",
    }
    saving = {"--expect": options.expect, "--output": options.output, "--outfeed": options.outfeed}
    against = {"--against": options.against}
    emitting = {"--emit-ptx": options.emit_ptx is not None}
    running = {
        **against,
        **watching,
        **plain,
        **saving,
        f"--backend {options.backend}": options.backend in _CPU_BACKENDS,
    }
    for firsts, seconds in (
        (watching, plain),
        (against, {**watching, **plain, **saving}),
        (emitting, running),
        ({"--dry": options.dry}, {**against, **watching, **plain, **saving, **emitting}),
        ({"several files": options.more_files}, {**against, **watching, **emitting, "--profile": options.profile}),
    ):
        for first, second in product(firsts.items(), seconds.items()):
            if first[1] and second[1]:
                raise click.UsageError(f"{first[0]} cannot be combined with {second[0]}")
