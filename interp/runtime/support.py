"""What cannot run, found before anything does."""

from hlotool.ir.errors import Diagnostic, Note
from hlotool.ir.graph import Computation, Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.shape import UNBOUNDED
from hlotool.ir.types import ElementType
from hlotool.passes.analysis.calls import reached

_ELIDED_NOTES = (
    Note("dump with XLA_FLAGS=--xla_dump_large_constants=true to keep them"),
    Note("or with --xla_dump_hlo_as_proto, and use the .hlo.pb"),
)
# XLA's verifier accepts these, although nothing defines them.
_SHIFTS = ("shift-left", "shift-right-arithmetic", "shift-right-logical")
_MEANINGLESS = {"float": _SHIFTS, "complex": (*_SHIFTS, "remainder")}
_NEVER_EARLY = ("host-callback",)
_NOT_EARLY_IN_A_BRANCH = (*_NEVER_EARLY, "unknown-custom-call", "unsupported-custom-call")


def unsupported(module: Module) -> list[Diagnostic]:
    """An error for each instruction that the entry computation may reach and that cannot run.

    Left out are the custom-calls that stop a run only once it comes to them: callbacks, and any in a branch.
    """
    problems: dict[Computation, dict[Inst, Diagnostic]] = {}
    unconditional = set(reached(module, _unconditional_callees))

    def callees(computation: Computation) -> list[Computation]:
        runnable = (inst for inst in computation.instructions if inst not in problems[computation])
        return [callee for inst in runnable if inst.op.call_fields for callee in inst.called]

    for computation in reached(module, callees):
        problems[computation] = {inst: found for inst in computation.instructions if (found := _problem(inst))}
    return [
        problem
        for computation, found in reversed(problems.items())
        for problem in found.values()
        if problem.rule not in (_NEVER_EARLY if computation in unconditional else _NOT_EARLY_IN_A_BRANCH)
    ]


def _unconditional_callees(computation: Computation) -> list[Computation]:
    callers = (inst for inst in computation.instructions if inst.op.call_fields and inst.opcode != "conditional")
    return [callee for inst in callers for callee in inst.called]


def _problem(inst: Inst) -> Diagnostic | None:
    opcode = inst.opcode

    def refusal(message: str, rule: str = "unsupported-op", key: str = "opcode") -> Diagnostic:
        return Diagnostic(f"cannot run %{inst.name}: {message}", inst.span_of(key), rule)

    if not inst.shape.is_static and any(UNBOUNDED in leaf.dims for leaf in inst.shape.leaves()):
        return refusal(f"{inst.shape} has a dimension without a bound", "unsupported-shape", "shape")
    if inst.shape.element_type is ElementType.OPAQUE:
        return refusal("an opaque value means something only to its backend", "unsupported-shape", "shape")
    if inst.common.unknown:
        return refusal(f"the attribute {inst.common.unknown[0][0]} is unknown", key=inst.common.unknown[0][0])
    if opcode == "constant" and inst.attrs.literal.is_elided:
        message = f"the dump leaves out the values of %{inst.name}, {inst.shape}"
        return Diagnostic(message, inst.span, "elided-constant", notes=_ELIDED_NOTES, remedies=(("fill_elided", True),))
    if getattr(inst.attrs, "sparsity", None) or getattr(inst.attrs, "sparsity_config", None):
        return refusal(f"a sparse {opcode} keeps its operands in a format of one backend")
    if getattr(inst.attrs, "block_scaling_config", None):
        return refusal(f"a {opcode} with scales for its blocks is not modelled", key="block_scaling_config")
    if opcode == "custom-call":
        from hlotool.interp.reference.custom_calls import why_unknown

        return why_unknown(inst)
    if Trait.UNKNOWN in inst.op.traits:
        return refusal(f"the opcode {opcode} is unknown")
    if Trait.RETIRED in inst.op.traits:
        return refusal(f"XLA has retired {opcode}, and nothing stands in for it")
    if opcode == "dot-general":
        return refusal("XLA has not published what its further operands mean")
    element_type = inst.shape.element_type
    if opcode in _MEANINGLESS.get(element_type.kind, ()):
        return refusal(f"{opcode} has no meaning for {element_type}")
    return None
