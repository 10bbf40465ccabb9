"""The one table of opcodes. The parser, printer, verifier and converters are driven by it."""

from hlotool.ir import attrs as a
from hlotool.ir.graph import Inst
from hlotool.ir.infer import calls, collectives, elementwise, indexing, linalg, movement, reductions, state
from hlotool.ir.infer.base import ShapeError, as_declared
from hlotool.ir.op import Infer, Op, StartState, Trait
from hlotool.ir.shape import Shape

ANY = (0, None)
SOME = (1, None)
CHEAP = Trait.ELEMENTWISE
COSTLY = Trait.ELEMENTWISE | Trait.COSTLY
COMMUTES = Trait.ELEMENTWISE | Trait.COMMUTATIVE
EXACT = Trait.EXACT_TYPE
EFFECT = Trait.SIDE_EFFECT | Trait.COSTLY
COLLECTIVE = Trait.COLLECTIVE | Trait.COSTLY
FLOW = Trait.CONTROL_FLOW | Trait.RUNS_CALLEE | Trait.COSTLY | EXACT
TUPLING = Trait.TUPLING | Trait.ALIAS | Trait.CARRIES_ASYNC | EXACT
MARKS = Trait.IDENTITY | Trait.ALIAS | Trait.NO_TRAFFIC | Trait.COSTLY
RELAYS = Trait.RELAY | Trait.ASYNC | Trait.COSTLY | EXACT
TRANSFER = Trait.TRANSFER | Trait.ASYNC | EFFECT | EXACT
APPROXIMATE = COSTLY | Trait.APPROXIMATE
VIEW = Trait.VIEW | Trait.MOVES
REARRANGES = VIEW | Trait.REARRANGES
PRODUCT = Trait.PRODUCT | Trait.COSTLY
SUMS = COLLECTIVE | Trait.REDUCES_DEVICES
WHOLE: tuple[int, ...] = ()  # the path of a value within itself
OPERANDS_AND_RESULT = StartState(operands_at=0, result_at=1)


def _unary(names: str, infer: Infer, traits: Trait, attrs: type[a.Accuracy] | None = None) -> list[Op]:
    return [Op(name, 1, infer, attrs or type(a.NO_ATTRS), traits) for name in names.split()]


def _binary(names: str, infer: Infer, traits: Trait) -> list[Op]:
    return [Op(name, 2, infer, traits=traits) for name in names.split()]


def _with_async_pair(op: Op, start: Infer | None = None) -> list[Op]:
    """A collective, its start and its done. Without a shape rule of its own, the start gives the result itself."""
    arity, halves = (op.min_operands, op.max_operands), Trait.ASYNC | Trait.SIDE_EFFECT
    state = OPERANDS_AND_RESULT if start else None
    done, path = (collectives.started_result, (1,)) if start else (elementwise.same_shape, WHOLE)
    return [
        op,
        Op(
            f"{op.name}-start",
            arity,
            start or op.infer,
            op.attrs,
            op.traits | halves | Trait.START,
            state=state,
            plain=op.name,
        ),
        Op(f"{op.name}-done", 1, done, traits=COLLECTIVE | halves | Trait.DONE, passes_on=path, plain=op.name),
    ]


