"""Which instruction of one module stands for which of another, for whoever wants to compare their values."""

from typing import NamedTuple

from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.passes.diff.graphs import Node, graphs_of
from hlotool.passes.diff.matching import match
from hlotool.passes.diff.properties import Properties


class Change(NamedTuple):
    """An instruction that does something else than its partner, with the same values for operands."""

    before: Inst
    after: Inst
    operands: list[int]  # for each operand of `before`, which of `after` has its value


class Partners(NamedTuple):
    of_second: dict[Inst, Inst]  # for those that are the same as their partners
    share_alike: float  # their share of the second module's instructions
    changes: list[Change] | None  # None if the graphs differ in more than such changes


def partners(first: Module, second: Module) -> Partners:
    """As `diff` matches two verified modules, without regard to layouts and shardings."""
    properties = Properties(first, second, ["layouts", "shardings", "frontend-attributes"])
    ours, theirs = graphs_of(first, properties), graphs_of(second, properties)
    found: dict[Inst, Inst] = {}
    changes: list[Change] = []
    alike, total, is_rewired = 0, 0, False
    pairs = [(first.entry, second.entry)]
    seen = set(pairs)
    for before, after in pairs:
        matched = match(ours[before], theirs[after])
        is_rewired |= matched.get(theirs[after].root) is not ours[before].root
        total += len(theirs[after].nodes)
        for node in theirs[after].nodes:
            if not (partner := matched.get(node)):
                is_rewired = True
                continue
            if node.label == partner.label:
                found.setdefault(node.inst, partner.inst)
                alike += 1
            is_open = Trait.RUNS_CALLEE in node.inst.op.traits and node.inst.opcode == partner.inst.opcode
            callees = zip(partner.inst.called, node.inst.called, strict=False) if is_open else ()
            new = [each for each in callees if each not in seen and each[0] in ours and each[1] in theirs]
            pairs += new
            seen.update(new)
            order = _operand_order(partner, node, matched)
            if order is None:
                is_rewired = True
            elif (
                order != list(range(len(node.operands)))
                or node.label != partner.label
                or (not is_open and node.callees != partner.callees)
            ):
                changes.append(Change(partner.inst, node.inst, order))
    return Partners(found, alike / total, None if is_rewired else changes)


def _operand_order(before: Node, after: Node, matched: dict[Node, Node]) -> list[int] | None:
    wanted = [matched.get(each) for each in before.operands]
    if wanted == after.operands:
        return list(range(len(wanted)))
    places: dict[Node | None, int] = {each: at for at, each in enumerate(after.operands)}
    return [places[each] for each in wanted] if all(each in places for each in wanted) else None
