"""Devices spread over MPI ranks.

All ranks take the same steps. A step is one small all-gather, in which a rank waits for the slowest without using a
core. Arrays move after a step, when all that take part are known to be there, through MPI's collectives on a
communicator for each set of ranks. A failure goes by a communicator of its own, which every wait looks at.

In a large all-reduce each rank folds one slice of the elements. The blocks of a reduce-scatter or an all-to-all, and
the operands of a permute or a send, go only to the ranks that need them.
"""

import math
import os
import pickle
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any, NamedTuple, TypeVar

import numpy as np

from hlotool.interp.base.recycling import Recycler
from hlotool.interp.base.system import usable_cores
from hlotool.interp.base.values import Array
from hlotool.interp.devices.transport import Form, Transport
from hlotool.ir.errors import HloError, LimitError, Note, UnsupportedError
from hlotool.passes.spmd.deadlock import with_notes

T = TypeVar("T")

_LATE_SECONDS = 1.0  # past the deadline, a rank that is still running gets this long to say where it is
_FAREWELL_SECONDS = 2.0  # after a failure, a rank gets this long to answer before all are aborted
_SPIN_SECONDS = 1e-3
_LONGEST_NAP_SECONDS = 2e-3
_BUG_STATUS, _INTERRUPT_STATUS = 70, 130
# MPI before version 4 counts in 32 bits, so buffers are counted in blocks. That also aligns each array.
_BLOCK_BYTES = 256
_LENGTH_BYTES = 8
_STEP_BYTES = 128  # what each rank gives in a step: the length of its news, and the news itself if that fits
# Where launchers say how many tasks they started, the innermost first: mpiexec may run inside a step of Slurm's.
_TASK_COUNTS = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_BYTE = np.dtype(np.uint8)


class Farewell(NamedTuple):
    """A rank's last message, once it knows that the run has failed."""

    error: HloError | None  # its own, if it has one that can be sent
    status: int  # 0 if it only heard of a failure
    states: list[Note]
    steps: int  # how many it has begun
    is_stuck: bool  # it has begun to move arrays, which can never end


class Dismissed(HloError):
    """The run has failed, and another rank says why."""

    def __init__(self, status: int = 0) -> None:
        super().__init__([])
        self.status = status


