"""Times hlotool beside XLA:CPU on the programs of `workloads.py`, checks the results, and prints a Markdown table.

python benchmarks/speed.py [NAME...]

Every figure comes from a process of its own. README.md explains the columns.
"""

import argparse
import os
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes  # noqa: F401 (it teaches NumPy the name bfloat16)
import numpy as np

# With these, the C library keeps freed memory, so that XLA's results do not land on fresh pages.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 34), "MALLOC_TOP_PAD_": str(1 << 28)}
TOLERANCES = {"float64": 1e-9, "float32": 2e-4, "float16": 1e-2, "bfloat16": 4e-2}
COLUMNS = ["Workload", "XLA, ms", "Cold", "Compiled", "Warm", "Steady", "Steady, no page faults", "Memory", "Bandwidth"]


def import_jax():
    os.environ["JAX_PLATFORMS"] = "cpu"
    import jax

    jax.config.update("jax_enable_x64", True)
    return jax


def on_xla(job, arguments):
    from jaxlib import lapack, xla_client

    jax = import_jax()
    if "@lapack_" in job["mlir"]:
        # JAX loads LAPACK when it lowers a call of it, which another process did. Without it, XLA crashes.
        lapack.prepare_lapack_call("getrf_ffi", np.float32)
    (device,) = jax.devices()
    executable = device.client.compile_and_load(job["mlir"], [device], xla_client.CompileOptions())
    placed = [jax.device_put(each) for each in arguments]
    return lambda: [each.block_until_ready() for each in executable.execute(placed)]


def on_hlotool(job, arguments, backend):
    import hlotool

    executable = hlotool.compile(hlotool.parse(job["hlo"]), backend=backend)
    return lambda: executable(*arguments)


def random_array(shape, dtype, generator):
    if dtype.startswith("int"):
        return generator.integers(0, min(10_000, np.iinfo(dtype).max), shape, dtype)
    return (generator.random(shape, np.float32) * 2 - 1).astype(dtype, copy=False)


def measure(tool, job, seconds):
    generator = np.random.default_rng(0)
    arguments = [random_array(shape, dtype, generator) for shape, dtype in job["parameters"]]
    start = time.perf_counter()
    call = on_xla(job, arguments) if tool == "xla" else on_hlotool(job, arguments, backend=tool)
    result = call()
    first, times = time.perf_counter() - start, []
    while seconds and (len(times) < 9 or sum(times[2:]) < seconds):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    outputs = [np.asarray(each) for each in (result if isinstance(result, list | tuple) else [result])]
    return {
        "first": first,
        "steady": statistics.median(times[2:]) if times else None,
        "memory": peak_memory(),
        "bytes": sum(each.nbytes for each in (*arguments, *outputs)),
        "samples": [each.reshape(-1)[:: each.size // 5000 + 1].copy() for each in outputs],
    }


def peak_memory():
    """On Linux, getrusage would count the parent's memory at the fork."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def in_new_process(tool, job, seconds, **environment):
    command = [sys.executable, __file__, "--measure"]
    given = pickle.dumps((tool, job, seconds))
    done = subprocess.run(command, input=given, stdout=subprocess.PIPE, env=os.environ | environment, check=True)
    return pickle.loads(done.stdout)


def check(name, ours, theirs):
    for got, wanted in zip(ours["samples"], theirs["samples"], strict=True):
        # A complex result has the tolerance of its parts.
        tolerance = TOLERANCES.get(wanted.real.dtype.name, 0) * np.abs(wanted.astype(complex)).max()
        if got.dtype != wanted.dtype or not np.abs(got.astype(complex) - wanted.astype(complex)).max() <= tolerance:
            sys.exit(f"{name}: hlotool and XLA disagree")


def memory_bandwidth():
    """Bytes a second: the better of reading and of copying 512 MB with NumPy, on all cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    sources, targets = (np.array_split(np.ones(1 << 27, np.int32), cores) for _ in range(2))
    rates = []
    with ThreadPoolExecutor(cores) as pool:
        for _ in range(10):
            for moved, operation, arrays in ((1 << 29, np.max, [sources]), (2 << 29, np.copyto, [targets, sources])):
                start = time.perf_counter()
                list(pool.map(operation, *arrays))
                rates.append(moved / (time.perf_counter() - start))
    return max(rates)


def as_job(workload):
    lowered = import_jax().jit(workload.function).lower(*workload.parameters)
    parameters = [(each.shape, each.dtype.name) for each in workload.parameters]
    return {"hlo": lowered.compiler_ir("hlo").as_hlo_text(True), "mlir": lowered.as_text(), "parameters": parameters}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the workloads whose names hold one of these")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to repeat each call")
    parser.add_argument("--measure", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        sys.stdout.buffer.write(pickle.dumps(measure(*pickle.load(sys.stdin.buffer))))
        return
    import_jax()
    from workloads import WORKLOADS

    bandwidth, rows = memory_bandwidth(), []
    print(
        f"Memory bandwidth: {bandwidth / 1e9:.1f} GB/s\n\n| {' | '.join(COLUMNS)} |\n|---{'|--:' * (len(COLUMNS) - 1)}|"
    )
    for name, workload in WORKLOADS.items():
        if options.names and not any(part in name for part in options.names):
            continue
        job = as_job(workload)
        xla, unfaulted = (in_new_process("xla", job, options.seconds, **each) for each in ({}, KEEP_MEMORY))
        with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryDirectory() as cache:
            cold = in_new_process("auto", job, 0, HLOTOOL_CACHE_DIR=empty)
            compiled = in_new_process("numba", job, 0, HLOTOOL_CACHE_DIR=cache)
            warm = in_new_process("auto", job, options.seconds, HLOTOOL_CACHE_DIR=cache)
        for run in (cold, compiled, warm):
            check(name, run, xla)
        ratios = [*(run["first"] / xla["first"] for run in (cold, compiled, warm)), warm["steady"] / xla["steady"]]
        rows.append([*ratios, warm["steady"] / unfaulted["steady"], warm["memory"] / xla["memory"]])
        share = f"{warm['bytes'] / warm['steady'] / bandwidth:.0%}" if workload.is_memory_bound else ""
        cells = [name, f"{xla['steady'] * 1e3:.3g}", *(f"{ratio:.2f}" for ratio in rows[-1]), share]
        print(f"| {' | '.join(cells)} |", flush=True)
    means = (f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*rows, strict=True))
    print(f"| **Geometric mean** | | {' | '.join(means)} | |")


if __name__ == "__main__":
    main()
