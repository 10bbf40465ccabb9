"""Upgrades that change the graph.

Each applies only where the instruction has exactly the old form. Anything else is left as it is,
for the verifier to report.
"""

import math
from collections.abc import Callable

from hlotool.ir import attrs as a
from hlotool.ir.graph import Computation, Inst, Instruction
from hlotool.ir.literal import Literal
from hlotool.ir.op import Trait
from hlotool.ir.shape import TOKEN, Shape, array_shape, compatible, tuple_shape
from hlotool.ir.types import ElementType
from hlotool.ir.values import SliceDim
from hlotool.passes.upgrade.detect import TOKEN_ARITY, unverifiable_form
from hlotool.passes.upgrade.editor import Editor, respell

Rewrite = Callable[[Editor, Inst], None]

_NOTHING = tuple_shape(())
_PRED = Shape(ElementType.PRED)
_REWRITES: dict[str, Rewrite] = {}


def rewrite(editor: Editor, inst: Inst) -> None:
    if inst.opcode in _REWRITES and inst.op.accepts(len(inst.operands)):
        _REWRITES[inst.opcode](editor, inst)
    if editor.everything and Trait.ELEMENTWISE in inst.op.traits and len(inst.operands) > 1:
        _broadcast_operands(editor, inst)


def _rewrites(*opcodes: str) -> Callable[[Rewrite], Rewrite]:
    def register(function: Rewrite) -> Rewrite:
        _REWRITES.update(dict.fromkeys(opcodes, function))
        return function

    return register


def _stretches(shape: Shape, target: Shape) -> bool:
    if not (shape.is_array and target.is_array) or shape.rank not in (0, target.rank):
        return False
    return all(size in (1, wanted) for size, wanted in zip(shape.dims, target.dims, strict=False))


def _squeezed(editor: Editor, inst: Inst, operand: Inst) -> tuple[Inst, a.Broadcast]:
    """The operand without the dimensions that must grow to the size of `inst`, and the broadcast that grows them."""
    kept = tuple(axis for axis, size in enumerate(operand.shape.dims) if size == inst.shape.dims[axis])
    if len(kept) < operand.shape.rank:
        shape = array_shape(operand.shape.element_type, (operand.shape.dims[axis] for axis in kept))
        operand = editor.at(inst).add("reshape", [operand], a.Reshape(), shape)
    return operand, a.Broadcast(dimensions=kept)


def _broadcast_operands(editor: Editor, inst: Inst) -> None:
    may_stay_scalar = {"select": (0,), "clamp": (0, 2)}.get(inst.opcode, ())
    operands = list(inst.operands)
    for index, operand in enumerate(operands):
        shape = operand.shape
        if (
            shape.dims != inst.shape.dims
            and _stretches(shape, inst.shape)
            and (shape.dims or index not in may_stay_scalar)
        ):
            squeezed, attrs = _squeezed(editor, inst, operand)
            operands[index] = editor.at(inst).add(
                "broadcast", [squeezed], attrs, inst.shape.with_type(shape.element_type)
            )
    editor.change(inst, operands=operands)


@_rewrites("broadcast-dim-one")
def _broadcast_dim_one(editor: Editor, inst: Inst) -> None:
    if _stretches(inst.operands[0].shape, inst.shape):
        squeezed, attrs = _squeezed(editor, inst, inst.operands[0])
        editor.become(inst, "broadcast", [squeezed], attrs)


@_rewrites("trace")
def _trace(editor: Editor, inst: Inst) -> None:
    editor.dropped(inst, "trace", "opcode")
    if inst.users or inst is inst.parent.root:
        editor.become(inst, "tuple", [])
    else:
        editor.erase(inst)


@_rewrites("cross-replica-sum")
def _cross_replica_sum(editor: Editor, inst: Instruction[a.AllReduce]) -> None:
    attrs, first = inst.attrs, inst.operands[0].shape
    if attrs.to_apply is None and first.is_array:
        scalar = Shape(first.element_type)
        attrs = attrs.replace(to_apply=editor.scalar_computation(inst, "sum", [scalar] * 2, "add", scalar))
    editor.become(inst, "all-reduce", attrs=attrs)


@_rewrites("all-reduce-start")
def _all_reduce_start(editor: Editor, inst: Inst) -> None:
    if editor.everything and unverifiable_form(inst):
        editor.change(inst, shape=inst.shape.elements[1])


