"""A compiled module: its object code, and all that is needed to call it.

The code takes one Python list of NumPy arrays, the slots, and finds their data by itself. It leaves a status: 0 when it
is done, n to hand over the nth instruction that Python runs, or -n when told to stop at the nth poll.
"""

import itertools
import json
from typing import Any, NamedTuple

ENTRY = "run_module"
CONTROL, POOL, ARENA, CONSTANTS, FIRST_ARGUMENT = range(5)  # slots
# The 64-bit words of the control slot. With profiling, nanoseconds and calls for each kernel follow.
STATUS, THREADS, POLL, REPLICA, PARTITION, LAP, LAP_ENTRIES, FIRST_TIMER = range(8)


class Place(NamedTuple):
    slot: int
    offset: int
    type: str
    dims: list[int]


class Handover(NamedTuple):
    instruction: int  # counted through the module
    operands: list[Place]
    results: list[int] | None  # slots. None if a compiled call of it has failed, and Python is to find out why


class KernelInfo(NamedTuple):
    kinds: str
    instruction: int
    shape: str
    bytes: int
    flops: int


class Artifact(NamedTuple):
    name: str
    slot_count: int
    arena_bytes: int
    allocated: list[Place]
    outputs: list[int]
    handovers: list[Handover]
    polls: list[int]  # the instruction of each
    kernels: list[KernelInfo]  # only with profiling
    imports: list[str]  # the names of LAPACK and of users' functions, which each process has at other addresses
    objects: list[bytes]
    constants: bytes

    def to_bytes(self) -> bytes:
        header = json.dumps([*self[:-2], list(map(len, self.objects))]).encode()
        return b"".join([header, b"\n", *self.objects, self.constants])

    @staticmethod
    def from_bytes(data: bytes) -> "Artifact":
        header, _, rest = data.partition(b"\n")
        fields: list[Any] = json.loads(header)
        name, slot_count, arena_bytes, allocated, outputs, handovers, polls, kernels, imports, object_sizes = fields
        ends = list(itertools.accumulate(object_sizes, initial=0))
        return Artifact(
            name,
            slot_count,
            arena_bytes,
            [Place(*each) for each in allocated],
            outputs,
            [Handover(inst, [Place(*each) for each in operands], results) for inst, operands, results in handovers],
            polls,
            [KernelInfo(*each) for each in kernels],
            imports,
            [rest[start:stop] for start, stop in itertools.pairwise(ends)],
            rest[ends[-1] :],
        )
