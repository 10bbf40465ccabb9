"""Writes random valid modules whose results two correct engines agree on, nearly all of them bit for bit.

Four things would make engines differ, and each is kept in check:
- the order of a float sum: its terms are first made small whole numbers, so that every order is exact;
- the sign and payload of a NaN: it is replaced by one known NaN before anything looks at its bits;
- the last bits of a transcendental function: it only feeds short, well-conditioned tails that end in an output;
- the rounding inside a transform or a factorisation: see `random_routines`.
"""

import math

from random_patterns import PatternWriter
from random_scope import COMMON, INDEX_TYPES, Node, T, needed_lines, tuple_of, window_text

from hlotool.ir.shape import braced, joined

INTEGER_UNARY = "negate not popcnt count-leading-zeros"
INTEGER_BINARY = "add subtract multiply divide remainder maximum minimum and or xor power mulhi shift-left "
INTEGER_BINARY += "shift-right-logical shift-right-arithmetic"
UNARY = {
    "pred": "not",
    "signed": f"abs sign {INTEGER_UNARY}",
    "unsigned": INTEGER_UNARY,
    "float": "negate abs sign floor ceil round-nearest-even round-nearest-afz sqrt copy",
    "complex": "negate copy",
}
BINARY = {
    "pred": "and or xor add multiply maximum minimum",
    "signed": INTEGER_BINARY,
    "unsigned": INTEGER_BINARY,
    "float": "add add subtract multiply multiply divide remainder maximum minimum",
    "complex": "add subtract",
}
REDUCERS = {
    "pred": "and or xor",
    "signed": "add multiply maximum minimum and or xor",
    "unsigned": "add multiply maximum minimum and or xor",
    "float": "add add maximum minimum",
    "complex": "add",
}
FUNCTIONS = "exponential exponential-minus-one log log-plus-one logistic tanh erf rsqrt cbrt sine cosine tan sinh cosh "
FUNCTIONS += "asin acos atan asinh acosh atanh power atan2 exp2 log2"


