"""Persistent threads that share out devices, and the choice of when that pays."""

import os
import threading
from collections.abc import Callable
from itertools import count
from queue import SimpleQueue

# Waking a thread and handing the interpreter's lock to and fro cost about this much for each device.
_WORTHWHILE_SECONDS = 100e-6
# The visits on which the other choice is timed: often at first, while the timings are unsure, and then seldom.
_EARLY_PROBES = (3, 6, 12, 24)
_PROBE_PERIOD = 64


class _Job:
    def __init__(self, task: Callable[[int], None], size: int, cancel: Callable[[int], None]) -> None:
        self.task, self.size, self.cancel = task, size, cancel
        self.started, self.ended = count(), count(1)
        self.errors: dict[int, BaseException] = {}
        self.done = threading.Lock()
        self.done.acquire()

    def work(self) -> None:
        while (index := next(self.started)) < self.size:
            try:
                if not self.errors:
                    self.task(index)
            except BaseException as error:
                self.errors[index] = error
                # Earlier tasks go on, so that the error that is raised does not depend on timing.
                self.cancel(index + 1 if isinstance(error, Exception) else 0)
            if next(self.ended) == self.size:
                self.done.release()


class _Pool:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.threads = 0

    def offer(self, job: _Job, helpers: int) -> None:
        while self.threads < helpers:
            self.threads += 1
            threading.Thread(target=self._serve, args=(self.jobs,), name="hlotool-device", daemon=True).start()
        for _ in range(helpers):
            self.jobs.put(job)

    @staticmethod
    def _serve(jobs: SimpleQueue[_Job]) -> None:
        while True:
            jobs.get().work()


_POOL = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_POOL.reset)


def share_out(
    task: Callable[[int], None], size: int, threads: int, cancel: Callable[[int], None] = lambda first: None
) -> None:
    """Run `task` on each index below `size`, and raise the error of the lowest. `cancel(i)` stops the tasks from i on.

    The caller works too, so this never waits for a pool that other calls keep busy.
    """
    if threads < 2 or size < 2:
        for index in range(size):
            task(index)
        return
    job = _Job(task, size, cancel)
    try:
        _POOL.offer(job, min(threads, size) - 1)
        job.work()
        job.done.acquire()
    except KeyboardInterrupt:
        cancel(0)
        raise
    if job.errors:
        interrupts = [error for error in job.errors.values() if not isinstance(error, Exception)]
        raise interrupts[0] if interrupts else job.errors[min(job.errors)]


class ThreadingChoice:
    """Learns whether one stretch of a program is faster with its devices in turn or side by side.

    That cannot be told from the module alone: NumPy on small arrays holds the interpreter's lock, and
    large kernels use all cores by themselves. The choice changes no result.
    """

    def __init__(self, looks_heavy: bool) -> None:
        self._first_choice = looks_heavy
        self._seconds: dict[bool, float] = {}  # for each device, by whether they ran side by side
        self._visits = 0

    def side_by_side(self) -> bool:
        self._visits += 1
        if not self._seconds:
            return self._first_choice
        if self._seconds.get(False, _WORTHWHILE_SECONDS) < _WORTHWHILE_SECONDS:
            return False
        _, choice = min((seconds, choice) for choice, seconds in list(self._seconds.items()))
        # Try the other way now and then: an engine gets faster when it moves up a tier.
        is_probe = self._visits in _EARLY_PROBES or self._visits % _PROBE_PERIOD == 0
        return choice != is_probe

    def record(self, side_by_side: bool, seconds: float) -> None:
        # One slow visit, when the machine was busy, must not undo what is known.
        self._seconds[side_by_side] = min(seconds, 1.1 * self._seconds.get(side_by_side, seconds))
