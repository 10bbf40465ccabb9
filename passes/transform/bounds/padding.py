"""The walk through a module: tuples, calls and control flow, and the signature of the result."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from hlotool.ir import attrs as a
from hlotool.ir import tree as trees
from hlotool.ir.cursor import Cursor
from hlotool.ir.errors import HloError
from hlotool.ir.graph import Computation, Inst, Instruction, Module, Names, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.shape import UNBOUNDED, Shape, tuple_shape
from hlotool.passes.analysis.calls import walk_inlined
from hlotool.passes.transform.bounds.rules import RESIZING_RULES, RULES, elementwise
from hlotool.passes.transform.bounds.values import REFUSAL_TARGET, S32, Bounded, NotPadded, Padder, Refusal, static
from hlotool.passes.transform.library.own import bind_targets, own_function
from hlotool.passes.transform.library.tensor import Tensor

Tree = trees.Tree[Bounded]
_MOST_STEPS = 200_000  # with calls inlined


class Padded(NamedTuple):
    """A static module. Its parameters, and the elements of its result, are those of the original without their tuples.

    Each array is followed by the sizes of its dynamic dimensions: for the parameters as declared, and for the result
    as `result` has them.
    """

    module: Module
    result: Shape


def pad_to_bounds(module: Module) -> Padded | None:
    """Return None if the verified module has collectives, buffers, or an op that has no rule for its sizes."""
    for inst in module.instructions():
        is_bounded = not any(UNBOUNDED in leaf.dims or leaf.size >= 1 << 31 for leaf in inst.shape.leaves())
        meets_others = inst.op.traits & (Trait.COLLECTIVE | Trait.ASYNC)
        if not is_bounded or inst.shape.has_buffer or meets_others:
            return None
    try:
        return _Padder(module).padded()
    except (NotPadded, HloError):
        return None


def _leaves(tree: Tree) -> list[Bounded]:
    return list(trees.leaves(tree))


def _flat_shapes(shape: Shape) -> list[Shape]:
    return [each for leaf in shape.leaves() for each in (static(leaf), *[Shape(S32)] * len(leaf.dynamic))]


def _unpacked(shape: Shape, flat: Iterator[Tensor]) -> Tree:
    if shape.is_tuple:
        return tuple(_unpacked(element, flat) for element in shape.elements)
    return Bounded(next(flat), {axis: next(flat) for axis in sorted(shape.dynamic)})


def _packed(step: Padder, shape: Shape, tree: Tree) -> Inst:
    """The inverse of `_unpacked`, as one tuple."""
    flat: list[Tensor] = []
    for leaf, x in zip(shape.leaves(), _leaves(tree), strict=True):
        if not x.sizes.keys() <= leaf.dynamic:
            raise NotPadded
        flat += [x.array.to(leaf.element_type), *map(x.size, sorted(leaf.dynamic))]
    return step.add("tuple", [each.inst for each in flat])


def _as_found(shape: Shape, tree: Tree) -> Shape:
    """What follows a dynamic shape is dynamic, whether or not its shape says so."""
    if not isinstance(tree, Bounded):
        return tuple_shape(map(_as_found, shape.elements, tree))
    return shape.replace(dynamic=frozenset(tree.sizes))


def _resizing_name(inst: Inst) -> str:
    is_built_in_call = inst.opcode == "custom-call" and not own_function(inst)
    return str(inst.attrs.custom_call_target) if is_built_in_call else inst.opcode


class _Padder:
    def __init__(self, module: Module) -> None:
        self._module, self._fresh = module, Names.of(module).fresh
        self._refusals: list[Refusal] = []
        self._steps = 0
        self._resizing: set[Computation] = set()  # those in which, or below which, a size changes
        for computation in module.computations:
            for inst in computation.instructions:
                if _resizing_name(inst) in RESIZING_RULES or not inst.shape.is_static or self._calls_resizing(inst):
                    self._resizing.add(computation)

    def _calls_resizing(self, inst: Inst) -> bool:
        return not self._resizing.isdisjoint(inst.called)

    def padded(self) -> Padded:
        entry = self._module.entry
        step = Padder(
            Cursor(Computation(self._fresh(entry.name)), self._fresh), self._fresh, entry.root, self._refusals
        )
        shapes = tuple_shape(entry.signature.parameters)
        flat = map(step.parameter, _flat_shapes(shapes))
        root = self._walk(step, entry, [_unpacked(shape, flat) for shape in shapes.elements])
        result = _as_found(entry.root.shape, root)
        padded = step.finish(_packed(step, result, root))
        module = Module(self._module.name, callees_first([padded]), padded)
        return Padded(bind_targets(module, {REFUSAL_TARGET: self._refuse}), result)

    def _refuse(self, call: Any, size: Any) -> NoReturn:
        inst, message = self._refusals[int(call.backend_config)]
        raise HloError(message.replace("{}", str(size)), inst.span, "dynamic-size")

    def _walk(self, outer: Padder, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        def visit(inst: Inst, operands: list[Tree]) -> Tree:
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise NotPadded
            cursor = Cursor(outer.cursor.computation, self._fresh, inst)
            return self._instruction(Padder(cursor, self._fresh, inst, self._refusals), operands)

        return walk_inlined(computation, arguments, visit)

    def _instruction(self, step: Padder, operands: list[Tree]) -> Tree:
        inst, name = step.inst, _resizing_name(step.inst)
        is_dynamic = any(x.sizes for x in _leaves(tuple(operands)))
        if Trait.TUPLING in inst.op.traits:
            return trees.passed_on(inst, operands)
        if name in ("while", "conditional") and (is_dynamic or self._calls_resizing(inst)):
            if name == "while":
                return self._while(step, inst, *operands)
            return self._conditional(step, inst, next(iter(_leaves(operands[0]))), *operands[1:])
        if self._calls_resizing(inst):
            raise NotPadded
        if not is_dynamic and name not in RESIZING_RULES:
            return self._unchanged(step, operands)
        if Trait.IDENTITY in inst.op.traits:
            return self._declared(inst.shape, operands[0])
        rule = RESIZING_RULES.get(name) or RULES.get(inst.opcode)
        rule = rule or (elementwise if Trait.ELEMENTWISE in inst.op.traits else None)
        arrays = [operand for operand in operands if isinstance(operand, Bounded)]
        if rule is None or len(arrays) < len(operands):
            raise NotPadded
        return self._declared(inst.shape, rule(step, *arrays))

    def _declared(self, shape: Shape, tree: Tree) -> Tree:
        """In the declared types. The verifier does not know what a custom-call gives, so the bounds are checked."""
        if shape.is_tuple and not isinstance(tree, Bounded) and len(tree) == len(shape.elements):
            return tuple(map(self._declared, shape.elements, tree))
        if shape.is_tuple or not isinstance(tree, Bounded) or tree.array.dims != shape.dims:
            raise NotPadded
        return tree.replace(array=tree.array.to(shape.element_type))

    def _unchanged(self, step: Padder, operands: list[Tree]) -> Tree:
        inst, cursor = step.inst, step.cursor
        if not inst.shape.is_static and inst.opcode in ("custom-call", "infeed"):
            raise NotPadded  # they choose their own sizes
        pairs = zip(inst.operands, operands, strict=True)
        copy = step.copy([cursor.nest(static(old.shape), (x.array.inst for x in _leaves(new))) for old, new in pairs])
        return _unpacked(copy.shape, (Tensor(step, leaf) for leaf in cursor.leaves(copy)))

    def _callee(self, outer: Padder, computation: Computation, given: Shape, result: Shape | None) -> Computation:
        """One that takes a packed tuple. It gives one too, unless `result` is None."""
        step = outer.inner(computation.name)
        argument = _unpacked(given, iter(step.parts(step.parameter(tuple_shape(_flat_shapes(given))).inst)))
        root = self._walk(step, computation, [argument])
        return step.finish(next(iter(_leaves(root))).array.inst if result is None else _packed(step, result, root))

    def _while(self, step: Padder, inst: Instruction[a.While], init: Tree) -> Tree:
        state, attrs = inst.shape, inst.attrs
        condition, body = self._callee(step, attrs.condition, state, None), self._callee(step, attrs.body, state, state)
        packed = _packed(step, state, init)
        loop = step.copy([packed], attrs.replace(condition=condition, body=body), packed.shape)
        return _unpacked(state, iter(step.parts(loop)))

    def _conditional(self, step: Padder, inst: Instruction[a.Conditional], selector: Bounded, *arguments: Tree) -> Tree:
        given = [_as_found(operand.shape, tree) for operand, tree in zip(inst.operands[1:], arguments, strict=True)]
        branches = [self._callee(step, *pair, inst.shape) for pair in zip(inst.attrs.branches, given, strict=True)]
        operands = [_packed(step, *pair) for pair in zip(given, arguments, strict=True)]
        index = selector.array
        if index.type.is_pred:
            index = index.apply("not").to(S32)
        chosen = step.cursor.emit("conditional", [index.inst, *operands], {"branch_computations": branches})
        return _unpacked(inst.shape, iter(step.parts(chosen)))
