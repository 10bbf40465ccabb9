"""Everything that needs a real GPU: the tests, compute-sanitizer's memcheck and racecheck, and the benchmark.

python3 benchmarks/gpu.py [--logs DIR]

It needs neither an installed hlotool nor a network, and ends within 8 minutes. The exit status is 0 if everything
passed and every speed target was met, 1 if not, and 3 if there is no GPU.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))
# Finding the user's own cache takes platformdirs, which a GPU machine may lack.
os.environ.setdefault("HLOTOOL_CACHE_DIR", str(ROOT / "build" / "gpu-cache"))

import gpu_speed  # noqa: E402

from hlotool import HloError  # noqa: E402
from hlotool.interp.cuda.driver import Driver  # noqa: E402

_CHECKS_SECONDS = 200  # for the tests and the sanitizers, which run side by side
_TOTAL_SECONDS = 460
_PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]


class Job:
    """A process, and any that it starts, with its output in a log."""

    def __init__(self, name, command, logs):
        self.name, self.log = name, logs / f"{name.replace(':', '-').replace(' ', '-')}.log"
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        settings = {"HLOTOOL_TEST_GPU": "1", "PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        with self.log.open("w") as log:
            self._process = subprocess.Popen(
                command,
                cwd=ROOT,
                env=os.environ | settings | {"PYTHONPATH": path},
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def problem(self, deadline):
        """Waits, and gives what went wrong, if anything did."""
        try:
            status = self._process.wait(max(deadline - time.monotonic(), 0))
            found = status and f"{self.name} failed with status {status}"
        except subprocess.TimeoutExpired:
            found = f"{self.name} ran out of time"
        finally:
            self.stop()
        if found:
            print(f"--- {found}; the end of {self.log}:", *self.lines()[-15:], sep="\n", flush=True)
        return found

    def stop(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()

    def lines(self):
        return self.log.read_text(errors="replace").splitlines()


def run_checks(logs, deadline):
    kernels, problems = [f"tests/interp/cuda/test_cuda_{name}.py" for name in ("kernels", "fusion")], []
    commands = {
        "tests": [
            *_PYTEST,
            *kernels,
            *(f"tests/interp/cuda/test_cuda_{name}.py" for name in ("engine", "dlpack", "large")),
        ]
    }
    if sanitizer := shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer"):
        # The bindings ask the driver for every entry point that they know, and an older driver's refusals are no fault.
        options = ["--error-exitcode", "1", "--report-api-errors", "no"]
        for tool in ("memcheck", "racecheck"):
            commands[tool] = [sanitizer, "--tool", tool, *options, *_PYTEST, *kernels]
    else:
        problems.append("compute-sanitizer was not found, so memcheck and racecheck did not run")
    jobs = [Job(name, command, logs) for name, command in commands.items()]
    try:
        for job in jobs:
            if problem := job.problem(deadline):
                problems.append(problem)
            else:
                summaries = (line for line in job.lines() if " passed" in line or "SUMMARY" in line)
                print(f"{job.name}: {'; '.join(line.strip('= ') for line in summaries)}", flush=True)
    finally:
        for job in jobs:
            job.stop()
    return problems


def run_benchmark(logs, deadline):
    """One process at a time, so that each has the GPU to itself."""
    times, problems, contenders = {}, [], ("hlotool", *gpu_speed.PEERS)
    for at, contender in enumerate(contenders):
        job = Job(f"speed of {contender}", [sys.executable, gpu_speed.__file__, contender], logs)
        share = (deadline - time.monotonic()) / (len(contenders) - at)
        if problem := job.problem(time.monotonic() + share):
            problems.append(problem)
        else:
            times[contender] = json.loads(next(line for line in job.lines() if line.startswith('{"')))
    if "hlotool" in times:
        lines, misses = gpu_speed.report(times)
        print(*lines, sep="\n")
        (logs / "speed.txt").write_text("\n".join(lines) + "\n")
        problems += misses
    return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--logs", type=Path, default=ROOT / "build" / "gpu-check", help="where the whole output goes")
    logs, start = parser.parse_args().logs, time.monotonic()
    try:
        print(f"GPU: {Driver().name}", flush=True)
    except HloError as error:
        print(error, file=sys.stderr)
        return error.status
    logs.mkdir(parents=True, exist_ok=True)
    problems = run_checks(logs, start + _CHECKS_SECONDS) + run_benchmark(logs, start + _TOTAL_SECONDS)
    for problem in problems:
        print(f"not met: {problem}")
    print(f"{'failed' if problems else 'passed'} in {time.monotonic() - start:.0f} s; the logs are in {logs}")
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