class MpiTransport(Transport):
    """All use must be inside `together`. `calls` and `bytes_sent` count what this rank has handed to MPI."""

    def __init__(self) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:
            reason = str(error).partition("\n")[0]
            hint = "pip install mpi4py mpich"
            raise UnsupportedError(f"the MPI transport needs mpi4py and an MPI library ({hint}): {reason}") from None
        self.rank, self.size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        self.is_leader = self.rank == 0
        launched = next((os.environ[name] for name in _TASK_COUNTS if name in os.environ), str(self.size))
        if launched != str(self.size):
            seen = "each sees only itself" if self.size == 1 else f"MPI's world has {self.size}"
            raise UnsupportedError(
                f"the launcher started {launched} ranks, but {seen}; "
                f"use the mpiexec of the library that mpi4py loads, {MPI.get_vendor()[0]}"
            )
        neighbours: Any = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
        self.threads = max(min(usable_cores(), (os.cpu_count() or 1) // neighbours.size), 1)
        neighbours.Free()
        self.calls = self.bytes_sent = 0
        self._everyone = tuple(range(self.size))
        self._world: Any = MPI.COMM_WORLD.Dup()
        self._alarms: Any = MPI.COMM_WORLD.Dup()
        self._communicators: dict[tuple[int, ...], Any] = {self._everyone: self._world}
        self._block: Any = MPI.BYTE.Create_contiguous(_BLOCK_BYTES).Commit()
        self._recycler = Recycler()
        self._steps = 0
        self._step: Any = None  # the request of a step that has not ended
        self._move: Any = None  # likewise, of arrays
        self._states: list[Note] = []

    def swap(self, news: bytes, states: Callable[[], list[Note]]) -> list[bytes]:
        try:
            return self._share(news)
        except (Dismissed, LimitError):
            self._states = states()
            raise

    def gather(self, value: T, everywhere: bool = True) -> list[T]:
        """Only the structure of a value is pickled. Its arrays move as buffers."""
        self._recycler.begin_run()
        buffers: list[pickle.PickleBuffer] = []
        structure = pickle.dumps(value, 5, buffer_callback=buffers.append)
        arrays = [np.frombuffer(each, _BYTE) for each in [memoryview(structure), *(buffer.raw() for buffer in buffers)]]
        sizes = self._share(np.array([each.size for each in arrays], np.int64).tobytes())
        forms = [[Form((size,), _BYTE) for size in np.frombuffer(each, np.int64).tolist()] for each in sizes]
        if everywhere:
            received = self.all_gather(self._everyone, arrays, forms)
        else:
            outgoing = [arrays if rank == 0 else [] for rank in self._everyone]
            received = self.all_to_all(self._everyone, outgoing, forms if self.is_leader else [[]] * self.size)
            if not self.is_leader:
                return [value]
        return [
            value if rank == self.rank else pickle.loads(first.data, buffers=[each.data for each in rest])
            for rank, (first, *rest) in enumerate(received)
        ]

    def all_gather(
        self, ranks: tuple[int, ...], arrays: Sequence[Array], incoming: Sequence[Sequence[Form]]
    ) -> list[list[Array]]:
        from mpi4py import MPI

        own = ranks.index(self.rank)
        layout, received = self._buffer(incoming)
        for view, array in zip(received[own], arrays, strict=True):
            view[...] = array
        self._count(layout[1][own] * _BLOCK_BYTES)
        self._finish(self._communicator(ranks).Iallgatherv(MPI.IN_PLACE, layout))
        return received

    def all_to_all(
        self, ranks: tuple[int, ...], outgoing: Sequence[Sequence[Array]], incoming: Sequence[Sequence[Form]]
    ) -> list[list[Array]]:
        own = ranks.index(self.rank)
        leaving = [[] if turn == own else arrays for turn, arrays in enumerate(outgoing)]
        sent_layout, views = self._buffer([[Form(each.shape, each.dtype) for each in arrays] for arrays in leaving])
        for part, arrays in zip(views, leaving, strict=True):
            for view, array in zip(part, arrays, strict=True):
                view[...] = array
        layout, received = self._buffer([[] if turn == own else forms for turn, forms in enumerate(incoming)])
        self._count(sent_layout[0].size)
        self._finish(self._communicator(ranks).Ialltoallv(sent_layout, layout))
        received[own] = list(outgoing[own])
        return received

    @contextmanager
    def together(self) -> Iterator[None]:
        """Whatever one rank raises ends all. One of them raises the error, and the others raise Dismissed."""
        try:
            yield
            self.deadline = None
            self._share(b"", is_last=True)
        except BaseException as error:
            self._wind_up(error)
            raise
        for communicator in (*self._communicators.values(), self._alarms):
            communicator.Free()
        self._block.Free()

    def _buffer(self, parts: Sequence[Sequence[Form]]) -> tuple[list[Any], list[list[Array]]]:
        """Memory for the arrays of each rank: as MPI is told of it, and as those arrays."""
        blocks = [[-(-math.prod(dims) * dtype.itemsize // _BLOCK_BYTES) for dims, dtype in forms] for forms in parts]
        counts = list(map(sum, blocks))
        *starts, total = accumulate(counts, initial=0)
        memory = self._recycler.empty((total * _BLOCK_BYTES,), _BYTE)
        views = [
            [
                np.ndarray(dims, dtype, memory, block * _BLOCK_BYTES)
                for (dims, dtype), block in zip(forms, accumulate(sizes, initial=start), strict=False)
            ]
            for forms, sizes, start in zip(parts, blocks, starts, strict=True)
        ]
        return [memory, counts, starts, self._block], views

    def _communicator(self, ranks: tuple[int, ...]) -> Any:
        if ranks not in self._communicators:
            everyone = self._world.Get_group()
            group = everyone.Incl(ranks)
            self._communicators[ranks] = self._world.Create_group(group)
            group.Free()
            everyone.Free()
        return self._communicators[ranks]

    def _count(self, size: int) -> None:
        self.calls += 1
        self.bytes_sent += size

    def _begin_step(self, news: bytes, length: int) -> bytearray:
        own = (length.to_bytes(_LENGTH_BYTES, "little", signed=True) + news)[:_STEP_BYTES].ljust(_STEP_BYTES)
        received = bytearray(_STEP_BYTES * self.size)
        self._steps += 1
        self._count(_STEP_BYTES)
        self._step = self._world.Iallgather(own, received)
        return received

    def _share(self, news: bytes, is_last: bool = False) -> list[bytes]:
        """Take a step, and return the news of each rank."""
        received = self._begin_step(news, -1 if is_last else len(news))
        self._wait(self._step, may_nap=True)
        self._step = None
        records = [bytes(received[at : at + _STEP_BYTES]) for at in range(0, len(received), _STEP_BYTES)]
        lengths = [int.from_bytes(record[:_LENGTH_BYTES], "little", signed=True) for record in records]
        if (left := [rank for rank, length in enumerate(lengths) if length < 0]) and len(left) < self.size:
            raise UnsupportedError(f"{_ranks(left)} left the run while the others went on", rule="rank-exit")
        if max(lengths) <= _STEP_BYTES - _LENGTH_BYTES:
            return [record[_LENGTH_BYTES:][:length] for record, length in zip(records, lengths, strict=True)]
        forms = [[Form((length,), _BYTE)] for length in lengths]
        return [each.tobytes() for (each,) in self.all_gather(self._everyone, [np.frombuffer(news, _BYTE)], forms)]

    def _finish(self, request: Any) -> None:
        self._move = request
        self._wait(request, may_nap=False)  # without shared pages, each test moves only one piece of a message
        self._move = None

    def _wait(self, request: Any, may_nap: bool) -> None:
        until = None if self.deadline is None else self.deadline + _LATE_SECONDS
        for _ in _polls(until, may_nap):
            if request.Test():
                return
            # Arrays that are under way get time to arrive: the rank that failed may have no part in them.
            if self._alarms.Iprobe():
                if may_nap or not any(request.Test() for _ in _polls(time.monotonic() + _FAREWELL_SECONDS / 2, False)):
                    raise Dismissed
                return
        raise LimitError("the time limit ran out while waiting for other ranks", rule="timeout")

    def _wind_up(self, error: BaseException) -> None:
        """Agree on one error. Returns if this rank is to raise its own, as it is."""
        from mpi4py.run import set_abort_status

        if isinstance(error, SystemExit):
            how = f"with status {error.code or 0}" if isinstance(error.code, int | None) else f"saying {error.code!r}"
            error = UnsupportedError(f"rank {self.rank} exited {how} in the middle of the run", rule="rank-exit")
        status = _INTERRUPT_STATUS if isinstance(error, KeyboardInterrupt) else getattr(error, "status", _BUG_STATUS)
        sendable = error if isinstance(error, HloError) and error.diagnostics else None
        farewells = self._swap_farewells(Farewell(sendable, status, self._states, self._steps, bool(self._move)))
        culprit = min((rank for rank, farewell in farewells.items() if farewell.status), default=self.rank)
        cause, status = farewells[culprit].error, farewells[culprit].status or _BUG_STATUS
        speaker = min(farewells) if cause else culprit
        silent = [rank for rank in self._everyone if rank not in farewells]
        if silent or not self._end_steps(list(farewells.values())):
            set_abort_status(status)
            if self.rank != speaker:
                time.sleep(_FAREWELL_SECONDS)  # an abort would cut the speaker off
        if self.rank != speaker:
            raise Dismissed(status) from None
        if cause:
            notes, rule = [], cause.diagnostics[0].rule
            if rule == "timeout":
                notes += [note for rank in sorted(farewells) for note in farewells[rank].states]
            elif rule != "rank-exit" and (silent or not all(farewell.status for farewell in farewells.values())):
                notes += [Note(f"this was on rank {culprit}")] if culprit else []
            notes += [Note(f"no answer came from {_ranks(silent)}")] if silent else []
            raise with_notes(cause, notes) from None

    def _swap_farewells(self, own: Farewell) -> dict[int, Farewell]:
        from mpi4py import MPI

        sending = [self._alarms.isend(own, rank) for rank in self._everyone if rank != self.rank]
        farewells, origin = {self.rank: own}, MPI.Status()
        for _ in _polls(time.monotonic() + _FAREWELL_SECONDS, may_nap=False):
            if found := self._alarms.improbe(status=origin):
                farewells[origin.source] = found.recv()
            if MPI.Request.Testall(sending) and len(farewells) == self.size:
                break
        return farewells

    def _end_steps(self, farewells: list[Farewell]) -> bool:
        """Complete the steps that other ranks have begun, so that MPI can be finalised. Returns whether that worked."""
        if any(each.is_stuck for each in farewells):
            return False
        for _ in _polls(time.monotonic() + _FAREWELL_SECONDS, may_nap=False):
            if self._step is None or self._step.Test():
                if self._steps == max(each.steps for each in farewells):
                    return True
                self._begin_step(b"", 0)
        return False


@contextmanager
def over_mpi() -> Iterator[Transport]:
    """The ranks of `mpiexec`, as a transport for `compile`. Every rank must make the same calls inside the block.

    An error on any rank ends the block on all. One raises it, and the others raise an HloError without diagnostics.
    """
    transport = MpiTransport()
    with transport.together():
        yield transport


def _polls(until: float | None, may_nap: bool) -> Iterator[None]:
    """Yields often at first and then, if it may, less: MPI's own waiting would spin and could not be timed."""
    start = time.monotonic()
    yield
    while (now := time.monotonic()) < (until or math.inf):
        if may_nap and now - start > _SPIN_SECONDS:
            time.sleep(min((now - start) / 20, _LONGEST_NAP_SECONDS))
        elif hasattr(os, "sched_yield"):
            os.sched_yield()  # there may be more ranks than cores
        yield


def _ranks(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
