"""Measures the error of each function, and of long sums, on both engines. Prints the tables of README.md.

python benchmarks/ulp.py [--samples N]

The true values are NumPy's in long double, which needs a processor where that is wider than f64, such as x86-64.
"""

import argparse
import sys

import numpy as np

import hlotool

LONG = np.longdouble
BACKENDS = ("numpy", "numba")
TYPES = {"f32": np.float32, "f64": np.float64}


def erf(x):
    """By the series whose terms are all positive. Beyond 6.5 the function is 1 in any precision used here."""
    x = np.clip(x, -6.5, 6.5)
    term, total, ratio = x, x, 2 * x * x
    for odd in range(3, 300, 2):
        term = term * ratio / odd
        total = total + term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(LONG(1)))


EXACT = {
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "exp2": np.exp2,
    "log": np.log,
    "log-plus-one": np.log1p,
    "log2": np.log2,
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "tanh": np.tanh,
    "erf": erf,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "cbrt": np.cbrt,
    "power": np.power,
    "sine": np.sin,
    "cosine": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}


def samples(random, dtype, count):
    """Equal shares of any bit pattern, of each scale up to where exp overflows, and of near multiples of pi/2."""
    share, info = count // 6, np.finfo(dtype)
    patterns = np.frombuffer(random.bytes(share * info.dtype.itemsize), dtype)
    scaled = [random.uniform(-scale, scale, share) for scale in (1, 3, 20, 1.2 * np.log(float(info.max)))]
    turns = random.integers(1, 1 << random.integers(1, 22, share)) * (np.pi / 2)
    return random.permutation(np.concatenate([patterns, *(each.astype(dtype) for each in (*scaled, turns))]))


def run(backend, body, arguments, before=""):
    module = hlotool.parse(f"HloModule measured\n{before}\nENTRY main {{\n{body}\n}}")
    return hlotool.compile(module, backend=backend)(*arguments)


def worst_error(got, exact):
    """In units in the last place of the exact value. A wrong NaN, infinity or sign of zero counts as infinite."""
    info = np.finfo(got.dtype)
    rounded = exact.astype(got.dtype)
    unit = np.ldexp(LONG(1), np.maximum(np.frexp(exact)[1] - 1, info.minexp) - info.nmant)
    errors = np.where(np.isfinite(rounded) & (exact != 0), np.abs(got - exact) / unit, np.inf)
    is_special = ~np.isfinite(rounded) | (exact == 0)
    same = (np.isnan(got) & np.isnan(rounded)) | ((got == rounded) & (np.signbit(got) == np.signbit(rounded)))
    return float(np.nan_to_num(np.where(is_special & same, 0, errors), nan=np.inf, posinf=np.inf).max())


def function_errors(opcode, type, count, backends=BACKENDS):
    random, names = np.random.default_rng(0), "xy" if opcode in ("power", "atan2") else "x"
    with np.errstate(all="ignore"):
        arguments = [samples(random, TYPES[type], count) for _ in names]
        # A signalling NaN is not always the same as a quiet one to the C library.
        arguments = [np.where(np.isnan(each), np.nan, each) for each in arguments]
        shape, exact = f"{type}[{len(arguments[0])}]", EXACT[opcode](*map(LONG, arguments))
        lines = [f"{name} = {shape} parameter({at})" for at, name in enumerate(names)]
        body = "\n".join([*lines, f"ROOT r = {shape} {opcode}({', '.join(names)})"])
        return [worst_error(run(backend, body, arguments), exact) for backend in backends]


def sum_errors(type, values, axis):
    x = values.astype(TYPES[type])
    adder = f"add {{\na = {type}[] parameter(0)\nb = {type}[] parameter(1)\nROOT s = add(a, b)\n}}"
    body = f"x = {type}{list(x.shape)} parameter(0)\nzero = {type}[] constant(0)\n"
    body += f"ROOT r = reduce(x, zero), dimensions={{{axis}}}, to_apply=add"
    exact = np.ascontiguousarray(np.moveaxis(x, axis, -1), LONG).sum(-1)
    return [worst_error(run(backend, body, [x], adder), exact) for backend in BACKENDS]


def print_table(subject, rows):
    columns = [f"{type}, {backend}" for type in TYPES for backend in BACKENDS]
    print(f"| {subject} | {' | '.join(columns)} |\n|---|{'---:|' * len(columns)}")
    for name, errors in rows:
        print(f"| {name} | {' | '.join(f'{error:.2f}' for error in errors)} |", flush=True)
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=600_000, help="arguments for each function and type")
    count = parser.parse_args().samples
    if np.finfo(LONG).nmant <= np.finfo(np.float64).nmant:
        sys.exit("long double is no wider than f64 here, so there is nothing to measure against")
    rows = ((f"`{op}`", [error for type in TYPES for error in function_errors(op, type, count)]) for op in EXACT)
    print_table("Function", rows)
    uniform = np.random.default_rng(0).random(10**7)
    sums = {
        "10,000,000 uniform in [0, 1)": (uniform, 0),
        "10,000,000 times 0.1": (np.full(10**7, 0.1), 0),
        "Columns of 1,000,000 by 10, uniform": (uniform.reshape(-1, 10), 0),
        "Columns of 1,000,000 by 10, all 0.1": (np.full((10**6, 10), 0.1), 0),
    }
    print_table("Sum", ((name, [e for type in TYPES for e in sum_errors(type, *sum)]) for name, sum in sums.items()))


if __name__ == "__main__":
    main()
