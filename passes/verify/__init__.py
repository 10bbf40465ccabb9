"""The verifier: shape inference for each instruction, and then the rules of the modules here."""

from collections.abc import Collection, Iterable

from hlotool.formats.placeholder import require_body
from hlotool.ir.attrs import Collective
from hlotool.ir.errors import Diagnostic, HloError, InputError, Note, UnsupportedError
from hlotool.ir.graph import Computation, Inst, Module, misordered
from hlotool.ir.groups import GroupMode
from hlotool.passes.analysis.calls import callees_of, check_call_depth
from hlotool.passes.analysis.origin import source_line
from hlotool.passes.unknown import UNKNOWN_RULES, unknown_names, unknown_warnings
from hlotool.passes.upgrade import readable_today
from hlotool.passes.upgrade.detect import RETIRED_FORM
from hlotool.passes.verify import buffers, collectives, divergence, pairs, sharding, structure, threads  # noqa: F401
from hlotool.passes.verify.rules import RULES, Context, Rule
from hlotool.passes.verify.shapes import check_shapes

__all__ = ["UNKNOWN_RULES", "unknown_warnings", "verified", "verified_for_passes", "verify"]


def verify(
    module: Module,
    replicas: int | None = None,
    partitions: int | None = None,
    *,
    strict: bool = False,
    ignore: Collection[str] = (),
) -> list[Diagnostic]:
    """Return everything that is wrong with a module, in the order of its text.

    The counts override the header's. `strict` adds the rules that are off by default, and the rules
    named in `ignore` are not applied.
    """
    return _misplaced(module) or _Run(module, replicas, partitions, strict, ignore).diagnostics()


def verified(
    module: Module, replicas: int | None = None, partitions: int | None = None, *, ignore: Collection[str] = ()
) -> Module:
    """The module in a form that today's XLA reads, which may be the argument itself, fit for any pass or engine.

    Raises HloError if it has errors, and UnsupportedError if all that is wrong may be hlotool's ignorance.
    """
    if errors := _misplaced(module):
        raise HloError(errors)
    # Unbounded dimensions can be fused and exported; an engine refuses them by itself.
    run = _Run(
        module, replicas, partitions, False, (*ignore, structure.UNBOUNDED_RULE, structure.API_VERSION_RULE.name)
    )
    if errors := run.diagnostics(warnings=False):
        is_unsupported = all(each.rule in (*UNKNOWN_RULES, RETIRED_FORM) for each in errors)
        raise (UnsupportedError if is_unsupported else HloError)(errors)
    check_call_depth(run.context.module)
    return run.context.module


def verified_for_passes(module: Module) -> Module:
    """As `verified`, for a pass that keeps what hlotool does not know, and needs no counts of devices."""
    return verified(module, ignore=(*UNKNOWN_RULES, *_undecidable_rules(module)))


def _undecidable_rules(module: Module) -> tuple[str, ...]:
    """Those that rest on a count of devices which only `run` would be told."""
    header = module.header
    for inst in module.instructions():
        if isinstance(inst.attrs, Collective):
            is_open = header.replica_count == 1 or header.num_partitions == 1
            spans_partitions = GroupMode.of(inst.attrs) is GroupMode.CROSS_REPLICA_AND_PARTITION
            if is_open and (spans_partitions or not inst.attrs.replica_groups.id_count):
                return "shard-count", "all-to-all-split"
    return ()


def _misplaced(module: Module) -> list[Diagnostic]:
    """The uses before their definitions. Every other rule counts on there being none, so this cannot be ignored."""
    if module.is_damaged:
        return []
    found: list[Diagnostic] = []
    defined: set[Computation] = set()
    for computation in module.computations:
        found += misordered(computation)
        for callee in callees_of(computation):
            if callee not in defined:
                message = f"%{computation.name} calls %{callee.name}, which is not defined above it"
                found.append(Diagnostic(message, computation.span, "use-before-definition"))
        defined.add(computation)
    return found


class _Run:
    def __init__(
        self, module: Module, replicas: int | None, partitions: int | None, strict: bool, ignore: Collection[str]
    ) -> None:
        for what, count in (("replicas", replicas), ("partitions", partitions)):
            if count is not None and count < 1:
                raise InputError(f"the number of {what} must be positive, not {count}")
        require_body(module)
        self._strict = strict
        self._ignore = ignore
        upgraded, refusals = readable_today(module)
        self.context = Context(upgraded, replicas, partitions)
        self._as_written = self.context if upgraded is module else Context(module, replicas, partitions)
        self._found = [each for each in refusals if each.rule not in ignore]
        self._source_faults = [each for each in module.source_faults if each.rule not in ignore]

    def diagnostics(self, warnings: bool = True) -> list[Diagnostic]:
        context = self.context
        if context is not self._as_written:
            self._apply(collectives.OLD_FORM_RULE, self._as_written)
            if structure.API_VERSION_RULE.name not in self._ignore:
                self._apply(structure.API_VERSION_RULE, self._as_written)
            failed = {inst.span for inst in self._as_written.faulty}
            context.faulty.update(inst for inst in context.module.instructions() if inst.span and inst.span in failed)
        for inst, found in unknown_names(context.module):
            self._report(context, inst, [found])
        for inst, problem in check_shapes(context, self._strict and "mixed-precision" not in self._ignore):
            self._report(context, inst, [problem] if problem else [])
            context.faulty.add(inst)  # even if its error is ignored: the rules count on sound shapes
        for rule in RULES:
            if (self._strict or not rule.strict) and (warnings or rule.severity == "error"):
                self._apply(rule, context)
        # What breaks a rule of its own dialect has had its one error.
        at_fault = {each.span for each in self._source_faults}
        found_anew = [each for each in self._found if each.span not in at_fault]
        return sorted(
            dict.fromkeys([*self._source_faults, *found_anew]), key=lambda found: found.span.start if found.span else 0
        )

    def _apply(self, rule: Rule, context: Context) -> None:
        def named(found: Iterable[Diagnostic]) -> list[Diagnostic]:
            return [each.replace(rule=rule.name, severity=rule.severity) for each in found]

        if not rule.opcodes and not context.module.is_damaged:
            self._report(context, None, named(rule.check(context)))
        for inst in context.having(rule.opcodes):
            if inst not in context.faulty and (found := [*rule.check(inst, context)]):
                self._report(context, inst, named(found))

    def _report(self, context: Context, inst: Inst | None, found: Iterable[Diagnostic]) -> None:
        for each in found:
            if each.rule in self._ignore:
                continue
            if inst and each.span is None:
                each = each.replace(notes=(*each.notes, Note(f"in %{inst.parent.name}: {inst!r}")))
            meant = inst or (each.span and context.instruction_at(each.span))
            if meant and (place := source_line(context.module, meant)):
                each = each.replace(notes=(*each.notes, Note(f"%{meant.name} comes from {place[0]}:{place[1]}")))
            if inst and each.severity == "error":
                context.faulty.add(inst)
            self._found.append(each)