class Writer(PatternWriter):
    """Each `op_` method adds one operation and gives its results."""

    def grow(self, count):
        names, weights = zip(*WEIGHTS.items(), strict=True)
        for name in self.rng.choices(names, weights, k=count):
            if self.depth < 3 or name not in ("while", "scan", "conditional", "call"):
                self.add(name)

    def add(self, name):
        results = getattr(self, f"op_{name}")()
        results = results if isinstance(results, list) else [results]
        self.pool += [x for x in results if math.prod(x.dims) <= max(2 * self.most, 50_000)]

    def arithmetic(self):
        """A value of a type that can hold whatever arithmetic on it gives."""
        x = self.pick()
        return self.convert(x, T.F32) if x.type.is_float and not x.type.format.has_nan else x

    def op_unary(self):
        x = self.arithmetic()
        return self.like(x, self.word(UNARY[x.type.kind]))

    def op_binary(self):
        x = self.arithmetic()
        y = (
            self.value(x.type, x.dims)
            if self.rng.random() < 0.8
            else self.constant(x.type, self.rng.randint(-1, 9), x.dims)
        )
        x, y = self.shuffled([x, y])
        return self.like(x, self.word(BINARY[x.type.kind]), y)

    def op_fma(self):
        x = self.convert(self.pick(), self.rng.choice([T.F32, T.F32, T.F64, T.BF16, T.F16, T.F8E5M2]))
        y = self.value(x.type, x.dims)
        # Less the rounded product, only the error that an unfused one would make is left.
        is_residue = self.rng.random() < 0.4
        z = self.like(self.like(x, "multiply", y), "negate") if is_residue else self.value(x.type, x.dims)
        return self.like(x, "fma", y, z)

    def op_convert(self):
        return self.convert(self.pick(), self.any_type())

    def op_select(self):
        x = self.pick("pred", "signed", "unsigned", "float")
        total = x.type.is_float and self.rng.random() < 0.3
        left, right = (self.with_known_nan(y) if total else y for y in (x, self.value(x.type, x.dims)))
        chosen, type = self.compare(left, right, self.word("EQ NE LT LE GT GE"), total), self.any_type()
        return [chosen, self.select(chosen, self.value(type, x.dims), self.value(type, x.dims))]

    def op_clamp(self):
        x = self.pick("signed", "unsigned", "float")
        low, high = (self.value(x.type, self.rng.choice([(), x.dims])) for _ in range(2))
        return self.emit(x.type, x.dims, "clamp", [low, x, high])

    def op_bits(self):
        x = self.pick("signed", "unsigned", "float")
        if x.type in (T.F16, T.BF16, T.F32, T.F64) and self.rng.random() < 0.5:
            bits = f"exponent_bits={self.rng.randint(2, 11)}, mantissa_bits={self.rng.randint(0, 24)}"
            return [self.emit(T.PRED, x.dims, "is-finite", [x]), self.like(x, "reduce-precision", attributes=bits)]
        fitting = [each for each in COMMON if not each.is_pred and x.type.bits % each.bits == 0]
        type = self.rng.choice(fitting or [x.type])
        dims = x.dims if type.bits == x.type.bits else (*x.dims, x.type.bits // type.bits)
        return self.emit(type, dims, "bitcast-convert", [self.with_known_nan(x)])

    def op_complex(self):
        x = self.convert(self.pick(), self.rng.choice([T.F32, T.F64]))
        return self.emit(T.C64 if x.type is T.F32 else T.C128, x.dims, "complex", [x, self.value(x.type, x.dims)])

    def op_iota(self):
        dims = self.pick().dims or (5,)
        type = self.rng.choice([each for each in COMMON if not each.is_pred])
        return self.emit(type, dims, "iota", attributes=f"iota_dimension={self.rng.randrange(len(dims))}")

    def op_broadcast(self):
        x = self.pick()
        extra = self.any_dims(self.rng.randint(1, 2) * (len(x.dims) < 4), self.most // max(math.prod(x.dims), 1))
        axes = sorted(self.rng.sample(range(len(x.dims) + len(extra)), len(x.dims)))
        old, new = iter(x.dims), iter(extra)
        dims = [next(old if axis in axes else new) for axis in range(len(x.dims) + len(extra))]
        return self.emit(x.type, dims, "broadcast", [x], f"dimensions={braced(axes)}")

    def op_transpose(self):
        x = self.pick()
        order = self.shuffled(range(len(x.dims)))
        return self.emit(x.type, [x.dims[axis] for axis in order], "transpose", [x], f"dimensions={braced(order)}")

    def op_reshape(self):
        x = self.pick()
        rest, dims = math.prod(x.dims), []
        for _ in range(self.rng.randint(0, 3)):
            dims.append(self.rng.choice([size for size in range(1, 70) if rest % size == 0] if rest else [1, 2]))
            rest //= dims[-1]
        dims = self.shuffled([*dims, rest])
        if self.rng.random() < 0.8 or not x.dims:
            return self.reshape(x, dims)
        laid_out = self.line(x.shape + braced(self.shuffled(range(len(x.dims)))), "copy", [x])
        return self.emit(x.type, dims, "bitcast", [laid_out])

    def op_reverse(self):
        x = self.pick()
        return self.like(x, "reverse", attributes=f"dimensions={braced(self.some_axes(len(x.dims)))}")

    def op_shuffle(self):
        x = self.pick()
        if not (axes := self.some_axes(len(x.dims))):
            return []
        shifts = braced(self.rng.randint(-9, 9) for _ in axes)
        return self.like(x, "shuffle", attributes=f"dimensions={braced(axes)}, mode=rotate, shifts={shifts}")

    def op_scalar(self):
        """Ops that leave a scalar as it is, around one that a product or a sum has just made."""
        x = self.reshape(x := self.pick(), [math.prod(x.dims)])
        type, operands = self.factors(x.dims, x.dims)
        x = self.emit(type, (), "dot", operands, "lhs_contracting_dims={0}, rhs_contracting_dims={0}")
        moves = {"transpose": "dimensions={}", "reverse": "dimensions={}", "broadcast": "dimensions={}", "reshape": ""}
        for opcode in self.rng.sample([*moves, "slice"], self.rng.randint(1, 3)):
            x = self.like(x, opcode, attributes=moves.get(opcode, "slice={}"))
        return self.positive_zero(x)

    def op_dynamic_size(self):
        """Ops on an array that is shorter than its bounds, whose results are static again."""
        x = self.pick("signed", "unsigned", "float")
        if not x.dims or 0 in x.dims or self.depth or self.is_large:
            return []
        axis = self.rng.randrange(len(x.dims))
        size = self.like(self.whole(self.value(T.S32, ()), T.S32, x.dims[axis] + 1), "abs")
        bounded = f"{x.type}[{joined(f'<={n}' if at == axis else n for at, n in enumerate(x.dims))}]"
        short = self.line(bounded, "set-dimension-size", [self.with_known_nan(x), size], f"dimensions={{{axis}}}")
        if self.rng.random() < 0.6:
            inner = self.nested()
            less = inner.close(inner.compare(inner.parameter(x.type), inner.parameter(x.type), self.word("LT GT")))
            short = self.line(bounded, "sort", [short], f"dimensions={{{axis}}}, is_stable=true, to_apply={less}")
        start = self.rng.randrange(x.dims[axis])
        cuts = ", ".join(f"[{start}:{start + 1}]" if at == axis else f"[0:{n}]" for at, n in enumerate(x.dims))
        return self.emit(x.type, (*x.dims[:axis], 1, *x.dims[axis + 1 :]), "slice", [short], f"slice={{{cuts}}}")

    def op_slice(self):
        x, cuts = self.pick(), []
        for size in x.dims:
            start = self.rng.randint(0, size // 2) * self.rng.randint(0, 1)
            cuts.append(range(start, self.rng.randint(min(start + 1, size), size), self.rng.choice([1, 1, 1, 2, 3])))
        ranges = ", ".join(f"[{cut.start}:{cut.stop}:{cut.step}]" for cut in cuts)
        return self.emit(x.type, map(len, cuts), "slice", [x], f"slice={{{ranges}}}")

    def op_pad(self):
        x = self.pick()
        if not x.dims:
            return []
        edges = [
            [self.rng.randint(-(size > 2), 3) for _ in range(2)] + [self.rng.choice([0, 0, 0, 1, 2])] for size in x.dims
        ]
        dims = [n + low + high + max(n - 1, 0) * gap for n, (low, high, gap) in zip(x.dims, edges, strict=True)]
        padding = "x".join("_".join(map(str, edge)) for edge in edges)
        return self.emit(x.type, dims, "pad", [x, self.value(x.type, ())], f"padding={padding}")

    def op_concatenate(self):
        x = self.pick()
        if not x.dims:
            return []
        axis = self.rng.randrange(len(x.dims))
        sizes = [self.rng.choice([x.dims[axis], 0, 1, 3, 8]) for _ in range(self.rng.randint(1, 3))]
        parts = [x, *(self.value(x.type, (*x.dims[:axis], size, *x.dims[axis + 1 :])) for size in sizes)]
        dims = (*x.dims[:axis], x.dims[axis] + sum(sizes), *x.dims[axis + 1 :])
        return self.emit(x.type, dims, "concatenate", self.shuffled(parts), f"dimensions={{{axis}}}")

    def part_of(self, dims):
        return [self.rng.choice([size, min(size, 1), self.rng.randint(min(size, 1), size)]) for size in dims]

    def op_dynamic_slice(self):
        x, type = self.pick(), self.rng.choice(INDEX_TYPES)
        sizes, starts = self.part_of(x.dims), [self.index((), size, type) for size in x.dims]
        if self.rng.random() < 0.5:
            return self.emit(x.type, sizes, "dynamic-slice", [x, *starts], f"dynamic_slice_sizes={braced(sizes)}")
        return self.like(x, "dynamic-update-slice", self.value(x.type, sizes), *starts)

    def indexing(self, x):
        """What gather and scatter have in common, under gather's names, and the dimensions of all windows together."""
        axes = self.shuffled(range(len(x.dims)))
        batching = axes[: len(axes) > 1 and self.rng.random() < 0.3]
        indexed = axes[len(batching) :][: self.rng.randint(1, 2)]
        collapsed = sorted(axis for axis in indexed if self.rng.random() < 0.6)
        sizes = [1 if axis in batching + collapsed else size for axis, size in enumerate(self.part_of(x.dims))]
        window = [size for axis, size in enumerate(sizes) if axis not in batching + collapsed]
        batch = self.any_dims(self.rng.randint(0, 2), 200 // max(math.isqrt(math.prod(window)), 1))
        batch_at = self.rng.randint(0, len(batch))
        batch[batch_at:batch_at] = [x.dims[axis] for axis in batching]
        vector_at = self.rng.randint(0, len(batch))
        is_implicit = len(indexed) == 1 and vector_at == len(batch) and self.rng.random() < 0.5
        index_dims = batch if is_implicit else [*batch[:vector_at], len(indexed), *batch[vector_at:]]
        offsets = sorted(self.rng.sample(range(len(batch) + len(window)), len(window)))
        windows, batches = iter(window), iter(batch)
        dims = [next(windows if axis in offsets else batches) for axis in range(len(batch) + len(window))]
        lists = [offsets, collapsed, indexed, batching, [batch_at + (batch_at >= vector_at)] * len(batching)]
        return self.index(index_dims, x.dims[indexed[0]]), [*map(braced, lists), vector_at], sizes, dims

    def op_gather(self):
        x = self.pick()
        if not x.dims or 0 in x.dims:
            return []
        indices, numbers, sizes, dims = self.indexing(x)
        keys = "offset_dims={}, collapsed_slice_dims={}, start_index_map={}, operand_batching_dims={}, "
        keys += "start_indices_batching_dims={}, index_vector_dim={}, slice_sizes={}"
        return self.emit(x.type, dims, "gather", [x, indices], keys.format(*numbers, braced(sizes)))

    def op_scatter(self):
        x = self.arithmetic()
        if not x.dims or 0 in x.dims:
            return []
        indices, numbers, _, dims = self.indexing(x)
        opcode = self.word(f"second {REDUCERS[x.type.kind]}" + " subtract" * (not x.type.is_pred))
        keys = "update_window_dims={}, inserted_window_dims={}, scatter_dims_to_operand_dims={}, "
        keys += "input_batching_dims={}, scatter_indices_batching_dims={}, index_vector_dim={}, to_apply={}"
        attributes = keys.format(*numbers, self.combiner(x.type, opcode))
        return self.like(x, "scatter", indices, self.value(x.type, dims), attributes=attributes)

    def reduction(self):
        x = self.arithmetic()
        is_ordered = x.type.is_integer and math.prod(x.dims) < 2000 and self.rng.random() < 0.2
        opcode = self.word("subtract second" if is_ordered else REDUCERS[x.type.kind])
        if opcode != "add":
            return x, self.value(x.type, ()), self.combiner(x.type, opcode)
        x = self.summable(x)
        return x, self.constant(x.type, self.rng.choice([0, 0, 1])), self.combiner(x.type, opcode)

    def op_reduce(self):
        x, init, reducer = self.reduction()
        axes = self.some_axes(len(x.dims)) if self.rng.random() < 0.6 else list(range(len(x.dims)))[-1:]
        kept = [axis for axis in range(len(x.dims)) if axis not in axes]
        attributes = f"dimensions={braced(axes)}, to_apply={reducer}"
        result = self.emit(x.type, [x.dims[axis] for axis in kept], "reduce", [x, init], attributes)
        if self.rng.random() < 0.5:
            return result
        spread = self.emit(x.type, x.dims, "broadcast", [result], f"dimensions={braced(kept)}")
        return [result, self.like(x, self.word(BINARY[x.type.kind]), spread)]

    def op_argmax(self):
        x = self.pick("signed", "unsigned", "float")
        if not x.dims:
            return []
        axis, inner = self.rng.randrange(len(x.dims)), self.nested()
        best, at, value, here = (inner.parameter(type) for type in (x.type, T.S32) * 2)
        tie = inner.like(inner.compare(best, value, "EQ"), "and", inner.compare(at, here, "LT"))
        better = inner.compare(best, value, self.word("GT LT"))
        if self.rng.random() < 0.5:
            better = inner.like(better, "or", inner.compare(best, best, "NE"))  # as in JAX, the first NaN wins
        else:
            x = self.without_nan(x)
        keep = inner.like(better, "or", tie)
        reducer = inner.close([inner.select(keep, best, value), inner.select(keep, at, here)])
        positions = self.emit(T.S32, x.dims, "iota", attributes=f"iota_dimension={axis}")
        results = [y._replace(dims=x.dims[:axis] + x.dims[axis + 1 :]) for y in (x, positions)]
        inits = [self.constant(x.type, 1), self.constant(T.S32, -1)]
        return self.variadic(results, "reduce", [x, positions, *inits], f"dimensions={{{axis}}}, to_apply={reducer}")

    def op_reduce_window(self):
        x, init, reducer = self.reduction()
        window, dims = self.any_window(x.dims)
        return self.emit(x.type, dims, "reduce-window", [x, init], f"{window_text(window)}, to_apply={reducer}")

    def op_select_and_scatter(self):
        x, inner = self.convert(self.pick(), self.rng.choice([T.F32, T.F32, T.F64, T.S32])), self.nested()
        window, dims = self.any_window(x.dims, dilate=False)
        select = inner.close(inner.compare(inner.parameter(x.type), inner.parameter(x.type), self.word("GE GT LE")))
        attributes = f"{window_text(window)}, select={select}, scatter={self.combiner(x.type, 'add')}"
        source = self.summable(self.value(x.type, dims))
        return self.like(x, "select-and-scatter", source, self.constant(x.type, 0), attributes=attributes)

    def factors(self, *all_dims):
        type = self.rng.choice([T.F32] * 5 + [T.F64, T.BF16, T.F16, T.S32, T.S8, T.U8, T.S64, T.C64, T.F8E4M3FN])
        result = {T.BF16: T.F32, T.F16: T.F32, T.S8: T.S32, T.F8E4M3FN: T.F32}.get(type, type)
        return self.rng.choice([type, result]), [self.summable(self.value(type, dims)) for dims in all_dims]

    def positive_zero(self, x):
        return self.like(x, "add", self.constant(x.type, 0, x.dims))

    def op_dot(self):
        batch = self.any_dims(self.rng.choice([0, 0, 1, 2]), 6)
        most = 600 if self.is_large else 140
        summed, left, right = (self.any_dims(self.rng.choice([0, 1, 1, 1, 1, 2]), most) for _ in range(3))
        sides, attributes, dims = [], [], list(batch)
        for side, free in (("lhs", left), ("rhs", right)):
            sizes = batch + summed + free
            order = self.shuffled(range(len(sizes)))
            places = [order.index(axis) for axis in range(len(batch + summed))]
            attributes += [f"{side}_batch_dims={braced(places[: len(batch)])}"]
            attributes += [f"{side}_contracting_dims={braced(places[len(batch) :])}"]
            sides.append([sizes[axis] for axis in order])
            dims += [sizes[axis] for axis in order if axis >= len(places)]
        type, operands = self.factors(*sides)
        return self.positive_zero(self.emit(type, dims, "dot", operands, ", ".join(attributes)))

    def op_convolution(self):
        choice, spatial = self.rng.choice, self.any_dims(self.rng.choice([0, 1, 2, 2, 2, 3]), 150)
        window, counts = self.any_window(spatial)
        many = [32, 67] * self.is_large
        feature_groups, batch_groups = choice([(1, 1), (1, 1), (1, 1), (2, 1), (3, 1), (1, 2)])
        batch, inputs, outputs = (
            choice([1, 2, 3]),
            choice([1, 3, 8, *many]),
            choice([1, 5, 17, *many]) * feature_groups * batch_groups,
        )
        digits, labels, all_dims = "012"[: len(spatial)], [], []
        for letters, sizes in (
            ("bf", [batch * batch_groups, inputs * feature_groups, *spatial]),
            ("io", [inputs, outputs, *(dim[0] for dim in window)]),
            ("bf", [batch, outputs, *counts]),
        ):
            order = self.shuffled(range(len(sizes)))
            labels.append("".join((letters + digits)[axis] for axis in order))
            all_dims.append([sizes[axis] for axis in order])
        reversal = f" rhs_reversal={'x'.join(choice('0001') for _ in spatial)}" * bool(spatial)
        attributes = f"{window_text(window)[:-1]}{reversal}}}, dim_labels={labels[0]}_{labels[1]}->{labels[2]}, "
        attributes += f"feature_group_count={feature_groups}, batch_group_count={batch_groups}"
        type, operands = self.factors(*all_dims[:2])
        return self.positive_zero(self.emit(type, all_dims[2], "convolution", operands, attributes))

    def op_sort(self):
        x = self.pick("pred", "signed", "unsigned", "float")
        if not x.dims:
            return []
        total = x.type.is_float and self.rng.random() < 0.6
        x = self.with_known_nan(x)
        if total and x.dims[-1] and self.rng.random() < 0.3:
            k = self.rng.randint(1, min(x.dims[-1], 20))
            results = [Node("", type, (*x.dims[:-1], k)) for type in (x.type, T.S32)]
            return self.variadic(results, "topk", [x], f"k={k}, largest={self.word('true true false')}")
        operands = [x, *(self.value(self.any_type(), x.dims) for _ in range(self.rng.randint(0, 2)))]
        if not total and len(operands) > 1:
            operands[0] = self.without_nan(x)  # with a second key, NaN would leave the order to the algorithm
        inner = self.nested()
        pairs = [(inner.parameter(y.type), inner.parameter(y.type)) for y in operands]
        if x.type.is_integer and self.rng.random() < 0.4:
            pairs[0] = [inner.like(y, "and", inner.constant(x.type, 5)) for y in pairs[0]]
        less = inner.compare(*pairs[0], self.word("LT GT"), total)
        if len(pairs) > 1 and operands[1].type.is_integer and self.rng.random() < 0.7:
            tie = inner.like(inner.compare(*pairs[0], "EQ", total), "and", inner.compare(*pairs[1], "LT"))
            first, second = self.shuffled([less, tie])
            less = inner.like(first, "or", second)
        axis = self.rng.randrange(len(x.dims))
        return self.variadic(
            operands, "sort", operands, f"dimensions={{{axis}}}, is_stable=true, to_apply={inner.close(less)}"
        )

    def op_map(self):
        x, inner = self.pick(), self.nested()
        operands = [x, self.value(self.any_type(), x.dims)]
        inner.pool = [inner.parameter(y.type) for y in operands]
        result = inner.arithmetic()
        for _ in range(self.rng.randint(1, 3)):
            other = inner.convert(self.rng.choice(inner.pool), result.type)
            result = inner.like(result, self.word(BINARY[result.type.kind]), other)
        attributes = f"dimensions={braced(range(len(x.dims)))}, to_apply={inner.close(result)}"
        return self.emit(result.type, x.dims, "map", operands, attributes)

    def on_tuple(self, nodes):
        inner = self.nested()
        inner.pool = inner.unpack(inner.line(tuple_of(nodes), "parameter", inside="0"), nodes)
        return inner

    def results_like(self, nodes):
        """After some work, values of the given shapes: new ones, swapped ones, or those that came in."""
        self.grow(self.rng.randint(1, 5))
        return [self.value(x.type, x.dims) for x in nodes]

    def op_while(self):
        # A limit that is known beforehand lets an engine unroll the loop.
        limit = self.constant(T.S32, self.rng.choice([0, 1, 2, 3, 2 if self.depth else 11]))
        if self.rng.random() < 0.6:
            limit = self.like(limit, "add", self.whole(self.value(T.S32, ()), T.S32, 3))
        state = [self.constant(T.S32, 0), limit, *(self.pick() for _ in range(self.rng.randint(1, 3)))]
        condition, body = self.on_tuple(state), self.on_tuple(state)
        more = condition.compare(*condition.pool[:2], "LT")
        counter, limit, *carried = body.pool
        results = body.results_like(carried)
        for at, x in enumerate(carried):
            if x.dims and self.rng.random() < 0.5:  # an update in place, as a scan writes its outputs
                part = body.value(x.type, self.part_of(x.dims))
                results[at] = body.like(x, "dynamic-update-slice", part, *[counter] * len(x.dims))
        following = body.like(counter, "add", body.constant(T.S32, 1))
        attributes = f"condition={condition.close(more)}, body={body.close([following, limit, *results])}"
        return self.variadic(state, "while", [self.line(tuple_of(state), "tuple", state)], attributes)

    def op_scan(self):
        x, carry, body = self.pick(), self.pick(), self.nested()
        axis = self.rng.randrange(len(x.dims) or 1)
        if not x.dims or x.dims[axis] > (4 if self.depth or self.is_large else 20):
            return []
        row = x.dims[:axis] + x.dims[axis + 1 :]
        body.pool = [body.parameter(x.type, row), body.parameter(carry.type, carry.dims)]
        attributes = f"dimensions={{{axis}}}, num_carries=1, is_reverse={self.word('true false')}, "
        attributes += f"to_apply={body.close(body.results_like(body.pool[:]))}"
        return self.variadic([x, carry], "scan", [x, carry], attributes)

    def op_conditional(self):
        results, is_pred, names, operands = [self.pick(), self.pick()], self.rng.random() < 0.5, [], []
        for _ in range(2 if is_pred else self.rng.randint(1, 3)):
            given = [self.pick() for _ in range(self.rng.randint(1, 3))]
            branch = self.on_tuple(given)
            names.append(branch.close(branch.results_like(results)))
            operands.append(self.line(tuple_of(given), "tuple", given))
        selector = self.value(T.PRED, ()) if is_pred else self.index((), len(names), T.S32)
        keys = (
            "true_computation={}, false_computation={}".format(*names)
            if is_pred
            else f"branch_computations={braced(names)}"
        )
        return self.variadic(results, "conditional", [selector, *operands], keys)

    def op_call(self):
        operands, inner = [self.pick() for _ in range(self.rng.randint(1, 3))], self.nested()
        inner.pool = [inner.parameter(x.type, x.dims) for x in operands]
        inner.grow(self.rng.randint(1, 5))
        results = inner.pool[-self.rng.randint(1, 2) :]
        needed = needed_lines(inner.lines, results)
        # A fusion must use all that it holds, parameters too.
        is_call = self.rng.random() < 0.4 or sum(line.opcode == "parameter" for line in needed) < len(operands)
        inner.lines = inner.lines if is_call else needed
        name = inner.close(results if len(results) > 1 else results[0])
        if is_call:
            return self.variadic(results, "call", operands, f"to_apply={name}")
        return self.variadic(results, "fusion", operands, f"kind=kLoop, calls={name}")

    def inexact_tail(self):
        """A value that engines need only get nearly, and how many units in the last place they may differ by."""
        x = self.convert(self.pick(), self.rng.choice([T.F32] * 4 + [T.F64, T.BF16, T.F16]))
        if not x.dims or self.rng.random() < 0.7:
            opcode = self.word(FUNCTIONS)
            others = [self.value(x.type, x.dims)] if opcode in ("power", "atan2") else []
            return self.like(x, opcode, *others), 8 if x.type.bits > 16 else 1
        # A softmax: its sum has only positive terms.
        x = self.emit(x.type, x.dims, "clamp", [self.constant(x.type, -2), x, self.constant(x.type, 2)])
        weights, axis = self.like(x, "exponential"), self.rng.randrange(len(x.dims))
        kept = [each for each in range(len(x.dims)) if each != axis]
        attributes = f"dimensions={{{axis}}}, to_apply={self.combiner(x.type, 'add')}"
        total = self.emit(
            x.type, [x.dims[at] for at in kept], "reduce", [weights, self.constant(x.type, 0)], attributes
        )
        total = self.emit(x.type, x.dims, "broadcast", [total], f"dimensions={braced(kept)}")
        return self.like(weights, "divide", total), 16 + min(x.dims[axis], 256) // 2 if x.type.bits > 16 else 3


WEIGHTS = {
    **{"binary": 14, "unary": 6, "convert": 5, "select": 4, "broadcast": 4, "transpose": 4, "reshape": 4, "reduce": 6},
    **dict.fromkeys(["slice", "pad", "concatenate", "dynamic_slice", "dot", "while"], 3),
    **dict.fromkeys(["gather", "scatter", "sort", "bits", "reverse", "reduce_window"], 2),
    **dict.fromkeys(["clamp", "iota", "argmax", "select_and_scatter", "convolution", "conditional", "call"], 1.2),
    **dict.fromkeys(["complex", "map", "scan", "shuffle", "scalar", "dynamic_size"], 0.6),
    "fma": 2,
    **dict.fromkeys(["fft", "cholesky", "triangular_solve", "lapack", "random_bits", "ragged_dot"], 0.6),
}
