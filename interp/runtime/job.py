"""All that a run takes, so that it can be repeated."""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from hlotool.interp.base.arguments import ArgumentChecker
from hlotool.interp.base.engine import Trace
from hlotool.interp.base.host import Host, Observer, Shortcut
from hlotool.interp.base.results import Outcome
from hlotool.interp.base.system import check_memory
from hlotool.interp.base.values import Value
from hlotool.interp.runtime.inputs import device_arguments
from hlotool.interp.runtime.program import Program, check_supported
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Module
from hlotool.passes.placing.placement import Placement, place


class Job(NamedTuple):
    """A module with the arguments and the infeed of each device. Every run of it gets the whole `timeout`."""

    placement: Placement
    arguments: Sequence[Sequence[Value]]
    infeeds: Sequence[Sequence[Value]]
    seed: int
    timeout: float | None

    def run(
        self,
        program: Program,
        observer: Observer | None = None,
        trace: Trace | None = None,
        shortcut: Shortcut | None = None,
    ) -> list[Outcome]:
        deadline = None if self.timeout is None else time.monotonic() + self.timeout
        hosts = [
            Host((self.seed, at), infeed, None, deadline, observer, shortcut) for at, infeed in enumerate(self.infeeds)
        ]
        results = program.run(self.arguments, hosts, trace)
        return [Outcome(result, host.outfeed) for result, host in zip(results, hosts, strict=True)]


def make_job(
    module: Module | Placement,
    arguments: Sequence[Any] | None,
    *,
    replicas: int | None = None,
    partitions: int | None = None,
    seed: int = 0,
    timeout: float | None = None,
    infeed: Sequence[Iterable[Any]] | None = None,
) -> Job:
    """`arguments` is one list for all devices or, with several, a list of one list for each. None gives random ones."""
    placement = place(module, replicas, partitions)
    check_supported(placement)
    count = placement.grid.size
    if seed < 0:
        raise InputError(f"the seed must not be negative, but is {seed}")
    if arguments is None:
        check_memory(placement.module, count, "numpy", arguments=True)
        arguments = device_arguments(placement.module, placement.grid, range(count), (), "random", seed)
    elif not isinstance(arguments, list | tuple):
        raise InputError(f"the arguments must be a list, not {type(arguments).__name__}")
    elif count == 1 or not arguments or not all(isinstance(each, list) for each in arguments):
        arguments = [arguments] * count
    infeeds = [[]] * count if infeed is None else [list(each) for each in infeed]
    for name, lists in (("arguments", arguments), ("infeed", infeeds)):
        if len(lists) != count:
            message = f"the module runs on {placement.grid}, so {name} needs a list for each, but it has {len(lists)}"
            raise InputError(message)
    arguments = list(map(ArgumentChecker(placement.module), arguments))
    return Job(placement, arguments, infeeds, seed, timeout)
