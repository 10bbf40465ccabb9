"""On a terminal, how much of a large profile is read."""

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from hlotool.formats.profile import PROGRESS

_QUIET_SECONDS = 0.5


class _Line:
    def __init__(self) -> None:
        self._start, self._shown = time.monotonic(), ""

    def draw(self, share: float) -> None:
        line = f"reading the profile ... {share:.0%}" if share < 1 else ""
        if line != self._shown and time.monotonic() - self._start >= _QUIET_SECONDS:
            print(f"{line:{len(self._shown)}}\r", end="", file=sys.stderr, flush=True)
            self._shown = line


@contextmanager
def profile_progress() -> Iterator[None]:
    """Nothing is left behind."""
    line = _Line()
    token = PROGRESS.set(line.draw if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" else None)
    try:
        yield
    finally:
        PROGRESS.reset(token)
        line.draw(1.0)
