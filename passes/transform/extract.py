"""Cutting an instruction and its producers out of a module."""

from typing import NamedTuple

from hlotool.ir.common import Header
from hlotool.ir.errors import InputError
from hlotool.ir.graph import Computation, Inst, Module, Names, callees_first
from hlotool.ir.op import Trait
from hlotool.ir.ops import DONES
from hlotool.ir.wording import suggestion
from hlotool.passes.transform.outline import outline


class Extract(NamedTuple):
    module: Module
    inputs: list[Inst]  # for each parameter, the instruction of the whole module that it stands for


def find_instruction(module: Module, name: str) -> Inst:
    """By `NAME` or `COMPUTATION/NAME`, with or without the `%`."""
    parent, _, own = name.replace("%", "").rpartition("/")
    within = [inst for inst in module.instructions() if parent in ("", inst.parent.name)]
    found = [inst for inst in within if inst.name == own]
    if not found:
        place = f"%{parent}" if parent else "the module"
        raise InputError(f"{place} has no instruction %{own}{suggestion(own, (inst.name for inst in within))}")
    if len(found) > 1:
        choices = ", ".join(f"{inst.parent.name}/{own}" for inst in found[:4])
        raise InputError(f"{len(found)} computations have a %{own}; name one, such as {choices}")
    return found[0]


def extract(module: Module, name: str, height: int | None = None) -> Module:
    """A module that computes one instruction, with its producers up to `height` levels above, or with all.

    It stays within the instruction's computation. What is cut off becomes a parameter of the same name.
    """
    return cut_out(module, find_instruction(module, name), height).module


def cut_out(module: Module, target: Inst, height: int | None) -> Extract:
    if height is not None and height < 0:
        raise InputError(f"the height must not be negative, but is {height}")
    root = _end_of_chain(target)
    kept = _kept(root, height)
    needed = {root, *(operand for inst in kept for operand in inst.operands)}
    members = [inst for inst in target.parent.instructions if inst in kept or inst in needed]
    inputs = [inst for inst in target.parent.parameters if inst in needed and inst not in kept]
    inputs += [inst for inst in members if inst not in kept and inst.opcode != "parameter"]

    name = Names(each.name for each in module.computations).fresh("extracted")
    entry = Computation(name, target.parent.thread)
    copies = outline(entry, inputs, [inst for inst in members if inst in kept])
    entry.root = copies[root]

    old = module.header
    header = Header(
        is_scheduled=old.is_scheduled,
        replica_count=old.replica_count,
        num_partitions=old.num_partitions,
        frontend_attributes=old.frontend_attributes,  # the meshes that shardings refer to
    )
    part = Module(f"{module.name}.{target.name}", callees_first([entry]), entry, header, module.stack_frames)
    return Extract(part.clone(), inputs)


def _is_pending(inst: Inst) -> bool:
    """A start or an update, which is nothing without its done, and so can be neither a parameter nor a result."""
    return Trait.ASYNC in inst.op.traits and inst.opcode not in DONES


def _end_of_chain(inst: Inst) -> Inst:
    while _is_pending(inst) and (later := [user for user in inst.users if Trait.ASYNC in user.op.traits]):
        inst = later[0]
    return inst


def _is_input(inst: Inst) -> bool:
    """Of a tuple that is a parameter, only the elements in use become inputs."""
    while inst.opcode == "get-tuple-element":
        inst = inst.operands[0]
    return inst.opcode == "parameter"


def _kept(root: Inst, height: int | None) -> set[Inst]:
    kept: set[Inst] = set()
    level, depth = [root], 0
    while level:
        within = height is None or depth <= height
        level = [
            inst
            for inst in dict.fromkeys(level)
            if inst not in kept and not _is_input(inst) and (within or inst.opcode == "constant" or _is_pending(inst))
        ]
        kept.update(level)
        level, depth = [operand for inst in level for operand in inst.operands], depth + 1
    return kept
