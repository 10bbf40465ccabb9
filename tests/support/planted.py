"""Plants a fault, a NaN or a misplaced tile in seeded random programs, and checks the debugger's verdict.

python tests/support/planted.py --minutes 15 [--seed S]

The programs are small models: products, softmaxes behind masks, loops and narrow types. The truth is known without the
debugger: what was planted where, and, from a plain run, whether it shows in a result.
"""

import argparse
import random
import re
import sys
import time

import numpy as np

import hlotool
from hlotool.interp.base.values import flatten

SIDE = 8
SWAPS = {"add": "subtract", "subtract": "add", "multiply": "add", "tanh": "cosine", "sine": "tanh"}
PLANTABLE = re.compile(rf"^  (v\d+) = (\w+\[{SIDE},{SIDE}\]) ({'|'.join(SWAPS)})\((.*)\)$")
REDUCERS = "".join(
    f"{op}_{type} {{ a = {type}[] parameter(0)  b = {type}[] parameter(1)  ROOT c = {type}[] {op}(a, b) }}\n"
    for op in ("add", "maximum")
    for type in ("f32", "bf16", "f16", "f64")
)


class Model:
    """Writes a program on square matrices, whose values stay near 1."""

    def __init__(self, seed, types=("f32", "f32", "bf16", "f16", "f64")):
        self.rng, self.count, self.computations = random.Random(seed), 0, []
        self.type = self.rng.choice(types)
        self.shape = f"{self.type}[{SIDE},{SIDE}]"
        self.lines = [f"  p{at} = {self.shape} parameter({at})" for at in range(2)]
        values = self.grow(["p0", "p1"], self.rng.randint(4, 14), depth=0)
        results = [self.rng.choice([self.masked, self.transposed, str])(each) for each in values[-2:]]
        root = f"  ROOT results = ({self.shape}, {self.shape}) tuple({', '.join(results)})"
        self.text = f"HloModule model\n{REDUCERS}{''.join(self.computations)}ENTRY main {{\n{self.body(root)}}}\n"
        numbers = np.random.default_rng(seed)
        dtype = hlotool.make_arguments(hlotool.parse(self.text))[0].dtype
        self.arguments = [numbers.standard_normal((SIDE, SIDE)).astype(dtype) for _ in range(2)]

    def body(self, root):
        return "\n".join([*self.lines, root]) + "\n"

    def add(self, rest, shape=None):
        self.count += 1
        self.lines.append(f"  v{self.count} = {shape or self.shape} {rest}")
        return f"v{self.count}"

    def filled(self, number):
        return self.add(f"broadcast({self.add(f'constant({number})', f'{self.type}[]')}), dimensions={{}}")

    def grow(self, values, steps, depth):
        for _ in range(steps):
            x, y = values[-1], self.rng.choice(values)
            kinds = [self.mixed, self.mixed, self.bounded, self.product, self.attention, self.narrowed]
            values.append(self.rng.choice(kinds + [self.loop] * (depth < 2))(x, y, depth))
        return values

    def mixed(self, x, y, depth):
        scaled = self.add(f"divide({y}, {self.filled(3)})")
        return self.add(
            f"{self.rng.choice(['add', 'subtract'])}({self.add(f'multiply({x}, {self.filled(0.7)})')}, {scaled})"
        )

    def bounded(self, x, y, depth):
        return self.add(f"{self.rng.choice(['tanh', 'sine'])}({self.rng.choice([str, self.transposed])(x)})")

    def transposed(self, x):
        return self.add(f"transpose({x}), dimensions={{1,0}}")

    def product(self, x, y, depth):
        product = self.add(f"dot({x}, {y}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}")
        return self.add(f"tanh({self.add(f'multiply({product}, {self.filled(0.4)})')})")

    def masked(self, x):
        rows, columns = (self.add(f"iota(), iota_dimension={at}", f"s32[{SIDE},{SIDE}]") for at in range(2))
        mask = self.add(f"compare({rows}, {columns}), direction=GE", f"pred[{SIDE},{SIDE}]")
        low = self.filled(self.rng.choice([-1e4] if self.type == "f16" else [-1e4, -1e9, -1e30]))
        if self.rng.random() < 0.5:
            return self.add(f"select({mask}, {x}, {low})")
        return self.add(f"add({x}, {self.add(f'select({mask}, {self.filled(0)}, {low})')})")

    def by_row(self, x, op, start):
        first = self.add(f"constant({start})", f"{self.type}[]")
        row = self.add(f"reduce({x}, {first}), dimensions={{1}}, to_apply={op}_{self.type}", f"{self.type}[{SIDE}]")
        return self.add(f"broadcast({row}), dimensions={{0}}")

    def attention(self, x, y, depth):
        scores = self.masked(x)
        weights = self.add(
            f"exponential({self.add(f'subtract({scores}, ' + self.by_row(scores, 'maximum', '-inf') + ')')})"
        )
        shares = self.add(f"divide({weights}, {self.by_row(weights, 'add', 0)})")
        return self.add(f"dot({shares}, {y}), lhs_contracting_dims={{1}}, rhs_contracting_dims={{0}}")

    def narrowed(self, x, y, depth):
        if self.type != "f32" or self.rng.random() < 0.5:
            return self.add(f"add({x}, {y})")
        return self.add(f"convert({self.add(f'convert({x})', f'bf16[{SIDE},{SIDE}]')})")

    def loop(self, x, y, depth):
        state, outer, name = f"(s32[], {self.shape}, {self.shape})", self.lines, f"loop{self.add(f'copy({x})')}"
        self.lines = [f"  s = {state} parameter(0)"]
        count = self.add("get-tuple-element(s), index=0", "s32[]")
        carried, kept = (self.add(f"get-tuple-element(s), index={at}") for at in (1, 2))
        new = self.add(f"tanh({self.grow([kept, carried], self.rng.randint(1, 3), depth + 1)[-1]})")
        following = self.add(f"add({count}, {self.add('constant(1)', 's32[]')})", "s32[]")
        self.computations.append(
            f"{name}_body {{\n{self.body(f'  ROOT t = {state} tuple({following}, {new}, {kept})')}}}\n"
            f"{name}_test {{ s = {state} parameter(0)  i = s32[] get-tuple-element(s), index=0"
            f"  n = s32[] constant({self.rng.randint(1, 4)})  ROOT c = pred[] compare(i, n), direction=LT }}\n"
        )
        self.lines = outer
        start = self.add(f"tuple({self.add('constant(0)', 's32[]')}, {x}, {y})", state)
        return self.add(
            f"get-tuple-element({self.add(f'while({start}), condition={name}_test, body={name}_body', state)}), index=1"
        )

    def planted(self, rewrite):
        """The name of one op, and the text with that op rewritten."""
        lines = self.text.split("\n")
        at = self.rng.choice([at for at, line in enumerate(lines) if PLANTABLE.match(line)] or [None])
        if at is None:
            return None, self.text
        name, *rest = PLANTABLE.match(lines[at]).groups()
        return name, "\n".join([*lines[:at], rewrite(name, *rest), *lines[at + 1 :]])

    def results(self, text):
        results = hlotool.compile(hlotool.parse(text), backend="numpy")(*self.arguments)
        return [each.astype(np.float64) for each in flatten(results)]


