"""The few rewrites of XLA's earlier passes that decide which kernels there are. None changes a result."""

from collections.abc import Hashable

from hlotool.ir.attrs import Broadcast
from hlotool.ir.effects import Effects
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.shape import same_layouts

_MERGEABLE = opcodes_with(Trait.ELEMENTWISE | Trait.VIEW) | {"constant", "iota", "reduce", "concatenate", "pad"}
_MOST_REDUCER_INSTRUCTIONS = 32


def is_optimised(module: Module) -> bool:
    """Whether XLA has already simplified a module, and looked for its diamonds."""
    return module.header.is_scheduled or any(
        inst.op.name in ("fusion", "bitcast")
        or (inst.op.name == "custom-call" and inst.attrs.custom_call_target.startswith(("__cublas", "__cudnn")))
        for inst in module.instructions()
    )


def simplify(computation: Computation, effects: Effects) -> None:
    """Shorten chains of reshapes and broadcasts, and compute equal instructions once. It edits the computation."""
    known: dict[Hashable, Inst] = {}
    was_used = {inst for inst in computation.instructions if inst.users}
    stand_ins: dict[Inst, Inst] = {}  # each user changes once, however many of its operands do
    for inst in computation.instructions:
        if not stand_ins.keys().isdisjoint(inst.operands):
            computation.set_operands(inst, [stand_ins.get(operand, operand) for operand in inst.operands])
        if not _is_plain(inst) or effects.has_side_effect(inst):
            continue
        _shorten(inst)
        same = _unchanged_operand(inst) or known.setdefault(_key(inst), inst)
        if same is not inst and inst is not computation.root:
            stand_ins[inst] = same
    computation.remove_dead(lambda inst: inst not in was_used or not _is_plain(inst) or effects.has_side_effect(inst))


def _is_plain(inst: Inst) -> bool:
    common = inst.common
    is_marked = common.sharding or common.frontend_attributes or common.backend_config
    is_ordered = inst.control_predecessors or inst.control_successors
    is_static = inst.shape.is_array and inst.shape.is_static
    return inst.op.name in _MERGEABLE and is_static and not (is_marked or is_ordered)


def _shorten(inst: Inst) -> None:
    """Let a reshape or a broadcast read from behind another. JAX writes `keepdims` as a chain of four."""
    while inst.op.name in ("reshape", "broadcast") and _is_plain(middle := inst.operands[0]):
        if middle.op.name not in ("reshape", "broadcast") or not middle.operands[0].shape.is_static:
            return
        source = middle.operands[0]
        if inst.op.name == "broadcast":
            places = _places(middle)
            if places is None:
                return
            inst.attrs = Broadcast(dimensions=tuple(inst.attrs.dimensions[place] for place in places))
        elif middle.op.name == "broadcast" and _places(middle) != _places_of_unit_change(middle):
            return
        inst.parent.set_operands(inst, [source])
        inst.spelling = None


def _places(view: Inst) -> list[int] | None:
    """Where each dimension of the operand is in the result, if the op is a broadcast or can be written as one."""
    return list(view.attrs.dimensions) if view.op.name == "broadcast" else _places_of_unit_change(view)


def _places_of_unit_change(view: Inst) -> list[int] | None:
    """The same, if the op only adds dimensions of size 1."""
    remaining, places = list(view.operands[0].shape.dims), []
    for place, size in enumerate(view.shape.dims):
        if remaining and remaining[0] == size:
            remaining.pop(0)
            places.append(place)
        elif size != 1:
            return None
    return None if remaining else places


def _unchanged_operand(inst: Inst) -> Inst | None:
    if inst.op.name not in ("reshape", "broadcast", "convert") or not same_layouts(
        [inst.shape], [inst.operands[0].shape]
    ):
        return None
    is_in_order = inst.op.name != "broadcast" or inst.attrs.dimensions == tuple(range(inst.shape.rank))
    return inst.operands[0] if is_in_order else None


def _key(inst: Inst) -> Hashable:
    """Equal for instructions with equal results."""
    attrs: Hashable = inst.attrs
    if inst.op.name == "constant":
        literal = inst.attrs.literal
        # Equal numbers may differ in the sign of a zero or the bits of a NaN, so their text is compared.
        values = literal.values if inst.shape.size == 1 and not literal.is_elided else None
        attrs = repr(values) if values is not None and "nan" not in repr(values) else inst
    elif inst.op.name == "reduce":
        attrs = (inst.attrs.dimensions, _reducer_key(inst.attrs.to_apply))
    return inst.op, inst.shape, inst.operands, attrs


def _reducer_key(reducer: Computation) -> Hashable:
    instructions = reducer.instructions
    if len(instructions) > _MOST_REDUCER_INSTRUCTIONS or any(inst.op.name == "constant" for inst in instructions):
        return reducer
    places = {inst: place for place, inst in enumerate(instructions)}
    steps = [(inst.op, inst.shape, inst.attrs, *[places[each] for each in inst.operands]) for inst in instructions]
    return places[reducer.root], *steps
