"""Cost-driven fusion, as XLA:GPU has it today: the producer that saves most time goes into all of its users."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count
from typing import NamedTuple

from hlotool.ir.graph import Inst
from hlotool.ir.op import Trait
from hlotool.passes.analysis.gpus import LAUNCH_SECONDS, Gpu
from hlotool.passes.fusion.access import compose
from hlotool.passes.fusion.diamonds import fuse_diamonds
from hlotool.passes.fusion.emitters import Emitter
from hlotool.passes.fusion.groups import Graph, Group, why_not_together
from hlotool.passes.fusion.kernels import Kernels, why_too_many_operands
from hlotool.passes.fusion.multi_output import MultiOutput
from hlotool.passes.fusion.reasons import MOST_OPERANDS, Reason, Refusal, over_limit
from hlotool.passes.fusion.timing import TICKS_PER_SECOND

FOREGONE = "foregone"  # a further pass, for those who need the kernels quickly and only roughly
_MANY = 32  # users or operands
_MOST_COPIED = 512  # into one fusion; or each part of a backward pass recomputes the whole forward pass


@dataclass(slots=True)
class _Edge:
    """What holds for a producer and a consumer while their estimates have these versions."""

    versions: tuple[int, int]
    refusal: Refusal | None = None
    seconds: float | None = None  # of the consumer with the producer in it, once that was needed


@dataclass(slots=True)
class _Score:
    """A producer's gain in seconds, with the terms that can be taken out of it again: its own, and some users'."""

    gain: float
    own: float
    by_user: dict[Group, float]


class _Step(NamedTuple):
    """A producer has just gone into these consumers."""

    producer: Group
    consumers: set[Group]


class Priority:
    """A score is renewed as soon as a neighbour changes, as in XLA, unless the neighbours are many.

    Then it is renewed when its turn comes, or else each growing user of a widely used value would visit all the others.
    """

    def __init__(self, graph: Graph, gpu: Gpu, passes: Collection[str]) -> None:
        self._graph, self._passes = graph, passes
        self._kernels = Kernels(graph, gpu)
        self._multi_output = MultiOutput(self._kernels)
        self._queue: list[tuple[float, int, int, Group]] = []
        self._tickets = count()
        self._ticket_of: dict[Group, int] = {}  # of the one entry in the queue that counts
        self._ages: dict[Group, int] = {}  # of new fusions; among equal gains XLA takes the youngest first
        self._first_age = len(graph.owner)
        self._stale: dict[Group, None] = {}
        self._scores: dict[Group, _Score] = {}
        self._edges: dict[tuple[Group, Group], _Edge] = {}
        self._verdicts: dict[Group, Refusal] = {}

    def run(self) -> None:
        if "diamonds" in self._passes:
            fuse_diamonds(self._kernels)
        if FOREGONE in self._passes:
            self._fuse_foregone()
        if "priority" in self._passes:
            self._stale = dict.fromkeys(self._graph.groups())
            while self._stale:
                self._score(list(self._stale))
                self._drain()
            self._pull_in_constants()
        if "multi-output" in self._passes:
            self._multi_output.run()
        self._kernels.finish()
        self._edges.clear()

    def explain(self, value: Inst, consumer: Group) -> Refusal:
        """Why an edge is still there after `run`."""
        producer = self._graph.owner[value]
        refusal = self._why_not_producer(producer) or self._why_not_edge(producer, consumer)
        if refusal is None:
            if producer not in self._verdicts:
                self._verdicts[producer] = self._why_not_all_users(producer) or self._why_not_worth_it(producer)
            refusal = self._verdicts[producer]
        if refusal.reason in (Reason.OTHER_USER_REFUSES, Reason.SLOWER, Reason.PRODUCER_MULTI_OUTPUT):
            return refusal.followed_by(self._multi_output.explain(producer, consumer))
        return refusal

    def explain_siblings(self, first: Group, second: Group) -> Refusal:
        """Why two kernels, of which neither reads the other's results, are not one."""
        if "multi-output" not in self._passes:
            return Refusal(Reason.PASS_NOT_RUN)
        return self._multi_output.explain_siblings(first, second)

    def _why_not_worth_it(self, producer: Group) -> Refusal:
        if "priority" not in self._passes:
            return Refusal(Reason.PASS_NOT_RUN)
        apart, fused = self._seconds(producer)
        figures = (("unfused_us", apart * 1e6), ("fused_us", fused * 1e6))
        return Refusal(Reason.SLOWER if fused > apart else Reason.TOO_LATE, figures=figures)

    def _score(self, producers: Iterable[Group], step: _Step | None = None) -> None:
        for producer in producers:
            is_queued = self._ticket_of.pop(producer, None) is not None and producer not in self._stale
            self._stale.pop(producer, None)
            if producer.profile.in_priority or producer.kind:
                gain = self._gain(producer, step if is_queued else None) if self._graph.is_live(producer) else -math.inf
                if gain >= 0:
                    ticket = self._ticket_of[producer] = next(self._tickets)
                    heappush(self._queue, (-gain, -self._ages.get(producer, producer.position), ticket, producer))

    def _drain(self) -> None:
        graph, queue = self._graph, self._queue
        while queue:
            *_, ticket, producer = heappop(queue)
            if self._ticket_of.get(producer) != ticket:
                continue
            del self._ticket_of[producer]
            if producer in self._stale:
                del self._stale[producer]
                if self._gain(producer) < 0:
                    continue
            consumers = [user for user in graph.users[producer.root] if not self._why_not_edge(producer, user)]
            changed = dict.fromkeys(consumers)
            for consumer in consumers:
                if not consumer.kind:
                    self._ages[consumer] = self._first_age + len(self._ages)
                    self._scores.pop(consumer, None)
                self._kernels.absorb(consumer, producer)
                # All its operands see a new user; but one concatenate can have thousands.
                operands = consumer.operands if len(consumer.operands) <= MOST_OPERANDS else producer.operands
                for operand in operands:
                    is_cheap = len(consumer.operands) <= _MANY or operand in producer.operands
                    if is_cheap and len(graph.users[operand]) <= _MANY:
                        changed[graph.owner[operand]] = None
                    else:
                        self._stale[graph.owner[operand]] = None
            for consumer in consumers:
                if len(graph.users[consumer.root]) > _MANY:
                    changed.pop(consumer, None)
                    self._stale[consumer] = None
            self._score(changed, _Step(producer, set(consumers)))

    def _fuse_foregone(self) -> None:
        """Unscored, what the model nearly always fuses: views, splats, and elementwise ops that are read once."""
        graph, kernels = self._graph, self._kernels
        for producer in reversed(graph.groups()):
            value, users = producer.root, list(graph.users[producer.root])
            is_splat = value.op.name == "broadcast" and value.operands[0].shape.size == 1
            if is_splat or value.op.name == "bitcast":
                takers = users
            elif len(users) == 1 and (Trait.ELEMENTWISE in value.op.traits or value.op.name == "broadcast"):
                takers = [
                    user for user in users if user.profile.in_priority and kernels.of(user).usages[value].reads <= 1
                ]
            else:
                continue
            if not (producer.kind or self._why_not_producer(producer)):
                for user in takers:
                    is_tiled = user.kind == "kCustom"
                    if not (
                        is_tiled or self._why_not_consumer(producer, user) or self._why_not_emitted(producer, user)
                    ):
                        kernels.absorb(user, producer)

    def _pull_in_constants(self) -> None:
        graph = self._graph
        for constant in [group for value, group in graph.owner.items() if value.op.name == "constant"]:
            if not self._why_not_producer(constant):
                for user in list(graph.users[constant.root]):
                    if not self._why_not_edge(constant, user):
                        self._kernels.absorb(user, constant)

    def _gain(self, producer: Group, step: _Step | None = None) -> float:
        """In ticks. Constants come last, since they would change every cost, and views first, since they are free."""
        users = self._graph.users[producer.root]
        if not users or producer.opcode == "constant" or self._why_not_producer(producer):
            return -math.inf
        if producer.opcode == "bitcast":
            return math.inf
        if all(user.opcode == "bitcast" for user in users) or self._why_not_all_users(producer):
            return -math.inf
        if producer.opcode == "reshape":  # XLA will have made it a bitcast
            return math.inf
        return round(self._rescored(producer, step).gain * TICKS_PER_SECOND)

    def _rescored(self, producer: Group, step: _Step | None) -> _Score:
        """After a step, XLA renews only the terms of the users that changed, even if the producer has grown too.

        The others' then stay in the gain for good, which is why it copies a growing chain of cheap ops so freely.
        """
        users, score = self._graph.users[producer.root], self._scores.get(producer)
        renewed = [user for user in users if user in step.consumers] if step else []
        if not (step and score and renewed):
            score = self._scores[producer] = _Score(0.0, 0.0, {})
            renewed = list(users)
        else:
            score.gain -= sum(score.by_user.pop(user, 0.0) for user in (*renewed, step.producer))
            if producer in step.consumers:
                score.by_user.clear()
        own = LAUNCH_SECONDS + self._kernels.seconds(producer)
        score.gain, score.own = score.gain + own - score.own, own
        for user in renewed:
            score.by_user[user] = self._kernels.seconds(user) - self._seconds_fused(producer, user)
            score.gain += score.by_user[user]
        return score

    def _seconds(self, producer: Group) -> tuple[float, float]:
        """The time of a producer and its users as they are, and with the producer copied into each."""
        kernels = self._kernels
        apart, fused = LAUNCH_SECONDS + kernels.seconds(producer), 0.0
        for user in self._graph.users[producer.root]:
            apart += LAUNCH_SECONDS + kernels.seconds(user)
            fused += LAUNCH_SECONDS + self._seconds_fused(producer, user)
        return apart, fused

    def _seconds_fused(self, producer: Group, user: Group) -> float:
        kernels, edge = self._kernels, self._edge(producer, user)
        if edge.seconds is None:  # also for a bitcast, which refuses but which XLA times like any other user
            edge.seconds = kernels.timer.seconds_fused(kernels.of(user), producer.root, kernels.of(producer))
        return edge.seconds

    def _why_not_producer(self, producer: Group) -> Refusal | None:
        value = producer.root
        if producer.profile.has_side_effect or value.op.name == "parameter":
            return Refusal(Reason.PRODUCER_UNFUSIBLE)
        if producer.opcode == "constant":
            return None if value.shape.is_array and value.shape.size == 1 else Refusal(Reason.LARGE_CONSTANT)
        if value.op.name == "get-tuple-element" and value.operands[0].op.name in ("fusion", "reduce"):
            return Refusal(Reason.PRODUCER_MULTI_OUTPUT)
        if not self._kernels.is_fusible(producer) or self._emitter(producer) is Emitter.SCATTER:
            return Refusal(Reason.PRODUCER_UNSUPPORTED)
        if len(producer.outputs) > 1 or value.shape.is_tuple:
            return Refusal(Reason.PRODUCER_MULTI_OUTPUT)
        return Refusal(Reason.PRODUCER_IS_ROOT) if value is self._graph.root else None

    def _why_not_all_users(self, producer: Group) -> Refusal | None:
        """A bitcast among the users has no say: the producer goes into the others, and stays for it."""
        users = self._graph.users[producer.root]
        for user in users:
            if user.opcode != "bitcast" and (refusal := self._why_not_edge(producer, user)):
                return Refusal(Reason.OTHER_USER_REFUSES, user.root, cause=refusal)
        copied = producer.size + max(user.copied for user in users) if len(users) > 1 else 0
        return over_limit(Reason.DUPLICATE_LIMIT, "copied", copied, _MOST_COPIED) if copied > _MOST_COPIED else None

    def _why_not_edge(self, producer: Group, consumer: Group) -> Refusal | None:
        return self._edge(producer, consumer).refusal

    def _edge(self, producer: Group, consumer: Group) -> _Edge:
        inner, outer = self._kernels.of(producer), self._kernels.of(consumer)
        versions, edge = (inner.version, outer.version), self._edges.get((producer, consumer))
        if edge and edge.versions == versions:
            return edge
        edge = self._edges[producer, consumer] = _Edge(versions, self._why_not_consumer(producer, consumer))
        if edge.refusal:
            return edge
        if not (inner.is_tiled or outer.is_tiled):
            edge.refusal = self._why_not_emitted(producer, consumer)
        elif isinstance(tiled := self._tiled_edge(producer, consumer), Refusal):
            edge.refusal = tiled
        else:
            edge.seconds = tiled
        return edge

    def _why_not_consumer(self, producer: Group, consumer: Group) -> Refusal | None:
        if consumer.profile.has_side_effect:
            return Refusal(Reason.CONSUMER_UNFUSIBLE)
        if not self._kernels.is_fusible(consumer):
            return Refusal(Reason.CONSUMER_FUSION_KIND if consumer.kind else Reason.CONSUMER_UNSUPPORTED)
        refusal = why_not_together(producer, consumer)
        return refusal or (Refusal(Reason.CONSUMER_IS_BITCAST) if consumer.opcode == "bitcast" else None)

    def _tiled_edge(self, producer: Group, consumer: Group) -> Refusal | float:
        """The seconds of both as one tiled kernel, or why there can be none."""
        for group in (producer, consumer):
            if not self._kernels.of(group).can_be_tiled or group.root.shape.is_tuple or len(group.outputs) > 1:
                return Refusal(Reason.NOT_IN_TRITON, group.root)
        if producer.opcode == "constant":
            return 0.0
        if refusal := why_too_many_operands(producer, consumer, is_absorbed=True):
            return refusal
        seconds = self._kernels.seconds_tiled(producer, consumer)
        return Refusal(Reason.TILE_TOO_LARGE) if seconds is None else seconds

    def _why_not_emitted(self, producer: Group, consumer: Group) -> Refusal | None:
        """The rules of XLA's own emitters."""
        kernels = self._kernels
        if consumer in kernels.in_place and (refusal := self._why_not_in_place(producer, consumer)):
            return refusal
        if producer.opcode == "constant":
            return None
        inner, outer = kernels.of(producer), kernels.of(consumer)
        if inner.reduces_much and outer.reduces_much:
            return Refusal(Reason.REDUCE_INTO_REDUCE)
        if inner.heroes.reduction:
            hero = outer.heroes.with_producer(inner.heroes, outer.usages[producer.root].reach).chosen
            if hero.emitter is Emitter.LOOP:
                return Refusal(Reason.REDUCTION_DECAYS)
        return kernels.why_over_budget(producer, consumer) or why_too_many_operands(producer, consumer, True)

    def _why_not_in_place(self, producer: Group, consumer: Group) -> Refusal | None:
        """An update may read its own target only at the very elements that it writes.

        XLA sees that only of a producer that is elementwise but for the one slice.
        """
        target, window = self._kernels.in_place[consumer]
        reindexings = self._kernels.of(producer).reindexings
        if target is producer.root:
            is_safe = self._emitter(consumer) is not Emitter.SCATTER and not reindexings
        elif target in producer.operands:
            access = compose(consumer.operands[producer.root], producer.operands[target])
            is_safe = list(access.patterns) == [window] and reindexings <= 1
        else:
            is_safe = True
        return None if is_safe else Refusal(Reason.IN_PLACE_UNSAFE, target)

    def _emitter(self, group: Group) -> Emitter:
        return self._kernels.of(group).heroes.chosen.emitter