def renamed(text):
    """So that no verdict can rest on names."""
    return re.sub(r"\bv(\d+)\b", r"w\1", text)


def check_fault(seed):
    model = Model(seed)
    name, text = model.planted(lambda name, shape, op, operands: f"  {name} = {shape} {SWAPS[op]}({operands})")
    right, wrong = model.results(model.text), model.results(text)
    if not any(
        (np.abs(a - b) > 0.3 * np.maximum(np.abs(b), 0.5)).mean() > 0.1 for a, b in zip(wrong, right, strict=True)
    ):
        return False
    report = hlotool.compare(hlotool.parse(model.text), hlotool.parse(renamed(text)), model.arguments, backend="numpy")
    assert not report.agrees or any(each.unproved for each in report.outputs), f"a fault at %{name} passes: {report}"
    assert report.agrees or (report.divergence and report.divergence.instruction) == renamed(name), f"%{name}: {report}"
    return True


def check_nan(seed):
    """One element becomes a NaN. Before it, another instruction makes a NaN that is thrown away."""
    model = Model(seed)
    row, column = model.rng.randrange(SIDE), model.rng.randrange(SIDE)

    def with_nan(name, shape, op, operands):
        signs = [[-1 if (i, j) == (row, column) else 1 for j in range(SIDE)] for i in range(SIDE)]
        literal = str(signs).replace("[", "{").replace("]", "}")
        return (
            f"  value = {shape} {op}({operands})  signs = {shape} constant({literal})"
            f"  harmless = {shape} log(signs)  plant = {shape} sqrt(signs)"
            f"  fine = pred[{SIDE},{SIDE}] is-finite(harmless)"
            f"  zeros = {shape} subtract(signs, signs)  kept = {shape} select(fine, harmless, zeros)"
            f"  scaled = {shape} multiply(value, plant)  {name} = {shape} add(scaled, kept)"
        )

    _, text = model.planted(with_nan)
    shows = any(np.isnan(each).any() for each in model.results(text))
    found = hlotool.find_nan(hlotool.parse(text), model.arguments, "result")
    assert (found and (found.instruction, found.element)) == (("plant", (row, column)) if shows else None), str(found)
    return shows


