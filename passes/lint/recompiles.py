"""The rule about one function that was compiled several times, and what changed between the times."""

from collections import Counter
from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import NamedTuple

from hlotool.ir.equality import Numbering
from hlotool.ir.graph import Inst, Module
from hlotool.ir.op import Trait
from hlotool.ir.ops import opcodes_with
from hlotool.passes.analysis.names import argument_name
from hlotool.passes.analysis.origin import origin, origins_of, short_line, user_frame, user_frames
from hlotool.passes.diff import diff
from hlotool.passes.lint.finding import Finding
from hlotool.passes.stats.compilation import Compilation
from hlotool.passes.stats.mesh import mesh_in, spec_text

_LEAST_INSTRUCTIONS = 12  # of a module without lines that is more than one of JAX's own ops
_VALUES_SHOWN = 5
_CHANGES_SHOWN = 3
# Their number may change with the sizes, as where a dimension becomes 1.
_PLUMBING = opcodes_with(Trait.MOVES | Trait.TUPLING) | {"constant", "convert", "iota", "parameter"}

_NEW_SHAPE = "Pad it to a few fixed sizes."
_NEW_KIND = "Pass it with the same type and sharding each time; a step's results must match its arguments."
_NEW_PROGRAM = "Pass a Python value that changes as an array, not as a static argument or in a closure."
_NEW_FUNCTION = "Make the `jit` once, outside the loop, and check that no static argument or weak type changes."


class _Input(NamedTuple):
    dims: tuple[int, ...]
    text: str
    parameter: Inst


def recompiled(compilations: list[Compilation]) -> Iterator[Finding]:
    for group in _by_function(compilations):
        versions = group if group[0].is_compiled else _distinct(group)
        if len(versions) > 1:
            yield _finding(versions)


def _by_function(compilations: list[Compilation]) -> list[list[Compilation]]:
    """JAX names a module after its function, but many are called `step` or `<lambda>`, so the lines must agree too.

    PyTorch-XLA's graphs have no names. They are the same if they were cut at the same line and do the same arithmetic.
    """
    found: dict[Hashable, list[tuple[set[object], list[Compilation]]]] = {}
    for each in compilations:
        module = each.earliest
        is_torch = each.is_of_torch
        if not each.stage or not (each.is_compiled or is_torch):
            continue
        stacks = {origins_of(module).stack(inst) for inst in module.instructions() if inst.operands}
        lines: set[object] = set() if is_torch else {frame for frame in map(user_frame, stacks) if frame}
        functions = {frame.function.rpartition(".")[2].strip("<>_") for stack in stacks for frame in user_frames(stack)}
        is_own = len(lines) > 1 or each.function.partition("_")[2].strip("_") in functions
        is_large = sum(1 for _ in module.instructions()) >= _LEAST_INSTRUCTIONS
        computes = any(inst.opcode not in _PLUMBING for inst in module.instructions())
        if not (computes if is_torch else is_own or (is_large and not lines)):
            continue
        place = each.stage.host if each.is_compiled else each.stage.path
        key = (place, each.function, _outline(module) if is_torch else None)
        groups = found.setdefault(key, [])
        group = next(
            (group for known, group in groups if 2 * len(known & lines) >= len(known | lines) + bool(lines)), None
        )
        if group is None:
            groups.append((lines, [each]))
        else:
            group.append(each)
    return [group for groups in found.values() for _, group in groups]


def _outline(module: Module) -> Hashable:
    counts = Counter(inst.opcode for inst in module.instructions() if inst.opcode not in _PLUMBING)
    return user_frame(module.cut_at), frozenset(counts.items())


def _distinct(group: list[Compilation]) -> list[Compilation]:
    """A log has a graph again at each step that runs it."""
    numbering, versions = Numbering(), dict[int, Compilation]()
    for each in group:
        versions.setdefault(numbering.number(each.earliest.entry), each)
    return list(versions.values())


def _inputs(module: Module) -> dict[str, _Input]:
    mesh, found = mesh_in(module, module.header.num_partitions), {}
    for each in module.entry.parameters:
        spec, sharding = mesh.stated_spec(each) if mesh else None, each.common.sharding
        cut = (
            spec_text(spec)
            if spec is not None
            else f"in {list(sharding.tile_dims)} tiles"
            if sharding and sharding.tile_dims
            else ""
        )
        name = argument_name(each) or f"argument {each.attrs.number}"
        found[name] = _Input(each.shape.dims, f"{each.shape} {cut}".strip(), each)
    return found


def _finding(versions: list[Compilation]) -> Finding:
    last = versions[-1]
    module, inputs = last.earliest, [_inputs(each.earliest) for each in versions]
    names = dict.fromkeys(name for each in inputs for name in each)
    values = {
        name: list(dict.fromkeys(each[name].text if name in each else "absent" for each in inputs)) for name in names
    }
    changed = sorted((name for name in names if len(values[name]) > 1), key=lambda name: -len(values[name]))
    if changed:
        why = "; ".join(
            f"{_named(name, versions, inputs)} was {_listed(values[name])}" for name in changed[:_CHANGES_SHOWN]
        )
        why += f"; {len(changed) - _CHANGES_SHOWN:,} more arguments changed" * (len(changed) > _CHANGES_SHOWN)
        advice = _NEW_SHAPE if len({each[changed[0]].dims for each in inputs if changed[0] in each}) > 1 else _NEW_KIND
        given = inputs[-1].get(changed[0])
        line = _line_of(module, given.parameter if given else module.entry.root)
    else:
        why, advice, line = _change_of_program(versions)
    cut = user_frame(module.cut_at)
    what = f"the graph that ends at {short_line(cut.file)}:{cut.line}" if cut else last.function
    message = f"{what} was compiled {len(versions):,} times: {why}. {advice}"
    identity = frozenset(changed[:1] or [""])
    return Finding(
        message,
        module.entry.span,
        "recompiled",
        "warning",
        file=last.file,
        user_line=line,
        share=1.0,
        identity=identity,
    )


def _line_of(module: Module, inst: Inst) -> str | None:
    lines = (origin(module, each).user_line for each in (inst, *inst.users))
    return next(filter(None, lines), None)


def _named(name: str, versions: list[Compilation], inputs: list[dict[str, _Input]]) -> str:
    """A tensor of PyTorch-XLA's is known by the line that made it."""
    module, parameter = next(
        (each.earliest, known[name].parameter) for each, known in zip(versions, inputs, strict=True) if name in known
    )
    line = None if argument_name(parameter) else _line_of(module, parameter)
    return f"{name} (%{parameter.name}, from {short_line(line)})" if line else name


def _listed(values: list[str]) -> str:
    return ", then ".join(values[:_VALUES_SHOWN]) + (" and so on" if len(values) > _VALUES_SHOWN else "")


def _change_of_program(versions: list[Compilation]) -> tuple[str, str, str | None]:
    for before, after in pairwise(versions[:_VALUES_SHOWN]):
        report = diff(before.earliest, after.earliest)
        if report.findings:
            first = report.findings[0]
            told = ", ".join(line.strip() for line in report.lines(first)[:2])
            line = _line_of(report.second, first.after[-1]) if first.after else None
            return f"its arguments are the same, but the program is not: {told}", _NEW_PROGRAM, line
    module = versions[-1].earliest
    return "no difference shows in its arguments or its program", _NEW_FUNCTION, _line_of(module, module.entry.root)
