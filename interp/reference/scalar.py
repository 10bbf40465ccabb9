"""Scalar computations, such as reducers and comparators, applied to whole arrays at once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from hlotool.interp.base.engine import Device
from hlotool.interp.base.host import Host
from hlotool.interp.base.values import Array, Value, dtype_of, flatten, one_array, parts_of, unflatten
from hlotool.interp.reference.evaluator import Evaluator, branch_index
from hlotool.interp.reference.kernels import bind, current_device
from hlotool.interp.reference.movement import first_operand, stretch
from hlotool.interp.reference.numbers import conform, convert
from hlotool.ir.errors import LimitError, UnsupportedError
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.op import Trait
from hlotool.ir.ops import DEVICE_IDS, OPS, opcodes_with
from hlotool.ir.shape import Shape
from hlotool.ir.tree import PASSING_ON

Lifted = Callable[..., Value]

_SIZE_BLIND = PASSING_ON - opcodes_with(Trait.ASYNC) | DEVICE_IDS
_MOVES = opcodes_with(Trait.VIEW) - {"bitcast"}  # on a scalar, they do nothing


class ScalarFunction:
    """Takes an array for each parameter, all of shapes that broadcast, and gives a list of arrays of the whole shape.

    With `root`, it gives that instruction's value in place of the computation's.
    """

    def __init__(self, computation: Computation, root: Inst | None = None) -> None:
        self._types = [parameter.shape.element_type for parameter in computation.parameters]
        self._function = _lift(computation, root or computation.root)

    def __call__(self, *arrays: Array) -> list[Array]:
        if device := current_device.get(None):
            device.host.check_patience()
        dims = _common_dims(arrays)
        return [stretch(leaf, dims) for leaf in flatten(self._function(*map(convert, arrays, self._types)))]


def apply_elementwise(computation: Computation, arrays: Sequence[Array]) -> Value:
    """Apply a computation of scalars at each position of some arrays. Gives an array, or a tuple as its root does."""
    with np.errstate(all="ignore"):
        return unflatten(computation.root.shape, ScalarFunction(computation)(*arrays))


def _common_dims(arrays: Sequence[Any]) -> tuple[int, ...]:
    shapes = {each.shape for each in arrays if each is not None and each.shape}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _lift(computation: Computation, root: Inst) -> Lifted:
    needed = [inst for inst in computation.post_order([root]) if inst.opcode != "parameter"]
    functions = [_lift_instruction(inst) for inst in needed]
    if None in functions:
        return partial(_one_at_a_time, Evaluator(), computation, root)
    parameters = computation.parameters
    slot_of = {inst: slot for slot, inst in enumerate([*parameters, *needed])}
    steps = [(function, [slot_of[x] for x in inst.operands]) for function, inst in zip(functions, needed, strict=True)]
    result = slot_of[root]

    def run(*arguments: Value) -> Value:
        values = list(arguments)
        for function, sources in steps:
            assert function is not None
            values.append(function(*[values[source] for source in sources]))
        return values[result]

    return run


def _lift_instruction(inst: Inst) -> Lifted | None:
    """The instruction on arrays of scalars, or None if it is not one of scalars."""
    opcode, attrs = inst.opcode, inst.attrs
    if not all(leaf.is_scalar for each in (inst, *inst.operands) for leaf in each.shape.leaves()):
        return None
    if opcode == "constant":
        value = bind(inst)()
        return lambda: value
    if Trait.ELEMENTWISE in inst.op.traits or opcode in _SIZE_BLIND:
        return bind(inst)
    if opcode in _MOVES:
        return lambda x: conform(first_operand(inst, x), inst.shape)
    if opcode == "bitcast":
        return bind(inst.derive(inst.name, OPS["bitcast-convert"], inst.shape, inst.operands, attrs))
    if opcode in ("call", "fusion", "map"):
        (callee,) = inst.called
        function, taken = _lift(callee, callee.root), callee.signature.parameters
        return lambda *operands: conform(function(*map(conform, operands, taken)), inst.shape)
    if opcode == "conditional":
        return partial(_conditional, inst.shape, [_lift(branch, branch.root) for branch in attrs.branches])
    if opcode == "while":
        return partial(_while, inst, _lift(attrs.condition, attrs.condition.root), _lift(attrs.body, attrs.body.root))
    return None


def _pick(value: Value, dims: tuple[int, ...], index: Any) -> Value:
    if isinstance(value, tuple):
        return tuple(_pick(element, dims, index) for element in value)
    return None if value is None else np.asarray(stretch(value, dims)[index])


def _empty(shape: Shape, dims: tuple[int, ...]) -> list[Array]:
    return [np.empty(dims, dtype_of(leaf.element_type)) for leaf in shape.leaves()]


def _put(leaves: Sequence[Array], index: Any, value: Value) -> None:
    for leaf, part in zip(leaves, flatten(value), strict=True):
        leaf[index] = part


def _conditional(shape: Shape, branches: Sequence[Lifted], selector: Array, *operands: Value) -> Value:
    """Each branch sees only the positions that chose it: on the others it might never end."""
    dims = _common_dims(flatten((selector, *operands)))
    chosen, result = stretch(np.asarray(branch_index(selector, len(branches))), dims), _empty(shape, dims)
    for index, (branch, operand) in enumerate(zip(branches, operands, strict=True)):
        if (here := chosen == index).any():
            _put(result, here, branch(_pick(operand, dims, here)))
    return unflatten(shape, result)


def _while(inst: Inst, condition: Lifted, body: Lifted, initial: Value) -> Value:
    dims, device = _common_dims(flatten(initial)), current_device.get(None)
    leaves = _empty(inst.shape, dims)
    _put(leaves, ..., initial)
    state = unflatten(inst.shape, leaves)
    while (running := stretch(one_array(condition(state)), dims).copy()).any():
        if device:
            device.host.check_deadline(inst)
        _put(leaves, running, body(_pick(state, dims, running)))
    return state


def _one_at_a_time(evaluator: Evaluator, computation: Computation, root: Inst, *arguments: Value) -> Value:
    """For the rare scalar computation that builds arrays inside."""
    assert root is computation.root
    outer = current_device.get(Device(0, 0, Host()))
    device = Device(outer.replica, outer.partition, Host(outer.host.seed, deadline=outer.host.deadline))
    dims = _common_dims(flatten(arguments))
    result = _empty(root.shape, dims)
    for index in np.ndindex(dims):
        try:
            meeting = next(evaluator.evaluate_computation(computation, parts_of(_pick(arguments, dims, index)), device))
        except StopIteration as finished:
            _put(result, index, finished.value)
        except RecursionError:  # each level of these takes many of Python's frames
            raise LimitError("reducers that build arrays are nested too deeply", computation.span) from None
        else:
            raise UnsupportedError(f"cannot run {meeting.inst.opcode} in a scalar computation", meeting.inst.span)
    return unflatten(root.shape, result)


def is_vectorised(computation: Computation) -> bool:
    return all(inst.opcode == "parameter" or _lift_instruction(inst) for inst in computation.instructions)
