"""`hlotool verify`."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import click

from hlotool.cli import rules
from hlotool.cli.options import PATH, module_option, partitions_option, replicas_option
from hlotool.cli.output import show_diagnostics, write_json, write_result
from hlotool.formats.dump import Dump
from hlotool.formats.files import display_name, load_each
from hlotool.ir.errors import Diagnostic, HloError, InputError
from hlotool.ir.graph import Module
from hlotool.ir.wording import counted
from hlotool.passes.verify import verify
from hlotool.text.parser import SyntaxErrors

# Which status speaks for a run over several files, most important first.
_STATUS_ORDER = (2, 1, 3)
_OBJECTS_PER_COLLECTION = 100_000
_EXAMPLES = """\b
Examples:
  hlotool verify model.hlo --replicas 8
  hlotool verify dumps/ --strict --format github
  hlotool verify newer.hlo --ignore unknown-attribute
  hlotool verify --explain group-count
"""


@click.command("verify", epilog=_EXAMPLES)
@click.argument("paths", nargs=-1, type=PATH, metavar="FILE|DIR...")
@module_option
@replicas_option
@partitions_option
@rules.diagnostics_format_option
@click.option("--strict", is_flag=True, help="Add the rules mixed-precision and thread-call, and fail on warnings.")
@rules.ignore_option
@rules.explain_option
@click.pass_context
def command(
    context: click.Context,
    paths: tuple[str, ...],
    choice: str | None,
    replicas: int | None,
    partitions: int | None,
    format_: str,
    strict: bool,
    ignore: tuple[str, ...],
    explain: str | None,
) -> None:
    """Report everything that is wrong with modules.

    A folder is searched for HLO text, protos and StableHLO, and its other files are passed over.
    """
    if explain is not None:
        write_result(rules.explanation(explain))
        return
    if not paths:
        context.fail("give at least one FILE or DIR")
    check = partial(verify, replicas=replicas, partitions=partitions, strict=strict, ignore=rules.rules_named(ignore))
    findings, statuses, modules = [], set(), 0
    for file, outcome in _outcomes(paths, choice, check):
        diagnostics = outcome.diagnostics if isinstance(outcome, HloError) else outcome
        if any(strict or each.severity == "error" for each in diagnostics):
            statuses.add(outcome.status if isinstance(outcome, HloError) else HloError.status)
        if format_ == "text":
            show_diagnostics(_naming(file, each) for each in diagnostics)
        findings += [(file, each) for each in diagnostics]
        modules += 1
    _summarize(findings, modules, format_)
    context.exit(next((status for status in _STATUS_ORDER if status in statuses), 0))


def _outcomes(
    paths: tuple[str, ...], choice: str | None, check: Callable[[Module], list[Diagnostic]]
) -> Iterator[tuple[str, list[Diagnostic] | HloError]]:
    """For each module its diagnostics, or the reason why it could not be checked."""
    for path in dict.fromkeys(paths):
        if choice is not None:
            yield _chosen(path, choice, check)
            continue
        files = Dump(path).files
        if not files:
            yield path, InputError(f"there are no HLO files in {path}")
        for file in files:
            yield from ((display_name(file), each) for each in checked_modules(file, check))


def _chosen(
    path: str, choice: str, check: Callable[[Module], list[Diagnostic]]
) -> tuple[str, list[Diagnostic] | HloError]:
    try:
        stage = Dump(path).stage(choice)
        return display_name(stage.path), _checked(stage.read(), check)
    except InputError as error:
        return display_name(path), error


def checked_modules(file: str, check: Callable[[Module], list[Diagnostic]]) -> list[list[Diagnostic] | HloError]:
    """A module with syntax errors is checked too, as far as it could be read."""
    if gc.get_count()[0] > _OBJECTS_PER_COLLECTION:  # the collector is off, and the earlier modules are garbage
        gc.collect()
    return [_checked(each, check) for each in load_each(file)]


def _checked(read: Module | HloError, check: Callable[[Module], list[Diagnostic]]) -> list[Diagnostic] | HloError:
    try:
        if isinstance(read, SyntaxErrors) and read.remains:
            found = [*read.diagnostics, *check(read.remains)]
            return sorted(found, key=lambda each: each.span.start if each.span else 0)
        return check(read) if isinstance(read, Module) else read
    except HloError as error:
        return error


def _naming(file: str, found: Diagnostic) -> Diagnostic:
    return found if found.span or file in found.message else found.replace(message=f"{file}: {found.message}")


def _summarize(findings: list[tuple[str, Diagnostic]], modules: int, format_: str) -> None:
    if format_ == "text":
        counts = Counter(found.severity for _, found in findings)
        verdict = " and ".join(counted(count, severity) for severity, count in sorted(counts.items())) or "ok"
        write_result(f"{counted(modules, 'module')}: {verdict}\n")
        return
    from hlotool.cli import reports

    if format_ == "github":
        write_result(reports.as_github(findings))
    else:
        write_json(reports.as_json(findings) if format_ == "json" else reports.as_sarif(findings))
