"""Holds a backend against the reference engine on seeded random modules, and shrinks each one that they differ on.

python tests/support/random_modules.py --minutes 20 [--seed S]
"""

import argparse
import faulthandler
import random
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from agreement import agreeing_elements
from random_ops import Writer
from random_patterns import PATTERNS
from random_scope import LARGE_ELEMENTS, USUAL_ELEMENTS, Line, Node, needed_lines, tuple_of

import hlotool
from hlotool.interp.base import array_files
from hlotool.interp.base.values import dtype_of, flatten
from hlotool.interp.reference.numbers import convert

HUNG_SECONDS = 120


class Case(NamedTuple):
    computations: list[str]
    lines: list[Line]
    inputs: dict  # the array for each parameter's name
    outputs: dict[Node, int]  # with the error allowed, in units in the last place
    exact: list[Node]

    def needed(self):
        return needed_lines(self.lines, self.outputs, self.inputs)

    def arguments(self):
        return [self.inputs[line.name] for line in self.needed() if line.name in self.inputs]

    def text(self):
        lines, numbers = self.needed(), map(str, range(len(self.inputs)))
        lines = [Line(x.name, x.shape, "parameter", (), next(numbers)) if x.name in self.inputs else x for x in lines]
        root = Line("ROOT result", tuple_of(self.outputs), "tuple", tuple(node.name for node in self.outputs))
        text = "ENTRY main {\n" + "".join(f"  {line}\n" for line in [*lines, root]) + "}\n"
        for computation in reversed(self.computations):
            name = computation.split()[0]
            if any(f"{before}{name}{after}" in text for before in "={," for after in ",}\n"):
                text = f"{computation}\n{text}"
        return f"HloModule random\n\n{text}"

    def run(self, backend):
        return run_text(self.text(), self.arguments(), backend)


class Shrunk(NamedTuple):
    text: str
    arguments: list


def run_text(text, arguments, backend):
    """`backend` is a name, or a function of the text and the arguments."""
    if callable(backend):
        return backend(text, arguments)
    return hlotool.compile(hlotool.parse(text), backend=backend)(*arguments)


def random_array(rng, node):
    """Mostly modest numbers, with the edges of the type among them."""
    type, dims = node.type, node.dims
    rare = rng.random(dims) < rng.choice([0, 0.02, 0.3])
    if type.is_pred:
        return np.asarray(rng.random(dims) < rng.choice([0.02, 0.5, 0.98]))
    if type.is_integer:
        least, greatest = type.limits
        wide = np.dtype(np.int64 if type.is_signed else np.uint64)
        edges = np.array([least, greatest, 0, 1, max(least, -1), min(type.bits, greatest)], wide)
        bound = int(rng.choice([4, 40, 1 << 62]))
        usual = rng.integers(max(least, -bound), min(greatest, bound), dims, wide, endpoint=True)
        return convert(np.where(rare, rng.choice(edges, dims), usual), type)
    largest, tiny = type.format.largest, 2.0 ** (1 - type.format.bias - type.format.mantissa_bits)
    edges = [0, -0.0, np.inf, -np.inf, np.nan, largest, -largest, tiny, 0.5, -2.5, 1, -1, 2.0**31, -(2.0**63), 1e-20]
    values = np.where(rare, rng.choice(edges, dims), rng.normal(0, rng.choice([1, 5, 300]), dims))
    with np.errstate(all="ignore"):
        return convert(values + 1j * rng.normal(0, 5, dims) if type.is_complex else values, type)


def random_case(seed, pattern=None):
    """With one of `PATTERNS`, the module starts with that."""
    rng = random.Random(seed)
    writer = Writer(rng, [], LARGE_ELEMENTS if rng.random() < 0.2 else USUAL_ELEMENTS)
    writer.pool = [writer.parameter(writer.any_type(), writer.any_dims()) for _ in range(rng.randint(1, 2))]
    if pattern:
        writer.add(pattern)
    writer.grow(rng.choice([0, 2] if pattern else [2, 5, 10, 20]))
    outputs = dict(writer.inexact_tail() for _ in range(rng.choice([0, 1, 1, 2])))
    used = {name for line in writer.lines for name in line.operands}
    outputs |= {node: 0 for node in writer.pool if node.name not in used or rng.random() < 0.1}
    numbers = np.random.default_rng(seed)
    inputs = {node.name: random_array(numbers, node) for node in writer.parameters}
    return Case(writer.computations, writer.lines, inputs, outputs or {writer.pool[-1]: 0}, writer.pool)


