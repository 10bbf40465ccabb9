"""`hlotool.lint`: what wastes time or memory in a module that is right. `verify.catalog` describes the rules."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from hlotool.formats.dump import Choice, Dump
from hlotool.formats.files import Path
from hlotool.ir.collector import collector_paused
from hlotool.ir.errors import Diagnostic, HloError, InputError, UnsupportedError
from hlotool.ir.graph import Module
from hlotool.ir.wording import suggestion
from hlotool.passes.analysis.gpus import gpu_named
from hlotool.passes.lint import arrays, budgets, donations, loops, products, shardings
from hlotool.passes.lint.finding import Finding, Threshold, Waste, Whole, findings_of
from hlotool.passes.lint.recompiles import recompiled
from hlotool.passes.lint.subject import Subject
from hlotool.passes.profile.ranking import Calibration
from hlotool.passes.stats import Stats
from hlotool.passes.stats.compilation import Compilation, compilation_at, compilations_in
from hlotool.passes.verify import UNKNOWN_RULES, verify
from hlotool.passes.verify.catalog import ON_REQUEST, catalog

__all__ = ["Finding", "lint"]

_MIB = 1 << 20


class _Rule(NamedTuple):
    check: Callable[[Subject], Iterable[Waste]]
    least: Threshold


# The thresholds were set by reading the findings on fifteen applications and a production training step.
_RULES = {
    "full-rematerialization": _Rule(shardings.full_rematerialization, Threshold(4 * _MIB, 0.001)),
    "large-replicated": _Rule(shardings.large_replicated, Threshold(32 * _MIB, 0.1)),
    "collective-in-loop": _Rule(loops.collective_in_loop, Threshold(_MIB, 0.02)),
    "unused-donation": _Rule(donations.unused_donation, Threshold(4 * _MIB, 0.01)),
    "missing-donation": _Rule(donations.missing_donation, Threshold(8 * _MIB, 0.05)),
    "copy-in-loop": _Rule(loops.copy_in_loop, Threshold(_MIB, 0.05)),
    "large-constant": _Rule(arrays.large_constant, Threshold(8 * _MIB, 0.0)),
    "wide-product": _Rule(products.wide_product, Threshold(_MIB, 0.02)),
    "padding": _Rule(arrays.padding, Threshold(8 * _MIB, 0.05)),
    "nondeterministic": _Rule(arrays.nondeterministic, Threshold(0, 0.0)),
}


@collector_paused()
def lint(
    module: Module | Path,
    *,
    ignore: Collection[str] = (),
    enable: Collection[str] = (),
    max_memory: int | None = None,
    max_collective_bytes: int | None = None,
    baseline: Module | Path | None = None,
    gpu: str = "h100",
    pick: Choice = None,
) -> list[Finding]:
    """Return what wastes time or memory: errors first, then warnings, the costliest first.

    A path may be a file, a log or a dump folder, all of whose modules are read unless `pick` names one. Errors are what
    `verify` finds, a peak or a traffic past its budget in bytes, and with a `baseline` all that it does not have.
    `enable` adds rules that are off by default. Raises HloError if a module cannot be read or measured.
    """
    gpu_named(gpu)
    ignored = (ON_REQUEST - _known_rules(enable)) | _known_rules(ignore)
    run = _Run(_compilations(module, pick), ignored, gpu, quick=max_memory is None)
    found = run.findings()
    if baseline is not None:
        found = _against(run, found, _Run(_compilations(baseline, None), ignored, gpu, quick=max_memory is None))
    for compilation, subject in run.subjects.items():
        excess = [*(budgets.over_memory(subject, max_memory) if max_memory is not None else ())]
        excess += budgets.over_traffic(subject, max_collective_bytes) if max_collective_bytes is not None else ()
        found += _of(compilation, excess)
    kept = (each for each in found if each.rule not in ignored)
    return sorted(kept, key=lambda each: (each.severity != "error", -each.share))


def _known_rules(names: Collection[str]) -> set[str]:
    names = {names} if isinstance(names, str) else set(names)
    for name in names - catalog().keys():
        raise InputError(f"there is no rule {name}{suggestion(name, catalog())}")
    return names


def _compilations(given: Module | Path, pick: Choice) -> list[Compilation]:
    if isinstance(given, Module):
        return [Compilation(given)]
    return compilations_in(Dump(given)) if pick is None else [compilation_at(given, pick)]


def _of(compilation: Compilation, findings: Iterable[Finding]) -> list[Finding]:
    return [each.replace(file=compilation.file, function=compilation.function) for each in findings]


class _Run:
    def __init__(self, compilations: list[Compilation], ignored: Collection[str], gpu: str, quick: bool) -> None:
        self._ignored = ignored
        self.subjects: dict[Compilation, Subject] = {}
        self.errors: list[Finding] = []
        for each in compilations:
            try:
                stats = Stats(each, gpu=gpu, quick=quick)
            except (InputError, UnsupportedError):
                raise
            except HloError as error:  # one damaged module must not hide the others
                self.errors += [_as_finding(found).replace(file=each.file) for found in error.diagnostics]
                continue
            if subject := Subject.of(stats):
                self.subjects[each] = subject
            else:
                self.errors += _of(each, map(_as_finding, _errors(stats)))

    def findings(self) -> list[Finding]:
        """A function that was compiled several times, or on several hosts, has each of its findings once."""
        found: dict[str, list[Finding]] = {}  # by function
        for compilation, subject in self.subjects.items():
            new, old = _of(compilation, _wastes(subject, self._ignored)), found.get(compilation.function, [])
            found[compilation.function] = _costlier(old, new)
        again = recompiled(list(self.subjects)) if len(self.subjects) > 1 and "recompiled" not in self._ignored else ()
        return [*self.errors, *again, *(each for group in found.values() for each in group)]

    def counterpart(self, compilation: Compilation, is_alone: bool) -> Subject | None:
        """The same function in this run; of several, the one with the same arguments, or else the last."""
        alike = [each for each in self.subjects if each.function == compilation.function]
        if not alike and is_alone and len(self.subjects) == 1:
            alike = list(self.subjects)
        signature = compilation.module.entry.signature
        best = max(reversed(alike), key=lambda each: each.module.entry.signature == signature, default=None)
        return self.subjects[best] if best else None


def _costlier(old: list[Finding], new: list[Finding]) -> list[Finding]:
    """The findings of two compilations. Of those that tell of the same fault, the larger stays, or else the new one."""

    def sizes_of_like(finding: Finding, others: list[Finding]) -> Iterator[int]:
        alike = (each for each in others if each.rule == finding.rule and each.identity & finding.identity)
        is_of_arguments = finding.rule.endswith("donation")  # whose line is only that of the largest
        return (each.bytes or 0 for each in alike if is_of_arguments or each.user_line == finding.user_line)

    kept = [each for each in old if all(size < (each.bytes or 0) for size in sizes_of_like(each, new))]
    return kept + [each for each in new if not any(True for _ in sizes_of_like(each, kept))]


def _wastes(subject: Subject, ignored: Collection[str]) -> Iterator[Finding]:
    whole = Whole(subject.peak.bytes, sum(subject.stats.seconds.values()) + subject.roofline.hidden_seconds)
    measured, calibration = subject.stats.measured, None
    if measured and measured.steps:
        modelled = {each.inst: subject.seconds(each.inst) for each in subject.stats.kernels}
        calibration = Calibration(measured, subject.module, modelled)
        whole = Whole(whole.bytes, measured.step.seconds, "measured")
    weight = calibration.weight if calibration else 0.0 if measured and measured.other_modules else 1.0
    for name, (check, least) in _RULES.items():
        if name not in ignored:
            wastes = (_as_measured(each, calibration) for each in check(subject))
            for found in findings_of(name, wastes, least, whole):
                yield found if found.seconds is None else found.replace(share=weight * found.share)


def _as_measured(waste: Waste, calibration: Calibration | None) -> Waste:
    if calibration is None or waste.seconds is None:
        return waste
    return waste._replace(seconds=calibration.seconds(waste.inst, waste.seconds))


def _errors(stats: Stats) -> list[Diagnostic]:
    if errors := [each for each in verify(stats.module, ignore=UNKNOWN_RULES) if each.severity == "error"]:
        return errors
    raise UnsupportedError(f"cannot measure {stats.compilation.file}: {stats.why_unmeasured}")


def _as_finding(error: Diagnostic) -> Finding:
    return Finding(error.message, error.span, error.rule, error.severity, error.notes, error.remedies)


def _against(run: _Run, found: list[Finding], baseline: _Run) -> list[Finding]:
    """Findings that the baseline lacks become errors, and so do new collectives."""
    if baseline.errors:
        raise InputError(f"the baseline {baseline.errors[0].file} has errors: {baseline.errors[0].message}")
    known: dict[str, set[str]] = {}
    for each in baseline.findings():
        known.setdefault(each.rule, set()).update(each.identity)

    def judged(each: Finding) -> Finding:
        if each.severity == "error" or each.identity <= known.get(each.rule, set()):
            return each
        return each.replace(severity="error", message=f"{each.message} The baseline does not have this.")

    found = list(map(judged, found))
    for compilation, subject in run.subjects.items():
        earlier = baseline.counterpart(compilation, is_alone=len(run.subjects) == 1)
        found += _of(compilation, budgets.new_collectives(subject, earlier))
    return found


def wastes_in(report: Stats) -> list[Finding]:
    """The warnings of `lint` for one module whose report is at hand, the costliest first."""
    subject = Subject.of(report)
    return sorted(_wastes(subject, ON_REQUEST), key=lambda each: -each.share) if subject else []
