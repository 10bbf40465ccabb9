"""What one device sees of the world outside the module, during one run."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from hlotool.interp.base.values import Value, flatten, misfit, unflatten
from hlotool.ir.errors import InputError, LimitError
from hlotool.ir.graph import Inst
from hlotool.ir.shape import Shape

# Called after each instruction with its operands, its result, and the iteration (from 0) of each loop around it,
# outermost first. It sees the instructions inside fusions, calls and loops, but not those of scalar computations.
Observer = Callable[[Inst, Sequence[Value], Value, tuple[int, ...]], None]
# Called after each trip of a loop with its state, the next trip's number and the device. It may make trips itself,
# unseen, and gives the state and the number from which the loop goes on.
Shortcut = Callable[[Inst, Value, int, Any], tuple[Value, int]]


class OutOfPatience(Exception):
    """An instruction has taken so long on NumPy that it is better compiled."""


class Host:
    """`infeed` gives arrays (or tuples of them), which infeed instructions take in order; `outfeed` collects values.

    `seed` is one number or several, such as the run's and the device's. `deadline` is on `time.monotonic`'s clock.
    """

    __slots__ = (
        "_infed",
        "_random",
        "deadline",
        "infeed",
        "observer",
        "outfeed",
        "patient_until",
        "rng_counter",
        "seed",
        "shortcut",
    )

    def __init__(
        self,
        seed: int | Sequence[int] = 0,
        infeed: Iterable[Value] = (),
        outfeed: list[Value] | None = None,
        deadline: float | None = None,
        observer: Observer | None = None,
        shortcut: Shortcut | None = None,
    ) -> None:
        self.seed = seed
        self.infeed = infeed
        self.outfeed: list[Value] = [] if outfeed is None else outfeed
        self.deadline = deadline
        self.observer, self.shortcut = observer, shortcut
        self.patient_until: float | None = None  # set while an instruction runs that could start again, compiled
        self.rng_counter = 0  # how far rng-get-and-update-state has moved
        self._random: np.random.Generator | None = None
        self._infed: Iterator[Value] | None = None

    @property
    def random(self) -> "np.random.Generator":
        if self._random is None:
            self._random = np.random.default_rng(self.seed)
        return self._random

    def check_deadline(self, inst: Inst) -> None:
        if self.deadline is not None and time.monotonic() > self.deadline:
            raise out_of_time(inst)
        self.check_patience()

    def check_patience(self) -> None:
        if self.patient_until is not None and time.monotonic() > self.patient_until:
            raise OutOfPatience

    def read_infeed(self, inst: Inst, shape: Shape) -> Value:
        """The next arrays of the infeed, as a value of the shape."""
        if self._infed is None:
            self._infed = (leaf for value in self.infeed for leaf in flatten(value) if leaf is not None)
        leaves = []
        for leaf in shape.leaves():
            value = next(self._infed, None) if leaf.is_array else None
            if value is None and leaf.is_array:
                raise InputError(f"%{inst.name} needs {leaf} from the infeed, which is empty", inst.span, "infeed")
            if found := misfit(value, leaf):
                raise InputError(f"%{inst.name} needs {leaf} from the infeed, but next is {found}", inst.span, "infeed")
            if value is not None:
                value = np.require(value, requirements=("C", "A")).view()
                value.setflags(write=False)  # as an argument is
            leaves.append(value)
        return unflatten(shape, leaves)


def out_of_time(inst: Inst) -> LimitError:
    return LimitError(f"the time limit ran out at %{inst.name}", inst.span, "timeout")
