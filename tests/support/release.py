"""What a release promises, as lines of text. A later version may add lines, and must not lose any.

To pin a release, run this file with that release on the path: it writes testdata/releases/NAME. Of members and
parameters, only those that the release's manual names are pinned.

python tests/support/release.py NAME
"""

import inspect
import json
import re
import shlex
import sys
from contextlib import chdir
from pathlib import Path

import click
import numpy as np
from click.testing import CliRunner
from paths import TESTDATA

import hlotool
from hlotool.cli import main
from hlotool.passes.verify.catalog import catalog

RELEASES = TESTDATA / "releases"
STAGES = RELEASES / "stages"
# Run in testdata/. Each pins its exit status, and the keys of its JSON.
COMMAND_LINES = """
parse broken/typo.hlo
parse missing.hlo
parse devices/sum.hlo --style fancy
verify devices/sum.hlo
verify broken/typo.hlo --format json
verify broken/typo.hlo --format sarif
verify broken/typo.hlo --format github
verify --explain no-such-rule
fuse fusion/softmax.hlo --format json
fuse fusion/softmax.hlo --policy priority --gpu a100 --format json
fuse fusion/softmax.hlo --gpu a100
list debug --format json
list missing
stats examples/data_parallel.hlo --format json
extract debug/drain.hlo no_such_name
cache --format json
run devices/sum.hlo --replicas 2 --format json
run devices/sum.hlo --backend numba --profile --format json
run devices/sum.hlo --fill ones --expect 'f32[2] {1, 1}'
run devices/sum.hlo --fill ones --expect 'f32[2] {1, 2}'
run devices/sum.hlo --input 'f32[3] {1, 2, 3}'
run devices/sum.hlo --rtol 1
run devices/crossed.hlo
run plugins/scale.hlo
run debug/drain.hlo --find-nan --input 'f32[3] {9, 2.5, 7}' --print new --format json
run debug/drain.hlo --find-nan=inf --input 'f32[3] {9, 8, 7}' --format json
run debug/drain.hlo --against numba --input 'f32[3] {9, 8, 7}' --format json
run releases/halves.hlo --against releases/thirds.hlo --format json
run releases/halves.hlo --against debug/drain.hlo
run releases/halves.hlo --against f64 --format json
run debug/drain.hlo --find-nan=result --input 'f32[3] {9, 2.5, 7}' --format json
run devices/uneven_loop.hlo --replicas 4 --dry --format json
run devices/rank0.hlo devices/rank1.hlo --dry
run releases/regions.hlo --fill ones --format json
stats releases/program.hlo --gpu a100 --format json
list releases/stages --format json
diff releases/halves.hlo releases/halves.hlo
diff releases/halves.hlo releases/thirds.hlo --format json
diff releases/halves.hlo missing.hlo
diff fusion/softmax.hlo fusion/softmax.classic.golden --format json
bisect releases/stages --format json
"""
# The options that make `parse` write each stored form of releases/program.hlo.
STORED_MODULES = {
    "program.hlo.pb": "--to proto",
    "program.hlo.pbtxt": "--to pbtxt",
    "program.stablehlo.mlir": "--to stablehlo",
    "program.mhlo.mlir": "--to mhlo",
    "program.canonical.hlo": "--style canonical",
    "program.long.hlo": "--style long",
    "program.short.hlo": "--style short",
}
STORED_ARRAYS = {
    "narrow.npz": "narrow.hlo --fill iota",
    "narrow_on_2.npz": "narrow.hlo --fill device-id --replicas 2",
    "halves.npy": "halves.hlo --fill iota",
    "program.npz": "program.hlo --fill iota --replicas 2",
}
# Files that stand for a module with manual regions, and for what `extract` and `hlotool.jax.save` write: for each, the
# command that wrote it and the command that must go on passing. `{}` is the release's folder.
STORED_JOBS = {
    **{
        f"regions.{suffix}": (
            f"parse regions.hlo --to {form} -o {{}}/regions.{suffix}",
            f"run {{}}/regions.{suffix} --fill iota --expect {{}}/regions.npz --rtol 0",
        )
        for suffix, form in (("hlo.pb", "proto"), ("stablehlo.mlir", "stablehlo"))
    },
    "regions.npz": (
        "run regions.hlo --fill iota -o {}/regions.npz",
        "run regions.hlo --fill iota --expect {}/regions.npz --rtol 0",
    ),
    "cut.hlo": (
        "extract program.hlo rows --height 0 --fill ones --with-inputs -o {}/cut.hlo",
        "run {}/cut.hlo --input {}/cut.npz --replicas 2 --expect 'f32[2] {-4, -4}'",
    ),
    "saved": (None, "run {}/saved/module.hlo --input {}/saved/inputs.npz --expect {}/saved/expected.npz"),
}


def invoke(line, folder):
    with chdir(folder):
        return CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)


def _signature(name, function):
    parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
    required = [each.name for each in parameters if each.default is each.empty and "VAR" not in each.kind.name]
    yield f"{name} requires ({', '.join(required)})"
    for position, each in enumerate(parameters):
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            yield f"{name} takes {each.name} at {position}"
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{name} takes {each.name} by name"
        if "VAR" in each.kind.name:
            yield f"{name} takes {each.kind.description} arguments"
        if each.default is not each.empty:
            yield f"{name} defaults {each.name} to {each.default!r}"


def _members(name, value):
    for member in (each for each in dir(value) if not each.startswith("_")):
        yield f"{name}.{member}"
        if inspect.isfunction(method := getattr(value if inspect.isclass(value) else type(value), member, None)):
            yield from _signature(f"{name}.{member}", method)


