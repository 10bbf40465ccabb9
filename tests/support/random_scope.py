"""The text of a random computation, and the choices and small pieces that random ops are made of."""

import math
import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

from hlotool.ir.shape import braced, joined
from hlotool.ir.types import ElementType

T = ElementType
COMMON = [T.F32] * 6 + [T.S32] * 3 + [T.F64, T.BF16, T.F16, T.PRED, T.S8, T.U8, T.S16, T.U16, T.U32, T.S64, T.U64]
# The newest types need an ml_dtypes that the oldest Python does not get.
HELD_TYPES = [each for each in ElementType if hasattr(np, each.numpy_name) or hasattr(ml_dtypes, each.numpy_name)]
EVERY_TYPE = [each for each in HELD_TYPES if each.bits > 1]
INDEX_TYPES = [T.S32, T.S32, T.S64, T.U32, T.U64, T.S8, T.U8, T.S16]
SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 13, 16, 17, 31, 33, 64, 67, 130, 257]
LARGE_SIZES = [128, 256, 300, 513, 1031, 4099, 70001]  # for threads, tiles and sums in pieces
USUAL_ELEMENTS = 6000
LARGE_ELEMENTS = 300_000


class Node(NamedTuple):
    name: str
    type: ElementType
    dims: tuple

    @property
    def shape(self):
        return f"{self.type}[{joined(self.dims)}]"


class Line(NamedTuple):
    name: str
    shape: str
    opcode: str
    operands: tuple  # names
    inside: str = ""  # a literal
    attributes: str = ""

    def __str__(self):
        tail = f", {self.attributes}" if self.attributes else ""
        return f"{self.name} = {self.shape} {self.opcode}({self.inside or ', '.join(self.operands)}){tail}"


def needed_lines(lines, results, given=()):
    """The lines that some nodes depend on, stopping at the names that are given."""
    names = {node.name for node in results}
    for line in reversed(lines):
        if line.name in names and line.name not in given:
            names.update(line.operands)
    return [line for line in lines if line.name in names]


def tuple_of(nodes):
    return f"({', '.join(node.shape for node in nodes)})"


def window_text(window):
    if not window:
        return "window={}"
    size, stride, low, high, base, dilation = zip(*window, strict=True)
    fields = {"size": size, "stride": stride, "pad": map("{}_{}".format, low, high)}
    fields |= {"lhs_dilate": base, "rhs_dilate": dilation}
    return "window={" + " ".join(f"{key}={'x'.join(map(str, values))}" for key, values in fields.items()) + "}"


