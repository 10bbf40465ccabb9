"""`hlotool.dump`: the real XLA compiles a module for a device that need not be there, and writes its dump.

XLA aborts on some modules, and reads its flags once for a process, so it runs in a child: `hlotool.jax.compiler`.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from hlotool.formats.elided import elided_constants, with_made_up_values
from hlotool.ir.errors import Diagnostic, HloError, InputError, UnsupportedError
from hlotool.ir.graph import Module
from hlotool.passes.dumping.targets import target_config
from hlotool.passes.export import to_mlir_with_notes
from hlotool.passes.placing.placement import device_grid
from hlotool.passes.spmd.grid import Grid
from hlotool.passes.verify import verified_for_passes

Location = str | os.PathLike[str]

# A line of XLA's log starts with its severity and the date, and has the message after the place in XLA's source.
_LOG_LINE = re.compile(r"^(?:([IWEF])\d{4} [^\]\n]*|[\d: .-]+: ([IWEF]) [^\]\n]*)\] (.*)$", re.MULTILINE)
_LONGEST_MESSAGE = 2000
# The compiler is told of the header's propagation flags, and chooses layouts itself.
_HARMLESS_LOSSES = ("carry allow_spmd", "carry layouts")


class Dumped(NamedTuple):
    """What `dump` wrote. `peak_bytes` is XLA's own figure for one device."""

    folder: str
    optimized: str  # the file of the module after optimisation
    devices: int
    peak_bytes: int
    warnings: list[Diagnostic]


def dump(module: Module, folder: Location, *, target: Location = "h100", every_pass: bool = False) -> Dumped:
    """Have XLA compile a module that is not optimised yet, and write its dump into a folder that is new or empty.

    `target` is "cpu", "h100", "a100", or the path of a dump's `gpu_target_config`. Raises UnsupportedError if a
    package is missing, and HloError with XLA's message if XLA cannot compile the module.
    """
    if module.header.is_scheduled:
        raise InputError(f"{module.name} is compiled already; give the module from before optimisation", module.span)
    grid, is_per_device = device_grid(verified_for_passes(module))
    if is_per_device and grid.partitions > 1:
        raise InputError(f"{module.name} is partitioned already; give the module from before optimisation", module.span)
    # The values differ, since XLA would store one repeated number as a scalar.
    filled = with_made_up_values(module, lambda shape: tuple(islice(cycle((1, 0, 0)), shape.size)))
    text, losses = to_mlir_with_notes(filled, "stablehlo")
    if elided_constants(module):
        message = "the constants that the text leaves out get made-up values, so the dump's results mean nothing"
        losses = [*losses, Diagnostic(message, module.span, "not-carried", "warning")]
    header = module.header
    free = header.allow_spmd_sharding_propagation_to_parameters, header.allow_spmd_sharding_propagation_to_output
    done = dump_mlir(text, grid, folder, target, every_pass, free)
    kept = [each for each in losses if not any(what in each.message for what in _HARMLESS_LOSSES)]
    return done._replace(warnings=kept + done.warnings)


def dump_mlir(
    text: str,
    grid: Grid,
    folder: Location,
    target: Location,
    every_pass: bool,
    free: tuple[Sequence[bool], Sequence[bool]] = ((), ()),
) -> Dumped:
    """`free` says which parameters and results XLA may choose shardings for; by default, those that have none."""
    config, folder = target_config(target), os.fspath(folder)
    _prepare(folder)
    request = {
        "target_config": config,
        "replicas": grid.replicas,
        "partitions": grid.partitions,
        "free_parameters": free[0],
        "free_results": free[1],
        "every_pass": every_pass,
    }
    with tempfile.TemporaryDirectory(prefix="hlotool-dump-") as scratch:
        Path(scratch, "module.mlir").write_text(text, errors="surrogateescape")
        Path(scratch, "request.json").write_text(json.dumps(request))
        child = subprocess.run(
            [sys.executable, "-m", "hlotool.jax.compiler", scratch],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        # What XLA wrote before it failed shows how far it came.
        for file in Path(scratch, "dump").glob("*"):
            shutil.move(file, folder)
        answer_file = Path(scratch, "answer.json")
        answer: dict[str, Any] = json.loads(answer_file.read_text()) if answer_file.exists() else {}
    if "missing" in answer:
        raise UnsupportedError(answer["missing"], rule="jax-extra")
    if "bad_target" in answer:
        raise InputError(f"XLA cannot use the target {os.fspath(target)}: {answer['bad_target']}")
    if "peak_bytes" not in answer:
        raise HloError(_failure(answer, child)[:_LONGEST_MESSAGE], rule="xla")
    optimized = max(Path(folder).glob("*after_optimizations.txt"), key=lambda each: each.stat().st_size)
    return Dumped(folder, str(optimized), grid.size, answer["peak_bytes"], warnings_in(child.stderr))


def warnings_in(log: str) -> list[Diagnostic]:
    """What XLA logged about rematerialization: that it gathers an array whole to reshard it, or lacks memory."""
    messages = (found[3] for found in _LOG_LINE.finditer(log) if (found[1] or found[2]) != "I")
    wanted = dict.fromkeys(each for each in messages if "rematerialization" in each.lower())
    return [Diagnostic(f"XLA: {each[:_LONGEST_MESSAGE]}", None, "xla", "warning") for each in wanted]


def _prepare(folder: str) -> None:
    """XLA numbers the modules of each process from 0, so a second dump would be mixed up with the first."""
    try:
        os.makedirs(folder, exist_ok=True)
        if any(name.startswith("module_") for name in os.listdir(folder)):
            raise InputError(f"{folder} holds a dump already; remove that, or choose another folder")
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write into the folder {folder}")


def _failure(answer: dict[str, Any], child: "subprocess.CompletedProcess[str]") -> str:
    if "error" in answer:
        return f"XLA cannot compile the module: {answer['error']}"
    fatal = [found[3] for found in _LOG_LINE.finditer(child.stderr) if (found[1] or found[2]) == "F"]
    last = fatal or child.stderr.strip().splitlines() or ["it said nothing"]
    status = child.returncode
    how = f"was ended by {signal.Signals(-status).name}" if status < 0 else f"stopped with status {status}"
    return f"XLA {how} while it compiled the module: {last[-1]}"
