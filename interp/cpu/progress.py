"""What a compile and whoever waits for it tell each other."""

import threading
import time

from hlotool.ir.errors import LimitError


class Progress:
    """`deadline` is on `time.monotonic`'s clock. Once it has left Python, a compile hardly holds up other threads."""

    def __init__(self, deadline: float | None = None) -> None:
        self.deadline = deadline
        self.has_left_python = threading.Event()

    def call_off(self) -> None:
        self.deadline = time.monotonic()

    def check(self) -> None:
        """The compile calls this between its steps."""
        if self.deadline is not None and time.monotonic() >= self.deadline:
            raise LimitError("the time limit ran out while compiling", rule="timeout")
