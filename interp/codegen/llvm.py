"""A small writer of LLVM IR, in which scalars and vectors mix freely.

It writes text directly: llvmlite's own builder takes several times as long, and has no notion of lanes.
"""

import struct
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Union

Operand = Union["Val", int, float]

BITS = {
    "i1": 1,
    "i8": 8,
    "i16": 16,
    "i32": 32,
    "i64": 64,
    "i128": 128,
    "half": 16,
    "bfloat": 16,
    "float": 32,
    "double": 64,
    "ptr": 64,
}
_SUFFIXES = {"half": "f16", "float": "f32", "double": "f64", "ptr": "p0"}
METADATA = """
!0 = distinct !{!0, !1, !2}
!1 = !{!"llvm.loop.unroll.disable"}
!2 = !{!"llvm.loop.isvectorized", i32 1}
!3 = !{}
!4 = !{i32 1}
"""
INVARIANT = ", !invariant.load !3"  # after a load of what never changes during a call


def type_text(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def _constant_text(scalar: str, value: float) -> str:
    if scalar == "float":
        value = struct.unpack("f", struct.pack("f", value))[0]
    if scalar in ("float", "double"):
        return f"0x{struct.unpack('Q', struct.pack('d', value))[0]:016X}"
    half = 1 << BITS[scalar] - 1
    return str((int(value) + half) % (2 * half) - half)


class Val:
    """A value in a function. Operators take Python numbers too, and widen a scalar that meets a vector.

    Comparisons are signed for integers and ordered for floats; `>>` is logical.
    """

    __slots__ = ("function", "lanes", "ref", "scalar")

    def __init__(self, function: "Function", scalar: str, lanes: int, ref: str) -> None:
        self.function = function
        self.scalar = scalar
        self.lanes = lanes
        self.ref = ref

    @property
    def type(self) -> str:
        return type_text(self.scalar, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.scalar in ("float", "double", "half")

    @property
    def is_constant(self) -> bool:
        return not self.ref.startswith("%")

    @property
    def suffix(self) -> str:
        """The type as the names of intrinsics spell it."""
        return (f"v{self.lanes}" if self.lanes > 1 else "") + _SUFFIXES.get(self.scalar, self.scalar)

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def like(self, value: Operand) -> "Val":
        return value if isinstance(value, Val) else self.function.const(self.scalar, value, self.lanes)

    def splat(self, lanes: int) -> "Val":
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        vector = type_text(self.scalar, lanes)
        first = self.function.emit(self.scalar, lanes, f"insertelement {vector} poison, {self}, i32 0")
        text = f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer"
        return self.function.emit(self.scalar, lanes, text)

    def binary(self, opcode: str, other: Operand, scalar: str | None = None) -> "Val":
        left, right = aligned(self, self.like(other))
        return self.function.emit(scalar or self.scalar, left.lanes, f"{opcode} {left}, {right.ref}")

    def compare(self, predicate: str, other: Operand) -> "Val":
        return self.binary(f"{'fcmp' if self.is_float else 'icmp'} {predicate}", other, "i1")

    def __add__(self, other: Operand) -> "Val":
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> "Val":
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> "Val":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Val":
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> "Val":
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> "Val":
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> "Val":
        return self.binary("udiv", other)

    def __mod__(self, other: Operand) -> "Val":
        return self.binary("urem", other)

    def __and__(self, other: Operand) -> "Val":
        return self.binary("and", other)

    def __or__(self, other: Operand) -> "Val":
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> "Val":
        return self.binary("xor", other)

    def __lshift__(self, other: Operand) -> "Val":
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> "Val":
        return self.binary("lshr", other)

    def __invert__(self) -> "Val":
        return self ^ -1

    def __neg__(self) -> "Val":
        return self.function.emit(self.scalar, self.lanes, f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> "Val":
        return self.intrinsic("fabs")

    def __lt__(self, other: Operand) -> "Val":
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> "Val":
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> "Val":
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> "Val":
        return self.compare("oge" if self.is_float else "sge", other)

    def equals(self, other: Operand) -> "Val":
        return self.compare("oeq" if self.is_float else "eq", other)

    def differs(self, other: Operand) -> "Val":
        return self.compare("une" if self.is_float else "ne", other)

    def is_nan(self) -> "Val":
        return self.compare("uno", self)

    def select(self, on_true: Operand, on_false: Operand) -> "Val":
        model = on_true if isinstance(on_true, Val) else on_false
        assert isinstance(model, Val)
        chooser, first, second = aligned(self, model.like(on_true), model.like(on_false))
        return self.function.emit(first.scalar, first.lanes, f"select {chooser}, {first}, {second}")

    def cast(self, opcode: str, scalar: str) -> "Val":
        if scalar == self.scalar:
            return self
        return self.function.emit(scalar, self.lanes, f"{opcode} {self} to {type_text(scalar, self.lanes)}")

    def resize(self, scalar: str, signed: bool = True) -> "Val":
        """To another width of the same kind of number."""
        if (self.scalar, scalar) == ("double", "float") and self.function.unit.fences_doubles:
            return self.cast("fptrunc", scalar).intrinsic("arithmetic.fence")
        if self.is_float:
            return self.cast("fpext" if BITS[scalar] > BITS[self.scalar] else "fptrunc", scalar)
        return self.cast("trunc" if BITS[scalar] < BITS[self.scalar] else "sext" if signed else "zext", scalar)

    def bits(self) -> "Val":
        return self.cast("bitcast", f"i{BITS[self.scalar]}")

    def recut(self, scalar: str) -> "Val":
        """The same bits as lanes of another width."""
        lanes = self.lanes * BITS[self.scalar] // BITS[scalar]
        return self.function.emit(scalar, lanes, f"bitcast {self} to {type_text(scalar, lanes)}")

    def as_float(self) -> "Val":
        return self.cast("bitcast", {16: "half", 32: "float", 64: "double"}[BITS[self.scalar]])

    def intrinsic(self, name: str, *others: Operand) -> "Val":
        arguments = aligned(self, *map(self.like, others))
        first = arguments[0]
        return self.function.call(f"llvm.{name}.{first.suffix}", first.scalar, arguments, first.lanes)

    def fma(self, factor: Operand, addend: Operand) -> "Val":
        return self.intrinsic("fmuladd", factor, addend)

    def least(self, other: Operand) -> "Val":
        """For floats, a NaN in `self` is kept."""
        return (self > other).select(other, self) if self.is_float else self.intrinsic("smin", other)

    def greatest(self, other: Operand) -> "Val":
        return (self < other).select(other, self) if self.is_float else self.intrinsic("smax", other)

    def any(self) -> "Val":
        return self if self.lanes == 1 else self.function.call(f"llvm.vector.reduce.or.{self.suffix}", "i1", [self])

    def total(self) -> "Val":
        """The sum of an integer's lanes."""
        return self.function.call(f"llvm.vector.reduce.add.{self.suffix}", self.scalar, [self])

    def lane(self, index: "int | Val") -> "Val":
        if self.lanes == 1:
            return self
        position = index if isinstance(index, Val) else f"i32 {index}"
        return self.function.emit(self.scalar, 1, f"extractelement {self}, {position}")

    def with_lane(self, index: "int | Val", value: "Val") -> "Val":
        if self.lanes == 1:
            return value
        position = index if isinstance(index, Val) else f"i32 {index}"
        return self.function.emit(self.scalar, self.lanes, f"insertelement {self}, {value}, {position}")

    def shuffle(self, picks: Sequence[int], other: "Val | None" = None) -> "Val":
        """Pick lanes; those of `other` are numbered after this value's."""
        if self.lanes == 1:
            return self.splat(len(picks))
        if len(picks) == 1 and other is None:
            return self.lane(picks[0])
        mask = self.function.vector("i32", picks)
        return self.function.emit(self.scalar, len(picks), f"shufflevector {self}, {other or self}, {mask}")

    def at(self, scalar: str, index: "Val | int") -> "Val":
        """This pointer moved by some elements. A vector of indices gives a vector of pointers."""
        if isinstance(index, int):
            index = self.function.const("i64", index)
        return self.function.emit("ptr", index.lanes, f"getelementptr {scalar}, {self}, {index}")

    def load(self, scalar: str, lanes: int = 1) -> "Val":
        align = max(BITS[scalar] // 8, 1)
        if self.lanes == 1:
            return self.function.emit(scalar, lanes, f"load {type_text(scalar, lanes)}, {self}, align {align}")
        unused = Val(self.function, scalar, self.lanes, "poison")
        arguments = [self, self.function.const("i32", align), self.function.const("i1", 1, self.lanes), unused]
        return self.function.call(f"llvm.masked.gather.{unused.suffix}.{self.suffix}", scalar, arguments, self.lanes)

    def load_where(self, mask: "Val", scalar: str) -> "Val":
        """Neighbours, with zeros for those that the mask leaves out. Their addresses need not be valid."""
        zeros, align = self.function.const(scalar, 0, mask.lanes), self.function.const("i32", BITS[scalar] // 8)
        return self.function.call(f"llvm.masked.load.{zeros.suffix}.p0", scalar, [self, align, mask, zeros], mask.lanes)

    def store(self, value: "Val") -> None:
        self.function.line(f"store {value}, {self}, align {max(BITS[value.scalar] // 8, 1)}")

    def stream(self, value: "Val", align: int) -> None:
        """Store past the caches. Other threads see it only after a fence."""
        self.function.line(f"store {value}, {self}, align {align}, !nontemporal !4")


def aligned(*values: Val) -> list[Val]:
    """The values with one number of lanes."""
    lanes = max([value.lanes for value in values])
    return [value.splat(lanes) for value in values]


def copy_bytes(target: Val, source: Val, size: int | Val) -> None:
    function = target.function
    function.call("llvm.memcpy.p0.p0.i64", "void", [target, source, function.index(size), function.const("i1", 0)])


def prefetch(pointer: Val, level: int = 1) -> None:
    """Fetch a line into the cache of this level. The address need not be valid."""
    function = pointer.function
    function.call("llvm.prefetch.p0", "void", [pointer, *(function.const("i32", flag) for flag in (0, 4 - level, 1))])


def offset_in(extents: Sequence[tuple[int, int]], index: Val) -> Val:
    """Where an element lies, if `index` counts through dimensions of these sizes and strides."""
    total = index.like(0)
    for size, stride in reversed(extents):
        total, index = total + index % size * stride, index // size
    return total


class Variable:
    """A mutable value, which LLVM turns into registers."""

    def __init__(self, initial: Val) -> None:
        self._scalar, self._lanes = initial.scalar, initial.lanes
        self._pointer = initial.function.allocate(initial.type)
        self.set(initial)

    def get(self) -> Val:
        return self._pointer.load(self._scalar, self._lanes)

    def set(self, value: Val) -> None:
        self._pointer.store(value.splat(self._lanes))


class Function:
    """`parameters` are types, each perhaps followed by attributes: "ptr noalias"."""

    def __init__(self, unit: "Unit", parameters: Sequence[str], result: str = "void", lanes: int = 1) -> None:
        self.unit = unit
        self.parameters = [Val(self, each.split()[0], lanes, f"%a{at}") for at, each in enumerate(parameters)]
        self._signature = ", ".join(
            " ".join([value.type, *each.split()[1:], value.ref])
            for value, each in zip(self.parameters, parameters, strict=True)
        )
        self._result = result if result == "void" else type_text(result, lanes)
        self._allocations: list[str] = []
        self._lines: list[str] = []
        self._count = 0
        self._inlined_calls: list[int] = []  # their lines

    def line(self, text: str) -> None:
        self._lines.append(text)

    def emit(self, scalar: str, lanes: int, text: str) -> Val:
        self._count += 1
        self._lines.append(f"%v{self._count} = {text}")
        return Val(self, scalar, lanes, f"%v{self._count}")

    def const(self, scalar: str, value: float, lanes: int = 1) -> Val:
        text = _constant_text(scalar, value)
        return Val(self, scalar, lanes, text if lanes == 1 else f"splat ({scalar} {text})")

    def index(self, value: "int | Val") -> Val:
        return self.const("i64", value) if isinstance(value, int) else value

    def vector(self, scalar: str, values: Sequence[float]) -> Val:
        if len(values) == 1:
            return self.const(scalar, values[0])
        listed = ", ".join([f"{scalar} {_constant_text(scalar, value)}" for value in values])
        return Val(self, scalar, len(values), f"<{listed}>")

    def address_of(self, name: str) -> Val:
        return Val(self, "ptr", 1, f"@{name}")

    def allocate(self, type: str, align: int = 0) -> Val:
        """Stack space that lasts for the whole call."""
        self._count += 1
        self._allocations.append(f"%v{self._count} = alloca {type}" + (f", align {align}" if align else ""))
        return Val(self, "ptr", 1, f"%v{self._count}")

    def call(self, callee: "str | Val", result: str, arguments: Sequence[Val], lanes: int = 1) -> Val:
        """A name that the unit does not define is declared as external."""
        result_type = result if result == "void" else type_text(result, lanes)
        if isinstance(callee, str):
            self.unit.declare(callee, result_type, arguments)
            if callee in self.unit.always_inlined:
                self._inlined_calls.append(len(self._lines))
        text = f"call {result_type} {callee.ref if isinstance(callee, Val) else '@' + callee}"
        text += f"({', '.join(map(str, arguments))})"
        if result != "void":
            return self.emit(result, lanes, text)
        self.line(text)
        return Val(self, "void", 1, "")

    def limit_inlining(self, most: int) -> None:
        """If it has more calls than this of functions that are always inlined, keep them all as calls."""
        if len(self._inlined_calls) > most:
            for at in self._inlined_calls:
                self._lines[at] += " noinline"
        self._inlined_calls = []

    def label(self) -> str:
        self._count += 1
        return f"b{self._count}"

    def place(self, label: str) -> None:
        """Start a block, falling into it from the current one."""
        self._lines += (f"br label %{label}", f"{label}:")

    def jump(self, label: str, hint: str = "") -> None:
        self._lines += (f"br label %{label}{hint}", f"{self.label()}:")

    def jump_if(self, condition: Val, label: str) -> None:
        otherwise = self.label()
        self._lines += (f"br {condition}, label %{label}, label %{otherwise}", f"{otherwise}:")

    def switch(self, value: Val, labels: dict[int, str]) -> None:
        """Jump to the label of the value, or go on if there is none."""
        otherwise = self.label()
        cases = " ".join(f"{value.scalar} {number}, label %{label}" for number, label in labels.items())
        self._lines += (f"switch {value}, label %{otherwise} [{cases}]", f"{otherwise}:")

    def leave(self, value: Val | None = None) -> None:
        self._lines += (f"ret {value or 'void'}", f"{self.label()}:")

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        after = self.label()
        self.jump_if(~condition, after)
        yield
        self.place(after)

    @contextmanager
    def forever(self, hint: str = ", !llvm.loop !0") -> Iterator[str]:
        """A loop that is left by jumping to the label that it yields."""
        top, after = self.label(), self.label()
        self.place(top)
        yield after
        self._lines += (f"br label %{top}{hint}", f"{after}:")

    @contextmanager
    def loop(self, start: "int | Val", stop: "int | Val", step: "int | Val" = 1, unroll: bool = False) -> Iterator[Val]:
        """Count as `range` does. The vector code is already explicit, so LLVM unrolls only on request."""
        if isinstance(start, int) and isinstance(stop, int) and isinstance(step, int) and start < stop <= start + step:
            yield self.index(start)
            return
        counter = Variable(self.index(start))
        with self.forever("" if unroll else ", !llvm.loop !0") as after:
            current = counter.get()
            self.jump_if(current >= stop, after)
            yield current
            counter.set(current.binary("add nsw", step))

    def finish(self, name: str = "", attributes: str = "", linkage: str = "internal") -> str:
        """Add the function to its unit and return its name. Equal nameless functions are added once."""
        last = "ret void" if self._result == "void" else "unreachable"
        body = "\n".join([*self._allocations, *self._lines, last])
        rest = f"({self._signature}) nounwind {attributes} {{\n{body}\n}}"
        name = self.unit.define(name, f"{linkage} {self._result}", rest)
        if "alwaysinline" in attributes:
            self.unit.always_inlined.add(name)
        return name


class Unit:
    """One LLVM module.

    `has_half` says that the target converts f16 in hardware, and `keeps_nan_payloads` that its
    arithmetic gives an operand's NaN or the plain quiet one, as processors do and GPUs do not.
    `fences_doubles` hides from LLVM that an f32 was rounded from an f64. It would else take an f16's sign
    straight from the f64, which on x86 needs a function that the C library lacks.
    """

    def __init__(self, has_half: bool = False, keeps_nan_payloads: bool = False, fences_doubles: bool = False) -> None:
        self.has_half = has_half
        self.fences_doubles = fences_doubles
        self.keeps_nan_payloads = keeps_nan_payloads
        self.always_inlined: set[str] = set()
        self._names: dict[str, str] = {}
        self._definitions: dict[str, str] = {}
        self._declarations: dict[str, str] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._definitions

    @property
    def external_names(self) -> list[str]:
        """The functions that must come from elsewhere."""
        return [name for name in self._declarations if name not in self and not name.startswith("llvm.")]

    @property
    def definitions(self) -> Mapping[str, str]:
        """The text of each function and global, by name."""
        return self._definitions

    def declaration(self, name: str) -> str:
        """How another module names a function. If it is never called, only its address matters."""
        return self._declarations.get(name, f"declare void @{name}()") + " nounwind"

    def declare(self, name: str, result: str, arguments: Sequence[Val]) -> None:
        if name not in self._declarations:
            self._declarations[name] = f"declare {result} @{name}({', '.join(each.type for each in arguments)})"

    def define(self, name: str, prefix: str, rest: str) -> str:
        name = name or self._names.setdefault(prefix + rest, f"kernel{len(self._names)}")
        self._definitions[name] = f"define {prefix} @{name}{rest}"
        return name

    def table(self, numbers: Sequence[int | str]) -> str:
        """The name of a constant array of i64. A name among the numbers stands for that function's address."""
        words = (f"i64 ptrtoint (ptr @{each} to i64)" if isinstance(each, str) else f"i64 {each}" for each in numbers)
        text = f"[{len(numbers)} x i64] [{', '.join(words)}]"
        name = self._names.setdefault(text, f"table{len(self._names)}")
        return self.add_global(name, f"private constant {text}")

    def add_global(self, name: str, definition: str) -> str:
        self._definitions[name] = f"@{name} = {definition}"
        return name

    def text(self) -> str:
        declarations = (text for name, text in self._declarations.items() if name not in self)
        return "\n".join([*self._definitions.values(), *declarations, METADATA])
