"""From expressions to instructions, for one element or for a vector of them."""

from collections.abc import Callable, Mapping, Sequence

from hlotool.interp.codegen import arithmetic, numbers
from hlotool.interp.codegen.expressions import Affine, Expr, walk
from hlotool.interp.codegen.lanes import Lanes, are_neighbours, runs_to_load, runs_to_store
from hlotool.interp.codegen.llvm import Function, Val, Variable, prefetch
from hlotool.interp.codegen.nodes import Node
from hlotool.interp.codegen.numbers import Number
from hlotool.ir.types import ElementType

_WORTH_A_BRANCH = 3  # loads and operations that it may skip
_SCALAR = Lanes()


class Emitter:
    """Emits each expression once. `variables` holds i64 scalars, and one that is missing is 0.

    They are the values in the first of the `lanes`. Whatever is the same in all lanes stays a scalar.
    """

    def __init__(
        self,
        function: Function,
        pointer_to: Callable[[Node], Val],
        variables: Mapping[Expr, Val],
        lanes: Lanes = _SCALAR,
        arguments: Sequence[Number] = (),
    ) -> None:
        self._function = function
        self._pointer_to = pointer_to
        self._variables = variables
        self._lanes = lanes
        self._varying = lanes.loops
        self._arguments = arguments
        self._values: dict[Expr, Number] = {}

    def value(self, expr: Expr) -> Number:
        if expr not in self._values:
            self._values[expr] = self._compute(expr)
        return self._values[expr]

    def assume(self, expr: Expr, number: Number) -> None:
        """Take an expression's value as given, and never emit it."""
        self._values[expr] = number

    def apply(self, function: Sequence[Expr], arguments: Sequence[Number]) -> list[Number]:
        emitter = Emitter(self._function, self._pointer_to, {}, arguments=arguments)
        return [emitter.value(result) for result in function]

    def _compute(self, expr: Expr) -> Number:
        match expr.op:
            case "constant":
                return numbers.constant(self._function, expr.type, expr.data)
            case "argument":
                return self._arguments[int(expr.data)]
            case "load":
                return self.load(expr.data[0], expr.type, expr.data[1])
            case "index":
                return (self._each_lane(expr.data, numbers.register_type(expr.type)),)
            case "piece":
                return self._piece(expr)
        operands = [self.value(operand) for operand in expr.operands]
        type = expr.operands[-1].type
        match expr.op:
            case "quotient":
                return (operands[0][0] // expr.data,)
            case "modulo":
                return (operands[0][0] % expr.data,)
            case "within":
                return (self._is_within(expr),)
            case "clamped" | "confined":
                index = self._widened_index(expr)
                index = index.greatest(0) if type.is_signed else index
                return (index.intrinsic("umin", expr.data).resize(numbers.register_type(expr.type)),)
        return arithmetic.compute(expr.op, operands, type, expr.type, expr.data)

    def _widened_index(self, expr: Expr) -> Val:
        """The operand of an expression whose data is a limit, in a type that holds the limit."""
        (index,) = expr.operands
        wide = "i32" if index.type.bits <= 32 and expr.data < 1 << 31 else "i64"
        return self.value(index)[0].resize(wide, index.type.is_signed)

    def _is_within(self, expr: Expr) -> Val:
        return self._widened_index(expr).compare("ule", expr.data)

    def _piece(self, expr: Expr) -> Number:
        """Where all lanes lie in the same piece of an array, only that piece is computed."""
        test, *pieces = expr.operands
        (is_first,) = self.value(test)
        work = sum(each not in self._values and not each.is_bookkeeping for each in walk(pieces))
        if is_first.lanes > 1 or work < _WORTH_A_BRANCH:
            return numbers.each(is_first.select, *map(self.value, pieces))
        lanes, known = self._lanes.total if self._varies(expr) else 1, self._values
        zero = self._function.const(numbers.register_type(expr.type), 0, lanes)
        results = [Variable(zero) for _ in range(1 + expr.type.is_complex)]
        for condition, piece in zip((is_first, ~is_first), pieces, strict=True):
            self._values = dict(known)  # what a branch computes is unknown outside it
            with self._function.when(condition):
                for result, part in zip(results, self.value(piece), strict=True):
                    result.set(part)
        self._values = known
        return tuple(result.get() for result in results)

    def _varies(self, expr: Expr) -> bool:
        return not self._varying.isdisjoint(expr.variables)

    def _first_lane(self, affine: Affine) -> Val:
        """The part of a sum that the lanes share."""
        total = None
        for term, factor in affine.terms:
            if term.op == "variable":
                value = self._variables.get(term)
            else:
                value = None if self._varies(term) else self.value(term)[0].resize("i64", signed=False)
            if value:
                value = value if factor == 1 else value.binary("mul nsw", factor)
                total = total.binary("add nsw", value) if total else value
        if total is None:
            return self._function.index(affine.constant)
        return total.binary("add nsw", affine.constant) if affine.constant else total

    def _lane_offsets(self, affine: Affine, scalar: str) -> Val | None:
        """What each lane adds to that."""
        linear = self._lanes.linear_part(affine)
        total = self._function.vector(scalar, linear) if any(linear) else None
        for term, factor in affine.terms:
            if term.op != "variable" and self._varies(term):
                part = self.value(term)[0].resize(scalar, signed=False) * factor
                total = total + part if total else part
        return total.splat(self._lanes.total) if total else None

    def _each_lane(self, affine: Affine, scalar: str) -> Val:
        first, offsets = self._first_lane(affine).resize(scalar), self._lane_offsets(affine, scalar)
        return first + offsets if offsets else first

    def load(self, node: Node, type: ElementType, offset: Affine) -> Number:
        scalar, parts, lanes = numbers.memory_type(type), 1 + type.is_complex, self._lanes.total
        offsets = self._lanes.offsets(offset)
        if offsets is None and parts == 1 and (masked := self._lanes.masked(offset)):
            return (numbers.decode(self._load_masked(node, scalar, *masked), type),)
        first = self._pointer_to(node).at(f"[{parts} x {scalar}]", self._first_lane(offset))
        if offsets and not any(offsets):
            raw = [first.at(scalar, part).load(scalar) if part else first.load(scalar) for part in range(parts)]
        elif offsets and are_neighbours(offsets) and parts == 1:
            raw = [first.load(scalar, lanes)]
        elif offsets and (runs := runs_to_load(offsets)):
            raw = _load_runs(first, scalar, parts, offsets, runs)
        else:
            distances = self._lane_offsets(offset, "i32" if node.bytes < 1 << 31 else "i64")
            assert distances
            pointers = first.at(f"[{parts} x {scalar}]", distances)
            raw = [pointers.load(scalar)]
            if parts == 2:
                raw.append(pointers.at(scalar, self._function.const("i64", 1, lanes)).load(scalar))
        return tuple(numbers.decode(each, type) for each in raw)

    def _load_masked(self, node: Node, scalar: str, offset: Affine, confining: Sequence[Expr]) -> Val:
        is_inside, *others = (self._is_within(term).splat(self._lanes.total) for term in confining)
        for other in others:
            is_inside &= other
        return self._pointer_to(node).at(scalar, self._first_lane(offset)).load_where(is_inside, scalar)

    def prefetch(self, load: Expr, distance: int) -> None:
        """Ask for the cache lines that lie some bytes beyond those of a load of neighbours."""
        node, offset = load.data
        first = self._pointer_to(node).at(f"[{load.type.bytes} x i8]", self._first_lane(offset))
        for line in range(0, self._lanes.total * load.type.bytes, 64):
            prefetch(first.at("i8", distance + line))

    def stream(self, node: Node, offset: Affine, number: Number, align: int) -> None:
        """Store real neighbours, at an aligned address, past the caches."""
        first = self._pointer_to(node).at(numbers.memory_type(node.type), self._first_lane(offset))
        first.stream(numbers.encode(number[0], node.type).splat(self._lanes.total), align)

    def store(self, node: Node, offset: Affine, number: Number) -> None:
        scalar, parts, lanes = numbers.memory_type(node.type), len(number), self._lanes.total
        first = self._pointer_to(node).at(f"[{parts} x {scalar}]", self._first_lane(offset))
        raw, offsets = [numbers.encode(part, node.type).splat(lanes) for part in number], self._lanes.offsets(offset)
        assert offsets
        if are_neighbours(offsets) and parts == 1:
            first.store(raw[0])
            return
        lane_at = {place: lane for lane, place in enumerate(offsets)}
        for run in runs_to_store(offsets):
            target = first.at(scalar, run.start * parts)
            if len(run) == 1:
                for part, values in enumerate(raw):
                    target.at(scalar, part).store(values.lane(lane_at[run.start]))
            else:
                picks = [lane_at[place] + part * lanes for place in run for part in range(parts)]
                target.store(raw[0].shuffle(picks, raw[-1]))


def _load_runs(first: Val, scalar: str, parts: int, offsets: Sequence[int], runs: Sequence[range]) -> list[Val]:
    """The lanes of each part of a number, picked from runs of elements that are loaded whole."""
    found: list[Val] = []
    for run in runs:
        span = first.at(scalar, run.start * parts).load(scalar, len(run) * parts)
        places = [place - run.start if place in run else 0 for place in offsets]
        picked = [span.shuffle([place * parts + part for place in places]) for part in range(parts)]
        blend = [lane + len(offsets) * (place in run) for lane, place in enumerate(offsets)]
        found = [old.shuffle(blend, new) for old, new in zip(found, picked, strict=True)] if found else picked
    return found
