"""Every element type at its edges: against Python's exact numbers where they can tell, else engine against engine."""

import math

import numpy as np
import pytest
from random_modules import difference
from random_ops import BINARY, FUNCTIONS, UNARY
from random_scope import EVERY_TYPE, Node, T

import hlotool
from hlotool.interp.base.values import dtype_of
from hlotool.interp.reference.complex_functions import make_complex
from hlotool.interp.reference.numbers import convert, doubles, widen

INTEGERS = [each for each in EVERY_TYPE if each.is_integer]
FLOATS = [each for each in EVERY_TYPE if each.is_float]
NARROW_FLOATS = [each for each in FLOATS if each.bits < 32]

on_both_engines = pytest.mark.parametrize("backend", ["numpy", "numba"])


def run(backend, instructions, **arguments):
    """`arguments` are (type, vector) by name. Gives the value of each instruction."""
    lines = [f"{name} = {t}[{len(x)}] parameter({at})" for at, (name, (t, x)) in enumerate(arguments.items())]
    lines += [f"r{at} = {text}" for at, text in enumerate(instructions)]
    lines += [f"ROOT all = tuple({', '.join(f'r{at}' for at in range(len(instructions)))})"]
    module = hlotool.parse("HloModule m\nENTRY main {\n" + "\n".join(lines) + "\n}")
    return hlotool.compile(module, backend=backend)(*(x for _, x in arguments.values()))


