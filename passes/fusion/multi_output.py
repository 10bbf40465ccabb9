"""Multi-output fusion: a producer whose value is also needed elsewhere, and siblings that read the same array."""

from collections.abc import Callable, Iterable

from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.passes.analysis.gpus import LAUNCH_SECONDS
from hlotool.passes.fusion.emitters import Emitter
from hlotool.passes.fusion.groups import Group, why_not_together
from hlotool.passes.fusion.kernels import Kernels, why_too_many_operands
from hlotool.passes.fusion.reasons import Reason, Refusal

_SEARCH_STEPS = 512  # edges looked at to show that two kernels can be brought together
_TRIES = 8  # partners tried for each kernel, so that a wide fan is not quadratic
_SMALL_BYTES = 1024  # siblings are joined for so small an operand even if they read different parts of it
_KEEPS_ITS_PLACE = Trait.COLLECTIVE | Trait.ASYNC | Trait.CONTROL_FLOW

Move = tuple[int, list[Group]]  # a position, and the other groups that must go there too


class MultiOutput:
    """From the last value to the first: its users are joined with each other, and then its producer with one."""

    def __init__(self, kernels: Kernels) -> None:
        self._kernels, self._graph = kernels, kernels.graph

    def run(self) -> None:
        graph = self._graph
        for value in reversed(list(graph.owner)):
            if value not in graph.owner or value.op.name == "constant" or graph.owner[value].kind == "kCustom":
                continue
            if len(graph.users[value]) > 1 and value.shape.is_array and value.shape.size > 1:
                self._join_siblings(value)
            producer = graph.owner[value]
            if self._may_be_producer(producer):
                users = _by_preference(user for user in graph.users[value] if self._may_be_root(user))
                if len(graph.users[value]) == 1:  # the priority step has already decided against all but these
                    users = [user for user in users if _has_several_results(user)]
                for user in users[:_TRIES]:
                    if not self._why_not_consumer(producer, user) and self._try_join(user, producer):
                        break

    def explain(self, producer: Group, consumer: Group) -> Refusal | None:
        """Why the two are not one kernel with both results, if they are of kinds that could be."""
        if not (self._may_be_producer(producer) and self._may_be_root(consumer)):
            return None
        if refusal := self._why_not_consumer(producer, consumer):
            return refusal
        return None if self._meeting_place(producer, consumer) else Refusal(Reason.OUTPUTS_UNORDERED)

    def explain_siblings(self, first: Group, second: Group) -> Refusal:
        shared = [each for each in first.operands if each in second.operands and each.op.name != "constant"]
        shared = [each for each in shared if each.shape.is_array and each.shape.size > 1]
        if not shared:
            return Refusal(Reason.NO_EDGE)
        cause = next(
            (Refusal(Reason.NOT_AN_OUTPUT, each.root) for each in (first, second) if not self._may_be_root(each)), None
        )
        if not (cause or first.kind or second.kind):
            cause = Refusal(Reason.NO_FUSION_TO_JOIN)
        cause = cause or self._why_not_siblings(first, second, shared[0])
        if not cause and self._graph.owner[shared[0]].kind == "kCustom":
            cause = Refusal(Reason.AFTER_CUSTOM_FUSION, shared[0])
        return Refusal(Reason.SIBLINGS, shared[0], cause=cause or Refusal(Reason.OUTPUTS_UNORDERED))

    def _is_free(self, group: Group) -> bool:
        is_held = group.pin or group.placement or group.profile.has_side_effect or group in self._kernels.in_place
        return self._kernels.is_fusible(group) and group.kind != "kCustom" and not is_held

    def _may_be_root(self, group: Group) -> bool:
        if not self._is_free(group):
            return False
        emitter = self._kernels.of(group).heroes.chosen.emitter
        if group.root.shape.is_tuple:
            is_picked = all(
                user.opcode == "get-tuple-element" and not user.pin for user in self._graph.users[group.root]
            )
            is_nested_reduce = emitter is Emitter.LOOP and not _has_several_results(group)
            if not is_picked or is_nested_reduce or group.root is self._graph.root or group.root.shape.nesting > 1:
                return False
        is_loop = group.kind == "kLoop" or (Trait.ELEMENTWISE in group.root.op.traits and not group.kind)
        return is_loop or emitter in (Emitter.REDUCTION, Emitter.TRANSPOSE)

    def _may_be_producer(self, group: Group) -> bool:
        if not self._is_free(group) or len(group.outputs) > 1 or group.root.shape.is_tuple:
            return False
        estimate = self._kernels.of(group)
        is_loop = group.kind != "kInput" and estimate.heroes.chosen.emitter not in (Emitter.SCATTER, Emitter.REDUCTION)
        return is_loop and not estimate.moves_elements and group.opcode != "bitcast"

    def _join_siblings(self, value: Inst) -> None:
        graph = self._graph
        users = (user for user in graph.users[value] if self._may_be_root(user) and self._is_used(user))
        partners: dict[int, list[Group]] = {}
        for user in _by_preference(users):
            fusions = partners.setdefault(self._kernels.of(user).heroes.chosen.extent, [])
            for partner in fusions[-_TRIES:]:
                if not self._why_not_siblings(partner, user, value) and self._try_join(partner, user):
                    break
            else:
                fusions += [user] if user.kind else []

    def _is_used(self, group: Group) -> bool:
        return any(self._graph.users[value] for value in group.outputs)

    def _why_not_siblings(self, first: Group, second: Group, shared: Inst) -> Refusal | None:
        if self._reads(first, second) or self._reads(second, first):
            return Refusal(Reason.OUTPUTS_UNORDERED)
        if shared.shape.byte_size >= _SMALL_BYTES and _are_disjoint(
            _only_slice(first, shared), _only_slice(second, shared)
        ):
            return Refusal(Reason.DISJOINT_SLICES, shared)
        return self._why_not_one_launch(first, second)

    def _reads(self, reader: Group, writer: Group) -> bool:
        return any(value in reader.operands for value in writer.outputs)

    def _why_not_consumer(self, producer: Group, consumer: Group) -> Refusal | None:
        if refusal := self._why_not_one_launch(producer, consumer):
            return refusal
        kernels = self._kernels
        inner, outer = kernels.of(producer), kernels.of(consumer)
        apart = 2 * LAUNCH_SECONDS + kernels.seconds(producer) + kernels.seconds(consumer)
        fused = LAUNCH_SECONDS + kernels.timer.seconds_fused(outer, producer.root, inner, inner.written_bytes)
        figures = (("joined_us", fused * 1e6), ("apart_us", apart * 1e6))
        return Refusal(Reason.OUTPUTS_SLOWER, figures=figures) if fused > apart else None

    def _why_not_one_launch(self, first: Group, second: Group) -> Refusal | None:
        """`second` may read the result of `first`, but not the other way round."""
        kernels = self._kernels
        one, other = (kernels.of(group).heroes.chosen for group in (first, second))
        if one.extent != other.extent or (one.form and other.form and one.form != other.form):
            return Refusal(Reason.OUTPUTS_INCOMPATIBLE)
        for plain, hero, partner in ((first, one, other), (second, other, one)):
            if partner.form and not hero.form and _result_opcode(plain) == "transpose":
                return Refusal(Reason.OUTPUTS_INCOMPATIBLE)
        return (
            why_not_together(first, second)
            or kernels.why_over_budget(first, second)
            or why_too_many_operands(first, second, is_absorbed=False)
        )

    def _try_join(self, kept: Group, other: Group) -> bool:
        """`kept` may read the result of `other`."""
        is_later = self._reads(kept, other) or kept.position > other.position
        move = self._meeting_place(other, kept) if is_later else self._meeting_place(kept, other)
        if move:
            for group in (kept, *move[1]):
                group.position = move[0]
            self._unpack(kept)
            self._unpack(other)
            self._kernels.join(kept, other)
        return bool(move)

    def _unpack(self, group: Group) -> None:
        """Make the elements of a kernel's tuple its results."""
        if group.root.shape.is_tuple:
            for picker in list(self._graph.users[group.root]):
                self._graph.join(group, picker)

    def _meeting_place(self, first: Group, second: Group) -> Move | None:
        """Where both can run: at the first's place with what the second needs, or the reverse. None for a cycle."""
        graph = self._graph

        def users(group: Group) -> Iterable[Group]:
            return (user for value in group.outputs for user in graph.users[value])

        early, late = first.position, second.position
        if early == late and self._dragged(first, second, graph.predecessors, lambda at: at >= early, early) is None:
            return None  # among equal positions, a path may run either way
        hoisted = self._dragged(second, first, graph.predecessors, lambda at: at >= early, early)
        if hoisted is not None:
            return early, hoisted
        sunk = self._dragged(first, second, users, lambda at: at <= late, late)
        return None if sunk is None else (late, sunk)

    def _dragged(
        self,
        start: Group,
        goal: Group,
        neighbours: Callable[[Group], Iterable[Group]],
        is_between: Callable[[int], bool],
        position: int,
    ) -> list[Group] | None:
        """What must move along if `start` moves to `goal`; None if that cannot move, or leads to the goal."""
        found: dict[Group, None] = {}
        pending, steps = [start], 0
        while pending:
            group = pending.pop()
            for neighbour in neighbours(group):
                steps += 1
                if steps > _SEARCH_STEPS or (neighbour is goal and group is not start):
                    return None
                if neighbour is goal or neighbour in found or not is_between(neighbour.position):
                    continue
                if neighbour.position != position and not self._may_move(neighbour):
                    return None
                found[neighbour] = None
                pending.append(neighbour)
        return list(found)

    def _may_move(self, group: Group) -> bool:
        if group.pin or group.profile.has_side_effect or group.root.op.traits & _KEEPS_ITS_PLACE:
            return False
        return not self._graph.is_scheduled or not group.operands