@_rewrites("async-start")
def _own_wrapped_computation(editor: Editor, inst: Instruction[a.AsyncStart]) -> None:
    """Async ops could once share a computation."""
    shared = inst.attrs.calls
    if shared in editor.wrapped:
        own = editor.copy_of(shared)
        chain = [inst]
        for each in chain:
            chain += (user for user in each.users if user.opcode in ("async-update", "async-done"))
            if each.attrs.calls is shared:
                editor.change(each, attrs=each.attrs.replace(calls=own))
    editor.wrapped.add(shared)


@_rewrites("dot")
def _matrix_product(editor: Editor, inst: Inst) -> None:
    """Before dimension numbers, a dot of vectors or matrices was their usual product."""
    if editor.everything and unverifiable_form(inst):
        editor.change(
            inst, attrs=a.Dot(lhs_contracting_dims=(inst.operands[0].shape.rank - 1,), rhs_contracting_dims=(0,))
        )


@_rewrites("sort")
def _sort(editor: Editor, inst: Instruction[a.Sort]) -> None:
    if inst.attrs.to_apply or not all(each.shape.is_array for each in inst.operands):
        return
    pairs = [Shape(each.shape.element_type) for each in inst.operands for _ in range(2)]
    less = editor.scalar_computation(inst, "keys_ascending", pairs, "compare", _PRED, a.Compare(direction="LT"))
    only_axis = (0,) if inst.operands[0].shape.rank == 1 else ()
    editor.change(inst, attrs=inst.attrs.replace(dimensions=inst.attrs.dimensions or only_axis, to_apply=less))


@_rewrites("topk")
def _topk(editor: Editor, inst: Instruction[a.TopK]) -> None:
    comparator: Computation | None = inst.attrs.to_apply
    if comparator is None:
        return
    root, (operand,) = comparator.root, inst.operands
    if (
        root.opcode == "compare"
        and root.attrs.direction in ("GT", "LT")
        and [*root.operands] == comparator.parameters[:2]
    ):
        editor.change(inst, attrs=inst.attrs.replace(to_apply=None, largest=root.attrs.direction == "GT"))
        return
    if not operand.shape.dims or len(inst.shape.elements) != 2:
        return
    axis, positions = operand.shape.rank - 1, operand.shape.with_type(ElementType.S32)
    iota = editor.at(inst).add("iota", [], a.Iota(iota_dimension=axis), positions)
    attrs = a.Sort(dimensions=(axis,), is_stable=True, to_apply=_on_keys_and_positions(editor, comparator))
    both = editor.at(inst).add("sort", [operand, iota], attrs, tuple_shape([operand.shape, positions]))
    first_k = a.Slice(slice=tuple(SliceDim(0, size) for size in (*operand.shape.dims[:-1], inst.attrs.k)))
    results = [
        editor.at(inst).add("slice", [editor.at(inst).element(both, index)], first_k, shape)
        for index, shape in enumerate(inst.shape.elements)
    ]
    editor.become(inst, "tuple", results)


def _on_keys_and_positions(editor: Editor, comparator: Computation) -> Computation:
    """A comparator of two keys, wrapped so that it also takes their positions."""
    keys = comparator.signature.parameters
    if len(keys) != 2:
        return comparator
    parameters, attrs = [*keys, *[Shape(ElementType.S32)] * 2], a.Call(to_apply=comparator)
    return editor.scalar_computation(comparator.root, f"{comparator.name}.keys", parameters, "call", _PRED, attrs)


@_rewrites("tuple-select", "select")
def _tuple_select(editor: Editor, inst: Inst) -> None:
    chooser, on_true, on_false = inst.operands
    if inst.opcode == "select" and not editor.everything:
        return
    if not (inst.shape.is_tuple and compatible(on_true.shape, inst.shape) and compatible(on_false.shape, inst.shape)):
        return

    def chosen_elements(first: Inst, second: Inst) -> list[Inst]:
        chosen = []
        for index, shape in enumerate(first.shape.elements):
            pair = editor.at(inst).element(first, index), editor.at(inst).element(second, index)
            if shape.is_tuple:
                chosen.append(editor.at(inst).add("tuple", chosen_elements(*pair), shape=shape))
            elif shape.is_token:
                chosen.append(editor.at(inst).add("after-all", pair, shape=shape))
            else:
                chosen.append(editor.at(inst).add("select", [chooser, *pair], shape=shape))
        return chosen

    editor.become(inst, "tuple", chosen_elements(on_true, on_false))


