"""The options of `run`, some of which `extract` shares."""

from collections.abc import Callable
from typing import NamedTuple

import click

from hlotool.cli.destinations import check_destination
from hlotool.cli.options import PATH, module_option, partitions_option, replicas_option

NAN_SEARCHES = ("nan", "inf", "result")

_Decorator = Callable[[Callable[..., None]], Callable[..., None]]


class Options(NamedTuple):
    file: str
    replicas: int | None = None
    partitions: int | None = None
    backend: str = "auto"
    threads: int | None = None
    transport: str = "local"
    inputs: tuple[str, ...] = ()
    cast: bool = False
    fill: str = "random"
    seed: int = 0
    fill_elided: bool = False
    stub_unknown: bool = False
    infeeds: tuple[str, ...] = ()
    plugins: tuple[str, ...] = ()
    output: str | None = None
    outfeed: str | None = None
    expect: str | None = None
    rtol: float | None = None
    atol: float | None = None
    form: str = "text"
    repeat: int = 1
    profile: bool = False
    perfetto: str | None = None
    emit_ptx: str | None = None
    timeout: float | None = None
    trace_collectives: bool = False
    find_nan: str | None = None
    skips: tuple[str, ...] = ()
    prints: tuple[str, ...] = ()
    against: str | None = None
    choice: str | None = None
    more_files: tuple[str, ...] = ()
    dry: bool = False

    def check_destinations(self, *paths: str | None) -> None:
        """Raise InputError if one of these cannot be written, or is a file that the run reads."""
        modules = [self.file, *self.more_files, *filter(None, [self.against])]
        inputs = [*self.inputs, *self.infeeds, *self.plugins, *filter(None, [self.expect])]
        for path in paths:
            check_destination(path, modules, inputs)


def choice_option(name: str, choices: str, help: str) -> _Decorator:
    """The first choice is the default."""
    return click.option(
        name, type=click.Choice(choices.split()), default=choices.split()[0], show_default=True, help=help
    )


def amount_option(name: str, metavar: str, help: str, above_zero: bool = False) -> _Decorator:
    def finite(context: click.Context, option: click.Parameter, value: float | None) -> float | None:
        if value is not None and not value < 1e9:
            raise click.BadParameter(f"{value} is not a number below 1e9")
        return value

    return click.option(
        name, type=click.FloatRange(min=0, min_open=above_zero), callback=finite, metavar=metavar, help=help
    )


_INPUT_OPTIONS = (
    module_option,
    replicas_option,
    partitions_option,
    click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="X",
        help="The next parameter: a .npy file or a literal such as 'f32[2] {1, 2.5}'. A .npz file or a snapshot gives "
        "all of them. An extra leading axis is split among the devices, and a global array is cut by its sharding.",
    ),
    click.option(
        "--cast", is_flag=True, help="Round inputs of a wider type, such as float64, to their parameters' types."
    ),
    choice_option("--fill", "random zeros ones iota device-id", "The values of the other parameters."),
    click.option(
        "--seed", type=click.IntRange(min=0), default=0, metavar="S", help="For all random values.  [default: 0]"
    ),
    click.option(
        "--fill-elided", is_flag=True, help="Use random values for constants that the dump left out, as {...}."
    ),
    click.option("--stub-unknown", is_flag=True, help="Use random results for custom-calls that have no meaning."),
    click.option(
        "--infeed",
        "infeeds",
        multiple=True,
        metavar="X",
        help="More arrays for infeed: a .npy file, a .npz file or a literal.",
    ),
    click.option(
        "--plugin", "plugins", multiple=True, type=PATH, metavar="FILE", help="Python that registers custom-calls."
    ),
    amount_option("--timeout", "SECONDS", "Stop a run that takes longer.", above_zero=True),
)


def input_options(function: Callable[..., None]) -> Callable[..., None]:
    """The options that decide what a run computes."""
    for option in reversed(_INPUT_OPTIONS):
        function = option(function)
    return function
