"""Every rule's name and description: what `--explain`, SARIF and docs/reference/rules.md say."""

import inspect
from typing import NamedTuple

from hlotool.ir.infer.base import RULE_NAMES
from hlotool.passes.verify.collectives import OLD_FORM_RULE
from hlotool.passes.verify.rules import RULES
from hlotool.passes.verify.structure import API_VERSION_RULE

READING = "Reading"

_READING = {
    "syntax": "The text follows HLO's grammar.",
    "not-hlo": "The file holds a module, and is not empty, binary, or a report that lies beside modules in a dump.",
    "input": "The file can be opened and unpacked.",
    "limit": "The module stays within hlotool's limits on size, rank and nesting.",
    "unsupported": "The module holds nothing that hlotool cannot read.",
    "undefined-name": "An operand or a computation is defined above its use.",
    "use-before-definition": "In a graph that was changed from Python, each operand, control predecessor and callee "
    "still comes before its user.",
    "duplicate-name": "No two computations, and no two instructions of one computation, have the same name.",
    "missing-attribute": "An instruction has every attribute that its opcode requires.",
    "operand-shape": "A shape written before an operand is that operand's shape.",
    "signature": "The result in a computation's signature has the shape of its root.",
    "literal": "A constant has one value for each element, and each lies in the range of the element type.",
    "layout": "A layout lists each dimension once.",
    "sharding": "A tiled sharding has one device for each tile.",
}
_VOCABULARY = {
    "unknown-opcode": "The opcode is one that hlotool knows. If it comes from a newer XLA, ignore this rule.",
    "unknown-attribute": "The attribute is one that its opcode has. If it comes from a newer XLA, ignore this rule.",
    "retired-form": "The module has no host-compute, sparse dot or packed-nibble precision, which have left XLA.",
    "stablehlo-rule": "StableHLO meets its own rules where they are stricter than HLO's: no mixed precision, element "
    "types that suit the op, only tokens in after_all, no tuples in control flow, and no op that only MHLO has.",
}
_SHAPES = {
    "operand-count": "An instruction has as many operands as its opcode takes.",
    "result-shape": "The declared shape is the one that the op gives. Layouts do not count, nor, where the op computes "
    "new values, float precision.",
    "implicit-broadcast": "The operands of an elementwise op have one size. `parse --upgrade` inserts the broadcasts.",
    "output-aliasing": "`output_to_operand_aliasing` joins parts of the result and of operands that have one shape.",
}
_WASTE = {
    "full-rematerialization": "No array is gathered whole only to be cut again, which is XLA's last resort between two "
    "shardings.",
    "large-replicated": "No large argument, result or value at the peak is whole on every device.",
    "collective-in-loop": "No loop repeats a collective on an array that does not change, gathers an array for one "
    "of its rows, or reduces on each trip what it only adds up.",
    "unused-donation": "A result takes over the memory of each donated argument. That needs the same size on a device, "
    "and so the same type and sharding.",
    "missing-donation": "Every argument whose new value is a result is donated, as with `donate_argnames`.",
    "copy-in-loop": "A loop updates its large arrays in place, and copies none on each trip.",
    "large-constant": "No large array of a closure is compiled into the program as a constant. Pass it as an argument.",
    "wide-product": "No costly product runs in a wider float than its operands or the program's other products have, "
    "unless its precision asks for that.",
    "padding": "The tiles of a layout add little to the arrays at the peak.",
    "recompiled": "Each function is compiled once. It needs a dump folder, or a log of PyTorch-XLA's.",
    "nondeterministic": "No scatter or pooling gradient combines values in an order that a GPU does not fix.",
}
_BUDGETS = {
    "max-memory": "The peak on a device is within `--max-memory`.",
    "max-collective-bytes": "The larger sides of a device's collectives, over all their runs, are within "
    "`--max-collective-bytes`.",
    "new-collective": "No kind of collective moves more over any mesh axes than in the `--baseline`.",
}
LINT_RULES = frozenset((*_WASTE, *_BUDGETS))
ON_REQUEST = frozenset(("nondeterministic",))
_MIXED_PRECISION = "Float types change only in a convert, or in an op that declares its type, such as dot."
_TOPICS = {
    "buffers": "Buffers",
    "collectives": "Collectives",
    "divergence": "Collectives",
    "pairs": "Asynchronous ops",
    "sharding": "Shardings",
    "structure": "Structure",
    "threads": "Threads",
}


class Entry(NamedTuple):
    topic: str
    description: str
    severity: str = "error"
    strict: bool = False
    is_on_request: bool = False

    @property
    def level(self) -> str:
        option = "--strict" if self.strict else "--enable" if self.is_on_request else None
        return f"{self.severity} with `{option}`" if option else self.severity


def catalog() -> dict[str, Entry]:
    def described(function: object) -> str:
        return " ".join((inspect.getdoc(function) or "").split())

    entries = {name: Entry(READING, text) for name, text in _READING.items()}
    entries |= {name: Entry("Vocabulary", text) for name, text in _VOCABULARY.items()}
    for rule in (OLD_FORM_RULE, *RULES, API_VERSION_RULE):
        topic = _TOPICS[rule.check.__module__.rpartition(".")[2]]
        entries[rule.name] = Entry(topic, described(rule.check), rule.severity, rule.strict)
    entries |= {name: Entry("Shapes", text) for name, text in _SHAPES.items()}
    entries["mixed-precision"] = Entry("Shapes", _MIXED_PRECISION, strict=True)
    entries |= {name: Entry("Shapes", described(infer)) for infer, name in RULE_NAMES.items()}
    entries |= {name: Entry("Lint", text, "warning", False, name in ON_REQUEST) for name, text in _WASTE.items()}
    return entries | {name: Entry("Lint", text) for name, text in _BUDGETS.items()}
