"""`hlotool lint`."""

import re
from collections import Counter
from decimal import Decimal
from typing import Any

import click

from hlotool.cli import rules
from hlotool.cli.options import PATH, module_option
from hlotool.cli.output import show_diagnostics, write_json, write_result
from hlotool.ir.errors import Diagnostic, HloError
from hlotool.ir.wording import counted
from hlotool.passes.analysis.gpus import GPUS

_STATUS_ORDER = (2, 1, 3)
_SIZE = re.compile(r"(\d{1,24}(?:\.\d{1,24})?(?:e\d{1,2})?) ?(?:([kmgtp])(i?))?b?", re.IGNORECASE)
_EXAMPLES = """\b
Examples:
  hlotool lint dump
  hlotool lint dump --max-memory 80GiB --baseline main-dump --format github
  hlotool lint --explain unused-donation
"""


def _size(context: click.Context, option: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    if not (found := _SIZE.fullmatch(text.strip())):
        raise click.BadParameter(f"{text!r} is not a size, such as 80GiB, 1.5GB or 4096")
    power = " kmgtp".index((found[2] or " ").lower())
    return int(Decimal(found[1]) * (1024 if found[3] else 1000) ** power)


@click.command("lint", epilog=_EXAMPLES)
@click.argument("paths", nargs=-1, type=PATH, metavar="FILE|DIR...")
@module_option
@rules.diagnostics_format_option
@click.option("--strict", is_flag=True, help="Fail on warnings.")
@rules.ignore_option
@click.option("--enable", multiple=True, metavar="RULE", help="Add a rule that is off by default: nondeterministic.")
@rules.explain_option
@click.option("--max-memory", metavar="SIZE", callback=_size, help="Fail if a device's peak is larger, such as 80GiB.")
@click.option(
    "--max-collective-bytes",
    metavar="SIZE",
    callback=_size,
    help="Fail if a device's collectives move more in one run.",
)
@click.option("--baseline", type=PATH, metavar="DIR", help="Fail on findings and collectives that this dump lacks.")
@click.option("--gpu", type=click.Choice(list(GPUS)), default="h100", show_default=True, help="Model times for this.")
@click.pass_context
def command(
    context: click.Context,
    /,
    paths: tuple[str, ...],
    choice: str | None,
    format_: str,
    strict: bool,
    ignore: tuple[str, ...],
    enable: tuple[str, ...],
    explain: str | None,
    **options: Any,
) -> None:
    """Report what wastes time or memory, the costliest first.

    Give it a dump folder, which has the mesh and the donations. The status is 0 if there are only warnings.
    """
    if explain is not None:
        write_result(rules.explanation(explain))
        return
    if not paths:
        context.fail("give at least one FILE or DIR")
    from hlotool.passes.lint import lint

    options |= {"ignore": rules.rules_named(ignore), "enable": rules.rules_named(enable, "--enable"), "pick": choice}
    findings: list[tuple[str, Diagnostic]] = []
    statuses = set()
    for path in dict.fromkeys(paths):
        try:
            found = lint(path, **options)
        except HloError as error:
            findings += [(each.span.file if each.span else path, each) for each in error.diagnostics]
            statuses.add(error.status)
            continue
        findings += [(each.file, each) for each in found]
        statuses.update(HloError.status for each in found if strict or each.severity == "error")
    findings.sort(key=lambda pair: (pair[1].severity != "error", -getattr(pair[1], "share", 0)))
    _report(findings, format_)
    context.exit(next((status for status in _STATUS_ORDER if status in statuses), 0))


def _report(findings: list[tuple[str, Diagnostic]], format_: str) -> None:
    from hlotool.cli import reports
    from hlotool.passes.verify.catalog import LINT_RULES

    if format_ == "text":
        # A line of HLO says little to the author of a model, so only faults of the HLO itself quote one.
        show_diagnostics(each.replace(span=None) if each.rule in LINT_RULES else each for _, each in findings)
        counts = Counter(each.severity for _, each in findings)
        verdict = " and ".join(counted(count, severity) for severity, count in sorted(counts.items()))
        write_result(f"{verdict or 'no findings'}\n")
    elif format_ == "github":
        write_result(reports.as_github(findings))
    else:
        write_json(reports.as_json(findings, with_costs=True) if format_ == "json" else reports.as_sarif(findings))
