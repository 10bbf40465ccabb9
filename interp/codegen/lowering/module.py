"""Calls, tuples and control flow, and the hand-over of what is not compiled."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from hlotool.interp.base.values import flatten, literal_value
from hlotool.interp.codegen.builder import LoweringBuilder, reachable
from hlotool.interp.codegen.lowering import (
    convolutions,
    custom_calls,
    elementwise,
    factorisations,
    folds,
    fourier,
    movement,
    products,
    ragged,
    random_bits,
    sorting,
)
from hlotool.interp.codegen.lowering.context import NotCompiled, Rule
from hlotool.interp.codegen.lowering.custom_calls import runs_jitted
from hlotool.interp.codegen.nodes import (
    MOVING_OPS,
    Axis,
    Graph,
    Node,
    Region,
    ScalarFunction,
    Update,
    along,
    before_updates,
    computed_on_the_way,
    is_alias,
    storage_of,
)
from hlotool.interp.codegen.processor import Processor
from hlotool.ir import attrs as a
from hlotool.ir import tree
from hlotool.ir.effects import Effects
from hlotool.ir.errors import LimitError
from hlotool.ir.graph import Computation, Inst, Instruction, Module, async_start_of
from hlotool.ir.op import Trait
from hlotool.ir.shape import Shape
from hlotool.ir.tree import PASSING_ON, leaves, nested, passed_on, start_state
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.calls import walk_inlined
from hlotool.passes.analysis.trips import TripCounts

Tree = tree.Tree[Node | None]  # None for a token

_FAMILIES = (
    elementwise,
    movement,
    folds,
    products,
    convolutions,
    sorting,
    custom_calls,
    factorisations,
    fourier,
    ragged,
    random_bits,
)
ARRAY_RULES: dict[str, Rule] = {opcode: rule for family in _FAMILIES for opcode, rule in family.RULES.items()}
MAX_INLINED = 2_000_000  # instructions once every call is inlined
_MAX_FUNCTION_DEPTH = 96  # its expression is built by recursion
_UNROLL_TRIPS = 8
_UNROLL_NODES = 800
_DOUBLED_NODES = 400
_WORTH_SPARING_BYTES = 32 << 10  # of a copy on each trip
_PLAIN = Processor()


def check_inlined_size(module: Module) -> None:
    sizes: dict[Computation, int] = {}
    for each in module.computations:
        sizes[each] = sum(1 + sum(sizes[callee] for callee in inst.called) for inst in each.instructions)
    if sizes[module.entry] > MAX_INLINED:
        raise LimitError(f"with its calls inlined, the module has over {MAX_INLINED:,} instructions to compile")


def lower(module: Module, processor: Processor = _PLAIN, only: Inst | None = None, uncut: Container[str] = ()) -> Graph:
    """Return the graph from the arrays among the entry's parameters to those of its root.

    With `only`, that instruction stands for the entry, and its operands for the parameters.
    `LoweringBuilder` explains `uncut`.
    """
    check_inlined_size(module)
    lowering = Lowering(LoweringBuilder(processor, uncut), TripCounts(module), resumed=only)
    b, shapes = lowering.b, [inst.shape for inst in (only.operands if only else module.entry.parameters)]
    arrays = [leaf for shape in shapes for leaf in _arrays(shape)]
    parameters = [b.unique("parameter", leaf.element_type, leaf.dims, attr=at) for at, leaf in enumerate(arrays)]
    remaining = iter(parameters)
    arguments = [_tree(shape, remaining) for shape in shapes]
    result = lowering.instruction(only, arguments) if only else lowering.computation(module.entry, arguments)
    b.entry.results = _nodes(result)
    return Graph(parameters, b.entry)


def _arrays(shape: Shape) -> list[Shape]:
    return [leaf for leaf in shape.leaves() if leaf.is_array]


def _nodes(values: Tree) -> list[Node]:
    return [leaf for leaf in leaves(values) if leaf is not None]


def _tree(shape: Shape, nodes: Iterable[Node]) -> Tree:
    remaining = iter(nodes)
    found: Iterator[Node | None] = (next(remaining) if leaf.is_array else None for leaf in shape.leaves())
    return nested(shape, found)


class Lowering:
    def __init__(self, builder: LoweringBuilder, trip_counts: TripCounts, resumed: Inst | None = None) -> None:
        self.b = builder
        self._resumed = resumed  # if it is a loop, some of its trips have been made already
        self._trip_counts = trip_counts
        self._is_observable = Effects().is_observable
        self._effects = self.b.entry.effects
        self._functions: dict[Computation, ScalarFunction] = {}
        self._unchanged: dict[Computation, set[int]] = {}  # which of its state each loop body only passes on

    def computation(self, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        return walk_inlined(computation, arguments, self.instruction)

    def scalar_function(self, computation: Computation) -> ScalarFunction:
        if computation not in self._functions:
            b, shapes = self.b, computation.signature.parameters
            outer, self._effects = (self._effects, b.inst), []
            with b.inside(b.entry):
                arguments = [b.argument(at, shape.element_type) for at, shape in enumerate(shapes)]
                results = tuple(_nodes(self.computation(computation, arguments)))
            effects, (self._effects, b.inst) = self._effects, outer
            if effects or not _is_scalar_expression(results):
                raise NotCompiled
            self._functions[computation] = results
        return self._functions[computation]

    def instruction(self, inst: Inst, operands: list[Tree]) -> Tree:
        b, opcode = self.b, inst.opcode
        b.inst = inst
        try:
            if opcode in STRUCTURE_RULES:
                return STRUCTURE_RULES[opcode](self, inst, *operands)
            if opcode not in ARRAY_RULES or not all(isinstance(operand, Node) for operand in operands):
                raise NotCompiled
            shapes = _arrays(inst.shape)
            if not any(shape.size for shape in shapes) and not self._is_observable(inst):
                return _tree(inst.shape, [b.node("empty", shape.element_type, shape.dims) for shape in shapes])
            found = ARRAY_RULES[opcode](self, inst, *operands)
        except NotCompiled:
            return self._on_host(inst, operands)
        results = [found] if isinstance(found, Node) else found
        return _tree(
            inst.shape, [b.convert(node, shape.element_type) for node, shape in zip(results, shapes, strict=True)]
        )

    def _on_host(self, inst: Inst, operands: list[Tree]) -> Tree:
        node = self.b.unique(
            "own-call" if runs_jitted(inst) else "host", ElementType.TOKEN, (), _nodes(tuple(operands)), inst
        )
        if self._is_observable(inst):
            self._effects.append(node)
        return _tree(
            inst.shape, self.b.add_results(node, ((leaf.element_type, leaf.dims) for leaf in _arrays(inst.shape)))
        )

    def _as_declared(self, inst: Inst, values: Tree) -> Tree:
        pairs = zip(_nodes(values), _arrays(inst.shape), strict=True)
        return _tree(inst.shape, [self.b.convert(node, shape.element_type) for node, shape in pairs])

    def _constant(self, inst: Instruction[a.Constant]) -> Tree:
        arrays = zip(flatten(literal_value(inst.attrs.literal)), inst.shape.leaves(), strict=True)
        return _tree(
            inst.shape, [self.b.constant(array, shape.element_type) for array, shape in arrays if shape.is_array]
        )

    def _started(self, start: Inst, operands: Sequence[Tree], result: Tree) -> Tree:
        def zeros(shape: Shape) -> Tree:
            return _tree(shape, [self.b.number(0, leaf.element_type, leaf.dims) for leaf in _arrays(shape)])

        return start_state(start, operands, result, zeros)

    def _async_start(self, inst: Instruction[a.AsyncStart], *operands: Tree) -> Tree:
        if len(operands) != len(inst.attrs.calls.parameters):
            raise NotCompiled
        return self._started(inst, operands, self.computation(inst.attrs.calls, operands))

    def _passed_on(self, inst: Inst, *operands: Tree) -> Tree:
        if Trait.TUPLING in inst.op.traits:
            return passed_on(inst, operands)
        start = async_start_of(inst)
        if start and len(start.operands) != len(start.attrs.calls.parameters):  # it gets operands later
            raise NotCompiled
        return self._as_declared(inst, passed_on(inst, operands))

    def _conditional(self, inst: Instruction[a.Conditional], selector: Node, *arguments: Tree) -> Tree:
        b, outer_effects, regions = self.b, self._effects, []
        for branch, argument in zip(inst.attrs.branches, arguments, strict=True):
            regions.append(region := Region(b.region))
            self._effects = region.effects
            with b.inside(region):
                region.results = _nodes(self.computation(branch, [argument]))
        self._effects, b.inst = outer_effects, inst
        # What every branch only passes on is no result of theirs.
        outputs = list(zip(*(region.results for region in regions), strict=True))
        changed = [at for at, each in enumerate(outputs) if len(set(each)) > 1 or each[0].region in regions]
        for region in regions:
            region.results = [region.results[at] for at in changed]
        node = b.unique("conditional", ElementType.TOKEN, (), [selector], tuple(regions))
        if any(region.effects for region in regions):
            self._effects.append(node)
        results = b.add_results(node, ((each.type, each.dims) for each in regions[0].results))
        chosen = dict(zip(changed, results, strict=True))
        return _tree(inst.shape, [chosen.get(at, each[0]) for at, each in enumerate(outputs)])

    def _while(self, inst: Instruction[a.While], init: Tree) -> Tree:
        def condition(state: list[Node]) -> Node:
            return _nodes(self.computation(inst.attrs.condition, [_tree(inst.shape, state)]))[0]

        def body(state: list[Node]) -> list[Node]:
            return _nodes(self.computation(inst.attrs.body, [_tree(inst.shape, state)]))

        unchanged = self._unchanged.setdefault(inst.attrs.body, set())
        trips = None if inst is self._resumed else self._trip_counts.proved(inst)
        return _tree(inst.shape, self._loop(inst, _nodes(init), condition, body, trips, unchanged))

    def loop(
        self, inits: list[Node], condition: Callable[[list[Node]], Node], body: Callable[[list[Node]], list[Node]]
    ) -> list[Node]:
        assert self.b.inst
        return self._loop(self.b.inst, inits, condition, body, None, set())

    def _loop(
        self,
        inst: Inst,
        inits: list[Node],
        condition: Callable[[list[Node]], Node],
        body: Callable[[list[Node]], list[Node]],
        trips: int | None,
        unchanged: set[int],
        is_guess: bool = True,
    ) -> list[Node]:
        """`unchanged` is the state that the body only passes on: at first a guess, from where else it was used."""
        b, outer_effects, count_before = self.b, self._effects, self.b.count
        region, carried = Region(b.region, is_loop=True), [at for at in range(len(inits)) if at not in unchanged]
        state = list(inits)
        with b.inside(region):
            for at in carried:
                state[at] = b.unique("state", inits[at].type, inits[at].dims)
            self._effects = region.condition_effects
            region.condition = condition(state)
            self._effects = region.effects
            results = body(state)
        self._effects, b.inst = outer_effects, inst
        if is_guess and any(results[at] is not inits[at] for at in unchanged):
            unchanged.clear()
            return self._loop(inst, inits, condition, body, trips, unchanged, is_guess=False)
        if passed_on := {at for at in carried if results[at] is state[at]}:
            # Seen as the outer values that they are, whatever is computed from them leaves the loop.
            unchanged |= passed_on
            return self._loop(inst, inits, condition, body, trips, unchanged, is_guess=False)
        region.state, region.results = [state[at] for at in carried], [results[at] for at in carried]
        has_effects = bool(region.effects or region.condition_effects)
        if trips is not None and trips <= _UNROLL_TRIPS and not has_effects:
            has_inner_loop = any(node.op == "while" for node in reachable(region.results) if node.region is region)
            if not has_inner_loop and trips * (b.count - count_before) <= _UNROLL_NODES:
                for _ in range(trips):
                    inits = body(inits)
                return inits
        is_small = b.count - count_before <= _DOUBLED_NODES
        if trips is not None and trips > 2 and is_small and not has_effects and _must_copy_its_state(region):
            # With two trips in one, the second writes where the first has read.
            inits = body(inits) if trips % 2 else inits
            return self._loop(inst, inits, condition, lambda state: body(body(state)), None, unchanged, is_guess=False)
        node = b.unique("while", ElementType.TOKEN, (), [b.private(inits[at]) for at in carried], region)
        if has_effects:
            self._effects.append(node)
        finals = dict(zip(carried, b.add_results(node, ((each.type, each.dims) for each in region.state)), strict=True))
        return [finals.get(at, init) for at, init in enumerate(inits)]

    def _scan(self, inst: Instruction[a.Scan], *operands: Tree) -> Tree:
        b, attrs, s64 = self.b, inst.attrs, ElementType.S64
        axis, split, shapes = attrs.dimensions[0], len(operands) - attrs.num_carries, _arrays(inst.shape)
        arrays_given = [each for each in operands if isinstance(each, Node)]
        if len(arrays_given) < len(operands):
            raise NotCompiled
        inputs, stacked = arrays_given[:split], shapes[: len(shapes) - attrs.num_carries]
        length = (inputs[0] if inputs else stacked[0]).dims[axis]

        def at_step(rank: int) -> tuple[Axis, ...]:
            return (*map(along, range(axis)), Axis(dynamic=0, limit=length - 1), *map(along, range(axis, rank)))

        def body(state: list[Node]) -> list[Node]:
            step, *arrays = state
            position = b.elementwise("subtract", b.number(length - 1, s64), step) if attrs.is_reverse else step
            slices = []
            for each in inputs:
                dims = each.dims[:axis] + each.dims[axis + 1 :]
                slices.append(b.view(each, dims, at_step(len(dims)), [b.splat(position, dims)]))
            given = zip([*slices, *arrays[len(stacked) :]], attrs.to_apply.signature.parameters, strict=True)
            returned = self.computation(attrs.to_apply, [b.convert(node, shape.element_type) for node, shape in given])
            parts = [b.convert(part, array.type) for part, array in zip(_nodes(returned), arrays, strict=True)]
            for at, (array, part) in enumerate(zip(arrays[: len(stacked)], parts, strict=False)):
                (parts[at],) = b.update(
                    [array], [part], [b.splat(position, part.dims)], Update(at_step(len(part.dims)))
                )
            return [b.elementwise("add", step, b.number(1, s64)), *parts]

        inits = [
            b.number(0, s64),
            *(b.node("empty", each.element_type, each.dims) for each in stacked),
            *arrays_given[split:],
        ]
        finals = self._loop(
            inst, inits, lambda state: b.compare(state[0], "LT", b.number(length, s64)), body, length, set()
        )
        return self._as_declared(inst, tuple(finals[1:]))


def _must_copy_its_state(loop: Region) -> bool:
    """Whether a large new state cannot be written over the old: it is a stencil of that, or other state moves up."""
    for old, result in zip(loop.state, loop.results, strict=True):
        new = before_updates(result)
        if old.bytes < _WORTH_SPARING_BYTES or new is old:
            continue
        if new in loop.state:
            return True
        shifted = (node for node in computed_on_the_way(new) if node.op in MOVING_OPS and not is_alias(node))
        if any(storage_of(operand) is old for node in shifted for operand in node.operands):
            return True
    return False


def _is_scalar_expression(results: ScalarFunction) -> bool:
    depths: dict[Node, int] = {}
    for node in reachable(results):
        depths[node] = 1 + max((depths[operand] for operand in node.operands), default=0)
        is_scalar = not node.dims and (node.is_elementwise or node.op in ("argument", "constant"))
        if not is_scalar or depths[node] > _MAX_FUNCTION_DEPTH:
            return False
    return True


STRUCTURE_RULES: dict[str, Callable[..., Tree]] = {
    "constant": Lowering._constant,
    **dict.fromkeys(PASSING_ON, Lowering._passed_on),
    "after-all": lambda _, inst, *operands: None,
    "while": Lowering._while,
    "conditional": Lowering._conditional,
    "scan": Lowering._scan,
    "async-start": Lowering._async_start,
    "copy": Lowering._as_declared,
    "copy-start": lambda low, inst, operand: low._started(inst, [operand], operand),
}
