"""The process in which XLA runs: starting it, asking it, and saying why it died."""

import os
import re
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from importlib.util import find_spec
from multiprocessing.connection import Pipe
from typing import Any

from hlotool.ir.errors import Diagnostic, HloError, LimitError, Note, UnsupportedError

ABORT = "xla-abort"
_LAST_WORDS = 3  # lines
_LEAST_DEVICES = 8  # so that modules for a few devices share one process
_LOG_PREFIX = re.compile(r"^[IWEF]\d{4} [\d:. ]+|^\d{4}-[\d-]+ [\d:.]+: [IWEF] ")


class Child:
    """Serves one request at a time. After an abort it is dead, and `child_for` starts another."""

    def __init__(self, devices: int) -> None:
        if not (find_spec("jax") and find_spec("jaxlib")):
            raise UnsupportedError("the xla backend needs the extra `jax` (pip install jax)", rule="jax-extra")
        self.devices, self._lock, self._owner = devices, threading.Lock(), os.getpid()
        self._connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # It lives as long as the process.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "hlotool.jax.runner", str(theirs.fileno()), str(devices)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the parent, which then ends it
            )
        weakref.finalize(self, _end, self._process, self._log, self._owner)

    @property
    def is_usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def ask(self, *request: Any, deadline: float | None = None) -> Any:
        """Raises HloError if XLA aborts or fails a check of its own, and UnsupportedError if it refuses."""
        with self._lock:
            start = self._log.seek(0, os.SEEK_END)
            try:
                self._connection.send(request)
                if not self._connection.poll(None if deadline is None else max(deadline - time.monotonic(), 0)):
                    raise LimitError("the time limit ran out in XLA", rule="timeout")
                succeeded, answer = self._connection.recv()
            except (EOFError, ConnectionError):
                raise self._abort(start) from None
            except BaseException:  # its answer would be taken for that of the next request
                self._process.kill()
                self._process.wait()
                raise
        if succeeded:
            return answer
        reason = answer.strip().partition("\n")[0]
        if "RET_CHECK" in reason:
            raise HloError(f"XLA fails a check of its own: {reason}", rule=ABORT)
        raise UnsupportedError(f"XLA refuses the module: {reason}")

    def _abort(self, start: int) -> HloError:
        status = self._process.wait()
        self._log.seek(start)
        lines = [_LOG_PREFIX.sub("", line).strip() for line in self._log.read().decode(errors="replace").splitlines()]
        said = [line for line in lines if "heck fail" in line or "LLVM ERROR" in line][:1] or lines[-_LAST_WORDS:]
        how = f"with signal {-status}" if status < 0 else f"with status {status}"
        return HloError([Diagnostic(f"XLA aborts, {how}", None, ABORT, notes=tuple(map(Note, filter(None, said))))])


def _end(process: "subprocess.Popen[bytes]", log: Any, owner: int) -> None:
    if owner == os.getpid():
        process.kill()
        process.wait()
    log.close()


_CHILDREN: list[Child] = []


def child_for(devices: int) -> Child:
    """Importing JAX takes a second, so a process is kept for as long as it lives and has enough devices."""
    if not (_CHILDREN and _CHILDREN[0].is_usable and _CHILDREN[0].devices >= devices):
        _CHILDREN[:] = [Child(max(devices, _LEAST_DEVICES))]
    return _CHILDREN[0]