def difference(node, got, wanted, ulps):
    if (got.dtype, got.shape) != (dtype_of(node.type), node.dims):
        return f"%{node.name} is {got.dtype}{list(got.shape)}, not {node.shape}"
    good = agreeing_elements(got, wanted, ulps)
    if good.all():
        return None
    at = tuple(map(int, np.argwhere(~good)[0]))
    return f"%{node.name} differs in {(~good).sum()} of {good.size} elements: {got[at]} at {list(at)}, not {wanted[at]}"


def failure(case, backend):
    """How the backend differs from the reference, or None."""
    wanted = case.run("numpy")
    try:
        got = case.run(backend)
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    found = map(difference, case.outputs, got, wanted, case.outputs.values())
    return next(filter(None, found), None)


def shrunk(case, backend):
    """The smallest module found on which the backend still differs, with its arguments."""
    allowed, best = {node.name: ulps for node, ulps in case.outputs.items()}, []

    def still_differs(module, arguments):
        root = module.entry.root
        names = [each.name for each in (root.operands if root.opcode == "tuple" else [root])]
        wanted = flatten(hlotool.compile(module, backend="numpy")(*arguments[0]))
        try:
            got = flatten(run_text(module.to_text(), arguments[0], backend))
        except Exception:
            return True
        ulps = max(allowed.get(name, 0 if name in exact else max(allowed.values())) for name in names)
        return not all(
            x.shape == y.shape and agreeing_elements(x, y, ulps).all() for x, y in zip(got, wanted, strict=True)
        )

    def keep(module, arguments):
        best[:] = module.to_text(), arguments[0]

    exact = {node.name for node in case.exact}
    hlotool.shrink(hlotool.parse(case.text()), still_differs, case.arguments(), on_smaller=keep)
    return Shrunk(*best)


def save(text, arguments, stem: Path):
    """Write the module and its inputs, as `hlotool run STEM.hlo --input STEM.npz` takes them."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    stem.with_suffix(".hlo").write_text(text)
    array_files.write(str(stem.with_suffix(".npz")), {f"arr_{at}": x for at, x in enumerate(arguments)})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--minutes", type=float, default=1, help="how long to run; 0 runs one module")
    parser.add_argument("--seed", type=int, default=0, help="the first module's seed; each next module adds one")
    parser.add_argument("--backend", default="numba")
    parser.add_argument("--save", type=Path, default=Path("build/random-failures"), help="where failures go")
    parser.add_argument("--max-failures", type=int, default=10)
    options = parser.parse_args()
    faulthandler.enable()
    options.save.mkdir(parents=True, exist_ok=True)
    end, seed, failures = time.monotonic() + 60 * options.minutes, options.seed, 0
    while failures < options.max_failures and (seed == options.seed or time.monotonic() < end):
        # A crash or a hang ends this process, so the module is saved first.
        case = random_case(seed, random.Random(seed).choice(PATTERNS) if seed % 4 == 0 else None)
        save(case.text(), case.arguments(), options.save / "running")
        (options.save / "running.seed").write_text(f"{seed}\n")
        faulthandler.dump_traceback_later(HUNG_SECONDS, exit=True)
        found = failure(case, options.backend)
        faulthandler.cancel_dump_traceback_later()
        if found:
            save(*shrunk(case, options.backend), options.save / f"seed-{seed}")
            print(f"{options.save}/seed-{seed}.hlo: {failure(case, options.backend)}", flush=True)
            failures += 1
        seed += 1
    for leftover in options.save.glob("running.*"):
        leftover.unlink()
    print(f"{seed - options.seed} modules from seed {options.seed}, {failures} failed")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
