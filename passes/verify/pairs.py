"""Starts and their dones, and sends and receives."""

from collections.abc import Iterator

from hlotool.ir import attrs as a
from hlotool.ir.common import MAIN_THREAD
from hlotool.ir.errors import Diagnostic, Note
from hlotool.ir.graph import Inst, Instruction, async_start_of
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.passes.verify.rules import Context, rule

_NEXT = {
    "async-start": ("async-update", "async-done"),
    "async-update": ("async-update", "async-done"),
    "all-reduce-start": ("all-reduce-done",),
    "all-gather-start": ("all-gather-done",),
    "collective-permute-start": ("collective-permute-done",),
    "copy-start": ("copy-done",),
    "send": ("send-done",),
    "recv": ("recv-done",),
}
_PREVIOUS = {
    done: tuple(start for start, dones in _NEXT.items() if done in dones) for dones in _NEXT.values() for done in dones
}
# A pipelined loop carries an operation that is under way through its state.
_CARRIERS = opcodes_with(Trait.CARRIES_ASYNC)


@rule("done-operand", " ".join(_PREVIOUS))
def done_without_start(inst: Inst, context: Context) -> Iterator[Diagnostic]:
    """The operand of a done or an update is its start, directly or carried by tuples and loops."""
    operand, starts = inst.operands[0], _PREVIOUS[inst.opcode]
    if operand.opcode not in (*starts, *_CARRIERS):
        yield Diagnostic(
            f"the operand of {inst.opcode} needs to be {' or '.join(starts)}, not {operand.opcode}",
            inst.span,
            notes=(Note(f"%{operand.name} is defined here", operand.span),),
        )


@rule("start-consumer", " ".join(_NEXT))
def start_without_done(inst: Inst, context: Context) -> Iterator[Diagnostic]:
    """A start has one user: its done, or a tuple or loop that carries it there. `control_dep` calls do not count."""
    users = [each for each in inst.users if getattr(each.attrs, "custom_call_target", "") != "control_dep"]
    dones = _NEXT[inst.opcode]
    if inst.parent in context.damaged or any(each in context.faulty for each in users):
        return
    if inst is inst.parent.root and context.is_wrapped(inst.parent):
        return
    notes = tuple(Note(f"%{each.name} uses it", each.span) for each in users[:4])
    if len(users) != 1:
        message = f"{inst.opcode} requires one consumer, its {dones[-1]}, but has {len(users)}"
        yield Diagnostic(message, inst.span, notes=notes)
    elif users[0].opcode not in (*dones, *_CARRIERS):
        message = f"the consumer of {inst.opcode} needs to be {' or '.join(dones)}, not {users[0].opcode}"
        yield Diagnostic(message, inst.span, notes=notes)


@rule("async-computation", "async-start")
def crowded_async_computation(inst: Instruction[a.AsyncStart], context: Context) -> Iterator[Diagnostic]:
    """On the main thread an async op wraps one instruction, unless it is marked as a `_collectives_group`."""
    wrapped = inst.attrs.calls
    if wrapped.thread != MAIN_THREAD or "_collectives_group" in dict(inst.common.frontend_attributes):
        return
    for each in wrapped.instructions:
        if each is not wrapped.root and each.opcode not in ("parameter", "get-tuple-element"):
            message = f"%{wrapped.name} is expected to contain only the root and parameter instructions"
            yield Diagnostic(message, inst.span_of("calls"), notes=(Note(f"it also has %{each.name}", each.span),))
            return


@rule("async-chain", "async-update async-done")
def other_computation_than_start(inst: Instruction[a.AsyncNext], context: Context) -> Iterator[Diagnostic]:
    """An update or a done that names a computation names that of its start."""
    start = async_start_of(inst)
    if start and inst.attrs.calls not in (None, start.attrs.calls):
        yield Diagnostic(
            f"{inst.opcode} expects its wrapped async computation to be identical to its operand's "
            f"(%{inst.attrs.calls.name} vs %{start.attrs.calls.name})",
            inst.span_of("calls"),
        )


@rule("transfer-channel", "send-done recv-done")
def done_on_other_channel(inst: Inst, context: Context) -> Iterator[Diagnostic]:
    """A send-done or recv-done has the `channel_id` and `is_host_transfer` of its start."""
    (start,) = inst.operands
    if start.opcode not in _PREVIOUS[inst.opcode]:
        return
    for key in ("channel_id", "is_host_transfer")[: 1 + (start.attrs.channel_id is not None)]:
        if getattr(inst.attrs, key) != getattr(start.attrs, key):
            note = Note(f"%{start.name} is here", start.span_of(key))
            yield Diagnostic(f"{key} differs from that of %{start.name}", inst.span_of(key), notes=(note,))
            return


@rule("host-channel")
def host_channel_reused(context: Context) -> Iterator[Diagnostic]:
    """Host transfers on one channel are alike: in direction, shape, frontend attributes and backend config."""
    firsts: dict[int | None, Inst] = {}
    for inst in context.having(("send", "recv")):
        if inst.attrs.is_host_transfer and (inst.attrs.channel_id or 0) > 0 and inst not in context.faulty:
            first = firsts.setdefault(inst.attrs.channel_id, inst)
            if difference := _difference(first, inst):
                yield Diagnostic(
                    f"host channel {inst.attrs.channel_id} is also used by a different transfer",
                    inst.span_of("channel_id"),
                    notes=(Note(f"%{first.name} {difference}", first.span),),
                )


def _difference(first: Inst, second: Inst) -> str | None:
    if first.op is not second.op or first.shape.with_default_layout() != second.shape.with_default_layout():
        return f"is a {first.opcode} of {first.shape.elements[0].to_text()}"
    if dict(first.common.frontend_attributes) != dict(second.common.frontend_attributes):
        return "has other frontend attributes"
    return "has another backend config" if first.common.backend_config != second.common.backend_config else None
