"""Holding LAPACK's library to one thread while a kernel is inside it."""

from collections.abc import Iterator
from contextlib import contextmanager

from hlotool.interp.codegen import lapack_library
from hlotool.interp.codegen.lapack_library import LOCK, PREFIX, SAVED_THREADS, USERS
from hlotool.interp.codegen.llvm import Function, Unit
from hlotool.interp.cpu.forkjoin import Words


@contextmanager
def without_its_threads(function: Function) -> Iterator[None]:
    """The library's own threads would fight ours for the cores, and their number would show in the results."""
    spelling = lapack_library.spelling()
    has_threads = spelling and spelling.set_threads
    if has_threads:
        function.call(_count_users(function.unit), "void", [function.index(1)])
    yield
    if has_threads:
        function.call(_count_users(function.unit), "void", [function.index(-1)])


def _count_users(unit: Unit) -> str:
    """A function that adds to the number of kernels inside the library. The last to leave gives its threads back."""
    name = "count_lapack_users"
    if name in unit:
        return name
    f = Function(unit, ["i64"])
    unit.declare(PREFIX + lapack_library.THREAD_STATE, "void", [])
    state = Words(f.address_of(PREFIX + lapack_library.THREAD_STATE))
    with f.forever() as locked:
        f.jump_if(state.change(LOCK, "xchg", 1).equals(0), locked)
        f.call("sched_yield", "i32", [])
    with f.when(state[USERS].equals(0)):
        state[SAVED_THREADS] = f.call(PREFIX + lapack_library.GET_THREADS, "i32", []).resize("i64")
    state[USERS] = users = state[USERS] + f.parameters[0]
    f.call(PREFIX + lapack_library.SET_THREADS, "void", [users.equals(0).select(state[SAVED_THREADS], 1).resize("i32")])
    state[LOCK] = 0
    return f.finish(name, "noinline")
