"""Making one meeting of all-reduces that do not depend on each other, such as those of a step's gradients.

Every meeting stops all devices, and over MPI it costs a round. Each array is still folded alone, so no bit changes.
"""

from collections.abc import Hashable
from typing import NamedTuple

from hlotool.ir.effects import Transitive
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.groups import GroupMode
from hlotool.ir.op import Trait
from hlotool.ir.ops import has_own_side_effect, is_stop
from hlotool.ir.rewriter import Rewriter
from hlotool.ir.shape import tuple_shape
from hlotool.passes.analysis.reducers import Monoid, classify
from hlotool.passes.analysis.trips import TripCounts

_MOST_BYTES = 4 << 20  # past this, a meeting costs little beside its fold, and holding all operands costs memory


class Bundled(NamedTuple):
    module: Module
    parts: dict[str, list[Inst]]  # by the name of each new all-reduce, the original ones that it stands for


def bundled(module: Module) -> Bundled:
    """A module whose devices could deadlock, or whose order of effects could change, stays as it is."""
    meets = Transitive(is_stop)
    bundles = [bundle for computation in module.computations for bundle in _bundles(computation, meets)]
    if not bundles or not _may_be_reordered(module, meets):
        return Bundled(module, {})
    edit, parts = Rewriter(module), {}
    copies = {inst.name: inst for inst in edit.instructions() if inst.opcode == "all-reduce"}
    for bundle in bundles:
        own = [copies[inst.name] for inst in bundle]
        operands, shape = [inst.operands[0] for inst in own], tuple_shape(inst.shape for inst in own)
        whole = edit.at(own[0]).add(own[0].op, operands, own[0].attrs, shape, own[0].name)
        parts[whole.name] = bundle
        for index, inst in enumerate(own):
            edit.replace(inst, edit.at(inst).element(whole, index))
    return Bundled(edit.finish(), parts)


def _may_be_reordered(module: Module, meets: Transitive) -> bool:
    trip_counts, names = TripCounts(module), set()
    for inst in module.instructions():
        if inst.opcode == "all-reduce":
            if inst.name in names:  # a bundle is known by its name
                return False
            names.add(inst.name)
        has_effect = Trait.COLLECTIVE not in inst.op.traits and has_own_side_effect(inst)
        if has_effect or (_may_part_devices(inst, trip_counts) and meets(inst)):
            return False
    return True


def _may_part_devices(inst: Inst, trip_counts: TripCounts) -> bool:
    return inst.opcode == "conditional" or (inst.opcode == "while" and trip_counts.proved(inst) is None)


def _bundles(computation: Computation, meets: Transitive) -> list[list[Inst]]:
    """All-reduces with the same number of meetings before them cannot depend on each other."""
    instructions = computation.instructions
    if sum(inst.opcode == "all-reduce" for inst in instructions) < 2:
        return []
    meetings_up_to: dict[Inst, int] = {}
    growing: dict[Hashable, tuple[list[Inst], int]] = {}
    bundles = []
    for inst in instructions:
        before = max((meetings_up_to[each] for each in inst.operands + inst.control_predecessors), default=0)
        meetings_up_to[inst] = before + meets(inst)
        if not _is_plain_all_reduce(inst):
            continue
        key = before, GroupMode.of(inst.attrs), inst.attrs.replica_groups, _reducer_key(inst.attrs.to_apply)
        bundle, size = growing.get(key, ([], 0))
        if not bundle or size + inst.shape.byte_size > _MOST_BYTES:
            bundle, size = [], 0
            bundles.append(bundle)
        bundle.append(inst)
        growing[key] = bundle, size + inst.shape.byte_size
    return [bundle for bundle in bundles if len(bundle) > 1]


def _is_plain_all_reduce(inst: Inst) -> bool:
    has_edges = inst.control_predecessors or inst.control_successors
    return inst.opcode == "all-reduce" and inst.shape.is_array and inst.shape.is_static and not has_edges


def _reducer_key(reducer: Computation) -> Hashable:
    kind = classify(reducer)
    return (kind, reducer.root.shape.element_type) if isinstance(kind, Monoid) and not any(kind.roundings) else reducer
