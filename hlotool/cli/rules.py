"""The options that name rules, which `verify` and `lint` share."""

import click

from hlotool.cli.output import printable
from hlotool.ir.wording import suggestion

ignore_option = click.option("--ignore", multiple=True, metavar="RULE", help="Do not apply this rule. May be repeated.")
explain_option = click.option("--explain", metavar="RULE", help="Describe a rule, and stop.")
diagnostics_format_option = click.option(
    "--format",
    "format_",
    type=click.Choice(["text", "json", "github", "sarif"]),
    default="text",
    show_default=True,
    help="Text goes to standard error, the others to standard output.",
)


def explanation(name: str) -> str:
    from hlotool.passes.verify.catalog import catalog

    entry = catalog()[_known_rule(name, "--explain")]
    return f"{name} ({entry.level})\n\n{click.wrap_text(entry.description)}\n"


def rules_named(names: tuple[str, ...], option: str = "--ignore") -> list[str]:
    if not names:
        return []
    from hlotool.passes.verify.catalog import READING, catalog

    rules = [_known_rule(each.strip(), option) for name in names for each in name.split(",")]
    for name in rules:
        if catalog()[name].topic == READING and option == "--ignore":
            raise click.BadParameter(f"{name} is about reading the file, and cannot be ignored", param_hint=option)
    return rules


def _known_rule(name: str, option: str) -> str:
    from hlotool.passes.verify.catalog import catalog

    if name not in catalog():
        raise click.BadParameter(f"there is no rule {printable(name)}{suggestion(name, catalog())}", param_hint=option)
    return name