_TABLE = [
    Op("parameter", 0, as_declared, a.Parameter, EXACT),
    Op("constant", 0, state.constant, a.Constant, EXACT),
    Op("iota", 0, movement.iota, a.Iota),
    # Elementwise
    *_unary("ceil floor round-nearest-afz round-nearest-even", elementwise.real_function, CHEAP),
    *_unary("erf cbrt", elementwise.real_function, APPROXIMATE, a.Accuracy),
    *_unary("cosine sine tan sinh", elementwise.complex_function, CHEAP | Trait.APPROXIMATE, a.Accuracy),
    *_unary("acos acosh asin asinh atan atanh cosh", elementwise.complex_function, APPROXIMATE, a.Accuracy),
    *_unary(
        "exponential exponential-minus-one log log-plus-one", elementwise.complex_function, APPROXIMATE, a.Accuracy
    ),
    *_unary("exp2 log2 logistic rsqrt tanh", elementwise.complex_function, APPROXIMATE, a.Accuracy),
    *_unary("sqrt", elementwise.complex_function, COSTLY, a.Accuracy),
    *_unary("real imag", elementwise.complex_part, CHEAP),
    *_unary("count-leading-zeros popcnt", elementwise.bit_count, CHEAP),
    *_unary("abs", elementwise.magnitude, CHEAP),
    *_unary("sign", elementwise.sign, CHEAP),
    *_unary("negate", elementwise.arithmetic, CHEAP),
    *_unary("not", elementwise.bitwise, CHEAP),
    *_unary("is-finite", elementwise.is_finite, CHEAP),
    *_unary("copy", elementwise.same_shape, CHEAP | Trait.IDENTITY),
    *_unary("convert", elementwise.convert, CHEAP),
    *_unary("bitcast-convert", elementwise.bitcast_convert, CHEAP),
    Op("reduce-precision", 1, elementwise.reduce_precision, a.ReducePrecision, CHEAP),
    *_binary("add multiply maximum minimum", elementwise.common_shape, COMMUTES),
    *_binary("and or xor", elementwise.bitwise, COMMUTES),
    *_binary("mulhi", elementwise.bit_count, COMMUTES),
    *_binary("subtract shift-left shift-right-arithmetic shift-right-logical", elementwise.arithmetic, CHEAP),
    *_binary("atan2", elementwise.atan2, APPROXIMATE),
    *_binary("divide remainder", elementwise.arithmetic, COSTLY),
    *_binary("power", elementwise.arithmetic, APPROXIMATE),
    *_binary("complex", elementwise.make_complex, CHEAP),
    *_binary("stochastic-convert", elementwise.stochastic_convert, CHEAP),
    Op("fma", 3, elementwise.real_function, traits=CHEAP),
    Op("compare", 2, elementwise.compare, a.Compare, CHEAP),
    Op("select", 3, elementwise.select, traits=CHEAP),
    Op("clamp", 3, elementwise.clamp, traits=CHEAP),
    Op("map", SOME, reductions.map_elements, a.Map, COSTLY),
    # Data movement
    Op("bitcast", 1, as_declared, traits=REARRANGES | Trait.ALIAS | EXACT),
    Op("broadcast", 1, movement.broadcast, a.Broadcast, VIEW),
    Op("reshape", 1, movement.reshape, a.Reshape, REARRANGES),
    Op("dynamic-reshape", SOME, movement.dynamic_reshape, traits=Trait.RESIZES),
    Op("transpose", 1, movement.transpose, a.Dimensions, REARRANGES),
    Op("reverse", 1, movement.reverse, a.Dimensions, REARRANGES),
    Op("shuffle", 1, movement.shuffle, a.Shuffle, Trait.MOVES | Trait.REARRANGES),
    Op("concatenate", SOME, movement.concatenate, a.Dimensions, Trait.MOVES),
    Op("pad", 2, movement.pad, a.Pad, Trait.MOVES),
    Op("slice", 1, movement.static_slice, a.Slice, VIEW),
    Op("dynamic-slice", SOME, indexing.dynamic_slice, a.DynamicSlice, VIEW),
    Op("dynamic-update-slice", (2, None), indexing.dynamic_update_slice, traits=EXACT | Trait.MOVES),
    Op("gather", 2, indexing.gather, a.Gather, Trait.COSTLY | Trait.MOVES),
    Op("scatter", (3, None), indexing.scatter, a.Scatter, Trait.COSTLY),
    Op("get-dimension-size", 1, movement.get_dimension_size, a.Dimensions, Trait.NO_TRAFFIC | Trait.COSTLY),
    Op("set-dimension-size", 2, movement.set_dimension_size, a.Dimensions, Trait.COSTLY | Trait.RESIZES),
    Op("tuple", ANY, movement.make_tuple, traits=TUPLING),
    Op("get-tuple-element", 1, movement.tuple_element, a.GetTupleElement, TUPLING),
    # Reductions and sorting
    Op("reduce", (2, None), reductions.reduce, a.Reduce, Trait.COSTLY),
    Op("reduce-window", (2, None), reductions.reduce_window, a.ReduceWindow, Trait.COSTLY),
    Op("select-and-scatter", 3, reductions.select_and_scatter, a.SelectAndScatter, Trait.COSTLY),
    Op("scan", ANY, reductions.scan, a.Scan, Trait.RUNS_CALLEE | Trait.COSTLY | EXACT),
    Op("sort", SOME, reductions.sort, a.Sort, Trait.COSTLY),
    Op("topk", 1, reductions.topk, a.TopK, Trait.COSTLY),
    # Linear algebra
    Op("dot", (2, 4), linalg.dot, a.Dot, PRODUCT),
    Op("dot-general", (2, None), as_declared, a.DotGeneral, PRODUCT),
    Op("ragged-dot", 3, linalg.ragged_dot, a.RaggedDot, PRODUCT),
    Op("scaled-dot", 4, linalg.scaled_dot, a.Dot, PRODUCT),
    Op("convolution", (2, None), linalg.convolution, a.Convolution, PRODUCT),
    Op("fft", 1, linalg.fft, a.Fft, Trait.COSTLY),
    Op("cholesky", 1, linalg.cholesky, a.Cholesky, Trait.COSTLY),
    Op("triangular-solve", 2, linalg.triangular_solve, a.TriangularSolve, Trait.COSTLY),
    Op("batch-norm-training", 3, linalg.batch_norm_training, a.BatchNorm, Trait.COSTLY),
    Op("batch-norm-inference", 5, linalg.batch_norm_inference, a.BatchNorm, Trait.COSTLY),
    Op("batch-norm-grad", 5, linalg.batch_norm_grad, a.BatchNorm, Trait.COSTLY),
    # Calls
    Op("call", ANY, calls.call, a.Call, FLOW),
    Op("while", 1, calls.while_loop, a.While, FLOW | Trait.CARRIES_ASYNC),
    Op("conditional", (2, None), calls.conditional, a.Conditional, FLOW),
    Op("fusion", ANY, calls.fusion, a.Fusion, Trait.RUNS_CALLEE | Trait.COSTLY | EXACT),
    Op("custom-call", ANY, calls.custom_call, a.CustomCall, Trait.COSTLY | EXACT),
    Op(
        "async-start", ANY, calls.async_start, a.AsyncStart, FLOW | Trait.ASYNC | Trait.START, state=OPERANDS_AND_RESULT
    ),
    Op("async-update", SOME, calls.async_update, a.AsyncNext, RELAYS, passes_on=WHOLE),
    Op("async-done", 1, calls.async_done, a.AsyncNext, RELAYS | Trait.DONE, passes_on=(1,)),
    Op("copy-start", 1, state.copy_start, a.CopyStart, RELAYS | Trait.START, state=StartState(1, 0), plain="copy"),
    Op("copy-done", 1, state.copy_done, traits=RELAYS | Trait.DONE, passes_on=(0,), plain="copy"),
    # Ordering, state and the outside world
    Op("after-all", ANY, state.after_all, traits=Trait.NO_TRAFFIC | Trait.COSTLY),
    Op("add-dependency", 2, state.add_dependency, traits=MARKS, passes_on=WHOLE),
    Op("opt-barrier", 1, elementwise.same_shape, traits=MARKS | Trait.CARRIES_ASYNC | EXACT, passes_on=WHOLE),
    Op("domain", 1, elementwise.same_shape, a.Domain, MARKS, passes_on=WHOLE),
    Op("rng", 2, state.rng, a.Rng, EFFECT),
    Op("rng-bit-generator", 1, state.rng_bit_generator, a.RngBitGenerator, Trait.COSTLY),
    Op("rng-get-and-update-state", 0, state.rng_state, a.RngState, EFFECT | EXACT),
    Op("infeed", (0, 1), state.infeed, a.Infeed, EFFECT | EXACT),
    Op("outfeed", (1, 2), state.outfeed, a.Outfeed, EFFECT | EXACT),
    Op("send", (1, 2), state.send, a.Transfer, TRANSFER | Trait.START),
    Op("send-done", 1, state.send_done, a.Transfer, TRANSFER | Trait.DONE, plain="send"),
    Op("recv", (0, 1), state.recv, a.Transfer, TRANSFER | Trait.START),
    Op("recv-done", 1, state.recv_done, a.Transfer, TRANSFER | Trait.DONE, plain="recv"),
    # Collectives
    Op("replica-id", 0, collectives.device_id, traits=Trait.DEVICE_ID),
    Op("partition-id", 0, collectives.device_id, traits=Trait.DEVICE_ID),
    *_with_async_pair(Op("all-reduce", SOME, collectives.all_reduce, a.AllReduce, SUMS | Trait.SAME_IN_GROUP)),
    *_with_async_pair(
        Op("all-gather", SOME, collectives.all_gather, a.AllGather, COLLECTIVE | Trait.SAME_IN_GROUP),
        collectives.all_gather_start,
    ),
    Op("reduce-scatter", SOME, collectives.reduce_scatter, a.ReduceScatter, SUMS),
    Op("all-to-all", SOME, collectives.all_to_all, a.AllToAll, COLLECTIVE),
    Op("ragged-all-to-all", 6, collectives.ragged_all_to_all, a.RaggedAllToAll, COLLECTIVE),
    Op(
        "collective-broadcast",
        SOME,
        collectives.broadcast,
        a.CollectiveBroadcast,
        COLLECTIVE | Trait.SIDE_EFFECT | Trait.SAME_IN_GROUP,
    ),
    Op("collective-reduce", SOME, collectives.broadcast, a.CollectiveReduce, SUMS),
    *_with_async_pair(
        Op("collective-permute", SOME, collectives.permute, a.CollectivePermute, COLLECTIVE), collectives.permute_start
    ),
    # Retired
    Op("cross-replica-sum", SOME, collectives.all_reduce, a.AllReduce, SUMS | Trait.RETIRED),
    Op("all-reduce-scatter", SOME, collectives.reduce_scatter, a.ReduceScatter, SUMS | Trait.RETIRED),
    Op("generate-token", ANY, state.after_all, traits=Trait.RETIRED),
    *_binary("equal-to not-equal-to greater-than less-than", elementwise.comparison, CHEAP | Trait.RETIRED),
    *_binary("greater-than-or-equal-to less-than-or-equal-to", elementwise.comparison, CHEAP | Trait.RETIRED),
    Op("tuple-select", 3, as_declared, traits=Trait.RETIRED),
    Op("broadcast-dim-one", 1, as_declared, traits=Trait.RETIRED),
    Op("trace", ANY, as_declared, traits=Trait.RETIRED | Trait.SIDE_EFFECT),
    Op("host-compute", ANY, as_declared, a.HostCompute, Trait.RETIRED | Trait.SIDE_EFFECT),
]

