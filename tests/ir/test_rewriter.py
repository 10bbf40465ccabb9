"""Editing a module with `Rewriter`."""

import numpy as np
import pytest
from pods import failure, module

import hlotool

DOUBLED = """x = f32[3] parameter(0)
two = f32[] constant(2)
twos = f32[3] broadcast(two), dimensions={}
spare = f32[3] negate(x)
y = f32[3] multiply(x, twos), metadata={source_file="net.py" source_line=3}
ROOT z = f32[3] add(y, x)"""


def named(edit, name):
    return next(inst for inst in edit.instructions() if inst.name == name)


def result(edited):
    assert hlotool.verify(edited) == []
    assert hlotool.structurally_equal(hlotool.parse(edited.to_text()), edited)
    return hlotool.compile(edited, backend="numpy")(np.float32([1, 2, 3])).tolist()


def test_a_replacement_takes_over_and_what_it_leaves_unused_goes():
    original = module(DOUBLED)
    text, edit = original.to_text(), hlotool.Rewriter(original)
    x, old = original.entry.parameters[0], original.entry.root.operands[0]
    edit.replace(old, edit.emit("add", x, x))
    edit.erase(old)
    edited = edit.finish()
    assert [(inst.name, inst.opcode) for inst in edited.entry.instructions] == [
        ("x", "parameter"), ("spare", "negate"), ("y", "add"), ("z", "add")
    ]  # fmt: skip
    assert edited.python_line(edited.entry.root.operands[0]) == ("net.py", 3)
    assert (result(edited), original.to_text()) == ([3, 6, 9], text)


def test_a_value_can_be_wrapped():
    edit = hlotool.Rewriter(module(DOUBLED))
    y = named(edit, "y")
    edit.replace(y, edit.emit("multiply", edit.emit("negate", y), y))
    assert result(edit.finish()) == [-3, -14, -33]


def test_a_builders_computation_can_be_called_and_the_root_replaced():
    edit = hlotool.Rewriter(module(DOUBLED))
    root, largest = edit.module.entry.root, hlotool.Builder.reducer("maximum", "f32")
    top = edit.emit("reduce", root, edit.constant(-np.inf), dimensions=[0], to_apply=largest)
    edit.replace(root, edit.emit("broadcast", top, shape=root.shape))
    assert result(edit.finish()) == [9, 9, 9]


def test_a_fused_computation_stays_valid_and_goes_with_its_fusion():
    edit = hlotool.Rewriter(hlotool.fuse(module(DOUBLED.replace("spare = f32[3] negate(x)", ""))))
    product = next(inst for inst in edit.instructions() if inst.opcode == "multiply")
    edit.replace(product, edit.emit("add", *[product.operands[0]] * 2))
    edited = edit.finish()
    assert result(edited) == [3, 6, 9]
    edit = hlotool.Rewriter(edited)
    edit.replace(edited.entry.root, edited.entry.parameters[0])
    assert [each.name for each in edit.finish().computations] == ["plus", "main"]


def test_control_edges_outlive_their_instruction():
    body = """x = f32[3] parameter(0)
    first = f32[3] negate(x)
    middle = f32[3] abs(x), control-predecessors={first}
    ROOT last = f32[3] sign(x), control-predecessors={middle}"""
    edit = hlotool.Rewriter(module(body))
    edit.erase(named(edit, "middle"))
    assert [inst.name for inst in edit.finish().entry.root.control_predecessors] == ["first"]


@pytest.mark.parametrize(
    ("mistake", "rule"),
    [
        (lambda edit: edit.erase(named(edit, "y")), "in-use"),
        (lambda edit: edit.erase(named(edit, "z")), "in-use"),
        (lambda edit: edit.replace(named(edit, "y"), named(edit, "two")), "result-shape"),
        (lambda edit: edit.replace(named(edit, "two"), edit.module.computations[0].root), "undefined-name"),
        (lambda edit: edit.emit("add", named(edit, "x"), named(edit, "two")), "implicit-broadcast"),
        (lambda edit: edit.emit("negate", module(DOUBLED).entry.root), "undefined-name"),
        (lambda edit: edit.emit("negate", 3), "undefined-name"),
    ],
)
def test_a_mistake_is_refused_and_changes_nothing(mistake, rule):
    original = module(DOUBLED)
    edit = hlotool.Rewriter(original)
    assert failure(mistake, edit)[1] == rule
    assert edit.finish().to_text() == original.to_text()


