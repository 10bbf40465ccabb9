"""The one way to change a module."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir.common import Common, header_for
from hlotool.ir.cursor import Cursor, as_shape, new_record, op_named, refuse_attributes, result_shape, with_attributes
from hlotool.ir.effects import Effects
from hlotool.ir.errors import HloError
from hlotool.ir.fields import Attrs
from hlotool.ir.graph import Computation, Inst, Instruction, Module, Names, callees_first, misordered
from hlotool.ir.op import Op
from hlotool.ir.python_values import checked_name, python_value
from hlotool.ir.shape import Shape, compatible


class Rewriter:
    """Edits a copy of a module, which `finish` hands over.

    Methods take instructions of the copy or of the original, and return those of the copy. A call that raises
    HloError changes nothing. Without `checked`, `change` trusts what it is given: that is for a module which is not
    valid before the edits, or between them. With `in_place` there is no copy: that is for one which nobody else holds.
    """

    def __init__(self, module: Module, *, checked: bool = True, in_place: bool = False) -> None:
        self.module = module if in_place else module.clone()
        self._is_checked, self._signature, self._effects = checked, module.entry.signature, Effects()
        self._copies: dict[Inst, Inst] = dict(zip(module.instructions(), self.module.instructions(), strict=True))
        self._computations = dict(zip(module.computations, self.module.computations, strict=True))
        self._computations |= {each: each for each in self.module.computations}
        self._old = set(self._copies.values())
        self._named: set[Inst] = set()  # new instructions whose names are not up for change
        self._replacements: dict[Inst, Inst] = {}
        self._edited: dict[Computation, None] = {}
        self._abandoned: list[Inst] = []  # the operands of erased instructions
        self._uncalled: list[Computation] = []  # and their callees

    @cached_property
    def names(self) -> Names:
        return Names.of(self.module)

    def instructions(self) -> list[Inst]:
        """A snapshot of the copy's instructions, operands first, which may be walked while editing."""
        return list(self.module.instructions())

    def at(self, origin: Inst) -> Cursor:
        """A cursor for instructions that stand in for a part of `origin`."""
        origin = self._copies.get(origin, origin)
        self._edited[origin.parent] = None
        return Cursor(origin.parent, self.names.fresh, origin)

    def emit(
        self,
        opcode: str,
        /,
        *operands: Inst,
        origin: Inst | None = None,
        shape: Shape | str | None = None,
        name: str | None = None,
        after: Iterable[Inst] = (),
        **attributes: Any,
    ) -> Inst:
        """Add an instruction, as `Builder.op` does: `shape` is needed only where the operands do not decide it.

        It has the metadata of `origin`. It goes into the computation of that, or of its operands, or else the entry.
        """
        own, predecessors = [self._current(each) for each in operands], [self._current(each) for each in after]
        cursor = self._cursor(origin, own)
        attributes = {key: self._adopted(value, cursor.computation.thread) for key, value in attributes.items()}
        inst = cursor.emit(opcode, own, attributes, shape, name, predecessors)
        if name:
            self._named.add(inst)
        return self._noted(inst)

    def copy(self, inst: Inst, /, *operands: Inst, origin: Inst | None = None, **changes: Any) -> Inst:
        """Add an instruction like this one, on these operands if any are given, and with the changes of `change`.

        It goes into the computation of `origin`, or of the operands, or else beside the instruction.
        """
        inst = self._current(inst)
        computation = self._current(origin or (operands[0] if operands else inst)).parent
        own = self._all_in(computation, operands or inst.operands)
        if inst.opcode == "parameter":
            raise HloError(f"cannot copy %{inst.name}: a parameter has its number to itself", inst.span, "in-use")
        twin = computation.add(inst.copy(own))
        twin.name, twin.spelling = self.names.fresh(inst.name), None
        try:
            if self._is_checked and not changes:
                result_shape(twin.op, own, twin.attrs, twin.shape)
            self._edited[computation] = None
            return self.change(twin, **changes)
        except HloError:
            computation.remove(twin)
            raise

    def change(
        self,
        inst: Inst,
        /,
        *,
        opcode: str | Op | None = None,
        operands: Iterable[Inst] | None = None,
        shape: Shape | str | None = None,
        name: str | None = None,
        after: Iterable[Inst] | None = None,
        attrs: Attrs | None = None,
        common: Common | None = None,
        **attributes: Any,
    ) -> Inst:
        """Change an instruction in place. It keeps its users, and all that is not named.

        Attributes are given as for `emit`, with None to remove one, or as whole records in `attrs` and `common`.
        With another opcode, it starts from none of its own. A new `shape` must suit the operands; the users are
        the caller's to change. That is also how a parameter or the root is retyped, and the header follows.
        """
        inst = self._current(inst)
        computation, op = inst.parent, op_named(opcode) if isinstance(opcode, str) else opcode or inst.op
        own = inst.operands if operands is None else self._all_in(computation, operands)
        predecessors = None if after is None else self._all_in(computation, after)
        attributes = {key: self._adopted(value, computation.thread) for key, value in attributes.items()}
        if attrs is None:
            attrs = inst.attrs if op.attrs is inst.op.attrs else new_record(op, op.attrs, attributes)
        attrs, common = with_attributes(attrs, attributes), with_attributes(common or inst.common, attributes)
        refuse_attributes(op, attributes)
        result = as_shape(shape) or inst.shape
        if self._is_checked and (op, own, result, attrs) != (inst.op, inst.operands, inst.shape, inst.attrs):
            if (op.name == "parameter") != (inst.opcode == "parameter"):
                raise HloError(f"the signature of %{computation.name} would change with %{inst.name}", rule="in-use")
            result_shape(op, own, attrs, result)
        if name is not None and name != inst.name:
            inst.name = self.names.fresh(checked_name(name))
            self._named.add(inst)
        if operands is not None or predecessors is not None:
            self._edited[computation] = None
            self._abandoned += inst.operands
            computation.set_operands(inst, own)
        if predecessors is not None:
            computation.set_control_predecessors(inst, predecessors)
        if attrs is not inst.attrs:
            self._uncalled += inst.called
        inst.op, inst.shape, inst.attrs, inst.common = op, result, attrs, common
        return self._noted(inst)

    def set_root(self, inst: Inst) -> None:
        """Make this the result of its computation, whatever its shape."""
        inst = self._current(inst)
        self._abandoned.append(inst.parent.root)
        self._edited[inst.parent] = None
        inst.parent.root = inst

    def remove_parameters(self, unused: Iterable[Inst]) -> None:
        """Remove parameters that nothing uses, and number the others anew. The callers are the caller's to change."""
        parameters = [self._current(each) for each in unused]
        for parameter in parameters:
            if parameter.opcode != "parameter" or parameter.users or parameter is parameter.parent.root:
                raise HloError(f"%{parameter.name} is no unused parameter", parameter.span, "in-use")
        for parameter in parameters:
            parameter.parent.remove(parameter)
        for computation in dict.fromkeys(each.parent for each in parameters):
            for number, parameter in enumerate(computation.parameters):
                parameter.attrs = parameter.attrs.replace(number=number)

    def value(self, inst: Inst) -> Any:
        """A constant's number or nested lists, as `constant` takes them; of a broadcast of a number, that number.

        None for any other instruction, and for a constant that the dump left out.
        """
        inst = self._current(inst)
        if inst.opcode == "broadcast" and inst.operands[0].shape.is_scalar:
            inst = inst.operands[0]
        return python_value(inst.attrs.literal) if inst.opcode == "constant" else None

    def has_effect(self, inst: Inst) -> bool:
        """Whether it does more than give its result, by itself or through what it calls. A collective does."""
        return self._effects.is_observable(self._current(inst))

    def constant(self, value: Any, shape: Shape | str | None = None, *, origin: Inst | None = None) -> Inst:
        """Add a constant, as `Builder.constant` does, to the computation of `origin` or else to the entry."""
        return self._cursor(origin, []).constant(value, shape)

    def replace(self, old: Inst, new: Inst) -> None:
        """Make the users of `old` use `new`, and erase `old` unless it is a parameter or `new` is computed from it.

        `new` takes over the control edges of an erased instruction. One that was added takes its name, metadata and
        sharding too, unless it was given its own.
        """
        old, new = self._current(old), self._current(new)
        computation = old.parent
        if new.parent is not computation:
            message = f"%{new.name} is in %{new.parent.name}, so it cannot replace %{old.name} in %{computation.name}"
            raise HloError(message, old.span, "undefined-name")
        if not compatible(old.shape, new.shape):
            message = f"%{new.name} is {new.shape}, so it cannot replace %{old.name}, which is {old.shape}"
            raise HloError(message, old.span, "result-shape")
        if new is old:
            return
        self.redirect(old, new)
        if not old.users and old.opcode != "parameter":
            self._hand_over(old, new)
            self.erase(old)
            self._replacements[old] = new

    def redirect(self, old: Inst, new: Inst) -> None:
        """Make the users of `old`, and its computation if it is the root, use `new`, whatever its shape."""
        old, new = self._current(old), self._current(new)
        computation, wrappers = old.parent, self._new_between(old, new)
        self._edited[computation] = None
        for user in [each for each in old.users if each not in wrappers]:
            computation.set_operands(user, [new if operand is old else operand for operand in user.operands])
        if computation.root is old:
            computation.root = new

    def erase(self, inst: Inst) -> None:
        """Remove an instruction that nothing uses. One that is gone already, as after `replace`, is passed over."""
        inst = self._copies.get(inst, inst)
        if isinstance(inst, Instruction) and inst.parent in self._computations and inst not in inst.parent:
            return
        computation = self._current(inst).parent
        if inst.users:
            raise HloError(f"cannot erase %{inst.name}: %{next(iter(inst.users)).name} uses it", inst.span, "in-use")
        if inst is computation.root or inst.opcode == "parameter":
            raise HloError(
                f"cannot erase %{inst.name}: the signature of %{computation.name} has it", inst.span, "in-use"
            )
        for successor in inst.control_successors:  # what ran before it still runs before what ran after it
            before = [*successor.control_predecessors, *inst.control_predecessors]
            computation.set_control_predecessors(successor, before)
        computation.remove(inst)
        self._edited[computation] = None
        self._abandoned += inst.operands
        self._uncalled += inst.called

    def finish(self, *, prune: bool = True) -> Module:
        """The edited module, with `prune` without what the edits left unused. Raises HloError if they made a cycle.

        Editing may go on afterwards.
        """
        for computation in self._edited:
            computation.restore_order()
            if errors := list(misordered(computation)):
                raise HloError([errors[0].replace(message=f"the edits make a cycle: {errors[0].message}")])
        if prune:
            self._remove_abandoned()
        if prune and self._uncalled:
            doubtful = set(callees_first(self._uncalled))
            kept = set(callees_first(each for each in self.module.computations if each not in doubtful))
            self.module.computations = [each for each in self.module.computations if each in kept]
        self.module.restore_order()
        self._edited, self._abandoned, self._uncalled = {}, [], []
        if (signature := self.module.entry.signature) != self._signature:
            self.module.header = header_for(self.module.header, self._signature, signature)
            self._signature = signature
        return self.module

    def _noted(self, inst: Inst) -> Inst:
        """What was known of the effects of computations may not hold once they have this instruction."""
        if self._effects.is_observable(inst):
            self._effects = Effects()
        return inst

    def _all_in(self, computation: Computation, given: Iterable[Inst]) -> tuple[Inst, ...]:
        found = tuple(map(self._current, given))
        if stranger := next((each for each in found if each.parent is not computation), None):
            raise HloError(f"%{stranger.name} is no instruction of %{computation.name}", rule="undefined-name")
        return found

    def _current(self, inst: Inst) -> Inst:
        """The instruction of the copy that stands for this one by now."""
        found = self._copies.get(inst, inst) if isinstance(inst, Instruction) else None
        while found in self._replacements:
            found = self._replacements[found]
        if found is None or found.parent not in self._computations or found not in found.parent:
            raise HloError(f"{inst!r} is no instruction of the module that is being edited", rule="undefined-name")
        return found

    def _cursor(self, origin: Inst | None, operands: list[Inst]) -> Cursor:
        if origin is not None:
            return self.at(self._current(origin))
        computation = operands[0].parent if operands else self.module.entry
        self._edited[computation] = None
        return Cursor(computation, self.names.fresh)

    def _adopted(self, value: Any, thread: str) -> Any:
        """An attribute's value, with the copy's own computations in place of any others."""
        if isinstance(value, list | tuple) and any(isinstance(each, Computation) for each in value):
            return [self._adopted(each, thread) for each in value]
        if not isinstance(value, Computation):
            return value
        for each in callees_first([value]):
            if each not in self._computations:
                copy = each.clone(self._computations)
                copy.name, copy.thread = self.names.fresh(each.name), thread
                for inst in copy.instructions:
                    inst.name = self.names.fresh(inst.name)
                self._computations[each] = self._computations[copy] = copy
        return self._computations[value]

    def _new_between(self, old: Inst, new: Inst) -> set[Inst]:
        """`new`, and the other added instructions through which it may be computed from `old`."""
        found, pending = {new}, [new]
        if self._old.issuperset(old.users):
            return found
        while pending:
            added = [each for each in pending.pop().operands if not (each in self._old or each in found or each is old)]
            found.update(added)
            pending += added
        return found

    def _hand_over(self, old: Inst, new: Inst) -> None:
        computation = old.parent
        for successor in old.control_successors:
            if successor is not new:
                computation.set_control_predecessors(successor, [*successor.control_predecessors, new])
        if new in self._old:
            return
        computation.set_control_predecessors(new, [*new.control_predecessors, *old.control_predecessors])
        if new not in self._named:
            new.name = old.name
            self._named.add(new)
        if old.common.metadata and not new.common.metadata:
            new.common = new.common.replace(metadata=old.common.metadata)
        if old.common.sharding and not new.common.sharding:
            new.common = new.common.replace(sharding=old.common.sharding)

    def _remove_abandoned(self) -> None:
        """Dead code that the module came with stays, and so does whatever might be noticed."""
        while self._abandoned:
            starts: dict[Computation, list[Inst]] = {}
            for inst in self._abandoned:
                if inst in inst.parent:
                    starts.setdefault(inst.parent, []).append(inst)
            self._abandoned = []
            for computation, abandoned in starts.items():
                self._remove_unused(computation, set(computation.post_order(abandoned)))
            for inst in self.module.instructions() if starts else ():
                if inst.op.name == "fusion" and inst.attrs.calls in starts:
                    self._drop_unused_operands(inst)

    def _remove_unused(self, computation: Computation, candidates: set[Inst]) -> None:
        for inst in computation.dead(lambda each: each not in candidates or self._effects.must_stay(each)):
            computation.remove(inst)
            self._uncalled += inst.called

    def _drop_unused_operands(self, fusion: Instruction[a.Fusion]) -> None:
        """A fused computation may not have an unused parameter."""
        body, aliasing = fusion.attrs.calls, fusion.attrs.output_to_operand_aliasing
        kept: list[Inst] = []
        for parameter, operand in zip(body.parameters, fusion.operands, strict=False):
            if parameter.users or parameter is body.root or aliasing:
                parameter.attrs = parameter.attrs.replace(number=len(kept))
                kept.append(operand)
            else:
                body.remove(parameter)
                self._abandoned.append(operand)
        fusion.parent.set_operands(fusion, kept)
