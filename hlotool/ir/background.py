"""Work on a large module in a second process, which has the module without a copy being sent."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

T = TypeVar("T")


@contextmanager
def in_background(work: Callable[[], T], is_worth_it: bool) -> Iterator[Callable[[], T]]:
    """Gives a function that waits for the result. Where no process can do the work, that function does it itself."""
    # JAX has threads that Python does not count, and warns of a deadlock at each fork.
    is_safe = sys.platform == "linux" and threading.active_count() == 1 and "jax" not in sys.modules
    if not (is_worth_it and is_safe and len(os.sched_getaffinity(0)) > 1):
        yield work
        return
    import multiprocessing

    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)

    def send() -> None:
        with suppress(Exception, KeyboardInterrupt):  # the parent meets the same error, and reports it
            sender.send(work())

    def wait() -> T:
        try:
            result: T = receiver.recv()
        except EOFError:
            return work()
        return result

    process = context.Process(target=send)
    try:
        process.start()
    except OSError:
        yield work
        return
    sender.close()
    try:
        yield wait
    finally:
        process.kill()
        process.join()
        receiver.close()