def _lacks_token(inst: Inst) -> bool:
    return len(inst.operands) < TOKEN_ARITY[inst.opcode]


def _take_token(editor: Editor, inst: Inst) -> None:
    editor.change(inst, operands=[*inst.operands, editor.at(inst).add("after-all", [], shape=TOKEN)])


def _set_shape(editor: Editor, inst: Inst, shape: Shape) -> None:
    """A new token goes where the last element goes."""
    sharding = inst.common.sharding
    if sharding and sharding.elements:
        grown = sharding.replace(elements=(*sharding.elements, sharding.elements[-1]))
        editor.change(inst, common=inst.common.replace(sharding=grown if shape.is_tuple else sharding.elements[-1]))
    editor.change(inst, shape=shape)
    respell(inst)


def _give_data_and_token(editor: Editor, inst: Inst) -> None:
    _set_shape(editor, inst, tuple_shape([inst.shape, TOKEN]))
    editor.redirect(inst, editor.at(inst).element(inst, 0))


def _give_token(editor: Editor, inst: Inst) -> None:
    _set_shape(editor, inst, TOKEN)
    if inst.users or inst is inst.parent.root:
        editor.redirect(inst, editor.at(inst).add("tuple", [], shape=_NOTHING))


def _ends_with_token(shape: Shape) -> bool:
    return bool(shape.elements) and shape.elements[-1].is_token


@_rewrites("infeed")
def _infeed(editor: Editor, inst: Inst) -> None:
    if _lacks_token(inst):
        _take_token(editor, inst)
        if not _ends_with_token(inst.shape):
            _give_data_and_token(editor, inst)


@_rewrites("outfeed")
def _outfeed(editor: Editor, inst: Inst) -> None:
    if _lacks_token(inst):
        _take_token(editor, inst)
        if inst.shape == _NOTHING:
            _give_token(editor, inst)


@_rewrites("send", "recv")
def _transfer(editor: Editor, inst: Inst) -> None:
    if _ends_with_token(inst.shape) or not (editor.everything or _lacks_token(inst)):
        return
    if _lacks_token(inst):
        _take_token(editor, inst)
    if len(inst.shape.elements) != 2:
        return
    _set_shape(editor, inst, tuple_shape([*inst.shape.elements, TOKEN]))
    for done in list(inst.users):
        if done.opcode == "recv-done" and not _ends_with_token(done.shape):
            _give_data_and_token(editor, done)
        elif done.opcode == "send-done" and done.shape == _NOTHING:
            _give_token(editor, done)


@_rewrites("compare")
def _order_as_type(editor: Editor, inst: Instruction[a.Compare]) -> None:
    """The weak order is the total one, once all zeros are made alike and all NaNs."""
    order, operands = inst.attrs.order, inst.operands
    if order is None:
        return
    is_float = all(each.shape.element_type.is_float for each in operands)
    if order == "WEAK" and is_float:
        editor.change(inst, operands=[_canonical_float(editor, inst, each) for each in operands])
    is_total = is_float and order != "PARTIAL"
    editor.change(inst, attrs=inst.attrs.replace(order=None, type="TOTALORDER" if is_total else inst.attrs.type))


def _canonical_float(editor: Editor, inst: Inst, operand: Inst) -> Inst:
    """The operand with the sign taken off its zeros, and with one NaN for all."""
    cursor, shape = editor.at(inst), operand.shape
    scalar, mask = Shape(shape.element_type), shape.with_type(ElementType.PRED)

    def everywhere(value: float) -> Inst:
        constant = cursor.add("constant", [], a.Constant(literal=Literal(scalar, (value,))), scalar)
        return cursor.add("broadcast", [constant], a.Broadcast(), shape) if shape.dims else constant

    zero = everywhere(0.0)
    is_zero = cursor.add("compare", [operand, zero], a.Compare(direction="EQ"), mask)
    result = cursor.add("select", [is_zero, zero, operand], a.NO_ATTRS, shape)
    if not shape.element_type.format.has_nan:
        return result
    is_nan = cursor.add("compare", [operand, operand], a.Compare(direction="NE"), mask)
    return cursor.add("select", [is_nan, everywhere(math.nan), result], a.NO_ATTRS, shape)