class Scope:
    """One computation being written. `pool` holds the values that both engines must get exactly."""

    def __init__(self, rng: random.Random, computations: list[str], most=USUAL_ELEMENTS, depth=0):
        self.rng, self.computations, self.most, self.depth = rng, computations, most, depth
        self.is_large = most > USUAL_ELEMENTS
        self.lines, self.pool, self.parameters = [], [], []

    def line(self, shape, opcode, operands=(), attributes="", inside=""):
        name = f"v{len(self.lines)}"
        self.lines.append(Line(name, shape, opcode, tuple(getattr(x, "name", x) for x in operands), inside, attributes))
        return name

    def emit(self, type, dims, opcode, operands=(), attributes="", inside=""):
        node = Node("", type, tuple(dims))
        return node._replace(name=self.line(node.shape, opcode, operands, attributes, inside))

    def like(self, x, opcode, *others, attributes=""):
        return self.emit(x.type, x.dims, opcode, [x, *others], attributes)

    def unpack(self, name, nodes):
        return [self.emit(x.type, x.dims, "get-tuple-element", [name], f"index={at}") for at, x in enumerate(nodes)]

    def variadic(self, results, opcode, operands, attributes):
        if len(results) == 1:
            return [self.emit(results[0].type, results[0].dims, opcode, operands, attributes)]
        return self.unpack(self.line(tuple_of(results), opcode, operands, attributes), results)

    def parameter(self, type, dims=()):
        self.parameters.append(self.emit(type, dims, "parameter", inside=str(len(self.parameters))))
        return self.parameters[-1]

    def nested(self):
        return type(self)(self.rng, self.computations, self.most, self.depth + 1)

    def close(self, root):
        """Write the computation out, and give its name. The root is a node, or a list of them for a tuple."""
        lines = self.lines
        if isinstance(root, list):
            lines = [*lines, root := Line("result", tuple_of(root), "tuple", tuple(node.name for node in root))]
        body = "".join(f"  {'ROOT ' * (line.name == root.name)}{line}\n" for line in lines)
        self.computations.append(f"c{len(self.computations)} {{\n{body}}}\n")
        return f"c{len(self.computations) - 1}"

    # Choices

    def word(self, words):
        return self.rng.choice(words.split())

    def any_type(self, *kinds):
        types = EVERY_TYPE if self.rng.random() < 0.12 else COMMON
        return self.rng.choice([each for each in types if not kinds or each.kind in kinds])

    def any_dims(self, rank=None, most=None):
        dims, most = [], self.most if most is None else most
        for _ in range(self.rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]) if rank is None else rank):
            sizes = LARGE_SIZES + SIZES[-6:] if self.is_large and self.rng.random() < 0.6 else SIZES
            fitting = [size for size in sizes if size * max(math.prod(dims), 1) <= most] or [1]
            dims.append(0 if self.rng.random() < 0.01 else self.rng.choice(fitting))
        return self.shuffled(dims)

    def shuffled(self, items):
        return self.rng.sample(list(items), len(items))

    def some_axes(self, rank):
        return [axis for axis in range(rank) if self.rng.random() < 0.5]

    def pick(self, *kinds):
        """Mostly a recent value, so that chains form."""
        x = self.pool[max(-len(self.pool), -1 - int(self.rng.expovariate(0.6)))]
        return x if not kinds or x.type.kind in kinds else self.convert(x, self.any_type(*kinds))

    def value(self, type, dims):
        """Some value of a given shape."""
        dims = tuple(dims)
        alike = [x for x in self.pool if x.dims == dims]
        if alike and self.rng.random() < 0.6:
            return self.convert(self.rng.choice(alike), type)
        if dims and self.rng.random() < 0.3:
            axes = self.some_axes(len(dims))[: len(dims) - 1]
            source = self.value(type, [dims[axis] for axis in axes])
            return self.emit(type, dims, "broadcast", [source], f"dimensions={braced(axes)}")
        if not self.depth:
            return self.parameter(type, dims)
        x, size = self.pick(), math.prod(dims)
        have = math.prod(x.dims)
        if not have:
            return self.constant(type, self.rng.randint(0, 1), dims)
        copies = -(-size // have)
        x = self.emit(x.type, [copies, have], "broadcast", [self.reshape(x, [have])], "dimensions={1}")
        x = self.emit(x.type, [size], "slice", [self.reshape(x, [copies * have])], f"slice={{[0:{size}]}}")
        return self.convert(self.reshape(x, dims), type)

    # Small pieces

    def convert(self, x, type):
        if x.type is type:
            return x
        if x.type.is_complex and not type.is_complex:
            x = self.emit(x.type.component, x.dims, self.word("real imag"), [x])
        if type.is_float and not type.format.has_nan and x.type.is_float:
            x = self.without_nan(x)
        return self.emit(type, x.dims, "convert", [x])

    def reshape(self, x, dims):
        return self.emit(x.type, dims, "reshape", [x])

    def constant(self, type, number, dims=()):
        written = T.S32 if isinstance(number, int) else T.F32
        is_direct = type in (T.F32, T.F64) or (type.is_signed and type.bits > 8 and written is T.S32)
        x = self.emit(type if is_direct else written, (), "constant", inside=str(number))
        x = x if x.type is type else self.emit(type, (), "convert", [x])
        return self.emit(type, dims, "broadcast", [x], "dimensions={}") if dims else x

    def compare(self, x, y, direction, total=False):
        return self.emit(T.PRED, x.dims, "compare", [x, y], f"direction={direction}" + ", type=TOTALORDER" * total)

    def select(self, chosen, x, y):
        return self.emit(x.type, x.dims, "select", [chosen, x, y])

    def without_nan(self, x, stand_in=1):
        if not x.type.is_float or not x.type.format.has_nan:
            return x
        return self.select(self.compare(x, x, "EQ"), x, self.constant(x.type, stand_in, x.dims))

    def with_known_nan(self, x):
        return self.without_nan(x, math.nan if x.type in (T.F32, T.F64) else 1)

    def whole(self, x, type, bound=4):
        """Whole numbers below a bound in size."""
        x = self.convert(x, T.S32)
        return self.convert(self.like(x, "remainder", self.constant(T.S32, bound, x.dims)), type)

    def summable(self, x):
        if x.type.is_unsigned_float:
            x = self.convert(x, T.F32)
        return self.whole(x, x.type) if x.type.is_float or x.type.is_complex else x

    def index(self, dims, bound, type=None):
        """Indices that are mostly, but not always, within a bound."""
        type = type or self.rng.choice(INDEX_TYPES)
        if self.rng.random() < 0.15:
            return self.value(type, dims)
        x = self.like(self.whole(self.value(T.S32, dims), T.S32, bound + 2), "abs")
        return self.convert(self.like(x, "subtract", self.constant(T.S32, self.rng.randint(0, 1), dims)), type)

    def combiner(self, type, opcode):
        inner = self.nested()
        first, second = inner.parameter(type), inner.parameter(type)
        return inner.close(second if opcode == "second" else inner.like(first, opcode, second))

    def any_window(self, dims, dilate=True):
        """For each dimension (size, stride, low, high, base dilation, window dilation), and the result's sizes."""
        window, counts, choice = [], [], self.rng.choice
        for size in dims:
            base, dilation = (choice([1, 1, 1, 1, 2, 3]) if dilate else 1 for _ in range(2))
            low, high = (choice([0, 0, 0, 1, 2, -1 if size > 2 else 0]) for _ in range(2))
            width, stride = choice([1, 2, 2, 3, 3, 5]), choice([1, 1, 1, 2, 3])
            if len(dims) <= 2 and 0 < size < 600 and dilate and self.rng.random() < 0.15:
                width, stride, low, high, base, dilation = size, 1, size - 1, 0, 1, 1  # a cumulative reduction
            padded = (size and (size - 1) * base + 1) + low + high
            width = max(1, min(width, (padded - 1) // dilation + 1))
            window.append((width, stride, low, high, base, dilation))
            counts.append(max((padded - (width - 1) * dilation - 1) // stride + 1, 0))
        return window, counts
