"""Upgrades that leave the graph as it is: renamed opcodes and attributes, and what has been dropped."""

from typing import Any

from hlotool.ir import attrs as a
from hlotool.ir.graph import Computation, Inst
from hlotool.ir.groups import groups_from_labels
from hlotool.ir.literal import Literal
from hlotool.ir.shape import Shape
from hlotool.ir.types import TYPES_BY_TEXT
from hlotool.ir.values import ProgramShape
from hlotool.passes.upgrade.detect import has_old_thread_key, retired_fields, uses_packed_nibbles
from hlotool.passes.upgrade.editor import Editor, respell
from hlotool.text.scanner import KEYWORDS

_RENAMED = {"generate-token": "after-all", "all-reduce-scatter": "reduce-scatter"}
_DIRECTIONS = {
    "equal-to": "EQ",
    "not-equal-to": "NE",
    "greater-than": "GT",
    "greater-than-or-equal-to": "GE",
    "less-than": "LT",
    "less-than-or-equal-to": "LE",
}


def respell_module(editor: Editor) -> None:
    module, layout = editor.module, editor.module.header.entry_computation_layout
    if layout:
        parameters = tuple(_dense(each, editor) for each in layout.parameters)
        layout = ProgramShape(parameters, _dense(layout.result, editor))
        module.header = module.header.replace(entry_computation_layout=layout)
    if module.spelling and module.spelling.is_old:
        module.spelling = module.spelling._replace(tail=None, is_old=False)
    if module.spelling and editor.everything:
        module.spelling = module.spelling._replace(after_name="")  # the colon of 2017


def respell_computation(computation: Computation) -> None:
    if computation.spelling and has_old_thread_key(computation):
        text = computation.spelling.thread_text.replace("thread_name", "execution_thread", 1)
        computation.spelling = computation.spelling._replace(thread_text=text)


def respell_instruction(editor: Editor, inst: Inst) -> None:
    if inst.name in TYPES_BY_TEXT or (inst.name in KEYWORDS and inst.spelling and not inst.spelling.sigil):
        editor.change(inst, name=inst.name + "_")
    if inst.opcode in _RENAMED:
        editor.become(inst, _RENAMED[inst.opcode], attrs=inst.attrs)
    elif inst.opcode in _DIRECTIONS:
        editor.become(inst, "compare", attrs=a.Compare(direction=_DIRECTIONS[inst.opcode]))
    elif inst.opcode == "host-compute":
        editor.refuse(inst, "host-compute", "opcode")
    elif inst.opcode == "fusion" and inst.attrs.kind == "kTransposeDot":
        editor.change(inst, attrs=inst.attrs.replace(kind="kCustom"))
    if uses_packed_nibbles(inst):
        editor.refuse(inst, "packed-nibble precision", "operand_precision")
    _convert_attributes(editor, inst)
    _drop_sparsity(editor, inst)
    if inst.spelling and inst.spelling.is_old:
        respell(inst)


def _convert_attributes(editor: Editor, inst: Inst) -> None:
    for field in retired_fields(inst.attrs):
        value = getattr(inst.attrs, field.name)
        changes: dict[str, Any] = {field.name: None}
        match field.name:
            case "replica_group_ids":
                changes |= {"replica_groups": groups_from_labels(value)} if value else {}
            case "use_atomic":
                changes["unique_indices"] = not value
            case "is_cross_program_prefetch":
                changes |= {"cross_program_prefetch_index": 0} if value else {}
            case "sparsity":
                editor.refuse(inst, "the sparse dot", field.name)
                continue
            case "to_apply" | "order":  # topk's comparator, and a comparison's order, call for a rewrite
                continue
            case _ if value != "":
                editor.dropped(inst, field.key, field.name)
        editor.change(inst, attrs=inst.attrs.replace(**changes))
    for field in retired_fields(inst.common):
        editor.dropped(inst, field.key, field.name)
        editor.change(inst, common=inst.common.replace(**{field.name: None}))
    if inst.common.metadata and inst.common.metadata.preserve_layout:
        editor.dropped(inst, "preserve_layout", "metadata")
        editor.change(inst, common=inst.common.replace(metadata=inst.common.metadata.replace(preserve_layout=False)))
    if editor.everything and isinstance(inst.attrs, a.AllReduce | a.ReduceScatter) and inst.attrs.mode:
        editor.change(inst, attrs=inst.attrs.replace(mode=None))


def _drop_sparsity(editor: Editor, inst: Inst) -> None:
    dense = _dense(inst.shape, editor)
    if dense is not inst.shape:
        editor.dropped(inst, "the sparse layout", "shape")
        editor.change(inst, shape=dense)
        if inst.opcode == "constant":
            editor.change(inst, attrs=a.Constant(literal=_reshaped(inst.attrs.literal, dense)))


def _reshaped(literal: Literal, shape: Shape) -> Literal:
    return literal.replace(shape=shape, elements=tuple(map(_reshaped, literal.elements, shape.elements)))


def _dense(shape: Shape, editor: Editor) -> Shape:
    """The shape itself, unless a layout in it is sparse."""
    if shape.elements:
        elements = tuple(_dense(each, editor) for each in shape.elements)
        return shape if elements == shape.elements else shape.replace(elements=elements)
    layout = shape.layout
    # The sparse arrays of 2019 have no place in a proto, and their constants were read as dense ones.
    is_dropped = layout and (layout.physical_shape or layout.level_types) and not editor.keep_sparse
    if layout and (is_dropped or layout.sparse_elements is not None):
        return shape.replace(layout=layout.replace(level_types=(), physical_shape=None, sparse_elements=None))
    return shape
