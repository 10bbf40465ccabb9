"""Random instances of the patterns that have kernels of their own, which single random ops would hardly ever form."""

from random_routines import RoutineWriter
from random_scope import T, tuple_of, window_text

from hlotool.ir.shape import braced

NARROW_PAIRS = [(T.S8, T.S8)] * 3 + [
    (T.U8, T.S8),
    (T.S8, T.U8),
    (T.U8, T.U8),
    (T.S16, T.S16),
    (T.S16, T.U8),
    (T.S4, T.S8),
]
PLAIN = [T.F32] * 4 + [T.S32, T.F64, T.BF16, T.S8, T.U16]


class PatternWriter(RoutineWriter):
    """Values of this size come from parameters, so all of these need the entry computation."""

    def own(self, type, dims):
        return self.summable(self.parameter(type, tuple(dims)))

    def transposed(self, x, order):
        return self.emit(x.type, [x.dims[axis] for axis in order], "transpose", [x], f"dimensions={braced(order)}")

    def cut(self, x, axis, start, stop):
        ranges = ", ".join(f"[{start}:{stop}]" if at == axis else f"[0:{size}]" for at, size in enumerate(x.dims))
        return self.emit(
            x.type, (*x.dims[:axis], stop - start, *x.dims[axis + 1 :]), "slice", [x], f"slice={{{ranges}}}"
        )

    def joined(self, parts, axis):
        dims = list(parts[0].dims)
        dims[axis] = sum(part.dims[axis] for part in parts)
        return self.emit(parts[0].type, dims, "concatenate", parts, f"dimensions={{{axis}}}")

    def spread(self, x, dims, axes):
        return self.emit(x.type, dims, "broadcast", [x], f"dimensions={braced(axes)}")

    def reduced(self, x, axes, opcode="add"):
        dims = [size for at, size in enumerate(x.dims) if at not in axes]
        attributes = f"dimensions={braced(axes)}, to_apply={self.combiner(x.type, opcode)}"
        return self.emit(x.type, dims, "reduce", [x, self.constant(x.type, 0)], attributes)

    def contracted(self, type, x, y, axes, batch=0):
        """`axes` has the contracted one of each side."""
        dims = [n for at, n in enumerate(x.dims) if at != axes[0]]
        dims += [n for at, n in enumerate(y.dims) if at != axes[1] and at >= batch]
        sides = [
            f"{side}_batch_dims={braced(range(batch))}, {side}_contracting_dims={{{axis}}}"
            for side, axis in zip(("lhs", "rhs"), axes, strict=True)
        ]
        return self.like(self.emit(type, dims, "dot", [x, y], ", ".join(sides)), "add", self.constant(type, 0, dims))

    def sampled(self, x):
        """Large arrays leave the pool, so sums along each side stand for them."""
        weights = self.emit(x.type, x.dims, "iota", attributes=f"iota_dimension={self.rng.randrange(len(x.dims))}")
        x = self.like(self.convert(x, T.S32), "multiply", self.convert(weights, T.S32))
        return [self.reduced(x, [at for at in range(len(x.dims)) if at != axis]) for axis in range(len(x.dims))]

    def op_narrow_dot(self):
        choice, is_float = self.rng.choice, self.rng.random() < 0.3
        batch = choice([[], [], [2]])
        rows, columns = (choice([130, 200, 257] if is_float else [16, 19, 40, 67]) for _ in range(2))
        depth = choice([497, 512, 530] if is_float else [2, 3, 4, 7, 64, 130, 1031])
        types, result = ((T.BF16, T.BF16), T.F32) if is_float else (choice(NARROW_PAIRS), T.S32)
        operands, axes = [], []
        for type, free in zip(types, (rows, columns), strict=True):
            dims = self.shuffled([free, depth]) if free != depth else [free, depth]
            x, axis = self.own(type, batch + dims), len(batch) + (dims[1] == depth)
            if self.rng.random() < 0.3:
                x, axis = (
                    self.transposed(x, [*range(len(batch)), len(batch) + 1, len(batch)]),
                    2 * len(batch) + 1 - axis,
                )
            operands.append(x)
            axes.append(axis)
        if types[0] is not types[1] or self.rng.random() < 0.3:
            operands = [self.convert(x, result) for x in operands]
        found = self.contracted(result, *operands, axes, len(batch))
        return [found, *self.sampled(found)]

    def op_narrow_convolution(self):
        choice, spatial = self.rng.choice, [self.rng.randint(5, 14) for _ in range(2)]
        window, counts = self.any_window(spatial)
        groups, inputs, outputs = choice([1, 1, 1, 2]), choice([2, 3, 4, 6, 8, 20]), choice([16, 19, 40])
        taps, types = [dim[0] for dim in window], choice(NARROW_PAIRS)
        if self.rng.random() < 0.5:
            labels, dims = "b01f_01io->b01f", ([2, *spatial, inputs * groups], [*taps, inputs, outputs * groups])
            result = [2, *counts, outputs * groups]
        else:
            labels, dims = "bf01_oi01->bf01", ([2, inputs * groups, *spatial], [outputs * groups, inputs, *taps])
            result = [2, outputs * groups, *counts]
        operands = [self.convert(self.own(type, each), T.S32) for type, each in zip(types, dims, strict=True)]
        attributes = f"{window_text(window)}, dim_labels={labels}, feature_group_count={groups}"
        return self.emit(T.S32, result, "convolution", operands, attributes)

    def op_gram(self):
        batch, type = self.rng.choice([[], [], [3]]), self.rng.choice([T.F32, T.F32, T.F64, T.S32, T.U8, T.BF16])
        x = self.own(type, [*batch, *(self.rng.choice([160, 171, 256, 300, 520]) for _ in range(2))])
        axis = len(batch) + self.rng.randint(0, 1)
        found = self.contracted({T.U8: T.S32, T.BF16: T.F32}.get(type, type), x, x, (axis, axis), len(batch))
        return [found, *self.sampled(found)]

    def op_points(self):
        """Some steps on an array whose last dimension is short."""
        choice, type = self.rng.choice, self.rng.choice([T.F32] * 3 + [T.F64, T.S32, T.S8])
        width, leading = (
            choice([2, 3, 3, 3, 4, 5, 7, 8, 9, 16]),
            choice([[1031], [1500], [67, 33], [130, 16], [300, 5]]),
        )
        x, last, found = self.own(type, [*leading, width]), len(leading), []
        for step in self.rng.sample(["norm", "offset", "stack", "rotate", "turn", "centre", "pick", "greatest"], 3):
            match step:
                case "norm" | "greatest":
                    found.append(self.reduced(x, [last], "add" if step == "norm" else "maximum"))
                    x = self.like(x, "subtract", self.spread(found[-1], x.dims, range(last)))
                case "offset":
                    x = self.like(x, "multiply", self.spread(self.own(type, [width]), x.dims, [last]))
                case "stack":
                    parts = [self.cut(x, last, at, at + 1) for at in self.shuffled(range(width))]
                    x = self.joined(
                        [self.like(part, "negate") if self.rng.random() < 0.5 else part for part in parts], last
                    )
                case "rotate":
                    x = self.contracted(type, x, self.own(type, [width, width]), (last, 0))
                case "turn":
                    found.append(self.transposed(x, [*range(last - 1), last, last - 1]))
                    x = self.transposed(self.like(found[-1], "negate"), [*range(last - 1), last, last - 1])
                case "centre":
                    found.append(self.reduced(self.summable(x), [last - 1]))
                case "pick":
                    numbers = f"offset_dims={{{last}}}, collapsed_slice_dims={{0}}, start_index_map={{0}}, "
                    numbers += f"index_vector_dim={last}, slice_sizes={{1,{width}}}"
                    operands = [self.own(type, [50, width]), self.index(leading, 50)]
                    x = self.like(x, "add", self.emit(type, x.dims, "gather", operands, numbers))
        zeros = (self.like(each, "add", self.constant(type, 0, each.dims)) for each in (*found, x))
        return list(zeros)

    def shifted(self, x):
        """As a stencil reads a field: rolled, or with a constant beyond the edge."""
        axis, by = self.rng.randrange(len(x.dims)), self.rng.choice([1, 1, 2])
        size = x.dims[axis]
        match self.word("roll pad append"):
            case "roll":
                return self.joined([self.cut(x, axis, by, size), self.cut(x, axis, 0, by)], axis)
            case "pad":
                padding = "x".join(
                    "2_2" if at == axis or self.rng.random() < 0.3 else "0_0" for at in range(len(x.dims))
                )
                dims = [n + 4 * (edge == "2_2") for n, edge in zip(x.dims, padding.split("x"), strict=True)]
                wide = self.emit(x.type, dims, "pad", [x, self.constant(x.type, 1)], f"padding={padding}")
                for at, n in enumerate(x.dims):
                    start = self.rng.randint(0, dims[at] - n)
                    wide = self.cut(wide, at, start, start + n)
                return wide
        edge = self.constant(x.type, 2, (*x.dims[:axis], by, *x.dims[axis + 1 :]))
        return self.cut(self.joined([x, edge], axis), axis, by, size + by)

    def stencil(self, x):
        if len(x.dims) == 3 and x.dims[0] <= 4:  # its components, each from others
            parts = [self.cut(x, 0, at, at + 1) for at in range(x.dims[0])]
            flat = [self.reshape(part, x.dims[1:]) for part in parts]
            mixed = (self.like(self.shifted(self.rng.choice(flat)), "subtract", self.rng.choice(flat)) for _ in flat)
            return self.joined([self.reshape(each, parts[0].dims) for each in mixed], 0)
        return self.like(
            self.shifted(x), self.word("add subtract maximum"), self.shifted(self.rng.choice([x, self.shifted(x)]))
        )

    def op_stencil_loop(self):
        type, dims = (
            self.rng.choice(PLAIN),
            self.rng.choice([[9001], [90, 100], [3, 50, 67], [2, 130, 33], [20, 21, 22]]),
        )
        state = [self.constant(T.S32, 0), self.own(type, dims), self.own(type, dims)]
        condition, body = self.on_tuple(state), self.on_tuple(state)
        more = condition.compare(condition.pool[0], condition.constant(T.S32, self.rng.choice([1, 9, 10, 13])), "LT")
        counter, old, now = body.pool
        new = body.like(old, "add", body.stencil(now))
        carried = self.rng.choice([[now, new], [new, body.like(now, "subtract", body.stencil(new))], [old, new]])
        following = body.like(counter, "add", body.constant(T.S32, 1))
        attributes = f"condition={condition.close(more)}, body={body.close([following, *carried])}"
        return self.variadic(state, "while", [self.line(tuple_of(state), "tuple", state)], attributes)[1:]

    def op_neighbours(self):
        """A stack of shifted fields, perhaps weighted, that is reduced again."""
        choice = self.rng.choice
        x = self.own(choice(PLAIN), choice([[7], [301], [9, 12], [40, 67]]))
        axis = self.rng.randint(0, len(x.dims))
        dims = (*x.dims[:axis], 1, *x.dims[axis:])
        layers = [self.reshape(self.shifted(x), dims) for _ in range(choice([2, 3, 5, 9]))]
        if len(layers) > 3 and self.rng.random() < 0.5:  # as JAX joins many
            layers = [self.joined(layers[:2], axis), self.joined(layers[2:], axis)]
        stack = weighted = self.joined(layers, axis)
        if self.rng.random() < 0.5:
            weights = self.spread(self.own(x.type, [stack.dims[axis]]), stack.dims, [axis])
            weighted, type = self.like(stack, "multiply", weights), choice([T.F32, T.S32])
            may_round = type.is_float and x.type.is_integer  # and the sum would then depend on its order
            weighted = self.whole(weighted, type, 1000) if may_round else self.convert(weighted, type)
        axes = sorted({axis, choice([axis, self.rng.randrange(len(dims))])})
        return [self.reduced(weighted, axes, choice(["add", "maximum"])), *[stack] * (self.rng.random() < 0.3)]

    def op_reordered_rows(self):
        """As in attention with grouped heads: large scores are transposed, masked, normalised and multiplied."""
        leading, length = self.shuffled([2, 3, self.rng.choice([128, 171])]), self.rng.choice([1400, 2048])
        scores = self.contracted(T.F32, self.own(T.F32, [*leading, 3]), self.own(T.F32, [3, length]), (3, 0))
        x = self.transposed(scores, [*self.shuffled(range(3)), 3])
        axis = self.rng.randrange(3)
        mask = self.spread(self.parameter(T.PRED, (x.dims[axis], length)), x.dims, [axis, 3])
        x = self.select(mask, x, self.constant(T.F32, -1, x.dims))
        x = self.like(x, "subtract", self.spread(self.reduced(x, [3], "maximum"), x.dims, range(3)))
        mixed = self.contracted(T.F32, x, self.own(T.F32, [length, self.rng.choice([8, 40])]), (3, 0))
        return [mixed, self.reduced(self.convert(x, T.S32), [axis, 3])]


PATTERNS = ["points", "stencil_loop", "neighbours", "narrow_dot", "narrow_convolution", "gram", "reordered_rows"]