def test_a_cycle_is_refused():
    edit = hlotool.Rewriter(module(DOUBLED))
    edit.replace(named(edit, "twos"), named(edit, "z"))
    assert "cycle" in failure(edit.finish)[2]


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_use_before_its_definition_is_an_error_and_no_crash(backend):
    broken = module(DOUBLED)
    x, _, _, spare, y, _ = broken.entry.instructions
    broken.entry.set_operands(spare, [y])
    assert [(each.rule, each.span.line) for each in hlotool.verify(broken)] == [
        ("use-before-definition", spare.span.line)
    ]
    assert failure(hlotool.compile, broken, backend=backend)[:2] == (1, "use-before-definition")
    broken.entry.set_operands(spare, [x])
    assert hlotool.verify(broken) == []


def test_an_instruction_is_changed_in_place_or_copied():
    edit = hlotool.Rewriter(module(DOUBLED))
    x, y = named(edit, "x"), named(edit, "y")
    assert edit.change(y, opcode="power", sharding="{replicated}") is y
    assert (edit.value(named(edit, "twos")), edit.value(x), edit.has_effect(y)) == (2, None, False)
    twice = edit.copy(y, y, named(edit, "twos"), sharding=None)
    edit.change(named(edit, "z"), operands=[twice, x])
    assert twice.common.metadata == y.common.metadata and not twice.common.sharding
    assert result(edit.finish()) == [2, 18, 84]


@pytest.mark.parametrize(
    ("changes", "rule"),
    [({"shape": "f32[4]"}, "result-shape"), ({"opcode": "negate"}, "operand-count"), ({"k": 1}, "unknown-attribute")],
)
def test_a_change_that_does_not_fit_changes_nothing(changes, rule):
    original = module(DOUBLED)
    edit = hlotool.Rewriter(original)
    for method in (edit.change, edit.copy):
        assert failure(method, named(edit, "y"), **changes)[1] == rule
    assert edit.finish().to_text() == original.to_text()


def test_the_header_follows_a_new_signature():
    header = ", input_output_alias={ {}: (0, {}) }, entry_computation_layout={(f32[3]{0})->f32[3]{0}}"
    edit = hlotool.Rewriter(module(DOUBLED, header=header))
    x = edit.change(named(edit, "x"), shape="bf16[3]")
    edit.redirect(x, edit.emit("convert", x, shape="f32[3]"))
    edit.set_root(edit.emit("convert", named(edit, "y"), shape="s32[3]"))
    edited = edit.finish()
    assert result(edited) == [2, 4, 6] and "{(bf16[3]{0})->s32[3]{0}}" in edited.to_text("long")
    assert not edited.header.input_output_alias


def test_a_replacement_keeps_the_sharding_and_effects_are_seen_through_calls():
    noisy = "noisy { t = token[] after-all()  p = f32[3] parameter(0)  o = token[] outfeed(p, t)  ROOT r = negate(p) }"
    text = "x = f32[3] parameter(0)\nc = f32[3] call(x), to_apply=noisy\nROOT y = f32[3] abs(c), sharding={replicated}"
    edit = hlotool.Rewriter(module(text, noisy))
    assert edit.has_effect(named(edit, "c")) and edit.value(edit.constant([[1, 2], [3, 4]])) == [[1, 2], [3, 4]]
    edit.replace(named(edit, "y"), edit.emit("negate", named(edit, "x")))
    edited = edit.finish()
    assert edited.entry.root.common.sharding.kind == "replicated" and "call(" in edited.to_text()
