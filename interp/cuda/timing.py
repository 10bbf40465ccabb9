"""The rows of a profile, gathered from all threads."""

import threading
from collections.abc import Hashable, Iterable

from hlotool.interp.base.profile import ProfileRow
from hlotool.ir.types import ElementType


def shapes_text(arrays: Iterable[tuple[ElementType, tuple[int, ...]]]) -> str:
    return ", ".join(f"{type}[{','.join(map(str, dims))}]" for type, dims in arrays)


class Timings:
    def __init__(self) -> None:
        self.rows: dict[Hashable, ProfileRow] = {}
        # Held around timed work on the GPU too, so that another device's work never falls between two events.
        self.lock = threading.RLock()

    def add(self, key: Hashable, row: ProfileRow) -> None:
        with self.lock:
            if old := self.rows.get(key):
                row = row._replace(calls=old.calls + row.calls, seconds=old.seconds + row.seconds)
            self.rows[key] = row