def by_reciprocals(module):
    edit = hlotool.Rewriter(module)
    for inst in edit.instructions():
        if inst.opcode == "divide" and edit.value(inst.operands[1]) == 3:
            third = edit.constant(1 / 3, f"{inst.shape.element_type}[]", origin=inst)
            thirds = edit.emit("broadcast", third, shape=inst.shape, dimensions=())
            edit.change(inst, opcode="multiply", operands=[inst.operands[0], thirds])
    return edit.finish()


def without_narrowing(module):
    """As XLA does when it allows excess precision."""
    text = re.sub(r"= bf16(\[\d+,\d+\] convert)", r"= f32\1", module.to_text())
    return hlotool.parse(text)


HEALTHY = [
    hlotool.simplify,
    hlotool.fuse,
    by_reciprocals,
    without_narrowing,
    lambda each: hlotool.simplify(each, "fma"),
]


def check_healthy(seed):
    model = Model(seed)
    module = rewritten = hlotool.parse(model.text)
    for rewrite in model.rng.sample(HEALTHY, 2):
        rewritten = rewrite(rewritten)
    report = hlotool.compare(module, rewritten, model.arguments, backend="numpy")
    assert report.agrees, str(report)
    return True


def check_placement(seed):
    """Each partition computes the whole, and keeps one tile of it: its own, or in the faulty module another's."""
    model = Model(seed, types=("f32", "bf16"))
    count, axis = model.rng.choice([2, 3, 4]), model.rng.randrange(2)
    order, size = model.rng.sample(range(count), count), -(-SIDE // count)
    sharding = f"devices=[{'1,' * axis}{count}{',1' * (1 - axis)}]{','.join(map(str, order))}"
    head = model.text.replace("HloModule model", f"HloModule model, num_partitions={count}").replace(
        "ROOT results", "results"
    )
    head = head.removesuffix("}\n") + f"  whole = {model.shape} get-tuple-element(results), index=1\n"
    whole = hlotool.parse(f"{head}  ROOT out = {model.shape} copy(whole), sharding={{{sharding}}}\n}}")

    def partitioned(holders):
        padded, tile = ([SIDE] * axis + [each] + [SIDE] * (1 - axis) for each in (size * count, size))
        starts = ", ".join(str(holders.index(device) * size) for device in range(count))
        padding = ["0_0"] * axis + [f"0_{size * count - SIDE}"] + ["0_0"] * (1 - axis)
        return hlotool.parse(
            f"{head}  junk = {model.type}[] constant(nan)  zero = s32[] constant(0)  id = u32[] partition-id()"
            f"  padded = {model.type}{padded} pad(whole, junk), padding={'x'.join(padding)}"
            f"  starts = s32[{count}] constant({{{starts}}})"
            f"  own = s32[1] dynamic-slice(starts, id), dynamic_slice_sizes={{1}}"
            f"  start = s32[] reshape(own)  ROOT out = {model.type}{tile} dynamic-slice(padded, {'zero, ' * axis}start"
            f"{', zero' * (1 - axis)}), dynamic_slice_sizes={{{tile[0]},{tile[1]}}}\n}}"
        )

    report = hlotool.compare(whole, partitioned(order), model.arguments, backend="numpy")
    assert report.agrees and not report.unplaced, str(report)
    tiles = np.moveaxis(model.results(model.text)[1], axis, 0)
    if (np.abs(tiles[:size] - tiles[size : 2 * size]) > 0.3).mean() < 0.1:
        return False
    report = hlotool.compare(whole, partitioned([order[1], order[0], *order[2:]]), model.arguments, backend="numpy")
    assert not report.agrees or any(each.unproved for each in report.outputs), "swapped tiles pass"
    return True


CHECKS = [check_fault, check_nan, check_healthy, check_placement]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=1)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    options = parser.parse_args()
    seed, end, shown, failures = options.seed, time.monotonic() + 60 * options.minutes, dict.fromkeys(CHECKS, 0), 0
    while time.monotonic() < end:
        for check in CHECKS:
            try:
                shown[check] += check(seed)
            except AssertionError as error:
                failures += 1
                print(f"{check.__name__}({seed}): {error}", flush=True)
        seed += 1
    counts = ", ".join(f"{check.__name__} {count}" for check, count in shown.items())
    print(f"seeds {options.seed} to {seed - 1}: {failures} wrong verdicts; of those that showed: {counts}")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
