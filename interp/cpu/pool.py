"""The state of the worker threads, which all compiled modules in a process share. `forkjoin` has their code."""

import ctypes
import os

import numpy as np

from hlotool.interp.base.values import Array

MOST_THREADS = 256
_LINE = 16  # words; those that different threads write lie this far apart

# Set once, here: Python's portable threads and locks, none of which needs the interpreter's lock.
START_THREAD, NEW_LOCK, ACQUIRE, RELEASE = range(4)
RUNNING = _LINE  # modules that are running now
OWNED, STARTED, GENERATION = range(_LINE + 1, _LINE + 4)
# The job. `OPEN` is its generation for as long as workers may enter, and `INSIDE` counts those that have.
OPEN, FUNCTION, ARGUMENTS, UNITS, CHUNK, TEAM = range(2 * _LINE, 2 * _LINE + 6)
INSIDE = 3 * _LINE
# Then a record for each thread, the caller's first.
FIRST_THREAD, THREAD_WORDS = 4 * _LINE, _LINE
NEXT, STOP, ASLEEP, LOCK, NUMBER = range(5)


def _new_state() -> Array:
    state = np.zeros(FIRST_THREAD + MOST_THREADS * THREAD_WORDS, np.int64)
    for word, name in enumerate(("start_new_thread", "allocate_lock", "acquire_lock", "release_lock")):
        state[word] = ctypes.cast(getattr(ctypes.pythonapi, f"PyThread_{name}"), ctypes.c_void_p).value or 0
    # Workers outlive the interpreter's shutdown, so this must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(state))
    return state


STATE = _new_state()
# A child has none of its parent's threads, and starts its own when it needs them.
os.register_at_fork(after_in_child=lambda: STATE[RUNNING:].fill(0))