def edges(type):
    if type.is_pred:
        return np.array([False, True])
    if type.is_integer:
        least, greatest = type.limits
        chosen = {least, least + 1, -3, -1, 0, 1, 2, 3, type.bits - 1, type.bits, greatest // 3, greatest}
        # The last three lie just beyond a tie of bf16, of f32 and of bf16 again.
        chosen |= {greatest // 2 + 1, 2**30 + 2**22 + 1, 2**60 + 2**36 + 1, -(2**60) - 2**52 - 1}
        values = sorted(each for each in chosen if least <= each <= greatest)
        return convert(np.array(values, np.int64 if type.is_signed else np.uint64), type)
    format = type.format
    normal = 2.0 ** (1 - format.bias)
    sizes = [0, normal * 2.0**-format.mantissa_bits, normal, 0.3, 0.5, 1, 1.5, 2, 3, 127.5, 2.0**31, 2.0**64]
    sizes += [format.largest, math.inf]
    values = np.array([*sizes, *(-float(size) for size in sizes), *[math.nan] * format.has_nan])
    with np.errstate(all="ignore"):
        return convert(make_complex(values, np.roll(values, 5)) if type.is_complex else values, type)


def all_pairs(values):
    return np.repeat(values, len(values)), np.tile(values, len(values))


def exact_integer_ops(type):
    width = type.bits

    def unsigned(x):
        return x % 2**width

    def signed(x):
        return unsigned(x + 2 ** (width - 1)) - 2 ** (width - 1)

    def quotient(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1) if y else -1

    ops = {
        "add(x, y)": lambda x, y: x + y,
        "subtract(x, y)": lambda x, y: x - y,
        "multiply(x, y)": lambda x, y: x * y,
        "mulhi(x, y)": lambda x, y: x * y >> width,
        "divide(x, y)": quotient,
        "remainder(x, y)": lambda x, y: x - quotient(x, y) * y,
        "power(x, y)": lambda x, y: pow(x, abs(y), 2**width) if y >= 0 or abs(x) == 1 else 0,
        "maximum(x, y)": max,
        "minimum(x, y)": min,
        "and(x, y)": lambda x, y: x & y,
        "or(x, y)": lambda x, y: x | y,
        "xor(x, y)": lambda x, y: x ^ y,
        "shift-left(x, y)": lambda x, y: x << min(unsigned(y), width),
        "shift-right-logical(x, y)": lambda x, y: unsigned(x) >> min(unsigned(y), width),
        "shift-right-arithmetic(x, y)": lambda x, y: signed(x) >> min(unsigned(y), width),
        "compare(x, y), direction=LT": lambda x, y: x < y,
        "negate(x)": lambda x, y: -x,
        "not(x)": lambda x, y: ~x,
        "popcnt(x)": lambda x, y: unsigned(x).bit_count(),
        "count-leading-zeros(x)": lambda x, y: width - unsigned(x).bit_length(),
    }
    if type.is_signed:
        ops |= {"abs(x)": lambda x, y: abs(x), "sign(x)": lambda x, y: (x > 0) - (x < 0)}
    return ops, signed if type.is_signed else unsigned


@on_both_engines
@pytest.mark.parametrize("type", INTEGERS, ids=str)
def test_integer_ops_are_exact_ones_wrapped(type, backend):
    (x, y), (ops, wrapped) = all_pairs(edges(type)), exact_integer_ops(type)
    pairs = list(zip(widen(x).tolist(), widen(y).tolist(), strict=True))
    for (text, exact), got in zip(ops.items(), run(backend, list(ops), x=(type, x), y=(type, y)), strict=True):
        assert widen(got).tolist() == [wrapped(exact(*pair)) for pair in pairs], text


def finite_sizes(type):
    """The value of each code without a sign bit, from the format's definition."""
    format, sizes = type.format, []
    while not sizes or sizes[-1] < format.largest:
        exponent, mantissa = divmod(len(sizes), 2**format.mantissa_bits)
        is_denormal = exponent == 0 and type is not T.F8E8M0FNU
        fraction = mantissa / 2**format.mantissa_bits + (not is_denormal)
        sizes.append(math.ldexp(fraction, exponent + is_denormal - format.bias))
    return np.array(sizes)


@on_both_engines
@pytest.mark.parametrize("type", NARROW_FLOATS, ids=str)
def test_narrow_floats_decode_exactly_and_round_once_to_even(type, backend):
    sizes = finite_sizes(type)
    codes = np.arange(len(sizes), dtype=f"u{type.bytes}")
    # With no mantissa there is no even neighbour, so ties go up; and f32 has only denormals for its lowest binade.
    lower = codes[1:-1] if type is T.F8E8M0FNU else codes[:-1]
    ties = (sizes[lower] + sizes[lower + 1]) / 2
    wanted = np.concatenate([lower, lower + (1 if type is T.F8E8M0FNU else lower % 2), lower + 1])
    singles, doubles = (
        np.concatenate([np.nextafter(each, 0), each, np.nextafter(each, np.inf)])
        for each in (ties.astype(np.float32), ties)
    )
    instructions = [f"f64[{len(codes)}] convert(x)", *(f"{type}[{len(wanted)}] convert({name})" for name in "yz")]
    arguments = {"x": (type, codes.view(dtype_of(type))), "y": (T.F32, singles), "z": (T.F64, doubles)}
    decoded, *rounded = run(backend, instructions, **arguments)
    np.testing.assert_array_equal(decoded, sizes)
    for each in rounded:
        np.testing.assert_array_equal(each.view(codes.dtype), wanted)


def differences(instructions, types, ulps, **arguments):
    ours, theirs = (run(backend, instructions, **arguments) for backend in ("numba", "numpy"))
    nodes = [Node(text, type, x.shape) for text, type, x in zip(instructions, types, theirs, strict=True)]
    return list(filter(None, map(difference, nodes, ours, theirs, ulps)))


@pytest.mark.parametrize("type", EVERY_TYPE, ids=str)
def test_the_engines_convert_alike(type):
    # A narrow number is widened first, so one target of each kind is enough for it.
    x, targets = edges(type), EVERY_TYPE if type.bits >= 32 else [T.PRED, T.S4, T.U32, T.S64, T.BF16, T.F32, T.C128]
    instructions = [f"{target}[{len(x)}] convert(x)" for target in targets]
    assert differences(instructions, targets, [0] * len(targets), x=(type, x)) == []


@pytest.mark.parametrize("type", FLOATS, ids=str)
def test_the_engines_agree_on_float_ops(type):
    x, y = all_pairs(edges(type))
    ops = {f"{opcode}(x)": 0 for opcode in UNARY["float"].split()}
    ops |= {f"{opcode}(x, y)": 0 for opcode in BINARY["float"].split()}
    ops["reduce-precision(x), exponent_bits=3, mantissa_bits=1"] = 0
    for opcode in FUNCTIONS.split() if type.bits >= 16 else ():
        ops[f"{opcode}(x, y)" if opcode in ("power", "atan2") else f"{opcode}(x)"] = 4 if type.bits > 16 else 1
    assert differences(list(ops), [type] * len(ops), ops.values(), x=(type, x), y=(type, y)) == []


@pytest.mark.parametrize("type", [T.C64, T.C128], ids=str)
def test_the_engines_agree_on_complex_ops(type):
    z = make_complex(*all_pairs(edges(type.component)))
    w = np.random.default_rng(0).permutation(z)
    # C leaves the signs of exp's zeros and infinities open where the angle is not finite.
    turned = np.where(np.isfinite(z.imag), z, 1)
    arguments = {"z": (type, z), "w": (type, w), "turned": (type, turned)}
    instructions = ["abs(z)", "divide(z, w)", "exponential(turned)"]
    assert differences(instructions, [type.component, type, type], [2, 2, 6], **arguments) == []


@on_both_engines
@pytest.mark.parametrize("type", [T.C64, T.C128], ids=str)
def test_complex_functions_invert_each_other(type, backend):
    x = convert(np.random.default_rng(0).uniform(-1, 1, (50, 2)) @ [1, 1j], type)
    pairs = "exponential log, exponential-minus-one log-plus-one, sine asin, sinh asinh, tanh atanh"
    instructions = []
    for there, back in map(str.split, pairs.split(",")):
        instructions += [f"{there}(x)", f"{back}(r{len(instructions)})"]
    for result in run(backend, instructions, x=(type, x))[1::2]:
        np.testing.assert_allclose(doubles(result), x, rtol=20 * 2.0**-type.format.mantissa_bits)