def _python_api():
    for name in hlotool.__all__:
        value = getattr(hlotool, name)
        yield f"hlotool.{name}"
        if not inspect.isclass(value):
            yield from _signature(name, value)
        elif issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__} with status {value.status}" for base in value.__mro__[1:])
            yield from _signature(name, value.__init__)
        else:
            yield from _members(name, value)
    yield from _signature("Builder", hlotool.Builder.__init__)
    module = hlotool.load(TESTDATA / "fusion/softmax.hlo")
    report, root = hlotool.explain_fusion(module), module.entry.root
    (diagnostic,) = hlotool.verify(hlotool.parse("x = f32[2] parameter(0)\ny = f32[3] negate(x)"))
    reached = {"module": module, "computation": module.entry, "instruction": root, "shape": root.shape}
    reached |= {"report": report, "cost": report.before, "decision": report.unfused[0]}
    for name, value in (reached | {"diagnostic": diagnostic, "span": diagnostic.span} | _reports()).items():
        yield from _members(name, value)
    for name in hlotool.jax.__all__:
        yield from _signature(f"jax.{name}", getattr(hlotool.jax, name))
    yield from _members("jitted", hlotool.jax.jit(abs))


def _reports():
    program, halves, thirds = (hlotool.load(RELEASES / f"{name}.hlo") for name in ("program", "halves", "thirds"))
    drain, levels = hlotool.load(TESTDATA / "debug/drain.hlo"), [[9, 2.5, 7]]
    stats, listing, comparison = hlotool.stats(program), hlotool.list_dump(STAGES), hlotool.compare(halves, thirds)
    return {
        "stats": stats,
        "summary": stats.summary,
        "totals": stats.totals,
        "peak": stats.peak,
        "listing": listing,
        "stage": listing.stages[0],
        "page": hlotool.view(halves),
        "difference": hlotool.diff(halves, thirds),
        "comparison": comparison,
        "divergence": comparison.divergence,
        "finding": hlotool.find_nan(drain, levels),
        "inspection": hlotool.inspect_run(drain, levels),
        "reproducer": hlotool.reproduce(drain, "roots", levels),
        "bisection": hlotool.bisect(STAGES),
        "dry": hlotool.dry_run(program),
        "profile": hlotool.compile(halves).profile(*hlotool.make_arguments(halves)),
    }


def _options():
    context = click.Context(main)
    for name in main.list_commands(context):
        for option in main.get_command(context, name).params:
            for flag in option.opts if isinstance(option, click.Option) else ():
                yield f"{name} {flag} takes {0 if option.is_flag else option.nargs} values"
                yield from (f"{name} {flag} {choice}" for choice in getattr(option.type, "choices", ()))
                if option.multiple:
                    yield f"{name} {flag} may be repeated"
                if isinstance(option.default, str | int) and not option.is_flag:
                    yield f"{name} {flag} defaults to {option.default}"


def _keys(value, path=""):
    if isinstance(value, list):
        for item in value:
            yield from _keys(item, f"{path}[]")
    # The keys of these are data: opcodes, the phases of a compile, and a refusal's own figures.
    elif isinstance(value, dict) and not path.endswith((".opcodes", ".compile", ".figures", "total_bytes")):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from _keys(item, f"{path}.{key}")


def _commands():
    for line in COMMAND_LINES.strip().splitlines():
        done = invoke(line, TESTDATA)
        yield f"{line}: status {done.exit_code}"
        if line.endswith(("json", "sarif")):
            yield from (f"{line}: key {key}" for key in _keys(json.loads(done.stdout)))


def promises():
    rules = (f"rule {name} is {entry.severity}" for name, entry in catalog().items())
    return {*_python_api(), *_options(), *_commands(), *rules}


def _is_documented(promise, manual_words):
    """Whether the manual names the member and the parameter that a promise is about, where it is about one."""
    member = re.match(r"(?!hlotool\.|jax\.)\w+\.(\w+)", promise)
    parameter = re.match(r"[\w.]+ (?:takes|defaults) (\w+) (?:at|by|to) ", promise)
    return all(found[1] in manual_words for found in (member, parameter) if found)


def pin(name):
    folder, checkout = RELEASES / name, Path(hlotool.__file__).parents[1]
    folder.mkdir(exist_ok=True)
    manual = "".join(page.read_text() for page in [checkout / "README.md", *checkout.glob("docs/**/*.md")])
    words = set(re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`[^`\n]*`", manual, re.S))))
    kept = sorted(each for each in promises() if _is_documented(each, words))
    (folder / "promises.txt").write_text("".join(f"{line}\n" for line in kept))
    lines = [f"parse program.hlo {options} -o {name}/{file}" for file, options in STORED_MODULES.items()]
    lines += [f"run {options} -o {name}/{file}" for file, options in STORED_ARRAYS.items()]
    for line in lines + [writer.replace("{}", name) for writer, _ in STORED_JOBS.values() if writer]:
        done = invoke(line, RELEASES)
        assert done.exit_code == 0, done.output
    state = {"w": np.float32([1, 2]), "b": np.float32([5, 7])}
    hlotool.jax.save(folder / "saved", lambda state, x: {"y": state["w"] * x - state["b"]}, state, np.float32([3, 4]))
    saved = folder / "saved/module.hlo"
    saved.write_text(saved.read_text().replace(f"{Path(__file__).resolve().parents[2]}/", ""))  # paths in metadata


if __name__ == "__main__":
    pin(sys.argv[1])
