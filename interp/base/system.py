"""The memory and the cores that this process may use. A run that cannot fit is refused before it allocates."""

import os
import sys
from contextlib import suppress

from hlotool.interp.base.values import check_extents
from hlotool.ir.errors import Diagnostic, LimitError, Note
from hlotool.ir.graph import Module
from hlotool.ir.wording import in_units

_SURELY_FITS = 512 << 20  # of all values together, which are never held at once; asking would slow a small run down
# psutil does not read control groups. These are their files, in versions 2 and 1.
_MEMORY_GROUPS = (
    ("/sys/fs/cgroup", "memory.max", "anon"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)
_QUOTA_FILES = (("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"))


def check_memory(module: Module, devices: int, backend: str, arguments: bool = False) -> None:
    """Raise LimitError if the devices cannot fit. `arguments` says that those are still to be allocated."""
    check_extents(module)
    is_on_gpu = backend == "cuda"  # where an allocation that fails is reported; only the arguments are made here
    if is_on_gpu and not arguments:
        return
    held = module.entry.parameters if is_on_gpu else module.instructions()
    everything = devices * sum(inst.shape.byte_size for inst in held)
    if everything < _SURELY_FITS or (free := free_memory()) > everything:
        return
    from hlotool.passes.analysis.memory import Need, estimate

    if is_on_gpu:
        need = Need(everything, max(module.entry.parameters, key=lambda inst: inst.shape.byte_size))
    else:
        need = estimate(module, devices, backend != "numpy", arguments)
    if need.size > free:
        where = f" on {devices:,} devices" if devices > 1 else ""
        message = f"the run needs about {in_units(need.size)} of memory{where}, but {in_units(free)} is free"
        largest = need.largest
        note = Note(f"the largest value is %{largest.name}, of {in_units(largest.shape.byte_size)}", largest.span)
        raise LimitError([Diagnostic(message, largest.span, "memory", notes=(note,))])


def free_memory() -> int:
    """What this process may still take: the least that the system, its control group and its own limit allow."""
    import psutil

    limits = [int(psutil.virtual_memory().available)]
    for folder, limit, used in _MEMORY_GROUPS:
        with suppress(OSError, ValueError):
            (allowed,), figures = _words(f"{folder}/{limit}"), _words(f"{folder}/memory.stat")
            limits.append(int(allowed) - int(figures[figures.index(used) + 1]))
    if sys.platform == "linux":
        import resource

        address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
        limits += [address_space] if address_space != resource.RLIM_INFINITY else []
    return min(limits)


def usable_cores(control_groups: str = "/sys/fs/cgroup") -> int:
    """A container may see all the cores of its machine, and yet be allowed the time of only a few."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for names in _QUOTA_FILES:
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in names for word in _words(os.path.join(control_groups, name)))
            cores = min(cores, -(-quota // period)) if quota > 0 else cores
    return cores


def _words(path: str) -> list[str]:
    with open(path) as file:
        return file.read().split()
