"""The files under testdata/ops, which state the value of each instruction in a comment."""

import re

from agreement import has_stated_value

import hlotool
from hlotool.interp.base.values import flatten, literal_value
from hlotool.text.literals import parse_literal

CLAIM = re.compile(r"^  (\w+) = .*(?:\n    .*)*?  // ([=~]) (.*)$", re.M)
CONSTANT = re.compile(r"^  (\w+) = (\S+) constant\((.*)\)$", re.M)


def value_of(text, shape):
    return literal_value(parse_literal(text if re.match(r"\(?\w+\[", text) else f"{shape} {text}"))


def check_stated_values(case, backend, inputs):
    head, entry = case.read_text().split("\nENTRY ")
    claims = CLAIM.findall(entry)
    assert len(claims) == len(re.findall(r"// [=~] ", entry)) > 0
    arguments = []

    def as_parameter(constant):
        name, shape, values = constant.groups()
        arguments.append(value_of(values, shape))
        return f"  {name} = {shape} parameter({len(arguments) - 1})"

    # The compiled engine knows a constant's value, and takes other paths for it.
    entry = CONSTANT.sub(as_parameter, entry) if inputs == "parameters" else entry
    root = f"ROOT claimed = tuple({', '.join(name for name, _, _ in claims)})"
    module = hlotool.parse(f"{head}\nENTRY {entry.rstrip().removesuffix('}')}  {root}\n}}\n")
    results = hlotool.compile(module, backend=backend)(*arguments)
    wrong = []
    for (name, relation, text), got, shape in zip(claims, results, module.entry.root.shape.elements, strict=True):
        pairs = zip(flatten(got), flatten(value_of(text, shape)), strict=True)
        if not all(has_stated_value(ours, theirs, 4 if relation == "~" else 0) for ours, theirs in pairs):
            wrong.append(f"{name} is {got}, not {text}")
    assert not wrong, "\n".join(wrong)
