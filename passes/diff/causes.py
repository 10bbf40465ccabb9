"""Sorts edits into causes, and those that only follow from one.

A new size, type, layout or sharding spreads through a graph. An edit follows if it changes nothing else, and reads a
value that changed in that way, or changes a size as a known cause did. Any other edit is a cause, so none is hidden.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from fractions import Fraction
from functools import cached_property
from math import isclose

from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.ir.python_values import python_value
from hlotool.ir.shape import Shape
from hlotool.passes.analysis.names import op_name
from hlotool.passes.diff.edits import Edit, Regrouping

_SPREADING = ("shape", "layout", "sharding")
_SIZE_KEYS = frozenset(
    ("slice", "slice_sizes", "dynamic_slice_sizes", "padding", "window", "fft_length", "operand_layout_constraints",
     "feature_group_count", "batch_group_count")
)  # fmt: skip
_XLA_CHOICES = ("kind", "backend_config", "frontend_attributes")
_WIRING = ("operand ", "operands", "index", "dimensions", "root of", "control-predecessors", "lhs_", "rhs_")
_PLUMBING = opcodes_with(Trait.MOVES | Trait.TUPLING) | {"constant", "iota", "copy"}
_ROUNDING = 2**-7  # of a bf16 constant


def by_cause(
    first: Module, second: Module, edits: list[Edit], fusions: list[Regrouping]
) -> tuple[list[Edit], list[Regrouping]]:
    """The causes in the order of the edits, each with what `follows`; and the regroupings that follow from none."""
    sorter = _Sorter(first, second, edits)
    reshaping = [each for each in edits if each.kind == "changed" and each.after and _spreading(each)]
    # Arguments come first, and then what may bring a change in, so that a broadcast finds its cause known.
    for edit in sorted(reshaping, key=lambda each: _rank(each, second)):
        sorter.place(edit, is_argument=_is_argument(edit.after[0], second))
    placed = set(map(id, reshaping))
    for edit in edits:
        if id(edit) not in placed and id(edit) not in sorter.follows:
            sorter.attach(edit)
    apart = [each for each in fusions if not sorter.attach(each)]
    if arguments := [each for each in reshaping if _is_argument(each.after[0], second) and "shape" in _spreading(each)]:
        cause = next((each for each in arguments if id(each) not in sorter.followers), None)
        apart = sorter.absorb_rewrites(cause, edits, apart) if cause else apart
    causes = (each for each in edits if id(each) not in sorter.followers)
    return [each._replace(follows=tuple(sorter.follows.get(id(each), ()))) for each in causes], apart


def _is_argument(inst: Inst, module: Module) -> bool:
    return inst.opcode == "parameter" and inst.parent is module.entry


def _changes_work(edit: Edit) -> bool:
    before, after = (
        Counter(inst.opcode for inst in side if inst.opcode not in _PLUMBING) for side in (edit.before, edit.after)
    )
    return before != after


def _source_of(module: Module, inst: Inst) -> Hashable:
    place = module.python_line(inst)
    return (op_name(inst), place[1]) if place else None


def _spreading(edit: Edit) -> set[str]:
    return {kind for change in edit.changes for kind in _SPREADING if change.what.startswith(kind)}


def _rank(edit: Edit, module: Module) -> tuple[int, int]:
    inst = edit.after[0]
    if _is_argument(inst, module):
        return 0, inst.attrs.number
    olds = (each.shape for each in edit.before[0].operands)
    has_same_operands = [*map(str, olds)] == [str(each.shape) for each in inst.operands]
    is_source = has_same_operands and any(not each.shape.is_scalar for each in inst.operands)
    return (1 if is_source and "shape" in _spreading(edit) and inst.opcode != "broadcast" else 2), 0


def _differences(before: Shape, after: Shape) -> Iterator[Hashable]:
    """Each pair of types and each pair of sizes, the second also by its ratio, as reshapes multiply sizes."""
    for old, new in zip(before.leaves(), after.leaves(), strict=False):
        if old.element_type is not new.element_type:
            yield old.element_type, new.element_type
        sizes = zip(old.dims, new.dims, strict=True) if old.rank == new.rank else [(old.size, new.size)]
        for pair in sizes:
            if pair[0] != pair[1]:
                yield pair
                if min(pair) > 0:
                    yield Fraction(pair[1], pair[0])


class _Sorter:
    """Edits hold lists, so they are known by their identity."""

    def __init__(self, first: Module, second: Module, edits: list[Edit]) -> None:
        self._modules = first, second
        # Then XLA has chosen kernels, copies and layouts by the sizes.
        self._is_compiled = first.header.is_scheduled and second.header.is_scheduled
        lone = (each for each in edits if each.kind in ("added", "removed", "replaced") and _changes_work(each))
        self._converts = {
            inst: each for each in lone for inst in (*each.before, *each.after) if inst.opcode == "convert"
        }
        self._by_stack: dict[Hashable, Edit] = {}
        self.follows: dict[int, list[Edit | Regrouping]] = {}
        self.followers: set[int] = set()
        self._by_difference: dict[Hashable, Edit] = {}
        self._by_sizes: dict[tuple[int, int], Edit] = {}  # only the causes' own
        self._by_inst: dict[Inst, tuple[Edit, set[str]]] = {}  # the cause, and the ways in which its value changed

    def _follow(self, edit: Edit | Regrouping, cause: Edit) -> None:
        self.followers.add(id(edit))
        self.follows.setdefault(id(cause), []).append(edit)

    def _is_incidental(self, what: str, opcode: str) -> bool:
        """Whether a property must change, or XLA may change it, when sizes do."""
        if what.startswith(_SPREADING) or what in _SIZE_KEYS or "known_trip_count" in what:
            return True
        return (opcode == "constant" and what.startswith("value")) or (
            self._is_compiled and what.startswith(_XLA_CHOICES)
        )

    def place(self, edit: Edit, is_argument: bool) -> None:
        """For an edit of a value's shape, layout or sharding."""
        (before,), (after,), kinds = edit.before, edit.after, _spreading(edit)
        differences = list(_differences(before.shape, after.shape))
        cause = None
        if all(self._is_incidental(each.what, after.opcode) for each in edit.changes):
            cause = self._upstream(after, kinds)
            if cause is None and before.shape.element_type is not after.shape.element_type:
                cause = next(filter(None, map(self._converts.get, (*after.operands, *before.operands))), None)
            if cause is None and kinds == {"sharding"} and (stack := self._modules[1].python_stack(after)):
                # One constraint stands in the forward pass, in its recomputation and in the backward pass.
                earlier = self._by_stack.setdefault((stack[:2], *edit.changes), edit)
                cause = None if earlier is edit else earlier
            cause = cause or self._by_likeness(before, after, is_argument)
        if cause:
            self._follow(edit, cause)
        elif before.shape.rank == after.shape.rank:
            sizes = zip(before.shape.dims, after.shape.dims, strict=True)
            self._by_sizes |= {pair: edit for pair in sizes if pair[0] != pair[1] and min(pair) > 0}
        for each in differences:
            self._by_difference.setdefault(each, cause or edit)
        self._by_inst[before] = self._by_inst[after] = cause or edit, kinds

    def _by_likeness(self, before: Inst, after: Inst, is_argument: bool) -> Edit | None:
        """The cause that changed a size or type as this value's, or an operand's, did. An argument's must all be so."""
        own = list(_differences(before.shape, after.shape))
        if is_argument:
            causes = [self._by_difference.get(each) for each in own if not isinstance(each, Fraction)]
            return causes[0] if causes and all(causes) else None
        operands = zip(before.operands, after.operands, strict=False)
        read = [each for old, new in operands for each in _differences(old.shape, new.shape)]
        return next(filter(None, map(self._by_difference.get, (*own, *read) if own else ())), None)

    def _upstream(self, inst: Inst, kinds: set[str]) -> Edit | None:
        """A new shape may bring a new layout or sharding with it, but not the other way round."""
        for operand in inst.operands:
            while operand not in self._by_inst and operand.opcode == "get-tuple-element" and operand.operands:
                operand = operand.operands[0]
            cause, theirs = self._by_inst.get(operand, (None, set()))
            if cause and ("shape" in theirs or kinds <= theirs):
                return cause
        return None

    def attach(self, edit: Edit | Regrouping) -> bool:
        """For any other edit. Returns whether it follows."""
        cause = self._cause_of(edit) if self._by_difference else None
        if cause:
            self._follow(edit, cause)
        return cause is not None

    def absorb_rewrites(self, cause: Edit, edits: list[Edit], fusions: list[Regrouping]) -> list[Regrouping]:
        """For a new size of an argument, XLA merges, orders and fuses the same ops anew. Returns the fusions left."""
        if not self._is_compiled:
            return fusions
        for edit in edits:
            if (
                id(edit) not in self.followers
                and edit.after + edit.before
                and self._is_rewrite(edit)
                and self._is_rewiring(edit)
            ):
                for each in (edit, *self.follows.pop(id(edit), ())):
                    self._follow(each, cause)
        for each in fusions:
            self._follow(each, cause)
        return []

    def _is_rewiring(self, edit: Edit) -> bool:
        if edit.kind != "changed":
            return edit.kind != "reordered"
        opcode = edit.after[0].opcode
        keys = (each.what for each in edit.changes)
        return opcode not in ("parameter", "constant") and all(
            self._is_incidental(key, opcode) or key.startswith(_WIRING) for key in keys
        )

    def _cause_of(self, edit: Edit | Regrouping) -> Edit | None:
        if isinstance(edit, Regrouping):
            return self._nearby(edit)
        if edit.kind != "changed":
            is_incidental = not _changes_work(edit) or (self._is_compiled and self._is_rewrite(edit))
            return self._nearby(edit) if is_incidental else None
        if not edit.after or not all(self._is_incidental(each.what, edit.after[0].opcode) for each in edit.changes):
            return None
        return self._of_number(edit) if edit.after[0].opcode == "constant" else self._nearby(edit)

    def _is_rewrite(self, edit: Edit) -> bool:
        """Whether both programs have all the ops of the user's that an edit touches, so that it is XLA's doing."""
        sides = zip(self._modules, (edit.before, edit.after), strict=True)
        return {_source_of(module, inst) for module, side in sides for inst in side} <= self._shared_sources

    @cached_property
    def _shared_sources(self) -> set[Hashable]:
        ours, theirs = ({_source_of(module, inst) for inst in module.instructions()} for module in self._modules)
        return ours & theirs if len(ours & theirs) > 1 else set()

    def _nearby(self, edit: Edit | Regrouping) -> Edit | None:
        """The cause of a new shape in the edit, next to it, or inside its fusions."""
        for inst in (*edit.after, *edit.before):
            inside = inst.attrs.calls.instructions if inst.opcode == "fusion" else ()
            for near in (inst, *inst.operands, *inst.users, *inside):
                cause, kinds = self._by_inst.get(near, (None, set()))
                if "shape" in kinds:
                    return cause
        return None

    def _of_number(self, edit: Edit) -> Edit | None:
        """A scalar follows if it is a size, the last index or the reciprocal that a mean multiplies by."""
        old, new = (_number(side[0]) for side in (edit.before, edit.after))
        if not old or not new:
            return None
        readings = ((old, new), (old + 1, new + 1), (1 / old, 1 / new))
        tolerance = _ROUNDING if edit.after[0].shape.element_type.bits < 32 else 1e-6
        for (first, second), cause in self._by_sizes.items():
            for before, after in readings:
                times = round(before / first) if 0 < before < 2**62 else 0
                if (
                    times
                    and isclose(before, times * first, rel_tol=tolerance)
                    and isclose(after, times * second, rel_tol=tolerance)
                ):
                    return cause
        return None


def _number(constant: Inst) -> float | None:
    shape, literal = constant.shape, constant.attrs.literal
    if not shape.is_scalar or shape.element_type.is_complex or literal.is_elided or not literal.shape.is_scalar:
        return None
    return float(python_value(literal))