def _by_preference(groups: Iterable[Group]) -> list[Group]:
    """Fusions with several results first, then other fusions, so that lone instructions are left for later joins."""
    return sorted(groups, key=lambda group: (not _has_several_results(group), not group.kind))


def _has_several_results(group: Group) -> bool:
    return len(group.outputs) > 1 or _result_opcode(group) == "tuple"


def _result_opcode(group: Group) -> str:
    root: Inst = group.root.attrs.calls.root if group.root.op.name == "fusion" else group.root
    return root.op.name


def _only_slice(group: Group, value: Inst) -> Inst | None:
    """The slice through which alone a kernel reads a value."""
    readers = list(value.users.keys() & group.members.keys())
    if len(readers) == 1 and readers[0].op.name == "fusion":
        fusion = readers[0]
        pairs = zip(fusion.attrs.calls.parameters, fusion.operands, strict=False)
        readers = [user for parameter, operand in pairs if operand is value for user in parameter.users]
    return readers[0] if len(readers) == 1 and readers[0].op.name == "slice" else None


def _are_disjoint(first: Inst | None, second: Inst | None) -> bool:
    if first is None or second is None:
        return False
    pairs = zip(first.attrs.slice, second.attrs.slice, strict=True)
    return any(one.limit <= other.start or other.limit <= one.start for one, other in pairs)
