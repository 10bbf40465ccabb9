"""`hlotool extract`."""

import os
from typing import Any

import click

from hlotool.cli.options import PATH, file_argument, optional_value, output_option
from hlotool.cli.output import say, write_result
from hlotool.cli.running.options import Options, input_options
from hlotool.formats.dump import Dump
from hlotool.passes.transform.extract import extract
from hlotool.passes.upgrade import readable_today

_BESIDE_THE_MODULE = "beside"


@click.command("extract", cls=optional_value("--with-inputs", _BESIDE_THE_MODULE, lambda word: word.endswith(".npz")))
@file_argument
@click.argument("name")
@output_option
@click.option(
    "--height",
    type=click.IntRange(min=0),
    metavar="N",
    help="Keep N levels of producers; 0 keeps none.  [default: all]",
)
@click.option(
    "--with-inputs",
    type=PATH,
    metavar="[IN.npz]",
    help="Run FILE, and save what the new parameters held, by default beside OUT. The options below are for that run.",
)
@click.option(
    "--visit",
    type=click.IntRange(min=0),
    metavar="N",
    help="Which execution of the instruction, from 0.  [default: the first to give a NaN or infinity, or else 0]",
)
@input_options
def command(
    name: str, output: str | None, height: int | None, with_inputs: str | None, visit: int | None, **given: Any
) -> None:
    """Cut an instruction and its producers out as a module.

    NAME may be COMPUTATION/NAME. What is cut off becomes a parameter.

    \b
    hlotool extract step.hlo divide.7 --height 2
    hlotool extract step.hlo divide.7 --height 0 --input x.npy --with-inputs -o fault.hlo
    hlotool run fault.hlo --input fault.npz --find-nan
    """
    options, output = Options(**given), None if output == "-" else output
    options.check_destinations(output)
    if with_inputs is None:
        if visit is not None or options != Options(options.file, choice=options.choice):
            raise click.UsageError("--visit, --input and the other options of a run need --with-inputs")
        dump = Dump(options.file).stage(options.choice).contents()
        if dump.constants_from:
            say(f"using the large constants in {dump.constants_from}")
        module, _ = readable_today(dump.module)
        return write_result(extract(module, name, height).to_text(), output)
    path = _inputs_path(with_inputs, output)
    from hlotool.cli.running.session import Session
    from hlotool.interp.base import array_files
    from hlotool.interp.debug.reproducer import reproduce

    options.check_destinations(path)
    session = Session(options._replace(backend="numpy"))
    prepared = session.prepare()
    with session.watched("running", runs=2):
        part = reproduce(
            prepared.placement,
            name,
            prepared.given_arguments,
            height=height,
            visit=visit,
            seed=options.seed,
            timeout=options.timeout,
            infeed=prepared.infeeds,
        )
    for note in part.notes:
        say(note)
    array_files.write(path, part.named_arrays())
    write_result(part.module.to_text(), output)
    say(f"to run it alone: hlotool run {output or 'FILE'} --input {path}")


def _inputs_path(given: str, output: str | None) -> str:
    if given == _BESIDE_THE_MODULE and not output:
        raise click.UsageError("--with-inputs needs a place: name a .npz file after it, or give -o OUT")
    path = os.path.splitext(output)[0] + ".npz" if output and given == _BESIDE_THE_MODULE else given
    if not path.endswith(".npz") or (output and os.path.abspath(path) == os.path.abspath(output)):
        raise click.UsageError(f"--with-inputs needs a .npz file of its own, not {path}")
    return path
