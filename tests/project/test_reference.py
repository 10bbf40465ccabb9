"""Generates the pages of docs/reference that follow from the code. `--update-golden` writes them."""

import inspect
import re
from functools import cached_property

import pytest
from click.testing import CliRunner
from library_calls import target_functions
from paths import ROOT

import hlotool
from hlotool.cli import COMMANDS, main
from hlotool.interp.debug.findings import Finding
from hlotool.interp.debug.inspection import Inspection
from hlotool.interp.debug.report import Comparison
from hlotool.interp.debug.verdict import Bisection
from hlotool.interp.devices.dry.report import DryRun
from hlotool.interp.reference.custom_calls import callbacks
from hlotool.passes.analysis import manual
from hlotool.passes.diff.report import Diff
from hlotool.passes.fusion.reasons import Reason
from hlotool.passes.fusion.report import FusionReport
from hlotool.passes.profile.report import Measured
from hlotool.passes.spmd import async_calls
from hlotool.passes.stats import Stats
from hlotool.passes.verify.catalog import catalog

REPORTS = {
    "`stats`": Stats,
    "`measured`, in `stats` and in the `profile` of `run`": Measured,
    "`fuse`": FusionReport,
    "`diff`": Diff,
    "`run --dry`": DryRun,
    "`run --find-nan` and `--print`": Inspection,
    "`run --against`": Comparison,
    "A finding of `run`": Finding,
    "`bisect`": Bisection,
}


def commands():
    yield "# Commands\n\nGenerated from the code. [In scripts](../ci.md#in-scripts) has the exit statuses."
    for name in COMMANDS:
        yield f"## {name}\n\n```\n{CliRunner().invoke(main, [name, '--help'], terminal_width=110).stdout}```"


def json():
    yield "# JSON\n\nGenerated from the code: what `--format json` prints, and a report's `to_json()` gives."
    for title, report in REPORTS.items():
        yield f"## {title}\n\n{inspect.getdoc(report.to_json)}"


def rules():
    yield (
        "# Rules\n\nGenerated from the code. Every diagnostic of `verify` and [`lint`](../lint.md) ends with the name "
        "of its rule, which is stable.\n`--explain RULE` prints one entry, and `--ignore RULE` switches off any rule "
        "but those under Reading."
    )
    for topic in dict.fromkeys(each.topic for each in catalog().values()):
        rows = [f"| `{name}` | {e.level} | {e.description} |" for name, e in catalog().items() if e.topic == topic]
        yield "\n".join([f"## {topic}\n", "| Rule | Level | What must hold |", "|---|---|---|", *rows])


def fusion_reasons():
    yield (
        "# Reasons for not fusing\n\nGenerated from the code. P is the producer, C the consumer and X a third "
        "instruction; a report fills in the figures.\nThe first rule that matches is reported. The names are stable."
    )
    words = {"p": "P", "c": "C", "other": "X", "p_op": "op", "c_op": "op of its kind"}
    words["p_trait"] = "is a parameter or has a side effect"
    sentences = {
        reason: re.sub(r"{(\w+)[^}]*}", lambda field: words.get(field[1], f"*{field[1]}*"), reason.value)
        for reason in Reason
    }
    yield "\n".join(["| Reason | Says |", "|---|---|", *(f"| `{name}` | {said} |" for name, said in sentences.items())])


def folded(targets):
    """With the names that differ only in a type's letter or a platform as one."""
    found = {}
    for target in sorted(targets):
        parts = re.fullmatch(r"(lapack_)([sdcz])(.*)|()(cpu|cu|hip|oneapi)((?:solver|sparse|hybrid|_).*)", target)
        before, varying, after = [each for each in parts.groups() if each is not None] if parts else ("", "", target)
        found.setdefault((before, after), []).append(varying)
    middles = ((each[0] if len(each) == 1 else f"{{{','.join(each)}}}") for each in found.values())
    return ", ".join(f"`{before}{middle}{after}`" for (before, after), middle in zip(found, middles, strict=True))


def call_targets():
    yield (
        "# Call targets\n\nGenerated from the code: the targets of `custom-call` that hlotool runs. Braces list "
        "alternatives.\n[Custom-calls](custom-calls.md) tells how, what happens at any other, and how to add your own."
    )
    meanings = {
        "A [host callback](custom-calls.md#calls-without-a-meaning).": callbacks.CALLBACKS,
        "The collective that JAX's `async_collective_config` describes.": [*async_calls.STARTS, *async_calls.DONES],
        "The start or the end of a manual region; Shardy's have `xla.sdy.` in front.": [*manual.SPLITS, *manual.JOINS],
    }
    for target, function in target_functions().items():
        described = inspect.getdoc(getattr(function, "func", function))
        assert described, f"the function of {target} needs a docstring, whose first paragraph is its entry here"
        meanings.setdefault(" ".join(described.split("\n\n")[0].split()), []).append(target)
    rows = sorted((f"| {folded(targets)} | {meaning} |" for meaning, targets in meanings.items()), key=str.lower)
    yield "\n".join(["| Targets | Meaning |", "|---|---|", *rows])


def signature(function):
    """Without annotations, whose text differs between versions of Python."""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name not in ("self", "cls")]
    return re.sub(r"<function .*? at 0x\w+>", "...", str(inspect.Signature(bare)))


def members(owner):
    for name in (each for each in vars(owner) if not each.startswith("_")):
        member = getattr(owner, name)
        if callable(member) and member.__doc__:
            yield f"- `{name}{signature(member)}`: {' '.join(member.__doc__.split())}"
        elif isinstance(member, property | cached_property) and member.__doc__:
            yield f"- `{name}`: {' '.join(member.__doc__.split())}"


def python():
    yield "# Python reference\n\nGenerated from the code. [From Python](../python-api.md) has examples."
    for name in sorted(hlotool.__all__, key=str.lower):
        public = getattr(hlotool, name)
        if inspect.isclass(public):
            yield f"## {name}\n\n{inspect.getdoc(public)}"
            yield from filter(None, ["\n".join(members(public))])
        else:
            yield f"## {name}\n\n`{name}{signature(public)}`\n\n{inspect.getdoc(public)}"


@pytest.mark.parametrize("page", [commands, json, rules, fusion_reasons, call_targets, python])
def test_a_generated_page_is_in_step(golden, page):
    golden.check(ROOT / "docs/reference" / f"{page.__name__.replace('_', '-')}.md", "\n\n".join(page()) + "\n")