OPS: dict[str, Op] = {op.name: op for op in _TABLE}


def opcodes_with(traits: Trait) -> frozenset[str]:
    """The opcodes that have any of the traits. Asking the set is quicker than asking each op."""
    return frozenset(name for name, op in OPS.items() if op.traits & traits)


STARTS, DONES = opcodes_with(Trait.START), opcodes_with(Trait.DONE)
DEVICE_IDS = opcodes_with(Trait.DEVICE_ID)


def unknown_op(name: str) -> Op:
    """A stand-in that lets an opcode of a newer XLA round-trip."""
    return Op(name, ANY, as_declared, traits=Trait.UNKNOWN | Trait.SIDE_EFFECT | Trait.COSTLY)


# Takes the place of an instruction with a syntax error, so that its users cause no further errors.
UNREADABLE = unknown_op("<unreadable>")


_SHAPE_IGNORED = frozenset("add-dependency after-all infeed outfeed recv recv-done send send-done".split())


def shape_in_xla(inst: Inst) -> Shape:
    """XLA's parser derives the shapes of the ops on tokens, whatever the text declares."""
    if inst.op.name not in _SHAPE_IGNORED or not inst.op.accepts(len(inst.operands)):
        return inst.shape
    operands = [each.shape for each in inst.operands]
    is_of_2018 = inst.opcode in ("send-done", "recv-done") and len(operands[0].elements) < 3
    try:
        return inst.shape if is_of_2018 else inst.op.infer(operands, inst.attrs, inst.shape)
    except ShapeError:
        return inst.shape


def has_own_side_effect(inst: Inst, spmd: bool = False) -> bool:
    """Whether an instruction may never be removed, merged or fused, leaving aside what it calls."""
    if Trait.SIDE_EFFECT in inst.op.traits:
        return True
    if Trait.COLLECTIVE in inst.op.traits:
        return getattr(inst.attrs, "constrain_layout", False) or (inst.attrs.channel_id is not None and not spmd)
    return inst.opcode == "custom-call" and bool(inst.attrs.custom_call_has_side_effect)


def is_stop(inst: Inst) -> bool:
    """Whether a device that comes to an instruction may have to wait for others.

    A collective's start does all the work, so its done waits for nobody.
    """
    traits = inst.op.traits
    return Trait.TRANSFER in traits or (Trait.COLLECTIVE in traits and Trait.DONE not in traits)
