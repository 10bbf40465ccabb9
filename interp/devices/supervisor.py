"""Names an MPI rank that dies without a word, as by a signal, a crash or `os._exit`.

The launcher kills all other ranks at once, so they cannot say it. The rank's own process therefore stays behind as
the parent of the one that works, and speaks before the launcher notices.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

_RANK_VARIABLES = ("PMI_RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK")
_LOST_STATUS = 3
_LAUNCHER_SECONDS = 10  # it takes milliseconds to answer, unless the machine is overloaded


@contextmanager
def supervised(say: Callable[[str], None]) -> Iterator[None]:
    """Run the block, and all that follows it, in a child process. Enter it before MPI starts, and before any thread."""
    rank = next(filter(None, map(os.environ.get, _RANK_VARIABLES)), None)
    if rank is None or not hasattr(os, "fork") or "mpi4py.MPI" in sys.modules:
        yield
        return
    sys.stdout.flush()
    sys.stderr.flush()
    goodbye_reader, goodbye_writer = os.pipe()
    lifeline_reader, lifeline_writer = os.pipe()
    if child := os.fork():
        os.close(goodbye_writer)
        _watch(child, rank, goodbye_reader, say)
    os.close(lifeline_writer)
    threading.Thread(target=_end_with_parent, args=(lifeline_reader,), daemon=True).start()
    try:
        yield
    finally:
        os.write(goodbye_writer, b".")


def _end_with_parent(lifeline: int) -> None:
    os.read(lifeline, 1)  # nothing is ever written, so this returns when the parent has gone
    os._exit(_LOST_STATUS)


def _watch(child: int, rank: str, goodbye: int, say: Callable[[str], None]) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # launchers send it to the whole group, so the child has it too
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.set_blocking(goodbye, False)  # a process that the child has started may still hold the other end
    try:
        has_said_goodbye = bool(os.read(goodbye, 1))
    except BlockingIOError:
        has_said_goodbye = False
    if has_said_goodbye:
        os._exit(code if code >= 0 else 128 - code)
    how = f"exited with status {code}" if code >= 0 else f"was ended by signal {-code} ({signal.strsignal(-code)})"
    say(f"error: rank {rank} {how} in the middle of the run [rank-exit]")
    sys.stderr.flush()
    _hang_up()
    os._exit(_LOST_STATUS)


def _hang_up() -> None:
    """Close the line to MPICH's launcher, and wait for it to end the job.

    If it learns of a rank's exit before it sees that line close, it leaves the other ranks waiting for ever.
    """
    if line := os.environ.get("PMI_FD"):
        os.close(int(line))
        time.sleep(_LAUNCHER_SECONDS)
